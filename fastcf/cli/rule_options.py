"""The options that limit which items may be listed, and reading the files that those options name."""

import errno
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.options import ReadingOptions, parse_pairs, split_commas
from fastcf.data.summary import counted
from fastcf.errors import InputError, check_choice
lazy from fastcf.data.lookup import Unknown
lazy from fastcf.data.schema import Schema
lazy from fastcf.io.side_tables import PairTable, read_ids, read_pair_table
lazy from fastcf.models.serving.request import Exclusions
lazy from fastcf.rules.item_rules import ItemRules


def rule_option(metavar: str, text: str) -> Any:
    """Declare an option in the "Rules" panel of the help."""
    return Option(metavar=metavar, help=text, rich_help_panel="Rules")


@dataclass(frozen=True)
class Filters:
    """The options that allow or exclude the same ids in every list."""

    only: Annotated[list[str] | None, rule_option("ID", "Choose among these; repeatable.")] = None
    only_file: Annotated[str | None, rule_option("FILE", "Choose among these, one to a line.")] = None
    exclude: Annotated[list[str] | None, rule_option("ID", "Never list this one; repeatable.")] = None
    exclude_file: Annotated[str | None, rule_option("FILE", "Never list these, one to a line.")] = None

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.only_file, self.exclude_file

    def arguments(self, reading: ReadingOptions) -> dict[str, Any]:
        """Return the keyword arguments `only` and `exclude`, each with the ids that were typed or are in its file."""
        return {
            "only": collect_ids(self.only, self.only_file, reading),
            "exclude": collect_ids(self.exclude, self.exclude_file, reading),
        }


@dataclass(frozen=True)
class ItemRuleOptions:
    """The options that shape each list by what its items are."""

    where: Annotated[
        list[str] | None,
        rule_option("COL=VALUE", 'List only such items, as genres=Horror, "price<20" or brand!=Acme; repeatable.'),
    ] = None
    max_per: Annotated[
        list[str] | None, rule_option("COL=N", "At most N items of a list share a value, as brand=2; repeatable.")
    ] = None
    diversity: Annotated[
        float, rule_option("X", "From 0 to 1: how much to avoid items like those earlier in the list. Try 0.4.")
    ] = 0.0
    new_items: Annotated[int, rule_option("N", "Reserve N places for items that have no ratings yet.")] = 0

    def arguments(self) -> dict[str, Any]:
        """Check the options that were given, and return them as keyword arguments for `recommend`."""
        where: dict[str, list[str]] = {}
        for text in self.where or ():
            if not (parts := re.fullmatch(r"(?s)(.+?)\s*(<=|>=|!=|==?|<|>)(.+)", text)):
                raise InputError(f'--where takes a column and a value, as genres=Horror or "price<20", not {text!r}')
            where.setdefault(parts[1], []).append(parts[3] if parts[2] in ("=", "==") else parts[2] + parts[3])
        caps = parse_pairs(split_commas(self.max_per or ()), flag="--max-per", example="brand=2")
        if not (where or caps or self.diversity or self.new_items):
            return {}
        rules = ItemRules(where, caps, self.diversity, self.new_items)
        rules.check()
        return {name: value for name, value in rules._asdict().items() if value}


@dataclass(frozen=True)
class UserRules:
    """The options that allow or exclude items for each user separately, and the rule for unknown ids."""

    candidates: Annotated[str | None, rule_option("FILE", "Rank only these pairs of user and item.")] = None
    exclude_pairs: Annotated[str | None, rule_option("FILE", "Never list these pairs of user and item.")] = None
    unknown: Annotated[
        str,
        rule_option(
            "error|fallback", "With fallback, unknown users get the popular list and unknown items are skipped."
        ),
    ] = "error"

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.candidates, self.exclude_pairs

    def arguments(self, filters: Filters, reading: ReadingOptions, schema: Schema | None) -> dict[str, Any]:
        """Read the files of these options and of `filters`, and return keyword arguments for `recommend`."""
        check_unknown(self.unknown)
        arguments = filters.arguments(reading)
        candidates, excluded_pairs = (
            read_optional_table(read_pair_table, file, schema, reading.for_pair_files()) for file in self.files
        )
        return arguments | {
            "exclude": Exclusions(arguments["exclude"], excluded_pairs),
            "candidates": candidates,
            "unknown": self.unknown,
        }


def require_files(*files: str | None) -> None:
    """Raise an error if a file does not exist, so that this is found before a long fit and not after it."""
    for file in files:
        if file not in (None, "-") and not os.path.exists(os.path.expanduser(str(file))):
            raise InputError(f"{file}: cannot be read: {os.strerror(errno.ENOENT)}")


def check_unknown(unknown: str) -> None:
    check_choice("--unknown", unknown, ("error", "fallback"))


def collect_ids(typed: list[str] | None, file: str | None, reading: ReadingOptions) -> list[str] | None:
    """Return the ids given on the command line (`typed`), followed by the ids in `file`.

    With neither, return None. An empty file alone gives [].
    """
    return (typed or None) if file is None else [*(typed or ()), *read_ids(file, reading.encoding)]


def read_optional_table(
    read: Callable[..., PairTable], file: str | None, schema: Schema | None, options: dict[str, Any]
) -> PairTable | None:
    """Read `file` with the function `read`, and print a note of any skipped rows. Return None if `file` is None."""
    if file is None:
        return None
    table = read(file, schema, **options)
    if table.summary:
        note(table.summary)
    return table


def note_unknown(unknown: Unknown) -> None:
    """Print how many unknown users got the fallback list, and how many unknown items were skipped."""
    if unknown.users:
        note(
            f"Gave {counted(unknown.users, 'user')} whom the model does not know the list for someone with no history."
        )
    if unknown.items:
        note(f"Skipped {counted(unknown.items, 'item')} that the model does not know.")
