"""A panel that holds only the entries that a tile has, for when float64 lanes would be mostly empty."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.simd import prefetch, signed
from fastcf.kernels.similarity.cells import add_column, collect, new_cells
from fastcf.kernels.similarity.formulas import BATCH
from fastcf.kernels.sparse.csr import Rows

_AHEAD = 3  # entries between asking for a column's cache lines and using them
_FETCHED = 24  # values of such a column to ask for


class SparsePanel(NamedTuple):
    """The tile's entries, column by column."""

    offsets: np.ndarray  # column j has those from offsets[j] to offsets[j + 1]
    lanes: np.ndarray  # the member that each belongs to
    values: np.ndarray
    cells: np.ndarray  # each member's running sums
    all_lanes: np.ndarray


def new_sparse_panel(columns: int, entries: int, summed: int) -> SparsePanel:
    return SparsePanel(
        offsets=np.empty(columns + 2, np.uint64),
        lanes=np.empty(entries, np.uint8),
        values=np.empty(entries),
        cells=new_cells(BATCH, summed),
        all_lanes=np.arange(BATCH, dtype=np.uint8),
    )


@kernel
def fill_sparse(matrix: Rows, members: np.ndarray, panel: SparsePanel) -> None:
    """Replace what the panel holds with the members' entries, by a counting sort."""
    offsets = panel.offsets
    for column in range(len(offsets)):
        offsets[column] = 0
    counts, cursors = offsets[2:], offsets[1:]  # each cursor ends where the next column starts
    for row in members:
        for column in matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]:
            counts[column] += 1
    for column in range(1, len(counts)):
        counts[column] += counts[column - 1]
    for lane, row in enumerate(members):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            at = cursors[matrix.indices[entry]]
            cursors[matrix.indices[entry]] += 1
            panel.lanes[at], panel.values[at] = lane, matrix.data[entry]


@helper
def accumulate_sparse(
    summed: int, matrix: Rows, start: int, stop: int, panel: SparsePanel, width: int, sums: np.ndarray
) -> None:
    """Set sums[:, :width] to those of entries start..stop against the panel."""
    starts, stops = panel.offsets, panel.offsets[1:]
    for entry in range(np.uint64(start), np.uint64(stop)):
        soon = signed(starts[matrix.indices[np.uint64(min(signed(entry) + _AHEAD, stop - 1))]])
        prefetch(panel.lanes, soon)
        for offset in range(0, _FETCHED, 8):
            prefetch(panel.values, soon + offset)
        column = matrix.indices[entry]
        add_column(summed, matrix.data[entry], starts[column], stops[column], panel.lanes, panel.values, panel.cells)
    collect(summed, panel.cells, panel.all_lanes[:width], True, sums)
