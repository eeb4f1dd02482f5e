"""Check every recipe of docs/migrating.md against the real peer, on ML-100K. Exits with 1 if one disagrees."""

import sys
import warnings
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import similaripy
import surprise
from common import data_file, heading, line
from implicit import nearest_neighbours
from implicit.cpu.als import AlternatingLeastSquares
from surprise.model_selection import KFold, cross_validate
from threadpoolctl import threadpool_limits

import fastcf
from fastcf import ALS, Bias, ItemKNN, UserKNN, kernels

TRAIN, TEST = "ml-100k/u1.base", "ml-100k/u1.test"
K, N = 20, 10
ROUNDING = 1e-4  # both sides keep float32 somewhere
NEAR_TIE = 1e-6
MOST_EXCUSED = 0.01  # ties are common, so without a cap they could hide a wrong recipe
CENTERS = {"KNNBasic": "none", "KNNWithMeans": "mean", "KNNWithZScore": "zscore", "KNNBaseline": "baseline"}
SURPRISE_METRICS = {
    "msd": {"metric": "msd", "shrinkage": 0},
    "cosine": {"metric": "corated_cosine", "shrinkage": 0},
    "pearson": {"metric": "pearson", "shrinkage": 0},
    "pearson_baseline": {"metric": "pearson_baseline", "shrinkage": 100},
}
IMPLICIT_METRICS = {"CosineRecommender": "cosine", "TFIDFRecommender": "tfidf", "BM25Recommender": "bm25"}


class Check(NamedTuple):
    """Our answers beside the peer's, one to a row. `excused` marks those where the page says that they differ."""

    recipe: str
    ours: Any
    theirs: Any
    excused: Any = False
    tolerance: float = ROUNDING

    def report(self) -> bool:
        """Print a row of the table, and say whether the recipe holds."""
        close = np.isclose(self.ours, self.theirs, rtol=min(self.tolerance, ROUNDING), atol=self.tolerance)
        same = close.reshape(len(close), -1).all(axis=1)
        excused = ~same & self.excused
        wrong = ~same & ~excused
        print(line([self.recipe, same.sum(), excused.sum(), wrong.sum()]), flush=True)
        return bool(not wrong.any() and excused.sum() <= max(MOST_EXCUSED * len(same), 1))


def ratings_of(source: Any) -> fastcf.Ratings:
    """The one place where ratings are made, from a file or a sparse matrix."""
    make = fastcf.read if isinstance(source, Path) else fastcf.Ratings.from_sparse
    return make(source, dislike_below="none")


def near(recipe: str, ours: float, theirs: float, tolerance: float) -> Check:
    """For a score that depends on a random start or split."""
    return Check(f"{recipe} {ours:.3f}, theirs {theirs:.3f}", [ours], [theirs], tolerance=tolerance)


def hangs_on_rounding(peer: Any, user: int, item: int) -> bool:
    """Whether Surprise's k-th neighbour ties with the next, or its best one's similarity is 0 but for rounding."""
    own, target = peer.switch(peer.trainset.to_inner_uid(str(user)), peer.trainset.to_inner_iid(str(item)))
    best = np.sort(peer.sim[own, [other for other, _ in peer.yr[target]]])[::-1]
    tied = len(best) > peer.k and best[peer.k] > 0 and best[peer.k - 1] - best[peer.k] < NEAR_TIE
    return bool(tied or 0 < best[0] < NEAR_TIE)


def estimates(peer: Any, pairs: Any) -> np.ndarray:
    return np.array([peer.predict(str(user), str(item)).est for user, item in zip(pairs.user, pairs.item, strict=True)])


