"""Check which strategy the cost estimates choose on typical data. Nothing here is timed."""

import numpy as np
import pytest

import fastcf
from fastcf import kernels
from fastcf.kernels.similarity.engine import Comparison, Measure, Pruned, Scattered, Screened, Tiled, listing_strategy


def chosen(matrix, metric="cosine", **settings):
    comparison = Comparison.of(Measure(metric, **settings), matrix)
    return type(listing_strategy(comparison.job(None, comparison.formula)))


def wide(columns):
    """Return 40,000 rows with about 8 entries each. With more columns, fewer rows overlap."""
    cells = np.unique(np.random.default_rng(0).integers(40_000 * columns, size=300_000))
    rows, columns = np.divmod(cells, columns)
    return kernels.pack(rows, columns, cells % 5 + 1)


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "bm25", "msd", "pearson", "adjusted_cosine"])
def test_data_like_movielens_is_tiled(metric):
    users = fastcf.generate(943, 1682, 100_000).matrix
    assert chosen(users, metric) is Tiled
    assert chosen(users.transpose(), metric) is Tiled


@pytest.mark.parametrize(
    ("columns", "metric", "expected"),
    [
        (1000, "cosine", Screened),
        (1000, "jaccard", Screened),
        (10_000, "pearson", Scattered),
        (500_000, "cosine", Scattered),
        (500_000, "jaccard", Scattered),
        (500_000, "adjusted_cosine", Scattered),
    ],
)
def test_wide_data_is_screened_if_rows_often_overlap_and_the_metric_allows(columns, metric, expected):
    assert chosen(wide(columns), metric) is expected


def test_only_a_high_threshold_is_pruned():
    """Each row has a large value in one rare column, and small values in some of four common columns."""
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((20_000, 1)) < [0.5] * 4)
    values = np.append(np.ones(len(columns)), [9] * 20_000)
    X = kernels.pack(np.append(rows, np.arange(20_000)), np.append(columns, rng.integers(4, 9000, 20_000)), values)
    assert chosen(X, min_score=0.8) is Pruned
    assert chosen(X, min_score=0.001) is not Pruned
