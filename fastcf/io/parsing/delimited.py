"""Parsing delimited text (CSV, TSV and the like) with Arrow, and finding the line number for an error message."""

import csv
import io
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fastcf.data import arrays
from fastcf.data.arrays import Column, texts
from fastcf.data.summary import counted
from fastcf.errors import InputError
from fastcf.io.parsing import dialect
from fastcf.io.parsing.tables import EmptyError, Lines
from fastcf.io.sources import LONG_LINE, MAX_LINE, Content, contains, drop_pages

_COUNTED_AT_ONCE = 1 << 20  # bytes in which line breaks are counted in one step
_PARSED_AT_ONCE = 1 << 25  # bytes given to Arrow in one call

_HEAD_BYTES = 1 << 16  # bytes at the start of a file that are searched for the separator and the header


class DelimitedTable:
    """A `tables.Table` over UTF-8 text. The header is sought in `data[head_span]`, and `load` parses the rest."""

    def __init__(self, data: Content, head_span: slice, sep: str, known: Collection[str], has_header: bool | None):
        self._raw, self._sep = data, sep
        head = bytes(dialect.normalize_separators(data[head_span], sep))
        records = dialect.sample(head, sep)
        if not records:
            raise EmptyError("the file is empty")
        if has_header is None:
            at, self.has_header = dialect.find_table(records, known)
        else:
            at, self.has_header = dialect.find_header(records) if has_header else 0, has_header
        top = records[at]
        self.sample = [record.fields for record in records[at + self.has_header :]]
        start = top.stop if self.has_header else top.start
        if not self.sample and head_span.stop == len(data):
            raise EmptyError("the file has a header and no rows")
        self.lines_above = _count_lines(data, 0, head_span.start) + head.count(b"\n", 0, start)
        self.names = top.fields if self.has_header else [f"column {n + 1}" for n in range(len(top.fields))]
        if has_header and {len(row) for row in self.sample} == {len(self.names) + 1}:
            self.names = ["", *self.names]  # R writes no header for its column of row names
        self.skipped = +Counter({"line above the table": at})
        self._quoted = contains(data, b'"')
        self._skipped_above = self.skipped.copy()
        self._skipped_at: list[int] = []  # for each line that the parser skipped, the rows kept before it

    @cached_property
    def _data(self) -> Content:
        return dialect.normalize_separators(self._raw, self._sep)

    @cached_property
    def _start(self) -> int:
        """Return the byte offset of the first row of data."""
        return _offset_after_lines(self._data, self.lines_above)

    def first_cells(self, at: int) -> list[str]:
        return [row[at] for row in self.sample if len(row) > at]

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        as_text = dict.fromkeys(columns, pa.string())
        try:
            table = self._parse_clean(as_text | self._types_that_fit(likely))
        except pa.ArrowInvalid:
            table = self._parse_uneven(as_text)
        loaded = [table[str(at)] for at in columns]
        if not self._quoted:
            return loaded
        lines = _count_lines(self._data, self._start, len(self._data)) + (self._data[-1:] != b"\n")
        if table.num_rows + len(self._skipped_at) != lines:
            self._check_quotes()
        return [self._restore_separator(column) for column in loaded]

    def _types_that_fit(self, likely: Mapping[int, pa.DataType] | None) -> dict[int, pa.DataType]:
        """Return the entries of `likely`, {column position: expected type}, whose type suits the sampled rows."""
        return {at: kind for at, kind in (likely or {}).items() if self._sample_fits(at, kind)}

    def _sample_fits(self, at: int, kind: pa.DataType) -> bool:
        try:
            texts(field or None for fields in self.sample for field in fields[at : at + 1]).cast(kind)
        except pa.ArrowInvalid:
            return False
        return True

    def _restore_separator(self, column: Column) -> Column:
        """Put a multi-byte separator such as "::" back into the quoted values that contained it.

        It was replaced with one byte throughout the file, because Arrow can split on only one.
        """
        if dialect.delimiter(self._sep) != dialect.SUBSTITUTE_SEPARATOR or pa.types.is_primitive(column.type):
            return column
        return pc.replace_substring(column.cast(pa.string()), dialect.SUBSTITUTE_SEPARATOR, self._sep)

    def where(self, row: int) -> str:
        return self._line(row + bisect_right(self._skipped_at, row))

    def _line(self, record: int) -> str:
        """Return "line N" for a record of the file, counted from 0 at the first row of data."""
        if not self._quoted:
            return self._line_at(self._start, record)
        found = next(islice(dialect.rows(self._data, self._sep, self._start), record, None), None)
        return self._line_at(found.start()) if found else "the last line"

    def _line_at(self, offset: int, further: int = 0) -> str:
        """Return "line N" for the line that is `further` lines below the byte at `offset`."""
        breaks = _count_lines(self._data, 0, offset)
        return f"line {breaks + further + 1}"

    def _parse_clean(self, types: Mapping[int, pa.DataType]) -> pa.Table:
        """Parse on all threads, straight to the given types. Raise `ArrowInvalid` if any row is irregular."""
        if self._sep != "::" or self._quoted:
            return self._parse(types, None)
        # Replacing every "::" would take longer than parsing. So split at each ":", and require every second field
        # to be empty.
        names = [name for at in range(len(self.names)) for name in (f"gap {at}", str(at))][1:]
        wanted = dict.fromkeys(names[1::2], pa.null()) | {str(at): kind for at, kind in types.items()}
        return _read_csv(self._raw, _offset_after_lines(self._raw, self.lines_above), names, wanted, delimiter=":")

    def _parse(self, types: Mapping[int, pa.DataType], on_uneven: Any) -> pa.Table:
        return _read_csv(
            self._data,
            self._start,
            [str(at) for at in range(len(self.names))],
            {str(at): kind for at, kind in types.items()},
            delimiter=dialect.delimiter(self._sep).decode(),
            newlines_in_values=self._quoted,
            invalid_row_handler=on_uneven,
        )

    def _parse_uneven(self, types: Mapping[int, pa.DataType]) -> pa.Table:
        """Parse on one thread, skipping blank lines and comments. Any other row of the wrong length is an error."""
        wrong: list[Any] = []
        self._skipped_at.clear()  # an earlier load may have counted them
        self.skipped.clear()
        self.skipped.update(self._skipped_above)

        def on_uneven(row: Any) -> str:
            line = row.text.replace(dialect.delimiter(self._sep).decode(), " ").strip(' \t"\x1a')
            is_comment = line.startswith("# ") or (line.startswith("#") and row.actual_columns == 1)
            if line and not is_comment:
                wrong.append(row)
                return "error"
            self._skipped_at.append(row.number - 1 - len(self._skipped_at))
            self.skipped["comment" if line else "row with no fields"] += 1
            return "skip"

        try:
            return self._parse(types, on_uneven)
        except pa.ArrowInvalid as error:
            self._check_quotes(wrong[0].number if wrong else None)
            if not wrong:
                raise InputError(LONG_LINE if "straddl" in str(error) else str(error)) from None
        row = wrong[0]
        shown = row.text[:80].replace(dialect.SUBSTITUTE_SEPARATOR.decode(), self._sep)
        raise InputError(
            f"{self._line(row.number - 1)} has {counted(row.actual_columns, 'field')} where the "
            f"{'header' if self.has_header else 'first row'} has {row.expected_columns}: {shown!r}; "
            f"fix the line, or give `sep` if {self._sep!r} is not the separator"
        )

    def _check_quotes(self, records: int | None = None) -> None:
        """Raise an error at an unmatched quote, which would make the parser take several rows for one value.

        If `records` is given, check only that many rows from the start.
        """
        if not self._quoted:
            return
        if records is None:
            rows = dialect.rows_with_suspect_quotes(self._data, self._sep, self._start, len(self.names))
        else:
            rows = islice(dialect.rows(self._data, self._sep, self._start), records)
        for row in rows:
            if b'"' not in row[0]:
                continue
            fields = dialect.raw_fields(row[0], self._sep)
            if any(re.fullmatch(rb'"(?:[^"]++|"")*+', field) for field in fields):
                raise InputError(f"{self._line_at(row.start())} opens a quote that it does not close")
            if self._swallows_rows(row[0], fields):
                last = self._line_at(row.end() - 1)
                raise InputError(
                    f"{self._line_at(row.start())} opens a quote that closes only on {last}, and the lines between "
                    "look like rows; remove those quotes, or quote the fields and double them"
                )

    def _swallows_rows(self, row: bytes, fields: list[bytes]) -> bool:
        """Return whether a row that spans several lines looks like several rows joined by stray quotes.

        That is so if most of the lines have the table's width, and numbers in the same columns.
        """
        lines = [line.split(dialect.delimiter(self._sep)) for line in row.splitlines()]
        numeric = [at for at, field in enumerate(fields) if dialect.is_number(field.decode())]
        if len(lines) < (2 if numeric or self._sep == "\t" else 3) or len(lines[0]) != len(self.names):
            return False
        like_rows = sum(
            len(line) == len(fields) and all(dialect.is_number(line[at].decode()) for at in numeric) for line in lines
        )
        return like_rows > max(len(lines) / 2, 1)


