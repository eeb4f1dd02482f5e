"""The scattered way, for wide and sparse data, and the scorer of the neighbourhood models.

A query row follows each of its columns to the candidates that have it, and adds into their
cells. Only touched cells are read back, so the cost follows the overlaps and not the row count.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import blocks
from fastcf.kernels import shortlist as short
from fastcf.kernels.csr import CSR, Rows, identity
from fastcf.kernels.finish import BATCH, COUNT, XX, XY, YY, Formula, X, Y, finish, tags_for
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.job import NO_DENSE, Batch, Consumer, Job, new_batch
from fastcf.kernels.simd import aligned, bits_of, prefetch

# No sum of products is ever -0.0, so that value marks a cell as untouched, and a sum that
# cancels to 0.0 is not mistaken for one.
_UNTOUCHED = -(2**63)
_AHEAD = 6  # entries between asking for a column's cache lines and using them
_COSTS = {1: (0.9, 2.0), 6: (2.5, 6.0)}  # by the number of sums: nanoseconds to add to a cell, and to read one
_STREAM_CELLS = 1 << 20
NO_ROWS = CSR.trusted(np.zeros(1), np.empty(0), np.empty(0), (0, 0))
NO_TERMS = NO_ROWS.data  # stands for a term of 1 in every row
_NO_LISTS = short.empty_lists(0, 0)


class Cells(NamedTuple):
    """One thread's running sums: one per candidate, or a cache line of eight for the six sums."""

    sums: np.ndarray
    touched: np.ndarray
    everyone: np.ndarray


def new_cells(candidates: int, sums: int) -> Cells:
    cells = aligned(candidates * (1 if sums == 1 else 8), np.float64, zeroed=False)
    cells.fill(-0.0)
    return Cells(cells, np.empty(candidates + 1, np.uint32), np.arange(candidates, dtype=np.uint32))


@inlined
def _fetch_ahead(queries: Rows, entry: int, columns: Rows) -> None:
    last = len(queries.indices) - 1
    prefetch(columns.indptr, queries.indices[np.uint64(min(np.int64(entry) + 2 * _AHEAD, last))])
    soon = columns.indptr[queries.indices[np.uint64(min(np.int64(entry) + _AHEAD, last))]]
    prefetch(columns.indices, soon)
    prefetch(columns.data, soon)
    prefetch(columns.data, np.int64(soon) + 8)


@helper
def _add_products(queries: Rows, row: int, columns: Rows, cells: Cells) -> int:
    """Add up XY. Return how many candidates were touched, or -1 if that was not tracked."""
    sums, touched, count = cells.sums, cells.touched, 0
    indptr, indices, values = columns
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        _fetch_ahead(queries, entry, columns)
        column, x = queries.indices[entry], queries.data[entry]
        if 4 * count > len(sums):  # so many are touched that reading them all is cheaper than keeping track
            for at in range(indptr[column], indptr[column + 1]):
                sums[indices[at]] += x * values[at]
            continue
        for at in range(indptr[column], indptr[column + 1]):
            other = indices[at]
            before = sums[other]
            touched[np.uint32(count)] = other
            count += bits_of(before) == _UNTOUCHED
            sums[other] = before + (x * values[at] + 0.0)
    return -1 if 4 * count > len(sums) else count


@helper
def _add_moments(queries: Rows, row: int, columns: Rows, cells: Cells) -> int:
    """Add up all six sums, and return how many candidates were touched."""
    sums, count = cells.sums, 0
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        _fetch_ahead(queries, entry, columns)
        column, x = queries.indices[entry], queries.data[entry]
        for at in range(columns.indptr[column], columns.indptr[column + 1]):
            other, y = columns.indices[at], columns.data[at]
            cell = 8 * np.int64(other)
            cells.touched[np.uint32(count)] = other
            count += sums[cell + COUNT] == 0
            sums[cell + XY] += x * y + 0.0
            sums[cell + COUNT] += 1
            sums[cell + XX] += x * x
            sums[cell + YY] += y * y
            sums[cell + X] += x
            sums[cell + Y] += y
    return count


@helper
def _collect(formula: Formula, others: np.ndarray, terms: np.ndarray, sums: np.ndarray, batch: Batch) -> None:
    """Move the cells of `others` into the batch, leaving them untouched for the next row."""
    if formula.sums == 1:
        for i, other in enumerate(others):
            batch.sums[XY, i], batch.terms[i] = sums[other], terms[other]
            sums[other] = -0.0
    else:
        for i, other in enumerate(others):
            batch.terms[i] = terms[other]
            for which in range(6):
                batch.sums[which, i] = sums[8 * np.int64(other) + which]
                sums[8 * np.int64(other) + which] = -0.0


