"""The models to beat: the most popular items, and a mean with biases."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastcf.errors import check_int, check_number
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.sparse.biases import ITEM_PENALTY, SWEEPS, USER_PENALTY
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.base import MOST_ITERATIONS, Biases, Recommender
from fastcf.models.reasons import Reasons


@dataclass(eq=False, repr=False)
class Popular(Recommender):
    """Ranks items by how many users have them."""

    feedbacks = ("implicit",)

    def _rank(self, history: CSR, request: Request) -> Lists:
        return self._popular.top(request)

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        return self._by_popularity(items)


@dataclass(eq=False, repr=False, kw_only=True)
class Bias(Recommender):
    """Predicts the mean rating, plus a bias for the user and one for the item."""

    feedbacks = ("explicit",)
    feedback: str = "explicit"
    iterations: int = SWEEPS
    user_regularization: float = USER_PENALTY
    item_regularization: float = ITEM_PENALTY

    def _resolved(self) -> Self:
        check_int("iterations", self.iterations, most=MOST_ITERATIONS)
        check_number("user_regularization", self.user_regularization, most=1e12)
        check_number("item_regularization", self.item_regularization, most=1e12)
        return super()._resolved()

    @cached_property
    def _biases(self) -> Biases:
        s = self.settings
        return Biases.of(self.ratings, s.iterations, s.user_regularization, s.item_regularization)

    def _predict(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._baseline(history, rows, items)

    def _rank(self, history: CSR, request: Request) -> Lists:
        return self._rank_by_baseline(history, request)

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        return [Reasons(score) for score in self._baseline(history, np.array(row), items)]
