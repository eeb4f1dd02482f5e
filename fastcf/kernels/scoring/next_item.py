"""Kernels of the next-item model: count which items follow which, and make lists from the resulting weights.

An item's score is `history @ weights` plus the item's offset. Only items that the history reaches, through at least one
weight, are listed. Histories and weights are positive, so a sum of 0 means that an item was not reached. The entries
within a row need not be sorted.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.pairs import dense_dots, sparse_dots
from fastcf.kernels.simd import prefetch
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sorting import Groups, offsets_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request, fill_lists
from fastcf.runtime import blocks, memory

_PREFETCH_AHEAD = 8  # how many windows ahead to prefetch
_ITEMS_PER_CACHE_LINE = 16  # 64 bytes of uint32
_PAIR_BYTES = 20  # memory for one pair of items: an index, a count, and the weight that the caller computes from it
# When more than this share of all item pairs has a weight, a dense matrix is faster and at most three times as large.
_DENSE_SHARE = 1 / 8


class _Windows(NamedTuple):
    """Each event's window of following events. The windows are grouped by the item of the event that they follow."""

    items: np.ndarray  # the item of every event, with the histories end to end
    starts: np.ndarray  # group g has the windows from starts[g] up to starts[g + 1]
    firsts: np.ndarray  # where each window begins in `items`
    lengths: np.ndarray  # how many events each window holds


class _SumScratch(NamedTuple):
    """One thread's working memory for summing a sparse row."""

    cells: np.ndarray  # each item's running sum; all 0 between rows
    touched: np.ndarray  # the items whose sum is not 0, with one spare place


def follow_counts(items: np.ndarray, ages: np.ndarray, size: int, by_distance: np.ndarray, n_jobs: int = -1) -> CSR:
    """Return a sparse (size, size) matrix whose entry (a, b) is the weighted count of item b following item a.

    Each time that b comes d events after a, it adds by_distance[d - 1], which must be positive. `items` holds all
    histories end to end, and ages[i] is the number of later events in the history of event i. The entries within a row
    are not sorted.

    One thread sums a whole row in the order of the events, so the result does not depend on the number of threads. A
    first pass only measures the rows, so that a result that is too large is refused before it is allocated.
    """
    groups = Groups.of(items, size)
    lengths = np.minimum(ages, len(by_distance)).astype(np.int32).take(groups.order)
    windows = _Windows(frozen(items, np.int32).view(np.uint32), groups.starts, groups.order + 1, lengths)
    estimates = costs.SCALAR_STEP * np.diff(offsets_of(lengths + 1)[groups.starts])

    sizes = np.empty(len(groups.keys), np.int64)
    marks = blocks.per_thread(lambda: np.zeros(size, np.uint32))
    blocks.run_parts(
        lambda part: _count_distinct_followers(windows, part.start, part.stop, marks(), sizes), estimates, n_jobs
    )
    offsets = offsets_of(sizes)
    memory.require(_PAIR_BYTES * int(offsets[-1]), "counting what follows each item", "lower `window`")

    indices, counts = np.empty(offsets[-1], np.int32), np.empty(offsets[-1])
    scratch = blocks.per_thread(lambda: _new_scratch(size))

    def task(part: slice) -> None:
        span = slice(offsets[part.start], offsets[part.stop])
        _sum_followers(windows, part.start, part.stop, by_distance, scratch(), indices[span], counts[span])

    blocks.run_parts(task, estimates, n_jobs, "Counting")
    row_sizes = np.zeros(size, np.int64)
    row_sizes[groups.keys] = sizes
    return CSR.trusted(offsets_of(row_sizes), indices, counts, (size, size))


@kernel
def _count_distinct_followers(windows: _Windows, start: int, stop: int, marks: np.ndarray, sizes: np.ndarray) -> None:
    """Count the distinct items that come soon after each item, and store the counts in sizes[start:stop].

    Group g of `windows` holds the events that follow each occurrence of one item.
    """
    for group in range(start, stop):
        size = 0
        mark = np.uint32(group + 1)  # differs for each group, so `marks` never needs clearing
        for place in range(windows.starts[group], windows.starts[group + 1]):
            followers = windows.items[_window(windows, place)]
            for i in range(len(followers)):
                size += marks[followers[i]] != mark
                marks[followers[i]] = mark
        sizes[group] = size


