"""What the strategies for comparing rows have in common: the job they are given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.similarity.formulas import BATCH, MOMENTS, Formula
from fastcf.kernels.similarity.metrics import PreparedRows
from fastcf.kernels.sparse.sums import overlaps
from fastcf.kernels.sparse.value_stats import ValueStats

# Takes a slice of a job's rows and their dense scores, which it may read only during the call.
Consumer = Callable[[slice, np.ndarray], None]


@dataclass(frozen=True)
class Job:
    """Compare some rows of `queries` with every row of `candidates`."""

    queries: PreparedRows
    candidates: PreparedRows
    rows: np.ndarray  # uint32
    formula: Formula
    all_pairs: bool  # every row of one matrix against itself, so each pair need be summed only once
    both_ways: bool = False  # the candidates get lists of the queries too, after the queries' own

    @property
    def same(self) -> bool:
        return self.queries is self.candidates

    @property
    def values(self) -> ValueStats:
        return self.queries.matrix.value_stats | self.candidates.matrix.value_stats

    @cached_property
    def overlaps(self) -> np.ndarray:
        """For each of `rows`, the products of one of its values with a candidate's."""
        return overlaps(self.queries.matrix, self.rows, self.candidates.matrix.column_counts)

    @cached_property
    def products(self) -> float:
        """The sum of `overlaps`. For all pairs, it needs no pass over the rows."""
        if self.all_pairs:
            return np.square(self.candidates.matrix.column_counts, dtype=float).sum()
        return self.overlaps.sum()


class Batch(NamedTuple):
    """One thread's scratch for the pairs being finished."""

    sums: np.ndarray
    terms: np.ndarray
    scores: np.ndarray
    tags: np.ndarray


def new_batch() -> Batch:
    doubles = aligned((MOMENTS + 1) * BATCH, np.float64).reshape(-1, BATCH)
    return Batch(
        sums=doubles[:MOMENTS],
        terms=doubles[MOMENTS],
        scores=aligned(padded(BATCH), np.float32),
        tags=np.zeros(BATCH, np.uint32),
    )


# Kernels write either shortlists or a dense array, and take an empty one for the other.
NO_DENSE = np.empty((0, 0), np.float32)
