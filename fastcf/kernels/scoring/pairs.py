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


@kernel
def _shared_means(values: Rows, graph: Rows, first: int, stop: int, line: np.ndarray, means: np.ndarray) -> None:
    for row in range(first, stop):
        own = slice(values.indptr[row], values.indptr[row + 1])
        for i, column in enumerate(values.indices[own]):
            line[column] = values.data[own][i]
        for entry in range(graph.indptr[row], graph.indptr[row + 1]):
            other, total, count = graph.indices[entry], 0.0, 0
            for column in values.indices[values.indptr[other] : values.indptr[other + 1]]:
                total += line[column]
                count += line[column] > 0
            means[entry] = total / max(count, 1)
        for column in values.indices[own]:
            line[column] = 0


def shared_means(values: CSR, graph: CSR, n_jobs: int) -> np.ndarray:
    """For each entry of `graph`, the mean of its row's positive `values` in the columns that both rows have."""
    means, line = np.empty(graph.nnz), blocks.per_thread(lambda: np.zeros(values.shape[1]))

    def task(part: slice) -> None:
        _shared_means(values.arrays, graph.arrays, part.start, part.stop, line(), means)

    blocks.run_parts(task, graph.row_counts * (values.nnz / values.shape[0]) + 1, n_jobs)
    return means
