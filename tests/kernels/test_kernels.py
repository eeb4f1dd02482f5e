"""The kernels' boundary: what they accept, what they refuse, and top-K."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import random_matrix, seeded

from fastcf import kernels, reference

X = random_matrix(30, 20)


def unsorted(matrix):
    order = np.lexsort((-matrix.indices, X.entry_rows()))
    return sparse.csr_matrix((matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape)


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(matrix):
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.setflags(write=False)
    return matrix


@pytest.mark.parametrize(
    "convert",
    [unsorted, wide_indices, read_only, sparse.csc_matrix, sparse.coo_matrix, sparse.csr_array, sparse.lil_matrix]
    + [lambda matrix, kind=kind: matrix.astype(kind) for kind in (np.uint8, np.int64, np.float32, np.longdouble)],
)
def test_any_sparse_form_gives_the_same_result_and_is_left_alone(convert):
    matrix = convert(X.to_scipy())
    before = {name: value.copy() for name, value in vars(matrix).items() if isinstance(value, np.ndarray)}
    np.testing.assert_array_equal(kernels.pearson(matrix), kernels.pearson(X))
    for name, value in before.items():
        np.testing.assert_array_equal(getattr(matrix, name), value)


@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("indices", 3, 20, "out of range"),
        ("indices", 3, -1, "out of range"),
        ("indices", 1, X.indices[0], "repeated entry"),
        ("indptr", 0, 1, "indptr"),
        ("indptr", 5, 10**6, "indptr"),
        ("indptr", -1, X.nnz + 1, "indptr"),
        ("data", 2, np.nan, "NaN"),
        ("data", 2, -np.inf, "inf"),
        ("data", 2, 1e200, "limit"),
    ],
)
def test_a_broken_matrix_is_refused(array, place, value, message):
    matrix = X.to_scipy()
    getattr(matrix, array)[place] = value
    with pytest.raises(ValueError, match=message):
        kernels.neighbors(matrix)
    with pytest.raises(ValueError, match=message):
        kernels.cosine(kernels.CSR(matrix.indptr, matrix.indices, matrix.data, matrix.shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": -1}, "k must"),
        ({"k": 2.5}, "k must"),
        ({"k": 10**12}, "lower k"),
        ({"metric": "cosin"}, "unknown metric"),
        ({"shrinkage": np.nan}, "shrinkage"),
        ({"metric": "dot", "shrinkage": 1}, "no shrinkage"),
        ({"min_support": 0}, "min_support"),
        ({"min_score": np.nan}, "min_score"),
        ({"alpha": 1}, "unknown argument 'alpha'"),
        ({"metric": "tversky", "alpha": -1}, "alpha"),
        ({"metric": "pearson", "binary": True}, "use cosine"),
        ({"metric": "pearson", "discount": "log"}, "no discount"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"rows": [30]}, "out of range"),
        ({"candidates": random_matrix(3, 4)}, "columns"),
    ],
)
def test_nonsense_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kernels.neighbors(X, **options)


@seeded(30)
@given(st.integers(0, 400), st.integers(0, 400), st.integers(0, 99))
def test_pack_and_transpose_match_scipy(rows, columns, seed):
    matrix = random_matrix(rows, columns, 0.9, seed=seed).to_scipy().tocoo()
    order = np.random.default_rng(seed).permutation(matrix.nnz)
    packed = kernels.pack(matrix.row[order], matrix.col[order], matrix.data[order], matrix.shape)
    for ours, theirs in ((packed, matrix.tocsr()), (packed.transpose(), matrix.T.tocsr())):
        for name in ("indptr", "indices", "data"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
@pytest.mark.parametrize("metric", kernels.METRICS)
def test_an_empty_matrix_has_no_neighbours(shape, metric):
    empty = kernels.pack([], [], shape=shape)
    assert kernels.neighbors(empty, metric, 2)[0].tolist() == [[-1, -1]] * shape[0]
    assert kernels.full(empty, metric).tolist() == [[0] * shape[0]] * shape[0]


def test_many_short_rows_need_memory_only_in_step_with_the_ratings():
    users = np.repeat(np.arange(200_000), 2)
    tall = kernels.pack(users, (users + np.arange(400_000) % 2) % 50_000)
    kernels.neighbors(tall, rows=[0])  # compiling takes memory of its own
    tracemalloc.start()
    indices, _ = kernels.neighbors(tall, k=3, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices[0].tolist() == [50_000, 100_000, 150_000]
    assert peak < 200 * tall.nnz


def test_a_full_matrix_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"use neighbors\(\)"):
        kernels.cosine(kernels.pack([0, 3_000_000], [0, 0]))


@seeded(150)
@given(
    width=st.sampled_from([1, 63, 64, 65, 300, 3000]),
    k=st.sampled_from([1, 2, 10, 64, 65, 200, 700]),
    levels=st.sampled_from([2, 50, 10**9]),
    order=st.sampled_from(["random", "rising", "falling"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e10]),
)
def test_top_k_matches_a_stable_sort(width, k, levels, order, dtype, offset):
    rng = np.random.default_rng(width + k)
    scores = (rng.integers(-levels, levels, (4, width)) + offset).astype(dtype)
    scores = {"random": scores, "rising": np.sort(scores), "falling": np.sort(scores)[:, ::-1]}[order]
    indices, best = kernels.top_k(scores, k)
    np.testing.assert_array_equal(indices[:, :width], np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(best, reference.top_k(scores, k)[1])
    np.testing.assert_array_equal(indices, reference.top_k(scores, k)[0])


def test_top_k_passes_over_nan_and_minus_infinity():
    indices, scores = kernels.top_k([np.nan, -0.0, -np.inf, np.inf, 0.0, -1e300], 5)
    assert (indices.tolist(), scores.tolist()) == ([3, 1, 4, 5, -1], [np.inf, 0, 0, -1e300, 0])


@pytest.mark.parametrize("rows", [[False, True], [-1], [2]])
def test_taking_rows_refuses_what_is_no_row_number(rows):
    with pytest.raises(ValueError, match="row ind"):
        kernels.pack([0, 0, 1], [0, 1, 1]).take(np.array(rows))


def test_min_score_applies_to_a_full_matrix():
    X = random_matrix(30, 8, 0.6, "signed")
    scores = kernels.cosine(X)
    assert scores.min() < 0 and np.array_equal(kernels.cosine(X, min_score=0.9), np.where(scores > 0.9, scores, 0))


@pytest.mark.parametrize("values", ["stars", "continuous"])
def test_a_threshold_just_below_1_finds_equal_rows(way, values):
    X = random_matrix(40, 300, 0.4, values)
    found = kernels.graph(X.take(np.tile(np.arange(40), 2)), min_score=1 - 1e-9)
    assert np.array_equal(found.diagonal(40) > 0, X.row_counts > 0)


def test_a_graph_is_the_same_in_batches_and_one_too_large_is_refused(monkeypatch):
    X = random_matrix(700, 40, 0.08)
    expected = kernels.cosine(X) * (1 - np.eye(700))
    monkeypatch.setattr("fastcf.kernels.similarity.api._BATCH_SLOTS", 5000)
    np.testing.assert_allclose(kernels.graph(X).toarray(), expected, rtol=1e-6)
    monkeypatch.setattr("fastcf.runtime.memory.available", lambda: 40 << 20)
    with pytest.raises(MemoryError, match="every match"):
        kernels.graph(kernels.pack(np.arange(3000), np.zeros(3000, int)))
