"""Timing a piece of work, and one row of a comparison."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Timing(NamedTuple):
    work: str
    seconds: float | None
    against: str
    their_seconds: float | None
    agree: bool | None = None

    @property
    def speedup(self) -> float | None:
        return self.their_seconds / self.seconds if self.seconds and self.their_seconds else None


def timed(work: Callable[[], Any], budget: float = 0.5, warm: bool = False) -> tuple[float, Any]:
    """The best seconds, and the result, over as many runs as start within `budget` seconds.

    `warm` first runs the work untimed, so that compiling does not count.
    """
    if warm:
        work()
    best, deadline = float("inf"), time.perf_counter() + budget
    while True:
        result = None  # so that two results are never in memory at once
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
        if time.perf_counter() > deadline:
            return best, result


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    scaled, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{scaled:.{0 if scaled >= 100 else 1}f} {unit}"
