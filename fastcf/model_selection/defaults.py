"""Which model is used when none is named. Every command takes its defaults from here."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice
from fastcf.io.reading import as_ratings
from fastcf.model_selection.grid import Variant, arguments_of
from fastcf.models.base import Recommender
from fastcf.models.registry import MODELS
from fastcf.models.trending.model import Trending
from fastcf.runtime import blocks

if TYPE_CHECKING:
    from fastcf.types import RatingsLike

# For each feedback, the models that `eval` and `tune` compare. The first is the default.
_USUAL = {"implicit": ("ease", "item-knn", "user-knn", "als"), "explicit": ("als", "item-knn", "user-knn")}
TREND_SETTINGS = ("half_life", "strength", "boost")


def fit(ratings: RatingsLike, *, feedback: str = "implicit", n_jobs: int = -1) -> Recommender:
    """Fit the default model, as `fastcf fit` does. Its `summary` says what was chosen from the data.

    For ranking that is `EASE()`, under `Trending` if the ratings have times. For predicting it is explicit `ALS`.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        What to learn from.
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to rank items from who liked what, or to predict ratings.
    n_jobs : int, default -1
        The threads to use; -1 is every core.

    Returns
    -------
    Recommender

    Examples
    --------
    >>> model = fastcf.fit(fastcf.demo())
    >>> top = model.recommend(23, n=5)
    """
    arguments: dict[str, Any] = {"feedback": feedback, "n_jobs": n_jobs}
    model = MODELS[default_name(feedback)](**arguments)
    with blocks.default_threads(n_jobs):
        data = as_ratings(ratings)
    return with_default_trend(model, data).fit(data)


def default_name(feedback: str, settings: Collection[str] = (), sources: Collection[str] = ()) -> str:
    """The model to use when none is named. A setting that only a kNN model has, such as `metric`, asks for ItemKNN."""
    name = usual_names(feedback, sources)[0]
    foreign = set(settings) - {*arguments_of(MODELS[name], (), feedback), *TREND_SETTINGS}
    return "item-knn" if not sources and foreign & MODELS["item-knn"]().get_params().keys() else name


def usual_names(feedback: str, sources: Collection[str] = (), by_order: bool = False) -> list[str]:
    """The models to compare when none is named, with the default first.

    `sources` names the other domains that were given. With `by_order`, the test asks what each user does next.
    """
    check_choice("feedback", feedback, _USUAL)
    if "item_source" in sources:
        return ["cst", *(["cmf"] if "source" in sources else []), "als"]
    if sources:
        return ["cmf", "als"]
    return [*_USUAL[feedback], *(["next-item"] if by_order and feedback == "implicit" else [])]


def with_default_model(usual: list[Variant], ratings: Ratings) -> tuple[list[Variant], int]:
    """The usual models of a comparison, with the one that `fit` would give among them; and its place."""
    plain, *others = usual
    default = with_default_trend(plain.model, ratings)
    if default is plain.model:
        return usual, 0
    has_it = isinstance(others[0].model, Trending)
    return (usual if has_it else [plain, Variant(default, {}), *others]), 1


def with_default_trend(model: Recommender, ratings: Ratings) -> Recommender:
    """The default ranking model goes under the trend if the ratings have times. Any other model stays as it is."""
    is_default = type(model) is MODELS[default_name("implicit")]
    return Trending(model, n_jobs=model.n_jobs) if is_default and ratings.has_common_times else model
