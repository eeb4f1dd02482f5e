"""The models' scores, straight from their definitions."""

from typing import Any

import numpy as np

from fastcf.reference.metrics import CORATED, baseline, neighbors, similarity


def _graph(ratings: np.ndarray, k: int, **measure: Any) -> np.ndarray:
    """Each row's similarity to its k nearest, and 0 to the rest."""
    indices, scores = neighbors(ratings, k=k, **measure)
    graph = np.zeros((len(ratings), len(ratings) + 1))  # the padding index, -1, finds the spare column
    np.put_along_axis(graph, indices, scores, axis=1)
    return graph[:, :-1]


def _compared(ratings: np.ndarray, dislike_below: float, metric: str) -> np.ndarray:
    """A metric that centres or compares the values keeps the dislikes."""
    keeps_all = metric in (*CORATED, "centered_cosine")
    return ratings if keeps_all else np.where(ratings >= dislike_below, ratings, np.nan)


def user_knn_scores(ratings: np.ndarray, k: int, dislike_below: float = -np.inf, **measure: Any) -> np.ndarray:
    """Users x items: the summed similarity of each user's k nearest users who like the item."""
    compared = _compared(ratings, dislike_below, measure.get("metric", "cosine"))
    return _graph(compared, k, **measure) @ (ratings >= dislike_below)


def item_knn_scores(
    ratings: np.ndarray, k: int, scoring: str = "gather", dislike_below: float = -np.inf, **measure: Any
) -> np.ndarray:
    """Users x items: the summed similarity of the user's liked items to each item."""
    compared = _compared(ratings, dislike_below, measure.get("metric", "cosine")).T
    nearest = _graph(compared, k, rows_are_items=True, **measure) > 0
    counted = nearest.T if scoring == "gather" else nearest
    return (ratings >= dislike_below) @ (similarity(compared, rows_are_items=True, **measure) * counted)


def knn_predictions(
    ratings: np.ndarray, similarities: np.ndarray, k: int, center: str, damping: float, by_item: bool = False
) -> np.ndarray:
    """Users x items: every rating, from the k most similar rows that have it, clipped to the scale."""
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
        best = [other for other in np.argsort(-weights, kind="stable")[:k] if weights[other] > 1e-13]
        if best:
            average = weights[best] @ deviations[best, column] / (weights[best].sum() + damping)
            predictions[row, column] = offsets[row, column] + units[row, 0] * average
    return np.clip(predictions.T if by_item else predictions, np.nanmin(ratings), np.nanmax(ratings))


def ust_similarities(target: np.ndarray, source: np.ndarray, alpha: float) -> np.ndarray:
    """The blend of the two domains' Pearson. `source` is filled in or not; an absent user's row is all NaN."""
    known = ~np.isnan(source).all(axis=1)
    share = alpha * np.outer(known, known)
    return share * similarity(source, "pearson") + (1 - share) * similarity(target, "pearson")


def _weights_and_targets(ratings: np.ndarray, alpha: float | None, column_weights: Any) -> tuple[np.ndarray, ...]:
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
    """One half-sweep, with the arguments of `kernels.als_update`, for all rows at once."""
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
    """The objective that alternating `als_update` lowers."""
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
) -> np.ndarray:
    """Items x items: what liking the row's item adds to the column's score. `likes` holds 1 and 0."""
    of_user, of_item, size = np.maximum(likes.sum(axis=1), 1), np.maximum(likes.sum(axis=0), 1), likes.shape[1]
    user_weights = of_user**-user_discount
    user_weights /= (user_weights @ likes).sum() / likes.sum()
    gram = (likes.T * user_weights) @ likes
    system = gram + np.diag(regularization + gram.diagonal() * dropout / (1 - dropout))
    if k >= size:
        inverse = np.linalg.inv(system)
        weights = np.eye(size) - inverse / inverse.diagonal()
    else:
        weights = np.zeros((size, size))
        for item, nearest in enumerate(neighbors(np.where(likes.T > 0, 1, np.nan), k=k, shrinkage=10)[0]):
            nearest = nearest[nearest >= 0]
            weights[nearest, item] = np.linalg.solve(system[np.ix_(nearest, nearest)], gram[nearest, item])
    weights *= (of_item / of_item[:, None]) ** popularity
    vectors = np.linalg.svd(likes / np.sqrt(np.outer(of_user, of_item)), full_matrices=False).Vh[:factors]
    return weights + 0.6 * (vectors.T @ vectors) * (of_item / of_item[:, None]) ** 0.4


def trend_scores(
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    weights: np.ndarray,
    half_life: float | None = None,
    strength: float = 1.0,
    boost: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """For a log of likes, oldest first: each item's heat, and the users x items scores of `weights` under the trend."""
    shape, newer = (users.max() + 1, len(weights)), (times > times[:, None]).mean(axis=1)
    halvings = newer / 0.02 if half_life is None else (times.max() - times) / half_life
    heat, counts = np.bincount(items, 0.5**halvings, shape[1]), np.bincount(items, minlength=shape[1])
    recency, purchases = np.zeros(shape), np.zeros(shape)
    for event, (user, item) in enumerate(zip(users, items, strict=True)):
        recency[user, item] = (users[event:] == user).sum() ** -0.35
        purchases[user, item] += 0.5 ** (newer[event] / 0.7)
    scores = np.maximum(recency @ weights, 0)
    best = np.where(recency > 0, 0, scores).max(axis=1, keepdims=True)
    momentum = (heat * counts.sum() / heat.sum() + 10) / (counts + 10)
    repeats = 28 * (1 - np.count_nonzero(recency) / len(items)) * np.sqrt(purchases)
    now = heat / heat.max()
    gains = momentum ** min(strength, 1) * (now + 0.05) ** max(strength - 1, 0)
    return heat, gains * scores / np.where(best > 0, best, np.inf) + max(boost, 0.015) * now + repeats
