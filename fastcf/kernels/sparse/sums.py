"""Sums and means of a matrix's rows and columns, and running totals of purchases and returns."""

import numpy as np

from fastcf.kernels.jit import frozen, helper, kernel, reduction
from fastcf.kernels.sparse.csr import CSR, Rows

_ROUNDING = 1e-12  # quantities such as 0.1 + 0.2 - 0.3 must count as 0


@reduction
def _total(values: np.ndarray, squared: bool) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * (values[i] if squared else 1.0)
    return total


@kernel
def _row_sums(matrix: Rows, squared: bool, sums: np.ndarray) -> None:
    for row in range(len(sums)):
        sums[row] = _total(matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]], squared)


def row_sums(matrix: CSR, squared: bool = False) -> np.ndarray:
    """Return each row's sum of values, or of their squares."""
    sums = np.empty(matrix.shape[0])
    _row_sums(matrix.arrays, squared, sums)
    return sums


@kernel
def _column_sums(matrix: Rows, centres: np.ndarray, sums: np.ndarray) -> None:
    for entry in range(len(matrix.data)):
        column = matrix.indices[entry]
        sums[column] += matrix.data[entry] - centres[column]


def column_sums(matrix: CSR, centres: np.ndarray | None = None) -> np.ndarray:
    """Return each column's sum of values. If `centres` is given, the column's centre is subtracted from each value."""
    sums = np.zeros(matrix.shape[1])
    _column_sums(matrix.arrays, np.zeros_like(sums) if centres is None else centres, sums)
    return sums


@helper
def _mean_deviation(values: np.ndarray, centre: float) -> float:
    """Return the mean of `values - centre`. As a `reduction`, it could subtract last and so lose precision."""
    total = 0.0
    for value in values:
        total += value - centre
    return total / max(len(values), 1)


@kernel
def _row_means(matrix: Rows, means: np.ndarray, remainders: np.ndarray) -> None:
    for row in range(len(means)):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        mean = _total(values, False) / max(len(values), 1)
        means[row] = mean = mean + _mean_deviation(values, mean)  # a second pass removes the first one's rounding
        if len(remainders):
            remainders[row] = _mean_deviation(values, mean)


def exact_row_means(matrix: CSR) -> tuple[np.ndarray, np.ndarray]:
    """Return `row_means`, and the rounding error of each: the true mean minus the float64 one."""
    means, remainders = np.empty(matrix.shape[0]), np.empty(matrix.shape[0])
    _row_means(matrix.arrays, means, remainders)
    return means, remainders


def row_means(matrix: CSR) -> np.ndarray:
    """Return each row's mean, or 0 for an empty row."""
    means = np.empty(matrix.shape[0])
    _row_means(matrix.arrays, means, np.empty(0))
    return means


@kernel
def _overlaps(queries: Rows, rows: np.ndarray, lengths: np.ndarray, work: np.ndarray) -> None:
    for place, row in enumerate(rows):
        total = 0
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            total += lengths[queries.indices[entry]]
        work[place] = total


def overlaps(queries: CSR, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the sum of `lengths[column]` over the entries of each of `rows`: its work in a sparse product."""
    work = np.empty(len(rows))
    _overlaps(queries.arrays, rows, lengths, work)
    return work


def not_cancelled(quantities: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Return, for each event, whether it comes after the last time that returns cancelled all earlier purchases.

    A return has a negative quantity. The events of each (user, item) pair are adjacent, oldest first, and `is_first`
    marks the first of them.
    """
    marks = np.empty(len(quantities), bool)
    _mark_not_cancelled(frozen(quantities, np.float64), frozen(is_first, np.bool_), marks)
    return marks


@kernel
def _mark_not_cancelled(quantities: np.ndarray, is_first: np.ndarray, marks: np.ndarray) -> None:
    held = traded = 0.0
    since = 0
    for event, quantity in enumerate(quantities):
        if is_first[event]:
            held, traded, since = 0.0, 0.0, event
        held += quantity
        traded += abs(quantity)
        marks[event] = True
        if held <= _ROUNDING * traded:
            for cancelled in range(since, event + 1):
                marks[cancelled] = False
            held, traded, since = 0.0, 0.0, event + 1
