"""The screened strategy, for lists on wide data where each row overlaps many others.

As in the scattered strategy, a query follows each of its columns to the candidates that have it, and adds into their
cells. But the cells are narrow, and few of them are ever scored. Candidates in a chunk have nearly the same term, so
the chunk's largest sum bounds its best score from both sides. The k-th best lower bound is a score that the list will
reach, and only the cells that could reach it too are finished.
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
from fastcf.kernels.similarity.formulas import BATCH, FLOAT_RUN, OVER_PRODUCT, PRODUCTS, XY, Formula, finish
from fastcf.kernels.similarity.job import Batch, Job, new_batch
from fastcf.kernels.similarity.metrics import PreparedRows
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.value_stats import ValueStats
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

STRIPE = 16  # chunks whose maxima are found at once


def _larger(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_unsigned(">", a, b), a, b)


def _fold_maxima(builder: Builder, vectors: list[Value]) -> Value:
    """16 bytes with the largest lane of each vector. Shuffles stay within 16 bytes until the end, which is cheapest."""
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
def chunk_maxima(_: object, values: NumbaType, first: NumbaType, maxima: NumbaType) -> Definition:
    """Store the largest value of each of STRIPE chunks from chunk `first`, as float32. No value may be negative."""
    bits, floats = values.dtype.bitwidth, isinstance(values.dtype, types.Float)

    def build(context: Context, builder: Builder, signature: Signature, args: Sequence[Value]) -> None:
        values, first, maxima = arguments(context, builder, signature, args)
        lanes, group = 8 * vector_bytes(context) // bits, 128 // bits
        vector = ir.VectorType(ir.IntType(bits), lanes)  # floats that are not negative order like their bits
        singles = ir.VectorType(F32, group)

        def chunk(number: int) -> Value:
            start = builder.mul(builder.add(first, I64(number)), I64(CHUNK))
            pointers = (values.pointer(builder.add(start, I64(at)), lanes) for at in range(0, CHUNK, lanes))
            return reduce(partial(_larger, builder), (load(builder, pointer, vector) for pointer in pointers))

        for base in range(0, STRIPE, group):
            largest = _fold_maxima(builder, [chunk(base + number) for number in range(group)])
            if not floats:
                largest = builder.uitofp(largest, singles)
            elif bits == 64:
                largest = builder.fptrunc(builder.bitcast(largest, ir.VectorType(F64, group)), singles)
            store(builder, largest, maxima.pointer(builder.add(first, I64(base)), group))

    return types.void(values, types.int64, maxima), build


BAND = 1 << 16  # candidates, so that a place among them is 16 bits and their sums stay in the cache


class Postings(NamedTuple):
    """Candidates are ranked by rising term, and cut by rank into bands and chunks."""

    offsets: np.ndarray  # for each band, where each column's postings start
    places: np.ndarray  # each posting's candidate, within its band
    values: np.ndarray  # float32; empty if all are 1
    candidates: np.ndarray  # by rank
    terms: np.ndarray  # by rank
    least_terms: np.ndarray  # by chunk, in float32
    greatest_terms: np.ndarray


@kernel
def _count(matrix: Rows, candidates: np.ndarray, counts: np.ndarray) -> None:
    for row in candidates:
        for column in matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]:
            counts[column] += 1


@kernel
def _post(matrix: Rows, candidates: np.ndarray, cursors: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    for place, row in enumerate(candidates):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            at = cursors[matrix.indices[entry]]
            cursors[matrix.indices[entry]] += 1
            places[at] = place
            if len(values):
                values[at] = matrix.data[entry]


def band_count(candidates: int) -> int:
    return -(-candidates // BAND)


def postings_of(rows: PreparedRows, n_jobs: int) -> Postings:
    matrix = rows.matrix
    size, columns = matrix.shape
    candidates = np.argsort(rows.as_candidate).astype(np.uint32)
    bands = list(enumerate(np.split(candidates, range(BAND, size, BAND))))
    offsets = np.zeros((len(bands), columns + 1), np.uint64)
    places = np.empty(matrix.nnz, np.uint16)
    values = np.empty(0 if matrix.value_stats.all_ones else matrix.nnz, np.float32)

    def count(band: int, members: np.ndarray) -> None:
        _count(matrix.arrays, members, offsets[band, 1:])

    def post(band: int, members: np.ndarray) -> None:
        _post(matrix.arrays, members, offsets[band].copy(), places, values)

    blocks.run(count, bands[:-1], n_jobs)
    offsets[-1, 1:] = matrix.column_counts.view(np.uint64) - offsets[:-1, 1:].sum(axis=0)  # the last band has the rest
    np.cumsum(offsets, out=offsets.ravel())
    blocks.run(post, bands, n_jobs)
    terms, firsts = rows.as_candidate[candidates], np.arange(0, size, CHUNK)
    rounded = terms.astype(np.float32)
    return Postings(offsets, places, values, candidates, terms, rounded[firsts], np.maximum.reduceat(rounded, firsts))


_CHUNKS = BAND // CHUNK
_AHEAD = 4  # entries between asking for a column's cache lines and using them
_USUAL_HITS, _USUAL_SURVIVORS = 8, 2  # among CHUNK chunks, and in a chunk that is hit
_SLACK = 1 - 1e-4  # bounds are worked out in float32
_LEAST_SUM = np.float32(1e-37)  # above an untouched cell, and below any product of moderate values
_MODERATE = 1e9  # within this and its inverse, no product of values and terms leaves float32
_EXACT_STEPS = 2**24  # float32 holds whole numbers up to this


class Queries(NamedTuple):
    matrix: Rows
    terms: np.ndarray
    rows: np.ndarray
    own_ranks: np.ndarray  # each row's rank as a candidate; empty if the candidates are other rows


class Scratch(NamedTuple):
    """One thread's memory, beside its cells. The first three have a float32 for each chunk of a band."""

    maxima: np.ndarray
    bounds: np.ndarray
    floors: np.ndarray
    hits: np.ndarray  # the chunks whose maximum reaches their floor
    batch: Batch
    shortlist: np.ndarray


