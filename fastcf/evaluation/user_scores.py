"""Every tested user's scores, and the totals and tables that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids
from fastcf.evaluation.holdout import Holdout
from fastcf.evaluation.metrics import Measure, catalogue_scores

if TYPE_CHECKING:
    import pandas as pd

KNOWN = "known_"  # before a score's name: over the users who have a training rating


@dataclass(frozen=True)
class Verdict:
    """How one model, or one set of lists, did on one test."""

    held: Holdout
    measures: dict[str, Measure]
    counts: dict[str, int]
    # Only with training data: the lists at each cut-off, by the suffix of its keys, and each item's ratings.
    lists: dict[str, np.ndarray] = field(default_factory=dict)
    item_counts: np.ndarray = field(default_factory=lambda: np.empty(0))

    def scores(self) -> dict[str, float]:
        """Each score over all the users, then over the known ones, and then the counts."""
        known = self.held.known
        overall = self._over(np.ones(len(known), bool))
        if "unknown_users" not in self.counts:  # there was no training data
            of_known = {}
        elif known.all():
            of_known = overall
        else:
            of_known = self._over(known) if known.any() else dict.fromkeys(overall, math.nan)
        return overall | {KNOWN + name: value for name, value in of_known.items()} | self.counts

    def _over(self, users: np.ndarray) -> dict[str, float]:
        scores = {name: measure.over(users) for name, measure in self.measures.items()}
        for suffix, lists in self.lists.items():
            scores |= {name + suffix: value for name, value in catalogue_scores(lists[users], self.item_counts).items()}
        return scores

    def per_user(self) -> pd.DataFrame:
        """A row for each tested user."""
        import pandas as pd

        held = self.held
        columns = {"user": held.test.users.values.take(to_arrow(held.rows)).to_pandas()}
        columns |= {name: measure.of_each() for name, measure in self.measures.items()}
        if "rmse" in self.measures:
            columns["squared_error"] = self.measures["rmse"].above
        columns["rows"] = held.pairs.row_counts.astype(np.int64)
        if held.history is not None:
            columns["known"] = held.known
        return pd.DataFrame(columns)


def pooled(verdicts: Sequence[Verdict]) -> dict[str, Measure]:
    """The measures of several splits, summed for each user, since a user's folds are not independent."""
    everyone = Ids.union(*(verdict.held.test.users for verdict in verdicts))
    positions = np.concatenate([everyone.find(each.held.test.users)[each.held.rows] for each in verdicts])
    user_of = np.unique(positions, return_inverse=True)[1]
    measures = {}
    for name, first in verdicts[0].measures.items():
        above = np.concatenate([verdict.measures[name].above for verdict in verdicts])
        below = np.concatenate([verdict.measures[name].below for verdict in verdicts])
        measures[name] = Measure(np.bincount(user_of, above), np.bincount(user_of, below), first.power)
    return measures
