"""The rating-matrix generative model (RMGM): a mixture of user and item clusters that several domains share."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.products import pair_products, widened
from fastcf.kernels.factors.top import FactorTop
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums
from fastcf.kernels.topk.lists import Lists
from fastcf.kernels.transfer_steps import Expectation, expectation
from fastcf.models.base import ExplicitRecommender
from fastcf.models.factorization import Encoding
from fastcf.models.params import Ranges, Settings, Span, argument, check_iterations, check_seed
from fastcf.models.scorers.base import PairScorer, Scorer, for_each
from fastcf.models.scorers.queries import Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons
from fastcf.runtime import memory, progress

# The starting memberships.
_START_TILT = 3.0  # the most that a row's mean rating adds to the log-weight of a cluster
_START_DAMPING = 3.0  # pseudo-ratings that pull a row's mean towards the overall mean
_START_NOISE = 0.5  # the standard deviation of the noise in each log-weight

_VISITOR_STEPS = 20  # the EM steps that find a visitor's memberships
_MIN_PROBABILITY = 1e-20  # a saved model with a smaller probability is refused
_BYTES_PER_MEMBERSHIP = 32  # an estimate of the peak memory, for each cluster of each user and item
_check_clusters = partial(check_int, most=256)


class Mixture(NamedTuple):
    """The fitted probabilities: of each user's and item's clusters ("memberships"), and of ratings given clusters."""

    users: np.ndarray  # users[u, k] = p(user cluster k | user u), in the target domain
    items: np.ndarray  # items[i, l] = p(item cluster l | item i), in the target domain
    table: np.ndarray  # table[k, r, l] = p(rating level r | k, l), which all domains share
    log_likelihoods: np.ndarray  # at the start of each sweep, including the pseudo-ratings


class Domain(NamedTuple):
    """One domain's ratings as levels (0, 1, 2, ...), and how those levels relate to the target's."""

    levels: CSR
    level_map: np.ndarray  # [s, r] is the probability that the target's level r appears as level s in this domain


@dataclass(eq=False, repr=False)
class RMGM(ExplicitRecommender):
    """Predicts ratings from how clusters of users rate clusters of items.

    It can also learn that pattern from a `source` that shares no users or items with the target. This is reconstructed
    from descriptions of Li, Yang and Xue (2009), "Transfer Learning for Collaborative Filtering via a Rating-Matrix
    Generative Model".

    Parameters
    ----------
    user_clusters, item_clusters : int, default 16
        The number of clusters on each side.
    iterations : int, default 20
        Sweeps of EM.
    smoothing : float, default 1.5
        Each user and item has this many pseudo-ratings, spread evenly over the clusters.
    levels : int, default 11
        The most rating levels. A domain with more distinct ratings is cut into bins of about equal size.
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
        """The log-likelihood of both domains' ratings and pseudo-ratings, at the start of each sweep."""
        return cast(_RMGMScorer, self.fitted.scorer).mixture.log_likelihoods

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
        scale = level_values(ratings.matrix, settings.levels)
        target = nearest_levels(ratings.matrix, scale)
        shares = (np.bincount(target.data.astype(int), minlength=len(scale)) + 1) / (target.nnz + len(scale))
        domains = [Domain(target, np.eye(len(scale)))]
        domains += [source_domain(source.matrix, shares, settings.levels) for source in ratings.sources.values()]
        return _RMGMScorer(fit_mixture(domains, shares, settings), scale, settings.smoothing)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        scale = level_values(ratings.matrix, settings.levels)
        user_clusters, item_clusters = settings.user_clusters, settings.item_clusters
        mixture = Mixture(
            stored.array("mixture.users", np.float32, (len(ratings.users), user_clusters), _MIN_PROBABILITY, 1),
            stored.array("mixture.items", np.float32, (len(ratings.items), item_clusters), _MIN_PROBABILITY, 1),
            stored.array("mixture.table", np.float64, (user_clusters, len(scale), item_clusters), _MIN_PROBABILITY, 1),
            stored.array("mixture.log_likelihoods", np.float64, (None,)),
        )
        return _RMGMScorer(mixture, scale, settings.smoothing)


