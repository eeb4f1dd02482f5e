"""Sums over the k nearest raters, for many subjects at once: each has a lane of a vector.

Both panels have a line for each neighbour. One holds its similarity to each subject, and the other its rank among
that subject's neighbours. Ranks are distinct, so a subject's k nearest raters are those under some limit, and
the limit can be found by counting alone.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.scoring.knn_pairs import Stream
from fastcf.kernels.scoring.lists import Lists, Request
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
    aligned,
    arguments,
    load,
    multiply_add,
    padded,
    splat,
    store,
)
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks, progress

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


# The weighted mean of the k nearest raters, for every target at once.
#
# `prediction` selects the nearest anew for each pair. Here a subject's neighbours are put in order once. Then either
# they are walked, nearest first, or many subjects pass over each target's raters together (see `nearest_lanes`).
_SIMILARITIES = 1 << 23  # held at once
_LAST_KEY = np.iinfo(np.int64).max

# Takes a slice of the subjects and their means, subjects x targets, which it may read only during the call.
TakeMeans = Callable[[slice, np.ndarray], None]


class _Scratch(NamedTuple):
    keys: np.ndarray  # for each subject, its neighbours as the keys of a shortlist
    counts: np.ndarray  # how many each has
    means: np.ndarray
    running: np.ndarray  # for the walk: each target's two sums and its count; all 0 between subjects


class _Panels(NamedTuple):
    ranks: np.ndarray
    similarities: np.ndarray
    limits: np.ndarray
    sums: np.ndarray


def _new_scratch(subjects: int, targets: int, neighbors: int) -> _Scratch:
    return _Scratch(
        keys=np.empty((subjects, neighbors), np.int64),
        counts=np.empty(subjects, np.int64),
        means=np.empty((subjects, targets)),
        running=np.zeros((targets, 3)),
    )


def _new_panels(neighbors: int) -> _Panels:
    return _Panels(
        ranks=aligned(neighbors * LANES, np.uint16),
        similarities=aligned(neighbors * LANES, np.float32),
        limits=aligned(LANES, np.uint16),
        sums=aligned(2 * LANES, np.float64),
    )


@kernel
def _find_neighbors(similarities: np.ndarray, lengths: np.ndarray, scratch: _Scratch) -> tuple[int, int]:
    """Key those above 0, padded to one length. Return that length, and the sum of their `lengths`."""
    longest = entries = 0
    for place in range(len(similarities)):
        line, keys, count = similarities[place], scratch.keys[place], 0
        for other in range(len(line)):  # three loops, since the first and the last vectorise
            keys[other] = short.key_of(line[other], other)
        for other in range(len(line)):
            keys[np.uint32(count)] = keys[other]
            count += line[other] > 0
        for other in range(len(line)):
            entries += lengths[other] if line[other] > 0 else 0
        scratch.counts[place], longest = count, max(longest, count)
    for place in range(len(similarities)):
        for at in range(scratch.counts[place], longest):
            scratch.keys[place, at] = _LAST_KEY
    return longest, entries


@inlined
def _mean(weighted: float, weights: float, damping: float) -> float:
    return weighted / (weights + damping if weights > 0 else 1.0)


@kernel
def _walk(subjects: int, rated: Rows, k: int, damping: float, scratch: _Scratch) -> None:
    running = scratch.running
    for place in range(subjects):
        for key in scratch.keys[place, : scratch.counts[place]]:
            other, similarity = short.tag_of(key), np.float64(short.score_of(key))
            for entry in range(rated.indptr[other], rated.indptr[other + 1]):
                target = rated.indices[entry]
                if running[target, 2] < k:
                    running[target, 0] += similarity * rated.data[entry]
                    running[target, 1] += similarity
                    running[target, 2] += 1
        for target in range(len(running)):
            scratch.means[place, target] = _mean(running[target, 0], running[target, 1], damping)
            running[target, 0] = running[target, 1] = running[target, 2] = 0


@kernel
def _pass_together(
    subjects: int, longest: int, raters: Rows, k: int, damping: float, scratch: _Scratch, panels: _Panels
) -> None:
    ranks, similarities, limits, sums = panels
    for i in range(len(ranks)):
        ranks[i] = NO_RANK
    for lane in range(subjects):
        for rank, key in enumerate(scratch.keys[lane, : scratch.counts[lane]]):
            cell = np.uint64(LANES * np.int64(short.tag_of(key)) + lane)
            ranks[cell], similarities[cell] = rank, short.score_of(key)
    first_step = 1
    while 4 * first_step <= longest:
        first_step *= 4
    for target in range(len(raters.indptr) - 1):
        span = slice(raters.indptr[target], raters.indptr[target + 1])
        others = raters.indices[span]
        step = first_step if min(len(others), longest) > k else 0
        for lane in range(LANES):
            limits[lane] = 0 if step else NO_RANK
        while step:
            raise_limits(ranks, others, k, step, limits)
            step >>= 2
        sum_under(ranks, similarities, others, raters.data[span], limits, sums)
        for lane in range(LANES):
            sums[lane] = _mean(sums[lane], sums[LANES + lane], damping)
        for lane in range(subjects):
            scratch.means[lane, target] = sums[lane]


def _is_walk_cheaper(entries: int, raters: CSR) -> bool:
    return costs.WALKED_RATING * entries < costs.RATING_IN_LANES * raters.nnz


def neighbor_means(
    stream: Stream,
    subjects: np.ndarray,
    raters: CSR,
    k: int,
    damping: float,
    among_raters: bool,
    take: TakeMeans,
    n_jobs: int,
) -> None:
    """Hand `take` sum(similarity * value) / (sum(similarity) + damping), for each subject and row of `raters`.

    The sums are those of `neighbour_sums`, whose arguments these are. `take` is called from several threads.
    """
    (targets, neighbors), rated = raters.shape, raters.transpose(n_jobs)
    k, damping = min(k, neighbors), float(damping)
    step = max(_SIMILARITIES // (LANES * neighbors + 1), 2) * LANES
    similarities = np.empty((min(step, len(subjects)), neighbors), np.float32)
    thread_scratch = blocks.per_thread(lambda: _new_scratch(min(LANES, len(subjects)), targets, neighbors))
    thread_panels = blocks.per_thread(lambda: _new_panels(neighbors))

    def task(start: int, tiles: slice) -> None:
        scratch = thread_scratch()
        for first in range(tiles.start * LANES, tiles.stop * LANES, LANES):
            count = min(LANES, len(subjects) - start - first)
            longest, entries = _find_neighbors(similarities[first : first + count], rated.row_counts, scratch)
            scratch.keys[:count, :longest].sort()
            if longest > NO_RANK or _is_walk_cheaper(entries, raters):
                _walk(count, rated.arrays, k, damping, scratch)
            else:
                _pass_together(count, longest, raters.arrays, k, damping, scratch, thread_panels())
            take(slice(start + first, start + first + count), scratch.means[:count])

    tile_cost = costs.RATING_IN_LANES * (raters.nnz + LANES * (neighbors + targets))
    for start in range(0, len(subjects), step):
        some = subjects[start : start + step]
        with progress.watch(lambda *_: None):  # the progress of one step would mislead
            stream(some, similarities.__setitem__, np.full(len(some), costs.SELECTED_CELL * neighbors))
        if among_raters:
            similarities[np.arange(len(some)), some] = 0
        parts = blocks.cut(np.full(-(-len(some) // LANES), tile_cost), n_jobs)
        blocks.run(task, [(start, tiles) for (tiles,) in parts], n_jobs)
        if len(subjects) > step:
            progress.report("Recommending", start + len(some), len(subjects))


class Scales(NamedTuple):
    """A rating is user offset + item offset + user unit * item unit * mean. These are one side's."""

    offsets: np.ndarray
    units: np.ndarray


