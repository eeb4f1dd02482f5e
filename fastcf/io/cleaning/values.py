"""Parsing ratings, quantities and times, in the many ways that people write them.

Each parser returns `Readings`: the column read by both rival conventions, such as a decimal point and a decimal comma.
`conventions` later chooses between the two.
"""

import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pandas.tseries.api import guess_datetime_format

from fastcf.data import arrays
from fastcf.data.arrays import Column, matches, text, to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.cleaning.conventions import DATE_ORDER, DistinctText, Readings, Votes, clue_of_rows
from fastcf.io.parsing.tables import Where
from fastcf.runtime import blocks

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MAY_BE_GROUPED = r"^[-+]?[1-9]\d?\d?\.\d{3}$"  # 1.234, if another part or a model's data has a decimal comma
_RETURN = r"^\s*([-\x{2212}(]\s*[\d.,]|[0.,]+(\s|$))|\d-\s*$"  # -2, (2), 2- or 0

_NUMERIC = r"^[-+]?\d+([.,'\p{Zs}]\d{3})*([.,]\d*)?([eE][-+]?\d+)?$"  # in any spelling; 1.2.2024 is not
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # per second
_FRACTION_OF_SECOND = r"(:\d\d)[.,]\d+"  # of a second
_ENDS_MONTH = r"^(\w+[-/. ])?(29|30|31)[-/., ]"
# Date formats that pandas cannot guess.
_MORE_FORMATS = [
    f"{date}{clock}"
    for date in ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%Y", "%d/%m/%Y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]


def parse_numbers(column: Column, where: Where, noun: str = "rating") -> Readings:
    """Parse a column as float64 in two ways: with a decimal point and with a decimal comma. NaN counts as a blank."""
    try:
        values = arrays.joined(arrays.cast(column, pa.float64(), safe=False))
        readings = Readings(values, values, _votes_for_the_point(column, where, noun))
        if readings.votes.usual.count and matches(column, _MAY_BE_GROUPED).any():
            readings = _parse_number_text(DistinctText(column, noun, where))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        readings = _parse_number_text(DistinctText(column, noun, where))
    for values in (readings.usual,) if readings.other is readings.usual else (readings.usual, readings.other):
        if (endless := np.isinf(to_numpy(values))).any():
            row = int(endless.argmax())
            raise InputError(f"{where(row)}: the {noun} {str(column[row])[:60]!r} is not a finite number")
    return readings


def parse_quantities(column: Column, where: Where) -> Readings:
    """Parse a column of quantities as numbers, with a decimal point and with a decimal comma.

    Quantities serve only to detect returned purchases, which have a quantity of 0 or less. So if some are not numbers,
    such as "500 g", and none looks like a returned purchase, all are taken as 1.
    """
    try:
        return parse_numbers(column, where, "quantity")
    except InputError as error:
        if arrays.is_text(column) and not matches(column, _RETURN).any():
            ones = to_arrow(np.ones(len(column)))
            return Readings(ones, ones)
        raise InputError(f'{error}; or give `quantity_col="none"`') from None


def as_numbers(values: pa.Array) -> np.ndarray:
    """Parse text with a decimal point; or with a decimal comma, if only that fits all of it. The rest becomes NaN."""
    by_point, by_comma = (to_numpy(_parse_with_marks(values, *marks), null=np.nan) for marks in (".,", ",."))
    return by_comma if np.isnan(by_point).any() and not np.isnan(by_comma).any() else by_point


def _votes_for_the_point(column: Column, where: Where, noun: str) -> Votes:
    """Count the text values that contain ".", as evidence that the column uses a decimal point and not a comma."""
    if not arrays.is_text(column):
        return Votes()
    return Votes(usual=clue_of_rows(to_numpy(pc.match_substring(column, ".")), column, noun, where))


def _parse_number_text(column: DistinctText) -> Readings:
    """Parse numbers that Arrow cannot cast, such as "4,5", "1 234" and "true", with each decimal mark."""
    values = pc.replace_substring(column.values, "\u2212", "-")
    if matches(values, "[０-９]").any():
        values = pc.utf8_normalize(values, "NFKC")
    for word, digit in (("true", "1"), ("false", "0")):
        values = pc.replace_substring_regex(values, f"(?i)^{word}$", digit)
    spaced = pc.match_substring_regex(values, r"^[-+]?\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d+)?$")
    values = pc.if_else(spaced, pc.replace_substring_regex(values, r"[\p{Zs}'’]", ""), values)
    if_unfit = f"is not a number; fix it, or choose another column with `{column.noun}_col`"
    return column.readings(
        _parse_with_marks(values, ".", ","), _parse_with_marks(values, ",", "."), matches(values, ","), if_unfit
    )


def _parse_with_marks(values: pa.Array, point: str, group: str) -> pa.Array:
    """Parse text as float64, given the decimal mark and the thousands separator. Values that do not fit become null."""
    grouped = pc.match_substring_regex(values, rf"^[-+]?[1-9]\d?\d?(\{group}\d{{3}})+(\{point}\d*)?$")
    bare = pc.if_else(grouped, pc.replace_substring(values, group, ""), values)
    fits = ~to_numpy(pc.match_substring(bare, group))
    bare = pc.replace_substring(bare, point, ".")
    return pc.if_else(to_arrow(fits & matches(bare, _NUMBER)), bare, text(None)).cast(pa.float64())


