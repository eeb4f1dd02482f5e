"""The public similarity kernels. `X` is a `kernels.CSR` or any SciPy sparse matrix; its rows are compared."""

from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import check_int
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.sparse.csr import SparseLike


class Settings(TypedDict, total=False):
    """The settings of a metric; see `neighbors`."""

    min_support: int
    shrinkage: float
    min_score: float
    binary: bool
    discount: str
    rows_are_items: bool
    alpha: float
    beta: float
    k1: float
    b: float


def neighbors(
    X: SparseLike,
    metric: str = "cosine",
    k: int = 10,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> tuple[np.ndarray, np.ndarray]:
    """The k most similar rows to each row.

    Ties go to the lower index, and a row is never its own neighbour.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    metric : str, default "cosine"
        A name in `METRICS`.
    k : int, default 10
        The length of each list.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        Threads; -1 is every core.
    min_support : int, default 1
        The fewest columns that a pair must share.
    shrinkage : float, default 0
        Lowers the scores that rest on few shared columns.
    min_score : float, default 0
        Only greater scores are listed.
    binary : bool, default False
        Count every entry as 1.
    discount : {"none", "log", "sqrt"}, default "none"
        Give common columns less weight.
    rows_are_items : bool, default False
        Tells pearson_baseline which biases are the items'.
    alpha, beta, k1, b : float, optional
        The metric's own settings; `METRICS[metric].settings` has their defaults.

    Returns
    -------
    indices : int32 array of shape (rows, k)
        Best first, padded with -1.
    scores : float32 array of shape (rows, k)
        Padded with 0.
    """
    k = check_int("k", k)
    lists = Comparison.of(Measure(metric, **settings), X, candidates, n_jobs).top(k, rows, n_jobs)
    return lists.indices, lists.scores


def full(
    X: SparseLike,
    metric: str = "cosine",
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> np.ndarray:
    """The similarity of every pair of rows.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    metric : str, default "cosine"
        A name in `METRICS`.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        Threads; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    measure = Measure(metric, **settings)
    scores = Comparison.of(measure, X, candidates, n_jobs).dense(rows, n_jobs)
    if "min_score" in settings:
        for row in scores:  # a row at a time, so that the comparison takes no memory
            row[row <= np.float32(measure.min_score)] = 0
    return scores


def cooccurrence(
    X: SparseLike,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> np.ndarray:
    """For every pair of rows, the number of columns that both have.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        Threads; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    return full(X, "cooccurrence", rows=rows, candidates=candidates, n_jobs=n_jobs, **settings)


def cosine(
    X: SparseLike,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> np.ndarray:
    """For every pair of rows, their dot product over the product of their norms.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        Threads; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    return full(X, "cosine", rows=rows, candidates=candidates, n_jobs=n_jobs, **settings)


def pearson(
    X: SparseLike,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | None = None,
    n_jobs: int = -1,
    **settings: Unpack[Settings],
) -> np.ndarray:
    """For every pair of rows, their correlation over the columns that both have.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The rows to compare. A stored 0 is an entry.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR or SciPy sparse matrix, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        Threads; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    return full(X, "pearson", rows=rows, candidates=candidates, n_jobs=n_jobs, **settings)
