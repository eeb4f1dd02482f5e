"""The ways in which metrics weight or centre their values.

Each function gets statistics of the whole data through `aggregate`, and returns a function that prepares any rows. So a
query matrix, or one shard on a cluster, is weighted in the same way as the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.biases import Aggregator, fit_baseline
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sums import column_sums, exact_row_means, row_sums

Prepare = Callable[[CSR], CSR]

_ROUNDING = 2.0**-50  # a few times the relative error of float64

DISCOUNTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": lambda counts: 1 / np.log1p(counts),
    "sqrt": lambda counts: 1 / np.sqrt(counts),
}


def _column_counts(aggregate: Aggregator) -> np.ndarray:
    return aggregate(lambda part: part.column_counts)


def _row_count(aggregate: Aggregator) -> int:
    return aggregate(lambda part: part.shape[0])


def _idf(aggregate: Aggregator) -> np.ndarray:
    # Both rows are multiplied by it, so its sign cancels. Values that are not negative allow faster kernels.
    return np.abs(np.log(max(_row_count(aggregate), 1)) - np.log1p(_column_counts(aggregate)))


class _Centres(NamedTuple):
    """A value to subtract from each row or column, in two parts for more precision than one float64 has."""

    values: np.ndarray
    remainders: np.ndarray


def _exact(values: np.ndarray) -> _Centres:
    return _Centres(values, np.zeros(len(values)))


@kernel
def _subtract(matrix: Rows, rows: _Centres, columns: _Centres, centred: np.ndarray) -> None:
    for row in range(len(rows.values)):
        centre, remainder = rows.values[row], rows.remainders[row]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column, value = matrix.indices[entry], matrix.data[entry]
            rest = value - (centre + columns.values[column]) - (remainder + columns.remainders[column])
            centred[entry] = rest if abs(rest) > abs(value) * _ROUNDING else 0.0


def _centred(matrix: CSR, rows: _Centres | None = None, columns: _Centres | None = None) -> CSR:
    """Subtract the row's and the column's centre from each value. A result that is only rounding error becomes 0."""
    no_rows, no_columns = (_exact(np.zeros(side)) for side in matrix.shape)
    centred = np.empty(matrix.nnz)
    _subtract(matrix.arrays, rows or no_rows, columns or no_columns, centred)
    return matrix.with_data(centred)


def unchanged(aggregate: Aggregator, **_: object) -> Prepare:
    return lambda matrix: matrix


def tfidf(aggregate: Aggregator, **_: object) -> Prepare:
    idf = _idf(aggregate)
    return lambda matrix: matrix.with_data(np.sqrt(matrix.data) * idf[matrix.indices])


def bm25(aggregate: Aggregator, k1: float, b: float, **_: object) -> Prepare:
    idf = _idf(aggregate) * (k1 + 1)
    mean_length = aggregate(lambda part: part.data.sum()) / max(_row_count(aggregate), 1) or 1.0

    def prepare(matrix: CSR) -> CSR:
        denominator = matrix.spread(k1 * (1 - b + b * row_sums(matrix) / mean_length)) + matrix.data
        return matrix.with_data(matrix.data / np.maximum(denominator, 1e-300) * idf[matrix.indices])

    return prepare


def random_walk(aggregate: Aggregator, alpha: float, **_: object) -> Prepare:
    """Return a function that weights rows for RP3beta: each value becomes value**alpha / column sum**(alpha / 2).

    The column's exponent is halved because a dot product multiplies two such values.
    """
    sums = aggregate(column_sums)
    share = np.where(sums > 0, sums, 1) ** (-alpha / 2)
    return lambda matrix: matrix.with_data(matrix.data**alpha * (matrix.data > 0) * share[matrix.indices])


def subtract_row_means(aggregate: Aggregator, **_: object) -> Prepare:
    return lambda matrix: _centred(matrix, rows=_Centres(*exact_row_means(matrix)))


def subtract_column_means(aggregate: Aggregator, **_: object) -> Prepare:
    counts = np.maximum(_column_counts(aggregate), 1)
    rough = aggregate(column_sums) / counts  # a second pass removes this one's rounding
    remainders = aggregate(lambda part: column_sums(part, rough)) / counts
    return lambda matrix: _centred(matrix, columns=_Centres(rough, remainders))


def subtract_baseline(aggregate: Aggregator, rows_are_items: bool, **_: object) -> Prepare:
    baseline = fit_baseline(aggregate, rows_are_items)
    return lambda matrix: _centred(matrix, _exact(baseline.mean + baseline.rows(matrix)), _exact(baseline.columns))


def discounted(aggregate: Aggregator, discount: str) -> Prepare:
    """Give common columns less weight. The weights are scaled to average 1 over all entries."""
    counts = _column_counts(aggregate)
    weights = DISCOUNTS[discount](np.maximum(counts, 1))
    roots = np.sqrt(weights * counts.sum() / ((weights * counts).sum() or 1))
    return lambda matrix: matrix.with_data(matrix.data * roots[matrix.indices])
