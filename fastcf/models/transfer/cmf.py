"""Collective matrix factorisation: one set of user factors for two domains."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_number
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.factors.products import pair_products
from fastcf.kernels.sparse.csr import CSR, pack
from fastcf.models.factor_model import FactorModel, base_objective, encoding_of
from fastcf.models.factorization import Problem
from fastcf.models.params import Settings, argument, check_penalty, refuse_unused
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors

_ITEM_BIAS_PENALTY = 3.0
_SHARED_BIAS_PENALTY = 5.0  # on the bias that a user has in both domains
_OFFSET_PENALTIES = (5.0, 20.0, 200.0)  # the candidates for `offset_regularization`
_VALIDATION_SHARE = 0.2  # of the target's ratings, held out to choose among those candidates
_TRIAL_SWEEPS = 5  # for fitting each candidate
_DEFAULTS_WITHOUT_BIASES = {"factors": 4, "regularization": 1.0}


@dataclass(eq=False, repr=False)
class CMF(FactorModel):
    """Factorises a target and a source domain with shared user factors, and recommends the target's items.

    See Singh and Gordon (2008), "Relational Learning via Collective Matrix Factorization".

    Parameters
    ----------
    factors : int, default 10; without biases, 4; implicit, 63
        The number of latent factors for each user and item.
    regularization : float, default 12; without biases, 1; implicit, from the data
        The L2 penalty on the factors.
    source_weight : float, default 0.5
        The weight of the source domain's errors in the loss. The target's errors have 1 minus this weight.
    feedback : {"explicit", "implicit"}, default "explicit"
        Use "implicit" for ranking. It runs implicit ALS over the items of both domains.
    biases : bool, default True
        Explicit: each user has a bias that the domains share, and an offset in each.
    offset_regularization : float, optional
        Explicit with biases: the penalty on those offsets. By default it is chosen on a validation split.
    iterations : int, default 15; implicit, 10
    alpha : float, default 8
        Implicit only.
    penalty : {"plain", "sqrt", "count"}, default "plain"; implicit, "sqrt"
    binary : bool, default False; implicit, True
    cg_steps : int or None, default 3
    random_state : int or None, default 0
    n_jobs : int, default -1
        See `ALS` for the arguments from `iterations` to `n_jobs`.
    """

    source_names = ("source",)
    defaults = {
        "implicit": {
            "factors": 63,
            "iterations": 10,
            "regularization": None,
            "penalty": "sqrt",
            "binary": True,
            "biases": True,
            "alpha": 8.0,
        },
        "explicit": {
            "factors": 10,
            "iterations": 15,
            "regularization": 12.0,
            "penalty": "plain",
            "binary": False,
            "biases": True,
            "offset_regularization": None,
        },
    }

    regularization: float | None = argument(check_penalty)
    source_weight: float = argument(partial(check_number, least=0.001, most=0.999), 0.5)
    _: KW_ONLY
    feedback: str = "explicit"
    offset_regularization: float | None = argument(check_penalty)

    def _defaults(self) -> Mapping[str, Any]:
        explicit_without_biases = self.feedback == "explicit" and self.biases is not None and not self.biases
        return {**super()._defaults(), **(_DEFAULTS_WITHOUT_BIASES if explicit_without_biases else {})}

    def _check_together(self, settings: Settings) -> None:
        super()._check_together(settings)
        if not settings.biases:
            refuse_unused("offset_regularization", settings.offset_regularization, "without biases")

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        if not _has_offsets(settings) or settings.offset_regularization is not None:
            return super().build(ratings, settings)
        problem = self._problem(ratings, settings)
        chosen = {"offset_regularization": _best_offset_penalty(problem, len(ratings.items), settings)}
        scorer = cast(Factors, super().build(ratings, settings.replaced(**chosen)))
        return replace(scorer, settings_chosen={**scorer.settings_chosen, **chosen})

    def _problem(self, ratings: Ratings, settings: Settings) -> Problem:
        encoding, source = encoding_of(ratings, settings), ratings.sources["source"]
        joint = _hstack(encoding.targets(ratings), encoding_of(source, settings).targets(source))
        in_source = np.arange(joint.shape[1]) >= len(ratings.items)
        weights = np.where(in_source, settings.source_weight, 1 - settings.source_weight)
        if settings.alpha is not None or settings.biases:
            weights *= 2  # the two weights then average 1; without biases they add up to 1, as in the paper
        problem = replace(base_objective(joint, encoding, settings), item_weights=weights).with_targets(joint)
        if not _has_offsets(settings):
            return problem
        # Users end with (shared bias, target offset, source offset, 1); items with (1, is target, is source, bias).
        return replace(
            problem,
            user_biases=_user_bias_penalties(settings.offset_regularization or 0.0),
            item_biases=(HELD, HELD, HELD, _ITEM_BIAS_PENALTY),
            user_tail=np.array([[0, 0, 0, 1]]),
            item_tail=np.array([[1, 1, 0, 0], [1, 0, 1, 0]])[in_source.astype(int)],
        )


def _has_offsets(settings: Settings) -> bool:
    """Return whether each user has a bias offset in each domain. Only explicit models with biases do."""
    return settings.alpha is None and settings.biases


def _user_bias_penalties(offset: float) -> tuple[float, ...]:
    """Return the penalties on a user's bias columns: shared bias, target offset, source offset, and constant 1."""
    return _SHARED_BIAS_PENALTY, offset, offset, HELD


def _hstack(left: CSR, right: CSR) -> CSR:
    """Return the matrix that has the columns of `left`, followed by the columns of `right`."""
    rows = np.append(left.entry_rows(), right.entry_rows())
    columns = np.append(left.indices, right.indices + left.shape[1])
    return pack(rows, columns, np.append(left.data, right.data), (left.shape[0], left.shape[1] + right.shape[1]))


def _best_offset_penalty(problem: Problem, target_items: int, settings: Settings) -> float:
    """Choose the penalty on each user's per-domain bias offsets, by the error on held-out target-domain ratings.

    An unrelated source domain does harm unless the offsets are free enough to undo the bias that the domains share.
    """
    joint, seed = problem.targets, settings.random_state
    draws = np.random.default_rng(seed).random(joint.nnz)
    held_out = (draws < _VALIDATION_SHARE) & (joint.indices < target_items)
    train, rows, columns = joint.select(~held_out), joint.entry_rows()[held_out], joint.indices[held_out]

    def error(penalty: float) -> float:
        trial = replace(problem, targets=train, user_biases=_user_bias_penalties(penalty))
        users, items = trial.solve(_TRIAL_SWEEPS, None, seed, settings.n_jobs)
        predicted = pair_products(users, rows, items, columns, users[0], items[0])
        return np.square(predicted - joint.data[held_out]).sum()

    return min(_OFFSET_PENALTIES, key=error)
