"""Reference implementations of the similarity metrics and of top-k selection.

In the helpers, `x` holds the values with 0 for no rating, and `has` is 1 where there is a rating.
"""

from typing import Any

import numpy as np

# Metrics that use only the columns that both rows have.
CORATED = ("pearson", "corated_cosine", "adjusted_cosine", "pearson_baseline", "msd")
# Metrics that ignore the values.
ON_SETS = ("cooccurrence", "jaccard", "dice", "tversky", "confidence", "lift")

_CENTERING_NOISE = 1e-15  # a centred value below this share of the original is rounding error
_SCORE_NOISE = 1e-13  # a score below this is what remains of a sum that cancelled
_MAX_EXACT_RATING = 100  # sums of products of half-integer ratings up to this are exact


def dense(matrix: Any) -> np.ndarray:
    """Return a sparse matrix as a dense float array, with NaN for no rating. A NumPy array keeps its values."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix, float)
    matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    ratings = np.full(matrix.shape, np.nan)
    ratings[np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices] = matrix.data
    return ratings


def baseline(
    ratings: np.ndarray, sweeps: int = 10, user_penalty: float = 15, item_penalty: float = 10
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the overall mean, the user biases and the item biases of a users x items array."""
    has = ~np.isnan(ratings)
    mean = np.nansum(ratings) / max(has.sum(), 1)
    users, items = np.zeros(ratings.shape[0]), np.zeros(ratings.shape[1])
    for _ in range(sweeps):
        items = np.nansum(ratings - mean - users[:, None], axis=0) / (item_penalty + has.sum(axis=0))
        users = np.nansum(ratings - mean - items, axis=1) / (user_penalty + has.sum(axis=1))
    return mean, users, items


def _mean(x: np.ndarray, has: np.ndarray, axis: int) -> np.ndarray:
    return x.sum(axis, keepdims=True) / np.maximum(has.sum(axis, keepdims=True), 1)


def _transform_values(
    x: np.ndarray, has: np.ndarray, metric: str, rows_are_items: bool, settings: dict[str, float]
) -> np.ndarray:
    """Return the values after the metric's own weighting (TF-IDF, BM25) or centring."""
    if metric in ("tfidf", "bm25"):
        idf = np.log(len(x)) - np.log1p(has.sum(axis=0))
        if metric == "tfidf":
            return np.sqrt(x) * idf
        k1, b, lengths = settings.get("k1", 1.2), settings.get("b", 0.75), x.sum(axis=1, keepdims=True)
        return np.nan_to_num(x * (k1 + 1) / (k1 * (1 - b + b * lengths / lengths.mean()) + x)) * idf
    if metric in ("centered_cosine", "adjusted_cosine"):
        axis = 0 if metric == "adjusted_cosine" else 1
        rough = (x - _mean(x, has, axis)) * has
        centered = rough - _mean(rough, has, axis)  # what the first mean lost to rounding
    elif metric == "pearson_baseline":
        ratings = np.where(has, x, np.nan)
        mean, users, items = baseline(ratings.T if rows_are_items else ratings)
        centre = mean + users[:, None] + items
        centered = x - (centre.T if rows_are_items else centre)
    else:
        return x
    return np.where(np.abs(centered) > _CENTERING_NOISE * np.abs(x), centered, 0) * has


