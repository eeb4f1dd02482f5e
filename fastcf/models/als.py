"""Matrix factorisation by alternating least squares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastcf.kernels.factors.als import HELD
from fastcf.models.factorization import Problem
from fastcf.models.factors import FactorModel

_BIAS_PENALTY = 5.0


@dataclass(eq=False, repr=False)
class ALS(FactorModel):
    """Implicit: fits every cell, trusting an entry r by 1 + alpha * r. Explicit: fits the observed ratings.

    A row's penalty is `regularization` times 1, the root of its count or its count, as `penalty`
    is "plain", "sqrt" or "count". `cg_steps=None` solves exactly. An argument left at None gets
    its tuned default; that of `regularization` comes from the data.
    """

    # Declared again so that they may be given by position.
    iterations: int | None = None
    regularization: float | None = None
    alpha: float | None = None

    def _resolved(self) -> Self:
        s = super()._resolved()
        s._fill(factors=128 if s.feedback == "implicit" else 32, iterations=10)
        s._fill(penalty="plain" if (s.feedback, s.biases) == ("explicit", False) else "sqrt")
        return s._checked()

    def _pose(self) -> Problem:
        targets = self._targets(self._known_evidence, self._standard)
        if self.settings.feedback == "implicit" or not self.settings.biases:
            return self._posed(targets)
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        return self._posed(
            targets,
            user_biases=(_BIAS_PENALTY, HELD),
            item_biases=(HELD, _BIAS_PENALTY),
            user_tail=np.array([[0, 1]]),
            item_tail=np.array([[1, 0]]),
        )
