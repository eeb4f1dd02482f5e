"""CST: its solver against the reference, and what each source is worth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import observed, random_matrix, rated_frame, seeded

import fastcf
from fastcf import CST, InputError, reference
from fastcf.kernels.factors.products import widened
from fastcf.kernels.transfer_steps import squared_error
from fastcf.models.transfer.cst import Side, orthonormal, solve

TARGET, SAME_USERS, SAME_ITEMS = rated_frame(), rated_frame(50, 30, seed=1), rated_frame(70, 35, seed=2)


@seeded(20)
@given(rows=st.integers(1, 60), rank=st.integers(1, 35), seed=st.integers(0, 99))
def test_the_kernel_gives_the_error_and_its_gradient(rows, rank, seed):
    rng, matrix = np.random.default_rng(seed), random_matrix(rows, 25, seed=seed)
    left, right = rng.normal(size=(rows, rank)), rng.normal(size=(25, rank))
    errors = np.nan_to_num(left @ right.T - reference.dense(matrix))
    total, slopes = squared_error(matrix, left, widened(right), 2)
    assert total == pytest.approx(np.square(errors).sum(), rel=1e-5)
    np.testing.assert_allclose(slopes, errors @ right, atol=1e-3)


@seeded(25)
@given(
    shape=st.sampled_from([(30, 20), (20, 30)]),
    ranks=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    weights=st.tuples(*[st.sampled_from([0.001, 1.0, 100.0])] * 2),
    penalty=st.sampled_from([0.01, 100.0]),
    seed=st.integers(0, 99),
)
def test_the_loss_never_rises_and_the_factors_stay_orthonormal(shape, ranks, weights, penalty, seed):
    rng, target = np.random.default_rng(seed), random_matrix(*shape, values="signed", seed=seed)
    anchors = [orthonormal(rng.normal(size=size), size[0]) for size in zip(shape, ranks, strict=True)]
    sides = map(Side, (target, target.transpose()), anchors, weights, shape, strict=False)
    users, core, items, losses = solve(*sides, penalty, 12, 1)
    assert losses[-1] < losses[0] and np.diff(losses).max() < 1e-6 * losses[0]  # float32's rounding
    expected = reference.cst_loss(reference.dense(target), (users, core, items), anchors, weights, penalty)
    assert losses[-1] == pytest.approx(expected, rel=1e-5)
    for side in (users, items):
        np.testing.assert_allclose(side.T @ side / len(side), np.eye(side.shape[1]), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
@pytest.mark.parametrize("names", [("source",), ("item_source",), ("source", "item_source"), ()], ids="+".join)
def test_the_model_agrees_with_the_reference(shape, names):
    rng = np.random.default_rng(0)
    shapes = {"ratings": shape, "source": (shape[0], 11), "item_source": (10, shape[1])}
    domains = {name: observed(rng.integers(1, 6, shapes[name]), 0.7, rng) for name in ("ratings", *names)}
    model = CST(3, iterations=60, regularization=2, source_weight=1.5, item_source_weight=3).fit(**domains)

    dense = {name: reference.dense(domains.get(name, domains["ratings"]).matrix) for name in shapes}
    mean, users, items = reference.baseline(dense["ratings"], 10, 5, 3)
    baseline, spread = mean + users[:, None] + items, np.nanstd(dense["ratings"])
    anchors = [reference.principal_coordinates(source, 3) for source in (dense["source"], dense["item_source"].T)]
    left, core, right = reference.cst_factors((dense["ratings"] - baseline) / spread, anchors, (1.5, 3), 2 * sum(shape))
    expected = np.clip(baseline + spread * left @ core @ right.T, 1, 5)
    np.testing.assert_allclose(model.predict(*np.indices(shape).reshape(2, -1)), expected.ravel(), atol=3e-3)


@pytest.mark.parametrize("seed", range(2))
def test_each_source_with_the_same_planted_factors_helps(seed):
    rng = np.random.default_rng(seed)
    users, items, other_users, other_items = rng.normal(size=(4, 300, 4))

    def domain(left, right, density):
        return observed(rng.normal(3 + 0.5 * left @ right.T, 0.3), density, rng)

    train, test = fastcf.split(domain(users, items, 0.15), 0.8)
    same_users, same_items = domain(users, other_items, 0.2), domain(other_users, items, 0.2)
    sources = (), (same_users,), (None, same_items), (same_users, same_items)
    alone, by_users, by_items, both = (-CST().fit(train, *each).score(test) for each in sources)
    assert max(by_users, by_items) < 0.95 * alone and both < 0.95 * min(by_users, by_items)


def test_an_item_source_is_matched_by_item_id_only():
    other_users = SAME_ITEMS.assign(user="z" + SAME_ITEMS.user)
    one, other = (CST().fit(TARGET, item_source=source) for source in (SAME_ITEMS, other_users))
    assert one.recommend().to_arrow().equals(other.recommend().to_arrow()) and set(other.users) == set(TARGET.user)
    with pytest.raises(InputError, match="share no item"):
        CST().fit(TARGET, item_source=SAME_ITEMS.assign(item="z" + SAME_ITEMS.item))
    with pytest.raises(InputError, match="share no user"):
        CST().fit(TARGET, source=other_users)


def test_a_source_of_clicks_with_two_items_gives_two_coordinates(tmp_path):
    model = CST().fit(TARGET, SAME_USERS[SAME_USERS.item.isin(["i1", "i2"])][["user", "item"]])
    model.save(tmp_path / "m.npz")
    assert fastcf.load(tmp_path / "m.npz").fitted.scorer.problem.rank == 2


def test_reasons_leave_a_visitor_the_baseline_and_a_user_their_anchor_too():
    model, own = CST(3).fit(TARGET, SAME_USERS), TARGET[TARGET.user == "u7"]
    user, visitor = model.explain("u7", "i4"), model.explain_new(dict(zip(own.item, own.rating, strict=True)), "i4")
    assert (user.kind.iloc[-1], visitor.kind.iloc[-1]) == ("baseline and anchor", "baseline")
    assert visitor.contribution.iloc[-1] == pytest.approx(model.predict("nobody", "i4")[0], abs=1e-4)
    np.testing.assert_allclose(user.contribution[:-1], visitor.contribution[:-1], atol=1e-5)


def test_the_penalty_follows_the_data():
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(600, 3)), rng.normal(size=(400, 3))
    target, test = (observed(users @ items.T / 2, density, rng) for density in (0.01, 0.05))
    sources = [observed(a @ b.T / 2, 0.2, rng) for a, b in ((users, rng.normal(size=(400, 3))), (users[::-1], items))]
    chosen, low = (-CST(regularization=penalty).fit(target, *sources).score(test) for penalty in (None, 0.1))
    assert chosen < 1.1 * low
    assert CST().fit(observed(rng.normal(size=(600, 400)), 0.01, rng), *sources).settings.regularization == 12
