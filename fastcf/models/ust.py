"""User-similarity transfer, after Ke Liangwen and Wang Jing. Their formulas are reconstructed from their prose."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fastcf.errors import check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.products import product, transposed_panels
from fastcf.kernels.scoring.prediction import Stream
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.job import Consumer
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.averaging import Averaging
from fastcf.models.base import Biases
from fastcf.models.domains import matched
from fastcf.models.factorization import Problem
from fastcf.models.factors import MOST_FACTORS
from fastcf.ratings import Ratings

_SWEEPS = 15
_BIAS_PENALTIES = 5.0, 3.0  # for users and items; the usual ones are too strong for so few ratings


@dataclass(eq=False, repr=False)
class UST(Averaging):
    """A predicting UserKNN whose similarity is alpha * the source's Pearson + (1 - alpha) * the target's.

    With `impute`, the source's Pearson is between rows filled in by a factorisation. Left at None,
    `alpha` measures how far the two domains' user factors differ; `alpha_` is the value used.
    The paper predicts with `center="mean", damping=0`, which loses to biases alone.
    """

    feedbacks = ("explicit",)
    transfers = True
    feedback: str = field(default="explicit", kw_only=True)
    factors: int = 4
    regularization: float = 1.0
    alpha: float | None = None
    impute: bool = True
    random_state: int = field(default=0, kw_only=True)

    def fit(self, ratings: Any, source: Any = None) -> Self:
        """Learn from the target's `ratings` and the same users' ratings in `source`."""
        target, source = matched(ratings, source)
        return self._learn(target, source=source.matrix)

    @property
    def alpha_(self) -> float:
        return self.settings.alpha or 0.0

    def _resolved(self) -> Self:
        s = super()._resolved()
        s._fill(k=50, center="baseline", damping=30.0 if s.center in (None, "baseline") else 0.0)
        s._check_averaging()
        check_int("factors", s.factors, most=MOST_FACTORS)
        check_int("random_state", s.random_state, 0)
        check_number("regularization", s.regularization, most=1e12)
        if s.alpha is not None:
            check_number("alpha", s.alpha, most=1)
        check_choice("impute", s.impute, (False, True))
        return s

    def _factorised(self, ratings: CSR) -> list[np.ndarray]:
        s = self.settings
        solved = Problem(ratings, s.factors, s.regularization).solve(_SWEEPS, None, s.random_state, self.n_jobs)
        return [factors.astype(float) for factors in solved]

    def _fit(self, data: Ratings) -> None:
        users, items = self._factorised(self.source)
        if self.settings.alpha is None:
            shared = (self.ratings.row_counts > 0) & (self.source.row_counts > 0)
            own, other = (np.linalg.qr(side[shared]).Q for side in (self._factorised(self.ratings)[0], users))
            cosine = np.linalg.svd(own.T @ other, compute_uv=False).min()
            self.settings.alpha = float(np.sqrt(max(1 - cosine**2, 0)))
        # Pearson between rows of users @ items.T is the cosine between rows of users @ R.T, where
        # Q R is the centred item matrix. So the filled matrix is never built.
        items = items[self.source.column_counts > 0]
        tastes = users @ np.linalg.qr(items - items.mean(axis=0)).R.T
        norms = np.linalg.norm(tastes, axis=1, keepdims=True)
        self.tastes = (tastes / np.where(norms > 0, norms, 1)).astype(np.float32)

    def _learned(self) -> dict[str, Any]:
        return {"source": self.source, "tastes": self.tastes, "source_size": self.source_size}

    @property
    def source_size(self) -> np.ndarray:
        return np.array(self.source.shape[1], np.int64)

    def _restore(self, stored: Archive) -> None:
        columns = int(stored.array("source_size", np.int64, (), 1))
        self.source: CSR = stored.matrix("source", (len(self.users), columns))
        self.tastes = stored.array("tastes", np.float32, (len(self.users), None), -2, 2)

    @cached_property
    def _biases(self) -> Biases:
        return Biases.of(self.ratings, _SWEEPS, *_BIAS_PENALTIES)

    @cached_property
    def _in_target(self) -> Comparison:
        return Comparison.of(Measure("pearson"), self.ratings)

    @cached_property
    def _in_source(self) -> Callable[[np.ndarray], np.ndarray]:
        """alpha times the source's similarities of some users to all."""
        alpha = np.float32(self.alpha_)
        if not self.settings.impute:
            comparison = Comparison.of(Measure("pearson"), self.source)
            return lambda rows: alpha * comparison.dense(rows, n_jobs=1)
        panels = transposed_panels(self.tastes)
        return lambda rows: product(alpha * self.tastes[rows], panels)[:, : len(self.tastes)]

    def _stream(self, history: CSR) -> Stream:
        if history is not self.ratings:  # a visitor is absent from the source
            return partial(Comparison.of(Measure("pearson"), history, self.ratings).stream, n_jobs=self.n_jobs)
        in_source, known = self._in_source, self.source.row_counts > 0
        shares = np.where(known, 1 - self.alpha_, 1).astype(np.float32)

        def stream(rows: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            def blend(part: slice, in_target: np.ndarray) -> None:
                blended = np.multiply(in_target, shares)
                absent = ~known[rows[part]]
                blended[absent] = in_target[absent]
                blended += in_source(rows[part])
                consume(part, blended)

            self._in_target.stream(rows, blend, costs + len(known), self.n_jobs, "Predicting")

        return stream
