"""The layouts "lists" (each line is a user and then their items) and "baskets" (each line holds only items)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import to_arrow, to_numpy
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.errors import InputError
from fastcf.io.column_roles import normalize_name, role_of
from fastcf.io.layouts import detection
from fastcf.io.layouts.columns import RawRows, chosen_column
from fastcf.io.layouts.detection import ADVICE, Sample
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import SAMPLE_ROWS, Lines, Parsed, TypedTable

_ITEMS_NAME = re.compile(r"(item|product|movie)(s|ids|(id)?\d+|list|seq|sequence)|history|sequence")
# Checked first. These cells usually show that lines have several fields, which saves a pass over the file.
_FIRST_CELLS = 1000
# How to split a list within one field: a pattern that detects each kind of separator, and the pattern to split on.
# Spaces separate only ids that contain digits.
_LIST_SEPARATORS = {
    r"""^\s*[\[{]['"]""": r"""['"],?\s+['"]|['"],['"]""",
    ",": ",",
    r"\|": r"\|",
    ";": ";",
    r"\d\S*\s+\S*\d": r"\s+",
}


def from_lists(parsed: Parsed, options: ReadOptions) -> RawRows:
    """Turn lines that each hold a user and then their items into one (user, item) row for each item.

    The item's position in the line serves as its time.
    """
    chosen = _chosen_columns(options)
    lines = _lines_from_columns(parsed, chosen) if chosen else _without_header(parsed.lines(), has_users=True)
    lines = _split_list_fields(lines, has_users=True)
    starts = np.flatnonzero(np.diff(lines.rows, prepend=-1))
    lengths = np.diff(starts, append=len(lines.rows))
    users = arrays.trimmed(lines.cells.take(to_arrow(starts)))
    if not chosen:  # in a table with other columns, a user's history may stand beside each of their visits
        _refuse_repeated_users(lines, users, starts)

    line_of = np.repeat(np.arange(len(starts)), lengths)
    places = np.arange(len(line_of)) - starts[line_of]
    cells = np.flatnonzero((places > 0) & _are_filled(lines))
    columns = {"user": arrays.gathered(users, line_of[cells]), "item": lines.cells.take(to_arrow(cells))}
    names = {"user": "the first field", "item": "the others"}
    if options.time_col != NO_COLUMN:
        columns["time"], names["time"] = to_arrow(places[cells]), "their order"
    has_no_items = np.bincount(line_of[cells], minlength=len(starts)) == 0
    skipped = +Counter({"user with no items": int((has_no_items & to_numpy(users.is_valid())).sum())})
    return RawRows(
        columns, names, lambda cell: lines.where(int(lines.rows[cells[cell]])), skipped, schema=Schema(columns=chosen)
    )


def _chosen_columns(options: ReadOptions) -> dict[str, str]:
    """Return the user and item columns that the caller or the schema names, or {} if whole lines are to be read."""
    known = options.schema.columns if options.schema and options.schema.layout == "lists" else {}
    chosen = {role: str(column) for role, column in (dict(known) | options.chosen).items() if role in ("user", "item")}
    if len(chosen) == 1:
        raise InputError("for lists in a column of a table, give both `user_col` and `item_col`")
    return chosen


def _lines_from_columns(parsed: Parsed, chosen: Mapping[str, str]) -> Lines:
    """Load a table's chosen user column and column of item lists, and turn each row into a user followed by items."""
    table = parsed.table(known=list(chosen.values()))
    columns = table.load([chosen_column(table.names, role, chosen[role]) for role in ("user", "item")])
    return TypedTable(["user", "items"], columns.__getitem__).lines()._replace(where=table.where)


def from_baskets(parsed: Parsed, options: ReadOptions) -> RawRows:
    """Turn lines that each hold a basket of items into one (user, item) row per item. The user is the line's number."""
    lines = _split_list_fields(_without_header(parsed.lines(), has_users=False), has_users=False)
    sample = _sample(lines)
    if detection.starts_with_rising_ids(sample):
        raise InputError(f"its lines start with rising numbers, which look like users; {ADVICE['lists']}")
    if detection.is_bare_matrix(sample[1:] if len(sample) > 2 else sample) or detection.is_yes_or_no_matrix(sample):
        raise InputError(f"its fields look like values, and not like items; {ADVICE['matrix']}")
    if detection.has_ratings(sample):
        raise InputError(f"its third fields look like ratings; {ADVICE['table']}")
    filled = _are_filled(lines)
    rows = lines.rows[filled]
    first_row = lines.rows[0] if len(lines.rows) else 0
    columns = {"user": to_arrow(rows - first_row + 1), "item": lines.cells.filter(to_arrow(filled))}
    names = {"user": "the line's number", "item": "its fields"}
    return RawRows(columns, names, lambda cell: lines.where(int(rows[cell])), Counter())


def _are_filled(lines: Lines) -> np.ndarray:
    """Return a mask of the cells that are not blank."""
    return to_numpy(pc.binary_length(pc.utf8_trim_whitespace(lines.cells))) > 0


def _sample(lines: Lines) -> list[Sequence[str]]:
    """Return the first non-empty lines, each as a list of cells."""
    rows: dict[int, list[str]] = {}
    count = int(np.searchsorted(lines.rows, lines.rows[0] + SAMPLE_ROWS)) if len(lines.rows) else 0
    for row, cell in zip(lines.rows[:count].tolist(), lines.cells[:count].to_pylist(), strict=True):
        rows.setdefault(row, []).append((cell or "").strip())
    return [detection.filled(row) for row in rows.values() if any(row)]


def _without_header(lines: Lines, has_users: bool) -> Lines:
    """Drop a header such as `user,items` or `item1,item2`. Raise an error at the header of another layout."""
    sample = _sample(lines)
    if not sample:
        return lines
    first, below = (lines.header, sample) if lines.header else (sample[0], sample[1:])
    names = first[has_users:]
    if len(names) == 1 and detection.first_cells_differ(below):  # as in `user,item`, above a list for each
        names_items = role_of(names[0]) == "item" or bool(_ITEMS_NAME.fullmatch(normalize_name(names[0])))
    else:
        names_items = bool(names) and all(_ITEMS_NAME.fullmatch(normalize_name(name)) for name in names)
    if not names_items:
        _refuse_other_headers(first, below, has_users)
    if has_users:
        is_header = names_items and role_of(first[0]) == "user"
    else:
        is_header = (names_items and _is_heading(first, below)) or _is_pandas_header(first, below)
    if lines.header or not is_header:
        return lines
    rest = int(np.searchsorted(lines.rows, lines.rows[_are_filled(lines).argmax()], "right"))
    return lines._replace(cells=lines.cells[rest:], rows=lines.rows[rest:])


def _is_heading(first: Sequence[str], below: Sample) -> bool:
    """Confirm that a first row such as `item1,item2` is a header, by checking that no row below has such a name.

    If one does, such names are real item ids.
    """
    return not any(_ITEMS_NAME.fullmatch(normalize_name(cell)) for row in below for cell in row)


def _is_pandas_header(first: Sequence[str], below: Sample) -> bool:
    """Return whether the first row is pandas' default header (0, 1, 2, ...) above rows that hold words."""
    has_words = any(not cell.isdecimal() for row in below for cell in row)
    return has_words and list(first) == [str(at) for at in range(len(first))]


def _refuse_other_headers(first: Sequence[str], below: Sample, has_users: bool) -> None:
    """Raise an error if the first row looks like the header of another layout."""
    starts_with_users = role_of(first[0]) == "user"
    holds_lists = len(first) == 2 and detection.first_cells_differ(below)
    if starts_with_users and len(first) == 2 and not has_users:
        raise InputError(f"its header names users; {ADVICE['lists' if holds_lists else 'table']}")
    if detection.is_table_header(first) and not holds_lists:
        raise InputError(f"its header names the columns of a table; {ADVICE['table']}")
    if (starts_with_users or not first[0]) and len(first) > 2 and detection.first_cells_differ(below):
        raise InputError(f"its first row looks like a list of all items; {ADVICE['matrix']}")


def _most_fields(lines: Lines) -> int:
    """Return the largest number of non-blank cells on any line."""
    return int(np.bincount(lines.rows[_are_filled(lines)]).max(initial=0))


def _split_list_fields(lines: Lines, has_users: bool) -> Lines:
    """Split a field such as `10,20` or `['tea', 'jam']` into one field per item.

    The lines are returned unchanged if any of them has more than one field of items.
    """
    first = lines._replace(cells=lines.cells[:_FIRST_CELLS], rows=lines.rows[:_FIRST_CELLS])
    fields_with_one_list = 2 if has_users else 1
    if _most_fields(first) > fields_with_one_list or _most_fields(lines) != fields_with_one_list:
        return lines
    is_user = to_arrow((np.diff(lines.rows, prepend=-1) > 0) & has_users)
    lists = pc.if_else(is_user, arrays.text(""), lines.cells)
    gap = next((gap for sign, gap in _LIST_SEPARATORS.items() if arrays.matches(lists, sign).any()), "\n")
    bare = pc.replace_substring_regex(lists, r"""^\s*[\[{]\s*['"]?|['"]?\s*[\]}]\s*$""", "")
    marked = pc.if_else(is_user, lines.cells, pc.replace_substring_regex(bare, gap, "\n"))
    pieces = pc.split_pattern(marked.fill_null(arrays.text("")), "\n")
    return lines._replace(cells=pieces.flatten(), rows=lines.rows[to_numpy(pc.list_parent_indices(pieces))])


def _refuse_repeated_users(lines: Lines, users: arrays.Column, starts: np.ndarray) -> None:
    """Raise an error if two lines start with the same user. `starts` holds the index of each line's first cell."""
    codes, distinct = arrays.encoded(users)
    named = np.flatnonzero(to_numpy(codes.is_valid()))
    if len(named) > len(distinct):
        firsts = np.unique(to_numpy(codes)[named], return_index=True)[1]
        line = int(np.delete(named, firsts)[0])
        problem = f"{lines.where(int(lines.rows[starts[line]]))} starts with {str(users[line])[:40]!r} again"
        raise InputError(f"{problem}, and lists have one line for each user; {ADVICE['table']}; {ADVICE['baskets']}")
