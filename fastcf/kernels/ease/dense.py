"""Exact EASE, from one inverse."""

from functools import partial

import numpy as np

from fastcf.errors import InputError
from fastcf.kernels.ease.regression import Regression
from fastcf.kernels.factors.inverse import negated_inverse
from fastcf.kernels.factors.products import PANEL
from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks, memory

_TILE = 64  # a square of the matrix and its mirror image both stay in the first-level cache


def dense_weights(problem: Regression, n_jobs: int) -> np.ndarray:
    """B = I - P / diag(P), where P is the inverse of G + diag(penalties). B[i, j] leads from item i to item j."""
    size = len(problem.penalties)
    side = -(-size // PANEL) * PANEL
    memory.require(4 * side**2, f"dense EASE on {size:,} items", "give a smaller k, such as 200")
    fans = problem.fans
    with_spare = CSR.trusted(
        np.pad(fans.indptr, (0, side - size), "edge"), fans.indices, fans.data, (side, fans.shape[1])
    )
    matrix = problem._replace(fans=with_spare).gram(n_jobs)
    # An item that nobody likes may have no penalty. Any will do, since it gets no weights.
    matrix[np.diag_indices(side)] += np.where(with_spare.row_counts > 0, np.pad(problem.penalties, (0, side - size)), 1)
    if not negated_inverse(matrix, n_jobs):
        raise InputError("some items are too alike for so little regularization; raise it, or dropout")
    scales = -1 / matrix.diagonal()
    blocks.run(partial(_mirror_and_scale, matrix, scales), [(top,) for top in range(0, side, _TILE)], n_jobs)
    return _without_spare(matrix, size)


def _without_spare(matrix: np.ndarray, size: int) -> np.ndarray:
    """The top left square, moved together in place, since a copy might not fit."""
    square = matrix.reshape(-1)[: size * size].reshape(size, size)
    for row in range(1, size if size < len(matrix) else 0):
        square[row] = matrix[row, :size]
    return square


@kernel
def _mirror_and_scale(matrix: np.ndarray, scales: np.ndarray, top: int) -> None:
    """From a band of rows of the upper triangle, write both triangles, scaled by column, and a diagonal of 0."""
    bottom = min(top + _TILE, len(matrix))
    for left in range(top, len(matrix), _TILE):
        for column in range(left, min(left + _TILE, len(matrix))):
            for row in range(top, min(bottom, column)):
                value = matrix[row, column]
                matrix[row, column] = value * scales[column]
                matrix[column, row] = value * scales[row]
    for row in range(top, bottom):
        matrix[row, row] = 0
