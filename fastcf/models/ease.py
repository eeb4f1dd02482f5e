"""EASE: item-to-item weights that are learned, and not taken from a metric."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from fastcf import kernels
from fastcf.errors import check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.ease.dense import dense_weights
from fastcf.kernels.ease.problem import Regression
from fastcf.kernels.ease.sparse import sparse_weights
from fastcf.kernels.ease.spectrum import item_vectors
from fastcf.models.arguments import Settings, argument, check_penalty, check_seed
from fastcf.models.base import Recommender
from fastcf.models.ranges import Ranges, Span
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.dense import DenseWeights, WithLowRank
from fastcf.models.scorers.item_item import ItemItem, SparseWeights
from fastcf.ratings import Ratings
from fastcf.runtime.reuse import reused

_NEIGHBOR_SHRINKAGE = 10.0
_LOW_RANK_WEIGHT, _LOW_RANK_POWER = 0.6, 0.4
_DENSE = 5000  # items; `tune` tries the exact model on a catalogue up to this
_LARGEST_WEIGHT = 1e15


def _check_factors(name: str, value: object) -> None:
    if value is not None:
        check_int(name, value, least=0, most=4096)


@dataclass(eq=False, repr=False)
class EASE(Recommender):
    """Learns, by ridge regression, how much liking each item says about liking each other.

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

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        size = min(ratings.shape)
        return {
            "k": [k for k in (100, 400) if k < size]
            + ([len(ratings.items)] if 200 < len(ratings.items) <= _DENSE else []),
            "regularization": Span(10.0, 1000.0),
            "dropout": Span(0, 0.9),
            "user_discount": Span(0, 0.7),
            "popularity": Span(-0.1, 0.3),
            "factors": [factors for factors in (64, 512) if 16 * factors < size],
        }

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        likes, n_jobs = ratings.liked, settings.n_jobs
        problem = Regression.of(likes, settings.regularization, settings.dropout, settings.user_discount, n_jobs)
        counts = np.maximum(likes.column_counts, 1)
        lift = (counts**settings.popularity).astype(np.float32)
        if _is_dense(ratings, settings):
            weights = dense_weights(problem, n_jobs)
            if settings.popularity:
                weights *= lift
                weights /= lift[:, None]
            scorer: ItemItem = DenseWeights(ratings.items, weights)
        else:
            nearest = partial(
                kernels.neighbors, problem.fans, k=settings.k, shrinkage=_NEIGHBOR_SHRINKAGE, n_jobs=n_jobs
            )
            neighbors = reused(likes, ("nearest", settings.k), lambda: nearest()[0])
            weights = sparse_weights(problem, np.arange(len(counts)), neighbors, n_jobs)
            if settings.popularity:
                weights *= lift[:, None] / lift[neighbors]
            scorer = SparseWeights(ratings.items, neighbors, weights, incoming=True)
        if not settings.factors:
            return scorer
        step = settings.factors, settings.random_state
        vectors = reused(likes, ("item vectors", *step), lambda: item_vectors(likes, *step, n_jobs))
        scale = (counts[:, None] ** _LOW_RANK_POWER).astype(np.float32)
        return WithLowRank(ratings.items, scorer, vectors / scale, _LOW_RANK_WEIGHT * vectors * scale)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        size = len(ratings.items)
        floats = partial(stored.array, dtype=np.float32, low=-_LARGEST_WEIGHT, high=_LARGEST_WEIGHT)
        if _is_dense(ratings, settings):
            scorer: ItemItem = DenseWeights(ratings.items, floats("weights", shape=(size, size)))
        else:
            neighbors = stored.array("neighbors", np.int32, (size, settings.k), -1, size - 1)
            scorer = SparseWeights(ratings.items, neighbors, floats("similarities", shape=neighbors.shape), True)
        if not settings.factors:
            return scorer
        targets = floats("target_factors", shape=(size, None))
        return WithLowRank(ratings.items, scorer, floats("source_factors", shape=targets.shape), targets)


def _is_dense(ratings: Ratings, settings: Settings) -> bool:
    return settings.k >= len(ratings.items)
