"""The discrete rating scale on which RMGM pools its domains."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.sparse.csr import CSR


class Domain(NamedTuple):
    """Ratings as levels from 0. `shown[s, r]` is the chance that the target's level r is level s here."""

    levels: CSR
    shown: np.ndarray


def scale_of(ratings: CSR, most: int) -> np.ndarray:
    """The rating that each of at most `most` levels stands for."""
    values, counts = np.unique(ratings.data, return_counts=True)
    if len(values) <= most:
        return values
    bins = _bins(counts, most)
    return np.bincount(bins, values * counts) / np.bincount(bins, counts)


def nearest_levels(ratings: CSR, scale: np.ndarray) -> CSR:
    return ratings.with_data(np.searchsorted((scale[:-1] + scale[1:]) / 2, ratings.data))


def source_domain(source: CSR, target_shares: np.ndarray, most: int) -> Domain:
    """A source on the scale of a target that has these shares of its ratings at each level. Only order matters.

    Scales of equal length match step for step. Otherwise a level stands for those of the target that cover the same
    ranks. Forcing it onto one of them would teach the table that the others never occur.
    """
    values, counts = np.unique(source.data, return_counts=True)
    bins = _bins(counts, most)
    levels, shares = (
        source.with_data(bins[np.searchsorted(values, source.data)]),
        np.bincount(bins, counts) / source.nnz,
    )
    if len(shares) == len(target_shares):
        return Domain(levels, np.eye(len(shares)))
    ends, target_ends = np.cumsum(shares), np.cumsum(target_shares)
    overlaps = np.minimum.outer(ends, target_ends) - np.maximum.outer(ends - shares, target_ends - target_shares)
    return Domain(levels, np.maximum(overlaps, 0) / target_shares)


def _bins(counts: np.ndarray, most: int) -> np.ndarray:
    """The level of each of some rising values: its own, or if they are too many, a bin of about even size."""
    if len(counts) <= most:
        return np.arange(len(counts))
    middle_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.unique((most * middle_ranks).astype(int), return_inverse=True)[1]
