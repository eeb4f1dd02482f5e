"""The mean of a row's values over the columns that it shares with each neighbour."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks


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
