"""Reference implementations of the single-domain models, written straight from their definitions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcf.reference.metrics import CORATED, baseline, neighbors, similarity

Histories = Sequence[Sequence[int]]  # each user's item positions, oldest first

# These repeat the models' constants on purpose: a change to a model's formula must fail a test.
_MIN_SIMILARITY = 1e-13  # anything smaller is rounding error

_EASE_NEIGHBOR_SHRINKAGE = 10
_EASE_LOW_RANK_WEIGHT = 0.6
_EASE_LOW_RANK_POPULARITY_POWER = 0.4

_FEATURE_LOOK_ALIKES = 100
_FEATURE_KEPT_WEIGHTS = 200
_FEATURE_LIKED_WEIGHT = 0.1
_FEATURE_HALF_LIKES = 30

_TREND_HALF_LIFE_SHARE = 0.02  # the default half-life, as a share of all events
_TREND_RECENCY_POWER = 0.35  # a user's n-th newest like has the weight n to the minus this power
_TREND_MOMENTUM_DAMPING = 10  # pseudo-events that pull an item's momentum towards 1
_TREND_POPULARITY_FLOOR = 0.05
_TREND_MIN_BOOST = 0.015
_REPEAT_HALF_LIFE_SHARE = 0.7  # the half-life of a user's own purchases, as a share of all events
_REPEAT_WEIGHT = 28


def _neighbor_graph(ratings: np.ndarray, k: int, **measure: Any) -> np.ndarray:
    """Return a rows x rows array with each row's similarity to its k nearest rows, and 0 elsewhere."""
    indices, scores = neighbors(ratings, k=k, **measure)
    graph = np.zeros((len(ratings), len(ratings) + 1))  # the padding index, -1, finds the spare column
    np.put_along_axis(graph, indices, scores, axis=1)
    return graph[:, :-1]


def _ratings_to_compare(ratings: np.ndarray, dislike_below: float, metric: str) -> np.ndarray:
    """Return the ratings without the dislikes, unless the metric centres or compares the values."""
    keeps_all = metric in (*CORATED, "centered_cosine")
    return ratings if keeps_all else np.where(ratings >= dislike_below, ratings, np.nan)


def user_knn_scores(ratings: np.ndarray, k: int, dislike_below: float = -np.inf, **measure: Any) -> np.ndarray:
    """Return users x items scores: the summed similarity of those of the user's k nearest users who like the item."""
    compared = _ratings_to_compare(ratings, dislike_below, measure.get("metric", "cosine"))
    return _neighbor_graph(compared, k, **measure) @ (ratings >= dislike_below)


def item_knn_scores(
    ratings: np.ndarray, k: int, scoring: str = "gather", dislike_below: float = -np.inf, **measure: Any
) -> np.ndarray:
    """Compute users x items scores, each the sum of the similarities from the user's liked items to the scored item.

    With `scoring="gather"`, a liked item counts only if it is among the scored item's k nearest. Otherwise the scored
    item must be among the liked item's k nearest.
    """
    compared = _ratings_to_compare(ratings, dislike_below, measure.get("metric", "cosine")).T
    nearest = _neighbor_graph(compared, k, rows_are_items=True, **measure) > 0
    counted = nearest.T if scoring == "gather" else nearest
    return (ratings >= dislike_below) @ (similarity(compared, rows_are_items=True, **measure) * counted)


def knn_predictions(
    ratings: np.ndarray, similarities: np.ndarray, k: int, center: str, damping: float, by_item: bool = False
) -> np.ndarray:
    """Return users x items predicted ratings, clipped to the range of the known ratings.

    Each is a weighted mean over the k most similar users who rated the item, or with `by_item`, over the k most similar
    items that the user rated.
    """
    mean, users, items = baseline(ratings)
    estimates = mean + users[:, None] + items
    if by_item:
        ratings, estimates = ratings.T, estimates.T
    means, spreads = np.nanmean(ratings, axis=1, keepdims=True), np.nanstd(ratings, axis=1, keepdims=True)
    offsets = {"none": mean, "mean": means, "zscore": means, "baseline": estimates}[center] + np.zeros(ratings.shape)
    units = np.where(spreads > 0, spreads, np.nanstd(ratings)) if center == "zscore" else np.ones_like(means)
    deviations = (ratings - offsets) / units
    predictions = offsets.copy()
    for row, column in np.ndindex(ratings.shape):
        weights = np.where(np.isnan(ratings[:, column]), 0, similarities[row]).astype(np.float32)
        weights[row] = 0
        best = [other for other in np.argsort(-weights, kind="stable")[:k] if weights[other] > _MIN_SIMILARITY]
        if best:
            average = weights[best] @ deviations[best, column] / (weights[best].sum() + damping)
            predictions[row, column] = offsets[row, column] + units[row, 0] * average
    return np.clip(predictions.T if by_item else predictions, np.nanmin(ratings), np.nanmax(ratings))


