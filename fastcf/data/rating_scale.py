"""The rating scale of a data set, and the rules that follow from it.

The scale is worked out once, from how often each value occurs. It says which ratings are dislikes, whether a value
such as 0 means "not rated", and whether the values are ratings at all.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from fastcf.data.summary import counted
from fastcf.errors import InputError, check_number
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks

# An argument that fixes part of the scale: a number, "none" to turn the rule off, or None to follow the data.
type ScaleChoice = float | Literal["none"] | None

_DIGITS = 4  # values are counted at this precision, so that continuous ones give a short histogram
_CHUNK = 1 << 18  # how many values one thread counts at a time
_MOST_LEVELS = 21  # the most distinct values of a scale that people rate on, such as -10 to 10

_LOW_PART = 0.4  # dislikes lie in this lowest part of the scale: 1 and 2 stars of 5
_MOST_DISLIKES = 1 / 3  # if a larger share of the values is that low, they are taken as counts, which have no dislikes

_TAIL = 0.005  # this share of the values, at each end, may be mistakes
_FEWEST_WITH_TAILS = 20  # fewer values than this cannot show that one is a mistake
_STRAY_SHARE = 1 / 20_000  # a value at either end that is this rare is a mistake, even if it is next to the scale
_FEWEST_WITH_STRAYS = 100  # `_STRAY_SHARE` applies only if there are at least this many values

# The values that sites export for "had it, did not rate it", and the share of the rows that each must have.
_UNRATED_SHARES = {0.0: 0.05, -1.0: 0.01}
_UNRATED_SPIKE = 3  # a 0 that means "not rated" is this many times as common as the lowest real rating
_SHORTEST_STAR_SCALE = 5  # a scale of stars goes up to at least this


class Histogram(NamedTuple):
    """The distinct values in increasing order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Histogram:
        """Count the values, after rounding them to `_DIGITS` significant digits."""

        def count(start: int) -> Histogram:
            distinct, counts = np.unique(values[start : start + _CHUNK], return_counts=True)
            return cls.merged([cls(_rounded(distinct), counts)])

        if len(values) <= _CHUNK:
            return count(0)
        return cls.merged(blocks.in_order(count, range(0, len(values), _CHUNK), len(values)))

    @classmethod
    def merged(cls, parts: Iterable[Histogram]) -> Histogram:
        """Add up the histograms of several parts of a data set."""
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(places, counts).astype(np.int64))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def where(self, keep: np.ndarray | slice) -> Histogram:
        """Return the histogram of only the distinct values that `keep` selects."""
        return Histogram(self.values[keep], self.counts[keep])

    def share(self, marked: np.ndarray) -> float:
        """Return the share of all occurrences that belong to the marked distinct values."""
        return float(self.counts[marked].sum() / self.total)

    def share_of_multiples(self, step: float) -> float:
        """Return the share of all occurrences whose value is a whole multiple of `step`."""
        steps = self.values / step
        return self.share(np.isclose(steps, np.rint(steps), rtol=1e-9, atol=0))


class Scale(NamedTuple):
    """What the values of a data set mean: which are dislikes, which one means "not rated", and where the scale ends.

    With the defaults, every value is a rating and a like.
    """

    dislike_below: float = -math.inf
    unrated: float | None = None  # a value that marks a like with no rating
    typical_like: float = 1.0  # what such a like counts as, where a value is needed
    lowest: float = -math.inf  # the ends of the scale, if it is one that people rate on
    highest: float = math.inf
    is_measured: bool = False  # the values are not ratings or counts but, for example, embeddings or TF-IDF weights
    is_given: bool = False  # the caller chose `dislike_below`

    @classmethod
    def of(
        cls,
        values: np.ndarray | Histogram,
        dislike_below: ScaleChoice = None,
        unrated: ScaleChoice = None,
        is_bare_matrix: bool = False,
    ) -> Scale:
        """Infer the scale from the values. `dislike_below` and `unrated`, if given, replace what would be inferred.

        `is_bare_matrix` means that the values came as a matrix with no ids, where fractions are more likely to be
        weights than ratings.
        """
        seen = values if isinstance(values, Histogram) else Histogram.of(values)
        marker = _find_unrated(seen) if unrated is None else check_scale_choice("unrated", unrated)
        rated = seen.where(seen.values != marker)
        scale = cls(dislike_below=0.0)
        if rated.total:
            scale = cls._of_ratings(rated)._replace(is_measured=_are_measurements(rated, is_bare_matrix))
        if dislike_below is not None:
            threshold = check_scale_choice("dislike_below", dislike_below)
            scale = scale._replace(dislike_below=-math.inf if threshold is None else threshold, is_given=True)
        likes = rated.where(rated.values >= scale.dislike_below)
        if marker is not None and likes.total:
            scale = scale._replace(typical_like=float(np.average(likes.values, weights=likes.counts)))
        return scale._replace(unrated=marker)

    @classmethod
    def _of_ratings(cls, rated: Histogram) -> Scale:
        """Infer the threshold for dislikes and the ends of the scale, from values that exclude "not rated"."""
        usual = _without_outliers(rated)
        lowest, highest = _start_of_scale(usual.values), float(usual.values[-1])
        # Dropping the last digits removes float error, which could put a rating on the wrong side of the threshold.
        threshold = float(f"{lowest + _LOW_PART * (highest - lowest):.15g}")
        is_yes_or_no = usual.values.tolist() == [0, 1]
        few_are_low = lowest < threshold and usual.share(usual.values < threshold) < _MOST_DISLIKES
        scale = cls(dislike_below=max(threshold, 0.0) if is_yes_or_no or few_are_low else 0.0)
        return scale._replace(lowest=lowest, highest=highest) if _is_rating_scale(usual) else scale

    def are_dislikes(self, values: np.ndarray) -> np.ndarray:
        is_low = values < self.dislike_below
        return is_low if self.unrated is None else is_low & (values != self.unrated)

    def are_unrated(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), bool) if self.unrated is None else values == self.unrated

    def describe_outliers(self, seen: Histogram) -> list[str]:
        """Return a list with one note for the summary if some values lie outside the scale, or else an empty list."""
        odd = seen.where(((seen.values < self.lowest) | (seen.values > self.highest)) & ~self.are_unrated(seen.values))
        if not odd.total:
            return []
        return [
            f"The ratings run from {self.lowest:g} to {self.highest:g}, but for {counted(odd.total, 'odd row')} "
            f"with a value such as {odd.values[0]:g}. Those are kept, and do not move the threshold for dislikes."
        ]

    def without_unrated(self, matrix: CSR) -> CSR:
        """Return the matrix without the entries whose value means "not rated"."""
        return matrix if self.unrated is None else matrix.select(matrix.data != self.unrated)

    def with_unrated_filled(self, matrix: CSR) -> CSR:
        """Return the matrix with each "not rated" value replaced by the value of a typical like."""
        if self.unrated is None:
            return matrix
        return matrix.with_data(np.where(matrix.data == self.unrated, self.typical_like, matrix.data))


