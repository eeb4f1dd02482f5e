"""Scorers that rank the items in the same order for every user: popularity, and biases."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcf.kernels.scoring.lists import SharedTop
from fastcf.kernels.sparse.biases import Baseline, aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists
from fastcf.models.scorers.base import PairScorer, at_or, for_each
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Reasons


@dataclass(frozen=True, eq=False)
class Constant(PairScorer):
    """Gives each item a fixed score, whoever asks. `reason` is the word that explains it, such as "popularity"."""

    scores: np.ndarray
    reason: str

    @cached_property
    def _top(self) -> SharedTop:
        return SharedTop(self.scores)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.scores[items]

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(queries.request(n))

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        return [Reasons(float(score), rest=self.reason) for score in self.scores[items]]

    def fallback(self) -> Constant:
        return self


@dataclass(frozen=True, eq=False)
class Biases(PairScorer):
    """Predicts the mean rating, plus the user's bias and the item's bias.

    `options` holds the number of sweeps, the users' penalty and the items' penalty. If it is empty, defaults are used.
    """

    ratings: CSR
    options: tuple[float, ...] = ()

    @cached_property
    def _baseline(self) -> Baseline:
        """The mean and the biases. They are fitted on first use, since most models need them only as a fallback."""
        return fit_baseline(aggregator_of(self.ratings), False, *self.options)  # type: ignore[arg-type]

    @property
    def mean(self) -> float:
        return self._baseline.mean

    @cached_property
    def _top(self) -> SharedTop:
        return SharedTop(self._baseline.columns)

    @per_user
    def _user_biases(self, queries: Queries) -> np.ndarray:
        return self._baseline.rows(queries.ratings.matrix)

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.mean + self._user_biases(queries)[queries.rows] + at_or(self._baseline.columns, items, 0)

    def top(self, queries: Queries, n: int) -> Lists:
        indices, _ = self._top.top(queries.request(n))
        scores = self.mean + self._user_biases(queries)[queries.rows, None] + self._baseline.columns[indices]
        return indices, np.where(indices < 0, 0, scores).astype(np.float32)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        return [Reasons(score) for score in self.score_pairs(for_each(queries, items), items)]
