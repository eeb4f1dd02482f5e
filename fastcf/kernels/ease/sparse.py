"""EASE over each item's neighbours alone, in memory that follows items x k.

An item's regression needs the block of G among its neighbours and itself. G is too large to keep, so a batch of
blocks is filled a row of G at a time, and each row serves every block that has its item. Items are numbered from
rare to popular and only the upper triangle is filled, so the rows that most blocks need are the shortest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.ease.regression import Regression
from fastcf.kernels.ease.ridge import Batch, line_start, new_scratch, solve_blocks
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import prefetch, prefetch_to_write
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import Groups, offsets_of, sort_entries
from fastcf.kernels.sparse.sums import row_sums
from fastcf.runtime import blocks, memory, progress

BATCH_BYTES = 192 << 20  # of blocks, and more for a larger model, since every batch sums its rows of G anew
WHOLE_GRAM_ITEMS = 6000  # up to here, the similarity engine gives all of G sooner
_WHOLE_GRAM_OVERLAP = 16  # if two items share this many users on average; with fewer, summing the likes is quicker
_CACHED_BATCH_BYTES = 16 << 20  # with all of G at hand, a batch may as well stay in the cache
_BYTES_PER_MEMBER = 32  # of a batch's other arrays, padding included
_TELLING_NEIGHBORS = 32
_AHEAD = 4  # steps between asking for cache lines and using them


class Tails(NamedTuple):
    """For each entry of items x users: that user's items from this one on are `items[starts[entry] : stops[entry]]`."""

    items: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def sparse_weights(problem: Regression, targets: np.ndarray, neighbors: np.ndarray, n_jobs: int) -> np.ndarray:
    """For each of the items `targets`, the float32 weight that leads to it from each of its `neighbors` (-1: none)."""
    is_used = np.zeros(len(problem.penalties) + 1, bool)  # for a few targets, much of G is never needed
    is_used[targets] = is_used[neighbors] = True
    used = np.flatnonzero(is_used[:-1])
    size, width = len(used), neighbors.shape[1] + 1
    by_rank = used[np.argsort(problem.fans.row_counts[used], kind="stable")]
    rank_of = np.full(len(is_used), size, np.uint32)  # the padding, -1, finds the last place and sorts last
    rank_of[by_rank] = np.arange(size)

    # Items with the same most popular neighbour share many others, and so many rows of G.
    order = np.argsort(_most_popular(neighbors, rank_of), kind="stable")
    sizes = 1 + np.count_nonzero(neighbors >= 0, axis=1)[order]
    cells = sizes * (sizes + 1) // 2
    shared_likes = np.square(problem.fans.column_counts, dtype=float).sum()
    has_gram = size <= WHOLE_GRAM_ITEMS and 8 * len(targets) > size and shared_likes > _WHOLE_GRAM_OVERLAP * size**2
    fill = (_from_gram if has_gram else _from_likes)(problem.among(by_rank), n_jobs)

    batch_bytes = _CACHED_BATCH_BYTES if has_gram else max(BATCH_BYTES, 3 * neighbors.size)
    spans = blocks.cut_every(np.cumsum(4 * cells + _BYTES_PER_MEMBER * width), batch_bytes) if len(targets) else []
    most_cells = max((int(cells[start:stop].sum()) for start, stop in spans), default=0)
    needed = 4 * (most_cells + neighbors.size + width**2 * blocks.thread_count(n_jobs))
    memory.require(needed, f"EASE with k = {width - 1:,}", "lower k")
    triangles, weights = np.empty(most_cells, np.float32), np.empty(neighbors.shape, np.float32)
    penalties = problem.penalties[by_rank].astype(np.float32)
    scratch = blocks.per_thread(lambda: new_scratch(width))

    for start, stop in spans:
        chosen = order[start:stop]
        own, others = rank_of[targets[chosen]], rank_of[neighbors[chosen]]
        members = np.sort(np.column_stack([others, own]), axis=1)
        batch = Batch(members, sizes[start:stop], offsets_of(cells[start:stop]), triangles)
        fill(batch)
        weights[chosen] = _solved(batch, own, others, penalties, scratch, n_jobs)
        progress.report("Learning", stop, len(targets))
    return weights


def _most_popular(neighbors: np.ndarray, rank_of: np.ndarray) -> np.ndarray:
    """The highest rank in each list. The first few neighbours tell enough, and cost no copy of them all."""
    first = neighbors[:, :_TELLING_NEIGHBORS]
    return np.where(first >= 0, rank_of[first], 0).max(axis=1, initial=0)


