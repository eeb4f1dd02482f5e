"""The types that all similarity strategies share."""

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

# Receives a slice of a job's rows and their dense scores. The array is reused after the call returns.
Consumer = Callable[[slice, np.ndarray], None]


@dataclass(frozen=True)
class Job:
    """The work for a strategy: compare some rows of `queries` with every row of `candidates`."""

    queries: PreparedRows
    candidates: PreparedRows
    rows: np.ndarray  # uint32
    formula: Formula
    all_pairs: bool  # every row of a matrix is compared with every other, so each pair is summed only once
    both_ways: bool = False  # also list the best queries of each candidate, after the queries' own lists

    @property
    def same(self) -> bool:
        return self.queries is self.candidates

    @property
    def values(self) -> ValueStats:
        return self.queries.matrix.value_stats | self.candidates.matrix.value_stats

    @cached_property
    def overlaps(self) -> np.ndarray:
        """For each of `rows`, the number of columns that it shares with a candidate, summed over the candidates."""
        return overlaps(self.queries.matrix, self.rows, self.candidates.matrix.column_counts)

    @cached_property
    def products(self) -> float:
        """The sum of `overlaps`, which is the number of multiplications in the sparse product."""
        if self.all_pairs:
            return np.square(self.candidates.matrix.column_counts, dtype=float).sum()
        return self.overlaps.sum()


class Batch(NamedTuple):
    """One thread's arrays for up to BATCH pairs: the inputs and outputs of `compute_scores`."""

    sums: np.ndarray
    terms: np.ndarray
    scores: np.ndarray
    indices: np.ndarray


def new_batch() -> Batch:
    doubles = aligned((MOMENTS + 1) * BATCH, np.float64).reshape(-1, BATCH)
    return Batch(
        sums=doubles[:MOMENTS],
        terms=doubles[MOMENTS],
        scores=aligned(padded(BATCH), np.float32),
        indices=np.zeros(BATCH, np.uint32),
    )


# A kernel writes either lists or a dense array. Numba needs a fixed type for the unused one, so it gets this.
NO_DENSE = np.empty((0, 0), np.float32)
