"""The public similarity kernels. They compare the rows of a `kernels.CSR`, a SciPy sparse matrix or a NumPy array."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_matrix

from fastcf.errors import InputError, check_int
from fastcf.kernels.similarity import vectors
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.similarity.vectors import VectorComparison
from fastcf.kernels.sparse.csr import SparseLike
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.runtime import blocks, memory


class MetricSettings(TypedDict, total=False):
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


def _comparison(measure: Measure, X: Any, candidates: Any, n_jobs: int) -> Comparison | VectorComparison:
    """Prepare to compare the rows of X, on the dense engine if it applies, and otherwise on the sparse one."""
    if vectors.applies(measure, X, *(() if candidates is None else (candidates,))):
        return VectorComparison(measure, X, candidates)
    return Comparison.of(measure, X, candidates, n_jobs)


def neighbors(
    X: SparseLike | np.ndarray,
    metric: str = "cosine",
    k: int = 10,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k most similar rows to each row.

    Ties go to the lower index, and a row is never its own neighbour.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    metric : str, default "cosine"
        A name in `METRICS`.
    k : int, default 10
        The length of each list.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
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
    lists = _comparison(Measure(metric, **settings), X, candidates, n_jobs).top(k, rows, n_jobs)
    return lists.indices, lists.scores


def full(
    X: SparseLike | np.ndarray,
    metric: str = "cosine",
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> np.ndarray:
    """Return the similarity of every pair of rows.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    metric : str, default "cosine"
        A name in `METRICS`.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    measure = Measure(metric, **settings)
    scores = _comparison(measure, X, candidates, n_jobs).dense(rows, n_jobs)
    if "min_score" in settings:
        for row in scores:  # a row at a time, so that the comparison takes no memory
            row[row <= np.float32(measure.min_score)] = 0
    return scores


