"""The kernels of the tiled way: filling a panel with a tile of candidates, and walking rows over it."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.simd import CHUNK, at_least, lowest_bit, prefetch, prefetch_to_write, signed
from fastcf.kernels.similarity.finish import COUNT, Formula, finish, tag_for, tags_for
from fastcf.kernels.similarity.job import Batch
from fastcf.kernels.similarity.lanes import LINE, Lanes, accumulate, put
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.shortlist import BAR, HEADER, KEEP, SIZE


class Panel(NamedTuple):
    """One thread's current tile."""

    cells: np.ndarray
    lines: np.ndarray  # each column's line in `cells`, or 0 where the tile lacks it
    columns: np.ndarray  # the column in each line; element 0 counts them
    lists: np.ndarray  # a shortlist per member, private to the thread until the block ends
    floors: np.ndarray  # the score that each of them demands
    floor_tags: np.ndarray  # and the tag, of a score that only equals it
    as_candidate: np.ndarray  # the members' terms
    as_query: np.ndarray
    sums: np.ndarray  # of one walker, or of each in the block while they go band by band
    cursors: np.ndarray  # how far the members, then the walkers, got in the last band


class Walkers(NamedTuple):
    matrix: Rows
    rows: np.ndarray
    places: np.ndarray  # the row of the result that each one fills
    own: np.ndarray  # where each one is among the ordered candidates, or -1
    as_query: np.ndarray
    as_candidate: np.ndarray


class Pass(NamedTuple):
    """Walkers start..stop over the tile that begins at candidate `first`, in the band of columns low..high."""

    first: int
    start: int
    stop: int
    mirror: int  # from this walker on, a score also goes to the member's result
    symmetric: bool  # and is the same score
    low: int
    high: int
    final: bool  # the last band


class Results(NamedTuple):
    """Where scores go: shortlists, or else a dense array."""

    lists: np.ndarray
    member_lists: np.ndarray
    dense: np.ndarray


@inlined
def _band(matrix: Rows, row: int, step: Pass, cursors: np.ndarray, at: int) -> tuple[int, int]:
    """The (start, stop) of a row's entries in this pass's columns. Its cursor remembers the stop."""
    start, end = (signed(matrix.indptr[row]) if step.low == 0 else cursors[at], signed(matrix.indptr[row + 1]))
    if step.final:
        return start, end
    stop = start
    while stop + 16 < end and matrix.indices[np.uint64(stop + 16)] < step.high:  # a cache line at a time
        stop += 16
    cursors[at] = stop = stop + first_from(matrix.indices[stop : min(stop + 16, end)], step.high)
    return start, stop


@kernel
def fill(lanes: Lanes, matrix: Rows, members: np.ndarray, step: Pass, panel: Panel) -> None:
    cells, lines, columns = panel.cells, panel.lines, panel.columns
    for line in range(1, columns[0] + 1):
        lines[columns[line]] = 0
    used = 0
    for lane, row in enumerate(members):
        start, stop = _band(matrix, row, step, panel.cursors, lane)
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
def _fetch_ahead(walkers: Walkers, i: int, last: int, lists: np.ndarray, busy: bool) -> None:
    """Walkers come in no order of memory, and another core may have had their shortlists last."""
    soon = walkers.matrix.indptr[walkers.rows[min(i + 1, last)]]
    prefetch(walkers.matrix.indices, soon)
    prefetch(walkers.matrix.data, soon)
    if len(lists) and not busy:  # lists that take nothing new can stay in both cores' caches
        prefetch(lists[walkers.places[min(i + 3, last)]], BAR)
    elif len(lists):
        prefetch_to_write(lists[walkers.places[min(i + 3, last)]], SIZE)
        shortlist = lists[walkers.places[min(i + 1, last)]]
        end = HEADER + shortlist[SIZE]
        first = max(end - 256, HEADER) if end + 24 > len(shortlist) else end  # one about to be trimmed is read whole
        for at in range(first, end + 24, 8):
            prefetch_to_write(shortlist, at)


