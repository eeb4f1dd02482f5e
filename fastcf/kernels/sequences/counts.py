"""How often each item follows each other within a window.

One thread sums a whole row, in the order of the events, so the thread count changes nothing. A first pass only
sizes the rows, so that a result that cannot fit is refused before it is allocated.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import prefetch
from fastcf.kernels.sparse.csr import CSR, frozen
from fastcf.kernels.sparse.sorting import Groups, offsets_of
from fastcf.runtime import blocks, memory

_AHEAD = 8  # events between asking for a window's cache lines and reading them
_PAIR_BYTES = 20  # an index, a count, and the weight that the caller makes of it


class _Windows(NamedTuple):
    """The events grouped by item: group g has the places from `starts[g]` to `starts[g + 1]`."""

    items: np.ndarray  # of every event, in the order of the histories
    starts: np.ndarray
    firsts: np.ndarray  # for each place, where its window begins in `items`
    lengths: np.ndarray  # and how many events the window holds


@inlined
def _window(windows: _Windows, place: int) -> slice:
    """Where the followers of one place lie in `items`."""
    soon = windows.firsts[min(place + _AHEAD, len(windows.firsts) - 1)]
    prefetch(windows.items, soon)
    prefetch(windows.items, soon + 16)
    first = windows.firsts[place]
    return slice(first, first + windows.lengths[place])


@kernel
def _size_rows(windows: _Windows, start: int, stop: int, marks: np.ndarray, sizes: np.ndarray) -> None:
    """Count each group's distinct followers. Each group has its own mark, so none needs clearing."""
    for group in range(start, stop):
        size, mark = 0, np.uint32(group + 1)
        for place in range(windows.starts[group], windows.starts[group + 1]):
            followers = windows.items[_window(windows, place)]
            for i in range(len(followers)):
                size += marks[followers[i]] != mark
                marks[followers[i]] = mark
        sizes[group] = size


@kernel
def _sum_rows(
    windows: _Windows,
    start: int,
    stop: int,
    by_distance: np.ndarray,
    cells: np.ndarray,
    touched: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write these groups' rows one after another, and leave `cells` at 0."""
    written = 0
    for group in range(start, stop):
        size = 0
        for place in range(windows.starts[group], windows.starts[group + 1]):
            followers = windows.items[_window(windows, place)]
            for i in range(len(followers)):
                item = followers[i]
                touched[np.uint32(size)] = item  # kept only if it is new, which spares an unpredictable branch
                size += cells[item] == 0
                cells[item] += by_distance[i]
        for item in touched[:size]:
            indices[np.uint64(written)] = item
            counts[np.uint64(written)] = cells[item]
            cells[item] = 0
            written += 1


def follow_counts(items: np.ndarray, ages: np.ndarray, size: int, by_distance: np.ndarray, n_jobs: int = -1) -> CSR:
    """Row b sums `by_distance[d - 1]`, which is above 0, over the times that each item comes d events after b.

    `items` holds the histories end to end, and `ages` how many events of its history follow each. Rows are not sorted.
    """
    groups = Groups.of(items, size)
    lengths = np.minimum(ages, len(by_distance)).astype(np.int32).take(groups.order)
    windows = _Windows(frozen(items, np.int32).view(np.uint32), groups.starts, groups.order + 1, lengths)
    estimates = costs.FOLLOWER * np.diff(offsets_of(lengths + 1)[groups.starts])

    sizes = np.empty(len(groups.keys), np.int64)
    marks = blocks.per_thread(lambda: np.zeros(size, np.uint32))
    blocks.run_parts(lambda part: _size_rows(windows, part.start, part.stop, marks(), sizes), estimates, n_jobs)
    offsets = offsets_of(sizes)
    memory.require(_PAIR_BYTES * int(offsets[-1]), "counting what follows each item", "lower `window`")

    indices, counts = np.empty(offsets[-1], np.int32), np.empty(offsets[-1])
    scratch = blocks.per_thread(lambda: (np.zeros(size), np.empty(size + 1, np.uint32)))

    def task(part: slice) -> None:
        span = slice(offsets[part.start], offsets[part.stop])
        _sum_rows(windows, part.start, part.stop, by_distance, *scratch(), indices[span], counts[span])

    blocks.run_parts(task, estimates, n_jobs, "Counting")
    row_sizes = np.zeros(size, np.int64)
    row_sizes[groups.keys] = sizes
    return CSR.trusted(offsets_of(row_sizes), indices, counts, (size, size))
