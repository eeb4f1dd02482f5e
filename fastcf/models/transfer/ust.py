"""User-similarity transfer (UST): UserKNN with a similarity that blends two domains."""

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

_SWEEPS = 15  # for each domain's factorisation, and for the biases
_FEW_USERS = 2  # up to this many lists, scoring pair by pair is faster when the source is imputed
# These are weaker than the usual bias penalties, which are too strong for a target domain with few ratings.
_USER_BIAS_PENALTY = 5.0
_ITEM_BIAS_PENALTY = 3.0


@dataclass(eq=False, repr=False)
class UST(Recommender):
    """Predicts ratings like UserKNN, with a similarity that blends the Pearson correlations of two domains.

    The similarity is alpha * the source's correlation + (1 - alpha) * the target's. The method is from a paper by Ke
    Liangwen and Wang Jing, and its formulas are reconstructed from their prose.

    Parameters
    ----------
    k : int, default 50
        The number of neighbours behind a prediction.
    factors : int, default 4
    regularization : float, default 1
        These two are for the factorisation of each domain.
    alpha : float, optional
        The weight of the source's similarity. By default it measures how far the two domains' user factors differ.
        `alpha_` is the value used.
    impute : bool, default True
        Fill in the source domain with its factorisation before computing its Pearson correlations.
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
        """Raise InputError if `fit` would refuse an argument, or if an argument would have no effect."""
        # This is not in `_check_together`, which also sees saved models. Their settings always have an alpha.
        super().check()
        if self.alpha is not None and not self.impute:
            for name in ("factors", "regularization"):
                if getattr(self, name) != parameters_of(UST)[name]:
                    refuse_unused(name, getattr(self, name), "when alpha is given and impute is off")

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        target, source = ratings.matrix, ratings.sources["source"].matrix
        users, items = _factorize(source, settings)
        alpha = settings.alpha
        if alpha is None:
            shared = (target.row_counts > 0) & (source.row_counts > 0)
            alpha = _subspace_distance(_factorize(target, settings)[0][shared], users[shared])
        blend = _BlendedSimilarities(
            ratings, source, alpha, _pearson_vectors(users, items[source.column_counts > 0]), settings.impute
        )
        return _USTScorer.of(ratings, blend, settings)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        tastes = stored.array("tastes", np.float32, (len(ratings.users), None), -2, 2)
        blend = _BlendedSimilarities(
            ratings, ratings.sources["source"].matrix, settings.alpha or 0.0, tastes, settings.impute
        )
        return _USTScorer.of(ratings, blend, settings)


def _factorize(ratings: CSR, settings: Settings) -> list[np.ndarray]:
    """Return the [user, item] factors of one domain, fitted by explicit ALS without biases."""
    problem = Problem(targets=ratings, rank=settings.factors, regularization=settings.regularization)
    return [side.astype(float) for side in problem.solve(_SWEEPS, None, settings.random_state, settings.n_jobs)]


def _subspace_distance(one: np.ndarray, other: np.ndarray) -> float:
    """Return the sine of the largest principal angle between the column spaces of two matrices, from 0 to 1."""
    cosine = np.linalg.svd(np.linalg.qr(one).Q.T @ np.linalg.qr(other).Q, compute_uv=False).min()
    return float(np.sqrt(max(1 - cosine**2, 0)))


def _pearson_vectors(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return a unit vector for each user. Their dot products are the Pearson correlations of rows of users @ items.T.

    That large matrix is never built. If Q R is the centred item matrix, the correlation is the cosine between rows of
    users @ R.T.
    """
    tastes = users @ np.linalg.qr(items - items.mean(axis=0)).R.T
    norms = np.linalg.norm(tastes, axis=1, keepdims=True)
    return (tastes / np.where(norms > 0, norms, 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _BlendedSimilarities(Derived):
    """User similarities: alpha * the Pearson correlation in the source domain + (1 - alpha) * that in the target.

    If either user is absent from the source, the similarity is the target's correlation alone.
    """

    target: Ratings
    source: CSR
    alpha: float
    tastes: np.ndarray  # from `_pearson_vectors`; a saved model stores them under this name
    impute: bool

    @cached_property
    def _in_target(self) -> MetricSimilarities:
        return MetricSimilarities(self.target, Measure("pearson"), n_jobs=1)

    @cached_property
    def _in_source(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function that takes some users, and returns alpha times their source similarities to all users."""
        alpha, tastes = np.float32(self.alpha), self.tastes
        if not self.impute:
            comparison = Comparison.of(Measure("pearson"), self.source)
            return lambda rows: alpha * comparison.dense(rows, n_jobs=1)
        panels = transposed_panels(tastes)
        return lambda rows: product(alpha * tastes[rows], panels)[:, : len(tastes)]

    def stream(self, queries: Queries) -> Stream:
        """Return a function that computes user similarities over both domains, and passes blocks of them to a callback.

        New users have no ratings in the source domain, so they are compared in the target domain alone.
        """
        in_target_stream = self._in_target.stream(queries)
        if not queries.known:
            return in_target_stream
        in_source, present = self._in_source, self.source.row_counts > 0
        target_weights = np.where(present, 1 - self.alpha, 1).astype(np.float32)

        def stream(rows: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            def blend(part: slice, in_target: np.ndarray) -> None:
                blended = np.multiply(in_target, target_weights)
                absent = ~present[rows[part]]
                blended[absent] = in_target[absent]
                blended += in_source(rows[part])
                consume(part, blended)

            in_target_stream(rows, blend, costs + len(present))

        return stream


@dataclass(frozen=True, eq=False)
class _USTScorer(UserMean):
    """Predicts a rating as the weighted mean of the most similar users' ratings, like `UserKNN`.

    The similarity of two users is a weighted average of their Pearson correlations in the source and target domains.
    """

    similarities: _BlendedSimilarities

    @classmethod
    def of(cls, ratings: Ratings, blend: _BlendedSimilarities, settings: Settings) -> _USTScorer:
        biases = Biases(ratings.matrix, (_SWEEPS, _USER_BIAS_PENALTY, _ITEM_BIAS_PENALTY))
        return cls(ratings, blend, biases, settings.k, settings.center, settings.damping)

    def _is_faster_by_pairs(self, queries: Queries) -> bool:
        """Return whether making lists is faster by scoring each (user, item) pair separately than all items at once.

        With the source's missing ratings filled in (`impute`), half of all users have a positive similarity. Sorting so
        many does not pay for only a few lists.
        """
        is_few = self.similarities.impute and queries.known and len(queries.rows) <= _FEW_USERS
        return is_few or super()._is_faster_by_pairs(queries)

    def learned(self) -> Mapping[str, Any]:
        return {"tastes": self.similarities.tastes}

    def chosen(self) -> Mapping[str, Any]:
        return {"alpha": self.similarities.alpha}
