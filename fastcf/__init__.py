"""Exact, fast similarity and collaborative filtering."""

# Each name is imported on first use, so that `fastcf --help` waits for neither Numba nor pandas.
lazy import fastcf.kernels as kernels
lazy import fastcf.reference as reference
lazy from fastcf.data.generator import demo, generate
lazy from fastcf.data.item_table import ItemTable
lazy from fastcf.data.ranking import Ranking
lazy from fastcf.data.ratings import Ratings
lazy from fastcf.distributed.reading import Parts
lazy from fastcf.distributed.recommend import write_recommendations
lazy from fastcf.distributed.similarity import write_similarity
lazy from fastcf.errors import InputError
lazy from fastcf.evaluation.evaluate import evaluate, evaluate_users
lazy from fastcf.evaluation.splits import kfold, split
lazy from fastcf.io.items import read_items
lazy from fastcf.io.reading import read
lazy from fastcf.matching import match
lazy from fastcf.model_selection.compare import compare
lazy from fastcf.model_selection.defaults import fit
lazy from fastcf.model_selection.tune import tune
lazy from fastcf.models.als import ALS
lazy from fastcf.models.base import ExplicitRecommender, Recommender
lazy from fastcf.models.baselines import Bias, Popular
lazy from fastcf.models.bpmf import BPMF
lazy from fastcf.models.ease import EASE
lazy from fastcf.models.knn import ItemKNN, UserKNN
lazy from fastcf.models.next_item import NextItem
lazy from fastcf.models.params import Span
lazy from fastcf.models.registry import load, updating
lazy from fastcf.models.scorers.base import Scorer
lazy from fastcf.models.scorers.queries import Queries
lazy from fastcf.models.transfer.cmf import CMF
lazy from fastcf.models.transfer.cst import CST
lazy from fastcf.models.transfer.rmgm import RMGM
lazy from fastcf.models.transfer.ust import UST
lazy from fastcf.models.trending.model import Trending
lazy from fastcf.neighbors import similarity
lazy from fastcf.runtime.progress_bar import progress

__version__ = "0.3.0"

__all__ = [
    "ALS",
    "BPMF",
    "Bias",
    "CMF",
    "CST",
    "EASE",
    "ExplicitRecommender",
    "InputError",
    "ItemKNN",
    "ItemTable",
    "NextItem",
    "Parts",
    "Popular",
    "Queries",
    "RMGM",
    "Ranking",
    "Ratings",
    "Recommender",
    "Scorer",
    "Span",
    "Trending",
    "UST",
    "UserKNN",
    "compare",
    "demo",
    "evaluate",
    "evaluate_users",
    "fit",
    "generate",
    "kernels",
    "kfold",
    "load",
    "match",
    "progress",
    "read",
    "read_items",
    "reference",
    "similarity",
    "split",
    "tune",
    "updating",
    "write_recommendations",
    "write_similarity",
]
