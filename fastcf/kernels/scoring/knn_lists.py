"""Top-n lists for kNN models that predict ratings. See `knn_pairs.py` for the words subject, target and rater.

A list needs a prediction for every target. `knn_pairs.py` would select the k nearest raters again for each one. Here a
subject's neighbours are sorted once, and then one of two methods computes all the means.

The walk visits the neighbours from the nearest to the farthest. It adds each neighbour's ratings to the targets that
have fewer than k so far.

The lanes method gives each of 32 subjects a lane of a SIMD vector, and reads each target's raters for all lanes at
once. A subject's neighbours have distinct ranks, so its k nearest raters are those whose rank is below some limit. That
limit can be found by counting, without sorting.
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
from fastcf.kernels.topk.lists import LABEL, Lists, Request
from fastcf.runtime import blocks, progress

LANES = 32  # subjects that are processed together
NO_RANK = 0xFFFF  # the rank of a rater who is not a neighbour; the largest uint16
_RANKS = ir.VectorType(I16, LANES)
_MAX_SIMILARITIES = 1 << 23  # held in memory at once
_LAST_KEY = np.iinfo(np.int64).max  # padding, which sorts after every real key

# take(part, means) receives a slice of the subjects and their means, of shape (subjects, targets).
# The array is reused after the call.
TakeMeans = Callable[[slice, np.ndarray], None]


class _NeighborScratch(NamedTuple):
    """One thread's working memory, for up to LANES subjects (the users or items whose neighbours are sought)."""

    keys: np.ndarray  # each subject's neighbours, as shortlist keys, which sort the most similar first
    counts: np.ndarray  # how many neighbours each subject has
    means: np.ndarray  # the result, of shape (subjects, targets)
    running: np.ndarray  # for the walk: each target's weighted sum, sum of weights and count; 0 between subjects


