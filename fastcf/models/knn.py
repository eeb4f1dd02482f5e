"""The nearest-neighbour models, UserKNN and ItemKNN. They differ in whether users or items are compared."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import METRICS, Measure, PreparedRows
from fastcf.kernels.topk.lists import Lists
from fastcf.models.base import Recommender
from fastcf.models.params import Ranges, Settings, Span, argument
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.item_item import SparseWeights
from fastcf.models.scorers.neighbor_mean import CENTERS, ItemMean, NeighborMean, UserMean
from fastcf.models.scorers.similarities import MetricSimilarities
from fastcf.models.scorers.user_user import UserUser
from fastcf.neighbors import CORATED_SHRINKAGE, require_values

_RANKING_DEFAULTS = {"k": 100, "metric": "cosine", "binary": True, "discount": "sqrt"}
_PREDICTING_DEFAULTS = {
    "k": 40,
    "metric": "pearson_baseline",
    "binary": False,
    "shrinkage": 100.0,
    "discount": "none",
    "center": "baseline",
    "damping": 0.25,
}
_MEASURE_ARGUMENTS = ("binary", "shrinkage", "min_support", "discount", "alpha", "beta", "k1", "b")
_SHARED_DOCS = """
    k : int, default 100; for predicting, 40
        The number of neighbours to use.
    metric : str, default "cosine"; for predicting, "pearson_baseline"
        One of `fastcf.kernels.METRICS`.
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to rank by summed similarity, or to predict a rating as the neighbours' weighted mean.
    binary : bool, optional
        Count every rating as 1. By default it does so for ranking, unless the metric needs the values.
    shrinkage : float, optional
        Lowers the similarity of pairs that share few ratings. With the default metric it is 5 for UserKNN, 20 for
        ItemKNN and 100 for predicting. With another metric it is 50 if the metric is co-rated, and otherwise 0.
    min_support : int, default 1
        The fewest ratings that a pair must share.
    discount : {"none", "log", "sqrt"}, optional
        Gives less weight to popular items when comparing users, and to active users when comparing items. By default
        it is "sqrt" for ranking by cosine, and otherwise "none".
    alpha, beta, k1, b : float, optional
        The settings of a metric that has them.
    center : {"none", "mean", "zscore", "baseline"}, default "baseline"
        For predicting: how the neighbours' ratings are normalised before they are averaged.
    damping : float, optional
        For predicting: added to the sum of the similarities. By default 0.25 with the default center, and else 0.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
