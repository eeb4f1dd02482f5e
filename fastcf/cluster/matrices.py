"""A matrix whose rows lie in shards, in order: what is known of the whole, and its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastcf.cluster.session import Session
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of, runs
from fastcf.kernels.sparse.value_stats import ValueStats
from fastcf.types import Future


class Outline(NamedTuple):
    """All that a CSR tells of itself but its entries."""

    row_counts: np.ndarray
    column_counts: np.ndarray
    value_stats: ValueStats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_counts), len(self.column_counts)

    @property
    def nnz(self) -> int:
        return int(self.row_counts.sum())


def outline_of(session: Session, shards: Sequence[Future]) -> Outline:
    futures = [session.submit_near(at, _outline, shard) for at, shard in enumerate(shards)]
    outlines = session.results(futures, "Counting")
    first = next(outlines)
    row_counts, column_counts, values = [first.row_counts], first.column_counts, first.value_stats
    for outline in outlines:  # one at a time, since each counts every column
        row_counts.append(outline.row_counts)
        column_counts = column_counts + outline.column_counts
        values |= outline.value_stats
    return Outline(np.concatenate(row_counts), column_counts, values)


def transposed(session: Session, shards: Sequence[Future], planned: list[np.ndarray]) -> list[Future]:
    """Futures of (rows, matrix): for each of the `planned` sets of columns, those rows of the transpose."""
    held, pieces = session.hold(planned), []
    for at, shard in enumerate(shards):
        split = session.submit_near(at, _split, shard, held)
        pieces.append([session.submit(itemgetter(to), split, priority=1) for to in range(len(planned))])
    return [session.submit_near(at, _joined, at, held, *own) for at, own in enumerate(zip(*pieces, strict=True))]


def _outline(matrix: CSR) -> Outline:
    return Outline(matrix.row_counts, matrix.column_counts, matrix.value_stats)


def _split(matrix: CSR, planned: list[np.ndarray]) -> list[CSR]:
    columns = matrix.with_data(matrix.data).transpose(1)  # of a twin, so that the shard does not keep it
    return [columns.take(rows) for rows in planned]


def _joined(at: int, planned: list[np.ndarray], *pieces: CSR) -> tuple[np.ndarray, CSR]:
    """The pieces side by side. SciPy's `hstack` would copy them twice more, for which a worker has no room."""
    indptr = offsets_of(np.sum([piece.row_counts for piece in pieces], axis=0))
    indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    filled, columns = indptr[:-1], 0
    for piece in pieces:
        _, places = runs(filled, piece.row_counts)
        indices[places], data[places] = piece.indices + columns, piece.data
        filled, columns = filled + piece.row_counts, columns + piece.shape[1]
    return planned[at], CSR.trusted(indptr, indices, data, (len(planned[at]), columns))
