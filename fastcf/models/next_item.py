"""NextItem, a sequential model that predicts a user's next item from counts of which items have followed which."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int, check_number
from fastcf.kernels.scoring.next_item import follow_counts
from fastcf.kernels.sparse.building import added, identity
from fastcf.models.base import Recommender
from fastcf.models.params import Ranges, Settings, Span, argument, refuse_unused
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.next_item import Followers, Recency

# The default `strength` and `popularity` follow from the mean number of events for each item.
_STRENGTH_PER_EVENT = 0.1
_MOST_STRENGTH = 1e6
_DENSE_POPULARITY = -0.7  # `popularity` tends to this on very dense data
_HALF_DENSE_EVENTS = 200  # and is half of it at this many events for each item
# The default `repeat` and `backward` are these times the share of events that return to an item. Both were chosen on
# the last sessions of Yoochoose's training file.
_REPEAT_PER_RETURN, _BACKWARD_PER_RETURN = 10.0, 1.5
_FEWEST_RETURNS = 0.01  # a smaller share counts as none
_OFTEN_RETURNS = 0.1  # above this share, the summary suggests listing seen items
_USUAL = {"distance_power": 1.0, "recent": 7, "decay": 0.6, "older_share": 0.2}


def _check_optional_weight(name: str, value: float) -> None:
    """Allow 0, and otherwise only a weight whose products stay above 0 in float32."""
    if check_number(name, value, most=100):
        check_number(f"{name}, unless it is 0,", value, least=1e-3, most=100)


@dataclass(eq=False, repr=False)
class NextItem(Recommender):
    """Ranks items by how often they have followed a user's latest ones. It needs times, or lists in order.

    Parameters
    ----------
    window : int, default 20
        An item follows another if it comes at most this many events later.
    distance_power : float, default 1
        Following at distance d counts d to the minus this.
    strength : float, optional
        A count C becomes the weight ln(1 + strength * C). By default it grows with the events for each item.
    popularity : float, optional
        The weight of ln(1 + an item's events) in its score. By default it is below 0, and more so on dense data.
    history : int, default 200
        How many of a user's latest events are used.
    recent : int, default 7
        How many of those are weighted by their order. The older ones all have the same weight.
    decay : float, default 0.6
        Each recent event's weight, as a share of the next newer one's.
    older_share : float, default 0.2
        The share of all the weight that goes to the older events.
    repeat : float, optional
        A weight from each item to itself, so that going back to a recent item scores well with `exclude_seen=False`.
        By default it grows with the share of the log's events that are such returns.
    backward : float, optional
        An item that came before another counts this much as if it had followed. By default it too grows with the
        returns, since people who go back and forth are comparing items, and their order then says less.
    feedback : {"implicit"}, default "implicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    uses_times = True
    defaults = {"implicit": {**_USUAL, **dict.fromkeys(["strength", "popularity", "repeat", "backward"])}}

    # The bounds keep the least term of a score above 0 in float32, since 0 means that an item was not reached.
    window: int = argument(partial(check_int, most=1000), 20)
    distance_power: float | None = argument(partial(check_number, most=2))
    strength: float | None = argument(partial(check_number, least=1e-3, most=_MOST_STRENGTH))
    popularity: float | None = argument(partial(check_number, least=-2, most=2))
    history: int = argument(partial(check_int, most=100_000), 200)
    recent: int | None = argument(partial(check_int, most=25))
    decay: float | None = argument(partial(check_number, least=0.1, most=1))
    older_share: float | None = argument(partial(check_number, least=0.001, most=0.999))
    repeat: float | None = argument(_check_optional_weight)
    backward: float | None = argument(_check_optional_weight)

    def _recent(self) -> int:
        return int(self.recent or min(_USUAL["recent"], self.history))

    def _unused(self) -> dict[str, str]:
        """Return the arguments that have no effect given the other arguments, each with the cause in words."""
        causes = {
            "distance_power": (self.window == 1, "with `window=1`"),
            "decay": (self._recent() == 1, "with one `recent` event"),
            "older_share": (self._recent() == self.history, "when all of `history` is `recent`"),
        }
        return {name: cause for name, (applies, cause) in causes.items() if applies}

    def _defaults(self) -> Mapping[str, Any]:
        return _USUAL | {"recent": self._recent()} | dict.fromkeys(self._unused())

    def _check_together(self, settings: Settings) -> None:
        if settings.recent > settings.history:
            raise InputError(f"recent is {settings.recent}, but `history` holds only {settings.history} events")
        for name, cause in self._unused().items():
            refuse_unused(name, getattr(settings, name), cause)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        spans = {
            "window": Span(3, 80),
            "distance_power": Span(0, 1.6),
            "strength": Span.around(settings.strength, 10),
            "popularity": Span(-0.8, 0.2),
            "decay": Span(0.4, 0.95),
            "older_share": Span(0.02, 0.8),
            "backward": Span(0, 1.0),
        }
        return {name: span for name, span in spans.items() if name not in self._unused()}

    def calibrate(self, ratings: Ratings, settings: Settings) -> Settings:
        if (share := _return_share(ratings)) < _OFTEN_RETURNS:
            return settings
        return settings.noting(
            f"In {share:.0%} of the events, a user goes back to an item. To predict that, give `exclude_seen=False`."
        )

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        timeline, size = ratings.timeline, len(ratings.items)
        events = np.bincount(timeline.items, minlength=size)
        chosen = _from_data(len(timeline.items) / np.count_nonzero(events), _return_share(ratings), settings)

        by_distance = np.arange(1.0, settings.window + 1) ** -(settings.distance_power or 0)
        counts = follow_counts(timeline.items, timeline.ages, size, by_distance, settings.n_jobs)
        if chosen["backward"]:
            counts = added(counts, counts.with_data(chosen["backward"] * counts.data).transpose(settings.n_jobs))
        weights = counts.with_data(np.log1p(chosen["strength"] * counts.data))
        if chosen["repeat"]:
            weights = added(weights, identity(size).with_data(np.full(size, chosen["repeat"])))

        offsets = chosen["popularity"] * np.log1p(events)
        offsets -= min(offsets.min(), 0)  # this keeps the order, and puts every scored item above the popular fill
        reason = "rarity" if chosen["popularity"] < 0 else "popularity"
        recency = Recency(settings.history, settings.recent, settings.decay or 1.0, settings.older_share or 0.0)
        return Followers(ratings.items, weights, offsets, reason, recency, chosen)


def _return_share(ratings: Ratings) -> float:
    """Return the share of the events in which a user goes back to an item that they had already."""
    share = 1 - ratings.likes.nnz / len(ratings.timeline.items)
    return share if share >= _FEWEST_RETURNS else 0.0


def _from_data(events_per_item: float, return_share: float, settings: Settings) -> dict[str, float]:
    """Choose the settings whose defaults depend on the data, keeping any that the caller gave."""
    usual = {
        "repeat": _REPEAT_PER_RETURN * return_share,
        "backward": min(_BACKWARD_PER_RETURN * return_share, 1.0),
        "strength": min(_STRENGTH_PER_EVENT * events_per_item, _MOST_STRENGTH),
        "popularity": _DENSE_POPULARITY * events_per_item / (events_per_item + _HALF_DENSE_EVENTS),
    }
    return {
        name: float(value if (given := getattr(settings, name)) is None else given) for name, value in usual.items()
    }