@inlined
def _note_bar(panel: Panel, lane: int) -> None:
    bar = panel.lists[lane, BAR]
    panel.floors[lane], panel.floor_tags[lane] = short.score_of(bar), short.tag_of(bar)


@helper
def _offer_to_members(
    formula: Formula, row: int, scores: np.ndarray, sums: np.ndarray, width: int, panel: Panel
) -> None:
    """Offer the walker `row` to every member of the tile."""
    for base in range(0, width, CHUNK):
        mask = at_least(scores, base, panel.floors) & short.first_bits(width - base)
        if mask:
            ties = at_least(panel.floors, base, scores)
            mask &= ~ties | at_least(panel.floor_tags, base, row << formula.support_bits)
        while mask:
            lane = np.uint32(base + lowest_bit(mask))
            mask &= mask - 1
            tag = tag_for(row, sums[COUNT, lane], formula) if formula.support_bits else np.uint32(row)
            short.push(panel.lists[lane], short.key_of(scores[lane], tag))
            _note_bar(panel, lane)


@helper
def _hand_over(private: np.ndarray, shared: np.ndarray) -> None:
    short.lock(shared)
    for key in private[HEADER : HEADER + private[SIZE]]:
        short.push(shared, key)
    shared[BAR] = min(shared[BAR], private[BAR])
    short.unlock(shared)


@kernel
def walk(
    formula: Formula,
    lanes: Lanes,
    walkers: Walkers,
    step: Pass,
    members: np.ndarray,
    panel: Panel,
    batch: Batch,
    results: Results,
) -> None:
    """Add up one pass. In the last band of columns, also finish the scores and deliver them."""
    (lists, member_lists, dense), scores, width = results, batch.scores, len(members)
    listing, banded = len(lists) > 0, step.low > 0 or not step.final
    mirrored = listing and step.final and step.mirror < step.stop
    for lane in range(width if mirrored else 0):
        private, shared = panel.lists[lane], member_lists[members[lane]]
        private[SIZE], private[BAR], private[KEEP] = 0, shared[BAR], shared[KEEP]
        _note_bar(panel, lane)
    busy = False
    for i in range(step.start, step.stop):
        row, place = walkers.rows[i], walkers.places[i]
        _fetch_ahead(walkers, i, step.stop - 1, lists, busy)
        sums = panel.sums[(i - step.start) * lanes.sums * banded :]
        start, stop = _band(walkers.matrix, row, step, panel.cursors, width + i - step.start)
        accumulate(lanes, walkers.matrix, start, stop, panel.lines, panel.cells, width, sums, step.low == 0)
        if not step.final:
            continue
        finish(formula, sums, walkers.as_query[row], panel.as_candidate[:width], scores)
        if listing:
            if 0 <= walkers.own[i] - step.first < width:
                scores[walkers.own[i] - step.first] = np.nan
            if formula.support_bits:
                tags_for(formula, sums, members, batch.tags)
            tags = batch.tags if formula.support_bits else members
            busy = short.offer(lists[place], scores, tags, width, True)
        else:
            out = dense[place, step.first : step.first + width]
            for lane in range(width):
                out[lane] = 0 if np.isnan(scores[lane]) else scores[lane]
        if i < step.mirror:
            continue
        if not step.symmetric:
            finish(formula, sums, walkers.as_candidate[row], panel.as_query[:width], scores)
        if listing:
            _offer_to_members(formula, row, scores, sums, width, panel)
        else:
            for lane in range(width):
                dense[members[lane], row] = 0 if np.isnan(scores[lane]) else scores[lane]
    for lane in range(width if mirrored else 0):
        _hand_over(panel.lists[lane], member_lists[members[lane]])


@kernel
def start_all(lists: np.ndarray, k: int, above: float) -> None:
    for row in range(len(lists)):
        short.start(lists[row], k, above)


@kernel
def drain_all(lists: np.ndarray, tags: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(lists)):
        short.drain(lists[row], tags[row], scores[row])
