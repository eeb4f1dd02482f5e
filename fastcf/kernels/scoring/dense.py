"""Top-n lists for models that score every item, and the matrix products that compute such scores.

Users are processed a block at a time. A block is a float32 array with a row of scores for each user. The kernels pass
the scores to a shortlist (see `topk/shortlist.py`), which keeps the best n.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, multiply
from fastcf.kernels.jit import Compiled, helper, inlined, kernel
from fastcf.kernels.simd import (
    CACHE_LINE,
    F32,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    load,
    padded,
    prefetch,
    splat,
    store,
)
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request
from fastcf.runtime import blocks

# add_scores(rows, block) adds the scores of rows[i] to block[i]. The block comes from `new_block`, and holds zeros.
AddScores = Callable[[np.ndarray, np.ndarray], None]

_BLOCK_USERS = 96  # the most users in one block
_BLOCK_CELLS = 1 << 22  # the most scores in one block, which limits memory on a large catalogue
_BAND = 256  # columns multiplied at once, so that they stay in the cache for all the users of a block
_STRIP = 128  # columns summed at once, so that their sums stay in registers
_ROWS_AHEAD = 3  # how far ahead a row is prefetched


def top_of_blocks(add_scores: AddScores, request: Request, cost_per_user: float) -> Lists:
    """Return the top-n lists of `request`, from the scores that `add_scores` writes into blocks.

    `add_scores` is called from several threads. `cost_per_user` estimates its nanoseconds for one user.
    """
    rows, n, barred, allowed, n_jobs, label = request
    items, scores = short.empty_lists(len(rows), n)
    all_items = np.arange(len(allowed), dtype=np.uint32)

    def list_best(part: slice, block: np.ndarray) -> None:
        add_scores(rows[part], block)
        task = ListTask(rows[part], barred.arrays, allowed, items[part], scores[part])
        _list_block(block, all_items, short.new_shortlist(n), task)

    estimate = cost_per_user + costs.SELECTED_CELL * len(allowed) + costs.LISTED_ITEM * n
    run_blocks(list_best, len(rows), len(allowed), estimate, n_jobs, label)
    return items, scores


def run_blocks(
    use: Callable[[slice, np.ndarray], None], users: int, size: int, cost_per_user: float, n_jobs: int, label: str
) -> None:
    """Split range(users) into slices, and call `use(slice, block)` for each from several threads.

    The block has a row of zeros for each user of the slice, with room for `size` scores. Blocks are reused, so `use`
    must reset the block to 0.
    """
    step = min(_BLOCK_CELLS // size + 1, _BLOCK_USERS)

    def task(part: slice) -> None:
        block = new_block(min(step, part.stop - part.start), size)
        for start in range(part.start, part.stop, step):
            stop = min(start + step, part.stop)
            use(slice(start, stop), block[: stop - start])

    spans = blocks.cut(np.full(-(-users // step), step * cost_per_user), n_jobs)
    blocks.run(task, [(slice(span.start * step, min(span.stop * step, users)),) for (span,) in spans], n_jobs, label)


def new_block(rows: int, items: int) -> np.ndarray:
    """Return a float32 array of zeros for the scores of `rows` users. Rows are padded beyond `items`, for SIMD."""
    return aligned(rows * padded(items), np.float32).reshape(rows, padded(items))


@kernel
def _list_block(block: np.ndarray, all_items: np.ndarray, shortlist: np.ndarray, task: ListTask) -> None:
    """Fill the task's lists with the best items in each row of `block`, and reset the block to 0."""
    short.start(shortlist, task.items.shape[1], -np.inf)
    for place, row in enumerate(task.rows):
        barred_items = task.barred.indices[span_of(task.barred, row)]
        offer_and_clear(block[place], barred_items, task.allowed, all_items, shortlist)
        short.drain(shortlist, task.items[place], task.scores[place])


@helper
def offer_and_clear(
    row_scores: np.ndarray, barred: np.ndarray, allowed: np.ndarray, all_items: np.ndarray, shortlist: np.ndarray
) -> None:
    """Offer one user's scores to `shortlist`, then reset the scores to 0.

    Items that are barred or not allowed are skipped. `all_items` is the array 0, 1, 2, ...
    """
    for i in range(len(allowed)):
        row_scores[i] *= np.float32(allowed[i])
    for item in barred:
        row_scores[item] = np.nan
    short.offer(shortlist, row_scores, all_items, len(allowed), False)
    for i in range(len(row_scores)):
        row_scores[i] = 0


