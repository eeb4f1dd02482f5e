"""The scorer of BPMF: ordinary factors, with the priors that a visitor or an update is solved under."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastcf.kernels import svd
from fastcf.kernels.factors.posterior import row_costs, solve_rows, wide_rows
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.factors import Factors
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.runtime import blocks

# Users end with (bias, 1) and items with (1, bias), so their product adds both biases. These are the columns of the 1.
USER_ONE, ITEM_ONE = -1, -2


class Priors(NamedTuple):
    """The priors that BPMF learned. In these arrays a user or an item is its factors followed by its bias.

    A user's prior mean depends on what they rated. With n ratings it is `user_weights[0]`, plus ln(1 + n) times
    `user_weights[1]`, plus the sum of the rated items' `item_effects` over the square root of n.
    """

    user_precision: np.ndarray
    user_weights: np.ndarray
    item_effects: np.ndarray
    count_range: np.ndarray  # the fewest and the most ratings of a user; ln(1 + n) is not trusted outside it
    typical_user: np.ndarray  # for someone with no ratings
    item_precision: np.ndarray
    item_means: np.ndarray  # the prior mean of each item
    typical_item: np.ndarray

    def solve_users(self, targets: CSR, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return the posterior mean of each user in `targets`, given the `items`."""
        counts = targets.row_counts[:, None]
        means = svd.times(targets.binary(), self.item_effects, n_jobs) / np.sqrt(np.maximum(counts, 1))
        means += self.user_weights[0] + np.log1p(np.clip(counts, *self.count_range)) * self.user_weights[1]
        return posterior_means(targets, items, self.user_precision, np.where(counts, means, self.typical_user), n_jobs)


def posterior_means(
    targets: CSR, others: np.ndarray, precision: np.ndarray, prior_means: np.ndarray, n_jobs: int
) -> np.ndarray:
    """Return the posterior mean of each row of `targets`, given the factors and biases `others` of its columns."""
    size = len(precision)
    fixed, means = wide_rows(len(others), size), prior_means.astype(np.float32)
    fixed[:, :size] = others

    def task(rows: slice) -> None:
        means[rows] = solve_rows(targets, rows, fixed, precision, means[rows], np.zeros_like(means[rows]))[0]

    blocks.run_parts(task, row_costs(targets, size), n_jobs)
    return means


def with_ones(rows: np.ndarray, column: int) -> np.ndarray:
    """Return rows of factors and a bias as a scorer holds them, with a constant 1 in `column`."""
    return np.insert(rows.astype(np.float32), rows.shape[-1] + 1 + column, 1, axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianFactors(Factors):
    """Factors with their `priors`. `resembles` has, for each new item, the rated item most like it; others have -1."""

    priors: Priors
    resembles: np.ndarray

    @cached_property
    def items(self) -> np.ndarray:
        """Each item's factors and bias, without the constant."""
        return np.delete(self.item_factors, ITEM_ONE, axis=1)

    @per_user
    def _query_factors(self, queries: Queries) -> np.ndarray:
        if queries.known:
            return self.user_factors
        return with_ones(self.priors.solve_users(self._targets(queries), self.items, queries.n_jobs), USER_ONE)

    @property
    def _unknown_item(self) -> np.ndarray:
        return with_ones(self.priors.typical_item, ITEM_ONE)

    @property
    def _shared_matrix(self) -> np.ndarray:
        return self.priors.user_precision

    def score_unknown_users(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return np.where(items >= 0, self.score_pairs(queries, items), np.nan)

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        return (like_counts > 0) | (self.resembles >= 0)

    def look_alikes(self) -> np.ndarray:
        return self.resembles

    def learned(self) -> Mapping[str, Any]:
        return {**super().learned(), **self.priors._asdict(), "resembles": self.resembles}
