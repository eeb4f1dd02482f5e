"""Expresses each item as a weighted sum of its look-alikes: the items whose features are most like its own.

This is sparse EASE again, with the items' features in place of their users. With K the similarities by features, and N
the look-alikes of item j, its weights a solve (K[N, N] + penalty * I) a = K[N, j], by conjugate gradient.

K is a sum of two parts. The part from tokens is computed for each item's group of look-alikes, as a small dense matrix.
The part from vectors is not, because conjugate gradient needs only a few products with it, and those cost less.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, as_panels, dot, multiply, wide_zeros
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.scoring.dense import prefetch_rows, strip_adder
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sums import row_sums
from fastcf.runtime import blocks

_TOLERANCE = 1e-7  # on the squared residual, so the weights have about three digits
_MOST_STEPS = 100
_USUAL_PASSES = 15  # over the look-alikes' features, in all of one item's solve
_STRIP = 32  # columns of similarities that are summed at once, so that their sums stay in registers

_add_strip = strip_adder(_STRIP)


class _SharedTokens(NamedTuple):
    """One thread's memory for the tokens that two or more items of a group share. No other token links two items.

    Those tokens are given numbers from 1, called slots. Between groups, `counts`, `slots` and `by_slot` hold zeros.
    """

    counts: np.ndarray  # for each token, the items that have it
    slots: np.ndarray  # for each token, its slot, or 0 if it is not shared
    tokens: np.ndarray  # for each slot, its token
    by_item: Rows  # the shared tokens' weights, as a sparse matrix of items x slots
    by_slot: np.ndarray  # the same for one strip of items, as a dense matrix of slots x items


class _Workspace(NamedTuple):
    """One thread's memory for a regression. Each array follows the order of `group`."""

    group: np.ndarray  # the item's look-alikes, and then the item itself
    similarities: np.ndarray  # among those, by tokens alone
    panels: np.ndarray  # a view of `similarities`
    direction: np.ndarray  # this and `product` are matrices of one row, because `multiply` takes matrices
    product: np.ndarray
    residual: np.ndarray
    vector_sum: np.ndarray  # a weighted sum of the items' vectors


