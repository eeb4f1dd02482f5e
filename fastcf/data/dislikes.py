"""Which ratings say that a user did not like an item."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastcf.errors import InputError, check_number

DislikeChoice: TypeAlias = float | Literal["none"] | None

_LOW_PART = 0.4  # of the range: 1 and 2 stars of 5
_RARE = 1 / 3  # most play counts lie low in their range, and they are no dislikes


class Dislikes(NamedTuple):
    """A rating under `below` is a dislike. `given` says that the caller chose this, and not the data."""

    below: float = -math.inf
    given: bool = False

    @classmethod
    def of(cls, values: np.ndarray, choice: DislikeChoice = None) -> "Dislikes":
        """The caller's threshold, or else the one that these values suggest."""
        if choice is None and not len(values):
            return cls(0.0)
        if choice is None:
            lowest, highest = float(values.min()), float(values.max())
            low = int(np.count_nonzero(values < low_mark(lowest, highest)))
            return cls.usual(lowest, highest, low, len(values))
        if not isinstance(choice, str):
            return cls(check_number("dislike_below", choice, -math.inf), given=True)
        if choice != "none":
            raise InputError(f'dislike_below must be a number or "none", not {choice!r}')
        return cls(given=True)

    @classmethod
    def usual(cls, lowest: float, highest: float, low: int, count: int) -> "Dislikes":
        """Negative values are always dislikes, and so are the `low` ones, under `low_mark`, if they are few."""
        mark = low_mark(lowest, highest)
        are_rare = lowest < mark and low < _RARE * count
        return cls(max(mark, 0.0) if are_rare else 0.0)

    def count(self, values: np.ndarray) -> int:
        return int(np.count_nonzero(values < self.below))


def low_mark(lowest: float, highest: float) -> float:
    """The value under which one is low, on this scale."""
    return float(f"{lowest + _LOW_PART * (highest - lowest):.15g}")  # so that rounding cannot move a value across
