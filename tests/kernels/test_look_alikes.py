"""The kernels behind EASE's feature weights, on groups of several strips and on wide catalogues."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, random_matrix, seeded

from fastcf.kernels.ease.borrowing import largest_borrowed
from fastcf.kernels.ease.look_alike_weights import look_alike_weights
from fastcf.kernels.scoring.reranking import Features


def random_groups(rng, size, width, count=12):
    """Some targets, and up to `width` other items for each. The first has none, and the second has the most."""
    targets, groups = rng.choice(size, count, replace=False), np.full((count, width), -1)
    for group, target, length in zip(groups, targets, [0, width, *rng.integers(width, size=count - 2)], strict=True):
        group[:length] = rng.permutation(np.delete(np.arange(size), target))[:length]
    return targets, groups


@seeded(25)
@given(
    seed=st.integers(0, 99),
    width=st.sampled_from([100, 1, 31, 32, 64]),
    tokens=st.sampled_from([(40, 0.2), (3000, 0.002), (3, 1.0), (1, 0)]),
    vector_size=st.sampled_from([0, 5]),
)
def test_the_weights_solve_each_item_s_ridge_regression(small_blocks, seed, width, tokens, vector_size):
    rng, matrix = np.random.default_rng(seed), random_matrix(120, *tokens, "continuous", seed)
    matrix, vectors = matrix.with_data(matrix.data / 10), rng.normal(0, 0.3, (120, vector_size)).astype(np.float32)
    features = np.hstack([matrix.to_scipy().toarray(), vectors])
    targets, groups = random_groups(rng, 120, width)
    found = look_alike_weights(Features(matrix, vectors), targets, groups, 1.5, -1)
    for weights, target, group in zip(found, targets, groups, strict=True):
        near = features[group[group >= 0]]
        expected = np.linalg.solve(near @ near.T + 1.5 * np.eye(len(near)), near @ features[target])
        np.testing.assert_allclose(weights, np.pad(expected, (0, width - len(near))), atol=2e-3)


@seeded(25)
@given(
    seed=st.integers(0, 99),
    width=st.sampled_from([20, 1]),
    density=st.sampled_from([0.01, 0.3]),  # few terms are read back one by one, and many in one sweep
    k=st.sampled_from([5, 200]),
)
def test_the_largest_borrowed_weights_are_those_of_a_plain_product(small_blocks, seed, width, density, k):
    rng, incoming = np.random.default_rng(seed), random_matrix(400, 400, density, "signed", seed)
    targets, groups = random_groups(rng, 400, width, count=40)
    shares = rng.normal(size=groups.shape)
    expected = np.einsum("tg,tgi->ti", shares * (groups >= 0), incoming.to_scipy().toarray()[groups])
    expected[np.arange(len(targets)), targets] = np.nan
    assert_best(*largest_borrowed(incoming, targets, groups, shares, k, -1), expected)
