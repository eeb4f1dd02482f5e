"""Validation: choosing the split that suits the data, scoring trials on it, and telling a real lead from luck."""

import time
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_choice
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.evaluation.evaluate import MAIN_METRIC, run_evaluation
from fastcf.evaluation.splits import split
from fastcf.models.base import Recommender
from fastcf.models.registry import fit_with_sources

_TEST_SHARE = 0.1  # leaves the training set much like the whole data
_LARGE_TEST_SHARE = 0.2  # for small data, which needs a larger share to test enough users
_SMALL_DATA_RATINGS = 200_000
_ENOUGH_USERS = 100  # a split must test this many known users, or half of those with two ratings if that is fewer
_MIN_SHARE_ON_KNOWN_ITEMS = 0.1  # of the test ratings in a split by time
_MIN_SHARE_OF_STEPS = 0.01  # see `_has_own_order`
_MIN_USERS_FOR_VETO = 10  # a split by time with fewer known users cannot overrule the chosen split

HELD_OUT = {
    "kfold": "each of several random parts of the ratings in turn",
    "users": "some items of users who were kept out of training",
    "time": "the latest ratings",
    "last": "each user's last items",
    "random": "a random part of the ratings",
    "items": "all the ratings of some items",
    "sessions": "the latest sessions",
}


class ChosenSplit(NamedTuple):
    """The result of `choose_split`. As a string, it is a sentence that says what was held out and why."""

    method: str
    train: Ratings
    test: Ratings
    users: int  # the number of tested users who have a training rating, and a test item that occurs in training
    why: str = ""  # why the split is not by time, if the data has times
    time_split: ChosenSplit | None = None  # the split by time, if it was passed over for having too few users
    is_given: bool = False  # whether the caller chose the method

    def __str__(self) -> str:
        because = f", since {self.why}" if self.why else ""
        return f'Held out {HELD_OUT[self.method]} (`split="{self.method}"`){because}.'


