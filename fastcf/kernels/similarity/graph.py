"""Similarities as a sparse matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import numpy as np

from fastcf.errors import InputError, check_int
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.similarity.pairwise import Settings
from fastcf.kernels.sparse.csr import SparseLike

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_FIRST_LENGTH, _GROWTH = 16, 16


def graph(
    X: SparseLike,
    metric: str = "cosine",
    k: int | None = None,
    *,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> csr_matrix:
    """Each row's similarities above `min_score`, as a sparse matrix whose memory follows the matches.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    metric : str, default "cosine"
        A name in `METRICS`.
    k : int, optional
        Keep only each row's k best; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows; by default, with the other rows of X, so that the diagonal is empty.
    n_jobs : int, default -1
        Threads; -1 is every core.
    **settings
        `min_score` (0) and the other settings of `neighbors`.

    Returns
    -------
    scipy.sparse.csr_matrix of float32, of shape (rows, candidates)
        With sorted indices.
    """
    from scipy.sparse import csr_matrix

    if hasattr(metric, "shape"):
        raise InputError("the second argument is the metric; give a second matrix as `candidates`")
    measure = Measure(metric, **settings)
    if measure.metric.bounded and measure.min_score >= 1:
        raise InputError(f"only scores above `min_score` are kept, and {metric} is at most 1; for equal rows try 0.999")
    comparison = Comparison.of(measure, X, candidates, n_jobs)
    shape = comparison.queries.matrix.shape[0], comparison.candidates.matrix.shape[0]
    most = max(shape[1] if k is None else min(check_int("k", k), shape[1]), 1)
    length = min(_FIRST_LENGTH, most) if k is None else most
    rows, parts = np.arange(shape[0]), []
    while True:  # a row whose list came back full may have more, and is asked again for a longer one
        indices, scores, _ = comparison.top(length, rows if len(rows) < shape[0] else None, n_jobs)
        may_have_more = (indices[:, -1] >= 0) & (length < most)
        places, ranks = np.nonzero((indices >= 0) & ~may_have_more[:, None])
        parts.append((scores[places, ranks], rows[places], indices[places, ranks]))
        rows, length = rows[may_have_more], min(_GROWTH * length, most)
        if not len(rows):
            values, firsts, seconds = map(np.concatenate, zip(*parts, strict=True))
            return csr_matrix((values, (firsts, seconds)), shape)
