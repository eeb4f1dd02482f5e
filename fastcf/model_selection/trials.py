"""Scoring a model on a validation split, and telling a real lead from luck."""

from __future__ import annotations

import time
from copy import copy
from typing import NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.evaluation.evaluate import DECIDING, judge
from fastcf.model_selection.validation_split import WIDE_SHARE, ChosenSplit, choose_split
from fastcf.models.base import Recommender
from fastcf.models.registry import fitted

_FEWEST_FOR_VETO = 10  # users


class Trial(NamedTuple):
    """A model that was tried, and how it did."""

    model: Recommender  # not fitted
    score: float  # nDCG or RMSE
    merit: float  # the score, signed so that higher is better
    by_user: np.ndarray  # each scored user's part in the merit
    seconds: float
    is_untuned: bool


class Validation:
    """Scores models on the split that suits the ratings. Only users with a history are scored."""

    def __init__(self, split: ChosenSplit, sources: list[Ratings | None], n: int, exclude_seen: bool, seed: int):
        self.split, self._sources, self._n, self._exclude_seen, self._seed = split, sources, n, exclude_seen, seed

    def prefers(self, challenger: Trial, holder: Trial) -> bool:
        """Whether the challenger should take the holder's place.

        The best of many trials owes some of its lead to luck, so it is checked on a second split, cut from the
        training part. It wins if its lead is beyond noise on either split, and it is not behind on the other.
        """
        if challenger.merit <= holder.merit or self._loses_on_latest(challenger, holder):
            return False
        is_clear = lead_is_clear(challenger.by_user, holder.by_user, self._seed)
        try:
            better, worse = self._merits_on(choose_split(self.split.train, self._seed, WIDE_SHARE), challenger, holder)
        except InputError:  # too few ratings are left for a second split
            return is_clear
        return lead_is_clear(better, worse, self._seed) or (is_clear and better.sum() >= worse.sum())

    def _loses_on_latest(self, challenger: Trial, holder: Trial) -> bool:
        """Lists are for the future. A split by time that has too few users to rank models can still show a rout."""
        latest = self.split.latest
        if latest is None or latest.users < _FEWEST_FOR_VETO:
            return False
        return lead_is_clear(*self._merits_on(latest, holder, challenger), seed=self._seed)

    def _merits_on(self, split: ChosenSplit, one: Trial, other: Trial) -> tuple[np.ndarray, np.ndarray]:
        validation = Validation(split, self._sources, self._n, self._exclude_seen, self._seed)
        return validation.attempt(one.model)[0].by_user, validation.attempt(other.model)[0].by_user

    def attempt(self, model: Recommender, is_untuned: bool = False) -> tuple[Trial, Recommender]:
        """The trial of a model, and a copy of it that is fitted to the training part."""
        start = time.perf_counter()
        trained = fitted(copy(model), self.split.train, *self._sources)
        verdict = judge(trained, self.split.test, self._n, None, False, self._exclude_seen)
        name, sign = DECIDING[model.feedback]
        measure, known = verdict.measures[name], verdict.held.known
        if not known.any():
            raise InputError("no user has ratings on both sides of the validation split, so nothing can be tuned")
        score = measure.over(known)
        seconds = time.perf_counter() - start
        return Trial(model, score, sign * score, sign * measure.above[known], seconds, is_untuned), trained
