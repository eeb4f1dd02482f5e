"""UserKNN and ItemKNN: the same arguments, with the matrix turned one way or the other."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import METRICS, Measure, PreparedRows
from fastcf.models.base import Recommender
from fastcf.models.params import Ranges, Settings, Span, argument
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.item_item import SparseWeights
from fastcf.models.scorers.neighbor_mean import CENTERS, ItemMean, NeighborMean, UserMean
from fastcf.models.scorers.similarities import MetricSimilarities
from fastcf.models.scorers.user_user import UserUser
from fastcf.neighbors import CORATED_SHRINKAGE, require_values

_RANKING = {"k": 100, "metric": "cosine", "binary": True, "discount": "sqrt"}
_PREDICTING = {
    "k": 40,
    "metric": "pearson_baseline",
    "binary": False,
    "shrinkage": 100.0,
    "discount": "none",
    "center": "baseline",
    "damping": 0.25,
}
_OF_THE_MEASURE = ("binary", "shrinkage", "min_support", "discount", "alpha", "beta", "k1", "b")
_SHARED_DOCS = """
    k : int, default 100; for predicting, 40
        The neighbours that count.
    metric : str, default "cosine"; for predicting, "pearson_baseline"
        One of `fastcf.kernels.METRICS`.
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to rank by summed similarity, or to predict a rating as the neighbours' weighted mean.
    binary : bool, optional
        Count every rating as 1. By default it does so for ranking, unless the metric needs the values.
    shrinkage : float, optional
        Damps pairs that share little. With the default metric it is 5 for UserKNN, 20 for ItemKNN and 100 for
        predicting. With another it is 50 if that is co-rated, and else 0.
    min_support : int, default 1
        The fewest ratings that a pair must share.
    discount : {"none", "log", "sqrt"}, optional
        Weights down what many have. By default it is "sqrt" for ranking by cosine, and else "none".
    alpha, beta, k1, b : float, optional
        The settings of a metric that has them.
    center : {"none", "mean", "zscore", "baseline"}, default "baseline"
        For predicting: what the neighbours' ratings are measured from.
    damping : float, optional
        For predicting: added to the sum of the similarities. By default 0.25 with the default center, and else 0.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
"""


@dataclass(eq=False, repr=False)
class KNN(Recommender):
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
        if self.metric not in (None, defaults["metric"]):  # the tuned shrinkage and discount suit that one alone
            metric = METRICS[str(self.metric)]
            defaults["shrinkage"] = CORATED_SHRINKAGE if metric.corated else 0.0
            defaults["discount"] = "none"
            defaults["binary"] = defaults["binary"] and not metric.needs_values
        if self.center not in (None, "baseline"):
            defaults["damping"] = 0.0
        return defaults

    def _check_together(self, settings: Settings) -> None:
        self._measure(settings)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        if settings.feedback == "explicit":
            return {"k": Span(15, 200), "shrinkage": Span(10.0, 1000.0), "damping": Span(0, 1.0)}
        return {"k": Span(10, 600), "shrinkage": Span(0.5, 200.0)} | ({} if self.metric else {"discount": ["none"]})

    def _measure(self, settings: Settings) -> Measure:
        given = {name: value for name in _OF_THE_MEASURE if (value := getattr(settings, name)) is not None}
        return Measure(settings.metric, rows_are_items=self.by_item, **given)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        similarities = self._similarities(ratings, settings)
        comparison = similarities.among_known()  # which refuses values that the metric cannot take
        return self._scorer(similarities, settings, partial(_nearest, comparison, settings))

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        def stored_lists(size: int, k: int) -> Lists:
            neighbors = stored.array("neighbors", np.int32, (size, k), -1, size - 1)
            return neighbors, stored.array("similarities", np.float32, (size, k), 0, np.inf)

        return self._scorer(self._similarities(ratings, settings), settings, stored_lists)

    def _similarities(self, ratings: Ratings, settings: Settings) -> MetricSimilarities:
        measure = self._measure(settings)
        require_values(measure, ratings.has_values)
        return MetricSimilarities(ratings, measure, settings.n_jobs)

    def _scorer(
        self, similarities: MetricSimilarities, settings: Settings, lists: Callable[[int, int], Lists]
    ) -> Scorer:
        """Ranking keeps `lists(rows, k)` of neighbours. Predicting finds them anew for each pair."""
        ratings = similarities.ratings
        if settings.feedback == "explicit":
            biases = Biases(ratings.matrix)
            return self.mean_scorer(ratings, similarities, biases, settings.k, settings.center, settings.damping)
        size = ratings.shape[self.by_item]
        return self._graph_scorer(ratings, settings, *lists(size, min(settings.k, size)))

    def _graph_scorer(self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray) -> Scorer:
        raise NotImplementedError


def runs_against_lists(settings: Settings, rows: PreparedRows) -> bool:
    """An asymmetric metric must run from the user's item to the scored one, which is against a gathering list."""
    return getattr(settings, "scoring", None) == "gather" and not np.array_equal(rows.as_query, rows.as_candidate)


def _nearest(comparison: Comparison, settings: Settings, size: int, k: int) -> Lists:
    neighbors, weights, _ = comparison.top(k, None, settings.n_jobs)
    if runs_against_lists(settings, comparison.queries):
        scored, ranks = np.nonzero(neighbors >= 0)
        weights[scored, ranks] = comparison.at(neighbors[scored, ranks], scored, settings.n_jobs)
    return neighbors, weights


@dataclass(eq=False, repr=False)
class UserKNN(KNN):
    __doc__ = f"""Scores an item by the similarities of the user's k nearest users who have it.

    Parameters
    ----------{_SHARED_DOCS}"""

    by_item = False
    mean_scorer = UserMean
    defaults = {"implicit": _RANKING | {"shrinkage": 5.0}, "explicit": _PREDICTING}

    def _graph_scorer(self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray) -> Scorer:
        # Fresh similarities let the prepared rows' memory go, until a visitor needs them.
        return UserUser(neighbors, weights, self._similarities(ratings, settings))


@dataclass(eq=False, repr=False)
class ItemKNN(KNN):
    __doc__ = f"""Scores an item by its similarities to the user's items.

    Parameters
    ----------{_SHARED_DOCS}    scoring : {{"gather", "scatter"}}, default "gather"
        For ranking: an item of the user's counts if it is among the scored item's k nearest, or the other way round.
    """

    by_item = True
    mean_scorer = ItemMean
    defaults = {"implicit": _RANKING | {"shrinkage": 20.0, "scoring": "gather"}, "explicit": _PREDICTING}

    _: KW_ONLY
    scoring: str | None = argument(partial(check_choice, options=("gather", "scatter")))

    def _graph_scorer(self, ratings: Ratings, settings: Settings, neighbors: np.ndarray, weights: np.ndarray) -> Scorer:
        return SparseWeights(ratings.items, neighbors, weights, incoming=settings.scoring == "gather")
