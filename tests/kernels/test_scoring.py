"""The kernels that score given pairs, and take scores apart, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_matrix, seeded

from fastcf.kernels.scoring.pairs import dense_dots, sparse_dots
from fastcf.kernels.sparse.building import identity
from fastcf.models.scorers.factors import UserEquations, entry_contributions
from fastcf.models.scorers.queries import NOTHING, Queries
from fastcf.models.serving.candidates import CandidateScores, top_of_candidates

pytestmark = pytest.mark.usefixtures("small_blocks")
SEEDS = st.integers(0, 9999)


@seeded(20)
@given(SEEDS, st.sampled_from([0, 1, 30, 5000]))
def test_few_or_many_pairs_in_any_order_are_entries_of_the_product(seed, count):
    left, right = random_matrix(120, 30, 0.2, "signed", seed), random_matrix(30, 300, 0.3, "continuous", seed + 1)
    rows, columns = np.random.default_rng(seed).integers([120, 300], size=(count, 2)).T
    whole = right.to_scipy().toarray()
    expected = (left.to_scipy() @ whole)[rows, columns]
    np.testing.assert_allclose(sparse_dots(left, rows, right, columns, 2), expected, atol=1e-12)
    np.testing.assert_allclose(dense_dots(left, rows, whole.astype(np.float32), columns, 2), expected, atol=1e-4)


@seeded(20)
@given(SEEDS, st.integers(1, 40), st.integers(1, 20))
def test_contributions_are_those_of_each_users_own_solve(seed, rank, n):
    rng, weights = np.random.default_rng(seed), random_matrix(6, 90, 0.4, "continuous", seed)
    factors = rng.normal(size=(90, rank)).astype(np.float32).astype(float)
    pulls, penalties, items = rng.normal(size=weights.nnz), rng.uniform(1, 2, (6, rank)), rng.integers(90, size=(6, n))
    shares = entry_contributions(UserEquations(weights, pulls, factors, factors.T @ factors, penalties), items)
    for user in range(6):
        (columns, own), span = weights.row(user), slice(*weights.indptr[user : user + 2])
        system = factors.T @ factors + np.diag(penalties[user]) + (factors[columns].T * own) @ factors[columns]
        expected = pulls[span, None] * factors[columns] @ np.linalg.solve(system, factors[items[user]].T)
        np.testing.assert_allclose(shares[span], expected, atol=1e-12)


def test_singular_equations_still_give_contributions():
    weights = identity(1)
    factors = np.array([[2.0, 0.0]])  # nothing determines the second factor
    equations = UserEquations(weights, np.array([3.0]), factors, np.zeros(()), np.zeros((1, 2)))
    np.testing.assert_allclose(entry_contributions(equations, np.array([[0]])), [[3]])


@seeded(20)
@given(SEEDS, st.integers(1, 30))
def test_candidates_go_by_fill_then_score_then_popularity_then_item(seed, n):
    rng, offered = np.random.default_rng(seed), random_matrix(8, 30, 0.5, seed=seed)
    is_fill, scores = rng.random((8, 30)) < 0.6, rng.choice([np.nan, -2, -1, 0, 1], (8, 30))
    scores, ties = np.where(is_fill, np.minimum(scores, 0), scores), is_fill * rng.integers(3, size=30)

    def standings(queries, items):
        return CandidateScores(*(each[queries.rows, items] for each in (scores, is_fill, ties)))

    queries = Queries(None, np.arange(8, dtype=np.uint32), True, np.ones(30), NOTHING, 1)
    for user, found in enumerate(top_of_candidates(queries, offered, n, standings)[0]):
        items = [item for item in offered.row(user)[0] if not np.isnan(scores[user, item])]
        items.sort(key=lambda item: (is_fill[user, item], -scores[user, item], -ties[user, item]))
        assert found.tolist() == (items + [-1] * n)[:n]
