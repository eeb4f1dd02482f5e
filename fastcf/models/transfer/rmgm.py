"""The rating-matrix generative model, reconstructed from descriptions of Li, Yang and Xue's paper of 2009."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.products import pair_products, widened
from fastcf.kernels.scoring.factor_lists import FactorTop
from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums
from fastcf.kernels.transfer_steps import Expectation, expectation
from fastcf.models.base import ExplicitRecommender
from fastcf.models.factorization import Encoding
from fastcf.models.params import Ranges, Settings, Span, argument, check_iterations, check_seed
from fastcf.models.scorers.base import PairScorer, Scorer, for_each
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons
from fastcf.runtime import memory, progress

if TYPE_CHECKING:
    pass

_START_TILT, _START_DAMPING, _START_NOISE = 3.0, 3.0, 0.5


class Mixture(NamedTuple):
    """p(k | user) and p(l | item) in the target, and `table[k, r, l]` = p(level r | k, l)."""

    users: np.ndarray
    items: np.ndarray
    table: np.ndarray
    log_likelihoods: np.ndarray  # as each sweep began, with the pseudo-counts


def starting_memberships(levels: CSR, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Random, but the higher a row's ratings the later its clusters, so that the domains start in step."""
    encoding, counts = Encoding.standardising(levels.data), levels.row_counts
    biases = (row_sums(levels) - encoding.mean * counts) / encoding.spread / (counts + _START_DAMPING)
    tilts = np.outer(np.tanh(biases), np.linspace(-_START_TILT, _START_TILT, clusters)).astype(np.float32)
    return _shares(np.exp(tilts + _START_NOISE * rng.standard_normal(tilts.shape, np.float32)))


def memberships(counts: np.ndarray, smoothing: float) -> np.ndarray:
    """The M step for one side, from its expected `counts` and `smoothing` ratings that favour no cluster."""
    return _shares(counts + smoothing / counts.shape[1])


def fit_mixture(domains: Sequence[Domain], level_shares: np.ndarray, settings: Settings) -> Mixture:
    """Fit the `domains`. The first is the target, with `level_shares` of its ratings at each level.

    A sweep is an EM step for the users and the table, and another for the items and the table. So a thread writes
    only to its own rows, and neither step can lower the likelihood.
    """
    clusters, rng = (settings.user_clusters, settings.item_clusters), np.random.default_rng(settings.random_state)
    cells = sum(np.dot(domain.levels.shape, clusters) for domain in domains)
    memory.require(32 * int(cells), "a model with so many clusters", "lower user_clusters and item_clusters")
    levels = [[domain.levels for domain in domains], [domain.levels.transpose(settings.n_jobs) for domain in domains]]
    sides = [[starting_memberships(each, clusters[side], rng) for each in levels[side]] for side in (0, 1)]
    usual = level_shares[None, :, None]  # each cell of the table has one such pseudo-rating
    table = np.tile(usual, (clusters[0], 1, clusters[1]))

    log_likelihoods = np.zeros(settings.iterations)
    for sweep in range(settings.iterations):
        log_likelihoods[sweep] = (usual * np.log(table)).sum() + sum(
            settings.smoothing / each.shape[1] * np.log(each).sum(dtype=float) for side in sides for each in side
        )
        for side in (0, 1):
            found = [
                _expectation(rated, domain.shown, own, other, table, settings.n_jobs)
                for rated, domain, own, other in zip(levels[side], domains, sides[side], sides[1 - side], strict=True)
            ]
            if side == 0:
                log_likelihoods[sweep] += sum(each.log_likelihood for each in found)
            sides[side] = [memberships(each.row_counts, settings.smoothing) for each in found]
            table = _shares(usual + sum(each.table_counts for each in found)).T  # as the other side sees it
        progress.report("Clustering", sweep + 1, settings.iterations)
    return Mixture(sides[0][0], sides[1][0], np.ascontiguousarray(table), log_likelihoods)


def _expectation(
    levels: CSR, shown: np.ndarray, own: np.ndarray, other: np.ndarray, table: np.ndarray, n_jobs: int
) -> Expectation:
    """The E step on a domain's own levels, whose counts are then shared among those of the target that they show."""
    own_table = shown @ table
    found = expectation(levels, own, widened(other), own_table, n_jobs)
    return found._replace(table_counts=table * (shown.T @ (found.table_counts / own_table)))


def _shares(counts: np.ndarray) -> np.ndarray:
    """`counts` over their sums along the second axis, which `einsum` adds up far faster than `sum` when it is short."""
    return counts / np.einsum("ij...->i...", counts)[:, None]


class Domain(NamedTuple):
    """Ratings as levels from 0. `shown[s, r]` is the chance that the target's level r is level s here."""

    levels: CSR
    shown: np.ndarray


def scale_of(ratings: CSR, most: int) -> np.ndarray:
    """The rating that each of at most `most` levels stands for."""
    values, counts = np.unique(ratings.data, return_counts=True)
    if len(values) <= most:
        return values
    bins = _bins(counts, most)
    return np.bincount(bins, values * counts) / np.bincount(bins, counts)


def nearest_levels(ratings: CSR, scale: np.ndarray) -> CSR:
    return ratings.with_data(np.searchsorted((scale[:-1] + scale[1:]) / 2, ratings.data))


def source_domain(source: CSR, target_shares: np.ndarray, most: int) -> Domain:
    """A source on the scale of a target that has these shares of its ratings at each level. Only order matters.

    Scales of equal length match step for step. Otherwise a level stands for those of the target that cover the same
    ranks. Forcing it onto one of them would teach the table that the others never occur.
    """
    values, counts = np.unique(source.data, return_counts=True)
    bins = _bins(counts, most)
    levels, shares = (
        source.with_data(bins[np.searchsorted(values, source.data)]),
        np.bincount(bins, counts) / source.nnz,
    )
    if len(shares) == len(target_shares):
        return Domain(levels, np.eye(len(shares)))
    ends, target_ends = np.cumsum(shares), np.cumsum(target_shares)
    overlaps = np.minimum.outer(ends, target_ends) - np.maximum.outer(ends - shares, target_ends - target_shares)
    return Domain(levels, np.maximum(overlaps, 0) / target_shares)


def _bins(counts: np.ndarray, most: int) -> np.ndarray:
    """The level of each of some rising values: its own, or if they are too many, a bin of about even size."""
    if len(counts) <= most:
        return np.arange(len(counts))
    middle_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.unique((most * middle_ranks).astype(int), return_inverse=True)[1]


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

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        if not all(source.has_values for source in ratings.sources.values()):
            raise InputError("RMGM learns from the values of ratings, and the `source` has none")
        scale = scale_of(ratings.matrix, settings.levels)
        target = nearest_levels(ratings.matrix, scale)
        shares = (np.bincount(target.data.astype(int), minlength=len(scale)) + 1) / (target.nnz + len(scale))
        domains = [Domain(target, np.eye(len(scale)))]
        domains += [source_domain(source.matrix, shares, settings.levels) for source in ratings.sources.values()]
        return _Scorer(fit_mixture(domains, shares, settings), scale, settings.smoothing)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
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
