"""Detecting a part's file format, and parsing workbooks, Parquet, Matrix Market and SciPy's .npz.

Delimited text and JSON have their own modules. The table `FORMATS` is at the end of this file.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
lazy import pyarrow.parquet as pq
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
lazy from scipy.sparse import load_npz

from fastcf.data import arrays
from fastcf.data.arrays import to_arrow, to_numpy
from fastcf.errors import InputError, check_choice
from fastcf.io import sources
from fastcf.io.column_roles import join_names
from fastcf.io.options import ReadOptions
from fastcf.io.parsing import dialect
from fastcf.io.parsing.delimited import Text
from fastcf.io.parsing.json_records import parse_json
from fastcf.io.parsing.tables import EmptyError, Parsed, TypedTable
from fastcf.io.sources import PARQUET_START, TOO_LARGE, Part, is_frame
from fastcf.runtime import memory

# Files that are often mistaken for data: their first bytes, and what to tell the user.
_NOT_DATA = {
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, and not the data; fetch that with git lfs pull",
    b"SQLite format 3\0": "a SQLite database; export the table as CSV, or read it with pandas.read_sql",
}

_MEMORY_PER_ROW = 64  # bytes needed to read one row of Parquet
# The start of a Matrix Market file: the banner, any comments, and the line of sizes.
_MATRIX_MARKET_HEADER = re.compile(
    rb"(?i)%%MatrixMarket +matrix +(?P<format>coordinate|array) +(?P<field>real|double|integer|pattern)"
    rb" +(?P<symmetry>general|symmetric|skew-symmetric)\s*\n"
    rb"(?:%.*\n|\s*\n)*\s*(?P<sizes>\d{1,18}(?:[ \t]+\d{1,18})+)\s*?(?:\n|$)"
)


class Format(NamedTuple):
    """A file format. A file has it if its extension is in `suffixes`, or its first bytes match the pattern `start`."""

    suffixes: tuple[str, ...]
    start: bytes | None
    parse: Callable[[bytes, ReadOptions], Parsed]


def parse(part: Part, options: ReadOptions) -> Parsed:
    """Detect the format of one file or DataFrame, and parse it.

    A file that matches none of `FORMATS` is taken as delimited text.
    """
    content = part.content
    if is_frame(content):
        return TypedTable.of_frame(content)
    if isinstance(content, Path) and content.suffix.lower() in sources.PARQUET_SUFFIXES:
        return parse_parquet(content)  # which need not read every byte
    if sources.format_suffix(content) in sources.ARCHIVE_SUFFIXES:
        raise InputError("it is an archive; unpack it and name the ratings file")
    data = sources.read_bytes(content)
    if not data:
        raise EmptyError("the file is empty")
    for start, what in _NOT_DATA.items():
        if data[: len(start)] == start:
            raise InputError(f"it is {what}")
    if known := format_of(content, data):
        return known.parse(bytes(data), options)
    return Text(_decode_text(data, options), options.sep, options.schema.sep if options.schema else None)


def format_of(file: sources.File, data: sources.Content) -> Format | None:
    """Return the format that a file's extension shows, or else its first bytes. Return None if neither shows one."""
    suffix = sources.format_suffix(file)
    by_name = (known for known in FORMATS if suffix in known.suffixes)
    by_content = (known for known in FORMATS if known.start and re.match(known.start, data))
    return next(by_name, None) or next(by_content, None)


def _decode_text(data: sources.Content, options: ReadOptions) -> sources.Content:
    """Convert the bytes to UTF-8. The encoding of a model's data is used only if they are not valid UTF-8 already."""
    encoding = options.encoding
    if not encoding and options.schema and options.schema.encoding and not sources.is_utf8(data):
        encoding = options.schema.encoding
    return sources.as_utf8(data, encoding)