def ust_similarities(target: np.ndarray, source: np.ndarray, alpha: float) -> np.ndarray:
    """Return users x users similarities: alpha * the source's Pearson + (1 - alpha) * the target's.

    `source` may be imputed or not. A user whose row in it is all NaN is compared by the target alone.
    """
    known = ~np.isnan(source).all(axis=1)
    share = alpha * np.outer(known, known)
    return share * similarity(source, "pearson") + (1 - share) * similarity(target, "pearson")


def _weights_and_targets(ratings: np.ndarray, alpha: float | None, column_weights: Any) -> tuple[np.ndarray, ...]:
    """Compute each (user, item) pair's weight in the ALS loss, and the value that its prediction should match.

    `alpha` is None for explicit feedback.
    """
    has, values = ~np.isnan(ratings), np.nan_to_num(ratings)
    weights, targets = (has, values) if alpha is None else (1 + alpha * values, has)
    return weights * column_weights, targets


def als_update(
    ratings: np.ndarray,
    fixed: np.ndarray,
    start: np.ndarray | None = None,
    *,
    regularization: Any = 1.0,
    alpha: float | None = None,
    column_weights: Any = 1.0,
    bias_penalties: Any = (),
    cg_steps: int | None = None,
) -> np.ndarray:
    """Return the factors of every row after one ALS half-sweep. The arguments are those of `kernels.als_update`."""
    weights, targets = _weights_and_targets(ratings, alpha, column_weights)
    x = np.zeros((len(ratings), fixed.shape[1])) if start is None else np.array(start, float)
    penalties = np.reshape(regularization, (-1, 1)) + np.zeros(x.shape)
    penalties[:, x.shape[1] - len(bias_penalties) :] = bias_penalties
    free = np.isfinite(penalties).all(axis=0)
    y, penalties = fixed[:, free], penalties[:, free]
    right = (weights * (targets - x[:, ~free] @ fixed[:, ~free].T)) @ y
    if cg_steps is None:
        for row in range(len(x)):
            x[row, free] = np.linalg.solve((y.T * weights[row]) @ y + np.diag(penalties[row]), right[row])
        return x

    def times(vectors: np.ndarray) -> np.ndarray:
        return (weights * (vectors @ y.T)) @ y + penalties * vectors

    def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.maximum((a * b).sum(axis=1, keepdims=True), 1e-300)

    direction = residual = right - times(x[:, free])
    for _ in range(cg_steps):
        image, norms = times(direction), dots(residual, residual)
        lengths = norms / dots(direction, image)
        x[:, free] += lengths * direction
        residual = residual - lengths * image
        direction = residual + dots(residual, residual) / norms * direction
    return x


def als_loss(
    ratings: np.ndarray, users: np.ndarray, items: np.ndarray, regularization: float, alpha: float | None = None
) -> float:
    """Return the weighted squared error plus the L2 penalty, which is the loss that `als_update` lowers."""
    weights, targets = _weights_and_targets(ratings, alpha, 1.0)
    users, items = users.astype(float), items.astype(float)
    return (weights * (targets - users @ items.T) ** 2).sum() + regularization * ((users**2).sum() + (items**2).sum())


def ease_weights(
    likes: np.ndarray,
    k: int,
    regularization: float = 80.0,
    dropout: float = 0.67,
    user_discount: float = 0.3,
    popularity: float = 0.0,
    factors: int = 0,
    longest_history: int = 20_000,
) -> np.ndarray:
    """Return EASE's items x items weights, given a users x items array with 1 or a weight for each like, and else 0.

    Cell (a, b) is what liking item a adds to the score of item b.
    """
    user_counts, item_counts = np.maximum((likes > 0).sum(axis=1), 1), np.maximum((likes > 0).sum(axis=0), 1)
    size = likes.shape[1]
    user_weights = user_counts ** -float(user_discount)
    user_weights /= (user_weights @ (likes > 0)).sum() / (likes > 0).sum()
    gram = (likes.T * user_weights) @ likes
    system = gram + np.diag(regularization + gram.diagonal() * dropout / (1 - dropout))
    if k >= size:
        inverse = np.linalg.inv(system)
        weights = np.eye(size) - inverse / inverse.diagonal()
    else:
        weights = np.zeros((size, size))
        is_compared = (likes.T > 0) & (user_counts <= longest_history)
        lists, _ = neighbors(np.where(is_compared, likes.T, np.nan), k=k, shrinkage=_EASE_NEIGHBOR_SHRINKAGE)
        for item, nearest in enumerate(lists):
            nearest = nearest[nearest >= 0]
            weights[nearest, item] = np.linalg.solve(system[np.ix_(nearest, nearest)], gram[nearest, item])
    weights *= (item_counts / item_counts[:, None]) ** popularity
    vectors = np.linalg.svd(likes / np.sqrt(np.outer(user_counts, item_counts)), full_matrices=False).Vh[:factors]
    low_rank = (vectors.T @ vectors) * (item_counts / item_counts[:, None]) ** _EASE_LOW_RANK_POPULARITY_POWER
    return weights + _EASE_LOW_RANK_WEIGHT * low_rank


