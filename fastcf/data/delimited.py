"""Parsing delimited text with Arrow, and saying on which line something is wrong."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastcf.data import layout
from fastcf.data.arrays import Column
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
        if hint := re.match(rb'(?i)"?sep=([^\n"])"?[^\w\n]*(?=\n)', data):  # Excel's first line
            sep, data = sep or hint[1].decode(), data[hint.end() :]
        if not (first := re.search(rb"\S", data)):
            raise InputError("the file is empty")
        head = data[first.start() : data.find(b"\n", first.start() + _HEAD) + 1 or None]
        if len(head) > _HEAD + MAX_LINE:
            raise InputError(LONG_LINE)
        self._sep = layout.find_separator(head, sep)
        if layout.delimiter(self._sep) != self._sep.encode() and layout.STAND_IN in data:
            raise InputError("the file holds the control character 0x1F; remove it")
        self._data = layout.tidied(data, self._sep)
        records = layout.sample(self._data, self._sep)
        at, self.has_header = layout.find_table(records, known)
        top = records[at]
        self._start = top.stop if self.has_header else top.start
        if self._start == len(self._data):
            raise InputError("the file has a header and no rows")
        self.names = top.fields if self.has_header else [f"column {n + 1}" for n in range(len(top.fields))]
        self.skipped = +Counter({"line above the table": at})
        self._gaps: list[int] = []  # for each line that the parser skipped, the rows kept before it

    def load(self, columns: Sequence[int]) -> list[Column]:
        try:
            table = self._parse(columns, None)
        except pa.ArrowInvalid:
            table = self._parse_uneven(columns)
        if b'"' in self._data:
            lines = self._data.count(b"\n", self._start) + (not self._data.endswith(b"\n"))
            if table.num_rows + len(self._gaps) != lines:
                self._check_quotes()
        loaded = [table[str(at)] for at in columns]
        if layout.delimiter(self._sep) == layout.STAND_IN and b'"' in self._data:
            return [pc.replace_substring(column, layout.STAND_IN, self._sep) for column in loaded]
        return loaded

    def where(self, row: int) -> str:
        return self._line(row + bisect_right(self._gaps, row))

    def _line(self, record: int) -> str:
        if b'"' not in self._data:
            return self._line_at(self._start, record)
        found = next(islice(layout.rows(self._data, self._sep, self._start), record, None), None)
        return self._line_at(found.start()) if found else "the last line"

    def _line_at(self, offset: int, further: int = 0) -> str:
        breaks = self._data.count(b"\n", 0, offset)
        return f"line {breaks + further + 1}"

    def _parse(self, columns: Sequence[int], on_uneven: Any) -> pa.Table:
        wanted = [str(at) for at in sorted(set(columns))]
        return csv.read_csv(
            pa.py_buffer(self._data).slice(self._start),
            # Only a single thread knows the number of an uneven row.
            csv.ReadOptions(
                use_threads=not on_uneven,
                block_size=MAX_LINE,
                column_names=[str(at) for at in range(len(self.names))],
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter(self._sep).decode(),
                newlines_in_values=b'"' in self._data,
                ignore_empty_lines=False,  # so that rows count lines
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string()), check_utf8=False
            ),
        )

    def _parse_uneven(self, columns: Sequence[int]) -> pa.Table:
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
            return self._parse(columns, on_uneven)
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
        if b'"' not in self._data:
            return
        for row in islice(layout.rows(self._data, self._sep, self._start), records):
            for field in layout.raw_fields(row[0], self._sep) if b'"' in row[0] else ():
                if re.fullmatch(rb'"(?:[^"]++|"")*+', field):
                    raise InputError(f"{self._line_at(row.start())} opens a quote that it does not close")
