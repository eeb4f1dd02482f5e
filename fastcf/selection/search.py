"""The order of a search: every model untuned, then the near ones' alternatives, then the best two's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastcf.errors import InputError
from fastcf.models.base import Recommender
from fastcf.selection.space import Space
from fastcf.selection.trials import Trial, Validation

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
