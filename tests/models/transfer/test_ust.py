"""UST against its NumPy twin."""

import numpy as np
import pytest

import fastcf
from fastcf import ALS, UST, reference

X = fastcf.generate(70, 45, 900).matrix


@pytest.mark.parametrize("impute", [True, False])
def test_ust_matches_the_filled_matrix_it_never_builds(way, impute):
    source = fastcf.generate(70, 30, 700, seed=2).matrix
    source = source.select(source.entry_rows() >= 20)
    model = UST(k=5, center="mean", alpha=0.7, impute=impute).fit(X, source=source)
    other = reference.dense(source)
    if impute:
        als = ALS(factors=4, iterations=15, regularization=1, feedback="explicit", biases=False).fit(source)
        users, items = als.user_factors, als.item_factors
        other = np.where(source.row_counts[:, None] > 0, users.astype(float) @ items.T, np.nan)
    similarities = reference.ust_similarities(reference.dense(X), other, 0.7)
    truth = reference.knn_predictions(reference.dense(X), similarities, 5, "mean", 0)
    np.testing.assert_allclose(model.predict(*np.indices(X.shape).reshape(2, -1)), truth.ravel(), atol=1e-4)


def test_ust_measures_how_far_the_domains_differ():
    assert UST().fit(X, source=X).alpha_ < 1e-3
    assert UST().fit(X, source=fastcf.generate(70, 30, 700, seed=2).matrix).alpha_ > 0.9
