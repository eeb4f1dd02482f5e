"""The base class of ALS and CMF, and the steps from a model's settings to an objective and a scorer."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD
from fastcf.models.base import Recommender
from fastcf.models.factorization import (
    LARGEST_FACTOR,
    PENALTY_POWERS,
    Encoding,
    MatrixStats,
    Objective,
    Problem,
    default_regularization,
)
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
from fastcf.types import IdsLike

check_factors = partial(check_int, most=4096)
# With implicit feedback, the penalty on an item's bias is this times the number of users. Under a weak penalty the
# bias takes over, and lists get worse.
_POPULARITY_PENALTY = 3.0


def _check_cg_steps(name: str, value: Any) -> None:
    if value is not None:
        check_iterations(name, value)


@dataclass(eq=False, repr=False, kw_only=True)
class HasFactors(Recommender):
    """A model whose scorer is `Factors`."""

    @property
    def user_factors(self) -> np.ndarray:
        """The fitted factors, with one row for each user. Any bias columns come last."""
        return cast(Factors, self.fitted.scorer).user_factors

    @property
    def item_factors(self) -> np.ndarray:
        """The fitted factors, with one row for each item. Any bias columns come last."""
        return cast(Factors, self.fitted.scorer).item_factors

    def similar_users(self, users: IdsLike | None = None, k: int = 10) -> Ranking:
        """Return the `k` nearest users to each of `users` (by default, all), by the cosine of their factors."""
        fitted = self.fitted
        return nearest(fitted.ratings.users, cast(Factors, fitted.scorer).similar_users, users, k, self.n_jobs)


@dataclass(eq=False, repr=False)
class FactorModel(HasFactors):
    """A model whose factors are fitted by alternating least squares. A subclass defines `_problem`."""

    factors: int | None = argument(check_factors)
    _: KW_ONLY
    iterations: int | None = argument(check_iterations)
    regularization: float | None = argument(check_penalty)
    alpha: float | None = argument(partial(check_number, most=1e9))
    binary: bool | None = argument(check_flag)
    biases: bool | None = argument(check_flag)
    penalty: str | None = argument(partial(check_choice, options=PENALTY_POWERS))
    cg_steps: int | None = argument(_check_cg_steps, 3)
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
        """Return the factorisation to solve. Its first columns are the items of `ratings`."""
        raise NotImplementedError

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        problem = self._problem(ratings, settings)
        users, items = problem.solve(settings.iterations, settings.cg_steps, settings.random_state, settings.n_jobs)
        return factor_scorer(problem, users, items, ratings)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        problem = self._problem(ratings, settings)
        users, items = (
            stored.array(name, np.float32, (count, problem.size), -LARGEST_FACTOR, LARGEST_FACTOR)
            for name, count in zip(("user_factors", "item_factors"), problem.targets.shape, strict=True)
        )
        return factor_scorer(problem, users, items, ratings)


def encoding_of(ratings: Ratings, settings: Settings) -> Encoding:
    """Choose how ratings are turned into the values that the factors are fitted to.

    Only explicit models with biases standardise the ratings.
    """
    if settings.alpha is not None:
        return Encoding(binary=settings.binary, non_negative=True)
    return Encoding.standardising(ratings.matrix.data) if settings.biases else Encoding()


def base_objective(targets: MatrixStats, encoding: Encoding, settings: Settings) -> Objective:
    """Build the loss to minimise from the settings that all factor models share.

    It includes the item biases of an implicit model. A subclass adds the biases for explicit ratings itself.
    """
    power, regularization = PENALTY_POWERS[settings.penalty], settings.regularization
    if regularization is None:
        regularization = default_regularization(targets, settings.alpha, power)
    objective = Objective(
        rank=settings.factors, regularization=regularization, power=power, alpha=settings.alpha, encoding=encoding
    )
    if settings.alpha is None or not settings.biases:
        return objective
    # With implicit feedback only items have a bias, which learns their popularity. Users end with a constant 1.
    return replace(
        objective,
        user_biases=(HELD,),
        item_biases=(_POPULARITY_PENALTY * targets.shape[0],),
        user_tail=np.ones((1, 1)),
        item_tail=np.zeros((1, 1)),
    )


def factor_scorer(problem: Problem, users: np.ndarray, items: np.ndarray, ratings: Ratings) -> Scorer:
    """Return the scorer for the solved `users` and `items` factors of `problem`."""
    columns = {"item": ratings.items} | {f"{name} item": source.items for name, source in ratings.sources.items()}
    parts = problem, users, items, columns, {"regularization": problem.regularization}
    if problem.alpha is None and not problem.user_biases:
        return PlainFactors(*parts, ratings=ratings.matrix, biases=Biases(ratings.matrix))
    return Factors(*parts)
