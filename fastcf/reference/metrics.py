"""Every metric as a few matrix products, or a row at a time where those would cancel."""

from typing import Any

import numpy as np

CORATED = ("pearson", "corated_cosine", "adjusted_cosine", "pearson_baseline", "msd")
ON_SETS = ("cooccurrence", "jaccard", "dice", "tversky")


def dense(matrix: Any) -> np.ndarray:
    """Any sparse matrix as a dense array with NaN for no rating. An array passes through."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix, float)
    matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    ratings = np.full(matrix.shape, np.nan)
    ratings[np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices] = matrix.data
    return ratings


def baseline(
    ratings: np.ndarray, sweeps: int = 10, user_penalty: float = 15, item_penalty: float = 10
) -> tuple[float, np.ndarray, np.ndarray]:
    """The mean, user biases and item biases of a users x items array."""
    has = ~np.isnan(ratings)
    mean = np.nansum(ratings) / max(has.sum(), 1)
    users, items = np.zeros(ratings.shape[0]), np.zeros(ratings.shape[1])
    for _ in range(sweeps):
        items = np.nansum(ratings - mean - users[:, None], axis=0) / (item_penalty + has.sum(axis=0))
        users = np.nansum(ratings - mean - items, axis=1) / (user_penalty + has.sum(axis=1))
    return mean, users, items


def _mean(x: np.ndarray, has: np.ndarray, axis: int) -> np.ndarray:
    return x.sum(axis, keepdims=True) / np.maximum(has.sum(axis, keepdims=True), 1)


def _prepared(x: np.ndarray, has: np.ndarray, metric: str, rows_are_items: bool, s: dict[str, float]) -> np.ndarray:
    """The values that a metric multiplies."""
    if metric in ("tfidf", "bm25"):
        idf = np.log(len(x)) - np.log1p(has.sum(axis=0))
        if metric == "tfidf":
            return np.sqrt(x) * idf
        k1, b, lengths = s.get("k1", 1.2), s.get("b", 0.75), x.sum(axis=1, keepdims=True)
        return np.nan_to_num(x * (k1 + 1) / (k1 * (1 - b + b * lengths / lengths.mean()) + x)) * idf
    if metric in ("centered_cosine", "adjusted_cosine"):
        axis = 0 if metric == "adjusted_cosine" else 1
        rough = (x - _mean(x, has, axis)) * has
        left = rough - _mean(rough, has, axis)  # what the first mean lost to rounding
    elif metric == "pearson_baseline":
        ratings = np.where(has, x, np.nan)
        mean, users, items = baseline(ratings.T if rows_are_items else ratings)
        centre = mean + users[:, None] + items
        left = x - (centre.T if rows_are_items else centre)
    else:
        return x
    return np.where(np.abs(left) > 1e-15 * np.abs(x), left, 0) * has


def _weighted(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return x if (weights == 1).all() else x * weights  # NumPy halves the work of x @ x.T if it sees x twice


def _deviations(x: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Each row less its mean over `shared`. The largest goes first, which leaves equal values exactly 0."""
    largest = np.where(shared, x, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
    x = np.where(shared, x - largest, 0)
    return (x - _mean(x, shared, 1)) * shared


def _by_definition(own: np.ndarray, others: np.ndarray, shared: np.ndarray, metric: str) -> np.ndarray:
    """One row's `msd` or `pearson` with every row, over the columns that it has."""
    if metric == "msd":
        return 1 / (1 + ((own - others) ** 2 * shared).sum(axis=1) / shared.sum(axis=1))
    x, y = _deviations(own, shared), _deviations(others, shared)
    return (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))


def _corated(x: np.ndarray, has: np.ndarray, weights: np.ndarray, n: np.ndarray, metric: str) -> np.ndarray:
    # These two subtract large sums from each other, which is safe only where the sums are exact.
    if metric in ("msd", "pearson") and not (np.abs(x).max(initial=0) <= 100 and (2 * x == np.rint(2 * x)).all()):
        rated = has > 0
        return np.array([_by_definition(x[i, own], x[:, own], rated[:, own], metric) for i, own in enumerate(rated)])
    weighted = _weighted(x, weights)
    xy, xx = weighted @ x.T, (weighted * x) @ has.T
    if metric == "msd":
        return 1 / (1 + (xx + xx.T - 2 * xy) / n)
    if metric == "pearson":
        sums = x @ has.T
        xy, xx = n * xy - sums * sums.T, n * xx - sums * sums
    return xy / np.sqrt(xx * xx.T)


