"""The quick way through text whose used columns hold only plain numbers, as the largest files do."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import Column
from fastcf.io.opening.files import MAX_LINE, TOO_LARGE
from fastcf.io.parsing.dialect import SEPARATORS
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.kernels.text.lines import as_array, count_newlines
from fastcf.kernels.text.numbers import DECIMAL, INTEGER, UNUSED, parse_numbers
from fastcf.runtime import blocks, memory

_BLOCK = MAX_LINE // 2  # each must hold a line's end, so no line that is too long gets through


class NotPlainError(Exception):
    """The text needs the parser that knows all of CSV, and can say what is wrong with it."""


def load_numbers(
    file: pa.NativeFile, start: int, sep: str, width: int, types: Mapping[int, pa.DataType]
) -> dict[int, Column]:
    """Some of the `width` columns, by position, from the lines at `start`. Ids, asked for as text, come as integers.

    The file is read in blocks, and is never in memory as a whole.
    """
    if sep not in SEPARATORS or any(map(pa.types.is_string, types.values())):
        raise NotPlainError
    with suppress(OverflowError):
        return _load(file, start, sep, width, types, np.int32)
    return _load(file, start, sep, width, types, np.int64)


def _load(
    file: pa.NativeFile, start: int, sep: str, width: int, types: Mapping[int, pa.DataType], id_type: type
) -> dict[int, Column]:
    kinds, dtypes = np.full(width, UNUSED, np.uint8), {}
    for at, kind in sorted(types.items()):
        kinds[at] = DECIMAL if pa.types.is_floating(kind) else INTEGER
        dtypes[at] = np.float64 if kinds[at] == DECIMAL else id_type if pa.types.is_dictionary(kind) else np.int64

    def parsed(start: int, stop: int, lines: int) -> np.ndarray:
        text, values = file.read_at(stop - start, start), np.empty((len(dtypes), lines), np.int64)
        text = text if text.endswith(b"\n") else text + b"\n"
        if not parse_numbers(as_array(text), ord(sep[0]), len(sep), kinds, values):
            raise NotPlainError
        return values

    parsed(start, *_lines_of_block(file, start))  # most other files show it at once, before any counting
    stops, counts = zip(*_lines_of_blocks(file, start), strict=True)
    edges, first_rows = [start, *stops], offsets_of(np.array(counts)).tolist()
    memory.require(8 * len(dtypes) * first_rows[-1], "reading it", TOO_LARGE)
    columns = [np.empty(first_rows[-1], dtype) for dtype in dtypes.values()]

    def fill(block: int) -> None:
        for column, values in zip(columns, parsed(edges[block], edges[block + 1], counts[block]), strict=True):
            if column.dtype == np.int32 and values.max() > np.iinfo(np.int32).max:
                raise OverflowError
            rows = slice(first_rows[block], first_rows[block + 1])
            column[rows] = values.view(np.float64) if column.dtype == np.float64 else values

    blocks.run(fill, [(block,) for block in range(len(counts))], -1)
    return dict(zip(dtypes, map(arrays.to_arrow, columns), strict=True))


def _lines_of_blocks(file: pa.NativeFile, start: int) -> list[tuple[int, int]]:
    found = dict.fromkeys(range(start, file.size(), _BLOCK), (0, 0))
    blocks.run(lambda at: found.update({at: _lines_of_block(file, at)}), [(at,) for at in found], -1)
    return list(found.values())


def _lines_of_block(file: pa.NativeFile, start: int) -> tuple[int, int]:
    """Of the lines that end in the block at `start`: (where the last ends, how many there are)."""
    text = file.read_at(_BLOCK, start)
    count = count_newlines(as_array(text))
    if start + _BLOCK >= file.size():
        return start + len(text), count + (not text.endswith(b"\n"))
    if not count:
        raise NotPlainError
    return start + text.rindex(b"\n") + 1, count
