"""`fastcf.read_items`: reading a table of items, and deciding what each of its columns holds."""

import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, to_arrow, to_numpy
from fastcf.data.ids import Ids
from fastcf.data.item_table import AS_CATEGORIES, AS_TEXT, AS_VECTORS, FOR_RULES, ItemTable
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.data.summary import counted
from fastcf.data.text import CATEGORY_SEPARATOR, split_categories
from fastcf.errors import InputError
from fastcf.io import datasets
from fastcf.io.cleaning.ids import IdColumn, match_known_spelling
from fastcf.io.column_roles import find_by_name, find_by_role, join_names, normalize_name, role_of
from fastcf.io.labels import LABEL_NAMES, commonest_names, find_label_column
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import Table, is_list
from fastcf.io.sources import blamed_on, find_parts, is_frame, name_of
from fastcf.io.vectors import holds_vectors, is_array_source, read_array, vectors_in, without_blanks
from fastcf.types import ColumnChoice, ColumnsLike, ItemsLike

_log = logging.getLogger(__name__)

# Names that show that a first row is a header, even if the ids below it are text.
HEADER_NAMES = ("id", "code", "text", "category", "categories", "genre", "genres", "tags", "brand", *LABEL_NAMES)
ARRAY_COLUMN = "vectors"  # the name of a column of vectors that was given as an array
# A number, a date such as 3-Jan-24, or a link.
_NOT_WORDS = r"^[-+($€£]*\d[\d\s.,:/+%)eETZ$€£-]*$|^\d\d?-[A-Za-z]{3}-\d+$|^(https?://|www\.|/)\S+$"
_FILE_SUFFIX = r"(?i)\.(csv|tsv|txt|dat|parquet|xlsx?|jsonl?|npy|gz)$"
_MOST_CATEGORY_WORDS = 3  # on average; longer values are text
_FEWEST_CATEGORY_ITEMS = 2  # on average; rarer values are text
_SAMPLED_CELLS = 20_000


class Choice(NamedTuple):
    """The columns that the caller chose to learn from, by use. If there are none, each column's use is found."""

    text: Sequence[str | int] = ()
    categories: Sequence[str | int] = ()
    vectors: Sequence[str | int] = ()
    array: np.ndarray | None = None  # vectors from outside the table, one for each of its rows
    known: Mapping[str, str] | None = None  # the uses in a model's table, which these rows will join

    @classmethod
    def of(cls, text: Any, categories: Any, vectors: Any) -> Choice:
        """Make a choice from these arguments of `read_items`."""
        if is_array_source(vectors):
            return cls(as_names(text), as_names(categories), array=read_array(vectors))
        return cls(as_names(text), as_names(categories), as_names(vectors))

    @property
    def names(self) -> list[str]:
        return [str(name) for name in (*self.text, *self.categories, *self.vectors)]


_NO_CHOICE = Choice()


