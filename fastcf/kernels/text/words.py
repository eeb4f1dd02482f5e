"""A hash of a text's words, whatever their order."""

import numpy as np

from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.text.characters import NOT_ASCII, byte_at, is_digit

_OPENING, _CLOSING, _LOWER_A = b"()a"
_LOWER_CASE = 0x20  # the bit that an ASCII capital lacks
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _mixed(state: np.uint64, byte: int) -> np.uint64:
    state = (state ^ np.uint64(byte)) * _GOLDEN
    return state ^ (state >> np.uint64(32))


@kernel
def hash_words(offsets: np.ndarray, text: np.ndarray, hashes: np.ndarray) -> None:
    """Hash each value's words, but for those in innermost brackets. ASCII's case and punctuation do not count."""
    nothing = np.uint64(0)
    for row in range(len(offsets) - 1):
        total = before_bracket = word = nothing
        is_open = False
        for at in range(offsets[row], offsets[row + 1]):
            byte = byte_at(text, at)
            if byte >= NOT_ASCII or is_digit(byte) or np.uint8((byte | _LOWER_CASE) - _LOWER_A) < 26:
                word = _mixed(word, byte | _LOWER_CASE)
                continue
            total, word = total + word, nothing
            if byte == _OPENING:
                before_bracket, is_open = total, True
            elif byte == _CLOSING and is_open:
                total, is_open = before_bracket, False
        hashes[row] = total + word
