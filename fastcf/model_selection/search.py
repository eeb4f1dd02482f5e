"""The search strategy of `tune`: which model and settings to try next.

Settings are proposed by Optuna's TPE sampler (Bergstra, Bardenet, Bengio and Kégl, 2011, "Algorithms for
Hyper-Parameter Optimization"), with one study for each model.
"""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fastcf.errors import InputError
from fastcf.model_selection.validation import Trial, Validation
from fastcf.models.base import Recommender
from fastcf.models.params import Span, parameters_of

_RANDOM_TRIALS = 4  # before TPE takes over; few, because a study starts with the defaults and their alternatives
# A model gets more trials only while it trails the leader by at most this share of the leader's score.
_MAX_GAP = {"implicit": 0.15, "explicit": 0.02}
_RUNNER_UP_EVERY = 4  # the second-best model gets one suggestion in this many
_MAX_SUGGESTIONS_PER_TRIAL = 10  # ends the search when the suggestions only repeat earlier ones


def search(models: Sequence[Recommender], validation: Validation, trials: int, seed: int) -> Iterator[Trial]:
    """Yield trials in three stages. The caller stops reading when it has enough of them.

    First each model is tried untuned. Then each promising model is tried with one categorical setting changed at a
    time. Then Optuna suggests settings, mostly for the leading model.
    """
    searches = []
    for model in models:
        trial, trained = validation.run_trial(model, is_untuned=True)
        yield trial
        if trials and (space := SearchSpace(model, trained, seed)):
            space.record(space.start, trial.objective)
            searches.append(_ModelSearch(space, best=trial, tried=[space.start]))
    if not searches:
        return
    for current in _promising(searches):
        for values in current.space.alternatives():
            yield from current.try_values(values, validation)
    for draw in range(1, _MAX_SUGGESTIONS_PER_TRIAL * trials):
        leader, *others = _promising(searches)
        current = others[0] if others and draw % _RUNNER_UP_EVERY == 0 else leader
        yield from current.try_values(current.space.suggestion(), validation)


def _promising(searches: list[_ModelSearch]) -> list[_ModelSearch]:
    """Select the models still worth tuning: those whose best score is near the best of all. The best comes first."""
    ranked = sorted(searches, key=lambda each: -each.best.objective)
    leader = ranked[0].best
    max_gap = _MAX_GAP[leader.model.feedback] * leader.score
    return [each for each in ranked if leader.objective - each.best.objective <= max_gap]


@dataclass
class _ModelSearch:
    """The state of the search over one model's settings."""

    space: SearchSpace
    best: Trial
    tried: list[dict[str, Any]]

    def try_values(self, values: dict[str, Any], validation: Validation) -> Iterator[Trial]:
        """Run and yield the trial of these values. Yield nothing if they were tried before or do not suit the data."""
        if values in self.tried:
            return
        self.tried.append(values)
        try:
            trial, _ = validation.run_trial(self.space.model_with(values))
        except InputError:  # such as too many factors for the memory
            return
        self.space.record(values, trial.objective)
        self.best = max(self.best, trial, key=lambda each: each.objective)
        yield trial


class SearchSpace:
    """The tunable settings of one model, and the Optuna study over them.

    A setting is tuned if the model declares a range for it and the user left it at its default.
    """

    def __init__(self, model: Recommender, fitted: Recommender, seed: int):
        """`fitted` is `model` after fitting to the training set. It supplies the defaults that depend on the data."""
        self._model = model
        ranges = fitted.ranges(fitted.fitted.ratings, fitted.settings)
        self._ranges = {name: values for name, values in ranges.items() if _is_default(model, name)}
        self.start = {name: _starting_value(fitted, model, name, values) for name, values in self._ranges.items()}
        self._distributions = {name: _distribution(values, self.start[name]) for name, values in self._ranges.items()}
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, multivariate=True, seed=seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def __bool__(self) -> bool:
        """Return whether there is anything to tune."""
        return bool(self._ranges)

    def alternatives(self) -> Iterator[dict[str, Any]]:
        """Yield the starting values with one categorical setting changed, once for each of its other choices."""
        for name, values in self._ranges.items():
            if isinstance(values, list):
                yield from (self.start | {name: value} for value in values if value != self.start[name])

    def suggestion(self) -> dict[str, Any]:
        """Return the values that Optuna suggests next, rounded so that they are easy to type."""
        trial = self._study.ask(self._distributions)
        # Discard Optuna's own trial, because `record` will add one with the rounded values that were really used.
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return {name: self._rounded(name, value) for name, value in trial.params.items()}

    def record(self, values: dict[str, Any], objective: float) -> None:
        """Tell the study how well `values` did. A higher `objective` is better."""
        self._study.add_trial(
            optuna.trial.create_trial(params=values, distributions=self._distributions, value=objective)
        )

    def model_with(self, values: dict[str, Any]) -> Recommender:
        """Return a copy of the model with `values`. A value equal to its starting value is left as the default."""
        changed = {name: value for name, value in values.items() if value != self.start[name]}
        return copy(self._model).set_params(**changed)

    def _rounded(self, name: str, value: Any) -> Any:
        """Round a number to two significant digits, within its range. A categorical value is returned as it is."""
        span: Any = self._distributions[name]
        if isinstance(span, CategoricalDistribution):
            return value
        return min(max(type(value)(float(f"{value:.2g}")), span.low), span.high)


def _owner(model: Any, name: str) -> tuple[Any, str]:
    """Return the model that has the argument `name`, and the argument's own name: "model__k" is `model.model`'s "k"."""
    outer, _, own = name.rpartition("__")
    return getattr(model, outer) if outer else model, own


def _is_default(model: Recommender, name: str) -> bool:
    owner, own = _owner(model, name)
    return bool(getattr(owner, own) == parameters_of(type(owner))[own])


def _starting_value(fitted: Recommender, model: Recommender, name: str, values: Span | list[Any]) -> Any:
    """Return the value that the search starts from for the setting `name`.

    A numeric range starts from the number that fitting chose. A list of choices starts from the argument as it was
    written, which may be None.
    """
    return getattr(*_owner(fitted.settings if isinstance(values, Span) else model, name))


def _distribution(values: Span | list[Any], start: Any) -> BaseDistribution:
    """Return the Optuna distribution for a range or a list of choices, widened to include `start`."""
    if isinstance(values, list):
        return CategoricalDistribution([start, *(value for value in values if value != start)])
    low, high = min(values.low, start), max(values.high, start)
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=low > 0)
    return FloatDistribution(low, high, log=low > 0)
