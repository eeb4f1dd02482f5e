"""The ASCII codes that the kernels look for."""

import numpy as np

from fastcf.kernels.jit import inlined
from fastcf.kernels.simd import signed

TAB, NEWLINE, RETURN, SPACE, QUOTE, MINUS, POINT, ZERO = b'\t\n\r "-.0'
NOT_ASCII = 0x80  # every byte of any other character is at least this


@inlined
def byte_at(text: np.ndarray, at: int) -> int:
    """An unsigned index spares Numba's wrap-around test."""
    return text[np.uint64(at)]


@inlined
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= ZERO + 9)


@inlined
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inlined
def digits_from(text: np.ndarray, at: int, number: int) -> tuple[int, int]:
    """Append the digits at `at` to `number`, and return it with where they end. `text` must not end in a digit."""
    digit = np.uint64(byte_at(text, at) - ZERO)  # unsigned, so that one comparison tests both ends
    while digit < np.uint64(10):
        number = 10 * number + signed(digit)
        at += 1
        digit = np.uint64(byte_at(text, at) - ZERO)
    return number, at
