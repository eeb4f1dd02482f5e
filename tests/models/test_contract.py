"""What every model promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import MODEL_CASES, MODELS, fit_example, rated_frame

import fastcf
from fastcf.models.registry import fit_with_sources
from fastcf.runtime.progress import watch

FRAME = rated_frame()
SEEN = set(zip(FRAME.user, FRAME.item, strict=True))


@pytest.fixture(scope="module", params=MODEL_CASES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return fit_example(name)


def listed(ranking):
    return ranking.to_frame()["item"].tolist()


def test_lists_are_best_first_unseen_and_distinct(model):
    frame = model.recommend(n=7).to_frame()
    pairs = list(zip(frame.user, frame.item, strict=True))
    assert list(frame.columns[:3]) == ["user", "item", "score"]
    assert set(frame.user) == set(FRAME.user) and frame.groupby("user").size().min() == 7
    assert len(set(pairs)) == len(pairs) and not SEEN & set(pairs)
    assert (frame.groupby("user").score.diff().dropna() <= 0).all()


def test_one_some_and_all_users_agree(model):
    everyone = model.recommend().to_frame().set_index("user")
    for users in ("u7", ["u9", "u2"]):
        expected = everyone.loc[np.atleast_1d(users)].reset_index()
        pd.testing.assert_frame_equal(model.recommend(users).to_frame(), expected)


def test_filters_apply_before_the_cut(model):
    order = listed(model.recommend("u7", n=10**9))
    assert listed(model.recommend("u7", n=2, exclude=order[:3])) == order[3:5]
    assert listed(model.recommend("u7", n=2, only=order[-3:], exclude=order[-3])) == order[-2:]
    assert listed(model.recommend("u7", only=[])) == []
    with_seen = listed(model.recommend("u7", n=99, exclude_seen=False))
    assert [item for item in with_seen if ("u7", item) not in SEEN] == order != with_seen


@pytest.mark.parametrize("items", [["i1", "Film i2", "i3", "i5", "i1"], {"i1": 5, "i2": 1, "i3": 4, "i5": 2}])
def test_a_visitor_gets_other_items(model, items):
    frame = model.recommend_new(items, n=3).to_frame()
    assert len(frame) == 3 and not {"i1", "i2", "i3", "i5"} & set(frame.item)


def test_unknown_ids_are_named(model):
    for call in (
        lambda: model.recommend(["u1", "nobody"]),
        lambda: model.recommend("u1", only=["nobody"]),
        lambda: model.recommend_new(["nobody"]),
        lambda: model.explain("u1", "nobody"),
    ):
        with pytest.raises(KeyError, match="nobody"):
            call()


def test_predictions_are_the_scores_and_fall_back(model):
    if model.settings.feedback == "implicit":
        with pytest.raises(ValueError, match="feedback"):
            model.predict(["u1"], ["i1"])
        return
    frame = model.recommend(n=3).to_frame()
    np.testing.assert_allclose(model.predict(frame.user, frame.item), frame.score, atol=1e-5)
    guesses = model.predict(["u1", "nobody", "nobody"], ["nothing", "i1", "nothing"])
    assert ((guesses >= 1) & (guesses <= 5)).all() and guesses[2] == pytest.approx(FRAME.rating.mean())
    assert model.predict([], []).shape == (0,)
    with pytest.raises(ValueError, match="aligned"):
        model.predict(["u1", "u2"], ["i1", "i2", "i3"])


def test_saved_and_pickled_models_give_the_same_answers(model, tmp_path):
    model.save(tmp_path / "model.npz")
    for twin in (fastcf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert repr(twin) == repr(model)
        assert twin.recommend().to_arrow().equals(model.recommend().to_arrow())
        assert twin.recommend_new("Film i4").to_arrow().equals(model.recommend_new("i4").to_arrow())
        pd.testing.assert_frame_equal(twin.explain("u1", "i4"), model.explain("u1", "i4"))


def test_the_thread_count_changes_nothing(name, small_blocks):
    one, many = (fit_example(name, n_jobs=n_jobs).recommend().to_arrow() for n_jobs in (1, 8))
    if name == "ease-dense":  # LAPACK's rounding depends on the thread count
        np.testing.assert_allclose(one["score"], many["score"], atol=1e-5)
        one, many = one.drop_columns("score"), many.drop_columns("score")
    assert one.equals(many)


def test_arguments_follow_scikit_learn(name):
    model = MODELS[name]()
    assert type(model)(**model.get_params(deep=False)).get_params() == model.get_params()
    with pytest.raises(ValueError, match="not fitted"):
        model.recommend()
    with pytest.raises(TypeError, match="colour"):
        type(model)(colour=1)
    with pytest.raises(ValueError, match="colour"):
        model.set_params(colour=1)
    before = model.get_params()
    assert fit_with_sources(model, FRAME, FRAME) is model and model.get_params() == before


@pytest.mark.parametrize("value", [-7.5, np.nan, "nonsense", [], ""])
def test_nonsense_arguments_are_refused(name, value):
    for argument in MODELS[name]().get_params(deep=False):
        with pytest.raises(fastcf.InputError, match=argument):
            fit_with_sources(MODELS[name]().set_params(**{argument: value}), FRAME, FRAME)


def test_a_refit_forgets_and_a_failed_one_does_not(name):
    model, other = fit_example(name), rated_frame(30, 20, seed=5)
    before = model.recommend().to_arrow()
    with pytest.raises(ValueError, match="no r|empty"):
        fit_with_sources(model, FRAME[:0], FRAME)
    assert model.recommend().to_arrow().equals(before)
    fresh = fit_with_sources(MODELS[name](), other, FRAME)
    assert fit_with_sources(model, other, FRAME).recommend().to_arrow().equals(fresh.recommend().to_arrow())


def test_a_single_rating_is_enough(name):
    one = pd.DataFrame({"user": [1], "item": [2], "rating": [3], "time": [1000]})
    model = fit_with_sources(MODELS[name](), one, one)
    assert len(model.recommend()) == 0
    assert model.settings.feedback == "implicit" or model.predict([1, 9], [2, 9]).tolist() == [3, 3]


def test_a_series_that_could_be_ratings_is_refused(model):
    for ratings in ({"i1": 5, "i2": 3}, {2571: 5, 1214: 4}, {0: 5, 1: 4}):
        with pytest.raises(ValueError, match="to_dict"):
            model.recommend_new(pd.Series(ratings))
    liked = FRAME.item[FRAME.user == "u7"]
    assert listed(model.recommend_new(liked)) == listed(model.recommend_new(liked.tolist()))


def test_numpy_scalars_are_arguments_like_any_other(name, model):
    narrow = {int: np.int16, bool: np.bool_, float: np.float64}
    params = {key: narrow[type(value)](value) for key, value in model.get_params().items() if type(value) in narrow}
    assert fit_example(name, **params).recommend().to_arrow().equals(model.recommend().to_arrow())


def answers(model):
    lists = model.recommend(), model.recommend_new(["i1", "i2"])
    return [ranking.to_arrow() for ranking in lists], model.explain("u1", "i4").to_dict(), repr(model.settings)


@pytest.mark.parametrize("name", ["item-knn", "user-knn", "als", "als-explicit", "cmf", "cmf-explicit", "ust"])
def test_a_refit_interrupted_late_spoils_nothing(name, small_blocks):
    def interrupt(label, done, total):
        if done == total:
            raise KeyboardInterrupt

    other = rated_frame(300, 200, seed=5), rated_frame(40, 25, seed=6)
    model = fit_example(name)
    with pytest.raises(KeyboardInterrupt), watch(interrupt):
        fit_with_sources(model, *other)
    assert answers(model) == answers(fit_example(name))


def test_a_refit_on_unusable_ratings_spoils_nothing(name):
    model, other = fit_example(name), rated_frame(30, 20, seed=5)
    if model.settings.feedback == "explicit":
        unusable = other.assign(rating=other.rating * (1e25 if name in ("cmf-plain", "ust") else 1e35))
    else:
        unusable = fastcf.Ratings.from_frame(other, dislike_below=9)
    with pytest.raises(fastcf.InputError, match="rescale|every rating is a dislike"):
        fit_with_sources(model, unusable, other)
    assert answers(model) == answers(fit_example(name))
