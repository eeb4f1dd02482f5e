"""The values that `tune` may try for an argument."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias


class Span(NamedTuple):
    """Numbers from `low` to `high`, whole if both ends are. A span above 0 is searched on a log scale."""

    low: float
    high: float

    @classmethod
    def around(cls, value: float, times: float) -> "Span":
        """From `value` over `times`, to `value` by `times`."""
        return cls(value / times, float(value * times))


# A list holds alternatives to the default, each of which is also tried alone.
Ranges: TypeAlias = Mapping[str, Span | list[Any]]
