"""Summarises a matrix's values in one pass. Kernels use this to choose the narrowest type that sums them exactly."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.simd import bits_of

_MAGNITUDE = 2**63 - 1  # all the bits of a float64 except its sign
_INFINITY = 0x7FF << 52  # the bits of float64 infinity


class ValueStats(NamedTuple):
    """A summary of some values. `a | b` is the summary of both sets together."""

    smallest: float  # the smallest absolute value other than 0
    largest: float  # the largest absolute value
    has_zero: bool
    signed: bool  # whether any value is negative
    step: float  # 1 or 0.5 if every value is a multiple of it, else 0

    def __or__(self, other: ValueStats) -> ValueStats:
        if other is self:
            return self
        return ValueStats(
            min(self.smallest, other.smallest),
            float(np.maximum(self.largest, other.largest)),
            self.has_zero or other.has_zero,
            self.signed or other.signed,
            min(self.step, other.step),
        )

    @property
    def positive(self) -> bool:
        return not (self.has_zero or self.signed)

    @property
    def all_ones(self) -> bool:
        return self.positive and self.smallest == self.largest == 1

    @property
    def well_scaled(self) -> bool:
        """Whether float32 sums of their products cannot cancel, overflow or underflow."""
        return not self.signed and self.smallest > 1e-15 and self.largest < 1e15

    def fits(self, steps: int) -> bool:
        """Return whether every value is one of 0, step, 2 * step, ..., `steps` * step."""
        return self.step > 0 and not self.signed and self.largest <= steps * self.step


@kernel
def _scan(values: np.ndarray) -> tuple[int, int, int, int, int, int]:
    # Absolute values sort in the same order as their bits, and min and max vectorise only for integers.
    smallest, largest, zeros, negatives, fractions, not_halves = _INFINITY, 0, 0, 0, 0, 0
    for i in range(len(values)):
        value = values[i]
        size = bits_of(value) & _MAGNITUDE
        smallest = min(smallest, size if size else _MAGNITUDE)
        largest = max(largest, size)
        zeros += value == 0
        negatives += value < 0
        fractions += value != np.floor(value)
        not_halves += 2 * value != np.floor(2 * value)
    return smallest, largest, zeros, negatives, fractions, not_halves


def value_stats(values: np.ndarray) -> ValueStats:
    """Summarise read-only float64 values. If any is NaN or infinite, then so is `largest`."""
    *bounds, zeros, negatives, fractions, not_halves = _scan(values)
    smallest, largest = np.array(bounds, np.int64).view(np.float64).tolist()
    return ValueStats(smallest, largest, zeros > 0, negatives > 0, 0.0 if not_halves else 0.5 if fractions else 1.0)
