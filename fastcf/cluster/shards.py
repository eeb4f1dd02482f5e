"""Cutting the rows to be compared into shards."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcf.cluster.session import Session
from fastcf.data.ids import Ids
from fastcf.data.scale import Scale
from fastcf.ratings import Ratings
from fastcf.runtime import blocks, memory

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