def read_items(
    source: ItemsLike,
    text: ColumnsLike = None,
    categories: ColumnsLike = None,
    vectors: ColumnsLike | np.ndarray | os.PathLike = None,
    *,
    item_col: ColumnChoice = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> ItemTable:
    """Read a table that describes the items. Its `summary` says how each column is used.

    By default every column of words is a feature, and so is a column of number lists. If you name any column, only the
    named ones are features. Every column can be used in rules such as `where`.

    Parameters
    ----------
    source : str, path, DataFrame or ndarray
        A table with the item's id and any other columns, in any format that `fastcf.read` takes. An item may have
        several rows, so a log with a column of descriptions will do. An array or a .npy file gives each item a vector,
        and its ids are the row numbers from 0.
    text : str or list of str, optional
        Columns of free text, such as titles and descriptions.
    categories : str or list of str, optional
        Columns whose cells are whole values, such as a brand or a year. `Action|Comedy` holds two.
    vectors : str, list of str, ndarray or path, optional
        A column of number lists, or several columns of single numbers; or an array or a .npy file with one row for each
        row of the table.
    item_col : str or int, optional
        The column of ids: its name, or its number from 1. By default it is found.
    sep, encoding, sheet : str, optional
        As in `fastcf.read`.

    Returns
    -------
    ItemTable

    Examples
    --------
    >>> table = fastcf.read_items("products.csv", text="name", categories=["brand", "colour"])
    >>> model = fastcf.fit(ratings, items=table)
    """
    if isinstance(source, ItemTable):
        raise InputError("this item table has been read already")
    options = ReadOptions(item_col=item_col, sep=sep, encoding=encoding, sheet=sheet)
    table = read_item_table(source, Choice.of(text, categories, vectors), options)
    _log.info("%s", table.summary)
    return table


def as_names(columns: Any) -> list[str | int]:
    """Return one column's name or number, or several, or None, as a list."""
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def read_item_table(source: Any, choice: Choice, options: ReadOptions, id_name: str | None = None) -> ItemTable:
    """Read an item table. `id_name` is the name of the item column in the ratings, which the table may have too."""
    if isinstance(source, ItemTable):
        return source
    name = name_of(source)
    if is_array_source(source):
        array = read_array(source)
        return build_table({}, to_arrow(np.arange(len(array))), choice._replace(array=array), name)
    if datasets.is_data_set_name(source):
        _, source, encoding = datasets.fetch(source)
        options = ReadOptions(encoding=encoding)
    with blamed_on(name):
        known = (*HEADER_NAMES, *choice.names, *(choice.known or ()), str(options.item_col), id_name or "")
        columns = load_columns([parse(part, options).table(known) for part in find_parts(source)[0]])
        names = list(columns)
        keys = columns.pop(names[find_id_column(names, options.item_col, id_name) or 0])
        # A log may serve as an item table. Its users say nothing about an item, and must not be saved with it.
        own = {name: cells for name, cells in columns.items() if role_of(name) != "user" or name in choice.names}
        return build_table(own, keys, choice, name)


def read_item_columns(source: Any, names: Sequence[str], schema: Schema, choice: Choice = _NO_CHOICE) -> ItemTable:
    """Read the columns `names` of a log as an item table. `schema` says how its ratings were read."""
    with blamed_on(name_of(source)):
        if (isinstance(source, str) and source == "-") or schema.layout != "table":
            raise InputError("`items` can name columns only of a table that is in a file or a DataFrame")
        options, item = ReadOptions(schema=schema, sep=schema.sep), schema.columns["item"]
        tables = [parse(part, options).table([item, *names]) for part in find_parts(source)[0]]
        wanted = [named_column(tables[0].names, name, "items") for name in (item, *names)]
        columns = load_columns(tables, wanted)
        table = build_table({name: columns[name] for name in wanted[1:]}, columns[wanted[0]], choice, name_of(source))
        return replace(table, notes=())  # in a log, repeated and blank ids are no news


def with_items(
    ratings: Ratings, items: Any, source: Any, choice: Choice = _NO_CHOICE, encoding: str | None = None
) -> Ratings:
    """Return `ratings` with the item table that the argument `items` gives, or unchanged if that is None.

    `items` is a table, or the names of columns of `source`, which `ratings` were read from.
    """
    if items is None:
        return ratings
    is_name = isinstance(items, str) and not is_file_or_data_set(items) and not re.search(_FILE_SUFFIX, items)
    if not (is_name or isinstance(items, list | tuple)):
        return ratings.with_item_table(_table_for(ratings, items, choice, encoding))
    if not (is_frame(source) or isinstance(source, str | os.PathLike)) or datasets.is_data_set_name(source):
        raise InputError(f"`items` is {items!r}, and there is no such file")
    names = tuple(items.split(",") if is_name else map(str, items))
    table = spelled_as(read_item_columns(source, names, ratings.schema, choice), ratings.items)
    table = table.over(table.ids.select(ratings.items.find(table.ids) >= 0))  # the rest are in rows that were skipped
    return replace(ratings, schema=replace(ratings.schema, item_columns=names)).with_item_table(table)


def read_more_items(source: Any, ratings: Ratings, encoding: str | None = None, vectors: Any = None) -> ItemTable:
    """Read rows to add to the item table of `ratings`. A column that the table has already keeps its use."""
    known = ratings.item_table
    choice = Choice.of(None, None, vectors)._replace(known=None if known is None else known.uses)
    return _table_for(ratings, source, choice, encoding)


def _table_for(ratings: Ratings, source: Any, choice: Choice, encoding: str | None) -> ItemTable:
    """Read an item table, with its ids spelled as in `ratings`, and without the items that `drop_items` left out."""
    id_name = None if ratings.schema.width else ratings.schema.columns.get("item")
    try:
        table = spelled_as(read_item_table(source, choice, ReadOptions(encoding=encoding), id_name), ratings.items)
    except InputError as error:  # the options of the ratings do not apply to this table
        advice = "`items_encoding`, or in Python with the encoding of fastcf.read_items"
        raise type(error)(str(error).replace("`encoding`", advice)) from None
    dropped = table.ids.find(ratings.schema.dropped_items)
    return table.over(table.ids.select(arrays.all_but(dropped, len(table)))) if len(dropped) else table


def is_file_or_data_set(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name)) or datasets.is_data_set_name(name) or name == "-"


