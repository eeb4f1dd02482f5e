"""The weights that EASE gains from the items' features: each item borrows those of its look-alikes.

With B as EASE's weights and A as the look-alikes' weights in each item, the feature weights are (B + 0.1 I) A. So a
user who would like an item's look-alikes, or has liked them, gets a score for the item. An item's share of them falls
as it gains likes of its own. Only the largest weights into each item are kept, so they are served as EASE's own are.
"""

from typing import NamedTuple

import numpy as np

from fastcf.data.item_features import features_of
from fastcf.data.ratings import Ratings
from fastcf.kernels.ease.borrowing import largest_borrowed
from fastcf.kernels.ease.look_alike_weights import look_alike_weights
from fastcf.kernels.ease.look_alikes import find_look_alikes
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.params import Settings
from fastcf.models.scorers.item_item import ItemItem
from fastcf.runtime import memory

# These were chosen on validation splits; benchmarks/features.py reports the test splits.
_LOOK_ALIKES = 100
KEPT_WEIGHTS = 200  # into each item
_LIKED_WEIGHT = 0.1  # what liking a look-alike itself adds, beside the look-alike's score
_HALF_WEIGHT_LIKES = 30  # an item with this many likes gets half of the feature weights


class FeatureWeights(NamedTuple):
    """For each item, the items that lead to it through its features. Each array has a row for each item."""

    sources: np.ndarray  # int32, padded with -1
    weights: np.ndarray  # float32, from each of those
    resembles: np.ndarray  # int32: the item with likes that is most like it, or -1


def feature_weights(base: ItemItem, ratings: Ratings, targets: np.ndarray, settings: Settings) -> FeatureWeights:
    """Learn the feature weights into the items `targets`, given the weights `base` that EASE learned from the likes."""
    assert ratings.item_rows is not None
    size, likes, n_jobs = len(ratings.items), ratings.likes.column_counts, settings.n_jobs
    kept = min(KEPT_WEIGHTS, size)
    memory.require(8 * (kept + _LOOK_ALIKES) * len(targets), "learning from so many items' features", "use fewer items")
    features = features_of(ratings.item_rows)
    liked = np.argsort(-likes, kind="stable")[: np.count_nonzero(likes)]  # among equals, a popular one says the most
    look_alikes = find_look_alikes(features, targets, liked, min(_LOOK_ALIKES, len(liked)), n_jobs)
    shares = look_alike_weights(features, targets, look_alikes, settings.feature_regularization, n_jobs)
    shares *= settings.feature_weight / (1 + likes[targets, None] / _HALF_WEIGHT_LIKES)
    del features
    is_rejected = (likes == 0) & (ratings.seen.column_counts > 0)  # not new, since it was disliked or sent back
    shares[is_rejected[targets]] = 0

    incoming = _with_diagonal(base.largest_incoming(), _LIKED_WEIGHT)
    sources, weights = largest_borrowed(incoming, targets, look_alikes, shares, kept, n_jobs)
    return FeatureWeights(sources, weights, look_alikes[:, 0].copy())


def _with_diagonal(matrix: CSR, value: float) -> CSR:
    """Return `matrix` with an entry on the diagonal put first in each row."""
    starts, size = matrix.indptr[:-1], matrix.shape[0]
    indices, data = np.insert(matrix.indices, starts, np.arange(size)), np.insert(matrix.data, starts, value)
    return CSR.trusted(matrix.indptr + np.arange(size + 1), indices, data, matrix.shape)
