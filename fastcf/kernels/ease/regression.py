"""EASE's ridge regression, and its exact solution as a dense matrix. `sparse.py` solves it for large catalogues.

See Steck (2019), "Embarrassingly shallow autoencoders for sparse data". The penalty for dropout is from Steck (2020),
"Autoencoders that don't overfit towards the identity".
"""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg.lapack import spotrf, spotri

from fastcf.errors import InputError
from fastcf.kernels.jit import frozen, kernel
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums
from fastcf.runtime import blocks, memory, progress

# A user with more likes than this, such as a crawler, links almost all pairs of items. Summing those pairs one by one
# would take most of the time, so the sparse model adds such a user to each item's own small regression instead.
LONGEST_HISTORY = 20_000
_TILE = 64  # a square of this side and its mirror image both fit in the L1 cache
_SMALLEST_PIVOT = 1e-6  # as a share of its diagonal cell. In float32, a smaller pivot is only rounding error.


class Regression(NamedTuple):
    """The regressions of all the items, where X is the users x items matrix of likes.

    The Gram matrix is G = X' diag(user_weights) X. Item j's weights b solve (G + diag(penalties)) b = G[:, j], with
    row and column j left out so that an item cannot predict itself.
    """

    item_users: CSR  # X', items x users; its values are 1, or weights for kinds of event
    user_weights: np.ndarray
    penalties: np.ndarray
    is_long: np.ndarray  # whether each user has over `LONGEST_HISTORY` likes

    @classmethod
    def of(cls, likes: CSR, regularization: float, dropout: float, user_discount: float, n_jobs: int) -> Regression:
        if not likes.value_stats.all_ones:  # so that the penalties suit weights of any size
            likes = likes.with_data(likes.data / np.sqrt(np.mean(likes.data**2)))
        counts, item_users = likes.row_counts, likes.transpose(n_jobs)
        weights = np.maximum(counts, 1.0) ** -user_discount
        weights *= likes.nnz / (weights * counts).sum()  # so that they average 1 over the entries
        diagonal = row_sums(item_users.with_data(weights[item_users.indices] * item_users.data**2))
        penalties = regularization + diagonal * dropout / (1 - dropout)
        return cls(item_users, frozen(weights, np.float64), penalties, counts > LONGEST_HISTORY)

    def among(self, items: np.ndarray) -> Regression:
        """Return the regression of these items alone, renumbered in this order."""
        return self._replace(item_users=self.item_users.take(items), penalties=self.penalties[items])

    def split(self) -> tuple[Regression, np.ndarray]:
        """Return the regression without the users who have over `LONGEST_HISTORY` likes, and those users as an array.

        The array Z has a float32 row for each of them, such that Z'Z is what they add to G.
        """
        item_users, is_long = self.item_users, self.is_long
        if not is_long.any():
            return self, np.empty((0, item_users.shape[0]), np.float32)
        of_long, users = is_long[item_users.indices], np.flatnonzero(is_long)
        theirs = item_users.select(of_long).transpose().take(users)
        rows = np.zeros(theirs.shape, np.float32)
        rows[theirs.entry_rows(), theirs.indices] = theirs.data * theirs.spread(np.sqrt(self.user_weights[users]))
        return self._replace(item_users=item_users.select(~of_long)), rows

    def gram(self, n_jobs: int) -> np.ndarray:
        """Return G as a dense float32 array."""
        scaled = self.item_users.with_data(np.sqrt(self.user_weights)[self.item_users.indices] * self.item_users.data)
        return Comparison.of(Measure("dot"), scaled, n_jobs=n_jobs).dense(n_jobs=n_jobs)


def dense_weights(problem: Regression, n_jobs: int) -> np.ndarray:
    """Return the exact weights B, where B[i, j] leads from item i to item j.

    B = I - P / diag(P), where P is the inverse of G + diag(penalties).
    """
    size = len(problem.penalties)
    memory.require(4 * size**2, f"dense EASE on {size:,} items", "give a smaller k, such as 200")
    matrix = problem.gram(n_jobs)
    # An item with no users may have a penalty of 0. It gets no weights, so any positive penalty will do.
    matrix[np.diag_indices(size)] += np.where(problem.item_users.row_counts > 0, problem.penalties, 1)
    _invert_upper_triangle(matrix, n_jobs)
    scales = -1 / matrix.diagonal()
    blocks.run(partial(_mirror_and_scale, matrix, scales), [(top,) for top in range(0, size, _TILE)], n_jobs)
    return matrix


def _invert_upper_triangle(matrix: np.ndarray, n_jobs: int) -> None:
    """Overwrite the upper triangle of a symmetric, C-ordered float32 matrix with that of its inverse."""
    smallest_pivots = _SMALLEST_PIVOT * matrix.diagonal()
    # SciPy would copy a C-ordered array. The transpose is in Fortran order, and its lower triangle is our upper one.
    with blocks.library_threads(n_jobs):
        progress.report("Inverting", 0, 2)
        cholesky, failed = spotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        # LAPACK accepts any positive pivot, even one that rounding has left in a singular matrix.
        if failed or not (cholesky.diagonal() ** 2 > smallest_pivots).all():
            raise InputError("some items are too alike for so little regularization; raise it, or dropout")
        progress.report("Inverting", 1, 2)
        spotri(cholesky, lower=True, overwrite_c=True)
        progress.report("Inverting", 2, 2)


@kernel
def _mirror_and_scale(matrix: np.ndarray, scales: np.ndarray, top: int) -> None:
    """Copy `_TILE` rows of the upper triangle to the lower one, scale each column, and set the diagonal to 0."""
    bottom = min(top + _TILE, len(matrix))
    for left in range(top, len(matrix), _TILE):
        for column in range(left, min(left + _TILE, len(matrix))):
            for row in range(top, min(bottom, column)):
                value = matrix[row, column]
                matrix[row, column] = value * scales[column]
                matrix[column, row] = value * scales[row]
    for row in range(top, bottom):
        matrix[row, row] = 0
