"""Passes over the lines of delimited text."""

import numpy as np

from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.text.characters import NEWLINE, QUOTE, SPACE, byte_at, is_blank


def as_array(text: bytes) -> np.ndarray:
    return np.frombuffer(text, np.uint8)


@kernel
def count_newlines(text: np.ndarray) -> int:
    total = 0
    for start in range(0, len(text), 128):
        piece, count = text[start : start + 128], np.uint8(0)  # a byte for each count, so that vectors are full
        for at in range(len(piece)):
            count = np.uint8(count + (piece[at] == NEWLINE))
        total += int(count)
    return total


def squeezed(text: bytes) -> bytes:
    """Text with one space for each run of spaces and tabs, and none at either end of a line."""
    result = np.empty(len(text), np.uint8)
    return result[: _squeeze(as_array(text), result)].tobytes()


@kernel
def _squeeze(text: np.ndarray, result: np.ndarray) -> int:
    size, has_gap = 0, False
    for byte in text:
        if is_blank(byte):
            has_gap = True
            continue
        if has_gap and byte != NEWLINE and size and byte_at(result, size - 1) != NEWLINE:
            result[np.uint64(size)] = SPACE
            size += 1
        result[np.uint64(size)] = byte
        size, has_gap = size + 1, False
    return size


@inlined
def _ends_field(text: np.ndarray, at: int, mark: int) -> bool:
    return at == len(text) or byte_at(text, at) == mark or byte_at(text, at) == NEWLINE


@kernel
def first_doubtful_row(text: np.ndarray, start: int, stop: int, mark: int) -> int:
    """Where the first row from `start` begins whose quotes may be strays; at least `stop` if none begins before it.

    In such a row a quoted field does not end with its quote, or a later line has enough fields to be a row.
    """
    at = start
    while at < stop:
        row, fields, on_line, most_on_later_line, has_breaks = at, 0, 1, 0, False
        while True:
            if at < len(text) and byte_at(text, at) == QUOTE:
                is_open = True
                at += 1
                while at < len(text) and (is_open or byte_at(text, at) == QUOTE):
                    byte = byte_at(text, at)
                    is_open ^= byte == QUOTE
                    on_line += byte == mark
                    if byte == NEWLINE:
                        most_on_later_line = max(most_on_later_line, on_line * has_breaks)
                        on_line, has_breaks = 1, True
                    at += 1
                if is_open or not _ends_field(text, at, mark):
                    return row
            while not _ends_field(text, at, mark):
                at += 1
            fields += 1
            at += 1
            if at > len(text) or byte_at(text, at - 1) == NEWLINE:
                break
            on_line += 1
        if has_breaks and max(most_on_later_line, on_line) >= fields:
            return row
    return at
