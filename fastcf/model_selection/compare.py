"""Comparing several models on the same splits, with each other and with a baseline."""

import time
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int
from fastcf.evaluation.bootstrap import intervals_of, lead_is_clear
from fastcf.evaluation.evaluate import MAIN_METRIC, as_list_table, cutoffs, run_evaluation
from fastcf.evaluation.metrics import Evaluation, pool_by_user
from fastcf.io.items import with_items
from fastcf.io.reading import as_ratings
from fastcf.models.base import Recommender
from fastcf.models.registry import BASELINES, fit_with_sources
from fastcf.models.trending.model import Trending
from fastcf.types import ItemsLike, ListsLike, RatingsLike


class Result(NamedTuple):
    """The outcome of a comparison for one model. Its scores and seconds are means over the splits."""

    model: Any  # a Recommender, fitted to the last split; or the lists that were given
    scores: dict[str, float]
    seconds: float  # to fit and to test
    is_baseline: bool
    loses: bool  # whether it scores worse than the baseline
    deciding: str = "ndcg"  # the metric that `loses` and `is_best` are based on
    is_best: bool = False
    within_noise: bool | None = None  # with `intervals`: whether it trails the best model, but not significantly
    evaluations: Sequence[Evaluation] = ()  # one for each split

    def per_user(self) -> pd.DataFrame:
        """Return the table of `evaluate_users`. With several splits, a column `fold` numbers them from 1."""
        frames = [evaluation.per_user() for evaluation in self.evaluations]
        if len(frames) == 1:
            return frames[0]
        return pd.concat([frame.assign(fold=fold) for fold, frame in enumerate(frames, 1)], ignore_index=True)


def compare(
    models: Sequence[Recommender | ListsLike],
    splits: Iterable[tuple[RatingsLike, RatingsLike]] | tuple[Ratings, Ratings],
    n: int | Sequence[int] = 10,
    source: RatingsLike | None = None,
    refit: bool = True,
    *,
    item_source: RatingsLike | None = None,
    items: ItemsLike | None = None,
    exclude_seen: bool = True,
    rank: bool = False,
    variety: bool = False,
    intervals: bool = False,
    random_state: int = 0,
    **rules: Any,
) -> list[Result]:
    """Fit a copy of each model to each split, score it, and return a result for each model.

    A baseline is added at the end, unless it is already among the models. The baseline is `Bias` for predictions and
    `Popular` for lists, or `Trending` for lists if the test set is later in time than the training set.

    Parameters
    ----------
    models : list of Recommender, Ranking, DataFrame or path
        The models must all have the same feedback, unless `rank` is true. Ready-made lists, in any form that
        `evaluate` takes, need a single split, and they turn `rank` on.
    splits : (train, test), or an iterable of them
        The result of `split` or `kfold`.
    n : int or list of int, default 10
        The length of each list. With several lengths, the first decides which model is best.
    source : Ratings, DataFrame or SciPy matrix, optional
        The second domain, for the models that take one.
    refit : bool, default True
        If false, the models are fitted already, and only the baseline learns from the split.
    item_source : Ratings, DataFrame or SciPy matrix, optional
        Other users' ratings of the same items, for `CST`.
    items : path, DataFrame or ItemTable, optional
        An item table for every model. By default they have that of the training ratings, if any.
    exclude_seen : bool, default True
        If false, lists may hold items that the user has already, and those can be hits.
    rank : bool, default False
        Score explicit models by their lists too.
    variety : bool, default False
        Add the score `variety`, as in `evaluate`.
    intervals : bool, default False
        Add 95% intervals to the scores, and set each result's `within_noise` by a bootstrap paired over users.
    random_state : int, default 0
        The seed of the bootstrap.
    **rules
        `sessions`, `where`, `max_per`, `diversity` and `new_items`, as in `evaluate`. They apply to every model, and to
        the baseline.
    """
    first_suffix = next(iter(cutoffs(n)))
    seed = check_int("random_state", random_state, 0)
    recommenders = [model for model in models if isinstance(model, Recommender)]
    has_lists = len(recommenders) < len(models)
    rank = rank or has_lists
    feedback = "implicit" if rank else _shared_feedback(recommenders)
    if not models:
        raise InputError("there are no `models` to compare")
    for model in recommenders:
        model.check()
    entries = [_prepared(model, refit) for model in models]

    remaining_splits = iter(_as_splits(splits))
    first_split = next(remaining_splits, None)
    if first_split is None:
        raise InputError("there are no splits to compare on")
    if has_lists and next(remaining_splits, None) is not None:
        raise InputError("lists were made from one training set, so compare them on one split")

    baseline_class = Trending if feedback == "implicit" and is_by_time(*first_split) else BASELINES[feedback]
    baseline = baseline_class(n_jobs=recommenders[0].n_jobs if recommenders else -1)
    baseline_index = next((index for index, entry in enumerate(entries) if _is_same(entry, baseline)), len(entries))
    if baseline_index == len(entries):
        entries.append(baseline)

    runs: list[list[Evaluation]] = [[] for _ in entries]
    seconds = np.zeros(len(entries))
    for train, test in chain([first_split], remaining_splits):
        train = with_items(as_ratings(train), items, None)
        for index, entry in enumerate(entries):
            start = time.perf_counter()
            if isinstance(entry, Recommender) and (refit or entry is baseline):
                fit_with_sources(entry, train, source, item_source)
            own_rules = rules if isinstance(entry, Recommender) else {"sessions": rules.get("sessions", False)}
            runs[index].append(
                run_evaluation(entry, test, n, train=train, rank=rank, exclude_seen=exclude_seen, **own_rules)
            )
            seconds[index] += time.perf_counter() - start

    means = [_mean_scores(run, variety) for run in runs]
    metric, sign = MAIN_METRIC[feedback]
    if feedback == "implicit":
        metric += first_suffix
    objectives = [sign * scores[metric] for scores in means]  # higher is better
    best = objectives.index(max(objectives))
    results = [
        Result(
            model=entry if isinstance(entry, Recommender) else models[index],
            scores=means[index],
            seconds=float(seconds[index]) / len(runs[index]),
            is_baseline=index == baseline_index,
            loses=objectives[index] < objectives[baseline_index],
            deciding=metric,
            is_best=index == best,
            evaluations=runs[index],
        )
        for index, entry in enumerate(entries)
    ]
    return _with_intervals(results, best, sign, seed) if intervals else results


