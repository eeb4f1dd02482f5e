"""Another scorer's scores, brought up to date."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.pairs import Pairs
from fastcf.kernels.scoring.trend import Blend, BlendedTop, blend_block, blended_pairs
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.base import PairScorer, Scorer, for_each, listed_pairs
from fastcf.models.scorers.constant import Constant
from fastcf.models.scorers.queries import NOTHING, Queries, as_allowed
from fastcf.models.scorers.reasons import MainReasons, Reasons

# The weight of the heat where it only puts in order what the model has no score for. That is all it does for a
# visitor, who named a few favourites and wants those answered.
_FILL_WEIGHT = 0.015
_LEAST_HEAT = 0.05  # added to every item's, so that one that nobody wants now can still win on the model's score
_FALLBACK_WEIGHT = 1.5  # the score of the hottest item, for someone with no likes
_REPEAT = "bought before"


class Heat(NamedTuple):
    """How popular each item is now."""

    likes: np.ndarray  # each item's likes, where a like counts less as it ages
    momentum: np.ndarray  # how much more popular the item is now than over the whole log


@dataclass(frozen=True, eq=False)
class WithTrend(PairScorer):
    """The blend of `kernels.scoring.blend`. `recency` and `bonuses` have the entries of the known users' likes.

    A `strength` up to 1 is the power of the momentum, and whatever it has beyond 1 is the power of the heat. Both
    multiply the inner score, so lists stay personal. `boost` times the heat is added, which makes lists alike.
    """

    inner: Scorer
    strength: float
    boost: float
    heat: Heat
    recency: CSR
    bonuses: CSR

    @cached_property
    def _relative_heat(self) -> np.ndarray:
        return self.heat.likes / self.heat.likes.max()

    @cached_property
    def _listable(self) -> np.ndarray:
        return as_allowed(self.inner.can_list(self.heat.likes))

    @cached_property
    def trend(self) -> Constant:
        return Constant(_FALLBACK_WEIGHT * self._relative_heat, "trending")

    @cached_property
    def _order(self) -> np.ndarray:
        return frozen(np.argsort(-self.trend.scores, kind="stable"), np.uint32)

    @cached_property
    def _of_known(self) -> tuple[np.ndarray, np.ndarray]:
        gains = self.heat.momentum ** min(self.strength, 1)
        gains *= (self._relative_heat + _LEAST_HEAT) ** max(self.strength - 1, 0)
        boosts = max(self.boost, _FILL_WEIGHT) * self._relative_heat
        return frozen(gains, np.float32), frozen(boosts, np.float32)

    @cached_property
    def _of_visitors(self) -> tuple[np.ndarray, np.ndarray]:
        return frozen(np.ones(len(self.heat.momentum)), np.float32), frozen(
            _FILL_WEIGHT * self._relative_heat, np.float32
        )

    @cached_property
    def _sparse_top(self) -> BlendedTop:
        return BlendedTop(len(self.heat.momentum))

    def _dated(self, queries: Queries) -> tuple[Queries, Blend]:
        """What the inner scorer is asked, and how its answers are blended. Only known users' likes have dates."""
        seen = queries.ratings.matrix.arrays
        if not queries.known:
            return queries, Blend(*self._of_visitors, self._order, seen, NOTHING.arrays)
        return queries._replace(recency=self.recency), Blend(*self._of_known, self._order, seen, self.bonuses.arrays)

    def top(self, queries: Queries, n: int) -> Lists:
        queries, blend = self._dated(queries)
        if product := self.inner.as_sparse_product(queries):
            return self._sparse_top.top(*product, blend, queries.request(n))
        add_scores = self.inner.as_blocks(queries)

        def add_blended(rows: np.ndarray, block: np.ndarray) -> None:
            add_scores(rows, block)
            blend_block(block, rows, blend)

        return dense.top_of_blocks(add_blended, queries.request(n), costs.BLENDED_CELL * len(self.heat.momentum))

    def _parts(self, queries: Queries, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair: what multiplies the inner score, the trend's boost, and the bonus for repeats."""
        dated, blend = self._dated(queries)
        rows, row_of = np.unique(queries.rows, return_inverse=True)
        unseen = dated._replace(rows=frozen(rows, np.uint32), allowed=self._listable, barred=queries.ratings.matrix)
        best = self.inner.top(unseen, 1)[1][row_of, 0]
        factors = blend.gains[items] / np.where(best > 1e-30, best, np.inf)
        bonuses = np.zeros(len(items))
        if len(blend.bonuses.data):
            entries = self.bonuses.find(queries.rows, items)
            bonuses[entries >= 0] = self.bonuses.data[entries[entries >= 0]]
        return factors, blend.boosts[items], bonuses

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        (queries, blend), pairs = self._dated(queries), Pairs(queries.rows, items)
        if product := self.inner.as_sparse_product(queries):
            return self._sparse_top.score_pairs(*product, blend, pairs, queries.n_jobs)
        return blended_pairs(self.inner.as_blocks(queries), blend, pairs, queries.n_jobs)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        found = []
        own = self.inner.explain(self._dated(queries)[0], items)
        for reasons, factor, boost, bonus in zip(own, *self._parts(for_each(queries, items), items), strict=True):
            factor = float(factor) if reasons.score > 0 else 0.0
            causes = [each._replace(parts=factor * each.parts) for each in reasons.causes]
            others = {self.trend.reason: float(boost), _REPEAT: float(bonus)}
            found.append(
                reasons._replace(score=factor * reasons.score + sum(others.values()), causes=causes, others=others)
            )
        return found

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        own = self.inner.main_reasons(self._dated(queries)[0], lists)
        factors, boosts, bonuses = self._parts(*listed_pairs(queries, lists))
        factors = np.where(own.scores > 0, factors, 0.0)
        return own._replace(
            scores=factors * own.scores + (boosts + bonuses),
            parts=factors[:, None] * own.parts,
            others={self.trend.reason: boosts, _REPEAT: bonuses},
        )

    def similar_items(self, request: Request) -> Lists:
        return self.inner.similar_items(request)

    def history_lengths(self, queries: Queries) -> np.ndarray:
        return self.inner.history_lengths(self._dated(queries)[0])

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        return self.inner.can_list(like_counts)

    def fallback(self) -> Scorer:
        return self.trend

    def learned(self) -> Mapping[str, Any]:
        return self.inner.learned()

    def chosen(self) -> Mapping[str, Any]:
        return self.inner.chosen()
