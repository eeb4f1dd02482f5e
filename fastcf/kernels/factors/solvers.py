"""Solves each row's normal equations in an ALS half-sweep, by conjugate gradient or exactly by Cholesky.

For a row whose entries have fixed factors y, weights a and targets b, the equations are

    (gram + sum of a y y' + diag(penalty)) x = sum of b y.

See Takács, Pilászy and Tikk (2011), "Applications of the conjugate gradient method for implicit feedback collaborative
filtering".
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

from fastcf.kernels.factors.products import PANEL, TILE_ROWS, dot, multiply
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.simd import (
    F32,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    fold_lanes,
    load,
    multiply_add,
    prefetch,
    shuffle,
    splat,
    store,
    vector_bytes,
)
from fastcf.kernels.sparse.csr import Rows

GROUP = 8  # entries processed at once, so that one vector holds all their dot products
_BATCH_ENTRIES = 1024  # a batch of rows ends at this many entries, so that their fixed factors stay in the cache
_NEGLIGIBLE = 1e-15  # smaller factors are set to 0, before they become denormal numbers, which are slow
_SMALLEST_DIVISOR = 1e-30
_CONVERGED = 1e-12  # if one step shrinks the squared residual by this factor, only rounding error is left
_SMALLEST_PIVOT = 1e-10  # as a share of its diagonal cell


@intrinsic
def _add_group(
    _: object,
    fixed: NumbaType,
    columns: NumbaType,
    weights: NumbaType,
    targets: NumbaType,
    vector: NumbaType,
    out: NumbaType,
    first: NumbaType,
    rhs_scale: NumbaType,
) -> Definition:
    """Add the contributions of `GROUP` entries, from `first` on, to a row's matrix-vector product in `out`.

    Each adds (weight * (y @ vector) - rhs_scale * target) * y, where y holds the fixed factors of the entry's column.
    """

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        fixed, columns, weights, targets, vector, out, first, rhs_scale = arguments(context, builder, signature, args)
        lanes = vector_bytes(context) // 4
        floats, per_entry = ir.VectorType(F32, lanes), ir.VectorType(F32, GROUP)
        width = vector.size
        entries = [builder.load(columns.pointer(builder.add(first, I64(i)))) for i in range(GROUP)]
        starts = [builder.mul(builder.zext(entry, I64), width) for entry in entries]

        def fixed_rows(offset: Value) -> list[Value]:
            return [load(builder, fixed.pointer(builder.add(start, offset), lanes), floats) for start in starts]

        dots = [cgutils.alloca_once_value(builder, floats(None)) for _ in starts]
        with cgutils.for_range_slice(builder, I64(0), width, I64(lanes)) as (offset, _):
            part = load(builder, vector.pointer(offset, lanes), floats)
            for total, y in zip(dots, fixed_rows(offset), strict=True):
                builder.store(multiply_add(builder, y, part, builder.load(total)), total)

        weight = load(builder, weights.pointer(first, GROUP), per_entry)
        target = load(builder, targets.pointer(first, GROUP), per_entry)
        minus_target = builder.fmul(target, splat(builder, builder.fneg(rhs_scale), GROUP))
        predictions = fold_lanes(builder, [builder.load(total) for total in dots], builder.fadd)
        errors = multiply_add(builder, weight, predictions, minus_target)
        multiples = [shuffle(builder, errors, errors, [i] * lanes) for i in range(GROUP)]

        with cgutils.for_range_slice(builder, I64(0), width, I64(lanes)) as (offset, _):
            halves = [load(builder, out.pointer(offset, lanes), floats), floats(-0.0)]  # two sums run in parallel
            for i, y in enumerate(fixed_rows(offset)):
                halves[i % 2] = multiply_add(builder, multiples[i], y, halves[i % 2])
            store(builder, builder.fadd(*halves), out.pointer(offset, lanes))

    return types.void(fixed, columns, weights, targets, vector, out, types.int64, types.float32), build


@intrinsic
def add_panel(
    _: object, line: NumbaType, weight: NumbaType, y: NumbaType, first: NumbaType, keep: NumbaType
) -> Definition:
    """Add weight * y to `line`, in the `PANEL` cells from `first`. Unless `keep` is true, those start from 0."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        sums, terms = (ir.VectorType(context.get_value_type(signature.args[i].dtype), PANEL) for i in (0, 2))
        line, weight, y, first, keep = arguments(context, builder, signature, args)
        target = line.pointer(first, PANEL)
        part = load(builder, y.pointer(first, PANEL), terms)
        part = part if sums == terms else builder.fpext(part, sums)
        start = builder.select(keep, load(builder, target, sums), sums(-0.0))
        store(builder, multiply_add(builder, splat(builder, weight, PANEL), part, start), target)

    return types.void(line, line.dtype, y, types.int64, types.boolean), build


