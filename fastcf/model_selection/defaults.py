"""Which model is used when none is named. Every command takes its defaults from here."""

from collections.abc import Collection, Sequence
from typing import Any

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice
from fastcf.io.items import with_items
from fastcf.io.reading import as_ratings
from fastcf.model_selection.grid import TREND_SETTINGS, Variant, arguments_of
from fastcf.models.base import Recommender
from fastcf.models.registry import MODELS
from fastcf.models.trending.model import Trending
from fastcf.runtime import blocks
from fastcf.types import ItemsLike, RatingsLike

# For each feedback, the models that `eval` and `tune` compare. The first is the default.
_USUAL_MODELS = {
    "implicit": ("ease", "item-knn", "user-knn", "als"),
    "explicit": ("bpmf", "als", "item-knn", "user-knn"),
}


def fit(
    ratings: RatingsLike,
    items: ItemsLike | Sequence[str] | None = None,
    feedback: str = "implicit",
    *,
    n_jobs: int = -1,
) -> Recommender:
    """Fit the default model, as `fastcf fit` does. Its `summary` says what was chosen from the data.

    For ranking, the default is `EASE()`, wrapped in `Trending` if the ratings have times. For predicting ratings, it
    is `BPMF`.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        What to learn from.
    items : path, DataFrame, ItemTable or list of str, optional
        An item table, as `fastcf.read_items` reads it; or the columns of a DataFrame of ratings that describe the
        items. The model can then list items that have no ratings.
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
        data = with_items(as_ratings(ratings), items, ratings)
    return with_default_trend(model, data).fit(data)


def default_name(feedback: str, settings: Collection[str] = (), sources: Collection[str] = ()) -> str:
    """Return the name of the model to use when none is named.

    `settings` are the names of the arguments that the user gave. If the default model does not take one of them and
    ItemKNN does, as with `metric`, the result is "item-knn". Likewise `regularization` chooses ALS in place of BPMF.
    """
    name = usual_names(feedback, sources)[0]
    not_taken = set(settings) - {*arguments_of(MODELS[name], (), feedback), *TREND_SETTINGS}
    others = () if sources else ("item-knn", "als") if name == "bpmf" else ("item-knn",)
    return next((other for other in others if not not_taken.isdisjoint(MODELS[other]().get_params())), name)


def usual_names(feedback: str, sources: Collection[str] = (), split: str | None = None) -> list[str]:
    """Return the names of the models to compare when none is named, with the default model first.

    `sources` holds "source" or "item_source" if other domains were given, and selects the transfer models. A `split`
    that tests what comes next adds the next-item model. One that tests new items leaves only the model with features.
    """
    check_choice("feedback", feedback, _USUAL_MODELS)
    if "item_source" in sources:
        return ["cst", *(["cmf"] if "source" in sources else []), "als"]
    if sources:
        return ["cmf", "als"]
    usual = list(_USUAL_MODELS[feedback])
    if split == "items":
        return usual[:1]
    return [*usual, "next-item"] if split in ("last", "sessions") and feedback == "implicit" else usual


def with_default_model(usual: list[Variant], ratings: Ratings) -> tuple[list[Variant], int]:
    """Make sure that a comparison includes the model that `fit` would build. Return the models and that one's index.

    `usual` starts with the plain default model. If `fit` would wrap it in `Trending`, the wrapped model comes second.
    """
    plain, *others = usual
    default = with_default_trend(plain.model, ratings)
    if default is plain.model:
        return usual, 0
    is_included = isinstance(others[0].model, Trending)
    return (usual if is_included else [plain, Variant(default, {}), *others]), 1


def with_default_trend(model: Recommender, ratings: Ratings) -> Recommender:
    """Wrap the default ranking model in `Trending` if the ratings have times. Return any other model unchanged."""
    is_default = type(model) is MODELS[default_name("implicit")]
    return Trending(model, n_jobs=model.n_jobs) if is_default and ratings.has_common_times else model
