"""The scorer of BPMF: ordinary factors, with the priors that a visitor or an update is solved under.

The sampler's rows hold factors and then a bias. Those of a user or an item with no ratings would predict badly, so
there the plain baseline takes over. Four last columns make that one dot product:

    a user:  factors, bias,        has ratings, baseline bias,  has no ratings
    an item: factors, has ratings, bias,        has no ratings, baseline bias

The factors and bias of a new item hold what its look-alikes add to the baseline.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.kernels import svd
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.factors.posterior import posterior_means
from fastcf.kernels.sparse.biases import Baseline, aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.factorization import Encoding, Objective, Problem
from fastcf.models.scorers.factors import Factors
from fastcf.models.scorers.queries import Queries, per_user

_BASELINE = {"sweeps": 5, "user_penalty": 5.0, "item_penalty": 5.0}


class Learned(NamedTuple):
    """What BPMF learned. In these arrays, a user or an item is its factors followed by its bias.

    A user's prior mean depends on what they rated. With n ratings it is `user_weights[0]`, plus ln(1 + n) times
    `user_weights[1]`, plus the sum of the rated items' `item_effects` over the square root of n.
    """

    user_rows: np.ndarray
    user_precision: np.ndarray
    user_weights: np.ndarray
    item_effects: np.ndarray
    count_range: np.ndarray  # the fewest and the most ratings of a user; ln(1 + n) is not trusted outside it
    item_rows: np.ndarray
    item_precision: np.ndarray
    item_means: np.ndarray  # the prior mean of each item
    resembles: np.ndarray  # for each new item, the rated item that is most like it; the others have -1

    def solve_users(self, targets: CSR, has_ratings: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return the posterior mean of each user in `targets`. An item without `has_ratings` is taken at its prior."""
        counts = targets.row_counts[:, None]
        means = svd.times(targets.binary(), self.item_effects, n_jobs) / np.sqrt(np.maximum(counts, 1))
        means += self.user_weights[0] + np.log1p(np.clip(counts, *self.count_range)) * self.user_weights[1]
        items = self.item_rows if has_ratings.all() else np.where(has_ratings[:, None], self.item_rows, self.item_means)
        return posterior_means(targets, items, self.user_precision, np.where(counts, means, 0), n_jobs)


def problem_of(ratings: Ratings, rank: int) -> Problem:
    """Describe BPMF as the factor scorer sees it: as explicit ALS with biases, whose penalties are all in the prior."""
    encoding = Encoding.standardising(ratings.matrix.data)
    objective = Objective(
        rank=rank,
        regularization=0,
        encoding=encoding,
        user_biases=(0, HELD, HELD, HELD),
        item_biases=(HELD, 0, HELD, HELD),
        item_tail=np.array([[0, 0, 1, 0]]),
    )
    return objective.with_targets(encoding.targets(ratings))


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianFactors(Factors):
    """Scores pairs by BPMF's factors. A visitor gets their posterior mean, under the prior that their items give."""

    state: Learned
    baseline: Baseline

    @classmethod
    def of(cls, problem: Problem, ratings: Ratings, state: Learned, chosen: Mapping[str, Any]) -> BayesianFactors:
        baseline = fit_baseline(aggregator_of(problem.targets), **dict[str, Any](_BASELINE))
        rows, is_new = state.item_rows, problem.targets.column_counts == 0
        columns = rows[:, :-1], ~is_new, rows[:, -1], is_new, np.where(is_new, rows[:, -1], baseline.columns)
        factors = _user_factors(state.user_rows, problem.targets, baseline), _side_by_side(columns)
        return cls(problem, *factors, {"item": ratings.items}, chosen, state=state, baseline=baseline)

    @per_user
    def _query_factors(self, queries: Queries) -> np.ndarray:
        if queries.known:
            return self.user_factors
        targets = self._targets(queries)
        rows = self.state.solve_users(targets, self.problem.targets.column_counts > 0, queries.n_jobs)
        return _user_factors(rows, targets, self.baseline)

    @property
    def _shared_matrix(self) -> np.ndarray:
        return self.state.user_precision

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        return (like_counts > 0) | (self.state.resembles >= 0)

    def look_alikes(self) -> np.ndarray:
        return self.state.resembles

    def learned(self) -> Mapping[str, Any]:
        return self.state._asdict()


def _user_factors(rows: np.ndarray, targets: CSR, baseline: Baseline) -> np.ndarray:
    has_ratings = targets.row_counts > 0
    return _side_by_side((rows, has_ratings, baseline.rows(targets), ~has_ratings))


def _side_by_side(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.hstack([each.reshape(len(each), -1) for each in columns], dtype=np.float32)