@dataclass(frozen=True, eq=False)
class _RMGMScorer(PairScorer):
    """Scores a pair as the item's expected rating in each user cluster, weighted by the user's memberships."""

    mixture: Mixture
    scale: np.ndarray
    smoothing: float

    @cached_property
    def _expected_ratings(self) -> np.ndarray:
        """The expected rating of each item (row) in each user cluster (column).

        An extra last row is for an unknown item, which belongs equally to all item clusters.
        """
        by_clusters = np.einsum("krl,r->lk", self.mixture.table, self.scale)
        return np.vstack([self.mixture.items @ by_clusters, by_clusters.mean(axis=0)]).astype(np.float32)

    @cached_property
    def _wide_items(self) -> np.ndarray:
        return widened(self.mixture.items)

    @cached_property
    def _top(self) -> FactorTop:
        return FactorTop(self._expected_ratings[:-1])

    @per_user
    def _memberships(self, queries: Queries) -> np.ndarray:
        """Return each user's probability of being in each cluster. For a new user, run EM with the model fixed."""
        if queries.known:
            return self.mixture.users
        levels, items, table = nearest_levels(queries.ratings.matrix, self.scale), self._wide_items, self.mixture.table
        users = np.full((levels.shape[0], len(table)), 1 / len(table), np.float32)
        for _ in range(_VISITOR_STEPS):
            users = memberships(expectation(levels, users, items, table, queries.n_jobs).row_counts, self.smoothing)
        return users

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        unknown = self._expected_ratings[-1]
        return pair_products(self._memberships(queries), queries.rows, self._expected_ratings, items, unknown, unknown)

    def score_unknown_users(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return np.full(len(items), np.nan)  # the clusters differ in size, so the biases make the better guess

    def top(self, queries: Queries, n: int) -> Lists:
        return self._top.top(self._memberships(queries), queries.request(n))

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """Return how much each of the user's ratings contributes to the score of each of `items`.

        A user's memberships are the mean of the ratings' posteriors. So a rating's contribution comes from how far its
        posterior is from the uniform distribution.
        """
        user, table = self._memberships(queries)[queries.rows[0]], self.mixture.table
        rated, levels = nearest_levels(queries.ratings.matrix.take(queries.rows[:1]), self.scale).row(0)
        posteriors = user * np.einsum("kel,el->ek", table[:, levels.astype(int)], self.mixture.items[rated])
        moves = posteriors / posteriors.sum(axis=1, keepdims=True) - 1 / len(user)
        parts = self._expected_ratings[items] @ moves.T / (len(rated) + self.smoothing)
        scores = self.score_pairs(for_each(queries, items), items)
        causes = partial(Causes, "item", queries.ratings.items, rated)
        return [Reasons(score, [causes(part)]) for score, part in zip(scores, parts, strict=True)]

    def learned(self) -> Mapping[str, Any]:
        return {f"mixture.{name}": array for name, array in self.mixture._asdict().items()}


def fit_mixture(domains: Sequence[Domain], level_shares: np.ndarray, settings: Settings) -> Mixture:
    """Fit the user and item clusters of all `domains` by expectation maximisation (EM). The first is the target.

    `level_shares` is the share of the target's ratings at each step of its rating scale. A sweep is one EM step for the
    users, and another for the items. Both also update the shared table of rating probabilities for each pair of
    clusters. So a thread writes only to its own rows, and neither step can lower the likelihood.
    """
    clusters, rng = (settings.user_clusters, settings.item_clusters), np.random.default_rng(settings.random_state)
    cells = sum(np.dot(domain.levels.shape, clusters) for domain in domains)
    memory.require(
        _BYTES_PER_MEMBERSHIP * int(cells), "a model with so many clusters", "lower user_clusters and item_clusters"
    )
    # `levels` and `sides` are indexed by side (0 for users, 1 for items), and then by domain.
    levels = [[domain.levels for domain in domains], [domain.levels.transpose(settings.n_jobs) for domain in domains]]
    sides = [[starting_memberships(each, clusters[side], rng) for each in levels[side]] for side in (0, 1)]
    prior = level_shares[None, :, None]  # each pair of clusters has one pseudo-rating, spread over the levels
    table = np.tile(prior, (clusters[0], 1, clusters[1]))

    log_likelihoods = np.zeros(settings.iterations)
    for sweep in range(settings.iterations):
        log_likelihoods[sweep] = (prior * np.log(table)).sum() + sum(
            settings.smoothing / each.shape[1] * np.log(each).sum(dtype=float) for side in sides for each in side
        )
        for side in (0, 1):
            found = [
                _expectation(rated, domain.level_map, own, other, table, settings.n_jobs)
                for rated, domain, own, other in zip(levels[side], domains, sides[side], sides[1 - side], strict=True)
            ]
            if side == 0:
                log_likelihoods[sweep] += sum(each.log_likelihood for each in found)
            sides[side] = [memberships(each.row_counts, settings.smoothing) for each in found]
            table = _normalized(prior + sum(each.table_counts for each in found)).T  # transposed for the other side
        progress.report("Clustering", sweep + 1, settings.iterations)
    return Mixture(sides[0][0], sides[1][0], np.ascontiguousarray(table), log_likelihoods)


def starting_memberships(levels: CSR, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Draw random starting cluster probabilities for each user or item (row of `levels`).

    Rows with higher ratings favour later clusters, so a cluster starts with the same meaning in every domain.
    """
    encoding, counts = Encoding.standardising(levels.data), levels.row_counts
    biases = (row_sums(levels) - encoding.mean * counts) / encoding.spread / (counts + _START_DAMPING)
    tilts = np.outer(np.tanh(biases), np.linspace(-_START_TILT, _START_TILT, clusters)).astype(np.float32)
    return _normalized(np.exp(tilts + _START_NOISE * rng.standard_normal(tilts.shape, np.float32)))


def _expectation(
    levels: CSR, level_map: np.ndarray, own: np.ndarray, other: np.ndarray, table: np.ndarray, n_jobs: int
) -> Expectation:
    """Run the E step of EM on one domain, and return the expected counts for each row's clusters and for `table`.

    `table` holds the rating probabilities of each pair of clusters. Its counts are converted from this domain's rating
    scale to the target domain's.
    """
    own_table = level_map @ table
    found = expectation(levels, own, widened(other), own_table, n_jobs)
    return found._replace(table_counts=table * (level_map.T @ (found.table_counts / own_table)))


def memberships(counts: np.ndarray, smoothing: float) -> np.ndarray:
    """Turn each user's or item's expected `counts` in each cluster into probabilities. This is the M step of EM.

    Each row also gets `smoothing` pseudo-ratings, spread evenly over the clusters.
    """
    return _normalized(counts + smoothing / counts.shape[1])


def _normalized(counts: np.ndarray) -> np.ndarray:
    """Return `counts` divided by their sums along the second axis. On a short axis, `einsum` is faster than `sum`."""
    return counts / np.einsum("ij...->i...", counts)[:, None]


def level_values(ratings: CSR, most: int) -> np.ndarray:
    """Reduce `ratings` to a scale of at most `most` steps (levels), and return each level's rating, in rising order.

    With more than `most` distinct ratings, a level is a bin, and stands for the mean rating in that bin.
    """
    values, counts = np.unique(ratings.data, return_counts=True)
    if len(values) <= most:
        return values
    bins = _level_of_each_value(counts, most)
    return np.bincount(bins, values * counts) / np.bincount(bins, counts)


def nearest_levels(ratings: CSR, scale: np.ndarray) -> CSR:
    """Return `ratings` with each value replaced by the position of the nearest value in `scale`."""
    return ratings.with_data(np.searchsorted((scale[:-1] + scale[1:]) / 2, ratings.data))


def source_domain(source: CSR, target_shares: np.ndarray, most: int) -> Domain:
    """Convert the `source` ratings to at most `most` levels, and relate those to the target's levels by rank.

    `target_shares` is the share of the target's ratings at each level. Scales of equal length match step for step.
    Otherwise a source level stands for all target levels that cover the same ranks. Forcing it onto one of them would
    teach the table that the others never occur.
    """
    values, counts = np.unique(source.data, return_counts=True)
    bins = _level_of_each_value(counts, most)
    levels = source.with_data(bins[np.searchsorted(values, source.data)])
    shares = np.bincount(bins, counts) / source.nnz
    if len(shares) == len(target_shares):
        return Domain(levels, np.eye(len(shares)))
    ends, target_ends = np.cumsum(shares), np.cumsum(target_shares)
    overlaps = np.minimum.outer(ends, target_ends) - np.maximum.outer(ends - shares, target_ends - target_shares)
    return Domain(levels, np.maximum(overlaps, 0) / target_shares)


def _level_of_each_value(counts: np.ndarray, most: int) -> np.ndarray:
    """Return the level of each distinct rating, given how often each occurs, in rising order of rating.

    Up to `most` ratings get a level each. More are grouped into bins of about equal size.
    """
    if len(counts) <= most:
        return np.arange(len(counts))
    middle_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.unique((most * middle_ranks).astype(int), return_inverse=True)[1]