def choose_split(ratings: Ratings, seed: int, share: float | None = None, method: str | None = None) -> ChosenSplit:
    """Return the split by `method`, or by default the most realistic one that tests enough known users.

    The first choice is a split by time, the second is each user's last items, and the third is a random split.
    `share` is the part to hold out. By default it depends on the size of the data.
    """
    share = share or (_LARGE_TEST_SHARE if len(ratings) < _SMALL_DATA_RATINGS else _TEST_SHARE)
    if method is not None:
        if check_choice("split", method, ("time", "last", "random", "items", "sessions")) == "items":
            require_features(ratings)
        train, test = split(ratings, share, seed, method=method)
        return ChosenSplit(method, train, test, int(np.count_nonzero(test.matrix.row_counts)), is_given=True)
    testable_users = int(np.count_nonzero(ratings.matrix.row_counts >= 2))
    enough = max(min(_ENOUGH_USERS, testable_users // 2), 1)
    has_order = ratings.times is not None and _has_own_order(ratings)
    why = ""
    time_split = None
    if ratings.has_common_times and ratings.timeline.is_bulk_import:
        why, has_order = "the times look like those of an import", False
    elif ratings.has_common_times:
        by_time = _try_split(ratings, "time", share, seed)
        if by_time is None:
            why = "too many ratings share the latest time to cut there"
        elif _share_on_known_items(by_time) < _MIN_SHARE_ON_KNOWN_ITEMS:
            why, has_order = "the latest ratings are nearly all of items that are new", False
        elif by_time.users < enough:
            why = f"the latest ratings have too few known users to judge by ({by_time.users:,})"
            time_split = by_time
        else:
            return by_time
    if has_order and (by_order := _try_split(ratings, "last", share, seed)) and by_order.users >= enough:
        return by_order._replace(why=why, time_split=time_split)
    if (at_random := _try_split(ratings, "random", share, seed)) is None:
        raise InputError("there are too few ratings to hold some out")
    return at_random._replace(why=why, time_split=time_split)


def require_features(ratings: Ratings) -> None:
    """Refuse to test new items if nothing is known about them."""
    if ratings.item_table is None or not ratings.item_table.has_features:
        raise InputError('`split="items"` tests items that have no ratings, so it needs their features; give `items`')


def _try_split(ratings: Ratings, method: str, share: float, seed: int) -> ChosenSplit | None:
    """Split `ratings` by `method`, and count the users who have training ratings and a test item seen in training.

    Return None if the split cannot be made, as when one side would be empty.
    """
    try:
        train, test = split(ratings, share, seed, method=method)
    except InputError:
        return None
    can_be_hit = test.matrix.select((train.matrix.column_counts > 0)[test.matrix.indices])
    users = np.count_nonzero((can_be_hit.row_counts > 0) & (train.matrix.row_counts > 0))
    return ChosenSplit(method, train, test, int(users))


def _share_on_known_items(chosen: ChosenSplit) -> float:
    """Return the share of the test ratings whose item also occurs in training."""
    is_known = chosen.train.matrix.column_counts > 0
    return float(np.count_nonzero(is_known[chosen.test.matrix.indices]) / max(len(chosen.test), 1))


def _has_own_order(ratings: Ratings) -> bool:
    """Return whether the times give each user's items an order that differs from the order of the item ids.

    In a sorted export, the times only follow the ids. So, going through each user's items by id, some of the steps
    must go forward in time and some must go backward.
    """
    assert ratings.times is not None
    steps = np.diff(ratings.times)[np.diff(ratings.matrix.entry_rows()) == 0]
    return bool(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > _MIN_SHARE_OF_STEPS * len(steps))


class Trial(NamedTuple):
    """One model with one choice of settings, and its score on the validation split."""

    model: Recommender  # not fitted
    score: float  # nDCG or RMSE
    objective: float  # the score, with a sign that makes higher better
    by_user: np.ndarray  # each scored user's contribution to the objective
    seconds: float
    is_untuned: bool


@dataclass(frozen=True)
class Validation:
    """Scores models on a validation split. Only users who have training ratings are scored."""

    split: ChosenSplit
    sources: list[Ratings | None]  # `source` and `item_source`, for the transfer models
    n: int
    exclude_seen: bool
    seed: int

    def run_trial(self, model: Recommender, is_untuned: bool = False) -> tuple[Trial, Recommender]:
        """Fit a copy of `model` to the training set and score it. Return the trial and the fitted copy."""
        start = time.perf_counter()
        trained = fit_with_sources(copy(model), self.split.train, *self.sources)
        evaluation = run_evaluation(trained, self.split.test, self.n, exclude_seen=self.exclude_seen)
        metric, sign = MAIN_METRIC[model.feedback]
        measure, known = evaluation.measures[metric], evaluation.holdout.known
        if not known.any():
            raise InputError("no user has ratings on both sides of the validation split, so nothing can be tuned")
        score = measure.over(known)
        trial = Trial(
            model=model,
            score=score,
            objective=sign * score,
            by_user=sign * measure.numerators[known],
            seconds=time.perf_counter() - start,
            is_untuned=is_untuned,
        )
        return trial, trained

    def prefers(self, challenger: Trial, current: Trial) -> bool:
        """Return whether `challenger` should replace the `current` winner.

        The best of many trials owes some of its lead to luck, so it is checked on a second split, which is cut from
        the training set. It wins if it is significantly better on either split, and not worse on the other.
        """
        if challenger.objective <= current.objective or self._loses_on_time_split(challenger, current):
            return False
        leads_on_first = lead_is_clear(challenger.by_user, current.by_user, self.seed)
        try:
            method = self.split.method if self.split.is_given else None
            second = choose_split(self.split.train, self.seed, _LARGE_TEST_SHARE, method)
            new, old = self._by_user(second, challenger), self._by_user(second, current)
        except InputError:  # too few ratings are left for a second split
            return leads_on_first
        return lead_is_clear(new, old, self.seed) or (leads_on_first and new.sum() >= old.sum())

    def _loses_on_time_split(self, challenger: Trial, current: Trial) -> bool:
        """Return whether `challenger` is significantly worse on the split by time that `choose_split` passed over.

        That split has too few users to rank the models. But it is the closest to real use, and can show a large loss.
        """
        by_time = self.split.time_split
        if by_time is None or by_time.users < _MIN_USERS_FOR_VETO:
            return False
        return lead_is_clear(self._by_user(by_time, current), self._by_user(by_time, challenger), self.seed)

    def _by_user(self, split: ChosenSplit, trial: Trial) -> np.ndarray:
        """Fit and score the model of `trial` on another `split`, and return a score for each user. Higher is better."""
        repeated, _ = replace(self, split=split).run_trial(trial.model)
        return repeated.by_user
