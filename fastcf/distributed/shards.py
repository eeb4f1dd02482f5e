"""Cutting the rows to be compared into shards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.distributed.session import Session
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of, runs
from fastcf.kernels.sparse.value_stats import ValueStats
from fastcf.runtime import blocks, memory
from fastcf.types import Future

# What a task may need at its peak, with room to spare for the data that its worker is holding.
_BYTES_PER_RATING, _BYTES_PER_PLACE = 150, 150
_BYTES_PER_FITTED = 200  # for a rating that a model is fitted to
_TASKS_PER_THREAD = 4
_ROW_COST = 30  # the ratings that take as long as a row itself


class Sharded(NamedTuple):
    """Futures of (rows, matrix): sorted positions in `ids`, and those rows of the whole matrix."""

    ids: Ids
    shards: list[Any]
    has_values: bool
    scale: Scale


def plan(counts: np.ndarray, k: int, session: Session) -> list[np.ndarray]:
    """Each shard's rows. Shards go from the longest rows to the shortest, as tiles do on one machine."""
    if not len(counts):
        return [counts]
    memory.require(8 * min(k, len(counts)) ** 2, f"keeping {k:,} neighbours", "lower k")
    order = np.argsort(-counts, kind="stable")
    ends = np.cumsum(counts[order] + 0.5 * counts.mean() + 1)  # many short rows are work too
    size = _BYTES_PER_RATING * ends[-1] + _BYTES_PER_PLACE * min(k, len(counts)) * len(counts)
    shards = max(math.sqrt(2 * _TASKS_PER_THREAD * session.threads), size / session.memory_per_thread)
    return [np.sort(order[slice(*span)]) for span in blocks.cut_every(ends, (ends[-1] + 1) / math.ceil(shards))]


def even_runs(counts: np.ndarray, session: Session) -> list[np.ndarray]:
    """Each shard's rows, for work that is done row by row: runs of equal cost, as many for each thread."""
    ends = np.cumsum(counts + _ROW_COST)
    per_thread = math.ceil(_BYTES_PER_FITTED * ends[-1] / session.memory_per_thread / session.threads)
    return [np.arange(*span) for span in blocks.cut_every(ends, (ends[-1] + 1) / (per_thread * session.threads))]


def from_ratings(ratings: Ratings, by_item: bool, k: int, session: Session) -> Sharded:
    """Shard ratings that this process holds."""
    matrix = ratings.matrix.transpose() if by_item else ratings.matrix
    shards = [session.hold((rows, matrix.take(rows))) for rows in plan(matrix.row_counts, k, session)]
    return Sharded(ratings.items if by_item else ratings.users, shards, ratings.has_values, ratings.scale)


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
