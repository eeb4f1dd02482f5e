"""BPMF's Gibbs sampler. It draws the users and the items in turn, and learns the prior of each side as it goes.

A side's prior is normal, and its mean is a linear function of each row's features. See Simm and others (2015), "Macau:
scalable Bayesian multi-relational factorization with side information using MCMC".
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.factors.posterior import row_costs, solve_rows, wide_rows
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks, progress

# The sampler starts with a few sweeps of plain ALS, which find the main factors far sooner. These are their settings.
_WARM_UP_SWEEPS = 3
_START_SPREAD = 0.1
_START_PRECISION = 40.0
_START_BIAS_PRECISION = 6.0
_START_NOISE_PRECISION = 1.5
# Each draw lands on the far side of the mean from the last one. The posterior is the same, and averages settle sooner.
# See Adler (1981), "Over-relaxation method for the Monte Carlo evaluation of the partition function".
_OVERSHOOT = 0.7
_PRIOR_PENALTY = 30.0  # the penalty on a prior's weights starts at this, which is also the mean of its own prior
_BURN_IN_SHARE = 0.1  # of the sweeps, which are left out of the average
_MOST_NOISE_PRECISION = 1000.0  # for ratings that the factors can fit exactly
_SAMPLED_RATINGS = 20_000  # enough to estimate the noise to 1%
_BLOCK_COST = 1_500_000  # nanoseconds. It is fixed, so that the draws do not depend on the thread count.
_MOST_BLOCKS = 512


class Posterior(NamedTuple):
    """What was learned about one side, as averages over the sweeps."""

    rows: np.ndarray  # each row's factors, and then its bias
    weights: np.ndarray  # features @ weights is a row's prior mean
    precision: np.ndarray  # of the prior, in units of the noise's precision


def sample(
    targets: CSR, features: tuple[np.ndarray, np.ndarray], rank: int, sweeps: int, seed: int, n_jobs: int
) -> tuple[Posterior, Posterior]:
    """Return the posteriors of the users and of the items, given the standardised ratings and their `features`.

    A side's first feature is a constant, and the others are centred.
    """
    rng = np.random.default_rng(seed)
    users, items = _Side(targets, features[0], rank, rng), _Side(targets.transpose(n_jobs), features[1], rank, rng)
    sampled = np.sort(rng.permutation(targets.nnz)[:_SAMPLED_RATINGS])
    pairs = targets.entry_rows()[sampled], targets.indices[sampled], targets.data[sampled]
    noise_precision, burn_in = _START_NOISE_PRECISION, int(_BURN_IN_SHARE * sweeps)
    for sweep in range(-_WARM_UP_SWEEPS, sweeps):
        # A prior is learned from the spread of the draws, so the first that it sees must have their whole noise.
        overshoot = _OVERSHOOT if sweep > 0 else 0
        spread = ((1 - overshoot**2) / noise_precision) ** 0.5 if sweep >= 0 else 0
        for side, other in ((users, items), (items, users)):
            if sweep > 0:
                side.draw_prior(rng)
            side.draw_rows(other.draws, noise_precision, spread, overshoot, sweep >= burn_in, n_jobs)
        if sweep >= 0:
            noise_precision = _noise_precision(users.draws, items.draws, *pairs, rank)
        progress.report("Sampling", max(sweep + 1, 0), sweeps)
    return users.average(sweeps - burn_in), items.average(sweeps - burn_in)


def _noise_precision(
    users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, rank: int
) -> float:
    """Return 1 over the mean squared error on some ratings. One more error of 1 keeps it sane on very few."""
    x, y = users.take(rows, axis=0), items.take(columns, axis=0)
    errors = values - np.einsum("ij,ij->i", x[:, :rank], y[:, :rank]) - x[:, rank] - y[:, rank]
    return min((len(errors) + 1) / (float(errors @ errors) + 1), _MOST_NOISE_PRECISION)


class _Side:
    """The state of the sampler for the users, or for the items. Every row of `matrix` has a rating."""

    def __init__(self, matrix: CSR, features: np.ndarray, rank: int, rng: np.random.Generator):
        self.matrix, self.features, self.size = matrix, features, rank + 1
        self.draws = wide_rows(len(features), self.size)
        self.draws[:, :rank] = _START_SPREAD * rng.standard_normal((len(features), rank), np.float32)
        self.weights = np.zeros((features.shape[1], self.size))
        self.precision = np.diag([*rank * [_START_PRECISION], _START_BIAS_PRECISION])
        self.penalty = _PRIOR_PENALTY
        # With these, the ridge regression of the rows on the features is one division, whatever the penalty.
        self.eigenvalues, self.eigenvectors = np.linalg.eigh((features.T @ features).astype(float))

        ends = row_costs(matrix, self.size).cumsum()
        spans = blocks.cut_every(ends, max(_BLOCK_COST, ends[-1] / _MOST_BLOCKS))
        generators = rng.spawn(len(spans))
        self.blocks = [(at, slice(*span), generators[at]) for at, span in enumerate(spans)]
        # For each block, the products of its draws with its features and with themselves.
        self.feature_products = np.zeros((len(spans), *self.weights.shape))
        self.own_products = np.zeros((len(spans), self.size, self.size))
        self.sums = Posterior(
            np.zeros((len(features), self.size), np.float32), np.zeros_like(self.weights), np.zeros_like(self.precision)
        )

    def draw_prior(self, rng: np.random.Generator) -> None:
        """Draw the prior's precision, then its weights, and then the penalty on those weights."""
        scales = (np.maximum(self.eigenvalues, 0)[:, None] + self.penalty) ** -0.5
        explained = scales * (self.eigenvectors.T @ self.feature_products.sum(axis=0))
        scatter = np.eye(self.size) + self.own_products.sum(axis=0) - explained.T @ explained
        root = _wishart_root(scatter, len(self.features) + self.size, rng)
        self.precision = root @ root.T
        noise = np.linalg.solve(root.T, rng.standard_normal(self.weights.shape).T).T
        self.weights = self.eigenvectors @ (scales * (explained + noise))
        # Shifting one side's factors is undone by the other side's biases. Such a drift would spoil the averages, so
        # the factors are held round 0.
        self.weights[0, :-1] = 0
        rate = 1 / _PRIOR_PENALTY + np.square(self.weights @ root).sum() / 2
        self.penalty = rng.gamma(1 + self.weights.size / 2, 1 / rate)

    def draw_rows(
        self, fixed: np.ndarray, noise_precision: float, spread: float, overshoot: float, is_kept: bool, n_jobs: int
    ) -> None:
        """Draw every row from its posterior, given the other side's rows `fixed`. `spread` scales the noise."""
        weights, precision = self.weights.astype(np.float32), self.precision / noise_precision

        def task(at: int, rows: slice, rng: np.random.Generator) -> None:
            features = self.features[rows]
            noise = spread * rng.standard_normal((len(features), self.size), np.float32)
            means, draws = solve_rows(self.matrix, rows, fixed, precision, features @ weights, noise)
            draws += overshoot * (means - self.draws[rows, : self.size])
            self.draws[rows, : self.size] = draws
            self.feature_products[at], self.own_products[at] = features.T @ draws, draws.T @ draws
            if is_kept:  # the means have the same average as the draws, and vary less
                self.sums.rows[rows] += means

        blocks.run(task, self.blocks, n_jobs)
        if is_kept:
            self.sums.weights[:] += weights
            self.sums.precision[:] += precision

    def average(self, count: int) -> Posterior:
        return Posterior(*((total / count).astype(np.float32) for total in self.sums))


def _wishart_root(scatter: np.ndarray, degrees: int, rng: np.random.Generator) -> np.ndarray:
    """Return R such that R @ R.T is a draw from the Wishart distribution with the scale inv(`scatter`).

    This is Bartlett's decomposition. SciPy has it too, but importing scipy.stats takes half a second.
    """
    size = len(scatter)
    triangle = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(triangle, np.sqrt(rng.chisquare(degrees - np.arange(size))))
    return np.linalg.solve(np.linalg.cholesky(scatter).T, triangle)