def cooccurrence(
    X: SparseLike | np.ndarray,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> np.ndarray:
    """Return the number of columns that each pair of rows shares.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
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
    X: SparseLike | np.ndarray,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> np.ndarray:
    """Return the cosine of each pair of rows: their dot product divided by the product of their norms.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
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
    X: SparseLike | np.ndarray,
    *,
    rows: ArrayLike | None = None,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> np.ndarray:
    """Return the Pearson correlation of each pair of rows, over the columns that both have.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    rows : array of int, optional
        The rows of X to score; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows, which also give the column statistics; by default, with those of X.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    **settings
        `min_support` (1), `shrinkage` (0) and the other settings of `neighbors`. If `min_score` is given, any score
        that is not above it becomes 0.

    Returns
    -------
    float32 array of shape (rows, candidates)
        The scores, with 0 where one is undefined.
    """
    return full(X, "pearson", rows=rows, candidates=candidates, n_jobs=n_jobs, **settings)


_FIRST_LENGTH, _GROWTH = 16, 16  # a full list may be incomplete, so it is made again, _GROWTH times longer
_BATCH_SLOTS = 1 << 21  # the total length of the lists that are made at once
_SAMPLED_ROWS = 32
_MEMORY_ADVICE = "raise min_score, or give k"


def graph(
    X: SparseLike | np.ndarray,
    metric: str = "cosine",
    k: int | None = None,
    *,
    candidates: SparseLike | np.ndarray | None = None,
    n_jobs: int = -1,
    **settings: Unpack[MetricSettings],
) -> csr_matrix:
    """Return each row's similarities above `min_score` as a sparse matrix, which stores only those matches.

    Parameters
    ----------
    X : CSR, SciPy sparse matrix or 2-D array
        The rows to compare. A stored 0 is an entry. In an array every value is one, except NaN.
    metric : str, default "cosine"
        A name in `METRICS`.
    k : int, optional
        Keep only each row's k best; by default, all.
    candidates : CSR, SciPy sparse matrix or 2-D array, optional
        Compare with these rows; by default, with the other rows of X, so that the diagonal is empty.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    **settings
        `min_score` (0) and the other settings of `neighbors`.

    Returns
    -------
    scipy.sparse.csr_matrix of float32, of shape (rows, candidates)
        With sorted indices.
    """
    if hasattr(metric, "shape"):
        raise InputError("the second argument is the metric; give a second matrix as `candidates`")
    measure = Measure(metric, **settings)
    if measure.metric.bounded and measure.min_score >= 1:
        raise InputError(f"only scores above `min_score` are kept, and {metric} is at most 1; for equal rows try 0.999")
    comparison = _comparison(measure, X, candidates, n_jobs)
    shape = comparison.shape
    max_length = max(shape[1] if k is None else min(check_int("k", k), shape[1]), 1)
    lists = _MatchFinder(comparison, max_length, n_jobs)
    first = comparison.top(min(_FIRST_LENGTH, max_length) if k is None else max_length, None, n_jobs)
    is_cut = lists.may_have_more(first.indices)
    length = lists.expected_length(np.flatnonzero(is_cut))

    # The arrays grow in place, so the peak stays near the size of the result.
    counts, indices, scores = np.zeros(shape[0], np.int64), np.empty(0, np.int32), np.empty(0, np.float32)
    slots = np.cumsum(np.where(is_cut, length, first.indices.shape[1]))
    for start, stop in blocks.cut_every(slots, _BATCH_SLOTS) if shape[0] else ():
        rows, cut = np.arange(start, stop), is_cut[start:stop]
        finished = rows[~cut], first.indices[rows[~cut]], first.scores[rows[~cut]]
        batch = _as_matrix([finished, *lists.complete(rows[cut], length)], start, (stop - start, shape[1]))
        counts[start:stop] = np.diff(batch.indptr)
        memory.require(16 * batch.nnz, "keeping every match", _MEMORY_ADVICE)
        for array, more in ((indices, batch.indices), (scores, batch.data)):
            array.resize(len(array) + len(more), refcheck=False)
            array[len(array) - len(more) :] = more
    return csr_matrix((scores, indices, offsets_of(counts)), shape)


class _MatchFinder(NamedTuple):
    """Finds all the matches of some rows, up to `max_length` each, by asking for longer and longer lists."""

    comparison: Comparison | VectorComparison
    max_length: int
    n_jobs: int

    def may_have_more(self, indices: np.ndarray) -> np.ndarray:
        return (indices[:, -1] >= 0) & (indices.shape[1] < self.max_length)

    def complete(self, rows: np.ndarray, length: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Find all the matches of `rows`, and yield them in batches of (rows, indices, scores).

        It first asks for lists of this `length`, and tries again with longer ones for the rows whose list was full.
        """
        step = max(_BATCH_SLOTS // length, 1)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            indices, scores, _ = self.comparison.top(length, some, self.n_jobs)
            is_cut = self.may_have_more(indices)
            yield some[~is_cut], indices[~is_cut], scores[~is_cut]
            yield from self.complete(some[is_cut], min(_GROWTH * length, self.max_length))

    def expected_length(self, rows: np.ndarray) -> int:
        """Estimate from a sample a list length that suits most of `rows`. Raise if their matches cannot fit."""
        length = min(_GROWTH * _FIRST_LENGTH, self.max_length)
        if len(rows) * self.max_length <= _BATCH_SLOTS:
            return length
        sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
        found = np.concatenate([(indices >= 0).sum(axis=1) for _, indices, _ in self.complete(sample, length)])
        memory.require(8 * found.mean() * len(rows), "keeping every match", _MEMORY_ADVICE)
        return min(max(length, 2 * int(np.median(found))), self.max_length)


def _as_matrix(
    lists: list[tuple[np.ndarray, np.ndarray, np.ndarray]], first: int, shape: tuple[int, int]
) -> csr_matrix:
    """Convert padded lists to a sparse matrix whose row 0 is the row `first`."""
    entries = []
    for rows, indices, scores in lists:
        listed = indices >= 0
        entries.append(
            (scores[listed], np.repeat((rows - first).astype(np.int32), listed.sum(axis=1)), indices[listed])
        )
    scores, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return csr_matrix((scores, (rows, columns)), shape)
