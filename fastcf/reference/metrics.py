"""Every metric as a few matrix products."""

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


def _prepared(x: np.ndarray, has: np.ndarray, metric: str, rows_are_items: bool, s: dict[str, float]) -> np.ndarray:
    """The values that a metric multiplies."""
    if metric in ("tfidf", "bm25"):
        idf = np.log(len(x)) - np.log1p(has.sum(axis=0))
        if metric == "tfidf":
            return np.sqrt(x) * idf
        k1, b, lengths = s.get("k1", 1.2), s.get("b", 0.75), x.sum(axis=1, keepdims=True)
        return np.nan_to_num(x * (k1 + 1) / (k1 * (1 - b + b * lengths / lengths.mean()) + x)) * idf
    if metric in ("pearson", "centered_cosine", "adjusted_cosine"):
        axis = 0 if metric == "adjusted_cosine" else 1
        centre = x.sum(axis, keepdims=True) / np.maximum(has.sum(axis, keepdims=True), 1)
    elif metric == "pearson_baseline":
        ratings = np.where(has, x, np.nan)
        mean, users, items = baseline(ratings.T if rows_are_items else ratings)
        centre = mean + users[:, None] + items
        centre = centre.T if rows_are_items else centre
    elif metric == "msd":
        centre = np.round(x.sum() / max(has.sum(), 1))  # changes no difference, and keeps the squares small
    else:
        return x
    return np.where(np.abs(x - centre) > 1e-14 * np.abs(x), x - centre, 0) * has


def _weighted(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return x if (weights == 1).all() else x * weights  # NumPy halves the work of x @ x.T if it sees x twice


def _corated(x: np.ndarray, has: np.ndarray, weights: np.ndarray, n: np.ndarray, metric: str) -> np.ndarray:
    weighted = _weighted(x, weights)
    xy, xx = weighted @ x.T, (weighted * x) @ has.T
    if metric == "msd":
        return 1 / (1 + (xx + xx.T - 2 * xy) / n)
    if metric == "pearson":
        sums = x @ has.T
        xy, spread = xy - sums * sums.T / n, xx - sums * sums / n
        xx = np.where(spread > 1e-12 * xx, spread, np.nan)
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
    scores = np.where(np.abs(scores) > 1e-13, scores, scores * 0).astype(np.float32)
    np.fill_diagonal(scores, np.nan)
    return top_k(scores, k, min_score)
