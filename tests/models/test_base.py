"""What the base gives every model, a user's own included."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.validation import check_is_fitted
from support import MODEL_CASES, MODELS, assert_best, fit_example, rated_frame, timed

import fastcf
from fastcf import ALS, CMF, UST, InputError, ItemKNN, UserKNN
from fastcf.models.registry import fit_with_sources

FRAME = rated_frame()


@dataclass
class Overlaps(fastcf.Scorer):
    counts: np.ndarray

    def score(self, queries, items):
        return queries.likes() @ self.counts[:, items]


class Together(fastcf.Recommender):
    def __init__(self, power=0.5):
        self.power = power

    def build(self, ratings, settings):
        likes = ratings.liked.to_scipy()
        return Overlaps((likes.T @ likes).toarray() ** settings.power)


class TaggedKNN(ItemKNN):
    def __init__(self, tag="none", **arguments):
        super().__init__(**arguments)
        self.tag = tag


@pytest.mark.parametrize("name", MODEL_CASES)
def test_pairs_score_what_lists_show(name):
    matrix = fastcf.read(FRAME).matrix
    thinned = matrix.select(matrix.entry_rows() != 5)
    for model in (fit_example(name), fit_with_sources(MODELS[name](), timed(thinned), thinned)):
        pairs = model.recommend(n=99, exclude_seen=False).to_frame().sample(frac=1, random_state=0)
        np.testing.assert_allclose(model.score_pairs(pairs.user, pairs.item), pairs.score, atol=2e-6, rtol=1e-6)
        assert model.score_pairs([], []).shape == (0,)
        with pytest.raises(KeyError, match="nobody"):
            model.score_pairs("nobody", pairs.item)


def test_a_model_of_one_s_own_gets_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("fastcf.models.scorers.base._CELLS", 300)
    ratings = fastcf.read(FRAME)
    model, likes = Together(power=2).fit(ratings), ratings.liked.to_scipy().toarray()
    truth = likes @ (likes.T @ likes) ** 2
    top = model.recommend(n=5, exclude="i1")
    allowed = (ratings.to_sparse().toarray() == 0) & likes.any(axis=0) & (np.array(list(ratings.items)) != "i1")
    assert_best(top.indices, top.scores, np.where(allowed, truth, np.nan))
    pairs = top.to_frame().sample(frac=1, random_state=0)
    np.testing.assert_allclose(model.score_pairs(pairs.user, pairs.item), pairs.score)
    assert model.explain("u7", "i2").contribution.tolist() == [model.score_pairs("u7", "i2")]
    model.save(tmp_path / "m.npz")
    for twin in (fastcf.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        assert (
            repr(twin) == "Together(power=2)"
            and twin.recommend_new("i3").to_list() == model.recommend_new("i3").to_list()
        )
    assert len(fastcf.compare([model], fastcf.split(ratings))) == 2
    with pytest.raises(InputError, match="no notion of similar items"):
        model.similar_items()


def test_scores_of_the_wrong_shape_are_named(monkeypatch):
    monkeypatch.setattr(Overlaps, "score", lambda self, queries, items: np.ones(len(items)))
    with pytest.raises(InputError, match="Overlaps.score must return"):
        Together().fit(FRAME).recommend()


def test_a_subclass_keeps_its_own_arguments():
    model = clone(TaggedKNN("new", k=3)).fit(FRAME)
    assert (model.tag, model.settings.tag, model.settings.k) == ("new", "new", 3)


def test_settings_are_frozen_and_rebuild_the_model():
    model = ALS(4).fit(FRAME)
    with pytest.raises(AttributeError, match="read-only"):
        model.settings.factors = 5
    np.testing.assert_array_equal(ALS(**model.settings.get_params()).fit(FRAME).user_factors, model.user_factors)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ItemKNN(center="mean"), "center"),
        (UserKNN(damping=1), "damping"),
        (ItemKNN(feedback="explicit", scoring="scatter"), "scoring"),
        (ALS(feedback="explicit", alpha=4), "alpha"),
        (CMF(feedback="implicit", offset_regularization=1), "offset_regularization"),
        (CMF(biases=False, offset_regularization=1), "offset_regularization"),
        (UST(alpha=0.5, impute=False, factors=9), "factors"),
    ],
    ids=str,
)
def test_an_argument_that_would_be_ignored_is_an_error(model, name):
    with pytest.raises(InputError, match=f"{name} has no effect"):
        fit_with_sources(model, FRAME, FRAME)


def test_score_is_ndcg_or_minus_rmse():
    train, test = fastcf.split(FRAME)
    ranker, predictor = ItemKNN().fit(train), fastcf.Bias().fit(train)
    assert ranker.score(test) == fastcf.evaluate(ranker, test, 10)["ndcg"]
    assert predictor.score(test) == -fastcf.evaluate(predictor, test)["rmse"]
    with pytest.raises(InputError, match="fitted shape"):
        ranker.score(test.to_sparse()[:9])


def test_scikit_learn_can_search_and_check():
    frame = fastcf.demo().to_frame()
    search = GridSearchCV(UserKNN(), {"k": [1, 50]}, cv=KFold(2, shuffle=True, random_state=0), error_score="raise")
    assert search.fit(frame).best_params_ == {"k": 50}
    check_is_fitted(search.best_estimator_)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(search.best_estimator_))


def test_item_knn_s_similar_items_are_its_neighbours():
    expected = fastcf.similarity(FRAME, "jaccard", "items", k=6)
    model = ItemKNN(6, "jaccard").fit(fastcf.read(FRAME, dislike_below="none"))
    assert model.similar_items(k=6).to_dict() == expected.to_dict()
    nearest, *others = expected["i1"]
    assert model.similar_items("i1", exclude=nearest[0]).to_list() == others


@dataclass
class OwnMeans(fastcf.Scorer):
    means: np.ndarray

    def score(self, queries, items):
        return np.repeat(self.means[queries.users, None], len(items), axis=1)


@dataclass
class UserMean(fastcf.ExplicitRecommender):
    shift: float = 0.0

    def build(self, ratings, settings):
        return OwnMeans(ratings.to_frame().groupby("user").rating.mean().to_numpy() + settings.shift)


def test_a_predicting_model_of_one_s_own_takes_no_stranger_for_a_user():
    model = UserMean(0.1).fit(FRAME)
    assert model.predict("u7", "i1") == pytest.approx(FRAME.rating[FRAME.user == "u7"].mean() + 0.1)
    assert model.predict("nobody", "i1") == fastcf.Bias().fit(FRAME).predict("nobody", "i1")
    with pytest.raises(InputError, match="no visitor"):
        model.recommend_new("i1")


@pytest.mark.parametrize("learned", [{"items": np.ones(2)}, {"table": {}}])
def test_a_file_that_could_not_be_loaded_is_not_saved(monkeypatch, tmp_path, learned):
    monkeypatch.setattr(Overlaps, "learned", lambda self: learned)
    with pytest.raises(InputError, match="cannot save"):
        Together().fit(FRAME).save(tmp_path / "m.npz")


def test_a_visitor_s_reasons_need_their_items():
    model = ItemKNN().fit(FRAME)
    with pytest.raises(InputError, match="items again"):
        model.with_reasons(model.recommend_new("i1"))


def test_fit_ends_a_pipeline_and_refuses_what_it_would_ignore():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    frame = rated_frame()
    for model in (fastcf.Popular(), fastcf.Trending()):
        assert make_pipeline(FunctionTransformer(), model).fit(frame)[-1].ratings.nnz == len(frame)
    assert fastcf.Popular().fit(frame, y=None).ratings.nnz == len(frame)
    for more in ({"y": frame.rating}, {"source": frame}):
        with pytest.raises(fastcf.InputError, match=next(iter(more))):
            fastcf.Popular().fit(frame, **more)


@pytest.mark.parametrize("name", ["ease-factors", "ease-trend", "als", "cst"])
def test_one_job_starts_no_second_thread_in_a_fit_or_an_update(name, monkeypatch, small_blocks):
    from threadpoolctl import threadpool_info

    from fastcf.runtime import blocks

    model, threads, pool = fit_example(name, n_jobs=2).set_params(n_jobs=1), set(), blocks.ThreadPoolExecutor

    def counted(size):
        threads.update([size, *(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")])
        return pool(size)

    frame = rated_frame(seed=5)
    monkeypatch.setattr(blocks, "ThreadPoolExecutor", counted)
    model.update(frame[:3]).update(frame).fit(frame)
    assert threads == {1}


@pytest.mark.parametrize("other", [fastcf.ItemKNN(), fastcf.EASE(regularization=1)], ids=repr)
def test_reasons_are_refused_for_the_lists_of_another_model(other):
    with pytest.raises(fastcf.InputError, match="another model"):
        fastcf.EASE().fit(rated_frame()).with_reasons(other.fit(rated_frame()).recommend())
