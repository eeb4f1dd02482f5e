"""Inverting a symmetric positive definite matrix in place, by the sweep operator on a block of pivots at a time.

It takes the n³ operations of LAPACK's Cholesky inverse, nearly all in one register-tiled product. Unlike LAPACK,
it gives the same digits on any number of threads, and does not depend on a BLAS knowing the processor.
"""

from functools import partial

import numpy as np

from fastcf.kernels.factors.products import PANEL, has_wide_vectors, multiply, tiler, transposed_panels, widened
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.simd import aligned, prefetch_to_write
from fastcf.runtime import blocks, progress

_PIVOTS = 128  # a band of this many rows, in panels, stays in the second-level cache
_BAND = _PIVOTS // PANEL
_LEAST_PIVOT = 1e-6  # of its first value; below that, float32 has left no digit of it
_wide_tile, _narrow_tile = tiler(8, 3, subtracts=True), tiler(4, 1, subtracts=True)


def negated_inverse(matrix: np.ndarray, n_jobs: int) -> bool:
    """Replace the upper triangle with that of minus the inverse, and say whether there is one.

    `matrix` is float32, and its side is a multiple of `PANEL`.
    """
    size, least_pivots = len(matrix), _LEAST_PIVOT * matrix.diagonal().astype(float)
    panels = size // PANEL
    scratch = aligned(2 * size * _PIVOTS, np.float32).reshape(2, -1)
    bands = [(first, min(first + _BAND, panels)) for first in range(0, panels, _BAND)]
    shares = [(first, min(first + 4 * _BAND, panels)) for first in range(0, panels, 4 * _BAND)]
    inverses: dict[int, np.ndarray | None] = {}

    def invert_pivots(first: int, stop: int) -> None:
        pivots = slice(first * PANEL, stop * PANEL)
        block = matrix[pivots, pivots].astype(float)
        inverses[first] = widened(block) if _invert_block(block, least_pivots[pivots]) else None

    def eliminate(pivot_panel: int, rows: np.ndarray, solved: np.ndarray, first: int, stop: int) -> None:
        _eliminate(matrix, pivot_panel, rows, solved, first, stop)
        if first == pivot_panel + _BAND:  # the next pivots, while the other threads are still busy
            invert_pivots(first, stop)

    invert_pivots(*bands[0])
    for done, (first, stop) in enumerate(bands, 1):
        if (inverse := inverses.pop(first)) is None:
            return False
        count = len(inverse)
        rows = scratch[0, : size * count].reshape(panels, count, PANEL)
        solved = scratch[1, : size * count].reshape(size, count)
        blocks.run(partial(_solve_rows, matrix, first, transposed_panels(inverse), rows, solved), shares, n_jobs)
        next_first = [*bands[done : done + 1], *bands[:done], *bands[done + 1 :]]
        blocks.run(partial(eliminate, first, rows, solved), next_first, n_jobs)
        matrix[first * PANEL : stop * PANEL, first * PANEL : stop * PANEL] = -inverse
        progress.report("Inverting", done, len(bands))
    return True


@kernel
def _invert_block(block: np.ndarray, least_pivots: np.ndarray) -> bool:
    """Gauss-Jordan elimination of a small matrix, given as its upper triangle."""
    size = len(block)
    for row in range(size):
        for column in range(row):
            block[row, column] = block[column, row]
    for pivot in range(size):
        own = block[pivot]
        if not own[pivot] > least_pivots[pivot]:
            return False
        scale, own[pivot] = 1 / own[pivot], 1
        for i in range(size):
            own[i] *= scale
        for row in range(size):
            if row != pivot:
                other = block[row]
                share, other[pivot] = other[pivot], 0
                for i in range(size):
                    other[i] -= share * own[i]
    return True


@kernel
def _solve_rows(
    matrix: np.ndarray,
    pivot_panel: int,
    inverse: np.ndarray,
    rows: np.ndarray,
    solved: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Copy some panels of the pivots' `rows` out of the upper triangle, and set solved = rows' @ inverse."""
    top, count = pivot_panel * PANEL, rows.shape[1]
    for panel in range(first, stop):
        if panel >= pivot_panel:
            for row in range(count):
                source, target = matrix[top + row, panel * PANEL :], rows[panel, row]
                for i in range(PANEL):
                    target[i] = source[i]
        else:
            for i in range(PANEL):
                source, target = matrix[panel * PANEL + i, top:], rows[panel]
                for row in range(count):
                    target[row, i] = source[row]
        multiply(rows[panel].T, inverse, solved[panel * PANEL : (panel + 1) * PANEL])


@helper
def _subtract(matrix: np.ndarray, rows: np.ndarray, solved: np.ndarray, first: int, stop: int) -> None:
    """matrix -= solved @ rows, for a band of rows from its diagonal on."""
    step = 3 if has_wide_vectors() else 1
    for right in range(first, len(rows), step):
        for panel in range(first, stop):
            left, out = solved[panel * PANEL : (panel + 1) * PANEL], matrix[panel * PANEL : (panel + 1) * PANEL]
            for row in range(PANEL):
                for ahead in range(step):
                    prefetch_to_write(out, row * len(matrix) + (right + ahead) * PANEL)
            if has_wide_vectors():
                for row in range(0, PANEL, 8):
                    _wide_tile(left, rows, out, row, right)
            else:
                for row in range(0, PANEL, 4):
                    _narrow_tile(left, rows, out, row, right)


@kernel
def _eliminate(
    matrix: np.ndarray, pivot_panel: int, rows: np.ndarray, solved: np.ndarray, first: int, stop: int
) -> None:
    """Update one band of the upper triangle. Where it meets the pivots' rows or columns, it takes the solved rows."""
    top, count = pivot_panel * PANEL, rows.shape[1]
    if first == pivot_panel:
        for panel in range(stop, len(rows)):
            source = solved[panel * PANEL :]
            for row in range(count):
                target = matrix[top + row, panel * PANEL :]
                for i in range(PANEL):
                    target[i] = source[i, row]
        return
    _subtract(matrix, rows, solved, first, stop)
    if first < pivot_panel:
        for row in range(first * PANEL, stop * PANEL):
            source, target = solved[row], matrix[row, top:]
            for i in range(count):
                target[i] = source[i]