class _Panels(NamedTuple):
    """One thread's working memory for `_means_in_lanes`. Each array is flat, with LANES values to a row."""

    ranks: np.ndarray  # a row for each rater: its rank among each subject's neighbours
    similarities: np.ndarray  # a row for each rater: its similarity to each subject
    limits: np.ndarray  # one row: only raters with a lower rank are counted
    sums: np.ndarray  # two rows: the weighted sums, and the sums of weights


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
    """Compute the similarity-weighted mean of the k nearest raters' values, for every subject and every target.

    In user-based kNN, a subject is a user and a target is an item. In item-based kNN, it is the other way round. A mean
    is sum(similarity * value) / (sum(similarity) + damping). The targets are the rows of `raters`. `take` gets the
    means of a few subjects at a time, from several threads. See `knn_pairs.neighbor_sums` for the other arguments.
    """
    targets, neighbors = raters.shape
    rated = raters.transpose(n_jobs)
    k, damping = min(k, neighbors), float(damping)
    step = max(_MAX_SIMILARITIES // (LANES * neighbors + 1), 2) * LANES
    similarities = np.empty((min(step, len(subjects)), neighbors), np.float32)
    thread_scratch = blocks.per_thread(lambda: _new_scratch(min(LANES, len(subjects)), targets, neighbors))
    thread_panels = blocks.per_thread(lambda: _new_panels(neighbors))

    def task(start: int, tiles: slice) -> None:
        scratch = thread_scratch()
        for first in range(tiles.start * LANES, tiles.stop * LANES, LANES):
            count = min(LANES, len(subjects) - start - first)
            longest, entries = _find_neighbors(similarities[first : first + count], rated.row_counts, scratch)
            scratch.keys[:count, :longest].sort()
            ranks_overflow = longest > NO_RANK
            if ranks_overflow or _is_walk_cheaper(entries, raters):
                _means_by_walking(count, rated.arrays, k, damping, scratch)
            else:
                _means_in_lanes(count, longest, raters.arrays, k, damping, scratch, thread_panels())
            take(slice(start + first, start + first + count), scratch.means[:count])

    tile_cost = costs.RATING_IN_LANES * (raters.nnz + LANES * (neighbors + targets))
    for start in range(0, len(subjects), step):
        some = subjects[start : start + step]
        with progress.watch(lambda *_: None):  # hide the progress of one step, which would look like the whole job's
            stream(some, similarities.__setitem__, np.full(len(some), costs.SELECTED_CELL * neighbors))
        if among_raters:
            similarities[np.arange(len(some)), some] = 0
        parts = blocks.cut(np.full(-(-len(some) // LANES), tile_cost), n_jobs)
        blocks.run(task, [(start, tiles) for (tiles,) in parts], n_jobs)
        if len(subjects) > step:
            progress.report(LABEL, start + len(some), len(subjects))


def _new_scratch(subjects: int, targets: int, neighbors: int) -> _NeighborScratch:
    return _NeighborScratch(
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


def _is_walk_cheaper(entries: int, raters: CSR) -> bool:
    """Return whether `_means_by_walking`, which would read `entries` ratings, should beat `_means_in_lanes`."""
    return costs.SCALAR_STEP * entries < costs.RATING_IN_LANES * raters.nnz


@kernel
def _find_neighbors(similarities: np.ndarray, lengths: np.ndarray, scratch: _NeighborScratch) -> tuple[int, int]:
    """Store each subject's neighbours of positive similarity in `scratch.keys`, unsorted and padded to one length.

    Return that length, and the total number of ratings of all these neighbours. lengths[j] is the number of ratings of
    neighbour j.
    """
    longest = entries = 0
    for place in range(len(similarities)):
        row_values, keys, count = similarities[place], scratch.keys[place], 0
        for other in range(len(row_values)):  # three separate loops, so that the first and the last vectorise
            keys[other] = short.key_of(row_values[other], other)
        for other in range(len(row_values)):
            keys[np.uint32(count)] = keys[other]
            count += row_values[other] > 0
        for other in range(len(row_values)):
            entries += lengths[other] if row_values[other] > 0 else 0
        scratch.counts[place], longest = count, max(longest, count)
    for place in range(len(similarities)):
        for at in range(scratch.counts[place], longest):
            scratch.keys[place, at] = _LAST_KEY
    return longest, entries


@inlined
def _mean(weighted: float, weights: float, damping: float) -> float:
    """Return weighted / (weights + damping), or 0 if there were no neighbours."""
    return weighted / (weights + damping if weights > 0 else 1.0)


@kernel
def _means_by_walking(subjects: int, rated: Rows, k: int, damping: float, scratch: _NeighborScratch) -> None:
    """Fill `scratch.means` by visiting each subject's sorted neighbours, nearest first.

    `rated` has a row of ratings for each possible neighbour. Each target takes only the first k ratings that reach it.
    """
    running = scratch.running
    for place in range(subjects):
        for key in scratch.keys[place, : scratch.counts[place]]:
            other, similarity = short.index_of(key), np.float64(short.score_of(key))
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
def _means_in_lanes(
    subjects: int, longest: int, raters: Rows, k: int, damping: float, scratch: _NeighborScratch, panels: _Panels
) -> None:
    """Fill `scratch.means` one target at a time, with each subject in one lane of a SIMD vector.

    `longest` is the largest number of neighbours that any of the subjects has.
    """
    ranks, similarities, limits, sums = panels
    for i in range(len(ranks)):
        ranks[i] = NO_RANK
    for lane in range(subjects):
        for rank, key in enumerate(scratch.keys[lane, : scratch.counts[lane]]):
            cell = np.uint64(LANES * np.int64(short.index_of(key)) + lane)
            ranks[cell], similarities[cell] = rank, short.score_of(key)
    # Each call of `_raise_limits` finds one base-4 digit of the limits, starting with the highest.
    first_step = 1
    while 4 * first_step <= longest:
        first_step *= 4
    for target in range(len(raters.indptr) - 1):
        span = slice(raters.indptr[target], raters.indptr[target + 1])
        others = raters.indices[span]
        may_exceed_k = min(len(others), longest) > k
        step = first_step if may_exceed_k else 0
        for lane in range(LANES):
            limits[lane] = 0 if step else NO_RANK
        while step:
            _raise_limits(ranks, others, k, step, limits)
            step >>= 2
        _sum_under_limits(ranks, similarities, others, raters.data[span], limits, sums)
        for lane in range(LANES):
            sums[lane] = _mean(sums[lane], sums[LANES + lane], damping)
        for lane in range(subjects):
            scratch.means[lane, target] = sums[lane]


@intrinsic
def _raise_limits(
    _: object, ranks: NumbaType, raters: NumbaType, k: NumbaType, step: NumbaType, limits: NumbaType
) -> Definition:
    """Take one step in the search for the rank limit that selects the k nearest `raters`, in each SIMD lane.

    Each limit rises by the largest of 0, 1, 2 or 3 times `step` that leaves at most k raters with a rank below it.
    """

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        ranks, raters, k, step, limits = arguments(context, builder, signature, args)
        most, steps = splat(builder, k, LANES), splat(builder, step, LANES)
        tried = [load(builder, limits.pointer(I64(0), LANES), _RANKS)]
        for _ in range(3):
            tried.append(builder.add(tried[-1], steps))
        counts = [cgutils.alloca_once_value(builder, _RANKS(None)) for _ in tried[1:]]
        with cgutils.for_range(builder, raters.size) as loop:
            rater = builder.zext(builder.load(raters.pointer(loop.index)), I64)
            row_values = load(builder, ranks.pointer(builder.mul(rater, I64(LANES)), LANES), _RANKS)
            for limit, count in zip(tried[1:], counts, strict=True):
                is_under = builder.zext(builder.icmp_unsigned("<", row_values, limit), _RANKS)
                builder.store(builder.add(builder.load(count), is_under), count)
        raised = tried[0]
        for limit, count in zip(tried[1:], counts, strict=True):
            raised = builder.select(builder.icmp_unsigned("<=", builder.load(count), most), limit, raised)
        store(builder, raised, limits.pointer(I64(0), LANES))

    return types.void(ranks, raters, types.uint16, types.uint16, limits), build


@intrinsic
def _sum_under_limits(
    _: object,
    ranks: NumbaType,
    similarities: NumbaType,
    raters: NumbaType,
    values: NumbaType,
    limits: NumbaType,
    sums: NumbaType,
) -> Definition:
    """Sum, in each lane, over the `raters` whose rank is below the lane's limit.

    The first LANES cells of `sums` get the sums of similarity * value, and the next LANES cells get the sums of
    similarity.
    """

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        ranks, similarities, raters, values, limits, sums = arguments(context, builder, signature, args)
        floats, doubles = ir.VectorType(F32, LANES), ir.VectorType(F64, LANES)
        limit = load(builder, limits.pointer(I64(0), LANES), _RANKS)
        weighted, weights = (cgutils.alloca_once_value(builder, doubles(None)) for _ in range(2))
        with cgutils.for_range(builder, raters.size) as loop:
            first = builder.mul(builder.zext(builder.load(raters.pointer(loop.index)), I64), I64(LANES))
            is_under = builder.icmp_unsigned("<", load(builder, ranks.pointer(first, LANES), _RANKS), limit)
            row_values = load(builder, similarities.pointer(first, LANES), floats)
            counted = builder.fpext(builder.select(is_under, row_values, floats(None)), doubles)
            value = splat(builder, builder.load(values.pointer(loop.index)), LANES)
            builder.store(multiply_add(builder, counted, value, builder.load(weighted)), weighted)
            builder.store(builder.fadd(counted, builder.load(weights)), weights)
        store(builder, builder.load(weighted), sums.pointer(I64(0), LANES))
        store(builder, builder.load(weights), sums.pointer(I64(LANES), LANES))

    return types.void(ranks, similarities, raters, values, limits, sums), build


class Scales(NamedTuple):
    """The offset and the unit of each user, or of each item, which turn a neighbour mean into a rating.

    The rating is user offset + item offset + user unit * item unit * mean.
    """

    offsets: np.ndarray
    units: np.ndarray


class RatingLists:
    """Collects the top-n predicted ratings of a request, from neighbour means that arrive in blocks.

    `user_scales` has one entry for each requested row, and `item_scales` has one for each item.
    """

    def __init__(self, request: Request, user_scales: Scales, item_scales: Scales):
        self._request, self._user_scales = request, user_scales
        self._item_scales = Scales(item_scales.offsets * request.allowed, item_scales.units)  # NaN is never listed
        self._items = np.arange(len(request.allowed), dtype=np.uint32)
        self._shortlists = np.empty((len(request.rows), short.shortlist_length(request.n)), np.int64)
        _start_shortlists(self._shortlists, request.n)

    def offer(self, users: slice, items: slice, means: np.ndarray) -> None:
        """Add a block of `means` of shape (users, items). `users` is a slice of the requested rows."""
        units = self._user_scales.units[users]
        item_scales = Scales(self._item_scales.offsets[items], self._item_scales.units[items])
        rows, barred = self._request.rows[users], self._request.barred.arrays
        row_values = np.empty(padded(means.shape[1]), np.float32)
        _offer_ratings(means, rows, units, self._items[items], item_scales, barred, row_values, self._shortlists[users])

    def finished(self) -> Lists:
        """Return the lists, after all the means have been offered."""
        items, scores = short.empty_lists(len(self._shortlists), self._request.n)
        _drain_shortlists(self._shortlists, items, scores)
        # A user's offset does not affect the order. It is added last, so that a large one costs no float32 precision.
        return items, np.where(items < 0, 0, self._user_scales.offsets[:, None] + scores).astype(np.float32)


@kernel
def _start_shortlists(shortlists: np.ndarray, n: int) -> None:
    for place in range(len(shortlists)):
        short.start(shortlists[place], n, -np.inf)


@kernel
def _offer_ratings(
    means: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray,
    items: np.ndarray,
    item_scales: Scales,
    barred: Rows,
    row_values: np.ndarray,
    shortlists: np.ndarray,
) -> None:
    """Turn `means` into predicted ratings without the user's offset, and offer them to each user's shortlist.

    `means` has shape (rows, items), and `items` must be consecutive. Barred items are skipped.
    """
    first, last = items[0], items[len(items) - 1]
    for place, row in enumerate(rows):
        unit = units[place]
        for i in range(len(items)):
            row_values[i] = item_scales.offsets[i] + unit * item_scales.units[i] * means[place, i]
        barred_items = barred.indices[span_of(barred, row)]
        for item in barred_items[first_from(barred_items, first) :]:
            if item > last:
                break
            row_values[item - first] = np.nan
        short.offer(shortlists[place], row_values, items, len(items), True)


@kernel
def _drain_shortlists(shortlists: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    for place in range(len(shortlists)):
        short.drain(shortlists[place], items[place], scores[place])