def token_features(documents: Sequence[Sequence[str]]) -> np.ndarray:
    """Return a row of TF-IDF weights with norm 1 for each list of tokens. A token of only one document is dropped."""
    tokens = sorted({token for document in documents for token in document})
    counts = np.array([[list(document).count(token) for token in tokens] for document in documents], float)
    frequencies = np.count_nonzero(counts, axis=0)
    idf = np.log((1 + len(documents)) / (1 + frequencies)) * (frequencies > 1)
    weights = np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0) * idf
    return weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-300)


def feature_weights(
    likes: np.ndarray, weights: np.ndarray, similarities: np.ndarray, weight: float = 1.0, regularization: float = 3.0
) -> np.ndarray:
    """Return the items x items weights that features add to EASE's `weights`, given the items' `similarities`."""
    counts, size = likes.sum(axis=0), likes.shape[1]
    shares = np.zeros((size, size))
    for item in range(size):
        order = np.lexsort((-counts, -similarities[item].astype(np.float32)))
        near = [other for other in order if other != item and counts[other] and similarities[item, other] > 0]
        near = near[:_FEATURE_LOOK_ALIKES]
        system = similarities[np.ix_(near, near)] + regularization * np.eye(len(near))
        shares[near, item] = np.linalg.solve(system, similarities[near, item])
    added = weight * (weights + _FEATURE_LIKED_WEIGHT * np.eye(size)) @ shares / (1 + counts / _FEATURE_HALF_LIKES)
    added = np.maximum(added - np.diag(added.diagonal()), 0)
    added[np.argsort(np.argsort(-added, axis=0), axis=0) >= _FEATURE_KEPT_WEIGHTS] = 0
    return added + added.T * ~added.any(axis=1, keepdims=True)  # an item with no weights out takes those into it


def reranked(
    scores: np.ndarray, n: int, groups: Sequence[set], caps: dict, diversity: float, similarities: np.ndarray
) -> list[int]:
    """Return one list, chosen greedily by maximal marginal relevance from the items whose score is not NaN.

    `groups` has each item's set of groups, and `caps` the most items that the list may have from each group.
    """
    pool = [int(item) for item in np.argsort(-scores, kind="stable") if not np.isnan(scores[item])]
    chosen: list[int] = []

    def fits(item: int) -> bool:
        return all(sum(group in groups[other] for other in chosen) < caps[group] for group in groups[item])

    def value(item: int) -> float:
        relevance = scores[item] / scores[pool[0]]
        return (1 - diversity) * relevance - diversity * similarities[item, chosen].max(initial=0)

    while len(chosen) < n and (left := [item for item in pool if item not in chosen and fits(item)]):
        chosen.append(max(left, key=value))
    return chosen


