"""Choosing which rows go to which shard, and counting or transposing a matrix that is held in shards."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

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

Shard = tuple[np.ndarray, CSR]  # sorted row positions in the whole matrix, and those rows

# Estimates of a task's peak memory, with room to spare for the data that its worker is holding.
_BYTES_PER_COMPARED_RATING = 150
_BYTES_PER_NEIGHBOR = 150
_BYTES_PER_FITTED_RATING = 200
_TASKS_PER_THREAD = 4  # the fewest comparisons of two shards to aim for
_ROW_COST = 30  # the fixed cost of a row equals that of this many ratings


class ShardedRows(NamedTuple):
    """The users or items to be compared, as shards on the workers."""

    ids: Ids
    shards: list[Future]  # each gives a `Shard`, whose rows are positions in `ids`
    has_values: bool
    scale: Scale


def plan_comparison(counts: np.ndarray, k: int, session: Session) -> list[np.ndarray]:
    """Divide the rows among shards for an all-pairs comparison, given each row's number of ratings.

    Return the rows of each shard. The first shard has the rows with the most ratings, and the last those with the
    fewest. There are enough shards to keep every thread busy, and to fit each task in memory.
    """
    if not len(counts):
        return [counts]
    memory.require(8 * min(k, len(counts)) ** 2, f"keeping {k:,} neighbours", "lower k")
    order = np.argsort(-counts, kind="stable")
    ends = np.cumsum(counts[order] + 0.5 * counts.mean() + 1)  # many short rows are work too
    size = _BYTES_PER_COMPARED_RATING * ends[-1] + _BYTES_PER_NEIGHBOR * min(k, len(counts)) * len(counts)
    # n shards make about n² / 2 pairs, and each pair is a task.
    shards = max(math.sqrt(2 * _TASKS_PER_THREAD * session.threads), size / session.memory_per_thread)
    return [np.sort(order[slice(*span)]) for span in blocks.cut_every(ends, (ends[-1] + 1) / math.ceil(shards))]


def plan_row_ranges(counts: np.ndarray, session: Session) -> list[np.ndarray]:
    """Return the rows of each shard for row-by-row work, given each row's number of ratings.

    The shards are consecutive ranges of about equal cost, and each thread gets the same number of them.
    """
    ends = np.cumsum(counts + _ROW_COST)
    per_thread = math.ceil(_BYTES_PER_FITTED_RATING * ends[-1] / session.memory_per_thread / session.threads)
    return [np.arange(*span) for span in blocks.cut_every(ends, (ends[-1] + 1) / (per_thread * session.threads))]


def shard_ratings(ratings: Ratings, by_item: bool, k: int, session: Session) -> ShardedRows:
    """Send `ratings` from this process to the workers, as shards of items or of users, for an all-pairs comparison."""
    matrix = ratings.matrix.transpose() if by_item else ratings.matrix
    shards = [session.hold((rows, matrix.take(rows))) for rows in plan_comparison(matrix.row_counts, k, session)]
    return ShardedRows(ratings.items if by_item else ratings.users, shards, ratings.has_values, ratings.scale)


class ShardedMatrixStats(NamedTuple):
    """The counts and value statistics of a sharded matrix, without its entries."""

    row_counts: np.ndarray
    column_counts: np.ndarray
    value_stats: ValueStats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_counts), len(self.column_counts)

    @property
    def nnz(self) -> int:
        return int(self.row_counts.sum())


def matrix_stats(session: Session, shards: Sequence[Future]) -> ShardedMatrixStats:
    """Return the statistics of a whole matrix, given futures of its consecutive blocks of rows as CSR matrices."""
    futures = [session.submit_near(at, _shard_stats, shard) for at, shard in enumerate(shards)]
    all_stats = session.results(futures, "Counting")
    first = next(all_stats)
    row_counts, column_counts, values = [first.row_counts], first.column_counts, first.value_stats
    for stats in all_stats:  # one at a time, since each counts every column
        row_counts.append(stats.row_counts)
        column_counts = column_counts + stats.column_counts
        values |= stats.value_stats
    return ShardedMatrixStats(np.concatenate(row_counts), column_counts, values)


def transpose_shards(session: Session, shards: Sequence[Future], planned: list[np.ndarray]) -> list[Future]:
    """Transpose a matrix whose consecutive blocks of rows are the futures in `shards`.

    `planned` lists the columns for each new shard. Return a future of each new `Shard`, which has those columns as
    rows.
    """
    held, pieces = session.hold(planned), []
    for at, shard in enumerate(shards):
        split = session.submit_near(at, _split_columns, shard, held)
        pieces.append([session.submit(itemgetter(to), split, priority=1) for to in range(len(planned))])
    return [session.submit_near(at, _join_pieces, at, held, *own) for at, own in enumerate(zip(*pieces, strict=True))]


def _shard_stats(matrix: CSR) -> ShardedMatrixStats:
    return ShardedMatrixStats(matrix.row_counts, matrix.column_counts, matrix.value_stats)


def _split_columns(matrix: CSR, planned: list[np.ndarray]) -> list[CSR]:
    """Return one transposed piece of `matrix` for each set of columns in `planned`."""
    columns = matrix.with_data(matrix.data).transpose(1)  # via a shallow copy, so that the shard does not cache it
    return [columns.take(rows) for rows in planned]


def _join_pieces(at: int, planned: list[np.ndarray], *pieces: CSR) -> Shard:
    """Return shard number `at`, made by joining `pieces` side by side.

    SciPy's `hstack` would copy the pieces twice more, and a worker has no memory to spare for that.
    """
    indptr = offsets_of(np.sum([piece.row_counts for piece in pieces], axis=0))
    indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    filled, columns = indptr[:-1], 0
    for piece in pieces:
        _, places = runs(filled, piece.row_counts)
        indices[places], data[places] = piece.indices + columns, piece.data
        filled, columns = filled + piece.row_counts, columns + piece.shape[1]
    return planned[at], CSR.trusted(indptr, indices, data, (len(planned[at]), columns))
