"""Checking one part's rows: first for what it shows alone, then under the conventions of all the parts."""

from collections import Counter
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from fastcf.data import arrays, clock
from fastcf.data.arrays import Column, to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.cleaning.conventions import DATE_ORDER, Clues, Conventions, Readings
from fastcf.io.cleaning.ids import PLACEHOLDER, CodedIds, IdColumn
from fastcf.io.cleaning.numbers import numbers, quantities
from fastcf.io.cleaning.times import times
from fastcf.io.layouts.raw import RawRows
from fastcf.io.parsing.dialect import TOTAL
from fastcf.io.parsing.tables import Where
from fastcf.runtime.blocks import in_order

_OFTEN_BLANK = 1 / 3  # if this share of the users is blank, the summary names a column that has none such
_READERS = {"rating": numbers, "time": times, "quantity": quantities}


class CleanRows(NamedTuple):
    """Usable rows. `values` has any of rating (finite), time and quantity (null where blank) and label."""

    user: CodedIds
    item: CodedIds
    values: dict[str, Column]
    skipped: Counter[str]
    notes: tuple[str, ...]


class CheckedPart:
    """A part whose values all have some reading. Its `clues` help to settle which."""

    def __init__(self, raw: RawRows, name: str = ""):
        # Popping frees the raw ids as soon as they have codes.
        self._user, self._item = in_order(lambda side: IdColumn(raw.columns.pop(side), side), ("user", "item"))
        self._notes = tuple(raw.notes)
        where = (lambda row: f"{raw.where(row)} of {name}") if name else raw.where
        left_out = _without_ids(self._user.blank(), self._item.blank())
        if raw.full_user_column and np.mean(left_out.get("row with a blank user", 0)) > _OFTEN_BLANK:
            name = raw.full_user_column
            self._notes += (f'Many users are blank; `user_col="{name}"` would keep their rows.',)
        if raw.has_header and arrays.is_text(self._user.values):
            user_name, item_name = (frozenset([raw.names[side]]) for side in ("user", "item"))
            left_out["repeat of the header"] = self._user.among(user_name) & self._item.among(item_name)
        keep = np.ones(len(self._user.codes), bool)
        for rows in left_out.values():
            keep &= ~rows
        refuse_strays(self._user, self._item, keep, where)

        self._readings: dict[str, Readings] = {}
        time_problem = None
        for role in [role for role in _READERS if role in raw.columns]:
            arrays.release_memory(len(keep))
            try:
                self._readings[role] = _READERS[role](*_kept(raw.columns.pop(role), keep, where))
            except InputError as error:
                if role != "time":
                    raise
                time_problem = str(error)
            if role == "rating":
                left_out["row with a blank rating"] = self._drop_blank_ratings(keep)
        self._labels = _kept(raw.columns["label"], keep, where)[0] if "label" in raw.columns else None
        self._keep = slice(None) if keep.all() else keep
        self._skipped = raw.skipped + _counted(left_out)

        arrays.release_memory(len(keep))
        votes = {readings.votes_on or role: readings.votes for role, readings in self._readings.items()}
        user_clues, item_clues = in_order(lambda ids: ids.clues(self._keep), (self._user, self._item))
        self.clues = Clues(name, raw.names, raw.form, user_clues, item_clues, votes, self._time_units(), time_problem)

    def _time_units(self) -> Counter[str]:
        if (readings := self._readings.get("time")) is None:
            return Counter()
        values = min(readings.usual, readings.other, key=lambda each: each.null_count).drop_null()
        unit = clock.SECONDS if readings.votes_on == DATE_ORDER else clock.unit_of(to_numpy(values))
        return Counter({unit: len(values)} if unit else {})

    def _drop_blank_ratings(self, keep: np.ndarray) -> np.ndarray:
        """Clear `keep` where the rating is blank, and return marks on those of the kept rows."""
        usual, other, votes, _ = self._readings["rating"]
        blank = np.isnan(to_numpy(usual, np.nan))
        if blank.any():
            blank &= np.isnan(to_numpy(other, np.nan))
            keep[keep] = ~blank
            self._readings["rating"] = Readings(usual.filter(to_arrow(~blank)), other.filter(to_arrow(~blank)), votes)
        return blank

    def cleaned(self, conventions: Conventions) -> CleanRows:
        values = {
            role: readings.other if conventions.takes_other_reading(role, readings.votes_on) else readings.usual
            for role, readings in self._readings.items()
            if not (role == "time" and conventions.time_problem)
        }
        if "time" in values and self._readings["time"].votes_on != DATE_ORDER:
            values["time"] = _in_seconds(values["time"], conventions.schema.time_unit)
        if self._labels is not None:
            values["label"] = self._labels
        keep, skipped = self._keep, self._skipped
        user_blanks, item_blanks = conventions.schema.user_ids.blanks, conventions.schema.item_ids.blanks
        if user_blanks or item_blanks:
            no_user, no_item = self._user.among(user_blanks), self._item.among(item_blanks)
            rows = np.arange(len(no_user))[keep]
            skipped = skipped + _counted(_without_ids(no_user[rows], no_item[rows]))
            has_ids = ~(no_user | no_item)[rows]
            keep, values = rows[has_ids], {role: column.filter(to_arrow(has_ids)) for role, column in values.items()}
        user, item = in_order(lambda ids: ids.kept(keep, ids.noun in conventions.respelled), (self._user, self._item))
        return CleanRows(user, item, values, skipped, self._notes)


