"""What each entry of a history adds to a score from factors.

A user's factors solve A x = sum of pull * y over the entries, where A = gram + diag(penalty) + sum of weight * y y'.
So an entry adds pull * y' inv(A) v to the score of an item whose factors are v. Each user's A is factorised once, in
float64, with the listed items' v as further columns.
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
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.simd import (
    F64,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    load,
    multiply_add,
    splat,
    store,
)
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks

_ROWS, _COLUMNS = 4, 16  # of a tile
_ENTRIES = 32  # gathered at once


class Systems(NamedTuple):
    """Each user's equations, over the factors that are solved for."""

    weights: CSR  # users x the rows of `factors`
    pulls: np.ndarray  # for each entry of `weights`
    factors: np.ndarray
    gram: np.ndarray
    penalties: np.ndarray  # users x factors


class _Scratch(NamedTuple):
    square: np.ndarray  # A, of which only the upper triangle counts, and then the columns v
    gathered: np.ndarray  # some entries' y
    weighted: np.ndarray  # the same, times minus their weights
    products: np.ndarray


@intrinsic
def _subtract_tile(
    _: object,
    left: NumbaType,
    right: NumbaType,
    out: NumbaType,
    row: NumbaType,
    column: NumbaType,
    start: NumbaType,
    stop: NumbaType,
) -> Definition:
    """From the tile of `out` at (row, column), take that of left[start:stop].T @ right[start:stop]."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        left, right, out, row, column, start, stop = arguments(context, builder, signature, args)
        doubles = ir.VectorType(F64, _COLUMNS)
        rows = [builder.add(row, I64(i)) for i in range(_ROWS)]
        totals = [cgutils.alloca_once_value(builder, doubles(None)) for _ in rows]
        with cgutils.for_range(builder, stop, start) as loop:
            line = load(builder, right.cell(loop.index, column), doubles)
            for each, total in zip(rows, totals, strict=True):
                weight = splat(builder, builder.load(left.cell(loop.index, each)), _COLUMNS)
                builder.store(multiply_add(builder, weight, line, builder.load(total)), total)
        for each, total in zip(rows, totals, strict=True):
            cell = out.cell(each, column)
            store(builder, builder.fsub(load(builder, cell, doubles), builder.load(total)), cell)

    return types.void(left, right, out, types.int64, types.int64, types.int64, types.int64), build


@inlined
def _subtract(line: np.ndarray, multiple: float, other: np.ndarray) -> None:
    for i in range(len(line)):
        line[i] -= multiple * other[i]


@inlined
def _set_multiple(line: np.ndarray, multiple: float, other: np.ndarray) -> None:
    for i in range(len(other)):
        line[i] = multiple * other[i]


@inlined
def _scale(line: np.ndarray, multiple: float) -> None:
    for i in range(len(line)):
        line[i] *= multiple


@helper
def _add_entries(columns: np.ndarray, weights: np.ndarray, factors: np.ndarray, scratch: _Scratch) -> None:
    square, gathered, weighted, _ = scratch
    for first in range(0, len(columns), _ENTRIES):
        count = min(_ENTRIES, len(columns) - first)
        for i in range(count):
            _set_multiple(gathered[i], 1.0, factors[columns[first + i]])
            _set_multiple(weighted[i], -weights[first + i], gathered[i])
        for column in range(0, len(square), _COLUMNS):
            for row in range(0, column + _COLUMNS, _ROWS):
                _subtract_tile(weighted, gathered, square, row, column, 0, count)


@helper
def _solve(square: np.ndarray) -> None:
    """Cholesky's method, which leaves inv(A) v in the columns of v. A direction with no curvature gets 0."""
    size, width = square.shape
    for top in range(0, size, _ROWS):
        left = top // _COLUMNS * _COLUMNS
        for column in range(left, width, _COLUMNS):
            _subtract_tile(square, square, square, top, column, 0, top)
        for row in range(top, top + _ROWS):
            for above in range(top, row):
                _subtract(square[row, left:], square[above, row], square[above, left:])
            inverse = 1 / math.sqrt(square[row, row]) if square[row, row] > 0 else 0.0
            _scale(square[row, left:], inverse)
            square[row, row] = inverse
    for top in range(size - _ROWS, -1, -_ROWS):
        for column in range(size, width, _COLUMNS):
            _subtract_tile(square.T, square, square, top, column, top + _ROWS, size)
        for row in range(top + _ROWS - 1, top - 1, -1):
            for below in range(row + 1, top + _ROWS):
                _subtract(square[row, size:], square[row, below], square[below, size:])
            _scale(square[row, size:], square[row, row])


@helper
def _write_shares(
    columns: np.ndarray, pulls: np.ndarray, factors: np.ndarray, scratch: _Scratch, shares: np.ndarray
) -> None:
    square, gathered, _, products = scratch
    size = len(square)
    for first in range(0, len(columns), _ENTRIES):
        count = min(_ENTRIES, len(columns) - first)
        for i in range(count):
            _set_multiple(gathered[i], 1.0, factors[columns[first + i]])
            for column in range(size, products.shape[1]):
                products[i, column] = 0
        for column in range(size, products.shape[1], _COLUMNS):
            for row in range(0, count, _ROWS):
                _subtract_tile(gathered.T, square, products, row, column, 0, size)
        for i in range(count):
            _set_multiple(shares[first + i], -pulls[first + i], products[i, size : size + shares.shape[1]])


@kernel
def _shares(
    weights: Rows,
    pulls: np.ndarray,
    factors: np.ndarray,
    start_square: np.ndarray,
    penalties: np.ndarray,
    items: np.ndarray,
    start: int,
    stop: int,
    scratch: _Scratch,
    shares: np.ndarray,
) -> None:
    square = scratch.square
    for user in range(start, stop):
        for row in range(len(square)):
            _set_multiple(square[row], 1.0, start_square[row])
        for row in range(factors.shape[1]):
            square[row, row] += penalties[user, row]
            for place, item in enumerate(items[user]):
                square[row, len(square) + place] = factors[max(item, 0), row]
        span = slice(weights.indptr[user], weights.indptr[user + 1])
        _add_entries(weights.indices[span], weights.data[span], factors, scratch)
        _solve(square)
        _write_shares(weights.indices[span], pulls[span], factors, scratch, shares[span])


def _zeros(rows: int, columns: int) -> np.ndarray:
    return aligned(rows * columns, np.float64).reshape(rows, columns)


def entry_shares(systems: Systems, items: np.ndarray, n_jobs: int) -> np.ndarray:
    """Entries x n: what each entry adds to the scores of its user's row of `items`, which is users x n."""
    weights, rank = systems.weights, systems.factors.shape[1]
    size, listed = (-(-count // _COLUMNS) * _COLUMNS for count in (rank, items.shape[1]))
    start_square, shares = _zeros(size, size + listed), np.empty((weights.nnz, items.shape[1]))
    start_square[:rank, :rank] = systems.gram
    operands = (
        weights.arrays,
        frozen(systems.pulls, np.float64),
        frozen(systems.factors, np.float32),
        start_square,
        frozen(systems.penalties, np.float64),
        frozen(items, np.int32),
    )

    def task(part: slice) -> None:
        shapes = start_square.shape, (_ENTRIES, size), (_ENTRIES, size), (_ENTRIES, size + listed)
        _shares(*operands, part.start, part.stop, _Scratch(*(_zeros(*shape) for shape in shapes)), shares)

    blocks.run_parts(task, costs.SHARE_CELL * start_square.size * (weights.row_counts + size / 2), n_jobs)
    return shares