def _parse_workbook(data: bytes, options: ReadOptions) -> Parsed:
    """Convert one sheet of a workbook to CSV text, so that titles, totals and layouts are handled as in a CSV file."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            names = [check_choice("sheet", options.sheet, book.sheet_names)]
        elif options.schema and options.schema.sheet in book.sheet_names:
            names = [options.schema.sheet]
        filled = [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=True)).height]
    except CalamineError as error:
        raise InputError(f"it is not a workbook that can be read ({error})") from None
    if len(filled) > 1:
        raise InputError(f"it has the sheets {join_names([sheet.name for sheet in filled])}; choose one with `sheet`")
    text = io.StringIO()
    for sheet in filled:
        rows = sheet.to_python(skip_empty_area=False)  # so that a line's number is its row's
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():  # a user's cell may span all their rows
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        margin = (sheet.start or (0, 0))[1]
        csv.writer(text).writerows(map(arrays.spelled, row[margin:]) for row in rows)
    return Text(text.getvalue().encode(), ",", has_own_separator=False)


def parse_parquet(content: Path | bytes) -> TypedTable:
    """Open a Parquet file as a table. A column is read only when it is used."""
    stream = pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content)
    opened = partial(pq.ParquetFile, stream, coerce_int96_timestamp_unit="us")  # nanoseconds wrap after 2262
    try:
        file, has_types = opened(), True
    except pa.ArrowNotImplementedError:
        file, has_types = opened(metadata=_footer_without_arrow_types(stream)), False
    if not file.metadata.num_rows:
        raise EmptyError("the file has no rows")
    memory.require(_MEMORY_PER_ROW * file.metadata.num_rows, "reading it", TOO_LARGE)
    from_pandas = file.schema_arrow.pandas_metadata or {}
    names = _index_first(file.schema_arrow.names, from_pandas)
    periods = [each["name"] for each in from_pandas.get("columns", ()) if "period[" in str(each.get("numpy_type"))]

    # pandas stores a named index of evenly spaced integers as its start, stop and step alone.
    ranges = {each["name"]: each for each in from_pandas.get("index_columns", ()) if isinstance(each, dict)}
    names = [name for name in ranges if isinstance(name, str) and name not in names] + names

    def column(at: int) -> arrays.Column:
        if names[at] not in file.schema_arrow.names:
            bounds = ranges[names[at]]
            ids = range(bounds["start"], bounds["stop"], bounds["step"])
            if len(ids) != file.metadata.num_rows:
                raise InputError(f"its pandas index {names[at]} does not fit its rows; save it after reset_index()")
            return arrays.to_arrow(np.arange(ids.start, ids.stop, ids.step))
        if names[at] in periods:
            return arrays.from_python(file.read([names[at]]).to_pandas().reset_index()[names[at]])
        values = file.read([names[at]]).column(0)
        if not has_types and pa.types.is_fixed_size_binary(values.type):
            raise InputError(f"{names[at]} holds 128-bit integers; store it as text")
        return values

    return TypedTable(names, column)


def _footer_without_arrow_types(stream: pa.NativeFile) -> Any:
    """Return a Parquet file's metadata with the stored Arrow schema hidden.

    Polars records its Int128 type there in a way that stops Arrow from opening the file, even for other columns.
    """
    length = int.from_bytes(stream.read_at(4, stream.size() - 8), "little") + 8
    footer = stream.read_at(length, stream.size() - length).replace(b"ARROW:schema", b"unused types")
    return pq.read_metadata(pa.BufferReader(PARQUET_START + footer))


def _index_first(names: list[str], pandas_metadata: Mapping[str, Any]) -> list[str]:
    """Return the column names with a named pandas index first.

    An unnamed index only numbers the rows, so is dropped.
    """
    index = [name for name in pandas_metadata.get("index_columns", ()) if name in names]
    named = [name for name in index if not name.startswith("__index_level_")]
    return named + [name for name in names if name not in index]


def parse_matrix_market(text: bytes) -> TypedTable:
    """Parse a Matrix Market file into a table of user (row), item (column) and rating. The ids count from 1.

    SciPy's reader is not used, because it crashes on some files.
    """
    banner = _MATRIX_MARKET_HEADER.match(text)
    is_dense = banner is not None and banner["format"].lower() == b"array"
    # The sizes are the rows, the columns and, for a sparse matrix, the entries.
    if not banner or len(sizes := banner["sizes"].split()) != (2 if is_dense else 3):
        raise InputError("it is not valid Matrix Market: its first lines must describe a matrix of real numbers")
    height, width = int(sizes[0]), int(sizes[1])
    symmetry, has_values = banner["symmetry"].lower(), banner["field"].lower() != b"pattern"
    types = {} if is_dense else {"user": pa.int64(), "item": pa.int64()}
    if has_values or is_dense:
        types["rating"] = pa.float64()
    columns = _matrix_market_entries(text[banner.end() :], types)
    found = len(next(iter(columns.values())))
    expected = height * width if is_dense else int(sizes[2])
    if is_dense and symmetry != b"general":
        raise InputError("a symmetric Matrix Market array cannot be read; save it in the coordinate format")
    if found != expected:
        raise InputError(f"it is not valid Matrix Market: it has {found:,} entries, and its header says {expected:,}")
    if is_dense:  # the file lists every cell, column by column
        cells = np.flatnonzero(columns["rating"])
        columns = {"user": cells % height + 1, "item": cells // height + 1, "rating": columns["rating"][cells]}
    for ids, size in ((columns["user"], height), (columns["item"], width)):
        if len(ids) and not 1 <= ids.min() <= ids.max() <= size:
            raise InputError(f"it is not valid Matrix Market: an entry lies outside its {height:,} x {width:,} cells")
    return _table_of_arrays(columns if symmetry == b"general" else _mirrored(columns, -1 if b"skew" in symmetry else 1))


def _matrix_market_entries(text: bytes, types: dict[str, pa.DataType]) -> dict[str, np.ndarray]:
    """Parse the lines below a Matrix Market header into one array for each of `types`."""
    if not text.strip():
        raise EmptyError("the matrix has no entries")
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(dialect.normalize_separators(text.replace(b"\r", b""), " ")),
            arrow_csv.ReadOptions(column_names=list(types)),
            arrow_csv.ParseOptions(delimiter=" ", quote_char=False),
            arrow_csv.ConvertOptions(column_types=types, null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"it is not valid Matrix Market ({error})") from None
    return {name: to_numpy(table[name]) for name in types}


def _mirrored(columns: dict[str, np.ndarray], sign: int) -> dict[str, np.ndarray]:
    """Add the missing triangle of a symmetric matrix. `sign` is -1 for a skew-symmetric matrix, and otherwise 1."""
    off_diagonal = columns["user"] != columns["item"]
    mirror = {"user": columns["item"], "item": columns["user"], "rating": sign * columns.get("rating", off_diagonal)}
    return {name: np.append(own, mirror[name][off_diagonal]) for name, own in columns.items()}


def parse_scipy_npz(data: bytes) -> TypedTable:
    """Parse a file from `scipy.sparse.save_npz` into a table of user (row), item (column) and rating.

    Ids count from 0.
    """
    try:
        matrix: Any = load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # loading trusts the indices
    except ValueError, KeyError, TypeError, NotImplementedError:
        raise InputError(
            "this .npz is no matrix from scipy.sparse.save_npz; a saved model holds no ratings file"
        ) from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"it holds a {matrix.ndim}-D matrix of {matrix.dtype}, and not ratings")
    entries = matrix.tocoo()
    if matrix.format == "bsr":  # its blocks are padded with zeros
        entries.eliminate_zeros()
    columns = {"user": entries.row.astype(np.int64), "item": entries.col.astype(np.int64)}
    return _table_of_arrays(columns | ({} if matrix.dtype == bool else {"rating": entries.data.astype(float)}))


def _table_of_arrays(columns: dict[str, np.ndarray]) -> TypedTable:
    return TypedTable.of_arrow(pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns)))


FORMATS = (
    Format(sources.PARQUET_SUFFIXES, sources.PARQUET_START + rb"[\x00-\x1f]", lambda data, _: parse_parquet(data)),
    Format(
        (".jsonl", ".ndjson", ".json"),
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
        lambda data, options: parse_json(bytes(_decode_text(data, options))),
    ),
    Format((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), None, _parse_workbook),
    Format((".mtx",), rb"%%MatrixMarket", lambda data, _: parse_matrix_market(data)),
    Format((".npz",), None, lambda data, _: parse_scipy_npz(data)),
)
