"""The scattered strategy, for wide and sparse data, and the scorer of the neighbourhood models.

A query row follows each of its columns to the candidates that have it, and adds into their
cells. Only touched cells are read back, so the cost follows the overlaps and not the row count.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.simd import (
    F64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    load,
    multiply_add,
    prefetch,
    shuffle,
    signed,
    splat,
    store,
)
from fastcf.kernels.similarity.formulas import (
    BATCH,
    COUNT,
    DIFFERENCES,
    MOMENTS,
    PIVOT_X,
    PIVOT_Y,
    PRODUCTS,
    SQUARES,
    XY,
    Formula,
    X,
    Y,
    finish,
    tags_for,
)
from fastcf.kernels.similarity.job import NO_DENSE, Batch, Consumer, Job, new_batch
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sums import overlaps
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_AHEAD = 6  # entries between asking for a column's cache lines and using them
_FETCHED = 64  # entries of such a column to ask for; the hardware follows a longer one by itself
_STREAM_CELLS = 1 << 20
NO_ROWS = CSR.trusted(np.zeros(1), np.empty(0), np.empty(0), (0, 0))
_NO_TAGS, _NO_SCORES = short.empty_lists(0, 0)
_NO_SHORTLIST = short.new_shortlist(0)


class Operands(NamedTuple):
    """The two sides of the product."""

    queries: Rows
    query_terms: np.ndarray  # empty for a term of 1 in every row
    columns: Rows  # the candidates, transposed
    candidate_terms: np.ndarray
    barred: Rows  # the candidates that each query must not get; it may be empty


class Scratch(NamedTuple):
    """One thread's memory."""

    cells: np.ndarray  # each candidate's running sum, or sums
    touched: np.ndarray  # the candidates that a row reached; past its length, it is cheaper to read back all
    all_candidates: np.ndarray
    batch: Batch


class Output(NamedTuple):
    """Where scores go, a row for each query: through `shortlist` into lists, or else into a dense array."""

    shortlist: np.ndarray
    tags: np.ndarray
    scores: np.ndarray
    dense: np.ndarray


@inlined
def _cell_size(summed: int) -> int:
    """The places in a cell. None straddles two cache lines."""
    return 8 if summed == MOMENTS else summed


@intrinsic
def _add_squares(_: object, cells: NumbaType, cell: NumbaType, x: NumbaType, y: NumbaType) -> Definition:
    """Add to XY, COUNT, XX and YY at once, as (x, 1, x², y) times (y, 1, 1, y)."""

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        cells, cell, x, y = arguments(context, builder, signature, args)
        vector = ir.VectorType(F64, SQUARES)
        ones, xs, ys = vector(1.0), splat(builder, x, SQUARES), splat(builder, y, SQUARES)
        powers = builder.fmul(shuffle(builder, xs, ones, [0, 5, 2, 7]), shuffle(builder, xs, ones, [4, 5, 2, 7]))
        left, right = shuffle(builder, powers, ys, [0, 1, 2, 7]), shuffle(builder, ones, ys, [4, 1, 2, 7])
        pointer = cells.pointer(cell, SQUARES)
        store(builder, multiply_add(builder, left, right, load(builder, pointer, vector)), pointer)

    return types.void(cells, types.int64, types.float64, types.float64), build


@inlined
def _add_moments(cells: np.ndarray, cell: int, x: float, y: float) -> None:
    _add_squares(cells, cell, x, y)
    cells[np.uint64(cell + X)] += x
    cells[np.uint64(cell + Y)] += y


