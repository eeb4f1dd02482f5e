"""The pruned strategy, for lists above a high threshold: it scores only the pairs that bounds cannot rule out.

Columns are taken from rare to common, and a row's tail is its entries from one column on. Two rows whose first shared
column is c can score no more than the product of their tails' norms at c. So a row is indexed, and looked up, only
under its few rarest columns. A second bound counts just the columns that a hash of the other's tail allows.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, helper, kernel
from fastcf.kernels.simd import prefetch
from fastcf.kernels.similarity.formulas import BATCH, OVER_PRODUCT, PRODUCTS, SLACK, XY, Formula, finish
from fastcf.kernels.similarity.job import Batch, Job, new_batch
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import sort_entries
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_LEVELS = 256  # norms are rounded up to so many, which a counting sort can order
_BITS = 64
_SAMPLE = 128  # rows that are tried to estimate the cost


class Index(NamedTuple):
    """All norms are over their row's term, so that products of them bound scores."""

    probes: Rows  # each query's rare columns, with its tail's norm at each
    postings: Rows  # each column's candidates, with their tails' norms, largest first
    hashes: np.ndarray  # for each posting, a bit for each column of the tail
    threshold: float


class Sides(NamedTuple):
    queries: Rows
    query_terms: np.ndarray
    candidates: Rows
    candidate_terms: np.ndarray
    same: bool


class Scratch(NamedTuple):
    """One thread's memory. The first three are all 0 between rows."""

    values: np.ndarray  # the query, as a dense row
    masses: np.ndarray  # its squared values, summed by the bit of their column
    is_found: np.ndarray
    found: np.ndarray
    by_byte: np.ndarray  # the mass that each value of each byte of a hash allows
    batch: Batch


@kernel
def _tails(
    columns: Rows, common_first: np.ndarray, terms: np.ndarray, running: tuple, norms: np.ndarray, hashes: np.ndarray
) -> None:
    """For each entry of a transposed matrix, the norm and the hash of its row's tail."""
    squares, bits = running
    for column in common_first:
        bit = np.uint64(1) << np.uint64(column % _BITS)
        for entry in range(columns.indptr[column], columns.indptr[column + 1]):
            row = columns.indices[entry]
            squares[row] += columns.data[entry] ** 2
            bits[row] |= bit
            norms[entry] = np.sqrt(squares[row]) / terms[row] if squares[row] > 0 else 0.0
            hashes[entry] = bits[row]


