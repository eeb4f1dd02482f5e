"""The innermost loop of the tiled strategy: one row's entries against a panel, summed in vector registers.

A panel holds a tile of candidate rows densely: a line of LINE bytes for each column, a lane in it
for each candidate. Narrower lanes put more candidates in each instruction, so the narrowest that
keeps the sums exact is used.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcf.kernels.jit import helper, inlined
from fastcf.kernels.simd import F32, F64, I8, I16, I32, I64, address, load, splat, store, vector_bytes
from fastcf.kernels.similarity.finish import BATCH, COUNT, DIFFERENCES, MOMENTS, PIVOT_X, PIVOT_Y, PIVOTED, PRODUCTS
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.value_stats import ValueStats

LINE = 256
BYTE_STEPS = 31  # larger values would fill a 16-bit sum too often
_FLOAT_RUN = 128  # float32 sums move to float64 this often, which keeps them good to about 1e-6
_FLOAT_STEPS = 362  # whole numbers up to this stay exact over such a run
_VECTORS = {PRODUCTS: 8, DIFFERENCES: 4, MOMENTS: 2, PIVOTED: 1}  # at once, leaving every sum in registers


class Lanes(NamedTuple):
    size: int  # bytes per lane in the panel: 1 (summed in 16 bits), 4 or 8 (floats)
    sums: int
    run: int  # entries that a lane can take before it is added to the float64 sums
    step: float = 1.0  # bytes hold values in these units


def narrowest(values: ValueStats, sums: int) -> Lanes:
    if values.fits(BYTE_STEPS) and sums != PIVOTED:
        return Lanes(1, sums, 0xFFFF // max(int(values.largest / values.step), 1) ** 2, values.step)
    # float32 only where whole numbers stay whole, or else where nothing cancels, overflows or underflows.
    tame = not values.signed and values.smallest > 1e-15 and values.largest < 1e15
    if sums == PRODUCTS and (values.largest <= _FLOAT_STEPS * values.step if values.step else tame):
        return Lanes(4, sums, _FLOAT_RUN)
    return Lanes(8, sums, 1 << 62)


@inlined
def put(lanes: Lanes, panel: np.ndarray, line: int, lane: int, value: float) -> None:
    """Write one value. An empty lane is all zero bits, so a stored 0 must look different."""
    if lanes.size == 1:
        panel[np.uint64(line * LINE + lane)] = np.int32(value / lanes.step) + (lanes.sums != PRODUCTS)
    elif lanes.size == 4:
        panel.view(np.float32)[np.uint64(line * (LINE // 4) + lane)] = value
    else:
        panel.view(np.float64)[np.uint64(line * (LINE // 8) + lane)] = value if value else -0.0


def _pivot(builder: Any, value: Any, pivot: Any, count: Any) -> Any:
    """The value less its lane's pivot, which follows the values until the pair shares a column."""
    unmet = builder.fcmp_ordered("==", builder.load(count), value.type(None))
    builder.store(builder.select(unmet, value, builder.load(pivot)), pivot)
    return builder.fsub(value, builder.load(pivot))


def _terms(builder: Any, x: Any, stored: Any, totals: list[Any]) -> list[Any]:
    """One entry's share of each sum, for a vector of candidates, in the order of `finish`."""
    whole, zeros, sums = x.type.element == I16, x.type(None), len(totals)
    times = builder.mul if whole else lambda a, b: builder.fmul(a, b, flags=["contract"])
    y = builder.zext(stored, x.type) if whole else stored
    if sums == PRODUCTS:
        return [times(x, y)]
    bits = y if whole else builder.bitcast(y, ir.VectorType(I64, x.type.count))
    shared = builder.icmp_unsigned("!=", bits, bits.type(None))
    has = builder.select(shared, x.type(1), zeros)
    y = builder.sub(y, has) if whole else y
    if sums == DIFFERENCES:
        difference = builder.select(shared, builder.sub(x, y) if whole else builder.fsub(x, y), zeros)
        return [times(difference, difference), has]
    if sums == PIVOTED:  # x needs no mask: it is never summed without y or `has`
        x = _pivot(builder, x, totals[PIVOT_X], totals[COUNT])
        y = builder.select(shared, _pivot(builder, y, totals[PIVOT_Y], totals[COUNT]), zeros)
    return [times(x, y), has, times(times(x, x), has), times(y, y), times(x, has), y]


