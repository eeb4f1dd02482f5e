"""Solves EASE with only each item's k nearest neighbours, so that memory grows as items x k.

An item's regression needs one block of the Gram matrix G: the cells among the item and its neighbours. G can be too
large to store, so we compute one row of it at a time, and copy from that row into every block of a batch that needs it.
Items are numbered from rare to popular and only the upper triangle is filled, so the most needed rows are the shortest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.ease.regression import Regression
from fastcf.kernels.ease.ridge import Batch, new_ridge_scratch, row_start, solve_blocks
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import prefetch, prefetch_to_write
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import Groups, offsets_of, sort_entries
from fastcf.kernels.sparse.sums import row_sums
from fastcf.runtime import blocks, memory, progress

BATCH_BYTES = 192 << 20
_BATCH_BYTES_PER_WEIGHT = 12  # a large model gets larger batches, because each batch computes its rows of G again
_CACHED_BATCH_BYTES = 16 << 20  # if all of G is stored, small batches cost nothing extra and stay in the cache
_BYTES_PER_MEMBER = 32  # in a batch's arrays other than `triangles`

# The similarity engine computes all of G faster than we sum its rows, if these three conditions hold.
WHOLE_GRAM_ITEMS = 6000  # there are at most this many items,
_WHOLE_GRAM_OVERLAP = 16  # two items share more than this many users on average,
_WHOLE_GRAM_TARGETS = 1 / 8  # and more than this share of the items are being solved.

_NEIGHBORS_TO_SORT_BY = 32
_CLEARING_RATIO = 8  # clearing one scattered cell takes as long as clearing this many adjacent ones
_AHEAD = 4  # prefetch this many steps ahead
_CACHE_LINE = 16  # in 4-byte values


class _LaterItems(NamedTuple):
    """For each entry (item, user), `items[starts[entry] : stops[entry]]` are the user's items from that item on."""

    items: np.ndarray
    values: np.ndarray  # of those items; empty if all are 1
    starts: np.ndarray
    stops: np.ndarray