@kernel
def _start(shortlists: np.ndarray, n: int) -> None:
    for place in range(len(shortlists)):
        short.start(shortlists[place], n, -np.inf)


@kernel
def _offer(
    means: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray,
    items: np.ndarray,
    of_items: Scales,
    barred: Rows,
    line: np.ndarray,
    shortlists: np.ndarray,
) -> None:
    first, last = items[0], items[len(items) - 1]
    for place, row in enumerate(rows):
        unit = units[place]
        for i in range(len(items)):
            line[i] = of_items.offsets[i] + unit * of_items.units[i] * means[place, i]
        shut = barred.indices[span_of(barred, row)]
        for item in shut[first_from(shut, first) :]:
            if item > last:
                break
            line[item - first] = np.nan
        short.offer(shortlists[place], line, items, len(items), True)


@kernel
def _drain(shortlists: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    for place in range(len(shortlists)):
        short.drain(shortlists[place], items[place], scores[place])


class RatingLists:
    """The lists of a request, in the making. `of_users` is aligned with its rows."""

    def __init__(self, request: Request, of_users: Scales, of_items: Scales):
        self._request, self._of_users = request, of_users
        self._of_items = Scales(of_items.offsets * request.allowed, of_items.units)  # NaN is never listed
        self._items = np.arange(len(request.allowed), dtype=np.uint32)
        self._shortlists = np.empty((len(request.rows), short.shortlist_length(request.n)), np.int64)
        _start(self._shortlists, request.n)

    def offer(self, users: slice, items: slice, means: np.ndarray) -> None:
        """Take in the means of these of the request's rows, for these items."""
        units = self._of_users.units[users]
        of_items = Scales(self._of_items.offsets[items], self._of_items.units[items])
        rows, barred = self._request.rows[users], self._request.barred.arrays
        line = np.empty(padded(means.shape[1]), np.float32)
        _offer(means, rows, units, self._items[items], of_items, barred, line, self._shortlists[users])

    def finished(self) -> Lists:
        items, scores = short.empty_lists(len(self._shortlists), self._request.n)
        _drain(self._shortlists, items, scores)
        # A user's offset changes no order. Added any earlier, a large one would leave float32 too few digits.
        return items, np.where(items < 0, 0, self._of_users.offsets[:, None] + scores).astype(np.float32)
