"""The pruned strategy, for lists above a high threshold. It scores only the pairs that two bounds cannot rule out.

Columns are ordered from rare to common, and a row's suffix is its entries from some column on. If the first column that
two rows share is c, their dot product is at most the product of their suffix norms at c. So a row is indexed, and
looked up, only under its few rarest columns. A second bound uses a 64-bit hash of the candidate's suffix to leave out
the query's columns that the candidate cannot have.

See Bayardo, Ma and Srikant (2007), "Scaling up all pairs similarity search", and for the bound on norms, Anastasiu and
Karypis (2014), "L2AP: fast cosine similarity search with prefix L-2 norm bounds".
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, helper, kernel
from fastcf.kernels.simd import prefetch
from fastcf.kernels.similarity.formulas import BATCH, OVER_PRODUCT, PRODUCTS, SLACK, XY, Formula, compute_scores
from fastcf.kernels.similarity.job import Batch, Job, new_batch
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import sort_entries
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_NORM_LEVELS = 256  # norms are rounded up to this many levels, so that a counting sort can order them
_HASH_BITS = 64
_SAMPLED_ROWS = 128  # rows that are tried to estimate the cost


class PrunedIndex(NamedTuple):
    """An inverted index of suffix norms. A suffix is a row's entries from one column on, in rare-to-common order.

    Each norm is divided by its row's part of the score's denominator, so that a product of two norms bounds a score.
    """

    probes: Rows  # each query's rare columns, with its suffix norm at each
    postings: Rows  # each column's candidates, with their suffix norms, largest first
    hashes: np.ndarray  # for each posting, a bit for each column of the suffix
    threshold: float


class PrunedOperands(NamedTuple):
    queries: Rows
    query_terms: np.ndarray
    candidates: Rows
    candidate_terms: np.ndarray
    same: bool


class PrunedScratch(NamedTuple):
    """One thread's working memory for `_list_rows`. The first three arrays are all 0 between queries."""

    values: np.ndarray  # the query, as a dense row
    squares_by_bit: np.ndarray  # its squared values, summed by the bit of their column
    is_found: np.ndarray
    found: np.ndarray
    by_byte: np.ndarray  # by_byte[i, v] sums `squares_by_bit` over the bits that are set when byte i of a hash is v
    batch: Batch


@kernel
def _compute_suffixes(
    columns: Rows, common_first: np.ndarray, terms: np.ndarray, running: tuple, norms: np.ndarray, hashes: np.ndarray
) -> None:
    """Fill `norms` and `hashes` for each entry's suffix: the entry itself and its row's entries in more common columns.

    `columns` is the transposed matrix. A norm is divided by terms[row], and a hash sets one of 64 bits for each column.
    """
    squares, bits = running
    for column in common_first:
        bit = np.uint64(1) << np.uint64(column % _HASH_BITS)
        for entry in range(columns.indptr[column], columns.indptr[column + 1]):
            row = columns.indices[entry]
            squares[row] += columns.data[entry] ** 2
            bits[row] |= bit
            norms[entry] = np.sqrt(squares[row]) / terms[row] if squares[row] > 0 else 0.0
            hashes[entry] = bits[row]


