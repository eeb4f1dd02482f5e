"""The shortlist, which takes scores in any order and returns the k best. The top-k kernels are built on it.

A score and its index (a row or column number) are packed into one int64 key. A smaller key means a better score, or the
same score with a lower index. So the result never depends on the order in which scores arrive.

A shortlist is an int64 array with a header and room for at least 2k keys. A key that passes the threshold is appended.
When the array is full, the worse keys are dropped and the threshold is tightened. This takes a few vectorised passes,
and avoids the unpredictable branches of a heap.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels.jit import helper, inlined
from fastcf.kernels.simd import (
    CHUNK,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    arguments,
    at_least,
    bits_of,
    count_bits,
    exchange,
    float_of,
    load,
    lowest_bit,
    release,
    splat,
    store,
    vector_bytes,
)


@intrinsic
def _sort_chunk(_: object, keys: NumbaType, start: NumbaType, count: NumbaType) -> Definition:
    """Sort up to CHUNK distinct int64 keys in place. A whole chunk from `start` must be readable."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        keys, start, count = arguments(context, builder, signature, args)
        whole = ir.VectorType(I64, CHUNK)
        vector = ir.VectorType(I64, vector_bytes(context) // 2)  # four registers of keys, and four of their ranks
        copy = cgutils.alloca_once_value(builder, load(builder, keys.pointer(start, CHUNK), whole))
        ranks = cgutils.alloca_once(builder, whole)

        def lane(of: Value, index: Value) -> Value:
            return builder.gep(builder.bitcast(of, I64.as_pointer()), [index])

        with cgutils.for_range_slice(builder, I64(0), count, I64(vector.count)) as (first, _):
            part, before = load(builder, lane(copy, first), vector), cgutils.alloca_once_value(builder, vector(None))
            with cgutils.for_range(builder, count) as loop:  # a key's rank is the number of smaller keys
                other = splat(builder, builder.load(lane(copy, loop.index)), vector.count)
                is_later = builder.icmp_signed(">", part, other)
                builder.store(builder.add(builder.load(before), builder.zext(is_later, vector)), before)
            store(builder, builder.load(before), lane(ranks, first))
        with cgutils.for_range(builder, count) as loop:
            rank = builder.add(start, builder.load(lane(ranks, loop.index)))
            builder.store(builder.load(lane(copy, loop.index)), keys.pointer(rank))

    return types.void(keys, types.int64, types.int64), build


# The header holds the number of keys, the worst key that may still enter, k, a spin lock, and the initial threshold.
SIZE, THRESHOLD, KEEP, LOCK, FIRST_THRESHOLD = range(5)
HEADER = 8  # one cache line
_INDEX_MASK = 0xFFFFFFFF
_WORST_KEY = 2**63 - 1
_SAMPLE = 32  # scores that `_too_many_would_pass` looks at
_THRESHOLD_BITS = 12  # the bits that `raise_threshold` finds: the exponent and four more, so it is within 6%
_BINS_PER_RESULT = 5  # with fewer, too many of the k best would fall in the same bin


def shortlist_length(k: int) -> int:
    return HEADER + (2 * k + 63) // 32 * 32


def new_shortlist(k: int) -> np.ndarray:
    return np.empty(shortlist_length(k), np.int64)


def empty_lists(rows: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Allocate the (indices, scores) arrays that `drain` fills, one row at a time."""
    return np.empty((rows, k), np.int32), np.empty((rows, k), np.float32)


@inlined
def _sortable_bits(bits: int) -> int:
    """Map the bits of a float32 to an integer that sorts like the float. The same call maps it back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@inlined
def key_of(score: np.float32, index: int) -> int:
    # Adding zero turns -0.0 into 0.0, so that the two tie.
    return (~_sortable_bits(np.int64(bits_of(score + np.float32(0)))) << 32) | np.int64(index)


@inlined
def score_of(key: int) -> np.float32:
    return float_of(_sortable_bits(~(key >> 32)))


@inlined
def index_of(key: int) -> np.uint32:
    return np.uint32(key & _INDEX_MASK)


@inlined
def start(shortlist: np.ndarray, k: int, above: float) -> None:
    """Make `shortlist` empty, and ready to keep the k best scores greater than `above`."""
    shortlist[SIZE] = shortlist[LOCK] = 0
    shortlist[KEEP] = k
    shortlist[THRESHOLD] = shortlist[FIRST_THRESHOLD] = key_of(np.float32(above), np.uint32(0)) - 1


@inlined
def _count_up_to(keys: np.ndarray, limit: int) -> int:
    count = 0
    for i in range(len(keys)):
        count += keys[i] <= limit
    return count


@helper
def trim(shortlist: np.ndarray, slack: int) -> None:
    """Drop the worst scores until between k and k + slack remain, and tighten the threshold for entering the list.

    The new threshold is found by bisection. A list that is already short enough is left as it is.
    """
    keys, k = shortlist[HEADER : HEADER + shortlist[SIZE]], shortlist[KEEP]
    if len(keys) <= k + slack:
        return
    low = high = keys[0]
    for i in range(len(keys)):
        low = keys[i] if keys[i] < low else low
        high = keys[i] if keys[i] > high else high
    while True:
        threshold = (low >> 1) + (high >> 1) + (low & high & 1)  # the midpoint, without overflow
        count = _count_up_to(keys, threshold)
        if k <= count <= k + slack:
            break
        low, high = (threshold + 1, high) if count < k else (low, threshold)
    kept = 0
    for i in range(len(keys)):
        key = keys[i]
        keys[np.uint32(kept)] = key
        kept += key <= threshold
    shortlist[SIZE], shortlist[THRESHOLD] = kept, threshold


@inlined
def _upper_half(score: np.float32) -> np.int16:
    return np.int16(bits_of(score if score > 0 else np.float32(0)) >> 16)


@inlined
def _count_from(bins: np.ndarray, least: np.int16) -> np.uint16:
    """Count the values in `bins` that are >= `least`.

    The 16-bit count may overflow. That is safe, because `raise_threshold` then only chooses a lower threshold.
    """
    count = np.uint16(0)
    for i in range(len(bins)):
        count = np.uint16(count + (bins[i] >= least))
    return count


@helper
def raise_threshold(shortlist: np.ndarray, bounds: np.ndarray) -> None:
    """Raise the score needed to enter the list to a value that at least k of the coming scores are sure to reach.

    `bounds` is float32. Each value is NaN, or a lower bound on the score of a different candidate.
    """
    # Spread the bounds over bins in the list's free space. Each bin keeps the upper 16 bits of its largest bound.
    k, free = shortlist[KEEP], shortlist[HEADER + shortlist[SIZE] :].view(np.int16)
    bins = free[: min(len(free), len(bounds), (_BINS_PER_RESULT * k // CHUNK + 1) * CHUNK)]
    for i in range(len(bins)):
        bins[i] = _upper_half(bounds[i])
    for first in range(len(bins), len(bounds), len(bins)):
        part = bounds[first : first + len(bins)]
        for i in range(len(part)):
            bins[i] = max(bins[i], _upper_half(part[i]))
    low = 0  # positive floats sort like their bits, so the k-th largest bin is found one bit at a time
    for step in range(14, 14 - _THRESHOLD_BITS, -1):
        low |= (_count_from(bins, np.int16(low | 1 << step)) >= k) << step
    if low:
        shortlist[THRESHOLD] = min(shortlist[THRESHOLD], key_of(float_of(low << 16), _INDEX_MASK))


@inlined
def push(shortlist: np.ndarray, key: int) -> None:
    """Add `key`, a score packed with its index, if it passes the threshold. Drop the worst keys if the list fills."""
    size = shortlist[SIZE]
    shortlist[np.uint32(HEADER + size)] = key
    size += key <= shortlist[THRESHOLD]
    shortlist[SIZE] = size
    if HEADER + size == len(shortlist):
        trim(shortlist, shortlist[KEEP] >> 2)


@inlined
def _push_masked(shortlist: np.ndarray, mask: int, base: int, scores: np.ndarray, indices: np.ndarray) -> None:
    """Add scores[base + i] to the list for each set bit i of `mask`, if the score passes the threshold.

    This is faster than calling `push` for each, because the list's size and threshold stay in registers.
    """
    while mask:
        end, threshold = HEADER + shortlist[SIZE], shortlist[THRESHOLD]
        while mask and end < len(shortlist):
            i = np.uint32(base + lowest_bit(mask))
            mask &= mask - 1
            shortlist[np.uint64(end)] = key = key_of(scores[i], indices[i])
            end += key <= threshold
        shortlist[SIZE] = end - HEADER
        if end == len(shortlist):
            trim(shortlist, shortlist[KEEP] >> 2)


@inlined
def first_bits(count: int) -> int:
    """Return a mask of the lowest `count` bits, or of all 64 if `count` is larger."""
    return (1 << count) - 1 if count < CHUNK else -1


@inlined
def lock(shortlist: np.ndarray) -> None:
    """Wait for exclusive use of a shortlist that several threads write to."""
    while exchange(shortlist, LOCK, 1):
        pass


@inlined
def unlock(shortlist: np.ndarray) -> None:
    release(shortlist, LOCK)


@inlined
def _lowest(indices: np.ndarray) -> np.uint32:
    lowest = indices[0]
    for i in range(len(indices)):
        lowest = indices[i] if indices[i] < lowest else lowest
    return lowest


@inlined
def _too_many_would_pass(shortlist: np.ndarray, scores: np.ndarray, count: int) -> bool:
    """Return whether an empty list would accept far more scores than it keeps, judging by the first few."""
    if shortlist[SIZE] or count < max(2 * shortlist[KEEP], CHUNK):
        return False
    return count_bits(at_least(scores, 0, score_of(shortlist[THRESHOLD])) & first_bits(_SAMPLE)) > _SAMPLE // 2


@helper
def offer(shortlist: np.ndarray, scores: np.ndarray, indices: np.ndarray, count: int, shared: bool) -> bool:
    """Offer the first `count` scores with their uint32 indices. Return whether any passed the threshold.

    `scores` is float32, with a length from `simd.padded`. NaN never passes. A `shared` shortlist is locked only when
    there is something to add. Reading its threshold without the lock is safe, because an old one is only looser.
    """
    any_passed = _too_many_would_pass(shortlist, scores, count)
    if any_passed:
        if shared:
            lock(shortlist)
        raise_threshold(shortlist, scores[:count])
    for base in range(0, count, CHUNK):
        threshold = shortlist[THRESHOLD]
        mask = at_least(scores, base, score_of(threshold)) & first_bits(count - base)
        if mask:  # many scores may tie with the threshold; drop them together if all their indices are too high
            better = mask & at_least(scores, base, score_of(threshold - (1 << 32)))
            if better != mask and _lowest(indices[base : min(base + CHUNK, count)]) > index_of(threshold):
                mask = better
        if mask and shared and not any_passed:
            lock(shortlist)
        any_passed |= mask != 0
        _push_masked(shortlist, mask, base, scores, indices)
    if shared and any_passed:
        unlock(shortlist)
    return any_passed


@inlined
def _merge_runs(source: np.ndarray, target: np.ndarray, run: int) -> None:
    size = len(source)
    for left in range(0, size, 2 * run):
        middle, stop = min(left + run, size), min(left + 2 * run, size)
        right = middle
        for out in range(left, stop):
            a = source[np.uint32(left)] if left < middle else _WORST_KEY
            b = source[np.uint32(right)] if right < stop else _WORST_KEY
            target[np.uint32(out)] = min(a, b)
            left += a < b
            right += a >= b


@helper
def drain(shortlist: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> None:
    """Write the k best in order, padded with index -1 and score 0, and empty the shortlist."""
    k = shortlist[KEEP]
    trim(shortlist, max(CHUNK - k, 0))  # sorting a few too many is quicker than finding the exact cut
    size = shortlist[SIZE]
    for base in range(0, size, CHUNK):
        _sort_chunk(shortlist, HEADER + base, min(size - base, CHUNK))
    size, run = min(size, k), CHUNK
    ordered, spare = shortlist[HEADER : HEADER + size], shortlist[HEADER + size : HEADER + 2 * size]
    while run < size:
        _merge_runs(ordered, spare, run)
        ordered, spare, run = spare, ordered, 2 * run
    for i in range(size):
        indices[i], scores[i] = index_of(ordered[i]), score_of(ordered[i])
    no_indices, no_scores = indices[size:], scores[size:]
    for i in range(len(no_indices)):
        no_indices[i], no_scores[i] = -1, 0
    shortlist[SIZE], shortlist[THRESHOLD] = 0, shortlist[FIRST_THRESHOLD]
