"""The squared error of a factorisation on its entries, and that error's gradient, in one pass."""

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import widened
from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.transfer.vectors import add_row, fetch_ahead, row_dot
from fastcf.runtime import blocks


@kernel
def _add_errors(
    matrix: Rows, start: int, stop: int, left: np.ndarray, right: np.ndarray, squares: np.ndarray, slopes: np.ndarray
) -> None:
    for row in range(start, stop):
        total = 0.0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            fetch_ahead(right, matrix.indices, entry)
            error = row_dot(left, row, right, matrix.indices[entry]) - matrix.data[entry]
            add_row(slopes, row, np.float32(error), right, matrix.indices[entry])
            total += error * error
        squares[row] = total


def squared_error(matrix: CSR, left: np.ndarray, right: np.ndarray, n_jobs: int) -> tuple[float, np.ndarray]:
    """The sum of (left[row] . right[column] - value)² over the entries, and half its gradient in `left`.

    `right` is `widened`, since it is often the same from one call to the next.
    """
    rank, left = left.shape[1], widened(left)
    squares, slopes = np.empty(len(left)), np.zeros_like(left)

    def task(part: slice) -> None:
        _add_errors(matrix.arrays, part.start, part.stop, left, right, squares, slopes)

    blocks.run_parts(task, costs.PANEL_ENTRY * (matrix.row_counts + 1), n_jobs)
    return float(squares.sum()), slopes[:, :rank]
