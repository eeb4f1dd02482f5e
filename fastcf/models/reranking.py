"""Lists made from each query's own candidates, at the cost of scoring only those."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.queries import Queries


class Standings(NamedTuple):
    """What places each of some pairs in its list."""

    scores: np.ndarray  # NaN where a list would not hold the item
    is_fill: np.ndarray  # such items come after all others
    ties: np.ndarray  # of equal scores, the higher here comes first


def top_of_candidates(
    queries: Queries, candidates: CSR, n: int, standings: Callable[[Queries, np.ndarray], Standings]
) -> Lists:
    """The n best of each query's `candidates`, among those that it may get."""
    indices, best = np.full((len(queries.rows), n), -1, np.int32), np.zeros((len(queries.rows), n), np.float32)
    offered = candidates.take(queries.rows)
    places, items = offered.entry_rows(), offered.indices
    may_get = queries.allowed[items] == 1
    if queries.barred.nnz:
        may_get &= queries.barred.find(queries.rows[places], items) < 0
    if not may_get.any():
        return indices, best
    places, items = places[may_get], items[may_get]
    scores, is_fill, ties = standings(queries.take(places), items)
    scores = scores.astype(np.float32)  # as the full lists compare them
    order = np.lexsort((-ties, -scores, is_fill, places))  # it is stable, so last of all the lower item wins
    order = order[scores[order] > -np.inf]
    places = places[order]
    ranks = np.arange(len(order)) - np.searchsorted(places, places)
    kept = ranks < n
    indices[places[kept], ranks[kept]] = items[order[kept]]
    best[places[kept], ranks[kept]] = scores[order[kept]]
    return indices, best
