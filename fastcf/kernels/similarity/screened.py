"""The screened strategy, for top-k lists on wide data where each row overlaps many others.

As in the scattered strategy, a query adds to a cell for each candidate that shares a column. But the cells are narrow,
and few of them are scored. Candidates are sorted by term and grouped in chunks of 64, so the largest sum in a chunk
gives close lower and upper bounds on its best score. The list is sure to reach the k-th best lower bound, so only the
cells that could reach it too are scored.

Skipping by block maxima is as in Ding and Suel (2011), "Faster top-k document retrieval using block-max indexes".
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import (
    CHUNK,
    F32,
    F64,
    I64,
    Builder,
    Context,
    Definition,
    NumbaType,
    Value,
    aligned,
    arguments,
    at_least,
    list_bits,
    load,
    prefetch,
    shuffle,
    signed,
    store,
    vector_bytes,
)
from fastcf.kernels.similarity.formulas import BATCH, FLOAT_RUN, OVER_PRODUCT, PRODUCTS, XY, Formula, compute_scores
from fastcf.kernels.similarity.job import Batch, Job, new_batch
from fastcf.kernels.similarity.metrics import PreparedRows
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.value_stats import ValueStats
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

BAND = 1 << 16  # candidates in a band: a rank within it fits 16 bits, and its cells fit in the cache
_CHUNKS_PER_BAND = BAND // CHUNK
_PREFETCH_DISTANCE = 4  # how many entries ahead a column is prefetched
_USUAL_HITS, _USUAL_SURVIVORS = 8, 2  # typical set bits in a mask of chunks, and in a mask of one chunk's cells
_SLACK = 1 - 1e-4  # loosens the bounds, because they are computed in float32
_MIN_SUM = np.float32(1e-37)  # above an untouched cell, and below any product of moderate values
_MODERATE = 1e9  # if values and terms are between 1 / this and this, their products fit in float32
_EXACT_STEPS = 2**24  # float32 holds whole numbers up to this
_CHUNKS_AT_ONCE = 16  # in one call of `_chunk_maxima`


def _larger(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_unsigned(">", a, b), a, b)


def _fold_maxima(builder: Builder, vectors: list[Value]) -> Value:
    """Find the largest value in each of `vectors`, and return these maxima together as one 16-byte vector.

    It shuffles within 16 bytes where it can, because those shuffles are the cheapest.
    """
    group, lanes, run = len(vectors), vectors[0].type.count, 1
    while len(vectors) > 1:
        lows = [
            side + start + at + lane
            for start in range(0, lanes, group)
            for at in range(0, group // 2, run)
            for side in (0, lanes)
            for lane in range(run)
        ]
        highs = [lane + group // 2 for lane in lows]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_larger(builder, shuffle(builder, *pair, lows), shuffle(builder, *pair, highs)) for pair in pairs]
        run *= 2
    parts = (shuffle(builder, vectors[0], vectors[0], range(at, at + group)) for at in range(0, lanes, group))
    return reduce(partial(_larger, builder), parts)


@intrinsic
def _chunk_maxima(_: object, values: NumbaType, first: NumbaType, maxima: NumbaType) -> Definition:
    """Set maxima[c] to the largest of values[c * CHUNK : (c + 1) * CHUNK], for _CHUNKS_AT_ONCE c's from `first` on.

    `maxima` is float32. No value may be negative.
    """
    bits, floats = values.dtype.bitwidth, isinstance(values.dtype, types.Float)

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        values, first, maxima = arguments(context, builder, signature, args)
        lanes, group = 8 * vector_bytes(context) // bits, 128 // bits
        vector = ir.VectorType(ir.IntType(bits), lanes)  # non-negative floats sort in the same order as their bits
        singles = ir.VectorType(F32, group)

        def chunk(number: int) -> Value:
            start = builder.mul(builder.add(first, I64(number)), I64(CHUNK))
            pointers = (values.pointer(builder.add(start, I64(at)), lanes) for at in range(0, CHUNK, lanes))
            return reduce(partial(_larger, builder), (load(builder, pointer, vector) for pointer in pointers))

        for base in range(0, _CHUNKS_AT_ONCE, group):
            largest = _fold_maxima(builder, [chunk(base + number) for number in range(group)])
            if not floats:
                largest = builder.uitofp(largest, singles)
            elif bits == 64:
                largest = builder.fptrunc(builder.bitcast(largest, ir.VectorType(F64, group)), singles)
            store(builder, largest, maxima.pointer(builder.add(first, I64(base)), group))

    return types.void(values, types.int64, maxima), build


class Postings(NamedTuple):
    """The inverted index, which lists the candidates that have each column.

    Candidates are ranked by increasing term, which is their own part of the score's denominator, such as their norm.
    They are split by rank into bands of `BAND` candidates, and each band into chunks of `CHUNK`.
    """

    offsets: np.ndarray  # for each band, where each column's postings start
    band_ranks: np.ndarray  # the rank of each posting's candidate within its band
    values: np.ndarray  # float32; empty if all are 1
    candidates: np.ndarray  # by rank
    terms: np.ndarray  # by rank
    min_terms: np.ndarray  # by chunk, in float32
    max_terms: np.ndarray


@kernel
def _count_postings(matrix: Rows, candidates: np.ndarray, counts: np.ndarray) -> None:
    for row in candidates:
        for column in matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]:
            counts[column] += 1


@kernel
def _write_postings(
    matrix: Rows, candidates: np.ndarray, cursors: np.ndarray, band_ranks: np.ndarray, values: np.ndarray
) -> None:
    for band_rank, row in enumerate(candidates):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            at = cursors[matrix.indices[entry]]
            cursors[matrix.indices[entry]] += 1
            band_ranks[at] = band_rank
            if len(values):
                values[at] = matrix.data[entry]


def _band_count(candidates: int) -> int:
    return -(-candidates // BAND)


def _build_postings(rows: PreparedRows, n_jobs: int) -> Postings:
    matrix = rows.matrix
    size, columns = matrix.shape
    candidates = np.argsort(rows.as_candidate).astype(np.uint32)
    bands = list(enumerate(np.split(candidates, range(BAND, size, BAND))))
    offsets = np.zeros((len(bands), columns + 1), np.uint64)
    band_ranks = np.empty(matrix.nnz, np.uint16)
    values = np.empty(0 if matrix.value_stats.all_ones else matrix.nnz, np.float32)

    def count(band: int, members: np.ndarray) -> None:
        _count_postings(matrix.arrays, members, offsets[band, 1:])

    def post(band: int, members: np.ndarray) -> None:
        _write_postings(matrix.arrays, members, offsets[band].copy(), band_ranks, values)

    blocks.run(count, bands[:-1], n_jobs)
    offsets[-1, 1:] = matrix.column_counts.view(np.uint64) - offsets[:-1, 1:].sum(axis=0)  # the last band has the rest
    np.cumsum(offsets, out=offsets.ravel())
    blocks.run(post, bands, n_jobs)
    terms, firsts = rows.as_candidate[candidates], np.arange(0, size, CHUNK)
    rounded = terms.astype(np.float32)
    return Postings(
        offsets, band_ranks, values, candidates, terms, rounded[firsts], np.maximum.reduceat(rounded, firsts)
    )


class ScreenedQueries(NamedTuple):
    matrix: Rows
    terms: np.ndarray
    rows: np.ndarray
    own_ranks: np.ndarray  # each row's rank as a candidate; empty if the candidates are other rows


class ScreenedScratch(NamedTuple):
    """One thread's working memory, apart from the candidates' running sums.

    The first three arrays have a float32 for each chunk of `CHUNK` candidates, among the `BAND` screened at once.
    """

    maxima: np.ndarray
    bounds: np.ndarray
    min_sums: np.ndarray
    hits: np.ndarray  # the chunks whose maximum reaches their entry in `min_sums`
    batch: Batch
    shortlist: np.ndarray


@inlined
def _add_row(queries: Rows, row: int, postings: Postings, band: int, cells: np.ndarray) -> None:
    offsets, band_ranks, values = postings.offsets[band], postings.band_ranks, postings.values
    last = len(queries.indices) - 1
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        prefetch(offsets, queries.indices[np.uint64(min(signed(entry) + 2 * _PREFETCH_DISTANCE, last))])
        soon = np.int64(offsets[queries.indices[np.uint64(min(signed(entry) + _PREFETCH_DISTANCE, last))]])
        prefetch(band_ranks, soon)
        prefetch(band_ranks, soon + 32)
        column, x = queries.indices[entry], cells.dtype.type(queries.data[entry])
        start, stop = offsets[column], offsets[np.uint64(column + 1)]
        if len(values):
            prefetch(values, soon)
            prefetch(values, soon + 16)
            for at in range(start, stop):
                cells[band_ranks[at]] += x * values[at]
        else:
            for at in range(start, stop):
                cells[band_ranks[at]] += x


@inlined
def _denominator(formula: Formula, term: float) -> tuple[float, float]:
    """Express the score's denominator for one query as a + b * t + overlap * dot product, and return (a, b).

    `term` is the query's own part of the denominator, such as its norm, and t is the candidate's part.
    """
    return (formula.shrinkage, term) if formula.kind == OVER_PRODUCT else (term + formula.shrinkage, 1.0)


@inlined
def _set_bounds(formula: Formula, term: float, max_terms: np.ndarray, scratch: ScreenedScratch) -> None:
    """Set `scratch.bounds` to a lower bound on the best score in each chunk of `CHUNK` candidates.

    It uses the chunk's largest dot product and largest term (a row's own part of the denominator, such as its norm).
    """
    a, b = _denominator(formula, term)
    intercept, slope, overlap = np.float32(a / _SLACK), np.float32(b / _SLACK), np.float32(formula.overlap / _SLACK)
    support, ceiling = np.float32(formula.min_support), np.float32(formula.ceiling)
    for chunk in range(len(max_terms)):
        largest = scratch.maxima[chunk]
        bound = largest / (intercept + slope * max_terms[chunk] + overlap * largest)
        bound = ceiling if bound > ceiling else bound
        scratch.bounds[chunk] = bound if largest >= support else np.float32(0)


@inlined
def _set_min_sums(
    formula: Formula, term: float, min_terms: np.ndarray, scratch: ScreenedScratch, is_integer: bool
) -> None:
    """Set `scratch.min_sums` to the dot product that a candidate needs to have a chance of entering the top-k list.

    There is one value for each chunk of `CHUNK` candidates. It assumes the chunk's smallest denominator.
    """
    a, b = _denominator(formula, term)
    score = _SLACK * short.score_of(scratch.shortlist[short.THRESHOLD])
    ratio = score / (1 - score * formula.overlap)
    intercept, slope = np.float32(ratio * a), np.float32(ratio * b)
    for chunk in range(len(min_terms)):
        min_sum = intercept + slope * min_terms[chunk]
        min_sum = min_sum if min_sum > _MIN_SUM else _MIN_SUM
        scratch.min_sums[chunk] = np.ceil(min_sum) if is_integer else min_sum


@inlined
def _offer(
    formula: Formula,
    term: float,
    postings: Postings,
    band: int,
    cells: np.ndarray,
    count: int,
    scratch: ScreenedScratch,
) -> None:
    """Score the candidates that passed screening, from their dot products in `cells`, and offer them to the top-k list.

    scratch.batch.indices[:count] has their positions within `band`, the range of candidates that is being screened.
    """
    batch, candidates, terms = scratch.batch, postings.candidates[band * BAND :], postings.terms[band * BAND :]
    for i in range(count):
        band_rank = batch.indices[i]
        batch.sums[XY, i], batch.terms[i], batch.indices[i] = cells[band_rank], terms[band_rank], candidates[band_rank]
    compute_scores(formula, batch.sums, term, batch.terms[:count], batch.scores)
    short.offer(scratch.shortlist, batch.scores, batch.indices, count, False)


@inlined
def _screen_band(
    formula: Formula, term: float, postings: Postings, band: int, cells: np.ndarray, scratch: ScreenedScratch
) -> None:
    """Score only the candidates that could enter the top-k list, offer them to it, and reset `cells` to 0.

    `cells` holds the query's dot product with each candidate of `band`, which is one range of up to `BAND` candidates.
    """
    maxima, min_sums = scratch.maxima, scratch.min_sums
    span = slice(band * _CHUNKS_PER_BAND, (band + 1) * _CHUNKS_PER_BAND)
    chunks = len(postings.min_terms[span])
    for first in range(0, chunks, _CHUNKS_AT_ONCE):
        _chunk_maxima(cells, first, maxima)
    _set_bounds(formula, term, postings.max_terms[span], scratch)
    short.raise_threshold(scratch.shortlist, scratch.bounds[:chunks])
    _set_min_sums(formula, term, postings.min_terms[span], scratch, cells.itemsize == 1)

    hits = 0
    for first in range(0, chunks, CHUNK):
        mask = at_least(maxima, first, min_sums) & short.first_bits(chunks - first)
        hits = list_bits(mask, first, scratch.hits, hits, _USUAL_HITS)
    count = 0
    for hit in range(hits):
        chunk = scratch.hits[hit]
        mask = at_least(cells, CHUNK * chunk, min_sums[chunk])
        count = list_bits(mask, CHUNK * chunk, scratch.batch.indices, count, _USUAL_SURVIVORS)
        if count > BATCH - CHUNK or hit == hits - 1:
            _offer(formula, term, postings, band, cells, count, scratch)
            count = 0
    for band_rank in range(CHUNK * chunks):
        cells[band_rank] = 0


@kernel
def _list_rows(
    formula: Formula,
    queries: ScreenedQueries,
    chosen: np.ndarray,
    postings: Postings,
    cells: np.ndarray,
    scratch: ScreenedScratch,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Find the top-k candidates of the query queries.rows[i], for each i in `chosen`. Fill indices[i] and scores[i]."""
    short.start(scratch.shortlist, indices.shape[1], formula.min_score)
    for position in chosen:
        row = queries.rows[position]
        for band in range(len(postings.offsets)):
            _add_row(queries.matrix, row, postings, band, cells)
            if len(queries.own_ranks) and queries.own_ranks[row] // BAND == band:
                cells[queries.own_ranks[row] % BAND] = 0  # a row is never its own neighbour
            _screen_band(formula, queries.terms[row], postings, band, cells, scratch)
        short.drain(scratch.shortlist, indices[position], scores[position])


