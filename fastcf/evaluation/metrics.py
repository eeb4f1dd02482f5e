"""The metrics: their formulas for each user, and their totals over the users."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.evaluation.scored_pairs import Holdout
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.kernels.sparse.sums import row_sums

_SAMPLED_LISTS = 2000  # enough to measure variety to about three digits
KNOWN_PREFIX = "known_"  # marks a score over the users who have a training rating, as in "known_ndcg"


class Measure(NamedTuple):
    """One metric, stored as a numerator and a denominator for each user.

    The score of a set of users is (sum of numerators / sum of denominators) ** power. In this form a metric can be
    computed for any subset of the users, or for a bootstrap resample. For RMSE the numerator is the user's sum of
    squared errors, the denominator is the user's number of test ratings, and the power is 0.5.
    """

    numerators: np.ndarray
    denominators: np.ndarray
    power: float = 1.0

    def over(self, users: np.ndarray) -> float:
        """Return the score over the users that the boolean mask `users` selects."""
        return float((self.numerators[users].sum() / self.denominators[users].sum()) ** self.power)

    def of_each(self) -> np.ndarray:
        """Return each user's own score."""
        return (self.numerators / self.denominators) ** self.power


def error_measures(errors: np.ndarray, pairs: CSR) -> dict[str, Measure]:
    """Return RMSE and MAE. `errors` has one value for each entry of `pairs`, and no row of `pairs` may be empty."""
    starts = pairs.indptr[:-1]
    return {
        "rmse": Measure(np.add.reduceat(errors**2, starts), pairs.row_counts, power=0.5),
        "mae": Measure(np.add.reduceat(np.abs(errors), starts), pairs.row_counts),
    }


def find_hits(lists: np.ndarray, pairs: CSR, items: np.ndarray) -> np.ndarray:
    """Return a boolean array shaped like `lists`, which is true where the listed item is one of the user's test items.

    `lists` holds item indices, with a row for each user and -1 as padding. `pairs` holds the test items of the same
    users. `items` maps an item index in `lists` to a column of `pairs`, or to -1 if the test lacks that item.
    """
    columns = np.where(lists >= 0, items[lists], -1)
    rows = np.repeat(np.arange(len(lists)), lists.shape[1])
    return (pairs.find(rows, columns.ravel()) >= 0).reshape(lists.shape)


