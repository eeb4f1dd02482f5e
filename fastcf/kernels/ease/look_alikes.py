"""Expresses each item as a weighted sum of its look-alikes: the items whose features are most like its own.

This is sparse EASE again, with the items' features in place of their users. With K the similarities by features, and N
the look-alikes of item j, its weights a solve (K[N, N] + penalty * I) a = K[N, j]. K is never stored. Conjugate
gradient needs only its products with a vector, and those come straight from the features.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import dot, transposed_panels
from fastcf.kernels.jit import frozen, helper, kernel
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.similarity.api import neighbors
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import sort_entries
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.kernels.topk.selection import without_marked
from fastcf.runtime import blocks

# The search takes a step for each token that two items share. Past this many for all items, it skips common tokens.
MOST_SEARCH_STEPS = 4e9
_WEIGHT_LEVELS = 256  # token weights are rounded to this many levels, so that a counting sort can order them
_TOLERANCE = 1e-7  # on the squared residual, so the weights have about three digits
_MOST_STEPS = 100
_USUAL_PASSES = 25  # over the look-alikes' features, in all the steps of one item's solve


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
    if token_counts @ lengths <= MOST_SEARCH_STEPS:
        return candidates
    longest = lengths.max()
    while token_counts @ np.minimum(lengths, longest) > MOST_SEARCH_STEPS:
        longest *= 0.8
    levels = ((1 - candidates.data) * (_WEIGHT_LEVELS - 1)).astype(np.int32)
    starts, order = sort_entries(candidates.indices, levels, (candidates.shape[1], _WEIGHT_LEVELS))
    keep = np.empty(candidates.nnz, bool)
    keep[order] = np.arange(candidates.nnz) < np.repeat(starts[:-1] + longest, candidates.column_counts)
    return candidates.select(keep)


class _Workspace(NamedTuple):
    """One thread's working memory: a weighted sum of feature rows in two parts, and conjugate gradient's vectors."""

    token_sums: np.ndarray  # all 0 between products
    vector_sums: np.ndarray
    residual: np.ndarray
    direction: np.ndarray
    product: np.ndarray


def look_alike_weights(
    features: Features, targets: np.ndarray, look_alikes: np.ndarray, penalty: float, n_jobs: int
) -> np.ndarray:
    """Return the float32 weight of each of `look_alikes[i]` in the item `targets[i]`. Padding (-1) gets 0."""
    tokens, vectors = features.tokens, frozen(features.vectors, np.float32)
    targets, look_alikes = frozen(targets[:, None], np.int32), frozen(look_alikes, np.int32)
    weights = np.zeros(look_alikes.shape, np.float32)
    sizes = tokens.shape[1], vectors.shape[1], *3 * [max(look_alikes.shape[1], 1)]
    workspace = blocks.per_thread(lambda: _Workspace(*(np.zeros(size, np.float32) for size in sizes)))

    def task(part: slice) -> None:
        _solve(
            tokens.arrays, vectors, targets[part], look_alikes[part], np.float32(penalty), workspace(), weights[part]
        )

    row_cost = tokens.nnz / max(tokens.shape[0], 1) + costs.DENSE_WEIGHT * vectors.shape[1]
    blocks.run_parts(task, np.full(len(targets), _USUAL_PASSES * row_cost * look_alikes.shape[1]), n_jobs, "Learning")
    return weights


@kernel
def _solve(
    tokens: Rows,
    vectors: np.ndarray,
    targets: np.ndarray,
    look_alikes: np.ndarray,
    penalty: np.float32,
    space: _Workspace,
    weights: np.ndarray,
) -> None:
    """Solve the regression of each item `targets[i, 0]` by conjugate gradient, and add the result to `weights[i]`."""
    for row in range(len(targets)):
        size = 0
        while size < look_alikes.shape[1] and look_alikes[row, size] >= 0:
            size += 1
        items = look_alikes[row, :size]
        residual, direction, product = space.residual[:size], space.direction[:size], space.product[:size]
        space.direction[0] = 1
        _similarities_times(tokens, vectors, items, targets[row], space.direction, residual, space)
        for i in range(size):
            direction[i] = residual[i]
        norm = dot(residual, residual)
        tolerance = _TOLERANCE * norm
        for _ in range(_MOST_STEPS):
            if not norm > tolerance:
                break
            _similarities_times(tokens, vectors, items, items, direction, product, space)
            for i in range(size):
                product[i] += penalty * direction[i]
            step = norm / dot(direction, product)
            for i in range(size):
                weights[row, i] += step * direction[i]
                residual[i] -= step * product[i]
            previous, norm = norm, dot(residual, residual)
            for i in range(size):
                direction[i] = residual[i] + norm / previous * direction[i]


@helper
def _similarities_times(
    tokens: Rows,
    vectors: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    space: _Workspace,
) -> None:
    """Set `out` to K[rows, columns] @ x, as the features of `rows` times the weighted sum of those of `columns`."""
    token_sums, vector_sums = space.token_sums, space.vector_sums
    for at in range(len(vector_sums)):
        vector_sums[at] = 0
    for i, item in enumerate(columns):
        dense.add_weighted_row(tokens, item, x[i], token_sums)
        vector, weight = vectors[item], x[i]
        for at in range(len(vector_sums)):
            vector_sums[at] += weight * vector[at]
    for i, item in enumerate(rows):
        total = 0.0
        for entry in range(tokens.indptr[item], tokens.indptr[item + 1]):
            total += tokens.data[entry] * token_sums[tokens.indices[entry]]
        out[i] = total + dot(vectors[item], vector_sums)
    for item in columns:
        for entry in range(tokens.indptr[item], tokens.indptr[item + 1]):
            token_sums[tokens.indices[entry]] = 0