def _narrow_cells(values: ValueStats) -> tuple[type, float]:
    """Choose the narrowest type for dot products of these values. Return it, and the most entries a query may have.

    The caller uses float64 for longer queries.
    """
    if values.all_ones:
        return np.uint8, 255
    return np.float32, _EXACT_STEPS / max(values.largest / values.step, 1) ** 2 if values.step else FLOAT_RUN


def _is_moderate(sizes: np.ndarray) -> bool:
    return bool(sizes.max(initial=0) < _MODERATE and not ((sizes > 0) & (sizes < 1 / _MODERATE)).any())


def applies(job: Job) -> bool:
    """Return whether screening can run this job.

    The score must grow with a dot product of non-negative values, and float32 must be precise enough to bound it.
    """
    formula, values = job.formula, job.values
    is_plain = formula.sums == PRODUCTS and formula.min_score >= 0 and not formula.support_bits and not job.both_ways
    is_too_coarse = not values.fits(_EXACT_STEPS) if values.step else formula.needs_exact_sums
    if not is_plain or formula.amplifies_rounding or values.signed or is_too_coarse:
        return False
    extremes = np.array([values.smallest, values.largest, formula.shrinkage])
    factors = extremes, job.queries.as_query[job.rows], job.candidates.as_candidate
    return job.candidates.matrix.nnz > 0 and all(map(_is_moderate, factors))


