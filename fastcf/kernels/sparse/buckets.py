"""Sorting many entries by row and column, together with their values.

Following a permutation of them all would miss the cache at every step. So each array is first dealt into buckets of
neighbouring rows, and each bucket is then sorted while it lies in the cache.
"""

from itertools import pairwise

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.sparse.codes import unsigned
from fastcf.kernels.sparse.csr import frozen
from fastcf.kernels.sparse.sorting import offsets_of, starting_places
from fastcf.runtime import blocks

_BUCKET = 1 << 14  # entries that fit the L2 cache, with their scratch
_MOST_BUCKETS = 1 << 10  # each is a stream of writes
_PART = 1 << 19  # entries that one kernel call deals
_DIGIT_BITS = 11


def sort_in_buckets(
    entries: dict[str, np.ndarray], row: str, column: str, shape: tuple[int, int], origins: str | None = None
) -> np.ndarray:
    """Sort aligned arrays by two of them, stably, and return the `indptr`.

    The keys `entries[row]` and `entries[column]` must lie within `shape`, and the others have items of 4 or 8 bytes.
    No array is written to: each is replaced in turn, so that it is freed if the caller holds it nowhere else.
    The rows are removed. `origins` names one more array, for where each entry was.
    """
    rows = unsigned(entries.pop(row))
    wanted = min(len(rows) // _BUCKET + 1, _MOST_BUCKETS)
    shift = (max(shape[0] - 1, 0) // wanted).bit_length()  # a row's bucket is its number without these bits
    parts = [(part, span) for part, (span,) in enumerate(blocks.every(len(rows), _PART))]
    counts = np.zeros((len(parts), (shape[0] >> shift) + 1), np.int64)
    blocks.run(lambda part, span: _count_buckets(rows[span], shift, counts[part]), parts, -1)
    edges, cursors = starting_places(counts)

    def dealt(values: np.ndarray) -> np.ndarray:
        source = _words(frozen(values, values.dtype.type))
        target = np.empty_like(source)
        blocks.run(lambda part, span: _deal(rows[span], shift, cursors[part].copy(), source[span], target), parts, -1)
        return target.view(values.dtype)

    entries[column] = entries[column].astype(np.int32, copy=False)
    for name in entries:
        entries[name] = dealt(entries[name])
    if origins:
        entries[origins] = dealt(np.arange(len(rows), dtype=np.uint32))
    carried = [_words(values) for values in entries.values()]
    return _sort_buckets(dealt(rows), _words(entries[column]), carried, edges, shift, shape)


def _words(values: np.ndarray) -> np.ndarray:
    """Values are only moved, so one kernel serves all types of a size."""
    return values.view(f"u{values.itemsize}")


def _sort_buckets(
    rows: np.ndarray,
    columns: np.ndarray,
    carried: list[np.ndarray],
    edges: np.ndarray,
    shift: int,
    shape: tuple[int, int],
) -> np.ndarray:
    row_counts = np.zeros(shape[0], np.int64)
    column_bits = max(shape[1] - 1, 0).bit_length()

    def sort(buckets: slice) -> None:
        for start, stop in pairwise(edges[buckets.start : buckets.stop + 1].tolist()):
            keys, order = np.empty(stop - start, np.uint64), np.empty((2, stop - start), np.uint32)
            if _pack_keys(rows[start:stop], columns[start:stop], column_bits, keys, row_counts):
                continue
            last = _radix_sort(keys, shift + column_bits, order, np.empty(1 << _DIGIT_BITS, np.uint32))
            for values in carried:
                _permute(values[start:stop], order[last], keys)

    blocks.run_parts(sort, costs.BUCKET_ENTRY * np.diff(edges), -1)
    return offsets_of(row_counts)


@kernel
def _count_buckets(rows: np.ndarray, shift: int, counts: np.ndarray) -> None:
    for row in rows:
        counts[np.uint64(row >> shift)] += 1


@kernel
def _deal(rows: np.ndarray, shift: int, cursors: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    for entry in range(len(rows)):
        bucket = np.uint64(rows[entry] >> shift)
        at = cursors[bucket]
        cursors[bucket] = at + 1
        target[np.uint64(at)] = source[entry]


@kernel
def _pack_keys(
    rows: np.ndarray, columns: np.ndarray, column_bits: int, keys: np.ndarray, row_counts: np.ndarray
) -> bool:
    """Also count each row's entries, and return whether all are in order already."""
    previous, falls = 0, 0
    for entry in range(len(rows)):
        key = (np.int64(rows[entry]) << column_bits) | columns[entry]
        keys[entry] = key
        row_counts[rows[entry]] += 1
        falls += key < previous
        previous = key
    return falls == 0


@kernel
def _radix_sort(keys: np.ndarray, bits: int, order: np.ndarray, cursors: np.ndarray) -> int:
    """Order `keys` by its lowest bits. The two rows of `order` take turns; return the one that has the result."""
    passes = (bits + _DIGIT_BITS - 1) // _DIGIT_BITS
    width = (bits + passes - 1) // passes
    for entry in range(order.shape[1]):
        order[0, entry] = entry
    for turn in range(passes):
        _sort_by_digit(keys, turn * width, cursors[: 1 << width], order[turn & 1], order[~turn & 1])
    return passes & 1


@helper
def _sort_by_digit(keys: np.ndarray, shift: int, cursors: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    low, mask = np.uint64(shift), np.uint64(len(cursors) - 1)
    for digit in range(len(cursors)):
        cursors[digit] = 0
    for key in keys:
        cursors[(key >> low) & mask] += 1
    total = 0
    for digit in range(len(cursors)):
        cursors[digit], total = total, total + cursors[digit]
    for entry in source:
        digit = (keys[entry] >> low) & mask
        at = cursors[digit]
        cursors[digit] = at + 1
        target[at] = entry


@kernel
def _permute(values: np.ndarray, order: np.ndarray, scratch: np.ndarray) -> None:
    for entry in range(len(values)):
        scratch[entry] = values[entry]
    for entry in range(len(values)):
        values[entry] = scratch[order[entry]]
