"""The layout "matrix": a pivot table with a row for each user and a column for each item, or the other way round."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, to_arrow, to_numpy
from fastcf.data.schema import Schema
from fastcf.errors import InputError
from fastcf.io.column_roles import count_role_names, normalize_name, role_of
from fastcf.io.layouts import detection
from fastcf.io.layouts.columns import RawRows, chosen_column
from fastcf.io.layouts.detection import ADVICE
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.dialect import MISSING, TOTAL, is_number
from fastcf.io.parsing.tables import Parsed, Table, TypedTable, cells_as_text

_YES_OR_NO_SPELLINGS = 8  # a matrix with more distinct values than this is not checked for being binary
_ZERO = r"(?i)^([-+]?0*[.,]?0+|0\.|false)$"


def from_matrix(parsed: Parsed, options: ReadOptions) -> RawRows:
    """Return one row of user, item and rating for each cell of the matrix that holds a rating."""
    table = parsed.table(has_header=True)
    row_role, column_role, key = _orientation(table, options)
    if key is not None:
        _refuse_other_layouts(table, key)
    elif detection.is_bare_matrix([table.names, *table.sample]) and not _is_pandas_header(table.names):
        table = parsed.table(has_header=False)
    others = [at for at, name in enumerate(table.names) if at != key and name]
    try:
        columns = table.load(others if key is None else [key, *others])
    except InputError as error:
        raise InputError(f"{error}; or, {detection.lines_advice(table.sample)}") from None
    owners = to_arrow(np.arange(1, len(columns[0]) + 1)) if key is None else columns.pop(0)
    header = [table.names[at].removeprefix("" if table.has_header else "column ") for at in others]
    _check_ids(header, owners, row_role, column_role)

    values, cell_rows, cell_columns = _filled_cells(columns)
    codes, distinct = arrays.encoded(values)
    is_blank, is_zero = _blank_and_zero(distinct)
    cell_codes = to_numpy(codes)
    rated, notes = ~is_blank[cell_codes], []

    # A 0 means "not rated" if the matrix has no blank cells to say that, or if it holds only yes and no.
    zero_is_blank = options.schema.zero_is_blank if options.schema else None
    if zero_is_blank is None and is_zero.any():
        is_row = ~_blank_and_zero(arrays.joined(owners))[0]
        if _index_name(table):
            is_row[:1] = False
        has_no_blanks = np.count_nonzero(rated & is_row[cell_rows]) == len(columns) * np.count_nonzero(is_row)
        zero_is_blank = bool(has_no_blanks) or _holds_yes_or_no(distinct.filter(to_arrow(~is_blank)))
    if zero_is_blank and is_zero.any():
        rated &= ~is_zero[cell_codes]
        notes.append("In this matrix 0 is taken as no rating.")

    cell_rows, cell_columns = cell_rows[rated], cell_columns[rated]
    found = {
        row_role: arrays.gathered(owners, cell_rows),
        column_role: arrays.gathered(arrays.texts(header), cell_columns),
        "rating": distinct.take(to_arrow(cell_codes[rated])),
    }
    names = {
        row_role: "the row's number" if key is None else _index_name(table) or table.names[key] or "column 1",
        column_role: "the header" if table.has_header else "the column's number",
        "rating": "the cells",
    }

    def where(cell: int) -> str:
        return f"{table.where(int(cell_rows[cell]))}, column {header[cell_columns[cell]][:40]}"

    schema = Schema(columns={} if key is None else {row_role: str(key + 1)}, zero_is_blank=zero_is_blank)
    names = {role: names[role] for role in ("user", "item", "rating")}
    return RawRows(found, names, where, table.skipped, notes=notes, schema=schema)


def _holds_yes_or_no(distinct: pa.Array) -> bool:
    """Return whether the distinct cell values are all spellings of 0, 1, true or false."""
    return len(distinct) <= _YES_OR_NO_SPELLINGS and detection.are_yes_or_no(cells_as_text(distinct.to_pylist()))


def _is_pandas_header(names: Sequence[str]) -> bool:
    """Return whether the names are pandas' default header: 0, 1, 2 and so on."""
    return len(names) > 2 and list(names) == [str(at) for at in range(len(names))]


