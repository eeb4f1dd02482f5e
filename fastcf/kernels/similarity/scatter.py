"""The scattered strategy, for wide and sparse data. The kNN models also score with it.

For each of its columns, a query looks up the candidates that have the column, and adds to their cells. A cell holds one
candidate's running sums. Only the cells that were touched are read back, so the cost depends on the overlaps and not on
the number of candidates. See Gustavson (1978), "Two fast algorithms for sparse matrices".
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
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
    compute_scores,
    pack_supports,
)
from fastcf.kernels.similarity.job import NO_DENSE, Batch, Consumer, Job, new_batch
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.sparse.sums import overlaps
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import ListTask
from fastcf.runtime import blocks

_PREFETCH_DISTANCE = 6  # how many entries ahead a column is prefetched
_PREFETCHED_ENTRIES = 64  # how much of that column; the processor continues a longer one by itself
_STREAM_SCORES = 1 << 20  # the size of each thread's buffer in `stream`
_ERASED_PER_NS = 8  # scores that `fill` clears in a nanosecond
NO_ROWS = CSR.trusted(np.zeros(1), np.empty(0), np.empty(0), (0, 0))
_NO_INDICES, _NO_SCORES = short.empty_lists(0, 0)
_NO_SHORTLIST = short.new_shortlist(0)


class Operands(NamedTuple):
    """The query and candidate matrices to multiply, each row's part of the denominator, and the pairs to leave out."""

    queries: Rows
    query_terms: np.ndarray  # empty for a term of 1 in every row
    columns: Rows  # the candidates, transposed
    candidate_terms: np.ndarray
    barred: Rows  # the candidates that each query must not get; it may be empty


class ScatterScratch(NamedTuple):
    """One thread's working memory for `scatter_rows`."""

    cells: np.ndarray  # each candidate's running sum, or sums
    touched: np.ndarray  # the candidates that a query reached; if they overflow this, all cells are read instead
    all_candidates: np.ndarray
    batch: Batch


class Output(NamedTuple):
    """Where the scores go, with a row for each query: through `shortlist` into lists, or else into `dense`."""

    shortlist: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    dense: np.ndarray


@inlined
def _cell_size(sum_count: int) -> int:
    """Return how many floats hold one candidate's running sums. It is a power of two, so they share a cache line."""
    return 8 if sum_count == MOMENTS else sum_count


@intrinsic
def _add_squares(_: object, cells: NumbaType, cell: NumbaType, x: NumbaType, y: NumbaType) -> Definition:
    """Add x * y, 1, x² and y² to the four running sums that start at cells[cell], with one vector multiply-add."""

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
    sum_count: int, x: float, start: int, stop: int, others: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> None:
    """Update the running sums in `cells` of the candidates that share one column with the query.

    The query's value in that column is `x`. The candidates are others[start:stop], and have values[start:stop].
    """
    if sum_count == PRODUCTS:
        for at in range(start, stop):
            cells[others[at]] += x * values[at]
    elif sum_count == DIFFERENCES:
        for at in range(start, stop):
            cell, difference = _cell_size(DIFFERENCES) * np.int64(others[at]), x - values[at]
            cells[np.uint64(cell + XY)] += difference * difference
            cells[np.uint64(cell + COUNT)] += 1
    elif sum_count == SQUARES:
        for at in range(start, stop):
            _add_squares(cells, _cell_size(SQUARES) * np.int64(others[at]), x, values[at])
    elif sum_count == MOMENTS:
        for at in range(start, stop):
            _add_moments(cells, _cell_size(MOMENTS) * np.int64(others[at]), x, values[at])
    else:
        for at in range(start, stop):
            cell, y = _cell_size(MOMENTS) * np.int64(others[at]), values[at]
            if cells[cell + COUNT] == 0:
                cells[cell + PIVOT_X], cells[cell + PIVOT_Y] = x, y
            _add_moments(cells, cell, x - cells[cell + PIVOT_X], y - cells[cell + PIVOT_Y])


@inlined
def _move_cells(sum_count: int, cells: np.ndarray, others: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(others)):
        cell = _cell_size(sum_count) * np.int64(others[i])
        for which in range(sum_count):
            sums[which, i] = cells[np.uint64(cell + which)]
        for which in range(sum_count):
            cells[np.uint64(cell + which)] = 0


