"""The ALS half-sweep and the factor models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, random_matrix, seeded

import fastcf
from fastcf import ALS, CMF, UST, kernels, reference
from fastcf.models.registry import fit_with_sources

pytestmark = pytest.mark.usefixtures("small_blocks")
X = fastcf.generate(70, 45, 900).matrix


@seeded(80)
@given(
    shape=st.sampled_from([(20, 30), (7, 1500), (1, 3), (13, 300)]),
    size=st.sampled_from([3, 15, 16, 17, 40, 65]),
    alpha=st.sampled_from([None, 0.5]),
    cg_steps=st.sampled_from([None, 1, 3]),
    bias_penalties=st.sampled_from([(), (2.0, np.inf), (np.inf, 3.0)]),
    weighted=st.booleans(),
)
def test_half_sweep_matches_the_reference(shape, size, alpha, cg_steps, bias_penalties, weighted):
    rng, matrix = np.random.default_rng(size), random_matrix(*shape, 0.5, "half-stars", seed=size)
    start, fixed = (rng.normal(0, 0.3, (count, size)) for count in shape)
    options = {"alpha": alpha, "cg_steps": cg_steps, "bias_penalties": bias_penalties}
    if weighted:
        options |= {"regularization": rng.uniform(1, 9, shape[0]), "column_weights": rng.uniform(0.1, 2, shape[1])}
    ours = kernels.als_update(matrix, fixed, start, **options)
    expected = reference.als_update(reference.dense(matrix), fixed, start, **options)
    rated = matrix.row_counts > 0  # an empty row is solved outright, in any mode
    np.testing.assert_allclose(ours[rated], expected[rated], atol=1e-3)


@pytest.mark.parametrize("alpha", [None, 2.0])
@pytest.mark.parametrize("cg_steps", [None, 1, 3])
def test_the_loss_never_rises(alpha, cg_steps):
    factors = [np.random.default_rng(0).normal(0, 0.3, (count, 20)) for count in X.shape]
    losses = [reference.als_loss(reference.dense(X), *factors, 1.0, alpha)]
    for side in [0, 1] * 8:
        matrix = X.transpose() if side else X
        factors[side] = kernels.als_update(matrix, factors[1 - side], factors[side], alpha=alpha, cg_steps=cg_steps)
        losses.append(reference.als_loss(reference.dense(X), *factors, 1.0, alpha))
    assert (np.diff(losses) <= 0).all() and losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fixed_factors": np.ones((44, 2))}, "fixed_factors"),
        ({"fixed_factors": np.full((45, 2), np.nan)}, "finite"),
        ({"start": np.ones((70, 3))}, "start"),
        ({"regularization": -1}, "regularization"),
        ({"column_weights": [1]}, "column_weights"),
        ({"bias_penalties": [1, 1, 1]}, "factors"),
        ({"cg_steps": 0}, "cg_steps"),
    ],
)
def test_bad_half_sweep_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kernels.als_update(X, **{"fixed_factors": np.ones((45, 2)), **arguments})


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
@pytest.mark.parametrize("regularization", [None, 0])
@pytest.mark.parametrize("factors", [4, 15, 20])
def test_more_factors_than_data_stay_finite(feedback, regularization, factors):
    identity = kernels.pack(range(10), range(10))
    model = ALS(factors=factors, iterations=100, regularization=regularization, feedback=feedback).fit(identity)
    assert np.isfinite(model.user_factors).all() and np.isfinite(model.item_factors).all()


@pytest.mark.parametrize("shape", [(100, 1100), (7, 17)])
def test_lists_are_the_best_products(shape):
    matrix = random_matrix(*shape, 0.2)
    model, rated = ALS(factors=20, iterations=2, regularization=0.5).fit(matrix), matrix.row_counts > 0
    allowed = np.isnan(reference.dense(matrix)) & (matrix.column_counts > 0)
    top, truth = model.recommend(n=12), np.where(allowed, model.user_factors @ model.item_factors.T, np.nan)
    assert_best(top.indices[rated], top.scores[rated], truth[rated], -np.inf)


def test_similar_items_are_nearest_by_cosine():
    model = ALS(factors=6, feedback="explicit", regularization=0.3).fit(X)
    for top, factors in (
        (model.similar_items(k=4), model.item_factors),
        (model.similar_users(k=4), model.user_factors),
    ):
        truth = reference.cosine(factors[:, :6])
        np.fill_diagonal(truth, np.nan)
        assert_best(top.indices, top.scores, truth, -np.inf)


@pytest.mark.parametrize("options", [{}, {"biases": True}, {"binary": False}, {"feedback": "explicit"}])
def test_folding_a_user_in_gives_that_users_scores_and_reasons(options, one_block):
    model = ALS(factors=4, iterations=300, regularization=0.7, **options).fit(X)
    visitor, known = model.recommend_new(dict(zip(*X.row(3), strict=True))), model.recommend(3)
    np.testing.assert_allclose(visitor.scores, known.scores, atol=2e-3)
    if not model.settings.biases:
        reasons = model.explain(3, known.indices[0, 0])
        assert reasons.contribution[reasons.kind == "item"].sum() == pytest.approx(known.scores[0, 0], abs=2e-3)


@pytest.mark.parametrize("model", [ALS(feedback="explicit", biases=False), CMF(biases=False), UST()], ids=repr)
def test_vast_ratings_are_refused_and_large_ones_work(model, tmp_path):
    with pytest.raises(fastcf.InputError, match="rescale"):
        fit_with_sources(model, X.with_data(X.data * 1e25), X)
    fit_with_sources(model, X.with_data(X.data * 1e9), X).save(tmp_path / "m.npz")
    assert np.isfinite(fastcf.load(tmp_path / "m.npz").predict([0, 1], [2, 3])).all()


@pytest.mark.parametrize(("penalty", "power"), [("plain", 0), ("sqrt", 0.5), ("count", 1)])
@pytest.mark.parametrize("form", [{"alpha": 3, "binary": False}, {"feedback": "explicit", "biases": False}])
def test_each_side_is_the_best_answer_to_the_other_under_its_penalty(penalty, power, form, one_block):
    model = ALS(factors=2, iterations=400, regularization=0.4, penalty=penalty, **form)
    model.fit(fastcf.Ratings.from_sparse(X, dislike_below="none"))
    ratings, users, items = reference.dense(X), model.user_factors, model.item_factors
    for rows, ours, fixed in ((ratings, users, items), (ratings.T, items, users)):
        penalties = 0.4 * np.isfinite(rows).sum(axis=1) ** power
        best = reference.als_update(rows, fixed, regularization=penalties, alpha=form.get("alpha"))
        np.testing.assert_allclose(ours, best, atol=5e-3)


@pytest.mark.parametrize("factors", [8, 24])  # solved exactly, and by conjugate gradient
def test_overshooting_lowers_the_loss_sooner_and_never_raises_it(factors, monkeypatch):
    X = fastcf.generate(300, 200, 9000, values="binary").matrix
    likes = X.to_scipy().toarray()

    def loss(iterations):
        model = ALS(factors, iterations, regularization=3, alpha=2, penalty="plain").fit(X)
        users, items = model.user_factors, model.item_factors
        return ((1 + 2 * likes) * (likes - users @ items.T) ** 2).sum() + 3 * ((users**2).sum() + (items**2).sum())

    losses = [loss(iterations) for iterations in range(1, 7)]
    assert losses == sorted(losses, reverse=True)
    monkeypatch.setattr("fastcf.models.factorization._OVERSHOOT", 0.0)
    assert losses[-1] < loss(6)


def test_implicit_biases_do_no_harm(real_data):
    train, test = fastcf.split(fastcf.read(real_data / "ml-100k/u.data"))
    plain, biased = (fastcf.ALS(biases=biases).fit(train).score(test) for biases in (False, True))
    assert biased > 0.99 * plain