def _orientation(table: Table, options: ReadOptions) -> tuple[str, str, int | None]:
    """Decide whether the matrix has users as rows and items as columns or the reverse, and find the column of row ids.

    Return ("user" or "item" for the rows, the same for the columns, that column's position or None if there is none).
    """
    if options.user_col is not None and options.item_col is not None:
        raise InputError("a matrix has one column of ids; give `user_col` if rows are users, or else `item_col`")
    if options.user_col is not None:
        return "user", "item", chosen_column(table.names, "user", options.user_col)
    if options.item_col is not None:
        return "item", "user", chosen_column(table.names, "item", options.item_col)
    if options.schema and options.schema.layout == "matrix" and "item" in options.schema.columns:
        return "item", "user", chosen_column(table.names, "item", options.schema.columns["item"])
    for at, name in enumerate(table.names):
        follows_an_index = at == 1 and not table.names[0] and role_of(name) == "user"
        if at and (
            follows_an_index or normalize_name(name) in ("user", "userid")
        ):  # a looser name might be an item's title
            return "user", "item", at
    if table.names[0] and not role_of(table.names[0]) and _holds_values(table):
        return "user", "item", None
    return ("item", "user", 0) if role_of(_index_name(table) or table.names[0]) == "item" else ("user", "item", 0)


def _holds_values(table: Table) -> bool:
    """Return whether the first column holds ratings rather than ids. Ids would be distinct integers or words."""
    first = table.first_cells(0)
    are_ids = len(set(first)) == len(first) and all(cell.isdecimal() for cell in first)
    if are_ids and not is_number(table.names[0]):
        return False
    return detection.is_bare_matrix([table.names, *table.sample]) or detection.is_bare_matrix(table.sample)


def _index_name(table: Table) -> str:
    """Return the name of the row ids if pandas wrote it on its own line below the header, and otherwise ""."""
    if isinstance(table, TypedTable) or not table.sample:
        return ""
    name, *cells = table.sample[0]
    return name if role_of(name) in ("user", "item") and not any(cells) else ""


def _refuse_other_layouts(table: Table, key: int) -> None:
    """Raise an error if the first row is not the header of a matrix. `key` is the position of the row ids."""
    names = table.names
    mostly_names_roles = len(names) <= detection.MOST_HEADER_NAMES and 2 * count_role_names(names) > len(names)
    if mostly_names_roles and detection.is_table_header(names):
        raise InputError(f"its header names the columns of a table; {ADVICE['table']}")
    if not table.has_header or is_number(names[key]):
        raise InputError(
            "a matrix needs a first row of item ids, after a name or a blank above the users; "
            f"{ADVICE['table']}; {ADVICE['lists']}; {ADVICE['baskets']}"
        )


def _check_ids(header: Sequence[str], owners: Column, row_role: str, column_role: str) -> None:
    """Raise an error if a row id or column id is repeated, there are no columns, or the last column holds totals."""
    ids = [arrays.spelled(owner).strip() for owner in owners.to_pylist() if owner not in (None, "")]
    for role, names in ((row_role, ids), (column_role, header)):
        for name, count in Counter(names).most_common(1):
            if count > 1:
                problem = f"the {role} {name[:40]!r} comes {count:,} times, and a matrix has each once"
                raise InputError(f"{problem}; {ADVICE['table']}; {ADVICE['baskets']}")
    if not header:
        raise InputError(f"it has no columns of {column_role}s; {ADVICE['lists']}")
    if re.match(TOTAL, header[-1]) or (ids and ids[-1] == header[-1] == "All"):  # as pandas names its margins
        raise InputError(f"the column {header[-1]} looks like totals; remove it, and any row of them")


def _filled_cells(columns: Sequence[Column]) -> tuple[pa.ChunkedArray, np.ndarray, np.ndarray]:
    """Return the (values, row indices, column indices) of the non-empty cells, column by column.

    The values are text if any column is text, and otherwise float64.
    """
    kind = arrays.TEXT if any(map(arrays.is_text, columns)) else pa.float64()
    if any(pa.types.is_nested(column.type) for column in columns):
        raise InputError(f"its cells are not numbers; {ADVICE['lists']}")
    values, rows = [], []
    for column in columns:
        cells = arrays.joined(column).cast(kind)
        filled = np.flatnonzero(to_numpy(pc.binary_length(cells) if kind == arrays.TEXT else cells.is_valid()) > 0)
        values.append(cells.take(to_arrow(filled)))
        rows.append(filled.astype(np.int32))
    owners = np.repeat(np.arange(len(columns), dtype=np.int32), list(map(len, rows)))
    return pa.chunked_array(values, kind), np.concatenate(rows), owners


def _blank_and_zero(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the values that are missing, and the values that are zero or false."""
    if pa.types.is_floating(values.type):
        numbers = to_numpy(values, np.nan)
        return np.isnan(numbers), numbers == 0
    if not arrays.is_text(values):
        return to_numpy(values.is_null()), np.zeros(len(values), bool)
    words = arrays.trimmed(values)
    return to_numpy(words.is_null()) | arrays.matches(words, MISSING), arrays.matches(words, _ZERO)
