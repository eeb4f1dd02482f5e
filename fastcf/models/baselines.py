"""The baselines that other models must beat: the most popular items, and the mean rating with biases."""

from dataclasses import dataclass

from fastcf.data.ratings import Ratings
from fastcf.kernels.sparse.biases import ITEM_PENALTY, SWEEPS, USER_PENALTY
from fastcf.models.base import ExplicitRecommender, Recommender
from fastcf.models.params import Ranges, Settings, Span, argument, check_iterations, check_penalty
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.serving.fallback import popularity


@dataclass(eq=False, repr=False)
class Popular(Recommender):
    """Ranks items by how many users like them.

    Parameters
    ----------
    feedback : {"implicit"}, default "implicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        return popularity(ratings.likes.column_counts)


@dataclass(eq=False, repr=False, kw_only=True)
class Bias(ExplicitRecommender):
    """Predicts the mean rating, plus a bias for the user and one for the item.

    This is the baseline estimate of Koren (2010), "Factor in the neighbors".

    Parameters
    ----------
    iterations : int, default 10
        Sweeps over the items and then the users.
    user_regularization : float, default 15
    item_regularization : float, default 10
        A bias is a mean that this many ratings of no bias hold back.
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    iterations: int = argument(check_iterations, SWEEPS)
    user_regularization: float = argument(check_penalty, USER_PENALTY)
    item_regularization: float = argument(check_penalty, ITEM_PENALTY)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        return {"user_regularization": Span(1.0, 50.0), "item_regularization": Span(1.0, 50.0)}

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        return Biases(ratings.matrix, (settings.iterations, settings.user_regularization, settings.item_regularization))
