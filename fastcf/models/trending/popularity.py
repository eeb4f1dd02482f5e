"""Weights that decay with time: how popular each item is now, and how recent each of a user's likes is."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np

from fastcf.data import clock
from fastcf.data.ratings import Ratings
from fastcf.data.timeline import Timeline
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.queries import NOTHING
from fastcf.models.scorers.trend import Heat

# These were chosen on the cuts at 50% to 70% of the logs in benchmarks/trend.py.
_HALF_SHARE = 0.02  # by default an event's weight halves with each such share of the log that is newer
_MOMENTUM_PRIOR = 10.0  # events that hold an item's momentum near 1
_RECENCY_POWER = 0.35
_REPEAT_WEIGHT = 28.0  # of one fresh purchase, times the share of events that are repeats
_REPEAT_HALF_SHARE = 0.7

_MOST_HALVINGS = 60  # so that an old item keeps a weight, and its place among other old ones


@dataclass(frozen=True, eq=False)
class CountsOf:
    """The trend in some ratings. Each part is counted on first use, since updating and saving a model need none."""

    ratings: Ratings
    half_life: str | timedelta | None

    @cached_property
    def heat(self) -> Heat:
        return item_heat(self.ratings, self.half_life)

    @cached_property
    def recency(self) -> CSR:
        return recency_weights(self.ratings.timeline, self.ratings.liked)

    @cached_property
    def bonuses(self) -> CSR:
        return repeat_bonuses(self.ratings.timeline, self.ratings.liked)


def item_heat(ratings: Ratings, half_life: str | timedelta | None, skipped: float = 0.0) -> Heat:
    """Return each item's popularity at the end of the log, where an event counts less the older it is.

    With `skipped=0.1`, the latest tenth of the events is ignored, which gives the popularity at that earlier time.
    """
    timeline, size = ratings.timeline, len(ratings.items)
    counted = timeline.share_newer >= skipped if skipped else slice(None)
    items = timeline.items[counted]
    if half_life is None:
        newer = timeline.share_newer[counted]
        halvings = (newer - newer.min()) / (_HALF_SHARE * (1 - newer.min()))
    else:
        seconds = timeline.times[counted]
        halvings = np.maximum(clock.now_of(seconds) - seconds, 0) / clock.check_duration("half_life", half_life)
    heat = np.bincount(items, np.exp2(-np.minimum(halvings, _MOST_HALVINGS), dtype=np.float32), size)
    counts = np.bincount(items, minlength=size)
    return Heat(heat, momentum=(heat * counts.sum() / heat.sum() + _MOMENTUM_PRIOR) / (counts + _MOMENTUM_PRIOR))


def recency_weights(timeline: Timeline, likes: CSR) -> CSR:
    """Return `likes` times a weight: 1 for a user's newest like, and less the more events they have had since."""
    by_age = np.arange(1, np.diff(timeline.indptr).max() + 1) ** -_RECENCY_POWER
    weights = np.zeros(likes.nnz)
    weights[timeline.entries] = by_age[timeline.ages]  # of repeats, the last is kept
    return likes.with_data(weights * likes.data)


def repeat_bonuses(timeline: Timeline, likes: CSR) -> CSR:
    """Return a score bonus for each like, which is larger if the user bought the item often and lately.

    If nobody in the log has an item twice, there are no bonuses.
    """
    repeat_share = 1 - likes.nnz / len(timeline.items)
    if repeat_share <= 0:
        return NOTHING
    purchases = np.bincount(timeline.entries, np.exp2(-timeline.share_newer / _REPEAT_HALF_SHARE), likes.nnz)
    return likes.with_data(_REPEAT_WEIGHT * repeat_share * np.sqrt(purchases))