def parse_times(column: Column, where: Where) -> Readings:
    """Parse a column of times in two ways: month first and day first.

    Dates become seconds since 1970, and numbers keep their own unit.
    """
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _unambiguous_dates(_seconds(column))
    with suppress(pa.ArrowException):
        whole_numbers = arrays.joined(arrays.cast(column, pa.int64()))
        return Readings(whole_numbers, whole_numbers)
    if arrays.is_text(column) and (seconds := _iso_dates(column)) is not None:
        return _unambiguous_dates(seconds)
    spellings = DistinctText(column, "time", where)
    filled = spellings.values.drop_null()
    if all(matches(some, _NUMERIC).all() for some in (filled[:1], filled)):
        readings = parse_numbers(column, where, "time")
        return readings._replace(usual=_whole_if_possible(readings.usual), other=_whole_if_possible(readings.other))
    if (seconds := _iso_dates(spellings.values)) is not None:
        return _unambiguous_dates(seconds.take(spellings.codes))
    usual, other = _parse_date_text(spellings.values, filled[0].as_py()[:60])
    ambiguous = to_numpy(pc.not_equal(usual, other))
    readings = spellings.readings(usual, other, ambiguous, "is not a number or a date like the others")
    return readings._replace(votes_on=DATE_ORDER)


def _unambiguous_dates(seconds: pa.Array) -> Readings:
    """Wrap dates that have only one meaning as `Readings`, with the same values for month first and for day first."""
    return Readings(seconds, seconds, votes_on=DATE_ORDER)


def _iso_dates(column: Column) -> pa.Array | None:
    """Parse ISO 8601 text as seconds since 1970. Return None if any value has another format."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return _seconds(arrays.cast(column, kind))
    return None


def _whole_if_possible(column: pa.Array) -> pa.Array:
    """Convert floats to int64 if all are whole numbers. NaN becomes null."""
    values = to_numpy(column, np.nan)
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    are_whole = (values == np.rint(values)).all() and (abs(values) < 2**63).all()
    return to_arrow(values.astype(np.int64) if are_whole else values, known)


def _seconds(column: Column) -> pa.Array:
    """Convert Arrow dates or timestamps to seconds since 1970."""
    stamps = arrays.joined(column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column)
    seconds = to_numpy(stamps.cast(pa.int64())) / _TICKS[stamps.type.unit]
    return to_arrow(seconds, to_numpy(stamps.is_valid()))


def _parse_date_text(values: pa.Array, first: str) -> tuple[pa.Array, pa.Array]:
    """Guess a date format from the value `first`, and return the values as seconds, (month first, day first).

    Values that do not fit the format become null.
    """
    values = pc.replace_substring_regex(values, r" ?(UTC|GMT)$", "") if first.endswith(("UTC", "GMT")) else values
    first = re.sub(r" ?(UTC|GMT)$", "", first)
    if not pd.isna(pd.to_datetime(first, format="ISO8601", errors="coerce", utc=True)):  # in forms that Arrow lacks
        seconds = _seconds(pa.array(pd.to_datetime(values.to_pandas(), format="ISO8601", errors="coerce", utc=True)))
        return seconds, seconds
    if re.search(_FRACTION_OF_SECOND, first):  # Arrow has no format for it, and the order of the rows settles ties
        values, first = (
            pc.replace_substring_regex(values, _FRACTION_OF_SECOND, r"\1"),
            re.sub(_FRACTION_OF_SECOND, r"\1", first),
        )
    with warnings.catch_warnings(action="ignore"):
        forms = filter(None, [guess_datetime_format(first), *_MORE_FORMATS])
    form = next((form for form in forms if not _parse_with_format(arrays.texts([first]), form).null_count), "%Y-%m-%d")
    month_first = re.sub(r"^%d(\W)%m", r"%m\1%d", form)
    day_first = re.sub(r"^%m(\W)%d", r"%d\1%m", form)
    readings = list(
        blocks.in_order(
            lambda each: _parse_with_format(values, each), dict.fromkeys([month_first, day_first]), len(values)
        )
    )
    return readings[0], readings[-1]


def _parse_with_format(values: pa.Array, form: str) -> pa.Array:
    """Parse dates with the `strptime` format `form`, as seconds since 1970. Invalid dates become null.

    A date with no time of day is accepted too, since spreadsheets leave the time out at midnight.
    """
    stamps = pc.strptime(values, form, "s", error_is_null=True)
    date_alone = re.sub(r"[ T,]+%[HI].*", "", form)
    if date_alone != form and 0 < stamps.null_count < len(stamps):
        stamps = pc.coalesce(stamps, pc.strptime(values, date_alone, "s", error_is_null=True).cast(stamps.type))
    # Arrow turns February 30 into March 1 or 2. So a date is invalid if it is written as day 29 to 31 but comes out
    # as day 1 to 3.
    is_early = to_numpy(pc.day(stamps.cast(pa.timestamp("s"))), null=31) <= 3
    is_valid = to_numpy(stamps.is_valid()).copy()
    if "%z" not in form:
        is_valid[is_early] = ~matches(values.filter(to_arrow(is_early)), _ENDS_MONTH)
    return to_arrow(to_numpy(_seconds(stamps)), is_valid)