def add_dense_rows(histories: CSR, rows: np.ndarray, weights: np.ndarray, block: np.ndarray) -> None:
    """Add `histories[rows] @ weights` to `block`, where `weights` is dense and float32."""
    _add_dense_rows(histories.arrays, rows, np.ascontiguousarray(weights), block)


@kernel
def _add_dense_rows(histories: Rows, rows: np.ndarray, weights: np.ndarray, block: np.ndarray) -> None:
    for left in range(0, weights.shape[1], _STRIP):
        for place, row in enumerate(rows):
            entries = slice(histories.indptr[row], histories.indptr[row + 1])
            sources, multipliers = histories.indices[entries], histories.data[entries]
            if left + _STRIP <= weights.shape[1]:
                _add_strip(sources, multipliers, weights, block[place], left)
                continue
            row_scores = block[place, left:]
            for at, source in enumerate(sources):
                rest, weight = weights[source, left:], np.float32(multipliers[at])
                for i in range(len(rest)):
                    row_scores[i] += weight * rest[i]


def strip_adder(width: int) -> Compiled:
    """Build an intrinsic that adds `multipliers @ weights[sources]` to `row_scores`, in `width` columns from `left`."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        sources, multipliers, weights, row_scores, left = arguments(context, builder, signature, args)
        strip, cells = ir.VectorType(F32, width), row_scores.cell(left)
        total = cgutils.alloca_once_value(builder, load(builder, cells, strip))
        with cgutils.for_range(builder, sources.size) as loop:
            source = builder.zext(builder.load(sources.pointer(loop.index)), I64)
            weight = splat(builder, builder.fptrunc(builder.load(multipliers.pointer(loop.index)), F32), width)
            # A fused multiply-add would round differently from the loop over the last columns, and break ties.
            term = builder.fmul(weight, load(builder, weights.cell(source, left), strip))
            builder.store(builder.fadd(builder.load(total), term), total)
        store(builder, builder.load(total), cells)

    @intrinsic
    def add_strip(
        _: object,
        sources: NumbaType,
        multipliers: NumbaType,
        weights: NumbaType,
        row_scores: NumbaType,
        left: NumbaType,
    ) -> Definition:
        return types.void(sources, multipliers, weights, row_scores, types.int64), build

    return add_strip


_add_strip = strip_adder(_STRIP)


def add_sparse_rows(histories: CSR, rows: np.ndarray, weights: CSR, block: np.ndarray) -> None:
    """Add `histories[rows] @ weights` to `block`, where `weights` is sparse."""
    _add_sparse_rows(histories.arrays, rows, weights.arrays, block)


@kernel
def _add_sparse_rows(histories: Rows, rows: np.ndarray, weights: Rows, block: np.ndarray) -> None:
    for place, row in enumerate(rows):
        row_scores = block[place]
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            add_weighted_row(weights, histories.indices[entry], histories.data[entry], row_scores)


@inlined
def prefetch_rows(matrix: Rows, rows: np.ndarray, at: int) -> None:
    """Start fetching what a loop over `matrix[rows]`, which has reached rows[at], will soon need."""
    last = len(rows) - 1
    prefetch(matrix.indptr, rows[min(at + 3 * _ROWS_AHEAD, last)])
    upcoming = span_of(matrix, rows[min(at + _ROWS_AHEAD, last)])
    for entry in range(upcoming.start, upcoming.stop, CACHE_LINE // matrix.data.itemsize):
        prefetch(matrix.indices, entry)
        prefetch(matrix.data, entry)


@inlined
def add_weighted_row(matrix: Rows, row: int, weight: float, sums: np.ndarray) -> None:
    """Add `weight * matrix[row]` to the dense vector `sums`. This is the inner loop of a sparse product."""
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        sums[matrix.indices[entry]] += sums.dtype.type(weight * matrix.data[entry])


@kernel
def set_products(users: np.ndarray, panels: np.ndarray, block: np.ndarray) -> None:
    """Overwrite `block` with `users @ item_factors.T`, where `panels` is `transposed_panels(item_factors)`."""
    for first in range(0, len(panels), _BAND // PANEL):
        multiply(users, panels[first : first + _BAND // PANEL], block[:, first * PANEL :])
