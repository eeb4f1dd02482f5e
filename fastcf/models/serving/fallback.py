"""The popularity fallback: filling a list with popular items where the model itself has too few to offer."""

import numpy as np

from fastcf.kernels import top_k
from fastcf.kernels.topk.lists import Lists
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Constant
from fastcf.models.scorers.queries import Queries

_SPARE_GROWTH = 4  # how many times more popular items are fetched, each time that there were too few


def popularity(like_counts: np.ndarray) -> Constant:
    """Return a scorer that gives each item the number of users who like it."""
    return Constant(like_counts, "popularity")


def fill_with_popular(lists: Lists, queries: Queries, scorer: Scorer, popular: Scorer) -> Lists:
    """Fill up `lists` that are too short with popular items, and return the filled lists.

    Those items score 0. One that `scorer` scores below 0 keeps that score, and is used only if no other is left.
    """
    indices, scores = lists
    n, item_count = indices.shape[1], len(queries.allowed)
    spare = n
    while True:
        extra = popular.top(queries, min(n + spare, item_count))[0]
        extra_scores = _fill_scores(scorer, queries, indices, extra)
        usable = np.count_nonzero(indices >= 0, axis=1) + np.count_nonzero(extra_scores == 0, axis=1)
        has_no_more = extra[:, -1] < 0
        if n + spare >= item_count or ((usable >= n) | has_no_more).all():
            break
        spare *= _SPARE_GROWTH
    own_first = np.where(indices >= 0, np.float32(np.inf), np.float32(np.nan))
    places, _ = top_k(np.hstack([own_first, extra_scores]), n, n_jobs=queries.n_jobs)
    items = np.take_along_axis(np.hstack([indices, extra]), places, axis=1)
    values = np.take_along_axis(np.hstack([scores, extra_scores]), places, axis=1)
    return np.where(places < 0, -1, items), np.where(places < 0, 0, values)


def _fill_scores(scorer: Scorer, queries: Queries, listed: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Score the popular `extra` items that may fill short lists: 0, or the score from `scorer` if that is negative.

    Padding and items that are already `listed` get NaN.
    """
    list_keys = np.arange(len(listed), dtype=np.int64)[:, None] << 32  # keeps the items of different lists apart
    is_new = (extra >= 0) & ~np.isin(list_keys + extra, list_keys + listed)
    scores = np.where(is_new, np.float32(0), np.float32(np.nan))
    if scorer.has_negative_scores:
        found = scorer.score_pairs(queries.take(is_new.nonzero()[0]), extra[is_new])
        scores[is_new] = np.fmin(found, 0)
    return scores
