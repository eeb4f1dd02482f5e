"""Choosing the strength of a trend, by testing it on the log's own latest events.

A strong trend puts the same few items in every list, and on some logs it does harm. So a quick version of the model is
fitted to the earlier events, and asked at each strength to predict the events that came next.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.data.summary import counted
from fastcf.evaluation.metrics import find_hits, hit_measures
from fastcf.kernels.jit import frozen
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import runs
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.queries import NOTHING, Queries, as_allowed
from fastcf.models.scorers.trend import Heat, WithTrend
from fastcf.models.trending.popularity import item_heat, recency_weights

STRENGTHS = (0.0, 0.5, 1.0, 1.25, 1.5, 1.75, 2.0)
_LIST_LENGTH = 10

# These were chosen on the cuts at 40% to 70% of five logs, which end before those that benchmarks/trend.py reports.
_WINDOW = 0.05  # the share of the events that one trial predicts
_MOST_WINDOWS = 8
_ENOUGH_USERS = 500  # earlier windows are tried too, until this many users have been tested
_TOLERANCE = 0.02  # a strength whose score is within this share of the best is nearly the best
_CLEAR_LEAD = 1.64  # standard errors, which is one-sided 95%

_FEWEST_USERS, _FEWEST_ITEMS = 20, 5  # fewer can show nothing
# In a log of short sessions, the only users on both sides of a cut are the few who were there at that moment.
_FEWEST_RETURNING_SHARE, _MANY_RETURNING = 0.05, 100
_MOST_ALIKE = 0.7  # no strength above 1 may put one item in a greater share of the lists
# A draft is fitted to a sample of the users that has at least this many events, and this many for each item.
_SAMPLED_EVENTS, _SAMPLED_PER_ITEM = 150_000, 40

BuildDraft = Callable[[Ratings], Scorer]


def choose_strength(
    ratings: Ratings,
    build: BuildDraft,
    final: Callable[[float], Scorer],
    half_life: str | timedelta | None,
    n_jobs: int,
) -> tuple[float, str]:
    """Choose how strongly to favour the items that are popular now, by testing strengths on the latest events.

    Return the weakest strength that scores nearly as well as the best, and a sentence that explains the choice. It is 0
    if there is no clear gain, and a strength above 1 is lowered if it makes users' lists too alike. `build` fits a
    quick version of the model to some ratings. `final` returns the finished model at a given strength.
    """
    if ratings.timeline.is_bulk_import:
        return 0.0, _no_trend("the times lie so close together that they look like those of an import")
    trials: list[_Trial] = []
    for window in range(_MOST_WINDOWS):
        if trial := _Trial.of(ratings, window, build, half_life):
            trials.append(trial)
        if sum(len(trial.tested) for trial in trials) >= _ENOUGH_USERS:
            break
    tested = len({user for trial in trials for user in trial.tested.tolist()})
    if tested < _FEWEST_USERS:
        return 0.0, _no_trend("too few of the latest events are by known users, for known items, to try one on")

    by_user = np.hstack([trial.scores(n_jobs) for trial in trials])  # a row for each strength
    means = by_user.mean(axis=1)
    lead = by_user[means.argmax()] - by_user[0]
    place = int(np.argmax(means >= (1 - _TOLERANCE) * means.max()))
    if place == 0 or lead.mean() <= _CLEAR_LEAD * lead.std() / np.sqrt(len(lead)):
        return 0.0, _no_trend(f"it did not clearly help to predict the latest events of {counted(tested, 'user')}")

    while STRENGTHS[place] > 1 and _commonest_share(final(STRENGTHS[place]), ratings, n_jobs) > _MOST_ALIKE:
        place -= 1
    return STRENGTHS[place], (
        f"Chose to follow the trend (`strength={STRENGTHS[place]:g}`). On the latest events of "
        f"{counted(tested, 'user')}, that scored nDCG {means[place]:.3f}, against {means[0]:.3f} with no trend."
    )


def _no_trend(why: str) -> str:
    return f"Chose to follow no trend (`strength=0`), since {why}."


def _commonest_share(scorer: Scorer, ratings: Ratings, n_jobs: int) -> float:
    """Return the share of lists that hold the most often listed item, over a sample of the users."""
    users = np.random.default_rng(0).permutation(np.flatnonzero(ratings.likes.row_counts))[:_ENOUGH_USERS]
    lists = _lists(scorer, ratings, users, n_jobs)
    return float(np.bincount(lists[lists >= 0]).max(initial=0) / len(users))


def _lists(scorer: Scorer, ratings: Ratings, users: np.ndarray, n_jobs: int) -> np.ndarray:
    listable = as_allowed(scorer.can_list(ratings.likes.column_counts))
    queries = Queries(ratings, frozen(users, np.uint32), True, listable, ratings.seen, n_jobs)
    return scorer.top(queries, min(_LIST_LENGTH, len(listable)))[0]


class _Trial(NamedTuple):
    """One test of the strengths: a model fitted to the events before a window of time, and the likes in that window."""

    train: Ratings
    draft: Scorer
    heat: Heat
    recency: CSR
    bonuses: CSR
    tested: np.ndarray  # the users
    later: CSR  # a row for each of them

    @classmethod
    def of(cls, ratings: Ratings, window: int, build: BuildDraft, half_life: str | timedelta | None) -> _Trial | None:
        """Prepare the test of one window, where 0 is the latest. Return None if it has too few users or items."""
        timeline, skipped = ratings.timeline, (window + 1) * _WINDOW
        is_earlier = timeline.share_newer >= skipped
        in_window = np.flatnonzero(~is_earlier & (timeline.share_newer >= window * _WINDOW))
        users = np.searchsorted(timeline.indptr, in_window, side="right") - 1
        comes_back = is_earlier[timeline.indptr[users]]  # their first event is before the window
        later = pattern(users[comes_back], timeline.items[in_window[comes_back]], ratings.shape)
        needed = min(_FEWEST_RETURNING_SHARE * len(np.unique(users)), _MANY_RETURNING)
        if np.count_nonzero(later.row_counts) <= needed:
            return None

        rng = np.random.default_rng(window)
        returning = rng.permutation(np.flatnonzero(later.row_counts))[:_ENOUGH_USERS]
        train = _sample_before(ratings, timeline.times[is_earlier].max(), returning, rng)
        is_new_to_user = train.seen.find(later.entry_rows(), later.indices) < 0
        later = later.select(is_new_to_user & (train.likes.column_counts > 0)[later.indices])
        tested = np.sort(returning[(later.row_counts[returning] > 0) & (train.likes.row_counts[returning] > 0)])
        if np.count_nonzero(later.column_counts) < _FEWEST_ITEMS or not len(tested):
            return None
        heat, recency = item_heat(ratings, half_life, skipped), recency_weights(train.timeline, train.liked)
        return cls(train, build(train), heat, recency, NOTHING, tested, later.take(tested))

    def scores(self, n_jobs: int) -> np.ndarray:
        """Return each tested user's nDCG, with a row for each of `STRENGTHS`."""
        items, scores = np.arange(len(self.train.items)), []
        for strength in STRENGTHS:
            scorer = WithTrend(self.draft, strength, 0.0, self) if strength else self.draft
            hits = find_hits(_lists(scorer, self.train, self.tested, n_jobs), self.later, items)
            scores.append(hit_measures(hits, self.later.row_counts, _LIST_LENGTH)["ndcg"].numerators)
        return np.array(scores)


def _sample_before(ratings: Ratings, moment: float, needed: np.ndarray, rng: np.random.Generator) -> Ratings:
    """Return the events up to `moment` of the `needed` users, and of enough other users to learn from."""
    log = ratings.events().over(ratings.users, ratings.items)
    assert log.times is not None
    lengths = log.events.row_counts
    others = rng.permutation(np.delete(np.arange(len(lengths)), needed))
    wanted = max(_SAMPLED_EVENTS, _SAMPLED_PER_ITEM * len(ratings.items)) - lengths[needed].sum()
    users = np.sort(np.append(needed, others[: np.searchsorted(np.cumsum(lengths[others]), wanted)]))
    events = runs(log.events.indptr[users], lengths[users])[1]
    earlier = log.at(events[log.times[events] <= moment])
    return Ratings.from_log(earlier, ratings.summary, ratings.schema).with_side_data_of(ratings)
