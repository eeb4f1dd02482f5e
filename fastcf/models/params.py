"""A model's parameters: declaring and checking them as scikit-learn expects, and the ranges that `tune` searches."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import Field, field, fields, is_dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.runtime import blocks

type Check = Callable[[str, Any], object]  # takes an argument's name and value, and raises if it is unfit

check_flag = partial(check_choice, options=(False, True))
check_iterations = partial(check_int, most=10_000)
check_penalty = partial(check_number, most=1e12)


def check_seed(name: str, value: Any) -> None:
    if value is not None:
        check_int(name, value, least=0)


def argument(check: Check, default: Any = None) -> Any:
    """Declare a parameter of a model, as a dataclass field. `fit` runs `check` on its value."""
    return field(default=default, metadata={"check": check})


class Settings:
    """The parameters that a model was fitted with, as read-only attributes. Defaults are filled in.

    A parameter that does not apply, such as `alpha` with explicit feedback, is None.
    """

    def __init__(self, model: str, values: Mapping[str, Any], notes: tuple[str, ...] = ()):
        vars(self).update(values, _model=model, _notes=notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that say how some of the settings were chosen."""
        return self._notes

    def get_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_model", "_notes")}

    def replaced(self, **values: Any) -> Settings:
        return Settings(self._model, self.get_params() | values, self._notes)

    def noting(self, *notes: str) -> Settings:
        """Return a copy with these sentences added to `notes`."""
        return Settings(self._model, self.get_params(), (*self._notes, *notes))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"there is no setting {name!r}; a model declares each in its __init__, or as a @dataclass field"
        )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("settings are read-only; use the model's set_params, and fit again")

    def __repr__(self) -> str:
        return _as_call(self._model, {name: value for name, value in self.get_params().items() if value is not None})


class HasArguments:
    """Gives a model scikit-learn's `get_params` and `set_params`.

    The parameters are the arguments of `__init__`, which are stored unchanged in attributes of the same names.
    """

    # For each feedback that the model supports, the arguments that may be left at None, and what they then become.
    # An argument that is listed only under another feedback does not apply.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"implicit": {}}
    feedback: str = "implicit"
    n_jobs: int = -1

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments by name. With `deep`, those of a wrapped model are included, such as `model__k`."""
        params = {name: getattr(self, name) for name in parameters_of(type(self))}
        for name, inner in list(params.items()):
            if deep and isinstance(inner, HasArguments):
                params |= {f"{name}__{key}": value for key, value in inner.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change arguments. They take effect at the next `fit`, except `n_jobs`, which takes effect at once."""
        for name in params:
            check_choice(f"{type(self).__name__} argument", name, [*parameters_of(type(self)), *self.get_params()])
        for name, value in sorted(params.items(), key=lambda param: "__" in param[0]):
            own, _, inner = name.partition("__")
            setattr(self, own, copy(getattr(self, own)).set_params(**{inner: value}) if inner else value)
        return self

    def with_settings(self, settings: Settings) -> Self:
        """Return a new, unfitted model of the same class, whose arguments are `settings`."""
        return type(self)(**{name: getattr(settings, name) for name in parameters_of(type(self))})

    def check(self) -> None:
        """Raise now if `fit` would refuse an argument."""
        self.resolve_settings()

    def __repr__(self) -> str:
        usual = parameters_of(type(self))
        changed = {
            name: value for name, value in self.get_params(deep=False).items() if repr(value) != repr(usual[name])
        }
        return _as_call(type(self).__name__, changed)

    @classmethod
    def unused_with(cls, feedback: str) -> set[str]:
        """Return the names of the arguments that have no effect under this `feedback`."""
        return cls._optional() - set(cls.defaults.get(feedback, cls._optional()))

    @classmethod
    def _optional(cls) -> set[str]:
        return {name for table in cls.defaults.values() for name in table}

    def resolve_settings(self) -> Settings:
        """Check the arguments, and return them as `Settings` with the defaults filled in."""
        kind = type(self)
        check_choice(f"{kind.__name__} feedback", self.feedback, self.defaults)
        blocks.thread_count(self.n_jobs)
        inherited = {each.name: getattr(self, each.name) for each in _fields_of(kind)}  # a subclass may fix some
        given = inherited | self.get_params(deep=False)
        given = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        for name, check in _checks_of(kind).items():
            if given[name] is not None or name not in self._optional():
                check(name, given[name])
        for name in self.unused_with(self.feedback):
            refuse_unused(name, given.get(name), f'with `feedback="{self.feedback}"`')
        if given.get("random_state", 0) is None:  # a fresh seed, which the settings then record
            given["random_state"] = int(np.random.default_rng().integers(2**31))
        filled = {name: value for name, value in self._defaults().items() if given.get(name) is None}
        settings = Settings(kind.__name__, given | filled)
        self._check_together(settings)
        return settings

    def _defaults(self) -> Mapping[str, Any]:
        """Override this where a default depends on another argument."""
        return self.defaults[self.feedback]

    def _check_together(self, settings: Settings) -> None:
        """Override this to refuse arguments that are each valid but contradict one another."""


def refuse_unused(name: str, value: Any, when: str) -> None:
    """Raise if an argument was given although it would be ignored. `when` says why, as in "with `window=1`"."""
    if value is not None:
        raise InputError(f"{name} has no effect {when}; leave it out")


def parameters_of(kind: type) -> dict[str, Any]:
    """Return a class's arguments with their defaults. If it takes `**options`, its parent's are included."""
    found: dict[str, Any] = {}
    for owner in (owner for owner in kind.__mro__[:-1] if "__init__" in vars(owner)):
        _, *declared = inspect.signature(vars(owner)["__init__"]).parameters.values()
        named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        found |= {each.name: each.default for each in named if each.name not in found}
        if len(named) == len(declared):
            break
    return found


def _fields_of(kind: type) -> tuple[Field, ...]:
    return fields(kind) if is_dataclass(kind) else ()


def _checks_of(kind: type) -> dict[str, Check]:
    return {each.name: each.metadata["check"] for each in _fields_of(kind) if "check" in each.metadata}


def _as_call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


class Span(NamedTuple):
    """A range of numbers for `tune` to search, from `low` to `high`.

    If both ends are integers, only integers are tried. A range above 0 is searched on a log scale.
    """

    low: float
    high: float

    @classmethod
    def around(cls, value: float, times: float) -> Span:
        """Return the range from `value / times` to `value * times`."""
        return cls(value / times, float(value * times))


# A list holds alternatives to the default, each of which is also tried alone.
type Ranges = Mapping[str, Span | list[Any]]
