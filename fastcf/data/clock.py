"""Times as moments and durations, whatever unit the data counts them in."""

import re
from datetime import UTC, date, datetime, timedelta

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
_YEAR_5138 = 1e11  # in seconds; a later time counts something finer


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Times as float seconds since 1970. They may be its milli- to nanoseconds, or dates such as 20240131."""
    if not len(times):
        return times.astype(float)
    latest = float(times.max())
    if 19_000_101 <= times.min() <= latest <= 21_001_231:
        year, month, day = (part.astype(np.int64) for part in (times // 10_000, times // 100 % 100, times % 100))
        if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
            months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
            return (months.astype("datetime64[D]").astype(np.int64) + day - 1) * 86_400.0
    ticks = next((ticks for ticks in (1e0, 1e3, 1e6) if latest < _YEAR_5138 * ticks), 1e9)
    return times / ticks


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
    return bool(1e8 < seconds < _YEAR_5138)


def spelled_moment(seconds: float) -> str:
    """A date, or the number itself if it is too small to be one."""
    if not is_calendar_time(seconds):
        return f"time {seconds:,.15g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
