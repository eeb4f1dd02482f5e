"""Fitting ALS and recommending, by fastcf and by the peers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import Case, Work, no_worse
from scipy import sparse
from shapes import matrix
from similar import best_scores, sampled

import fastcf

SWEEPS, CG_STEPS = 10, 3
_USERS = range(0, 6000, 30)  # for one-user calls, which are timed as their mean
ONE_USER_CALLS = len(_USERS)


class Setup(NamedTuple):
    """The size of a job, and each contender's weights, which were chosen on a part of its training data."""

    data: str = "ML-1M"
    factors: int = 64
    n: int = 10
    sweeps: int | None = SWEEPS  # ours; None for the default
    alpha: float | None = None  # ours
    irspack: tuple[float, float] = 0.3, 0.01  # alpha0 and reg
    implicit: tuple[float, float] = 60, 3  # regularization and alpha


def held_out_ndcg(name: str, scores_of: Callable[[np.ndarray], np.ndarray]) -> float:
    """Anyone's model, judged by the same code. `scores_of(users)` has their scores of every item."""

    class Scores(fastcf.Scorer):
        def score(self, queries: fastcf.Queries, items: np.ndarray) -> np.ndarray:
            return scores_of(queries.users.astype(int))[:, items]

    class Given(fastcf.Recommender):
        def build(self, ratings: fastcf.Ratings, settings: Any) -> fastcf.Scorer:
            return Scores()

    return Given().fit(binary_train(name)).score(matrix(f"{name}, test").sign())


def _ndcg(setup: Setup, users: np.ndarray, items: np.ndarray) -> float:
    return held_out_ndcg(setup.data, lambda rows: users[rows] @ items.T)


def _less_rmse(predict: Any) -> float:
    test = matrix("ML-1M, test").tocoo()
    return -float(np.sqrt(np.mean((np.clip(predict(test.row, test.col), 1, 5) - test.data) ** 2)))


def binary_train(name: str) -> Any:
    return (matrix(f"{name}, train") > 0).astype(np.float32)


def our_als(feedback: str, setup: Setup, threads: int) -> Work:
    model = fastcf.ALS(
        setup.factors, setup.sweeps, alpha=setup.alpha, cg_steps=CG_STEPS, feedback=feedback, n_jobs=threads
    )
    if feedback == "explicit":
        return partial(model.fit, matrix("ML-1M, train")), lambda _: _less_rmse(model.predict)
    return partial(model.fit, binary_train(setup.data)), lambda _: _ndcg(setup, model.user_factors, model.item_factors)


def irspack_als(setup: Setup, threads: int) -> Work:
    from irspack import IALSRecommender
    from irspack.recommenders import base_earlystop

    base_earlystop.progress_bar = _Silent
    options = {"n_components": setup.factors, "train_epochs": SWEEPS, "max_cg_steps": CG_STEPS, "n_threads": threads}
    X = binary_train(setup.data)
    return (
        lambda: IALSRecommender(X, alpha0=setup.irspack[0], reg=setup.irspack[1], **options).learn(),
        lambda model: _ndcg(setup, model.get_user_embedding(), model.get_item_embedding()),
    )


class _Silent(list):
    """Stands in for irspack's progress bar."""


def _implicit_als(setup: Setup, threads: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # as implicit asks
    return AlternatingLeastSquares(
        setup.factors, *setup.implicit, iterations=SWEEPS, num_threads=threads, random_state=0
    )


def implicit_als(setup: Setup, threads: int) -> Work:
    X = binary_train(setup.data)

    def work() -> Any:
        model = _implicit_als(setup, threads)
        model.fit(X, show_progress=False)
        return model

    return work, lambda model: _ndcg(setup, model.user_factors, model.item_factors)


def cmfrec_als(setup: Setup, threads: int) -> Work:
    from cmfrec import CMF

    X = matrix("ML-1M, train")
    options = {"finalize_chol": False, "precompute_for_predictions": False, "verbose": False}
    return (
        lambda: CMF(setup.factors, 20, niter=SWEEPS, max_cg_steps=CG_STEPS, nthreads=threads, **options).fit(X.tocoo()),
        lambda model: _less_rmse(model.predict),
    )


def _fitted(kind: str, setup: Setup, threads: int) -> Any:
    model = fastcf.ItemKNN(k=50, n_jobs=threads) if kind == "knn" else fastcf.ALS(setup.factors, n_jobs=threads)
    return model.fit(fastcf.Ratings.from_sparse(matrix(setup.data), dislike_below="none"))


def _weights(setup: Setup, threads: int) -> tuple[Any, Any]:
    """The seen items and our model's neighbours, so that the peers score the same thing."""
    model = _fitted("knn", setup, threads)
    graph = model.similar_items(k=50).to_sparse()
    return model.ratings.binary().to_scipy().astype(np.float32), sparse.csr_matrix(graph.T)


def our_lists(kind: str, one: bool, setup: Setup, threads: int) -> Work:
    recommend = _fitted(kind, setup, threads).recommend
    if one:
        return lambda: [recommend(user, setup.n) for user in _USERS], lambda tops: np.vstack(
            [top.scores for top in tops]
        )
    return partial(recommend, n=setup.n), lambda top: sampled(top.scores)


def similaripy_lists(setup: Setup, threads: int) -> Work:
    from similaripy import dot_product

    seen, weights = _weights(setup, threads)
    work = partial(dot_product, seen, weights, k=setup.n, filter_cols=seen, verbose=False, num_threads=threads)
    return work, partial(best_scores, k=setup.n, own=False)


def implicit_lists(kind: str, one: bool, setup: Setup, threads: int) -> Work:
    from implicit import nearest_neighbours

    if kind == "knn":
        seen, weights = _weights(setup, threads)
        model = nearest_neighbours.ItemItemRecommender(num_threads=threads)
        model.similarity, seen = weights.astype(float), seen.astype(float)
        model.scorer = nearest_neighbours.NearestNeighboursScorer(model.similarity)
    else:
        model, ours = _implicit_als(setup, threads), _fitted(kind, setup, threads)
        model.user_factors, model.item_factors = ours.user_factors, ours.item_factors
        seen = matrix(setup.data).sign()
    if one:
        rows = [(user, seen[user]) for user in _USERS]  # slicing is left out of implicit's time
        return lambda: [model.recommend(*row, setup.n) for row in rows], lambda tops: np.vstack(
            [top[1] for top in tops]
        )
    return partial(model.recommend, np.arange(seen.shape[0]), seen, setup.n), lambda top: sampled(top[1])


def lists_case(name: str, kind: str, one: bool, setup: Setup) -> Case:
    peers = {"implicit": partial(implicit_lists, kind, one, setup)}
    if kind == "knn" and not one:
        peers["similaripy"] = partial(similaripy_lists, setup)
    return Case(name, partial(our_lists, kind, one, setup), peers)


def als_case(name: str, feedback: str, setup: Setup) -> Case:
    peers = {"cmfrec": cmfrec_als} if feedback == "explicit" else {"irspack": irspack_als, "implicit": implicit_als}
    contenders = {peer: partial(run, setup) for peer, run in peers.items()}
    return Case(name, partial(our_als, feedback, setup), contenders, no_worse)