def look_alike_weights(
    features: Features, targets: np.ndarray, look_alikes: np.ndarray, penalty: float, n_jobs: int
) -> np.ndarray:
    """Return the float32 weight of each of `look_alikes[i]` in the item `targets[i]`. Padding (-1) gets 0."""
    tokens, vectors = features.tokens, frozen(features.vectors, np.float32)
    targets, look_alikes = frozen(targets, np.int32), frozen(look_alikes, np.int32)
    diagonal = row_sums(tokens, squared=True) + penalty
    weights = np.zeros(look_alikes.shape, np.float32)
    width = (look_alikes.shape[1] // _STRIP + 1) * _STRIP  # whole strips, with room for the item itself
    shared = blocks.per_thread(lambda: _new_shared_tokens(tokens, width))
    space = blocks.per_thread(lambda: _new_workspace(width, vectors.shape[1]))

    def task(part: slice) -> None:
        own, others = targets[part], look_alikes[part]
        _solve_all(tokens.arrays, vectors, own, others, diagonal, shared(), space(), weights[part])

    row_cost = tokens.nnz / max(tokens.shape[0], 1) + costs.DENSE_WEIGHT * vectors.shape[1]
    blocks.run_parts(task, np.full(len(targets), _USUAL_PASSES * row_cost * look_alikes.shape[1]), n_jobs, "Learning")
    return weights


def _new_shared_tokens(tokens: CSR, width: int) -> _SharedTokens:
    # The kernels write each entry and token before they know whether to keep it, so both need a spare place.
    entries = int(np.sort(tokens.row_counts)[-width:].sum()) + 1
    slots = min(entries // 2, tokens.shape[1]) + 2
    return _SharedTokens(
        counts=np.zeros(tokens.shape[1], np.uint16),
        slots=np.zeros(tokens.shape[1], np.uint32),
        tokens=np.empty(slots, np.uint32),
        by_item=Rows(np.zeros(width + 1, np.uint64), np.empty(entries, np.uint32), np.empty(entries)),
        by_slot=wide_zeros(slots, _STRIP),
    )


def _new_workspace(width: int, vector_size: int) -> _Workspace:
    similarities = wide_zeros(width, width + PANEL)  # rows a power of two apart would compete for the same cache lines
    return _Workspace(
        group=np.empty(width, np.uint32),
        similarities=similarities,
        panels=as_panels(similarities),
        direction=wide_zeros(1, width),
        product=wide_zeros(1, width),
        residual=np.empty(width, np.float32),
        vector_sum=np.empty(vector_size, np.float32),
    )


@kernel
def _solve_all(
    tokens: Rows,
    vectors: np.ndarray,
    targets: np.ndarray,
    look_alikes: np.ndarray,
    diagonal: np.ndarray,
    shared: _SharedTokens,
    space: _Workspace,
    weights: np.ndarray,
) -> None:
    for row, target in enumerate(targets):
        size = 0
        while size < look_alikes.shape[1] and look_alikes[row, size] >= 0:
            space.group[size] = look_alikes[row, size]
            size += 1
        space.group[size] = target
        _token_similarities(tokens, space.group[: size + 1], shared, space.similarities)
        for i in range(size):
            space.residual[i] = space.similarities[size, i] + dot(vectors[space.group[i]], vectors[target])
            space.similarities[i, i] = diagonal[space.group[i]]
        _conjugate_gradient(vectors, space, weights[row, :size])


@inlined
def _find_shared(tokens: Rows, group: np.ndarray, shared: _SharedTokens) -> None:
    """Fill `shared.by_item` for the items of `group`. The loops have no branches, which would be hard to predict."""
    counts, slots, by_item = shared.counts, shared.slots, shared.by_item
    free = 1
    for i, item in enumerate(group):
        prefetch_rows(tokens, group, i)
        for token in tokens.indices[span_of(tokens, item)]:
            shared.tokens[np.uint64(free)] = token
            free += counts[token] == 1
            counts[token] += 1
    for slot in range(1, free):
        slots[shared.tokens[slot]] = slot
    kept = np.uint64(0)
    for i, item in enumerate(group):
        for entry in range(tokens.indptr[item], tokens.indptr[item + 1]):
            token = tokens.indices[entry]
            slot, counts[token] = slots[token], 0
            by_item.indices[kept], by_item.data[kept] = slot, tokens.data[entry]
            kept += np.uint64(slot > 0)
        by_item.indptr[i + 1] = kept
    for token in shared.tokens[1:free]:
        slots[token] = 0


@helper
def _token_similarities(tokens: Rows, group: np.ndarray, shared: _SharedTokens, similarities: np.ndarray) -> None:
    """Set `similarities[i, j]` to the dot product of the tokens of group[i] and group[j], unless i equals j."""
    _find_shared(tokens, group, shared)
    by_item, by_slot, size = shared.by_item, shared.by_slot, len(group)
    for left in range(0, size, _STRIP):
        right = min(left + _STRIP, size)
        for i in range(left, right):
            for entry in range(by_item.indptr[i], by_item.indptr[i + 1]):
                by_slot[by_item.indices[entry], np.uint64(i - left)] = by_item.data[entry]
        for i in range(left, size):
            own, strip = span_of(by_item, i), similarities[i, left:]
            for j in range(_STRIP):
                strip[j] = 0
            _add_strip(by_item.indices[own], by_item.data[own], by_slot, strip, 0)
        for i in range(left, right):
            for slot in by_item.indices[span_of(by_item, i)]:
                by_slot[slot, np.uint64(i - left)] = 0
            for j in range(np.uint64(right), np.uint64(size)):  # the matrix is symmetric
                similarities[i, j] = similarities[j, i]


@helper
def _conjugate_gradient(vectors: np.ndarray, space: _Workspace, weights: np.ndarray) -> None:
    """Solve one regression, whose right side is in `space.residual`. `weights` starts as 0 and gets the result."""
    size = len(weights)
    residual, direction, product = space.residual[:size], space.direction[0, :size], space.product[0, :size]
    for i in range(size):
        direction[i] = residual[i]
    norm = dot(residual, residual)
    tolerance = _TOLERANCE * norm
    for _ in range(_MOST_STEPS):
        if not norm > tolerance:
            break
        multiply(space.direction[:, :size], space.panels[: -(-size // PANEL)], space.product)
        if vectors.shape[1]:
            _add_vector_part(vectors, space.group[:size], direction, space.vector_sum, product)
        step = norm / dot(direction, product)
        for i in range(size):
            weights[i] += step * direction[i]
            residual[i] -= step * product[i]
        previous, norm = norm, dot(residual, residual)
        for i in range(size):
            direction[i] = residual[i] + norm / previous * direction[i]


@inlined
def _add_vector_part(
    vectors: np.ndarray, items: np.ndarray, direction: np.ndarray, vector_sum: np.ndarray, product: np.ndarray
) -> None:
    """Add V @ V.T @ direction to `product`, where V is vectors[items]."""
    for at in range(len(vector_sum)):
        vector_sum[at] = 0
    for i, item in enumerate(items):
        vector, weight = vectors[item], direction[i]
        for at in range(len(vector_sum)):
            vector_sum[at] += weight * vector[at]
    for i, item in enumerate(items):
        product[i] += dot(vectors[item], vector_sum)
