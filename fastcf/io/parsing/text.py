"""Delimited text, before it is known to be a table or lists."""

import csv
import io
import re
from collections.abc import Collection
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.errors import InputError
from fastcf.io.opening.files import LONG_LINE, MAX_LINE, Content, has
from fastcf.io.parsing import dialect
from fastcf.io.parsing.delimited import Delimited
from fastcf.io.parsing.tables import EmptyError, Lines

HEAD = 1 << 16  # bytes that show the separator and the header


class Text:
    """UTF-8 text and its separator."""

    def __init__(self, data: Content, sep: str | None, expected: str | None = None, has_own_separator: bool = True):
        """`sep` is the caller's choice. Without one, `expected` is taken if it fits the text as well as any other."""
        if has(data, b"\r"):
            data = bytes(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if hint := re.match(rb'(?i)"?sep=([\t !#-~])"?[,;\t ]*(?=\n)', data):  # Excel's first line
            sep, data = sep or hint[1].decode(), data[hint.end() :]
        if not (first := re.search(rb"\S", data)):
            raise EmptyError("the file is empty")
        start = data.rfind(b"\n", 0, first.start()) + 1
        stop = data.find(b"\n", start + HEAD) + 1 or len(data)
        if stop - start > HEAD + MAX_LINE:
            raise InputError(LONG_LINE)
        self._data, self._head = data, slice(start, stop)
        self._sep = dialect.find_separator(data[self._head], sep, expected)
        self._sep_was_given = sep is not None or self._sep == expected
        self.sep = self._sep if has_own_separator else None
        if dialect.delimiter(self._sep) != self._sep.encode() and has(data, dialect.STAND_IN):
            raise InputError("the file holds the control character 0x1F; remove it")

    def table(self, known: Collection[str] = (), has_header: bool | None = None) -> Delimited:
        return Delimited(self._data, self._head, self._sep, known, has_header)

    def lines(self) -> Lines:
        if self._sep == " " and not self._sep_was_given and re.search(rb"[,;|]", self._data[self._head]):
            raise InputError("its separator could be a space, or a comma, semicolon or bar; name it with `sep`")
        data = re.sub(rb"(?m)^# .*", b"", self._data) if has(self._data, b"# ") else self._data
        text, delimiter = str(dialect.tidied(data, self._sep), "utf-8"), dialect.delimiter(self._sep).decode()
        cells, rows = _quoted_cells(text, delimiter) if '"' in text else _plain_cells(text, delimiter)
        return Lines(cells, rows, lambda row: f"line {row + 1}")


def _plain_cells(text: str, delimiter: str) -> tuple[pa.Array, np.ndarray]:
    lines = pc.split_pattern(pc.split_pattern(arrays.texts([text]), "\n").flatten(), delimiter)
    return lines.flatten(), arrays.to_numpy(pc.list_parent_indices(lines))


def _quoted_cells(text: str, delimiter: str) -> tuple[pa.Array, np.ndarray]:
    """Slower than `_plain_cells`. Arrow's parser knows quotes, but takes only rows of one length."""
    lines: list[list[str]] = []
    try:
        for line in io.StringIO(text):  # one at a time, so that a stray quote cannot swallow the next
            lines.append(next(csv.reader([line], delimiter=delimiter, strict=True)))
    except csv.Error as error:
        raise InputError(f"line {len(lines) + 1} has a quote that does not end its field ({error})") from None
    return arrays.texts(chain.from_iterable(lines)), np.repeat(np.arange(len(lines)), list(map(len, lines)))
