"""Fitting ALS and recommending, by fastcf and by the peers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Work, no_worse
from scipy import sparse
from shapes import matrix
from similar import best_scores, sampled

import fastcf

FACTORS, SWEEPS, CG_STEPS, N = 64, 10, 3, 10
_USERS = range(0, 6000, 30)  # for one-user calls, which are timed as their mean
ONE_USER_CALLS = len(_USERS)


def held_out_ndcg(name: str, scores_of: Callable[[np.ndarray], np.ndarray]) -> float:
    """Anyone's model, judged by the same code. `scores_of(users)` has their scores of every item."""

    class Scores(fastcf.Scorer):
        def score(self, queries: fastcf.Queries, items: np.ndarray) -> np.ndarray:
            return scores_of(queries.users.astype(int))[:, items]

    class Given(fastcf.Recommender):
        def build(self, ratings: fastcf.Ratings, settings: Any) -> fastcf.Scorer:
            return Scores()

    return Given().fit(binary_train(name)).score(matrix(f"{name}, test").sign())


def _ndcg(users: np.ndarray, items: np.ndarray) -> float:
    return held_out_ndcg("ML-1M", lambda rows: users[rows] @ items.T)


def _less_rmse(predict: Any) -> float:
    test = matrix("ML-1M, test").tocoo()
    return -float(np.sqrt(np.mean((np.clip(predict(test.row, test.col), 1, 5) - test.data) ** 2)))


def binary_train(name: str) -> Any:
    return (matrix(f"{name}, train") > 0).astype(np.float32)


def our_als(feedback: str, threads: int) -> Work:
    model = fastcf.ALS(FACTORS, SWEEPS, cg_steps=CG_STEPS, feedback=feedback, n_jobs=threads)
    if feedback == "explicit":
        return partial(model.fit, matrix("ML-1M, train")), lambda _: _less_rmse(model.predict)
    return partial(model.fit, binary_train("ML-1M")), lambda _: _ndcg(model.user_factors, model.item_factors)


def irspack_als(threads: int) -> Work:
    from irspack import IALSRecommender
    from irspack.recommenders import base_earlystop

    base_earlystop.progress_bar = _Silent
    options = {"n_components": FACTORS, "train_epochs": SWEEPS, "max_cg_steps": CG_STEPS, "n_threads": threads}
    X = binary_train("ML-1M")
    return (
        lambda: IALSRecommender(X, alpha0=0.3, reg=0.01, **options).learn(),
        lambda model: _ndcg(model.get_user_embedding(), model.get_item_embedding()),
    )


class _Silent(list):
    """Stands in for irspack's progress bar."""


def _implicit_als(threads: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # as implicit asks
    return AlternatingLeastSquares(FACTORS, 60, 3, iterations=SWEEPS, num_threads=threads, random_state=0)


def implicit_als(threads: int) -> Work:
    X = binary_train("ML-1M")

    def work() -> Any:
        model = _implicit_als(threads)
        model.fit(X, show_progress=False)
        return model

    return work, lambda model: _ndcg(model.user_factors, model.item_factors)


def cmfrec_als(threads: int) -> Work:
    from cmfrec import CMF

    X = matrix("ML-1M, train")
    options = {"finalize_chol": False, "precompute_for_predictions": False, "verbose": False}
    return (
        lambda: CMF(FACTORS, 20, niter=SWEEPS, max_cg_steps=CG_STEPS, nthreads=threads, **options).fit(X.tocoo()),
        lambda model: _less_rmse(model.predict),
    )


def _fitted(kind: str, threads: int) -> Any:
    model = fastcf.ItemKNN(k=50, n_jobs=threads) if kind == "knn" else fastcf.ALS(FACTORS, n_jobs=threads)
    return model.fit(fastcf.Ratings.from_sparse(matrix("ML-1M"), dislike_below="none"))


def _weights(threads: int) -> tuple[Any, Any]:
    """The seen items and our model's neighbours, so that the peers score the same thing."""
    model = _fitted("knn", threads)
    graph = model.similar_items(k=50).to_sparse()
    return model.ratings.binary().to_scipy().astype(np.float32), sparse.csr_matrix(graph.T)


def our_lists(kind: str, one: bool, threads: int) -> Work:
    recommend = _fitted(kind, threads).recommend
    if one:
        return lambda: [recommend(user, N) for user in _USERS], lambda tops: np.vstack([top.scores for top in tops])
    return partial(recommend, n=N), lambda top: sampled(top.scores)


def similaripy_lists(threads: int) -> Work:
    from similaripy import dot_product

    seen, weights = _weights(threads)
    work = partial(dot_product, seen, weights, k=N, filter_cols=seen, verbose=False, num_threads=threads)
    return work, partial(best_scores, k=N, own=False)


def implicit_lists(kind: str, one: bool, threads: int) -> Work:
    from implicit import nearest_neighbours

    seen, weights = _weights(threads)
    if kind == "knn":
        model = nearest_neighbours.ItemItemRecommender(num_threads=threads)
        model.similarity, seen = weights.astype(float), seen.astype(float)
        model.scorer = nearest_neighbours.NearestNeighboursScorer(model.similarity)
    else:
        model, ours = _implicit_als(threads), _fitted(kind, threads)
        model.user_factors, model.item_factors = ours.user_factors, ours.item_factors
    if one:
        rows = [(user, seen[user]) for user in _USERS]  # slicing is left out of implicit's time
        return lambda: [model.recommend(*row, N) for row in rows], lambda tops: np.vstack([top[1] for top in tops])
    return partial(model.recommend, np.arange(seen.shape[0]), seen, N), lambda top: sampled(top[1])


def lists_case(name: str, kind: str, one: bool, target: float) -> Case:
    peers = {"implicit": partial(implicit_lists, kind, one)}
    if kind == "knn" and not one:
        peers["similaripy"] = similaripy_lists
    return Case(name, partial(our_lists, kind, one), peers, target)


def als_case(name: str, feedback: str, target: float) -> Case:
    peers = {"cmfrec": cmfrec_als} if feedback == "explicit" else {"irspack": irspack_als, "implicit": implicit_als}
    return Case(name, partial(our_als, feedback), peers, target, no_worse)
