"""The innermost loop of the tiled strategy. It sums one query's entries against a panel, in vector registers.

A panel is a dense copy of a tile of candidates. It has a line of LINE bytes for each column, and each candidate has one
lane (slot) in every line. With narrower lanes, one instruction handles more candidates. So we use the narrowest lanes
that are precise enough.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.jit import Compiled, helper, inlined
from fastcf.kernels.simd import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    load,
    shuffle,
    signed,
    splat,
    store,
    vector_bytes,
)
from fastcf.kernels.similarity.formulas import (
    BATCH,
    BYTE_STEPS,
    COUNT,
    DIFFERENCES,
    FLOAT_RUN,
    MOMENTS,
    PIVOT_X,
    PIVOT_Y,
    PIVOTED,
    PRODUCTS,
    SQUARES,
    Formula,
)
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.value_stats import ValueStats

LINE = 256  # bytes
_FLOAT_STEPS = 362  # FLOAT_RUN products of whole numbers up to this have an exact float32 sum
_BYTES = {I8: 1, I16: 2, F32: 4, F64: 8}
# How many vectors of candidates are summed at once. With more, the sums would not fit in the registers.
_VECTORS = {PRODUCTS: 8, DIFFERENCES: 4, SQUARES: 2, MOMENTS: 2, PIVOTED: 1}
_WIDE_VECTORS = _VECTORS | {SQUARES: 4}  # AVX-512 has twice the registers


class Lanes(NamedTuple):
    """The number format in which candidates' values are stored and summed. Each candidate takes one SIMD lane."""

    size: int  # bytes per lane in the panel: 1 (summed in 16 bits), 4 or 8 (floats)
    sums: int  # what is summed: PRODUCTS, DIFFERENCES, SQUARES, MOMENTS or PIVOTED
    run: int  # how many entries a lane can add before its total must move to the float64 sums
    step: float = 1.0  # bytes hold values in these units
    byte_run: int = 0  # how many products can be added before one byte could overflow


