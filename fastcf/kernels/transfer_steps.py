"""The inner loops of two transfer models: CST's squared error and gradient, and RMGM's E step.

Both work on short rows of `widened` matrices. They use intrinsics, because a Numba loop over so few values spends more
time starting than adding. The papers are cited in `models/transfer`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, as_panels, multiply, transposed_panels, widened
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.simd import (
    F32,
    I64,
    Array,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    load,
    multiply_add,
    prefetch,
    signed,
    splat,
    store,
)
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks

_FLOATS = ir.VectorType(F32, PANEL)
_AHEAD = 16  # prefetch this many entries ahead
_TILE_ROWS = 96  # few enough rows to stay in the cache, and to sum accurately in float32
_SMALL_PRODUCT = 1e-200  # a logarithm is slow, so probabilities are multiplied until their product is this small


@inlined
def _prefetch_row(right: np.ndarray, columns: np.ndarray, entry: int) -> None:
    """Prefetch the row of `right` that a later entry needs. With a million rows, few are in the cache."""
    column = columns[min(signed(entry) + _AHEAD, len(columns) - 1)]
    prefetch(right, signed(column) * right.shape[1])


def _panel(builder: Builder, matrix: Array, row: Value, offset: Value) -> Value:
    return matrix.pointer(builder.add(builder.mul(row, matrix.shape[1]), offset), PANEL)


@intrinsic
def _row_dot(_: object, left: NumbaType, i: NumbaType, right: NumbaType, j: NumbaType) -> Definition:
    """Return `left[i] @ right[j]`."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        left, i, right, j = arguments(context, builder, signature, args)
        terms = cgutils.alloca_once_value(builder, _FLOATS(-0.0))
        with cgutils.for_range_slice(builder, I64(0), right.shape[1], I64(PANEL)) as (offset, _):
            x = load(builder, _panel(builder, left, i, offset), _FLOATS)
            y = load(builder, _panel(builder, right, j, offset), _FLOATS)
            builder.store(multiply_add(builder, x, y, builder.load(terms)), terms)
        shape = ir.FunctionType(F32, [F32, _FLOATS])
        add_lanes = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{PANEL}f32")
        return builder.call(add_lanes, [F32(-0.0), builder.load(terms)], fastmath=["reassoc"])

    return types.float32(left, types.int64, right, types.int64), build


@intrinsic
def _add_row(_: object, out: NumbaType, i: NumbaType, weight: NumbaType, right: NumbaType, j: NumbaType) -> Definition:
    """Add `weight * right[j]` to `out[i]`."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        out, i, weight, right, j = arguments(context, builder, signature, args)
        weights = splat(builder, weight, PANEL)
        with cgutils.for_range_slice(builder, I64(0), right.shape[1], I64(PANEL)) as (offset, _):
            total, y = _panel(builder, out, i, offset), load(builder, _panel(builder, right, j, offset), _FLOATS)
            store(builder, multiply_add(builder, weights, y, load(builder, total, _FLOATS)), total)

    return types.void(out, types.int64, types.float32, right, types.int64), build


@kernel
def _add_errors(
    matrix: Rows, start: int, stop: int, left: np.ndarray, right: np.ndarray, squares: np.ndarray, gradient: np.ndarray
) -> None:
    for row in range(start, stop):
        total = 0.0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            _prefetch_row(right, matrix.indices, entry)
            error = _row_dot(left, row, right, matrix.indices[entry]) - matrix.data[entry]
            _add_row(gradient, row, np.float32(error), right, matrix.indices[entry])
            total += error * error
        squares[row] = total


def squared_error(matrix: CSR, left: np.ndarray, right: np.ndarray, n_jobs: int) -> tuple[float, np.ndarray]:
    """Return the sum of (left[row] @ right[column] - value)² over the entries, and half its gradient in `left`.

    The caller passes `right` already `widened`, because it is often the same from one call to the next.
    """
    rank, left = left.shape[1], widened(left)
    squares, gradient = np.empty(len(left)), np.zeros_like(left)

    def task(part: slice) -> None:
        _add_errors(matrix.arrays, part.start, part.stop, left, right, squares, gradient)

    blocks.run_parts(task, costs.PANEL_ENTRY * (matrix.row_counts + 1), n_jobs)
    return float(squares.sum()), gradient[:, :rank]


class Expectation(NamedTuple):
    """The result of RMGM's E step: the expected numbers of ratings, and the log-likelihood.

    Ratings are counted for each (row, row cluster), and for each (row cluster, rating level, column cluster).
    """

    row_counts: np.ndarray
    table_counts: np.ndarray
    log_likelihood: float


class _EStepScratch(NamedTuple):
    """One block's working memory, for `_TILE_ROWS` rows at a time. `expectation` explains the symbols."""

    weights: np.ndarray  # a' T[r], with the levels r side by side
    sums: np.ndarray  # the sums of b / z, in the same layout
    level_weights: np.ndarray  # a view of `weights` with one row for each (row, level)
    level_sums: np.ndarray  # the same view of `sums`
    sum_panels: np.ndarray  # `sums` in panels
    table: np.ndarray  # what these rows add to the table's sums


