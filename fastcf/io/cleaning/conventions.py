"""Deciding spellings that a single value cannot settle, such as a decimal comma or a day before the month.

Each part collects `Clues`. Their sum decides the `Conventions` for all parts, so the result does not depend on how the
data is divided into files. Each question has two answers: the "usual" one (decimal point, month first) and the "other"
one (decimal comma, day first). A model's schema may have settled a question already.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays, clock
from fastcf.data.arrays import Column, text, to_arrow, to_numpy
from fastcf.data.schema import NO_COLUMN, IdRule, Schema
from fastcf.errors import InputError
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.dialect import MISSING
from fastcf.io.parsing.tables import Where

DATE_ORDER = "date order"  # the key for votes on the date order; votes on the decimal mark are keyed by role


class _RivalConventions(NamedTuple):
    """The names of two ways to read the same text, such as "decimal point" (usual) and "decimal comma" (other).

    `if_unclear` ends the error message for a value that could be read either way. If it is None, that is no error.
    """

    usual: str
    other: str
    if_unclear: str | None


_DECIMALS = _RivalConventions(
    "decimal point", "decimal comma", "could have a decimal comma or a thousands comma; write it without one"
)
_RIVALS = {
    "rating": _DECIMALS,
    "time": _DECIMALS,
    "quantity": _DECIMALS._replace(if_unclear=None),  # quantities are counts, so a lone 1,200 is no fraction
    DATE_ORDER: _RivalConventions(
        "month-first order",
        "day-first order",
        'could be day or month first; say which with `date_order="dmy"` or `date_order="mdy"`',
    ),
}


@dataclass(frozen=True)
class Clue:
    """The number of rows with one kind of value, such as day-first dates, and the first of them for error messages."""

    count: int = 0
    example: str = ""

    def __add__(self, other: Clue) -> Clue:
        return Clue(self.count + other.count, self.example or other.example)


@dataclass(frozen=True)
class Votes:
    """Counts of the values that fit only the usual convention, only the other one, or both.

    The usual convention is a decimal point or month-first dates, and the other is a decimal comma or day-first dates. A
    value is `ambiguous` only if its meaning differs between the two, as that of 01/03/2024 does.
    """

    usual: Clue = Clue()
    other: Clue = Clue()
    ambiguous: Clue = Clue()

    def __add__(self, more: Votes) -> Votes:
        return Votes(self.usual + more.usual, self.other + more.other, self.ambiguous + more.ambiguous)

    def choose_other(self, rivals: _RivalConventions, settled: bool | None, settled_by: str) -> bool | None:
        """Choose between the usual convention (such as a decimal point) and the other one (such as a decimal comma).

        Return True for the other, False for the usual, and None if nothing decides it. The majority decides, unless the
        answer is `settled` already by the source named `settled_by`. A value that contradicts the answer is an error.
        If nothing decides, so is a value that could be read either way, unless `rivals.if_unclear` is None.
        """
        is_other = settled
        if is_other is None and (self.usual.count or self.other.count):
            is_other, settled_by = self.other.count > self.usual.count, "the other rows"
        if is_other is None:
            if rivals.if_unclear and self.ambiguous.count:
                raise InputError(f"{self.ambiguous.example} {rivals.if_unclear}")
            return None
        contrary, convention = (self.usual, rivals.other) if is_other else (self.other, rivals.usual)
        if contrary.count:
            raise InputError(f"{contrary.example} does not use the {convention} of {settled_by}")
        return is_other


@dataclass(frozen=True)
class IdClues:
    """The evidence on whether a column's ids are integers, and whether ids such as NA stand for blanks."""

    placeholders: Counter[str] = field(default_factory=Counter)  # the number of rows of each id such as NA or null
    busiest: Counter[str] = field(default_factory=Counter)  # the number of rows of the most common other ids
    has_words: bool = False  # some id is not an integer, however it is spelled
    has_untidy: bool = False  # some integer is written like 1.0 or 1,234
    has_fractions: bool = False  # some id is like 1.10, so 2.0 must not be taken for the integer 2
    integer_lead: int = 0  # among a sample of the distinct ids, the integers minus the others

    def __add__(self, more: IdClues) -> IdClues:
        return IdClues(
            self.placeholders + more.placeholders,
            self.busiest + more.busiest,
            self.has_words or more.has_words,
            self.has_untidy or more.has_untidy,
            self.has_fractions or more.has_fractions,
            self.integer_lead + more.integer_lead,
        )

    def rule(self, settled: IdRule | None = None) -> IdRule:
        """Decide whether the ids are integers, and which ids such as NA or null mean that the id is missing.

        Among text ids, NA may mean Namibia. There it counts as missing only if it is more common than every real id.
        `settled` is the decision that was made for a model's training data, and it takes priority.
        """
        are_integers = not self.has_words or (self.integer_lead >= 0 and not self.has_fractions)
        if settled is not None:
            are_integers = settled.are_integers
        most_rows = 0 if are_integers else max(self.busiest.values(), default=0)
        blanks = {spelling for spelling, rows in self.placeholders.items() if rows > most_rows}
        if settled is not None:
            blanks = (blanks | (set(settled.blanks) & set(self.placeholders))) - set(settled.not_blanks)
        return IdRule(are_integers, tuple(sorted(blanks)), tuple(sorted(set(self.placeholders) - blanks)))