def _count_lines(data: Content, start: int, stop: int) -> int:
    text = np.frombuffer(data, np.uint8)[start:stop]
    pieces = (text[at : at + _COUNTED_AT_ONCE] for at in range(0, len(text), _COUNTED_AT_ONCE))
    return sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)


def _offset_after_lines(data: Content, lines: int) -> int:
    """Return the byte offset just after the first `lines` lines."""
    start = 0
    for _ in range(lines):
        start = data.find(b"\n", start) + 1
    return start


def _read_csv(data: Content, start: int, names: list[str], types: dict[str, pa.DataType], **parsing: Any) -> pa.Table:
    """Parse `data[start:]` with Arrow. `names` names every column, and only those in `types` are returned."""
    threads = not parsing.get("invalid_row_handler")  # only a single thread knows an uneven row's number

    def read(start: int, stop: int) -> pa.Table:
        drop_pages(data)
        return arrow_csv.read_csv(
            pa.py_buffer(data).slice(start, stop - start),
            arrow_csv.ReadOptions(use_threads=threads, block_size=MAX_LINE, column_names=names),
            arrow_csv.ParseOptions(ignore_empty_lines=False, **parsing),  # so that rows count lines
            arrow_csv.ConvertOptions(
                include_columns=list(types), column_types=types, null_values=[""], check_utf8=False
            ),
        )

    # Arrow splits all that it is given into fields before it converts many, which would double the memory.
    cuts = [start, len(data)]
    if threads and not parsing.get("newlines_in_values"):
        ends = (data.find(b"\n", at) + 1 for at in range(start + _PARSED_AT_ONCE, len(data), _PARSED_AT_ONCE))
        cuts = sorted({*cuts, *filter(None, ends)})
    return pa.concat_tables(starmap(read, list(pairwise(cuts)) or [(start, start)]))


