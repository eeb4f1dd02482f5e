"""For ranking, a low rating is seen, and is no evidence, no reason and no hit."""

import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf.data.dislikes import Dislikes
from fastcf.models.catalog import fitted

RANKERS = [
    fastcf.ItemKNN(),
    fastcf.UserKNN(),
    fastcf.ALS(factors=2, regularization=1),
    fastcf.CMF(factors=2, regularization=1, feedback="implicit"),
]


def two_tastes(like, dislike):
    """Even users like the even films and odd users the odd ones; each dislikes one film of the other kind."""
    liked = [(user, film, like) for user in range(40) for film in range(user % 2, 12, 2) if (user + 2 * film) % 5]
    disliked = [(user, (user + 1) % 12, dislike) for user in range(40)]
    return pd.DataFrame(liked + disliked, columns=["user", "item", "rating"])


@pytest.mark.parametrize(
    ("values", "disliked"),
    [
        ([1, 2, 3, 4, 4, 5, 5], [1, 2]),
        ([0.5, 2, 2.5, 4, 4, 5, 5], [0.5, 2]),
        ([1, 1, 2, 3, 250], []),
        ([1, -1, -1], [-1, -1]),
        ([1, 1], []),
        ([0.1, 0.3, 0.8, 0.9, 1, 1, 1], [0.1, 0.3]),
        ([-9, -1, 0, 1, 1], [-9, -1]),
        ([1, 5, 5], []),  # a third is not few
        ([0, 1, 1, 1], [0]),
    ],
)
def test_the_threshold_comes_from_the_data(values, disliked):
    assert [value for value in values if value < Dislikes.of(np.array(values, float)).below] == disliked


def test_the_threshold_can_be_set_or_turned_off(cli):
    frame = two_tastes(5, 1)
    assert [fastcf.read(frame, dislike_below=below).summary.dislikes for below in (None, 1, "none")] == [40, 0, 0]
    assert "dislikes, below 4 " in cli("sim", "--dislike-below", 4)[2]
    assert "dislike" not in cli("sim", "--dislike-below", "none")[2]
    assert "must be a number" in cli("sim", "--dislike-below", "low")[2]


def test_dropping_low_ratings_makes_no_new_dislikes():
    assert fastcf.read(fastcf.demo().to_frame(), min_rating=3).summary.dislikes == 0


@pytest.mark.parametrize("model", RANKERS, ids=repr)
@pytest.mark.parametrize(("like", "dislike"), [(5, 0.5), (1, -1)])
def test_reversing_a_visitor_s_ratings_reverses_the_list(model, like, dislike, tmp_path):
    frame = two_tastes(like, dislike)
    fitted(model, frame, frame).save(tmp_path / "m.npz")
    for each in (model, fastcf.load(tmp_path / "m.npz")):
        for liked, disliked in ((0, 1), (1, 0)):
            top = each.recommend_new({liked: like, disliked: dislike}, n=4).to_frame()
            assert set(top.item % 2) == {liked} and len(top) == 4


@pytest.mark.parametrize("model", RANKERS, ids=repr)
def test_a_dislike_is_seen_and_changes_no_score(model):
    frame = two_tastes(5, 1)
    likes = frame[frame.rating == 5]
    with_dislikes, without = (fitted(model, rows, rows).recommend(0, 12).to_frame() for rows in (frame, likes))
    pd.testing.assert_frame_equal(with_dislikes, without[without.item != 1].reset_index(drop=True))
    reasons = fitted(model, frame, frame).explain(0, with_dislikes.item[0])
    assert 1 not in reasons.id[reasons.kind != "user"].tolist()


def test_a_visitor_who_likes_nothing_gets_other_popular_items():
    frame = two_tastes(5, 1)
    top = fastcf.ItemKNN().fit(frame).recommend_new({0: 1}, 20).to_frame()
    assert top.equals(fastcf.Popular().fit(frame).recommend_new([0], 20).to_frame())


def test_a_dislike_is_no_hit_but_is_still_predicted():
    frame = two_tastes(5, 1)
    test = pd.DataFrame({"user": [0, 0], "item": [0, 3], "rating": [1, 5]})
    scores = fastcf.evaluate(fastcf.ItemKNN().fit(frame), test, n=1)
    assert (scores["precision"], scores["disliked_rows"]) == (0, 1)
    assert fastcf.evaluate(fastcf.ItemKNN().fit(frame), fastcf.read(test, dislike_below="none"), n=1)["precision"] == 1
    assert fastcf.evaluate(fastcf.Bias().fit(frame), test)["disliked_rows"] == 0


def test_user_3_gets_no_reason_that_they_rated_low(real_data):
    ratings = fastcf.read(real_data / "ml-latest-small/ratings.csv")
    own = ratings.to_frame().query("user == 3").set_index("item").rating
    for model in (fastcf.ItemKNN().fit(ratings), fastcf.ALS(16).fit(ratings)):
        for item in model.recommend(3).to_frame().item:
            assert own[model.explain(3, item).id.dropna()].min() >= 2.5