def hit_measures(hits: np.ndarray, relevant: np.ndarray, n: int) -> dict[str, Measure]:
    """Return the ranking metrics of top-n lists.

    `hits` is the result of `find_hits`, and `relevant` is each user's number of test items. `recall` pools the test
    items of all users, and `mean_recall` gives each user the same weight. nDCG is from Järvelin and Kekäläinen, 2002,
    "Cumulated Gain-Based Evaluation of IR Techniques".
    """
    ranks = np.arange(1, hits.shape[1] + 1)
    hit_counts = hits.sum(axis=1)
    ones = np.ones(len(hits))
    possible_hits = np.minimum(relevant, min(n, relevant.max()))  # the inner min keeps a huge n from overflowing
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(possible_hits.max()) + 2))[possible_hits - 1]
    return {
        "precision": Measure(hit_counts, ones * n),
        "recall": Measure(hit_counts, relevant),
        "mean_recall": Measure(hit_counts / relevant, ones),
        "ndcg": Measure((hits / np.log2(ranks + 1)).sum(axis=1) / ideal_dcg, ones),
        "map": Measure((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible_hits, ones),
        "mrr": Measure((hit_counts > 0) / (hits.argmax(axis=1) + 1), ones),
        "hit_rate": Measure(hit_counts > 0, ones),
    }


def catalogue_scores(lists: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """Return the coverage and popularity of `lists`, given each item's number of training ratings in `counts`.

    Coverage is the share of the rated items that appear in any list. Popularity is the mean of log(1 + count) over
    the listed items.
    """
    listed = lists[lists >= 0]
    times_listed = np.bincount(listed, minlength=len(counts))
    return {
        "coverage": float(np.count_nonzero(times_listed[counts > 0]) / max(int(np.count_nonzero(counts)), 1)),
        "popularity": float(np.log1p(counts)[listed].sum() / max(len(listed), 1)),
        "commonest_share": float(times_listed.max(initial=0) / max(len(lists), 1)),
    }


def mean_variety(lists: np.ndarray, features: Features) -> float:
    """Return 1 minus the mean similarity of two items in one list, over an even sample of `lists`.

    The similarities of all pairs in a list add up to the squared norm of the sum of its items' features.
    """
    lists = lists[:: len(lists) // _SAMPLED_LISTS + 1]
    lengths, listed = np.count_nonzero(lists >= 0, axis=1), lists[lists >= 0]
    members = CSR.trusted(
        offsets_of(lengths), listed, np.ones(len(listed)), (len(lists), len(features.vectors))
    ).to_scipy()
    tokens, vectors = features.tokens, features.vectors
    with_selves = (members @ tokens.to_scipy()).power(2).sum() + np.square(members @ vectors).sum()
    selves = row_sums(tokens, squared=True)[listed].sum() + np.square(vectors[listed]).sum()
    pairs = lengths @ (lengths - 1)
    return float(1 - (with_selves - selves) / pairs) if pairs else math.nan


@dataclass(frozen=True)
class Evaluation:
    """The per-user results of one model, or one set of lists, on one test set."""

    holdout: Holdout
    measures: dict[str, Measure]
    counts: dict[str, int]
    lists: dict[str, np.ndarray] = field(default_factory=dict)  # for each cutoff suffix, such as "@5"
    items: Ids | None = None  # those that the lists hold positions in
    train: Ratings | None = None

    @cached_property
    def item_counts(self) -> np.ndarray:
        """Each of `items`' number of training ratings, and then those of the other items, which coverage counts too."""
        assert self.train is not None and self.items is not None
        counts = self.train.matrix.column_counts
        if self.items == self.train.items:
            return counts
        found = self.train.items.find(self.items)
        return np.append(np.where(found >= 0, counts[found], 0), np.delete(counts, found[found >= 0]))

    def scores(self, variety: bool = False) -> dict[str, float]:
        """Return each metric over all users, each metric over the known users, and the counts."""
        known = self.holdout.known
        overall = self._scores_over(np.ones(len(known), bool), variety)
        if "unknown_users" not in self.counts:  # there was no training data
            of_known = {}
        elif known.any():
            of_known = overall if known.all() else self._scores_over(known, variety)
        else:
            of_known = dict.fromkeys(overall, math.nan)
        return overall | {KNOWN_PREFIX + name: value for name, value in of_known.items()} | self.counts

    def _scores_over(self, users: np.ndarray, variety: bool) -> dict[str, float]:
        scores = {name: measure.over(users) for name, measure in self.measures.items()}
        if self.train is None or self.items is None:
            return scores
        for suffix, lists in self.lists.items():
            scores |= {name + suffix: value for name, value in catalogue_scores(lists[users], self.item_counts).items()}
            if variety:
                in_training = np.append(self.train.items.find(self.items), -1)[lists[users]]
                scores[f"variety{suffix}"] = mean_variety(in_training, self.train.item_features)
        return scores

    def per_user(self) -> pd.DataFrame:
        """Return a DataFrame of metrics, with a row for each tested user."""
        holdout = self.holdout
        columns = {"user": holdout.test.users.values.take(to_arrow(holdout.rows)).to_pandas()}
        columns |= {name: measure.of_each() for name, measure in self.measures.items()}
        if "rmse" in self.measures:
            columns["squared_error"] = self.measures["rmse"].numerators
        columns["rows"] = holdout.pairs.row_counts.astype(np.int64)
        if holdout.history is not None:
            columns["known"] = holdout.known
        return pd.DataFrame(columns)


def pool_by_user(evaluations: Sequence[Evaluation]) -> dict[str, Measure]:
    """Combine the results of several splits into measures with one entry for each user.

    One user's results in different folds are not independent, so the bootstrap must resample them together.
    """
    everyone = Ids.union(*(evaluation.holdout.test.users for evaluation in evaluations))
    positions = np.concatenate([everyone.find(each.holdout.test.users)[each.holdout.rows] for each in evaluations])
    user_of = np.unique(positions, return_inverse=True)[1]
    measures = {}
    for name, first in evaluations[0].measures.items():
        numerators = np.concatenate([evaluation.measures[name].numerators for evaluation in evaluations])
        denominators = np.concatenate([evaluation.measures[name].denominators for evaluation in evaluations])
        measures[name] = Measure(np.bincount(user_of, numerators), np.bincount(user_of, denominators), first.power)
    return measures
