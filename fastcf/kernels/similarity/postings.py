"""The index of the screened strategy: for each band of candidates and each column, those that have it."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.simd import CHUNK
from fastcf.kernels.similarity.metrics import PreparedRows
from fastcf.kernels.sparse.csr import Rows
from fastcf.runtime import blocks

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
