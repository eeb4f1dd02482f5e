"""The models by name, and opening a saved one."""

from os import PathLike
from typing import Any

from fastcf.errors import InputError, check_choice
from fastcf.io.archive import Archive
from fastcf.models.als import ALS
from fastcf.models.base import Recommender
from fastcf.models.baselines import Bias, Popular
from fastcf.models.cmf import CMF
from fastcf.models.knn import ItemKNN, UserKNN
from fastcf.models.ust import UST

MODELS: dict[str, type[Recommender]] = {
    "item-knn": ItemKNN,
    "user-knn": UserKNN,
    "als": ALS,
    "cmf": CMF,
    "ust": UST,
    "popular": Popular,
    "bias": Bias,
}
BASELINES = {"implicit": Popular, "explicit": Bias}


def name_of(model: Recommender) -> str:
    return next(name for name, kind in MODELS.items() if type(model) is kind)


def fitted(model: Recommender, ratings: Any, source: Any = None) -> Recommender:
    """Fit any model, giving `source` to one that transfers."""
    return model.fit(ratings, source) if isinstance(model, CMF | UST) else model.fit(ratings)


def load(path: str | PathLike) -> Recommender:
    """Open a model that `save` or `fastcf fit` wrote."""
    try:
        return _restored(Archive(path))
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None


def _restored(stored: Archive) -> Recommender:
    kinds = {kind.__name__: kind for kind in MODELS.values()}
    kind = kinds[check_choice("model", stored.header.get("model"), kinds)]
    params, settings = stored.header.get("params"), stored.header.get("settings")
    if not (isinstance(params, dict) and isinstance(settings, dict)):
        raise InputError("its arguments are missing")
    model = kind().set_params(**params)
    model.settings = kind().set_params(**settings)._resolved()
    model.users, model.items = stored.ids("users"), stored.ids("items")
    model.ratings = stored.matrix("ratings", (len(model.users), len(model.items)))
    if not model.ratings.nnz:
        raise InputError("it holds no ratings")
    model.dislike_below = stored.threshold("dislike_below")
    model._restore(stored)
    return model
