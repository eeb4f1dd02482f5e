"""The kernels of the tiled strategy: filling a panel with a tile of candidates, and scoring query rows against it."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.simd import CHUNK, at_least, lowest_bit, prefetch, prefetch_to_write, signed
from fastcf.kernels.similarity.formulas import COUNT, Formula, finish, tag_for, tags_for
from fastcf.kernels.similarity.job import Batch
from fastcf.kernels.similarity.tiled.lanes import LINE, Lanes, accumulate, put
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.shortlist import HEADER, KEEP, SIZE, THRESHOLD


class Panel(NamedTuple):
    """One thread's current tile. Its members are the candidate rows in it, one to a lane."""

    cells: np.ndarray
    lines: np.ndarray  # each column's line in `cells`, or 0 where the tile lacks it
    columns: np.ndarray  # the column in each line; element 0 counts them
    lists: np.ndarray  # a shortlist per member, private to the thread until the block ends
    thresholds: np.ndarray  # the score that each of them demands
    threshold_tags: np.ndarray  # and the tag, of a score that only equals it
    as_candidate: np.ndarray  # the members' terms
    as_query: np.ndarray
    sums: np.ndarray  # of one query, or of each in the block while they go band by band
    cursors: np.ndarray  # how far the members, then the queries, got in the last band


class Queries(NamedTuple):
    """The query rows, in the order they are scored."""

    matrix: Rows
    rows: np.ndarray
    places: np.ndarray  # the row of the result that each one fills
    own_positions: np.ndarray  # where each one is among the ordered candidates, or -1
    as_query: np.ndarray
    as_candidate: np.ndarray


class Block(NamedTuple):
    """One kernel call's work: some queries against one tile, within one band of columns."""

    tile_start: int  # where the tile begins among the ordered candidates
    start: int  # the queries are start..stop
    stop: int
    mirror_from: int  # from this query on, a score also goes to the member's result
    symmetric: bool  # and is the same score
    column_start: int
    column_stop: int
    last_band: bool


class Results(NamedTuple):
    """Where scores go: shortlists, or else a dense array."""

    lists: np.ndarray
    member_lists: np.ndarray
    dense: np.ndarray


@inlined
def _band(matrix: Rows, row: int, block: Block, cursors: np.ndarray, at: int) -> tuple[int, int]:
    """The (start, stop) of a row's entries in this block's columns. Its cursor remembers the stop."""
    start = signed(matrix.indptr[row]) if block.column_start == 0 else cursors[at]
    end = signed(matrix.indptr[row + 1])
    if block.last_band:
        return start, end
    stop = start
    while stop + 16 < end and matrix.indices[np.uint64(stop + 16)] < block.column_stop:  # a cache line at a time
        stop += 16
    stop += first_from(matrix.indices[stop : min(stop + 16, end)], block.column_stop)
    cursors[at] = stop
    return start, stop


@kernel
def fill(lanes: Lanes, matrix: Rows, members: np.ndarray, block: Block, panel: Panel) -> None:
    """Replace what the panel holds with the members' entries in this block's columns."""
    cells, lines, columns = panel.cells, panel.lines, panel.columns
    for line in range(1, columns[0] + 1):
        lines[columns[line]] = 0
    used = 0
    for lane, row in enumerate(members):
        start, stop = _band(matrix, row, block, panel.cursors, lane)
        for entry in range(np.uint64(start), np.uint64(stop)):
            column = matrix.indices[entry]
            if not lines[column]:
                used += 1
                lines[column], columns[used] = used, column
                for byte in range(LINE):
                    cells[np.uint64(used * LINE + byte)] = 0
            put(lanes, cells, lines[column], lane, matrix.data[entry])
    columns[0] = used


