"""Small machine operations that Numba lacks, written as portable LLVM instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

signed: Any = np.int64  # in a kernel, uint64 with a signed integer gives a float; cast it first

CHUNK = 64  # scores compared at once, one bit of a mask each


def padded(count: int) -> int:
    """`count` rounded up to whole chunks: the length of an array that `at_least` may read."""
    return (count // CHUNK + 1) * CHUNK


def aligned(count: int, dtype: type, zeroed: bool = True) -> np.ndarray:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    raw = (np.zeros if zeroed else np.empty)(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype)


def vector_bytes(context: Any) -> int:
    """The width to plan registers for. LLVM splits a vector further on a machine narrower than AVX2."""
    return 64 if "+avx512bw" in context.codegen().magic_tuple()[2] else 32


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int = 1) -> Any:
    """A pointer to flat element `index`. Under NUMBA_BOUNDSCHECK, `count` elements must lie there."""
    fields = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK and count:
        for offset in (0, count - 1):
            cgutils.do_boundscheck(context, builder, builder.add(index, I64(offset)), fields.nitems)
    return builder.gep(fields.data, [index])


def load(builder: Any, pointer: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1, typ=vector)


def store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """a * b + total, fused where the machine can."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), total, flags=["contract"])


@intrinsic
def at_least(_: Any, values: Any, start: Any, floor: Any) -> Any:
    """A mask of the CHUNK float32 or uint32 values from `start` that reach `floor`, one value or an array."""
    many, floats = isinstance(floor, types.Array), values.dtype == types.float32

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def chunk(position: int) -> Any:
            pointer = address(context, builder, signature.args[position], args[position], args[1], CHUNK)
            return load(builder, pointer, ir.VectorType(F32 if floats else I32, CHUNK))

        compare = builder.fcmp_ordered if floats else builder.icmp_unsigned
        return builder.bitcast(compare(">=", chunk(0), chunk(2) if many else splat(builder, args[2], CHUNK)), I64)

    return types.int64(values, types.int64, floor if many else values.dtype), build


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.trunc(builder.cttz(args[0], I1(0)), I32)

    return types.uint32(types.int64), build


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """A float's bits, as the signed integer of its width."""
    result = types.int32 if value == types.float32 else types.int64

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value), build


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """The float32 with these bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], F32)

    return types.float32(types.int32), build


def _prefetcher(writing: bool) -> Any:
    @intrinsic
    def hint(_: Any, array: Any, index: Any) -> Any:
        """Start fetching flat element `index` into the cache. An index out of range is harmless."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.bitcast(address(context, builder, array, args[0], args[1], 0), I8.as_pointer())
            shape = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
            function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
            builder.call(function, [pointer, I32(int(writing)), I32(3), I32(1)])

        return types.void(array, types.int64), build

    return hint


prefetch, prefetch_to_write = _prefetcher(writing=False), _prefetcher(writing=True)


@intrinsic
def exchange(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Atomically store `value` in an int64 array, and return what was there."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, array, args[0], args[1])
        return builder.atomic_rmw("xchg", pointer, args[2], "acq_rel")

    return types.int64(array, types.int64, types.int64), build


@intrinsic
def release(_: Any, array: Any, index: Any) -> Any:
    """Store 0 in an int64 array, after all earlier writes but without waiting for them."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(I64(0), address(context, builder, array, args[0], args[1]), "release", 8)

    return types.void(array, types.int64), build
