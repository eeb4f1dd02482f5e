"""Which format a part has, and the library call that parses each."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.errors import InputError, check_choice
from fastcf.io.opening import files
from fastcf.io.opening.sources import Part, is_frame
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.parquet import parse_parquet
from fastcf.io.parsing.tables import EmptyError, Parsed, TypedTable
from fastcf.io.parsing.text import Text
from fastcf.io.roles import listed


class Format(NamedTuple):
    """A file has this format if it has one of the `suffixes`, or its bytes begin with the pattern `start`."""

    suffixes: tuple[str, ...]
    start: bytes | None
    parse: Callable[[bytes, ReadOptions], Parsed]


def parse(part: Part, options: ReadOptions) -> Parsed:
    """Whatever has none of the `FORMATS` is delimited text."""
    content = part.content
    if is_frame(content):
        return TypedTable.of_frame(content)
    if isinstance(content, Path) and content.suffix.lower() in files.PARQUET_SUFFIXES:
        return parse_parquet(content)  # which need not read every byte
    if files.format_suffix(content) in files.ARCHIVE_SUFFIXES:
        raise InputError("it is an archive; unpack it and name the ratings file")
    data = files.read_bytes(content)
    if not data:
        raise EmptyError("the file is empty")
    if known := format_of(content, data):
        return known.parse(data, options)
    return Text(files.as_utf8(data, options.encoding), options.sep)


def format_of(file: files.File, data: bytes) -> Format | None:
    """The format that a file's name or first bytes show."""
    suffix = files.format_suffix(file)
    for known in FORMATS:
        if suffix in known.suffixes or (known.start and re.match(known.start, data)):
            return known
    return None


def _json_lines(data: bytes, options: ReadOptions) -> Parsed:
    from pyarrow import json

    text = pa.py_buffer(files.as_utf8(data, options.encoding))
    try:
        return TypedTable.of_arrow(json.read_json(pa.BufferReader(text), json.ReadOptions(block_size=files.MAX_LINE)))
    except pa.ArrowInvalid as error:
        raise InputError(f"it is not JSON Lines, with one object a line and one type a field ({error})") from None


def _workbook(data: bytes, options: ReadOptions) -> Parsed:
    """A sheet becomes text, so that titles, totals and layouts are taken as they are in a CSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names if options.sheet is None else [check_choice("sheet", options.sheet, book.sheet_names)]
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
    return Text(text.getvalue().encode(), ",")


def _matrix_market(data: bytes, options: ReadOptions) -> Parsed:
    """The ids are the numbers in the file, which count from 1."""
    from scipy.io import mmread

    try:
        matrix = mmread(io.BytesIO(data))
    except (ValueError, OverflowError) as error:
        raise InputError(f"it is not valid Matrix Market ({error})") from None
    return _entries(matrix, first_id=1, has_values=not re.match(rb"(?i)[^\n]* pattern\b", data))


def _scipy_npz(data: bytes, options: ReadOptions) -> Parsed:
    """The ids are positions, as in `Ratings.from_sparse`."""
    from scipy.sparse import load_npz

    try:
        matrix = load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # loading trusts the indices
    except (ValueError, KeyError, TypeError, NotImplementedError):
        raise InputError(
            "this .npz is no matrix from scipy.sparse.save_npz; a saved model holds no ratings file"
        ) from None
    return _entries(matrix, first_id=0, has_values=matrix.dtype != bool)


def _entries(matrix: Any, first_id: int, has_values: bool) -> Parsed:
    from scipy.sparse import coo_array

    entries = coo_array(matrix)
    if entries.ndim != 2 or entries.dtype.kind not in "biuf":
        raise InputError(f"it holds a {entries.ndim}-D matrix of {entries.dtype}, and not ratings")
    columns = {"user": entries.row.astype(np.int64) + first_id, "item": entries.col.astype(np.int64) + first_id}
    if has_values:
        columns["rating"] = entries.data.astype(float)
    return TypedTable.of_arrow(pa.Table.from_arrays(list(map(arrays.to_arrow, columns.values())), list(columns)))


FORMATS = (
    Format(files.PARQUET_SUFFIXES, files.PARQUET_START + rb"[\x00-\x1f]", lambda data, _: parse_parquet(data)),
    Format((".jsonl", ".ndjson", ".json"), rb'(\xef\xbb\xbf)?\s*\{\s*"', _json_lines),
    Format((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), None, _workbook),
    Format((".mtx",), rb"%%MatrixMarket", _matrix_market),
    Format((".npz",), None, _scipy_npz),
)