def trend_scores(
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    weights: np.ndarray,
    half_life: float | None = None,
    strength: float = 1.0,
    boost: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each item's time-decayed count of likes, and the users x items scores that `Trending` would give.

    `users`, `items` and `times` are a log of likes, oldest first. `weights` is the base model's items x items matrix.
    """
    shape = users.max() + 1, len(weights)
    newer = (times > times[:, None]).mean(axis=1)  # for each event, the share of all events that came later
    halvings = newer / _TREND_HALF_LIFE_SHARE if half_life is None else (times.max() - times) / half_life
    recent_counts, counts = np.bincount(items, 0.5**halvings, shape[1]), np.bincount(items, minlength=shape[1])
    recency, purchases = np.zeros(shape), np.zeros(shape)
    for event, (user, item) in enumerate(zip(users, items, strict=True)):
        recency[user, item] = (users[event:] == user).sum() ** -_TREND_RECENCY_POWER
        purchases[user, item] += 0.5 ** (newer[event] / _REPEAT_HALF_LIFE_SHARE)
    scores = np.maximum(recency @ weights, 0)
    best = np.where(recency > 0, 0, scores).max(axis=1, keepdims=True)
    momentum = (recent_counts * counts.sum() / recent_counts.sum() + _TREND_MOMENTUM_DAMPING) / (
        counts + _TREND_MOMENTUM_DAMPING
    )
    repeats = _REPEAT_WEIGHT * (1 - np.count_nonzero(recency) / len(items)) * np.sqrt(purchases)
    recent_popularity = recent_counts / recent_counts.max()
    gains = momentum ** min(strength, 1) * (recent_popularity + _TREND_POPULARITY_FLOOR) ** max(strength - 1, 0)
    return recent_counts, gains * scores / np.where(best > 0, best, np.inf) + max(
        boost, _TREND_MIN_BOOST
    ) * recent_popularity + repeats


def follow_counts(histories: Histories, size: int, window: int, distance_power: float) -> np.ndarray:
    """Return an items x items array that counts how often the column's item follows the row's item.

    An item that comes d events later, with d at most `window`, counts as d ** -distance_power.
    """
    counts = np.zeros((size, size))
    for history in histories:
        for distance in range(1, window + 1):
            for earlier, later in zip(history, history[distance:], strict=False):
                counts[earlier, later] += distance**-distance_power
    return counts


def next_item_scores(
    histories: Histories,
    asked: Histories,
    size: int,
    *,
    window: int,
    distance_power: float,
    strength: float,
    popularity: float,
    history: int,
    recent: int,
    decay: float,
    older_share: float,
    repeat: float = 0.0,
    backward: float = 0.0,
) -> np.ndarray:
    """Return NextItem's scores of all items for each history in `asked`, after learning from `histories`.

    An item that never followed any event of a history scores 0 for it.
    """
    counts = follow_counts(histories, size, window, distance_power)
    weights = np.log1p(strength * (counts + backward * counts.T)) + repeat * np.eye(size)
    events = np.array([sum(list(each).count(item) for each in histories) for item in range(size)])
    offsets = popularity * np.log((1 + events) / (1 + events.max() if popularity < 0 else 1))
    scores = np.zeros((len(asked), size))
    for row, items in zip(scores, asked, strict=True):
        latest = list(items)[::-1][:history]
        newer, older = latest[:recent], latest[recent:]
        if newer:
            row += np.average(weights[newer], axis=0, weights=decay ** np.arange(len(newer)))
        if older:
            row[:] = (1 - older_share) * row + older_share * weights[older].mean(axis=0)
    return np.where(scores > 0, scores + offsets, 0)


def bpmf_posterior(
    ratings: np.ndarray, others: np.ndarray, precision: np.ndarray, prior_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance of each row's normal posterior, where the ratings' noise has a variance of 1.

    A row, like each of the columns' `others`, holds its factors and then its bias.
    """
    y, is_rated = np.column_stack([others[:, :-1], np.ones(len(others))]), ~np.isnan(ratings)
    covariances = np.linalg.inv(precision + np.einsum("ri,ia,ib->rab", is_rated, y, y, optimize=True))
    right = prior_means @ precision + np.nan_to_num(ratings - others[:, -1]) @ y
    return np.einsum("rab,rb->ra", covariances, right), covariances


def bpmf_predictions(ratings: np.ndarray, factors: int, sweeps: int, seed: int = 0) -> np.ndarray:
    """Return the mean prediction of textbook BPMF with biases and no features. A third of the draws are discarded."""
    rng, size, mean, spread = np.random.default_rng(seed), factors + 1, np.nanmean(ratings), np.nanstd(ratings)
    targets = (ratings - mean) / spread
    sides = [0.1 * rng.standard_normal((count, size)) for count in ratings.shape]
    noise, predictions = 1.0, []
    for _ in range(sweeps):
        for side, matrix in enumerate((targets, targets.T)):
            rows, count = sides[side], len(matrix)
            scale = np.linalg.inv(np.eye(size) + count * np.cov(rows.T, bias=True))
            wishart = rng.multivariate_normal(np.zeros(size), scale, count + size)
            precision = wishart.T @ wishart
            centre = rng.multivariate_normal(rows.mean(axis=0), np.linalg.inv(count * precision))
            means, covariances = bpmf_posterior(matrix, sides[1 - side], precision * noise, centre)
            roots = np.linalg.cholesky(covariances * noise)
            sides[side] = means + np.einsum("rab,rb->ra", roots, rng.standard_normal(means.shape))
        users, items = sides
        predictions.append(users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1])
        noise = np.nanmean((targets - predictions[-1]) ** 2)
    return mean + spread * np.mean(predictions[sweeps // 3 :], axis=0)
