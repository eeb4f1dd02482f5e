"""Reading a file that is just a list of ids."""

from typing import Any

import numpy as np

from fastcf.errors import InputError
from fastcf.io.opening.sources import blamed_on, find_parts, name_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import EmptyError
from fastcf.io.roles import plain, role_of


def read_ids(source: Any, encoding: str | None = None) -> list[str]:
    """The ids or labels in a file, one to a line, less any header such as `item`. It may be empty."""
    options = ReadOptions(layout="baskets", sep="tab", encoding=encoding)  # a title may hold commas and spaces
    keys: list[str] = []
    with blamed_on(name_of(source)):
        for part in find_parts(source)[0]:
            try:
                lines = parse(part, options).lines()
            except EmptyError:
                continue
            if (np.diff(lines.rows) == 0).any():
                raise InputError("expected one id to a line")
            cells = [text for cell in lines.cells.to_pylist() if cell and (text := cell.strip())]
            keys += cells[1:] if cells and not lines.header and _is_header(cells[0]) else cells
    return keys


def _is_header(text: str) -> bool:
    return plain(text) == "id" or role_of(text) in ("user", "item")
