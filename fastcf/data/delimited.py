"""Parsing delimited text with Arrow, and saying on which line something is wrong."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastcf.data import layout
from fastcf.data.arrays import Column, texts
from fastcf.data.summary import counted
from fastcf.errors import InputError

MAX_LINE = 1 << 20
LONG_LINE = f"a line is longer than {MAX_LINE >> 20} MB, the most that fastcf reads; is this a table?"
_HEAD = 1 << 16


class Delimited:
    """A table in UTF-8 text. It has the attributes and methods of `sources.Source`."""

    def __init__(self, data: bytes, sep: str | None, known: Collection[str]):
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if hint := re.match(rb'(?i)"?sep=([\t !#-~])"?[,;\t ]*(?=\n)', data):  # Excel's first line
            sep, data = sep or hint[1].decode(), data[hint.end() :]
        if not (first := re.search(rb"\S", data)):
            raise InputError("the file is empty")
        end = data.find(b"\n", first.start() + _HEAD) + 1 or len(data)
        if end - first.start() > _HEAD + MAX_LINE:
            raise InputError(LONG_LINE)
        self._raw, self._sep = data, layout.find_separator(data[first.start() : end], sep)
        if layout.delimiter(self._sep) != self._sep.encode() and layout.STAND_IN in data:
            raise InputError("the file holds the control character 0x1F; remove it")
        head = layout.tidied(data[first.start() : end], self._sep)
        records = layout.sample(head, self._sep)
        at, self.has_header = layout.find_table(records, known)
        top, self._sample = records[at], [record.fields for record in records[at + self.has_header :]]
        start = top.stop if self.has_header else top.start
        if start == len(head) and end == len(data):
            raise InputError("the file has a header and no rows")
        self._lines_above = data.count(b"\n", 0, first.start()) + head.count(b"\n", 0, start)
        self.names = top.fields if self.has_header else [f"column {n + 1}" for n in range(len(top.fields))]
        self.skipped = +Counter({"line above the table": at})
        self._quoted = b'"' in data
        self._gaps: list[int] = []  # for each line that the parser skipped, the rows kept before it

    @cached_property
    def _data(self) -> bytes:
        return layout.tidied(self._raw, self._sep)

    @cached_property
    def _start(self) -> int:
        return _after_lines(self._data, self._lines_above)

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        as_text = dict.fromkeys(columns, pa.string())
        hoped = {at: kind for at, kind in (likely or {}).items() if self._sample_fits(at, kind)}
        try:
            table = self._parse_clean(as_text | hoped)
        except pa.ArrowInvalid:
            table = self._parse_uneven(as_text)
        loaded = [table[str(at)] for at in columns]
        if not self._quoted:
            return loaded
        lines = self._data.count(b"\n", self._start) + (not self._data.endswith(b"\n"))
        if table.num_rows + len(self._gaps) != lines:
            self._check_quotes()
        return [self._restored(column) for column in loaded]

    def _sample_fits(self, at: int, kind: pa.DataType) -> bool:
        try:
            texts(field or None for fields in self._sample for field in fields[at : at + 1]).cast(kind)
        except pa.ArrowInvalid:
            return False
        return True

    def _restored(self, column: Column) -> Column:
        """Put back a long separator that stood within quotes."""
        if layout.delimiter(self._sep) != layout.STAND_IN or pa.types.is_primitive(column.type):
            return column
        return pc.replace_substring(column.cast(pa.string()), layout.STAND_IN, self._sep)

    def where(self, row: int) -> str:
        return self._line(row + bisect_right(self._gaps, row))

    def _line(self, record: int) -> str:
        if not self._quoted:
            return self._line_at(self._start, record)
        found = next(islice(layout.rows(self._data, self._sep, self._start), record, None), None)
        return self._line_at(found.start()) if found else "the last line"

    def _line_at(self, offset: int, further: int = 0) -> str:
        breaks = self._data.count(b"\n", 0, offset)
        return f"line {breaks + further + 1}"

    def _parse_clean(self, types: Mapping[int, pa.DataType]) -> pa.Table:
        """The quick way, for a file with nothing odd in it: all threads, and straight to the final types."""
        if self._sep != "::" or self._quoted:
            return self._parse(types, None)
        # Tidying would take longer than parsing. Split at each colon, and require the gaps to be empty.
        names = [name for at in range(len(self.names)) for name in (f"gap {at}", str(at))][1:]
        wanted = dict.fromkeys(names[1::2], pa.null()) | {str(at): kind for at, kind in types.items()}
        return _read_csv(self._raw, _after_lines(self._raw, self._lines_above), names, wanted, delimiter=":")

    def _parse(self, types: Mapping[int, pa.DataType], on_uneven: Any) -> pa.Table:
        return _read_csv(
            self._data,
            self._start,
            [str(at) for at in range(len(self.names))],
            {str(at): kind for at, kind in types.items()},
            delimiter=layout.delimiter(self._sep).decode(),
            newlines_in_values=self._quoted,
            invalid_row_handler=on_uneven,
        )

    def _parse_uneven(self, types: Mapping[int, pa.DataType]) -> pa.Table:
        """Parse again, passing over blank lines and comments and stopping at any other uneven row."""
        wrong = []

        def on_uneven(row: Any) -> str:
            line = row.text.replace(layout.delimiter(self._sep).decode(), " ").strip(' \t"\x1a')
            if line and not (line.startswith("# ") or (line[0] == "#" and row.actual_columns == 1)):
                wrong.append(row)
                return "error"
            self._gaps.append(row.number - 1 - len(self._gaps))
            self.skipped["comment" if line else "blank row"] += 1
            return "skip"

        try:
            return self._parse(types, on_uneven)
        except pa.ArrowInvalid as error:
            self._check_quotes(wrong[0].number if wrong else None)
            if not wrong:
                raise InputError(LONG_LINE if "straddl" in str(error) else str(error)) from None
        row = wrong[0]
        shown = row.text[:80].replace(layout.STAND_IN.decode(), self._sep)
        raise InputError(
            f"{self._line(row.number - 1)} has {counted(row.actual_columns, 'field')} where the "
            f"{'header' if self.has_header else 'first row'} has {row.expected_columns}: {shown!r}; "
            f"mend the line, or give --sep if {self._sep!r} is not the separator"
        )

    def _check_quotes(self, records: int | None = None) -> None:
        """Refuse a quote that never closes: the parser would take the rows after it for one value."""
        if not self._quoted:
            return
        for row in islice(layout.rows(self._data, self._sep, self._start), records):
            for field in layout.raw_fields(row[0], self._sep) if b'"' in row[0] else ():
                if re.fullmatch(rb'"(?:[^"]++|"")*+', field):
                    raise InputError(f"{self._line_at(row.start())} opens a quote that it does not close")


def _after_lines(data: bytes, lines: int) -> int:
    start = 0
    for _ in range(lines):
        start = data.index(b"\n", start) + 1
    return start


def _read_csv(data: bytes, start: int, names: list[str], types: dict[str, pa.DataType], **parsing: Any) -> pa.Table:
    threads = not parsing.get("invalid_row_handler")  # only a single thread knows an uneven row's number
    return csv.read_csv(
        pa.py_buffer(data).slice(start),
        csv.ReadOptions(use_threads=threads, block_size=MAX_LINE, column_names=names),
        csv.ParseOptions(ignore_empty_lines=False, **parsing),  # so that rows count lines
        csv.ConvertOptions(include_columns=list(types), column_types=types, null_values=[""], check_utf8=False),
    )
