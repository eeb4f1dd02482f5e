"""The one top-K: a shortlist that takes scores in any order and gives back the k best.

A score and its index (a row or column number) are packed into one int64 key. A smaller key is a
better score, or the same score with a lower index, so the outcome never depends on arrival order.

A shortlist is an int64 array: a header, then room for at least 2k keys. Keys under its threshold are
appended. When it fills, the worse part is dropped and the threshold tightens. That is a few vector
passes without the unpredictable branches of a heap.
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
def sort_chunk(_: object, keys: NumbaType, start: NumbaType, count: NumbaType) -> Definition:
    """Sort up to CHUNK distinct int64 keys in place. A whole chunk from `start` must be readable."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        keys, start, count = arguments(context, builder, signature, args)
        whole = ir.VectorType(I64, CHUNK)
        vector = ir.VectorType(I64, vector_bytes(context) // 2)  # four registers of keys, and four of their places
        copy = cgutils.alloca_once_value(builder, load(builder, keys.pointer(start, CHUNK), whole))
        places = cgutils.alloca_once(builder, whole)

        def lane(of: Value, index: Value) -> Value:
            return builder.gep(builder.bitcast(of, I64.as_pointer()), [index])

        with cgutils.for_range_slice(builder, I64(0), count, I64(vector.count)) as (first, _):
            part, before = load(builder, lane(copy, first), vector), cgutils.alloca_once_value(builder, vector(None))
            with cgutils.for_range(builder, count) as loop:  # a key's place is the count of those before it
                other = splat(builder, builder.load(lane(copy, loop.index)), vector.count)
                is_later = builder.icmp_signed(">", part, other)
                builder.store(builder.add(builder.load(before), builder.zext(is_later, vector)), before)
            store(builder, builder.load(before), lane(places, first))
        with cgutils.for_range(builder, count) as loop:
            place = builder.add(start, builder.load(lane(places, loop.index)))
            builder.store(builder.load(lane(copy, loop.index)), keys.pointer(place))

    return types.void(keys, types.int64, types.int64), build


# The header: the keys held, the worst key that is still taken, k, a spin lock, and the threshold when empty.
SIZE, THRESHOLD, KEEP, LOCK, FIRST_THRESHOLD = range(5)
HEADER = 8  # one cache line
_INDEX_MASK = 0xFFFFFFFF
_PRIMED_BITS = 12  # a float32's exponent and four more, which is within 6%
_BINS_PER_PLACE = 5  # with fewer, too many of the k best would share one


def shortlist_length(k: int) -> int:
    return HEADER + (2 * k + 63) // 32 * 32


def new_shortlist(k: int) -> np.ndarray:
    return np.empty(shortlist_length(k), np.int64)


def empty_lists(rows: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The (indices, scores) arrays that `drain` fills, a row at a time."""
    return np.empty((rows, k), np.int32), np.empty((rows, k), np.float32)


@inlined
def _flip(bits: int) -> int:
    """Map float32 bits to integers that rise with the float, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@inlined
def key_of(score: np.float32, index: int) -> int:
    # Adding zero turns -0.0 into 0.0, so that the two tie.
    return (~_flip(np.int64(bits_of(score + np.float32(0)))) << 32) | np.int64(index)


@inlined
def score_of(key: int) -> np.float32:
    return float_of(_flip(~(key >> 32)))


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
    """Drop the worst keys until from k to k + slack remain, by bisecting for a threshold between them."""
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
    """The count may wrap, which only makes it lower."""
    count = np.uint16(0)
    for i in range(len(bins)):
        count = np.uint16(count + (bins[i] >= least))
    return count


@helper
def raise_threshold(shortlist: np.ndarray, bounds: np.ndarray) -> None:
    """Tighten the threshold ahead of the offers, given float32 scores that distinct ones will reach. NaN is none."""
    # The bounds are dealt into bins in the list's free room, and each bin keeps the upper 16 bits of its best.
    k, free = shortlist[KEEP], shortlist[HEADER + shortlist[SIZE] :].view(np.int16)
    bins = free[: min(len(free), len(bounds), (_BINS_PER_PLACE * k // CHUNK + 1) * CHUNK)]
    for i in range(len(bins)):
        bins[i] = _upper_half(bounds[i])
    for first in range(len(bins), len(bounds), len(bins)):
        dealt = bounds[first : first + len(bins)]
        for i in range(len(dealt)):
            bins[i] = max(bins[i], _upper_half(dealt[i]))
    low = 0  # positive floats order like their bits, so the k-th best is found a bit at a time
    for step in range(14, 14 - _PRIMED_BITS, -1):
        low |= (_count_from(bins, np.int16(low | 1 << step)) >= k) << step
    if low:
        shortlist[THRESHOLD] = min(shortlist[THRESHOLD], key_of(float_of(low << 16), _INDEX_MASK))


@inlined
def push(shortlist: np.ndarray, key: int) -> None:
    """Offer one key."""
    size = shortlist[SIZE]
    shortlist[np.uint32(HEADER + size)] = key
    size += key <= shortlist[THRESHOLD]
    shortlist[SIZE] = size
    if HEADER + size == len(shortlist):
        trim(shortlist, shortlist[KEEP] >> 2)


@inlined
def _push_masked(shortlist: np.ndarray, mask: int, base: int, scores: np.ndarray, indices: np.ndarray) -> None:
    """Offer the scores that the mask marks, from `base` on. As `push`, with the header kept in registers."""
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
    """A mask of the lowest `count` bits, or of all of them."""
    return (1 << count) - 1 if count < CHUNK else -1


@inlined
def lock(shortlist: np.ndarray) -> None:
    """Wait for sole use of a shortlist that several threads feed."""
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
def _would_flood(shortlist: np.ndarray, scores: np.ndarray, count: int) -> bool:
    """Whether an empty list is about to take far more than it keeps, to judge by the first 32 scores."""
    if shortlist[SIZE] or count < max(2 * shortlist[KEEP], CHUNK):
        return False
    return count_bits(at_least(scores, 0, score_of(shortlist[THRESHOLD])) & first_bits(32)) > 16


@helper
def offer(shortlist: np.ndarray, scores: np.ndarray, indices: np.ndarray, count: int, shared: bool) -> bool:
    """Offer the first `count` scores, with their uint32 indices. Say whether any passed the threshold; NaN never does.

    `scores` is float32, with a length from `simd.padded`. A `shared` shortlist is locked only once
    there is something to add: any threshold that it has ever had is safe to filter by.
    """
    reached = _would_flood(shortlist, scores, count)
    if reached:
        if shared:
            lock(shortlist)
        raise_threshold(shortlist, scores[:count])
    for base in range(0, count, CHUNK):
        threshold = shortlist[THRESHOLD]
        mask = at_least(scores, base, score_of(threshold)) & first_bits(count - base)
        if (
            mask
        ):  # scores that tie with the threshold can be most of them; drop those together if their indices all lose
            better = mask & at_least(scores, base, score_of(threshold - (1 << 32)))
            if better != mask and _lowest(indices[base : min(base + CHUNK, count)]) > index_of(threshold):
                mask = better
        if mask and shared and not reached:
            lock(shortlist)
        reached |= mask != 0
        _push_masked(shortlist, mask, base, scores, indices)
    if shared and reached:
        unlock(shortlist)
    return reached


@inlined
def _merge_runs(source: np.ndarray, target: np.ndarray, run: int) -> None:
    size = len(source)
    for left in range(0, size, 2 * run):
        middle, stop = min(left + run, size), min(left + 2 * run, size)
        right = middle
        for out in range(left, stop):
            a = source[np.uint32(left)] if left < middle else 0x7FFFFFFFFFFFFFFF
            b = source[np.uint32(right)] if right < stop else 0x7FFFFFFFFFFFFFFF
            target[np.uint32(out)] = min(a, b)
            left += a < b
            right += a >= b


@helper
def drain(shortlist: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> None:
    """Write the k best, best first and padded with index -1 and score 0, and empty the shortlist."""
    k = shortlist[KEEP]
    trim(shortlist, max(CHUNK - k, 0))  # sorting a few too many is quicker than finding the exact cut
    size = shortlist[SIZE]
    for base in range(0, size, CHUNK):
        sort_chunk(shortlist, HEADER + base, min(size - base, CHUNK))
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
