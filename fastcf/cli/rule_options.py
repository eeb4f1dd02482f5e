"""The options that say what may be listed, and reading the files that they name."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.options import Reading
from fastcf.data.summary import counted
from fastcf.errors import InputError, check_choice

if TYPE_CHECKING:
    from fastcf.data.lookup import Unknown
    from fastcf.data.schema import Schema
    from fastcf.io.side_tables import PairTable


def rule(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Rules")


@dataclass(frozen=True)
class Filters:
    """What every list chooses among."""

    only: Annotated[list[str] | None, rule("ID", "Choose among these; repeatable.")] = None
    only_file: Annotated[str | None, rule("FILE", "Choose among these, one to a line.")] = None
    exclude: Annotated[list[str] | None, rule("ID", "Never list this one; repeatable.")] = None
    exclude_file: Annotated[str | None, rule("FILE", "Never list these, one to a line.")] = None

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.only_file, self.exclude_file

    def arguments(self, reading: Reading) -> dict[str, Any]:
        """`only` and `exclude`, with the files read."""
        return {
            "only": ids_of(self.only, self.only_file, reading),
            "exclude": ids_of(self.exclude, self.exclude_file, reading),
        }


@dataclass(frozen=True)
class UserRules:
    """What differs from user to user."""

    candidates: Annotated[str | None, rule("FILE", "Rank only these pairs of user and item.")] = None
    exclude_pairs: Annotated[str | None, rule("FILE", "Never list these pairs of user and item.")] = None
    unknown: Annotated[
        str, rule("error|fallback", "With fallback, unknown users get the popular list and unknown items are skipped.")
    ] = "error"

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.candidates, self.exclude_pairs

    def arguments(self, filters: Filters, reading: Reading, schema: Schema | None) -> dict[str, Any]:
        """These options and the `filters` as arguments of `recommend`, with the files read."""
        from fastcf.io.side_tables import read_pair_table
        from fastcf.models.serving.request import Exclusions

        check_unknown(self.unknown)
        arguments = filters.arguments(reading)
        candidates, barred = (table_of(read_pair_table, file, schema, reading.of_pairs()) for file in self.files)
        return arguments | {
            "exclude": Exclusions(arguments["exclude"], barred),
            "candidates": candidates,
            "unknown": self.unknown,
        }


def require_files(*files: str | None) -> None:
    """Refuse a missing file before a long fit. These are read after it, in the way that the model's data was."""
    for file in files:
        if file not in (None, "-") and not os.path.exists(os.path.expanduser(str(file))):
            raise InputError(f"{file}: cannot be read: {os.strerror(errno.ENOENT)}")


def check_unknown(unknown: str) -> None:
    check_choice("--unknown", unknown, ("error", "fallback"))


def ids_of(typed: list[str] | None, file: str | None, reading: Reading) -> list[str] | None:
    """The ids that were typed and those in a file. None is neither, which is not the same as an empty file."""
    from fastcf.io.side_tables import read_ids

    return (typed or None) if file is None else [*(typed or ()), *read_ids(file, reading.encoding)]


def table_of(
    read: Callable[..., PairTable], file: str | None, schema: Schema | None, options: dict[str, Any]
) -> PairTable | None:
    """The table in `file`, if one was named, with a note of any rows that were skipped."""
    if file is None:
        return None
    table = read(file, schema, **options)
    if table.summary:
        note(table.summary)
    return table


def note_unknown(unknown: Unknown) -> None:
    if unknown.users:
        note(
            f"Gave {counted(unknown.users, 'user')} whom the model does not know the list for someone with no history."
        )
    if unknown.items:
        note(f"Skipped {counted(unknown.items, 'item')} that the model does not know.")