class Conventions(NamedTuple):
    """The decisions on how to read all the files of a source: decimal mark, date order, time unit and id spelling.

    The defaults suit a clean file.
    """

    schema: Schema = Schema(time_unit=clock.SECONDS)
    respelled: frozenset[str] = frozenset()  # the sides that have integer ids to tidy
    time_problem: str | None = None  # why the times cannot be used

    def takes_other_reading(self, role: str, votes_on: str) -> bool:
        """Return whether a column has the day first (if `votes_on` is `DATE_ORDER`), or else a decimal comma."""
        return self.schema.date_order == "dmy" if votes_on == DATE_ORDER else bool(self.schema.decimal_comma.get(role))

    @property
    def are_plain(self) -> bool:
        """Return whether these conventions give the same rows as the default `Conventions()`."""
        schema = self.schema
        has_other_reading = schema.date_order == "dmy" or any(schema.decimal_comma.values())
        has_blanks = schema.user_ids.blanks or schema.item_ids.blanks
        in_seconds = schema.time_unit in (None, clock.SECONDS)
        return in_seconds and not (has_other_reading or has_blanks or self.respelled or self.time_problem)


@dataclass(frozen=True)
class Clues:
    """The evidence, from one or more files, on how ids, numbers and dates are written, such as with a decimal comma.

    Use `+` to combine the evidence of several files, which must have the same columns.
    """

    first_part: str  # the name of the part that `names` and `schema` come from
    names: dict[str, str]  # the column's name for each role
    schema: Schema
    user: IdClues
    item: IdClues
    votes: dict[str, Votes]  # by role, or `DATE_ORDER`
    time_units: Counter[str]  # the number of rows in each unit, such as seconds
    time_problem: str | None  # why the times cannot be used

    def __add__(self, more: Clues) -> Clues:
        if _describe_columns(more.names).casefold() != _describe_columns(self.names).casefold():
            raise InputError(
                f"its parts differ in their columns: {self.first_part} has {_describe_columns(self.names)}, "
                f"and {more.first_part} has {_describe_columns(more.names)}; fix them, or name one file"
            )
        return replace(
            self,
            user=self.user + more.user,
            item=self.item + more.item,
            votes={key: self.votes.get(key, Votes()) + more.votes.get(key, Votes()) for key in self.votes | more.votes},
            time_units=self.time_units + more.time_units,
            time_problem=self.time_problem or more.time_problem,
        )

    def settle(self, options: ReadOptions) -> Conventions:
        """Decide the decimal marks, the date order, the time unit and how to read the ids, from the collected evidence.

        `options.date_order` and a model's `options.schema` count too. If the times conflict, that is recorded in the
        result's `time_problem`. A conflict in another column raises an error.
        """
        known = options.schema
        decided, time_problem = {}, self.time_problem
        for key, votes in self.votes.items():
            try:
                decided[key] = votes.choose_other(_RIVALS[key], *_required_convention(key, votes, options))
            except InputError as error:
                if key not in ("time", DATE_ORDER):
                    raise
                time_problem = time_problem or str(error)
        is_day_first = decided.pop(DATE_ORDER, None)
        schema = replace(
            self.schema,
            encoding=options.encoding,
            sheet=options.sheet,
            user_ids=self.user.rule(known.user_ids if known else None),
            item_ids=self.item.rule(known.item_ids if known else None),
            decimal_comma={role: has_comma for role, has_comma in decided.items() if has_comma is not None},
            date_order=options.date_order if is_day_first is None else ("mdy", "dmy")[is_day_first],
            time_unit=self._time_unit(known.time_unit if known else None),
        )
        if time_problem:
            schema = replace(schema, columns={**schema.columns, "time": NO_COLUMN}, time_unit=None)
        sides = {"user": self.user, "item": self.item}
        respelled = (side for side, ids in sides.items() if ids.has_untidy and schema.id_rule(side).are_integers)
        return Conventions(schema, frozenset(respelled), time_problem)

    def _time_unit(self, settled: str | None) -> str | None:
        """Return the time unit of most rows. `settled` is the unit of a model's data, which is also the default.

        If the model's times only give an order (`clock.STEPS`), numbers that look like spreadsheet dates do so too.
        """
        own = max(self.time_units, key=self.time_units.__getitem__, default=settled)
        return clock.STEPS if settled == clock.STEPS and own == clock.SERIAL_DAYS else own