def _add_lanes(builder: Any, at: Any, stored: Any, summed: Any, sums: int, lane: Any, scalars: Any) -> None:
    """Sum one vector of lanes over the entries, then move the totals to the float64 sums."""
    (start, stop, step, fresh), width, whole = scalars, summed.count, summed.element == I16
    lane_bytes, wide = {I8: 1, F32: 4, F64: 8}[stored.element], ir.VectorType(F64, width)
    totals = [cgutils.alloca_once_value(builder, summed(None)) for _ in range(sums)]
    targets = [at(4, builder.add(lane, I64(row * BATCH)), width) for row in range(sums)]
    if sums == PIVOTED:  # a later band of columns carries on from the same pivots
        with builder.if_then(builder.not_(fresh)):
            for total, target in zip(totals, targets, strict=True):
                builder.store(load(builder, target, wide), total)
        fresh = cgutils.true_bit
    per_step, offset = builder.fdiv(F64(1), step), builder.mul(lane, I64(lane_bytes))
    add = builder.add if whole else lambda a, b: builder.fadd(a, b, flags=["contract"])
    with cgutils.for_range_slice(builder, start, stop, I64(1)) as (entry, _):
        column, x = builder.zext(builder.load(at(0, entry)), I64), builder.load(at(1, entry))
        line = builder.mul(builder.zext(builder.load(at(2, column)), I64), I64(LINE))
        y = load(builder, at(3, builder.add(line, offset), width * lane_bytes), stored)
        if whole:
            x = builder.trunc(builder.fptosi(builder.fmul(x, per_step), I32), I16)
        elif summed.element == F32:
            x = builder.fptrunc(x, F32)
        for total, term in zip(totals, _terms(builder, splat(builder, x, width), y, totals), strict=False):
            builder.store(add(builder.load(total), term), total)

    square = builder.fmul(step, step)
    units = square, F64(1), square, square, step, step, step, step
    for total, target, unit in zip(totals, targets, units, strict=False):
        part = builder.load(total)
        if whole:
            part = builder.fmul(builder.uitofp(part, wide), splat(builder, unit, width))
        elif summed.element == F32:
            part = builder.fpext(part, wide)
        with builder.if_else(fresh) as (replace, extend):
            with replace:
                store(builder, part, target)
            with extend:
                store(builder, builder.fadd(load(builder, target, wide), part), target)


def _adder(stored: Any, summed: Any, sums: int) -> Any:
    """Build the loop for lanes that are `stored` in the panel and `summed` in registers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def at(position: int, index: Any, count: int = 1) -> Any:
            return address(context, builder, signature.args[position], args[position], index, count)

        size = {I16: 2, F32: 4, F64: 8}[summed]
        width = min(_VECTORS[sums] * vector_bytes(context) // size, LINE // (1 if stored == I8 else size))
        kinds = ir.VectorType(stored, width), ir.VectorType(summed, width)
        with cgutils.for_range_slice(builder, I64(0), args[9], I64(width)) as (lane, _):
            _add_lanes(builder, at, *kinds, sums, lane, args[5:9])

    @intrinsic
    def add(_, indices, data, lines, panel, out, start, stop, step, fresh, width):  # type: ignore[no-untyped-def]
        scalars = (types.int64, types.int64, types.float64, types.boolean, types.int64)
        return types.void(indices, data, lines, panel, out, *scalars), build

    return add


_byte_products = _adder(I8, I16, PRODUCTS)
_byte_differences = _adder(I8, I16, DIFFERENCES)
_byte_moments = _adder(I8, I16, MOMENTS)
_float_products = _adder(F32, F32, PRODUCTS)
_double_products = _adder(F64, F64, PRODUCTS)
_double_differences = _adder(F64, F64, DIFFERENCES)
_double_moments = _adder(F64, F64, MOMENTS)
_double_pivoted = _adder(F64, F64, PIVOTED)


@helper
def accumulate(
    lanes: Lanes,
    matrix: Rows,
    start: int,
    last: int,
    lines: np.ndarray,
    panel: np.ndarray,
    width: int,
    sums: np.ndarray,
    fresh: bool,
) -> None:
    """Add entries start..last against the panel to sums[:, :width], which begin at 0 if `fresh`.

    `lines` maps a column to its line in the panel; line 0 is empty.
    """
    while fresh or start < last:
        stop = min(start + lanes.run, last)
        where = (matrix.indices, matrix.data, lines, panel, sums, start, stop, lanes.step, fresh)
        if lanes.size == 1 and lanes.sums == PRODUCTS:
            _byte_products(*where, width)
        elif lanes.size == 1 and lanes.sums == DIFFERENCES:
            _byte_differences(*where, width)
        elif lanes.size == 1:
            _byte_moments(*where, width)
        elif lanes.size == 4:
            _float_products(*where, width)
        elif lanes.sums == PRODUCTS:
            _double_products(*where, width)
        elif lanes.sums == DIFFERENCES:
            _double_differences(*where, width)
        elif lanes.sums == MOMENTS:
            _double_moments(*where, width)
        else:
            _double_pivoted(*where, width)
        start, fresh = stop, False
