"""The neighbourhood models and baselines against their NumPy twins."""

import numpy as np
import pandas as pd
import pytest
from support import assert_best, random_matrix

import fastcf
from fastcf import ItemKNN, UserKNN, kernels, reference

pytestmark = pytest.mark.usefixtures("small_blocks")
X = fastcf.generate(70, 45, 900).matrix
RATINGS = reference.dense(X)
EVERY_PAIR = [axis.ravel() for axis in np.indices(X.shape)]


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "pearson", "bm25", "rp3beta", "tversky", "asymmetric_cosine"])
@pytest.mark.parametrize("scoring", [None, "gather", "scatter"])
@pytest.mark.parametrize("below", [0, 3])
def test_ranking_matches_the_reference(metric, scoring, below):
    measure = {"metric": metric, "shrinkage": 0, "discount": "none", "binary": False}
    measure |= {"alpha": 0.2} if metric in ("tversky", "asymmetric_cosine") else {}
    if scoring:
        model = ItemKNN(k=6, scoring=scoring, **measure)
        truth = reference.item_knn_scores(RATINGS, 6, scoring, below, **measure)
    else:
        model, truth = UserKNN(k=6, **measure), reference.user_knn_scores(RATINGS, 6, below, **measure)
    top = model.fit(fastcf.Ratings.from_sparse(X, dislike_below=below)).recommend(n=5, fill=False)
    assert_best(top.indices, top.scores, np.where(np.isnan(RATINGS), truth, np.nan))


@pytest.mark.parametrize("kind", [UserKNN, ItemKNN])
@pytest.mark.parametrize(
    ("metric", "center", "damping"),
    [("pearson", "mean", 0), ("msd", "none", 0), ("cosine", "zscore", 0.5), ("pearson_baseline", "baseline", 0.25)],
)
def test_predictions_match_the_reference(way, kind, metric, center, damping):
    model = kind(k=4, metric=metric, center=center, damping=damping, shrinkage=10, feedback="explicit").fit(X)
    by_item = kind is ItemKNN
    rows = RATINGS.T if by_item else RATINGS
    similarities = reference.similarity(rows, metric, shrinkage=10, rows_are_items=by_item)
    truth = reference.knn_predictions(RATINGS, similarities, 4, center, damping, by_item)
    np.testing.assert_allclose(model.predict(*EVERY_PAIR), truth.ravel(), atol=1e-5)


def test_prediction_on_wide_data_clears_its_scores_between_rows(way):
    wide = random_matrix(9000, 3000, 0.0005)
    rows, items = np.random.default_rng(0).integers(0, 3000, (2, 3000))
    model = UserKNN(feedback="explicit", metric="cosine").fit(wide)
    together = model.predict(rows, items)
    assert (
        together.tolist()
        == np.concatenate([model.predict(rows[i::40], items[i::40]) for i in range(40)])[
            np.argsort(np.argsort(np.arange(3000) % 40, kind="stable"))
        ].tolist()
    )


def test_baselines_match_the_reference():
    mean, users, items = reference.baseline(RATINGS)
    np.testing.assert_allclose(fastcf.Bias().fit(X).predict(*EVERY_PAIR), (mean + users[:, None] + items).ravel())
    top = fastcf.Popular().fit(X).recommend(n=9)
    assert_best(top.indices, top.scores, np.where(np.isnan(RATINGS), (RATINGS >= 3).sum(axis=0), np.nan))


def test_seen_items_never_come_back():
    frame = pd.DataFrame({"user": [1, 1, 2, 2, 2, 3], "item": ["a", "b", "a", "b", "c", "d"]})
    assert ItemKNN().fit(frame).recommend(1, n=3).to_frame()["item"].tolist() == ["c", "d"]


def test_the_nearest_who_has_the_rating_predicts():
    X = kernels.pack([0, 0, 1, 1, 2, 2, 2, 3, 3], [0, 1, 0, 1, 0, 1, 2, 0, 2], [5, 1, 5, 1, 4, 1, 2, 1, 5])
    model = UserKNN(k=1, metric="msd", center="none", feedback="explicit").fit(X)
    assert model.predict([0], [2]) == pytest.approx([2])
    assert model.explain(0, 2)["id"][0] == 2


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
def test_a_visitor_with_a_users_history_gets_that_users_items(feedback):
    model = ItemKNN(feedback=feedback).fit(X)
    visitor = model.recommend_new(dict(zip(*X.row(3), strict=True)))
    np.testing.assert_array_equal(visitor.indices, model.recommend(3).indices)


def test_a_user_with_no_history_gets_the_popular_items():
    thinned = X.select(X.entry_rows() != 5)
    expected = fastcf.Popular().fit(thinned).recommend(5)
    np.testing.assert_array_equal(ItemKNN().fit(thinned).recommend([4, 5]).indices[1:], expected.indices)


def test_data_without_ratings_is_refused_where_it_needs_them():
    clicks = pd.DataFrame({"user": [1, 2], "item": [1, 1]})
    with pytest.raises(ValueError, match="cosine"):
        ItemKNN(metric="pearson").fit(clicks)
    with pytest.raises(ValueError, match="rating_col"):
        ItemKNN(feedback="explicit").fit(clicks)


def test_a_large_offset_changes_no_list():
    lists = (ItemKNN(feedback="explicit").fit(X.with_data(X.data + offset)).recommend() for offset in (0, 1e6))
    np.testing.assert_array_equal(*(top.indices for top in lists))


def test_rp3beta_ranks_as_well_by_gather_as_by_scatter(real_data):
    train, test = fastcf.split(fastcf.read(real_data / "ml-100k/u.data", dislike_below="none"))
    assert fastcf.evaluate(ItemKNN(metric="rp3beta").fit(train), test)["ndcg"] > 0.39
