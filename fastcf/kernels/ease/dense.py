"""Exact EASE, from one inverse."""

import numpy as np

from fastcf.errors import InputError
from fastcf.kernels.ease.problem import Regression
from fastcf.kernels.jit import kernel
from fastcf.runtime import blocks, memory

_TILE = 64  # a square of the matrix and its mirror image both stay in the first-level cache


def dense_weights(problem: Regression, n_jobs: int) -> np.ndarray:
    """B = I - P / diag(P), where P is the inverse of G + diag(penalties). B[i, j] leads from item i to item j."""
    from scipy.linalg import lapack

    size = len(problem.penalties)
    memory.require(4 * size**2, f"dense EASE on {size:,} items", "give a smaller k, such as 200")
    matrix = problem.gram(n_jobs)
    # An item that nobody likes has no penalty without regularization. Any will do, since it gets no weights.
    matrix[np.diag_indices(size)] += np.where(problem.fans.row_counts > 0, problem.penalties, 1)
    with blocks.library_threads(n_jobs):
        # LAPACK works in place on the transpose, so its lower triangle is our upper one.
        factor, failed = lapack.spotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            raise InputError("some items are too alike for so little regularization; raise it, or dropout")
        inverse = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    scales = -1 / inverse.diagonal()
    tops = range(0, size, _TILE)
    blocks.run(lambda top: _mirror_and_scale(inverse, scales, top), [(top,) for top in tops], n_jobs)
    return inverse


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