def surprise_checks() -> Iterator[Check]:
    data = surprise.Dataset.load_from_file(str(data_file(TRAIN)), surprise.Reader("ml-100k"))
    trainset = data.build_full_trainset()
    train, test = ratings_of(data_file(TRAIN)), ratings_of(data_file(TEST)).to_frame()
    rows = train.to_frame()[["user", "item", "rating"]]
    yield Check("load_from_file", rows, sorted((int(u), int(i), rating) for u, i, rating, _ in data.raw_ratings))

    pairs = test[test.item.isin(rows.item)][::10]  # Surprise predicts in a Python loop
    for (name, center), metric, kind in product(CENTERS.items(), SURPRISE_METRICS, (UserKNN, ItemKNN)):
        options = {"name": metric, "user_based": kind is UserKNN}
        peer = getattr(surprise, name)(sim_options=options, verbose=False).fit(trainset)
        model = kind(k=40, feedback="explicit", center=center, damping=0, **SURPRISE_METRICS[metric]).fit(train)
        excused = [hangs_on_rounding(peer, user, item) for user, item in zip(pairs.user, pairs.item, strict=True)]
        ours = model.predict(pairs.user, pairs.item)
        yield Check(f"{name}, {metric}, {kind.__name__}", ours, estimates(peer, pairs), excused)

    peer = surprise.BaselineOnly(verbose=False)
    yield Check("BaselineOnly", Bias().fit(train).predict(test.user, test.item), estimates(peer.fit(trainset), test))

    ours = fastcf.compare([Bias()], fastcf.kfold(train))[0].scores["rmse"]
    theirs = cross_validate(peer, data, cv=KFold(random_state=0))["test_rmse"].mean()
    yield near("cross_validate: RMSE", ours, theirs, 0.002)

    factorised = ALS(feedback="explicit").fit(train).predict(test.user, test.item)
    descended = estimates(surprise.SVD(random_state=0).fit(trainset), test)
    ours, theirs = (np.sqrt(np.mean((predicted - test.rating) ** 2)) for predicted in (factorised, descended))
    yield near("SVD: RMSE", ours, theirs, 0.002)._replace(excused=ours < theirs)


def best_scores(scores: np.ndarray, k: int) -> np.ndarray:
    """Each row's k greatest. Tied candidates may differ between libraries, but these may not."""
    return -np.sort(-scores, axis=1)[:, :k]


def others(similarities: Any) -> np.ndarray:
    """A peer's lists as a dense array, without each row's own entry."""
    scores = similarities.toarray()
    np.fill_diagonal(scores, 0)
    return scores


def neighbour_checks(user_items: Any) -> Iterator[Check]:
    users, seen = np.arange(user_items.shape[0]), user_items.sign()
    ratings = ratings_of(user_items)
    for name, metric in IMPLICIT_METRICS.items():
        peer = getattr(nearest_neighbours, name)(K=K)
        peer.fit(user_items, show_progress=False)
        theirs = others(peer.similarity)
        lists = fastcf.similarity(ratings, metric, between="items", k=K - 1)
        yield Check(f"{name}: similar_items", lists.scores, best_scores(theirs, K - 1))

        # The page excuses a user who has an item with a tie in its last place, or with K others in its list.
        longer = fastcf.similarity(ratings, metric, between="items", k=K).scores
        tied = (longer[:, -1] > 0) & np.isclose(longer[:, -1], longer[:, -2], rtol=NEAR_TIE, atol=0)
        excused = seen @ (tied | (np.count_nonzero(theirs, axis=1) == K)) > 0
        model = ItemKNN(K - 1, metric=metric, scoring="scatter", binary=False, shrinkage=0, discount="none")
        ours = model.fit(ratings).recommend(users, N).scores
        yield Check(f"{name}: recommend, from ones", ours, peer_scores(peer, seen), excused)
        weighted = (user_items @ lists.to_sparse()).toarray() * (1 - seen.toarray())
        yield Check(f"{name}: recommend, from values", best_scores(weighted, N), peer_scores(peer, user_items), excused)


def peer_scores(peer: Any, user_items: Any) -> np.ndarray:
    """Every user's best scores, padded with 0 as ours are."""
    return np.maximum(peer.recommend(np.arange(user_items.shape[0]), user_items, N)[1], 0)