def _shared_feedback(models: Sequence[Recommender]) -> str:
    """Return the feedback that all the `models` have, and refuse a mixture of implicit and explicit."""
    feedbacks = {model.feedback for model in models} or {"implicit"}
    if len(feedbacks) > 1:
        raise InputError("ranking and predicting models have no score in common; give all one `feedback`, or `rank`")
    return feedbacks.pop()


def _prepared(model: Recommender | ListsLike, refit: bool) -> Recommender | ListsLike:
    """Prepare one entry of a comparison: copy a model if it will be refitted, or read ready-made lists into a table."""
    if isinstance(model, Recommender):
        return copy(model) if refit else model
    return as_list_table(model)  # a bad file is refused before any model is fitted


def _mean_scores(evaluations: Sequence[Evaluation], variety: bool) -> dict[str, float]:
    each = [evaluation.scores(variety) for evaluation in evaluations]
    return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


def _with_intervals(results: list[Result], best: int, sign: int, seed: int) -> list[Result]:
    """Add 95% intervals to each result, and test whether the result at index `best` is significantly better."""
    measures = [pool_by_user(result.evaluations) for result in results]
    # Every model has the same denominators for the deciding metric, so the numerators alone show which is ahead.
    objectives = [sign * each[results[0].deciding].numerators for each in measures]
    if len({len(each) for each in objectives}) > 1:
        raise InputError("`intervals` pair the tested users, so fit every model to the same ratings")
    return [
        result._replace(
            scores=result.scores | intervals_of(measures[index], seed),
            within_noise=index != best and not lead_is_clear(objectives[best], objectives[index], seed),
        )
        for index, result in enumerate(results)
    ]


def is_by_time(train: RatingsLike, test: RatingsLike) -> bool:
    """Return whether both sets have times, and all of `test` comes after all of `train`."""
    if not (isinstance(train, Ratings) and isinstance(test, Ratings) and train.has_clock and test.has_clock):
        return False
    if train.times is None or test.times is None or not (len(train) and len(test)):
        return False
    return bool(train.times.max() <= test.times.min() and train.times.min() < test.times.max())


def _is_same(model: Any, other: Recommender) -> bool:
    """Return whether two models have the same class and the same arguments."""
    return type(model) is type(other) and model.get_params() == other.get_params()


def _as_splits(splits: Iterable) -> Iterable[tuple[RatingsLike, RatingsLike]]:
    """Wrap a single (train, test) pair in a list. An iterable of pairs is returned as it is."""
    is_one_split = isinstance(splits, tuple) and isinstance(splits[0], Ratings)
    return [splits] if is_one_split else splits  # type: ignore[list-item]
