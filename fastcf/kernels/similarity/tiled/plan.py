"""Planning the tiled strategy: the tiles, their bands of columns, the cost, and the blocks for threads.

When all pairs are wanted, each is summed once and offered to both rows. Tiles then go from the
longest rows to the shortest, and only later rows walk a tile: a pair costs the shorter row's length.
"""

from itertools import pairwise

import numpy as np

from fastcf.kernels.similarity import costs
from fastcf.kernels.similarity.formulas import SUM_NAMES
from fastcf.kernels.similarity.job import Job
from fastcf.kernels.similarity.tiled.lanes import LINE, narrowest
from fastcf.runtime import blocks

BAND_LINES = 32_000  # a panel of up to 8 MB, which the last-level cache holds for several cores
BANDED_SUMS = 4096  # rows of sums that wait between bands
_NEAR_LINES = 1500  # a panel that the second-level cache holds
_LEAST_BAND_ENTRIES = 256  # of a query in such a band, to pay for storing its sums
_LANE_NAMES = {1: "byte", 4: "float", 8: "double"}  # in `costs`


def least_cost(job: Job) -> float:
    """A bound on the cost of all pairs, which needs no plan."""
    pairs = np.count_nonzero(job.queries.matrix.row_counts) ** 2 / 2
    return costs.TILE_HANDICAP * costs.TILE_PAIR[SUM_NAMES[job.formula.sums]] * pairs


class TilePlan:
    """A job, cut into tiles. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job, listing: bool):
        self.job, self.columns = job, job.candidates.matrix.shape[1]
        self.lanes = narrowest(job.values, job.formula)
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

        per_entry = costs.TILE_ENTRY[_LANE_NAMES[self.lanes.size]][SUM_NAMES[self.lanes.sums]]
        per_pair = costs.TILE_PAIR[SUM_NAMES[self.lanes.sums]]
        per_row = costs.TILE_ROW + self.width * per_pair
        self.ends = np.cumsum(np.append(0, query_lengths * per_entry + per_row))
        between_bands = (self.bands - 1) @ (len(self.rows) - self.starts) * per_row
        walking = (self.ends[-1] - self.ends[self.starts]).sum()
        self._work = walking + between_bands + costs.TILE_FILL * self.entries.sum()
        self.cost = costs.TILE_HANDICAP * self._work

    def _bands(self, query_lengths: np.ndarray) -> np.ndarray:
        """Each tile's count of bands. A few long queries can afford narrow ones, which stay in a nearer cache."""
        lines = np.minimum(self.entries, self.columns)
        bands = lines // BAND_LINES + 1
        if 0 < len(query_lengths) * self.lanes.sums <= BANDED_SUMS:
            affordable = query_lengths.sum() // (len(query_lengths) * _LEAST_BAND_ENTRIES)
            return np.maximum(bands, np.minimum(lines // _NEAR_LINES, affordable))
        return bands

    def thread_blocks(self, n_jobs: int) -> list[tuple[int, int, int]]:
        """(tile, start, stop). A tile is shared out only when refilling its panel is worth it."""
        found, usual = [], 4 * blocks.block_cost(self._work, n_jobs)
        # However few the tiles, every thread gets a block.
        share = max(1.01 * self.ends[-1] * len(self.starts) / blocks.thread_count(n_jobs), usual)
        for tile, (start, entries) in enumerate(zip(self.starts.tolist(), self.entries.tolist(), strict=True)):
            edges, banded = {start, len(self.rows)}, self.bands[tile] > 1
            if banded:
                step = max(usual, costs.TILE_LEAST_BANDED_BLOCK * entries)
            else:
                step = min(max(usual, costs.TILE_LEAST_BLOCK * entries), 3 * blocks.LONGEST_BLOCK)
            step = min(step, share)
            if self.ends[-1] - self.ends[start] > step:
                edges |= {start + low for low, _ in blocks.cut_every(self.ends[start + 1 :] - self.ends[start], step)}
            for low, high in pairwise(sorted(edges)):
                most = BANDED_SUMS // self.lanes.sums if banded else high - low
                found += [(tile, at, min(at + most, high)) for at in range(low, high, most)]
        return found


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    longest = lengths.max(initial=0)
    keys = (longest - lengths).astype(np.min_scalar_type(longest))  # short keys sort by radix
    return np.argsort(keys, kind="stable")
