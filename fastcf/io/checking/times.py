"""Reading times as people spell them."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, matches, to_arrow, to_numpy
from fastcf.io.checking.conventions import Votes
from fastcf.io.checking.numbers import numbers
from fastcf.io.checking.spellings import Readings, Spellings, clue_of_rows, voters
from fastcf.io.parsing.tables import Where
from fastcf.kernels.sparse.csr import frozen
from fastcf.kernels.text.dates import parse_dates
from fastcf.kernels.text.lines import as_array
from fastcf.runtime import blocks

_NUMERIC = r"^[-+]?\d+([.,'\p{Zs}]\d{3})*([.,]\d*)?([eE][-+]?\d+)?$"  # in any spelling; 1.2.2024 is not
_NUMBERED_DATE = r"(?a)\d\d?([-/.])\d\d?\1\d{4}( \d\d?:\d\d(:\d\d)?)?"
_DATES_PER_BLOCK = 1 << 16
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# pandas names no format for a two-digit year.
_SHORT_YEARS = [f"{order}/%y{clock}" for order in ("%m/%d", "%d/%m") for clock in ("", " %H:%M")]


def times(column: Column, where: Where) -> Readings:
    """A column as numbers that sort in time order, month first and day first. Dates become seconds since 1970."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _either_way(_seconds(column))
    with suppress(pa.ArrowException):
        return _either_way(arrays.joined(arrays.cast(column, pa.int64())))
    if arrays.is_text(column) and (dates := _iso_dates(column) or _numbered_dates(column, where)):
        return dates
    spellings = Spellings(column, "time", where)
    if (matches(spellings.values, _NUMERIC) == spellings.filled).all():
        usual, other, votes = numbers(column, where, "time")
        return Readings(_whole_if_possible(usual), _whole_if_possible(other), votes)
    if dates := _iso_dates(spellings.values):
        return _either_way(dates.usual.take(spellings.codes))
    return _spelled_dates(spellings)


def _iso_dates(column: Column) -> Readings | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return _either_way(_seconds(arrays.cast(column, kind)))
    return None


def _numbered_dates(column: Column, where: Where) -> Readings | None:
    """Dates such as 12/31/2024 23:59, if all are in the format of the first. pandas takes far longer."""
    if not len(column) or column.null_count or not re.fullmatch(_NUMBERED_DATE, first := column[0].as_py()):
        return None
    marks = as_array(re.sub("[0-9]", "", first).encode())
    usual, other, misfits = np.empty(len(column)), np.empty(len(column)), []

    def parse(rows: slice) -> None:
        offsets, text = arrays.text_buffers(arrays.joined(column[rows].cast(arrays.TEXT)))
        if not parse_dates(offsets, frozen(text, np.uint8), marks, usual[rows], other[rows]):
            misfits.append(rows)

    blocks.run(parse, blocks.every(len(column), _DATES_PER_BLOCK), -1)
    if misfits:
        return None
    fits_usual, fits_other = ~np.isnan(usual), ~np.isnan(other)
    votes = voters(fits_usual, fits_other, usual != other)
    clues = (clue_of_rows(rows, column, "time", where) for rows in votes)
    return Readings(to_arrow(usual, fits_usual), to_arrow(other, fits_other), Votes(*clues))


def _either_way(values: pa.Array) -> Readings:
    return Readings(values, values)


def _whole_if_possible(column: pa.Array) -> pa.Array:
    values = to_numpy(column, np.nan)
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    are_whole = (values == np.rint(values)).all() and (abs(values) < 2**63).all()
    return to_arrow(values.astype(np.int64) if are_whole else values, known)


def _seconds(column: Column) -> pa.Array:
    stamps = arrays.joined(column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column)
    seconds = to_numpy(stamps.cast(pa.int64())) / _TICKS[stamps.type.unit]
    return to_arrow(seconds, to_numpy(stamps.is_valid()))


def _spelled_dates(column: Spellings) -> Readings:
    """Dates that are not ISO 8601, in the format of the first."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    values = column.values.to_pandas()
    first = values.dropna().iloc[0][:60]

    def read(form: str) -> pa.Array:
        return _seconds(pa.array(pd.to_datetime(values, format=form, errors="coerce", utc=True)))

    def fits_first(form: str) -> bool:
        return not pd.isna(pd.to_datetime(first, format=form, errors="coerce", utc=True))

    with warnings.catch_warnings(action="ignore"):
        forms = filter(None, ["ISO8601", guess_datetime_format(first), *_SHORT_YEARS])
        form = next(filter(fits_first, forms), "ISO8601")
        month_first = re.sub(r"^%d(\W)%m", r"%m\1%d", form)
        day_first = re.sub(r"^%m(\W)%d", r"%d\1%m", form)
        usual = read(month_first)
        other = usual if day_first == month_first else read(day_first)
    ambiguous = to_numpy(pc.not_equal(usual, other))
    return column.readings(usual, other, ambiguous, "is not a number or a date like the others")
