"""Sorting a few keys by counting, which leaves no branch to miss."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.simd import (
    CHUNK,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    load,
    splat,
    store,
    vector_bytes,
)


@intrinsic
def sort_chunk(_: object, keys: NumbaType, start: NumbaType, count: NumbaType) -> Definition:
    """Sort up to CHUNK distinct int64 keys in place. A whole chunk from `start` must be readable."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        keys, start, count = arguments(context, builder, signature, args)
        whole = ir.VectorType(I64, CHUNK)
        vector = ir.VectorType(I64, vector_bytes(context) // 2)  # four registers of keys, and four of their places
        copy = cgutils.alloca_once_value(builder, load(builder, keys.pointer(start, CHUNK), whole))
        places = cgutils.alloca_once(builder, whole)

        def lane(of: Value, index: Value) -> Value:
            return builder.gep(builder.bitcast(of, I64.as_pointer()), [index])

        with cgutils.for_range_slice(builder, I64(0), count, I64(vector.count)) as (first, _):
            part, before = load(builder, lane(copy, first), vector), cgutils.alloca_once_value(builder, vector(None))
            with cgutils.for_range(builder, count) as loop:  # a key's place is the count of those before it
                other = splat(builder, builder.load(lane(copy, loop.index)), vector.count)
                is_later = builder.icmp_signed(">", part, other)
                builder.store(builder.add(builder.load(before), builder.zext(is_later, vector)), before)
            store(builder, builder.load(before), lane(places, first))
        with cgutils.for_range(builder, count) as loop:
            place = builder.add(start, builder.load(lane(places, loop.index)))
            builder.store(builder.load(lane(copy, loop.index)), keys.pointer(place))

    return types.void(keys, types.int64, types.int64), build
