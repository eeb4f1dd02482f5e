"""The errors that bad input raises, and the argument checks that raise them."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

_LARGEST_NUMBER = 1e300  # a bound is used in place of `math.isfinite`, which raises on an int too large for a float


class InputError(ValueError):
    """Data or an argument that cannot be used. The message names the cause and the fix.

    It is a `ValueError`. The error for an unknown id is also a `KeyError`, and the error for work that does not fit in
    memory is also a `MemoryError`.
    """


class UnknownIdError(InputError, KeyError):
    """An id or label that the data does not hold."""

    __str__ = InputError.__str__  # KeyError would put the message in quotes


class LayoutError(InputError):
    """A file that was read as a table, and seems to have another layout."""


class TooLargeError(InputError, MemoryError):
    """Work that was refused because it cannot fit in memory."""


def check_int(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int. Raise an InputError unless it is a whole number from `least` to `most`."""
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))  # `int` is quicker
    if not is_whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise InputError(f"{name} is {value:,}, past the limit of {most:,}")
    return int(value)


def check_number(name: str, value: Any, least: float = 0.0, most: float = math.inf) -> float:
    """Return `value` as a float. Raise an InputError unless it is a finite number from `least` to `most`."""
    is_finite = isinstance(value, Real) and value < _LARGEST_NUMBER and not value < -_LARGEST_NUMBER
    if is_finite and least <= float(value) <= most:
        return float(value)
    bounds = f" from {least:g} to {most:g}" if most < math.inf else f" of at least {least:g}"
    raise InputError(f"{name} must be a finite number{bounds if least > -math.inf else ''}, not {value!r}")


def check_choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """Return `value`. Raise an InputError that lists the `options` unless it is one of them."""
    if getattr(value, "ndim", 0) or value not in list(options):  # an array would be compared cell by cell
        given = f"of type {type(value).__name__}" if getattr(value, "ndim", 0) else repr(value)
        raise InputError(f"unknown {name} {given}; choose from {', '.join(map(str, options))}")
    return value


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency. If it is missing, raise an InputError that says how to install `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'this needs {module.partition(".")[0]}; in the fastcf folder, run: pip install ".[{extra}]"'
        ) from error
