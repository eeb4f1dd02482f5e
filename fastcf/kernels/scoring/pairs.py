"""Dot products of given pairs."""

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows, frozen
from fastcf.kernels.sparse.sorting import first_from
from fastcf.runtime import blocks


@kernel
def _dots(searched: Rows, searched_rows: np.ndarray, walked: Rows, walked_rows: np.ndarray, out: np.ndarray) -> None:
    for pair in range(len(out)):
        start, stop = searched.indptr[searched_rows[pair]], searched.indptr[searched_rows[pair] + 1]
        columns, values = searched.indices[start:stop], searched.data[start:stop]
        total = 0.0
        for entry in range(walked.indptr[walked_rows[pair]], walked.indptr[walked_rows[pair] + 1]):
            at = first_from(columns, walked.indices[entry])
            if at < len(columns) and columns[at] == walked.indices[entry]:
                total += values[at] * walked.data[entry]
        out[pair] = total


def sparse_dots(
    searched: CSR, searched_rows: np.ndarray, walked: CSR, walked_rows: np.ndarray, n_jobs: int = -1
) -> np.ndarray:
    """searched[searched_rows[i]] . walked[walked_rows[i]] for each i. Only `searched` needs sorted rows."""
    ones, others = frozen(searched_rows, np.int32), frozen(walked_rows, np.int32)
    out = np.empty(len(ones))

    def task(part: slice) -> None:
        _dots(searched.arrays, ones[part], walked.arrays, others[part], out[part])

    blocks.run_parts(task, costs.PAIR_TERM * (walked.row_counts[others] + 1), n_jobs, "Scoring")
    return out


@kernel
def _column_dots(histories: Rows, rows: np.ndarray, matrix: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for pair, row in enumerate(rows):
        total = 0.0
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            total += histories.data[entry] * matrix[histories.indices[entry], columns[pair]]
        out[pair] = total


def dense_dots(histories: CSR, rows: np.ndarray, matrix: np.ndarray, columns: np.ndarray, n_jobs: int) -> np.ndarray:
    """histories[rows[i]] . matrix[:, columns[i]] for each i."""
    rows, columns, out = frozen(rows, np.uint32), frozen(columns, np.uint32), np.empty(len(rows))

    def task(part: slice) -> None:
        _column_dots(histories.arrays, rows[part], matrix, columns[part], out[part])

    blocks.run_parts(task, costs.PAIR_TERM * (histories.row_counts[rows] + 1), n_jobs, "Scoring")
    return out
