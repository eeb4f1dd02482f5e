"""Re-ranking: making each user's list from candidates that the caller supplied, and scoring only those."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.scoring.candidates import append_best, listable
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists
from fastcf.models.scorers.queries import Queries

_NEVER = np.float32(np.nan)


class CandidateScores(NamedTuple):
    """The scores of some (user, candidate) pairs, with what else decides their order in a list."""

    scores: np.ndarray  # NaN where a list would not hold the item
    is_fill: np.ndarray  # true for a popular item that only fills the list; it comes last, and scores at most 0
    ties: np.ndarray  # breaks ties between such items: the higher value comes first


def top_of_candidates(
    queries: Queries, candidates: CSR, n: int, score_pairs: Callable[[Queries, np.ndarray], CandidateScores]
) -> Lists:
    """Return each query's n best `candidates` that the rules allow. `score_pairs` scores the pairs."""
    starts, items = listable(candidates, queries.request(n))
    chosen, lengths = np.full((len(queries.rows), n), -1), np.zeros(len(queries.rows), np.int64)
    if not len(items):
        return chosen.astype(np.int32), np.zeros(chosen.shape, np.float32)
    places = np.repeat(np.arange(len(chosen)), np.diff(starts))
    scores, is_fill, ties = score_pairs(queries.take(places), items)
    scores = scores.astype(np.float32)  # as the full lists compare them
    append_best(starts, np.where(is_fill, _NEVER, scores), chosen, lengths)
    if is_fill.any():
        append_best(starts, np.where(is_fill & (scores == 0), ties, _NEVER), chosen, lengths)
        # Those below 0 are the last resort. Few lists come to them, so these can be sorted by both keys.
        last = np.flatnonzero(is_fill & (scores < 0) & (lengths < n)[places])
        last = last[np.lexsort((-ties[last], -scores[last], places[last]))]
        priorities = np.full(len(items), _NEVER)
        priorities[last] = np.searchsorted(places[last], places[last]) - np.arange(len(last))
        append_best(starts, priorities, chosen, lengths)
    return np.where(chosen < 0, np.int32(-1), items[chosen]), np.where(chosen < 0, np.float32(0), scores[chosen])