def _in_seconds(times: pa.Array, unit: str | None) -> pa.Array:
    is_valid = to_numpy(times.is_valid()) if times.null_count else None
    return to_arrow(clock.in_seconds(to_numpy(times), unit), is_valid)


def _without_ids(no_user: np.ndarray, no_item: np.ndarray) -> dict[str, np.ndarray]:
    if not (no_user.any() or no_item.any()):
        return {}
    return {
        "row with no ids": no_user & no_item,
        "row with a blank user": no_user & ~no_item,
        "row with a blank item": no_item & ~no_user,
    }


def _counted(left_out: dict[str, np.ndarray]) -> Counter[str]:
    return +Counter({kind: int(np.count_nonzero(rows)) for kind, rows in left_out.items()})


def _kept(column: Column, keep: np.ndarray, where: Where) -> tuple[Column, Where]:
    """A column's kept rows, and `where` for positions among them."""
    if pa.types.is_dictionary(column.type):
        codes, distinct = arrays.encoded(column)
        column = distinct.take(codes)
    if column.type == pa.string_view():
        column = column.cast(arrays.TEXT)
    if keep.all():
        return column, where
    rows = np.flatnonzero(keep)
    return column.filter(to_arrow(keep)), lambda row: where(int(rows[row]))


_UNIT = r"^(\(.*\)|\[.*\]|--+)$"


def refuse_strays(user: IdColumn, item: IdColumn, keep: np.ndarray, where: Where) -> None:
    sides = user, item
    if not keep.any() or not any(side.matching(r"\D").any() for side in sides):
        return
    first, last = int(keep.argmax()), len(keep) - 1 - int(keep[::-1].argmax())
    wordy = [side.matching(r"^\D*$") & ~side.matching(PLACEHOLDER) & keep for side in sides]
    alone = [np.count_nonzero(rows) == 1 and keep.sum() > 2 for rows in wordy]  # every other id has a digit

    def refuse(row: int, kind: str) -> NoReturn:
        ids = ", ".join(repr(side.spelling(row)[:40]) for side in sides)
        raise InputError(f"{where(row)} looks like {kind} and not like a rating ({ids}); remove it")

    for side, is_alone in zip(sides, alone, strict=True):
        totals = np.flatnonzero(side.matching(TOTAL) & keep)
        if totals.size and (is_alone or (side is user and totals.tolist() == [last] != [first])):
            refuse(int(totals[0]), "a total")
    if (comments := user.matching("^# ") & keep).any():
        refuse(int(comments.argmax()), "a comment")
    if user.matching(_UNIT)[first] and item.matching(_UNIT)[first]:
        refuse(first, "a header or a row of units")
    if wordy[0][first] and wordy[1][first] and all(alone):
        are_numbered = any(np.count_nonzero(side.matching(r"\D") & keep) == 1 for side in sides)
        if are_numbered:
            refuse(first, "a header or a row of units")
