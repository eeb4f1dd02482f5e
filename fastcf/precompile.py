"""The work that `fastcf compile` runs: a small job of every kind, so that every kernel is compiled for every type."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from fastcf import kernels
from fastcf.data.generator import generate
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.evaluate import evaluate
from fastcf.evaluation.splits import split
from fastcf.io.reading import read
from fastcf.kernels.ease.regression import Regression
from fastcf.kernels.ease.sparse import WHOLE_GRAM_ITEMS, sparse_weights
from fastcf.kernels.factors.products import PANEL
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import METRICS, Measure
from fastcf.kernels.similarity.pruned import Pruned
from fastcf.kernels.similarity.screened import BAND, Screened
from fastcf.kernels.topk.selection import merge_order
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.als import ALS
from fastcf.models.base import Recommender
from fastcf.models.bpmf import BPMF
from fastcf.models.ease import EASE
from fastcf.models.knn import ItemKNN
from fastcf.models.next_item import NextItem
from fastcf.models.registry import MODELS, fit_with_sources, load
from fastcf.models.scorers.item_item import SparseWeights
from fastcf.models.scorers.queries import Queries, as_allowed
from fastcf.models.scorers.trend import WithTrend
from fastcf.models.trending.model import Trending
from fastcf.models.trending.popularity import CountsOf
from fastcf.neighbors import similarity

Step = Callable[[], None]

_HOUR = 3600
# An array of one panel has another layout than one of several, and so another signature.
_NARROW = PANEL // 2
_WIDE = 2 * PANEL


def steps() -> Iterator[Step]:
    """Yield the jobs, as functions without arguments. They may run in any order."""
    # The data chooses the strategy: tiles where rows overlap a lot, and scattering where they seldom do.
    dense = _timed(generate(120, 60, 2400))
    wide = _timed(generate(1500, 5 * WHOLE_GRAM_ITEMS, 3 * WHOLE_GRAM_ITEMS))
    yield partial(_read_and_split, dense)
    for ratings in (dense, wide):
        yield partial(_compare, ratings)
        yield partial(_use_arrays, ratings.matrix)
    yield partial(_use_item_table, dense)
    yield partial(_prune, wide.matrix)
    yield partial(_screen, dense.matrix)
    yield partial(_use, Trending(EASE()), dense)
    for model in _models():
        yield partial(_use, model, dense)
    # These have other kernels for a large catalogue.
    for model in (EASE(k=_NARROW), NextItem(window=2), ItemKNN(feedback="explicit")):
        yield partial(_use, model, wide)


def _finish_default_model() -> None:
    """Run the default model's kernels that come after its search for neighbours, in the order that it needs them."""
    ratings = generate(30, 20, 100)
    ratings = replace(ratings, times=np.arange(len(ratings)), has_clock=True)
    items = np.arange(len(ratings.items))
    neighbors = np.roll(items, 1).astype(np.int32)[:, None]
    weights = sparse_weights(Regression.of(ratings.liked, 1, 0, 0, 1), items, neighbors, 1)
    scorer = WithTrend(SparseWeights(ratings.items, neighbors, weights, incoming=True), 1, 0, CountsOf(ratings, None))
    scorer.top(Queries(ratings, frozen(items[:1], np.uint32), True, as_allowed(items >= 0), ratings.seen, 1), 1)


def _timed(ratings: Ratings) -> Ratings:
    """Return the same ratings with a random time for each."""
    frame = ratings.to_frame()
    hours = np.random.default_rng(0).permutation(len(frame))
    return read(frame.assign(time=1_700_000_000 + _HOUR * hours))


def _models() -> Iterator[Recommender]:
    """Yield each model under each feedback, with each setting that has its own kernels, and again under a trend."""
    usual = [kind(feedback=feedback) for kind in MODELS.values() for feedback in kind.defaults]
    special = [EASE(k=_WIDE), ALS(cg_steps=None), ItemKNN(scoring="scatter")]
    for width in (_NARROW, _WIDE):
        special += [EASE(k=width, factors=width), ALS(factors=width), BPMF(width, iterations=1)]
    for model in (*usual, *special):
        yield model
        if model.feedback == "implicit" and not isinstance(model, Trending | NextItem):
            yield Trending(model, strength=1)


