"""Cells, where the strategies that follow a column to its candidates keep each candidate's running sums."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.jit import inlined
from fastcf.kernels.simd import (
    F64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    load,
    multiply_add,
    shuffle,
    splat,
    store,
)
from fastcf.kernels.similarity.formulas import (
    COUNT,
    DIFFERENCES,
    MOMENTS,
    PIVOT_X,
    PIVOT_Y,
    PRODUCTS,
    SQUARES,
    XY,
    X,
    Y,
)


@inlined
def cell_size(summed: int) -> int:
    """The places in a cell. None straddles two cache lines."""
    return 8 if summed == MOMENTS else summed


def new_cells(candidates: int, summed: int) -> np.ndarray:
    return aligned(candidates * cell_size.py_func(summed), np.float64)  # type: ignore[attr-defined]


@intrinsic
def _add_squares(_: object, cells: NumbaType, cell: NumbaType, x: NumbaType, y: NumbaType) -> Definition:
    """Add to XY, COUNT, XX and YY at once, as (x, 1, x², y) times (y, 1, 1, y)."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        cells, cell, x, y = arguments(context, builder, signature, args)
        vector = ir.VectorType(F64, SQUARES)
        ones, xs, ys = vector(1.0), splat(builder, x, SQUARES), splat(builder, y, SQUARES)
        powers = builder.fmul(shuffle(builder, xs, ones, [0, 5, 2, 7]), shuffle(builder, xs, ones, [4, 5, 2, 7]))
        left, right = shuffle(builder, powers, ys, [0, 1, 2, 7]), shuffle(builder, ones, ys, [4, 1, 2, 7])
        pointer = cells.pointer(cell, SQUARES)
        store(builder, multiply_add(builder, left, right, load(builder, pointer, vector)), pointer)

    return types.void(cells, types.int64, types.float64, types.float64), build


@inlined
def _add_moments(cells: np.ndarray, cell: int, x: float, y: float) -> None:
    _add_squares(cells, cell, x, y)
    cells[np.uint64(cell + X)] += x
    cells[np.uint64(cell + Y)] += y


@inlined
def add_column(
    summed: int, x: float, start: int, stop: int, others: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> None:
    """Add a query's value `x` against the values from start to stop, each in the cell that `others` names."""
    if summed == PRODUCTS:
        for at in range(start, stop):
            cells[others[at]] += x * values[at]
    elif summed == DIFFERENCES:
        for at in range(start, stop):
            cell, difference = cell_size(DIFFERENCES) * np.int64(others[at]), x - values[at]
            cells[np.uint64(cell + XY)] += difference * difference
            cells[np.uint64(cell + COUNT)] += 1
    elif summed == SQUARES:
        for at in range(start, stop):
            _add_squares(cells, cell_size(SQUARES) * np.int64(others[at]), x, values[at])
    elif summed == MOMENTS:
        for at in range(start, stop):
            _add_moments(cells, cell_size(MOMENTS) * np.int64(others[at]), x, values[at])
    else:
        for at in range(start, stop):
            cell, y = cell_size(MOMENTS) * np.int64(others[at]), values[at]
            if cells[cell + COUNT] == 0:
                cells[cell + PIVOT_X], cells[cell + PIVOT_Y] = x, y
            _add_moments(cells, cell, x - cells[cell + PIVOT_X], y - cells[cell + PIVOT_Y])


@inlined
def _move(summed: int, cells: np.ndarray, others: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(others)):
        cell = cell_size(summed) * np.int64(others[i])
        for which in range(summed):
            sums[which, i] = cells[np.uint64(cell + which)]
        for which in range(summed):
            cells[np.uint64(cell + which)] = 0


@inlined
def collect(summed: int, cells: np.ndarray, others: np.ndarray, consecutive: bool, sums: np.ndarray) -> None:
    """Move the cells of `others` into `sums`, as `finish` takes them, leaving them at 0 for the next query."""
    # Each call has a constant count of sums, so that its loops unroll.
    if summed == PRODUCTS and consecutive:  # in a form that vectorises
        run = cells[others[0] :]
        for i in range(len(others)):
            sums[XY, i], run[i] = run[i], 0
    elif summed == PRODUCTS:
        _move(PRODUCTS, cells, others, sums)
    elif summed == DIFFERENCES:
        _move(DIFFERENCES, cells, others, sums)
    elif summed == SQUARES:
        _move(SQUARES, cells, others, sums)
    else:  # pivots can stay: a count of 0 replaces them
        _move(MOMENTS, cells, others, sums)
