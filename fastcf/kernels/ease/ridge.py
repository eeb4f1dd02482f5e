"""Solving each item's small ridge regression, by conjugate gradient with the diagonal as preconditioner."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.factors.products import PANEL, as_panels, dot, multiply, widened
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.sparse.sorting import first_from

_TOLERANCE = np.float32(1e-10)  # on the squared residual, so the weights have about five digits


class Batch(NamedTuple):
    """The blocks of the Gram matrix that some items' regressions need."""

    members: np.ndarray  # a row for each block: its items, rising, then padding
    sizes: np.ndarray  # how many of each row are items
    offsets: np.ndarray  # where each block starts in `triangles`
    triangles: np.ndarray  # each block's upper triangle, row by row


class Scratch(NamedTuple):
    """One thread's system, and the vectors of its solve. `panels` is a view of `square`."""

    square: np.ndarray
    panels: np.ndarray
    direction: np.ndarray  # this and the next have one row, for `multiply`
    image: np.ndarray
    solution: np.ndarray
    residual: np.ndarray
    inverse_diagonal: np.ndarray  # 0 for the item itself, which keeps its own weight at 0
    scaled: np.ndarray


def new_scratch(width: int) -> Scratch:
    square, vectors = widened(np.zeros((width, width), np.float32)), widened(np.zeros((6, width)))
    return Scratch(square, as_panels(square), vectors[:1], vectors[1:2], *vectors[2:])


@inlined
def line_start(line: int, width: int) -> int:
    """Where a line starts in an upper triangle that is stored row by row."""
    return line * width - line * (line - 1) // 2


@helper
def _unpack(triangle: np.ndarray, size: int, square: np.ndarray) -> None:
    for line in range(size):
        cells, row = triangle[line_start(line, size) :], square[line, line:]
        for i in range(size - line):
            row[i] = cells[i]
    for line in range(size):
        row = square[line]
        for i in range(line):
            row[i] = square[np.uint64(i), line]


@helper
def _precondition(scratch: Scratch, size: int) -> np.float32:
    """Scale the residual, and return its squared norm under that scaling."""
    for i in range(size):
        scratch.scaled[i] = scratch.residual[i] * scratch.inverse_diagonal[i]
    return dot(scratch.scaled[:size], scratch.residual[:size])


@helper
def _solve(scratch: Scratch, size: int) -> None:
    direction, image, panels = scratch.direction[0], scratch.image[0], scratch.panels[: -(-size // PANEL)]
    norm = _precondition(scratch, size)
    enough = _TOLERANCE * norm
    for i in range(size):
        scratch.solution[i], direction[i] = 0, scratch.scaled[i]
    for _ in range(4 * size):  # exact arithmetic would need at most `size`, and a penalty makes it about ten
        if not norm > enough:
            break
        multiply(scratch.direction[:, :size], panels, scratch.image)
        curvature = dot(direction[:size], image[:size])
        if not curvature > 0:  # only without any penalty
            break
        length = norm / curvature
        for i in range(size):
            scratch.solution[i] += length * direction[i]
            scratch.residual[i] -= length * image[i]
        previous, norm = norm, _precondition(scratch, size)
        kept = norm / previous
        for i in range(size):
            direction[i] = scratch.scaled[i] + kept * direction[i]


@kernel
def solve_blocks(
    batch: Batch,
    first: int,
    stop: int,
    targets: np.ndarray,
    neighbors: np.ndarray,
    penalties: np.ndarray,
    scratch: Scratch,
    weights: np.ndarray,
) -> None:
    """Fill the rows of `weights` from `first` to `stop`. Each is aligned with its block's row of `neighbors`."""
    square = scratch.square
    for block in range(first, stop):
        size = batch.sizes[block]
        items = batch.members[block, :size]
        own = first_from(items, targets[block])
        _unpack(batch.triangles[batch.offsets[block] :], size, square)
        for i in range(size):
            scratch.residual[i] = square[own, i]
            square[i, i] += penalties[items[i]]
            scratch.inverse_diagonal[i] = 1 / square[i, i]
        scratch.inverse_diagonal[own] = 0
        _solve(scratch, size)
        for i, neighbor in enumerate(neighbors[block]):
            weights[block, i] = scratch.solution[first_from(items, neighbor)] if neighbor < len(penalties) else 0