def _new_scratch(table: np.ndarray, width: int) -> _EStepScratch:
    weights, sums = (widened(np.zeros((_TILE_ROWS, table.shape[1]), np.float32)) for _ in range(2))
    return _EStepScratch(
        weights, sums, weights.reshape(-1, width), sums.reshape(-1, width), as_panels(sums), widened(table)
    )


@helper
def _sum_ratings(levels: Rows, start: int, stop: int, columns: np.ndarray, scratch: _EStepScratch) -> float:
    """Sum b / z over each row's ratings at each level into `scratch.sums`, and return the ratings' log-likelihood.

    Here b holds the cluster memberships of a rating's column, and z is the rating's probability.
    """
    weights, sums = scratch.level_weights, scratch.level_sums
    level_count = len(sums) // _TILE_ROWS
    sums[:] = 0
    log_likelihood, product = 0.0, 1.0
    for row in range(start, stop):
        for entry in range(levels.indptr[row], levels.indptr[row + 1]):
            _prefetch_row(columns, levels.indices, entry)
            slot, column = (row - start) * level_count + int(levels.data[entry]), levels.indices[entry]
            probability = _row_dot(weights, slot, columns, column)
            _add_row(sums, slot, np.float32(1) / probability, columns, column)
            product *= probability
            if product < _SMALL_PRODUCT:
                log_likelihood += math.log(product)
                product = 1.0
    return log_likelihood + math.log(product)


@kernel
def _e_step(
    levels: Rows,
    start: int,
    stop: int,
    rows: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    table_transposed: np.ndarray,
    scratch: _EStepScratch,
    row_sums: np.ndarray,
    table_sums: np.ndarray,
) -> float:
    log_likelihood = 0.0
    for first in range(start, stop, _TILE_ROWS):
        last = min(first + _TILE_ROWS, stop)
        multiply(rows[first:last], table, scratch.weights)
        log_likelihood += _sum_ratings(levels, first, last, columns, scratch)
        multiply(scratch.sums[: last - first], table_transposed, row_sums[first:last])
        multiply(rows[first:last].T, scratch.sum_panels, scratch.table)
        for cluster in range(len(table_sums)):
            for cell in range(table_sums.shape[1]):
                table_sums[cluster, cell] += scratch.table[cluster, cell]
    return log_likelihood


def expectation(levels: CSR, rows: np.ndarray, columns: np.ndarray, table: np.ndarray, n_jobs: int) -> Expectation:
    """Run RMGM's E step, and return the expected counts. The values of `levels` are rating levels, from 0.

    `rows` and `columns` hold each side's cluster memberships, and `columns` is `widened`. `table[k, r, l]` is the
    probability of level r for row cluster k and column cluster l. No rating may have a probability of 0.

    With memberships a and b, and T[r] = table[:, r], a rating at level r has probability z = a' T[r] b and posterior
    a b' * T[r] / z. Posteriors are never stored: a row needs only a' T[r] and the sum of b / z at each level. So the
    work for one rating grows with the number of column clusters, and not with the size of the table.
    """
    clusters, level_count, column_clusters = table.shape
    rows = frozen(rows, np.float32)
    flat = widened(table.reshape(-1, column_clusters)).reshape(clusters, -1)
    panels, transposed = as_panels(flat), transposed_panels(flat)
    row_sums = widened(np.broadcast_to(np.float32(0), rows.shape))

    # Cut the blocks as if for one thread, so that the order of the sum does not depend on the thread count.
    row_costs = costs.PANEL_ENTRY * levels.row_counts + 3 * costs.FACTOR_PRODUCT * flat.size
    parts = [part for (part,) in blocks.cut(row_costs, 1)]
    table_sums, log_likelihoods = np.zeros((len(parts), *flat.shape)), np.zeros(len(parts))

    def task(at: int, part: slice) -> None:
        scratch = _new_scratch(flat, columns.shape[1])
        log_likelihoods[at] = _e_step(
            levels.arrays, part.start, part.stop, rows, columns, panels, transposed, scratch, row_sums, table_sums[at]
        )

    blocks.run(task, list(enumerate(parts)), n_jobs)
    cells = table_sums.sum(axis=0).reshape(clusters, level_count, -1)[:, :, :column_clusters]
    return Expectation(rows * row_sums[:, :clusters], table * cells, float(log_likelihoods.sum()))