@kernel
def _sum_followers(
    windows: _Windows,
    start: int,
    stop: int,
    by_distance: np.ndarray,
    scratch: _SumScratch,
    indices: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Sum the weights of the items that come soon after each item. Groups start..stop of `windows` are one item each.

    Each group gives one sparse row. The rows are written end to end into `indices` and `counts`.
    """
    cells, touched = scratch
    written = 0
    for group in range(start, stop):
        size = 0
        for place in range(windows.starts[group], windows.starts[group + 1]):
            followers = windows.items[_window(windows, place)]
            for i in range(len(followers)):
                item = followers[i]
                touched[np.uint32(size)] = item  # always written, which avoids an unpredictable branch
                size += cells[item] == 0
                cells[item] += by_distance[i]
        for item in touched[:size]:
            indices[np.uint64(written)] = item
            counts[np.uint64(written)] = cells[item]
            cells[item] = 0
            written += 1


@inlined
def _window(windows: _Windows, place: int) -> slice:
    """Return the slice of `windows.items` that window number `place` covers, and prefetch a later window."""
    soon = windows.firsts[min(place + _PREFETCH_AHEAD, len(windows.firsts) - 1)]
    prefetch(windows.items, soon)
    prefetch(windows.items, soon + _ITEMS_PER_CACHE_LINE)
    first = windows.firsts[place]
    return slice(first, first + windows.lengths[place])


def _new_scratch(items: int) -> _SumScratch:
    return _SumScratch(np.zeros(items), np.empty(items + 1, np.uint32))


class SparseNextItems:
    """Scores next items from sparse weights. The time depends on the items reached, not on the catalogue's size."""

    def __init__(self, weights: CSR, offsets: np.ndarray):
        self._weights = weights
        self._offsets = offsets.astype(np.float32)
        self._cells = blocks.per_thread(lambda: np.zeros(len(offsets), np.float32))

    def top(self, histories: CSR, request: Request) -> Lists:
        """Return the best items for each requested history, among those with a weight from an item in that history."""

        def fill(task: ListTask) -> None:
            shortlist = short.new_shortlist(request.n)
            _list_reached(histories.arrays, self._weights.arrays, self._offsets, self._cells(), shortlist, task)

        def estimate_costs() -> np.ndarray:
            requested = histories.take(request.rows)
            terms = np.diff(offsets_of(self._weights.row_counts[requested.indices])[requested.indptr])
            return costs.SCALAR_STEP * terms + costs.LISTED_ITEM * request.n

        return fill_lists(fill, request, estimate_costs)

    def sums(self, histories: CSR, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return (histories @ weights)[rows[i], items[i]] for each i. The item's offset is not included."""
        return sparse_dots(histories, rows, self._weights, items, n_jobs)


@kernel
def _list_reached(
    histories: Rows,
    weights: Rows,
    offsets: np.ndarray,
    cells: np.ndarray,
    shortlist: np.ndarray,
    task: ListTask,
) -> None:
    """Fill the task's lists with the best items among those that have a weight from an item in the user's history.

    One pass over the weights sums them in `cells`, and a second reads and clears the sums.
    """
    rows, barred, allowed, items, scores = task
    short.start(shortlist, items.shape[1], -np.inf)
    for place, row in enumerate(rows):
        entries = range(histories.indptr[row], histories.indptr[row + 1])
        for entry in entries:
            dense.add_weighted_row(weights, histories.indices[entry], histories.data[entry], cells)
        for item in barred.indices[span_of(barred, row)]:
            cells[item] = 0
        for entry in entries:
            _offer_reached(
                weights.indices[span_of(weights, histories.indices[entry])], offsets, allowed, cells, shortlist
            )
        short.drain(shortlist, items[place], scores[place])


@helper
def _offer_reached(
    items: np.ndarray, offsets: np.ndarray, allowed: np.ndarray, cells: np.ndarray, shortlist: np.ndarray
) -> None:
    """Offer each of `items` whose sum in `cells` is not 0, and clear that sum."""
    at = np.uint64(0)
    while at < len(items):
        threshold = short.score_of(shortlist[short.THRESHOLD])
        while at < len(items) and cells[items[at]] + offsets[items[at]] < threshold:  # nearly all of the time goes here
            cells[items[at]] = 0
            at += np.uint64(1)
        if at < len(items):
            item = items[at]
            if cells[item] > 0 and allowed[item] == 1:
                short.push(shortlist, short.key_of(cells[item] + offsets[item], item))
            cells[item] = 0
            at += np.uint64(1)


class DenseNextItems:
    """Scores next items from a dense copy of the weights, which is faster when many pairs of items have a weight."""

    def __init__(self, weights: CSR, offsets: np.ndarray, n_jobs: int):
        memory.require(4 * len(offsets) ** 2, "listing what follows each item", "lower `window`")
        self._matrix = np.zeros(weights.shape, np.float32)
        self._offsets = offsets.astype(np.float32)

        def task(part: slice) -> None:
            _copy_to_dense(weights.arrays, part.start, part.stop, self._matrix)

        blocks.run_parts(task, costs.TRANSPOSE_ENTRY * (weights.row_counts + 1), n_jobs)

    def top(self, histories: CSR, request: Request) -> Lists:
        """Return the best items for each requested history, among those with a weight from an item in that history."""

        def add_scores(rows: np.ndarray, block: np.ndarray) -> None:
            dense.add_dense_rows(histories, rows, self._matrix, block)
            _add_offsets(self._offsets, block)

        mean_length = histories.nnz / histories.shape[0]
        return dense.top_of_blocks(add_scores, request, costs.DENSE_WEIGHT * len(self._matrix) * mean_length)

    def sums(self, histories: CSR, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return (histories @ weights)[rows[i], items[i]] for each i. The item's offset is not included."""
        return dense_dots(histories, rows, self._matrix, items, n_jobs)


@kernel
def _copy_to_dense(weights: Rows, start: int, stop: int, matrix: np.ndarray) -> None:
    """Copy the sparse rows in range(start, stop) of `weights` into the dense `matrix`."""
    for row in range(start, stop):
        row_values = matrix[row]
        for entry in range(weights.indptr[row], weights.indptr[row + 1]):
            row_values[weights.indices[entry]] = weights.data[entry]


@kernel
def _add_offsets(offsets: np.ndarray, block: np.ndarray) -> None:
    """Add each item's offset to the positive scores in `block`. Set the other scores to NaN, which is never listed."""
    for place in range(len(block)):
        row_values = block[place]
        for i in range(len(offsets)):
            row_values[i] = row_values[i] + offsets[i] if row_values[i] > 0 else np.float32(np.nan)


def next_items_of(weights: CSR, offsets: np.ndarray, n_jobs: int) -> SparseNextItems | DenseNextItems:
    """Return the sparse or the dense scorer of next items, whichever is faster for these weights."""
    if weights.nnz > _DENSE_SHARE * len(offsets) ** 2:
        return DenseNextItems(weights, offsets, n_jobs)
    return SparseNextItems(weights, offsets)
