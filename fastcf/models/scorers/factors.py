"""Scores that are products of user and item factors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.kernels.factors.als import HELD, gram_matrix
from fastcf.kernels.factors.products import pair_products, transposed_panels, widened
from fastcf.kernels.scoring.dense import AddScores, set_products
from fastcf.kernels.scoring.factor_lists import FactorTop
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.shares import Systems, entry_shares
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_means
from fastcf.models.factorization import Problem
from fastcf.models.scorers.base import PairScorer, at_or, for_each, listed_pairs
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Causes, MainReasons, Reasons

_STEPS = 4


@dataclass(frozen=True, eq=False)
class Factors(PairScorer):
    """A score is the product of two rows of factors, whose last columns are the biases, scaled back to a rating.

    `columns` names the problem's columns, in order: first the "item"s that are scored, then any others.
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
    def _fixed(self) -> tuple[np.ndarray, np.ndarray]:
        """What folding a history in needs of the items: their factors, and those factors' Gram matrix."""
        fixed = widened(self.item_factors)
        return fixed, gram_matrix(fixed, self.problem.item_weights)

    @per_user
    def _targets(self, queries: Queries) -> CSR:
        if not queries.known:
            return self.problem.encoding.targets(queries.ratings)
        targets = self.problem.targets
        if (recency := queries.recency) is None:
            return targets
        # Trust moves from a user's old likes to their new ones, and its sum stays.
        trust = np.ones(targets.nnz)
        trust[targets.indices < recency.shape[1]] = recency.data / recency.spread(row_means(recency))
        return targets.with_data(targets.data * trust)

    @per_user
    def _factors(self, queries: Queries) -> np.ndarray:
        if queries.known and queries.recency is None:
            return self.user_factors
        problem, targets, (fixed, gram) = self.problem, self._targets(queries), self._fixed
        # Learned factors are a near start, from which a few steps do. A visitor's are solved outright.
        factors = widened(self.user_factors) if queries.known else problem.start(targets.shape[0], problem.user_tail)
        problem.user_sweep(targets, _STEPS if queries.known else None, queries.n_jobs)(fixed, factors, gram)
        return np.ascontiguousarray(factors[:, : problem.size])

    def as_blocks(self, queries: Queries) -> AddScores:
        factors = self._factors(queries)
        return lambda rows, block: set_products(factors.take(rows, axis=0), self._panels, block)

    def history_lengths(self, queries: Queries) -> np.ndarray:
        return self._targets(queries).row_counts

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        problem = self.problem
        # An unknown item is like one with no ratings: its factors are still those that it would start with.
        unknown = problem.start(1, problem.item_tail[:1])[0, : problem.size]
        products = pair_products(self._factors(queries), queries.rows, self.item_factors, items, unknown, unknown)
        return problem.encoding.decoded(products)

    def top(self, queries: Queries, n: int) -> Lists:
        indices, scores = self._top.top(self._factors(queries), queries.request(n))
        if self.problem.encoding.rescales:
            scores = np.where(indices < 0, 0, self.problem.encoding.decoded(scores))
        return indices, scores

    @property
    def _rest(self) -> str:
        return "baseline" if self.problem.user_biases else "rest"

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        histories, parts = self._parts(queries, items[None])
        scores = self.score_pairs(for_each(queries, items), items)
        return [
            Reasons(score, self._causes(histories.indices, own), self._rest)
            for score, own in zip(scores, parts.T, strict=True)
        ]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        scores = self.score_pairs(*listed_pairs(queries, lists))
        return MainReasons.of_parts(scores, lists, *self._parts(queries, lists), self.columns, self._rest)

    @cached_property
    def _is_free(self) -> np.ndarray:
        """Which of a user's factors are solved for, and not held."""
        return np.append(np.ones(self.problem.rank, bool), np.less(self.problem.user_biases, HELD))

    @cached_property
    def _free_factors(self) -> np.ndarray:
        return np.ascontiguousarray(self.item_factors[:, self._is_free])

    def _parts(self, queries: Queries, lists: np.ndarray) -> tuple[CSR, np.ndarray]:
        """The queries' histories, and what each entry adds to the scores of its query's row of `lists`."""
        problem, free = self.problem, self._is_free
        histories = self._targets(queries).take(queries.rows)
        columns, values = histories.indices, histories.data
        scale = np.ones(len(columns)) if problem.item_weights is None else problem.item_weights[columns]
        if problem.alpha is None:
            gram, weights, pulls = np.zeros(()), scale, scale * values
        else:
            gram = self._fixed[1][: problem.rank, : problem.rank]
            weights, pulls = scale * problem.alpha * values, scale * (1 + problem.alpha * values)
        for held in np.flatnonzero(~free):
            users = histories.spread(self._factors(queries)[queries.rows, held].astype(float))
            pulls = pulls - weights * users * self.item_factors[columns, held]
        penalties = np.empty((len(lists), problem.size))
        penalties[:, : problem.rank] = problem.penalties(histories.row_counts)[:, None]
        penalties[:, problem.rank :] = problem.user_biases
        pulls = problem.encoding.spread * pulls
        systems = Systems(histories.with_data(weights), pulls, self._free_factors, gram, penalties[:, free] + 1e-9)
        return histories, entry_shares(systems, lists, queries.n_jobs)

    def _causes(self, columns: np.ndarray, parts: np.ndarray) -> list[Causes]:
        causes, first = [], 0
        for kind, ids in self.columns.items():
            own = (columns >= first) & (columns < first + len(ids))
            causes.append(Causes(kind, ids, columns[own] - first, parts[own]))
            first += len(ids)
        return causes

    @cached_property
    def _item_cosines(self) -> "Cosines":
        return Cosines(self._scored_factors[:, : self.problem.rank])

    def similar_items(self, request: Request) -> Lists:
        return self._item_cosines.top(request)

    def similar_users(self, request: Request) -> Lists:
        return Cosines(self.user_factors[:, : self.problem.rank]).top(request)

    def learned(self) -> Mapping[str, Any]:
        return {"user_factors": self.user_factors, "item_factors": self.item_factors}

    def chosen(self) -> Mapping[str, Any]:
        return self.settings_chosen


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainFactors(Factors):
    """Explicit factors without biases. They would predict 0 for an id with no ratings, so means stand in."""

    ratings: CSR
    biases: Biases

    @per_user
    def _means(self, queries: Queries) -> np.ndarray:
        return row_means(queries.ratings.matrix)

    @per_user
    def _has_no_factors(self, queries: Queries) -> np.ndarray:
        return np.count_nonzero(self._factors(queries), axis=1) == 0

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        scores, rows = super().score_pairs(queries, items), queries.rows
        unrated = at_or(self.ratings.column_counts, items, 0) == 0
        scores[unrated] = self._means(queries)[rows[unrated]]
        blank = self._has_no_factors(queries)[rows] | (unrated & (queries.ratings.matrix.row_counts[rows] == 0))
        scores[blank] = self.biases.score_pairs(queries.take(blank), items[blank])
        return scores

    def top(self, queries: Queries, n: int) -> Lists:
        indices, scores = super().top(queries, n)
        if (blank := self._has_no_factors(queries)[queries.rows]).any():
            indices[blank], scores[blank] = self.biases.top(queries.take(blank), n)
        return indices, scores


class Cosines:
    """The nearest rows by the cosine of their factors. A row of zeros has no direction, and so no neighbours."""

    def __init__(self, factors: np.ndarray):
        norms = np.linalg.norm(factors, axis=1)
        self._units = factors / np.where(norms > 0, norms, np.nan)[:, None]
        self._top = FactorTop(self._units)

    def top(self, request: Request) -> Lists:
        indices, scores = self._top.top(self._units, request)
        return indices, np.clip(scores, -1, 1)
