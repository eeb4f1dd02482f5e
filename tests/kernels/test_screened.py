"""The screened strategy, on enough candidates for its bounds to matter."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, random_matrix, seeded

from fastcf import kernels, reference
from fastcf.kernels.similarity import engine, screened
from fastcf.kernels.similarity.screened import BAND

MEASURES = [
    ("cosine", {}),
    ("cosine", {"shrinkage": 3}),
    ("cosine", {"binary": True, "min_support": 2}),
    ("asymmetric_cosine", {"alpha": 0.2}),
    ("jaccard", {"shrinkage": 1}),
    ("tversky", {"alpha": 0.1, "beta": 3}),
    ("tversky", {"alpha": 0, "beta": 0.2}),
    ("rp3beta", {}),
    ("dot", {}),
]


def by_screening(job):
    assert screened.applies(job)
    return screened.Screened(job)


def both(*arguments, **settings):
    """The screened lists, and the scattered ones, which score every pair in float64."""
    for strategy in (by_screening, engine.Scattered):
        with patch.object(engine, "listing_strategy", strategy):
            yield kernels.neighbors(*arguments, **settings)


@seeded(40)
@given(
    seed=st.integers(0, 10_000),
    measure=st.sampled_from(MEASURES),
    values=st.sampled_from(["binary", "stars", "counts", "continuous"]),
    columns=st.sampled_from([6, 60]),
    k=st.sampled_from([1, 5, 70]),
    min_score=st.sampled_from([0, 0.4321]),
)
def test_screening_loses_nothing(seed, measure, values, columns, k, min_score):
    metric, settings = measure
    X = random_matrix(600, columns, 3 / columns, values, seed)
    X = X.with_data(np.abs(X.data))
    indices, scores = next(both(X, metric, k, min_score=min_score, **settings))
    truth = reference.similarity(X, metric, **settings)
    np.fill_diagonal(truth, np.nan)
    assert_best(indices, scores, truth, min_score)


@pytest.mark.parametrize("values", ["binary", "stars"])
@pytest.mark.parametrize(("metric", "settings"), MEASURES[:7])
def test_ties_go_to_the_lower_index_across_bands(values, metric, settings):
    X = random_matrix(BAND + 3000, 20, 0.2, values)
    rows = np.append(np.arange(20), np.argsort(X.row_counts)[-20:])  # the longest are ranked in the second band
    np.testing.assert_array_equal(*map(np.array, both(X, metric, 30, rows=rows, **settings)))


@pytest.mark.parametrize(("value", "length"), [(1, 255), (1, 256), (361, 128), (361, 1001), (4097, 3)])
def test_a_sum_too_large_for_a_narrow_cell_is_exact(value, length):
    X = kernels.pack(*np.indices((2, length)).reshape(2, -1), np.full(2 * length, value))
    indices, scores = next(both(X, "dot", 1))
    assert indices.tolist() == [[1], [0]] and scores[0, 0] == np.float32(value * value * length)


@pytest.mark.parametrize(
    ("scale", "metric", "settings"),
    [
        (1e-14, "rp3beta", {"alpha": 1, "beta": 4}),
        (1e14, "rp3beta", {"alpha": 0.1, "beta": 3}),
        (1e-30, "cosine", {}),
        (1, "tversky", {"alpha": 999_999, "beta": 999_999}),
    ],
)
def test_what_float32_cannot_bound_is_not_screened(scale, metric, settings):
    X = random_matrix(50, 6, 0.5, "stars")
    comparison = engine.Comparison.of(engine.Measure(metric, **settings), X.with_data(X.data * scale))
    assert not screened.applies(comparison.job(None, comparison.formula))


@pytest.mark.parametrize("length", range(2, 40, 3))
@pytest.mark.parametrize(("metric", "settings"), MEASURES[:7])
def test_a_bound_that_equals_the_score_keeps_it(length, metric, settings):
    """Equal rows score alike, so every bound is tight, and its rounding must not count."""
    X = kernels.pack(*np.indices((200, length)).reshape(2, -1))
    just_under = np.nextafter(kernels.full(X, metric, rows=[0], **settings)[0, 1], np.float32(0))
    indices, _ = next(both(X, metric, 1, min_score=float(just_under), **settings))
    assert indices.ravel().tolist() == [1] + [0] * 199
