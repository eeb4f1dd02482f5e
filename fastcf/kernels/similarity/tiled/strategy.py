"""The tiled strategy, for data whose rows overlap a lot.

The candidates are split into tiles, and each tile is copied into a dense panel. One pass over a query's entries then
scores the whole tile (see `lanes`). A tile that is too large for the cache is split into bands of columns.

When all pairs are wanted, each pair is summed once and its score goes to both rows. For lists, the rows are sorted from
longest to shortest, and a tile meets only its own and later rows. So a pair costs the length of its shorter row.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.similarity.formulas import BATCH, PIVOTED
from fastcf.kernels.similarity.job import NO_DENSE, Batch, Consumer, Job, new_batch
from fastcf.kernels.similarity.tiled.lanes import LINE, narrowest_lanes
from fastcf.kernels.similarity.tiled.panel import (
    Block,
    Panel,
    Results,
    TiledQueries,
    drain_all,
    fill_panel,
    score_block,
    start_all,
)
from fastcf.kernels.topk.shortlist import HEADER, shortlist_length
from fastcf.runtime import blocks, progress

BAND_LINES = 32_000  # the most lines in a band: 8 MB, so that the last-level cache holds the panels of several cores
BANDED_SUMS = 4096  # the most rows of sums that are kept from one band to the next
_L2_LINES = 1500  # the lines that fit in the L2 cache
_MIN_BAND_ENTRIES = 256  # the entries that a query needs in so small a band, to pay for storing its sums
# The least work in a block, in nanoseconds per entry of its tile. With less, refilling the panel would dominate.
_MIN_BLOCK_WORK, _MIN_BANDED_BLOCK_WORK = 6.0, 10.0
_STREAM_SCORES = 1 << 23  # the size of the buffer in `stream`
_MIN_STREAM_ROWS = 32  # each step of `stream` fills every panel again, so it must not be tiny
_NO_LISTS = np.empty((0, HEADER), np.int64)


@dataclass
class _TiledScratch:
    """One thread's working memory."""

    panel: Panel
    batch: Batch
    filled_with: tuple[int, int] | None = None  # the tile and band, so that the next block may skip the filling


def min_cost(job: Job) -> float:
    """Return a lower bound on the cost of all pairs, without planning the tiles."""
    pairs = np.count_nonzero(job.queries.matrix.row_counts) ** 2 / 2
    return costs.TILE_PENALTY * costs.TILE_PAIR * costs.sums_factor(job.formula.sums) * pairs


