"""The scorer of the next-item model, which recommends what tends to follow a user's latest items."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.timeline import Timeline
from fastcf.kernels.scoring.lists import SparseTop
from fastcf.kernels.scoring.next_item import DenseNextItems, SparseNextItems, next_items_of
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.models.scorers.base import PairScorer
from fastcf.models.scorers.queries import KEPT, Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons


class Recency(NamedTuple):
    """The rule that divides a total weight of 1 among a user's latest events."""

    history: int  # how many of the latest events count at all
    recent: int  # how many of those count as recent
    decay: float  # each recent event weighs this many times as much as the one after it
    older_share: float  # the total weight of the other events, which share it equally

    def shares(self, timeline: Timeline, size: int) -> CSR:
        """Return the weights of each user's latest events, as a sparse matrix of shape (users, size).

        Each row has the newest event first. An item that occurs several times has an entry for each event.
        """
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
    """Scores an item by how strongly it follows the latest items of a history.

    weights[a, b] says how strongly item b follows item a. An item that follows any item of the history also gets its
    entry of `offsets` added. All other items score 0.
    """

    items: Ids
    weights: CSR
    offsets: np.ndarray
    offset_reason: str  # what explanations call the offset
    recency: Recency
    settings: dict[str, Any]  # the settings that were chosen from the data
    lists_all = False

    @per_user
    def _event_weights(self, queries: Queries) -> CSR:
        return self.recency.shares(queries.ratings.timeline, len(self.items))

    def _next_items(self, n_jobs: int) -> SparseNextItems | DenseNextItems:
        """Return the object that computes scores from the weights, and build it on the first call.

        This is not a cached property because building it must respect the caller's `n_jobs`.
        """
        if (name := f"{KEPT}_next_items") not in vars(self):
            vars(self)[name] = next_items_of(self.weights, self.offsets, n_jobs)
        return vars(self)[name]

    @cached_property
    def _top_followers(self) -> SparseTop:
        return SparseTop(self.weights)

    def top(self, queries: Queries, n: int) -> Lists:
        return self._next_items(queries.n_jobs).top(self._event_weights(queries), queries.request(n))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        sums = self._next_items(queries.n_jobs).sums(self._event_weights(queries), queries.rows, items, queries.n_jobs)
        return self._with_offsets(sums, items)

    def _with_offsets(self, sums: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.where(sums > 0, sums + self.offsets[items], 0)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        events, shares = self._event_weights(queries).row(queries.rows[0])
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
        """Return the items that most strongly follow each requested item."""
        return self._top_followers.top(identity(len(self.items)), request)

    def chosen(self) -> dict[str, Any]:
        return self.settings