@inlined
def _add(queries: Rows, row: int, postings: Postings, band: int, cells: np.ndarray) -> None:
    offsets, places, values = postings.offsets[band], postings.places, postings.values
    last = len(queries.indices) - 1
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        prefetch(offsets, queries.indices[np.uint64(min(signed(entry) + 2 * _AHEAD, last))])
        soon = np.int64(offsets[queries.indices[np.uint64(min(signed(entry) + _AHEAD, last))]])
        prefetch(places, soon)
        prefetch(places, soon + 32)
        column, x = queries.indices[entry], cells.dtype.type(queries.data[entry])
        start, stop = offsets[column], offsets[np.uint64(column + 1)]
        if len(values):
            prefetch(values, soon)
            prefetch(values, soon + 16)
            for at in range(start, stop):
                cells[places[at]] += x * values[at]
        else:
            for at in range(start, stop):
                cells[places[at]] += x


@inlined
def _denominator(formula: Formula, term: float) -> tuple[float, float]:
    """(a, b), where a candidate whose term is t scores XY / (a + b t + overlap XY)."""
    return (formula.shrinkage, term) if formula.kind == OVER_PRODUCT else (term + formula.shrinkage, 1.0)


@inlined
def _set_bounds(formula: Formula, term: float, greatest_terms: np.ndarray, scratch: Scratch) -> None:
    """For each chunk, a score that its best candidate reaches."""
    a, b = _denominator(formula, term)
    intercept, slope, overlap = np.float32(a / _SLACK), np.float32(b / _SLACK), np.float32(formula.overlap / _SLACK)
    support, ceiling = np.float32(formula.support), np.float32(formula.ceiling)
    for chunk in range(len(greatest_terms)):
        largest = scratch.maxima[chunk]
        bound = largest / (intercept + slope * greatest_terms[chunk] + overlap * largest)
        bound = ceiling if bound > ceiling else bound
        scratch.bounds[chunk] = bound if largest >= support else np.float32(0)


