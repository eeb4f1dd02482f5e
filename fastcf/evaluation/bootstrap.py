"""95% confidence intervals and paired significance tests, by a seeded bootstrap over the users.

The method is the percentile bootstrap (Efron and Tibshirani, 1993, "An Introduction to the Bootstrap").
"""

from collections.abc import Mapping

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.metrics import Measure
from fastcf.runtime import blocks

_RESAMPLES = 1000
_MAX_DRAWS = 1 << 15  # more users than this are resampled in this many groups, which limits the time
_LOW_QUANTILE = 0.025
_HIGH_QUANTILE = 0.975


def lead_is_clear(better: np.ndarray, worse: np.ndarray, seed: int = 0) -> bool:
    """Return whether `better` beats `worse` significantly: the 95% interval of the mean difference lies above 0.

    Both arrays have one score for each of the same users, and higher is better. For RMSE, pass minus each user's sum
    of squared errors. Both sides are tested on the same rows, so those sums rank them as RMSE does.
    """
    better, worse = np.asarray(better, float), np.asarray(worse, float)
    if better.ndim != 1 or better.shape != worse.shape:
        raise InputError("`better` and `worse` must have one value for each of the same users")
    lead = better - worse
    if len(lead) < 2 or lead.sum() <= 0:  # every resample of one user is the same, so it proves nothing
        return False
    return bool(np.quantile(_resampled_sums(lead[None], seed), _LOW_QUANTILE) > 0)


def intervals_of(measures: Mapping[str, Measure], seed: int = 0) -> dict[str, float]:
    """Return each measure's 95% interval, as `ndcg_low`, `ndcg_high` and so on. All use the same resamples."""
    parts = np.array(
        [part for measure in measures.values() for part in (measure.numerators, measure.denominators)], float
    )
    sums = _resampled_sums(parts, seed)
    bounds: dict[str, float] = {}
    for (name, measure), numerators, denominators in zip(measures.items(), sums[::2], sums[1::2], strict=True):
        low, high = np.quantile(numerators / denominators, (_LOW_QUANTILE, _HIGH_QUANTILE)) ** measure.power
        bounds |= {f"{name}_low": float(low), f"{name}_high": float(high)}
    return bounds


def _resampled_sums(values: np.ndarray, seed: int) -> np.ndarray:
    """Draw users with replacement, and return the sum of each row of `values` over the drawn users.

    `values` has shape (rows, users), and the result has shape (rows, resamples).
    """
    rng = np.random.default_rng(seed)
    if values.shape[1] > _MAX_DRAWS:
        # Drawing random groups of equal size gives a sum the same variance as drawing single users does.
        groups = rng.permutation(values.shape[1]) % _MAX_DRAWS
        values = np.array([np.bincount(groups, row) for row in values])
    users = values.shape[1]
    sums = np.empty((len(values), _RESAMPLES))
    for (part,) in blocks.every(_RESAMPLES, _MAX_DRAWS // users):  # a few at a time, to bound the memory
        count = sums[:, part].shape[1]
        cells = rng.integers(users, size=(count, users)) + users * np.arange(count)[:, None]
        times_drawn = np.bincount(cells.ravel(), minlength=cells.size).reshape(count, users)
        sums[:, part] = np.einsum("su,ru->sr", values, times_drawn.astype(float))
    return sums
