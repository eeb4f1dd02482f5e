"""Small machine operations that Numba lacks, written as portable LLVM instructions."""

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

signed: Any = np.int64  # in a kernel, uint64 with a signed integer gives a float; cast it first

CHUNK = 64  # scores compared at once, one bit of a mask each


def padded(count: int) -> int:
    """`count` rounded up to whole chunks: the length of an array that `at_least` may read."""
    return (count // CHUNK + 1) * CHUNK


def aligned(count: int, dtype: type, zeroed: bool = True) -> np.ndarray:
    """An array that starts on a cache line, so that no vector load straddles two."""
    raw = (np.zeros if zeroed else np.empty)(count * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.frombuffer(raw, dtype, count, offset=-addressof(c_char.from_buffer(raw.data)) % 64)


def vector_bytes(context: Context) -> int:
    """The width to plan registers for. LLVM splits a vector further on a machine narrower than AVX2."""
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
        """A pointer to flat element `index` of a contiguous array, where `count` elements must lie."""
        builder = self._builder
        if config.BOUNDSCHECK and count:
            for offset in (0, count - 1):
                cgutils.do_boundscheck(self._context, builder, builder.add(index, I64(offset)), self.size)
        return builder.gep(self._fields.data, [index])

    def cell(self, *index: Value) -> Value:
        """A pointer to the element with one index for each axis, whatever the strides."""
        checked = bool(config.BOUNDSCHECK)
        return cgutils.get_item_pointer(
            self._context, self._builder, self._kind, self._fields, index, boundscheck=checked
        )


def arguments(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> list[Value]:
    """An intrinsic's arguments, to unpack into names. Each array among them becomes an `Array`."""
    return [
        Array(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def load(builder: Builder, pointer: Value, vector: ir.VectorType) -> Value:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1, typ=vector)


def store(builder: Builder, value: Value, pointer: Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def splat(builder: Builder, value: Value, lanes: int) -> Value:
    """A vector with `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def multiply_add(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    """a * b + total, fused where the machine can."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), total, flags=["contract"])


def shuffle(builder: Builder, first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """A vector of these lanes, numbered through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def fold_lanes(builder: Builder, vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """One vector with a lane for each of `vectors`, which combines all of its lanes.

    Their number is a power of two, and at most that of their lanes.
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
def at_least(_: object, values: NumbaType, start: NumbaType, floor: NumbaType) -> Definition:
    """A mask of the CHUNK floats or unsigned integers from `start` that reach `floor`, one value or an array."""
    many, floats = isinstance(floor, types.Array), isinstance(values.dtype, types.Float)

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), CHUNK)
        values, start, floor = arguments(context, builder, signature, args)
        chunk = load(builder, values.pointer(start, CHUNK), vector)
        floors = load(builder, floor.pointer(start, CHUNK), vector) if many else splat(builder, floor, CHUNK)
        compare = builder.fcmp_ordered if floats else builder.icmp_unsigned
        return builder.bitcast(compare(">=", chunk, floors), I64)

    return types.int64(values, types.int64, floor if many else values.dtype), build


@intrinsic
def lowest_bit(_: object, mask: NumbaType) -> Definition:
    """The position of the lowest set bit."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.trunc(builder.cttz(args[0], I1(0)), I32)

    return types.uint32(types.int64), build


@intrinsic
def count_bits(_: object, mask: NumbaType) -> Definition:
    """The number of set bits, in the type of the mask."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.ctpop(args[0])

    return mask(mask), build


@inlined
def list_bits(mask: int, base: int, places: np.ndarray, count: int, usual: int) -> int:
    """Append `base` plus the position of each set bit to places[:count], and return the new count.

    They go `usual` at a time, so that most masks take one turn. `places` needs room for the last turn.
    """
    end = count + count_bits(mask)
    while True:
        for at in range(usual):
            places[np.uint64(count + at)] = base + lowest_bit(mask)
            mask &= mask - 1
        count += usual
        if count >= end:
            return end


@intrinsic
def bits_of(_: object, value: NumbaType) -> Definition:
    """A float's bits, as the signed integer of its width."""
    result = types.int32 if value == types.float32 else types.int64

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value), build


@intrinsic
def float_of(_: object, bits: NumbaType) -> Definition:
    """The float32 with these bits."""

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
