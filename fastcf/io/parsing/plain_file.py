"""A large file of plain numbers as a table, with only its first lines in memory."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa

from fastcf.data.arrays import Column
from fastcf.io.opening import files
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import format_of
from fastcf.io.parsing.plain_numbers import NotPlainError
from fastcf.io.parsing.tables import Lines
from fastcf.io.parsing.text import HEAD, Text

_FIRST_BYTES = 4 * HEAD


class PlainFile:
    """It is `Parsed`, and once `table` has been called it is a `Table`. Each step may raise `NotPlainError`."""

    def __init__(self, path: object, options: ReadOptions):
        if not isinstance(path, Path) or not path.is_file() or path.stat().st_size <= _FIRST_BYTES:
            raise NotPlainError
        with path.open("rb") as file:
            first = file.read(_FIRST_BYTES)
        first = first[: first.rfind(b"\n") + 1]
        if options.encoding or files.is_packed(path) or format_of(path, first) or re.search(rb"\r(?!\n)", first):
            raise NotPlainError
        self._path, self._first = path, first
        self._text = Text(files.as_utf8(first, None), options.sep)
        if self._text.is_all_head:  # then more of the file might show another separator or header
            raise NotPlainError

    def lines(self) -> Lines:
        raise NotPlainError

    def table(self, known: Collection[str] = (), has_header: bool = False) -> Self:
        self._top = self._text.table(known, has_header)
        self.names, self.has_header, self.skipped = self._top.names, self._top.has_header, self._top.skipped
        return self

    @property
    def sample(self) -> list[list[str]]:
        return self._top.sample

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        with pa.OSFile(str(self._path)) as file:
            return self._top.load_plain(file, self._first, columns, likely)

    def where(self, row: int) -> str:
        return f"line {self._top.lines_above + row + 1}"
