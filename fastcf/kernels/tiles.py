"""The tiled way, for data whose rows overlap a lot.

Candidates are cut into tiles, and each tile is spread into a dense panel that stays in cache.
Query rows then walk their entries over it, scoring the whole tile at once (see `lanes`).

When all pairs are wanted, each is summed once and offered to both rows. Tiles then go from the
longest rows to the shortest, and only later rows walk a tile: a pair costs the shorter row's length.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcf.kernels import blocks
from fastcf.kernels import shortlist as short
from fastcf.kernels.csr import Rows
from fastcf.kernels.finish import BATCH, COUNT, Formula, finish, tag_for, tags_for
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.job import NO_DENSE, Batch, Consumer, Job, new_batch
from fastcf.kernels.lanes import LINE, Lanes, accumulate, narrowest, put
from fastcf.kernels.shortlist import BAR, HEADER, KEEP, SIZE
from fastcf.kernels.simd import CHUNK, aligned, at_least, lowest_bit, padded, prefetch

_STREAM_CELLS = 1 << 23
_NO_LISTS = np.empty((0, HEADER), np.int64)


class Panel(NamedTuple):
    """One thread's current tile."""

    cells: np.ndarray
    lines: np.ndarray  # each column's line in `cells`, or 0 where the tile lacks it
    columns: np.ndarray  # the column in each line; element 0 counts them
    lists: np.ndarray  # a shortlist per member, private to the thread until the block ends
    floors: np.ndarray  # the score that each of them demands
    as_candidate: np.ndarray  # the members' terms
    as_query: np.ndarray


class Walkers(NamedTuple):
    matrix: Rows
    rows: np.ndarray
    places: np.ndarray  # the row of the result that each one fills
    own: np.ndarray  # where each one is among the ordered candidates, or -1
    as_query: np.ndarray
    as_candidate: np.ndarray


@kernel
def _fill(lanes: Lanes, matrix: Rows, members: np.ndarray, panel: Panel) -> None:
    cells, lines, columns = panel.cells, panel.lines, panel.columns
    for line in range(1, columns[0] + 1):
        lines[columns[line]] = 0
    used = 0
    for lane, row in enumerate(members):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column = matrix.indices[entry]
            if not lines[column]:
                used += 1
                lines[column], columns[used] = used, column
                for byte in range(LINE):
                    cells[np.uint64(used * LINE + byte)] = 0
            put(lanes, cells, lines[column], lane, matrix.data[entry])
    columns[0] = used


@helper
def _offer_to_members(formula: Formula, row: int, batch: Batch, width: int, panel: Panel) -> None:
    """Offer the walker `row` to every member of the tile."""
    for base in range(0, width, CHUNK):
        mask = at_least(batch.scores, base, panel.floors) & short.first_bits(width - base)
        while mask:
            lane = np.uint32(base + lowest_bit(mask))
            mask &= mask - 1
            tag = tag_for(row, batch.sums[COUNT, lane], formula) if formula.support_bits else np.uint32(row)
            short.push(panel.lists[lane], short.key_of(batch.scores[lane], tag))
            panel.floors[lane] = short.score_of(panel.lists[lane, BAR])


@helper
def _hand_over(private: np.ndarray, shared: np.ndarray) -> None:
    short.lock(shared)
    for key in private[HEADER : HEADER + private[SIZE]]:
        short.push(shared, key)
    shared[BAR] = min(shared[BAR], private[BAR])
    short.unlock(shared)


@kernel
def _walk(
    formula: Formula,
    lanes: Lanes,
    walkers: Walkers,
    span: tuple[int, int, int, int],
    symmetric: bool,
    members: np.ndarray,
    panel: Panel,
    batch: Batch,
    lists: np.ndarray,
    dense: np.ndarray,
) -> None:
    """Walk rows start..stop over the tile that begins at candidate `first`; from `mirror` on, for both sides."""
    start, stop, first, mirror = span
    width, listing, scores = len(members), len(lists) > 0, batch.scores
    if listing and mirror < stop:
        for lane, member in enumerate(members):
            private = panel.lists[lane]
            private[SIZE], private[BAR], private[KEEP] = 0, lists[member, BAR], lists[member, KEEP]
            panel.floors[lane] = short.score_of(private[BAR])
    for i in range(start, stop):
        row, place = walkers.rows[i], walkers.places[i]
        soon = walkers.matrix.indptr[walkers.rows[min(i + 1, stop - 1)]]
        prefetch(walkers.matrix.indices, soon)
        prefetch(walkers.matrix.data, soon)
        prefetch(lists, place * lists.shape[1])
        accumulate(lanes, walkers.matrix, row, panel.lines, panel.cells, width, batch.sums)
        finish(formula, batch.sums, walkers.as_query[row], panel.as_candidate[:width], scores)
        if listing:
            if 0 <= walkers.own[i] - first < width:
                scores[walkers.own[i] - first] = np.nan
            if formula.support_bits:
                tags_for(formula, batch.sums, members, batch.tags)
            short.lock(lists[place])
            short.offer(lists[place], scores, batch.tags if formula.support_bits else members, width)
            short.unlock(lists[place])
        else:
            out = dense[place, first : first + width]
            for lane in range(width):
                out[lane] = 0 if np.isnan(scores[lane]) else scores[lane]
        if i < mirror:
            continue
        if not symmetric:
            finish(formula, batch.sums, walkers.as_candidate[row], panel.as_query[:width], scores)
        if listing:
            _offer_to_members(formula, row, batch, width, panel)
        else:
            for lane in range(width):
                dense[members[lane], row] = 0 if np.isnan(scores[lane]) else scores[lane]
    if listing and mirror < stop:
        for lane, member in enumerate(members):
            _hand_over(panel.lists[lane], lists[member])