def check_scale_choice(name: str, choice: ScaleChoice) -> float | None:
    """Validate the option `name` (`dislike_below` or `unrated`), and return its value as a float.

    Return None if it is None or "none". Raise an InputError for anything else that is not a number.
    """
    if choice is None or (isinstance(choice, str) and choice == "none"):
        return None
    if isinstance(choice, str):
        raise InputError(f'{name} must be a number or "none", not {choice!r}')
    return check_number(name, choice, -math.inf)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Round the values to `_DIGITS` significant digits. A short decimal such as 0.1 stays exactly as it is."""
    decimals = _DIGITS - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-300)))
    powers = 10.0 ** np.abs(decimals)
    with np.errstate(over="ignore"):
        return np.where(decimals >= 0, np.rint(values * powers) / powers, np.rint(values / powers) * powers)


def _start_of_scale(values: np.ndarray) -> float:
    """Return the lowest value of the scale. Stars start at 1, or at 0.5, even if nobody gave so few.

    This is why a data set with only 4 and 5 stars has no dislikes.
    """
    has_half_stars = (values % 1 == 0.5).any() and (values % 0.5 == 0).all()
    return min(float(values[0]), 0.5 if has_half_stars else 1.0)


def _without_outliers(seen: Histogram) -> Histogram:
    """Return the histogram without rare values at each end that do not fit the rest, such as one 99 among stars."""
    values, counts, total = seen.values, seen.counts, seen.total
    if total < _FEWEST_WITH_TAILS:
        return seen
    tail = max(int(_TAIL * total), 1)
    first, last = np.searchsorted(np.cumsum(counts), [tail, total - 1 - tail], side="right")
    widest_gap = max(values[last] - _start_of_scale(values[first : last + 1]), 1)
    most_strays = max(int(_STRAY_SHARE * total), 1) if total >= _FEWEST_WITH_STRAYS else 0
    # Start from the bulk of the values, and extend it at each end while the next value is near and not too rare.
    while first > 0 and values[first] - values[first - 1] <= widest_gap and counts[first - 1] > most_strays:
        first -= 1
    while last + 1 < len(values) and values[last + 1] - values[last] <= widest_gap and counts[last + 1] > most_strays:
        last += 1
    return seen.where(slice(first, last + 1))


def _is_rating_scale(seen: Histogram) -> bool:
    """Return whether the values look like a few levels that people choose from, and not like counts.

    In counts, the lowest value is the most common one.
    """
    looks_like_counts = seen.counts.argmax() == 0 and seen.counts[0] > 2 * seen.counts[-1]
    return 2 <= len(seen.values) <= _MOST_LEVELS and not looks_like_counts


def _find_unrated(seen: Histogram) -> float | None:
    """Detect a value that means "not rated": a 0 or -1 that is common below a scale of stars. Return it, or None."""
    if not seen.total:
        return None
    usual = _without_outliers(seen)
    marker, stars = float(usual.values[0]), usual.where(slice(1, None))
    is_common_marker = marker in _UNRATED_SHARES and usual.counts[0] >= _UNRATED_SHARES[marker] * usual.total
    if not is_common_marker or not stars.total:
        return None
    are_stars = _is_rating_scale(stars) and stars.values[0] > 0 and stars.values[-1] >= _SHORTEST_STAR_SCALE
    stands_apart = marker < 0 or usual.counts[0] > _UNRATED_SPIKE * stars.counts[0]
    return marker if are_stars and stands_apart else None


def _are_measurements(seen: Histogram, is_bare_matrix: bool) -> bool:
    """Return whether the values are clearly not ratings, counts or prices, but embeddings or weights.

    In a table, fractions above 1 may be continuous ratings or minutes watched. If they came as a matrix with no ids
    (`is_bare_matrix`), they are taken as weights.
    """
    has_negatives, is_small = seen.values[0] < 0, seen.values[-1] <= 1
    if seen.share_of_multiples(0.5) > 0.5:
        return bool(has_negatives and len(seen.values) > 2 * _MOST_LEVELS)  # embeddings rounded to bytes
    seldom_repeat = len(seen.values) > seen.total / 2
    has_many_decimals = seen.share_of_multiples(0.01) < 0.5
    return bool(has_negatives or (is_small and seldom_repeat) or (has_many_decimals and (is_small or is_bare_matrix)))