def spelled_as(table: ItemTable, known: Ids) -> ItemTable:
    """Return the table with its ids spelled as those in `known` are, so that 2 and "2.0" are not two items."""
    values = match_known_spelling(table.ids.values, known)
    if values is table.ids.values:
        return table
    ids = table.ids.renamed(values)
    return table.with_rows(np.unique(ids.find(values), return_index=True)[1], ids)


def load_columns(tables: Sequence[Table], only: Sequence[str] | None = None) -> dict[str, pa.Array]:
    """Load the columns of a table's parts, or `only` some, by name. The parts are joined end to end."""
    names = tables[0].names
    if any(table.names != names for table in tables):
        raise InputError("its parts have different columns")
    positions = [at for at, name in enumerate(names) if only is None or name in only]
    if only is None and re.fullmatch("|Unnamed: 0", names[0]) and find_id_column(names) is not None:
        del positions[0]  # pandas and R write their row numbers in a first column with no name
    columns = {}
    for at, *pieces in zip(positions, *(table.load(positions) for table in tables), strict=True):
        unique_name = names[at] if names[at] and names[at] not in columns else f"column {at + 1}"
        columns[unique_name] = pa.concat_arrays([arrays.joined(piece) for piece in pieces])
    return columns


def find_id_column(names: Sequence[str], chosen: ColumnChoice = None, likely: str | None = None) -> int | None:
    """Return the position of the column of ids: the `chosen` one, one called `likely`, or one named like ids."""
    if chosen is not None:
        return names.index(named_column(names, chosen, "item_col"))
    others = [at for at, name in enumerate(names) if not normalize_name(name).endswith(LABEL_NAMES)]
    by_role = [others[hit] for hit in find_by_role([names[at] for at in others], "item")]
    return next(iter(find_by_name(names, likely or "") or find_by_name(names, "id") or by_role), None)


def named_column(names: Sequence[str], wanted: str | int, argument: str) -> str:
    """Return the name of the column that `wanted` gives, by name or as a number from 1. `argument` is for the error."""
    if hits := find_by_name(names, wanted) or find_by_name(names, f"column {wanted}"):
        return names[hits[0]]
    if argument == "item_col" and str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"`{argument}` names the column {wanted!r}, but the table has only {join_names(names)}")


