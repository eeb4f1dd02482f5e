"""Reading one side of `fastcf.match`: a list of names, a table, or an array of vectors."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids
from fastcf.data.item_table import AS_CATEGORIES, AS_TEXT, AS_VECTORS, ItemTable
from fastcf.data.summary import counted
from fastcf.errors import InputError
from fastcf.io import items
from fastcf.io.column_roles import find_by_name, join_names, normalize_name
from fastcf.io.labels import find_label_column
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.delimited import Text
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import Table, TypedTable
from fastcf.io.sources import Part, blamed_on, find_parts, format_suffix, is_frame, name_of
from fastcf.io.vectors import holds_vectors, is_array_source

_NAME_COLUMN = "name"  # what the only column of a list is called


class Records(NamedTuple):
    """Rows to match: their ids and labels, and either columns of text or one vector for each."""

    ids: Ids
    texts: list[pa.Array]
    vectors: np.ndarray | None
    summary: str


def read_records(source: Any, on: Any, encoding: str | None) -> Records:
    """Read the columns `on` of `source`. By default those are its vectors, or else its column of names."""
    names = items.as_names(on)
    if isinstance(source, ItemTable) or is_array_source(source):
        table = items.read_item_table(source, items.Choice(), ReadOptions())
        return _records(table, [items.named_column(list(table.uses), name, "on") for name in names])
    with blamed_on(name_of(source)):
        if is_frame(source) or isinstance(source, str | os.PathLike):
            columns = items.load_columns([_table(part, names, encoding) for part in find_parts(source)[0]])
        elif isinstance(source, Iterable) or hasattr(source, "to_arrow"):
            listed = source if hasattr(source, "dtype") or hasattr(source, "type") else list(source)
            columns, names = {_NAME_COLUMN: arrays.joined(arrays.from_python(listed))}, [_NAME_COLUMN]
        else:
            raise InputError(f"expected a list of names, a table or an array, not {type(source).__name__}")
        chosen = [items.named_column(list(columns), name, "on") for name in names]
        keys = _take_ids(columns, chosen)
        if not len(keys):
            raise InputError("there are no rows to match")
        chosen = chosen or list(columns)[: len(columns) == 1]
        vectors = [name for name in chosen if holds_vectors(columns[name])]
        choice = items.Choice(text=[name for name in chosen if name not in vectors], vectors=vectors)
        table = items.build_table(columns, keys, choice, name_of(source))
        if len(table) < len(keys) - _empty_rows([keys, *columns.values()]):
            raise InputError("each row needs an id of its own, and some are blank or repeated; or remove that column")
        return _records(table, chosen)


def _empty_rows(columns: list[pa.Array]) -> int:
    """Count the rows in which every cell is blank."""
    cells = (arrays.trimmed(column) if arrays.is_text(column) else column for column in columns)
    return int(np.logical_and.reduce([arrays.to_numpy(each.is_null()) for each in cells]).sum())


def _table(part: Part, names: list[str | int], encoding: str | None) -> Table:
    """Parse a part as a table. A text file with one name to a line is one column, whatever commas it has."""
    known = [*items.HEADER_NAMES, *map(str, names)]
    parsed = parse(part, ReadOptions(encoding=encoding))
    if not isinstance(parsed, Text):
        return parsed.table(known)
    is_plain_text = format_suffix(part.content) == ".txt" and parsed.sep != "\t"
    if parsed.sep != " " and not is_plain_text:
        return parsed.table(known)
    cells = arrays.joined(parsed.with_separator("\t").lines().cells)
    cells = cells[:-1] if not cells[-1].as_py() else cells  # after the last line break
    first = cells[0].as_py()
    has_header = bool(find_by_name(known, first)) or normalize_name(first).endswith(items.LABEL_NAMES)
    return TypedTable.of_arrow(pa.table({first: cells[1:]} if has_header else {_NAME_COLUMN: cells}))


def _take_ids(columns: dict[str, pa.Array], chosen: list[str]) -> pa.Array:
    """Remove the column of ids from `columns` and return it. If there is none, return the row numbers from 0."""
    others = [name for name in columns if name not in chosen] if len(columns) > 1 else []
    id_like = [name for name in others if normalize_name(name).endswith("id") or name == "column 1"]
    at = items.find_id_column(others)
    for name in [others[at]] if at is not None else id_like[:1]:
        # Without a header, or under another name, a first column may hold the names themselves.
        if at is not None or not arrays.matches(columns[name].cast(arrays.TEXT), " ").any():
            return columns.pop(name)
    return to_arrow(np.arange(len(next(iter(columns.values())))))


def _records(table: ItemTable, chosen: list[str]) -> Records:
    """Take the `chosen` columns of a table to match on, or by default its vectors or its names."""
    words = [*table.names(AS_TEXT), *table.names(AS_CATEGORIES)]
    at = find_label_column(words)
    chosen = chosen or table.names(AS_VECTORS)[:1] or (words[:1] if at is None else [words[at]])
    if not chosen:
        raise InputError(f"found no names or vectors among {join_names(list(table.uses))}; choose a column with `on`")
    summary = f"{table.source}: {counted(len(table), 'row')}, compared by {join_names(chosen)}."
    ids = Ids(table.ids.values, table.ids.labels, "row")
    if not table.vectors.keys() & chosen:
        return Records(ids.with_labels(table.cells[chosen[0]]), [table.cells[name] for name in chosen], None, summary)
    if len(chosen) > 1:
        raise InputError("`on` must name one column of vectors, or only columns of text")
    return Records(ids, [], table.vectors[chosen[0]], summary)
