"""The public similarity kernels. `X` is a `kernels.CSR` or any SciPy sparse matrix; its rows are compared."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import check_int
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure


def neighbors(
    X: Any,
    metric: str = "cosine",
    k: int = 10,
    *,
    rows: ArrayLike | None = None,
    candidates: Any = None,
    n_jobs: int = -1,
    **settings: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The k most similar rows to each row: (indices, scores), best first, padded with index -1 and score 0.

    Ties go to the lower index, and a row is never its own neighbour. `rows` limits the work to
    those rows. With `candidates`, neighbours are rows of that matrix, and column statistics come
    from it. `settings` are `min_support` (1), `shrinkage` (0), `min_score` (0), `binary`,
    `discount`, and the metric's own, such as `alpha`.
    """
    k = check_int("k", k)
    lists = Comparison.of(Measure(metric, **settings), X, candidates, n_jobs).top(k, rows, n_jobs)
    return lists.indices, lists.scores


def full(
    X: Any,
    metric: str = "cosine",
    *,
    rows: ArrayLike | None = None,
    candidates: Any = None,
    n_jobs: int = -1,
    **settings: Any,
) -> np.ndarray:
    """Every score, as a float32 rows x rows array with 0 where undefined. Arguments are as in `neighbors`."""
    return Comparison.of(Measure(metric, **settings), X, candidates, n_jobs).dense(rows, n_jobs)


def cooccurrence(X: Any, **options: Any) -> np.ndarray:
    """For every pair of rows, the number of columns that both have."""
    return full(X, "cooccurrence", **options)


def cosine(X: Any, **options: Any) -> np.ndarray:
    """For every pair of rows, their dot product over the product of their norms."""
    return full(X, "cosine", **options)


def pearson(X: Any, **options: Any) -> np.ndarray:
    """For every pair of rows, their correlation over the columns that both have."""
    return full(X, "pearson", **options)
