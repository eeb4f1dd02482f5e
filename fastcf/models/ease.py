"""EASE, a linear model whose item-to-item weights are learned by ridge regression."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from fastcf import kernels
from fastcf.data.ratings import Ratings
from fastcf.errors import check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels import svd
from fastcf.kernels.ease.regression import Regression, dense_weights
from fastcf.kernels.ease.sparse import sparse_weights
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.base import Recommender
from fastcf.models.feature_weights import KEPT_WEIGHTS, feature_weights
from fastcf.models.params import Ranges, Settings, Span, argument, check_penalty, check_seed
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.item_item import DenseWeights, ItemItem, SparseWeights, WithLowRank
from fastcf.models.scorers.with_features import WithFeatures
from fastcf.models.update import Change, in_new_rows
from fastcf.runtime.reuse import reused

_NEIGHBOR_SHRINKAGE = 10.0  # of the cosine that picks each item's neighbours
_LOW_RANK_WEIGHT = 0.6  # of the low-rank term, beside the sparse weights
_LOW_RANK_POWER = 0.4  # that term favours popular items, by their number of likes to this power
_MOST_DENSE_ITEMS = 5000  # `tune` tries the exact, dense model on a catalogue of up to this size
_STALE_GROWTH = 1.2  # an item is learned again each time that its ratings have grown by this factor
_DRAFT_NEIGHBORS = 25  # enough for the quick model that a trend is tried on
_LARGEST_WEIGHT = 1e15  # a saved file with a larger weight is damaged


def _check_factors(name: str, value: object) -> None:
    if value is not None:
        check_int(name, value, least=0, most=4096)


@dataclass(eq=False, repr=False)
class EASE(Recommender):
    """Learns, by ridge regression, how much liking each item says about liking each other item.

    The method is from Steck (2019), "Embarrassingly shallow autoencoders for sparse data". Here each item is predicted
    from its `k` nearest items alone, so that large catalogues fit in memory. Given an item table, an item also borrows
    the weights of the items whose features are most like its own, so new items can be listed and rare ones gain.

    Parameters
    ----------
    k : int, default 200
        The nearest items that each item is predicted from. If that covers the catalogue, the model is exact and dense.
    regularization : float, default 80
        The penalty on every weight.
    dropout : float, default 0.67
        A further penalty on an item's weights, as if this share of its likes were dropped.
    user_discount : float, default 0.3
        A user with n likes counts n to the minus this.
    popularity : float, default 0
        The weight from item i to item j is multiplied by the ratio of j's likes to i's, to this power.
    factors : int, optional
        Add a term of this rank from a singular value decomposition. It helps wide, sparse data.
    random_state : int or None, default 0
        The seed of that decomposition.
    feature_weight : float, default 1
        With an item table, how much an item's look-alikes add to its score. With 0, the features are not used.
    feature_regularization : float, default 3
        The penalty on the look-alikes' weights.
    feedback : {"implicit"}, default "implicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    k: int = argument(check_int, 200)
    regularization: float = argument(check_penalty, 80.0)
    dropout: float = argument(partial(check_number, most=0.999), 0.67)
    user_discount: float = argument(partial(check_number, most=2), 0.3)
    popularity: float = argument(partial(check_number, least=-1, most=1), 0.0)
    factors: int | None = argument(_check_factors)
    _: KW_ONLY
    random_state: int | None = argument(check_seed, 0)
    feature_weight: float = argument(partial(check_number, most=1000), 1.0)
    feature_regularization: float = argument(partial(check_number, least=0.001, most=1e6), 3.0)

    @property
    def uses_features(self) -> bool:
        return self.feature_weight != 0

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        size = min(ratings.shape)
        of_features = {"feature_weight": Span(0.2, 5.0), "feature_regularization": Span(0.5, 20.0)}
        return (of_features if _has_features(ratings, settings) else {}) | {
            "k": [k for k in (100, 400) if k < size]
            + ([len(ratings.items)] if 200 < len(ratings.items) <= _MOST_DENSE_ITEMS else []),
            "regularization": Span(10.0, 1000.0),
            "dropout": Span(0, 0.9),
            "user_discount": Span(0, 0.7),
            "popularity": Span(-0.1, 0.3),
            "factors": [factors for factors in (64, 512) if 16 * factors < size],
        }

    def draft(self, settings: Settings) -> Settings:
        return settings.replaced(k=min(settings.k, _DRAFT_NEIGHBORS), factors=None, feature_weight=0.0)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        base = self._build_from_likes(ratings, settings)
        if not _has_features(ratings, settings):
            return base
        return WithFeatures(ratings.items, base, *feature_weights(base, ratings, np.arange(ratings.shape[1]), settings))

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        assert isinstance(old, ItemItem)
        base = self._revise_from_likes(old.base if isinstance(old, WithFeatures) else old, change, ratings, settings)
        if ratings.item_rows is None or not _has_features(ratings, settings):
            return base
        size = len(ratings.items)
        if not isinstance(old, WithFeatures) or old.sources.shape[1] != min(KEPT_WEIGHTS, size):
            return WithFeatures(ratings.items, base, *feature_weights(base, ratings, np.arange(size), settings))
        learned = [
            change.moved_lists(old.sources),
            in_new_rows(old.weights, change.items, size),
            change.moved_lists(old.resembles),
        ]
        edited = np.flatnonzero(ratings.item_rows.changes_from(change.before.item_table))
        if len(stale := np.union1d(change.stale_items(_STALE_GROWTH), edited)):
            for array, rows in zip(learned, feature_weights(base, ratings, stale, settings), strict=True):
                array[stale] = rows
        return WithFeatures(ratings.items, base, *learned)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        base, size = self._restore_from_likes(stored, ratings, settings), len(ratings.items)
        if not _has_features(ratings, settings):
            return base
        sources = stored.array("feature_sources", np.int32, (size, min(KEPT_WEIGHTS, size)), -1, size - 1)
        weights = stored.array("feature_weights", np.float32, sources.shape, 0, _LARGEST_WEIGHT)
        resembles = stored.array("resembles", np.int32, (size,), -1, size - 1)
        return WithFeatures(ratings.items, base, sources, weights, resembles)

    def _build_from_likes(self, ratings: Ratings, settings: Settings) -> ItemItem:
        likes, n_jobs = ratings.liked, settings.n_jobs
        problem, bias = _regression(likes, settings)
        if _is_dense(ratings, settings):
            weights = dense_weights(problem, n_jobs)
            if settings.popularity:
                weights *= bias
                weights /= bias[:, None]
            scorer: ItemItem = DenseWeights(ratings.items, weights)
        else:
            neighbors = reused(likes, ("nearest", settings.k), lambda: _nearest(problem, None, settings))
            weights = _weights_into(np.arange(len(bias)), neighbors, problem, bias, settings)
            scorer = SparseWeights(ratings.items, neighbors, weights, incoming=True)
        if not settings.factors:
            return scorer
        step = settings.factors, settings.random_state
        vectors = reused(
            likes, ("item vectors", *step), lambda: svd.top_singular(svd.normalised(likes), *step, n_jobs)[1]
        )
        scale = (np.maximum(likes.column_counts, 1)[:, None] ** _LOW_RANK_POWER).astype(np.float32)
        return WithLowRank(ratings.items, scorer, vectors / scale, _LOW_RANK_WEIGHT * vectors * scale)

    def _revise_from_likes(self, old: ItemItem, change: Change, ratings: Ratings, settings: Settings) -> ItemItem:
        base, size = old.base if isinstance(old, WithLowRank) else old, len(ratings.items)
        if isinstance(base, SparseWeights):
            neighbors, weights = change.moved_lists(base.neighbors), in_new_rows(base.weights, change.items, size)
            if len(stale := change.stale_items(_STALE_GROWTH)):
                problem, bias = _regression(ratings.liked, settings)
                neighbors[stale] = _nearest(problem, stale, settings)
                weights[stale] = _weights_into(stale, neighbors[stale], problem, bias, settings)
            scorer: ItemItem = SparseWeights(ratings.items, neighbors, weights, incoming=True)
        elif isinstance(base, DenseWeights) and not change.pairs.nnz and _is_dense(ratings, settings):
            scorer = DenseWeights(ratings.items, np.zeros((size, size), np.float32))
            scorer.weights[np.ix_(change.items, change.items)] = base.weights
        else:  # one inverse gives all the dense weights, or none
            return self._build_from_likes(ratings, settings)
        if not isinstance(old, WithLowRank):
            return scorer
        return WithLowRank(
            ratings.items, scorer, *(in_new_rows(side, change.items, size) for side in (old.sources, old.targets))
        )

    def _restore_from_likes(self, stored: Archive, ratings: Ratings, settings: Settings) -> ItemItem:
        size = len(ratings.items)
        floats = partial(stored.array, dtype=np.float32, low=-_LARGEST_WEIGHT, high=_LARGEST_WEIGHT)
        if _is_dense(ratings, settings):
            scorer: ItemItem = DenseWeights(ratings.items, floats("weights", shape=(size, size)))
        else:
            neighbors = stored.array("neighbors", np.int32, (size, settings.k), -1, size - 1)
            scorer = SparseWeights(
                ratings.items, neighbors, floats("similarities", shape=neighbors.shape), incoming=True
            )
        if not settings.factors:
            return scorer
        targets = floats("target_factors", shape=(size, None))
        return WithLowRank(ratings.items, scorer, floats("source_factors", shape=targets.shape), targets)


