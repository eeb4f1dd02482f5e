"""What is popular now: alone, or as a way to bring any ranking model up to date."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from fastcf.data import clock
from fastcf.data.timeline import Timeline
from fastcf.errors import InputError
from fastcf.io.archive import Archive
from fastcf.kernels.sparse.csr import CSR, frozen
from fastcf.models.arguments import Settings, argument
from fastcf.models.base import Recommender
from fastcf.models.changes import Change
from fastcf.models.queries import NOTHING
from fastcf.models.ranges import Ranges
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Constant
from fastcf.models.scorers.trend import WithTrend
from fastcf.models.transfer.domains import matched
from fastcf.ratings import Ratings, as_ratings
from fastcf.runtime import blocks

if TYPE_CHECKING:
    from fastcf.types import RatingsLike

_HALF_SHARE = 0.02  # by default an event's weight halves with each such share of the log that is newer
_TREND_WEIGHT = 1.5  # of the hottest item, where the model's best has 1
_MOMENTUM_PRIOR = 10.0  # events that hold an item's momentum near 1
_RECENCY_POWER = 0.35
_REPEAT_WEIGHT = 28.0  # of one fresh purchase, times the share of events that are repeats
_REPEAT_HALF_SHARE = 0.7
_MOST_HALVINGS = 60  # so that an old item keeps a weight, and its place among other old ones
_HALF_LIVES = (1, 3, 10, 30, 100, 365)  # days, for `tune` to try
_KNOTS = 8192  # times that stand for the whole log
_SEARCHED = 1 << 18  # events that one thread places among those at a time


def _check_model(name: str, model: Any) -> None:
    if model is None:
        return
    if not isinstance(model, Recommender) or isinstance(model, Trending) or model.feedback != "implicit":
        raise InputError(f"the trend's {name} must be a ranking model without a trend, not {model!r}")
    model.check()


def _check_half_life(name: str, value: Any) -> None:
    if value is not None:
        clock.check_duration(name, value)


@dataclass(eq=False, repr=False)
class Trending(Recommender):
    """Ranks items by their recent popularity, or blends that into another model's scores.

    Parameters
    ----------
    model : Recommender, optional
        A ranking model. Its scores then follow each item's momentum and the user's latest items, and with
        `exclude_seen=False`, what a customer buys often and lately comes first. It is not changed by fitting.
    half_life : str or timedelta, optional
        The age at which an event counts half, such as "14d". By default that is once 2% of the log is newer.
    feedback : {"implicit"}, default "implicit"
    n_jobs : int, default -1
        The threads to use, for `model` too; -1 is every core.
    """

    uses_times = True

    model: Recommender | None = argument(_check_model)
    half_life: str | timedelta | None = argument(_check_half_life)

    @property
    def sources_needed(self) -> tuple[str, ...]:
        return getattr(self.model, "sources_needed", ())

    def fit(self, ratings: RatingsLike, source: RatingsLike | None = None) -> Self:
        """Learn from `ratings`, which need times, and return the model.

        Parameters
        ----------
        ratings : Ratings or DataFrame
        source : Ratings, DataFrame or SciPy matrix, optional
            The second domain, if `model` takes one.
        """
        if not self.sources_needed:
            if source is not None:
                raise InputError("this model cannot learn from a `source`")
            return self._fit(as_ratings(ratings), {})
        target, other = matched(ratings, source)
        return self._fit(target, {"source": other})

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        days = np.ptp(clock.in_seconds(ratings.timeline.times)) / 86_400
        ranges = {"half_life": [f"{life}d" for life in _HALF_LIVES if days / 100 < life < days / 3]}
        if not self.model:
            return ranges
        own = self.model.ranges(ratings, settings.model._resolve())
        return ranges | {f"model__{name}": values for name, values in own.items()}

    def build(self, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        return _scorer(ratings, settings, sources, lambda model: model.build)

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        return _scorer(
            ratings, settings, sources, lambda model: partial(model.revise, cast(WithTrend, old).inner, change)
        )

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        return _scorer(ratings, settings, sources, lambda model: partial(model.restore, stored))


def has_trend(ratings: Ratings) -> bool:
    """Whether some events are later than others, on a clock that all users share."""
    return ratings.has_clock and ratings.times is not None and bool(ratings.times.min() < ratings.times.max())


def _scorer(
    ratings: Ratings,
    settings: Settings,
    sources: Mapping[str, Ratings],
    maker: Callable[[Recommender], Callable[..., Scorer]],
) -> Scorer:
    """`maker(model)` gives the inner scorer, from the arguments of `build`."""
    timeline, likes, size = ratings.timeline, ratings.likes, len(ratings.items)
    if not ratings.has_clock:
        raise InputError("a trend needs common times, and lists give only each user's order")
    newer = _share_newer(timeline.times, settings.n_jobs)
    if settings.half_life is None:
        halvings = newer / _HALF_SHARE
    else:
        seconds = clock.in_seconds(timeline.times)
        halvings = (seconds.max() - seconds) / clock.check_duration("half_life", settings.half_life)
    heat = np.bincount(timeline.items, np.exp2(-np.minimum(halvings, _MOST_HALVINGS), dtype=np.float32), size)
    if settings.model is None:
        return Constant(heat, "trending")

    model = copy(settings.model)
    inner_settings = model._resolve().replaced(n_jobs=settings.n_jobs)
    inner = maker(model)(ratings, inner_settings, **sources)
    counts = np.bincount(timeline.items, minlength=size)
    return WithTrend(
        inner,
        Constant(_TREND_WEIGHT * heat / heat.max(), "trending"),
        momentum=(heat * counts.sum() / heat.sum() + _MOMENTUM_PRIOR) / (counts + _MOMENTUM_PRIOR),
        recency=_recency(timeline, likes),
        bonuses=_repeat_bonuses(timeline, likes, newer),
        listable=frozen(np.where(counts > 0, 1, np.nan), np.float64),
        settings_chosen={"model": model.with_settings(inner_settings.replaced(**inner.chosen()))},
    )


def _share_newer(times: np.ndarray, n_jobs: int) -> np.ndarray:
    """For each event, the share of the log that is newer, to within 1 in `_KNOTS`."""
    knots = np.sort(times)[:: -(len(times) // _KNOTS + 1)][::-1]
    passed = np.empty(len(times), np.float32)

    def search(span: slice) -> None:
        passed[span] = np.searchsorted(knots, times[span], "right")

    blocks.run(search, blocks.every(len(times), _SEARCHED), n_jobs)
    return 1 - passed / len(knots)


def _recency(timeline: Timeline, likes: CSR) -> CSR:
    """A like's weight falls with the number of its user's events since its latest."""
    by_age = np.arange(1, np.diff(timeline.indptr).max() + 1) ** -_RECENCY_POWER
    weights = np.zeros(likes.nnz)
    weights[timeline.entries] = by_age[timeline.ages]  # of repeats, the last is kept
    return likes.with_data(weights)


def _repeat_bonuses(timeline: Timeline, likes: CSR, newer: np.ndarray) -> CSR:
    """What each like earns for being bought often and lately: nothing, in data where no one repeats."""
    repeat_share = 1 - likes.nnz / len(timeline.items)
    if repeat_share <= 0:
        return NOTHING
    purchases = np.bincount(timeline.entries, np.exp2(-newer / _REPEAT_HALF_SHARE), likes.nnz)
    return likes.with_data(_REPEAT_WEIGHT * repeat_share * np.sqrt(purchases))
