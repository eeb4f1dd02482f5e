"""Steps on one short row of a `widened` matrix. Numba's own loops would spend longer starting than adding."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.factors.products import PANEL
from fastcf.kernels.jit import inlined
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

_FLOATS = ir.VectorType(F32, PANEL)
_AHEAD = 16  # entries


@inlined
def fetch_ahead(right: np.ndarray, columns: np.ndarray, entry: int) -> None:
    """Start fetching the row that a later entry needs. With a million rows, few are in the cache."""
    column = columns[min(signed(entry) + _AHEAD, len(columns) - 1)]
    prefetch(right, signed(column) * right.shape[1])


def _panel(builder: Builder, matrix: Array, row: Value, offset: Value) -> Value:
    return matrix.pointer(builder.add(builder.mul(row, matrix.shape[1]), offset), PANEL)


@intrinsic
def row_dot(_: object, left: NumbaType, i: NumbaType, right: NumbaType, j: NumbaType) -> Definition:
    """left[i] . right[j]"""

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
def add_row(_: object, out: NumbaType, i: NumbaType, weight: NumbaType, right: NumbaType, j: NumbaType) -> Definition:
    """out[i] += weight * right[j]"""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        out, i, weight, right, j = arguments(context, builder, signature, args)
        weights = splat(builder, weight, PANEL)
        with cgutils.for_range_slice(builder, I64(0), right.shape[1], I64(PANEL)) as (offset, _):
            total, y = _panel(builder, out, i, offset), load(builder, _panel(builder, right, j, offset), _FLOATS)
            store(builder, multiply_add(builder, weights, y, load(builder, total, _FLOATS)), total)

    return types.void(out, types.int64, types.float32, right, types.int64), build