@inlined
def _set_floors(formula: Formula, term: float, least_terms: np.ndarray, scratch: Scratch, whole: bool) -> None:
    """For each chunk, the least sum with which a candidate could be listed: the formula, solved for XY."""
    a, b = _denominator(formula, term)
    score = _SLACK * short.score_of(scratch.shortlist[short.THRESHOLD])
    ratio = score / (1 - score * formula.overlap)
    intercept, slope = np.float32(ratio * a), np.float32(ratio * b)
    for chunk in range(len(least_terms)):
        floor = intercept + slope * least_terms[chunk]
        floor = floor if floor > _LEAST_SUM else _LEAST_SUM
        scratch.floors[chunk] = np.ceil(floor) if whole else floor


@inlined
def _offer(
    formula: Formula, term: float, postings: Postings, band: int, cells: np.ndarray, count: int, scratch: Scratch
) -> None:
    """Finish and offer the candidates whose places in the band are the batch's first `count` tags."""
    batch, candidates, terms = scratch.batch, postings.candidates[band * BAND :], postings.terms[band * BAND :]
    for i in range(count):
        place = batch.tags[i]
        batch.sums[XY, i], batch.terms[i], batch.tags[i] = cells[place], terms[place], candidates[place]
    finish(formula, batch.sums, term, batch.terms[:count], batch.scores)
    short.offer(scratch.shortlist, batch.scores, batch.tags, count, False)


@inlined
def _screen(formula: Formula, term: float, postings: Postings, band: int, cells: np.ndarray, scratch: Scratch) -> None:
    """Offer the band's cells that could be listed, and leave all of them at 0."""
    maxima, floors = scratch.maxima, scratch.floors
    span = slice(band * _CHUNKS, (band + 1) * _CHUNKS)
    chunks = len(postings.least_terms[span])
    for first in range(0, chunks, STRIPE):
        chunk_maxima(cells, first, maxima)
    _set_bounds(formula, term, postings.greatest_terms[span], scratch)
    short.prime(scratch.shortlist, scratch.bounds[:chunks])
    _set_floors(formula, term, postings.least_terms[span], scratch, cells.itemsize == 1)

    hits = 0
    for first in range(0, chunks, CHUNK):
        mask = at_least(maxima, first, floors) & short.first_bits(chunks - first)
        hits = list_bits(mask, first, scratch.hits, hits, _USUAL_HITS)
    count = 0
    for hit in range(hits):
        chunk = scratch.hits[hit]
        mask = at_least(cells, CHUNK * chunk, floors[chunk])
        count = list_bits(mask, CHUNK * chunk, scratch.batch.tags, count, _USUAL_SURVIVORS)
        if count > BATCH - CHUNK or hit == hits - 1:
            _offer(formula, term, postings, band, cells, count, scratch)
            count = 0
    for place in range(CHUNK * chunks):
        cells[place] = 0


