"""What the parts hold between them, and the summary that says so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastcf.data.arrays import to_numpy
from fastcf.data.ids import Ids
from fastcf.data.summary import Summary, counted, describe_skipped
from fastcf.errors import InputError
from fastcf.io.cleaning.conventions import Conventions
from fastcf.io.cleaning.ids import id_notes
from fastcf.io.cleaning.rows import CleanRows
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import EmptyError


class AllSkippedError(InputError):
    """The source has rows, but every one of them had to be skipped."""


class Contents(NamedTuple):
    """The distinct users and items of one or more cleaned parts, and the facts that the summary reports."""

    users: Ids
    items: Ids
    earliest: float | None  # the earliest time, which blank times are set to; None if there are no times
    blank_times: int
    skipped: Counter[str]  # the number of skipped rows, by reason
    notes: tuple[str, ...]

    @classmethod
    def of(cls, rows: CleanRows) -> Contents:
        """Return the contents of one cleaned part."""
        users, items = Ids(rows.user.distinct, noun="user"), Ids(rows.item.distinct, noun="item")
        times = rows.values.get("time")
        has_times = times is not None and times.null_count < len(times)
        earliest = to_numpy(times.drop_null()).min() if times is not None and has_times else None
        return cls(users, items, earliest, 0 if times is None else times.null_count, rows.skipped, rows.notes)

    @classmethod
    def union(cls, parts: Sequence[Contents]) -> Contents:
        """Combine the contents of several parts: unite their ids and notes, and add up their counts."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            Ids.union(*(part.users for part in parts)),
            Ids.union(*(part.items for part in parts)),
            min((part.earliest for part in parts if part.earliest is not None), default=None),
            sum(part.blank_times for part in parts),
            sum((part.skipped for part in parts), Counter()),
            tuple(dict.fromkeys(note for part in parts for note in part.notes)),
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
        if "rating" not in names and options.layout == "table":
            value = "each pair counts its rows" if options.duplicates == "sum" else "the data is binary"
            notes.append(f"No rating column, so {value}; `rating_col` names one.")
        return Summary(0, 0, 0, source, names, dict(self.skipped), duplicates=options.duplicates, notes=tuple(notes))
