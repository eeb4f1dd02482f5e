"""Times as seconds since 1970, whatever unit the data counts them in; and durations."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from fastcf.errors import InputError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_629_800, "y": 31_557_600}
_WORDS = {
    "sec": "s",
    "second": "s",
    "minute": "min",
    "hr": "h",
    "hour": "h",
    "day": "d",
    "week": "w",
    "month": "mo",
    "year": "y",
}
_YEAR_10000 = 2.535e11  # in seconds
_SAMPLED = 10_000  # times that show the unit, or the usual range
_ODD_SHARE, _FEWEST_WITH_ODD = 0.01, 10  # at most this share of a log's times can be mistakes, if it has this many


class Unit(NamedTuple):
    """A way to write a time as a number, and the range of numbers that are likely times when written so."""

    low: float
    high: float
    to_seconds: Callable[[np.ndarray], np.ndarray]


def _from_digits(dates: np.ndarray) -> np.ndarray:
    """Dates such as 20240131."""
    year, month, day = (part.astype(np.int64) for part in (dates // 10_000, dates // 100 % 100, dates % 100))
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    return (months.astype("datetime64[D]").astype(np.int64) + day - 1) * 86_400.0


def _from_digits_with_time(times: np.ndarray) -> np.ndarray:
    """Times such as 20240131235959."""
    return _from_digits(times // 1_000_000) + times // 10_000 % 100 * 3600 + times // 100 % 100 * 60 + times % 100


SECONDS, SERIAL_DAYS = "seconds", "serial days"
STEPS = "steps"  # numbers that only give an order, such as days since a launch. They stay as they are.
# The ranges do not overlap, so each value shows its own unit. They span about 1973 to 2100.
UNITS = {
    SECONDS: Unit(1e8, 4.2e9, lambda times: times),
    "milliseconds": Unit(1e11, 4.2e12, lambda times: times / 1e3),
    "microseconds": Unit(1e14, 4.2e15, lambda times: times / 1e6),
    "nanoseconds": Unit(1e17, 4.2e18, lambda times: times / 1e9),
    "YYYYMMDD": Unit(19_000_101, 21_001_231, _from_digits),
    "YYYYMMDDhhmmss": Unit(19_000_101e6, 21_001_232e6, _from_digits_with_time),
    # A spreadsheet's dates, from 1990. It keeps them to the millisecond.
    SERIAL_DAYS: Unit(32_874, 73_051, lambda days: np.round((days - 25_569) * 86_400.0, 3)),
}


def _are_in(name: str, times: np.ndarray) -> np.ndarray:
    unit = UNITS[name]
    fits = (times >= unit.low) & (times <= unit.high)
    if name.startswith("YYYYMMDD"):
        dates = times // 1_000_000 if name != "YYYYMMDD" else times
        fits &= (dates // 100 % 100 >= 1) & (dates // 100 % 100 <= 12) & (dates % 100 >= 1) & (dates % 100 <= 31)
    return fits


def _sample(times: np.ndarray) -> np.ndarray:
    return times[:: len(times) // _SAMPLED + 1]


def unit_of(times: np.ndarray) -> str | None:
    """The unit that most of these numbers are in. It is None if they are all 0, which many sites write for unknown."""
    sample = _sample(times)
    if not len(sample := sample[sample != 0]):
        return None
    counts = {name: np.count_nonzero(_are_in(name, sample)) for name in UNITS}
    best = max(counts, key=counts.__getitem__)
    needed = len(sample) if best == SERIAL_DAYS else len(sample) / 2  # a plain count may pass through that range
    return best if sum(counts.values()) >= needed else STEPS


def in_seconds(times: np.ndarray, unit: str | None) -> np.ndarray:
    """Times of mostly one `unit` as seconds since 1970. One in another unit is converted too, and moves no other."""
    if unit not in UNITS or not len(times):
        return times
    usual = UNITS[unit]
    seconds = usual.to_seconds(times)
    if usual.low <= times.min() and times.max() <= usual.high:
        return seconds
    odd = np.flatnonzero((times < usual.low) | (times > usual.high))
    for name, other in UNITS.items():
        if len(rows := odd[_are_in(name, times[odd])]):
            seconds = seconds.astype(float)
            seconds[rows] = other.to_seconds(times[rows])
    return seconds


def now_of(times: np.ndarray) -> float:
    """The latest of a log's times, but for a few that lie far beyond all the others, such as a typing slip for 2099."""
    latest = float(times.max())
    if len(times) < _FEWEST_WITH_ODD:
        return latest
    sample = np.sort(_sample(times))
    tail = max(int(_ODD_SHARE * len(sample)), 1)
    early, late = float(sample[tail]), float(sample[-1 - tail])
    widest_gap = max(late - early, _SECONDS["y"])
    if latest - late <= widest_gap or not is_calendar_time(late):
        return latest
    last = np.unique(times[times >= late])
    return float(last[np.argmax(np.diff(last, append=np.inf) > widest_gap)])


def duration(value: object) -> float | None:
    """The seconds in a timedelta or in text such as "14d" or "2 weeks"; None for anything else."""
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    found = (
        re.fullmatch(r"(\d+\.?\d*(?:e[-+]\d+)?) ?([a-z]+?)s??", value.strip().lower())
        if isinstance(value, str)
        else None
    )
    unit = found and _SECONDS.get(_WORDS.get(found[2], found[2]))
    return float(found[1]) * unit if found and unit else None


def check_duration(name: str, value: object) -> float:
    """Return a positive duration's seconds."""
    if not (seconds := duration(value)) or not 0 < seconds < np.inf:
        raise InputError(f"{name} must be a duration such as 14d, in {', '.join(_SECONDS)}; not {value!r}")
    return seconds


def moment(value: object) -> float | None:
    """The seconds since 1970 of a date, a datetime or ISO 8601 text; None for anything else. No zone means UTC."""
    if isinstance(value, date | np.datetime64):
        value = str(value)
    try:
        parsed = datetime.fromisoformat(value.strip()) if isinstance(value, str) else None
    except ValueError:
        return None
    if parsed is None:
        return None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def is_calendar_time(seconds: float) -> bool:
    """Whether a time is large enough to be a date. A small one may count steps, or days since a launch."""
    return bool(UNITS[SECONDS].low < seconds < _YEAR_10000)


def spelled_moment(seconds: float) -> str:
    """A date, or the number itself if it is too small to be one."""
    if not is_calendar_time(seconds):
        return f"time {seconds:,.15g}"
    return f"{np.datetime64(int(seconds), 's')} UTC".replace("T", " ", 1)
