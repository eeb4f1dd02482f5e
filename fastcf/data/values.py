"""Reading ratings and times as people spell them."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, matches, text, to_arrow, to_numpy
from fastcf.errors import InputError

Where = Callable[[int], str]

_MISSING = r"(?i)^(na|nan|nat|#?n/a|<na>|null|none|\\N)$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMERIC = r"^[-+]?\d+([.,'\p{Zs}]\d{3})*([.,]\d*)?([eE][-+]?\d+)?$"  # in any spelling; 1.2.2024 is not
_RETURN = r"^\s*([-\x{2212}(]\s*[\d.,]|[0.,]+(\s|$))|\d-\s*$"  # -2, (2), 2- or 0
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class _Spellings:
    """A text column's distinct values, null where blank, and a way to point at one."""

    def __init__(self, column: Column, noun: str, where: Where):
        self.codes, distinct = arrays.encoded(column)
        try:
            values = arrays.trimmed(distinct)
        except pa.ArrowException:
            raise InputError(f"the {noun} column holds {distinct.type} values") from None
        self.values = pc.if_else(pc.match_substring_regex(values, _MISSING), text(None), values)
        self.noun, self._where = noun, where

    def refuse(self, wrong: np.ndarray, why: str) -> None:
        """Raise at the first row whose value is marked in `wrong`."""
        rows = np.flatnonzero(to_numpy(to_arrow(wrong).take(self.codes))) if wrong.any() else np.empty(0)
        if len(rows):
            value = self.values[self.codes[int(rows[0])].as_py()].as_py()
            _refuse(self._where(int(rows[0])), self.noun, value, why)

    @property
    def filled(self) -> np.ndarray:
        return to_numpy(self.values.is_valid())


def _refuse(place: str, noun: str, value: object, why: str) -> NoReturn:
    raise InputError(f"{place}: the {noun} {str(value)[:60]!r} {why}")


def numbers(column: Column, where: Where, noun: str = "rating") -> np.ndarray:
    """A column as float64, NaN where blank. Anything else that is no finite number is an error."""
    try:
        values = to_numpy(column.cast(pa.float64(), safe=False), np.nan)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        values = _spelled_numbers(_Spellings(column, noun, where))
    if (endless := np.flatnonzero(np.isinf(values))).size:
        _refuse(where(int(endless[0])), noun, column[int(endless[0])], "is not a finite number")
    return values


def quantities(column: Column, where: Where) -> np.ndarray:
    """As `numbers`. Quantities only tell returns apart, so ones such as "500 g" do no harm if there is no return."""
    try:
        return numbers(column, where, "quantity")
    except InputError as error:
        if arrays.is_text(column) and not matches(column, _RETURN).any():
            return np.ones(len(column))
        raise InputError(f"{error}; or give --quantity-col none") from None


def _spelled_numbers(column: _Spellings) -> np.ndarray:
    values = pc.replace_substring(column.values, "\u2212", "-")
    spaced = pc.match_substring_regex(values, r"^[-+]?\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d+)?$")
    values = pc.if_else(spaced, pc.replace_substring_regex(values, r"[\p{Zs}'’]", ""), values)
    # Each value fits a decimal point, a decimal comma or both; the whole column must fit one.
    fits, readings = [], []
    for point, group in (".,", ",."):
        grouped = pc.match_substring_regex(values, rf"^[-+]?[1-9]\d?\d?(\{group}\d{{3}})+(\{point}\d*)?$")
        bare = pc.if_else(grouped, pc.replace_substring(values, group, ""), values)
        fit = ~to_numpy(pc.match_substring(bare, group))
        bare = pc.replace_substring(bare, point, ".")
        fit &= matches(bare, _NUMBER)
        readings.append(to_numpy(pc.if_else(to_arrow(fit), bare, text(None)).cast(pa.float64()), np.nan))
        fits.append(fit | ~column.filled)
    column.refuse(~fits[0] & ~fits[1], f"is not a number; mend it, or choose another column with --{column.noun}-col")
    if fits[0].all() and fits[1].all() and matches(values, ",").any():
        column.refuse(matches(values, ","), "could have a decimal comma or a thousands comma; write it without one")
    best = int(fits[1].sum() > fits[0].sum())
    column.refuse(~fits[best], f"does not use the decimal {('point', 'comma')[best]} of the other rows")
    return to_numpy(to_arrow(readings[best]).take(column.codes), np.nan)


def times(column: Column, where: Where) -> pa.Array:
    """A column as numbers that sort in time order, null where blank. Dates become seconds since 1970."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _seconds(column)
    with suppress(pa.ArrowException):
        return arrays.joined(column.cast(pa.int64()))
    spellings = _Spellings(column, "time", where)
    if (matches(spellings.values, _NUMERIC) == spellings.filled).all():
        values = numbers(column, where, "time")
        known = ~np.isnan(values)
        values = np.where(known, values, 0)
        whole = (values == np.rint(values)).all() and (abs(values) < 2**63).all()
        return to_arrow(values.astype(np.int64) if whole else values, known)
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return _seconds(spellings.values.cast(kind)).take(spellings.codes)
    return _seconds(_spelled_dates(spellings)).take(spellings.codes)


def _seconds(column: Column) -> pa.Array:
    stamps = arrays.joined(column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column)
    seconds = to_numpy(stamps.cast(pa.int64())) / _TICKS[stamps.type.unit]
    return to_arrow(seconds, to_numpy(stamps.is_valid()))


def _spelled_dates(column: _Spellings) -> pa.Array:
    """Dates that are not ISO 8601. They are read day first and month first, and must fit just one way."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    values = column.values.to_pandas()
    with warnings.catch_warnings(action="ignore"):
        first = values.dropna().iloc[0][:60]
        guesses = [guess_datetime_format(first, dayfirst=day) for day in (False, not first[:4].isdigit())]
        # pandas names no format for a two-digit year.
        short = [f"{order}/%y{clock}" for order in ("%m/%d", "%d/%m") for clock in ("", " %H:%M")]
        formats = dict.fromkeys(["ISO8601", *filter(None, guesses), *short])
        readings = [pd.to_datetime(values, format=form, errors="coerce", utc=True) for form in formats]
    best, other = sorted(readings, key=lambda dates: -dates.count())[:2]
    column.refuse(best.isna().to_numpy() & column.filled, "is not a number or a date like the others")
    if other.count() == best.count():
        column.refuse((best != other).to_numpy() & column.filled, "could be day or month first; write it as YYYY-MM-DD")
    return pa.array(best)
