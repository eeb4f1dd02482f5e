"""RMGM: its EM against the reference, its scale, and what a source is worth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import observed, random_matrix, rated_frame, seeded

import fastcf
from fastcf import RMGM, InputError, kernels, reference
from fastcf.kernels.factors.products import widened
from fastcf.kernels.transfer_steps import expectation
from fastcf.models.transfer.rmgm import level_values, source_domain, starting_memberships

TARGET, SOURCE = rated_frame(), rated_frame(50, 30, seed=1)


def levels_of(matrix):
    return matrix.with_data(matrix.data - 1)


def one_row(values):
    return kernels.pack(np.zeros(len(values), int), np.arange(len(values)), values)


@seeded(20)
@given(rows=st.integers(1, 250), clusters=st.tuples(st.integers(1, 20), st.integers(1, 35)), seed=st.integers(0, 99))
def test_the_kernel_counts_what_stored_posteriors_would(rows, clusters, seed):
    rng, levels = np.random.default_rng(seed), levels_of(random_matrix(rows, 12, seed=seed))
    users, items = rng.dirichlet(np.ones(clusters[0]), rows), rng.dirichlet(np.ones(clusters[1]), 12)
    table = rng.dirichlet(np.ones(5), clusters).transpose(0, 2, 1)
    found, dense = expectation(levels, users, widened(items), table, 2), reference.dense(levels)
    of_users, _, of_table = reference.rmgm_step(dense, users, items, table)
    np.testing.assert_allclose(found.row_counts, of_users, rtol=1e-4)
    np.testing.assert_allclose(found.table_counts, of_table, rtol=1e-4)
    assert found.log_likelihood == pytest.approx(reference.rmgm_log_likelihood(dense, users, items, table), rel=1e-5)


def test_the_model_is_em_on_the_pooled_domains(small_blocks):
    matrices = random_matrix(40, 30), random_matrix(25, 35, seed=1)
    model = RMGM(4, 3, iterations=8, smoothing=0.7).fit(*matrices)

    def shares(counts):
        return counts / counts.sum(axis=1, keepdims=True)

    rng, domains = np.random.default_rng(0), [reference.dense(matrix) - 1 for matrix in matrices]
    users = [starting_memberships(levels_of(matrix), 4, rng) for matrix in matrices]
    items = [starting_memberships(levels_of(matrix).transpose(), 3, rng) for matrix in matrices]
    usual = shares(np.bincount(matrices[0].data.astype(int))[None, 1:, None] + 1)
    table = usual * np.ones((4, 5, 3))
    for recorded in model.log_likelihoods_:
        real = sum(reference.rmgm_log_likelihood(*each, table) for each in zip(domains, users, items, strict=True))
        pseudo = (usual * np.log(table)).sum() + sum(0.7 * np.log(each).mean(axis=1).sum() for each in users + items)
        assert recorded == pytest.approx(real + pseudo, rel=1e-5)
        for at, side in enumerate((users, items)):
            steps = [reference.rmgm_step(*each, table) for each in zip(domains, users, items, strict=True)]
            side[:] = [shares(step[at] + 0.7 / step[at].shape[1]) for step in steps]
            table = shares(usual + steps[0][2] + steps[1][2])
    expected = np.einsum("uk,krl,r,il->ui", users[0], table, np.arange(1, 6), items[0])
    np.testing.assert_allclose(model.predict(*np.indices((40, 30)).reshape(2, -1)), expected.ravel(), rtol=1e-4)


@seeded(20)
@given(
    values=st.sampled_from(["stars", "half-stars", "signed", "continuous", "counts"]),
    clusters=st.integers(2, 20),
    smoothing=st.sampled_from([0.001, 1.5, 20]),
    seed=st.integers(0, 99),
)
def test_the_likelihood_never_falls(values, clusters, smoothing, seed):
    target, source = random_matrix(40, 30, values=values, seed=seed), random_matrix(30, 20, seed=seed + 1)
    found = RMGM(clusters, 5, iterations=30, smoothing=smoothing).fit(target, source).log_likelihoods_
    assert found[-1] > found[0] and np.diff(found).min() > 1e-6 * found[-1]  # float32's rounding


@pytest.mark.parametrize("seed", range(3))
def test_a_source_with_the_same_planted_clusters_helps_and_another_does_not(seed):
    rng = np.random.default_rng(seed)

    def domain(table, size, density):
        means = table[rng.integers(5, size=size)][:, rng.integers(5, size=size)]
        return observed(np.clip(np.round(rng.normal(means, 0.4)), 1, 5), density, rng)

    table, other = rng.integers(1, 6, (2, 5, 5))
    train, test = fastcf.split(domain(table, 200, 0.25), 0.8)
    sources = domain(table, 300, 0.2), domain(other, 300, 0.2), None
    related, unrelated, alone = (-RMGM().fit(train, source).score(test) for source in sources)
    assert related < 0.9 * min(unrelated, alone)


def test_only_the_order_of_a_source_s_ratings_counts_and_none_of_its_ids():
    other_users = SOURCE.assign(user="z" + SOURCE.user, item="z" + SOURCE.item, rating=10.0**SOURCE.rating)
    one, other, alone = (RMGM().fit(TARGET, source).recommend().to_arrow() for source in (SOURCE, other_users, None))
    assert one.equals(other) and not one.equals(alone)


def test_scales_match_by_step_or_else_by_rank():
    shares = np.array([0.2, 0.2, 0.6])
    levels, shown = source_domain(one_row([0, 0, 0, 0, 8, 4]), shares, 11)
    assert levels.data.tolist() == [0, 0, 0, 0, 2, 1] and (shown == np.eye(3)).all()
    np.testing.assert_allclose(source_domain(one_row([0, 1, 1, 1]), shares, 11).level_map, [[1, 0.25, 0], [0, 0.75, 1]])


def test_a_source_that_has_one_value_says_nothing():
    flat, alone = (RMGM(1, 1, iterations=200).fit(TARGET, source) for source in (SOURCE.assign(rating=5), None))
    assert flat.predict("u1", "i1") == pytest.approx(alone.predict("u1", "i1"), abs=1e-3)


def test_continuous_ratings_are_binned():
    assert level_values(one_row([0.1, 0.3, 1, 2, 7, 9]), 3).tolist() == [0.2, 1.5, 8]
    assert level_values(one_row([1] * 20 + [2, 3, 4]), 3).tolist() == [1, 3]
    train, test = fastcf.split(fastcf.generate(200, 100, 6000, values="continuous"))
    assert RMGM().fit(train, SOURCE).score(test) > 1.05 * fastcf.Bias().fit(train).score(test)


def test_a_visitor_with_a_user_s_ratings_gets_their_scores():
    model, own = RMGM(3, 3, iterations=300).fit(TARGET, SOURCE), TARGET[TARGET.user == "u7"]
    visitor = model.recommend_new(dict(zip(own.item, own.rating + 0.2, strict=True)), 5).to_frame()
    np.testing.assert_allclose(visitor.score, model.predict("u7", visitor.item), atol=0.01)


def test_a_source_needs_ratings():
    with pytest.raises(InputError, match="`source` has none"):
        RMGM().fit(TARGET, SOURCE[["user", "item"]])
    with pytest.raises(InputError, match="`source` has no ratings"):
        RMGM().fit(TARGET, kernels.pack([], [], shape=(2, 2)))
