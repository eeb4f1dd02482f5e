"""`fastcf.similarity`: ids in, ids out."""

import numpy as np
import pandas as pd
import pytest
from support import rated_frame

import fastcf

FRAME = rated_frame()


@pytest.mark.parametrize("between", ["users", "items"])
def test_pearson_reports_the_raw_score_and_its_support(way, between):
    side, other = ("user", "item")[:: 1 if between == "users" else -1]
    wide = FRAME.pivot(index=other, columns=side, values="rating")
    top = fastcf.similarity(FRAME, "pearson", between).to_frame()
    pairs = list(zip(top[side], top.neighbor, strict=True))
    np.testing.assert_allclose(top.raw, wide.corr().stack()[pairs], atol=1e-6)
    is_rated = wide.notna().astype(int)
    assert top.support.tolist() == (is_rated.T @ is_rated).stack()[pairs].tolist() and top.support.min() == 3
    np.testing.assert_allclose(top.score, top.raw * (top.support - 1) / (top.support + 49), rtol=1e-6)


def test_a_score_shrunk_to_nothing_keeps_its_raw_value():
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 1], "rating": [2, 3]})
    top = fastcf.similarity(frame, "msd", min_support=1, min_score=-1).to_frame()
    assert top[["score", "raw", "support"]].values.tolist() == [[0, 0.5, 1]] * 2


def test_chosen_ids_and_the_order_of_the_rows_change_no_answer():
    everyone = fastcf.similarity(FRAME).to_frame().set_index("user")
    some = fastcf.similarity(FRAME.sample(frac=1, random_state=0), ids=["u9", "u2"]).to_frame()
    pd.testing.assert_frame_equal(some, everyone.loc[["u9", "u2"]].reset_index())


def test_raw_pearson_on_movielens_is_what_pandas_computes(real_data):
    ratings = fastcf.read(real_data / "ml-100k/u.data")
    top = fastcf.similarity(ratings, "pearson", k=50).to_frame()
    expected = ratings.to_frame().pivot(index="item", columns="user", values="rating").corr().to_numpy()
    np.testing.assert_allclose(top.raw, expected[top.user - 1, top.neighbor - 1], atol=1e-6)


def test_the_classic_experiment(real_data):
    train, test = fastcf.split(fastcf.read(real_data / "ml-1m/ratings.dat", dislike_below="none"), 0.3)
    scores = fastcf.evaluate(fastcf.UserKNN(10, shrinkage=0, discount="none").fit(train), test)
    assert [scores[name] for name in ("precision", "recall")] == pytest.approx([0.337, 0.068], abs=0.003)
    assert scores["coverage"] == pytest.approx(0.41, abs=0.015)


def test_with_no_metric_it_is_binary_cosine_with_shrinkage(cli):
    named = fastcf.similarity(FRAME, "cosine", binary=True, shrinkage=20)
    assert fastcf.similarity(FRAME).to_arrow().equals(named.to_arrow())
    plain = fastcf.similarity(FRAME, "cosine", k=1)
    assert plain.scores[0, 0] == pytest.approx(np.sort(fastcf.reference.cosine(fastcf.read(FRAME).matrix)[0])[-2])
    assert "binary cosine with shrinkage 20" in cli("sim")[2]
    assert "shrinkage" not in cli("sim", "--metric", "cosine")[2]


def test_few_default_neighbours_rest_on_one_or_two_raters(real_data):
    ratings = fastcf.read(real_data / "ml-latest-small/ratings.csv")
    films = np.flatnonzero(ratings.matrix.column_counts >= 5)
    top = fastcf.similarity(ratings, between="items", ids=ratings.items.take(films))
    raters = ratings.matrix.binary().to_scipy().tocsc()
    support = np.take_along_axis((raters[:, films].T @ raters).toarray(), top.indices, axis=1)
    assert (support <= 2).mean() < 0.05
