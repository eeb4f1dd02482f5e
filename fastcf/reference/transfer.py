"""CMF, RMGM and CST, straight from their objectives."""

import numpy as np

_SHARED_PENALTY, _ITEM_PENALTY, _POPULARITY_PENALTY = 5.0, 3.0, 3.0  # the last is for each user


def _ridge(features: np.ndarray, weights: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """For each row, the x with the least sum(weights * (targets - features @ x)²) + sum(penalties * x²)."""
    systems = np.einsum("rc,ci,cj->rij", weights, features, features) + penalties[:, None] * np.eye(features.shape[1])
    return np.linalg.solve(systems, ((weights * targets) @ features)[..., None])[..., 0]


def _penalties(of_factors: np.ndarray, factors: int, of_biases: np.ndarray) -> np.ndarray:
    biases = np.broadcast_to(of_biases, (len(of_factors), of_biases.shape[-1]))
    return np.hstack([np.repeat(of_factors[:, None], factors, axis=1), biases])


def cmf_scores(
    target: np.ndarray,
    source: np.ndarray,
    factors: int,
    regularization: float,
    *,
    source_weight: float = 0.5,
    biases: bool = True,
    offset_regularization: float = 20.0,
    alpha: float | None = None,
    power: float = 0.0,
    iterations: int = 300,
) -> np.ndarray:
    """Users x target items, unclipped. Both domains have a row for every user; `alpha` makes the feedback implicit.

    The factors of a user or item with n ratings are penalised by `regularization` * n ** `power`.
    The start is not the model's, so the two agree once both have converged.
    """
    explicit, mean, spread = alpha is None, 0.0, 1.0
    if explicit and biases:
        mean, spread = float(np.nanmean(target)), float(np.nanstd(target))
        target, source = (target - mean) / spread, (source - np.nanmean(source)) / np.nanstd(source)
    joint = np.hstack([target, source])
    has, values, in_source = ~np.isnan(joint), np.nan_to_num(joint), np.arange(joint.shape[1]) >= target.shape[1]
    # The paper's two weights add up to 1. In the other forms, they average 1.
    shares = np.where(in_source, source_weight, 1 - source_weight) * (1 if explicit and not biases else 2)
    weights, wanted = (shares * has, values) if alpha is None else (shares * (1 + alpha * values), has * 1.0)

    # A user's biases: one that counts for every item, one for the target's and one for the source's.
    user_biases, item_biases = 3 * (explicit and biases), int(biases)
    counts_for = np.column_stack([np.ones(len(shares)), ~in_source, in_source])[:, :user_biases]
    user_penalties = _penalties(
        regularization * np.maximum(has.sum(axis=1), 1) ** power,
        factors,
        np.array([_SHARED_PENALTY, offset_regularization, offset_regularization])[:user_biases],
    )
    item_penalties = _penalties(
        regularization * np.maximum(has.sum(axis=0), 1) ** power,
        factors,
        np.outer(shares, [_ITEM_PENALTY if explicit else _POPULARITY_PENALTY * len(target)] * item_biases),
    )

    items, item_bias = np.random.default_rng(0).random((len(shares), factors)), np.zeros(len(shares))
    for _ in range(iterations):
        solved = _ridge(np.hstack([items, counts_for]), weights, wanted - item_bias, user_penalties)
        users, user_bias = solved[:, :factors], solved[:, factors:] @ counts_for.T
        features = np.hstack([users, np.ones((len(users), item_biases))])
        solved = _ridge(features, weights.T, (wanted - user_bias).T, item_penalties)
        items, item_bias = solved[:, :factors], solved[:, factors:].sum(axis=1)
    return mean + spread * (users @ items.T + user_bias + item_bias)[:, ~in_source]


def _joint_chances(levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Users x items x user clusters x item clusters: p(k | u) p(l | i) p(r | k, l), for the pair's own level r."""
    return np.einsum("uk,il,kuil->uikl", users, items, table[:, np.nan_to_num(levels).astype(int)])


def rmgm_log_likelihood(levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray) -> float:
    """Of one domain's ratings, as `levels` from 0, given the memberships and `table[k, r, l]` = p(r | k, l)."""
    return float(np.log(_joint_chances(levels, users, items, table).sum(axis=(2, 3)))[~np.isnan(levels)].sum())


def rmgm_step(
    levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The E step: the ratings expected in each user's clusters, in each item's, and in each cell of the table."""
    joint = _joint_chances(levels, users, items, table)
    posteriors = joint / joint.sum(axis=(2, 3), keepdims=True) * ~np.isnan(levels)[:, :, None, None]
    by_level = [posteriors[levels == level].sum(axis=0) for level in range(table.shape[1])]
    return posteriors.sum(axis=(1, 3)), posteriors.sum(axis=(0, 2)), np.stack(by_level, axis=1)


def principal_coordinates(source: np.ndarray, factors: int) -> np.ndarray:
    """CST's anchor for the rows of `source`, none of which may be empty. Each column's mean square is 1."""
    has = ~np.isnan(source)
    entries = np.nan_to_num(1 + (source - np.nanmean(source)) / (np.nanstd(source) or 1))
    entries /= np.sqrt(np.outer(has.sum(axis=1) + 5, has.sum(axis=0) + 5))
    return np.linalg.svd(entries)[0][:, :factors] * np.sqrt(len(source))


def cst_loss(
    target: np.ndarray,
    factors: tuple[np.ndarray, np.ndarray, np.ndarray],
    anchors: tuple[np.ndarray, np.ndarray],
    weights: tuple[float, float],
    penalty: float,
) -> float:
    """Of the `factors` (U, B, V). The `anchors` and their `weights` are the users' and the items'."""
    users, core, items = factors
    pulls = weights[0] * np.square(users - anchors[0]).sum() + weights[1] * np.square(items - anchors[1]).sum()
    return float(np.nansum(np.square(target - users @ core @ items.T)) + pulls + penalty * np.square(core).sum())


def cst_factors(
    target: np.ndarray,
    anchors: tuple[np.ndarray, np.ndarray],
    weights: tuple[float, float],
    penalty: float,
    iterations: int = 300,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (U, B, V) of the least `cst_loss`, where the columns of U and V are orthogonal with a mean square of 1.

    Once the gaps are filled with predictions, each of the three has a closed form. The model takes other steps, so
    the two agree once both have converged.
    """

    def nearest_orthonormal(matrix: np.ndarray) -> np.ndarray:
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return left @ right * np.sqrt(len(matrix))

    users, items = anchors
    core = np.zeros((users.shape[1], items.shape[1]))
    for _ in range(iterations):
        filled = np.where(np.isnan(target), users @ core @ items.T, target)
        core = users.T @ filled @ items / (target.size + penalty)
        users = nearest_orthonormal(filled @ items @ core.T + weights[0] * anchors[0])
        items = nearest_orthonormal(filled.T @ users @ core + weights[1] * anchors[1])
    return users, core, items
