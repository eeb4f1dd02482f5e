"""Asking a fitted model about the tested users."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcf.evaluation.holdout import Holdout

if TYPE_CHECKING:
    from fastcf.models.fitted import Fitted
    from fastcf.models.queries import Queries


def model_lists(fitted: Fitted, held: Holdout, n: int, exclude_seen: bool, n_jobs: int) -> np.ndarray:
    """The best items for each tested user. One whom the model does not know gets what a stranger would."""
    n, has_row = min(n, len(fitted.ratings.items)), held.history_rows >= 0
    lists = np.empty((len(has_row), n), np.int32)
    queries = _queries(fitted, held, held.history_rows[has_row], n_jobs)
    lists[has_row] = fitted.top(queries if exclude_seen else queries.with_seen(), n)[0]
    if not has_row.all():
        lists[~has_row] = fitted.top(fitted.stranger(1, n_jobs), n)[0]
    return lists


def model_errors(fitted: Fitted, held: Holdout, n_jobs: int) -> np.ndarray:
    """The predicted rating of each tested pair, less the true one."""
    rows = held.pairs.spread(held.history_rows)
    items = fitted.ratings.items.find(held.test.items)[held.pairs.indices]
    if held.history is fitted.ratings:
        return fitted.predict(rows, items, n_jobs) - held.pairs.data
    return fitted.score_pairs(_queries(fitted, held, rows, n_jobs), items) - held.pairs.data


def _queries(fitted: Fitted, held: Holdout, rows: np.ndarray, n_jobs: int) -> Queries:
    """Queries for these rows of the history. Unseen users come as visitors, with their given items."""
    given = held.history
    if given is None or given is fitted.ratings:
        return fitted.known(rows, n_jobs)
    if given.items != fitted.ratings.items:
        given = given.over(given.users, fitted.ratings.items)
    return fitted.visitors(given.with_scale(fitted.ratings.scale), n_jobs).take(rows)
