"""Sums and means by row and by column."""

import numpy as np

from fastcf.kernels.jit import kernel, reduction
from fastcf.kernels.sparse.csr import CSR, Rows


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
    """Each row's sum of values, or of their squares."""
    sums = np.empty(matrix.shape[0])
    _row_sums(matrix.arrays, squared, sums)
    return sums


def column_sums(matrix: CSR) -> np.ndarray:
    return np.bincount(matrix.indices, matrix.data, matrix.shape[1])


def row_means(matrix: CSR) -> np.ndarray:
    """Each row's mean, 0 if it is empty. A second pass removes the first one's rounding."""
    counts = np.maximum(matrix.row_counts, 1)
    rough = row_sums(matrix) / counts
    return rough + row_sums(matrix.with_data(matrix.data - matrix.spread(rough))) / counts