def _weighted(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return x if (weights == 1).all() else x * weights  # NumPy halves the work of x @ x.T if it sees x twice


def _deviations(x: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Return each row minus its mean over the `shared` columns, and 0 in the other columns.

    The row's largest value is subtracted first, so that equal values give exactly 0.
    """
    largest = np.where(shared, x, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
    x = np.where(shared, x - largest, 0)
    return (x - _mean(x, shared, 1)) * shared


def _scores_by_definition(own: np.ndarray, others: np.ndarray, shared: np.ndarray, metric: str) -> np.ndarray:
    """Return the `msd` or `pearson` of the row `own` with each row of `others`, over their `shared` columns."""
    if metric == "msd":
        return 1 / (1 + ((own - others) ** 2 * shared).sum(axis=1) / shared.sum(axis=1))
    x, y = _deviations(own, shared), _deviations(others, shared)
    return (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))


def _corated_scores(
    x: np.ndarray, has: np.ndarray, weights: np.ndarray, support: np.ndarray, metric: str
) -> np.ndarray:
    """Compute the similarity of all pairs of rows, for a metric that uses only the columns that both have rated.

    `support` counts those columns for each pair.
    """
    # The product formulas of msd and pearson subtract large sums, which is safe only if the sums are exact.
    sums_are_exact = np.abs(x).max(initial=0) <= _MAX_EXACT_RATING and (2 * x == np.rint(2 * x)).all()
    if metric in ("msd", "pearson") and not sums_are_exact:
        rated = has > 0
        return np.array(
            [_scores_by_definition(x[i, own], x[:, own], rated[:, own], metric) for i, own in enumerate(rated)]
        )
    weighted = _weighted(x, weights)
    xy, xx = weighted @ x.T, (weighted * x) @ has.T
    if metric == "msd":
        return 1 / (1 + (xx + xx.T - 2 * xy) / support)
    if metric == "pearson":
        sums = x @ has.T
        xy, xx = support * xy - sums * sums.T, support * xx - sums * sums
    return xy / np.sqrt(xx * xx.T)


def _whole_row_scores(
    x: np.ndarray, weights: np.ndarray, metric: str, shrinkage: float, settings: dict[str, float]
) -> np.ndarray:
    """Return the scores of all pairs of rows, for a metric that takes a missing rating as 0."""
    if metric == "rp3beta":
        out, back = (
            np.nan_to_num(x / x.sum(axis, keepdims=True)) ** settings.get("alpha", 1) * (x > 0) for axis in (1, 0)
        )
        return (out * weights) @ back.T / x.sum(axis=1) ** settings.get("beta", 0.5)
    xy = _weighted(x, weights) @ x.T
    if metric in ("cooccurrence", "dot", "bm25"):
        return xy
    own = np.diag(xy)[:, None]
    if metric == "confidence":
        return xy / own
    if metric == "lift":
        return xy * np.count_nonzero(x.any(axis=0)) / (own * own.T)
    if metric in ON_SETS:
        alpha, beta = (0.5, 0.5) if metric == "dice" else (settings.get("alpha", 1), settings.get("beta", 1))
        return xy / (xy + alpha * (own - xy) + beta * (own.T - xy) + shrinkage)
    alpha = settings.get("alpha", 0.5)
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
    """Return the rows x rows array of similarities. A pair that has no score gets the value `undefined`."""
    ratings = dense(matrix)
    has = 1.0 - np.isnan(ratings)
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = np.maximum(has.sum(axis=0), 1)
        weights = {"none": counts**0, "log": 1 / np.log1p(counts), "sqrt": counts**-0.5}[discount]
        weights = weights * has.sum() / (has * weights).sum()
        x = has if binary or metric in ON_SETS else np.nan_to_num(ratings)
        x = _transform_values(x, has, metric, rows_are_items, settings)
        if metric in CORATED or min_support > 1 or undefined != 0:
            support = has @ has.T
            enough = support >= max(min_support, 2 if metric == "pearson_baseline" else 1)
        else:
            enough = np.array(True)  # rows that share nothing score 0 anyway
        if metric in CORATED:
            scores = _corated_scores(x, has, weights, support, metric)
            scores = scores * (support - 1) / (support - 1 + shrinkage) if shrinkage else scores
        else:
            scores = _whole_row_scores(x, weights, metric, shrinkage, settings)
    return np.where(enough & np.isfinite(scores), scores, undefined)


def cooccurrence(matrix: Any) -> np.ndarray:
    return similarity(matrix, "cooccurrence")


def cosine(matrix: Any) -> np.ndarray:
    return similarity(matrix, "cosine")


def pearson(matrix: Any) -> np.ndarray:
    return similarity(matrix, "pearson")


def top_k(scores: np.ndarray, k: int, above: float = -np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Return the (indices, scores) of each row's k largest scores that are greater than `above`.

    Ties go to the lower index. Short lists are padded with the index -1 and the score 0.
    """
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
    """Return the (indices, scores) of each row's k nearest other rows. Scores are ranked as float32, as in fastcf."""
    scores = similarity(matrix, metric, undefined=np.nan if min_score < 0 else 0.0, **settings)
    noise = 0 if metric == "msd" else _SCORE_NOISE
    scores = np.where(np.abs(scores) > noise, scores, scores * 0).astype(np.float32)
    np.fill_diagonal(scores, np.nan)
    return top_k(scores, k, min_score)
