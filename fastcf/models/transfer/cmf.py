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
from fastcf.kernels.sparse.building import pack
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.factor_model import FactorModel, basic_problem, encoding_of
from fastcf.models.factorization import Problem
from fastcf.models.params import Settings, argument, check_penalty, refuse_unused
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors

_ITEM_PENALTY, _SHARED_PENALTY = 3.0, 5.0
_OFFSET_PENALTIES = (5.0, 20.0, 200.0)
_VALIDATION_SHARE, _TRIAL_SWEEPS = 0.2, 5
_WITHOUT_BIASES = {"factors": 4, "regularization": 1.0}


@dataclass(eq=False, repr=False)
class CMF(FactorModel):
    """Factorises a target and a source domain together, and offers the target's items.

    Parameters
    ----------
    factors : int, default 10; without biases, 4; implicit, 63
    regularization : float, default 12; without biases, 1; implicit, from the data
    source_weight : float, default 0.5
        The source's share of the error. The target has the rest.
    feedback : {"explicit", "implicit"}, default "explicit"
        Implicit is ALS over both domains' items, and the one to rank with.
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
        As in `ALS`, which explains the others too.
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
        is_plain = self.feedback == "explicit" and self.biases is not None and not self.biases
        return {**super()._defaults(), **(_WITHOUT_BIASES if is_plain else {})}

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
        joint = _side_by_side(encoding.targets(ratings), encoding_of(source, settings).targets(source))
        in_source = np.arange(joint.shape[1]) >= len(ratings.items)
        weights = np.where(in_source, settings.source_weight, 1 - settings.source_weight)
        if settings.alpha is not None or settings.biases:
            weights *= 2  # so that they average 1; plain CMF keeps the paper's
        if not _has_offsets(settings):
            return basic_problem(joint, encoding, settings, item_weights=weights)
        # Users end with (shared bias, target offset, source offset, 1); items with (1, is target, is source, bias).
        return basic_problem(
            joint,
            encoding,
            settings,
            item_weights=weights,
            user_biases=_user_penalties(settings.offset_regularization or 0.0),
            item_biases=(HELD, HELD, HELD, _ITEM_PENALTY),
            user_tail=np.array([[0, 0, 0, 1]]),
            item_tail=np.array([[1, 1, 0, 0], [1, 0, 1, 0]])[in_source.astype(int)],
        )


def _has_offsets(settings: Settings) -> bool:
    return settings.alpha is None and settings.biases


def _user_penalties(offset: float) -> tuple[float, ...]:
    return _SHARED_PENALTY, offset, offset, HELD


def _side_by_side(left: CSR, right: CSR) -> CSR:
    rows = np.append(left.entry_rows(), right.entry_rows())
    columns = np.append(left.indices, right.indices + left.shape[1])
    return pack(rows, columns, np.append(left.data, right.data), (left.shape[0], left.shape[1] + right.shape[1]))


def _best_offset_penalty(problem: Problem, target_items: int, settings: Settings) -> float:
    """An unrelated source does harm unless each domain's offsets are free to undo the shared bias."""
    joint, seed = problem.targets, settings.random_state
    draws = np.random.default_rng(seed).random(joint.nnz)
    held_out = (draws < _VALIDATION_SHARE) & (joint.indices < target_items)
    train, rows, columns = joint.select(~held_out), joint.entry_rows()[held_out], joint.indices[held_out]

    def error(penalty: float) -> float:
        trial = problem._replace(targets=train, user_biases=_user_penalties(penalty))
        users, items = trial.solve(_TRIAL_SWEEPS, None, seed, settings.n_jobs)
        predicted = pair_products(users, rows, items, columns, users[0], items[0])
        return np.square(predicted - joint.data[held_out]).sum()

    return min(_OFFSET_PENALTIES, key=error)