@inlined
def _add_column(
    summed: int, x: float, start: int, stop: int, others: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> None:
    """Add a query's value `x` against the values from start to stop, each in the cell that `others` names."""
    if summed == PRODUCTS:
        for at in range(start, stop):
            cells[others[at]] += x * values[at]
    elif summed == DIFFERENCES:
        for at in range(start, stop):
            cell, difference = _cell_size(DIFFERENCES) * np.int64(others[at]), x - values[at]
            cells[np.uint64(cell + XY)] += difference * difference
            cells[np.uint64(cell + COUNT)] += 1
    elif summed == SQUARES:
        for at in range(start, stop):
            _add_squares(cells, _cell_size(SQUARES) * np.int64(others[at]), x, values[at])
    elif summed == MOMENTS:
        for at in range(start, stop):
            _add_moments(cells, _cell_size(MOMENTS) * np.int64(others[at]), x, values[at])
    else:
        for at in range(start, stop):
            cell, y = _cell_size(MOMENTS) * np.int64(others[at]), values[at]
            if cells[cell + COUNT] == 0:
                cells[cell + PIVOT_X], cells[cell + PIVOT_Y] = x, y
            _add_moments(cells, cell, x - cells[cell + PIVOT_X], y - cells[cell + PIVOT_Y])


@inlined
def _move(summed: int, cells: np.ndarray, others: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(others)):
        cell = _cell_size(summed) * np.int64(others[i])
        for which in range(summed):
            sums[which, i] = cells[np.uint64(cell + which)]
        for which in range(summed):
            cells[np.uint64(cell + which)] = 0


@inlined
def _collect(summed: int, cells: np.ndarray, others: np.ndarray, consecutive: bool, sums: np.ndarray) -> None:
    """Move the cells of `others` into `sums`, as `finish` takes them, leaving them at 0 for the next query."""
    # Each call has a constant count of sums, so that its loops unroll.
    if summed == PRODUCTS and consecutive:  # in a form that vectorises
        run = cells[others[0] :]
        for i in range(len(others)):
            sums[XY, i], run[i] = run[i], 0
    elif summed == PRODUCTS:
        _move(PRODUCTS, cells, others, sums)
    elif summed == DIFFERENCES:
        _move(DIFFERENCES, cells, others, sums)
    elif summed == SQUARES:
        _move(SQUARES, cells, others, sums)
    else:  # pivots can stay: a count of 0 replaces them
        _move(MOMENTS, cells, others, sums)


def new_scratch(candidates: int, sums: int) -> Scratch:
    size = candidates * _cell_size.py_func(sums)  # type: ignore[attr-defined]
    return Scratch(
        cells=aligned(size, np.float64),
        touched=np.empty(candidates // 2, np.uint32),
        all_candidates=np.arange(candidates, dtype=np.uint32),
        batch=new_batch(),
    )


def _dense_output(dense: np.ndarray) -> Output:
    return Output(_NO_SHORTLIST, _NO_TAGS, _NO_SCORES, dense)


@inlined
def _fetch_ahead(queries: Rows, entry: int, columns: Rows) -> None:
    last = len(queries.indices) - 1
    prefetch(columns.indptr, queries.indices[np.uint64(min(signed(entry) + 2 * _AHEAD, last))])
    soon = np.int64(columns.indptr[queries.indices[np.uint64(min(signed(entry) + _AHEAD, last))]])
    for offset in range(0, _FETCHED, 16):
        prefetch(columns.indices, soon + offset)
        prefetch(columns.data, soon + offset)
        prefetch(columns.data, soon + offset + 8)


@helper
def _add(summed: int, queries: Rows, row: int, columns: Rows, scratch: Scratch) -> int:
    """Add a row's products into the cells, and return how many there were.

    Each is noted in `touched`, repeats and all. Testing for a repeat would make every step wait
    for the last one's cache miss, and a repeat does no harm: it reads back as no overlap.
    """
    touched = scratch.touched
    count = np.uint64(0)
    indptr, indices, values = columns
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        _fetch_ahead(queries, entry, columns)
        column, x = queries.indices[entry], queries.data[entry]
        start, stop = indptr[column], indptr[column + 1]
        _add_column(summed, x, start, stop, indices, values, scratch.cells)
        if count + stop - start <= len(touched):
            for i in range(stop - start):
                touched[count + i] = indices[start + i]
        count += stop - start
    return signed(count)


@inlined
def _gather_terms(terms: np.ndarray, others: np.ndarray, consecutive: bool, gathered: np.ndarray) -> None:
    if consecutive:  # in a form that vectorises
        run = terms[others[0] :]
        for i in range(len(others)):
            gathered[i] = run[i]
    else:
        for i in range(len(others)):
            gathered[i] = terms[others[i]]


@kernel
def scatter_rows(formula: Formula, operands: Operands, rows: np.ndarray, scratch: Scratch, output: Output) -> None:
    """Score these rows of the queries against every candidate."""
    barred, cells, batch = operands.barred, scratch.cells, scratch.batch
    shortlist, dense = output.shortlist, output.dense
    listing = len(dense) == 0
    stride = _cell_size(formula.sums)
    if listing:
        short.start(shortlist, output.tags.shape[1], formula.above)
    for place, row in enumerate(rows):
        count = _add(formula.sums, operands.queries, row, operands.columns, scratch)
        read_all = count > len(scratch.touched)
        found = scratch.all_candidates if read_all else scratch.touched[:count]
        term = operands.query_terms[row] if len(operands.query_terms) else 1.0
        excluded = barred.indices[span_of(barred, row)]
        for other in excluded:
            cells[stride * other] = np.nan  # its score is then NaN, which is never listed
        for base in range(0, len(found), BATCH):
            others = found[base : base + BATCH]
            _collect(formula.sums, cells, others, read_all, batch.sums)
            _gather_terms(operands.candidate_terms, others, read_all, batch.terms)
            finish(formula, batch.sums, term, batch.terms[: len(others)], batch.scores)
            if not listing:
                for i, other in enumerate(others):
                    dense[place, other] += 0 if np.isnan(batch.scores[i]) else batch.scores[i]
                continue
            if formula.support_bits:
                tags_for(formula, batch.sums, others, batch.tags)
            short.offer(shortlist, batch.scores, batch.tags if formula.support_bits else others, len(others), False)
        for other in excluded:
            cells[stride * other] = 0
        if listing:
            short.drain(shortlist, output.tags[place], output.scores[place])


@kernel
def _erase(queries: Rows, rows: np.ndarray, columns: Rows, dense: np.ndarray) -> None:
    """Zero just the scores that `scatter_rows` can have written."""
    for place, row in enumerate(rows):
        for column in queries.indices[queries.indptr[row] : queries.indptr[row + 1]]:
            for other in columns.indices[columns.indptr[column] : columns.indptr[column + 1]]:
                dense[place, other] = 0


def _costs(products: np.ndarray, entries: np.ndarray, candidates: int, sums: int) -> np.ndarray:
    adding = costs.SCATTER_ADD[sums] * products
    reading = costs.SCALAR_STEP * costs.sums_factor(sums) * np.minimum(products, candidates)
    return adding + reading + costs.COLUMN_LOOKUP * entries + costs.SCATTER_ROW


def row_costs(queries: CSR, rows: np.ndarray, lengths: np.ndarray, candidates: int, sums: int) -> np.ndarray:
    """Estimated nanoseconds for each of `rows`, where column j reaches lengths[j] candidates."""
    return _costs(overlaps(queries, rows, lengths), queries.row_counts[rows], candidates, sums)


def least_cost(job: Job) -> float:
    """A bound on the cost of all pairs, which needs no pass over the rows."""
    return costs.SCATTER_ADD[job.formula.sums] * job.products


class Scattered:
    """A job planned the scattered strategy. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job):
        self.job, matrix = job, job.candidates.matrix
        self.costs = _costs(job.overlaps, job.queries.matrix.row_counts[job.rows], matrix.shape[0], job.formula.sums)
        self.cost = self.costs.sum() + (0 if matrix.has_transpose else costs.TRANSPOSE_ENTRY * matrix.nnz)

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        selves = identity(self.job.queries.matrix.shape[0]) if self.job.same else NO_ROWS
        score = self._scorer(selves, n_jobs)
        shortlist = blocks.per_thread(lambda: short.new_shortlist(tags.shape[1]))

        def task(part: slice) -> None:
            score(part, Output(shortlist(), tags[part], scores[part], NO_DENSE))

        blocks.run_parts(task, self.costs, n_jobs, label)

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        score = self._scorer(NO_ROWS, n_jobs)
        blocks.run_parts(lambda part: score(part, _dense_output(out[part])), self.costs, n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        score = self._scorer(NO_ROWS, n_jobs)
        columns = self.job.candidates.matrix.transpose()
        step = _STREAM_CELLS // (columns.shape[1] + 1) + 1
        buffer = blocks.per_thread(lambda: np.zeros((step, columns.shape[1]), np.float32))

        def task(block: slice) -> None:
            for start in range(block.start, block.stop, step):
                part = slice(start, min(start + step, block.stop))
                dense = buffer()[: part.stop - start]
                score(part, _dense_output(dense))
                consume(part, dense)
                if self.costs[part].sum() > dense.size / 8:
                    dense.fill(0)
                else:
                    _erase(self.job.queries.matrix.arrays, self.job.rows[part], columns.arrays, dense)

        blocks.run_parts(task, self.costs + extra, n_jobs, label)

    def _scorer(self, barred: CSR, n_jobs: int) -> Callable[[slice, Output], None]:
        """A function that fills an output for a slice of the job's rows."""
        job = self.job
        columns = job.candidates.matrix.transpose(n_jobs)
        operands = Operands(
            queries=job.queries.matrix.arrays,
            query_terms=job.queries.as_query,
            columns=columns.arrays,
            candidate_terms=job.candidates.as_candidate,
            barred=barred.arrays,
        )
        scratch = blocks.per_thread(lambda: new_scratch(columns.shape[1], job.formula.sums))
        return lambda part, output: scatter_rows(job.formula, operands, job.rows[part], scratch(), output)
