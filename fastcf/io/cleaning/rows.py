"""Cleaning the rows of one part (`CheckedPart`), and describing what the cleaned parts hold (`Contents`)."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from fastcf.data import arrays, clock
from fastcf.data.arrays import Column, to_arrow, to_numpy
from fastcf.data.ids import Ids
from fastcf.data.summary import Summary, counted, describe_skipped
from fastcf.errors import InputError
from fastcf.io.cleaning.conventions import DATE_ORDER, Clues, Conventions, Readings
from fastcf.io.cleaning.events import describe_kinds, weigh_kinds
from fastcf.io.cleaning.ids import PLACEHOLDER, CodedIds, IdColumn, id_notes
from fastcf.io.cleaning.values import parse_numbers, parse_quantities, parse_times
from fastcf.io.layouts.columns import RawRows
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.dialect import TOTAL
from fastcf.io.parsing.tables import EmptyError, Where
from fastcf.runtime.blocks import in_order

_OFTEN_BLANK = 1 / 3  # if more than this share of the users is blank, the summary suggests another user column
_READERS = {"rating": parse_numbers, "time": parse_times, "quantity": parse_quantities}

_UNIT = r"^(\(.*\)|\[.*\]|--+)$"  # a cell in a row of units or rules, such as (id) or ---


class CleanRows(NamedTuple):
    """The usable rows of one file or DataFrame. `skipped` counts the other rows by reason.

    `values` holds any of the columns rating (always finite), time and quantity (null where blank), and label.
    """

    user: CodedIds
    item: CodedIds
    values: dict[str, Column]
    skipped: Counter[str]
    notes: tuple[str, ...]
    kinds: Counter[str]  # the rows of each kind of event


class CheckedPart:
    """One file or DataFrame, with its unusable rows marked, and its numbers and dates parsed in both possible ways.

    Its `clues` are evidence on which way is right, such as day first or month first. Add up the `clues` of all the
    files, call `settle` on the sum, and pass the result to `cleaned`.
    """

    def __init__(self, raw: RawRows, name: str = ""):
        # Popping frees the raw ids as soon as they have codes.
        self._in_order = partial(in_order, size=len(raw.columns["user"]))
        self._user, self._item = self._in_order(lambda side: IdColumn(raw.columns.pop(side), side), ("user", "item"))
        self._notes = tuple(raw.notes)
        where = (lambda row: f"{raw.where(row)} of {name}") if name else raw.where
        left_out = _without_ids(self._user.blank(), self._item.blank())
        if raw.full_user_column and np.mean(left_out.get("row with a blank user", 0)) > _OFTEN_BLANK:
            self._notes += (f'Many users are blank; `user_col="{raw.full_user_column}"` would keep their rows.',)
        if raw.has_header and arrays.is_text(self._user.values):
            user_name, item_name = (frozenset([raw.names[side]]) for side in ("user", "item"))
            left_out["repeat of the header"] = self._user.among(user_name) & self._item.among(item_name)
        keep = np.ones(len(self._user.codes), bool)
        for rows in left_out.values():
            keep &= ~rows
        _refuse_non_data_rows(self._user, self._item, keep, where)

        self._kinds: Counter[str] = Counter()
        other_kinds: Counter[str] = Counter()
        if "event" in raw.columns:
            weights, self._kinds, other_kinds = weigh_kinds(raw.columns.pop("event"), keep, raw.schema.event_weights)
            keep &= weights > 0
            if raw.schema.event_weights:
                raw.columns["rating"] = to_arrow(weights)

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
        self._skipped = raw.skipped + _count_by_reason(left_out) + other_kinds

        arrays.release_memory(len(keep))
        votes = {readings.votes_on or role: readings.votes for role, readings in self._readings.items()}
        user_clues, item_clues = self._in_order(lambda ids: ids.clues(self._keep), (self._user, self._item))
        self.clues = Clues(
            first_part=name,
            names=raw.names,
            schema=raw.schema,
            user=user_clues,
            item=item_clues,
            votes=votes,
            time_units=self._time_units(),
            time_problem=time_problem,
        )

    def _time_units(self) -> Counter[str]:
        """Return the unit that this part's times seem to have, with the number of rows that have a time."""
        if (readings := self._readings.get("time")) is None:
            return Counter()
        values = min(readings.usual, readings.other, key=lambda each: each.null_count).drop_null()
        unit = clock.SECONDS if readings.votes_on == DATE_ORDER else clock.unit_of(to_numpy(values))
        return Counter({unit: len(values)} if unit else {})

    def _drop_blank_ratings(self, keep: np.ndarray) -> np.ndarray:
        """Set `keep` to False where the rating is blank. Return a mask of those rows among the ones kept before."""
        usual, other, votes, _ = self._readings["rating"]
        blank = np.isnan(to_numpy(usual, np.nan))
        if blank.any():
            blank &= np.isnan(to_numpy(other, np.nan))
            keep[keep] = ~blank
            self._readings["rating"] = Readings(usual.filter(to_arrow(~blank)), other.filter(to_arrow(~blank)), votes)
        return blank

    def cleaned(self, conventions: Conventions) -> CleanRows:
        """Return the usable rows, with ids, numbers and times read according to `conventions`."""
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
            skipped = skipped + _count_by_reason(_without_ids(no_user[rows], no_item[rows]))
            has_ids = ~(no_user | no_item)[rows]
            keep, values = rows[has_ids], {role: column.filter(to_arrow(has_ids)) for role, column in values.items()}
        user, item = self._in_order(
            lambda ids: ids.kept(keep, ids.noun in conventions.respelled), (self._user, self._item)
        )
        return CleanRows(user, item, values, skipped, self._notes, self._kinds)


