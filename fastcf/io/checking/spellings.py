"""A text column's distinct values, so that a rule runs once for each and not once for each row."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, text, to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.checking.conventions import Clue, Votes
from fastcf.io.parsing.dialect import MISSING
from fastcf.io.parsing.tables import Where


class Readings(NamedTuple):
    """A column's numbers by the usual convention and by the other, null where blank or unfit."""

    usual: pa.Array
    other: pa.Array
    votes: Votes = Votes()
    votes_on: str = ""  # `DATE_ORDER` for dates. Numbers vote on the decimal mark.


def clue_of_rows(marked: np.ndarray, column: Column, noun: str, where: Where) -> Clue:
    """The marked rows of a text column."""
    if not marked.any():
        return Clue()
    row = int(marked.argmax())
    return Clue(int(np.count_nonzero(marked)), f"{where(row)}: the {noun} {column[row].as_py()[:60]!r}")


class Spellings:
    """`values` are distinct, and null where blank. `codes` has each row's place among them."""

    def __init__(self, column: Column, noun: str, where: Where):
        self.codes, distinct = arrays.encoded(column)
        try:
            values = arrays.trimmed(distinct)
        except pa.ArrowException:
            raise InputError(f"the {noun} column holds {distinct.type} values") from None
        self.values = pc.if_else(pc.match_substring_regex(values, MISSING), text(None), values)
        self.filled = to_numpy(self.values.is_valid())
        self.noun, self._where = noun, where

    def clue(self, marked: np.ndarray) -> Clue:
        """The rows whose value is marked."""
        if not marked.any():
            return Clue()
        rows = to_numpy(to_arrow(marked).take(self.codes))
        column = pa.DictionaryArray.from_arrays(self.codes, self.values, safe=False)
        return clue_of_rows(rows, column, self.noun, self._where)

    def readings(self, usual: pa.Array, other: pa.Array, ambiguous: np.ndarray, if_unfit: str) -> Readings:
        """Two readings of the distinct values, as readings of the rows. Each value must fit one."""
        fits_usual, fits_other = to_numpy(usual.is_valid()), to_numpy(other.is_valid())
        if (unfit := self.clue(self.filled & ~fits_usual & ~fits_other)).count:
            raise InputError(f"{unfit.example} {if_unfit}")
        marks = fits_usual & ~fits_other, fits_other & ~fits_usual, fits_usual & fits_other & ambiguous
        usual_rows = usual.take(self.codes)
        return Readings(
            usual_rows, usual_rows if other is usual else other.take(self.codes), Votes(*map(self.clue, marks))
        )
