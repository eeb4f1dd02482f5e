"""BPMF: its half-sweep against the reference, and what the sampler learns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import observed, random_matrix, rated_frame, seeded

import fastcf
from fastcf import BPMF, reference
from fastcf.kernels.factors import posterior
from fastcf.runtime.progress import watch


def planted(users=150, items=100, density=0.3, seed=0):
    """The true ratings, of rank 2 plus biases, and some of them with noise."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(users, 2)) @ rng.normal(size=(2, items)) + rng.normal(size=items) + 10
    return truth, observed(truth + rng.normal(0, 0.5, truth.shape), density, rng)


def all_predictions(model, shape):
    return model.predict(*np.indices(shape).reshape(2, -1)).reshape(shape)


def rms(differences):
    return np.sqrt(np.mean(differences**2))


@seeded(25)
@given(size=st.sampled_from([2, 5, 15, 16, 31, 35]), columns=st.sampled_from([3, 40, 400]), seed=st.integers(0, 999))
def test_a_half_sweep_has_the_reference_s_means_and_covariances(size, columns, seed):
    rng, matrix = np.random.default_rng(seed), random_matrix(6, columns, 0.5, "signed", seed)
    others, prior_means, root = (rng.normal(size=(count, size)) for count in (columns, 6, 2 * size))
    means, covariances = reference.bpmf_posterior(reference.dense(matrix), others, root.T @ root, prior_means)
    fixed = posterior.wide_rows(columns, size)
    fixed[:, :size] = others
    offsets = []
    for unit in np.eye(size):  # a draw is linear in its noise, so these give the whole covariance
        found, draws = posterior.solve_rows(matrix, slice(2, 6), fixed, root.T @ root, prior_means[2:], [unit] * 4)
        offsets.append(draws - found)
    np.testing.assert_allclose(found, means[2:], atol=1e-4)
    np.testing.assert_allclose(np.einsum("nra,nrb->rab", offsets, offsets), covariances[2:], atol=1e-5)


def test_it_agrees_with_a_textbook_sampler_and_finds_the_truth():
    truth, ratings = planted()
    expected = reference.bpmf_predictions(reference.dense(ratings.matrix), 4, 150)
    found = all_predictions(BPMF(4).fit(ratings), truth.shape)
    assert rms(found - expected.clip(found.min(), found.max())) < 0.08
    assert rms(found - truth) < 1.05 * rms(expected - truth) < 0.3


def test_it_learns_from_what_a_user_chose_to_rate():
    rng = np.random.default_rng(0)
    is_harsh = np.arange(600) % 2
    items = [30 * group + rng.choice(30, 4, replace=False) for group in is_harsh]
    frame = pd.DataFrame(
        {"user": np.repeat(np.arange(600), 5), "item": np.column_stack([items, 60 + 0 * is_harsh]).ravel()}
    )
    frame["rating"] = np.where(frame.item == 60, 5 - 4 * (frame.user % 2), 3 + rng.normal(0, 0.3, len(frame)))
    model = BPMF(3).fit(frame)
    kind, harsh = (
        model.recommend_new({first: 3, first + 1: 3, first + 2: 3}, only=60).scores[0, 0] for first in (0, 30)
    )
    assert kind > 4 and harsh < 2


def test_a_visitor_gets_nearly_what_the_same_user_does_and_the_reasons_are_their_ratings():
    _, ratings = planted()
    model, own = BPMF(4).fit(ratings), ratings.to_frame().query("user == 7")
    history = dict(zip(own.item, own.rating, strict=True))
    known, visitor = dict(model.recommend(7, 99).to_list()), dict(model.recommend_new(history, 99).to_list())
    assert visitor == pytest.approx(known, abs=0.15)
    item, cause = list(visitor)[30], own.item.iloc[0]
    part = model.explain_new(history, item).set_index("id").contribution
    raised = history | {cause: history[cause] + 1}
    gain = model.recommend_new(raised, only=item).scores[0, 0] - visitor[item]
    assert model.explain_new(raised, item).set_index("id").contribution[cause] - part[cause] == pytest.approx(
        gain, 1e-2
    )


