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
from fastcf.kernels.scoring.dense import STRIP, add_strip
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.simd import prefetch
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.runtime import blocks

_TOLERANCE = 1e-7  # on the squared residual, so the weights have about three digits
_MOST_STEPS = 100
_USUAL_PASSES = 15  # over the look-alikes' features, in all of one item's solve
_UNSEEN, _SEEN_ONCE, _FIRST_SLOT = range(3)  # the values of `_SharedTokens.slots`
_AHEAD = 3  # prefetch the tokens of the item this many places ahead
_CACHE_LINE = 8  # in float64 values


class _SharedTokens(NamedTuple):
    """One thread's memory for the tokens that two or more items of a group share. No other token links two items."""

    slots: np.ndarray  # for each token, its row in `by_slot` if it is shared. All are `_UNSEEN` between groups.
    by_slot: np.ndarray  # slots x items: the tokens' weights. It is 0 between groups.
    by_item: Rows  # the same weights, as a sparse matrix of items x slots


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
    assert look_alikes.shape[1] < STRIP, "a group must fit in one strip"
    tokens, vectors = features.tokens, frozen(features.vectors, np.float32)
    targets, look_alikes = frozen(targets, np.int32), frozen(look_alikes, np.int32)
    weights = np.zeros(look_alikes.shape, np.float32)
    shared = blocks.per_thread(lambda: _new_shared_tokens(tokens))
    space = blocks.per_thread(lambda: _new_workspace(vectors.shape[1]))

    def task(part: slice) -> None:
        own, others = targets[part], look_alikes[part]
        _solve_all(tokens.arrays, vectors, own, others, np.float32(penalty), shared(), space(), weights[part])

    row_cost = tokens.nnz / max(tokens.shape[0], 1) + costs.DENSE_WEIGHT * vectors.shape[1]
    blocks.run_parts(task, np.full(len(targets), _USUAL_PASSES * row_cost * look_alikes.shape[1]), n_jobs, "Learning")
    return weights


def _new_shared_tokens(tokens: CSR) -> _SharedTokens:
    most_entries = int(np.sort(tokens.row_counts)[-STRIP:].sum())
    most_slots = _FIRST_SLOT + min(most_entries // 2, tokens.shape[1])
    by_item = Rows(np.zeros(STRIP + 1, np.uint64), np.empty(most_entries + 1, np.uint32), np.empty(most_entries + 1))
    return _SharedTokens(np.full(tokens.shape[1], _UNSEEN, np.uint32), wide_zeros(most_slots, STRIP), by_item)


def _new_workspace(vector_size: int) -> _Workspace:
    similarities = wide_zeros(STRIP, STRIP)
    return _Workspace(
        group=np.empty(STRIP, np.uint32),
        similarities=similarities,
        panels=as_panels(similarities),
        direction=wide_zeros(1, STRIP),
        product=wide_zeros(1, STRIP),
        residual=np.empty(STRIP, np.float32),
        vector_sum=np.empty(vector_size, np.float32),
    )


@kernel
def _solve_all(
    tokens: Rows,
    vectors: np.ndarray,
    targets: np.ndarray,
    look_alikes: np.ndarray,
    penalty: np.float32,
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
            space.similarities[i, i] += penalty
        _conjugate_gradient(vectors, space, weights[row, :size])


@inlined
def _give_slots(tokens: Rows, group: np.ndarray, slots: np.ndarray) -> None:
    """Give the next free slot to each token, when a second item of `group` is seen to have it."""
    free = _FIRST_SLOT
    for i, item in enumerate(group):
        upcoming = span_of(tokens, group[min(i + _AHEAD, len(group) - 1)])
        for entry in range(upcoming.start, upcoming.stop, _CACHE_LINE):
            prefetch(tokens.indices, entry)
            prefetch(tokens.data, entry)
        for token in tokens.indices[span_of(tokens, item)]:
            slot = slots[token]
            slots[token] = free if slot == _SEEN_ONCE else max(slot, _SEEN_ONCE)
            free += slot == _SEEN_ONCE


@helper
def _token_similarities(tokens: Rows, group: np.ndarray, shared: _SharedTokens, similarities: np.ndarray) -> None:
    """Set `similarities[i, j]` to the dot product of the tokens of group[i] and group[j]."""
    slots, by_slot, by_item = shared
    _give_slots(tokens, group, slots)
    count = np.uint64(0)
    for i, item in enumerate(group):
        for entry in range(tokens.indptr[item], tokens.indptr[item + 1]):
            # A token that is not shared is stored too, where nothing reads it. A branch here would be hard to predict.
            slot, weight = slots[tokens.indices[entry]], tokens.data[entry]
            by_slot[slot, i] = weight
            by_item.indices[count], by_item.data[count] = slot, weight
            count += np.uint64(slot >= _FIRST_SLOT)
        by_item.indptr[i + 1] = count

    for i, item in enumerate(group):
        own, all_weights = span_of(by_item, i), tokens.data[span_of(tokens, item)]
        for j in range(STRIP):
            similarities[i, j] = 0
        add_strip(by_item.indices[own], by_item.data[own], by_slot, similarities[i], 0)
        similarities[i, i] = dot(all_weights, all_weights)

    for i, item in enumerate(group):
        for token in tokens.indices[span_of(tokens, item)]:
            slots[token] = _UNSEEN
        for slot in by_item.indices[span_of(by_item, i)]:
            by_slot[slot, i] = 0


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