class Tiled:
    """Runs a job with the tiled strategy. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job, listing: bool):
        self.job, self.columns = job, job.candidates.matrix.shape[1]
        self.lanes = narrowest_lanes(job.values, job.formula)
        self.width = LINE // self.lanes.size
        lengths = job.candidates.matrix.row_counts
        if listing:  # empty rows have no neighbours
            self.order = _longest_first(lengths)[: np.count_nonzero(lengths)].astype(np.uint32)
        else:  # a dense result is written fastest in its own order
            self.order = np.arange(len(lengths), dtype=np.uint32)
        self.rows = self.order if job.all_pairs else job.rows
        firsts = np.arange(0, len(self.order), self.width)
        self.starts = firsts if job.all_pairs else np.zeros_like(firsts)
        self.entries = np.add.reduceat(lengths[self.order], firsts)
        query_lengths = job.queries.matrix.row_counts[self.rows]
        self.bands = self._bands(query_lengths)

        factor = costs.sums_factor(self.lanes.sums)
        per_entry = factor * (costs.TILE_BYTE_ENTRY if self.lanes.size == 1 else costs.TILE_FLOAT_ENTRY)
        per_row = costs.TILE_ROW + factor * costs.TILE_PAIR * self.width
        self.cumulative_costs = np.cumsum(np.append(0, query_lengths * per_entry + per_row))
        between_bands = (self.bands - 1) @ (len(self.rows) - self.starts) * per_row
        summing = (self.cumulative_costs[-1] - self.cumulative_costs[self.starts]).sum()
        self._work = summing + between_bands + costs.TILE_FILL * self.entries.sum()
        self.cost = costs.TILE_PENALTY * self._work

    def _bands(self, query_lengths: np.ndarray) -> np.ndarray:
        """Return how many ranges of columns (bands) each tile of candidates is split into, so that each fits the cache.

        If the queries are few and long, the bands are narrower and fit in a faster cache.
        """
        lines = np.minimum(self.entries, self.columns)
        bands = lines // BAND_LINES + 1
        if 0 < len(query_lengths) * self.lanes.sums <= BANDED_SUMS:
            affordable = query_lengths.sum() // (len(query_lengths) * _MIN_BAND_ENTRIES)
            return np.maximum(bands, np.minimum(lines // _L2_LINES, affordable))
        return bands

    def thread_blocks(self, n_jobs: int) -> list[tuple[int, int, int]]:
        """Split the work into (tile, start, stop) tasks. Each scores queries start..stop against a tile of candidates.

        Each task may have to copy its tile again, so a tile's queries are split only if they are enough work to repay
        that.
        """
        found, usual = [], 4 * blocks.block_cost(self._work, n_jobs)
        # Keep blocks small enough that every thread gets one, even if there are few tiles.
        share = max(1.01 * self.cumulative_costs[-1] * len(self.starts) / blocks.thread_count(n_jobs), usual)
        for tile, (start, entries) in enumerate(zip(self.starts.tolist(), self.entries.tolist(), strict=True)):
            edges, banded = {start, len(self.rows)}, self.bands[tile] > 1
            if banded:
                step = max(usual, _MIN_BANDED_BLOCK_WORK * entries)
            else:
                step = min(max(usual, _MIN_BLOCK_WORK * entries), 3 * blocks.LONGEST_BLOCK)
            step = min(step, share)
            if self.cumulative_costs[-1] - self.cumulative_costs[start] > step:
                edges |= {
                    start + low
                    for low, _ in blocks.cut_every(
                        self.cumulative_costs[start + 1 :] - self.cumulative_costs[start], step
                    )
                }
            for low, high in pairwise(sorted(edges)):
                max_rows = BANDED_SUMS // self.lanes.sums if banded else high - low
                found += [(tile, at, min(at + max_rows, high)) for at in range(low, high, max_rows)]
        return found

    def top(self, indices: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        rows, k = indices.shape
        length = shortlist_length(k)
        lists = aligned(rows * length, np.int64, zeroed=False).reshape(rows, length)
        blocks.run_parts(
            lambda part: start_all(lists[part], k, self.job.formula.min_score), np.full(rows, length), n_jobs
        )
        member_lists = lists[len(self.job.rows) :] if self.job.both_ways else lists
        self._run(Results(lists, member_lists, dense=NO_DENSE), n_jobs, label)
        blocks.run_parts(
            lambda part: drain_all(lists[part], indices[part], scores[part]), np.full(rows, 4 * length), n_jobs
        )

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        self._run(Results(_NO_LISTS, _NO_LISTS, out), n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        rows, size = self.job.rows, len(self.order)
        step = max(_STREAM_SCORES // (size + 1), _MIN_STREAM_ROWS)
        buffer = np.empty((min(step, len(rows)), size), np.float32)

        def task(start: int, part: slice) -> None:
            consume(slice(start + part.start, start + part.stop), buffer[part])

        for start in range(0, len(rows), step):
            job = replace(self.job, rows=rows[start : start + step], all_pairs=False)
            Tiled(job, listing=False).dense(buffer, n_jobs, "")
            blocks.run_parts(partial(task, start), extra[start : start + step], n_jobs)
            progress.report(label, start + len(job.rows), len(rows))

    def _queries(self) -> TiledQueries:
        queries, rows = self.job.queries, self.rows.copy()
        own = np.full(queries.matrix.shape[0], -1)
        if self.job.same:
            own[self.order] = np.arange(len(self.order))
        result_rows = rows if self.job.all_pairs else np.arange(len(rows), dtype=np.uint32)
        return TiledQueries(
            matrix=queries.matrix.arrays,
            rows=rows,
            result_rows=result_rows,
            own_positions=own[rows],
            as_query=queries.as_query,
            as_candidate=queries.as_candidate,
        )

    def _new_panel(self, list_length: int) -> Panel:
        max_lines = min(self.columns, self.entries.max()) + 1  # unused lines are never touched, so they take no memory
        cells = aligned(max_lines * LINE, np.uint8, zeroed=False)
        cells[:LINE] = 0
        sum_rows = PIVOTED + BANDED_SUMS * bool(self.bands.max() > 1)  # PIVOTED is the largest set of sums
        return Panel(
            cells=cells,
            lines=np.zeros(self.columns, np.uint32),
            columns=np.zeros(max_lines, np.uint32),
            lists=np.empty((self.width, list_length), np.int64),
            thresholds=aligned(padded(BATCH), np.float32),
            threshold_indices=aligned(padded(BATCH), np.uint32),
            as_candidate=aligned(self.width, np.float64),
            as_query=aligned(self.width, np.float64),
            sums=aligned(sum_rows * BATCH, np.float64, zeroed=False).reshape(-1, BATCH),
            cursors=np.empty(self.width + BANDED_SUMS, np.int64),
        )

    def _mirror_from(self, tile_start: int, stop: int) -> int:
        """Return the first query whose scores are also written to the candidates' own results, or `stop` if none is."""
        if self.job.all_pairs:
            return tile_start + self.width  # pairs within a tile are already scored in both orders
        return 0 if self.job.both_ways else stop

    def _run(self, results: Results, n_jobs: int, label: str) -> None:
        job, candidates, queries = self.job, self.job.candidates, self._queries()
        symmetric = all(np.array_equal(rows.as_query, rows.as_candidate) for rows in (job.queries, candidates))
        thread_scratch = blocks.per_thread(lambda: _TiledScratch(self._new_panel(results.lists.shape[1]), new_batch()))

        def task(tile: int, start: int, stop: int) -> None:
            scratch = thread_scratch()
            panel = scratch.panel
            tile_start = tile * self.width
            members = self.order[tile_start : tile_start + self.width]
            panel.as_candidate[: len(members)] = candidates.as_candidate[members]
            panel.as_query[: len(members)] = candidates.as_query[members]
            bands = int(self.bands[tile])
            for band in range(bands):
                block = Block(
                    tile_start=tile_start,
                    start=start,
                    stop=stop,
                    mirror_from=self._mirror_from(tile_start, stop),
                    symmetric=symmetric,
                    column_start=self.columns * band // bands,
                    column_stop=self.columns * (band + 1) // bands,
                    last_band=band == bands - 1,
                )
                if scratch.filled_with != (tile, band):
                    scratch.filled_with = (tile, band)
                    fill_panel(self.lanes, candidates.matrix.arrays, members, block, panel)
                score_block(job.formula, self.lanes, queries, block, members, panel, scratch.batch, results)

        blocks.run(task, self.thread_blocks(n_jobs), n_jobs, label)


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    longest = lengths.max(initial=0)
    keys = (longest - lengths).astype(np.min_scalar_type(longest))  # NumPy sorts narrow integers by radix sort
    return np.argsort(keys, kind="stable")
