"""What ALS and CMF share: their arguments, and the way from a factorisation problem to a scorer."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.base import Recommender
from fastcf.models.factorization import LARGEST_FACTOR, PENALTY_POWERS, Encoding, Problem
from fastcf.models.params import (
    Ranges,
    Settings,
    Span,
    argument,
    check_flag,
    check_iterations,
    check_penalty,
    check_seed,
)
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.factors import Factors, PlainFactors
from fastcf.models.serving.recommend import nearest

if TYPE_CHECKING:
    from fastcf.types import IdsLike

check_factors = partial(check_int, most=4096)
# The penalty on an implicit item's bias, for each user. Under a weak one the bias takes over, and lists get worse.
_POPULARITY_PENALTY = 3.0


def _check_steps(name: str, value: Any) -> None:
    if value is not None:
        check_iterations(name, value)


@dataclass(eq=False, repr=False)
class FactorModel(Recommender):
    factors: int | None = argument(check_factors)
    _: KW_ONLY
    iterations: int | None = argument(check_iterations)
    regularization: float | None = argument(check_penalty)
    alpha: float | None = argument(partial(check_number, most=1e9))
    binary: bool | None = argument(check_flag)
    biases: bool | None = argument(check_flag)
    penalty: str | None = argument(partial(check_choice, options=PENALTY_POWERS))
    cg_steps: int | None = argument(_check_steps, 3)
    random_state: int | None = argument(check_seed, 0)

    def _check_together(self, settings: Settings) -> None:
        if settings.binary and settings.alpha is None:
            raise InputError('binary drops the ratings that `feedback="explicit"` predicts')

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        regularization = Span.around(settings.regularization, 3)
        if settings.alpha is None:
            return {"factors": Span(4, 128), "regularization": regularization}
        return {"factors": Span(16, 256), "regularization": regularization, "alpha": Span(0.3, 40.0)}

    def _problem(self, ratings: Ratings, settings: Settings) -> Problem:
        """The factorisation to solve. Its first columns are the items of `ratings`."""
        raise NotImplementedError

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        problem = self._problem(ratings, settings)
        users, items = problem.solve(settings.iterations, settings.cg_steps, settings.random_state, settings.n_jobs)
        return scorer_of(problem, users, items, ratings)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        problem = self._problem(ratings, settings)
        users, items = (
            stored.array(name, np.float32, (count, problem.size), -LARGEST_FACTOR, LARGEST_FACTOR)
            for name, count in zip(("user_factors", "item_factors"), problem.targets.shape, strict=True)
        )
        return scorer_of(problem, users, items, ratings)

    @property
    def user_factors(self) -> np.ndarray:
        """A row for each user, with any biases last."""
        return cast(Factors, self.fitted.scorer).user_factors

    @property
    def item_factors(self) -> np.ndarray:
        """A row for each item, with any biases last."""
        return cast(Factors, self.fitted.scorer).item_factors

    def similar_users(self, users: IdsLike | None = None, k: int = 10) -> Ranking:
        """The `k` users whose factors are nearest by cosine to each of `users`, or to every user."""
        fitted = self.fitted
        return nearest(fitted.ratings.users, cast(Factors, fitted.scorer).similar_users, users, k, self.n_jobs)


def encoding_of(ratings: Ratings, settings: Settings) -> Encoding:
    """With explicit biases, ratings on any scale are made alike. Otherwise they stay as they are."""
    if settings.alpha is not None:
        return Encoding(binary=settings.binary, non_negative=True)
    return Encoding.standardising(ratings.matrix.data) if settings.biases else Encoding()


def basic_problem(targets: CSR, encoding: Encoding, settings: Settings, **more: Any) -> Problem:
    """The problem that the shared arguments describe. `more` adds weights, or explicit biases."""
    if settings.alpha is not None and settings.biases:
        # Under implicit feedback only items have a bias, which learns their popularity. Users end with a 1.
        more |= {"user_biases": (HELD,), "item_biases": (_POPULARITY_PENALTY * targets.shape[0],)}
        more |= {"user_tail": np.ones((1, 1)), "item_tail": np.zeros((1, 1))}
    power = PENALTY_POWERS[settings.penalty]
    problem = Problem(targets, settings.factors, settings.regularization, power, settings.alpha, encoding, **more)
    if settings.regularization is None:
        return problem._replace(regularization=problem.usual_regularization())
    return problem


def scorer_of(
    problem: Problem,
    users: np.ndarray,
    items: np.ndarray,
    ratings: Ratings,
) -> Scorer:
    columns = {"item": ratings.items} | {f"{name} item": source.items for name, source in ratings.sources.items()}
    parts = problem, users, items, columns, {"regularization": problem.regularization}
    if problem.alpha is None and not problem.user_biases:
        return PlainFactors(*parts, ratings=ratings.matrix, biases=Biases(ratings.matrix))
    return Factors(*parts)
