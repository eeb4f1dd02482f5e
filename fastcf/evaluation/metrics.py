"""The formulas of the scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcf.kernels.sparse.csr import CSR


class Measure(NamedTuple):
    """A score as one sum over the users, divided by another. So it can be taken over any of them, or resampled."""

    above: np.ndarray
    below: np.ndarray
    power: float = 1.0

    def over(self, users: np.ndarray) -> float:
        """The score of the users that this boolean array marks."""
        return float((self.above[users].sum() / self.below[users].sum()) ** self.power)

    def of_each(self) -> np.ndarray:
        return (self.above / self.below) ** self.power


def error_measures(errors: np.ndarray, pairs: CSR) -> dict[str, Measure]:
    """The scores of predictions, from the error of each of the `pairs`, none of whose rows is empty."""
    starts = pairs.indptr[:-1]
    return {
        "rmse": Measure(np.add.reduceat(errors**2, starts), pairs.row_counts, power=0.5),
        "mae": Measure(np.add.reduceat(np.abs(errors), starts), pairs.row_counts),
    }


def find_hits(lists: np.ndarray, pairs: CSR, items: np.ndarray) -> np.ndarray:
    """Which places of the lists hold a test item. `items` has each listable item's column in `pairs`, or -1."""
    columns = np.where(lists >= 0, items[lists], -1)
    rows = np.repeat(np.arange(len(lists)), lists.shape[1])
    return (pairs.find(rows, columns.ravel()) >= 0).reshape(lists.shape)


def hit_measures(hits: np.ndarray, relevant: np.ndarray, n: int) -> dict[str, Measure]:
    """The scores of lists of n, from their hits and each user's number of test items."""
    ranks = np.arange(1, hits.shape[1] + 1)
    found, one = hits.sum(axis=1), np.ones(len(hits))
    possible = np.minimum(relevant, min(n, relevant.max()))
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    return {
        "precision": Measure(found, one * n),
        "recall": Measure(found, relevant),
        "mean_recall": Measure(found / relevant, one),
        "ndcg": Measure((hits / np.log2(ranks + 1)).sum(axis=1) / ideal, one),
        "map": Measure((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible, one),
        "mrr": Measure((found > 0) / (hits.argmax(axis=1) + 1), one),
        "hit_rate": Measure(found > 0, one),
    }


def catalogue_scores(lists: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """What the lists hold, hit or not. `counts` has each item's number of training ratings."""
    listed = lists[lists >= 0]
    times_listed = np.bincount(listed, minlength=len(counts))
    return {
        "coverage": float(np.count_nonzero(times_listed[counts > 0]) / max(int(np.count_nonzero(counts)), 1)),
        "popularity": float(np.log1p(counts)[listed].sum() / max(len(listed), 1)),
    }