@kernel
def _list_rows(
    formula: Formula,
    queries: Queries,
    chosen: np.ndarray,
    postings: Postings,
    cells: np.ndarray,
    scratch: Scratch,
    tags: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill the lists at the positions `chosen` among the queries' rows."""
    short.start(scratch.shortlist, tags.shape[1], formula.above)
    for position in chosen:
        row = queries.rows[position]
        for band in range(len(postings.offsets)):
            _add(queries.matrix, row, postings, band, cells)
            if len(queries.own_ranks) and queries.own_ranks[row] // BAND == band:
                cells[queries.own_ranks[row] % BAND] = 0  # a row is never its own neighbour
            _screen(formula, queries.terms[row], postings, band, cells, scratch)
        short.drain(scratch.shortlist, tags[position], scores[position])


def _narrow_cells(values: ValueStats) -> tuple[type, float]:
    """The narrowest type for sums of these values, and the longest row that it holds. Longer ones take float64."""
    if values.all_ones:
        return np.uint8, 255
    return np.float32, _EXACT_STEPS / max(values.largest / values.step, 1) ** 2 if values.step else FLOAT_RUN


def _is_moderate(sizes: np.ndarray) -> bool:
    return bool(sizes.max(initial=0) < _MODERATE and not ((sizes > 0) & (sizes < 1 / _MODERATE)).any())


def applies(job: Job) -> bool:
    """Whether a score rises with one sum of products, none of them negative, and float32 can bound it."""
    formula, values = job.formula, job.values
    is_plain = formula.sums == PRODUCTS and formula.above >= 0 and not formula.support_bits and not job.both_ways
    is_too_coarse = not values.fits(_EXACT_STEPS) if values.step else formula.needs_exact_sums
    if not is_plain or formula.magnifies or values.signed or is_too_coarse:
        return False
    extremes = np.array([values.smallest, values.largest, formula.shrinkage])
    factors = extremes, job.queries.as_query[job.rows], job.candidates.as_candidate
    return job.candidates.matrix.nnz > 0 and all(map(_is_moderate, factors))


def _row_cost(job: Job) -> float:
    """What a row costs, however few others it overlaps."""
    size, cell = job.candidates.matrix.shape[0], np.dtype(_narrow_cells(job.values)[0]).itemsize
    scanned = size * (cell + 1)  # the work on chunk maxima costs about as much as one more byte per cell
    return costs.SCREEN_BYTE * scanned + costs.SCREEN_BAND * band_count(size)


def _index_cost(job: Job) -> float:
    matrix = job.candidates.matrix
    offsets = band_count(matrix.shape[0]) * matrix.shape[1]
    return costs.TRANSPOSE_ENTRY * (matrix.nnz + offsets) + costs.SCREEN_SETUP


def least_cost(job: Job) -> float:
    """A bound that needs no pass over the rows."""
    products = job.products if job.all_pairs else 0
    return _index_cost(job) + len(job.rows) * _row_cost(job) + costs.SCREEN_ADD * products


class Screened:
    """A job planned the screened strategy. `cost` is its estimated time in nanoseconds."""

    def __init__(self, job: Job):
        self.job, queries, candidates = job, job.queries.matrix, job.candidates.matrix
        self._lengths = queries.row_counts[job.rows]
        adding = costs.SCREEN_ADD * job.overlaps
        self.costs = adding + costs.COLUMN_LOOKUP * band_count(candidates.shape[0]) * self._lengths + _row_cost(job)
        self.cost = self.costs.sum() + _index_cost(job)

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        job, postings = self.job, postings_of(self.job.candidates, n_jobs)
        own_ranks = np.empty(len(postings.candidates) if job.same else 0, np.uint32)
        if job.same:
            own_ranks[postings.candidates] = np.arange(len(own_ranks))
        queries = Queries(job.queries.matrix.arrays, job.queries.as_query, job.rows, own_ranks)
        narrow, longest = _narrow_cells(job.values)
        thread_scratch = blocks.per_thread(lambda: _new_scratch(tags.shape[1]))
        thread_cells = blocks.per_thread(lambda: aligned(BAND, np.float64))

        def task(part: slice) -> None:
            is_short = self._lengths[part] <= longest
            for cell, is_chosen in ((narrow, is_short), (np.float64, ~is_short)):
                if len(chosen := part.start + np.flatnonzero(is_chosen)):
                    cells: np.ndarray = thread_cells().view(cell)
                    _list_rows(job.formula, queries, chosen, postings, cells, thread_scratch(), tags, scores)

        blocks.run_parts(task, self.costs, n_jobs, label)


def _new_scratch(k: int) -> Scratch:
    return Scratch(
        maxima=aligned(_CHUNKS, np.float32),
        bounds=aligned(_CHUNKS, np.float32),
        floors=aligned(_CHUNKS, np.float32),
        hits=np.empty(_CHUNKS + _USUAL_HITS, np.uint32),
        batch=new_batch(),
        shortlist=short.new_shortlist(k),
    )
