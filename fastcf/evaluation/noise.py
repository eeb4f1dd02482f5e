"""How far a score would move with other users: a seeded bootstrap, at 95%."""

import numpy as np

from fastcf.errors import InputError

_RESAMPLES = 1000
_TAILS = (0.025, 0.975)


def lead_is_clear(better: np.ndarray, worse: np.ndarray, seed: int = 0) -> bool:
    """Whether the 95% interval of the mean of `better - worse` lies above 0.

    Both have a value for each of the same users, and higher is better. For RMSE, give minus each user's summed
    squared error: both sides share their rows, so that sum and the RMSE always agree on which leads.
    """
    better, worse = np.asarray(better, float), np.asarray(worse, float)
    if better.ndim != 1 or better.shape != worse.shape:
        raise InputError("`better` and `worse` must have one value for each of the same users")
    lead = better - worse
    if len(lead) < 2 or lead.sum() <= 0:  # one user's resamples are all alike, and show nothing
        return False
    return bool(np.quantile(_resampled_sums(lead[None], seed), _TAILS[0]) > 0)


def ratio_intervals(numerators: np.ndarray, denominators: np.ndarray, seed: int = 0) -> np.ndarray:
    """The (low, high) of each row's sum over the other's. Both are scores x users, and all rows share the resamples."""
    above, below = np.split(_resampled_sums(np.vstack([numerators, denominators]), seed), 2)
    return np.quantile(above / below, _TAILS, axis=1).T


def _resampled_sums(values: np.ndarray, seed: int) -> np.ndarray:
    """Each row's sum over users drawn with replacement: rows x resamples."""
    rng, users = np.random.default_rng(seed), values.shape[1]
    sums = np.empty((len(values), _RESAMPLES))
    for resample in range(_RESAMPLES):  # one at a time, so that memory follows the users
        times_drawn = np.bincount(rng.integers(users, size=users), minlength=users)
        sums[:, resample] = np.einsum("su,u->s", values, times_drawn.astype(float))
    return sums