def sparse_weights(problem: Regression, targets: np.ndarray, neighbors: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return the float32 weight from each of `neighbors[i]` to the item `targets[i]`. Padding (-1) gets 0."""
    is_used = np.zeros(len(problem.penalties) + 1, bool)  # for a few targets, much of G is never needed
    is_used[targets] = is_used[neighbors] = True
    used = np.flatnonzero(is_used[:-1])
    size, width = len(used), neighbors.shape[1] + 1
    by_rank = used[np.argsort(problem.item_users.row_counts[used], kind="stable")]
    rank_of = np.full(len(is_used), size, np.uint32)  # padding (-1) indexes the extra last cell, so it sorts last
    rank_of[by_rank] = np.arange(size)

    # Items with the same most popular neighbour need many of the same rows of G, so put them in the same batch.
    order = np.argsort(_most_popular(neighbors, rank_of), kind="stable")
    sizes = 1 + np.count_nonzero(neighbors >= 0, axis=1)[order]
    cells = sizes * (sizes + 1) // 2
    co_occurrences = np.square(problem.item_users.column_counts[~problem.is_long], dtype=float).sum()
    uses_whole_gram = (
        size <= WHOLE_GRAM_ITEMS
        and len(targets) > _WHOLE_GRAM_TARGETS * size
        and co_occurrences > _WHOLE_GRAM_OVERLAP * size**2
    )
    usual, long_users = problem.among(by_rank).split()
    fill = (_filler_from_gram if uses_whole_gram else _filler_from_likes)(usual, n_jobs)

    batch_bytes = _CACHED_BATCH_BYTES if uses_whole_gram else max(BATCH_BYTES, _BATCH_BYTES_PER_WEIGHT * neighbors.size)
    spans = blocks.cut_every(np.cumsum(4 * cells + _BYTES_PER_MEMBER * width), batch_bytes) if len(targets) else []
    most_cells = max((int(cells[start:stop].sum()) for start, stop in spans), default=0)
    needed = 4 * (most_cells + neighbors.size + width**2 * blocks.thread_count(n_jobs))
    memory.require(needed, f"EASE with k = {width - 1:,}", "lower k")
    triangles, weights = np.empty(most_cells, np.float32), np.empty(neighbors.shape, np.float32)
    penalties = problem.penalties[by_rank].astype(np.float32)
    scratch = blocks.per_thread(lambda: new_ridge_scratch(width))

    for start, stop in spans:
        chosen = order[start:stop]
        own, others = rank_of[targets[chosen]], rank_of[neighbors[chosen]]
        members = np.sort(np.column_stack([others, own]), axis=1)
        batch = Batch(members, sizes[start:stop], offsets_of(cells[start:stop]), triangles, long_users)
        fill(batch)
        weights[chosen] = _solve_batch(batch, own, others, penalties, scratch, n_jobs)
        progress.report("Learning", stop, len(targets))
    return weights


def _most_popular(neighbors: np.ndarray, rank_of: np.ndarray) -> np.ndarray:
    """Return the highest popularity rank among each item's first neighbours. Using all would need a large copy."""
    first = neighbors[:, :_NEIGHBORS_TO_SORT_BY]
    return np.where(first >= 0, rank_of[first], 0).max(axis=1, initial=0)


def _solve_batch(
    batch: Batch, own: np.ndarray, others: np.ndarray, penalties: np.ndarray, scratch: Callable, n_jobs: int
) -> np.ndarray:
    weights = np.empty(others.shape, np.float32)

    def task(part: slice) -> None:
        solve_blocks(batch, part.start, part.stop, own, others, penalties, scratch(), weights)

    blocks.run_parts(task, costs.RIDGE_CELL * batch.sizes**2, n_jobs)
    return weights


@inlined
def _prefetch_block_row(batch: Batch, slot: int) -> None:
    """Prefetch the row of a Gram submatrix that `_copy_to_blocks` will fill for `batch.members.flat[slot]`."""
    width = np.uint32(batch.members.shape[1])
    block, block_row = np.int64(np.uint32(slot) // width), np.int64(np.uint32(slot) % width)
    first = batch.offsets[block] + row_start(block_row, batch.sizes[block])
    for offset in range(0, batch.sizes[block] - block_row + (_CACHE_LINE - 1), _CACHE_LINE):
        prefetch_to_write(batch.triangles, first + offset)
        prefetch(batch.members, np.int64(slot) + offset)


@inlined
def _copy_to_blocks(row: np.ndarray, slots: np.ndarray, count: int, batch: Batch) -> None:
    """Copy values from an item's `row` of the Gram matrix into each submatrix of `batch` that includes the item.

    slots[:count] are the flat positions at which the item occurs in `batch.members`.
    """
    width = np.uint32(batch.members.shape[1])
    for at in range(count):
        _prefetch_block_row(batch, slots[min(at + _AHEAD, len(slots) - 1)])
        block, block_row = np.int64(np.uint32(slots[at]) // width), np.int64(np.uint32(slots[at]) % width)
        members = batch.members[block, block_row : batch.sizes[block]]
        cells = batch.triangles[batch.offsets[block] + row_start(block_row, batch.sizes[block]) :]
        for i in range(len(members)):
            cells[i] = row[members[i]]


@kernel
def _copy_rows(gram: np.ndarray, items: np.ndarray, starts: np.ndarray, slots: np.ndarray, batch: Batch) -> None:
    for at, item in enumerate(items):
        if item < len(gram):  # skip the padding
            _copy_to_blocks(gram[item], slots[starts[at] :], starts[at + 1] - starts[at], batch)


@kernel
def _sum_rows(
    item_users: Rows,
    later: _LaterItems,
    items: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    batch: Batch,
    row: np.ndarray,
    touched: np.ndarray,
) -> None:
    """Compute each item's row of the Gram matrix, and copy its values into the submatrices of `batch` that need them.

    `row` is working memory that is reset to 0 after each item. `touched` records which of its positions to reset.
    """
    last = len(item_users.indices) - 1
    for at, item in enumerate(items):
        if item >= len(row):  # skip the padding
            continue
        count = 0
        for entry in range(np.int64(item_users.indptr[item]), np.int64(item_users.indptr[item + 1])):
            upcoming = np.int64(later.starts[min(entry + 2 * _AHEAD, last)])
            prefetch(later.items, upcoming)
            prefetch(later.items, upcoming + _CACHE_LINE)
            others, weight = later.items[later.starts[entry] : later.stops[entry]], item_users.data[entry]
            if len(later.values):
                for i, value in enumerate(later.values[later.starts[entry] : later.stops[entry]]):
                    row[others[i]] += weight * value
            else:
                for other in others:
                    row[other] += weight
            if count + len(others) <= len(touched):
                for i in range(len(others)):
                    touched[np.uint64(count + i)] = others[i]
            count += len(others)
        _copy_to_blocks(row, slots[starts[at] :], starts[at + 1] - starts[at], batch)
        if count <= min(len(touched), (len(row) - item) // _CLEARING_RATIO):
            for other in touched[:count]:
                row[other] = 0
        else:
            rest = row[item:]
            for i in range(len(rest)):
                rest[i] = 0


def _filler_from_gram(problem: Regression, n_jobs: int) -> Callable[[Batch], None]:
    """Compute the whole Gram matrix, and return a function that copies a `Batch`'s submatrices out of it."""
    gram = problem.gram(n_jobs)

    def fill(batch: Batch) -> None:
        uses = Groups.of(batch.members.ravel(), problem.item_users.shape[0] + 1)

        def task(part: slice) -> None:
            _copy_rows(gram, uses.keys[part], uses.starts[part.start :], uses.order, batch)

        blocks.run_parts(task, costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts), n_jobs)

    return fill


def _filler_from_likes(problem: Regression, n_jobs: int) -> Callable[[Batch], None]:
    """Return a function that fills a `Batch`'s submatrices by computing only the Gram matrix rows that they need."""
    size, users = problem.item_users.shape[0], problem.item_users.indices
    item_users = problem.item_users.with_data(problem.user_weights[users] * problem.item_users.data)
    indptr, order = sort_entries(users, item_users.entry_rows(), item_users.shape[::-1])
    offset_type = np.uint32 if item_users.nnz < 2**32 else np.uint64
    later = _LaterItems(
        item_users.entry_rows().view(np.uint32)[order],
        np.empty(0) if problem.item_users.value_stats.all_ones else problem.item_users.data[order],
        np.empty(item_users.nnz, offset_type),
        indptr[1:].astype(offset_type)[users],
    )
    later.starts[order] = np.arange(item_users.nnz, dtype=offset_type)
    sum_costs = costs.GRAM_TERM * np.append(row_sums(item_users.with_data(later.stops - later.starts)), 0)
    scratch = blocks.per_thread(lambda: (np.zeros(size), np.empty(size // _CLEARING_RATIO, np.uint32)))

    def fill(batch: Batch) -> None:
        uses = Groups.of(batch.members.ravel(), problem.item_users.shape[0] + 1)

        def task(part: slice) -> None:
            items, starts = uses.keys[part], uses.starts[part.start :]
            _sum_rows(item_users.arrays, later, items, starts, uses.order, batch, *scratch())

        copy_costs = costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts)
        blocks.run_parts(task, sum_costs[uses.keys] + copy_costs, n_jobs)

    return fill
