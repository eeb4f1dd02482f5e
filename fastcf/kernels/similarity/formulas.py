"""The formulas that turn a pair of rows' sums into a score, many pairs at a time."""

import math
from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import helper, inlined

# The sums over the columns that rows x and y share. Most metrics need only the first.
XY, COUNT, XX, YY, X, Y, PIVOT_X, PIVOT_Y = range(8)
# What is summed, each known by how many of those places it fills.
PRODUCTS = 1
DIFFERENCES = 2  # XY holds the sum of (x - y)², which cannot cancel as XX + YY - 2 XY does
SQUARES = 4
MOMENTS = 6
PIVOTED = 8  # the moments about the pair's first shared values, so that no offset swamps the variance
BATCH = 256  # pairs finished together; their sums stay in the first-level cache
BYTE_STEPS = 31  # the largest value that is stored in a byte; larger ones would fill a 16-bit sum too often
FLOAT_RUN = 128  # the most products in one float32 sum, which keeps its relative error near 1e-6
SLACK = 1 - 1e-6  # for bounds: a score just under a threshold can round to a float32 that passes it
_NEARLY = 1 - 1e-4

# How a score is made. The first two combine one term from each row, such as its norm or size.
OVER_PRODUCT, OVER_SUM, CORATED_COSINE, PEARSON, MSD = range(5)


class Formula(NamedTuple):
    """Everything about a metric that is left once its values are prepared."""

    kind: int = OVER_PRODUCT
    sums: int = PRODUCTS
    overlap: float = 0.0  # OVER_SUM: the weight of XY in the denominator
    shrinkage: float = 0.0
    support: float = -math.inf  # a pair with a lower count is undefined
    ceiling: float = math.inf  # rounding must not lift a cosine above 1
    noise: float = 0.0  # a smaller score is a sum that cancelled to 0
    above: float = 0.0  # only greater scores are listed
    support_bits: int = 0  # low bits of each tag that carry the pair's count

    @property
    def magnifies(self) -> bool:
        """Whether the denominator cancels so far that float32's rounding of XY would show in a score."""
        return self.overlap < -10

    @property
    def needs_exact_sums(self) -> bool:
        """Whether sums that float32 has rounded would be too coarse. They are if only equal rows are wanted."""
        return self.magnifies or self.above > _NEARLY * self.ceiling


@inlined
def _checked(score: float, count: float, formula: Formula) -> float:
    score = formula.ceiling if score > formula.ceiling else score
    score = 0.0 if abs(score) <= formula.noise else score
    return score if count >= formula.support else math.nan


@inlined
def _shrunk(top: float, bottom: float, count: float, formula: Formula) -> float:
    """top / bottom, times (n - 1) / (n - 1 + shrinkage), in one division."""
    evidence = count - 1 if formula.shrinkage > 0 else 1.0
    return _checked(top * evidence / (bottom * (evidence + formula.shrinkage)), count, formula)


@inlined
def _spread(count: float, total: float, squares: float) -> float:
    """n times the sum of squared deviations; NaN where the values are all equal."""
    spread = count * squares - total * total
    return spread if spread > 0 else math.nan


@helper
def finish(formula: Formula, sums: np.ndarray, term: float, terms: np.ndarray, scores: np.ndarray) -> None:
    """Score one row, whose term is `term`, against len(terms) others. Undefined scores are NaN.

    All of it is float64, rounded once, so that pairs that tie on paper tie here too.
    """
    xy, xx, yy, x, y = sums[XY], sums[XX], sums[YY], sums[X], sums[Y]
    n = sums[COUNT if formula.sums != PRODUCTS else XY]  # between rows of ones, XY is the count
    if formula.kind == OVER_PRODUCT:
        for i in range(len(terms)):
            scores[i] = _checked(xy[i] / (term * terms[i] + formula.shrinkage), n[i], formula)
    elif formula.kind == OVER_SUM:
        for i in range(len(terms)):
            bottom = term + terms[i] + formula.overlap * xy[i] + formula.shrinkage
            scores[i] = _checked(xy[i] / bottom, n[i], formula)
    elif formula.kind == CORATED_COSINE:
        for i in range(len(terms)):
            scores[i] = _shrunk(xy[i], math.sqrt(xx[i] * yy[i]), n[i], formula)
    elif formula.kind == PEARSON:
        for i in range(len(terms)):
            spreads = _spread(n[i], x[i], xx[i]) * _spread(n[i], y[i], yy[i])
            scores[i] = _shrunk(n[i] * xy[i] - x[i] * y[i], math.sqrt(spreads), n[i], formula)
    else:
        for i in range(len(terms)):
            scores[i] = _shrunk(n[i], n[i] + xy[i], n[i], formula)


@inlined
def tag_for(row: int, count: float, formula: Formula) -> np.uint32:
    """A neighbour's tag: its row, and under that as much of the support as fits, which rides along free."""
    most = (1 << formula.support_bits) - 1
    return np.uint32((row << formula.support_bits) + np.int32(count if count < most else most))


@helper
def tags_for(formula: Formula, sums: np.ndarray, rows: np.ndarray, tags: np.ndarray) -> None:
    counts = sums[COUNT]
    for i in range(len(rows)):
        tags[i] = tag_for(rows[i], counts[i], formula)
