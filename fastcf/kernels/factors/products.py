"""Dense float32 matrix products, computed in small tiles that fit in the vector registers.

We avoid BLAS here for two reasons. It would start its own threads inside ours, and its results can depend on how the
rows are split among threads. The right-hand matrix is stored in panels, which are strips of `PANEL` columns.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.jit import Compiled, frozen, helper, kernel, reduction
from fastcf.kernels.simd import (
    F32,
    I16,
    I32,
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
    shuffle,
    splat,
    store,
    vector_bytes,
)

PANEL = 16  # columns in a panel: 16 float32 values fill one cache line
TILE_ROWS = 6  # six rows of a panel fill twelve of AVX2's sixteen registers
_TILE_PANELS = 4  # panels in a tile, where there are enough registers


def panel_width(columns: int) -> int:
    """Round `columns` up to a multiple of `PANEL`, the number of columns that `multiply` reads at once."""
    return (columns + PANEL - 1) // PANEL * PANEL


def wide_zeros(rows: int, columns: int) -> np.ndarray:
    """Return an aligned float32 matrix of zeros, with its width rounded up to a multiple of `PANEL`."""
    return aligned(rows * panel_width(columns), np.float32).reshape(rows, panel_width(columns))


def widened(factors: np.ndarray) -> np.ndarray:
    """Return an aligned float32 copy, padded with columns of zeros until its width is a multiple of `PANEL`."""
    wide = wide_zeros(*factors.shape)
    wide[:, : factors.shape[1]] = factors
    return wide


def as_panels(wide: np.ndarray) -> np.ndarray:
    """Return a view of a `widened` matrix, indexed by [panel, row, column], as `multiply` takes it."""
    return wide.reshape(len(wide), wide.shape[1] // PANEL, PANEL).transpose(1, 0, 2)


def transposed_panels(factors: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Copy `factors.T` into panels (strips of `PANEL` columns), stored in the order that `multiply` reads them."""
    (count, size), whole = factors.shape, len(factors) // PANEL
    panels = aligned(panel_width(count) * size, dtype).reshape(panel_width(count) // PANEL, size, PANEL)
    panels[:whole] = factors[: whole * PANEL].reshape(whole, PANEL, size).transpose(0, 2, 1)
    panels[whole:, :, : count % PANEL] = factors[whole * PANEL :].T
    return panels


def _clamped(builder: Builder, first: Value, count: int, size: Value) -> list[Value]:
    """Return `count` consecutive indices from `first`, each capped at size - 1."""
    last = builder.sub(size, I64(1))
    wanted = (builder.add(first, I64(i)) for i in range(count))
    return [builder.select(builder.icmp_signed("<", i, size), i, last) for i in wanted]


def _multiply_add_pairs(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    """Take each 32-bit lane of `a` and `b` as two 16-bit integers, and add both of their products to `total`.

    On x86, LLVM turns this pattern into one instruction (pmaddwd, or vpdpwssd with VNNI).
    """
    halves, wide = ir.VectorType(I16, 2 * PANEL), ir.VectorType(I32, 2 * PANEL)
    products = builder.mul(*(builder.sext(builder.bitcast(each, halves), wide) for each in (a, b)))
    even, odd = (shuffle(builder, products, products, range(first, 2 * PANEL, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


def tile_product(rows: int, panels: int) -> Compiled:
    """Build an intrinsic that computes one tile of a matrix product: `rows` rows by `panels` * `PANEL` columns.

    A tile that reaches past the edge of the matrix computes the last row, or the last `PANEL` columns, again.
    """

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        has_pairs = signature.args[0].dtype == types.int32
        vector, add = (
            ir.VectorType(I32 if has_pairs else F32, PANEL),
            _multiply_add_pairs if has_pairs else multiply_add,
        )
        left, right, out, first_row, first_panel = arguments(context, builder, signature, args)
        left_rows, depth = left.shape
        tile_rows = _clamped(builder, first_row, rows, left_rows)
        tile_panels = _clamped(builder, first_panel, panels, right.shape[0])
        totals = [[cgutils.alloca_once_value(builder, vector(None)) for _ in tile_panels] for _ in tile_rows]
        with cgutils.for_range(builder, depth) as loop:
            columns = [load(builder, right.cell(panel, loop.index, I64(0)), vector) for panel in tile_panels]
            for row, row_totals in zip(tile_rows, totals, strict=True):
                weight = splat(builder, builder.load(left.cell(row, loop.index)), PANEL)
                for column, total in zip(columns, row_totals, strict=True):
                    builder.store(add(builder, weight, column, builder.load(total)), total)
        for row, row_totals in zip(tile_rows, totals, strict=True):
            for panel, total in zip(tile_panels, row_totals, strict=True):
                store(builder, builder.load(total), out.cell(row, builder.mul(panel, I64(PANEL))))

    @intrinsic
    def tile(
        _: object, left: NumbaType, right: NumbaType, out: NumbaType, row: NumbaType, panel: NumbaType
    ) -> Definition:
        return types.void(left, right, out, types.int64, types.int64), build

    return tile


@intrinsic
def _has_avx512(_: object) -> Definition:
    """Return, as a compile-time constant, whether the CPU has AVX-512. Each of its 32 registers holds a panel's row."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return context.get_constant(types.boolean, vector_bytes(context) == 4 * PANEL)

    return types.boolean(), build


_wide_tile = tile_product(TILE_ROWS, _TILE_PANELS)
_one_panel_tile = tile_product(TILE_ROWS, 1)
_one_row_tile = tile_product(1, _TILE_PANELS)


@helper
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set out = left @ right. `right` is split into strips of columns, by `as_panels` or `transposed_panels`.

    The arrays are float32. Or they are int32, and each value of `left` and `right` holds two 16-bit integers.
    """
    if len(left) == 1:
        for panel in range(0, len(right), _TILE_PANELS):
            _one_row_tile(left, right, out, 0, panel)
    else:
        wide = len(right) // _TILE_PANELS * _TILE_PANELS if _has_avx512() else 0
        for row in range(0, len(left), TILE_ROWS):
            for panel in range(0, wide, _TILE_PANELS):
                _wide_tile(left, right, out, row, panel)
            for panel in range(wide, len(right)):
                _one_panel_tile(left, right, out, row, panel)


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    multiply(left, right, out)


def product(left: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """Return `left @ panels`, computed on this thread. The result includes the padding columns."""
    out = np.empty((len(left), len(panels) * PANEL), np.float32)
    _multiply(left, panels, out)
    return out


@reduction
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _pair_products(
    left: np.ndarray,
    rows: np.ndarray,
    right: np.ndarray,
    columns: np.ndarray,
    no_row: np.ndarray,
    no_column: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(out)):
        x = left[rows[i]] if rows[i] >= 0 else no_row
        y = right[columns[i]] if columns[i] >= 0 else no_column
        out[i] = dot(x, y)


def pair_products(
    left: np.ndarray,
    rows: np.ndarray,
    right: np.ndarray,
    columns: np.ndarray,
    no_row: np.ndarray,
    no_column: np.ndarray,
) -> np.ndarray:
    """Return `left[rows[i]] @ right[columns[i]]` for each i. An index of -1 selects `no_row` or `no_column`."""
    left, right = frozen(left, np.float32), frozen(right, np.float32)
    rows, columns = frozen(rows, np.int32), frozen(columns, np.int32)
    no_row, no_column = frozen(no_row, np.float32), frozen(no_column, np.float32)
    out = np.empty(len(rows))
    _pair_products(left, rows, right, columns, no_row, no_column, out)
    return out
