"""EASE over each item's neighbours alone, in memory that follows items x k.

An item's regression needs the block of G among its neighbours and itself. G is too large to keep, so a batch of
blocks is filled a row of G at a time, and each row serves every block that has its item. Items are numbered from
rare to popular and only the upper triangle is filled, so the rows that most blocks need are the shortest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.ease.problem import Regression
from fastcf.kernels.ease.ridge import line_start, new_scratch, solve_blocks
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import prefetch, prefetch_to_write
from fastcf.kernels.sparse.csr import Rows, frozen
from fastcf.kernels.sparse.sorting import Groups
from fastcf.runtime import blocks, memory, progress

BATCH_BYTES = 256 << 20  # of blocks; every batch sums its rows of G anew
WHOLE_GRAM_ITEMS = 6000  # up to here, the similarity engine gives all of G sooner
_CACHED_BATCH_BYTES = 16 << 20  # with all of G at hand, a batch may as well stay in the cache
_AHEAD = 4  # places between asking for cache lines and using them


class Batch(NamedTuple):
    """The blocks of some items."""

    members: np.ndarray  # a row for each block: its items, rising, then padding
    sizes: np.ndarray  # how many of each row are items
    triangles: np.ndarray  # a row for each block: its upper triangle, row by row


def sparse_weights(problem: Regression, targets: np.ndarray, neighbors: np.ndarray, n_jobs: int) -> np.ndarray:
    """For each of the items `targets`, the float32 weight that leads to it from each of its `neighbors` (-1: none)."""
    size, width = len(problem.penalties), neighbors.shape[1] + 1
    by_rank = np.argsort(problem.fans.row_counts, kind="stable")
    rank_of = np.full(size + 1, size, np.uint32)  # the padding, -1, finds the last place and sorts last
    rank_of[by_rank] = np.arange(size)
    ranked = Regression(problem.fans.take(by_rank), problem.user_weights, problem.penalties[by_rank])
    has_gram = size <= WHOLE_GRAM_ITEMS and 8 * len(targets) > size
    fill = _from_gram(ranked, n_jobs) if has_gram else _from_likes(ranked, n_jobs)

    cells = width * (width + 1) // 2
    step = min(max((_CACHED_BATCH_BYTES if has_gram else BATCH_BYTES) // (4 * cells), 1), len(targets))
    needed = 4 * step * cells + 4 * neighbors.size + 4 * width**2 * blocks.thread_count(n_jobs)
    memory.require(needed, f"EASE with k = {width - 1:,}", "lower k")
    triangles = np.empty((step, cells), np.float32)
    weights = np.empty(neighbors.shape, np.float32)
    penalties = ranked.penalties.astype(np.float32)
    scratch = blocks.per_thread(lambda: new_scratch(width))

    # Items with the same most popular neighbour share many others, and so many rows of G.
    order = np.argsort(np.append(rank_of[:-1], 0)[neighbors].max(axis=1, initial=0), kind="stable")
    for start in range(0, len(targets), max(step, 1)):
        chosen = order[start : start + step]
        own, others = rank_of[targets[chosen]], rank_of[neighbors[chosen]]
        members = np.sort(np.column_stack([others, own]), axis=1)
        batch = Batch(members, np.count_nonzero(members < size, axis=1), triangles[: len(chosen)])
        fill(batch, Groups.of(members.ravel(), size + 1))
        weights[chosen] = _solved(batch, own, others, penalties, scratch, n_jobs)
        progress.report("Learning", start + len(chosen), len(targets))
    return weights


def _solved(
    batch: Batch, own: np.ndarray, others: np.ndarray, penalties: np.ndarray, scratch: Callable, n_jobs: int
) -> np.ndarray:
    weights = np.empty(others.shape, np.float32)

    def task(part: slice) -> None:
        members, sizes, triangles = (array[part] for array in batch)
        solve_blocks(members, sizes, triangles, own[part], others[part], penalties, scratch(), weights[part])

    blocks.run_parts(task, costs.RIDGE_CELL * batch.sizes**2, n_jobs)
    return weights


@inlined
def _fetch(batch: Batch, place: int) -> None:
    """Ask for the cache lines that `_hand_out` will write for one place."""
    width = np.uint32(batch.members.shape[1])
    block, line = np.int64(np.uint32(place) // width), np.int64(np.uint32(place) % width)
    first = block * batch.triangles.shape[1] + line_start(line, np.int64(width))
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
        cells = batch.triangles[block, line_start(line, np.int64(width)) :]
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
    likes: Rows,
    user_weights: np.ndarray,
    items: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    batch: Batch,
    row: np.ndarray,
) -> None:
    one = np.uint64(1)
    for at, item in enumerate(items):
        if item >= len(row):
            continue
        users, added = fans.indices[fans.indptr[item] : fans.indptr[item + 1]], np.uint64(0)
        for user in users:  # from a user's most popular item back to this one
            entry = end = likes.indptr[user + 1]
            weight = user_weights[user]
            while True:
                entry -= one
                other = likes.indices[entry]
                row[other] += weight
                if other == item:
                    break
            added += end - entry
        _hand_out(row, places[starts[at] :], starts[at + 1] - starts[at], batch)
        if 8 * np.int64(added) > len(row) - item:
            rest = row[item:]
            for i in range(len(rest)):
                rest[i] = 0
        else:
            for user in users:
                entry = likes.indptr[user + 1]
                while True:
                    entry -= one
                    other = likes.indices[entry]
                    row[other] = 0
                    if other == item:
                        break


def _from_gram(problem: Regression, n_jobs: int) -> Callable[[Batch, Groups], None]:
    gram = problem.gram(n_jobs)

    def fill(batch: Batch, uses: Groups) -> None:
        def task(part: slice) -> None:
            _copy_rows(gram, uses.keys[part], uses.starts[part.start :], uses.order, batch)

        blocks.run_parts(task, costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts), n_jobs)

    return fill


def _from_likes(problem: Regression, n_jobs: int) -> Callable[[Batch, Groups], None]:
    fans, likes = problem.fans, problem.fans.transpose(n_jobs)
    further = likes.spread(likes.indptr[1:]) - np.arange(likes.nnz)  # each entry's distance from its row's end
    summing = costs.GRAM_TERM * np.bincount(likes.indices, further, fans.shape[0] + 1)
    row = blocks.per_thread(lambda: np.zeros(fans.shape[0]))
    user_weights = frozen(problem.user_weights, np.float64)

    def fill(batch: Batch, uses: Groups) -> None:
        def task(part: slice) -> None:
            items, starts = uses.keys[part], uses.starts[part.start :]
            _sum_rows(fans.arrays, likes.arrays, user_weights, items, starts, uses.order, batch, row())

        copying = costs.BLOCK_CELL * batch.members.shape[1] * np.diff(uses.starts)
        blocks.run_parts(task, summing[uses.keys] + copying, n_jobs)

    return fill
