"""The split by users."""

import numpy as np
import pandas as pd
import pytest
from support import triples

import fastcf

DEMO = fastcf.demo()
TRAIN, TEST = fastcf.split(DEMO, method="users")


def test_unseen_users_give_four_fifths_and_are_not_trained_on():
    unseen = TEST.matrix.row_counts > 0
    assert unseen.sum() == round(0.2 * len(DEMO.users)) and not TRAIN.matrix.row_counts[unseen].any()
    assert (TEST.matrix.row_counts[unseen] == -(-DEMO.matrix.row_counts[unseen] // 5)).all()
    assert sorted(triples(TRAIN) + triples(TEST) + triples(TEST.given)) == sorted(triples(DEMO))
    again, other = (fastcf.split(DEMO, 0.2, seed, method="users")[1] for seed in (0, 1))
    assert triples(TEST) == triples(again) != triples(other)


@pytest.mark.parametrize(
    "model",
    [fastcf.EASE(), fastcf.ALS(), fastcf.UserKNN(), fastcf.NextItem(), fastcf.Trending(fastcf.EASE())],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("train", [TRAIN, TRAIN.to_frame().query("item > 5")], ids=["same items", "fewer items"])
def test_they_are_answered_as_visitors(model, train):
    model.fit(train)
    given = TEST.given.to_frame().sort_values("time", kind="stable")
    rows = [
        (user, item)
        for user, own in given[given.item.isin(list(model.items))].groupby("user")
        for item, _ in model.recommend_new(dict(zip(own.item, own.rating, strict=True)), n=10)
    ]
    expected = fastcf.evaluate(pd.DataFrame(rows, columns=["user", "item"]), TEST, train=train)
    scores = fastcf.evaluate(model, TEST)
    assert scores["ndcg"] == pytest.approx(expected["ndcg"]) and scores["unknown_users"] == 0


@pytest.mark.parametrize("kind", [fastcf.ALS, fastcf.ItemKNN, fastcf.UserKNN])
def test_given_ratings_improve_predictions(kind):
    model, baseline = fastcf.compare([kind(feedback="explicit")], (TRAIN, TEST))
    as_strangers = fastcf.evaluate(model.model, TEST.to_frame())
    assert np.isfinite(baseline.scores["rmse"]) and model.scores["rmse"] < as_strangers["rmse"]