def _required_convention(key: str, votes: Votes, options: ReadOptions) -> tuple[bool | None, str]:
    """Check whether the `date_order` option or a model's schema dictates the date order or the decimal mark.

    Return (True for day first or a decimal comma, False for the opposite, or None if nothing dictates it; the name of
    what dictates it). Unless the options are strict, the schema gives way to the data's own evidence in `votes`.
    """
    if key == DATE_ORDER and options.date_order:
        return options.date_order == "dmy", "`date_order`"
    known = options.schema
    shows_its_own = bool(votes.usual.count or votes.other.count)
    if known is None or (shows_its_own and not options.is_strict):
        return None, ""
    if key == DATE_ORDER:
        return None if known.date_order is None else known.date_order == "dmy", "the model's data"
    return known.decimal_comma.get(key), "the model's data"


def _describe_columns(names: dict[str, str]) -> str:
    return ", ".join(f"{role} = {name}" for role, name in names.items())


class Readings(NamedTuple):
    """A column parsed twice: with a decimal point or month first (`usual`), and with a comma or day first (`other`).

    Blank or unreadable values are null. `votes` counts the values that fit each way.
    """

    usual: pa.Array
    other: pa.Array
    votes: Votes = Votes()
    votes_on: str = ""  # `DATE_ORDER` for dates; empty for numbers, whose votes are on the decimal mark


def clue_of_rows(marked: np.ndarray, column: Column, noun: str, where: Where) -> Clue:
    """Count the rows of a text column where `marked` is true, and describe the first of them."""
    if not marked.any():
        return Clue()
    row = int(marked.argmax())
    return Clue(int(np.count_nonzero(marked)), f"{where(row)}: the {noun} {column[row].as_py()[:60]!r}")


class DistinctText:
    """A text column stored as its distinct values, so that each value is parsed only once.

    `values` is null where blank, and `codes` holds each row's index into `values`.
    """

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
        """Count the rows whose value is marked, and describe the first. `marked` is a mask over the distinct values."""
        if not marked.any():
            return Clue()
        rows = to_numpy(to_arrow(marked).take(self.codes))
        column = pa.DictionaryArray.from_arrays(self.codes, self.values, safe=False)
        return clue_of_rows(rows, column, self.noun, self._where)

    def readings(self, usual: pa.Array, other: pa.Array, ambiguous: np.ndarray, if_unfit: str) -> Readings:
        """Expand two parsed versions of the distinct values to all the rows, and count the rows that fit each version.

        `usual` assumes a decimal point or month first, and `other` a decimal comma or day first. A value that fits
        neither raises an error that ends with `if_unfit`.
        """
        fits_usual, fits_other = to_numpy(usual.is_valid()), to_numpy(other.is_valid())
        if (unfit := self.clue(self.filled & ~fits_usual & ~fits_other)).count:
            raise InputError(f"{unfit.example} {if_unfit}")
        marks = fits_usual & ~fits_other, fits_other & ~fits_usual, fits_usual & fits_other & ambiguous
        usual_rows = usual.take(self.codes)
        return Readings(
            usual_rows, usual_rows if other is usual else other.take(self.codes), Votes(*map(self.clue, marks))
        )