class Linear(NamedTuple):
    """The function intercept + slope * r of an entry's value r."""

    intercept: float
    slope: float


class System(NamedTuple):
    """Everything in the rows' equations except the fixed factors."""

    matrix: Rows
    weight: Linear  # gives a
    target: Linear  # gives b
    column_weights: np.ndarray  # scale both a and b. If empty, they are all 1.
    row_penalties: np.ndarray  # on the first `rank` factors
    rank: int
    penalties: np.ndarray  # a further penalty on each factor
    free: np.ndarray  # 1 for a factor to solve, 0 for one that keeps its starting value


class SolverScratch(NamedTuple):
    """One thread's working memory. It holds a batch of up to `TILE_ROWS` rows that are solved together."""

    columns: np.ndarray  # of the batch's entries. Each row is padded to whole groups.
    weights: np.ndarray
    targets: np.ndarray
    bounds: np.ndarray  # where each row's entries begin
    starts: np.ndarray  # each row's factors before conjugate gradient
    residuals: np.ndarray
    directions: np.ndarray
    products: np.ndarray  # the row's matrix times its direction
    norms: np.ndarray  # the squared norm of each residual
    square: np.ndarray  # for the exact solve: the matrix, with the right side as its last row


def new_scratch(longest_row: int, width: int) -> SolverScratch:
    size = longest_row + _BATCH_ENTRIES + GROUP * (TILE_ROWS + 3)
    starts, residuals, directions, products = aligned(4 * TILE_ROWS * width, np.float32).reshape(4, TILE_ROWS, width)
    return SolverScratch(
        columns=np.zeros(size, np.uint32),
        weights=np.empty(size, np.float32),
        targets=np.empty(size, np.float32),
        bounds=np.zeros(TILE_ROWS + 1, np.int64),
        starts=starts,
        residuals=residuals,
        directions=directions,
        products=products,
        norms=np.empty(TILE_ROWS, np.float32),
        square=aligned((width + 1) * width, np.float64).reshape(-1, width),
    )


@helper
def _load_entries(system: System, row: int, slot: int, scratch: SolverScratch) -> None:
    """Copy a row's columns into `scratch`, and compute each entry's weight and target in the normal equations.

    `slot` is the row's position in the batch of rows that are solved together.
    """
    span = slice(system.matrix.indptr[row], system.matrix.indptr[row + 1])
    at = scratch.bounds[slot]
    indices, values = system.matrix.indices[span], system.matrix.data[span]
    columns, weights, targets = scratch.columns[at:], scratch.weights[at:], scratch.targets[at:]
    for i in range(len(indices)):
        column, value = indices[i], values[i]
        columns[i] = column
        weights[i] = system.weight.intercept + system.weight.slope * value
        targets[i] = system.target.intercept + system.target.slope * value
    for i in range(len(indices) if len(system.column_weights) else 0):
        weights[i] *= system.column_weights[indices[i]]
        targets[i] *= system.column_weights[indices[i]]
    for i in range(len(indices), len(indices) + GROUP):  # padding that adds nothing
        columns[i], weights[i], targets[i] = columns[0], 0, 0
    scratch.bounds[slot + 1] = at + (len(indices) + GROUP - 1) // GROUP * GROUP


@inlined
def _penalty(system: System, row: int, factor: int) -> np.float32:
    return system.penalties[factor] + (system.row_penalties[row] if factor < system.rank else np.float32(0))


@inlined
def prefetch_row(fixed: np.ndarray, row: int) -> None:
    for factor in range(0, fixed.shape[1], PANEL):
        prefetch(fixed, np.int64(row) * fixed.shape[1] + factor)


@inlined
def _prefetch_group(fixed: np.ndarray, columns: np.ndarray, first: int) -> None:
    for entry in range(first, first + GROUP):
        prefetch_row(fixed, columns[np.uint64(entry)])


