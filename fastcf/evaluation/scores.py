"""How well a fitted model does on held-out ratings."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.errors import InputError, check_int
from fastcf.evaluation.splits import REPEATED
from fastcf.kernels.sparse.csr import CSR
from fastcf.ratings import Ratings, as_ratings

if TYPE_CHECKING:
    from fastcf.models.base import Recommender
    from fastcf.models.fitted import Fitted
    from fastcf.types import RatingsLike

KNOWN = "known_"  # before a score's name: over the users who have a training rating
# For each feedback, the score that decides, and its sign: higher is better once multiplied by it.
DECIDING = {"implicit": ("ndcg", 1), "explicit": ("rmse", -1)}
COUNTS = ("users", "unknown_users", "unknown_rows", "repeated_rows", "disliked_rows")


def evaluate(model: Recommender, test: RatingsLike, n: int = 10, *, exclude_seen: bool = True) -> dict[str, float]:
    """Score an explicit model by its errors, and an implicit one by its lists.

    Parameters
    ----------
    model : Recommender
        A fitted model.
    test : Ratings, DataFrame or SciPy matrix
        Held-out ratings. Pairs that are also in training are left out, and so, for lists, are dislikes.
    n : int, default 10
        The length of each list.
    exclude_seen : bool, default True
        If false, lists may hold what a user has, and a pair that comes again in the test is a hit.

    Returns
    -------
    dict
        `rmse` and `mae`; or `precision`, `recall`, `coverage`, `popularity`, `ndcg`, `map` and `hit_rate`. Each also
        stands over the users who have a training rating, as `known_ndcg` and so on. The counts are `users`,
        `unknown_users`, `unknown_rows`, `repeated_rows` and `disliked_rows`.
    """
    fitted = model.fitted
    train = fitted.ratings
    held_out, n = as_ratings(test), check_int("n", n)
    ranks = fitted.settings.feedback == "implicit"
    if not exclude_seen:
        if not ranks:
            raise InputError("a predicted rating of a pair that was trained on shows nothing; leave out `exclude_seen`")
        held_out = held_out.with_repeats or held_out
    if not (ranks or held_out.has_values):
        raise InputError("the test data has no ratings to compare predictions with; use `rating_col`")
    users, items = train.users.find(held_out.users), train.items.find(held_out.items)
    pairs, left_out = _scored_pairs(train, held_out, users, items, ranks, exclude_seen)
    tested = np.flatnonzero(pairs.row_counts)
    pairs, users = pairs.take(tested), users[tested]
    items = items[pairs.indices]
    known_users = (users >= 0) & (train.matrix.row_counts[users] > 0)
    known_items = (items >= 0) & (train.matrix.column_counts[items] > 0)

    if ranks:
        lists = _lists(fitted, users, n, exclude_seen, model.n_jobs)
        hits, counts = _hits(lists, pairs, items), train.matrix.column_counts

        def scores_of(some: np.ndarray) -> dict[str, Any]:
            return _list_scores(lists[some], hits[some], pairs.row_counts[some], counts, n)
    else:
        errors = fitted.predict(pairs.spread(users), items, model.n_jobs) - pairs.data

        def scores_of(some: np.ndarray) -> dict[str, Any]:
            return _error_scores(errors[pairs.spread(some)])

    overall = scores_of(np.ones(len(users), bool))
    if known_users.all():
        known = overall
    else:
        known = scores_of(known_users) if known_users.any() else dict.fromkeys(overall, math.nan)
    return {
        **{name: float(value) for name, value in overall.items()},
        **{KNOWN + name: float(value) for name, value in known.items()},
        "users": len(users),
        "unknown_users": int(np.count_nonzero(~known_users)),
        "unknown_rows": int(np.count_nonzero(~(pairs.spread(known_users) & known_items))),
        **left_out,
    }


def _lists(fitted: Fitted, users: np.ndarray, n: int, exclude_seen: bool, n_jobs: int) -> np.ndarray:
    """The best items for these positions among the users. An unknown one, -1, gets what a stranger would."""
    n, known = min(n, len(fitted.ratings.items)), users >= 0
    lists = np.empty((len(users), n), np.int32)
    queries = fitted.known(users[known], n_jobs)
    lists[known] = fitted.top(queries if exclude_seen else queries.with_seen(), n)[0]
    if not known.all():
        lists[~known] = fitted.top(fitted.stranger(1, n_jobs), n)[0]
    return lists


def _scored_pairs(
    train: Ratings, test: Ratings, users: np.ndarray, items: np.ndarray, ranks: bool, exclude_seen: bool
) -> tuple[CSR, dict[str, int]]:
    """The test pairs that count, and how many of the others there are."""
    pairs = test.matrix
    repeated = train.matrix.find(pairs.spread(users), items[pairs.indices]) >= 0
    repeated &= exclude_seen
    disliked = np.zeros(pairs.nnz, bool)
    if ranks and test.has_values:
        # A test set is too small a sample to show the scale, so the model's threshold serves unless one was given.
        disliked = ~repeated & (pairs.data < (test.dislikes.below if test.dislikes.given else train.dislikes.below))
    repeats, dislikes = int(repeated.sum()) + test.summary.skipped.get(REPEATED, 0), int(disliked.sum())
    if (repeated | disliked).all():
        why = f" (pairs that the model also trained on: {repeats:,}; dislikes: {dislikes:,})"
        raise InputError(f"there are no ratings to test on{why if repeats or dislikes else ''}")
    return pairs.select(~(repeated | disliked)), {"repeated_rows": repeats, "disliked_rows": dislikes}


def _error_scores(errors: np.ndarray) -> dict[str, Any]:
    return {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(np.abs(errors))}


def _hits(lists: np.ndarray, pairs: CSR, items: np.ndarray) -> np.ndarray:
    """Which places of the lists hold a test item. `items` has each pair's position in the model, or -1."""
    wanted = np.sort((pairs.entry_rows().astype(np.int64) << 32 | items)[items >= 0])
    offered = np.arange(len(lists))[:, None] << 32 | lists  # the padding makes a negative key
    return np.append(wanted, -2)[np.searchsorted(wanted, offered)] == offered


def _list_scores(
    lists: np.ndarray, hits: np.ndarray, relevant: np.ndarray, counts: np.ndarray, n: int
) -> dict[str, Any]:
    ranks = np.arange(1, lists.shape[1] + 1)
    possible = np.minimum(relevant, min(n, relevant.max()))
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    listed = lists[lists >= 0]
    return {
        "precision": int(hits.sum()) / (n * len(lists)),
        "recall": hits.sum() / relevant.sum(),
        "mean_recall": (hits.sum(axis=1) / relevant).mean(),
        "coverage": np.count_nonzero(np.bincount(listed)) / np.count_nonzero(counts),
        "popularity": np.log1p(counts)[listed].sum() / max(len(listed), 1),
        "ndcg": ((hits / np.log2(ranks + 1)).sum(axis=1) / ideal).mean(),
        "map": ((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible).mean(),
        "hit_rate": hits.any(axis=1).mean(),
    }
