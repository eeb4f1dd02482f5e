"""EASE against its NumPy reference, and the filling of short lists."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODELS, assert_best, fit_example, random_matrix, seeded

import fastcf
from fastcf import EASE, reference
from fastcf.kernels import svd
from fastcf.kernels.ease import regression, sparse
from fastcf.runtime import memory

pytestmark = pytest.mark.usefixtures("small_blocks")


def all_scores(model):
    return model.score_pairs(*np.indices(model.ratings.shape).reshape(2, -1)).reshape(model.ratings.shape)


@seeded(60)
@given(
    shape=st.sampled_from([(60, 33), (25, 150), (90, 300), (40, 16)]),
    k=st.sampled_from([1, 7, 20, 1000]),
    regularization=st.sampled_from([0.5, 80]),
    dropout=st.sampled_from([0, 0.67]),
    user_discount=st.sampled_from([0, 0.3]),
    popularity=st.sampled_from([0, 0.2]),
    factors=st.sampled_from([0, 0, 4]),
    source=st.sampled_from(["gram", "likes"]),
    longest=st.sampled_from([20_000, 20_000, 25, 6]),
)
def test_scores_lists_and_reasons_are_those_of_a_plain_solve(shape, source, longest, **arguments):
    X = random_matrix(*shape, 0.15, "binary", seed=arguments["k"])
    likes = X.to_scipy().toarray()
    weights = reference.ease_weights(likes, **arguments, longest_history=longest)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regression, "LONGEST_HISTORY", longest)
        patch.setattr(sparse, "WHOLE_GRAM_ITEMS", 1000 * (source == "gram"))
        patch.setattr(sparse, "BATCH_BYTES", 5000)
        model = EASE(**arguments).fit(X)
    truth, users = likes @ weights, np.flatnonzero(X.row_counts)
    np.testing.assert_allclose(all_scores(model)[users], truth[users], atol=2e-4 * np.abs(truth).max())

    top = model.recommend(users, 12)
    truth = np.where((likes == 0) & likes.any(axis=0), truth, np.nan)[users]
    order = np.lexsort((top.indices, -top.scores, top.indices < 0))  # filled items tie at 0, in order of popularity
    assert_best(*(np.take_along_axis(side, order, 1) for side in (top.indices, top.scores)), truth, -np.inf, 2e-4)

    reasons = model.explain(users[0], 3).dropna(subset="id")
    np.testing.assert_allclose(reasons.contribution, weights[reasons.id.astype(int), 3], atol=2e-4)
    nearest = model.similar_items(3, k=5).to_list()
    np.testing.assert_allclose([score for _, score in nearest], weights[[item for item, _ in nearest], 3], atol=2e-4)
    assert not nearest or nearest[0][1] >= np.delete(weights[:, 3], 3).max() - 2e-4


def test_negative_weights_are_kept():
    X = random_matrix(60, 33, 0.3, "binary")
    for k in (20, 1000):
        model = EASE(k, 1, 0).fit(X)
        assert all_scores(model).min() < 0 and model.similar_items(k=40).scores.min() < 0


def test_the_approximate_decomposition_finds_a_clear_spectrum(monkeypatch):
    rng = np.random.default_rng(0)
    same_group = np.arange(200)[:, None] % 4 == np.arange(120) % 4
    X = fastcf.kernels.pack(*np.nonzero(rng.random((200, 120)) < np.where(same_group, 0.7, 0.02)))
    exact = all_scores(EASE(10, factors=4).fit(X))
    monkeypatch.setattr(svd, "_EXACT_CELLS", 0)
    np.testing.assert_allclose(all_scores(EASE(10, factors=4).fit(X)), exact, atol=1e-3)


def test_a_dense_model_that_cannot_fit_or_be_solved_is_refused(monkeypatch):
    twins = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 1, 2]})
    with pytest.raises(fastcf.InputError, match="too alike"):
        EASE(regularization=0, dropout=0).fit(twins)
    monkeypatch.setattr(memory, "available", lambda: 10**8)
    with pytest.raises(MemoryError, match="dense EASE on 9,000 items.*smaller k"):
        EASE(9000).fit(fastcf.kernels.pack([0], [8999]))


def test_a_pivot_that_is_positive_only_by_rounding_is_refused():
    with pytest.raises(fastcf.InputError, match="too alike"):
        regression._invert_upper_triangle(np.array([[1, 1], [1, 1 + 3e-7]], np.float32), 1)


def test_the_dense_inverse_does_not_copy_the_matrix():
    regression._invert_upper_triangle(np.eye(2, dtype=np.float32), 1)  # imports SciPy
    matrix = 4 * np.eye(1000, dtype=np.float32)
    tracemalloc.start()
    try:
        regression._invert_upper_triangle(matrix, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < matrix.nbytes / 2 and (matrix.diagonal() == 0.25).all()


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name]().feedback == "implicit"])
def test_no_visitor_s_list_is_short(name):
    model = fit_example(name)
    assert {len(model.recommend_new(item, 30)) for item in model.items} == {30}


@pytest.mark.parametrize("model", [EASE(2), fastcf.ItemKNN(), fastcf.UserKNN()], ids=repr)
def test_a_short_list_is_filled_by_popularity_and_says_so(model, cli, tmp_path):
    baskets = ["ab", "cd", "cd", "ce", "d", "d"]
    frame = pd.DataFrame(
        [(user, item) for user, items in enumerate(baskets) for item in items], columns=["user", "item"]
    )
    top = model.fit(frame).recommend_new("a", 3)
    assert [item for item, _ in top] == ["b", "d", "c"] and top.scores[0, 1:].tolist() == [0, 0]
    assert model.with_reasons(top, "a").to_frame().reason[1:].tolist() == ["popularity"] * 2
    assert model.explain_new("a", "d")[["kind", "contribution"]].values.tolist() == [["popularity", 0]]
    assert [item for item, _ in model.recommend_new("a", 3, exclude="d")] == ["b", "c", "e"]
    assert [item for item, _ in model.recommend_new("a", 3, fill=False)] == ["b"]
    model.save(tmp_path / "m.npz")
    assert cli("recommend", tmp_path / "m.npz", "--liked", "a", "--no-fill")[1].count("\n") == 2
