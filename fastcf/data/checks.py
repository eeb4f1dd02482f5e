"""The first stage of reading: raw columns to checked ones. It can run on each part of a data set."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays, values
from fastcf.data.arrays import Column, matches, to_arrow, to_numpy
from fastcf.data.ids import as_ids
from fastcf.data.sources import row_number
from fastcf.data.values import Where
from fastcf.errors import InputError
from fastcf.kernels.csr import frozen
from fastcf.kernels.sorting import count_keys

_SIDES = ("user", "item")
_FEW_ODD = 0.1
_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|average|mean|count)( ?:| \(.*\))?$"
_UNIT = r"^(\(.*\)|\[.*\]|-+)$"


class Checked(NamedTuple):
    """Rows that passed. `table` has the columns user and item, then any of rating, time, quantity and label.

    Ids are dictionary-encoded, and int64 or text by the id rule; ratings are finite float64; times
    are numbers, null where blank. Times that could not be read are left out, and `time_problem` says why.
    """

    table: pa.Table
    skipped: Counter[str]
    time_problem: str | None
    notes: list[str]


class _Side:
    """A column of ids, as a code for each row and the distinct values."""

    def __init__(self, column: Column, noun: str):
        codes, distinct = arrays.encoded(column)
        if not arrays.is_text(distinct):
            distinct = as_ids(distinct, noun)
        self.values = arrays.trimmed(distinct) if arrays.is_text(distinct) else distinct
        self.codes = to_numpy(codes, len(distinct))
        self.noun = noun
        self.notes: list[str] = []

    def rows(self, marked: np.ndarray) -> np.ndarray:
        """Marks on the distinct values, as marks on the rows."""
        return np.append(marked, False)[self.codes] if marked.any() else np.zeros(len(self.codes), bool)

    def blank(self) -> np.ndarray:
        return self.rows(to_numpy(self.values.is_null())) | (self.codes == len(self.values))

    def matching(self, pattern: str) -> np.ndarray:
        is_text = arrays.is_text(self.values)
        return self.rows(matches(self.values, pattern) if is_text else np.zeros(0, bool))

    def equal(self, name: str) -> np.ndarray:
        return self.matching(rf"^\Q{name}\E$") if "\\E" not in name else self.rows(np.zeros(0, bool))

    def column(self, keep: np.ndarray | slice) -> pa.Array:
        """The kept rows. Only their values decide whether the ids are integers."""
        codes = self.codes[keep]
        used = count_keys(frozen(codes, np.int32).view(np.uint32), len(self.values)) > 0
        if not used.all():
            codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
        distinct = as_ids(self.values.filter(to_arrow(used)), self.noun)
        if arrays.is_text(distinct):
            distinct = self._text_ids(distinct)
        return pa.DictionaryArray.from_arrays(to_arrow(codes), distinct, safe=False)

    def _text_ids(self, distinct: pa.Array) -> pa.Array:
        """Note the ids that look like numbers spoiled on their way into the file."""
        if (whole := without_point_zero(distinct)) is not distinct:
            self.notes.append(f"Every {self.noun} id ends in .0, so {distinct[0]} is read as {whole[0]}.")
            return as_ids(whole)
        odd, rounded = ~matches(distinct, r"^-?\d+$"), matches(distinct, r"^\d(\.\d+)?E\+\d+$")
        if rounded.any():
            example = str(distinct[int(rounded.argmax())])
            self.notes.append(f"A spreadsheet may have rounded {self.noun} ids such as {example[:40]}.")
        elif 0 < odd.sum() <= _FEW_ODD * len(distinct):
            example = str(distinct[int(odd.argmax())])
            self.notes.append(f"All {self.noun} ids but {odd.sum():,} are numbers; kept {example[:40]!r} as an id.")
        return distinct


def without_point_zero(ids: Column) -> Column:
    """Text ids without their .0 if all have one: pandas writes integers so when some are blank."""
    if np.count_nonzero(matches(ids, r"^(0|-?[1-9]\d{0,14})\.0$")) == len(ids) - ids.null_count > 0:
        return pc.utf8_slice_codeunits(ids, 0, -2)
    return ids


def check(table: pa.Table, where: Where = row_number, header: Mapping[str, str] | None = None) -> Checked:
    """Check a table whose columns are named by role: user and item, then any of rating, time, quantity and label.

    `where` turns a row's position into words for an error. `header` gives the roles' names in the
    file, to recognise a header that is repeated among the rows.
    """
    user, item = (_Side(table[side], side) for side in _SIDES)
    no_user, no_item = user.blank(), item.blank()
    left_out = {
        "row with no ids": no_user & no_item,
        "row with a blank user": no_user & ~no_item,
        "row with a blank item": no_item & ~no_user,
    }
    if header:
        left_out["repeat of the header"] = user.equal(header["user"]) & item.equal(header["item"])
    keep = ~np.logical_or.reduce(list(left_out.values()))
    _refuse_strays(user, item, keep, where)
    columns = {}
    if "rating" in table.column_names:
        ratings = values.numbers(*_kept(table["rating"], keep, where))
        rated = ~np.isnan(ratings)
        if not rated.all():
            keep[keep] = rated
        left_out["row with a blank rating"] = ~rated
        columns["rating"] = to_arrow(ratings if rated.all() else ratings[rated])
    time_problem = None
    if "time" in table.column_names:
        try:
            columns["time"] = values.times(*_kept(table["time"], keep, where))
        except InputError as error:
            time_problem = str(error)
    if "quantity" in table.column_names:
        columns["quantity"] = to_arrow(values.quantities(*_kept(table["quantity"], keep, where)))
    if "label" in table.column_names:
        columns["label"] = _kept(table["label"], keep, where)[0]
    kept = slice(None) if keep.all() else keep
    columns = {"user": user.column(kept), "item": item.column(kept)} | columns
    skipped = +Counter({kind: int(np.count_nonzero(rows)) for kind, rows in left_out.items()})
    return Checked(
        pa.Table.from_arrays(list(columns.values()), list(columns)), skipped, time_problem, user.notes + item.notes
    )


def _kept(column: Column, keep: np.ndarray, where: Where) -> tuple[Column, Where]:
    """A column's kept rows, and `where` for positions among them."""
    if pa.types.is_dictionary(column.type):
        codes, distinct = arrays.encoded(column)
        column = distinct.take(codes)
    if column.type == pa.string_view():
        column = column.cast(arrays.TEXT)
    if keep.all():
        return column, where
    return column.filter(to_arrow(keep)), lambda row: where(int(np.flatnonzero(keep)[row]))


