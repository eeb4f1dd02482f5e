"""Several models on the same splits, beside the baseline that they must beat."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int
from fastcf.evaluation.bootstrap import intervals_of, lead_is_clear
from fastcf.evaluation.evaluate import DECIDING, as_list_table, cutoffs, judge
from fastcf.evaluation.user_scores import Verdict, pooled
from fastcf.models.base import Recommender
from fastcf.models.registry import BASELINES, fitted
from fastcf.models.trending.model import Trending

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.types import ListsLike, RatingsLike


class Result(NamedTuple):
    """One model's scores and its seconds to fit and test, as means over the splits."""

    model: Any  # a Recommender, as fitted to the last split; or the lists that were given
    scores: dict[str, float]
    seconds: float
    is_baseline: bool
    loses: bool  # to the baseline
    deciding: str = "ndcg"  # the score that `loses` and `is_best` go by
    is_best: bool = False
    within_noise: bool | None = None  # with `intervals`: whether another is best, but not clearly better than this
    verdicts: Sequence[Verdict] = ()  # one for each split

    def per_user(self) -> pd.DataFrame:
        """The table of `evaluate_users`. With several splits, a column `fold` counts them from 1."""
        import pandas as pd

        frames = [verdict.per_user() for verdict in self.verdicts]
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
    exclude_seen: bool = True,
    rank: bool = False,
    intervals: bool = False,
    random_state: int = 0,
) -> list[Result]:
    """Fit a copy of each model to each split and score it. The baseline comes last, unless it is among them.

    That is `Bias` or `Popular`; or `Trending`, where the test follows the training in time.

    Parameters
    ----------
    models : list of Recommender, Ranking, DataFrame or path
        Models of one feedback, unless they are ranked. Lists, as in `evaluate`, need one split, and rank them all.
    splits : (train, test), or an iterable of them
        As `split` and `kfold` give them.
    n : int or list of int, default 10
        The length of each list. Of several, the first decides which is best.
    source : Ratings, DataFrame or SciPy matrix, optional
        The second domain, for the models that take one.
    refit : bool, default True
        If false, the models are fitted already, and only the baseline learns from the split.
    item_source : Ratings, DataFrame or SciPy matrix, optional
        Other users' ratings of the same items, for `CST`.
    exclude_seen : bool, default True
        As in `evaluate`.
    rank : bool, default False
        Score explicit models by their lists too.
    intervals : bool, default False
        Add 95% intervals to the scores, and set each result's `within_noise` by a bootstrap paired over users.
    random_state : int, default 0
        The seed of the bootstrap.
    """
    suffix, seed = next(iter(cutoffs(n))), check_int("random_state", random_state, 0)
    own = [model for model in models if isinstance(model, Recommender)]
    has_lists = len(own) < len(models)
    rank = rank or has_lists
    if len(feedbacks := {"implicit" if rank else model.feedback for model in own} or {"implicit"}) != 1:
        raise InputError("ranking and predicting models have no score in common; give all one `feedback`, or `rank`")
    if not models:
        raise InputError("there are no `models` to compare")
    for model in own:
        model.check()
    feedback = feedbacks.pop()
    entries = [_entry(model, refit) for model in models]
    first = next(rest := iter(_each_split(splits)), None)
    if first is None:
        raise InputError("there are no splits to compare on")
    if has_lists and next(rest, None) is not None:
        raise InputError("lists were made from one training set, so compare them on one split")
    usual = Trending if feedback == "implicit" and is_by_time(*first) else BASELINES[feedback]
    added = usual(n_jobs=own[0].n_jobs if own else -1)
    baseline = next((at for at, entry in enumerate(entries) if _is_same(entry, added)), len(entries))
    if baseline == len(entries):
        entries.append(added)

    runs: list[list[Verdict]] = [[] for _ in entries]
    seconds = np.zeros(len(entries))
    for train, test in chain([first], rest):
        for at, entry in enumerate(entries):
            start = time.perf_counter()
            if isinstance(entry, Recommender) and (refit or entry is added):
                fitted(entry, train, source, item_source)
            runs[at].append(judge(entry, test, n, train, rank, exclude_seen))
            seconds[at] += time.perf_counter() - start

    means = [_mean_scores(run) for run in runs]
    name, sign = DECIDING[feedback]
    name += suffix if feedback == "implicit" else ""
    merits = [sign * scores[name] for scores in means]
    best = merits.index(max(merits))
    results = [
        Result(
            entry if isinstance(entry, Recommender) else models[at],
            means[at],
            float(seconds[at]) / len(runs[at]),
            is_baseline=at == baseline,
            loses=merits[at] < merits[baseline],
            deciding=name,
            is_best=at == best,
            verdicts=runs[at],
        )
        for at, entry in enumerate(entries)
    ]
    return _with_noise(results, best, sign, seed) if intervals else results


def _entry(model: Recommender | ListsLike, refit: bool) -> Recommender | ListsLike:
    if isinstance(model, Recommender):
        return copy(model) if refit else model
    return as_list_table(model)  # a bad file is refused before any model is fitted


def _mean_scores(verdicts: Sequence[Verdict]) -> dict[str, float]:
    each = [verdict.scores() for verdict in verdicts]
    return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


def _with_noise(results: list[Result], best: int, sign: int, seed: int) -> list[Result]:
    measures = [pooled(result.verdicts) for result in results]
    # All share the deciding score's denominators, so its numerators alone say which leads.
    merits = [sign * each[results[0].deciding].above for each in measures]
    if len({len(each) for each in merits}) > 1:
        raise InputError("`intervals` pair the tested users, so fit every model to the same ratings")
    return [
        result._replace(
            scores=result.scores | intervals_of(measures[at], seed),
            within_noise=at != best and not lead_is_clear(merits[best], merits[at], seed),
        )
        for at, result in enumerate(results)
    ]


def is_by_time(train: RatingsLike, test: RatingsLike) -> bool:
    """Whether all of `test` comes after all of `train`."""
    if not (isinstance(train, Ratings) and isinstance(test, Ratings) and train.has_clock and test.has_clock):
        return False
    if train.times is None or test.times is None or not (len(train) and len(test)):
        return False
    return bool(train.times.max() <= test.times.min() and train.times.min() < test.times.max())


def _is_same(model: Any, other: Recommender) -> bool:
    return type(model) is type(other) and model.get_params() == other.get_params()


def _each_split(splits: Iterable) -> Iterable[tuple[RatingsLike, RatingsLike]]:
    is_one_split = isinstance(splits, tuple) and isinstance(splits[0], Ratings)
    return [splits] if is_one_split else splits  # type: ignore[list-item]
