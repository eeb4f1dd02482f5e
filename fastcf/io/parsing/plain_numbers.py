"""The quick way through text of integer ids, plain numbers and ASCII without quotes, as the largest files are."""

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
from fastcf.kernels.text.numbers import DECIMAL, INTEGER, UNUSED, WORD, parse_numbers, words_at
from fastcf.runtime import blocks, memory

_BLOCK = MAX_LINE // 2  # each must hold a line's end, so no line that is too long gets through
_KINDS = {pa.string(): WORD, pa.float64(): DECIMAL}


class NotPlainError(Exception):
    """The text needs the parser that knows all of CSV, and can say what is wrong with it."""


def load_numbers(
    file: pa.NativeFile, start: int, sep: str, width: int, types: Mapping[int, pa.DataType]
) -> dict[int, Column]:
    """Some of the `width` columns, by position, from the lines at `start`. A dictionary of ids comes as integers.

    The file is read in blocks, and is never in memory as a whole.
    """
    if sep not in SEPARATORS or all(map(pa.types.is_string, types.values())):
        raise NotPlainError
    with suppress(OverflowError):
        return _load(file, start, sep, width, types, np.int32)
    return _load(file, start, sep, width, types, np.int64)


def _load(
    file: pa.NativeFile, start: int, sep: str, width: int, types: Mapping[int, pa.DataType], id_type: type
) -> dict[int, Column]:
    kinds = np.array([_KINDS.get(types[at], INTEGER) if at in types else UNUSED for at in range(width)], np.uint8)

    def parsed(start: int, stop: int, lines: int) -> tuple[np.ndarray, np.ndarray]:
        data, values = file.read_at(stop - start, start), np.empty((len(types), lines), np.int64)
        text = as_array(data if data.endswith(b"\n") else data + b"\n")
        if not parse_numbers(text, ord(sep[0]), len(sep), kinds, values):
            raise NotPlainError
        return text, values

    parsed(start, *_lines_of_block(file, start))  # most other files show it at once, before any counting
    stops, counts = zip(*_lines_of_blocks(file, start), strict=True)
    edges, first_rows = [start, *stops], offsets_of(np.array(counts)).tolist()
    words: dict[int, list] = {at: [None] * len(counts) for at in types if kinds[at] == WORD}  # a chunk for each block
    memory.require(8 * len(types) * first_rows[-1] + (file.size() if words else 0), "reading it", TOO_LARGE)
    numbers = {at: np.empty(first_rows[-1], _dtype(kind, id_type)) for at, kind in types.items() if at not in words}

    def fill(block: int) -> None:
        text, fields = parsed(edges[block], edges[block + 1], counts[block])
        for at, values in zip(sorted(types), fields, strict=True):
            if at in words:
                words[at][block] = arrays.from_text_buffers(*words_at(text, values))
            else:
                _store(values, numbers[at][first_rows[block] : first_rows[block + 1]])

    blocks.run(fill, [(block,) for block in range(len(counts))], -1)
    return {at: pa.chunked_array(words[at]) if at in words else arrays.to_arrow(numbers[at]) for at in types}


def _dtype(kind: pa.DataType, id_type: type) -> type:
    if pa.types.is_dictionary(kind):
        return id_type
    return np.float64 if pa.types.is_floating(kind) else np.int64


def _store(values: np.ndarray, target: np.ndarray) -> None:
    if target.dtype == np.int32 and values.max() > np.iinfo(np.int32).max:
        raise OverflowError
    target[:] = values.view(np.float64) if target.dtype == np.float64 else values


def _lines_of_blocks(file: pa.NativeFile, start: int) -> list[tuple[int, int]]:
    found = dict.fromkeys(range(start, file.size(), _BLOCK), (0, 0))
    blocks.run(lambda at: found.update({at: _lines_of_block(file, at)}), [(at,) for at in found], -1)
    return list(found.values())


def _lines_of_block(file: pa.NativeFile, start: int) -> tuple[int, int]:
    """Of the lines that end in the block at `start`: (where the last ends, how many there are)."""
    text = file.read_at(_BLOCK, start)
    if b'"' in text:  # the commonest reason to give up, found before any time goes into parsing
        raise NotPlainError
    count = count_newlines(as_array(text))
    if start + _BLOCK >= file.size():
        return start + len(text), count + (not text.endswith(b"\n"))
    if not count:
        raise NotPlainError
    return start + text.rindex(b"\n") + 1, count
