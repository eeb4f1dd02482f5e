"""Matrix factorisation by alternating least squares."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_number
from fastcf.kernels.factors.als import HELD
from fastcf.models.factor_model import FactorModel, base_objective, encoding_of, factor_scorer
from fastcf.models.factorization import Encoding, MatrixStats, Objective, Problem
from fastcf.models.params import Ranges, Settings, argument, check_flag, check_iterations, check_penalty
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors
from fastcf.models.update import Change

_BIAS_PENALTY = 5.0  # the L2 penalty on each user's and item's bias, with explicit feedback
_DRAFT_FACTORS = 32  # the most factors in the quick model that a trend's strength is chosen with
_SHARED_DEFAULTS = {"regularization": None, "penalty": "sqrt"}


@dataclass(eq=False, repr=False)
class ALS(FactorModel):
    """Learns factors for users and items by alternating least squares. Their dot products are the scores.

    For implicit feedback, see Hu, Koren and Volinsky (2008), "Collaborative Filtering for Implicit Feedback Datasets".
    For explicit feedback, see Zhou, Wilkinson, Schreiber and Pan (2008), "Large-Scale Parallel Collaborative Filtering
    for the Netflix Prize". The conjugate gradient solver is from Takács, Pilászy and Tikk (2011), "Applications of the
    Conjugate Gradient Method for Implicit Feedback Collaborative Filtering".

    Parameters
    ----------
    factors : int, default 128; explicit, 32
        The number of latent factors for each user and item.
    iterations : int, default 5; explicit, 10
        The number of sweeps. Each solves all users and then all items.
    regularization : float, optional
        The L2 penalty on each user's and item's factors. By default it is chosen from the density of the data.
    alpha : float, default 2
        Implicit only: an entry r has the confidence 1 + alpha * r.
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to fit 1 where a user likes an item and 0 elsewhere, or to fit the observed ratings.
    binary : bool, default True; explicit, False
        Count every like as 1.
    log_counts : bool, default False
        Implicit only: an entry is ln(1 + its value), which suits play counts. It turns `binary` off.
    biases : bool, default False; explicit, True
        Explicit: standardise the ratings, and fit user and item biases. Implicit: an item bias for popularity.
    penalty : {"plain", "sqrt", "count"}, default "sqrt"; explicit without biases, "plain"
        A user or item with n ratings is penalised by `regularization` times 1, sqrt(n) or n.
    cg_steps : int or None, default 3
        Steps of conjugate gradient in each sweep. None solves exactly, as do models of up to 16 factors.
    random_state : int or None, default 0
        The seed of the starting factors.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    defaults = {
        "implicit": _SHARED_DEFAULTS
        | {"factors": 128, "iterations": 5, "binary": True, "biases": False, "alpha": 2.0, "log_counts": False},
        "explicit": _SHARED_DEFAULTS | {"factors": 32, "iterations": 10, "binary": False, "biases": True},
    }

    # Declared again so that they may be given by position.
    iterations: int | None = argument(check_iterations)
    regularization: float | None = argument(check_penalty)
    alpha: float | None = argument(partial(check_number, most=1e9))

    _: KW_ONLY
    log_counts: bool | None = argument(check_flag)

    def _defaults(self) -> Mapping[str, Any]:
        explicit_without_biases = self.feedback == "explicit" and self.biases is not None and not self.biases
        defaults = {**super()._defaults(), "penalty": "plain" if explicit_without_biases else "sqrt"}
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
        users, items = problem.solve_changed(factors, change, settings.cg_steps, settings.random_state, settings.n_jobs)
        return factor_scorer(problem, users, items, ratings)

    def _problem(self, ratings: Ratings, settings: Settings) -> Problem:
        encoding = self.encoding_for(ratings, settings)
        targets = encoding.targets(ratings)
        return self.objective_for(targets, encoding, settings).with_targets(targets)

    def encoding_for(self, ratings: Ratings, settings: Settings) -> Encoding:
        """Return how `ratings` are turned into the values to fit, under the resolved `settings`."""
        return encoding_of(ratings, settings)._replace(log=bool(settings.log_counts))

    def objective_for(self, targets: MatrixStats, encoding: Encoding, settings: Settings) -> Objective:
        """Return the loss to minimise under the resolved `settings`.

        `targets` describes the matrix that `encoding` gave. Its entries are not read, so they may be on a cluster.
        """
        objective = base_objective(targets, encoding, settings)
        if settings.alpha is not None or not settings.biases:
            return objective
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        return replace(
            objective,
            user_biases=(_BIAS_PENALTY, HELD),
            item_biases=(HELD, _BIAS_PENALTY),
            user_tail=np.array([[0, 1]]),
            item_tail=np.array([[1, 0]]),
        )
