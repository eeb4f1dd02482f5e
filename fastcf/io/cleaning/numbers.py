"""Reading ratings and quantities as people spell them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, matches, text, to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.cleaning.conventions import Readings, Spellings, Votes, clue_of_rows
from fastcf.io.parsing.tables import Where

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MAY_BE_GROUPED = r"^[-+]?[1-9]\d?\d?\.\d{3}$"  # 1.234, if another part or a model's data has a decimal comma
_RETURN = r"^\s*([-\x{2212}(]\s*[\d.,]|[0.,]+(\s|$))|\d-\s*$"  # -2, (2), 2- or 0


def numbers(column: Column, where: Where, noun: str = "rating") -> Readings:
    """Parse a column as float64 in two ways: with a decimal point and with a decimal comma. NaN counts as a blank."""
    try:
        values = arrays.joined(arrays.cast(column, pa.float64(), safe=False))
        readings = Readings(values, values, _votes_for_the_point(column, where, noun))
        if readings.votes.usual.count and matches(column, _MAY_BE_GROUPED).any():
            readings = _parse_number_text(Spellings(column, noun, where))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        readings = _parse_number_text(Spellings(column, noun, where))
    for values in (readings.usual,) if readings.other is readings.usual else (readings.usual, readings.other):
        if (endless := np.isinf(to_numpy(values))).any():
            row = int(endless.argmax())
            raise InputError(f"{where(row)}: the {noun} {str(column[row])[:60]!r} is not a finite number")
    return readings


def quantities(column: Column, where: Where) -> Readings:
    """Parse a column of quantities as numbers, with a decimal point and with a decimal comma.

    Quantities serve only to detect returns. So if some are like "500 g" and none is a return, all are taken as 1.
    """
    try:
        return numbers(column, where, "quantity")
    except InputError as error:
        if arrays.is_text(column) and not matches(column, _RETURN).any():
            ones = to_arrow(np.ones(len(column)))
            return Readings(ones, ones)
        raise InputError(f'{error}; or give `quantity_col="none"`') from None


def _votes_for_the_point(column: Column, where: Where, noun: str) -> Votes:
    """Count each text value that contains "." as a vote for the decimal point."""
    if not arrays.is_text(column):
        return Votes()
    return Votes(usual=clue_of_rows(to_numpy(pc.match_substring(column, ".")), column, noun, where))


def _parse_number_text(column: Spellings) -> Readings:
    """Parse numbers that Arrow cannot cast, such as "4,5", "1 234" and "true", with each decimal mark."""
    values = pc.replace_substring(column.values, "\u2212", "-")
    if matches(values, "[０-９]").any():
        values = pc.utf8_normalize(values, "NFKC")
    for word, digit in (("true", "1"), ("false", "0")):
        values = pc.replace_substring_regex(values, f"(?i)^{word}$", digit)
    spaced = pc.match_substring_regex(values, r"^[-+]?\d{1,3}([\p{Zs}'’]\d{3})+([.,]\d+)?$")
    values = pc.if_else(spaced, pc.replace_substring_regex(values, r"[\p{Zs}'’]", ""), values)
    if_unfit = f"is not a number; mend it, or choose another column with `{column.noun}_col`"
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