@helper
def _matrix_times_vectors(
    system: System,
    fixed: np.ndarray,
    gram: np.ndarray,
    first: int,
    vectors: np.ndarray,
    out: np.ndarray,
    rhs_scale: np.float32,
    scratch: SolverScratch,
) -> None:
    """Set `out` to each row's matrix times its vector, minus `rhs_scale` times its right-hand side."""
    width, columns = fixed.shape[1], scratch.columns
    if rhs_scale:
        _prefetch_group(fixed, columns, 0)
        _prefetch_group(fixed, columns, GROUP)
    if len(gram):
        multiply(vectors, gram, out)  # several rows share one pass over the Gram matrix
    for slot in range(len(vectors)):
        vector, product = vectors[slot], out[slot]
        for factor in range(width):
            penalty_term = _penalty(system, first + slot, factor) * vector[factor]
            product[factor] = penalty_term + product[factor] if len(gram) else penalty_term
        for entry in range(scratch.bounds[slot], scratch.bounds[slot + 1], GROUP):
            if rhs_scale:  # the first pass over these entries, so their factors are not yet in cache
                _prefetch_group(fixed, columns, entry + 2 * GROUP)
            _add_group(fixed, columns, scratch.weights, scratch.targets, vector, product, entry, rhs_scale)
        for factor in range(width):
            product[factor] *= system.free[factor]


@helper
def _cg_step(
    x: np.ndarray, residual: np.ndarray, direction: np.ndarray, product: np.ndarray, norm: np.float32
) -> np.float32:
    """Take one step of conjugate gradient. Return the residual's new squared norm, or 0 if it has converged."""
    curvature = dot(direction, product)
    if not (norm > _SMALLEST_DIVISOR and curvature > _SMALLEST_DIVISOR):
        return np.float32(0)
    length = norm / curvature
    for factor in range(len(x)):
        x[factor] += length * direction[factor]
        residual[factor] -= length * product[factor]
    new_norm = dot(residual, residual)
    for factor in range(len(x)):
        direction[factor] = residual[factor] + new_norm / norm * direction[factor]
    return new_norm if new_norm > _CONVERGED * norm else np.float32(0)


@inlined
def _over_relaxed(solution: float, start: float, overshoot: np.float32) -> np.floating:
    """Step past the solution. The loss is quadratic along the step, so any overshoot below 1 still lowers it."""
    return solution + overshoot * (solution - start)


@kernel
def conjugate_gradient(
    system: System,
    fixed: np.ndarray,
    gram: np.ndarray,
    factors: np.ndarray,
    start: int,
    stop: int,
    steps: int,
    overshoot: np.float32,
    scratch: SolverScratch,
) -> None:
    """Improve factors[start:stop] in place, with `steps` steps of conjugate gradient on each row's normal equations.

    `gram` is the Gram matrix of `fixed` in the layout of `as_panels`, or is empty for explicit ratings.
    """
    width, indptr = fixed.shape[1], system.matrix.indptr
    while start < stop:
        count = 0
        while count < min(TILE_ROWS, stop - start) and scratch.bounds[count] < _BATCH_ENTRIES:
            _load_entries(system, start + count, count, scratch)
            count += 1
        x = factors[start : start + count]
        residuals = scratch.residuals[:count]
        directions = scratch.directions[:count]
        products = scratch.products[:count]
        _matrix_times_vectors(system, fixed, gram, start, x, products, np.float32(1), scratch)
        for slot in range(count):
            for factor in range(width):
                scratch.starts[slot, factor] = x[slot, factor]
                residuals[slot, factor] = directions[slot, factor] = -products[slot, factor]
            scratch.norms[slot] = dot(residuals[slot], residuals[slot])
        for _ in range(steps):
            _matrix_times_vectors(system, fixed, gram, start, directions, products, np.float32(0), scratch)
            for i in range(count):
                scratch.norms[i] = _cg_step(x[i], residuals[i], directions[i], products[i], scratch.norms[i])
        for slot in range(count):
            empty = indptr[start + slot] == indptr[start + slot + 1]  # its exact solution is 0
            for factor in range(width):
                value = _over_relaxed(x[slot, factor], scratch.starts[slot, factor], overshoot)
                is_zero = (empty or abs(value) < _NEGLIGIBLE) and system.free[factor] != 0
                x[slot, factor] = 0 if is_zero else value
        start += count


