"""Every metric, along each path through the engine, against the reference."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import VALUES, assert_best, random_matrix, seeded

from fastcf import kernels, reference
from fastcf.kernels.similarity import engine

# Either side of the lane counts (8, 32, 64, 128), the tile widths and the float32 run.
EDGES = [1, 2, 7, 9, 31, 32, 33, 63, 64, 65, 127, 129, 255, 256, 257, 300]
U_AND_V = kernels.pack([0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 2, 3, 0, 1, 2, 4], [5, 3, 4, 1, 4, 2, 5, 5])
# For tests of dense results or of metrics that cannot be screened, where "screened" would only repeat "scattered".
unscreened = pytest.mark.parametrize("way", ["tiled", "scattered"], indirect=True)


@st.composite
def cases(draw, name):
    metric = kernels.METRICS[name]
    kinds = [kind for kind in VALUES if kind != "signed" or not metric.non_negative]
    shape = draw(st.sampled_from(EDGES[::-1])), draw(st.sampled_from([40, 1, 5, 300]))
    density, kind = draw(st.sampled_from([0.3, 0.03, 0.9])), draw(st.sampled_from(kinds))
    settings = {setting: draw(st.sampled_from([default, 0.3])) for setting, default in metric.settings.items()}
    settings["min_support"] = draw(st.sampled_from([1, 1, 3]))
    settings["shrinkage"] = draw(st.sampled_from([0, 7.5])) * metric.shrinks
    settings["discount"] = draw(st.sampled_from(["none", "none", "log", "sqrt"])) if metric.discounts else "none"
    settings["rows_are_items"] = draw(st.booleans())
    return random_matrix(*shape, density, kind, draw(st.integers(0, 99))), settings


@pytest.mark.parametrize(
    ("way", "metric"),
    [(way, name) for name in kernels.METRICS for way in ("tiled", "scattered")]
    + [("screened", name) for name, metric in kernels.METRICS.items() if not metric.needs_values],
    indirect=["way"],
)
@seeded(6)
@given(data=st.data(), k=st.sampled_from([5, 1, 70, 400]), above=st.sampled_from([0.0, -2.0, 0.2]))
def test_engine_matches_reference(way, metric, data, k, above):
    X, settings = data.draw(cases(metric))
    truth = reference.similarity(X, metric, undefined=np.nan, **settings)
    full = np.nan_to_num(truth)
    slack = 1e-5 * (1e-3 + np.abs(full).max())
    rows = np.random.default_rng(k).integers(0, X.shape[0], 9)
    np.testing.assert_allclose(kernels.full(X, metric, **settings), full, atol=slack)
    np.testing.assert_allclose(kernels.full(X, metric, rows=rows, **settings), full[rows], atol=slack)

    options = {"min_score": above, **settings}
    assert_best(*kernels.neighbors(X.to_scipy()[rows], metric, k, candidates=X, **options), truth[rows], above)
    np.fill_diagonal(truth, np.nan)
    assert_best(*kernels.neighbors(X, metric, k, **options), truth, above)
    assert_best(*kernels.neighbors(X, metric, k, rows=rows, **options), truth[rows], above)


@pytest.mark.parametrize("module", [kernels.full, reference.similarity])
@pytest.mark.parametrize(
    ("metric", "binary", "expected"),
    [
        ("cooccurrence", False, 3),
        ("dot", False, 46),
        ("cosine", False, 0.769881),
        ("cosine", True, 0.75),
        ("jaccard", False, 0.6),
        ("dice", False, 0.75),
        ("centered_cosine", False, 0.172516),
        ("pearson", False, 0.654654),
        ("corated_cosine", False, 0.969765),
        ("msd", False, 0.5),
    ],
)
def test_worked_example(module, metric, binary, expected):
    assert module(U_AND_V, metric, binary=binary)[0, 1] == pytest.approx(expected, abs=1e-6)


@unscreened
def test_pearson_is_what_pandas_computes(way):
    import pandas as pd

    X = random_matrix(60, 50, values="half-stars")
    expected = pd.DataFrame(reference.dense(X).T).corr().fillna(0)
    np.testing.assert_allclose(kernels.pearson(X), expected, atol=1e-6)


@pytest.mark.parametrize(("metric", "n_jobs"), [("cooccurrence", 8), ("cosine", 1), ("jaccard", 8), ("pearson", 8)])
def test_ties_go_to_the_lower_index_on_any_thread_count(way, metric, n_jobs):
    X = random_matrix(900, 6, 0.5, "stars" if metric == "pearson" else "binary")
    indices, scores = kernels.neighbors(X, metric, 20, n_jobs=n_jobs)
    expected = reference.neighbors(X, metric, 20)
    np.testing.assert_array_equal(indices, expected[0])
    np.testing.assert_array_equal(scores, expected[1])


@unscreened
@pytest.mark.parametrize("metric", ["pearson", "centered_cosine", "adjusted_cosine"])
@pytest.mark.parametrize("shared", [3, 7, 5000])
def test_equal_ratings_have_no_variance(way, metric, shared):
    ratings = np.full((3, shared + 40), np.nan)
    ratings[:, :shared] = 0.7
    if metric == "pearson":  # the row varies, but not where the two overlap
        ratings[0, shared:], ratings[1, :shared] = 3.3, np.arange(shared) % 5
    X = kernels.pack(*np.nonzero(ratings >= 0), ratings[ratings >= 0])
    assert (kernels.neighbors(X, metric, 2, min_score=-2)[0] == -1).all()


@unscreened
@pytest.mark.parametrize("metric", ["pearson", "msd", "centered_cosine"])
@pytest.mark.parametrize("values", ["stars", "continuous"])
def test_a_large_offset_changes_nothing(way, metric, values):
    X = random_matrix(50, 40, values=values)
    np.testing.assert_allclose(kernels.full(X.with_data(X.data + 1e6), metric), kernels.full(X, metric), atol=1e-6)


def packed(ratings):
    has = ~np.isnan(ratings)
    return kernels.pack(*np.nonzero(has), ratings[has], ratings.shape)


def exact_scores(ratings, metric):
    """The documented formula in fractions, rounded only at the last step."""
    rows = [{column: Fraction(value) for column, value in enumerate(row) if not np.isnan(value)} for row in ratings]

    def mean(values):
        return sum(values) / len(values)

    def score(one, other):
        x, y = (np.array([row[column] for column in one.keys() & other.keys()]) for row in (one, other))
        if not len(x):
            return 0
        if metric == "msd":
            return 1 / (1 + mean((x - y) ** 2))
        if metric == "pearson":
            x, y = x - mean(x), y - mean(y)
        top = x @ y
        if metric in ("cosine", "centered_cosine"):
            x, y = (np.array(list(row.values())) for row in (one, other))
        return top and top / float((x @ x) * (y @ y)) ** 0.5

    if metric == "centered_cosine":
        rows = [{column: value - mean(row.values()) for column, value in row.items()} for row in rows]
    if metric == "adjusted_cosine":
        means = {column: mean([row[column] for row in rows if column in row]) for column in set().union(*rows)}
        rows = [{column: value - means[column] for column, value in row.items()} for row in rows]
    return np.array([[score(one, other) for other in rows] for one in rows], float)


@unscreened
@pytest.mark.parametrize("module", [kernels.full, reference.similarity])
def test_msd_ignores_a_huge_rating_elsewhere(way, module):
    X = kernels.pack([0, 0, 0, 1, 1, 1, 2], [0, 1, 2, 0, 1, 2, 3], [1, 2, 3, 3, 5, 1, 2e10])
    assert module(X, "msd")[0, 1] == pytest.approx(0.15)


@unscreened
@pytest.mark.parametrize("module", [kernels.neighbors, reference.neighbors])
def test_a_tiny_msd_is_not_taken_for_a_sum_that_cancelled(way, module):
    indices, scores = module(kernels.pack([0, 1], [0, 0], [-1e10, 1e10]), "msd", 1)
    assert indices.tolist() == [[1], [0]]
    np.testing.assert_allclose(scores, 2.5e-21, rtol=1e-6)


# Where a huge value is added, in a 12 x 20 array.
HUGE_PLACES = {
    "one rating": np.s_[0, 0],
    "a shared column": np.s_[:, 0],
    "most of one row": np.s_[0, np.r_[:4, 7:13, 16:20]],
    "some rows": np.s_[::2],
    "everywhere": np.s_[:],
}


@unscreened
@pytest.mark.parametrize("metric", ["msd", "pearson", "corated_cosine", "cosine", "centered_cosine", "adjusted_cosine"])
@pytest.mark.parametrize("place", HUGE_PLACES)
@pytest.mark.parametrize(("values", "huge"), [("stars", 2e10), ("continuous", -2e10), ("half-stars", 1e13)])
def test_huge_values_spoil_no_score(way, monkeypatch, metric, place, values, huge):
    monkeypatch.setattr(engine.tiling, "BAND_LINES", 7)  # a pair's first shared column may be in any band
    ratings = reference.dense(random_matrix(12, 20, 0.6, values))
    ratings[0] = np.arange(20) % 5 + 1
    ratings[HUGE_PLACES[place]] += huge
    expected, X = exact_scores(ratings, metric), packed(ratings)
    for scores in (kernels.full(X, metric), reference.similarity(X, metric)):
        np.testing.assert_allclose(scores, expected, rtol=1e-6, atol=0 if metric == "msd" else 1e-12)


@unscreened
def test_stored_zeros_are_ratings(way):
    X = kernels.pack([0, 1, 1], [0, 0, 1], [0, 1, 0])
    assert kernels.cooccurrence(X).tolist() == [[1, 1], [1, 2]]
    assert kernels.cosine(X).tolist() == [[0, 0], [0, 1]]
    assert kernels.full(X, "msd")[0, 1] == 0.5


@unscreened
def test_a_sum_that_cancels_midway_is_listed_once(way):
    X = kernels.pack([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2], [1, 1, 2, 1, -1, 3], (40, 3))
    indices, scores = kernels.neighbors(X, "dot", 3)
    assert (indices[0].tolist(), scores[0].tolist()) == ([1, -1, -1], [6, 0, 0])


@pytest.mark.parametrize("value", [1, 5, 31, 362, 0.7, 350_000])
def test_long_rows_overflow_no_lane(way, value):
    X = kernels.pack(np.repeat([0, 1], 70_000), np.tile(np.arange(70_000), 2), np.full(140_000, value))
    assert kernels.cooccurrence(X)[0, 1] == 70_000
    assert kernels.full(X, "dot")[0, 1] == pytest.approx(70_000 * value**2, rel=2e-6 if value % 1 else 6e-8)
    assert kernels.full(X, "corated_cosine", min_support=70_000)[0, 1] == 1
    assert kernels.pearson(X)[0, 1] == 0
    assert kernels.neighbors(X, k=2)[0].tolist() == [[1, -1], [0, -1]]


@unscreened
@pytest.mark.parametrize("scale", [1e-40, 1e40])
def test_cosine_ignores_the_scale(way, scale):
    X = random_matrix(20, 30)
    np.testing.assert_allclose(kernels.cosine(X.with_data(X.data * scale)), kernels.cosine(X), atol=1e-6)


@unscreened
def test_details_survive_a_support_too_large_for_the_spare_bits(way):
    X = random_matrix(6, 9000, 0.9, seed=3)
    tall = kernels.pack(X.entry_rows(), X.indices, X.data, (2**19, 9000))  # leaves 11 spare bits
    measure = engine.Measure("pearson", shrinkage=50, min_score=-1)
    lists = engine.Comparison.of(measure, tall).top(5, rows=range(6), details=True)
    pairs = np.arange(6)[:, None], lists.indices
    assert lists.details["support"].max() > 2**11
    np.testing.assert_array_equal(lists.details["support"], reference.cooccurrence(X)[pairs])
    np.testing.assert_allclose(lists.details["raw"], reference.pearson(X)[pairs], atol=1e-6)


@pytest.mark.parametrize(
    ("way", "metric", "values"),
    [
        ("tiled", "asymmetric_cosine", "stars"),
        ("tiled", "asymmetric_cosine", "continuous"),
        ("tiled", "pearson", "stars"),
        ("tiled", "pearson", "large-counts"),
        ("tiled", "msd", "continuous"),
        ("scattered", "asymmetric_cosine", "stars"),
    ],
    indirect=["way"],
)
def test_bands_of_columns_and_lists_both_ways(way, monkeypatch, values, metric):
    monkeypatch.setattr(engine.tiling, "BAND_LINES", 70)
    monkeypatch.setattr(engine.tiling, "BANDED_SUMS", 100)
    X, settings = random_matrix(600, 250, values=values), dict.fromkeys(kernels.METRICS[metric].settings, 0.2)
    truth = reference.similarity(X, metric, **settings)
    np.testing.assert_allclose(kernels.full(X, metric, **settings), truth, atol=1e-5)
    np.fill_diagonal(truth, np.nan)
    assert_best(*kernels.neighbors(X, metric, **settings), truth)
    halves = X.take(np.arange(270)), X.take(np.arange(270, 600))
    there, back = engine.Comparison.of(engine.Measure(metric, **settings), *halves).top_both_ways(10)
    assert_best(there.indices, there.scores, truth[:270, 270:])
    assert_best(back.indices, back.scores, truth[270:, :270])


@pytest.mark.parametrize("values", ["stars", "continuous"])
@pytest.mark.parametrize("metric", ["cosine", "pearson"])
def test_a_few_long_rows_take_narrow_bands(values, metric):
    X = random_matrix(12, 6000, 0.5, values)
    comparison = engine.Comparison.of(engine.Measure(metric), X)
    tiled, scores = engine.Tiled(comparison.job(None, comparison.formula), listing=False), np.zeros((12, 12), "f4")
    tiled.dense(scores, 2, "")
    assert tiled.bands.min() > 1
    np.testing.assert_allclose(scores, reference.similarity(X, metric), atol=1e-5)


@unscreened
@pytest.mark.parametrize("value", [1, 5, 11, 12, 31])
def test_long_runs_of_the_largest_value_carry_nothing_into_the_next_lane(way, value):
    X = random_matrix(6, 3000, 0.9, "binary")
    X = X.with_data(np.full(X.nnz, value))
    np.testing.assert_array_equal(kernels.full(X, "dot"), reference.similarity(X, "dot"))


def test_huge_tversky_weights_do_not_magnify_rounding(way):
    X = random_matrix(20, 60, 0.5).take(np.tile(np.arange(20), 2))
    scores = kernels.neighbors(X, "tversky", 1, alpha=1e6, beta=1e6, discount="log")[1]
    np.testing.assert_allclose(scores, 1, atol=1e-6)
