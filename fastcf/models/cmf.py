"""Collective matrix factorisation: one set of user factors for two domains."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.factors.products import pair_products
from fastcf.kernels.sparse.csr import CSR, pack
from fastcf.models.base import likes
from fastcf.models.domains import matched
from fastcf.models.factorization import Problem
from fastcf.models.factors import FactorModel
from fastcf.models.reasons import Causes
from fastcf.ratings import Ratings

_ITEM_PENALTY, _SHARED_PENALTY = 3.0, 5.0
_OFFSET_PENALTIES = (5.0, 20.0, 200.0)
_VALIDATION, _TRIAL_SWEEPS = 0.2, 5


@dataclass(eq=False, repr=False)
class CMF(FactorModel):
    """Factorises a target and a source domain together, and offers the target's items.

    The source's errors weigh `source_weight` and the target's the rest. With `biases`, each user
    has a bias that both domains share and an offset in each; `offset_regularization`, chosen on a
    validation split if None, says how far the domains may differ. `feedback="implicit"` is implicit
    ALS over both domains' items, and the one to rank with.
    """

    transfers = True
    regularization: float | None = None
    source_weight: float = 0.5
    _: KW_ONLY
    feedback: str = "explicit"
    offset_regularization: float | None = None

    def fit(self, ratings: Any, source: Any = None) -> Self:
        """Learn from the target's `ratings` and the same users' ratings in `source`."""
        target, source = matched(ratings, source)
        below = source.dislikes.below
        return self._learn(target, source=source.matrix, source_items=source.items, source_dislike_below=below)

    def _resolved(self) -> Self:
        s = super()._resolved()
        if s.feedback == "implicit":
            s._fill(factors=63, iterations=10, penalty="sqrt", alpha=8.0, biases=True)
        else:
            factors, regularization = (10, 12.0) if s.biases in (None, True) else (4, 1.0)
            s._fill(factors=factors, iterations=15, regularization=regularization, penalty="plain")
        check_number("source_weight", s.source_weight, 0.001, 0.999)
        if s.offset_regularization is not None:
            check_number("offset_regularization", s.offset_regularization, most=1e12)
        return s._checked()

    def _pose(self) -> Problem:
        s, items = self.settings, len(self.items)
        own = self._targets(self._known_evidence, self._standard)
        other = self._targets(self._source_evidence(), self._scaling(self.source))
        joint = pack(
            np.append(own.entry_rows(), other.entry_rows()),
            np.append(own.indices, other.indices + items),
            np.append(own.data, other.data),
            (len(self.users), items + other.shape[1]),
        )
        in_source = np.arange(joint.shape[1]) >= items
        weights = np.where(in_source, s.source_weight, 1 - s.source_weight)
        if s.feedback == "implicit" or not s.biases:
            return self._posed(joint, item_weights=weights if s.feedback == "explicit" else 2 * weights)
        # Users end with (shared bias, target offset, source offset, 1); items with (1, is target, is source, bias).
        offset = s.offset_regularization or 0.0
        return self._posed(
            joint,
            item_weights=2 * weights,
            user_biases=(_SHARED_PENALTY, offset, offset, HELD),
            item_biases=(HELD, HELD, HELD, _ITEM_PENALTY),
            user_tail=np.array([[0, 0, 0, 1]]),
            item_tail=np.array([[1, 1, 0, 0], [1, 0, 1, 0]])[in_source.astype(int)],
        )

    def _fit(self, data: Ratings) -> None:
        s = self.settings
        if s.feedback == "explicit" and s.biases and s.offset_regularization is None:
            s.offset_regularization = self._best_offset_penalty()
        super()._fit(data)

    def _best_offset_penalty(self) -> float:
        """An unrelated source does harm unless each domain's offsets are free to undo the shared bias."""
        problem, seed = self._pose(), self.settings.random_state
        joint = problem.targets
        draws = np.random.default_rng(seed).random(joint.nnz)
        held_out = (draws < _VALIDATION) & (joint.indices < len(self.items))
        train, rows, columns = joint.select(~held_out), joint.entry_rows()[held_out], joint.indices[held_out]

        def error(penalty: float) -> float:
            trial = problem._replace(targets=train, user_biases=(_SHARED_PENALTY, penalty, penalty, HELD))
            users, items = trial.solve(_TRIAL_SWEEPS, None, seed, self.n_jobs)
            return np.square(
                pair_products(users, rows, items, columns, users[0], items[0]) - joint.data[held_out]
            ).sum()

        return min(_OFFSET_PENALTIES, key=error)

    def _history_lengths(self) -> np.ndarray:
        return self._known_evidence.row_counts + self._source_evidence().row_counts

    def _source_evidence(self) -> CSR:
        return self.source if self.settings.feedback == "explicit" else likes(self.source, self.source_dislike_below)

    def _learned(self) -> dict[str, Any]:
        source = {name: getattr(self, name) for name in ("source", "source_items", "source_dislike_below")}
        return source | super()._learned()

    def _restore(self, stored: Archive) -> None:
        self.source_items: Ids = stored.ids("source_items")
        self.source: CSR = stored.matrix("source", (len(self.users), len(self.source_items)))
        self.source_dislike_below: float = stored.threshold("source_dislike_below")
        super()._restore(stored)

    def _causes(self, columns: np.ndarray, parts: np.ndarray) -> list[Causes]:
        own = columns < len(self.items)
        other = Causes("source item", self.source_items, columns[~own] - len(self.items), parts[~own])
        return [*super()._causes(columns[own], parts[own]), other]
