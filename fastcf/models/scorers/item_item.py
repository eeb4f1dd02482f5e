"""Scorers for item-to-item models, such as ItemKNN and EASE.

The model is a matrix of weights from source items to target items. An item's score is the sum of the weights into it
from the items in the user's history. The matrix may be sparse or dense, and may have a low-rank part.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.kernels import costs, top_k
from fastcf.kernels.factors.products import pair_products, transposed_panels, widened
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.lists import SparseTop
from fastcf.kernels.scoring.pairs import dense_dots, sparse_dots
from fastcf.kernels.sparse.building import added, identity
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.queries import Queries
from fastcf.models.scorers.reasons import Causes, MainReasons, Reasons

_LARGEST_DENSE_WEIGHTS = 200  # into each item, in a sparse stand-in for a dense matrix


def as_graph(neighbors: np.ndarray, weights: np.ndarray, size: int) -> CSR:
    """Turn neighbour lists, padded with -1, into a sparse matrix with `size` columns.

    The entries of a row keep the order of the list and are not sorted by column. The scoring kernels allow this.
    """
    listed = neighbors >= 0
    indptr = offsets_of(np.count_nonzero(listed, axis=1))
    return CSR.trusted(indptr, neighbors[listed], weights[listed], (len(neighbors), size))


@dataclass(frozen=True, eq=False)
class ItemItem(PairScorer):
    """The base class of item-to-item scorers. An item's similar items are those with the largest weights into it."""

    items: Ids

    def weights_between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the weights from `sources` to `targets`, with shape (sources, targets). `sources` must be sorted."""
        raise NotImplementedError

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        """Add the scores of all items for histories[rows] to `block`, which comes from `dense.new_block`."""
        raise NotImplementedError

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        """Add to block[i] the weights from every item into the item targets[i]."""
        raise NotImplementedError

    def largest_incoming(self) -> CSR:
        """Return a sparse matrix with a row for each item, of the largest weights into it. It has no low-rank part."""
        raise NotImplementedError

    def plus(self, incoming: CSR) -> ItemItem:
        """Return these weights plus those of `incoming`, a sparse matrix with a row for each target item."""
        raise NotImplementedError

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        sources, weights = queries.weights.row(queries.rows[0])
        contributions = weights * self.weights_between(sources, items).T
        return [Reasons(parts.sum(), [Causes("item", self.items, sources, parts)]) for parts in contributions]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        histories = queries.weights.take(queries.rows)
        parts, scores = np.empty((histories.nnz, lists.shape[1])), np.empty(lists.shape)
        for place, items in enumerate(np.maximum(lists, 0)):
            sources, weights = histories.row(place)
            own = parts[histories.indptr[place] : histories.indptr[place + 1]]
            scores[place] = np.multiply(weights[:, None], self.weights_between(sources, items), out=own).sum(axis=0)
        return MainReasons.of_parts(scores[lists >= 0], lists, histories, parts, {"item": self.items}, "baseline")

    def as_blocks(self, queries: Queries) -> dense.AddScores:
        return partial(self.add_scores, queries.weights)

    def _top_of_blocks(self, queries: Queries, n: int, cost_per_user: float) -> Lists:
        return dense.top_of_blocks(self.as_blocks(queries), queries.request(n), cost_per_user)


@dataclass(frozen=True, eq=False)
class _Sparse(ItemItem):
    """Item-to-item weights that a subclass gives as the sparse matrix `_graph`.

    If `incoming` is true, a row of that matrix has the weights into an item. Otherwise it has those from an item.
    """

    incoming: bool = field(kw_only=True)
    lists_all = False

    @property
    def _graph(self) -> CSR:
        raise NotImplementedError

    @cached_property
    def has_negative_scores(self) -> bool:
        return bool(self._graph.data.min(initial=0) < 0)

    @property
    def _incoming_weights(self) -> CSR:
        """Return the weights as a sparse matrix with a row for each target item."""
        return self._graph if self.incoming else self._graph.transpose()

    @property
    def outgoing(self) -> CSR:
        """Return the weights as a sparse matrix with a row for each source item."""
        return self._graph.transpose() if self.incoming else self._graph

    @cached_property
    def _top(self) -> SparseTop:
        return SparseTop(self.outgoing)

    def weights_between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        into, found = self._incoming_weights.take(targets), np.zeros((len(sources) + 1, len(targets)))
        places = np.searchsorted(sources, into.indices)
        is_source = np.append(sources, -1)[places] == into.indices
        found[places[is_source], into.entry_rows()[is_source]] = into.data[is_source]
        return found[:-1]

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.add_sparse_rows(histories, rows, self.outgoing, block)

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        into = self._incoming_weights.take(targets)
        block[into.entry_rows(), into.indices] += into.data

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return sparse_dots(queries.weights, queries.rows, self.outgoing, items, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(queries.weights, queries.request(n))

    def as_sparse_product(self, queries: Queries) -> tuple[CSR, CSR]:
        return queries.weights, self.outgoing

    def largest_incoming(self) -> CSR:
        return self._incoming_weights

    def plus(self, incoming: CSR) -> ItemItem:
        return _SummedWeights(self.items, added(self._incoming_weights, incoming), incoming=True)


@dataclass(frozen=True, eq=False)
class _SummedWeights(_Sparse):
    """Sparse weights that are a sum of others, and so have no fixed number for each item."""

    matrix: CSR

    @property
    def _graph(self) -> CSR:
        return self.matrix

    @cached_property
    def _largest(self) -> SparseTop:
        return SparseTop(self._incoming_weights)

    def similar_items(self, request: Request) -> Lists:
        return self._largest.top(identity(len(self.items)), request)


@dataclass(frozen=True, eq=False)
class SparseWeights(_Sparse):
    """Item-to-item weights stored as a list of neighbours for each item.

    If `incoming` is true, weights[i, j] leads from item neighbors[i, j] to item i. Otherwise it leads from item i to
    item neighbors[i, j].
    """

    neighbors: np.ndarray
    weights: np.ndarray

    @cached_property
    def _graph(self) -> CSR:
        return as_graph(self.neighbors, self.weights, len(self.items))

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
    """Item-to-item weights stored as a dense matrix, where weights[i, j] leads from item i to item j."""

    weights: np.ndarray

    def weights_between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.weights[np.ix_(sources, targets)]

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.add_dense_rows(histories, rows, self.weights, block)

    def add_weights_into(self, targets: np.ndarray, block: np.ndarray) -> None:
        block[:, : len(self.weights)] += self.weights[:, targets].T

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return dense_dots(queries.weights, queries.rows, self.weights, items, queries.n_jobs)

    def top(self, queries: Queries, n: int) -> Lists:
        mean_length = queries.weights.nnz / queries.weights.shape[0]
        return self._top_of_blocks(queries, n, costs.DENSE_WEIGHT * len(self.weights) * mean_length)

    def similar_items(self, request: Request) -> Lists:
        return dense.top_of_blocks(self.add_weights_into, request, costs.DENSE_WEIGHT * len(self.weights))

    def learned(self) -> Mapping[str, Any]:
        return {"weights": self.weights}

    def largest_incoming(self) -> CSR:
        sources = top_k(np.abs(self.weights.T), min(_LARGEST_DENSE_WEIGHTS, len(self.weights)))[0]
        return as_graph(sources, np.take_along_axis(self.weights.T, sources, axis=1), len(self.weights))

    def plus(self, incoming: CSR) -> ItemItem:
        weights = self.weights.copy()
        weights[incoming.indices, incoming.entry_rows()] += incoming.data
        return DenseWeights(self.items, weights)


@dataclass(frozen=True, eq=False)
class WithLowRank(ItemItem):
    """The weights of `base` plus a low-rank part, which adds `sources[i] @ targets[j]` from item i to item j."""

    base: ItemItem
    sources: np.ndarray
    targets: np.ndarray

    @cached_property
    def _target_panels(self) -> np.ndarray:
        return transposed_panels(self.targets)

    def _user_factors(self, histories: CSR, rows: np.ndarray) -> np.ndarray:
        """Return `histories[rows] @ sources`, which acts as the users' factors in the low-rank part."""
        user_factors = widened(np.zeros((len(rows), self.sources.shape[1]), np.float32))
        dense.add_dense_rows(histories, rows, self.sources, user_factors)
        return user_factors[:, : self.sources.shape[1]]

    def weights_between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.base.weights_between(sources, targets) + self.sources[sources] @ self.targets[targets].T

    def add_scores(self, histories: CSR, rows: np.ndarray, block: np.ndarray) -> None:
        dense.set_products(self._user_factors(histories, rows), self._target_panels, block)
        self.base.add_scores(histories, rows, block)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        rows, row_of = np.unique(queries.rows, return_inverse=True)
        user_factors = self._user_factors(queries.weights, frozen(rows, np.uint32))
        unknown = np.zeros(user_factors.shape[1])  # the factors of an unknown user or item
        low_rank_scores = pair_products(user_factors, row_of, self.targets, items, unknown, unknown)
        return self.base.score_pairs(queries, items) + low_rank_scores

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

    def largest_incoming(self) -> CSR:
        return self.base.largest_incoming()

    def plus(self, incoming: CSR) -> ItemItem:
        return replace(self, base=self.base.plus(incoming))