"""


@dataclass(eq=False, repr=False)
class KNN(Recommender):
    """The arguments and the fitting that UserKNN and ItemKNN share."""

    by_item: ClassVar[bool]
    mean_scorer: ClassVar[type[NeighborMean]]

    k: int | None = argument(check_int)
    metric: str | None = argument(partial(check_choice, options=METRICS))
    _: KW_ONLY
    center: str | None = argument(partial(check_choice, options=CENTERS))
    damping: float | None = argument(check_number)
    # `Measure` checks the rest.
    binary: bool | None = None
    shrinkage: float | None = None
    min_support: int = 1
    discount: str | None = None
    alpha: float | None = None
    beta: float | None = None
    k1: float | None = None
    b: float | None = None

    def _defaults(self) -> Mapping[str, Any]:
        defaults = dict(super()._defaults())
        if self.metric not in (None, defaults["metric"]):  # the defaults were tuned for the default metric only
            metric = METRICS[str(self.metric)]
            defaults["shrinkage"] = CORATED_SHRINKAGE if metric.corated else 0.0
            defaults["discount"] = "none"
            defaults["binary"] = defaults["binary"] and not metric.needs_values
        if self.center not in (None, "baseline"):
            defaults["damping"] = 0.0
        return defaults

    def _check_together(self, settings: Settings) -> None:
        self.measure_for(settings)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        if settings.feedback == "explicit":
            return {"k": Span(15, 200), "shrinkage": Span(10.0, 1000.0), "damping": Span(0, 1.0)}
        return {"k": Span(10, 600), "shrinkage": Span(0.5, 200.0)} | ({} if self.metric else {"discount": ["none"]})

    def measure_for(self, settings: Settings) -> Measure:
        """Return the similarity measure (the metric and its options) that the resolved `settings` describe."""
        given = {name: value for name in _MEASURE_ARGUMENTS if (value := getattr(settings, name)) is not None}
        return Measure(settings.metric, rows_are_items=self.by_item, **given)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        similarities = self._similarities(ratings, settings)
        comparison = similarities.among_known()  # this raises if the metric cannot take the values
        return self._scorer(similarities, settings, partial(_find_neighbors, comparison, settings))

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        def stored_lists(size: int, k: int) -> Lists:
            neighbors = stored.array("neighbors", np.int32, (size, k), -1, size - 1)
            return neighbors, stored.array("similarities", np.float32, (size, k), 0, np.inf)

        return self._scorer(self._similarities(ratings, settings), settings, stored_lists)

    def _similarities(self, ratings: Ratings, settings: Settings) -> MetricSimilarities:
        measure = self.measure_for(settings)
        require_values(measure, ratings.has_values)
        return MetricSimilarities(ratings, measure, settings.n_jobs)

    def _scorer(
        self, similarities: MetricSimilarities, settings: Settings, lists: Callable[[int, int], Lists]
    ) -> Scorer:
        """Return the scorer for ranking or for predicting.

        Only ranking calls `lists(row count, k)` to get each row's neighbours. Predicting finds neighbours separately
        for each (user, item) pair.
        """
        ratings = similarities.ratings
        if settings.feedback == "explicit":
            biases = Biases(ratings.matrix)
            return self.mean_scorer(ratings, similarities, biases, settings.k, settings.center, settings.damping)
        size = ratings.shape[self.by_item]
        return self.ranking_scorer(ratings, settings, *lists(size, min(settings.k, size)))

    def ranking_scorer(
        self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray
    ) -> Scorer:
        """Return the scorer that ranks items for the users of `ratings`, under the resolved `settings`.

        `neighbors` and `weights` have the shape (rows, k). They hold each row's nearest rows, padded with -1, and the
        similarities to those rows.
        """
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class UserKNN(KNN):
    __doc__ = f"""Scores an item by the similarities of the user's k nearest users who have it.

    See Resnick, Iacovou, Suchak, Bergstrom and Riedl (1994), "GroupLens: An Open Architecture for Collaborative
    Filtering of Netnews".

    Parameters
    ----------{_SHARED_DOCS}"""

    by_item = False
    mean_scorer = UserMean
    defaults = {"implicit": _RANKING_DEFAULTS | {"shrinkage": 5.0}, "explicit": _PREDICTING_DEFAULTS}

    def ranking_scorer(
        self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray
    ) -> Scorer:
        """Return the scorer for `ratings` and `settings`, given each user's `neighbors` and their `weights`."""
        # A new similarities object holds no prepared rows, so their memory is freed until a visitor needs them.
        return UserUser(neighbors, weights, self._similarities(ratings, settings))


@dataclass(eq=False, repr=False)
class ItemKNN(KNN):
    __doc__ = f"""Scores an item by its similarities to the user's items.

    For predicting, see Sarwar, Karypis, Konstan and Riedl (2001), "Item-Based Collaborative Filtering Recommendation
    Algorithms". For ranking, see Deshpande and Karypis (2004), "Item-Based Top-N Recommendation Algorithms".

    Parameters
    ----------{_SHARED_DOCS}    scoring : {{"gather", "scatter"}}, default "gather"
        For ranking. With "gather", an item in the user's history counts if it is among the scored item's k nearest.
        With "scatter", it counts if the scored item is among the history item's k nearest.
    """

    by_item = True
    mean_scorer = ItemMean
    defaults = {
        "implicit": _RANKING_DEFAULTS | {"shrinkage": 20.0, "scoring": "gather"},
        "explicit": _PREDICTING_DEFAULTS,
    }

    _: KW_ONLY
    scoring: str | None = argument(partial(check_choice, options=("gather", "scatter")))

    def ranking_scorer(
        self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray
    ) -> Scorer:
        """Return the scorer for `ratings` and `settings`, given each item's `neighbors` and their `weights`."""
        return SparseWeights(ratings.items, neighbors, weights, incoming=settings.scoring == "gather")


def needs_reversed_scores(settings: Settings, rows: PreparedRows) -> bool:
    """Return whether each neighbour list must be scored again, from the neighbour to the list's owner.

    Scoring needs the similarity from the user's item to the scored item. A "gather" list belongs to the scored item, so
    it holds the opposite direction. That matters only for an asymmetric metric.
    """
    return getattr(settings, "scoring", None) == "gather" and not np.array_equal(rows.as_query, rows.as_candidate)


def _find_neighbors(comparison: Comparison, settings: Settings, size: int, k: int) -> Lists:
    """Return each row's k nearest rows, and the weights that scoring uses for them."""
    neighbors, weights, _ = comparison.top(k, None, settings.n_jobs)
    if needs_reversed_scores(settings, comparison.queries):
        scored, ranks = np.nonzero(neighbors >= 0)
        weights[scored, ranks] = comparison.at(neighbors[scored, ranks], scored, settings.n_jobs)
    return neighbors, weights