def _row_cost(job: Job) -> float:
    """Return the fixed cost of a query, which it has even if it overlaps nothing."""
    size, cell = job.candidates.matrix.shape[0], np.dtype(_narrow_cells(job.values)[0]).itemsize
    scanned = size * (cell + 1)  # the work on chunk maxima costs about as much as one more byte per cell
    return costs.SCREEN_BYTE * scanned + costs.SCREEN_BAND * _band_count(size)


def _index_cost(job: Job) -> float:
    matrix = job.candidates.matrix
    offsets = _band_count(matrix.shape[0]) * matrix.shape[1]
    return costs.TRANSPOSE_ENTRY * (matrix.nnz + offsets) + costs.SCREEN_SETUP


def min_cost(job: Job) -> float:
    """Return a lower bound on the cost, without a pass over the rows."""
    products = job.products if job.all_pairs else 0
    return _index_cost(job) + len(job.rows) * _row_cost(job) + costs.SCREEN_ADD * products


class Screened:
    """Runs a job with the screened strategy. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job):
        self.job, queries, candidates = job, job.queries.matrix, job.candidates.matrix
        self._lengths = queries.row_counts[job.rows]
        adding = costs.SCREEN_ADD * job.overlaps
        self.costs = adding + costs.COLUMN_LOOKUP * _band_count(candidates.shape[0]) * self._lengths + _row_cost(job)
        self.cost = self.costs.sum() + _index_cost(job)

    def top(self, indices: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        job, postings = self.job, _build_postings(self.job.candidates, n_jobs)
        own_ranks = np.empty(len(postings.candidates) if job.same else 0, np.uint32)
        if job.same:
            own_ranks[postings.candidates] = np.arange(len(own_ranks))
        queries = ScreenedQueries(job.queries.matrix.arrays, job.queries.as_query, job.rows, own_ranks)
        narrow, longest = _narrow_cells(job.values)
        thread_scratch = blocks.per_thread(lambda: _new_scratch(indices.shape[1]))
        thread_cells = blocks.per_thread(lambda: aligned(BAND, np.float64))

        def task(part: slice) -> None:
            is_short = self._lengths[part] <= longest
            for cell, is_chosen in ((narrow, is_short), (np.float64, ~is_short)):
                if len(chosen := part.start + np.flatnonzero(is_chosen)):
                    cells: np.ndarray = thread_cells().view(cell)
                    _list_rows(job.formula, queries, chosen, postings, cells, thread_scratch(), indices, scores)

        blocks.run_parts(task, self.costs, n_jobs, label)


def _new_scratch(k: int) -> ScreenedScratch:
    return ScreenedScratch(
        maxima=aligned(_CHUNKS_PER_BAND, np.float32),
        bounds=aligned(_CHUNKS_PER_BAND, np.float32),
        min_sums=aligned(_CHUNKS_PER_BAND, np.float32),
        hits=np.empty(_CHUNKS_PER_BAND + _USUAL_HITS, np.uint32),
        batch=new_batch(),
        shortlist=short.new_shortlist(k),
    )
