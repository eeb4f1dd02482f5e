"""Another scorer's scores, brought up to date."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.scoring import dense
from fastcf.kernels.scoring.blend import Blend, BlendedTop, blend_block, blended_pairs
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.pairs import Pairs
from fastcf.kernels.sparse.csr import CSR, frozen
from fastcf.models.queries import NOTHING, Queries
from fastcf.models.reasons import Reasons
from fastcf.models.scorers.base import PairScorer, Scorer, for_each, listed_pairs
from fastcf.models.scorers.constant import Constant
from fastcf.models.sentences import MainReasons

_VISITOR_BOOST = 0.01  # someone who names a few favourites wants those answered, so the trend only fills in
_REPEAT = "bought before"


@dataclass(frozen=True, eq=False)
class WithTrend(PairScorer):
    """The blend of `kernels.scoring.blend`. `recency` and `bonuses` have the entries of the known users' likes."""

    inner: Scorer
    trend: Constant
    momentum: np.ndarray
    recency: CSR
    bonuses: CSR
    listable: np.ndarray
    settings_chosen: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def _order(self) -> np.ndarray:
        return frozen(np.argsort(-self.trend.scores, kind="stable"), np.uint32)

    @cached_property
    def _of_known(self) -> tuple[np.ndarray, np.ndarray]:
        return frozen(self.momentum, np.float32), frozen(self.trend.scores, np.float32)

    @cached_property
    def _of_visitors(self) -> tuple[np.ndarray, np.ndarray]:
        return frozen(np.ones(len(self.momentum)), np.float32), frozen(_VISITOR_BOOST * self.trend.scores, np.float32)

    @cached_property
    def _sparse_top(self) -> BlendedTop:
        return BlendedTop(len(self.momentum))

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

        return dense.top_of_blocks(add_blended, queries.request(n), costs.BLENDED_CELL * len(self.momentum))

    def _parts(self, queries: Queries, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair: what multiplies the inner score, the trend's boost, and the bonus for repeats."""
        dated, blend = self._dated(queries)
        rows, row_of = np.unique(queries.rows, return_inverse=True)
        unseen = dated._replace(rows=frozen(rows, np.uint32), allowed=self.listable, barred=queries.ratings.matrix)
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

    def fallback(self) -> Scorer:
        return self.trend

    def learned(self) -> Mapping[str, Any]:
        return self.inner.learned()

    def chosen(self) -> Mapping[str, Any]:
        return self.settings_chosen