@helper
def _fill_byte_tables(squares_by_bit: np.ndarray, by_byte: np.ndarray) -> None:
    """Set by_byte[i, v] to the sum of `squares_by_bit` over the bits that are set when byte i of a hash equals v.

    Looking up a hash one byte at a time needs no branches, unlike a loop over its bits.
    """
    for bit in range(_HASH_BITS):
        table, half = by_byte[bit // 8], 1 << bit % 8
        without, with_bit = table[:half], table[half:]
        for i in range(half):
            with_bit[i] = without[i] + squares_by_bit[bit]


@helper
def _find_survivors(index: PrunedIndex, row: int, scratch: PrunedScratch) -> tuple[int, int]:
    """Put in `scratch.found` the candidates whose upper bounds on their score with `row` exceed the threshold.

    Return how many were found, and how many entries of the inverted index were read.
    """
    probes, postings, count, visits = index.probes, index.postings, 0, 0
    for probe in range(probes.indptr[row], probes.indptr[row + 1]):
        column, min_norm = probes.indices[probe], index.threshold / probes.data[probe]
        for at in range(postings.indptr[column], postings.indptr[column + 1]):
            norm = postings.data[at]
            if norm <= min_norm:
                break
            visits += 1
            bits, squares = index.hashes[at], 0.0
            for byte in range(_HASH_BITS // 8):
                squares += scratch.by_byte[byte, (bits >> np.uint64(8 * byte)) & np.uint64(255)]
            if squares * norm * norm > index.threshold**2 and not scratch.is_found[postings.indices[at]]:
                scratch.is_found[postings.indices[at]] = True
                scratch.found[count] = postings.indices[at]
                count += 1
    return count, visits


@kernel
def _list_rows(
    formula: Formula,
    operands: PrunedOperands,
    index: PrunedIndex,
    rows: np.ndarray,
    scratch: PrunedScratch,
    shortlist: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> tuple[int, int]:
    """Fill the lists of these rows. Return the numbers of postings read and of entries multiplied."""
    queries, candidates, batch, visits, products = operands.queries, operands.candidates, scratch.batch, 0, 0
    short.start(shortlist, indices.shape[1], formula.min_score)
    for position, row in enumerate(rows):
        term = operands.query_terms[row]
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            column = queries.indices[entry]
            scratch.values[column] = queries.data[entry]
            scratch.squares_by_bit[column % _HASH_BITS] += (queries.data[entry] / term) ** 2
        _fill_byte_tables(scratch.squares_by_bit, scratch.by_byte)
        if operands.same:
            scratch.is_found[row] = True  # so that the row never finds itself
        count, read = _find_survivors(index, row, scratch)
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
                batch.sums[XY, i], batch.terms[i] = total, operands.candidate_terms[other]
                scratch.is_found[other] = False
            compute_scores(formula, batch.sums, term, batch.terms[: len(others)], batch.scores)
            short.offer(shortlist, batch.scores, others, len(others), False)
        short.drain(shortlist, indices[position], scores[position])
        if operands.same:
            scratch.is_found[row] = False
        scratch.squares_by_bit[:] = 0
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            scratch.values[queries.indices[entry]] = 0
    return visits, products


def applies(job: Job) -> bool:
    """Return whether pruning can run this job.

    It needs a positive `min_score`, and a score like cosine: a dot product divided by one number from each row.
    """
    formula = job.formula
    is_plain = formula.kind == OVER_PRODUCT and formula.sums == PRODUCTS and not formula.support_bits
    return is_plain and formula.min_score > 0 and not job.both_ways and len(job.rows) > 0


def min_cost(job: Job) -> float:
    """Return the cost of building the index, which is a lower bound on the total."""
    return costs.PRUNED_ENTRY * (job.candidates.matrix.nnz + (0 if job.same else job.queries.matrix.nnz))


def _suffix_norms(matrix: CSR, terms: np.ndarray, common_first: np.ndarray) -> tuple[CSR, np.ndarray]:
    """Compute a norm and a hash for each entry's suffix: the entry and its row's entries in more common columns.

    Return the transposed matrix with those norms, divided by terms[row], as its values, and then the hashes.
    """
    columns = matrix.transpose()
    norms, hashes = np.empty(matrix.nnz), np.empty(matrix.nnz, np.uint64)
    running = np.zeros(len(terms)), np.zeros(len(terms), np.uint64)
    _compute_suffixes(columns.arrays, common_first, terms, running, norms, hashes)
    return columns.with_data(norms), hashes


def _build_index(job: Job) -> PrunedIndex:
    queries, candidates, threshold = job.queries, job.candidates, SLACK * job.formula.min_score
    common_first = np.argsort(-candidates.matrix.column_counts, kind="stable")
    candidate_norms, hashes = _suffix_norms(candidates.matrix, candidates.as_candidate, common_first)
    is_symmetric = job.same and np.array_equal(queries.as_query, candidates.as_candidate)
    query_norms = candidate_norms if is_symmetric else _suffix_norms(queries.matrix, queries.as_query, common_first)[0]
    query_max, candidate_max = query_norms.data.max(initial=0), candidate_norms.data.max(initial=0)
    probes = query_norms.select(query_norms.data * candidate_max > threshold).transpose()

    is_indexed = candidate_norms.data * query_max > threshold
    indexed, step = candidate_norms.select(is_indexed), candidate_max / (_NORM_LEVELS - 1)
    levels = np.minimum(np.ceil(indexed.data / step), _NORM_LEVELS - 1).astype(np.int32)
    indptr, order = sort_entries(indexed.entry_rows(), _NORM_LEVELS - 1 - levels, (indexed.shape[0], _NORM_LEVELS))
    postings = CSR.trusted(indptr, indexed.indices[order], step * levels[order], indexed.shape)
    return PrunedIndex(probes.arrays, postings.arrays, frozen(hashes[is_indexed][order], np.uint64), threshold)


class Pruned:
    """Runs a job with the pruned strategy. `cost` estimates the nanoseconds that remain once the index is built."""

    def __init__(self, job: Job):
        self.job, self._index = job, _build_index(job)
        queries, candidates = job.queries, job.candidates
        self._operands = PrunedOperands(
            queries.matrix.arrays, queries.as_query, candidates.matrix.arrays, candidates.as_candidate, job.same
        )
        size, width = candidates.matrix.shape
        self._scratch = blocks.per_thread(
            lambda: PrunedScratch(
                np.zeros(width),
                np.zeros(_HASH_BITS),
                np.zeros(size, bool),
                np.empty(size, np.uint32),
                np.zeros((_HASH_BITS // 8, 256)),
                new_batch(),
            )
        )
        sample = frozen(job.rows[:: len(job.rows) // _SAMPLED_ROWS + 1], np.uint32)
        visits, products = self._fill(sample, *short.empty_lists(len(sample), 1))
        sample_cost = costs.PRUNED_POSTING * visits + costs.SCALAR_STEP * products
        self._row_cost = costs.SCATTER_ROW + sample_cost / len(sample)
        self.cost = self._row_cost * len(job.rows)

    def top(self, indices: np.ndarray, scores: np.ndarray, n_jobs: int, label: str) -> None:
        rows = self.job.rows
        row_costs = np.full(len(rows), self._row_cost)
        blocks.run_parts(lambda part: self._fill(rows[part], indices[part], scores[part]), row_costs, n_jobs, label)

    def _fill(self, rows: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> tuple[int, int]:
        shortlist = short.new_shortlist(indices.shape[1])
        return _list_rows(
            self.job.formula, self._operands, self._index, rows, self._scratch(), shortlist, indices, scores
        )
