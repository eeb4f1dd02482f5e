"""An ALS half-sweep with a normal prior on each row, and with noise added: the main step of BPMF's Gibbs sampler.

A row holds its factors and then its bias. Let y be the other side's factors followed by 1, and t a rating minus the
other side's bias. With the prior's precision P and mean m, the row's posterior is normal, and its mean x solves

    (P + sum of y y') x = P m + sum of t y.

Every precision is measured in units of the precision of the ratings' noise.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, as_panels, panel_width, tile_product, wide_zeros, widened
from fastcf.kernels.factors.solvers import add_panel, back_substitute, cholesky, prefetch_row
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks

_GATHERED_ENTRIES = 128  # few enough that their factors stay in the fastest cache
_PREFETCH_DISTANCE = 8
_TILE_ROWS = 4  # it divides PANEL, so no tile lies across the diagonal
_tile = tile_product(_TILE_ROWS, 1)


def wide_rows(count: int, size: int) -> np.ndarray:
    """Return zeros for `count` rows of `size` values, padded for the kernel, which needs one spare column."""
    return wide_zeros(count, size + 1)


def row_costs(matrix: CSR, size: int) -> np.ndarray:
    """Return an estimate of the nanoseconds that each row takes."""
    return (matrix.row_counts + 4 * size) * costs.FACTOR_PRODUCT * panel_width(size + 1) ** 2


class _Scratch(NamedTuple):
    gathered: np.ndarray  # a row (y, t) for each of some entries
    panels: np.ndarray  # the same memory, as `as_panels` shows it
    products: np.ndarray  # gathered.T @ gathered
    square: np.ndarray  # the row's matrix, in the upper triangle
    right: np.ndarray


def solve_rows(
    matrix: CSR, rows: slice, fixed: np.ndarray, precision: np.ndarray, prior_means: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior means of some `rows` of `matrix`, and a draw from each posterior. It uses one thread.

    `fixed` holds the other side's rows, in an array from `wide_rows`. `prior_means` and `noise` have a row for each of
    `rows`. The noise is normal, with the standard deviation of the ratings' noise.
    """
    size, width = len(precision), fixed.shape[1]
    padded = wide_zeros(size, width)
    padded[:, :size] = precision
    means, draws = widened(prior_means @ padded), wide_rows(len(noise), size)
    draws[:, :size] = noise
    gathered = wide_zeros(_GATHERED_ENTRIES, width)
    squares = wide_zeros(width, width), wide_zeros(width, width)
    scratch = _Scratch(gathered, as_panels(gathered), *squares, wide_zeros(1, width)[0])
    _solve_rows(matrix.arrays, rows.start, fixed, padded, means, draws, scratch)
    return means[:, :size], draws[:, :size]


def posterior_means(
    matrix: CSR, others: np.ndarray, precision: np.ndarray, prior_means: np.ndarray, n_jobs: int
) -> np.ndarray:
    """Return the posterior mean of each row of `matrix`, given the factors and biases `others` of its columns."""
    size = len(precision)
    fixed, means = wide_rows(len(others), size), prior_means.astype(np.float32)
    fixed[:, :size] = others

    def task(rows: slice) -> None:
        means[rows] = solve_rows(matrix, rows, fixed, precision, means[rows], np.zeros_like(means[rows]))[0]

    blocks.run_parts(task, row_costs(matrix, size), n_jobs)
    return means


@kernel
def _solve_rows(
    matrix: Rows,
    first: int,
    fixed: np.ndarray,
    precision: np.ndarray,
    means: np.ndarray,
    draws: np.ndarray,
    scratch: _Scratch,
) -> None:
    """Replace `means`, which holds P m, with the posterior means, and `draws`, which holds the noise, with draws."""
    (size, width), square, right = precision.shape, scratch.square, scratch.right
    for place in range(len(means)):
        for i in range(size):
            for j in range(width):
                square[i, j] = precision[i, j]
        stop = matrix.indptr[first + place + 1]
        for start in range(matrix.indptr[first + place], stop, _GATHERED_ENTRIES):
            _add_entries(matrix, start, min(start + _GATHERED_ENTRIES, stop), fixed, size, scratch)
        mean, draw = means[place], draws[place]
        for i in range(size):
            right[i] = mean[i] + square[i, size]
        cholesky(square, right, size)
        for i in range(size):
            mean[i], draw[i] = right[i], right[i] + draw[i]
        back_substitute(square, mean, size)
        back_substitute(square, draw, size)


@helper
def _add_entries(matrix: Rows, start: int, stop: int, fixed: np.ndarray, size: int, scratch: _Scratch) -> None:
    """Add the outer product of (y, t) with itself to the upper triangle of `scratch.square`, for each entry."""
    gathered, width, last = scratch.gathered[: stop - start], fixed.shape[1], len(matrix.indices) - 1
    for at in range(stop - start):
        prefetch_row(fixed, matrix.indices[min(start + at + _PREFETCH_DISTANCE, last)])
        source, line = fixed[matrix.indices[start + at]], gathered[at]
        for first in range(0, width, PANEL):
            add_panel(line, 1, source, first, False)
        line[size - 1], line[size] = 1, matrix.data[start + at] - source[size - 1]
    for top in range(0, size, _TILE_ROWS):
        for panel in range(top // PANEL, width // PANEL):
            _tile(gathered.T, scratch.panels, scratch.products, top, panel)
            for i in range(top, top + _TILE_ROWS):
                add_panel(scratch.square[i], 1, scratch.products[i], panel * PANEL, True)
