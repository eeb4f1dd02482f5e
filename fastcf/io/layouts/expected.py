"""Finding, in a table that goes with a model, the columns that the model's own data had."""

from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.errors import InputError
from fastcf.io.layouts.columns import USUAL_ORDER
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import Table
from fastcf.io.roles import best_named, called, listed

_IDS = ("user", "item")


def expected_columns(table: Table, sep: str | None, options: ReadOptions) -> dict[str, str | int]:
    """The column of each role: the caller's choice, or else the schema's.

    fastcf's own names, such as `user`, are always understood. Any other table that differs from the schema is refused
    if the options are strict, and is otherwise read as if it stood alone.
    """
    schema, chosen = options.schema, options.chosen
    if schema is None or schema.layout != "table" or not schema.columns:
        return dict(chosen)
    wanted = {role: column for role, column in schema.columns.items() if role not in chosen}
    try:
        found = _by_number(table, wanted, schema) if schema.width else _by_name(table, wanted)
        has_same_form = all(found.get(role, NO_COLUMN) == wanted.get(role, NO_COLUMN) for role in _IDS)
        if options.is_strict and has_same_form and options.sep is None and schema.sep and sep not in (None, schema.sep):
            raise InputError(f"its separator is {sep!r}, and the model's was {schema.sep!r}; to accept it, give `sep`")
    except InputError:
        if options.is_strict:
            raise
        return dict(chosen)
    return {**found, **chosen}


def _by_number(table: Table, wanted: dict[str, str], schema: Schema) -> dict[str, str]:
    if len(table.names) == schema.width and not table.has_header:
        return wanted
    declined = {role: column for role, column in wanted.items() if column == NO_COLUMN}
    usual = {role: str(at) for at, role in enumerate(USUAL_ORDER, 1)}
    is_usual = all(usual.get(role) == column for role, column in wanted.items() if role not in declined)
    if table.has_header or (is_usual and len(table.names) < (schema.width or 0)):
        return declined
    raise InputError(f"it has {len(table.names)} columns, and the model's data had {schema.width}")


def _by_name(table: Table, wanted: dict[str, str]) -> dict[str, str]:
    found = {}
    for role, name in wanted.items():
        if name == NO_COLUMN or called(table.names, name):
            found[role] = name
        elif role != "label" and called(table.names, role):
            found[role] = role
        elif role in _IDS or (role == "rating" and best_named(table.names, role)):
            has = f"its columns are {listed(table.names)}" if table.has_header else "it has no header"
            raise InputError(
                f"the model's {role}s came from the column {name!r}, and {has}; if one is the same thing, "
                f"name it with `{role}_col`"
            )
    return found
