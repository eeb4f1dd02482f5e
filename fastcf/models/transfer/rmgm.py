"""The rating-matrix generative model, reconstructed from descriptions of Li, Yang and Xue's paper of 2009."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastcf.errors import InputError, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.products import pair_products, widened
from fastcf.kernels.scoring.factor_lists import FactorTop
from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.transfer.mixture import expectation
from fastcf.models.arguments import Settings, argument, check_iterations, check_seed
from fastcf.models.base import ExplicitRecommender
from fastcf.models.queries import Queries, per_user
from fastcf.models.ranges import Ranges, Span
from fastcf.models.reasons import Causes, Reasons
from fastcf.models.scorers.base import PairScorer, Scorer, for_each
from fastcf.models.transfer.mixture import Mixture, fit_mixture, memberships
from fastcf.models.transfer.scale import Domain, nearest_levels, scale_of, source_domain
from fastcf.ratings import Ratings

if TYPE_CHECKING:
    pass

_VISITOR_STEPS = 20
_LEAST_CHANCE = 1e-20
_check_clusters = partial(check_int, most=256)


@dataclass(eq=False, repr=False)
class RMGM(ExplicitRecommender):
    """Predicts from how clusters of users rate clusters of items, which it also learns from an unrelated source.

    Parameters
    ----------
    user_clusters, item_clusters : int, default 16
    iterations : int, default 20
        Sweeps of EM.
    smoothing : float, default 1.5
        Each user and item has this many pseudo-ratings, spread evenly over the clusters.
    levels : int, default 11
        The most steps of the scale. A domain with more distinct ratings is cut into bins of about equal size.
    random_state : int or None, default 0
        The seed of the starting memberships.
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    source_names = sources_apart = ("source",)
    sources_optional = True

    user_clusters: int = argument(_check_clusters, 16)
    item_clusters: int = argument(_check_clusters, 16)
    _: KW_ONLY
    iterations: int = argument(check_iterations, 20)
    smoothing: float = argument(partial(check_number, least=0.001, most=1e6), 1.5)
    levels: int = argument(partial(check_int, least=2, most=101), 11)
    random_state: int | None = argument(check_seed, 0)

    @property
    def log_likelihoods_(self) -> np.ndarray:
        """The log-likelihood of both domains' ratings and pseudo-ratings, as each sweep began."""
        return cast(_Scorer, self.fitted.scorer).mixture.log_likelihoods

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        clusters = Span(4, 48)
        return {
            "user_clusters": clusters,
            "item_clusters": clusters,
            "iterations": Span(5, 100),
            "smoothing": Span(0.3, 8.0),
        }

    def build(self, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        if not all(source.has_values for source in sources.values()):
            raise InputError("RMGM learns from the values of ratings, and the `source` has none")
        scale = scale_of(ratings.matrix, settings.levels)
        target = nearest_levels(ratings.matrix, scale)
        shares = (np.bincount(target.data.astype(int), minlength=len(scale)) + 1) / (target.nnz + len(scale))
        domains = [Domain(target, np.eye(len(scale)))]
        domains += [source_domain(source.matrix, shares, settings.levels) for source in sources.values()]
        return _Scorer(fit_mixture(domains, shares, settings), scale, settings.smoothing)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        scale = scale_of(ratings.matrix, settings.levels)
        user_clusters, item_clusters = settings.user_clusters, settings.item_clusters
        mixture = Mixture(
            stored.array("mixture.users", np.float32, (len(ratings.users), user_clusters), _LEAST_CHANCE, 1),
            stored.array("mixture.items", np.float32, (len(ratings.items), item_clusters), _LEAST_CHANCE, 1),
            stored.array("mixture.table", np.float64, (user_clusters, len(scale), item_clusters), _LEAST_CHANCE, 1),
            stored.array("mixture.log_likelihoods", np.float64, (None,)),
        )
        return _Scorer(mixture, scale, settings.smoothing)


@dataclass(frozen=True, eq=False)
class _Scorer(PairScorer):
    """A score is the product of a user's memberships and what each cluster of users is expected to give the item."""

    mixture: Mixture
    scale: np.ndarray
    smoothing: float

    @cached_property
    def _expected(self) -> np.ndarray:
        """Items x user clusters. A last row is for an unknown item, which is in every cluster alike."""
        by_clusters = np.einsum("krl,r->lk", self.mixture.table, self.scale)
        return np.vstack([self.mixture.items @ by_clusters, by_clusters.mean(axis=0)]).astype(np.float32)

    @cached_property
    def _wide_items(self) -> np.ndarray:
        return widened(self.mixture.items)

    @cached_property
    def _top(self) -> FactorTop:
        return FactorTop(self._expected[:-1])

    @per_user
    def _memberships(self, queries: Queries) -> np.ndarray:
        """A visitor's come from EM on their own ratings, with the rest held still."""
        if queries.known:
            return self.mixture.users
        levels, items, table = nearest_levels(queries.ratings.matrix, self.scale), self._wide_items, self.mixture.table
        users = np.full((levels.shape[0], len(table)), 1 / len(table), np.float32)
        for _ in range(_VISITOR_STEPS):
            users = memberships(expectation(levels, users, items, table, queries.n_jobs).row_counts, self.smoothing)
        return users

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        unknown = self._expected[-1]
        return pair_products(self._memberships(queries), queries.rows, self._expected, items, unknown, unknown)

    def score_strangers(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return np.full(len(items), np.nan)  # the clusters differ in size, so the biases make the better guess

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(self._memberships(queries), queries.request(n))

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """Memberships are the mean of the ratings' posteriors, so each rating moves them its share away from even."""
        user, table = self._memberships(queries)[queries.rows[0]], self.mixture.table
        rated, levels = nearest_levels(queries.ratings.matrix.take(queries.rows[:1]), self.scale).row(0)
        posteriors = user * np.einsum("kel,el->ek", table[:, levels.astype(int)], self.mixture.items[rated])
        moves = posteriors / posteriors.sum(axis=1, keepdims=True) - 1 / len(user)
        parts = self._expected[items] @ moves.T / (len(rated) + self.smoothing)
        scores = self.score_pairs(for_each(queries, items), items)
        causes = partial(Causes, "item", queries.ratings.items, rated)
        return [Reasons(score, [causes(part)]) for score, part in zip(scores, parts, strict=True)]

    def learned(self) -> Mapping[str, Any]:
        return {f"mixture.{name}": array for name, array in self.mixture._asdict().items()}
