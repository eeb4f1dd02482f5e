"""Finds each item's look-alikes: the items whose features are most like its own."""

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import transposed_panels
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.similarity.api import neighbors
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import sort_entries
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.kernels.topk.selection import without_marked

# The search takes a step for each token that two items share. Past this many for all items, it skips common tokens.
MOST_SEARCH_STEPS = 2.5e9
_WEIGHT_LEVELS = 256  # token weights are rounded to this many levels, so that a counting sort can order them


def find_look_alikes(
    features: Features, targets: np.ndarray, candidates: np.ndarray, k: int, n_jobs: int
) -> np.ndarray:
    """Return the k `candidates` that are most like each of `targets`, best first and padded with -1.

    Only a similarity above 0 counts, an item is not its own look-alike, and a tie goes to the earlier candidate.
    """
    found, scores = _most_similar(features, targets, candidates, k + 1, n_jobs)
    found = np.append(candidates, -1).astype(np.int32)[np.where(scores > 0, found, -1)]
    return without_marked(found, found == targets[:, None])


def _most_similar(features: Features, targets: np.ndarray, candidates: np.ndarray, k: int, n_jobs: int) -> Lists:
    tokens, vectors = features
    if not tokens.nnz and vectors.size:
        return neighbors(vectors[targets], "dot", k, candidates=vectors[candidates], n_jobs=n_jobs)
    index = _affordable(tokens.take(candidates), tokens.column_counts)
    if not vectors.size:
        return neighbors(tokens.take(targets), "dot", k, candidates=index, n_jobs=n_jobs)
    panels, by_token = transposed_panels(vectors[candidates]), index.transpose(n_jobs)

    def add_scores(rows: np.ndarray, block: np.ndarray) -> None:
        dense.set_products(vectors[rows], panels, block)
        dense.add_sparse_rows(tokens, rows, by_token, block)

    request = Request(frozen(targets, np.uint32), k, NO_ROWS, frozen(np.ones(len(candidates)), np.float64), n_jobs)
    return dense.top_of_blocks(add_scores, request, costs.FACTOR_PRODUCT * panels.size)


def _affordable(candidates: CSR, token_counts: np.ndarray) -> CSR:
    """Return `candidates`, cut so that searching them for every item takes at most `MOST_SEARCH_STEPS`.

    Each token keeps only so many candidates: those in which it weighs most. `token_counts` is how many items have it.
    """
    lengths = candidates.column_counts.astype(float)
    # These dot products avoid BLAS. Its threads would go on spinning, and take a core from the search.
    if (token_counts * lengths).sum() <= MOST_SEARCH_STEPS:
        return candidates
    longest = lengths.max()
    while (token_counts * np.minimum(lengths, longest)).sum() > MOST_SEARCH_STEPS:
        longest *= 0.8
    levels = ((1 - candidates.data) * (_WEIGHT_LEVELS - 1)).astype(np.int32)
    starts, order = sort_entries(candidates.indices, levels, (candidates.shape[1], _WEIGHT_LEVELS))
    keep = np.empty(candidates.nnz, bool)
    keep[order] = np.arange(candidates.nnz) < np.repeat(starts[:-1] + longest, candidates.column_counts)
    return candidates.select(keep)
