"""How often each item follows each other within a window.

One thread sums a whole row, in the order of the events, so the thread count changes nothing. A first pass only
sizes the rows, so that a result that cannot fit is refused before it is allocated.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, inlined, kernel
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.pairs import dense_dots, sparse_dots
from fastcf.kernels.simd import prefetch
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sorting import Groups, offsets_of
from fastcf.kernels.topk import shortlist as short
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


# Each user's best items among those that their history reaches: its row times the weights, plus the item's offset.
#
# Histories and weights are above 0, so a sum of 0 marks an item that was not reached. Rows need not be sorted.
_DENSE_SHARE = 1 / 8  # of the pairs; from here on whole rows are faster, and at most thrice the size


class _Scratch(NamedTuple):
    cells: np.ndarray  # each item's running sum
    touched: np.ndarray  # the items reached, with one spare place


@kernel
def _best_reached(
    histories: Rows,
    rows: np.ndarray,
    weights: Rows,
    offsets: np.ndarray,
    barred: Rows,
    allowed: np.ndarray,
    scratch: _Scratch,
    shortlist: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    cells, touched = scratch
    short.start(shortlist, items.shape[1], -np.inf)
    for place, row in enumerate(rows):
        size = 0
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            source, share = histories.indices[entry], histories.data[entry]
            for at in range(weights.indptr[source], weights.indptr[source + 1]):
                item = weights.indices[at]
                touched[np.uint32(size)] = item
                size += cells[item] == 0
                cells[item] += share * weights.data[at]
        for item in barred.indices[span_of(barred, row)]:
            cells[item] = 0
        least = np.float32(-np.inf)
        for item in touched[:size]:
            score = np.float32(cells[item] + offsets[item])
            if score >= least and cells[item] > 0 and allowed[item] == 1:
                short.push(shortlist, short.key_of(score, item))
                least = short.score_of(shortlist[short.THRESHOLD])
            cells[item] = 0
        short.drain(shortlist, items[place], scores[place])


class SparseReach:
    """Reads back only the items that a history reached, so the cost does not follow the catalogue's size."""

    def __init__(self, weights: CSR, offsets: np.ndarray):
        size = len(offsets)
        self._weights = weights
        self._offsets = offsets
        self._scratch = blocks.per_thread(lambda: _Scratch(np.zeros(size), np.empty(size + 1, np.uint32)))

    def top(self, histories: CSR, request: Request) -> Lists:
        """The lists of the requested rows of `histories`."""
        rows, n, barred, allowed, n_jobs = request
        items, scores = short.empty_lists(len(rows), n)

        def task(part: slice) -> None:
            operands = histories.arrays, rows[part], self._weights.arrays, self._offsets, barred.arrays, allowed
            _best_reached(*operands, self._scratch(), short.new_shortlist(n), items[part], scores[part])

        if len(rows) == 1:  # planning would take longer than the work
            task(slice(0, 1))
            return items, scores
        asked = histories.take(rows)
        terms = np.diff(offsets_of(self._weights.row_counts[asked.indices])[asked.indptr])
        blocks.run_parts(task, costs.REACHED_TERM * terms + costs.LISTED_ITEM * n, n_jobs, "Recommending")
        return items, scores

    def sums(self, histories: CSR, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """What reaches items[i] from rows[i], without the offset."""
        return sparse_dots(histories, rows, self._weights, items, n_jobs)


@kernel
def _spread(weights: Rows, start: int, stop: int, matrix: np.ndarray) -> None:
    for row in range(start, stop):
        line = matrix[row]
        for entry in range(weights.indptr[row], weights.indptr[row + 1]):
            line[weights.indices[entry]] = weights.data[entry]


@kernel
def _add_offsets(offsets: np.ndarray, block: np.ndarray) -> None:
    for place in range(len(block)):
        line = block[place]
        for i in range(len(offsets)):
            line[i] = line[i] + offsets[i] if line[i] > 0 else np.float32(np.nan)


class DenseReach:
    """Adds whole rows, for a catalogue in which many of the pairs have a weight."""

    def __init__(self, weights: CSR, offsets: np.ndarray, n_jobs: int):
        memory.require(4 * len(offsets) ** 2, "listing what follows each item", "lower `window`")
        self._matrix = np.zeros(weights.shape, np.float32)
        self._offsets = offsets.astype(np.float32)

        def task(part: slice) -> None:
            _spread(weights.arrays, part.start, part.stop, self._matrix)

        blocks.run_parts(task, costs.TRANSPOSE_ENTRY * (weights.row_counts + 1), n_jobs)

    def top(self, histories: CSR, request: Request) -> Lists:
        """The lists of the requested rows of `histories`."""

        def add_scores(rows: np.ndarray, block: np.ndarray) -> None:
            dense.add_dense_rows(histories, rows, self._matrix, block)
            _add_offsets(self._offsets, block)

        mean_length = histories.nnz / histories.shape[0]
        return dense.top_of_blocks(add_scores, request, costs.DENSE_WEIGHT * len(self._matrix) * mean_length)

    def sums(self, histories: CSR, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """What reaches items[i] from rows[i], without the offset."""
        return dense_dots(histories, rows, self._matrix, items, n_jobs)


def reach_of(weights: CSR, offsets: np.ndarray, n_jobs: int) -> SparseReach | DenseReach:
    """The faster of the two ways to list."""
    if weights.nnz > _DENSE_SHARE * len(offsets) ** 2:
        return DenseReach(weights, offsets, n_jobs)
    return SparseReach(weights, offsets)
