"""Matrix factorisation by alternating least squares."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_number
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.factor_model import FactorModel, basic_problem, encoding_of, scorer_of
from fastcf.models.factorization import Encoding, Problem
from fastcf.models.params import Ranges, Settings, argument, check_flag, check_iterations, check_penalty
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors
from fastcf.models.update import Change

_BIAS_PENALTY = 5.0
_DRAFT_FACTORS = 32
_USUAL = {"regularization": None, "penalty": "sqrt"}


@dataclass(eq=False, repr=False)
class ALS(FactorModel):
    """Learns factors for users and items, whose products are the scores.

    Parameters
    ----------
    factors : int, default 128; explicit, 32
        The factors of each user and item.
    iterations : int, default 5; explicit, 10
        Sweeps over the users and the items.
    regularization : float, optional
        The penalty on a row's factors. By default it comes from the data.
    alpha : float, default 2
        Implicit only: an entry r is trusted by 1 + alpha * r.
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to fit 1 where a user likes an item and 0 elsewhere, or to fit the observed ratings.
    binary : bool, default True; explicit, False
        Count every like as 1.
    log_counts : bool, default False
        Implicit only: an entry is ln(1 + its value), which suits play counts. It turns `binary` off.
    biases : bool, default False; explicit, True
        Explicit: standardise the ratings, and fit user and item biases. Implicit: an item bias for popularity.
    penalty : {"plain", "sqrt", "count"}, default "sqrt"; explicit without biases, "plain"
        A row's penalty is `regularization` times 1, the root of its count of ratings, or that count.
    cg_steps : int or None, default 3
        Steps of conjugate gradient in each sweep. None solves exactly, as do models of up to 16 factors.
    random_state : int or None, default 0
        The seed of the starting factors.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    defaults = {
        "implicit": _USUAL
        | {"factors": 128, "iterations": 5, "binary": True, "biases": False, "alpha": 2.0, "log_counts": False},
        "explicit": _USUAL | {"factors": 32, "iterations": 10, "binary": False, "biases": True},
    }

    # Declared again so that they may be given by position.
    iterations: int | None = argument(check_iterations)
    regularization: float | None = argument(check_penalty)
    alpha: float | None = argument(partial(check_number, most=1e9))

    _: KW_ONLY
    log_counts: bool | None = argument(check_flag)

    def _defaults(self) -> Mapping[str, Any]:
        is_plain = self.feedback == "explicit" and self.biases is not None and not self.biases
        defaults = {**super()._defaults(), "penalty": "plain" if is_plain else "sqrt"}
        return defaults | {"binary": False} if self.log_counts else defaults

    def _check_together(self, settings: Settings) -> None:
        super()._check_together(settings)
        if settings.log_counts and settings.binary:
            raise InputError("binary drops the counts that `log_counts` weights; give one of them")

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        ranges = dict(super().ranges(ratings, settings))
        if settings.alpha is not None:
            ranges["biases"] = [True]
            if ratings.has_values and self.binary is None:
                ranges["log_counts"] = [True]
        return ranges

    def draft(self, settings: Settings) -> Settings:
        return settings.replaced(factors=min(settings.factors, _DRAFT_FACTORS))

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        problem, before = self._problem(ratings, settings), cast(Factors, old)
        factors = before.user_factors, before.item_factors
        users, items = problem.solve_again(factors, change, settings.cg_steps, settings.random_state, settings.n_jobs)
        return scorer_of(problem, users, items, ratings)

    def _problem(self, ratings: Ratings, settings: Settings) -> Problem:
        encoding = self._encoding(ratings, settings)
        return self._problem_of(encoding.targets(ratings), encoding, settings)

    def _encoding(self, ratings: Ratings, settings: Settings) -> Encoding:
        return encoding_of(ratings, settings)._replace(log=bool(settings.log_counts))

    def _problem_of(self, targets: CSR, encoding: Encoding, settings: Settings) -> Problem:
        if settings.alpha is not None or not settings.biases:
            return basic_problem(targets, encoding, settings)
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        return basic_problem(
            targets,
            encoding,
            settings,
            user_biases=(_BIAS_PENALTY, HELD),
            item_biases=(HELD, _BIAS_PENALTY),
            user_tail=np.array([[0, 1]]),
            item_tail=np.array([[1, 0]]),
        )
