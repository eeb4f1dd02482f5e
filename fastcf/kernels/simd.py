"""SIMD and other machine operations that Numba lacks, written as portable LLVM instructions."""

from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.jit import Compiled, inlined

# An intrinsic is called with its arguments' Numba types. It returns its signature, and a function
# that writes its LLVM instructions, given the arguments' LLVM values.
type NumbaType = types.Type
type Context = BaseContext
type Builder = ir.IRBuilder
type Value = ir.Value
type Definition = tuple[Signature, Callable[[Context, Builder, Signature, Sequence[Value]], Value | None]]

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

signed: Any = np.int64  # Numba gives a float for uint64 plus a signed integer, so kernels cast with this first

CHUNK = 64  # the values that `at_least` compares at once, one for each bit of its mask
CACHE_LINE = 64  # bytes


def padded(count: int) -> int:
    """Return the first multiple of CHUNK above `count`, so that `at_least` never reads past an array of that length."""
    return (count // CHUNK + 1) * CHUNK


def aligned(count: int, dtype: type, zeroed: bool = True) -> np.ndarray:
    """Allocate an array that starts on a cache line, so that no vector load spans two lines."""
    raw = (np.zeros if zeroed else np.empty)(count * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.frombuffer(raw, dtype, count, offset=-addressof(c_char.from_buffer(raw.data)) % CACHE_LINE)


def vector_bytes(context: Context) -> int:
    """Return the register width to generate code for. On a machine older than AVX2, LLVM splits the vectors."""
    return 64 if "+avx512bw" in context.codegen().magic_tuple()[2] else 32


class Array:
    """An array argument of an intrinsic. Under NUMBA_BOUNDSCHECK, its pointers are checked."""

    def __init__(self, context: Context, builder: Builder, kind: NumbaType, value: Value):
        self._context, self._builder, self._kind = context, builder, kind
        self._fields = context.make_array(kind)(context, builder, value)

    @property
    def size(self) -> Value:
        return self._fields.nitems

    @property
    def shape(self) -> list[Value]:
        return cgutils.unpack_tuple(self._builder, self._fields.shape)

    def pointer(self, index: Value, count: int = 1) -> Value:
        """Return a pointer to flat element `index` of a contiguous array. `count` elements must exist from there."""
        builder = self._builder
        if config.BOUNDSCHECK and count:
            for offset in (0, count - 1):
                cgutils.do_boundscheck(self._context, builder, builder.add(index, I64(offset)), self.size)
        return builder.gep(self._fields.data, [index])

    def cell(self, *index: Value) -> Value:
        """Return a pointer to the element with one index for each axis. The array may have any strides."""
        checked = bool(config.BOUNDSCHECK)
        return cgutils.get_item_pointer(
            self._context, self._builder, self._kind, self._fields, index, boundscheck=checked
        )


def arguments(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> list[Value]:
    """Return an intrinsic's arguments, with each array wrapped in an `Array`."""
    return [
        Array(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def load(builder: Builder, pointer: Value, vector: ir.VectorType) -> Value:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1, typ=vector)


def store(builder: Builder, value: Value, pointer: Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def splat(builder: Builder, value: Value, lanes: int) -> Value:
    """Return a vector with `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def multiply_add(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    """Return a * b + total, as one fused instruction if the machine has it."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), total, flags=["contract"])


def shuffle(builder: Builder, first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """Return a vector of the chosen `lanes`, which are numbered through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def fold_lanes(builder: Builder, vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce each of `vectors` with `combine`, and return one vector with a lane for each result.

    The number of vectors must be a power of two, and no more than the number of lanes in each.
    """
    wanted = len(vectors)
    while len(vectors) > 1 or vectors[0].type.count > wanted:
        count = vectors[0].type.count * min(len(vectors), 2)
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [
            combine(shuffle(builder, *pair, range(0, count, 2)), shuffle(builder, *pair, range(1, count, 2)))
            for pair in pairs
        ]
    return vectors[0]


@intrinsic
def at_least(_: object, values: NumbaType, start: NumbaType, limit: NumbaType) -> Definition:
    """Compare the CHUNK values from `start` on with `limit`, and return a mask with a bit set for each that is >= it.

    The values are floats or unsigned integers. `limit` is a scalar, or an array that is read at the same positions.
    """
    is_array, floats = isinstance(limit, types.Array), isinstance(values.dtype, types.Float)

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), CHUNK)
        values, start, limit = arguments(context, builder, signature, args)
        chunk = load(builder, values.pointer(start, CHUNK), vector)
        limits = load(builder, limit.pointer(start, CHUNK), vector) if is_array else splat(builder, limit, CHUNK)
        compare = builder.fcmp_ordered if floats else builder.icmp_unsigned
        return builder.bitcast(compare(">=", chunk, limits), I64)

    return types.int64(values, types.int64, limit if is_array else values.dtype), build


@intrinsic
def lowest_bit(_: object, mask: NumbaType) -> Definition:
    """Return the position of the lowest set bit."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.trunc(builder.cttz(args[0], I1(0)), I32)

    return types.uint32(types.int64), build


@intrinsic
def count_bits(_: object, mask: NumbaType) -> Definition:
    """Return the number of set bits, in the type of the mask."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.ctpop(args[0])

    return mask(mask), build


@inlined
def list_bits(mask: int, base: int, positions: np.ndarray, count: int, usual: int) -> int:
    """Append `base` plus the position of each set bit to positions[:count], and return the new count.

    It writes `usual` positions at a time, so that most masks need one pass. `positions` needs that much spare room.
    """
    end = count + count_bits(mask)
    while True:
        for at in range(usual):
            positions[np.uint64(count + at)] = base + lowest_bit(mask)
            mask &= mask - 1
        count += usual
        if count >= end:
            return end


@intrinsic
def bits_of(_: object, value: NumbaType) -> Definition:
    """Return a float's bits as a signed integer of the same width."""
    result = types.int32 if value == types.float32 else types.int64

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value), build


@intrinsic
def float_of(_: object, bits: NumbaType) -> Definition:
    """Return the float32 that has these bits."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.bitcast(args[0], F32)

    return types.float32(types.int32), build


def _prefetcher(writing: bool) -> Compiled:
    @intrinsic
    def hint(_: object, array: NumbaType, index: NumbaType) -> Definition:
        """Start fetching flat element `index` into the cache. An index out of range is harmless."""

        def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
            array, index = arguments(context, builder, signature, args)
            pointer = builder.bitcast(array.pointer(index, count=0), I8.as_pointer())
            shape = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
            function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
            every_level, data_cache = I32(3), I32(1)
            builder.call(function, [pointer, I32(int(writing)), every_level, data_cache])

        return types.void(array, types.int64), build

    return hint


prefetch, prefetch_to_write = _prefetcher(writing=False), _prefetcher(writing=True)


@intrinsic
def exchange(_: object, array: NumbaType, index: NumbaType, value: NumbaType) -> Definition:
    """Atomically store `value` in an int64 array, and return what was there."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        array, index, value = arguments(context, builder, signature, args)
        return builder.atomic_rmw("xchg", array.pointer(index), value, "acq_rel")

    return types.int64(array, types.int64, types.int64), build


@intrinsic
def release(_: object, array: NumbaType, index: NumbaType) -> Definition:
    """Store 0 in an int64 array, after all earlier writes but without waiting for them."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        array, index = arguments(context, builder, signature, args)
        builder.store_atomic(I64(0), array.pointer(index), "release", 8)

    return types.void(array, types.int64), build
