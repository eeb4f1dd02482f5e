"""The scorer of EASE with an item table: the weights that it learned from likes, plus those from the features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.models.scorers.item_item import ItemItem, as_graph
from fastcf.models.scorers.queries import Queries


@dataclass(frozen=True, eq=False)
class WithFeatures(ItemItem):
    """The weights of `base`, plus weights[j, i] from the item sources[j, i] to the item j.

    It can list an item that has no likes. `resembles` has, for each item, the most similar one that has likes, or -1.
    """

    base: ItemItem
    sources: np.ndarray
    weights: np.ndarray
    resembles: np.ndarray

    @cached_property
    def _sum(self) -> ItemItem:
        """The two sets of weights as one. It is made on first use, since fitting and saving do not need it."""
        incoming = as_graph(self.sources, self.weights, len(self.items))
        # No weight leads from a new item, so someone who liked only that would get nothing. It takes those into it.
        is_dead_end = incoming.column_counts == 0
        return self.base.plus(incoming.select(incoming.spread(is_dead_end)).transpose()).plus(incoming)

    @property
    def lists_all(self) -> bool:  # type: ignore[override]
        return self.base.lists_all

    @property
    def has_negative_scores(self) -> bool:
        return self.base.has_negative_scores

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        return (like_counts > 0) | (self.sources[:, 0] >= 0)

    def look_alikes(self) -> np.ndarray:
        return self.resembles

    def weights_between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._sum.weights_between(sources, targets)

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        self._sum.add_scores(histories, rows, block)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self._sum.score_pairs(queries, items)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._sum.top(queries, n)

    def as_sparse_product(self, queries: Queries) -> tuple[CSR, CSR] | None:
        return self._sum.as_sparse_product(queries)

    def similar_items(self, request: Request) -> Lists:
        return self._sum.similar_items(request)

    def learned(self) -> Mapping[str, Any]:
        own = {"feature_sources": self.sources, "feature_weights": self.weights, "resembles": self.resembles}
        return {**self.base.learned(), **own}
