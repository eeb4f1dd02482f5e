"""Which format a part has, and the library call that parses each."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fastcf.data import arrays
from fastcf.errors import InputError, check_choice
from fastcf.io import sources
from fastcf.io.column_roles import listed
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.binary import parse_matrix_market, parse_parquet, parse_scipy_npz
from fastcf.io.parsing.delimited import Text
from fastcf.io.parsing.json_records import parse_json
from fastcf.io.parsing.tables import EmptyError, Parsed, TypedTable
from fastcf.io.sources import Part, is_frame

# Files that are often mistaken for data: their first bytes, and what to tell the user.
_NOT_DATA = {
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, and not the data; fetch that with git lfs pull",
    b"SQLite format 3\0": "a SQLite database; export the table as CSV, or read it with pandas.read_sql",
}


class Format(NamedTuple):
    """A file format. A file has it if its extension is in `suffixes`, or its first bytes match the pattern `start`."""

    suffixes: tuple[str, ...]
    start: bytes | None
    parse: Callable[[bytes, ReadOptions], Parsed]


def parse(part: Part, options: ReadOptions) -> Parsed:
    """Detect a part's format and parse it. A file that matches none of `FORMATS` is taken as delimited text."""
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
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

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
        raise InputError(f"it has the sheets {listed([sheet.name for sheet in filled])}; choose one with `sheet`")
    text = io.StringIO()
    for sheet in filled:
        rows = sheet.to_python(skip_empty_area=False)  # so that a line's number is its row's
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():  # a user's cell may span all their rows
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        margin = (sheet.start or (0, 0))[1]
        csv.writer(text).writerows(map(arrays.spelled, row[margin:]) for row in rows)
    return Text(text.getvalue().encode(), ",", has_own_separator=False)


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
