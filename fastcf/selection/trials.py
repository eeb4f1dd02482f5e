"""Scoring a model on a validation split, and telling a real lead from luck."""

from __future__ import annotations

import time
from copy import copy
from typing import NamedTuple

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.noise import lead_is_clear
from fastcf.evaluation.scores import DECIDING, judge
from fastcf.evaluation.splits import split
from fastcf.models.base import Recommender
from fastcf.models.catalog import fitted
from fastcf.models.trending import has_trend
from fastcf.ratings import Ratings

# A tenth leaves the training part much like the whole. Small data needs more, for the sake of enough users.
_SHARE, _WIDE_SHARE, _SMALL = 0.1, 0.2, 200_000


class Trial(NamedTuple):
    """A model that was tried, and how it did."""

    model: Recommender  # not fitted
    score: float  # nDCG or RMSE
    merit: float  # the score, signed so that higher is better
    by_user: np.ndarray  # each scored user's part in the merit
    seconds: float
    is_untuned: bool


class Validation:
    """The latest ratings, if there are times, or else a random part. Only users with a history are scored."""

    def __init__(
        self,
        ratings: Ratings,
        sources: list[Ratings | None],
        n: int,
        exclude_seen: bool,
        seed: int,
        share: float | None = None,
    ):
        is_only_ordered = ratings.times is not None and not ratings.has_clock
        self.method = "last" if is_only_ordered else "time" if has_trend(ratings) else "random"
        share = share or (_WIDE_SHARE if len(ratings) < _SMALL else _SHARE)
        self.train, self.test = split(ratings, share, seed, method=self.method)
        self._sources, self._n, self._exclude_seen, self._seed = sources, n, exclude_seen, seed

    def confirms(self, challenger: Recommender, holder: Recommender) -> bool:
        """Whether the challenger's lead is beyond noise on other ratings, which are cut from the training part.

        The best of many trials owes some of its lead to luck, so the ratings that chose it cannot also judge it.
        """
        try:
            other = Validation(self.train, self._sources, self._n, self._exclude_seen, self._seed, _WIDE_SHARE)
            better, worse = (other.attempt(model)[0].by_user for model in (challenger, holder))
        except InputError:  # too few ratings are left to show anything
            return False
        return lead_is_clear(better, worse, self._seed)

    def attempt(self, model: Recommender, is_untuned: bool = False) -> tuple[Trial, Recommender]:
        """The trial of a model, and a copy of it that is fitted to the training part."""
        start = time.perf_counter()
        trained = fitted(copy(model), self.train, *self._sources)
        verdict = judge(trained, self.test, self._n, None, False, self._exclude_seen)
        name, sign = DECIDING[model.feedback]
        measure, known = verdict.measures[name], verdict.held.known
        if not known.any():
            raise InputError("no user has ratings on both sides of the validation split, so nothing can be tuned")
        score = measure.over(known)
        seconds = time.perf_counter() - start
        return Trial(model, score, sign * score, sign * measure.above[known], seconds, is_untuned), trained
