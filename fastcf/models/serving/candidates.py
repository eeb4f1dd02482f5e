"""Lists made from each query's own candidates, at the cost of scoring only those."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.scoring.candidates import append_best, listable
from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.queries import Queries

_NEVER = np.float32(np.nan)


class Standings(NamedTuple):
    """What places each of some pairs in its list."""

    scores: np.ndarray  # NaN where a list would not hold the item
    is_fill: np.ndarray  # such items come after all others, and score at most 0
    ties: np.ndarray  # of two such items with equal scores, the higher here comes first


def top_of_candidates(
    queries: Queries, candidates: CSR, n: int, standings: Callable[[Queries, np.ndarray], Standings]
) -> Lists:
    """The n best of each query's `candidates`, among those that it may get."""
    starts, items = listable(candidates, queries.request(n))
    chosen, lengths = np.full((len(queries.rows), n), -1), np.zeros(len(queries.rows), np.int64)
    if not len(items):
        return chosen.astype(np.int32), np.zeros(chosen.shape, np.float32)
    places = np.repeat(np.arange(len(chosen)), np.diff(starts))
    scores, is_fill, ties = standings(queries.take(places), items)
    scores = scores.astype(np.float32)  # as the full lists compare them
    append_best(starts, np.where(is_fill, _NEVER, scores), chosen, lengths)
    if is_fill.any():
        append_best(starts, np.where(is_fill & (scores == 0), ties, _NEVER), chosen, lengths)
        # Those below 0 are the last resort. Few lists come to them, so these can be sorted by both keys.
        last = np.flatnonzero(is_fill & (scores < 0) & (lengths < n)[places])
        last = last[np.lexsort((-ties[last], -scores[last], places[last]))]
        merits = np.full(len(items), _NEVER)
        merits[last] = np.searchsorted(places[last], places[last]) - np.arange(len(last))
        append_best(starts, merits, chosen, lengths)
    return np.where(chosen < 0, np.int32(-1), items[chosen]), np.where(chosen < 0, np.float32(0), scores[chosen])
