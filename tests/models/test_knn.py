"""The neighbourhood models and baselines against their NumPy reference implementations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, random_matrix, seeded

import fastcf
from fastcf import ItemKNN, UserKNN, kernels, reference
from fastcf.kernels.scoring import knn_lists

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


@pytest.fixture(params=["walk", "lanes"])
def means_by(request, monkeypatch):
    monkeypatch.setattr(knn_lists, "_is_walk_cheaper", lambda *_: request.param == "walk")
    monkeypatch.setattr(knn_lists, "_MAX_SIMILARITIES", 0)  # so that there are several steps


@pytest.mark.parametrize("kind", [UserKNN, ItemKNN])
@pytest.mark.parametrize(
    ("k", "center", "measure"),
    [
        (1, "none", {"metric": "jaccard"}),  # many ties
        (4, "zscore", {"metric": "tversky", "alpha": 0.2}),  # not symmetric
        (7, "mean", {"metric": "cosine"}),
        (99, "baseline", {"metric": "pearson"}),
    ],
)
def test_predicted_lists_match_the_reference(means_by, kind, k, center, measure):
    model = kind(k, center=center, damping=0.5, shrinkage=0, feedback="explicit", **measure).fit(X)
    by_item = kind is ItemKNN
    similarities = reference.similarity(RATINGS.T if by_item else RATINGS, rows_are_items=by_item, **measure)
    truth = reference.knn_predictions(RATINGS, similarities, k, center, 0.5, by_item)
    # One user's items are compared with the rest the other way round.
    for users in (np.arange(70), [X.row_counts.argmin()]):
        for exclude_seen in (True, False):
            top = model.recommend(users, 6, exclude_seen=exclude_seen, exclude=[3, 40])
            expected = np.where(np.isnan(RATINGS) | (not exclude_seen), truth, -np.inf)[users]
            expected[:, [3, 40]] = -np.inf
            np.testing.assert_allclose(top.scores, -np.sort(-expected)[:, :6], atol=1e-5)
            np.testing.assert_allclose(top.scores, np.take_along_axis(expected, top.indices, 1), atol=1e-5)


@pytest.mark.parametrize("kind", [UserKNN, ItemKNN])
@seeded(12)
@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from(["none", "mean", "zscore", "baseline"]))
def test_predicted_lists_agree_with_their_pairs(means_by, kind, seed, k, center):
    matrix = random_matrix(20 + seed % 90, 10 + seed // 10, 0.4, seed=seed)
    matrix = matrix.select((matrix.entry_rows() != 2) & (matrix.indices != 0))
    model = kind(k, "msd", center=center, feedback="explicit").fit(matrix)
    top = model.recommend(n=matrix.shape[1])
    pairs = top.to_frame()
    assert len(pairs) == matrix.shape[0] * np.count_nonzero(matrix.column_counts) - matrix.nnz
    np.testing.assert_allclose(pairs.score, model.score_pairs(pairs.user, pairs.item), atol=1e-5)
    assert (np.diff(top.scores)[top.indices[:, 1:] >= 0] <= 0).all()


def test_more_neighbours_than_the_lanes_can_rank(monkeypatch):
    monkeypatch.setattr(knn_lists, "_is_walk_cheaper", lambda *_: False)
    users = np.arange(70_000)  # all share item 0, and only the last and least near have item 2
    items = np.r_[0 * users, np.where(users < 69_000, 1, 2)]
    matrix = kernels.pack(np.r_[users, users], items, np.r_[users * 0 + 3, users % 5 + 1])
    model = UserKNN(3, "jaccard", center="none", feedback="explicit").fit(matrix)
    assert model.recommend(0).to_list() == [(2, pytest.approx(model.predict(0, 2)[0]))]


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
@pytest.mark.parametrize("metric", ["cosine", "rp3beta", "msd"])
def test_visitors_compared_only_with_whom_they_overlap_get_the_same(monkeypatch, feedback, metric):
    matrix = random_matrix(300, 200, 0.02)
    model = UserKNN(5, metric, feedback=feedback).fit(matrix.select(matrix.indices != 7))
    visits = pd.DataFrame({"user": [1, 1, 1, 2, 2, 3], "item": [5, 90, 150, 90, 30, 7], "rating": [5, 3, 4, 4, 5, 5]})
    found = []
    for share in (0, np.inf):
        monkeypatch.setattr("fastcf.models.scorers.similarities._SMALL_OVERLAP", share)
        found.append(pd.concat([model.recommend_new(rows).to_frame() for rows in (visits, visits[-1:])]))
    pd.testing.assert_frame_equal(*found)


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
