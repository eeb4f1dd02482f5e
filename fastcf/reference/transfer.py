"""Reference implementations of CMF, RMGM and CST, written straight from their objectives."""

import numpy as np

# These repeat the models' constants on purpose: a change to a model's formula must fail a test.
_CMF_SHARED_BIAS_PENALTY = 5.0
_CMF_ITEM_BIAS_PENALTY = 3.0
_CMF_POPULARITY_PENALTY = 3.0  # multiplied by the number of users
_CST_COUNT_DAMPING = 5


def _ridge(features: np.ndarray, weights: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return, for each row, the x that minimises sum(weights * (targets - features @ x)²) + sum(penalties * x²)."""
    systems = np.einsum("rc,ci,cj->rij", weights, features, features) + penalties[:, None] * np.eye(features.shape[1])
    return np.linalg.solve(systems, ((weights * targets) @ features)[..., None])[..., 0]


def _penalties(factor_penalties: np.ndarray, factors: int, bias_penalties: np.ndarray) -> np.ndarray:
    """Return the penalty on each unknown of each row: `factors` columns for the factors, and then the biases."""
    biases = np.broadcast_to(bias_penalties, (len(factor_penalties), bias_penalties.shape[-1]))
    return np.hstack([np.repeat(factor_penalties[:, None], factors, axis=1), biases])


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
    """Return CMF's unclipped users x target items scores. Giving `alpha` makes the feedback implicit.

    Both domains have a row for every user. The factors of a user or item with n ratings are penalised by
    `regularization` * n ** `power`. The starting point differs from the model's, so the two agree only once both have
    converged.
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
        np.array([_CMF_SHARED_BIAS_PENALTY, offset_regularization, offset_regularization])[:user_biases],
    )
    item_penalties = _penalties(
        regularization * np.maximum(has.sum(axis=0), 1) ** power,
        factors,
        np.outer(shares, [_CMF_ITEM_BIAS_PENALTY if explicit else _CMF_POPULARITY_PENALTY * len(target)] * item_biases),
    )

    items, item_bias = np.random.default_rng(0).random((len(shares), factors)), np.zeros(len(shares))
    for _ in range(iterations):
        solved = _ridge(np.hstack([items, counts_for]), weights, wanted - item_bias, user_penalties)
        users, user_bias = solved[:, :factors], solved[:, factors:] @ counts_for.T
        features = np.hstack([users, np.ones((len(users), item_biases))])
        solved = _ridge(features, weights.T, (wanted - user_bias).T, item_penalties)
        items, item_bias = solved[:, :factors], solved[:, factors:].sum(axis=1)
    return mean + spread * (users @ items.T + user_bias + item_bias)[:, ~in_source]


def _joint_probabilities(levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return p(k | u) p(l | i) p(r | k, l), indexed by [user u, item i, user cluster k, item cluster l].

    The level r is the one that user u gave to item i.
    """
    return np.einsum("uk,il,kuil->uikl", users, items, table[:, np.nan_to_num(levels).astype(int)])


def rmgm_log_likelihood(levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray) -> float:
    """Return the log-likelihood of one domain's rating `levels` (0, 1, 2, ...).

    `users` and `items` are the cluster memberships, and `table[k, r, l]` is p(level r | clusters k and l).
    """
    return float(np.log(_joint_probabilities(levels, users, items, table).sum(axis=(2, 3)))[~np.isnan(levels)].sum())


def rmgm_step(
    levels: np.ndarray, users: np.ndarray, items: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the E step of RMGM's EM, and return three arrays of expected numbers of ratings.

    They are indexed by (user, cluster), by (item, cluster), and by (user cluster, rating level, item cluster).
    """
    joint = _joint_probabilities(levels, users, items, table)
    posteriors = joint / joint.sum(axis=(2, 3), keepdims=True) * ~np.isnan(levels)[:, :, None, None]
    by_level = [posteriors[levels == level].sum(axis=0) for level in range(table.shape[1])]
    return posteriors.sum(axis=(1, 3)), posteriors.sum(axis=(0, 2)), np.stack(by_level, axis=1)


def principal_coordinates(source: np.ndarray, factors: int) -> np.ndarray:
    """Compute the coordinates that CST pulls its factors towards: the normalised `source`'s left singular vectors.

    No row of `source` may be empty. Each column of the result has a mean square of 1.
    """
    has = ~np.isnan(source)
    entries = np.nan_to_num(1 + (source - np.nanmean(source)) / (np.nanstd(source) or 1))
    entries /= np.sqrt(np.outer(has.sum(axis=1) + _CST_COUNT_DAMPING, has.sum(axis=0) + _CST_COUNT_DAMPING))
    return np.linalg.svd(entries)[0][:, :factors] * np.sqrt(len(source))


def cst_loss(
    target: np.ndarray,
    factors: tuple[np.ndarray, np.ndarray, np.ndarray],
    anchors: tuple[np.ndarray, np.ndarray],
    weights: tuple[float, float],
    penalty: float,
) -> float:
    """Compute CST's loss for the `factors` (U, B, V): the squared error of U B V', plus the penalties.

    B has an L2 `penalty`. U and V pay `weights` times their squared distance from `anchors`, their coordinates in the
    source domains. Both of those arguments are pairs: (users, items).
    """
    users, core, items = factors
    anchor_loss = weights[0] * np.square(users - anchors[0]).sum() + weights[1] * np.square(items - anchors[1]).sum()
    return float(np.nansum(np.square(target - users @ core @ items.T)) + anchor_loss + penalty * np.square(core).sum())


def cst_factors(
    target: np.ndarray,
    anchors: tuple[np.ndarray, np.ndarray],
    weights: tuple[float, float],
    penalty: float,
    iterations: int = 300,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (U, B, V) that minimise `cst_loss`. The columns of U and V are orthogonal, with a mean square of 1.

    Once the missing ratings are filled with predictions, each of the three has a closed form. The model takes different
    steps, so the two agree only once both have converged.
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