@inlined
def _add_multiple(line: np.ndarray, weight: float, y: np.ndarray, start: int, stop: int) -> None:
    """Add weight * y to line[start:stop]. That range is widened to whole panels, for speed."""
    for first in range(start // PANEL * PANEL, stop, PANEL):
        add_panel(line, weight, y, first, True)


@helper
def cholesky(square: np.ndarray, right: np.ndarray, size: int) -> None:
    """Replace the upper triangle of `square` with its Cholesky factor U, and `right` with the solution of U' w = right.

    The diagonal is stored inverted. A variable that the equations leave undetermined gets 0 there, and so solves to 0.
    """
    for i in range(size):
        line, smallest = square[i], _SMALLEST_PIVOT * square[i, i]
        for first in range(i // PANEL * PANEL, size, PANEL):
            _subtract_rows_above(square, i, first)
        inverse = line.dtype.type(1 / math.sqrt(line[i]) if line[i] > smallest else 0)
        for first in range(i // PANEL * PANEL, size, PANEL):
            add_panel(line, inverse, line, first, False)
        line[i] = inverse
    for i in range(size):
        right[i] *= square[i, i]
        solved, line = right[i], square[i]
        for j in range(np.uint64(i + 1), np.uint64(size)):
            right[j] -= solved * line[j]


@intrinsic
def _subtract_rows_above(_: object, square: NumbaType, row: NumbaType, first: NumbaType) -> Definition:
    """Subtract square[k, row] * square[k] from square[row] for each k < row, in the `PANEL` cells from `first`."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), PANEL)
        square, row, first = arguments(context, builder, signature, args)
        total = cgutils.alloca_once_value(builder, load(builder, square.cell(row, first), vector))
        with cgutils.for_range(builder, row) as loop:
            weight = splat(builder, builder.fneg(builder.load(square.cell(loop.index, row))), PANEL)
            above = load(builder, square.cell(loop.index, first), vector)
            builder.store(multiply_add(builder, weight, above, builder.load(total)), total)
        store(builder, builder.load(total), square.cell(row, first))

    return types.void(square, types.int64, types.int64), build


@helper
def back_substitute(square: np.ndarray, right: np.ndarray, size: int) -> None:
    """Replace `right` with the solution of U x = right, where `square` holds U from `cholesky`."""
    for i in range(size - 1, -1, -1):
        right[i] *= square[i, i]
        solved = right[i]
        for j in range(i):
            right[j] -= solved * square[j, i]


@kernel
def exact(
    system: System,
    fixed: np.ndarray,
    gram: np.ndarray,
    factors: np.ndarray,
    start: int,
    stop: int,
    size: int,
    overshoot: np.float32,
    scratch: SolverScratch,
) -> None:
    """Solve each row's normal equations by Cholesky in float64, and update factors[start:stop, :size] in place.

    `gram` is the Gram matrix of `fixed` in the layout of `as_panels`, or is empty for explicit ratings.
    """
    square, right, free = scratch.square, scratch.square[fixed.shape[1]], system.free
    for row in range(start, stop):
        _load_entries(system, row, np.int64(0), scratch)
        x = factors[row]
        square[:size], right[:] = 0, 0
        for i in range(size):
            for j in range(i, size if len(gram) else 0):
                square[i, j] = gram[j // PANEL, i, j % PANEL]
            square[i, i] += _penalty(system, row, i)
        for entry in range(system.matrix.indptr[row + 1] - system.matrix.indptr[row]):
            y = fixed[scratch.columns[entry]]
            _add_multiple(right, np.float64(scratch.targets[entry]), y, 0, size)
            for i in range(size):
                _add_multiple(square[i], np.float64(scratch.weights[entry]) * y[i], y, i, size)
        for held in range(size):  # a held factor is known, so it moves to the right side
            for i in range(0 if free[held] else size):
                right[i] -= square[min(i, held), max(i, held)] * x[held]
                square[min(i, held), max(i, held)] = 0
        cholesky(square, right, size)
        back_substitute(square, right, size)
        for i in range(size):
            x[i] = _over_relaxed(right[i], x[i], overshoot) if free[i] else x[i]
