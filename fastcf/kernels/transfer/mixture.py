"""The E step of a mixture over user and item clusters, whose posteriors are never stored.

A rating at level r, between a row with memberships a and a column with memberships b, has the chance z = a' T[r] b.
Its posterior is a b' * T[r] / z. So a row needs only a' T[r] and the sum of b / z at each level, and a rating costs
as much as one side has clusters, not as much as the table has cells.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import as_panels, multiply, transposed_panels, widened
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.sparse.csr import CSR, Rows, frozen
from fastcf.kernels.transfer.vectors import add_row, fetch_ahead, row_dot
from fastcf.runtime import blocks

_TILE_ROWS = 96  # few enough to stay in cache, and to be summed in float32
_SMALL_PRODUCT = 1e-200  # chances are multiplied until here, since a logarithm costs more than the rest of a rating


class Expectation(NamedTuple):
    """How many ratings are expected in each of a row's clusters and in each cell of the table."""

    row_counts: np.ndarray
    table_counts: np.ndarray
    log_likelihood: float


class _Scratch(NamedTuple):
    """For a tile of rows: a' T[r] and the sums of b / z, with the levels side by side, and its part of the table."""

    weights: np.ndarray
    sums: np.ndarray
    level_weights: np.ndarray  # these three are views; the first two have a line for each level of each row
    level_sums: np.ndarray
    sum_panels: np.ndarray
    table: np.ndarray


def _new_scratch(table: np.ndarray, width: int) -> _Scratch:
    weights, sums = (widened(np.zeros((_TILE_ROWS, table.shape[1]), np.float32)) for _ in range(2))
    return _Scratch(weights, sums, weights.reshape(-1, width), sums.reshape(-1, width), as_panels(sums), widened(table))


@helper
def _add_shares(levels: Rows, start: int, stop: int, columns: np.ndarray, scratch: _Scratch) -> float:
    """Fill the sums of b / z for these rows, and return their log-likelihood."""
    weights, sums = scratch.level_weights, scratch.level_sums
    level_count = len(sums) // _TILE_ROWS
    sums[:] = 0
    log_likelihood, product = 0.0, 1.0
    for row in range(start, stop):
        for entry in range(levels.indptr[row], levels.indptr[row + 1]):
            fetch_ahead(columns, levels.indices, entry)
            line, column = (row - start) * level_count + int(levels.data[entry]), levels.indices[entry]
            chance = row_dot(weights, line, columns, column)
            add_row(sums, line, np.float32(1) / chance, columns, column)
            product *= chance
            if product < _SMALL_PRODUCT:
                log_likelihood += math.log(product)
                product = 1.0
    return log_likelihood + math.log(product)


@kernel
def _expect(
    levels: Rows,
    start: int,
    stop: int,
    rows: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    table_transposed: np.ndarray,
    scratch: _Scratch,
    row_sums: np.ndarray,
    table_sums: np.ndarray,
) -> float:
    log_likelihood = 0.0
    for first in range(start, stop, _TILE_ROWS):
        last = min(first + _TILE_ROWS, stop)
        multiply(rows[first:last], table, scratch.weights)
        log_likelihood += _add_shares(levels, first, last, columns, scratch)
        multiply(scratch.sums[: last - first], table_transposed, row_sums[first:last])
        multiply(rows[first:last].T, scratch.sum_panels, scratch.table)
        for cluster in range(len(table_sums)):
            for cell in range(table_sums.shape[1]):
                table_sums[cluster, cell] += scratch.table[cluster, cell]
    return log_likelihood


def expectation(levels: CSR, rows: np.ndarray, columns: np.ndarray, table: np.ndarray, n_jobs: int) -> Expectation:
    """The expected counts of ratings whose values are `levels`, from 0.

    `rows` and `columns` hold each side's memberships, the latter `widened`. `table[k, r, l]` is the chance of level r
    between the rows' cluster k and the columns' cluster l. No rating may have the chance 0.
    """
    clusters, level_count, column_clusters = table.shape
    rows = frozen(rows, np.float32)
    flat = widened(table.reshape(-1, column_clusters)).reshape(clusters, -1)
    panels, transposed = as_panels(flat), transposed_panels(flat)
    row_sums = widened(np.broadcast_to(np.float32(0), rows.shape))

    # The blocks are cut as for one thread, so that the order of the table's sum never depends on the threads.
    row_costs = costs.PANEL_ENTRY * levels.row_counts + 3 * costs.FACTOR_PRODUCT * flat.size
    parts = [part for (part,) in blocks.cut(row_costs, 1)]
    table_sums, log_likelihoods = np.zeros((len(parts), *flat.shape)), np.zeros(len(parts))

    def task(at: int, part: slice) -> None:
        scratch = _new_scratch(flat, columns.shape[1])
        log_likelihoods[at] = _expect(
            levels.arrays, part.start, part.stop, rows, columns, panels, transposed, scratch, row_sums, table_sums[at]
        )

    blocks.run(task, list(enumerate(parts)), n_jobs)
    cells = table_sums.sum(axis=0).reshape(clusters, level_count, -1)[:, :, :column_clusters]
    return Expectation(rows * row_sums[:, :clusters], table * cells, float(log_likelihoods.sum()))