def factor_checks(user_items: Any, held_out: Any) -> Iterator[Check]:
    factors, regularization, alpha = 32, 20.0, 2.0
    users, items = (np.arange(size) for size in user_items.shape)
    confidences = user_items.copy()
    confidences.data = alpha * confidences.data - 1
    shared: dict[str, Any] = {"iterations": 15, "regularization": regularization}
    recipes = {
        "ones": (user_items.sign(), user_items, {"alpha": alpha - 1}),
        "values": (user_items, confidences, {"alpha": 1, "binary": False}),
    }
    for label, (given, fitted_to, settings) in recipes.items():
        model = ALS(factors, penalty="plain", **shared, **settings).fit(ratings_of(fitted_to))
        peer = AlternatingLeastSquares(factors, alpha=alpha, random_state=0, **shared)
        peer.fit(given, show_progress=False)
        lists = model.recommend(users, N).indices, peer.recommend(users, given, N)[0]
        hits = [np.take_along_axis(held_out, found, axis=1)[held_out.any(axis=1)].mean() for found in lists]
        yield near(f"ALS on {label}: precision", hits[0], hits[1], 0.01)

        # The random starts differ. From the same factors, every answer must be the same.
        peer = AlternatingLeastSquares(factors, alpha=alpha, **shared)
        peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
        visitors = [dict(zip(row.indices, row.data, strict=True)) for row in fitted_to]
        ours = [model.recommend_new(visitor, N).scores[0] for visitor in visitors]
        theirs = peer.recommend(users, given, N, recalculate_user=True)[1]
        yield Check(f"ALS on {label}: recalculate_user", ours, theirs)

    for mine, its in (({}, {}), ({"exclude": items[::3]}, {"filter_items": items[::3]})):
        ours, theirs = model.recommend(users, N, **mine).scores, peer.recommend(users, given, N, **its)[1]
        yield Check(", ".join(["ALS: recommend", *its]), ours, theirs)
    ours = model.recommend(users, N, only=items[::3]).scores
    yield Check("ALS: recommend, items", ours, peer.recommend(users, given, N, items=items[::3])[1])
    yield Check("ALS: similar_items", model.similar_items(items, N - 1).scores, peer.similar_items(items, N)[1][:, 1:])


def implicit_checks() -> Iterator[Check]:
    train, test = ratings_of(data_file(TRAIN)), ratings_of(data_file(TEST))
    rows = test.matrix.spread(train.users.find(test.users))
    columns = train.items.find(test.items)[test.matrix.indices]
    held_out = np.zeros(train.shape, bool)
    held_out[rows[columns >= 0], columns[columns >= 0]] = True
    yield from neighbour_checks(train.to_sparse())
    with threadpool_limits(1, "blas"):  # as implicit asks
        yield from factor_checks(train.to_sparse(), held_out)


def similaripy_checks() -> Iterator[Check]:
    X = ratings_of(data_file(TRAIN)).to_sparse()
    for metric, shrink in product(("cosine", "jaccard", "dice", "tversky"), (0, 10)):
        own = {"alpha": 0.3, "beta": 0.8} if metric == "tversky" else {}
        theirs = getattr(similaripy, metric)(X, k=51, shrink=shrink, binary=metric != "cosine", verbose=False, **own)
        ours = kernels.neighbors(X, metric, 50, shrinkage=shrink, **own)[1]
        yield Check(f"similaripy.{metric}, shrink={shrink}", ours, best_scores(others(theirs), 50))


def main() -> None:
    warnings.filterwarnings("ignore", "Method expects CSR")  # implicit's complaint about its own weighting
    print(heading("Recipe", "same", "differ as the page says", "disagree"))
    passed = [check.report() for check in chain(surprise_checks(), implicit_checks(), similaripy_checks())]
    sys.exit(0 if all(passed) else "a recipe does not give the peer's answer")


if __name__ == "__main__":
    main()
