"""Lists from factors, on catalogues long enough for users to stop early."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import random_matrix, seeded

from fastcf.kernels.factors.top import FactorTop
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.topk.lists import Request


@seeded(40)
@given(
    seed=st.integers(0, 10_000),
    users=st.sampled_from([1, 7, 200]),
    items=st.sampled_from([5, 256, 1300]),
    factors=st.sampled_from([1, 3, 20]),
    n=st.sampled_from([1, 10, 70]),
    allowed_share=st.sampled_from([1, 0.05]),
)
def test_stopping_early_loses_no_item_and_no_tie(seed, users, items, factors, n, allowed_share):
    rng = np.random.default_rng(seed)
    # Small whole numbers multiply exactly, and tie often. With one factor, a score can equal its bound.
    user_factors = rng.integers(-2, 3, (users, factors)).astype(np.float32)
    item_factors = (rng.integers(-2, 3, (items, factors)) * rng.geometric(0.5, (items, 1))).astype(np.float32)
    barred = random_matrix(users, items, 0.2, "binary", seed)
    allowed = np.where(rng.random(items) < allowed_share, 1, np.nan)
    request = Request(frozen(np.arange(users), np.uint32), n, barred, frozen(allowed, np.float64))
    top = FactorTop(item_factors)
    top.top(user_factors[::-1].copy(), request)  # must leave no trace
    indices, scores = top.top(user_factors, request)

    truth = np.where(barred.to_scipy().toarray(), np.nan, user_factors @ item_factors.T * allowed)
    order = np.argsort(-truth, kind="stable")[:, :n]
    best = np.take_along_axis(truth, order, 1)
    np.testing.assert_array_equal(indices[:, :items], np.where(np.isnan(best), -1, order))
    np.testing.assert_array_equal(scores[:, :items], np.nan_to_num(best))


def test_the_shortest_item_can_still_win_by_a_hair():
    item_factors = np.array([[1, 5]] * 512 + [[1.000001, 0]], np.float32)
    request = Request(frozen([0], np.uint32), 1, NO_ROWS, frozen(np.ones(513), np.float64))
    assert FactorTop(item_factors).top(np.array([[1, 0]], np.float32), request)[0].tolist() == [[512]]
