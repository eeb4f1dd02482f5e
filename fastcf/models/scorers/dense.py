"""Item-to-item weights that give every item a score: a full matrix, or any weights plus a low-rank term."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import pair_products, transposed_panels, widened
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.pairs import dense_dots
from fastcf.kernels.sparse.csr import CSR, frozen
from fastcf.models.queries import Queries
from fastcf.models.scorers.item_item import ItemItem


@dataclass(frozen=True, eq=False)
class DenseWeights(ItemItem):
    """`weights[i, j]` leads from item i to item j."""

    weights: np.ndarray

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.weights[np.ix_(sources, targets)]

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.add_dense_rows(histories, rows, self.weights, block)

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        block[:, : len(self.weights)] += self.weights[:, targets].T

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return dense_dots(queries.weights, queries.rows, self.weights, items, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top_of_blocks(queries, n, costs.DENSE_WEIGHT * len(self.weights) * _mean_length(queries))

    def similar_items(self, request: Request) -> Lists:
        return dense.top_of_blocks(self.add_weights_into, request, costs.DENSE_WEIGHT * len(self.weights))

    def learned(self) -> Mapping[str, Any]:
        return {"weights": self.weights}


@dataclass(frozen=True, eq=False)
class WithLowRank(ItemItem):
    """The weights of `base`, plus sources[i] . targets[j] from item i to item j."""

    base: ItemItem
    sources: np.ndarray
    targets: np.ndarray

    @cached_property
    def _target_panels(self) -> np.ndarray:
        return transposed_panels(self.targets)

    def _tastes(self, histories: CSR, rows: np.ndarray) -> np.ndarray:
        tastes = widened(np.zeros((len(rows), self.sources.shape[1]), np.float32))
        dense.add_dense_rows(histories, rows, self.sources, tastes)
        return tastes[:, : self.sources.shape[1]]

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.base.between(sources, targets) + self.sources[sources] @ self.targets[targets].T

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.set_products(self._tastes(histories, rows), self._target_panels, block)
        self.base.add_scores(histories, rows, block)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        rows, row_of = np.unique(queries.rows, return_inverse=True)
        tastes = self._tastes(queries.weights, frozen(rows, np.uint32))
        unused = np.zeros(tastes.shape[1])
        return self.base.score_pairs(queries, items) + pair_products(
            tastes, row_of, self.targets, items, unused, unused
        )

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top_of_blocks(queries, n, costs.FACTOR_PRODUCT * self.targets.size)

    def similar_items(self, request: Request) -> Lists:
        panels = transposed_panels(self.sources)

        def add_weights(targets: np.ndarray, block: np.ndarray) -> None:
            dense.set_products(self.targets[targets], panels, block)
            self.base.add_weights_into(targets, block)

        return dense.top_of_blocks(add_weights, request, costs.FACTOR_PRODUCT * self.targets.size)

    def learned(self) -> Mapping[str, Any]:
        return {**self.base.learned(), "source_factors": self.sources, "target_factors": self.targets}


def _mean_length(queries: Queries) -> float:
    return queries.weights.nnz / queries.weights.shape[0]