@kernel
def _start_all(lists: np.ndarray, k: int, above: float) -> None:
    for row in range(len(lists)):
        short.start(lists[row], k, above)


@kernel
def _drain_all(lists: np.ndarray, tags: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(lists)):
        short.drain(lists[row], tags[row], scores[row])


class Tiled:
    """A job planned the tiled way. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job, listing: bool):
        self.job, self.lanes = job, narrowest(job.queries.survey | job.candidates.survey, job.formula.sums)
        self.width = LINE // self.lanes.size
        lengths = job.candidates.matrix.row_counts
        if listing:  # empty rows have no neighbours
            self.order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)].astype(np.uint32)
        else:  # a dense result is written fastest in its own order
            self.order = np.arange(len(lengths), dtype=np.uint32)
        self.rows = self.order if job.all_pairs else job.rows
        self.firsts = np.arange(0, len(self.order), self.width)
        self.starts = self.firsts if job.all_pairs else np.zeros_like(self.firsts)
        self.entries = np.add.reduceat(lengths[self.order], self.firsts)
        self.lines = min(job.candidates.matrix.shape[1], self.entries.max(initial=0)) + 1

        per_entry = {(1, 1): 2.5, (1, 6): 8.0, (8, 6): 3.5}.get(self.lanes[:2], 1.7)
        per_entry += min(self.lines * LINE / 4e6, 8)  # a panel that outgrows the cache
        per_row = 30 + self.width * (0.3 if self.lanes.sums == 1 else 1.0)
        self.ends = np.cumsum(np.append(0, job.queries.matrix.row_counts[self.rows] * per_entry + per_row))
        self.cost = (self.ends[-1] - self.ends[self.starts]).sum() + 3.0 * self.entries.sum()

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        rows, k = tags.shape
        length = short.shortlist_length(k)
        lists = aligned(rows * length, np.int64, zeroed=False).reshape(rows, length)
        _start_all(lists, k, self.job.formula.above)
        self._run(lists, NO_DENSE, n_jobs, label)
        costs = np.full(rows, 5 * length)
        blocks.run_parts(lambda part: _drain_all(lists[part], tags[part], scores[part]), costs, n_jobs)

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        self._run(_NO_LISTS, out, n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        rows, size = self.job.rows, len(self.order)
        step = max(_STREAM_CELLS // (size + 1), 32)  # each step fills every panel again
        buffer = np.empty((min(step, len(rows)), size), np.float32)

        def task(start: int, part: slice) -> None:
            consume(slice(start + part.start, start + part.stop), buffer[part])

        for start in range(0, len(rows), step):
            job = self.job._replace(rows=rows[start : start + step], all_pairs=False)
            Tiled(job, listing=False).dense(buffer, n_jobs, "")
            blocks.run_parts(partial(task, start), extra[start : start + step], n_jobs)
            blocks.report(label, start + len(job.rows), len(rows))

    def _blocks(self, n_jobs: int) -> list[tuple[int, int, int]]:
        """(first candidate, start, stop). A tile is shared out only when refilling its panel is worth it."""
        found, usual = [], 4 * blocks.block_cost(self.cost, n_jobs)
        for first, start, entries in zip(
            *(a.tolist() for a in (self.firsts, self.starts, self.entries)), strict=True
        ):
            step = min(max(usual, 6.0 * entries), 3 * blocks.LONGEST_BLOCK)
            if self.ends[-1] - self.ends[start] <= step:
                found.append((first, start, len(self.rows)))
            else:
                spans = blocks.cut_every(self.ends[start + 1 :] - self.ends[start], step)
                found += [(first, start + low, start + high) for low, high in spans]
        return found

    def _run(self, lists: np.ndarray, dense: np.ndarray, n_jobs: int, label: str) -> None:
        job, width = self.job, self.width
        queries, candidates = job.queries, job.candidates
        own = np.full(queries.matrix.shape[0], -1)
        if job.same:
            own[self.order] = np.arange(len(self.order))
        rows = self.rows.copy()
        places = rows if job.all_pairs else np.arange(len(rows), dtype=np.uint32)
        walkers = Walkers(
            queries.matrix.arrays, rows, places, own[rows], queries.as_query, queries.as_candidate
        )
        symmetric = bool(np.array_equal(queries.as_query, queries.as_candidate))

        @blocks.per_thread
        def scratch() -> tuple[Panel, Batch, list[int]]:
            cells = aligned(self.lines * LINE, np.uint8, zeroed=False)
            cells[:LINE] = 0
            panel = Panel(
                cells,
                np.zeros(candidates.matrix.shape[1], np.uint32),
                np.zeros(self.lines, np.uint32),
                np.empty((width if job.all_pairs else 0, lists.shape[1]), np.int64),
                aligned(padded(BATCH), np.float32),
                aligned(width, np.float64),
                aligned(width, np.float64),
            )
            return panel, new_batch(), [-1]

        def task(first: int, start: int, stop: int) -> None:
            panel, batch, holds = scratch()
            members = self.order[first : first + width]
            if holds != [first]:
                holds[0] = first
                panel.as_candidate[: len(members)] = candidates.as_candidate[members]
                panel.as_query[: len(members)] = candidates.as_query[members]
                _fill(self.lanes, candidates.matrix.arrays, members, panel)
            span = (start, stop, first, first + width if job.all_pairs else stop)
            _walk(job.formula, self.lanes, walkers, span, symmetric, members, panel, batch, lists, dense)

        blocks.run(task, self._blocks(n_jobs), n_jobs, label)
