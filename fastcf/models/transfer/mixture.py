"""Fitting RMGM's mixture by EM: each domain has its own memberships, and all share one table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcf.kernels.factors.products import widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums
from fastcf.kernels.transfer.mixture import Expectation, expectation
from fastcf.models.arguments import Settings
from fastcf.models.factorization import Encoding
from fastcf.models.transfer.scale import Domain
from fastcf.runtime import memory, progress

_START_TILT, _START_DAMPING, _START_NOISE = 3.0, 3.0, 0.5


class Mixture(NamedTuple):
    """p(k | user) and p(l | item) in the target, and `table[k, r, l]` = p(level r | k, l)."""

    users: np.ndarray
    items: np.ndarray
    table: np.ndarray
    log_likelihoods: np.ndarray  # as each sweep began, with the pseudo-counts


def starting_memberships(levels: CSR, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Random, but the higher a row's ratings the later its clusters, so that the domains start in step."""
    encoding, counts = Encoding.standardising(levels.data), levels.row_counts
    biases = (row_sums(levels) - encoding.mean * counts) / encoding.spread / (counts + _START_DAMPING)
    tilts = np.outer(np.tanh(biases), np.linspace(-_START_TILT, _START_TILT, clusters)).astype(np.float32)
    return _shares(np.exp(tilts + _START_NOISE * rng.standard_normal(tilts.shape, np.float32)))


def memberships(counts: np.ndarray, smoothing: float) -> np.ndarray:
    """The M step for one side, from its expected `counts` and `smoothing` ratings that favour no cluster."""
    return _shares(counts + smoothing / counts.shape[1])


def fit_mixture(domains: Sequence[Domain], level_shares: np.ndarray, settings: Settings) -> Mixture:
    """Fit the `domains`. The first is the target, with `level_shares` of its ratings at each level.

    A sweep is an EM step for the users and the table, and another for the items and the table. So a thread writes
    only to its own rows, and neither step can lower the likelihood.
    """
    clusters, rng = (settings.user_clusters, settings.item_clusters), np.random.default_rng(settings.random_state)
    cells = sum(np.dot(domain.levels.shape, clusters) for domain in domains)
    memory.require(32 * int(cells), "a model with so many clusters", "lower user_clusters and item_clusters")
    levels = [[domain.levels for domain in domains], [domain.levels.transpose(settings.n_jobs) for domain in domains]]
    sides = [[starting_memberships(each, clusters[side], rng) for each in levels[side]] for side in (0, 1)]
    usual = level_shares[None, :, None]  # each cell of the table has one such pseudo-rating
    table = np.tile(usual, (clusters[0], 1, clusters[1]))

    log_likelihoods = np.zeros(settings.iterations)
    for sweep in range(settings.iterations):
        log_likelihoods[sweep] = (usual * np.log(table)).sum() + sum(
            settings.smoothing / each.shape[1] * np.log(each).sum(dtype=float) for side in sides for each in side
        )
        for side in (0, 1):
            found = [
                _expectation(rated, domain.shown, own, other, table, settings.n_jobs)
                for rated, domain, own, other in zip(levels[side], domains, sides[side], sides[1 - side], strict=True)
            ]
            if side == 0:
                log_likelihoods[sweep] += sum(each.log_likelihood for each in found)
            sides[side] = [memberships(each.row_counts, settings.smoothing) for each in found]
            table = _shares(usual + sum(each.table_counts for each in found)).T  # as the other side sees it
        progress.report("Clustering", sweep + 1, settings.iterations)
    return Mixture(sides[0][0], sides[1][0], np.ascontiguousarray(table), log_likelihoods)


def _expectation(
    levels: CSR, shown: np.ndarray, own: np.ndarray, other: np.ndarray, table: np.ndarray, n_jobs: int
) -> Expectation:
    """The E step on a domain's own levels, whose counts are then shared among those of the target that they show."""
    own_table = shown @ table
    found = expectation(levels, own, widened(other), own_table, n_jobs)
    return found._replace(table_counts=table * (shown.T @ (found.table_counts / own_table)))


def _shares(counts: np.ndarray) -> np.ndarray:
    """`counts` over their sums along the second axis, which `einsum` adds up far faster than `sum` when it is short."""
    return counts / np.einsum("ij...->i...", counts)[:, None]
