"""The discrete rating scale on which RMGM pools its domains."""

import numpy as np

from fastcf.kernels.sparse.csr import CSR


def scale_of(ratings: CSR, most: int) -> np.ndarray:
    """The rating that each level stands for: each distinct one, or the means of at most `most` bins of even size."""
    values, counts = np.unique(ratings.data, return_counts=True)
    if len(values) <= most:
        return values
    _, bins = np.unique((most * _middle_ranks(counts)).astype(int), return_inverse=True)
    return np.bincount(bins, values * counts) / np.bincount(bins, counts)


def nearest_levels(ratings: CSR, scale: np.ndarray) -> CSR:
    return ratings.with_data(np.searchsorted((scale[:-1] + scale[1:]) / 2, ratings.data))


def matching_levels(source: CSR, level_counts: np.ndarray) -> CSR:
    """A source's ratings as levels of a target that has `level_counts` ratings at each. Only their order matters.

    Scales of equal length match step for step. Otherwise a rating gets the level that has its rank in the target.
    """
    values, counts = np.unique(source.data, return_counts=True)
    if len(values) == len(level_counts):
        levels = np.arange(len(values))
    else:
        levels = np.searchsorted(np.cumsum(level_counts) / level_counts.sum(), _middle_ranks(counts))
    return source.with_data(levels[np.searchsorted(values, source.data)])


def _middle_ranks(counts: np.ndarray) -> np.ndarray:
    """For each of some rising values, the share of the ratings that are below it, with half of its own."""
    return (np.cumsum(counts) - counts / 2) / counts.sum()
