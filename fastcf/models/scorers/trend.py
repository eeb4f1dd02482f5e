"""The scorer of `Trending`, which adjusts another scorer's scores to favour items that are popular now."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.pairs import Pairs
from fastcf.kernels.scoring.trend import MIN_BEST_SCORE, Blend, BlendedTop, blend_block, blended_pairs
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.models.scorers.base import PairScorer, Scorer, for_each, listed_pairs
from fastcf.models.scorers.constant import Constant
from fastcf.models.scorers.queries import NOTHING, Queries, as_allowed
from fastcf.models.scorers.reasons import MainReasons, Reasons

# The smallest boost. It is just enough to order the items that the model gives no score. Visitors get only this
# boost and no gain, because they named a few favourites and expect items like those.
_FILL_WEIGHT = 0.015
_LEAST_HEAT = 0.05  # added to each item's relative heat, so that an unpopular item can still win on the model's score
_FALLBACK_WEIGHT = 1.5  # the score of the most popular item, for a user with no likes
_REPEAT_REASON = "bought before"


class Heat(NamedTuple):
    """How popular each item is now."""

    likes: np.ndarray  # each item's likes, where a like counts less as it ages
    momentum: np.ndarray  # how much more popular the item is now than over the whole log


class TrendCounts(Protocol):
    """All that is counted from the times of the events."""

    @property
    def heat(self) -> Heat: ...

    @property
    def recency(self) -> CSR:
        """A weight for each like of the known users."""

    @property
    def bonuses(self) -> CSR:
        """The known users' bonuses for buying an item again."""


