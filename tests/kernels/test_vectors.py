"""NumPy arrays in the similarity kernels."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import assert_best, seeded

import fastcf
from fastcf import kernels, reference


def awkward_vectors(seed, rows, width):
    """Random rows with very unequal norms, duplicates, a zero row, ties, and perhaps one dominant coordinate."""
    rng = np.random.default_rng(seed)
    vectors = rng.integers(-2, 3, (rows, width)) if seed % 3 == 0 else rng.normal(size=(rows, width))
    vectors = vectors * 10.0 ** rng.integers(-3, 4, (rows, 1)) ** (seed % 2)
    vectors[:, 0] += 100 * (seed % 5 == 0)
    vectors[rng.integers(rows, size=rows // 4)] = vectors[0]
    vectors[rng.integers(rows)] = 0
    return vectors.astype(np.float32)


@seeded(60)
@example(seed=1, rows=700, width=3, metric="pearson", k=5, min_score=-np.inf)  # some cosines round to over 1
@given(
    seed=st.integers(0, 999),
    rows=st.sampled_from([1, 2, 7, 70, 300, 700]),
    width=st.integers(1, 80),
    metric=st.sampled_from(["cosine", "dot", "pearson"]),
    k=st.sampled_from([1, 5, 40]),
    min_score=st.sampled_from([-np.inf, 0, 0.5]),
)
def test_lists_and_full_matrices_equal_the_reference(seed, rows, width, metric, k, min_score, small_blocks):
    vectors = awkward_vectors(seed, rows, width)
    truth = reference.similarity(vectors.astype(float), metric, undefined=np.nan)
    scale = np.outer(*2 * [np.linalg.norm(vectors, axis=1)]) if metric == "dot" else 1
    assert (np.abs(kernels.full(vectors, metric) - np.nan_to_num(truth)) <= 1e-5 * scale).all()
    some = np.arange(rows)[::3]
    assert_best(
        *kernels.neighbors(vectors[some], metric, k, candidates=vectors, min_score=min_score), truth[some], min_score
    )
    np.fill_diagonal(truth, np.nan)
    assert_best(*kernels.neighbors(vectors, metric, k, min_score=min_score), truth, min_score)
    assert_best(*kernels.neighbors(vectors, metric, k, rows=some, min_score=min_score), truth[some], min_score)


@pytest.mark.parametrize("metric", kernels.METRICS)
def test_zero_is_a_value_and_nan_is_missing(metric):
    array = np.random.default_rng(0).integers(0, 4, (12, 9)).astype(float)
    for rows in (array, np.where(np.eye(12, 9), np.nan, array)):
        np.testing.assert_allclose(kernels.full(rows, metric), reference.similarity(rows, metric), atol=1e-5, rtol=1e-5)


def test_a_graph_holds_every_match():
    vectors = awkward_vectors(1, 300, 4)
    np.testing.assert_allclose(
        kernels.graph(vectors, min_score=0.3).toarray(),
        kernels.full(vectors, min_score=0.3) * (1 - np.eye(300)),
        atol=1e-6,
    )


def test_similarity_takes_an_array_and_the_command_a_file(cli, tmp_path):
    vectors = awkward_vectors(1, 40, 6).astype(np.float16)
    vectors = np.clip(vectors, -1e4, 1e4)
    indices, scores = kernels.neighbors(vectors, k=3)
    for top in (fastcf.similarity(vectors, k=3), fastcf.similarity(vectors.T, between="items", k=3)):
        assert np.array_equal(top.indices, indices) and np.array_equal(top.scores, scores)
    assert {other for other, _ in fastcf.similarity(vectors, ids=1, only=[1, 2, 3], min_score=-2).to_list()} == {2, 3}
    np.save(tmp_path / "v.npy", vectors)
    status, out, _ = cli("sim", tmp_path / "v.npy", "--for", 1, "-k", 3)
    assert status == 0 and [int(line.split(",")[1]) for line in out.splitlines()[1:]] == indices[1].tolist()
    assert out.startswith("row,neighbor,score")


@pytest.mark.parametrize("array", [np.ones(3), np.array([[1, np.inf]]), np.array([["a"]]), np.ones((2, 2), complex)])
def test_an_array_that_cannot_be_compared_is_refused(array):
    with pytest.raises(fastcf.InputError):
        kernels.neighbors(array)


@pytest.mark.parametrize("width", [2, 33, 384, 3001])
def test_rounding_to_integers_loses_no_neighbour_that_is_closer_by_a_hair(width):
    rng = np.random.default_rng(width)
    centre = rng.normal(size=width)
    # The scores differ by far less than the rounded ones err, and by far more than float32 does.
    vectors = (centre + 6e-6 * width**0.5 * rng.normal(size=(600, width))).astype(np.float32)
    queries = (rng.normal(size=(20, width)) + centre).astype(np.float32)
    truth = reference.similarity(np.vstack([queries, vectors]).astype(float), "cosine")[:20, 20:]
    assert_best(*kernels.neighbors(queries, k=3, candidates=vectors, min_score=-2), truth, -2, tolerance=1e-6)