@inlined
def _collect(sum_count: int, cells: np.ndarray, others: np.ndarray, consecutive: bool, sums: np.ndarray) -> None:
    """Copy the running sums of the candidates `others` from `cells` to `sums`, and reset them for the next query."""
    # Each call passes a constant number of sums, so that the compiler can unroll its loops.
    if sum_count == PRODUCTS and consecutive:  # in a form that vectorises
        run = cells[others[0] :]
        for i in range(len(others)):
            sums[XY, i], run[i] = run[i], 0
    elif sum_count == PRODUCTS:
        _move_cells(PRODUCTS, cells, others, sums)
    elif sum_count == DIFFERENCES:
        _move_cells(DIFFERENCES, cells, others, sums)
    elif sum_count == SQUARES:
        _move_cells(SQUARES, cells, others, sums)
    else:  # pivots need no clearing, because they are overwritten when the count is 0
        _move_cells(MOMENTS, cells, others, sums)


def new_scratch(candidates: int, sums: int) -> ScatterScratch:
    size = candidates * _cell_size.py_func(sums)  # type: ignore[attr-defined]
    return ScatterScratch(
        cells=aligned(size, np.float64),
        touched=np.empty(candidates // 2, np.uint32),
        all_candidates=np.arange(candidates, dtype=np.uint32),
        batch=new_batch(),
    )


def _dense_output(dense: np.ndarray) -> Output:
    return Output(_NO_SHORTLIST, _NO_INDICES, _NO_SCORES, dense)


@inlined
def _prefetch_next(queries: Rows, entry: int, columns: Rows) -> None:
    last = len(queries.indices) - 1
    prefetch(columns.indptr, queries.indices[np.uint64(min(signed(entry) + 2 * _PREFETCH_DISTANCE, last))])
    soon = np.int64(columns.indptr[queries.indices[np.uint64(min(signed(entry) + _PREFETCH_DISTANCE, last))]])
    for offset in range(0, _PREFETCHED_ENTRIES, 16):
        prefetch(columns.indices, soon + offset)
        prefetch(columns.data, soon + offset)
        prefetch(columns.data, soon + offset + 8)


@inlined
def _add_row(sum_count: int, queries: Rows, row: int, columns: Rows, scratch: ScatterScratch) -> int:
    """Add a query's products to each candidate's running sums, and return how many products there were.

    A candidate is recorded in `touched` every time it is reached. A test for repeats would make each step wait for a
    cache miss. A repeat is harmless: its sums are 0 by the second read, like those of a pair with no overlap.
    """
    touched = scratch.touched
    count = np.uint64(0)
    indptr, indices, values = columns
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        _prefetch_next(queries, entry, columns)
        column, x = queries.indices[entry], queries.data[entry]
        start, stop = indptr[column], indptr[column + 1]
        _add_column(sum_count, x, start, stop, indices, values, scratch.cells)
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
def _scatter(formula: Formula, operands: Operands, rows: np.ndarray, scratch: ScatterScratch, output: Output) -> None:
    scatter_rows(formula, operands, rows, scratch, output)


@kernel
def list_products(
    formula: Formula,
    queries: Rows,
    query_terms: np.ndarray,
    columns: Rows,
    scratch: ScatterScratch,
    shortlist: np.ndarray,
    task: ListTask,
) -> None:
    """Fill the task's lists by a formula of one sum. `task.allowed` has the candidates' terms.

    Most lists need no more than this. With the other sums left out, it compiles in a third of the time of `_scatter`.
    """
    # The named tuples are built here because Numba must work out the type of each one that is passed from Python.
    kind, _, overlap, shrinkage, min_support, ceiling, noise, min_score, _ = formula
    plain = Formula(kind, PRODUCTS, overlap, shrinkage, min_support, ceiling, noise, min_score, 0)
    operands = Operands(queries, query_terms, columns, task.allowed, task.barred)
    scatter_rows(plain, operands, task.rows, scratch, Output(shortlist, task.items, task.scores, task.scores[:0]))


@inlined
def scatter_rows(
    formula: Formula, operands: Operands, rows: np.ndarray, scratch: ScatterScratch, output: Output
) -> None:
    """Score these rows of the queries against every candidate."""
    barred, cells, batch = operands.barred, scratch.cells, scratch.batch
    shortlist, dense = output.shortlist, output.dense
    listing = len(dense) == 0
    stride = _cell_size(formula.sums)
    if listing:
        short.start(shortlist, output.indices.shape[1], formula.min_score)
    for position, row in enumerate(rows):
        count = _add_row(formula.sums, operands.queries, row, operands.columns, scratch)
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
            compute_scores(formula, batch.sums, term, batch.terms[: len(others)], batch.scores)
            if not listing:
                for i, other in enumerate(others):
                    dense[position, other] += 0 if np.isnan(batch.scores[i]) else batch.scores[i]
                continue
            if formula.support_bits:
                pack_supports(formula, batch.sums, others, batch.indices)
            short.offer(shortlist, batch.scores, batch.indices if formula.support_bits else others, len(others), False)
        for other in excluded:
            cells[stride * other] = 0
        if listing:
            short.drain(shortlist, output.indices[position], output.scores[position])


@kernel
def _erase(queries: Rows, rows: np.ndarray, columns: Rows, dense: np.ndarray) -> None:
    """Reset to 0 only the scores that `scatter_rows` may have written."""
    for position, row in enumerate(rows):
        for column in queries.indices[queries.indptr[row] : queries.indptr[row + 1]]:
            for other in columns.indices[columns.indptr[column] : columns.indptr[column + 1]]:
                dense[position, other] = 0


def _costs(products: np.ndarray, entries: np.ndarray, candidates: int, sums: int) -> np.ndarray:
    adding = costs.SCATTER_ADD[sums] * products
    reading = costs.SCALAR_STEP * costs.sums_factor(sums) * np.minimum(products, candidates)
    return adding + reading + costs.COLUMN_LOOKUP * entries + costs.SCATTER_ROW


def row_costs(queries: CSR, rows: np.ndarray, lengths: np.ndarray, candidates: int, sums: int) -> np.ndarray:
    """Estimate the nanoseconds for each of `rows`, given that column j has lengths[j] candidates."""
    return _costs(overlaps(queries, rows, lengths), queries.row_counts[rows], candidates, sums)


def min_cost(job: Job) -> float:
    """Return a lower bound on the cost of all pairs, without a pass over the rows."""
    return costs.SCATTER_ADD[job.formula.sums] * job.products


class Scattered:
    """Runs a job with the scattered strategy. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job):
        self.job, matrix = job, job.candidates.matrix
        self.costs = _costs(job.overlaps, job.queries.matrix.row_counts[job.rows], matrix.shape[0], job.formula.sums)
        self.cost = self.costs.sum() + (0 if matrix.has_transpose else costs.TRANSPOSE_ENTRY * matrix.nnz)

    def top(self, indices: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        job = self.job
        operands, scratch = self._prepare(identity(job.queries.matrix.shape[0]) if job.same else NO_ROWS, n_jobs)
        shortlist = blocks.per_thread(lambda: short.new_shortlist(indices.shape[1]))

        def task(part: slice) -> None:
            if job.formula.sums == PRODUCTS:
                queries, query_terms, columns, candidate_terms, barred = operands
                lists = ListTask(job.rows[part], barred, candidate_terms, indices[part], scores[part])
                list_products(job.formula, queries, query_terms, columns, scratch(), shortlist(), lists)
            else:
                output = Output(shortlist(), indices[part], scores[part], NO_DENSE)
                _scatter(job.formula, operands, job.rows[part], scratch(), output)

        blocks.run_parts(task, self.costs, n_jobs, label)

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        score = self._dense_scorer(n_jobs)
        blocks.run_parts(lambda part: score(part, out[part]), self.costs, n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        score = self._dense_scorer(n_jobs)
        columns = self.job.candidates.matrix.transpose()
        step = _STREAM_SCORES // (columns.shape[1] + 1) + 1
        buffer = blocks.per_thread(lambda: np.zeros((step, columns.shape[1]), np.float32))

        def task(block: slice) -> None:
            for start in range(block.start, block.stop, step):
                part = slice(start, min(start + step, block.stop))
                dense = buffer()[: part.stop - start]
                score(part, dense)
                consume(part, dense)
                if self.costs[part].sum() > dense.size / _ERASED_PER_NS:
                    dense.fill(0)
                else:
                    _erase(self.job.queries.matrix.arrays, self.job.rows[part], columns.arrays, dense)

        blocks.run_parts(task, self.costs + extra, n_jobs, label)

    def _dense_scorer(self, n_jobs: int) -> Callable[[slice, np.ndarray], None]:
        """Return a function that adds the scores of a slice of the job's rows to a dense array."""
        job, (operands, scratch) = self.job, self._prepare(NO_ROWS, n_jobs)
        return lambda part, dense: _scatter(job.formula, operands, job.rows[part], scratch(), _dense_output(dense))

    def _prepare(self, barred: CSR, n_jobs: int) -> tuple[Operands, Callable[[], ScatterScratch]]:
        """Return the job's operands, and a function that gives each thread its own working memory."""
        job = self.job
        columns = job.candidates.matrix.transpose(n_jobs)
        operands = Operands(
            queries=job.queries.matrix.arrays,
            query_terms=job.queries.as_query,
            columns=columns.arrays,
            candidate_terms=job.candidates.as_candidate,
            barred=barred.arrays,
        )
        return operands, blocks.per_thread(lambda: new_scratch(columns.shape[1], job.formula.sums))