@dataclass(frozen=True, eq=False)
class WithTrend(PairScorer):
    """Blends the scores of `inner` with each item's current popularity. `kernels/scoring/trend.py` has the formula.

    An item's gain is about `momentum ** min(strength, 1) * heat ** max(strength - 1, 0)`, where heat is its recent
    likes relative to the most popular item's. The gain multiplies the inner score, so lists stay personal. `boost *
    heat` is added to the score, which makes the lists of different users more alike.
    """

    inner: Scorer
    strength: float
    boost: float
    counts: TrendCounts

    @cached_property
    def _relative_heat(self) -> np.ndarray:
        return self.counts.heat.likes / self.counts.heat.likes.max()

    @cached_property
    def _listable(self) -> np.ndarray:
        return as_allowed(self.inner.can_list(self.counts.heat.likes))

    @cached_property
    def trend(self) -> Constant:
        """Return the scorer that ranks by current popularity alone, for users with no likes."""
        return Constant(_FALLBACK_WEIGHT * self._relative_heat, "trending")

    @cached_property
    def _items_by_heat(self) -> np.ndarray:
        return frozen(np.argsort(-self.trend.scores, kind="stable"), np.uint32)

    @cached_property
    def _known_user_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each item's score multiplier (gain) and added popularity score (boost), for the model's own users."""
        gains = self.counts.heat.momentum ** min(self.strength, 1)
        gains *= (self._relative_heat + _LEAST_HEAT) ** max(self.strength - 1, 0)
        boosts = max(self.boost, _FILL_WEIGHT) * self._relative_heat
        return frozen(gains, np.float32), frozen(boosts, np.float32)

    @cached_property
    def _visitor_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each item's score multiplier and added popularity score for new users: 1, and a very small amount."""
        gains = np.ones(len(self.counts.heat.momentum))
        boosts = _FILL_WEIGHT * self._relative_heat
        return frozen(gains, np.float32), frozen(boosts, np.float32)

    @cached_property
    def _sparse_top(self) -> BlendedTop:
        return BlendedTop(len(self.counts.heat.momentum))

    def _queries_and_blend(self, queries: Queries) -> tuple[Queries, Blend]:
        """Prepare the input of the wrapped scorer, and the numbers that adjust its scores for current popularity.

        Known users get more weight on their recent likes, and bonuses for buying an item again. New users get neither,
        because their likes have no dates.
        """
        seen = queries.ratings.matrix.arrays
        if not queries.known:
            return queries, Blend(*self._visitor_terms, self._items_by_heat, seen, NOTHING.arrays)
        return queries._replace(recency=self.counts.recency), Blend(
            *self._known_user_terms, self._items_by_heat, seen, self.counts.bonuses.arrays
        )

    def top(self, queries: Queries, n: int) -> Lists:
        queries, blend = self._queries_and_blend(queries)
        if product := self.inner.as_sparse_product(queries):
            return self._sparse_top.top(*product, blend, queries.request(n))
        add_scores = self.inner.as_blocks(queries)

        def add_blended(rows: np.ndarray, block: np.ndarray) -> None:
            add_scores(rows, block)
            blend_block(block, rows, blend)

        return dense.top_of_blocks(add_blended, queries.request(n), costs.SCALAR_STEP * len(self.counts.heat.momentum))

    def _blend_terms(self, queries: Queries, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute how the trend changes each (user, item) pair's score, as three arrays with a value for each pair.

        They are the multiplier of the wrapped scorer's score, the amount added for current popularity, and the amount
        added for buying the item again.
        """
        inner_queries, blend = self._queries_and_blend(queries)
        rows, row_of = np.unique(queries.rows, return_inverse=True)
        unseen = inner_queries._replace(
            rows=frozen(rows, np.uint32), allowed=self._listable, barred=queries.ratings.matrix
        )
        best = self.inner.top(unseen, 1)[1][row_of, 0]
        multipliers = blend.gains[items] / np.where(best > MIN_BEST_SCORE, best, np.inf)
        bonuses = np.zeros(len(items))
        if len(blend.bonuses.data):
            entries = self.counts.bonuses.find(queries.rows, items)
            bonuses[entries >= 0] = self.counts.bonuses.data[entries[entries >= 0]]
        return multipliers, blend.boosts[items], bonuses

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        queries, blend = self._queries_and_blend(queries)
        pairs = Pairs(queries.rows, items)
        if product := self.inner.as_sparse_product(queries):
            return self._sparse_top.score_pairs(*product, blend, pairs, queries.n_jobs)
        return blended_pairs(self.inner.as_blocks(queries), blend, pairs, queries.n_jobs)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        found = []
        inner_reasons = self.inner.explain(self._queries_and_blend(queries)[0], items)
        for reasons, multiplier, boost, bonus in zip(
            inner_reasons, *self._blend_terms(for_each(queries, items), items), strict=True
        ):
            multiplier = float(multiplier) if reasons.score > 0 else 0.0
            causes = [each._replace(parts=multiplier * each.parts) for each in reasons.causes]
            others = {self.trend.reason: float(boost), _REPEAT_REASON: float(bonus)}
            found.append(
                reasons._replace(score=multiplier * reasons.score + sum(others.values()), causes=causes, others=others)
            )
        return found

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        inner_reasons = self.inner.main_reasons(self._queries_and_blend(queries)[0], lists)
        multipliers, boosts, bonuses = self._blend_terms(*listed_pairs(queries, lists))
        multipliers = np.where(inner_reasons.scores > 0, multipliers, 0.0)
        return inner_reasons._replace(
            scores=multipliers * inner_reasons.scores + (boosts + bonuses),
            parts=multipliers[:, None] * inner_reasons.parts,
            others={self.trend.reason: boosts, _REPEAT_REASON: bonuses},
        )

    def similar_items(self, request: Request) -> Lists:
        return self.inner.similar_items(request)

    def history_lengths(self, queries: Queries) -> np.ndarray:
        return self.inner.history_lengths(self._queries_and_blend(queries)[0])

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        return self.inner.can_list(like_counts)

    def look_alikes(self) -> np.ndarray | None:
        return self.inner.look_alikes()

    def between_users(self) -> Scorer:
        # A blended score is relative to the user's best. All who have the item first would tie, however weak that is.
        return self.inner

    def fallback(self) -> Scorer:
        return self.trend

    def learned(self) -> Mapping[str, Any]:
        return self.inner.learned()

    def chosen(self) -> Mapping[str, Any]:
        return self.inner.chosen()
