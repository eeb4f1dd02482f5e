"""Counting sorts, the transpose, and helpers for arrays of integer keys.

A sort gives each thread one part of the entries. Each part has a cursor for each key, which says where the part's next
entry with that key goes. So threads need no locks, and the sort is stable.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import frozen, inlined, kernel
from fastcf.kernels.simd import prefetch, signed
from fastcf.runtime import blocks

type _Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # a CSR's indptr, indices and data

_AHEAD = 16  # prefetch this many entries ahead
_PADDING = 16  # unused counters after each thread's own, so that two threads never write to one cache line
_LARGEST_PART = 1 << 24  # entries per kernel call. Ctrl-C is handled only between calls.
_SMALLEST_PART = 50_000  # fewer entries do not pay for a thread
_KEYS_PER_BLOCK = 1 << 17


@kernel
def _count(keys: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        counts[key] += 1


@kernel
def _count_at(keys: np.ndarray, entries: np.ndarray, counts: np.ndarray) -> None:
    for entry in entries:
        counts[keys[np.uint64(entry)]] += 1


@kernel
def _place(keys: np.ndarray, entries: np.ndarray, cursors: np.ndarray, order: np.ndarray) -> None:
    for i, entry in enumerate(entries):
        prefetch(keys, entries[min(i + 2 * _AHEAD, len(entries) - 1)])
        key = keys[np.uint64(entry)]
        order[np.uint64(cursors[key])] = entry
        cursors[key] += 1


@kernel
def _place_rows(
    matrix: _Arrays, start: int, stop: int, cursors: np.ndarray, rows: np.ndarray, data: np.ndarray
) -> None:
    indptr, indices, values = matrix
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            upcoming = cursors[indices[np.uint64(min(signed(entry) + _AHEAD, len(indices) - 1))]]
            prefetch(rows, upcoming)
            if len(data):
                prefetch(data, upcoming)
            at = np.uint64(cursors[indices[entry]])
            cursors[indices[entry]] += 1
            rows[at] = row
            if len(data):
                data[at] = values[entry]


@inlined
def first_from(items: np.ndarray, least: int) -> int:
    """Return the index of the first value >= `least` in a sorted array, like `np.searchsorted`."""
    low, size = 0, len(items)
    while size:
        half = size >> 1
        below = items[np.uint32(low + half)] < least
        low, size = (low + half + 1, size - half - 1) if below else (low, half)
    return low


def count_keys(keys: np.ndarray, size: int) -> np.ndarray:
    """Return how often each key below `size` occurs in a uint32 array."""
    counts = np.zeros(size, np.int64)
    _count(keys, counts)
    return counts


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Return the `indptr` of rows with these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def runs(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (indptr, positions), where row i has the `counts[i]` positions from `starts[i]` on."""
    indptr = offsets_of(counts)
    return indptr, np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], counts)


def sort_entries(rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return (indptr, order), where `order` sorts the entries by row and then by column. Ties keep their order.

    `rows` and `cols` are int32 and must lie within `shape`.
    """
    entries = np.arange(len(cols), dtype=np.uint32 if len(cols) < 2**32 else np.int64)
    return _sort_by(rows, shape[0], _sort_by(cols, shape[1], entries)[1])


def _sort_by(values: np.ndarray, size: int, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort `entries`, a permutation of the positions in `values`, by their value. Return (indptr, order)."""
    keys = np.ascontiguousarray(values, np.int32).view(np.uint32)
    keys.setflags(write=False)
    step = -(-len(entries) // _part_count(len(entries), size, -1)) or 1
    parts = list(enumerate(entries[start : start + step] for start in range(0, len(entries), step)))
    counts, order = np.zeros((len(parts), size + _PADDING), np.int64), np.empty_like(entries)
    blocks.run(lambda part, own: _count_at(keys, own, counts[part]), parts, -1)
    offsets, cursors = _offsets_and_cursors(counts)
    blocks.run(lambda part, own: _place(keys, own, cursors[part], order), parts, -1)
    return offsets[: size + 1], order


def _part_count(entries: int, keys: int, n_jobs: int) -> int:
    """Choose how many parts to split the entries into for a counting sort, usually one for each thread.

    Huge inputs get more. There are fewer if a part would be tiny, or would have fewer entries than there are keys.
    """
    wanted = max(blocks.thread_count(n_jobs), entries // _LARGEST_PART)
    return max(min(wanted, entries // max(keys, _SMALLEST_PART)), 1)


class Groups(NamedTuple):
    """Positions grouped by their key: those of keys[g] are order[starts[g] : starts[g + 1]]."""

    keys: np.ndarray
    starts: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, size: int) -> Groups:
        offsets, order = _sort_by(keys, size, np.arange(len(keys)))
        present = np.flatnonzero(np.diff(offsets))
        return cls(present, np.append(offsets[present], len(keys)), order)


def _offsets_and_cursors(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn the `counts[part, key]` of a counting sort into positions in its output. Return (indptr, cursors).

    indptr[key] is where the key's entries start, and cursors[part, key] is where that part writes its first one.
    """
    indptr = offsets_of(counts.sum(axis=0))
    cursors = np.empty_like(counts)
    for part in range(len(counts)):
        cursors[part] = cursors[part - 1] + counts[part - 1] if part else indptr[:-1]
    return indptr, cursors


def transpose(matrix: _Arrays, columns: int, all_ones: bool, n_jobs: int) -> _Arrays:
    """Return the (indptr, indices, data) of the transpose. If the values are `all_ones`, they are not copied."""
    indptr, indices, values = matrix
    size = len(values)
    count = _part_count(size, columns, n_jobs)
    spans = blocks.cut_every(indptr[1:], size / count + 1) if size else []
    parts = [(part, *span) for part, span in enumerate(spans)]
    counts = np.zeros((len(parts), columns + _PADDING), np.int64)

    def count_part(part: int, start: int, stop: int) -> None:
        _count(indices[indptr[start] : indptr[stop]], counts[part])

    blocks.run(count_part, parts, n_jobs)
    offsets, cursors = _offsets_and_cursors(counts)
    rows, data = np.empty(size, np.int32), np.empty(0 if all_ones else size)
    blocks.run(lambda part, *span: _place_rows(matrix, *span, cursors[part], rows, data), parts, n_jobs)
    return offsets[: columns + 1], rows, values if all_ones else data


@kernel
def _mark_used(keys: np.ndarray, is_used: np.ndarray) -> None:
    for key in keys:
        if not is_used[key]:  # a needless write would evict the cache line from the other threads
            is_used[key] = True


def unsigned(keys: np.ndarray) -> np.ndarray:
    """Return non-negative int32 keys as the read-only uint32 array that kernels take."""
    return frozen(keys, np.int32).view(np.uint32)


def used_keys(keys: np.ndarray, size: int) -> np.ndarray:
    """Return, for each number below `size`, whether it occurs in `keys`."""
    is_used = np.zeros(size, bool)
    blocks.run(lambda span: _mark_used(unsigned(keys[span]), is_used), blocks.every(len(keys), _KEYS_PER_BLOCK), -1)
    return is_used


def looked_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return `table[keys]`, using all threads and no 64-bit copy of all the keys. They must be in range."""
    found = np.empty(len(keys), table.dtype)
    blocks.run(
        lambda span: table.take(keys[span], out=found[span], mode="clip"), blocks.every(len(keys), _KEYS_PER_BLOCK), -1
    )
    return found


def renumbered(keys: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Renumber the keys from 0 without gaps, in the same order. `is_used` comes from `used_keys`."""
    return looked_up(np.cumsum(is_used, dtype=np.int32) - 1, keys)
