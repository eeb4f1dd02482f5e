"""Making lists under caps, variety and reserved places, by choosing each from a longer pool of its best items."""

from collections.abc import Callable

import numpy as np

from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.reranking import Reranking, extend_lists
from fastcf.kernels.topk.lists import Lists
from fastcf.runtime import blocks, memory

# pool(places, size, allowed) returns the `size` best allowed items for the lists at `places`, best first.
type Pool = Callable[[np.ndarray, int, np.ndarray], Lists]

_VARIED_POOL = 100  # variety chooses among at least this many of the best items
_POOL_PER_PLACE = 3
_POOL_GROWTH = 6  # where the caps leave a list short, the next pool is this many times as long
_ITEMS_AT_ONCE = 1 << 22  # in all the pools together


def reranked(
    pool: Pool, count: int, n: int, allowed: np.ndarray, rules: Reranking, n_jobs: int, are_ratings: bool = False
) -> Lists:
    """Return `count` lists of n items that follow `rules`. `are_ratings` says that the scores are predicted ratings."""
    memory.require(24 * n * count, "listing so many items", "lower n, or ask for fewer lists at a time")
    items, scores = np.full((count, n), -1, np.int32), np.zeros((count, n), np.float32)

    def extend(length: int, allowed: np.ndarray) -> None:
        """Extend every list to `length`, from longer and longer pools of the `allowed` items."""
        available = int(np.count_nonzero(allowed == 1))
        size = max(_POOL_PER_PLACE * length, _VARIED_POOL if rules.diversity else 0)
        if not rules.diversity and not rules.groups.nnz:
            size = length + rules.new_items
        unfinished = np.arange(count if available else 0)
        while len(unfinished):
            size, again = min(size, available), []
            for (part,) in blocks.every(len(unfinished), _ITEMS_AT_ONCE // size + 1):
                places = unfinished[part]
                offered, lists = pool(places, size, allowed), (items[places], scores[places])
                extend_lists(lists, length, offered, _relevance(*offered, are_ratings), rules, n_jobs)
                items[places], scores[places] = lists
                may_have_more = (offered[0][:, -1] >= 0) & (offered[0].shape[1] == size) & (size < available)
                again.append(places[may_have_more & (lists[0][:, min(length, rules.longest) - 1] < 0)])
            unfinished, size = np.concatenate(again), _POOL_GROWTH * size

    if not rules.new_items:
        extend(n, allowed)
        return items, scores
    # New items are chosen first, so that the caps leave room for them. Each then moves down to where its score belongs.
    extend(min(rules.new_items, n), frozen(np.where(rules.is_new, allowed, np.nan), np.float64))
    is_reserved = items >= 0
    extend(n, allowed)
    lowest_so_far = np.minimum.accumulate(np.where(is_reserved, np.inf, scores), axis=1)
    order = np.lexsort((is_reserved, -np.where(is_reserved, scores, lowest_so_far), items < 0))
    return np.take_along_axis(items, order, axis=1), np.take_along_axis(scores, order, axis=1)


def _relevance(items: np.ndarray, scores: np.ndarray, are_ratings: bool) -> np.ndarray:
    """Divide each pool's scores by its best. Where 0 has no meaning, as for ratings, its lowest is first taken off."""
    best = scores[:, :1]
    if are_ratings or (best <= 0).any():
        lowest = np.where(items >= 0, scores, best).min(axis=1, keepdims=True)
        scores = scores - np.where(are_ratings | (best <= 0), lowest, 0)
        best = scores[:, :1]
    return scores / np.where(best > 0, best, 1)
