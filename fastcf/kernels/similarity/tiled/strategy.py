"""The tiled strategy, for data whose rows overlap a lot.

Candidates are cut into tiles, and each tile is spread into a dense panel. Query rows then walk
their entries over it, scoring the whole tile at once (see `lanes`). A tile with too many columns
for the cache is taken a band of columns at a time.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.similarity.formulas import BATCH, PIVOTED
from fastcf.kernels.similarity.job import NO_DENSE, Batch, Consumer, new_batch
from fastcf.kernels.similarity.tiled.lanes import LINE
from fastcf.kernels.similarity.tiled.panel import (
    Block,
    Panel,
    Queries,
    Results,
    drain_all,
    fill,
    score_block,
    start_all,
)
from fastcf.kernels.similarity.tiled.plan import BANDED_SUMS, TilePlan
from fastcf.kernels.topk.shortlist import HEADER, shortlist_length
from fastcf.runtime import blocks, progress

_STREAM_CELLS = 1 << 23
_NO_LISTS = np.empty((0, HEADER), np.int64)


@dataclass
class _Scratch:
    """One thread's memory."""

    panel: Panel
    batch: Batch
    filled_with: tuple[int, int] | None = None  # the tile and band, so that the next block may skip the filling


class Tiled(TilePlan):
    """Runs its plan."""

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        rows, k = tags.shape
        length = shortlist_length(k)
        lists = aligned(rows * length, np.int64, zeroed=False).reshape(rows, length)
        blocks.run_parts(lambda part: start_all(lists[part], k, self.job.formula.above), np.full(rows, length), n_jobs)
        member_lists = lists[len(self.job.rows) :] if self.job.both_ways else lists
        self._run(Results(lists, member_lists, dense=NO_DENSE), n_jobs, label)
        blocks.run_parts(
            lambda part: drain_all(lists[part], tags[part], scores[part]), np.full(rows, 4 * length), n_jobs
        )

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        self._run(Results(_NO_LISTS, _NO_LISTS, out), n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        rows, size = self.job.rows, len(self.order)
        step = max(_STREAM_CELLS // (size + 1), 32)  # each step fills every panel again
        buffer = np.empty((min(step, len(rows)), size), np.float32)

        def task(start: int, part: slice) -> None:
            consume(slice(start + part.start, start + part.stop), buffer[part])

        for start in range(0, len(rows), step):
            job = replace(self.job, rows=rows[start : start + step], all_pairs=False)
            Tiled(job, listing=False).dense(buffer, n_jobs, "")
            blocks.run_parts(partial(task, start), extra[start : start + step], n_jobs)
            progress.report(label, start + len(job.rows), len(rows))

    def _queries(self) -> Queries:
        queries, rows = self.job.queries, self.rows.copy()
        own = np.full(queries.matrix.shape[0], -1)
        if self.job.same:
            own[self.order] = np.arange(len(self.order))
        places = rows if self.job.all_pairs else np.arange(len(rows), dtype=np.uint32)
        return Queries(
            matrix=queries.matrix.arrays,
            rows=rows,
            places=places,
            own_positions=own[rows],
            as_query=queries.as_query,
            as_candidate=queries.as_candidate,
        )

    def _new_panel(self, list_length: int) -> Panel:
        most_lines = min(self.columns, self.entries.max()) + 1  # only those used take memory
        cells = aligned(most_lines * LINE, np.uint8, zeroed=False)
        cells[:LINE] = 0
        sum_rows = PIVOTED + BANDED_SUMS * bool(self.bands.max() > 1)  # room for the most that a pair has
        return Panel(
            cells=cells,
            lines=np.zeros(self.columns, np.uint32),
            columns=np.zeros(most_lines, np.uint32),
            lists=np.empty((self.width, list_length), np.int64),
            thresholds=aligned(padded(BATCH), np.float32),
            threshold_tags=aligned(padded(BATCH), np.uint32),
            as_candidate=aligned(self.width, np.float64),
            as_query=aligned(self.width, np.float64),
            sums=aligned(sum_rows * BATCH, np.float64, zeroed=False).reshape(-1, BATCH),
            cursors=np.empty(self.width + BANDED_SUMS, np.int64),
        )

    def _mirror_from(self, tile_start: int, stop: int) -> int:
        """The first query whose scores also go to the tile's members; `stop` if none does."""
        if self.job.all_pairs:
            return tile_start + self.width  # the members meet each other in both orders anyway
        return 0 if self.job.both_ways else stop

    def _run(self, results: Results, n_jobs: int, label: str) -> None:
        job, candidates, queries = self.job, self.job.candidates, self._queries()
        symmetric = all(np.array_equal(rows.as_query, rows.as_candidate) for rows in (job.queries, candidates))
        thread_scratch = blocks.per_thread(lambda: _Scratch(self._new_panel(results.lists.shape[1]), new_batch()))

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
                    fill(self.lanes, candidates.matrix.arrays, members, block, panel)
                score_block(job.formula, self.lanes, queries, block, members, panel, scratch.batch, results)

        blocks.run(task, self.thread_blocks(n_jobs), n_jobs, label)
