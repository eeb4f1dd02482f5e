"""User-similarity transfer, after Ke Liangwen and Wang Jing. Their formulas are reconstructed from their prose."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.products import product, transposed_panels
from fastcf.kernels.scoring.knn_pairs import Stream
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.job import Consumer
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.base import Recommender
from fastcf.models.factor_model import check_factors
from fastcf.models.factorization import Problem
from fastcf.models.params import Settings, argument, check_flag, check_penalty, check_seed, parameters_of, refuse_unused
from fastcf.models.scorers.base import Derived, Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.neighbor_mean import CENTERS, UserMean
from fastcf.models.scorers.queries import Queries
from fastcf.models.scorers.similarities import MetricSimilarities

_SWEEPS = 15
_FEW_USERS = 2
_BIAS_PENALTIES = 5.0, 3.0  # for users and items; the usual ones are too strong for so few ratings


@dataclass(eq=False, repr=False)
class UST(Recommender):
    """A predicting UserKNN whose similarity is alpha * the source's Pearson + (1 - alpha) * the target's.

    Parameters
    ----------
    k : int, default 50
        The neighbours that count.
    factors : int, default 4
    regularization : float, default 1
        These two are for the factorisation of each domain.
    alpha : float, optional
        By default it measures how far the domains' user factors differ. `alpha_` is the value used.
    impute : bool, default True
        Take the source's Pearson between rows that the factorisation filled in.
    center : {"none", "mean", "zscore", "baseline"}, default "baseline"
    damping : float, default 30; with another center, 0
        As in `UserKNN`. The paper has `center="mean", damping=0`, which loses to biases alone.
    random_state : int or None, default 0
        The seed of the starting factors.
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    source_names = ("source",)
    defaults = {"explicit": {"k": 50, "center": "baseline", "damping": 30.0, "alpha": None}}

    k: int | None = argument(check_int)
    factors: int = argument(check_factors, 4)
    regularization: float = argument(check_penalty, 1.0)
    alpha: float | None = argument(partial(check_number, most=1))
    impute: bool = argument(check_flag, True)
    _: KW_ONLY
    feedback: str = "explicit"
    center: str | None = argument(partial(check_choice, options=CENTERS))
    damping: float | None = argument(check_number)
    random_state: int | None = argument(check_seed, 0)

    @property
    def alpha_(self) -> float:
        """The weight of the source's similarity."""
        return self.settings.alpha

    def _defaults(self) -> Mapping[str, Any]:
        return {**super()._defaults(), **({} if self.center in (None, "baseline") else {"damping": 0.0})}

    def check(self) -> None:
        """A saved model is not held to this, since its settings have the alpha that the factors gave."""
        super().check()
        if self.alpha is not None and not self.impute:
            for name in ("factors", "regularization"):
                if getattr(self, name) != parameters_of(UST)[name]:
                    refuse_unused(name, getattr(self, name), "when alpha is given and impute is off")

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        target, source = ratings.matrix, ratings.sources["source"].matrix
        users, items = _factorised(source, settings)
        alpha = settings.alpha
        if alpha is None:
            shared = (target.row_counts > 0) & (source.row_counts > 0)
            alpha = _largest_sine(_factorised(target, settings)[0][shared], users[shared])
        blend = _Blend(ratings, source, alpha, _tastes(users, items[source.column_counts > 0]), settings.impute)
        return _Scorer.of(ratings, blend, settings)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        tastes = stored.array("tastes", np.float32, (len(ratings.users), None), -2, 2)
        blend = _Blend(ratings, ratings.sources["source"].matrix, settings.alpha or 0.0, tastes, settings.impute)
        return _Scorer.of(ratings, blend, settings)


def _factorised(ratings: CSR, settings: Settings) -> list[np.ndarray]:
    problem = Problem(ratings, settings.factors, settings.regularization)
    return [side.astype(float) for side in problem.solve(_SWEEPS, None, settings.random_state, settings.n_jobs)]


def _largest_sine(one: np.ndarray, other: np.ndarray) -> float:
    """The sine of the largest angle between the spaces that two sets of columns span."""
    cosine = np.linalg.svd(np.linalg.qr(one).Q.T @ np.linalg.qr(other).Q, compute_uv=False).min()
    return float(np.sqrt(max(1 - cosine**2, 0)))


def _tastes(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Unit rows whose products are the Pearson between rows of users @ items.T, which is never built.

    That Pearson is the cosine between rows of users @ R.T, where Q R is the centred item matrix.
    """
    tastes = users @ np.linalg.qr(items - items.mean(axis=0)).R.T
    norms = np.linalg.norm(tastes, axis=1, keepdims=True)
    return (tastes / np.where(norms > 0, norms, 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _Blend(Derived):
    """The two domains' similarities, blended. Where a user is absent from the source, the target's alone counts."""

    target: Ratings
    source: CSR
    alpha: float
    tastes: np.ndarray
    impute: bool

    @cached_property
    def _in_target(self) -> MetricSimilarities:
        return MetricSimilarities(self.target, Measure("pearson"), n_jobs=1)

    @cached_property
    def _in_source(self) -> Callable[[np.ndarray], np.ndarray]:
        """alpha times the source's similarities of some users to all."""
        alpha, tastes = np.float32(self.alpha), self.tastes
        if not self.impute:
            comparison = Comparison.of(Measure("pearson"), self.source)
            return lambda rows: alpha * comparison.dense(rows, n_jobs=1)
        panels = transposed_panels(tastes)
        return lambda rows: product(alpha * tastes[rows], panels)[:, : len(tastes)]

    def stream(self, queries: Queries) -> Stream:
        in_target_stream = self._in_target.stream(queries)
        if not queries.known:
            return in_target_stream
        in_source, present = self._in_source, self.source.row_counts > 0
        shares = np.where(present, 1 - self.alpha, 1).astype(np.float32)

        def stream(rows: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            def blend(part: slice, in_target: np.ndarray) -> None:
                blended = np.multiply(in_target, shares)
                absent = ~present[rows[part]]
                blended[absent] = in_target[absent]
                blended += in_source(rows[part])
                consume(part, blended)

            in_target_stream(rows, blend, costs + len(present))

        return stream


@dataclass(frozen=True, eq=False)
class _Scorer(UserMean):
    similarities: _Blend

    @classmethod
    def of(cls, ratings: Ratings, blend: _Blend, settings: Settings) -> "_Scorer":
        biases = Biases(ratings.matrix, (_SWEEPS, *_BIAS_PENALTIES))
        return cls(ratings, blend, biases, settings.k, settings.center, settings.damping)

    def _is_faster_by_pairs(self, queries: Queries) -> bool:
        """Imputing makes half of all users neighbours. For a few lists, putting so many in order does not pay."""
        is_few = self.similarities.impute and queries.known and len(queries.rows) <= _FEW_USERS
        return is_few or super()._is_faster_by_pairs(queries)

    def learned(self) -> Mapping[str, Any]:
        return {"tastes": self.similarities.tastes}

    def chosen(self) -> Mapping[str, Any]:
        return {"alpha": self.similarities.alpha}
