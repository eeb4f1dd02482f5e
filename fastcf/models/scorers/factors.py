"""The scorer of matrix factorisation models, such as ALS. A score is the dot product of user and item factors."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve, pinvh

from fastcf.data.ids import Ids
from fastcf.kernels.factors.als import HELD, gram_matrix
from fastcf.kernels.factors.products import pair_products, transposed_panels, widened
from fastcf.kernels.factors.top import FactorTop
from fastcf.kernels.scoring.dense import AddScores, set_products
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_means
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.models.factorization import Problem
from fastcf.models.scorers.base import PairScorer, at_or, for_each, listed_pairs
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Causes, MainReasons, Reasons
from fastcf.runtime import blocks

_REFINING_STEPS = 4  # conjugate gradient steps that adapt a known user's learned factors to the recency weights
_MIN_PENALTY = 1e-9  # keeps a user's equations solvable when there is no regularisation
_BLAS_LIMIT_LOCK = threading.Lock()  # the limit is global, so overlapping calls would restore the wrong one


@dataclass(frozen=True, eq=False)
class Factors(PairScorer):
    """Scores a (user, item) pair by the dot product of their factors, scaled back to a rating if needed.

    The last columns of the factors hold the biases. `columns` gives the ids of the rows of `item_factors`, by kind and
    in order. The "item" kind comes first and is the only one that is scored. Others may follow, such as the items of a
    source domain.
    """

    problem: Problem
    user_factors: np.ndarray
    item_factors: np.ndarray
    columns: Mapping[str, Ids]
    settings_chosen: Mapping[str, Any] = field(default_factory=dict)

    @property
    def _scored_factors(self) -> np.ndarray:
        return self.item_factors[: len(self.columns["item"])]

    @cached_property
    def _top(self) -> FactorTop:
        return FactorTop(self._scored_factors)

    @cached_property
    def _panels(self) -> np.ndarray:
        return transposed_panels(self._scored_factors)

    @cached_property
    def _fold_in_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what is needed to solve for a user's factors: the padded item factors and their Gram matrix."""
        fixed = widened(self.item_factors)
        return fixed, gram_matrix(fixed, self.problem.item_weights)

    @per_user
    def _targets(self, queries: Queries) -> CSR:
        """Return the values that user factors are fitted to: for all the model's users, or for all the visitors.

        Under a trend, a known user's values are weighted by how recent they are.
        """
        if not queries.known:
            return self.problem.encoding.targets(queries.ratings)
        targets = self.problem.targets
        if (recency := queries.recency) is None:
            return targets
        if queries.ratings.schema.event_weights:  # the targets hold those weights already
            recency = recency.with_data(recency.data / queries.ratings.liked.data)
        # Dividing by the user's mean recency moves weight from old likes to new ones, and keeps the total weight.
        recency_weights = np.ones(targets.nnz)
        recency_weights[targets.indices < recency.shape[1]] = recency.data / recency.spread(row_means(recency))
        return targets.with_data(targets.data * recency_weights)

    @per_user
    def _query_factors(self, queries: Queries) -> np.ndarray:
        """Return the factors of each user in `queries.ratings`, solving for them if the learned ones do not apply.

        They are solved, with the item factors fixed, for new users and when `Trending` has weighted likes by recency.
        """
        if queries.known and queries.recency is None:
            return self.user_factors
        problem, targets = self.problem, self._targets(queries)
        if queries.known:  # the learned factors are a close start, so a few steps are enough
            factors, steps = widened(self.user_factors), _REFINING_STEPS
        else:  # a visitor's factors are solved exactly
            factors, steps = problem.start(targets.shape[0], problem.user_tail), None
        item_factors, gram = self._fold_in_inputs
        problem.user_sweep(targets, steps, queries.n_jobs)(item_factors, factors, gram)
        return np.ascontiguousarray(factors[:, : problem.size])

    def as_blocks(self, queries: Queries) -> AddScores:
        factors = self._query_factors(queries)
        return lambda rows, block: set_products(factors.take(rows, axis=0), self._panels, block)

    def history_lengths(self, queries: Queries) -> np.ndarray:
        """Return how many values each user's factors are fitted to, including those from a source domain."""
        return self._targets(queries).row_counts

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        # An unknown item is treated as an item with no ratings, which keeps its initial factors.
        unknown = self.problem.start(1, self.problem.item_tail[:1])[0, : self.problem.size]
        products = pair_products(self._query_factors(queries), queries.rows, self.item_factors, items, unknown, unknown)
        return self.problem.encoding.decoded(products)

    def top(self, queries: Queries, n: int) -> Lists:
        indices, scores = self._top.top(self._query_factors(queries), queries.request(n))
        if self.problem.encoding.rescales:
            scores = np.where(indices < 0, 0, self.problem.encoding.decoded(scores))
        return indices, scores

    @property
    def _remainder_name(self) -> str:
        """Return what explanations call the part of a score that comes from no history entry."""
        return "baseline" if self.problem.user_biases else "rest"

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        histories, parts = self._contributions(queries, items[None])
        scores = self.score_pairs(for_each(queries, items), items)
        return [
            Reasons(score, self._causes_by_kind(histories.indices, own), self._remainder_name)
            for score, own in zip(scores, parts.T, strict=True)
        ]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        scores = self.score_pairs(*listed_pairs(queries, lists))
        return MainReasons.of_parts(
            scores, lists, *self._contributions(queries, lists), self.columns, self._remainder_name
        )

    @cached_property
    def _is_free(self) -> np.ndarray:
        """Return a boolean for each user factor: True if it is solved for, and False if it is held constant."""
        return np.append(np.ones(self.problem.rank, bool), np.less(self.problem.user_biases, HELD))

    @cached_property
    def _free_factors(self) -> np.ndarray:
        return np.ascontiguousarray(self.item_factors[:, self._is_free])

    @property
    def _shared_matrix(self) -> np.ndarray:
        """The part of the matrix in `UserEquations` that is the same for every user."""
        rank = self.problem.rank
        return np.zeros(()) if self.problem.alpha is None else self._fold_in_inputs[1][:rank, :rank]

    def _contributions(self, queries: Queries, lists: np.ndarray) -> tuple[CSR, np.ndarray]:
        """Return the histories of `queries`, and what each history entry adds to the score of each listed item.

        `lists` has shape (queries, n), and the contributions have shape (entries, n).
        """
        problem, free = self.problem, self._is_free
        histories = self._targets(queries).take(queries.rows)
        columns, values = histories.indices, histories.data
        scale = np.ones(len(columns)) if problem.item_weights is None else problem.item_weights[columns]
        if problem.alpha is None:
            weights, right_sides = scale, scale * values
        else:
            weights, right_sides = scale * problem.alpha * values, scale * (1 + problem.alpha * values)
        for held in np.flatnonzero(~free):
            # A factor that is held constant moves to the right side of the equations.
            users = histories.spread(self._query_factors(queries)[queries.rows, held].astype(float))
            right_sides = right_sides - weights * users * self.item_factors[columns, held]
        penalties = np.empty((len(lists), problem.size))
        penalties[:, : problem.rank] = problem.penalties(histories.row_counts)[:, None]
        penalties[:, problem.rank :] = problem.user_biases
        right_sides = problem.encoding.spread * right_sides
        equations = UserEquations(
            weights=histories.with_data(weights),
            right_sides=right_sides,
            factors=self._free_factors,
            gram=self._shared_matrix,
            penalties=penalties[:, free] + _MIN_PENALTY,
        )
        return histories, entry_contributions(equations, lists)

    def _causes_by_kind(self, columns: np.ndarray, parts: np.ndarray) -> list[Causes]:
        """Split the contributions `parts` of the history entries `columns` into one `Causes` for each kind of item."""
        causes, first = [], 0
        for kind, ids in self.columns.items():
            own = (columns >= first) & (columns < first + len(ids))
            causes.append(Causes(kind, ids, columns[own] - first, parts[own]))
            first += len(ids)
        return causes

    @cached_property
    def _item_cosines(self) -> _FactorCosines:
        return _FactorCosines(self._scored_factors[:, : self.problem.rank])

    def similar_items(self, request: Request) -> Lists:
        return self._item_cosines.top(request)

    def similar_users(self, request: Request) -> Lists:
        """Return the nearest users to each requested user, by the cosine of their factors."""
        return _FactorCosines(self.user_factors[:, : self.problem.rank]).top(request)

    def learned(self) -> Mapping[str, Any]:
        return {"user_factors": self.user_factors, "item_factors": self.item_factors}

    def chosen(self) -> Mapping[str, Any]:
        return self.settings_chosen


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainFactors(Factors):
    """Scores explicit ratings from factors that have no biases.

    Such factors would predict 0 for a user or item with no ratings. So an item with no ratings gets the user's mean,
    and a user with no factors gets the prediction of `biases`.
    """

    ratings: CSR
    biases: Biases

    @per_user
    def _means(self, queries: Queries) -> np.ndarray:
        return row_means(queries.ratings.matrix)

    @per_user
    def _has_no_factors(self, queries: Queries) -> np.ndarray:
        return np.count_nonzero(self._query_factors(queries), axis=1) == 0

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        scores, rows = super().score_pairs(queries, items), queries.rows
        unrated = at_or(self.ratings.column_counts, items, 0) == 0
        scores[unrated] = self._means(queries)[rows[unrated]]
        has_no_mean = queries.ratings.matrix.row_counts[rows] == 0
        needs_biases = self._has_no_factors(queries)[rows] | (unrated & has_no_mean)
        scores[needs_biases] = self.biases.score_pairs(queries.take(needs_biases), items[needs_biases])
        return scores

    def top(self, queries: Queries, n: int) -> Lists:
        indices, scores = super().top(queries, n)
        if (needs_biases := self._has_no_factors(queries)[queries.rows]).any():
            indices[needs_biases], scores[needs_biases] = self.biases.top(queries.take(needs_biases), n)
        return indices, scores


