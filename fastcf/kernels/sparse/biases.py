"""Fits the baseline estimate, mean + user bias + item bias, by alternating regularised means.

See Koren (2010), "Factor in the neighbors".
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows

# `aggregate(f)` returns the sum of f(shard) over a matrix's shards of rows. Without a cluster there is one shard.
Aggregator = Callable[[Callable[[CSR], Any]], Any]

SWEEPS, USER_PENALTY, ITEM_PENALTY = 10, 15.0, 10.0


def aggregator_of(matrix: CSR) -> Aggregator:
    """Return a function that calls its argument on `matrix`. On a cluster, it would sum the results of all shards."""
    return lambda function: function(matrix)


class Baseline(NamedTuple):
    """A fitted baseline. It stores only column biases; any shard can compute its own rows' biases from them."""

    mean: float
    columns: np.ndarray
    row_penalty: float
    columns_for_rows: np.ndarray  # for `rows`. If the rows are updated first, this is one sweep older than `columns`.

    def rows(self, matrix: CSR) -> np.ndarray:
        return _sweep(matrix, self.mean, self.columns_for_rows, self.row_penalty)[0]

    def estimates(self, matrix: CSR) -> np.ndarray:
        """Return the baseline estimate of every entry."""
        return matrix.spread(self.mean + self.rows(matrix)) + self.columns[matrix.indices]


@kernel
def _sweep_rows(
    matrix: Rows, mean: float, columns: np.ndarray, penalty: float, rows: np.ndarray, residuals: np.ndarray
) -> None:
    indptr, indices, values = matrix
    for row in range(len(rows)):
        total, count = 0.0, indptr[row + 1] - indptr[row]
        for entry in range(indptr[row], indptr[row + 1]):
            total += values[entry] - mean - columns[indices[entry]]
        rows[row] = bias = total / (penalty + count) if count else 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            residuals[indices[entry]] += values[entry] - mean - bias


def _sweep(matrix: CSR, mean: float, columns: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the row biases given the column biases, and each column's sum of value - mean - row bias."""
    rows, residuals = np.empty(matrix.shape[0]), np.zeros(matrix.shape[1])
    _sweep_rows(matrix.arrays, mean, columns, penalty, rows, residuals)
    return rows, residuals


def _column_residuals(matrix: CSR, mean: float, columns: np.ndarray, penalty: float) -> np.ndarray:
    return _sweep(matrix, mean, columns, penalty)[1]


def global_mean(aggregate: Aggregator) -> float:
    ratings, count = aggregate(lambda part: np.array([part.data.sum(), part.nnz]))
    return float(ratings / max(count, 1))


def fit_baseline(
    aggregate: Aggregator,
    rows_are_items: bool = False,
    sweeps: int = SWEEPS,
    user_penalty: float = USER_PENALTY,
    item_penalty: float = ITEM_PENALTY,
) -> Baseline:
    """Fit the biases. Each sweep updates the items and then the users, whichever of them are the rows."""
    row_penalty, column_penalty = (item_penalty, user_penalty) if rows_are_items else (user_penalty, item_penalty)
    counts = aggregate(lambda part: part.column_counts)
    mean, damped_counts = global_mean(aggregate), np.maximum(counts + column_penalty, 1)
    columns = previous = np.zeros(len(counts))
    for sweep in range(sweeps):
        penalty = row_penalty if rows_are_items or sweep else np.inf  # users start without a bias
        residuals = aggregate(partial(_column_residuals, mean=mean, columns=columns, penalty=float(penalty)))
        previous, columns = columns, residuals / damped_counts
    return Baseline(mean, columns, float(row_penalty), previous if rows_are_items else columns)
