"""Deciding which column holds the users, items, ratings and times, and `RawRows`, in which a layout returns them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fastcf.data.arrays import Column
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.errors import InputError
from fastcf.io.column_roles import find_by_name, find_by_role, is_session_name, join_names, normalize_name, role_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import Table, Where

USUAL_ORDER = ("user", "item", "rating", "time")
_ID_ROLES = ("user", "item")


class RawRows(NamedTuple):
    """The columns taken from one file, not yet cleaned. Every layout (table, matrix, lists, baskets) produces this.

    The columns are keyed by their role: user and item, and any of rating, time, quantity, event and label.
    """

    columns: dict[str, Column]
    names: dict[str, str]  # for each role, the column's name in the summary
    where: Where
    skipped: Counter[str]  # how many lines were skipped, by reason
    has_header: bool = False  # if true, later rows that repeat the header are skipped
    notes: Sequence[str] = ()
    schema: Schema = Schema()  # the fields that the layout knows; cleaning fills in the others
    full_user_column: str | None = None  # another possible user column, suggested if this one has many blanks


def find_columns(
    names: Sequence[str], chosen: Mapping[str, str | int], has_header: bool, is_sparse: Callable[[int], bool]
) -> dict[str, int]:
    """Find the user and item columns, and any rating, time and quantity columns. Return their positions by role.

    `chosen` maps a role, such as "user", to a column's name, its number counted from 1, or "none". Other roles are
    found by name, or by position if there is no header. `is_sparse(at)` says whether a column is mostly empty.
    """
    found: dict[str, int] = {}
    for role in (role for role in USUAL_ORDER if role in chosen and not _is_declined(names, role, chosen[role])):
        at = chosen_column(names, role, chosen[role])
        if other := next((other for other in found if found[other] == at), None):
            raise InputError(f"`{other}_col` and `{role}_col` both name {names[at]}")
        found[role] = at
    for role in (role for role in USUAL_ORDER if role not in chosen):
        free = [at for at in range(len(names)) if at not in found.values()]
        if has_header:
            hits = _fullest_by_name(names, free, role, found, is_sparse)
        else:
            hits = _by_position(len(names), free, role, found)
        if len(hits) > 1 and role != "time":
            options = join_names([names[at] for at in hits])
            raise InputError(f"the {role} column could be any of {options}; choose with `{role}_col`")
        if hits:
            found[role] = hits[0]
    if missing := [role for role in _ID_ROLES if role not in found]:
        raise InputError(
            f"found no {' or '.join(missing)} column among {join_names(names)}; "
            f"name {'them' if missing[1:] else 'it'} with {' and '.join(f'`{role}_col`' for role in missing)}"
        )
    extra = _extra_column(names, "quantity", chosen.get("quantity"))
    event = _extra_column(names, "event", chosen.get("event"))
    if "event" in chosen or event.get("event") not in found.values():
        extra |= event
    return {role: found[role] for role in USUAL_ORDER if role in found} | extra


def chosen_column(names: Sequence[str], role: str, wanted: str | int) -> int:
    """Return the position of the column that `wanted` gives by name, or by number from 1. `role` is for the error."""
    hits = find_by_name(names, wanted)
    if len(hits) == 1:
        return hits[0]
    if not hits and re.fullmatch("[0-9]{1,9}", str(wanted)) and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(
        f"`{role}_col` {wanted!r} matches {len(hits) or 'no'} columns; "
        f"give a name, or a number from 1 to {len(names)}, out of {join_names(names)}"
    )


def _is_declined(names: Sequence[str], role: str, wanted: str | int) -> bool:
    """Return whether the caller turned an optional role off with "none", and no column is really named so."""
    return role not in _ID_ROLES and wanted == NO_COLUMN and wanted not in names


def _extra_column(names: Sequence[str], role: str, wanted: str | int | None) -> dict[str, int]:
    """Find the column of quantities or of kinds of event. Return {role: position}, or {} if there is none."""
    if wanted is None:
        hits = find_by_role(names, role)
        return {role: hits[0]} if hits else {}
    return {} if _is_declined(names, role, wanted) else {role: chosen_column(names, role, wanted)}


def _fullest_by_name(
    names: Sequence[str], free: list[int], role: str, found: Mapping[str, int], is_sparse: Callable[[int], bool]
) -> list[int]:
    """Find the unassigned (`free`) columns whose names best suggest `role`, and return their positions.

    If those are mostly empty, a fuller column with a less likely name is preferred. But a column of sessions or orders
    never replaces a column of people, since that would change whom the recommendations are for.
    """
    best = hits = _by_name(names, free, role, found)
    if role == "user" and best and not is_session_name(names[best[0]]):
        free = [at for at in free if not is_session_name(names[at])]
    while hits:
        free = [at for at in free if at not in hits]
        others = _by_name(names, free, role, found)
        if hits == best and len(hits) == 1 and not others:  # no rival, so no need to look
            break
        if full := [at for at in hits if not is_sparse(at)]:
            return full
        hits = others
    return best


def _by_name(names: Sequence[str], free: list[int], role: str, found: Mapping[str, int]) -> list[int]:
    """Find the unassigned (`free`) columns whose names best suggest `role`, and return their positions.

    If no name suggests items, and the user column is already in `found`, names that end in "id" are taken for items.
    That excludes "id" itself, "paid", "valid", and names that suggest another role, such as "session_id".
    """
    if hits := find_by_role([names[at] for at in free], role):
        return [free[hit] for hit in hits]
    if role == "item" and "user" in found:  # a bare "id" numbers the rows, and "paid" is a word
        ids = [at for at in free if re.fullmatch("(?!paid$|valid$).+id", normalize_name(names[at]))]
        return [at for at in ids if not role_of(names[at])]
    return []


def _by_position(width: int, free: list[int], role: str, found: Mapping[str, int]) -> list[int]:
    """Guess the column of `role` in a file with no header, assuming the order user, item, rating, time.

    Users and items take the first unassigned (`free`) column. Return a list with one position, or an empty list.
    """
    if role in _ID_ROLES:
        return free[:1]
    # In a wide file whose ids lie elsewhere, the third column could be anything.
    in_usual_order = width <= len(USUAL_ORDER) or [found.get(side) for side in _ID_ROLES] == [0, 1]
    return [at for at in free if at == USUAL_ORDER.index(role) and in_usual_order]


def expected_columns(table: Table, sep: str | None, options: ReadOptions) -> dict[str, str | int]:
    """Return the column to use for each role: the caller's choice, or else the one that a model's training data used.

    `options.schema` records the latter. fastcf's own names, such as `user`, are always accepted. If the table differs
    from the schema in another way, that is an error if `options.is_strict`; otherwise the schema is ignored.
    """
    schema, chosen = options.schema, options.chosen
    if schema is None or schema.layout != "table" or not schema.columns:
        return dict(chosen)
    wanted = {role: column for role, column in schema.columns.items() if role not in chosen}
    try:
        found = _by_number(table, wanted, schema) if schema.width else _by_known_name(table, wanted)
        has_same_ids = all(found.get(role, NO_COLUMN) == wanted.get(role, NO_COLUMN) for role in _ID_ROLES)
        has_other_separator = schema.sep and sep not in (None, schema.sep)
        if options.is_strict and has_same_ids and has_other_separator and options.sep is None:
            raise InputError(f"its separator is {sep!r}, and the model's was {schema.sep!r}; to accept it, give `sep`")
    except InputError:
        if options.is_strict:
            raise
        return dict(chosen)
    return {**found, **chosen}


def _by_number(table: Table, wanted: dict[str, str], schema: Schema) -> dict[str, str]:
    """Decide whether the column numbers in `wanted`, from a model's data that had no header, apply to `table`.

    Return them if the table has the same width and no header. If it has a header, or is narrower and `wanted` is in the
    usual order, return only the roles set to "none", so that the rest are detected again. Else raise an error.
    """
    if len(table.names) == schema.width and not table.has_header:
        return wanted
    declined = {role: column for role, column in wanted.items() if column == NO_COLUMN}
    usual = {role: str(at) for at, role in enumerate(USUAL_ORDER, 1)}
    is_usual = all(usual.get(role) == column for role, column in wanted.items() if role not in declined)
    if table.has_header or (is_usual and len(table.names) < (schema.width or 0)):
        return declined
    raise InputError(f"it has {len(table.names)} columns, and the model's data had {schema.width}")


def _by_known_name(table: Table, wanted: dict[str, str]) -> dict[str, str]:
    """Look in `table` for the column names that a model's data had (`wanted`), and return those found, by role.

    A column named after its role, such as "user", is accepted too. Raise an error if the user or item column is
    missing, or if the ratings seem to be under another name.
    """
    found = {}
    for role, name in wanted.items():
        if name == NO_COLUMN or find_by_name(table.names, name):
            found[role] = name
        elif role != "label" and find_by_name(table.names, role):
            found[role] = role
        elif role in _ID_ROLES or (role == "rating" and find_by_role(table.names, role)):
            has = f"its columns are {join_names(table.names)}" if table.has_header else "it has no header"
            raise InputError(
                f"the model's {role}s came from the column {name!r}, and {has}; if one is the same thing, "
                f"name it with `{role}_col`"
            )
    return found