def build_table(columns: Mapping[str, pa.Array], keys: pa.Array, choice: Choice, source: str) -> ItemTable:
    """Make a table with one row for each distinct id in `keys`, which has the id of each row of `columns`."""
    ids, item_of, notes = _clean_ids(keys)
    chosen = {
        named_column(list(columns), name, use): use
        for use in (AS_TEXT, AS_CATEGORIES, AS_VECTORS)
        for name in getattr(choice, use)
    }
    is_found = not chosen and choice.array is None and choice.known is None
    if choice.known is not None:
        columns = {next(iter(_same_names(choice.known, name)), name): cells for name, cells in columns.items()}
        chosen = {name: use for name, use in choice.known.items() if name in columns}
    by_row = _vector_columns(columns, chosen, is_found)
    if choice.array is not None:
        if len(choice.array) != len(keys):
            raise InputError(f"there are {len(choice.array):,} `vectors` for the table's {len(keys):,} rows")
        by_row[ARRAY_COLUMN] = choice.array
    vectors = {name: _one_vector_each(name, array, ids, item_of) for name, array in by_row.items()}

    cells, uses = {}, dict.fromkeys(vectors, AS_VECTORS)
    for name, column in columns.items():
        if name in vectors or chosen.get(name) == AS_VECTORS:
            continue
        if (as_text := _as_text(column)) is None:
            if name in chosen or is_found:
                notes.append(f"Left out {name}, which holds {column.type}.")
            continue
        items, values = _distinct_cells(item_of, as_text)
        uses[name] = _use_of(values, is_list(column)) if is_found else chosen.get(name, FOR_RULES)
        if uses[name] == AS_CATEGORIES:
            cells[name] = _all_values(len(ids), items, values)
        else:
            cells[name] = commonest_names(len(ids), item_of, as_text)
    if label := _label_name(cells, uses):
        ids = ids.with_labels(cells[label])
    return ItemTable(ids, cells, vectors, uses, source=os.path.basename(source), notes=tuple(notes))


def _same_names(names: Collection[str], name: str) -> list[str]:
    return [list(names)[at] for at in find_by_name(list(names), name)]


def _clean_ids(keys: pa.Array) -> tuple[Ids, np.ndarray, list[str]]:
    """Clean the ids as those of ratings are. Return (the distinct ids, each row's position among them or -1, notes)."""
    column = IdColumn(keys, "item")
    has_id = ~column.blank()
    rule = column.clues(has_id).rule()
    has_id &= ~column.among(rule.blanks)
    if not has_id.any():
        raise InputError("no row has an id; name their column with `item_col`")
    distinct, codes = column.kept(has_id, rule.are_integers)
    item_of = np.full(len(keys), -1)
    item_of[has_id] = codes
    notes = [f"Skipped {counted(int((~has_id).sum()), 'row')} with no id."] if not has_id.all() else []
    if repeated := np.count_nonzero(np.bincount(codes) > 1):
        notes.append(
            f"Merged the rows of {counted(int(repeated), 'item')} with several: each has its commonest text, "
            "and all its categories."
        )
    return Ids(distinct, noun="item"), item_of, notes


def _vector_columns(columns: Mapping[str, pa.Array], chosen: Mapping[str, str], find: bool) -> dict[str, np.ndarray]:
    """Convert the columns that were chosen as vectors, or with `find` all that look like them, to 2-D arrays."""
    names = [name for name in columns if chosen.get(name) == AS_VECTORS or (find and holds_vectors(columns[name]))]
    found = {name: vectors_in(name, columns[name]) for name in names}
    coordinates = [name for name in names if found[name].shape[1] == 1]  # one vector, spread over several columns
    if len(coordinates) > 1:
        found[ARRAY_COLUMN] = np.hstack([found.pop(name) for name in coordinates])
    return found


