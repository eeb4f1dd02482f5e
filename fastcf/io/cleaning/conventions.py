"""Spellings that no one value settles, such as a decimal comma or a day before the month.

Each part gives its clues, and their sum decides for all. So a data set reads alike however it is cut into parts,
and wherever they are read. Where a model's schema has settled a spelling already, that holds.
"""

from __future__ import annotations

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

DATE_ORDER = "date order"  # the key of the votes on it. Those on a decimal comma have their column's role.


class _Dispute(NamedTuple):
    """Two ways to read a column, and what to say if its values fit both."""

    usual: str
    other: str
    if_unclear: str | None


_DECIMALS = _Dispute(
    "decimal point", "decimal comma", "could have a decimal comma or a thousands comma; write it without one"
)
_DISPUTES = {
    "rating": _DECIMALS,
    "time": _DECIMALS,
    "quantity": _DECIMALS._replace(if_unclear=None),  # quantities are counts, so a lone 1,200 is no fraction
    DATE_ORDER: _Dispute(
        "month-first order",
        "day-first order",
        'could be day or month first; say which with `date_order="dmy"` or `date_order="mdy"`',
    ),
}


@dataclass(frozen=True)
class Clue:
    """How many values are of some kind, and the place and spelling of the first."""

    count: int = 0
    example: str = ""

    def __add__(self, other: Clue) -> Clue:
        return Clue(self.count + other.count, self.example or other.example)


@dataclass(frozen=True)
class Votes:
    """The values that fit only the usual of two conventions, only the other, or both with different meanings."""

    usual: Clue = Clue()
    other: Clue = Clue()
    ambiguous: Clue = Clue()

    def __add__(self, more: Votes) -> Votes:
        return Votes(self.usual + more.usual, self.other + more.other, self.ambiguous + more.ambiguous)

    def favour_other(self, dispute: _Dispute, settled: bool | None, settled_by: str) -> bool | None:
        """Whether the other convention holds; None if it makes no difference. A value that contradicts is an error."""
        is_other = settled
        if is_other is None and (self.usual.count or self.other.count):
            is_other, settled_by = self.other.count > self.usual.count, "the other rows"
        if is_other is None:
            if dispute.if_unclear and self.ambiguous.count:
                raise InputError(f"{self.ambiguous.example} {dispute.if_unclear}")
        elif (odd := self.usual if is_other else self.other).count:
            raise InputError(f"{odd.example} does not use the {dispute[is_other]} of {settled_by}")
        return is_other


@dataclass(frozen=True)
class IdClues:
    """What a column of ids shows. `placeholders` counts the rows of NA and its like, and `busiest` those of others."""

    placeholders: Counter[str] = field(default_factory=Counter)
    busiest: Counter[str] = field(default_factory=Counter)
    has_words: bool = False  # ids that are no integer in any spelling
    has_untidy: bool = False  # integers such as 1.0 and 1,234
    has_fractions: bool = False  # ids such as 1.10, beside which 2.0 is no integer either
    integer_lead: int = 0  # how many more of the distinct ids are integers than are not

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
        """Among words, NA may be Namibia. It is a blank there only if it is commoner than any other id."""
        are_integers = not self.has_words or (self.integer_lead >= 0 and not self.has_fractions)
        if settled is not None:
            are_integers = settled.are_integers
        most_rows = 0 if are_integers else max(self.busiest.values(), default=0)
        blanks = {spelling for spelling, rows in self.placeholders.items() if rows > most_rows}
        if settled is not None:
            blanks = (blanks | (set(settled.blanks) & set(self.placeholders))) - set(settled.not_blanks)
        return IdRule(are_integers, tuple(sorted(blanks)), tuple(sorted(set(self.placeholders) - blanks)))


class Conventions(NamedTuple):
    """How to read every part. The defaults are those of a clean file."""

    schema: Schema = Schema(time_unit=clock.SECONDS)
    respelled: frozenset[str] = frozenset()  # the sides that have integer ids to tidy
    time_problem: str | None = None  # why the times cannot be used

    def takes_other_reading(self, role: str, votes_on: str) -> bool:
        """Whether a column has a decimal comma, or the day first."""
        return self.schema.date_order == "dmy" if votes_on == DATE_ORDER else bool(self.schema.decimal_comma.get(role))

    @property
    def are_plain(self) -> bool:
        """Whether the parts read as they would under the defaults."""
        schema = self.schema
        has_other_reading = schema.date_order == "dmy" or any(schema.decimal_comma.values())
        has_blanks = schema.user_ids.blanks or schema.item_ids.blanks
        in_seconds = schema.time_unit in (None, clock.SECONDS)
        return in_seconds and not (has_other_reading or has_blanks or self.respelled or self.time_problem)


@dataclass(frozen=True)
class Clues:
    """What some parts show. `names` has the name of each role's column, and `form` the rest, in `first_part`."""

    first_part: str
    names: dict[str, str]
    form: Schema
    user: IdClues
    item: IdClues
    votes: dict[str, Votes]
    time_units: Counter[str]  # the rows whose time is in each
    time_problem: str | None

    def __add__(self, more: Clues) -> Clues:
        if _spelled(more.names).casefold() != _spelled(self.names).casefold():
            raise InputError(
                f"its parts differ in their columns: {self.first_part} has {_spelled(self.names)}, "
                f"and {more.first_part} has {_spelled(more.names)}; fix them, or name one file"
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
        """Decide every convention, from these clues and from what `options` have settled already."""
        known = options.schema
        decided, time_problem = {}, self.time_problem
        for key, votes in self.votes.items():
            try:
                decided[key] = votes.favour_other(_DISPUTES[key], *_settled(key, votes, options))
            except InputError as error:
                if key not in ("time", DATE_ORDER):
                    raise
                time_problem = time_problem or str(error)
        is_day_first = decided.pop(DATE_ORDER, None)
        schema = replace(
            self.form,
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
        own = max(self.time_units, key=self.time_units.__getitem__, default=settled)
        return clock.STEPS if settled == clock.STEPS and own == clock.SERIAL_DAYS else own


def _settled(key: str, votes: Votes, options: ReadOptions) -> tuple[bool | None, str]:
    """Whether the other convention is known to hold, and who says so."""
    if key == DATE_ORDER and options.date_order:
        return options.date_order == "dmy", "`date_order`"
    known = options.schema
    shows_its_own = bool(votes.usual.count or votes.other.count)
    if known is None or (shows_its_own and not options.is_strict):
        return None, ""
    if key == DATE_ORDER:
        return None if known.date_order is None else known.date_order == "dmy", "the model's data"
    return known.decimal_comma.get(key), "the model's data"


def _spelled(names: dict[str, str]) -> str:
    return ", ".join(f"{role} = {name}" for role, name in names.items())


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
