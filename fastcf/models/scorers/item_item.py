"""Scores that are sums of the weights that lead to an item from the items of a history."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.kernels import costs, top_k
from fastcf.kernels.factors.products import pair_products, transposed_panels, widened
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.lists import Lists, Request, SparseTop
from fastcf.kernels.scoring.pairs import dense_dots, sparse_dots
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.queries import Queries
from fastcf.models.scorers.reasons import Causes, MainReasons, Reasons


def as_graph(neighbors: np.ndarray, weights: np.ndarray, size: int) -> CSR:
    """Padded lists as sparse rows. They stay in the lists' order, which the scoring kernels allow."""
    listed = neighbors >= 0
    indptr = offsets_of(np.count_nonzero(listed, axis=1))
    return CSR.trusted(indptr, neighbors[listed], weights[listed], (len(neighbors), size))


@dataclass(frozen=True, eq=False)
class ItemItem(PairScorer):
    """What every form of the weights shares. An item's similar items are those with the most weight into it."""

    items: Ids

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The weights from each of the rising `sources` to each of `targets`."""
        raise NotImplementedError

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        """Add the scores of these rows to a `dense.new_block`."""
        raise NotImplementedError

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        """Add to each line of a block the weights from every item into one of `targets`."""
        raise NotImplementedError

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        sources, weights = queries.weights.row(queries.rows[0])
        shares = weights * self.between(sources, items).T
        return [Reasons(parts.sum(), [Causes("item", self.items, sources, parts)]) for parts in shares]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        histories = queries.weights.take(queries.rows)
        parts, scores = np.empty((histories.nnz, lists.shape[1])), np.empty(lists.shape)
        for place, items in enumerate(np.maximum(lists, 0)):
            sources, weights = histories.row(place)
            own = parts[histories.indptr[place] : histories.indptr[place + 1]]
            scores[place] = np.multiply(weights[:, None], self.between(sources, items), out=own).sum(axis=0)
        return MainReasons.of_parts(scores[lists >= 0], lists, histories, parts, {"item": self.items}, "baseline")

    def as_blocks(self, queries: Queries) -> dense.AddScores:
        return partial(self.add_scores, queries.weights)

    def _top_of_blocks(self, queries: Queries, n: int, cost_per_user: float) -> Lists:
        return dense.top_of_blocks(self.as_blocks(queries), queries.request(n), cost_per_user)


@dataclass(frozen=True, eq=False)
class SparseWeights(ItemItem):
    """Each item's row of `neighbors` and `weights` leads into it if `incoming`, and else out of it."""

    neighbors: np.ndarray
    weights: np.ndarray
    incoming: bool
    lists_all = False

    @cached_property
    def has_negative_scores(self) -> bool:
        return bool(self.weights.min(initial=0) < 0)

    @cached_property
    def _graph(self) -> CSR:
        return as_graph(self.neighbors, self.weights, len(self.items))

    @property
    def _into(self) -> CSR:
        return self._graph if self.incoming else self._graph.transpose()

    @property
    def outgoing(self) -> CSR:
        return self._graph.transpose() if self.incoming else self._graph

    @cached_property
    def _top(self) -> SparseTop:
        return SparseTop(self.outgoing)

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        into, found = self._into.take(targets), np.zeros((len(sources) + 1, len(targets)))
        places = np.searchsorted(sources, into.indices)
        is_source = np.append(sources, -1)[places] == into.indices
        found[places[is_source], into.entry_rows()[is_source]] = into.data[is_source]
        return found[:-1]

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.add_sparse_rows(histories, rows, self.outgoing, block)

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        into = self._into.take(targets)
        block[into.entry_rows(), into.indices] += into.data

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return sparse_dots(queries.weights, queries.rows, self.outgoing, items, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(queries.weights, queries.request(n))

    def as_sparse_product(self, queries: Queries) -> tuple[CSR, CSR]:
        return queries.weights, self.outgoing

    def similar_items(self, request: Request) -> Lists:
        neighbors = self.neighbors[request.rows]
        may_be_listed = (neighbors >= 0) & (request.allowed[neighbors] == 1)
        weights = np.where(may_be_listed, self.weights[request.rows], np.float32(np.nan))
        places, best = top_k(weights, request.n, n_jobs=request.n_jobs)
        return np.where(places < 0, places, np.take_along_axis(neighbors, places, axis=1)), best

    def learned(self) -> Mapping[str, Any]:
        return {"neighbors": self.neighbors, "similarities": self.weights}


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
