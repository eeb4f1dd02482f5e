"""Several models on the same splits, beside the baseline that they must beat."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.scores import evaluate
from fastcf.models.base import Recommender
from fastcf.models.catalog import BASELINES, fitted
from fastcf.ratings import Ratings

# The score that decides, and its sign: higher is better once multiplied by it.
DECIDING = {"implicit": ("ndcg", 1), "explicit": ("rmse", -1)}


class Result(NamedTuple):
    """One model's scores and its seconds to fit and test, as means over the splits."""

    model: Recommender  # as fitted to the last split
    scores: dict[str, float]
    seconds: float
    is_baseline: bool
    loses: bool  # to the baseline


def compare(
    models: Sequence[Recommender], splits: Any, n: int = 10, source: Any = None, refit: bool = True
) -> list[Result]:
    """Fit a copy of each model to each split and score it. The baseline is added if it is not among them.

    With `refit=False` the models are fitted already, and only the baseline learns from the split.
    """
    if len(feedbacks := {model.feedback for model in models}) != 1:
        raise InputError("ranking and predicting models have no score in common; give all one feedback (--feedback)")
    for model in models:
        model.check()
    feedback = feedbacks.pop()
    baseline = BASELINES[feedback](n_jobs=models[0].n_jobs)
    same = [type(model) is type(baseline) and model.get_params() == baseline.get_params() for model in models]
    entries = [replace(model) if refit else model for model in models] + ([] if any(same) else [baseline])
    runs: list[list[dict[str, float]]] = [[] for _ in entries]
    if isinstance(splits, tuple) and isinstance(splits[0], Ratings):  # one split, as `split` returns it
        splits = [splits]
    for train, test in splits:
        for model, run in zip(entries, runs, strict=True):
            start = time.perf_counter()
            if refit or model is baseline:
                fitted(model, train, source)
            run.append({**evaluate(model, test, n), "seconds": time.perf_counter() - start})
    if not runs[0]:
        raise InputError("there are no splits to compare on")
    means = [{name: float(np.mean([scores[name] for scores in run])) for name in run[0]} for run in runs]
    (name, sign), at = DECIDING[feedback], [*same, True].index(True)
    return [
        Result(model, scores, scores.pop("seconds"), place == at, sign * scores[name] < sign * means[at][name])
        for place, (model, scores) in enumerate(zip(entries, means, strict=True))
    ]
