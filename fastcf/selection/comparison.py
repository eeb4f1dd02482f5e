"""Several models on the same splits, beside the baseline that they must beat."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.scores import DECIDING, evaluate
from fastcf.models.base import Recommender
from fastcf.models.catalog import BASELINES, fitted
from fastcf.models.trending import Trending
from fastcf.ratings import Ratings

if TYPE_CHECKING:
    from fastcf.types import RatingsLike


class Result(NamedTuple):
    """One model's scores and its seconds to fit and test, as means over the splits."""

    model: Recommender  # as fitted to the last split
    scores: dict[str, float]
    seconds: float
    is_baseline: bool
    loses: bool  # to the baseline


def compare(
    models: Sequence[Recommender],
    splits: Iterable[tuple[RatingsLike, RatingsLike]] | tuple[Ratings, Ratings],
    n: int = 10,
    source: RatingsLike | None = None,
    refit: bool = True,
    *,
    exclude_seen: bool = True,
) -> list[Result]:
    """Fit a copy of each model to each split and score it. The baseline comes last, unless it is among them.

    That is `Bias` or `Popular`; or `Trending`, where the test follows the training in time.

    Parameters
    ----------
    models : list of Recommender
        All of one feedback.
    splits : (train, test), or an iterable of them
        As `split` and `kfold` give them.
    n : int, default 10
        The length of each list.
    source : Ratings, DataFrame or SciPy matrix, optional
        The second domain, for the models that take one.
    refit : bool, default True
        If false, the models are fitted already, and only the baseline learns from the split.
    exclude_seen : bool, default True
        As in `evaluate`.
    """
    if len(feedbacks := {model.feedback for model in models}) != 1:
        raise InputError("ranking and predicting models have no score in common; give all one `feedback`")
    for model in models:
        model.check()
    feedback = feedbacks.pop()
    entries = [copy(model) if refit else model for model in models]
    first = next(rest := iter(_each_split(splits)), None)
    if first is None:
        raise InputError("there are no splits to compare on")
    usual = Trending if feedback == "implicit" and is_by_time(*first) else BASELINES[feedback]
    added = usual(n_jobs=models[0].n_jobs)
    baseline = next((model for model in entries if _is_same(model, added)), added)
    if baseline is added:
        entries.append(added)

    runs: list[list[dict[str, float]]] = [[] for _ in entries]
    for train, test in chain([first], rest):
        for model, run in zip(entries, runs, strict=True):
            start = time.perf_counter()
            if refit or model is added:
                fitted(model, train, source)
            run.append({**evaluate(model, test, n, exclude_seen=exclude_seen), "seconds": time.perf_counter() - start})

    means = [{name: float(np.mean([scores[name] for scores in run])) for name in run[0]} for run in runs]
    name, sign = DECIDING[feedback]
    to_beat = sign * means[entries.index(baseline)][name]
    return [
        Result(model, scores, scores.pop("seconds"), model is baseline, sign * scores[name] < to_beat)
        for model, scores in zip(entries, means, strict=True)
    ]


def is_by_time(train: RatingsLike, test: RatingsLike) -> bool:
    """Whether all of `test` comes after all of `train`."""
    if not (isinstance(train, Ratings) and isinstance(test, Ratings) and train.has_clock and test.has_clock):
        return False
    if train.times is None or test.times is None or not (len(train) and len(test)):
        return False
    return bool(train.times.max() <= test.times.min() and train.times.min() < test.times.max())


def _is_same(model: Recommender, other: Recommender) -> bool:
    return type(model) is type(other) and model.get_params() == other.get_params()


def _each_split(splits: Iterable) -> Iterable[tuple[RatingsLike, RatingsLike]]:
    is_one_split = isinstance(splits, tuple) and isinstance(splits[0], Ratings)
    return [splits] if is_one_split else splits  # type: ignore[list-item]
