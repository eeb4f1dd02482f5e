"""Solves each item's small ridge regression by conjugate gradient, with a Jacobi (diagonal) preconditioner."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.factors.products import PANEL, as_panels, dot, multiply, widened
from fastcf.kernels.factors.solvers import add_panel
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.sparse.sorting import first_from

_TOLERANCE = np.float32(1e-10)  # on the squared residual, so the weights have about five digits


class Batch(NamedTuple):
    """Some blocks of the Gram matrix. An item's block has the rows and columns of the item and its neighbours."""

    members: np.ndarray  # a row for each block: its items in sorted order, then padding
    sizes: np.ndarray  # the number of items in each block
    offsets: np.ndarray  # where each block starts in `triangles`
    triangles: np.ndarray  # each block's upper triangle, row by row
    long_users: np.ndarray  # the users that `triangles` leaves out, as `Regression.split` gives them


class RidgeScratch(NamedTuple):
    """One thread's working memory: a block as a full square, and the vectors of conjugate gradient."""

    square: np.ndarray
    panels: np.ndarray  # a view of `square`
    direction: np.ndarray  # this and `product` are matrices of one row, because `multiply` takes matrices
    product: np.ndarray
    solution: np.ndarray
    residual: np.ndarray
    inverse_diagonal: np.ndarray  # 0 for the item itself, which keeps its own weight at 0
    scaled: np.ndarray


def new_ridge_scratch(width: int) -> RidgeScratch:
    square, vectors = widened(np.zeros((width, width), np.float32)), widened(np.zeros((6, width)))
    return RidgeScratch(square, as_panels(square), vectors[:1], vectors[1:2], *vectors[2:])


@inlined
def row_start(row: int, width: int) -> int:
    """Return where a row starts in an upper triangle that is stored row by row."""
    return row * width - row * (row - 1) // 2


@helper
def _unpack(triangle: np.ndarray, size: int, square: np.ndarray) -> None:
    for row in range(size):
        cells, out = triangle[row_start(row, size) :], square[row, row:]
        for i in range(size - row):
            out[i] = cells[i]
    for row in range(size):
        out = square[row]
        for i in range(row):
            out[i] = square[np.uint64(i), row]


@inlined
def _add_user(values: np.ndarray, items: np.ndarray, scratch: RidgeScratch) -> None:
    """Add the outer product of a user's `values` for these `items` to the block in `scratch.square`."""
    own = scratch.scaled
    for i, item in enumerate(items):
        own[i] = values[item]
    for i in range(len(items)):
        for first in range(0, len(items) if own[i] else 0, PANEL):
            add_panel(scratch.square[i], own[i], own, first, True)


@helper
def _precondition(scratch: RidgeScratch, size: int) -> np.float32:
    """Set `scaled` to the residual divided by the diagonal, and return its dot product with the residual."""
    for i in range(size):
        scratch.scaled[i] = scratch.residual[i] * scratch.inverse_diagonal[i]
    return dot(scratch.scaled[:size], scratch.residual[:size])


@helper
def _solve(scratch: RidgeScratch, size: int) -> None:
    direction, product, panels = scratch.direction[0], scratch.product[0], scratch.panels[: -(-size // PANEL)]
    norm = _precondition(scratch, size)
    tolerance = _TOLERANCE * norm
    for i in range(size):
        scratch.solution[i], direction[i] = 0, scratch.scaled[i]
    for _ in range(4 * size):  # about ten steps are usual. Without rounding, `size` would always be enough.
        if not norm > tolerance:
            break
        multiply(scratch.direction[:, :size], panels, scratch.product)
        curvature = dot(direction[:size], product[:size])
        if not curvature > 0:  # possible only if there is no penalty
            break
        step = norm / curvature
        for i in range(size):
            scratch.solution[i] += step * direction[i]
            scratch.residual[i] -= step * product[i]
        previous, norm = norm, _precondition(scratch, size)
        beta = norm / previous
        for i in range(size):
            direction[i] = scratch.scaled[i] + beta * direction[i]


@kernel
def solve_blocks(
    batch: Batch,
    first: int,
    stop: int,
    targets: np.ndarray,
    neighbors: np.ndarray,
    penalties: np.ndarray,
    scratch: RidgeScratch,
    weights: np.ndarray,
) -> None:
    """Solve the ridge regression of each item in targets[first:stop], from its submatrix of the Gram matrix.

    The submatrices are in `batch`. weights[j, i] is set to the weight of neighbors[j, i] for the item targets[j].
    """
    square = scratch.square
    for block in range(first, stop):
        size = batch.sizes[block]
        items = batch.members[block, :size]
        own = first_from(items, targets[block])
        _unpack(batch.triangles[batch.offsets[block] :], size, square)
        for user in range(len(batch.long_users)):
            _add_user(batch.long_users[user], items, scratch)
        for i in range(size):
            scratch.residual[i] = square[own, i]
            square[i, i] += penalties[items[i]]
            scratch.inverse_diagonal[i] = 1 / square[i, i]
        scratch.inverse_diagonal[own] = 0
        _solve(scratch, size)
        for i, neighbor in enumerate(neighbors[block]):
            weights[block, i] = scratch.solution[first_from(items, neighbor)] if neighbor < len(penalties) else 0
