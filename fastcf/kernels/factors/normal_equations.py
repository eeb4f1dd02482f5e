"""The innermost loops of the two ALS solvers, in vector registers."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.factors.products import PANEL
from fastcf.kernels.simd import (
    F32,
    F64,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    fold_lanes,
    load,
    multiply_add,
    shuffle,
    splat,
    store,
    vector_bytes,
)

GROUP = 8  # entries taken at once, so that their dot products are finished together


@intrinsic
def add_group(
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
    """out += (weight * (y . vector) - rhs_scale * target) * y, for the fixed rows y of GROUP entries from `first`."""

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
            for dot, y in zip(dots, fixed_rows(offset), strict=True):
                builder.store(multiply_add(builder, y, part, builder.load(dot)), dot)

        weight = load(builder, weights.pointer(first, GROUP), per_entry)
        target = load(builder, targets.pointer(first, GROUP), per_entry)
        minus_target = builder.fmul(target, splat(builder, builder.fneg(rhs_scale), GROUP))
        predictions = fold_lanes(builder, [builder.load(dot) for dot in dots], builder.fadd)
        errors = multiply_add(builder, weight, predictions, minus_target)
        multiples = [shuffle(builder, errors, errors, [i] * lanes) for i in range(GROUP)]

        with cgutils.for_range_slice(builder, I64(0), width, I64(lanes)) as (offset, _):
            halves = [load(builder, out.pointer(offset, lanes), floats), floats(-0.0)]  # two chains overlap in time
            for i, y in enumerate(fixed_rows(offset)):
                halves[i % 2] = multiply_add(builder, multiples[i], y, halves[i % 2])
            store(builder, builder.fadd(*halves), out.pointer(offset, lanes))

    return types.void(fixed, columns, weights, targets, vector, out, types.int64, types.float32), build


@intrinsic
def add_panel(_: object, line: NumbaType, weight: NumbaType, y: NumbaType, first: NumbaType) -> Definition:
    """line += weight * y over one panel from `first`, where `line` is float64 and `y` float32."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        line, weight, y, first = arguments(context, builder, signature, args)
        doubles = ir.VectorType(F64, PANEL)
        target = line.pointer(first, PANEL)
        part = builder.fpext(load(builder, y.pointer(first, PANEL), ir.VectorType(F32, PANEL)), doubles)
        total = multiply_add(builder, splat(builder, weight, PANEL), part, load(builder, target, doubles))
        store(builder, total, target)

    return types.void(line, types.float64, y, types.int64), build
