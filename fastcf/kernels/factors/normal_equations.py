"""The innermost loops of the two ALS solvers, in vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcf.kernels.factors.products import PANEL
from fastcf.kernels.simd import F32, F64, I32, I64, address, load, multiply_add, splat, store, vector_bytes

GROUP = 8


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """One vector that holds the sum of the lanes of each of GROUP vectors."""
    while len(vectors) > 1 or vectors[0].type.count > GROUP:
        count = vectors[0].type.count * min(len(vectors), 2)
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [
            builder.fadd(_pick(builder, *pair, range(0, count, 2)), _pick(builder, *pair, range(1, count, 2)))
            for pair in pairs
        ]
    return vectors[0]


@intrinsic
def add_group(
    _: Any, fixed: Any, columns: Any, weights: Any, targets: Any, vector: Any, out: Any, first: Any, pull: Any
) -> Any:
    """out += (weight * (y . vector) - pull * target) * y, for the fixed rows y of GROUP entries from `first`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = vector_bytes(context) // 4
        kind = ir.VectorType(F32, lanes)
        width = context.make_array(vector)(context, builder, args[4]).nitems

        def at(position: int, index: Any, count: int) -> Any:
            return address(context, builder, signature.args[position], args[position], index, count)

        entries = [builder.load(at(1, builder.add(args[6], I64(i)), 1)) for i in range(GROUP)]
        starts = [builder.mul(builder.zext(entry, I64), width) for entry in entries]

        def rows(offset: Any) -> list[Any]:
            return [load(builder, at(0, builder.add(start, offset), lanes), kind) for start in starts]

        dots = [cgutils.alloca_once_value(builder, kind(None)) for _ in starts]
        with cgutils.for_range_slice(builder, I64(0), width, I64(lanes)) as (offset, _):
            part = load(builder, at(4, offset, lanes), kind)
            for dot, y in zip(dots, rows(offset), strict=True):
                builder.store(multiply_add(builder, y, part, builder.load(dot)), dot)

        weight, target = (load(builder, at(i, args[6], GROUP), ir.VectorType(F32, GROUP)) for i in (2, 3))
        pulled = builder.fmul(target, splat(builder, builder.fneg(args[7]), GROUP))
        errors = multiply_add(builder, weight, _totals(builder, [builder.load(dot) for dot in dots]), pulled)
        shares = [_pick(builder, errors, errors, [i] * lanes) for i in range(GROUP)]

        with cgutils.for_range_slice(builder, I64(0), width, I64(lanes)) as (offset, _):
            halves = [load(builder, at(5, offset, lanes), kind), kind(-0.0)]  # two chains overlap in time
            for i, y in enumerate(rows(offset)):
                halves[i % 2] = multiply_add(builder, shares[i], y, halves[i % 2])
            store(builder, builder.fadd(*halves), at(5, offset, lanes))

    return types.void(fixed, columns, weights, targets, vector, out, types.int64, types.float32), build


@intrinsic
def add_panel(_: Any, line: Any, weight: Any, y: Any, first: Any) -> Any:
    """line += weight * y over one panel from `first`, where `line` is float64 and `y` float32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (address(context, builder, signature.args[i], args[i], args[3], PANEL) for i in (0, 2))
        wide = ir.VectorType(F64, PANEL)
        part = builder.fpext(load(builder, source, ir.VectorType(F32, PANEL)), wide)
        store(builder, multiply_add(builder, splat(builder, args[1], PANEL), part, load(builder, target, wide)), target)

    return types.void(line, types.float64, y, types.int64), build
