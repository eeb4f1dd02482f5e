"""Dot products of given pairs of sparse rows."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows, frozen
from fastcf.kernels.sparse.sorting import first_from
from fastcf.runtime import blocks

_NANOSECONDS_PER_SEARCH = 10.0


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

    blocks.run_parts(task, _NANOSECONDS_PER_SEARCH * (walked.row_counts[others] + 1), n_jobs, "Scoring")
    return out
