"""Each user's best items, where every item has a score: a block of users at a time."""

from collections.abc import Callable

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, multiply
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

# Takes rows, and a float32 block of zeros with a line for each, to add their scores to. Lines may have spare room.
AddScores = Callable[[np.ndarray, np.ndarray], None]

_BLOCK_USERS = 96
_BLOCK_CELLS = 1 << 22
_BAND = 256  # columns whose share of a matrix stays in the cache while a block's users pass over it


def new_block(rows: int, items: int) -> np.ndarray:
    """Zeros for the scores of `rows` users, with the spare room that the kernels here need."""
    return aligned(rows * padded(items), np.float32).reshape(rows, padded(items))


def top_of_blocks(add_scores: AddScores, request: Request, cost_per_user: float) -> Lists:
    """The lists of the scores that `add_scores` gives, which is called from several threads."""
    rows, size = request.rows, len(request.allowed)
    items, scores = short.empty_lists(len(rows), request.n)
    step, everything = min(_BLOCK_CELLS // size + 1, _BLOCK_USERS), np.arange(size, dtype=np.uint32)

    def task(part: slice) -> None:
        shortlist, block = short.new_shortlist(request.n), new_block(min(step, part.stop - part.start), size)
        for start in range(part.start, part.stop, step):
            some = slice(start, min(start + step, part.stop))
            add_scores(rows[some], block[: some.stop - start])
            barred = request.barred.arrays
            _take_best(block, rows[some], barred, request.allowed, everything, shortlist, items[some], scores[some])

    estimate = cost_per_user + costs.SELECTED_CELL * size + costs.LISTED_ITEM * request.n
    spans = blocks.cut(np.full(-(-len(rows) // step), step * estimate), request.n_jobs)
    parts = [(slice(span.start * step, min(span.stop * step, len(rows))),) for (span,) in spans]
    blocks.run(task, parts, request.n_jobs, "Recommending")
    return items, scores


@kernel
def _take_best(
    block: np.ndarray,
    rows: np.ndarray,
    barred: Rows,
    allowed: np.ndarray,
    everything: np.ndarray,
    shortlist: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    short.start(shortlist, items.shape[1], -np.inf)
    for place, row in enumerate(rows):
        shut = barred.indices[barred.indptr[row] : barred.indptr[row + 1]] if len(barred.indices) else barred.indices
        take_best_of_line(block[place], shut, allowed, everything, shortlist)
        short.drain(shortlist, items[place], scores[place])


@helper
def take_best_of_line(
    line: np.ndarray, barred: np.ndarray, allowed: np.ndarray, everything: np.ndarray, shortlist: np.ndarray
) -> None:
    """Offer a line's scores of the items that may be listed, and leave it at 0."""
    for i in range(len(allowed)):
        line[i] *= np.float32(allowed[i])
    for item in barred:
        line[item] = np.nan
    short.offer(shortlist, line, everything, len(allowed), False)
    for i in range(len(line)):
        line[i] = 0


def add_dense_rows(histories: CSR, rows: np.ndarray, weights: np.ndarray, block: np.ndarray) -> None:
    """block += histories[rows] @ weights, for dense float32 `weights`."""
    _add_dense_rows(histories.arrays, rows, weights, block)


@kernel
def _add_dense_rows(histories: Rows, rows: np.ndarray, weights: np.ndarray, block: np.ndarray) -> None:
    band = weights.shape[1] if len(rows) == 1 else _BAND
    for left in range(0, weights.shape[1], band):
        for place, row in enumerate(rows):
            line = block[place, left:]
            for entry in range(histories.indptr[row], histories.indptr[row + 1]):
                source, weight = (
                    weights[histories.indices[entry], left : left + band],
                    np.float32(histories.data[entry]),
                )
                for i in range(len(source)):
                    line[i] += weight * source[i]


def add_sparse_rows(histories: CSR, rows: np.ndarray, weights: CSR, block: np.ndarray) -> None:
    """block += histories[rows] @ weights, for sparse `weights`."""
    _add_sparse_rows(histories.arrays, rows, weights.arrays, block)


@kernel
def _add_sparse_rows(histories: Rows, rows: np.ndarray, weights: Rows, block: np.ndarray) -> None:
    for place, row in enumerate(rows):
        line = block[place]
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            item, weight = histories.indices[entry], histories.data[entry]
            for at in range(weights.indptr[item], weights.indptr[item + 1]):
                line[weights.indices[at]] += weight * weights.data[at]


@kernel
def set_products(users: np.ndarray, panels: np.ndarray, block: np.ndarray) -> None:
    """block = users @ the matrix in `panels`."""
    for first in range(0, len(panels), _BAND // PANEL):
        multiply(users, panels[first : first + _BAND // PANEL], block[:, first * PANEL :])
