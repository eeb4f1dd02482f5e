"""The table of models by their command-line names, and `load` and `updating`, which open a saved model."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastcf.errors import InputError
from fastcf.io.archive import Archive
from fastcf.io.writing import locked
from fastcf.models import persistence
from fastcf.models.als import ALS
from fastcf.models.base import Recommender
from fastcf.models.baselines import Bias, Popular
from fastcf.models.bpmf import BPMF
from fastcf.models.ease import EASE
from fastcf.models.knn import ItemKNN, UserKNN
from fastcf.models.next_item import NextItem
from fastcf.models.transfer.cmf import CMF
from fastcf.models.transfer.cst import CST
from fastcf.models.transfer.rmgm import RMGM
from fastcf.models.transfer.ust import UST
from fastcf.models.trending.model import Trending
from fastcf.types import Path, RatingsLike

MODELS: dict[str, type[Recommender]] = {
    "ease": EASE,
    "item-knn": ItemKNN,
    "user-knn": UserKNN,
    "als": ALS,
    "bpmf": BPMF,
    "next-item": NextItem,
    "cmf": CMF,
    "ust": UST,
    "rmgm": RMGM,
    "cst": CST,
    "trending": Trending,
    "popular": Popular,
    "bias": Bias,
}
BASELINES = {"implicit": Popular, "explicit": Bias}


def name_of(model: Recommender) -> str:
    """Return a model's name as the command line shows it, such as "als" or "ease+trend"."""
    if isinstance(model, Trending) and model.model:
        return f"{name_of(model.model)}+trend"
    return next((name for name, kind in MODELS.items() if type(model) is kind), type(model).__name__)


def fit_with_sources(
    model: Recommender, ratings: RatingsLike, source: RatingsLike | None = None, item_source: RatingsLike | None = None
) -> Recommender:
    """Fit any model. A source is passed on only if the model takes one."""
    needed = model.sources_needed
    return model.fit(ratings, source if "source" in needed else None, item_source if "item_source" in needed else None)


def load(path: Path) -> Recommender:
    """Open a model that `save` or `fastcf fit` wrote.

    Parameters
    ----------
    path : str or path
        The file. Nothing in it is run: the class of a model of your own must be imported already.
    """
    try:
        return persistence.restored(
            Archive(path), {persistence.saved_name(kind): kind for kind in _subclasses(Recommender)}
        )
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None


@contextmanager
def updating(path: Path) -> Iterator[Recommender]:
    """Open a saved model for a change, and save it at the end of the block. Other processes that do so must wait.

    Parameters
    ----------
    path : str or path
        The model file. It stays as it was if the block raises an error, or changes nothing.

    Examples
    --------
    >>> with fastcf.updating("model.npz") as model:
    ...     model.update("today.csv")
    """
    with locked(path):
        model = load(path)
        before = model.fitted
        yield model
        if model.fitted is not before:
            model.save(path)


def _subclasses(kind: type[Recommender]) -> Iterator[type[Recommender]]:
    """Yield the classes that a saved file may name: fastcf's own models, and those that the user has defined."""
    for child in kind.__subclasses__():
        if child in MODELS.values() or not child.__module__.startswith("fastcf."):
            yield child
        yield from _subclasses(child)
