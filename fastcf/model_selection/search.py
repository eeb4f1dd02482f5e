"""One model's settings as an Optuna study: what to try first, and what next."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fastcf.errors import InputError
from fastcf.model_selection.trials import Trial, Validation
from fastcf.models.base import Recommender
from fastcf.models.params import Span, parameters_of

_RANDOM_TRIALS = 4  # few, since the study starts with the defaults and their alternatives


class Space:
    """The arguments that a model's owner left at their defaults, within the ranges that the model declares."""

    def __init__(self, model: Recommender, fitted: Recommender, seed: int):
        """`fitted` is `model` once fitted to the training part, which tells what its defaults came to."""
        self._model = model
        ranges = fitted.ranges(fitted.fitted.ratings, fitted.settings)
        self._ranges = {name: values for name, values in ranges.items() if _is_default(model, name)}
        self.start = {name: _value(fitted, model, name, values) for name, values in self._ranges.items()}
        self._distributions = {name: _distribution(values, self.start[name]) for name, values in self._ranges.items()}
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, multivariate=True, seed=seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def alternatives(self) -> Iterator[dict[str, Any]]:
        """The start with one choice changed, for each choice."""
        for name, values in self._ranges.items():
            if isinstance(values, list):
                yield from (self.start | {name: value} for value in values if value != self.start[name])

    def suggestion(self) -> dict[str, Any]:
        """Values to try next, with few enough digits to be typed."""
        trial = self._study.ask(self._distributions)
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # `record` gives the rounded values instead
        return {name: self._rounded(name, value) for name, value in trial.params.items()}

    def record(self, values: dict[str, Any], merit: float) -> None:
        self._study.add_trial(optuna.trial.create_trial(params=values, distributions=self._distributions, value=merit))

    def model_with(self, values: dict[str, Any]) -> Recommender:
        changed = {name: value for name, value in values.items() if value != self.start[name]}
        return copy(self._model).set_params(**changed)

    def _rounded(self, name: str, value: Any) -> Any:
        span: Any = self._distributions[name]
        if isinstance(span, CategoricalDistribution):
            return value
        return min(max(type(value)(float(f"{value:.2g}")), span.low), span.high)


def _owner(model: Any, name: str) -> tuple[Any, str]:
    """The model that has the argument `name`, which may be within another, as in `model__k`."""
    outer, _, own = name.rpartition("__")
    return getattr(model, outer) if outer else model, own


def _is_default(model: Recommender, name: str) -> bool:
    owner, own = _owner(model, name)
    return bool(getattr(owner, own) == parameters_of(type(owner))[own])


def _value(fitted: Recommender, model: Recommender, name: str, values: Span | list[Any]) -> Any:
    """A span starts from the number that the default came to, and a choice from the default as it is written."""
    return getattr(*_owner(fitted.settings if isinstance(values, Span) else model, name))


def _distribution(values: Span | list[Any], start: Any) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution([start, *(value for value in values if value != start)])
    low, high = min(values.low, start), max(values.high, start)
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=low > 0)
    return FloatDistribution(low, high, log=low > 0)


# How far behind the leader's score, as a share of it, a model may be and still be worth trials.
_NEAR = {"implicit": 0.15, "explicit": 0.02}
_RUNNER_UP_EVERY = 4  # trials
_MOST_DRAWS = 10  # for each trial, before a space counts as used up


@dataclass
class _Contender:
    space: Space
    best: Trial
    tried: list[dict[str, Any]] = field(default_factory=list)

    def attempt(self, values: dict[str, Any], validation: Validation) -> Iterator[Trial]:
        """The trial of these values; or none, if they were tried before or do not suit the data."""
        if values in self.tried:
            return
        self.tried.append(values)
        try:
            trial = validation.attempt(self.space.model_with(values))[0]
        except InputError:  # such as too many factors for the memory
            return
        self.space.record(values, trial.merit)
        self.best = max(self.best, trial, key=lambda each: each.merit)
        yield trial


def search(models: Sequence[Recommender], validation: Validation, trials: int, seed: int) -> Iterator[Trial]:
    """The trials of `models` as they are, and then more, until the caller has the `trials` that it wants."""
    contenders = []
    for model in models:
        trial, trained = validation.attempt(model, is_untuned=True)
        yield trial
        if trials and (space := Space(model, trained, seed)):
            space.record(space.start, trial.merit)
            contenders.append(_Contender(space, trial, [space.start]))
    if not contenders:
        return
    for contender in _near(contenders):
        for values in contender.space.alternatives():
            yield from contender.attempt(values, validation)
    for draw in range(1, _MOST_DRAWS * trials):
        leader, *others = _near(contenders)
        contender = others[0] if others and draw % _RUNNER_UP_EVERY == 0 else leader
        yield from contender.attempt(contender.space.suggestion(), validation)


def _near(contenders: list[_Contender]) -> list[_Contender]:
    """Those that might yet win, best first."""
    ranked = sorted(contenders, key=lambda each: -each.best.merit)
    leader = ranked[0].best
    return [each for each in ranked if leader.merit - each.best.merit <= _NEAR[leader.model.feedback] * leader.score]