@kernel
def scatter_rows(
    formula: Formula,
    rows: np.ndarray,
    queries: Rows,
    query_terms: np.ndarray,
    columns: Rows,
    terms: np.ndarray,
    barred: Rows,
    cells: Cells,
    batch: Batch,
    shortlist: np.ndarray,
    tags: np.ndarray,
    scores: np.ndarray,
    dense: np.ndarray,
) -> None:
    """Score `rows` against the candidates in `columns` (their transpose), bar those in the same row of `barred`."""
    listing, stride = len(dense) == 0, 1 if formula.sums == 1 else 8
    if listing:
        short.start(shortlist, tags.shape[1], formula.above)
    for place, row in enumerate(rows):
        if formula.sums == 1:
            count = _add_products(queries, row, columns, cells)
        else:
            count = _add_moments(queries, row, columns, cells)
        term = query_terms[row] if len(query_terms) else 1.0
        found = cells.everyone if count < 0 else cells.touched[:count]
        if len(barred.indices):
            for other in barred.indices[barred.indptr[row] : barred.indptr[row + 1]]:
                if bits_of(cells.sums[stride * other]) != _UNTOUCHED:
                    cells.sums[stride * other] = np.nan
        for base in range(0, len(found), BATCH):
            others = found[base : base + BATCH]
            _collect(formula, others, terms, cells.sums, batch)
            finish(formula, batch.sums, term, batch.terms[: len(others)], batch.scores)
            if not listing:
                for i, other in enumerate(others):
                    dense[place, other] = 0 if np.isnan(batch.scores[i]) else batch.scores[i]
                continue
            if formula.support_bits:
                tags_for(formula, batch.sums, others, batch.tags)
            short.offer(shortlist, batch.scores, batch.tags if formula.support_bits else others, len(others))
        if listing:
            short.drain(shortlist, tags[place], scores[place])


@kernel
def _erase(queries: Rows, rows: np.ndarray, columns: Rows, dense: np.ndarray) -> None:
    """Zero just the scores that `scatter_rows` can have written."""
    for place, row in enumerate(rows):
        for column in queries.indices[queries.indptr[row] : queries.indptr[row + 1]]:
            for other in columns.indices[columns.indptr[column] : columns.indptr[column + 1]]:
                dense[place, other] = 0


@kernel
def _overlaps(queries: Rows, rows: np.ndarray, lengths: np.ndarray, work: np.ndarray) -> None:
    for place, row in enumerate(rows):
        total = 0
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            total += lengths[queries.indices[entry]]
        work[place] = total


def row_costs(queries: CSR, rows: np.ndarray, lengths: np.ndarray, candidates: int, sums: int) -> np.ndarray:
    """Estimated nanoseconds for each of `rows`, where column j reaches lengths[j] candidates."""
    work = np.empty(len(rows))
    _overlaps(queries.arrays, rows, lengths, work)
    adding, reading = _COSTS[sums]
    return adding * work + reading * np.minimum(work, candidates) + 5.0 * queries.row_counts[rows] + 200


def least_cost(job: Job) -> float:
    """A bound on the cost of all pairs, which needs no pass over the rows."""
    return _COSTS[job.formula.sums][0] * np.square(job.candidates.matrix.column_counts, dtype=float).sum()


class Scattered:
    """A job planned the scattered way. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job):
        self.job, matrix = job, job.candidates.matrix
        self.costs = row_costs(job.queries.matrix, job.rows, matrix.column_counts, matrix.shape[0], job.formula.sums)
        self.cost = self.costs.sum() + (0 if matrix.has_transpose else 5.0 * matrix.nnz)

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        selves = identity(self.job.queries.matrix.shape[0]) if self.job.same else NO_ROWS
        score = self._scorer(selves, tags.shape[1], n_jobs)
        blocks.run_parts(lambda part: score(part, tags[part], scores[part], NO_DENSE), self.costs, n_jobs, label)

    def dense(self, out: np.ndarray, n_jobs: int, label: str) -> None:
        score = self._scorer(NO_ROWS, 0, n_jobs)
        blocks.run_parts(lambda part: score(part, *_NO_LISTS, out[part]), self.costs, n_jobs, label)

    def stream(self, consume: Consumer, extra: np.ndarray, n_jobs: int, label: str) -> None:
        score, columns = self._scorer(NO_ROWS, 0, n_jobs), self.job.candidates.matrix.transpose()
        step = _STREAM_CELLS // (columns.shape[1] + 1) + 1
        buffer = blocks.per_thread(lambda: np.zeros((step, columns.shape[1]), np.float32))

        def task(block: slice) -> None:
            for start in range(block.start, block.stop, step):
                part = slice(start, min(start + step, block.stop))
                dense = buffer()[: part.stop - start]
                score(part, *_NO_LISTS, dense)
                consume(part, dense)
                if self.costs[part].sum() > dense.size / 8:
                    dense.fill(0)
                else:
                    _erase(self.job.queries.matrix.arrays, self.job.rows[part], columns.arrays, dense)

        blocks.run_parts(task, self.costs + extra, n_jobs, label)

    def _scorer(self, barred: CSR, k: int, n_jobs: int) -> Callable[..., None]:
        """A function that fills (tags, scores, dense) for a slice of the job's rows."""
        queries, candidates, rows, formula, *_ = self.job
        columns = candidates.matrix.transpose(n_jobs)
        scratch = blocks.per_thread(
            lambda: (new_cells(columns.shape[1], formula.sums), new_batch(), short.new_shortlist(k))
        )
        inputs = (queries.matrix.arrays, queries.as_query, columns.arrays, candidates.as_candidate, barred.arrays)
        return lambda part, *outputs: scatter_rows(formula, rows[part], *inputs, *scratch(), *outputs)
