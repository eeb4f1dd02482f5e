"""Parsing dates such as 12/31/2024 23:59:00, both month first and day first."""

import numpy as np

from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.text.characters import ZERO, byte_at, is_digit

# For the day and the month in either order, the year, the hour, the minute and the second.
_FEWEST_DIGITS = np.array([1, 1, 4, 1, 2, 2])
_MOST_DIGITS = np.array([2, 2, 4, 2, 2, 2])
_LARGEST = np.array([31, 31, 2199, 23, 59, 59])
_FIRST_YEAR = 1900
# The day on which each month starts, counted from 1970.
_MONTH_STARTS = np.arange("1900-01", "2200-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int32)


@inlined
def _midnight(year: int, month: int, day: int) -> float:
    """In seconds since 1970, or NaN if there is no such day."""
    if year < _FIRST_YEAR or not 1 <= month <= 12:
        return np.nan
    months = np.uint64(12 * (year - _FIRST_YEAR) + month - 1)
    days = _MONTH_STARTS[months] + day - 1
    return 86400.0 * days if day and days < _MONTH_STARTS[months + np.uint64(1)] else np.nan


@kernel
def parse_dates(
    offsets: np.ndarray, text: np.ndarray, marks: np.ndarray, month_first: np.ndarray, day_first: np.ndarray
) -> bool:
    """Fill in each value's seconds by both readings, NaN where it is empty or has no such reading.

    `marks` are the bytes between the numbers. Return whether each value is empty or has some reading.
    """
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        if at == stop:
            month_first[row] = day_first[row] = np.nan
            continue
        first = second = year = clock = 0
        for field in range(len(_LARGEST)):
            number = 0
            if field <= len(marks):
                if field:
                    if at == stop or byte_at(text, at) != marks[field - 1]:
                        return False
                    at += 1
                start = at
                while at < stop and is_digit(byte_at(text, at)):
                    number = 10 * number + (byte_at(text, at) - ZERO)
                    at += 1
                if not _FEWEST_DIGITS[field] <= at - start <= _MOST_DIGITS[field] or number > _LARGEST[field]:
                    return False
            if field < 3:
                first, second, year = second, year, number
            else:
                clock = 60 * clock + number
        month_first[row] = _midnight(year, first, second) + clock
        day_first[row] = _midnight(year, second, first) + clock
        if at != stop or (np.isnan(month_first[row]) and np.isnan(day_first[row])):
            return False
    return True
