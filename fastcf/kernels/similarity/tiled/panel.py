"""The kernels of the tiled strategy. They fill a panel with a tile of candidates, and score queries against it."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.simd import CHUNK, at_least, lowest_bit, prefetch, prefetch_to_write, signed
from fastcf.kernels.similarity.formulas import COUNT, Formula, compute_scores, pack_support, pack_supports
from fastcf.kernels.similarity.job import Batch
from fastcf.kernels.similarity.tiled.lanes import LINE, Lanes, accumulate, write_lane
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.shortlist import HEADER, KEEP, SIZE, THRESHOLD

_STRIDE = 16  # column indices in a cache line
_KEYS_PER_LINE = 8  # shortlist keys in a cache line
_USUAL_NEW_KEYS, _TRIM_KEYS = 24, 256  # keys to prefetch after the end of a shortlist, and before it


class Panel(NamedTuple):
    """One thread's dense copy of a tile, which is a set of candidates that are scored together, and its working memory.

    The candidates in the tile are called its members, and each has one SIMD lane.
    """

    cells: np.ndarray
    lines: np.ndarray  # each column's line in `cells`, or 0 where the tile lacks it
    columns: np.ndarray  # the column in each line; element 0 counts them
    lists: np.ndarray  # a shortlist per member, private to the thread until the block ends
    thresholds: np.ndarray  # the score needed to enter each of those lists
    threshold_indices: np.ndarray  # a score that equals the threshold enters only with an index up to this
    as_candidate: np.ndarray  # the members' terms
    as_query: np.ndarray
    sums: np.ndarray  # the sums of one query; with several bands, those of every query in the block
    cursors: np.ndarray  # the entry where the previous band ended, for each member and then each query


class TiledQueries(NamedTuple):
    """The query rows, in the order they are scored."""

    matrix: Rows
    rows: np.ndarray
    result_rows: np.ndarray  # the row of the result that each one fills
    own_positions: np.ndarray  # where each one is among the ordered candidates, or -1
    as_query: np.ndarray
    as_candidate: np.ndarray


class Block(NamedTuple):
    """The work of one kernel call: some queries against one tile of candidates, within one range (band) of columns."""

    tile_start: int  # where the tile begins among the ordered candidates
    start: int  # the queries are start..stop
    stop: int
    mirror_from: int  # from this query on, a score also goes to the member's result
    symmetric: bool  # whether that mirrored score is the same, or must be computed
    column_start: int
    column_stop: int
    last_band: bool


class Results(NamedTuple):
    """Where scores go: shortlists, or else a dense array."""

    lists: np.ndarray
    member_lists: np.ndarray
    dense: np.ndarray


@inlined
def _entries_in_band(matrix: Rows, row: int, block: Block, cursors: np.ndarray, at: int) -> tuple[int, int]:
    """Return the (start, stop) of a row's entries in this block's columns, and save the stop in cursors[at]."""
    start = signed(matrix.indptr[row]) if block.column_start == 0 else cursors[at]
    end = signed(matrix.indptr[row + 1])
    if block.last_band:
        return start, end
    stop = start
    while stop + _STRIDE < end and matrix.indices[np.uint64(stop + _STRIDE)] < block.column_stop:
        stop += _STRIDE
    stop += first_from(matrix.indices[stop : min(stop + _STRIDE, end)], block.column_stop)
    cursors[at] = stop
    return start, stop


@kernel
def fill_panel(lanes: Lanes, matrix: Rows, members: np.ndarray, block: Block, panel: Panel) -> None:
    """Overwrite `panel` with a dense copy of the candidate rows `members`, limited to the columns of `block`."""
    cells, lines, columns = panel.cells, panel.lines, panel.columns
    for line in range(1, columns[0] + 1):
        lines[columns[line]] = 0
    used = 0
    for lane, row in enumerate(members):
        start, stop = _entries_in_band(matrix, row, block, panel.cursors, lane)
        for entry in range(np.uint64(start), np.uint64(stop)):
            column = matrix.indices[entry]
            if not lines[column]:
                used += 1
                lines[column], columns[used] = used, column
                for byte in range(LINE):
                    cells[np.uint64(used * LINE + byte)] = 0
            write_lane(lanes, cells, lines[column], lane, matrix.data[entry])
    columns[0] = used


@inlined
def _prefetch_next(queries: TiledQueries, i: int, last: int, lists: np.ndarray, last_accepted: bool) -> None:
    """Prefetch the next queries and their shortlists. They are scattered in memory, or in another core's cache."""
    soon = queries.matrix.indptr[queries.rows[min(i + 1, last)]]
    prefetch(queries.matrix.indices, soon)
    prefetch(queries.matrix.data, soon)
    if len(lists) and not last_accepted:  # a list that is only read can stay in the caches of several cores
        prefetch(lists[queries.result_rows[min(i + 3, last)]], THRESHOLD)
    elif len(lists):
        prefetch_to_write(lists[queries.result_rows[min(i + 3, last)]], SIZE)
        shortlist = lists[queries.result_rows[min(i + 1, last)]]
        end = HEADER + shortlist[SIZE]
        will_trim = end + _USUAL_NEW_KEYS > len(shortlist)  # trimming reads the older keys too
        first = max(end - _TRIM_KEYS, HEADER) if will_trim else end
        for at in range(first, end + _USUAL_NEW_KEYS, _KEYS_PER_LINE):
            prefetch_to_write(shortlist, at)


