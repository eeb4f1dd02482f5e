"""The largest value in each chunk of cells, for the screened strategy."""

from collections.abc import Sequence
from functools import partial, reduce

from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.simd import (
    CHUNK,
    F32,
    F64,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    load,
    shuffle,
    store,
    vector_bytes,
)

STRIPE = 16  # chunks whose maxima are found at once


def _larger(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_unsigned(">", a, b), a, b)


def _fold_maxima(builder: Builder, vectors: list[Value]) -> Value:
    """16 bytes with the largest lane of each vector. Shuffles stay within 16 bytes until the end, which is cheapest."""
    group, lanes, run = len(vectors), vectors[0].type.count, 1
    while len(vectors) > 1:
        lows = [
            side + start + at + lane
            for start in range(0, lanes, group)
            for at in range(0, group // 2, run)
            for side in (0, lanes)
            for lane in range(run)
        ]
        highs = [lane + group // 2 for lane in lows]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_larger(builder, shuffle(builder, *pair, lows), shuffle(builder, *pair, highs)) for pair in pairs]
        run *= 2
    parts = (shuffle(builder, vectors[0], vectors[0], range(at, at + group)) for at in range(0, lanes, group))
    return reduce(partial(_larger, builder), parts)


@intrinsic
def chunk_maxima(_: object, values: NumbaType, first: NumbaType, maxima: NumbaType) -> Definition:
    """Store the largest value of each of STRIPE chunks from chunk `first`, as float32. No value may be negative."""
    bits, floats = values.dtype.bitwidth, isinstance(values.dtype, types.Float)

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        values, first, maxima = arguments(context, builder, signature, args)
        lanes, group = 8 * vector_bytes(context) // bits, 128 // bits
        vector = ir.VectorType(ir.IntType(bits), lanes)  # floats that are not negative order like their bits
        singles = ir.VectorType(F32, group)

        def chunk(number: int) -> Value:
            start = builder.mul(builder.add(first, I64(number)), I64(CHUNK))
            pointers = (values.pointer(builder.add(start, I64(at)), lanes) for at in range(0, CHUNK, lanes))
            return reduce(partial(_larger, builder), (load(builder, pointer, vector) for pointer in pointers))

        for base in range(0, STRIPE, group):
            largest = _fold_maxima(builder, [chunk(base + number) for number in range(group)])
            if not floats:
                largest = builder.uitofp(largest, singles)
            elif bits == 64:
                largest = builder.fptrunc(builder.bitcast(largest, ir.VectorType(F64, group)), singles)
            store(builder, largest, maxima.pointer(builder.add(first, I64(base)), group))

    return types.void(values, types.int64, maxima), build
