"""Converts timestamps in any unit to seconds since 1970, and parses dates and durations such as "14d"."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from fastcf.errors import InputError

# A year is 365.25 days, and a month is a twelfth of that.
_SECONDS_PER = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_629_800, "y": 31_557_600}
_ABBREVIATIONS = {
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
_DURATION = re.compile(r"(\d+\.?\d*(?:e[-+]\d+)?) ?([a-z]+?)s??")  # a number, then a unit that may be plural
_YEAR_10000 = 2.535e11  # in seconds since 1970
_SERIAL_DAY_OF_1970 = 25_569  # how a spreadsheet numbers 1 January 1970
_SAMPLE_SIZE = 10_000  # times that are examined to find the unit or the usual range
_OUTLIER_SHARE = 0.01  # at most this share of the times can be mistakes
_FEWEST_FOR_OUTLIERS = 10  # among fewer times than this, none is taken for a mistake


class Unit(NamedTuple):
    """One way to write a time as a number. Numbers from `low` to `high` are plausible times in this unit."""

    low: float
    high: float
    to_seconds: Callable[[np.ndarray], np.ndarray]


def _from_digits(dates: np.ndarray) -> np.ndarray:
    """Convert dates written as numbers, such as 20240131, to seconds since 1970."""
    year, month, day = (part.astype(np.int64) for part in (dates // 10_000, dates // 100 % 100, dates % 100))
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    return (months.astype("datetime64[D]").astype(np.int64) + day - 1) * 86_400.0


def _from_digits_with_time(times: np.ndarray) -> np.ndarray:
    """Convert times written as numbers, such as 20240131235959, to seconds since 1970."""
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
    SERIAL_DAYS: Unit(32_874, 73_051, lambda days: np.round((days - _SERIAL_DAY_OF_1970) * 86_400.0, 3)),
}


def _fits_unit(name: str, times: np.ndarray) -> np.ndarray:
    """Return a boolean array that is true where a number is a plausible time in the unit called `name`."""
    unit = UNITS[name]
    fits = (times >= unit.low) & (times <= unit.high)
    if name.startswith("YYYYMMDD"):
        dates = times // 1_000_000 if name != "YYYYMMDD" else times
        month, day = dates // 100 % 100, dates % 100
        fits &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return fits


def _sample(times: np.ndarray) -> np.ndarray:
    return times[:: len(times) // _SAMPLE_SIZE + 1]


def unit_of(times: np.ndarray) -> str | None:
    """Guess the unit of numeric times, such as "milliseconds", from the range that most of them lie in.

    Return `STEPS` (numbers that only give an order) if they do not look like dates. Zeros are ignored, because many
    sites write 0 for an unknown time. If there are only zeros, the result is None.
    """
    sample = _sample(times)
    if not len(sample := sample[sample != 0]):
        return None
    counts = {name: np.count_nonzero(_fits_unit(name, sample)) for name in UNITS}
    best = max(counts, key=counts.__getitem__)
    # A plain counter may pass through the range of serial days, so that unit needs every value to fit.
    needed = len(sample) if best == SERIAL_DAYS else len(sample) / 2
    return best if sum(counts.values()) >= needed else STEPS


def in_seconds(times: np.ndarray, unit: str | None) -> np.ndarray:
    """Convert times in `unit` to seconds since 1970. If it is None or `STEPS` (only an order), change nothing.

    A value that is clearly in another unit, such as milliseconds among seconds, is converted from that unit.
    """
    if unit not in UNITS or not len(times):
        return times
    usual = UNITS[unit]
    seconds = usual.to_seconds(times)
    if usual.low <= times.min() and times.max() <= usual.high:
        return seconds
    odd = np.flatnonzero((times < usual.low) | (times > usual.high))
    for name, other in UNITS.items():
        if len(rows := odd[_fits_unit(name, times[odd])]):
            seconds = seconds.astype(float)
            seconds[rows] = other.to_seconds(times[rows])
    return seconds


def now_of(times: np.ndarray) -> float:
    """Return the latest time, ignoring a few outliers far beyond all the others, such as a mistyped year 2099."""
    latest = float(times.max())
    if len(times) < _FEWEST_FOR_OUTLIERS:
        return latest
    sample = np.sort(_sample(times))
    tail = max(int(_OUTLIER_SHARE * len(sample)), 1)
    early, late = float(sample[tail]), float(sample[-1 - tail])
    widest_gap = max(late - early, _SECONDS_PER["y"])
    if latest - late <= widest_gap or not is_calendar_time(late):
        return latest
    # Follow the latest times upwards, and stop at the first gap that is too wide.
    last = np.unique(times[times >= late])
    return float(last[np.argmax(np.diff(last, append=np.inf) > widest_gap)])


def duration(value: object) -> float | None:
    """Return the seconds in a timedelta, or in text such as "14d" or "2 weeks". Return None for anything else."""
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    found = _DURATION.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    unit = found and _SECONDS_PER.get(_ABBREVIATIONS.get(found[2], found[2]))
    return float(found[1]) * unit if found and unit else None


def check_duration(name: str, value: object) -> float:
    """Return the seconds in a positive duration. For any other value, raise an InputError about argument `name`."""
    if not (seconds := duration(value)) or not 0 < seconds < np.inf:
        raise InputError(f"{name} must be a duration such as 14d, in {', '.join(_SECONDS_PER)}; not {value!r}")
    return seconds


def moment(value: object) -> float | None:
    """Convert a date, a datetime or ISO 8601 text to seconds since 1970. Return None for anything else.

    A value with no time zone is taken as UTC.
    """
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
    """Return whether a number is a plausible date. A small number may count steps, or days since a launch."""
    return bool(UNITS[SECONDS].low < seconds < _YEAR_10000)


def spelled_moment(seconds: float) -> str:
    """Format a time for a message: "2024-01-31 12:00:00 UTC", or "time 42" if the number is not a date."""
    if not is_calendar_time(seconds):
        return f"time {seconds:,.15g}"
    return f"{np.datetime64(int(seconds), 's')} UTC".replace("T", " ", 1)