def _refuse_strays(user: _Side, item: _Side, keep: np.ndarray, where: Where) -> None:
    """Stop at a row of totals or units, or a comment, which would otherwise become a user."""
    if not keep.any() or not any(side.matching(r"\D").any() for side in (user, item)):
        return
    first, last = int(keep.argmax()), len(keep) - 1 - int(keep[::-1].argmax())
    wordy = [side.matching(r"^\D*$") & keep for side in (user, item)]
    alone = [np.count_nonzero(rows) == 1 and keep.sum() > 2 for rows in wordy]  # every other id has a digit

    def refuse(row: int, kind: str) -> None:
        ids = ", ".join(repr(str(side.values[int(side.codes[row])])[:40]) for side in (user, item))
        raise InputError(f"{where(row)} looks like {kind} and not like a rating ({ids}); remove it")

    for side, lone in zip((user, item), alone, strict=True):
        totals = np.flatnonzero(side.matching(_TOTAL) & keep)
        if totals.size and (lone or (side is user and totals.tolist() == [last] != [first])):
            refuse(int(totals[0]), "a total")
    if (comments := user.matching("^# ") & keep).any():
        refuse(int(comments.argmax()), "a comment")
    bracketed = user.matching(_UNIT)[first] and item.matching(_UNIT)[first]
    if wordy[0][first] and wordy[1][first] and (bracketed or (all(alone) and _numbered(user, item, keep))):
        refuse(first, "a header or a row of units")


def _numbered(user: _Side, item: _Side, keep: np.ndarray) -> bool:
    """Whether the users or the items are all numbers, but for one row."""
    return any(np.count_nonzero(side.matching(r"\D") & keep) == 1 for side in (user, item))
