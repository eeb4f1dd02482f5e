"""Association rules between pairs ("bought together"): their support, confidence and lift.

See Agrawal, Imieliński and Swami (1993), "Mining association rules between sets of items in large databases". A row is
an item, and a column is a basket.
"""

import numpy as np
lazy from scipy.special import pdtrc

from fastcf.kernels.sparse.biases import Aggregator

_LEAST_SUPPORT = 2
_CHANCE_LIFT = 3  # a pair looks like a finding if it occurs this many times as often as chance would have it
_CHANCE_PAIRS_PER_ITEM = 0.05  # the support is raised until only this many such pairs are expected by chance
_BINS_PER_DOUBLING, _BINS = 4, 128  # items are grouped by their number of baskets


def basket_count(aggregate: Aggregator) -> int:
    """Return the number of baskets that hold anything."""
    return int(np.count_nonzero(aggregate(lambda part: part.column_counts)))


def support_against_chance(aggregate: Aggregator) -> int:
    """Return the least support at which hardly any pair would have a high lift by chance alone.

    If items fell into baskets at random, the number that two items share would be about Poisson. Its mean follows from
    how often each is bought, and from the sizes of the baskets, since a large basket joins many items.
    """
    sizes = aggregate(lambda part: part.column_counts).astype(float)
    items = aggregate(lambda part: _histogram(part.row_counts))
    used = np.flatnonzero(items)
    purchases, items = np.exp2(used / _BINS_PER_DOUBLING), items[used]
    means = np.outer(purchases, purchases) * (sizes @ (sizes - 1)) / max(sizes.sum(), 1) ** 2
    most_shared = np.minimum.outer(purchases, purchases).round()
    pairs = (np.outer(items, items) - np.diag(items)) / 2
    support = _LEAST_SUPPORT
    while True:
        needed = np.maximum(support, np.ceil(_CHANCE_LIFT * means))
        expected = (pairs * pdtrc(needed - 1, means))[needed <= most_shared].sum()
        if expected <= _CHANCE_PAIRS_PER_ITEM * items.sum():
            return support
        support += 1


def _histogram(counts: np.ndarray) -> np.ndarray:
    return np.bincount(np.rint(_BINS_PER_DOUBLING * np.log2(counts[counts > 0])).astype(int), minlength=_BINS)


def confidence_and_lift(support: np.ndarray, own: np.ndarray, other: np.ndarray, baskets: int) -> dict[str, np.ndarray]:
    """Return both figures for pairs of items, from how many baskets hold both, the first, the second, and anything."""
    confidence = support / np.maximum(own, 1)
    return {"confidence": confidence, "lift": confidence * baskets / np.maximum(other, 1)}