def _in_seconds(times: pa.Array, unit: str | None) -> pa.Array:
    is_valid = to_numpy(times.is_valid()) if times.null_count else None
    return to_arrow(clock.in_seconds(to_numpy(times), unit), is_valid)


def _without_ids(no_user: np.ndarray, no_item: np.ndarray) -> dict[str, np.ndarray]:
    """Return masks of the rows that lack a user, an item or both, keyed by the reason that the summary gives."""
    if not (no_user.any() or no_item.any()):
        return {}
    return {
        "row with no ids": no_user & no_item,
        "row with a blank user": no_user & ~no_item,
        "row with a blank item": no_item & ~no_user,
    }


def _count_by_reason(left_out: dict[str, np.ndarray]) -> Counter[str]:
    """Count the rows in each mask, and leave out the reasons that have none."""
    return +Counter({kind: int(np.count_nonzero(rows)) for kind, rows in left_out.items()})


def _kept(column: Column, keep: np.ndarray, where: Where) -> tuple[Column, Where]:
    """Filter a column to the rows where `keep` is true, and return it with a matching `where` function.

    Such a function turns a row's index into text for an error message, such as "line 12".
    """
    if pa.types.is_dictionary(column.type):
        codes, distinct = arrays.encoded(column)
        column = distinct.take(codes)
    if column.type == pa.string_view():
        column = column.cast(arrays.TEXT)
    if keep.all():
        return column, where
    rows = np.flatnonzero(keep)
    return column.filter(to_arrow(keep)), lambda row: where(int(rows[row]))


def _refuse_non_data_rows(user: IdColumn, item: IdColumn, keep: np.ndarray, where: Where) -> None:
    """Raise an error if a kept row looks like a total, a comment or a second header rather than a rating."""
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
        is_only_in_last_row = totals.tolist() == [last] and last != first
        if totals.size and (is_alone or (side is user and is_only_in_last_row)):
            refuse(int(totals[0]), "a total")
    if (comments := user.matching("^# ") & keep).any():
        refuse(int(comments.argmax()), "a comment")
    if user.matching(_UNIT)[first] and item.matching(_UNIT)[first]:
        refuse(first, "a header or a row of units")
    if wordy[0][first] and wordy[1][first] and all(alone):
        are_numbered = any(np.count_nonzero(side.matching(r"\D") & keep) == 1 for side in sides)
        if are_numbered:
            refuse(first, "a header or a row of units")


class AllSkippedError(InputError):
    """The source has rows, but every one of them had to be skipped."""


class Contents(NamedTuple):
    """The distinct users and items of one or more cleaned files, with their earliest time, skipped rows and notes."""

    users: Ids
    items: Ids
    earliest: float | None  # the earliest time, which blank times are set to; None if there are no times
    blank_times: int
    skipped: Counter[str]  # the number of skipped rows, by reason
    notes: tuple[str, ...]
    kinds: Counter[str]  # the rows of each kind of event

    @classmethod
    def of(cls, rows: CleanRows) -> Contents:
        """Collect the distinct users and items, the earliest time and the counts of problems from one file's rows."""
        users, items = Ids(rows.user.distinct, noun="user"), Ids(rows.item.distinct, noun="item")
        times = rows.values.get("time")
        has_times = times is not None and times.null_count < len(times)
        earliest = to_numpy(times.drop_null()).min() if times is not None and has_times else None
        return cls(
            users, items, earliest, 0 if times is None else times.null_count, rows.skipped, rows.notes, rows.kinds
        )

    @classmethod
    def union(cls, parts: Sequence[Contents]) -> Contents:
        """Combine the facts on several files: unite their ids and notes, add up counts, and keep the earliest time."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            Ids.union(*(part.users for part in parts)),
            Ids.union(*(part.items for part in parts)),
            min((part.earliest for part in parts if part.earliest is not None), default=None),
            sum(part.blank_times for part in parts),
            sum((part.skipped for part in parts), Counter()),
            tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            sum((part.kinds for part in parts), Counter()),
        )

    def require_rows(self) -> None:
        """Raise `EmptyError` or `AllSkippedError` if there is no usable row."""
        if not len(self.users):
            why = f" {describe_skipped(self.skipped)}" if self.skipped else ""
            raise (AllSkippedError if self.skipped else EmptyError)(f"there are no rows with ratings.{why}")

    def summary(self, source: str, names: dict[str, str], conventions: Conventions, options: ReadOptions) -> Summary:
        """Return the summary of what was read. `names` has the column's name for each role.

        The numbers of ratings, users and items are left at 0. They are filled in after duplicates have been merged.
        """
        notes = [*self.notes, *id_notes(self.users, conventions), *id_notes(self.items, conventions)]
        if conventions.time_problem:
            notes.append(f"Times are not used ({conventions.time_problem}).")
            names = {role: name for role, name in names.items() if role != "time"}
        elif self.blank_times and self.earliest is None:
            notes.append("Every time is blank.")
        elif self.blank_times:
            notes.append(f"Took {counted(self.blank_times, 'row with a blank time')} as the earliest.")
        weights = conventions.schema.event_weights
        if self.kinds:
            notes.append(describe_kinds(self.kinds, weights))
        if "rating" not in names and options.layout == "table" and not weights:
            value = "each pair counts its rows" if options.duplicates == "sum" else "the data is binary"
            notes.append(f"No rating column, so {value}; `rating_col` names one.")
        return Summary(0, 0, 0, source, names, dict(self.skipped), duplicates=options.duplicates, notes=tuple(notes))
