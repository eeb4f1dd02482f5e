"""The formulas that turn the sums of a pair of rows into a score. They score many pairs at a time."""

import math
from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, inlined

# The positions of a pair's sums, which run over the columns that rows x and y share. XX is the sum of x², and so on.
XY, COUNT, XX, YY, X, Y, PIVOT_X, PIVOT_Y = range(8)
# The sets of sums that a metric may need. Each value is also the number of positions that the set uses.
PRODUCTS = 1
DIFFERENCES = 2  # XY holds the sum of (x - y)², because XX + YY - 2 XY would lose precision
SQUARES = 4
MOMENTS = 6
# Moments of the values minus the pair's first shared values (the pivots), so that a large offset loses no precision.
PIVOTED = 8  # see Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance"
BATCH = 256  # pairs that are scored together; few enough for their sums to stay in the L1 cache
BYTE_STEPS = 31  # the largest value that is stored in a byte; larger ones would fill a 16-bit sum too often
FLOAT_RUN = 128  # the most products in one float32 sum, which keeps its relative error near 1e-6
SLACK = 1 - 1e-6  # loosens a bound, because a score just under a threshold can round to a float32 above it
_NEARLY_ONE = 1 - 1e-4
_MIN_SAFE_OVERLAP = -10  # only Tversky with large weights goes below this

# The kinds of formula. The first two divide XY by the product or the sum of the rows' terms, such as their norms.
OVER_PRODUCT, OVER_SUM, CORATED_COSINE, PEARSON, MSD = range(5)


class Formula(NamedTuple):
    """The part of a metric that kernels need: which sums to take, and how to turn them into a score."""

    kind: int = OVER_PRODUCT
    sums: int = PRODUCTS
    overlap: float = 0.0  # OVER_SUM: the weight of XY in the denominator
    shrinkage: float = 0.0
    min_support: float = -math.inf  # a pair with a lower count is undefined
    ceiling: float = math.inf  # rounding must not lift a cosine above 1
    noise: float = 0.0  # a score this close to 0 is only rounding error, and becomes 0
    min_score: float = 0.0  # only greater scores are listed
    support_bits: int = 0  # the low bits of each listed index that hold the pair's count

    @property
    def amplifies_rounding(self) -> bool:
        """Whether the denominator subtracts such large numbers that a float32 dot product would change a score."""
        return self.overlap < _MIN_SAFE_OVERLAP

    @property
    def needs_exact_sums(self) -> bool:
        """Whether float32 sums are too imprecise, as they are when `min_score` asks for nearly equal rows."""
        return self.amplifies_rounding or self.min_score > _NEARLY_ONE * self.ceiling


@inlined
def _apply_limits(score: float, count: float, formula: Formula) -> float:
    score = formula.ceiling if score > formula.ceiling else score
    score = 0.0 if abs(score) <= formula.noise else score
    return score if count >= formula.min_support else math.nan


@inlined
def _shrunk(numerator: float, denominator: float, count: float, formula: Formula) -> float:
    """Return numerator / denominator * (count - 1) / (count - 1 + shrinkage), using only one division."""
    evidence = count - 1 if formula.shrinkage > 0 else 1.0
    return _apply_limits(numerator * evidence / (denominator * (evidence + formula.shrinkage)), count, formula)


@inlined
def _scaled_variance(count: float, total: float, squares: float) -> float:
    """Return count² times the variance, or NaN if all the values are equal."""
    variance = count * squares - total * total
    return variance if variance > 0 else math.nan


@helper
def compute_scores(formula: Formula, sums: np.ndarray, term: float, terms: np.ndarray, scores: np.ndarray) -> None:
    """Turn the `sums` over shared columns into one row's `scores` against len(terms) others, with NaN if undefined.

    `term` is the row's own part of the denominator, such as its norm, and `terms` has those of the other rows. The
    arithmetic is in float64 and is rounded only once, so that mathematically equal scores stay equal.
    """
    xy, xx, yy, x, y = sums[XY], sums[XX], sums[YY], sums[X], sums[Y]
    n = sums[COUNT if formula.sums != PRODUCTS else XY]  # between rows of ones, XY is the count
    if formula.kind == OVER_PRODUCT:
        for i in range(len(terms)):
            scores[i] = _apply_limits(xy[i] / (term * terms[i] + formula.shrinkage), n[i], formula)
    elif formula.kind == OVER_SUM:
        for i in range(len(terms)):
            denominator = term + terms[i] + formula.overlap * xy[i] + formula.shrinkage
            scores[i] = _apply_limits(xy[i] / denominator, n[i], formula)
    elif formula.kind == CORATED_COSINE:
        for i in range(len(terms)):
            scores[i] = _shrunk(xy[i], math.sqrt(xx[i] * yy[i]), n[i], formula)
    elif formula.kind == PEARSON:
        for i in range(len(terms)):
            variances = _scaled_variance(n[i], x[i], xx[i]) * _scaled_variance(n[i], y[i], yy[i])
            scores[i] = _shrunk(n[i] * xy[i] - x[i] * y[i], math.sqrt(variances), n[i], formula)
    else:
        for i in range(len(terms)):
            scores[i] = _shrunk(n[i], n[i] + xy[i], n[i], formula)


@inlined
def pack_support(row: int, count: float, formula: Formula) -> np.uint32:
    """Pack `row` and `count`, the pair's number of shared columns, into one uint32, so a top-k list can keep both.

    The count takes the low `formula.support_bits` bits, and is capped to fit.
    """
    max_count = (1 << formula.support_bits) - 1
    return np.uint32((row << formula.support_bits) + np.int32(count if count < max_count else max_count))


@helper
def pack_supports(formula: Formula, sums: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
    counts = sums[COUNT]
    for i in range(len(rows)):
        indices[i] = pack_support(rows[i], counts[i], formula)
