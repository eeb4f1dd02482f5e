"""Dense float32 matrix products, in register tiles.

They run inside our own threads, where BLAS would start threads of its own, and each cell is
summed in one fixed order, so a result never depends on how the rows were shared out.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from fastcf.kernels.jit import helper, kernel, reduction
from fastcf.kernels.simd import F32, I64, aligned, load, multiply_add, splat, store
from fastcf.kernels.sparse.csr import frozen

PANEL = 16  # columns of the right-hand matrix that lie side by side
TILE_ROWS = 6  # six rows of a panel fill twelve of AVX2's sixteen registers


def widened(factors: np.ndarray) -> np.ndarray:
    """An aligned float32 copy, with zero columns added to make whole panels."""
    rows, width = len(factors), -(-factors.shape[1] // PANEL) * PANEL
    wide = aligned(rows * width, np.float32).reshape(rows, width)
    wide[:, : factors.shape[1]] = factors
    return wide


def as_panels(wide: np.ndarray) -> np.ndarray:
    """See a `widened` matrix as the right-hand side of `multiply`: panel, row, column."""
    return wide.reshape(len(wide), wide.shape[1] // PANEL, PANEL).transpose(1, 0, 2)


def transposed_panels(factors: np.ndarray) -> np.ndarray:
    """The transpose of `factors` as a right-hand side, laid out in the order it will be read."""
    view = as_panels(widened(factors.T))
    panels = aligned(view.size, np.float32).reshape(view.shape)
    panels[:] = view
    return panels


def _tiler(rows: int, panels: int) -> Any:
    """Build the product of `rows` rows with `panels` panels. Past an edge, it repeats the last one."""
    vector = ir.VectorType(F32, PANEL)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = [context.make_array(signature.args[i])(context, builder, args[i]) for i in range(3)]
        shapes = [cgutils.unpack_tuple(builder, array.shape) for array in arrays]

        def at(i: int, *index: Any) -> Any:
            kind, checked = signature.args[i], bool(config.BOUNDSCHECK)
            return cgutils.get_item_pointer(context, builder, kind, arrays[i], index, boundscheck=checked)

        def clamped(first: Any, count: int, size: Any) -> list[Any]:
            wanted, last = (builder.add(first, I64(i)) for i in range(count)), builder.sub(size, I64(1))
            return [builder.select(builder.icmp_signed("<", i, size), i, last) for i in wanted]

        lefts, rights = clamped(args[3], rows, shapes[0][0]), clamped(args[4], panels, shapes[1][0])
        totals = [[cgutils.alloca_once_value(builder, vector(None)) for _ in rights] for _ in lefts]
        with cgutils.for_range(builder, shapes[0][1]) as loop:
            columns = [load(builder, at(1, panel, loop.index, I64(0)), vector) for panel in rights]
            for row, line in zip(lefts, totals, strict=True):
                weight = splat(builder, builder.load(at(0, row, loop.index)), PANEL)
                for column, total in zip(columns, line, strict=True):
                    builder.store(multiply_add(builder, weight, column, builder.load(total)), total)
        for row, line in zip(lefts, totals, strict=True):
            for panel, total in zip(rights, line, strict=True):
                store(builder, builder.load(total), at(2, row, builder.mul(panel, I64(PANEL))))

    @intrinsic
    def tile(_: Any, left: Any, right: Any, out: Any, row: Any, panel: Any) -> Any:
        return types.void(left, right, out, types.int64, types.int64), build

    return tile


_tall_tile, _flat_tile = _tiler(TILE_ROWS, 1), _tiler(1, 4)


@helper
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out = left @ right, where `right` is in panels."""
    if len(left) == 1:
        for panel in range(0, len(right), 4):
            _flat_tile(left, right, out, 0, panel)
    else:
        for row in range(0, len(left), TILE_ROWS):
            for panel in range(len(right)):
                _tall_tile(left, right, out, row, panel)


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    multiply(left, right, out)


def product(left: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """left @ right on this thread, with the columns that pad the last panel."""
    out = np.empty((len(left), len(panels) * PANEL), np.float32)
    _multiply(left, panels, out)
    return out


@reduction
def dot(a: np.ndarray, b: np.ndarray) -> Any:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _pair_products(sides: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...], out: np.ndarray) -> None:
    (left, rows, no_row), (right, columns, no_column) = sides
    for i in range(len(out)):
        out[i] = dot(left[rows[i]] if rows[i] >= 0 else no_row, right[columns[i]] if columns[i] >= 0 else no_column)


def pair_products(
    left: np.ndarray,
    rows: np.ndarray,
    right: np.ndarray,
    columns: np.ndarray,
    no_row: np.ndarray,
    no_column: np.ndarray,
) -> np.ndarray:
    """left[rows[i]] . right[columns[i]] for each i. The last two vectors stand in for position -1."""
    sides = tuple(
        (frozen(factors, np.float32), frozen(positions, np.int32), frozen(stand_in, np.float32))
        for factors, positions, stand_in in ((left, rows, no_row), (right, columns, no_column))
    )
    out = np.empty(len(rows))
    _pair_products(sides, out)
    return out
