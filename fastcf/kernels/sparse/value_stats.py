"""One pass over a matrix's values, for their range and grain."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.simd import bits_of

_MAGNITUDE = 2**63 - 1


class ValueStats(NamedTuple):
    """What the values are like. It decides how narrow a lane can add them up exactly."""

    smallest: float  # magnitudes; the smallest leaves out zeros
    largest: float
    has_zero: bool
    signed: bool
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
        """Whether every value is a whole number of steps, from 0 to `steps`."""
        return self.step > 0 and not self.signed and self.largest <= steps * self.step


@kernel
def _scan(values: np.ndarray) -> tuple[int, int, int, int, int, int]:
    # Magnitudes order like their bits, and integer minima vectorise where float ones do not.
    smallest, largest, zeros, negatives, fractions, finer = 0x7FF << 52, 0, 0, 0, 0, 0
    for i in range(len(values)):
        value = values[i]
        size = bits_of(value) & _MAGNITUDE
        smallest = min(smallest, size if size else _MAGNITUDE)
        largest = max(largest, size)
        zeros += value == 0
        negatives += value < 0
        fractions += value != np.floor(value)
        finer += 2 * value != np.floor(2 * value)
    return smallest, largest, zeros, negatives, fractions, finer


def value_stats(values: np.ndarray) -> ValueStats:
    """Describe read-only float64 values. A NaN or an infinity among them shows as the largest."""
    *bounds, zeros, negatives, fractions, finer = _scan(values)
    smallest, largest = np.array(bounds, np.int64).view(np.float64).tolist()
    return ValueStats(smallest, largest, zeros > 0, negatives > 0, 0.0 if finer else 0.5 if fractions else 1.0)
