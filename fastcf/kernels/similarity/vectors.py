"""Similarity between the rows of dense arrays, such as embeddings. It uses the top-k search of the factor models."""

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError
from fastcf.kernels import costs
from fastcf.kernels.factors.products import product, transposed_panels
from fastcf.kernels.factors.top import FactorTop
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.engine import LABEL, Neighbors
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.sparse.csr import positions
from fastcf.kernels.topk.lists import Request
from fastcf.runtime import blocks, memory

# Where no value is missing, each of these metrics is the cosine of the rows, or of the rows minus their means.
_COSINES = ("cosine", "corated_cosine")
_CENTRED_COSINES = ("pearson", "centered_cosine")
_LARGEST_PRODUCT = 1e30  # scores are float32
_ROUNDING = 1e-14  # after centring, a row with less than this share of its norm left was constant
_ROWS_AT_ONCE = 96


def applies(measure: Measure, *arrays: object) -> bool:
    """Return whether these are all NumPy arrays with no missing value, and `measure` is a plain cosine or dot product.

    Any other comparison of arrays goes to the sparse engine, with an entry for every value that is not NaN.
    """
    is_plain = not (measure.binary or measure.shrinkage or measure.discount != "none" or measure.min_support > 1)
    return (
        is_plain
        and measure.name in ("dot", *_COSINES, *_CENTRED_COSINES)
        and all(isinstance(each, np.ndarray) and each.ndim == 2 and each.dtype.kind in "biuf" for each in arrays)
        and all(np.size(each) and np.isfinite(each).all() for each in arrays)  # type: ignore[call-overload, arg-type]
    )


class VectorComparison:
    """Scores query vectors against candidate vectors, or against each other. It has the methods of `Comparison`."""

    def __init__(self, measure: Measure, queries: np.ndarray, candidates: np.ndarray | None = None):
        if candidates is not None and candidates.shape[1] != queries.shape[1]:
            raise InputError(f"the candidates have {candidates.shape[1]} columns and the queries {queries.shape[1]}")
        self._measure, queries = measure, np.asarray(queries)  # a numpy.matrix has other operators
        self._queries = _prepared(queries, measure)
        self._candidates = self._queries if candidates is None else _prepared(np.asarray(candidates), measure)
        self._limit = 1 if measure.metric.bounded else np.inf  # rounding must not take a cosine past 1
        self._top = FactorTop(self._candidates, self._limit)
        self.shape = len(self._queries), len(self._candidates)

    def top(
        self, k: int, rows: ArrayLike | None = None, n_jobs: int = -1, allowed: np.ndarray | None = None
    ) -> Neighbors:
        """Return the k best candidates of each row. `allowed` is 1 for a candidate that may be listed, else NaN."""
        chosen = self._rows(rows)
        memory.require(16 * k * len(chosen), f"keeping {k:,} neighbours for each of {len(chosen):,} rows", "lower k")
        itself = identity(self.shape[0]) if self._candidates is self._queries else NO_ROWS
        allowed = frozen(np.ones(self.shape[1]) if allowed is None else allowed, np.float64)
        indices, scores = np.full((len(chosen), k), -1, np.int32), np.zeros((len(chosen), k), np.float32)
        kept = min(k, self.shape[1])
        request = Request(chosen, kept, itself, allowed, n_jobs, LABEL)
        indices[:, :kept], scores[:, :kept] = self._top.top(self._queries, request, self._measure.min_score)
        return Neighbors(indices, scores, {})

    def dense(self, rows: ArrayLike | None = None, n_jobs: int = -1) -> np.ndarray:
        """Return every score of `rows`, with 0 where it is undefined."""
        chosen, size = self._rows(rows), self.shape[1]
        what = f"a full {len(chosen):,} x {size:,} matrix"
        memory.require(4 * len(chosen) * size, what, "use neighbors() to keep only the best of each row")
        out, panels = np.empty((len(chosen), size), np.float32), transposed_panels(np.nan_to_num(self._candidates))

        def task(part: slice) -> None:
            for start in range(part.start, part.stop, _ROWS_AT_ONCE):
                some = slice(start, min(start + _ROWS_AT_ONCE, part.stop))
                scores = product(np.nan_to_num(self._queries[chosen[some]]), panels)[:, :size]
                np.clip(scores, -self._limit, self._limit, out=out[some])

        blocks.run_parts(task, np.full(len(chosen), costs.FACTOR_PRODUCT * panels.size), n_jobs, LABEL)
        return out

    def _rows(self, rows: ArrayLike | None) -> np.ndarray:
        return frozen(np.arange(self.shape[0]) if rows is None else positions("row", rows, self.shape[0]), np.uint32)


def _prepared(vectors: np.ndarray, measure: Measure) -> np.ndarray:
    """Return float32 rows whose dot products are the scores. A row that has no cosine, such as all zeros, is NaN."""
    if measure.name == "dot":
        if (largest := max(float(vectors.max()), -float(vectors.min()))) > _LARGEST_PRODUCT**0.5:
            raise InputError(f"values of size {largest:g} are past the limit of 1e15 for dot; rescale them")
        return np.array(vectors, np.float32, order="C")
    units = np.empty(vectors.shape, np.float32)
    for (part,) in blocks.every(len(vectors), max((1 << 16) // vectors.shape[1], 1)):
        rows = vectors[part].astype(float)
        scales = np.abs(rows).max(axis=1, keepdims=True)
        rows /= np.where(scales > 0, scales, np.nan)  # so that no square overflows
        if measure.name in _CENTRED_COSINES:
            rows -= rows.mean(axis=1, keepdims=True)
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        units[part] = rows / np.where(norms > _ROUNDING, norms, np.nan)
    return units