def _whole_row(x: np.ndarray, weights: np.ndarray, metric: str, shrinkage: float, s: dict[str, float]) -> np.ndarray:
    if metric == "rp3beta":
        out, back = (np.nan_to_num(x / x.sum(axis, keepdims=True)) ** s.get("alpha", 1) * (x > 0) for axis in (1, 0))
        return (out * weights) @ back.T / x.sum(axis=1) ** s.get("beta", 0.5)
    xy = _weighted(x, weights) @ x.T
    if metric in ("cooccurrence", "dot", "bm25"):
        return xy
    own = np.diag(xy)[:, None]
    if metric in ON_SETS:
        alpha, beta = (0.5, 0.5) if metric == "dice" else (s.get("alpha", 1), s.get("beta", 1))
        return xy / (xy + alpha * (own - xy) + beta * (own.T - xy) + shrinkage)
    alpha = s.get("alpha", 0.5)
    return xy / (own**alpha * own.T ** (1 - alpha) + shrinkage)


def similarity(
    matrix: Any,
    metric: str = "cosine",
    *,
    min_support: int = 1,
    shrinkage: float = 0.0,
    binary: bool = False,
    discount: str = "none",
    rows_are_items: bool = False,
    undefined: float = 0.0,
    **settings: float,
) -> np.ndarray:
    """Every pair of rows' score, with `undefined` where there is none."""
    ratings = dense(matrix)
    has = 1.0 - np.isnan(ratings)
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = np.maximum(has.sum(axis=0), 1)
        weights = {"none": counts**0, "log": 1 / np.log1p(counts), "sqrt": counts**-0.5}[discount]
        weights = weights * has.sum() / (has * weights).sum()
        x = has if binary or metric in ON_SETS else np.nan_to_num(ratings)
        x = _prepared(x, has, metric, rows_are_items, settings)
        if metric in CORATED or min_support > 1 or undefined != 0:
            n = has @ has.T
            enough = n >= max(min_support, 2 if metric == "pearson_baseline" else 1)
        else:
            enough = np.True_  # rows that share nothing score 0 anyway
        if metric in CORATED:
            scores = _corated(x, has, weights, n, metric)
            scores = scores * (n - 1) / (n - 1 + shrinkage) if shrinkage else scores
        else:
            scores = _whole_row(x, weights, metric, shrinkage, settings)
    return np.where(enough & np.isfinite(scores), scores, undefined)


def cooccurrence(matrix: Any) -> np.ndarray:
    return similarity(matrix, "cooccurrence")


def cosine(matrix: Any) -> np.ndarray:
    return similarity(matrix, "cosine")


def pearson(matrix: Any) -> np.ndarray:
    return similarity(matrix, "pearson")


def top_k(scores: np.ndarray, k: int, above: float = -np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k largest scores greater than `above`, ties to the lower index, padded with -1 and 0."""
    costs = np.where(scores > above, -scores, np.inf)
    costs = np.pad(costs, ((0, 0), (0, max(k - costs.shape[1], 0))), constant_values=np.inf)
    # Partition for the k-th cost, so that only what reaches it is sorted.
    rows, columns = np.nonzero((costs <= np.partition(costs, k - 1, axis=1)[:, [k - 1]]) & (costs < np.inf))
    order = np.lexsort((columns, costs[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    rows, columns, ranks = rows[ranks < k], columns[ranks < k], ranks[ranks < k]
    indices, best = np.full((len(scores), k), -1), np.zeros((len(scores), k))
    indices[rows, ranks], best[rows, ranks] = columns, scores[rows, columns]
    return indices, best


def neighbors(
    matrix: Any, metric: str = "cosine", k: int = 10, *, min_score: float = 0.0, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest other rows. Scores are ranked as float32, which is how fastcf reports them."""
    scores = similarity(matrix, metric, undefined=np.nan if min_score < 0 else 0.0, **settings)
    noise = 0 if metric == "msd" else 1e-13  # what is left of a sum that cancelled
    scores = np.where(np.abs(scores) > noise, scores, scores * 0).astype(np.float32)
    np.fill_diagonal(scores, np.nan)
    return top_k(scores, k, min_score)