def test_ids_with_no_ratings_get_the_baseline():
    _, ratings = planted()
    frame = ratings.to_frame()
    train = ratings.select(((frame.user > 0) & (frame.item > 0)).to_numpy())
    pairs = [0, 5, 0, 5, 999], [5, 0, 0, 999, 5]
    expected = fastcf.Bias(iterations=5, user_regularization=5, item_regularization=5).fit(train).predict(*pairs)
    np.testing.assert_allclose(BPMF(4, 10).fit(train).predict(*pairs), expected, atol=1e-4)


def test_a_new_item_gets_predictions_from_its_features_at_fit_and_at_update(tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(60) % 3
    truth = 10 + rng.normal(size=(150, 3))[:, kinds]
    frame = observed(truth[:, :54] + rng.normal(0, 0.3, (150, 54)), 0.4, rng).to_frame()
    table = pd.DataFrame({"item": np.arange(60), "kind": np.array(["red", "green", "blue"])[kinds]})
    updated = BPMF(4).fit(frame, items=table[:54]).update(items=table[54:])
    updated.save(tmp_path / "model.npz")
    for model in (BPMF(4).fit(frame, items=table), fastcf.load(tmp_path / "model.npz")):
        assert rms((all_predictions(model, truth.shape) - truth)[:, 54:]) < 0.3
        assert model.with_reasons(model.recommend(0, only=57)).to_frame().reason[0].startswith("new, and resembles")
    assert rms((all_predictions(BPMF(4, features=False).fit(frame, items=table), truth.shape) - truth)[:, 54:]) > 0.6


def test_an_update_learns_a_new_user_and_a_new_item():
    truth, ratings = planted()
    frame = ratings.to_frame()
    is_late = (frame.user == 0) | (frame.item == 0)
    errors = all_predictions(BPMF(4).fit(frame[~is_late]).update(frame[is_late]), truth.shape) - truth
    assert rms(errors[0]) < 0.35 and rms(errors[:, 0]) < 0.35


def test_the_seed_decides_the_result_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("fastcf.models.gibbs._BLOCK_COST", 5000)
    one, many, other = (
        BPMF(3, 5, random_state=seed, n_jobs=n_jobs).fit(rated_frame()).user_factors
        for seed, n_jobs in ((1, 1), (1, 5), (2, 1))
    )
    assert np.array_equal(one, many) and not np.array_equal(one, other)


def test_the_default_size_follows_the_data_and_progress_is_shown():
    steps = []
    with watch(lambda *step: steps.append(step)):
        sparse = BPMF().fit(rated_frame())
    assert (sparse.settings.factors, BPMF(iterations=1).fit(planted(density=0.6)[1]).settings.factors) == (14, 30)
    assert steps[-1] == ("Sampling", 100, 100)


AWKWARD = {
    "equal": lambda frame: frame.assign(rating=4.5),
    "one user": lambda frame: frame[frame.user == "u7"],
    "one item": lambda frame: frame[frame.item == "i7"],
    "continuous": lambda frame: frame.assign(rating=np.sqrt(frame.index)),
    "large": lambda frame: frame.assign(rating=frame.rating * 1e29),
    "tiny": lambda frame: frame.assign(rating=frame.rating * 1e-30),
    "one outlier": lambda frame: frame.assign(rating=frame.rating + 1e12 * (frame.index == 3)),
    "full and exact": lambda frame: pd.DataFrame([(f"u{u}", f"i{i}", u + i) for u in range(40) for i in range(9)]),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_ratings_give_finite_predictions_on_their_scale(case):
    frame = AWKWARD[case](rated_frame())
    values, model = frame.iloc[:, 2], BPMF(iterations=20).fit(frame)
    scores = model.predict([*frame.iloc[:, 0], "nobody", "u7"], [*frame.iloc[:, 1], "i7", "nothing"])
    assert ((scores >= values.min()) & (scores <= values.max())).all()
    assert np.isfinite(model.user_factors).all() and np.isfinite(model.item_factors).all()
    assert rms((scores[:-2] - values) / values.max()) <= values.div(values.max()).std(ddof=0) + 1e-6