@helper
def _tabulate(masses: np.ndarray, by_byte: np.ndarray) -> None:
    """Looking a hash up a byte at a time takes no branch, unlike a walk over its bits."""
    for bit in range(_BITS):
        table, half = by_byte[bit // 8], 1 << bit % 8
        without, with_bit = table[:half], table[half:]
        for i in range(half):
            with_bit[i] = without[i] + masses[bit]


@helper
def _survivors(index: Index, row: int, scratch: Scratch) -> tuple[int, int]:
    """Note the candidates that pass both bounds. Returns their number, and that of the postings read."""
    probes, postings, count, visits = index.probes, index.postings, 0, 0
    for probe in range(probes.indptr[row], probes.indptr[row + 1]):
        column, least = probes.indices[probe], index.threshold / probes.data[probe]
        for at in range(postings.indptr[column], postings.indptr[column + 1]):
            norm = postings.data[at]
            if norm <= least:
                break
            visits += 1
            bits, mass = index.hashes[at], 0.0
            for byte in range(_BITS // 8):
                mass += scratch.by_byte[byte, (bits >> np.uint64(8 * byte)) & np.uint64(255)]
            if mass * norm * norm > index.threshold**2 and not scratch.is_found[postings.indices[at]]:
                scratch.is_found[postings.indices[at]] = True
                scratch.found[count] = postings.indices[at]
                count += 1
    return count, visits


@kernel
def _list_rows(
    formula: Formula,
    sides: Sides,
    index: Index,
    rows: np.ndarray,
    scratch: Scratch,
    shortlist: np.ndarray,
    tags: np.ndarray,
    scores: np.ndarray,
) -> tuple[int, int]:
    """Fill the lists of these rows. Returns the numbers of postings read and of entries multiplied."""
    queries, candidates, batch, visits, products = sides.queries, sides.candidates, scratch.batch, 0, 0
    short.start(shortlist, tags.shape[1], formula.above)
    for place, row in enumerate(rows):
        term = sides.query_terms[row]
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            column = queries.indices[entry]
            scratch.values[column] = queries.data[entry]
            scratch.masses[column % _BITS] += (queries.data[entry] / term) ** 2
        _tabulate(scratch.masses, scratch.by_byte)
        if sides.same:
            scratch.is_found[row] = True  # and so never noted
        count, read = _survivors(index, row, scratch)
        visits += read
        for base in range(0, count, BATCH):
            others = scratch.found[base : min(base + BATCH, count)]
            for other in others:
                prefetch(candidates.indices, candidates.indptr[other])
                prefetch(candidates.data, candidates.indptr[other])
            for i, other in enumerate(others):
                total = 0.0
                for entry in range(candidates.indptr[other], candidates.indptr[other + 1]):
                    total += scratch.values[candidates.indices[entry]] * candidates.data[entry]
                    products += 1
                batch.sums[XY, i], batch.terms[i] = total, sides.candidate_terms[other]
                scratch.is_found[other] = False
            finish(formula, batch.sums, term, batch.terms[: len(others)], batch.scores)
            short.offer(shortlist, batch.scores, others, len(others), False)
        short.drain(shortlist, tags[place], scores[place])
        if sides.same:
            scratch.is_found[row] = False
        scratch.masses[:] = 0
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            scratch.values[queries.indices[entry]] = 0
    return visits, products


def applies(job: Job) -> bool:
    """Whether scores are a dot product over at least the product of two terms, and must pass a threshold."""
    formula = job.formula
    is_plain = formula.kind == OVER_PRODUCT and formula.sums == PRODUCTS and not formula.support_bits
    return is_plain and formula.above > 0 and not job.both_ways and len(job.rows) > 0


def least_cost(job: Job) -> float:
    """The cost of the index alone."""
    return costs.PRUNED_ENTRY * (job.candidates.matrix.nnz + (0 if job.same else job.queries.matrix.nnz))


def _with_tails(matrix: CSR, terms: np.ndarray, common_first: np.ndarray) -> tuple[CSR, np.ndarray]:
    """The transposed matrix with its tails' norms for values, and their hashes."""
    columns = matrix.transpose()
    norms, hashes = np.empty(matrix.nnz), np.empty(matrix.nnz, np.uint64)
    running = np.zeros(len(terms)), np.zeros(len(terms), np.uint64)
    _tails(columns.arrays, common_first, terms, running, norms, hashes)
    return columns.with_data(norms), hashes


def _index_of(job: Job) -> Index:
    queries, candidates, threshold = job.queries, job.candidates, SLACK * job.formula.above
    common_first = np.argsort(-candidates.matrix.column_counts, kind="stable")
    theirs, hashes = _with_tails(candidates.matrix, candidates.as_candidate, common_first)
    is_symmetric = job.same and np.array_equal(queries.as_query, candidates.as_candidate)
    own = theirs if is_symmetric else _with_tails(queries.matrix, queries.as_query, common_first)[0]
    own_most, their_most = own.data.max(initial=0), theirs.data.max(initial=0)
    probes = own.select(own.data * their_most > threshold).transpose()

    is_indexed = theirs.data * own_most > threshold
    indexed, step = theirs.select(is_indexed), their_most / (_LEVELS - 1)
    levels = np.minimum(np.ceil(indexed.data / step), _LEVELS - 1).astype(np.int32)
    indptr, order = sort_entries(indexed.entry_rows(), _LEVELS - 1 - levels, (indexed.shape[0], _LEVELS))
    postings = CSR.trusted(indptr, indexed.indices[order], step * levels[order], indexed.shape)
    return Index(probes.arrays, postings.arrays, frozen(hashes[is_indexed][order], np.uint64), threshold)


class Pruned:
    """A job planned the pruned strategy. `cost` is its estimated time in nanoseconds, now that it has its index."""

    def __init__(self, job: Job):
        self.job, self._index = job, _index_of(job)
        queries, candidates = job.queries, job.candidates
        self._sides = Sides(
            queries.matrix.arrays, queries.as_query, candidates.matrix.arrays, candidates.as_candidate, job.same
        )
        size, width = candidates.matrix.shape
        self._scratch = blocks.per_thread(
            lambda: Scratch(
                np.zeros(width),
                np.zeros(_BITS),
                np.zeros(size, bool),
                np.empty(size, np.uint32),
                np.zeros((_BITS // 8, 256)),
                new_batch(),
            )
        )
        sample = frozen(job.rows[:: len(job.rows) // _SAMPLE + 1], np.uint32)
        visits, products = self._fill(sample, *short.empty_lists(len(sample), 1))
        sample_cost = costs.PRUNED_POSTING * visits + costs.SCALAR_STEP * products
        self._row_cost = costs.SCATTER_ROW + sample_cost / len(sample)
        self.cost = self._row_cost * len(job.rows)

    def top(self, tags: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        rows = self.job.rows
        row_costs = np.full(len(rows), self._row_cost)
        blocks.run_parts(lambda part: self._fill(rows[part], tags[part], scores[part]), row_costs, n_jobs, label)

    def _fill(self, rows: np.ndarray, tags: np.ndarray, scores: np.ndarray) -> tuple[int, int]:
        shortlist = short.new_shortlist(tags.shape[1])
        return _list_rows(self.job.formula, self._sides, self._index, rows, self._scratch(), shortlist, tags, scores)
