"""CST's factorisation U B V', whose orthonormal U and V stay near the principal coordinates of other ratings.

Here orthonormal means U'U = n I, for the n rows that count. Then a coordinate is about 1 at any size of data.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcf.kernels.ease.spectrum import by_subspace_iteration
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.transfer.errors import squared_error
from fastcf.models.factorization import Encoding
from fastcf.runtime import progress

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_COUNT_DAMPING = 5.0
_OVERSAMPLING = 6
_CORE_TOLERANCE, _CORE_STEPS = 0.01, 30
_STEP_LENGTHS = 1.0, 0.5, 0.25, 0.1, 0.01


class Side(NamedTuple):
    """The users or the items: the target with them as its rows, and their orthonormal anchor, with its weight."""

    targets: CSR
    anchor: np.ndarray
    weight: float
    size: int  # the n of U'U = n I


class Solution(NamedTuple):
    users: np.ndarray
    core: np.ndarray
    items: np.ndarray
    losses: np.ndarray  # after each sweep


def principal_coordinates(source: CSR, rank: int, seed: int, n_jobs: int) -> np.ndarray:
    """The leading right singular vectors of `source`, as `rank` columns, or fewer if it has no more.

    An entry is 1 plus its standardised value, so both having an item and liking it count. The roots of both sides'
    counts divide it, or the most active would own every vector.
    """
    encoding = Encoding.standardising(source.data)
    rows, columns = ((counts + _COUNT_DAMPING) ** -0.5 for counts in (source.row_counts, source.column_counts))
    entries = (1 + (source.data - encoding.mean) / encoding.spread) * source.spread(rows) * columns[source.indices]
    matrix = source.with_data(entries)
    products = _operator(matrix, n_jobs), _operator(matrix.transpose(n_jobs), n_jobs)
    values, vectors = by_subspace_iteration(*products, panel_width(rank + _OVERSAMPLING), seed)
    return vectors[:rank][values[:rank] > 0.01 * values[0]].T.astype(float)


def _operator(matrix: CSR, n_jobs: int) -> "LinearOperator":
    """Products with `matrix` on every thread, where SciPy's take one. They are minus the error's slope at zero."""
    from scipy.sparse.linalg import LinearOperator

    def times(columns: np.ndarray) -> np.ndarray:
        zeros = np.broadcast_to(np.float32(0), (matrix.shape[0], columns.shape[1]))
        return -squared_error(matrix, zeros, widened(columns), n_jobs)[1]

    return LinearOperator(matrix.shape, times, matmat=times, dtype=np.float32)


def orthonormal(factors: np.ndarray, size: int) -> np.ndarray:
    """The nearest matrix to `factors` whose columns are orthogonal, with the squared length `size`."""
    squares, rotation = np.linalg.eigh(factors.T @ factors / size)
    return factors @ ((rotation / np.sqrt(squares)) @ rotation.T)


def solve(users: Side, items: Side, penalty: float, iterations: int, n_jobs: int) -> Solution:
    """Minimise the squared error, plus each side's weighted squared distance from its anchor, plus penalty |B|²."""
    left, right = users.anchor, items.anchor
    core, losses = np.zeros((left.shape[1], right.shape[1])), np.empty(iterations)
    for sweep in range(iterations):
        if len(left) <= len(right):  # its dense work is on the rows, so the smaller side gives them
            core = _least_squares(users.targets, left, core, right, penalty, n_jobs)
        else:
            core = _least_squares(items.targets, right, core.T, left, penalty, n_jobs).T
        left, _ = _stepped(users, left, core, right, penalty, n_jobs)
        right, loss = _stepped(items, right, core.T, left, penalty, n_jobs)
        losses[sweep] = loss + _pull(users, left) + penalty * np.square(core).sum()
        progress.report("Factorising", sweep + 1, iterations)
    return Solution(left, core, right, losses)


def _least_squares(
    targets: CSR, left: np.ndarray, core: np.ndarray, right: np.ndarray, penalty: float, n_jobs: int
) -> np.ndarray:
    """The best core, by conjugate gradient from the last. Each of its steps lowers the loss."""
    from scipy.sparse.linalg import LinearOperator, cg

    fixed, zeros = widened(right), targets.with_data(np.zeros(targets.nnz))

    def slope(matrix: CSR, flat: np.ndarray) -> np.ndarray:
        slopes = squared_error(matrix, left @ flat.reshape(core.shape), fixed, n_jobs)[1]
        return (left.T @ slopes).ravel() + penalty * flat

    curvature = LinearOperator((core.size, core.size), lambda flat: slope(zeros, flat), dtype=float)
    step, _ = cg(curvature, -slope(targets, core.ravel()), rtol=_CORE_TOLERANCE, maxiter=_CORE_STEPS)
    return core + step.reshape(core.shape)


def _stepped(
    side: Side, own: np.ndarray, core: np.ndarray, other: np.ndarray, penalty: float, n_jobs: int
) -> tuple[np.ndarray, float]:
    """One side after a step that keeps it orthonormal, and its error plus its pull. No step may raise those."""
    other = widened(other)
    error, slopes = squared_error(side.targets, own @ core, other, n_jobs)
    loss = error + _pull(side, own)
    gradient = _tangent(side, own, slopes @ core.T + side.weight * (own - side.anchor))

    # Nearly Newton's step: the other side is orthonormal, so each of a row's ratings adds about B B' to its curvature.
    squares, rotation = np.linalg.eigh(core @ core.T)
    curvatures = np.outer(side.targets.row_counts + penalty / side.size, squares) + side.weight
    direction = _tangent(side, own, (gradient @ rotation / curvatures) @ rotation.T)
    for length in _STEP_LENGTHS:
        moved = orthonormal(own - length * direction, side.size)
        moved_loss = squared_error(side.targets, moved @ core, other, n_jobs)[0] + _pull(side, moved)
        if moved_loss < loss:
            return moved, moved_loss
    return own, loss


def _tangent(side: Side, own: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The part of a direction that leaves `own` orthonormal, to first order."""
    overlap = own.T @ direction / side.size
    return direction - own @ ((overlap + overlap.T) / 2)


def _pull(side: Side, own: np.ndarray) -> float:
    """The weighted squared distance from the anchor. Both have the same length, so one product gives it."""
    return 2 * side.weight * float(side.size * own.shape[1] - np.vdot(own, side.anchor))