@inlined
def _copy_threshold(panel: Panel, lane: int) -> None:
    threshold = panel.lists[lane, THRESHOLD]
    panel.thresholds[lane], panel.threshold_indices[lane] = short.score_of(threshold), short.index_of(threshold)


@inlined
def _offer_to_members(
    formula: Formula, row: int, scores: np.ndarray, sums: np.ndarray, width: int, panel: Panel
) -> None:
    """Offer the query `row` as a neighbour to the top-k list of each candidate in `panel`, with these `scores`."""
    for base in range(0, width, CHUNK):
        mask = at_least(scores, base, panel.thresholds) & short.first_bits(width - base)
        if mask:
            ties = at_least(panel.thresholds, base, scores)
            mask &= ~ties | at_least(panel.threshold_indices, base, row << formula.support_bits)
        while mask:
            lane = np.uint32(base + lowest_bit(mask))
            mask &= mask - 1
            index = pack_support(row, sums[COUNT, lane], formula) if formula.support_bits else np.uint32(row)
            short.push(panel.lists[lane], short.key_of(scores[lane], index))
            _copy_threshold(panel, lane)


@helper
def _merge_into(private: np.ndarray, shared: np.ndarray) -> None:
    short.lock(shared)
    for key in private[HEADER : HEADER + private[SIZE]]:
        short.push(shared, key)
    shared[THRESHOLD] = min(shared[THRESHOLD], private[THRESHOLD])
    short.unlock(shared)


@kernel
def score_block(
    formula: Formula,
    lanes: Lanes,
    queries: TiledQueries,
    block: Block,
    members: np.ndarray,
    panel: Panel,
    batch: Batch,
    results: Results,
) -> None:
    """Add the columns of `block` to the running sums of its queries with the candidate rows `members`.

    If these are the last columns, also compute the scores and write them to `results`.
    """
    lists, member_lists, dense = results.lists, results.member_lists, results.dense
    scores, width = batch.scores, len(members)
    listing = len(lists) > 0
    banded = block.column_start > 0 or not block.last_band
    mirrored = listing and block.last_band and block.mirror_from < block.stop
    # Members collect their scores in private lists, to avoid taking a lock for every score.
    for lane in range(width if mirrored else 0):
        private, shared = panel.lists[lane], member_lists[members[lane]]
        private[SIZE], private[THRESHOLD], private[KEEP] = 0, shared[THRESHOLD], shared[KEEP]
        _copy_threshold(panel, lane)
    last_accepted = False
    for i in range(block.start, block.stop):
        row, result_row = queries.rows[i], queries.result_rows[i]
        _prefetch_next(queries, i, block.stop - 1, lists, last_accepted)
        sums = panel.sums[(i - block.start) * lanes.sums * banded :]
        start, stop = _entries_in_band(queries.matrix, row, block, panel.cursors, width + i - block.start)
        first_band = block.column_start == 0
        accumulate(lanes, queries.matrix, start, stop, panel.lines, panel.cells, width, sums, first_band)
        if not block.last_band:
            continue
        compute_scores(formula, sums, queries.as_query[row], panel.as_candidate[:width], scores)
        if listing:
            own_lane = queries.own_positions[i] - block.tile_start
            if 0 <= own_lane < width:  # a row is never its own neighbour
                scores[own_lane] = np.nan
            if formula.support_bits:
                pack_supports(formula, sums, members, batch.indices)
            indices = batch.indices if formula.support_bits else members
            last_accepted = short.offer(lists[result_row], scores, indices, width, True)
        else:
            out = dense[result_row, block.tile_start : block.tile_start + width]
            for lane in range(width):
                out[lane] = 0 if np.isnan(scores[lane]) else scores[lane]
        if i < block.mirror_from:
            continue
        if not block.symmetric:
            compute_scores(formula, sums, queries.as_candidate[row], panel.as_query[:width], scores)
        if listing:
            _offer_to_members(formula, row, scores, sums, width, panel)
        else:
            for lane in range(width):
                dense[members[lane], row] = 0 if np.isnan(scores[lane]) else scores[lane]
    for lane in range(width if mirrored else 0):
        _merge_into(panel.lists[lane], member_lists[members[lane]])


@kernel
def start_all(lists: np.ndarray, k: int, above: float) -> None:
    for row in range(len(lists)):
        short.start(lists[row], k, above)


@kernel
def drain_all(lists: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(lists)):
        short.drain(lists[row], indices[row], scores[row])
