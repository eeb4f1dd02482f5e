"""What the strategies for comparing rows have in common: the job they are given."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.similarity.finish import BATCH, MOMENTS, Formula
from fastcf.kernels.similarity.metrics import PreparedRows

# Takes a slice of a job's rows and their dense scores, which it may read only during the call.
Consumer = Callable[[slice, np.ndarray], None]


class Job(NamedTuple):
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


class Batch(NamedTuple):
    """One thread's scratch for the pairs being finished."""

    sums: np.ndarray
    terms: np.ndarray
    scores: np.ndarray
    tags: np.ndarray


def new_batch() -> Batch:
    return Batch(
        sums=aligned(MOMENTS * BATCH, np.float64).reshape(MOMENTS, BATCH),
        terms=aligned(BATCH, np.float64),
        scores=aligned(padded(BATCH), np.float32),
        tags=aligned(BATCH, np.uint32),
    )


# Kernels write either shortlists or a dense array, and take an empty one for the other.
NO_DENSE = np.empty((0, 0), np.float32)
