"""Spellings that no one value settles, such as a decimal comma or a day before the month.

Each part gives its clues, and their sum decides for all. So a data set reads alike however it is cut into parts,
and wherever they are read.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from fastcf.errors import InputError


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

    def choose_other(self, conventions: tuple[str, str], if_unclear: str | None) -> bool:
        """Whether the other convention holds. If nothing says, that is the error `if_unclear`, or else no."""
        is_other = self.other.count > self.usual.count
        if self.usual.count and self.other.count:
            odd = self.usual if is_other else self.other
            raise InputError(f"{odd.example} does not use the {conventions[is_other]} of the other rows")
        if if_unclear and self.ambiguous.count and not (self.usual.count or self.other.count):
            raise InputError(f"{self.ambiguous.example} {if_unclear}")
        return is_other


class IdRule(NamedTuple):
    """The spellings that count as blank, and whether integers must be tidied."""

    blanks: frozenset[str] = frozenset()
    tidy: bool = False


@dataclass(frozen=True)
class IdClues:
    """What a column of ids shows. `placeholders` counts the rows of NA and its like, and `busiest` those of others."""

    placeholders: Counter[str] = field(default_factory=Counter)
    busiest: Counter[str] = field(default_factory=Counter)
    has_words: bool = False  # ids that are no integer in any spelling
    has_untidy: bool = False  # integers such as 1.0 and 1,234

    def __add__(self, more: IdClues) -> IdClues:
        return IdClues(
            self.placeholders + more.placeholders,
            self.busiest + more.busiest,
            self.has_words or more.has_words,
            self.has_untidy or more.has_untidy,
        )

    def rule(self) -> IdRule:
        """Among words, NA may be Namibia. It is a blank there only if it is commoner than any other id."""
        most_rows = max(self.busiest.values(), default=0) if self.has_words else 0
        blanks = frozenset(spelling for spelling, rows in self.placeholders.items() if rows > most_rows)
        return IdRule(blanks, self.has_untidy and not self.has_words)


class Conventions(NamedTuple):
    """How to read every part. The defaults are those of a clean file."""

    user: IdRule = IdRule()
    item: IdRule = IdRule()
    other_reading: frozenset[str] = frozenset()  # the roles with a decimal comma, or the day first
    time_problem: str | None = None  # why the times cannot be used


@dataclass(frozen=True)
class Clues:
    """What some parts show. `names` has the name of each role's column, in the part `first_part`."""

    first_part: str
    names: dict[str, str]
    user: IdClues
    item: IdClues
    votes: dict[str, Votes]
    time_problem: str | None

    def __add__(self, more: Clues) -> Clues:
        if _spelled(more.names).casefold() != _spelled(self.names).casefold():
            raise InputError(
                f"its parts differ in their columns: {self.first_part} has {_spelled(self.names)}, "
                f"and {more.first_part} has {_spelled(more.names)}; mend them, or name one file"
            )
        votes = {role: own + more.votes[role] for role, own in self.votes.items()}
        time_problem = self.time_problem or more.time_problem
        return Clues(self.first_part, self.names, self.user + more.user, self.item + more.item, votes, time_problem)

    def settle(self) -> Conventions:
        other_reading, time_problem = set(), self.time_problem
        for role, votes in self.votes.items():
            try:
                if votes.choose_other(*_DISPUTES[role]):
                    other_reading.add(role)
            except InputError as error:
                if role != "time":
                    raise
                time_problem = time_problem or str(error)
        return Conventions(self.user.rule(), self.item.rule(), frozenset(other_reading), time_problem)


_DECIMALS = ("decimal point", "decimal comma")
_DISPUTES = {
    "rating": (_DECIMALS, "could have a decimal comma or a thousands comma; write it without one"),
    "quantity": (_DECIMALS, None),  # quantities are counts, so a lone 1,200 is no fraction
    "time": (
        ("month-first order or decimal point", "day-first order or decimal comma"),
        "could be day or month first; write it as YYYY-MM-DD",
    ),
}


def _spelled(names: dict[str, str]) -> str:
    return ", ".join(f"{role} = {name}" for role, name in names.items())
