"""Parsing lines of plain numbers and words. Anything else is refused, and left to a parser that knows all of CSV."""

import numpy as np

from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.simd import bits_of
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.kernels.text.characters import (
    MINUS,
    NEWLINE,
    NOT_ASCII,
    POINT,
    QUOTE,
    RETURN,
    SPACE,
    ZERO,
    byte_at,
    digits_from,
    is_blank,
)

UNUSED, WORD, INTEGER, DECIMAL = range(4)  # the kinds of field
_SPAN_BITS = 32
_INTEGER_DIGITS = 18  # these always fit 64 bits
_DECIMAL_DIGITS = 15  # these and their power of ten are exact as floats, so that one division rounds correctly
_POWERS = 10.0 ** np.arange(_DECIMAL_DIGITS + 1)


@inlined
def _after_blanks(text: np.ndarray, at: int) -> int:
    while is_blank(byte_at(text, at)):
        at += 1
    return at


@inlined
def _integer(text: np.ndarray, start: int) -> tuple[int, int, bool]:
    """The (value, end, whether it is plain). 007 is not, since as an id it differs from 7."""
    number, stop = digits_from(text, start, 0)
    length = stop - start
    return number, stop, (length == 1) | ((1 < length <= _INTEGER_DIGITS) & (byte_at(text, start) != ZERO))


@inlined
def _decimal(text: np.ndarray, start: int) -> tuple[int, int, bool]:
    """The (bits of the float, end, whether it is plain)."""
    is_negative = byte_at(text, start) == MINUS
    start += is_negative
    number, point = digits_from(text, start, 0)
    stop, places = point, 0
    if byte_at(text, point) == POINT:
        number, stop = digits_from(text, point + 1, number)
        places = stop - point - 1
    if point == start or point - start + places > _DECIMAL_DIGITS:
        return 0, stop, False
    value = number / _POWERS[np.uint64(places)]
    return bits_of(-value if is_negative else value), stop, True


@inlined
def _after_word(text: np.ndarray, at: int, mark: int) -> int:
    """The end of a field of printable ASCII without quotes."""
    while True:
        byte = byte_at(text, at)
        if (byte < SPACE) | (byte >= NOT_ASCII) | (byte == mark) | (byte == QUOTE):
            return at
        at += 1


@kernel
def parse_numbers(text: np.ndarray, mark: int, marks: int, kinds: np.ndarray, values: np.ndarray) -> bool:
    """Fill `values`, used fields x lines, and return whether `text` was just that many plain lines.

    Between two fields stands the byte `mark`, once or twice as `marks` says; if that is a space, any run of spaces
    and tabs. `text` must end with a newline. A decimal is stored as its float's bits, and a word as its span.
    """
    at, is_aligned = 0, mark == SPACE
    for line in range(values.shape[1]):
        if at == len(text):
            return False
        used = 0
        for field, kind in enumerate(kinds):
            if is_aligned:
                gap, at = at, _after_blanks(text, at)
                if field and at == gap:
                    return False
            elif field:
                if byte_at(text, at) != mark or byte_at(text, at + marks - 1) != mark:
                    return False
                at += marks
            if kind == INTEGER:
                number, at, is_plain = _integer(text, at)
            elif kind == DECIMAL:
                number, at, is_plain = _decimal(text, at)
            else:
                start, at = at, _after_word(text, at, mark)
                number, is_plain = start << _SPAN_BITS | at, at > start or not is_aligned
            if not is_plain:
                return False
            if kind != UNUSED:
                values[np.uint64(used), np.uint64(line)] = number
                used += 1
        if is_aligned:
            at = _after_blanks(text, at)
        if byte_at(text, at) == RETURN:
            at += 1
        if byte_at(text, at) != NEWLINE:
            return False
        at += 1
    return at == len(text)


def words_at(text: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (offsets, bytes) of the words whose spans `parse_numbers` stored."""
    starts, stops = spans >> _SPAN_BITS, spans & (2**_SPAN_BITS - 1)
    offsets = offsets_of(stops - starts)
    words = np.empty(offsets[-1], np.uint8)
    _copy_words(text, starts, offsets, words)
    return offsets, words


@kernel
def _copy_words(text: np.ndarray, starts: np.ndarray, offsets: np.ndarray, words: np.ndarray) -> None:
    for word, start in enumerate(starts):
        first = offsets[word]
        for at in range(offsets[word + 1] - first):
            words[np.uint64(first + at)] = byte_at(text, start + at)