def _solved(
    batch: Batch, own: np.ndarray, others: np.ndarray, penalties: np.ndarray, scratch: Callable, n_jobs: int
) -> np.ndarray:
    weights = np.empty(others.shape, np.float32)

    def task(part: slice) -> None:
        solve_blocks(batch, part.start, part.stop, own, others, penalties, scratch(), weights)

    blocks.run_parts(task, costs.RIDGE_CELL * batch.sizes**2, n_jobs)
    return weights


@inlined
def _fetch(batch: Batch, place: int) -> None:
    """Ask for the cache lines that `_hand_out` will write for one place."""
    width = np.uint32(batch.members.shape[1])
    block, line = np.int64(np.uint32(place) // width), np.int64(np.uint32(place) % width)
    first = batch.offsets[block] + line_start(line, batch.sizes[block])
    for offset in range(0, batch.sizes[block] - line + 15, 16):
        prefetch_to_write(batch.triangles, first + offset)
        prefetch(batch.members, np.int64(place) + offset)


@inlined
def _hand_out(row: np.ndarray, places: np.ndarray, count: int, batch: Batch) -> None:
    """Copy from an item's row of G into each block that has the item: at the first `count` flat `places` of members."""
    width = np.uint32(batch.members.shape[1])
    for at in range(count):
        _fetch(batch, places[min(at + _AHEAD, len(places) - 1)])
        block, line = np.int64(np.uint32(places[at]) // width), np.int64(np.uint32(places[at]) % width)
        members = batch.members[block, line : batch.sizes[block]]
        cells = batch.triangles[batch.offsets[block] + line_start(line, batch.sizes[block]) :]
        for i in range(len(members)):
            cells[i] = row[members[i]]


@kernel
def _copy_rows(gram: np.ndarray, items: np.ndarray, starts: np.ndarray, places: np.ndarray, batch: Batch) -> None:
    for at, item in enumerate(items):
        if item < len(gram):
            _hand_out(gram[item], places[starts[at] :], starts[at + 1] - starts[at], batch)


@kernel
def _sum_rows(
    fans: Rows,
    tails: Tails,
    items: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    batch: Batch,
    row: np.ndarray,
    touched: np.ndarray,
) -> None:
    last = len(fans.indices) - 1
    for at, item in enumerate(items):
        if item >= len(row):
            continue
        count = 0
        for entry in range(np.int64(fans.indptr[item]), np.int64(fans.indptr[item + 1])):
            soon = np.int64(tails.starts[min(entry + 2 * _AHEAD, last)])
            prefetch(tails.items, soon)
            prefetch(tails.items, soon + 16)
            others, weight = tails.items[tails.starts[entry] : tails.stops[entry]], fans.data[entry]
            for other in others:
                row[other] += weight
            if count + len(others) <= len(touched):
                for i in range(len(others)):
                    touched[np.uint64(count + i)] = others[i]
            count += len(others)
        _hand_out(row, places[starts[at] :], starts[at + 1] - starts[at], batch)
        if count <= min(len(touched), (len(row) - item) // 8):
            for other in touched[:count]:
                row[other] = 0
        else:
            rest = row[item:]
            for i in range(len(rest)):
                rest[i] = 0


def _from_gram(problem: Regression, n_jobs: int) -> Callable[[Batch], None]:
    gram = problem.gram(n_jobs)

    def fill(batch: Batch) -> None:
        uses = Groups.of(batch.members.ravel(), problem.fans.shape[0] + 1)

        def task(part: slice) -> None:
            _copy_rows(gram, uses.keys[part], uses.starts[part.start :], uses.order, batch)

        blocks.run_parts(task, costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts), n_jobs)

    return fill


def _from_likes(problem: Regression, n_jobs: int) -> Callable[[Batch], None]:
    size, users = problem.fans.shape[0], problem.fans.indices
    fans = problem.fans.with_data(problem.user_weights[users])
    indptr, order = sort_entries(users, fans.entry_rows(), fans.shape[::-1])
    offset_type = np.uint32 if fans.nnz < 2**32 else np.uint64
    tails = Tails(
        fans.entry_rows().view(np.uint32)[order], np.empty(fans.nnz, offset_type), indptr[1:].astype(offset_type)[users]
    )
    tails.starts[order] = np.arange(fans.nnz, dtype=offset_type)
    summing = costs.GRAM_TERM * np.append(row_sums(fans.with_data(tails.stops - tails.starts)), 0)
    scratch = blocks.per_thread(lambda: (np.zeros(size), np.empty(size // 8, np.uint32)))

    def fill(batch: Batch) -> None:
        uses = Groups.of(batch.members.ravel(), problem.fans.shape[0] + 1)

        def task(part: slice) -> None:
            items, starts = uses.keys[part], uses.starts[part.start :]
            _sum_rows(fans.arrays, tails, items, starts, uses.order, batch, *scratch())

        copying = costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts)
        blocks.run_parts(task, summing[uses.keys] + copying, n_jobs)

    return fill
