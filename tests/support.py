"""Seeded matrices and list checks that several test files share."""

import os
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import fastcf
from fastcf import kernels
from fastcf.models.registry import fit_with_sources

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell, signals or symbolic links")

VALUES = {
    "binary": lambda rng, n: np.ones(n),
    "stars": lambda rng, n: rng.integers(1, 6, n),
    "half-stars": lambda rng, n: rng.integers(1, 11, n) / 2,
    "with-zeros": lambda rng, n: rng.integers(0, 4, n),
    "largest-bytes": lambda rng, n: rng.integers(29, 32, n),
    "counts": lambda rng, n: rng.integers(1, 300, n),
    "large-counts": lambda rng, n: rng.integers(1, 350_000, n),
    "signed": lambda rng, n: rng.integers(-2, 3, n),
    "continuous": lambda rng, n: rng.integers(5, 500, n) / 97,
}


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def random_matrix(rows, columns, density=0.3, values="stars", seed=0):
    """Rows of very different lengths, some of them empty."""
    rng = np.random.default_rng(seed)
    i, j = np.nonzero(rng.random((rows, columns)) < density * rng.uniform(0, 2, (rows, 1)))
    return kernels.pack(i, j, VALUES[values](rng, len(i)), (rows, columns))


def observed(full, density, rng):
    """A random share of a full matrix, as ratings."""
    i, j = np.nonzero(rng.random(full.shape) < density)
    return fastcf.Ratings.from_sparse(kernels.pack(i, j, full[i, j], full.shape))


def assert_best(indices, scores, truth, above=0.0, tolerance=1e-5):
    """Each list holds its row's best scores in `truth` (NaN: not allowed), once each and in order."""
    slack = tolerance * (1e-3 + np.abs(np.nan_to_num(truth)).max(initial=0))
    is_listed = indices >= 0
    assert len(indices) == len(truth) and (is_listed[:, :-1] >= is_listed[:, 1:]).all()
    assert (indices[~is_listed] == -1).all() and (scores[~is_listed] == 0).all()
    cells, given = (is_listed.nonzero()[0], indices[is_listed]), scores[is_listed]
    assert (np.abs(given - truth[cells]) <= slack).all() and (given > above).all()
    assert (np.lexsort((cells[1], -given, cells[0])) == np.arange(len(given))).all()
    is_left_out = np.ones(truth.shape, bool)
    is_left_out[cells] = False
    assert (~is_left_out).sum() == len(given)
    bars = np.where(is_listed[:, -1], scores[:, -1].astype(float), above)
    assert not (is_left_out & (truth > bars[:, None] + slack)).any()


def rated_frame(users=60, items=40, seed=0, text=True):
    """Generated stars and times as a table, with text ids unless told otherwise."""
    return _rated_frame(users, items, seed, text).copy()


@cache
def _rated_frame(users, items, seed, text):
    frame = fastcf.generate(users, items, users * items // 5, seed=seed).to_frame()
    frame["time"] = np.random.default_rng(seed).integers(1_600_000_000, 1_700_000_000, len(frame))
    return frame.assign(user="u" + frame.user.astype(str), item="i" + frame.item.astype(str)) if text else frame


def topic_shop():
    """A log and an item table. User u likes the items of topic u % 4, and the last eight items have no ratings."""
    rng, items = np.random.default_rng(0), np.arange(48)
    topics = ["wool hat scarf glove", "tea pot cup jug", "garden hose rake seed", "lamp bulb shade wire"]
    names = [f"{' '.join(rng.choice(topics[item % 4].split(), 3, replace=False))} no{item}" for item in items]
    tags = ["|".join(rng.choice(list("abcde"), rng.integers(3), replace=False)) for _ in items]
    table = pd.DataFrame({"item": items, "name": names, "topic": items % 4, "tags": tags, "price": 5 + items / 2})
    users, liked = np.nonzero(rng.random((80, 40)) < np.where(np.arange(80)[:, None] % 4 == items[:40] % 4, 0.6, 0.02))
    times = 1_700_000_000 + 86_400 * users + rng.integers(10**6, size=len(users))
    return pd.DataFrame({"user": users, "item": liked, "time": times}), table


MODELS = {
    "ease": lambda: fastcf.EASE(k=8, regularization=5),
    "ease-dense": lambda: fastcf.EASE(regularization=5),
    "ease-factors": lambda: fastcf.EASE(k=8, regularization=5, factors=3),
    "item-knn": lambda: fastcf.ItemKNN(k=8),
    "item-knn-explicit": lambda: fastcf.ItemKNN(k=5, feedback="explicit"),
    "user-knn": lambda: fastcf.UserKNN(k=8),
    "user-knn-explicit": lambda: fastcf.UserKNN(k=5, feedback="explicit", metric="pearson", center="zscore"),
    "als": lambda: fastcf.ALS(factors=18, regularization=1),
    "als-explicit": lambda: fastcf.ALS(factors=3, feedback="explicit"),
    "bpmf": lambda: fastcf.BPMF(3, 10),
    "cmf": lambda: fastcf.CMF(factors=4, feedback="implicit", regularization=1),
    "cmf-explicit": lambda: fastcf.CMF(factors=2, regularization=2),
    "cmf-plain": lambda: fastcf.CMF(biases=False),
    "ust": lambda: fastcf.UST(k=5),
    "ust-unimputed": lambda: fastcf.UST(impute=False, center="mean"),
    "rmgm": lambda: fastcf.RMGM(4, 3),
    "cst": lambda: fastcf.CST(3),
    "trending": fastcf.Trending,
    "ease-trend": lambda: fastcf.Trending(fastcf.EASE(k=8, regularization=5), strength=1, boost=1.5),
    "user-knn-trend": lambda: fastcf.Trending(fastcf.UserKNN(k=8), "30d", 0.5),
    "cmf-trend": lambda: fastcf.Trending(fastcf.CMF(factors=4, feedback="implicit", regularization=1), strength=1.5),
    "next-item": lambda: fastcf.NextItem(window=3),
    "popular": fastcf.Popular,
    "bias": fastcf.Bias,
}


def cases(every, slow):
    """`every` case as a test's parameters. Those in `slow` repeat the paths of others, and so wait for --slow."""
    return [pytest.param(case, marks=[pytest.mark.slow] if case in slow else []) for case in every]


MODEL_CASES = cases(MODELS, slow={"cmf-explicit", "cmf-plain", "ust-unimputed", "user-knn-trend"})


def fit_example(name, **params):
    """One of MODELS, fitted to a small labelled table, and to the sources that it takes."""
    frame = rated_frame()
    ratings = fastcf.Ratings.from_frame(frame.assign(title="Film " + frame.item), labels="title")
    return fit_with_sources(
        MODELS[name]().set_params(**params), ratings, rated_frame(50, 30, seed=1), rated_frame(70, 35, seed=2)
    )


def timed(matrix, **options):
    """A matrix as ratings, in which each user met their items from left to right."""
    return replace(fastcf.Ratings.from_sparse(matrix, **options), times=np.arange(matrix.nnz), has_clock=True)


def triples(ratings):
    return [tuple(row.values())[: 2 + ratings.has_values] for row in ratings.to_arrow().to_pylist()]


def blocks(page, language):
    """The fenced code in a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
