"""Scores that are sums over a graph of neighbours: between items, or between users."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.kernels.scoring.lists import Lists, Request, SparseTop
from fastcf.kernels.scoring.pairs import sparse_dots
from fastcf.kernels.sparse.csr import CSR, identity
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.queries import Queries
from fastcf.models.reasons import Causes, Reasons
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.similarities import MetricSimilarities


def as_graph(neighbors: np.ndarray, weights: np.ndarray, size: int) -> CSR:
    """Padded lists as sparse rows. They stay in the lists' order, which the scoring kernels allow."""
    listed = neighbors >= 0
    indptr = offsets_of(np.count_nonzero(listed, axis=1))
    return CSR.trusted(indptr, neighbors[listed], weights[listed], (len(neighbors), size))


@dataclass(frozen=True, eq=False)
class ItemItem(PairScorer):
    """An item scores the sum of the weights that lead to it from the items of a history.

    Each row of `neighbors` and `weights` lists the items that lead to its own if `incoming`, and else those that
    it leads to.
    """

    items: Ids
    neighbors: np.ndarray
    weights: np.ndarray
    incoming: bool

    @cached_property
    def _graph(self) -> CSR:
        return as_graph(self.neighbors, self.weights, len(self.items))

    @property
    def _into(self) -> CSR:
        return self._graph if self.incoming else self._graph.transpose()

    @cached_property
    def _top(self) -> SparseTop:
        return SparseTop(self._graph.transpose() if self.incoming else self._graph)

    @cached_property
    def _nearest(self) -> SparseTop:
        return SparseTop(self._graph)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return sparse_dots(queries.ratings.liked, queries.rows, self._into, items, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(queries.ratings.liked, queries.request(n))

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        history = queries.ratings.liked.row(queries.rows[0])
        return [_shared_terms(self.items, history, self._into.row(item)) for item in items]

    def similar_items(self, request: Request) -> Lists:
        return self._nearest.top(identity(len(self.items)), request)

    def learned(self) -> Mapping[str, Any]:
        return {"neighbors": self.neighbors, "similarities": self.weights}


@dataclass(frozen=True, eq=False)
class UserUser(PairScorer):
    """An item scores the summed similarity of the nearest users who like it."""

    neighbors: np.ndarray
    weights: np.ndarray
    similarities: MetricSimilarities

    @cached_property
    def _known_graph(self) -> CSR:
        return as_graph(self.neighbors, self.weights, len(self.neighbors))

    def _graph(self, queries: Queries) -> CSR:
        if queries.known:
            return self._known_graph
        nearest = self.similarities.comparison(queries).top(self.neighbors.shape[1], None, queries.n_jobs)
        return as_graph(nearest.indices, nearest.scores, len(self.neighbors))

    @cached_property
    def _top(self) -> SparseTop:
        return SparseTop(self.similarities.ratings.liked)

    def _fans(self, queries: Queries) -> CSR:
        return self.similarities.ratings.liked.transpose(queries.n_jobs)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return sparse_dots(self._fans(queries), items, self._graph(queries), queries.rows, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(self._graph(queries), queries.request(n))

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        nearest, fans = self._graph(queries).row(queries.rows[0]), self._fans(queries)
        return [_shared_terms(self.similarities.ratings.users, nearest, fans.row(item)) for item in items]

    def learned(self) -> Mapping[str, Any]:
        return {"neighbors": self.neighbors, "similarities": self.weights}


def _shared_terms(ids: Ids, one: tuple[np.ndarray, np.ndarray], other: tuple[np.ndarray, np.ndarray]) -> Reasons:
    """The terms of the dot product of two sparse rows, each given as (positions, values)."""
    shared, in_one, in_other = np.intersect1d(one[0], other[0], return_indices=True)
    parts = one[1][in_one] * other[1][in_other]
    return Reasons(parts.sum(), [Causes(ids.noun, ids, shared, parts)])