def _one_vector_each(name: str, by_row: np.ndarray, ids: Ids, item_of: np.ndarray) -> np.ndarray:
    """Return a float32 vector for each item, or NaN where it has none. Refuse damaged or conflicting vectors."""
    with np.errstate(over="ignore"):
        by_row = by_row.astype(np.float32, copy=False)
    rows = np.flatnonzero((item_of >= 0) & ~np.isnan(by_row).all(axis=1))
    given, items = by_row[rows], item_of[rows]
    if (is_damaged := ~(np.abs(given) < 1e18).all(axis=1)).any():
        item = ids[int(items[is_damaged.argmax()])]
        raise InputError(f"in {name}, the vector of item {item!r} holds NaN, infinity or a value past 1e18")
    vectors = np.full((len(ids), by_row.shape[1]), np.nan, np.float32)
    vectors[items] = given
    if (differs := (vectors[items] != given).any(axis=1)).any():
        raise InputError(f"in {name}, item {ids[int(items[differs.argmax()])]!r} has two different vectors")
    return vectors


def _as_text(column: pa.Array) -> pa.Array | None:
    """Return a column as trimmed text with null for a blank, or None if it cannot be. A list becomes "a|b"."""
    try:
        if is_list(column):
            column = pc.binary_join(column.cast(pa.large_list(TEXT)), arrays.text(CATEGORY_SEPARATOR))
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        cells = arrays.trimmed(column)
    except pa.ArrowException:
        return None
    # pandas writes a list of categories to a CSV file as ['a', 'b'].
    if (is_python_list := pc.match_substring_regex(cells, r"""^\[(['"].*['"])?\]$""")).true_count:
        joined = pc.replace_substring_regex(cells, r"""['"], ?['"]""", CATEGORY_SEPARATOR)
        cells = arrays.trimmed(pc.if_else(is_python_list, pc.utf8_trim(joined, "[]'\""), cells))
    return without_blanks(cells)


def _distinct_cells(item_of: np.ndarray, cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return the distinct (item, cell) pairs among the rows, sorted by item and without blanks."""
    codes, distinct = arrays.encoded(cells)
    rows = np.flatnonzero((item_of >= 0) & to_numpy(cells.is_valid()))
    items, picks = np.divmod(np.unique(item_of[rows] << 32 | to_numpy(codes)[rows]), 1 << 32)
    return items, distinct.take(to_arrow(picks))


def _all_values(size: int, items: np.ndarray, values: pa.Array) -> pa.Array:
    """Join the `values` of each of `size` items, as in "Action|Comedy". `items` is sorted."""
    lists = pa.LargeListArray.from_arrays(to_arrow(np.searchsorted(items, np.arange(size + 1))), values)
    return arrays.trimmed(pc.binary_join(lists, arrays.text(CATEGORY_SEPARATOR)))


def _use_of(cells: pa.Array, were_lists: bool) -> str:
    """Decide from its cells whether a column is free text, categories, or neither, such as prices or links."""
    cells = cells[:: len(cells) // _SAMPLED_CELLS + 1]
    if not len(cells) or (not were_lists and arrays.matches(cells, _NOT_WORDS).mean() > 0.5):
        return FOR_RULES
    values = split_categories(cells)[1]
    is_short = to_numpy(pc.count_substring(values, " ")).sum() <= (_MOST_CATEGORY_WORDS - 1) * len(values)
    is_shared = len(values) >= _FEWEST_CATEGORY_ITEMS * len(values.unique())
    has_several = arrays.matches(cells, r"\S\|\S").mean() > 0.1
    return AS_CATEGORIES if were_lists or (is_short and (is_shared or has_several)) else AS_TEXT


def _label_name(cells: Mapping[str, pa.Array], uses: Mapping[str, str]) -> str | None:
    """Return the column to take the items' labels from: one with a name such as "title", or else the first text."""
    names = list(cells)
    own = [name for name in names if uses[name] != AS_CATEGORIES or normalize_name(name) in LABEL_NAMES]
    if (at := find_label_column(own)) is not None:
        return own[at]
    return next((name for name in names if uses[name] == AS_TEXT), None)
