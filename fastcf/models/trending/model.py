"""`Trending`: recommending what is popular now, either alone or by adjusting another ranking model's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from fastcf.data import clock
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_number
from fastcf.io.archive import Archive
from fastcf.models.base import Recommender
from fastcf.models.params import Ranges, Settings, argument, refuse_unused
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Constant
from fastcf.models.scorers.trend import WithTrend
from fastcf.models.trending.popularity import CountsOf, item_heat
from fastcf.models.trending.strength import choose_strength
from fastcf.models.update import Change

_HALF_LIVES = (1, 3, 10, 30, 100, 365)  # days, for `tune` to try
_MOST_STRENGTH = 5


def _check_model(name: str, model: Any) -> None:
    if model is None:
        return
    if not isinstance(model, Recommender) or isinstance(model, Trending) or model.feedback != "implicit":
        raise InputError(f"the trend's {name} must be a ranking model without a trend, not {model!r}")
    model.check()


def _check_half_life(name: str, value: Any) -> None:
    if value is not None:
        clock.check_duration(name, value)


def _check_strength(name: str, value: Any) -> None:
    if value is not None:
        check_number(name, value, most=_MOST_STRENGTH)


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
    strength : float, optional
        How far the trend moves `model`'s lists. 0 gives the plain model. Up to 1, scores are multiplied by each item's
        momentum, to this power. Beyond 1, they are also multiplied by its popularity now, to the power of the rest.
        By default it is chosen on the log's latest events: the weakest that is nearly the best.
    boost : float, default 0
        Add this much to the score of the item that is most popular now, and less to the others. The model's best item
        scores about 1, so a boost near 1 puts the same few items in nearly every list.
    feedback : {"implicit"}, default "implicit"
    n_jobs : int, default -1
        The threads to use, for `model` too; -1 is every core.
    """

    uses_times = True

    model: Recommender | None = argument(_check_model)
    half_life: str | timedelta | None = argument(_check_half_life)
    strength: float | None = argument(_check_strength)
    boost: float = argument(partial(check_number, most=1000), 0.0)

    @property
    def sources_needed(self) -> tuple[str, ...]:
        return getattr(self.model, "sources_needed", ())

    @property
    def uses_features(self) -> bool:
        return getattr(self.model, "uses_features", False)

    def _check_together(self, settings: Settings) -> None:
        if settings.model is None:
            refuse_unused("strength", settings.strength, "without a model to apply the trend to")
        if settings.boost and not settings.strength:
            raise InputError("boost needs a model, and a strength above 0, such as 1")

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        days = (clock.now_of(ratings.timeline.times) - ratings.timeline.times.min()) / timedelta(days=1).total_seconds()
        ranges = {"half_life": [f"{life}d" for life in _HALF_LIVES if days / 100 < life < days / 3]}
        if not self.model:
            return ranges
        own = self.model.ranges(ratings, settings.model.resolve_settings())
        return ranges | {f"model__{name}": values for name, values in own.items()}

    def _learn(self, ratings: Ratings, settings: Settings) -> tuple[Settings, Scorer]:
        ratings.require_clock()
        if settings.model is None:
            return settings, self.build(ratings, settings)
        model = settings.model
        inner_settings, inner = model._learn(ratings, _inner_settings(settings))
        settings = settings.replaced(model=model.with_settings(inner_settings)).noting(*inner_settings.notes)
        at_strength = _trend_around(inner, ratings, settings)
        if settings.strength is None:
            draft = partial(model.build, settings=model.draft(inner_settings))
            strength, why = choose_strength(ratings, draft, at_strength, settings.half_life, settings.n_jobs)
            settings = settings.replaced(strength=strength).noting(why)
        return settings, at_strength(settings.strength)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        return _scorer(ratings, settings, lambda inner: settings.model.build(ratings, inner))

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        plain = old.inner if isinstance(old, WithTrend) else old
        return _scorer(ratings, settings, lambda inner: settings.model.revise(plain, change, ratings, inner))

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        ratings.require_clock()
        if settings.model is not None and settings.strength is None:
            raise InputError("its trend has no strength")
        return _scorer(ratings, settings, lambda inner: settings.model.restore(stored, ratings, inner))

    def _refit_settings(self, settings: Settings, scorer: Scorer) -> Settings:
        if self.model is None or settings.model is None:
            return settings
        inner = self.model._refit_settings(_inner_settings(settings), scorer)
        return settings.replaced(model=settings.model.with_settings(inner))

    def _with_chosen_settings(self, settings: Settings, scorer: Scorer) -> Settings:
        if settings.model is None:
            return settings
        inner = _inner_settings(settings).replaced(**scorer.chosen())
        return settings.replaced(model=settings.model.with_settings(inner))


def _inner_settings(settings: Settings) -> Settings:
    return settings.model.resolve_settings().replaced(n_jobs=settings.n_jobs)


def _scorer(ratings: Ratings, settings: Settings, make_inner: Callable[[Settings], Scorer]) -> Scorer:
    """Return the scorer of a `Trending`. If it wraps a model, `make_inner` makes that model's scorer."""
    if settings.model is None:
        return Constant(item_heat(ratings, settings.half_life).likes, "trending")
    return _trend_around(make_inner(_inner_settings(settings)), ratings, settings)(settings.strength)


def _trend_around(inner: Scorer, ratings: Ratings, settings: Settings) -> Callable[[float], Scorer]:
    """Return a function that wraps the scorer `inner` to favour items that are popular now, at a given strength."""
    counts = CountsOf(ratings, settings.half_life)
    return lambda strength: WithTrend(inner, strength, settings.boost, counts) if strength else inner
