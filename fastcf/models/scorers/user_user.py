"""The scorer of user-based kNN for ranking. For predicted ratings, see `neighbor_mean.py`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.kernels.scoring.knn_pairs import mean_over_shared_columns
from fastcf.kernels.scoring.lists import SparseTop
from fastcf.kernels.scoring.pairs import sparse_dots
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.item_item import as_graph
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons
from fastcf.models.scorers.similarities import MetricSimilarities


@dataclass(frozen=True, eq=False)
class UserUser(PairScorer):
    """Scores an item by the sum of the similarities of the user's nearest neighbours who like the item.

    `neighbors` and `weights` hold each known user's nearest users, padded with -1, and their similarities.
    """

    neighbors: np.ndarray
    weights: np.ndarray
    similarities: MetricSimilarities
    lists_all = False

    @per_user
    def _neighbor_graph(self, queries: Queries) -> CSR:
        """Return the weights of the nearest known users, as a sparse row for each row of `queries.ratings`."""
        if queries.known:
            graph = as_graph(self.neighbors, self.weights, len(self.neighbors))
            if queries.recency is None:
                return graph
            # A neighbour counts more if the likes that it shares with the user are among the user's recent ones.
            return graph.with_data(graph.data * mean_over_shared_columns(queries.recency, graph, queries.n_jobs))
        comparison, users = self.similarities.comparison_for(queries)
        nearest = comparison.top(self.neighbors.shape[1], None, queries.n_jobs)
        graph = as_graph(nearest.indices, nearest.scores, len(self.neighbors))
        return graph if users is None else CSR.trusted(graph.indptr, users[graph.indices], graph.data, graph.shape)

    @cached_property
    def _top(self) -> SparseTop:
        return SparseTop(self.similarities.ratings.liked)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return sparse_dots(
            self._neighbor_graph(queries), queries.rows, self.similarities.ratings.liked, items, queries.n_jobs
        )

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(self._neighbor_graph(queries), queries.request(n))

    def as_sparse_product(self, queries: Queries) -> tuple[CSR, CSR]:
        return self._neighbor_graph(queries), self.similarities.ratings.liked

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        nearest = self._neighbor_graph(queries).row(queries.rows[0])
        item_users = self.similarities.ratings.liked.transpose(queries.n_jobs)
        return [_dot_product_reasons(self.similarities.ratings.users, nearest, item_users.row(item)) for item in items]

    def learned(self) -> Mapping[str, Any]:
        return {"neighbors": self.neighbors, "similarities": self.weights}


def _dot_product_reasons(ids: Ids, one: tuple[np.ndarray, np.ndarray], other: tuple[np.ndarray, np.ndarray]) -> Reasons:
    """Return the dot product of two sparse rows as `Reasons`, with one cause for each position that both rows have.

    Each row is given as (positions, values).
    """
    shared, in_one, in_other = np.intersect1d(one[0], other[0], return_indices=True)
    parts = one[1][in_one] * other[1][in_other]
    return Reasons(parts.sum(), [Causes(ids.noun, ids, shared, parts)])