def _read_and_split(ratings: Ratings) -> None:
    frame = ratings.to_frame()
    read(frame.assign(quantity=frame.rating - 2))  # some are returns
    with TemporaryDirectory() as folder:
        for times in (frame.time, frame.time + 0.5):  # whole and fractional times sort apart
            frame.assign(time=times).to_csv(path := Path(folder, "ratings.csv"), index=False)
            for method in ("random", "last", "time", "users"):
                split(read(path), method=method)
            NextItem().fit(read(path))


def _compare(ratings: Ratings) -> None:
    user = ratings.to_frame().user[0]
    for metric in METRICS:
        similarity(ratings, metric, "users")
        similarity(ratings, metric, "users", ids=user)


def _use_arrays(matrix: kernels.CSR) -> None:
    """Call the public kernels, and the merge of lists that only a cluster uses."""
    kernels.top_k(kernels.full(matrix), 3)
    lists = kernels.neighbors(matrix)
    merge_order(*lists, *lists)


def _use_item_table(ratings: Ratings) -> None:
    """Fit EASE and BPMF to text, to vectors and to both, and make lists under every rule."""
    ids, rng = ratings.items[:], np.random.default_rng(0)
    vectors = rng.normal(size=(len(ids), _WIDE))
    table = pa.table({"item": ids, "name": [f"a{at % 7} b{at % 5}" for at in ids], "vector": list(vectors)})
    for columns in (["name"], ["vector"], ["name", "vector"]):
        train, described = split(ratings, method="items")[0], table.select(["item", *columns])
        BPMF(iterations=1).fit(train, items=described)
        model = EASE(k=_NARROW).fit(train, items=described)
        model.with_reasons(model.recommend(n=2, diversity=0.5, new_items=1))
        model.similar_items()
        model.recommend_users(ids[0])
    model.recommend(max_per={"name": 1})
    for width in (_NARROW, _WIDE):
        kernels.neighbors(vectors[:, :width])
        kernels.full(vectors[:, :width])


def _prune(matrix: kernels.CSR) -> None:
    """Run the pruned strategy directly, since only large data would choose it."""
    comparison = Comparison.of(Measure(min_score=0.8), matrix)
    Pruned(comparison.job(None, comparison.formula))


def _screen(matrix: kernels.CSR) -> None:
    """Run the screened strategy directly, with values that need each width of cell and enough rows for two bands."""
    matrix = kernels.pack(matrix.entry_rows(), matrix.indices, shape=(BAND + 1, matrix.shape[1]))
    for value in (1, 2, 10_000):
        comparison = Comparison.of(Measure(), matrix.with_data(np.full(matrix.nnz, value)))
        Screened(comparison.job([0], comparison.formula)).top(*empty_lists(1, 1), n_jobs=1, label="")


def _use(model: Recommender, ratings: Ratings) -> None:
    """Fit a model and call all its methods. Repeat that after loading and after an update, which may change types."""
    train, test = split(ratings)
    fit_with_sources(model, train, source=train)
    _ask(model, train, test)
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.npz"))
        loaded = load(path)
        _ask(loaded, train, test)
        loaded.update(test.to_frame()[:2])  # many rows would make it a refit
        _ask(loaded, train, test)


def _ask(model: Recommender, train: Ratings, test: Ratings) -> None:
    pairs = train.to_frame()[:2]
    users = pairs.user.tolist()
    items = pairs.item.tolist()
    evaluate(model, test)
    model.recommend()
    model.recommend(candidates=pairs, exclude_seen=False)
    model.with_reasons(model.recommend(users[0], n=2))
    model.with_reasons(model.recommend_new(items, n=2), items)
    model.score_pairs(users, items)
    if model.feedback == "explicit":
        model.predict(users, items)
    with suppress(InputError):  # not every model has them
        model.similar_items(items)
    if hasattr(model, "similar_users"):
        model.similar_users(users)


if __name__ == "__main__":  # the second process of `cli.compile.second_core`
    for step in [_finish_default_model] if sys.argv[1] == "default" else list(steps())[::-1]:
        step()
