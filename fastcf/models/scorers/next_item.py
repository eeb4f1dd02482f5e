"""Scores from what tends to follow the latest items of a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.timeline import Timeline
from fastcf.kernels.scoring.lists import Lists, Request, SparseTop
from fastcf.kernels.scoring.next_item import DenseReach, SparseReach, reach_of
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.queries import KEPT, Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons


class Recency(NamedTuple):
    """How a weight of 1 is shared among the latest `history` events."""

    history: int
    recent: int
    decay: float
    older_share: float

    def shares(self, timeline: Timeline, size: int) -> CSR:
        """Each user's latest events, newest first. A repeated item has an entry for each."""
        lengths = np.minimum(np.diff(timeline.indptr), self.history)
        indptr = offsets_of(lengths)
        ages = np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)
        items = timeline.items[np.repeat(timeline.indptr[1:] - 1, lengths) - ages]

        falling = self.decay ** np.arange(self.recent)
        older = lengths - self.recent
        # With no older events, the recent ones share all of the weight.
        recent_share = np.where(older > 0, 1 - self.older_share, 1)
        newest = recent_share / np.cumsum(falling)[np.clip(lengths, 1, self.recent) - 1]
        shares = np.repeat(self.older_share / np.maximum(older, 1), lengths)
        is_recent = ages < self.recent
        shares[is_recent] = np.repeat(newest, np.minimum(lengths, self.recent)) * falling[ages[is_recent]]
        return CSR.trusted(indptr, items, shares, (len(lengths), size))


@dataclass(frozen=True, eq=False)
class Followers(PairScorer):
    """Row b of `weights` leads to the items that follow b. An item that a history reaches also gets its offset."""

    items: Ids
    weights: CSR
    offsets: np.ndarray
    offset_reason: str
    recency: Recency
    settings: dict[str, Any]  # those that were chosen from the data
    lists_all = False

    @per_user
    def _shares(self, queries: Queries) -> CSR:
        return self.recency.shares(queries.ratings.timeline, len(self.items))

    def _reach(self, n_jobs: int) -> SparseReach | DenseReach:
        """Made on first use. It is no cached property, since it must keep to the caller's threads."""
        if (name := f"{KEPT}_reach") not in vars(self):
            vars(self)[name] = reach_of(self.weights, self.offsets, n_jobs)
        return vars(self)[name]

    @cached_property
    def _rows_top(self) -> SparseTop:
        return SparseTop(self.weights)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._reach(queries.n_jobs).top(self._shares(queries), queries.request(n))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        sums = self._reach(queries.n_jobs).sums(self._shares(queries), queries.rows, items, queries.n_jobs)
        return self._with_offsets(sums, items)

    def _with_offsets(self, sums: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.where(sums > 0, sums + self.offsets[items], 0)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        events, shares = self._shares(queries).row(queries.rows[0])
        sources, source_of = np.unique(events, return_inverse=True)
        into = self.weights.transpose(queries.n_jobs)
        entries = into.find(np.repeat(items, len(sources)), np.tile(sources, len(items)))
        weights = np.zeros(len(entries))
        weights[entries >= 0] = into.data[entries[entries >= 0]]
        parts = weights.reshape(len(items), len(sources)) * np.bincount(source_of, shares)
        scores = self._with_offsets(parts.sum(axis=1), items)
        return [
            Reasons(float(score), [Causes("item", self.items, sources, row)], self.offset_reason)
            for score, row in zip(scores, parts, strict=True)
        ]

    def similar_items(self, request: Request) -> Lists:
        return self._rows_top.top(identity(len(self.items)), request)

    def chosen(self) -> dict[str, Any]:
        return self.settings