def narrowest_lanes(values: ValueStats, formula: Formula) -> Lanes:
    """Return the narrowest lanes that can sum values with these statistics."""
    sums = formula.sums
    if values.fits(BYTE_STEPS) and sums != PIVOTED:
        product = max(int(values.largest / values.step), 1) ** 2
        return Lanes(1, sums, 0xFFFF // product, values.step, 0xFF // product if sums == PRODUCTS else 0)
    # Use float32 only if whole numbers stay exact, or if other values cannot cancel, overflow or underflow.
    may_round = values.well_scaled and not formula.needs_exact_sums
    if sums == PRODUCTS and (values.largest <= _FLOAT_STEPS * values.step if values.step else may_round):
        return Lanes(4, sums, FLOAT_RUN)
    return Lanes(8, sums, 1 << 62)


@inlined
def write_lane(lanes: Lanes, panel: np.ndarray, line: int, lane: int, value: float) -> None:
    """Store the value of candidate `lane` in `panel`, a dense copy of some candidates with one `line` per column.

    All zero bits mean no entry. So bytes are stored plus 1 if shared columns are counted, and a float64 0 as -0.0.
    """
    if lanes.size == 1:  # 1 / step is exact, and the compiler moves it out of the caller's loop
        panel[np.uint64(line * LINE + lane)] = np.int32(value * (1 / lanes.step)) + (lanes.sums != PRODUCTS)
    elif lanes.size == 4:
        panel.view(np.float32)[np.uint64(line * (LINE // 4) + lane)] = value
    else:
        panel.view(np.float64)[np.uint64(line * (LINE // 8) + lane)] = value if value else -0.0


def _subtract_pivot(builder: Builder, value: Value, pivot: Value, count: Value) -> Value:
    """Return `value` minus its lane's pivot. The pivot is the value in the first column that the pair shares."""
    is_first = builder.fcmp_ordered("==", builder.load(count), value.type(None))
    builder.store(builder.select(is_first, value, builder.load(pivot)), pivot)
    return builder.fsub(value, builder.load(pivot))


def _addends(builder: Builder, x: Value, stored: Value, totals: list[Value]) -> list[Value]:
    """Compute what one value `x` of the query adds to each running sum, for a vector of candidates' `stored` values.

    The sums are those of `formulas.py`, in order: the dot product, the number of shared columns, and so on.
    """
    integer = x.type.element == I16
    zeros = x.type(None)
    sums = len(totals)
    times = builder.mul if integer else lambda a, b: builder.fmul(a, b, flags=["contract"])
    y = builder.zext(stored, x.type) if integer else stored
    if sums == PRODUCTS:
        return [times(x, y)]
    bits = y if integer else builder.bitcast(y, ir.VectorType(I64, x.type.count))
    shared = builder.icmp_unsigned("!=", bits, bits.type(None))
    if integer:  # (y + 255) >> 8 is 1 unless y is 0. LLVM makes slower code for a comparison.
        present = builder.lshr(builder.add(y, x.type(0xFF)), x.type(8))
        y = builder.sub(y, present)  # `write_lane` added 1, to tell a stored 0 from no entry
    else:
        present = builder.select(shared, x.type(1), zeros)
    if sums == DIFFERENCES:
        difference = builder.select(shared, builder.sub(x, y) if integer else builder.fsub(x, y), zeros)
        return [times(difference, difference), present]
    if sums == PIVOTED:  # x needs no mask, because it is always multiplied by y or by `present`
        x = _subtract_pivot(builder, x, totals[PIVOT_X], totals[COUNT])
        y = builder.select(shared, _subtract_pivot(builder, y, totals[PIVOT_Y], totals[COUNT]), zeros)
    return [times(x, y), present, times(times(x, x), present), times(y, y), times(x, present), y]


class _Arguments(NamedTuple):
    """The arguments of the vector loop. `accumulate` fills them in, and the code generator gets them as LLVM values."""

    indices: Value  # the columns of the queries' entries
    data: Value  # their values
    start: Value  # the loop takes entries start..stop
    stop: Value
    lines: Value  # each column's line in the panel
    panel: Value
    width: Value  # the number of lanes in use
    step: Value  # see `Lanes`
    byte_run: Value
    out: Value  # the float64 sums
    fresh: Value  # whether to overwrite `out`, rather than add to it


def _load_operands(
    builder: Builder, args: _Arguments, entry: Value, offset: Value, stored: ir.VectorType, summed: ir.Type
) -> tuple[Value, Value]:
    """Load two vectors to multiply: a query entry's value, repeated, and the candidates' values in the same column.

    The candidates' values are read from byte `offset` of that column's data in the panel.
    """
    column = builder.zext(builder.load(args.indices.pointer(entry)), I64)
    line = builder.zext(builder.load(args.lines.pointer(column)), I64)
    start = builder.add(builder.mul(line, I64(LINE)), offset)
    y = load(builder, args.panel.pointer(start, stored.count * _BYTES[stored.element]), stored)
    x = builder.load(args.data.pointer(entry))
    if summed == I16:
        x = builder.trunc(builder.fptosi(builder.fmul(x, builder.fdiv(F64(1), args.step)), I32), I16)
    elif summed == F32:
        x = builder.fptrunc(x, F32)
    return splat(builder, x, stored.count), y


def _add_byte_pairs(builder: Builder, args: _Arguments, lane: Value, total: Value, count: int) -> None:
    """Multiply two bytes at once as one 16-bit lane, and separate their sums before the low byte can overflow."""
    pairs = ir.VectorType(I16, count // 2)
    lows, highs = (cgutils.alloca_once_value(builder, pairs(None)) for _ in range(2))
    with cgutils.for_range_slice(builder, args.start, args.stop, args.byte_run) as (first, _):
        both, end = cgutils.alloca_once_value(builder, pairs(None)), builder.add(first, args.byte_run)
        stop = builder.select(builder.icmp_signed("<", end, args.stop), end, args.stop)
        with cgutils.for_range_slice(builder, first, stop, I64(1)) as (entry, _):
            builder.store(
                builder.add(builder.load(both), builder.mul(*_load_operands(builder, args, entry, lane, pairs, I16))),
                both,
            )
        builder.store(builder.add(builder.load(lows), builder.and_(builder.load(both), pairs(255))), lows)
        builder.store(builder.add(builder.load(highs), builder.lshr(builder.load(both), pairs(8))), highs)
    interleaved = [at // 2 + at % 2 * pairs.count for at in range(count)]
    builder.store(shuffle(builder, builder.load(lows), builder.load(highs), interleaved), total)


def _add_lanes(
    builder: Builder,
    args: _Arguments,
    stored: ir.VectorType,
    summed: ir.VectorType,
    sums: int,
    lane: Value,
    in_pairs: bool,
) -> None:
    """Sum over the query's entries for one vector of candidates, from `lane` on, and write the totals to `args.out`."""
    count = summed.count
    integer = summed.element == I16
    doubles = ir.VectorType(F64, count)
    totals = [cgutils.alloca_once_value(builder, summed(None)) for _ in range(sums)]
    targets = [args.out.pointer(builder.add(lane, I64(row * BATCH)), count) for row in range(sums)]
    overwrite = args.fresh
    if sums == PIVOTED:  # a later band of columns must continue with the same pivots
        with builder.if_then(builder.not_(args.fresh)):
            for total, target in zip(totals, targets, strict=True):
                builder.store(load(builder, target, doubles), total)
        overwrite = cgutils.true_bit

    if in_pairs:
        _add_byte_pairs(builder, args, lane, totals[0], count)
    else:
        add = builder.add if integer else lambda a, b: builder.fadd(a, b, flags=["contract"])
        with cgutils.for_range_slice(builder, args.start, args.stop, I64(1)) as (entry, _):
            x, y = _load_operands(
                builder, args, entry, builder.mul(lane, I64(_BYTES[stored.element])), stored, summed.element
            )
            for total, term in zip(totals, _addends(builder, x, y, totals), strict=False):
                builder.store(add(builder.load(total), term), total)

    # Integer totals are in steps. These factors convert XY, COUNT, XX, YY, X, Y and the pivots back.
    step, square = args.step, builder.fmul(args.step, args.step)
    units = square, F64(1), square, square, step, step, step, step
    for total, target, unit in zip(totals, targets, units, strict=False):
        part = builder.load(total)
        if integer:
            part = builder.fmul(builder.uitofp(part, doubles), splat(builder, unit, count))
        elif summed.element == F32:
            part = builder.fpext(part, doubles)
        with builder.if_else(overwrite) as (replace, extend):
            with replace:
                store(builder, part, target)
            with extend:
                store(builder, builder.fadd(load(builder, target, doubles), part), target)


def _make_loop(stored: ir.Type, summed: ir.Type, sums: int, in_pairs: bool = False) -> Compiled:
    """Build the loop for lanes that are `stored` in the panel and `summed` in registers."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        fields = cgutils.unpack_tuple(builder, args[0])
        named = _Arguments(*arguments(context, builder, types.void(*signature.args[0]), fields))
        vectors = _WIDE_VECTORS if vector_bytes(context) == 64 else _VECTORS
        in_registers = vectors[sums] * vector_bytes(context) // _BYTES[summed]
        count = min(in_registers, LINE // _BYTES[stored])
        with cgutils.for_range_slice(builder, I64(0), named.width, I64(count)) as (lane, _):
            _add_lanes(builder, named, ir.VectorType(stored, count), ir.VectorType(summed, count), sums, lane, in_pairs)

    @intrinsic
    def add(_: object, args: NumbaType) -> Definition:
        return types.void(args), build

    return add


_byte_pair_products = _make_loop(I8, I16, PRODUCTS, in_pairs=True)
_byte_products = _make_loop(I8, I16, PRODUCTS)
_byte_differences = _make_loop(I8, I16, DIFFERENCES)
_byte_squares = _make_loop(I8, I16, SQUARES)
_byte_moments = _make_loop(I8, I16, MOMENTS)
_float_products = _make_loop(F32, F32, PRODUCTS)
_double_products = _make_loop(F64, F64, PRODUCTS)
_double_differences = _make_loop(F64, F64, DIFFERENCES)
_double_squares = _make_loop(F64, F64, SQUARES)
_double_pivoted = _make_loop(F64, F64, PIVOTED)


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
    """Add a query's entries start..last to its sums with each of `width` candidates. If `fresh`, start from 0.

    `panel` is a dense copy of the candidates, with one line of values for each column. `lines` maps a column to its
    line, and line 0 is empty. The results go to sums[:, :width].
    """
    while fresh or start < last:
        stop = min(start + lanes.run, last)
        args = _Arguments(
            indices=matrix.indices,
            data=matrix.data,
            start=signed(start),
            stop=signed(stop),
            lines=lines,
            panel=panel,
            width=signed(width),
            step=lanes.step,
            byte_run=lanes.byte_run,
            out=sums,
            fresh=fresh,
        )
        if lanes.byte_run > 1:
            _byte_pair_products(args)
        elif lanes.size == 1 and lanes.sums == PRODUCTS:
            _byte_products(args)
        elif lanes.size == 1 and lanes.sums == DIFFERENCES:
            _byte_differences(args)
        elif lanes.size == 1 and lanes.sums == SQUARES:
            _byte_squares(args)
        elif lanes.size == 1:
            _byte_moments(args)
        elif lanes.size == 4:
            _float_products(args)
        elif lanes.sums == PRODUCTS:
            _double_products(args)
        elif lanes.sums == DIFFERENCES:
            _double_differences(args)
        elif lanes.sums == SQUARES:
            _double_squares(args)
        else:
            _double_pivoted(args)
        start, fresh = stop, False