def _has_features(ratings: Ratings, settings: Settings) -> bool:
    return bool(settings.feature_weight) and ratings.item_table is not None and ratings.item_table.has_features


def _is_dense(ratings: Ratings, settings: Settings) -> bool:
    return settings.k >= len(ratings.items)


def _regression(likes: CSR, settings: Settings) -> tuple[Regression, np.ndarray]:
    """Set up EASE's ridge regression on `likes`, and return it with each item's popularity bias.

    The bias is the item's number of likes (at least 1) to the power `settings.popularity`.
    """
    problem = Regression.of(likes, settings.regularization, settings.dropout, settings.user_discount, settings.n_jobs)
    return problem, (np.maximum(likes.column_counts, 1) ** settings.popularity).astype(np.float32)


def _nearest(problem: Regression, items: np.ndarray | None, settings: Settings) -> np.ndarray:
    """Return the k nearest items, by cosine, of each of `items` or of every item.

    Users with a huge number of likes are left out. They would make nearly every item a neighbour of every other.
    """
    return kernels.neighbors(
        problem.split()[0].item_users, k=settings.k, rows=items, shrinkage=_NEIGHBOR_SHRINKAGE, n_jobs=settings.n_jobs
    )[0]


def _weights_into(
    items: np.ndarray, neighbors: np.ndarray, problem: Regression, bias: np.ndarray, settings: Settings
) -> np.ndarray:
    """Solve the regression that predicts each of `items` from its `neighbors`, and return the weights.

    Each weight is scaled by the item's popularity `bias`, divided by the neighbour's.
    """
    weights = sparse_weights(problem, items, neighbors, settings.n_jobs)
    if settings.popularity:
        weights *= bias[items, None] / bias[neighbors]
    return weights
