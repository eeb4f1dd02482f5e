"""How metrics prepare their values.

Each function reads what it needs of the whole data through `aggregate`, and returns the step that
prepares any rows of it. So a query matrix, or one shard on a cluster, is weighted like the rest.
"""

from collections.abc import Callable

import numpy as np

from fastcf.kernels.sparse.biases import Aggregator, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import column_sums, row_means, row_sums

Prepare = Callable[[CSR], CSR]

DISCOUNTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": lambda counts: 1 / np.log1p(counts),
    "sqrt": lambda counts: 1 / np.sqrt(counts),
}


def _counts(aggregate: Aggregator) -> np.ndarray:
    return aggregate(lambda part: part.column_counts)


def _rows(aggregate: Aggregator) -> int:
    return aggregate(lambda part: part.shape[0])


def _idf(aggregate: Aggregator) -> np.ndarray:
    # Both rows carry it, so its sign cancels; without one the values suit the faster lanes.
    return np.abs(np.log(max(_rows(aggregate), 1)) - np.log1p(_counts(aggregate)))


def _centred(matrix: CSR, centres: np.ndarray, remainders: np.ndarray | float = 0.0) -> CSR:
    """Subtract per-entry centres, then the remainders that were too fine for them to hold.

    A value equal to its centre, but for rounding, becomes exactly 0.
    """
    centred = matrix.data - centres
    centred -= remainders
    centred[np.abs(centred) <= np.abs(matrix.data) * 2.0**-50] = 0
    return matrix.with_data(centred)


def unchanged(aggregate: Aggregator, **_: object) -> Prepare:
    return lambda matrix: matrix


def tfidf(aggregate: Aggregator, **_: object) -> Prepare:
    idf = _idf(aggregate)
    return lambda matrix: matrix.with_data(np.sqrt(matrix.data) * idf[matrix.indices])


def bm25(aggregate: Aggregator, k1: float, b: float, **_: object) -> Prepare:
    idf = _idf(aggregate) * (k1 + 1)
    mean_length = aggregate(lambda part: part.data.sum()) / max(_rows(aggregate), 1) or 1.0

    def prepare(matrix: CSR) -> CSR:
        bottom = matrix.spread(k1 * (1 - b + b * row_sums(matrix) / mean_length)) + matrix.data
        return matrix.with_data(matrix.data / np.maximum(bottom, 1e-300) * idf[matrix.indices])

    return prepare


def random_walk(aggregate: Aggregator, alpha: float, **_: object) -> Prepare:
    """Each row takes half of the step through a column, which keeps their product symmetric."""
    sums = aggregate(column_sums)
    share = np.where(sums > 0, sums, 1) ** (-alpha / 2)
    return lambda matrix: matrix.with_data(matrix.data**alpha * (matrix.data > 0) * share[matrix.indices])


def less_row_means(aggregate: Aggregator, **_: object) -> Prepare:
    def prepare(matrix: CSR) -> CSR:
        means = matrix.spread(row_means(matrix))
        remainders = row_sums(matrix.with_data(matrix.data - means)) / np.maximum(matrix.row_counts, 1)
        return _centred(matrix, means, matrix.spread(remainders))

    return prepare


def less_column_means(aggregate: Aggregator, **_: object) -> Prepare:
    counts = np.maximum(_counts(aggregate), 1)
    rough = aggregate(column_sums) / counts  # a second pass removes this one's rounding
    remainders = aggregate(lambda part: column_sums(part.with_data(part.data - rough[part.indices]))) / counts
    return lambda matrix: _centred(matrix, rough[matrix.indices], remainders[matrix.indices])


def less_baseline(aggregate: Aggregator, rows_are_items: bool, **_: object) -> Prepare:
    baseline = fit_baseline(aggregate, rows_are_items)
    return lambda matrix: _centred(matrix, baseline.estimates(matrix))


def discounted(aggregate: Aggregator, discount: str) -> Prepare:
    """Weight each column's terms by its count, so that the weights average 1 over the ratings."""
    counts = _counts(aggregate)
    weights = DISCOUNTS[discount](np.maximum(counts, 1))
    roots = np.sqrt(weights * counts.sum() / ((weights * counts).sum() or 1))
    return lambda matrix: matrix.with_data(matrix.data * roots[matrix.indices])
