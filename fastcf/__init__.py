"""Exact, fast similarity and collaborative filtering."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fastcf import kernels as kernels
    from fastcf import reference as reference
    from fastcf.cluster.parts import Parts as Parts
    from fastcf.errors import InputError as InputError
    from fastcf.evaluation.scores import evaluate as evaluate
    from fastcf.evaluation.scores import evaluate_users as evaluate_users
    from fastcf.evaluation.splits import kfold as kfold
    from fastcf.evaluation.splits import split as split
    from fastcf.generator import demo as demo
    from fastcf.generator import generate as generate
    from fastcf.models.als import ALS as ALS
    from fastcf.models.base import ExplicitRecommender as ExplicitRecommender
    from fastcf.models.base import Recommender as Recommender
    from fastcf.models.baselines import Bias as Bias
    from fastcf.models.baselines import Popular as Popular
    from fastcf.models.catalog import load as load
    from fastcf.models.catalog import updating as updating
    from fastcf.models.ease import EASE as EASE
    from fastcf.models.knn import ItemKNN as ItemKNN
    from fastcf.models.knn import UserKNN as UserKNN
    from fastcf.models.next_item import NextItem as NextItem
    from fastcf.models.queries import Queries as Queries
    from fastcf.models.ranges import Span as Span
    from fastcf.models.scorers.base import Scorer as Scorer
    from fastcf.models.transfer.cmf import CMF as CMF
    from fastcf.models.transfer.cst import CST as CST
    from fastcf.models.transfer.rmgm import RMGM as RMGM
    from fastcf.models.transfer.ust import UST as UST
    from fastcf.models.trending import Trending as Trending
    from fastcf.neighbors import similarity as similarity
    from fastcf.neighbors import write_similarity as write_similarity
    from fastcf.ranking import Ranking as Ranking
    from fastcf.ratings import Ratings as Ratings
    from fastcf.ratings import read as read
    from fastcf.runtime.bar import progress as progress
    from fastcf.selection.comparison import compare as compare
    from fastcf.selection.defaults import fit as fit
    from fastcf.selection.tuning import tune as tune
    from fastcf.sharded.recommending import write_recommendations as write_recommendations

# Names load on first use, so that `fastcf --help` pays for neither Numba nor pandas.
_HOMES = {
    "Parts": "cluster.parts",
    "write_similarity": "neighbors",
    "write_recommendations": "sharded.recommending",
    "ExplicitRecommender": "models.base",
    "Recommender": "models.base",
    "Scorer": "models.scorers.base",
    "Queries": "models.queries",
    "EASE": "models.ease",
    "ALS": "models.als",
    "Bias": "models.baselines",
    "CMF": "models.transfer.cmf",
    "CST": "models.transfer.cst",
    "RMGM": "models.transfer.rmgm",
    "ItemKNN": "models.knn",
    "NextItem": "models.next_item",
    "Popular": "models.baselines",
    "Trending": "models.trending",
    "UST": "models.transfer.ust",
    "UserKNN": "models.knn",
    "fit": "selection.defaults",
    "tune": "selection.tuning",
    "Span": "models.ranges",
    "compare": "selection.comparison",
    "evaluate": "evaluation.scores",
    "evaluate_users": "evaluation.scores",
    "kfold": "evaluation.splits",
    "load": "models.catalog",
    "updating": "models.catalog",
    "split": "evaluation.splits",
    "demo": "generator",
    "generate": "generator",
    "InputError": "errors",
    "progress": "runtime.bar",
    "Ranking": "ranking",
    "Ratings": "ratings",
    "read": "ratings",
    "similarity": "neighbors",
}
_SUBMODULES = ("kernels", "reference")
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fastcf.{name}")
    if name in _HOMES:
        return getattr(import_module(f"fastcf.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastcf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
