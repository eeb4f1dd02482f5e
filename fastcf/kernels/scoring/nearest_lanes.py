"""Sums over the k nearest raters, for many subjects at once: each has a lane of a vector.

Both panels have a line for each neighbour. One holds its similarity to each subject, and the other its rank among
that subject's neighbours. Ranks are distinct, so a subject's k nearest raters are those under some limit, and
the limit can be found by counting alone.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.simd import (
    F32,
    F64,
    I16,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    load,
    multiply_add,
    splat,
    store,
)

LANES = 32
NO_RANK = 0xFFFF  # of one who is no neighbour
_RANKS = ir.VectorType(I16, LANES)


@intrinsic
def raise_limits(
    _: object, ranks: NumbaType, raters: NumbaType, k: NumbaType, step: NumbaType, limits: NumbaType
) -> Definition:
    """Raise each lane's limit by as many of three steps as leave at most k of `raters` under it."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        ranks, raters, k, step, limits = arguments(context, builder, signature, args)
        most, steps = splat(builder, k, LANES), splat(builder, step, LANES)
        tried = [load(builder, limits.pointer(I64(0), LANES), _RANKS)]
        for _ in range(3):
            tried.append(builder.add(tried[-1], steps))
        counts = [cgutils.alloca_once_value(builder, _RANKS(None)) for _ in tried[1:]]
        with cgutils.for_range(builder, raters.size) as loop:
            rater = builder.zext(builder.load(raters.pointer(loop.index)), I64)
            line = load(builder, ranks.pointer(builder.mul(rater, I64(LANES)), LANES), _RANKS)
            for limit, count in zip(tried[1:], counts, strict=True):
                is_under = builder.zext(builder.icmp_unsigned("<", line, limit), _RANKS)
                builder.store(builder.add(builder.load(count), is_under), count)
        raised = tried[0]
        for limit, count in zip(tried[1:], counts, strict=True):
            raised = builder.select(builder.icmp_unsigned("<=", builder.load(count), most), limit, raised)
        store(builder, raised, limits.pointer(I64(0), LANES))

    return types.void(ranks, raters, types.uint16, types.uint16, limits), build


@intrinsic
def sum_under(
    _: object,
    ranks: NumbaType,
    similarities: NumbaType,
    raters: NumbaType,
    values: NumbaType,
    limits: NumbaType,
    sums: NumbaType,
) -> Definition:
    """Over the raters under each lane's limit: sums[0] of similarity times value, and sums[1] of similarity."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        ranks, similarities, raters, values, limits, sums = arguments(context, builder, signature, args)
        floats, doubles = ir.VectorType(F32, LANES), ir.VectorType(F64, LANES)
        limit = load(builder, limits.pointer(I64(0), LANES), _RANKS)
        weighted, weights = (cgutils.alloca_once_value(builder, doubles(None)) for _ in range(2))
        with cgutils.for_range(builder, raters.size) as loop:
            first = builder.mul(builder.zext(builder.load(raters.pointer(loop.index)), I64), I64(LANES))
            is_under = builder.icmp_unsigned("<", load(builder, ranks.pointer(first, LANES), _RANKS), limit)
            line = load(builder, similarities.pointer(first, LANES), floats)
            counted = builder.fpext(builder.select(is_under, line, floats(None)), doubles)
            value = splat(builder, builder.load(values.pointer(loop.index)), LANES)
            builder.store(multiply_add(builder, counted, value, builder.load(weighted)), weighted)
            builder.store(builder.fadd(counted, builder.load(weights)), weights)
        store(builder, builder.load(weighted), sums.pointer(I64(0), LANES))
        store(builder, builder.load(weights), sums.pointer(I64(LANES), LANES))

    return types.void(ranks, similarities, raters, values, limits, sums), build