@inlined
def _fetch_ahead(queries: Queries, i: int, last: int, lists: np.ndarray, busy: bool) -> None:
    """Queries come in no order of memory, and another core may have had their shortlists last."""
    soon = queries.matrix.indptr[queries.rows[min(i + 1, last)]]
    prefetch(queries.matrix.indices, soon)
    prefetch(queries.matrix.data, soon)
    if len(lists) and not busy:  # lists that take nothing new can stay in both cores' caches
        prefetch(lists[queries.places[min(i + 3, last)]], THRESHOLD)
    elif len(lists):
        prefetch_to_write(lists[queries.places[min(i + 3, last)]], SIZE)
        shortlist = lists[queries.places[min(i + 1, last)]]
        end = HEADER + shortlist[SIZE]
        first = max(end - 256, HEADER) if end + 24 > len(shortlist) else end  # one about to be trimmed is read whole
        for at in range(first, end + 24, 8):
            prefetch_to_write(shortlist, at)


@inlined
def _note_threshold(panel: Panel, lane: int) -> None:
    threshold = panel.lists[lane, THRESHOLD]
    panel.thresholds[lane], panel.threshold_tags[lane] = short.score_of(threshold), short.tag_of(threshold)


@inlined
def _offer_to_members(
    formula: Formula, row: int, scores: np.ndarray, sums: np.ndarray, width: int, panel: Panel
) -> None:
    """Offer the query `row` to every member of the tile."""
    for base in range(0, width, CHUNK):
        mask = at_least(scores, base, panel.thresholds) & short.first_bits(width - base)
        if mask:
            ties = at_least(panel.thresholds, base, scores)
            mask &= ~ties | at_least(panel.threshold_tags, base, row << formula.support_bits)
        while mask:
            lane = np.uint32(base + lowest_bit(mask))
            mask &= mask - 1
            tag = tag_for(row, sums[COUNT, lane], formula) if formula.support_bits else np.uint32(row)
            short.push(panel.lists[lane], short.key_of(scores[lane], tag))
            _note_threshold(panel, lane)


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
    queries: Queries,
    block: Block,
    members: np.ndarray,
    panel: Panel,
    batch: Batch,
    results: Results,
) -> None:
    """Add up one block. In the last band of columns, also finish the scores and deliver them."""
    lists, member_lists, dense = results.lists, results.member_lists, results.dense
    scores, width = batch.scores, len(members)
    listing = len(lists) > 0
    banded = block.column_start > 0 or not block.last_band
    mirrored = listing and block.last_band and block.mirror_from < block.stop
    # Members collect in private lists, which spares a lock for every score.
    for lane in range(width if mirrored else 0):
        private, shared = panel.lists[lane], member_lists[members[lane]]
        private[SIZE], private[THRESHOLD], private[KEEP] = 0, shared[THRESHOLD], shared[KEEP]
        _note_threshold(panel, lane)
    busy = False
    for i in range(block.start, block.stop):
        row, place = queries.rows[i], queries.places[i]
        _fetch_ahead(queries, i, block.stop - 1, lists, busy)
        sums = panel.sums[(i - block.start) * lanes.sums * banded :]
        start, stop = _band(queries.matrix, row, block, panel.cursors, width + i - block.start)
        first_band = block.column_start == 0
        accumulate(lanes, queries.matrix, start, stop, panel.lines, panel.cells, width, sums, first_band)
        if not block.last_band:
            continue
        finish(formula, sums, queries.as_query[row], panel.as_candidate[:width], scores)
        if listing:
            own_lane = queries.own_positions[i] - block.tile_start
            if 0 <= own_lane < width:  # a row is never its own neighbour
                scores[own_lane] = np.nan
            if formula.support_bits:
                tags_for(formula, sums, members, batch.tags)
            tags = batch.tags if formula.support_bits else members
            busy = short.offer(lists[place], scores, tags, width, True)
        else:
            out = dense[place, block.tile_start : block.tile_start + width]
            for lane in range(width):
                out[lane] = 0 if np.isnan(scores[lane]) else scores[lane]
        if i < block.mirror_from:
            continue
        if not block.symmetric:
            finish(formula, sums, queries.as_candidate[row], panel.as_query[:width], scores)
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
def drain_all(lists: np.ndarray, tags: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(lists)):
        short.drain(lists[row], tags[row], scores[row])
