"""How far a score would move with other users: a seeded bootstrap, at 95%."""

from collections.abc import Mapping

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.metrics import Measure

_RESAMPLES = 1000
_MOST_DRAWN = 1 << 15  # users; more are drawn in this many groups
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


def intervals_of(measures: Mapping[str, Measure], seed: int = 0) -> dict[str, float]:
    """The 95% interval of each measure, as `ndcg_low`, `ndcg_high` and so on. All share the resamples."""
    parts = np.array([part for measure in measures.values() for part in (measure.above, measure.below)], float)
    sums = _resampled_sums(parts, seed)
    bounds: dict[str, float] = {}
    for (name, measure), above, below in zip(measures.items(), sums[::2], sums[1::2], strict=True):
        low, high = np.quantile(above / below, _TAILS) ** measure.power
        bounds |= {f"{name}_low": float(low), f"{name}_high": float(high)}
    return bounds


def _summed_in_groups(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deal the users into random, even groups. Drawing those gives a sum the same spread as drawing users does."""
    groups = rng.permutation(values.shape[1]) % _MOST_DRAWN
    return np.array([np.bincount(groups, row) for row in values])


def _resampled_sums(values: np.ndarray, seed: int) -> np.ndarray:
    """Each row's sum over users drawn with replacement: rows x resamples."""
    rng = np.random.default_rng(seed)
    if values.shape[1] > _MOST_DRAWN:
        values = _summed_in_groups(values, rng)
    users = values.shape[1]
    sums = np.empty((len(values), _RESAMPLES))
    for resample in range(_RESAMPLES):  # one at a time, so that memory follows the users
        times_drawn = np.bincount(rng.integers(users, size=users), minlength=users)
        sums[:, resample] = np.einsum("su,u->s", values, times_drawn.astype(float))
    return sums