class UserEquations(NamedTuple):
    """The least-squares equations `A x = b` that give each user's factors x.

    With sums over the entries of the user's history, where y is the factors of the entry's item:
    A = gram + diag(penalties) + sum(weight * outer(y, y)), and b = sum(right_side * y).
    """

    weights: CSR  # of shape (users, items)
    right_sides: np.ndarray  # one for each entry of `weights`
    factors: np.ndarray  # of shape (items, factors)
    gram: np.ndarray  # of shape (factors, factors), or the scalar 0
    penalties: np.ndarray  # of shape (users, factors)


def entry_contributions(equations: UserEquations, lists: np.ndarray) -> np.ndarray:
    """Return what each history entry adds to the score of each item in its user's list, with shape (entries, n).

    `lists` has shape (users, n). An entry adds `right_side * y @ inv(A) @ v` to the score of an item with factors v.
    See Hu, Koren and Volinsky (2008), "Collaborative Filtering for Implicit Feedback Datasets".
    """
    weights, factors = equations.weights, equations.factors
    contributions = np.empty((weights.nnz, lists.shape[1]))
    # On matrices this small, the BLAS threads of NumPy and of SciPy mostly wait for each other, which is far slower.
    with _BLAS_LIMIT_LOCK, blocks.library_threads(1):
        for user, items in enumerate(np.maximum(lists, 0)):
            entries = slice(weights.indptr[user], weights.indptr[user + 1])
            history = factors[weights.indices[entries]].astype(float)
            listed = factors[items].T.astype(float)
            matrix = equations.gram + np.diag(equations.penalties[user]) + (history.T * weights.data[entries]) @ history
            try:
                solved = cho_solve(cho_factor(matrix, check_finite=False), listed, check_finite=False)
            except np.linalg.LinAlgError:  # with almost no regularisation, rounding can make the matrix singular
                solved = pinvh(matrix, lower=False) @ listed
            contributions[entries] = equations.right_sides[entries, None] * (history @ solved)
    return contributions


class _FactorCosines:
    """Finds the nearest rows of a factor matrix by cosine. A row of zeros has no neighbours and is never listed."""

    def __init__(self, factors: np.ndarray):
        norms = np.linalg.norm(factors, axis=1)
        self._units = factors / np.where(norms > 0, norms, np.nan)[:, None]
        self._top = FactorTop(self._units, limit=1)

    def top(self, request: Request) -> Lists:
        return self._top.top(self._units, request)
