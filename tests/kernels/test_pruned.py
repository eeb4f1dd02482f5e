"""The pruned strategy, and similarities as a sparse matrix."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import VALUES, assert_best, random_matrix, seeded

from fastcf import kernels, reference
from fastcf.kernels.similarity import engine, pruned

MEASURES = [
    ("cosine", {}),
    ("cosine", {"shrinkage": 2, "discount": "sqrt"}),
    ("cosine", {"binary": True, "min_support": 2}),
    ("asymmetric_cosine", {"alpha": 0.2}),
    ("centered_cosine", {}),
    ("dot", {}),
    ("cooccurrence", {}),
]


def by_pruning(job):
    assert pruned.applies(job)
    return pruned.Pruned(job)


@seeded(150)
@given(
    seed=st.integers(0, 10_000),
    measure=st.sampled_from(MEASURES),
    values=st.sampled_from(list(VALUES)),
    columns=st.sampled_from([4, 30, 200]),
    two=st.booleans(),
    share=st.sampled_from([0.3, 0.9, 1]),
    just_under=st.booleans(),
    k=st.sampled_from([2, 400]),
)
def test_pruning_loses_nothing_even_at_the_threshold(seed, measure, values, columns, two, share, just_under, k):
    metric, settings = measure
    X = random_matrix(40, columns, min(4 / columns, 0.6), values, seed)
    Y = random_matrix(300, columns, min(4 / columns, 0.6), values, seed + 1) if two else None
    with patch.object(engine, "listing_strategy", engine.Scattered):  # which also sums in float64
        every = kernels.neighbors(X, metric, 400, candidates=Y, **settings)[1]
    if not every.any():
        return
    threshold = np.quantile(every[every > 0], share, method="lower")  # a score that some pair has
    threshold = float(np.nextafter(threshold, np.float32(0)) if just_under else threshold)
    with patch.object(engine, "listing_strategy", by_pruning):
        indices, scores = kernels.neighbors(X, metric, k, candidates=Y, min_score=threshold, **settings)
    np.testing.assert_allclose(scores, np.where(every > threshold, every, 0)[:, :k], rtol=1e-6)
    if not two:
        truth = reference.similarity(X, metric, **settings)
        np.fill_diagonal(truth, np.nan)
        assert_best(indices, scores, truth, threshold)


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "pearson"])
@pytest.mark.parametrize("min_score", [0, 0.4321])
def test_a_graph_holds_every_match(metric, min_score):
    X = random_matrix(400, 12, 0.5)
    truth = reference.similarity(X, metric)
    truth[truth <= min_score + 1e-9] = 0
    np.testing.assert_allclose(kernels.graph(X, metric, candidates=X, min_score=min_score).toarray(), truth, atol=1e-6)
    np.fill_diagonal(truth, 0)
    found = kernels.graph(X, metric, min_score=min_score)
    np.testing.assert_allclose(found.toarray(), truth, atol=1e-6)
    assert found.has_sorted_indices and found.dtype == np.float32 and found.nnz == np.count_nonzero(truth)


def test_a_graph_with_k_holds_the_lists():
    X = random_matrix(50, 20)
    indices, scores = kernels.neighbors(X, k=3)
    found = kernels.graph(X, k=3).toarray()
    np.testing.assert_array_equal(np.take_along_axis(found, indices, 1) * (indices >= 0), scores)
    assert np.count_nonzero(found) == np.count_nonzero(indices >= 0)


@pytest.mark.parametrize("shapes", [((0, 3), (2, 3)), ((2, 3), (0, 3)), ((2, 3), (2, 3))])
def test_a_graph_of_nothing_is_empty(shapes):
    X, Y = (kernels.pack([], [], shape=shape) for shape in shapes)
    found = kernels.graph(X, candidates=Y, min_score=0.5)
    assert found.shape == (X.shape[0], Y.shape[0]) and found.nnz == 0


def test_slips_in_asking_for_a_graph_are_named():
    X = random_matrix(5, 4).to_scipy()
    with pytest.raises(ValueError, match="as `candidates`"):
        kernels.graph(X, X)
    with pytest.raises(ValueError, match="unknown metric of type"):
        kernels.neighbors(X, X)
    with pytest.raises(ValueError, match="at most 1"):
        kernels.graph(X, min_score=80)
