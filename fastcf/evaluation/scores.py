"""How well a fitted model does on held-out ratings."""

from typing import Any

import numpy as np

from fastcf.data.ratings import Ratings, as_ratings
from fastcf.errors import InputError, whole
from fastcf.models.base import Recommender


def evaluate(model: Recommender, test: Any, n: int = 10) -> dict[str, float]:
    """Score an explicit model by `rmse` and `mae`, and an implicit one by its top-n lists.

    Lists get `precision`, `recall`, `coverage`, `popularity`, `ndcg`, `map` and `hit_rate`, over the
    users with test rows, every one of which counts as relevant. `unknown_rows` counts test rows whose
    user or item had no training rating; they are scored, not dropped, and such a user gets the
    most popular items.
    """
    held_out, n = as_ratings(test), whole("n", n)
    if not len(held_out):
        raise InputError("there are no ratings to test on")
    users = model.users.find(held_out.users)
    rows, items = held_out.matrix.spread(users), model.items.find(held_out.items)[held_out.matrix.indices]
    if model.settings.feedback == "explicit":
        scores = _errors(model, held_out, rows, items)
    else:
        scores = _list_scores(model, held_out, users, items, n)
    trained = np.append(model.ratings.row_counts, 0)[rows] * np.append(model.ratings.column_counts, 0)[items]
    return {**{name: float(value) for name, value in scores.items()}, "unknown_rows": int((trained == 0).sum())}


def count_repeats(train: Ratings, test: Ratings) -> int:
    """How many test pairs are also training pairs."""
    rows = test.matrix.spread(train.users.find(test.users))
    items = train.items.find(test.items)[test.matrix.indices]
    trained = train.matrix.entry_rows().astype(np.int64) << 32 | train.matrix.indices
    return int(np.isin(rows << 32 | items, trained).sum())  # an unknown id makes its pair negative


def _errors(model: Recommender, test: Ratings, rows: np.ndarray, items: np.ndarray) -> dict[str, Any]:
    if not test.has_values:
        raise InputError("the test data has no ratings to compare predictions with; use --rating-col")
    errors = model.predict_at(rows, items) - test.matrix.data
    return {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(np.abs(errors))}


def _list_scores(model: Recommender, test: Ratings, users: np.ndarray, items: np.ndarray, n: int) -> dict[str, Any]:
    relevant, counts = test.matrix.row_counts, model.ratings.column_counts
    tested = np.flatnonzero(relevant)
    lists = model.recommend_at(users[tested], n)
    # A pair is one number. Item -1, padding or unknown, is shifted to a place of its own on each side.
    width = len(counts) + 2
    wanted = np.sort(test.matrix.entry_rows().astype(np.int64) * width + np.where(items < 0, width - 1, items + 1))
    offered = tested[:, None] * width + lists + 1
    hits = wanted.take(np.searchsorted(wanted, offered), mode="clip") == offered

    ranks, possible = np.arange(1, lists.shape[1] + 1), np.minimum(relevant[tested], min(n, len(test)))
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max(initial=1)) + 2))[possible - 1]
    listed = lists[lists >= 0]
    return {
        "precision": int(hits.sum()) / (n * len(tested)),
        "recall": hits.sum() / len(test),
        "coverage": np.count_nonzero(np.bincount(listed)) / np.count_nonzero(counts),
        "popularity": np.log1p(counts)[listed].sum() / max(len(listed), 1),
        "ndcg": ((hits / np.log2(ranks + 1)).sum(axis=1) / ideal).mean(),
        "map": ((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible).mean(),
        "hit_rate": hits.any(axis=1).mean(),
    }
