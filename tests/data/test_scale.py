"""The rating scale. For ranking, a low rating is seen, and is no evidence, no reason and no hit."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import fastcf
from fastcf.data.rating_scale import Scale
from fastcf.models.registry import fit_with_sources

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
        ([0, 0, 0, 1], [0, 0, 0]),
        ([4, 5, 5, 5, 5], []),
        ([3, 4, 4, 5, 5], []),
    ],
)
def test_the_threshold_comes_from_the_data(values, disliked):
    assert [value for value in values if value < Scale.of(np.array(values, float)).dislike_below] == disliked


def test_a_zero_among_zeros_and_ones_is_never_offered_and_is_no_hit():
    rows = [(user, item, int(item == "A")) for user in (1, 2, 3) for item in "AB"] + [(4, "A", 1)]
    model = fastcf.fit(pd.DataFrame(rows, columns=["user", "item", "rating"]))
    assert model.recommend(4).to_list() == []
    test = pd.DataFrame({"user": [4, 4], "item": ["B", "C"], "rating": [0, 1]})
    assert fastcf.evaluate(model, test)["disliked_rows"] == 1


def stars(count, *more, levels=(1, 2, 3, 4, 5), shares=(0.06, 0.11, 0.27, 0.34, 0.22)):
    values = np.append(np.random.default_rng(0).choice(levels, count, p=shares), more)
    return pd.DataFrame({"user": np.arange(len(values)) // 20, "item": np.arange(len(values)) % 53, "rating": values})


@pytest.mark.parametrize("count", [300, 80_000])
@pytest.mark.parametrize("odd", [99, 10, 0, -99])
def test_one_odd_rating_moves_nothing_and_is_pointed_out(count, odd):
    summary = fastcf.read(stars(count, odd)).summary
    assert summary.dislike_below == 2.6 and summary.ratings == count + 1
    assert f"1 odd row with a value such as {odd}." in str(summary)


def test_counts_have_no_odd_rows():
    assert "odd" not in str(fastcf.read(fastcf.generate(300, 200, 9000, "counts").to_frame()).summary)


@pytest.mark.parametrize(("marker", "count"), [(0, 1500), (-1, 200)])
def test_a_common_value_below_the_scale_is_a_like_with_no_rating(marker, count, tmp_path):
    frame = stars(1000, *[marker] * count, levels=(1, 3, 6, 8, 10)).sample(frac=1, random_state=0)
    frame["user"], frame["item"] = np.divmod(np.arange(len(frame)), 20)
    ratings, rated = fastcf.read(frame), frame[frame.rating > 0]
    assert ratings.summary.unrated == count and ratings.summary.dislikes == rated.rating.lt(4).sum()
    assert 'unrated="none"' in str(ratings.summary) and not fastcf.read(frame, unrated="none").summary.unrated

    fastcf.Bias().fit(ratings).save(tmp_path / "m.npz")
    model, plain = fastcf.load(tmp_path / "m.npz"), fastcf.Bias().fit(rated)
    np.testing.assert_allclose(model.predict(frame.user, frame.item), plain.predict(frame.user, frame.item))
    assert len(model.recommend()) == 0  # everyone has had everything, rated or not
    assert fastcf.evaluate(model, frame.assign(user=-1)[:20])["rmse"] < 4
    assert len(fastcf.ALS(2, binary=False).fit(ratings).recommend_new({3: marker})) == 10
    ours, theirs = (fastcf.similarity(rows, "pearson", "items").to_frame() for rows in (ratings, rated))
    pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("duplicates", ["last", "mean", "min"])
def test_having_an_item_again_without_rating_it_keeps_the_rating(duplicates):
    frame = pd.DataFrame({"user": 1, "item": 1, "rating": [8, 0]})
    assert fastcf.read(frame, unrated=0, duplicates=duplicates).matrix.data.tolist() == [8]


def test_a_few_zeros_stay_ratings(real_data):
    summary = fastcf.read(real_data / "movietweetings/ratings.dat").summary
    assert (summary.unrated, summary.dislike_below, summary.notes) == (0, 4, ())


@pytest.mark.parametrize(
    ("values", "is_measured"),
    [
        (lambda rng: rng.normal(size=(30, 8)), True),
        (lambda rng: rng.random((30, 8)).round(2) * (rng.random((30, 8)) < 0.2), True),
        (lambda rng: np.log(rng.integers(1, 50, (30, 8))), True),
        (lambda rng: rng.integers(-127, 127, (30, 8)), True),
        (lambda rng: rng.integers(0, 11, (30, 8)) / 2, False),
        (lambda rng: rng.integers(0, 900, (30, 8)), False),
        (lambda rng: rng.integers(0, 9000, (30, 8)) / 100, False),  # prices
    ],
)
def test_embeddings_and_weights_are_compared_by_plain_cosine(values, is_measured):
    matrix = csr_matrix(values(np.random.default_rng(0)))
    named = {} if is_measured else {"binary": True, "shrinkage": 20}
    assert fastcf.similarity(matrix).to_dict() == fastcf.similarity(matrix, "cosine", **named).to_dict()


def test_the_threshold_can_be_set_or_turned_off(cli):
    frame = two_tastes(5, 1)
    assert [fastcf.read(frame, dislike_below=below).summary.dislikes for below in (None, 1, "none")] == [40, 0, 0]
    assert "below 4 as dislikes" in cli("sim", "--dislike-below", 4)[2]
    assert "dislike" not in cli("sim", "--dislike-below", "none")[2]
    assert "must be a number" in cli("sim", "--dislike-below", "low")[2]


def test_dropping_low_ratings_makes_no_new_dislikes():
    assert fastcf.read(fastcf.demo().to_frame(), min_rating=3).summary.dislikes == 0


@pytest.mark.parametrize("model", RANKERS, ids=repr)
@pytest.mark.parametrize(("like", "dislike"), [(5, 0.5), (1, -1)])
def test_reversing_a_visitor_s_ratings_reverses_the_list(model, like, dislike, tmp_path):
    frame = two_tastes(like, dislike)
    fit_with_sources(model, frame, frame).save(tmp_path / "m.npz")
    for each in (model, fastcf.load(tmp_path / "m.npz")):
        for liked, disliked in ((0, 1), (1, 0)):
            top = each.recommend_new({liked: like, disliked: dislike}, n=4).to_frame()
            assert set(top.item % 2) == {liked} and len(top) == 4


@pytest.mark.parametrize("model", RANKERS, ids=repr)
def test_a_dislike_is_seen_and_changes_no_score(model):
    frame = two_tastes(5, 1)
    likes = frame[frame.rating == 5]
    with_dislikes, without = (
        fit_with_sources(model, rows, rows).recommend(0, 12).to_frame() for rows in (frame, likes)
    )
    pd.testing.assert_frame_equal(with_dislikes, without[without.item != 1].reset_index(drop=True))
    reasons = fit_with_sources(model, frame, frame).explain(0, with_dislikes.item[0])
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