class Text:
    """UTF-8 text with a known separator, which can be read as a table or as lines. It implements `tables.Parsed`."""

    def __init__(self, data: Content, sep: str | None, expected: str | None = None, has_own_separator: bool = True):
        """Normalize the line endings and find the separator.

        `sep` is the caller's choice. Without one, `expected` is used if it fits as well as any other separator.
        `has_own_separator` is false for text that was generated from a workbook.
        """
        if contains(data, b"\r"):
            data = bytes(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if hint := re.match(rb'(?i)"?sep=([\t !#-~])"?[,;\t ]*(?=\n)', data):  # Excel's first line
            sep, data = sep or hint[1].decode(), data[hint.end() :]
        if not (first := re.search(rb"\S", data)):
            raise EmptyError("the file is empty")
        start = data.rfind(b"\n", 0, first.start()) + 1
        stop = data.find(b"\n", start + _HEAD_BYTES) + 1 or len(data)
        if stop - start > _HEAD_BYTES + MAX_LINE:
            raise InputError(LONG_LINE)
        self._data, self._head = data, slice(start, stop)
        self._sep = dialect.find_separator(data[self._head], sep, expected)
        self._sep_was_given = sep is not None or self._sep == expected
        self.sep = self._sep if has_own_separator else None
        if dialect.delimiter(self._sep) != self._sep.encode() and contains(data, dialect.SUBSTITUTE_SEPARATOR):
            raise InputError("the file holds the control character 0x1F; remove it")

    def table(self, known: Collection[str] = (), has_header: bool | None = None) -> DelimitedTable:
        return DelimitedTable(self._data, self._head, self._sep, known, has_header)

    def with_separator(self, sep: str) -> Text:
        """Return the same text, split at `sep`."""
        return Text(self._data, sep)

    def lines(self) -> Lines:
        if self._sep == " " and not self._sep_was_given and re.search(rb"[,;|]", self._data[self._head]):
            raise InputError("its separator could be a space, or a comma, semicolon or bar; name it with `sep`")
        data = re.sub(rb"(?m)^# .*", b"", self._data) if contains(self._data, b"# ") else self._data
        text, delimiter = (
            str(dialect.normalize_separators(data, self._sep), "utf-8"),
            dialect.delimiter(self._sep).decode(),
        )
        cells, rows = _quoted_cells(text, delimiter) if '"' in text else _plain_cells(text, delimiter)
        return Lines(cells, rows, lambda row: f"line {row + 1}")


def _plain_cells(text: str, delimiter: str) -> tuple[pa.Array, np.ndarray]:
    """Split text that has no quotes, and return (all the cells, the line index of each cell)."""
    lines = pc.split_pattern(pc.split_pattern(arrays.texts([text]), "\n").flatten(), delimiter)
    return lines.flatten(), arrays.to_numpy(pc.list_parent_indices(lines))


def _quoted_cells(text: str, delimiter: str) -> tuple[pa.Array, np.ndarray]:
    """Split text that has quotes, and return (all the cells, the line index of each cell).

    This uses Python's slower `csv` module, because Arrow's parser accepts only rows of equal length.
    """
    lines: list[list[str]] = []
    try:
        for line in io.StringIO(text):  # one at a time, so that a stray quote cannot swallow the next
            lines.append(next(csv.reader([line], delimiter=delimiter, strict=True)))
    except csv.Error as error:
        raise InputError(f"line {len(lines) + 1} has a quote that does not end its field ({error})") from None
    return arrays.texts(chain.from_iterable(lines)), np.repeat(np.arange(len(lines)), list(map(len, lines)))
