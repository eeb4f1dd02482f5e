"""Each user's best items, where every item has a score: a block of users at a time."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, multiply
from fastcf.kernels.jit import helper, kernel
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.simd import (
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
    splat,
    store,
)
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

# Takes rows, and a float32 block of zeros with a line for each, to add their scores to. Lines may have spare room.
AddScores = Callable[[np.ndarray, np.ndarray], None]

_BLOCK_USERS = 96
_BLOCK_CELLS = 1 << 22
_BAND = 256  # columns whose share of a matrix stays in the cache while a block's users pass over it
_STRIP = 128


def new_block(rows: int, items: int) -> np.ndarray:
    """Zeros for the scores of `rows` users, with the spare room that the kernels here need."""
    return aligned(rows * padded(items), np.float32).reshape(rows, padded(items))


def run_blocks(
    use: Callable[[slice, np.ndarray], None], users: int, size: int, cost_per_user: float, n_jobs: int, label: str
) -> None:
    """From several threads, call `use` with a few of the users and a block for them, which it must leave at 0."""
    step = min(_BLOCK_CELLS // size + 1, _BLOCK_USERS)

    def task(part: slice) -> None:
        block = new_block(min(step, part.stop - part.start), size)
        for start in range(part.start, part.stop, step):
            stop = min(start + step, part.stop)
            use(slice(start, stop), block[: stop - start])

    spans = blocks.cut(np.full(-(-users // step), step * cost_per_user), n_jobs)
    blocks.run(task, [(slice(span.start * step, min(span.stop * step, users)),) for (span,) in spans], n_jobs, label)


def top_of_blocks(add_scores: AddScores, request: Request, cost_per_user: float) -> Lists:
    """The lists of the scores that `add_scores` gives, which is called from several threads."""
    rows, n, barred, allowed, n_jobs = request
    items, scores = short.empty_lists(len(rows), n)
    everything = np.arange(len(allowed), dtype=np.uint32)

    def list_best(part: slice, block: np.ndarray) -> None:
        add_scores(rows[part], block)
        shortlist = short.new_shortlist(n)
        _take_best(block, rows[part], barred.arrays, allowed, everything, shortlist, items[part], scores[part])

    estimate = cost_per_user + costs.SELECTED_CELL * len(allowed) + costs.LISTED_ITEM * n
    run_blocks(list_best, len(rows), len(allowed), estimate, n_jobs, "Recommending")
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
        shut = barred.indices[span_of(barred, row)]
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
    _add_dense_rows(histories.arrays, rows, np.ascontiguousarray(weights), block)


@intrinsic
def _add_strip(
    _: object, sources: NumbaType, shares: NumbaType, weights: NumbaType, line: NumbaType, left: NumbaType
) -> Definition:
    """line += shares @ weights[sources], in one strip of columns from `left`, whose sums stay in registers."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        sources, shares, weights, line, left = arguments(context, builder, signature, args)
        strip, cells = ir.VectorType(F32, _STRIP), line.cell(left)
        total = cgutils.alloca_once_value(builder, load(builder, cells, strip))
        with cgutils.for_range(builder, sources.size) as loop:
            source = builder.zext(builder.load(sources.pointer(loop.index)), I64)
            share = splat(builder, builder.fptrunc(builder.load(shares.pointer(loop.index)), F32), _STRIP)
            # Not fused, so that it rounds as the last columns do, and equal columns tie.
            term = builder.fmul(share, load(builder, weights.cell(source, left), strip))
            builder.store(builder.fadd(builder.load(total), term), total)
        store(builder, builder.load(total), cells)

    return types.void(sources, shares, weights, line, types.int64), build


@kernel
def _add_dense_rows(histories: Rows, rows: np.ndarray, weights: np.ndarray, block: np.ndarray) -> None:
    for left in range(0, weights.shape[1], _STRIP):
        for place, row in enumerate(rows):
            own = slice(histories.indptr[row], histories.indptr[row + 1])
            sources, shares = histories.indices[own], histories.data[own]
            if left + _STRIP <= weights.shape[1]:
                _add_strip(sources, shares, weights, block[place], left)
                continue
            line = block[place, left:]
            for at, source in enumerate(sources):
                rest, share = weights[source, left:], np.float32(shares[at])
                for i in range(len(rest)):
                    line[i] += share * rest[i]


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
