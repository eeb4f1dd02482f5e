"""Support, confidence and lift."""

import numpy as np
import pytest
from scipy import sparse

import fastcf

RNG = np.random.default_rng(0)
BASKETS = (RNG.random((4000, 300)) < 0.3 / np.arange(3, 303)) & (np.arange(4000) % 10 > 0)[:, None]
BASKETS[1:300:10, [100, 200]] = True  # the only pair that goes together by more than chance


@pytest.mark.parametrize("metric", ["lift", "confidence", None])
@pytest.mark.parametrize("rules", [{}, {"exclude": [0]}, {"diversity": 0.5}])
def test_the_columns_count_only_baskets_that_hold_something(metric, rules):
    top = fastcf.similarity(sparse.csr_matrix(BASKETS * 1), metric, "items", min_support=1, **rules).to_frame()
    both, sizes = (BASKETS.T * 1.0) @ BASKETS, BASKETS.sum(axis=0)
    assert len(top) > 500 and (top.support == both[top.item, top.neighbor]).all()
    if metric:
        np.testing.assert_allclose(top.confidence, top.support / sizes[top.item])
        np.testing.assert_allclose(top.lift, top.confidence * BASKETS.any(axis=1).sum() / sizes[top.neighbor])
        np.testing.assert_allclose(top.score, top[metric], rtol=1e-6)


def test_the_default_support_keeps_chance_pairs_out():
    def strong_pairs(**options):
        top = fastcf.similarity(sparse.csr_matrix(BASKETS * 1), "lift", min_score=5, **options)
        return {(item, other) for item, other, _ in top if item < other}

    assert (100, 200) in strong_pairs() and len(strong_pairs()) < 10 < 200 < len(strong_pairs(min_support=1))
