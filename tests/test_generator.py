import numpy as np
import pytest

import fastcf
from fastcf.data.generator import VALUES, demo, generate
from fastcf.errors import InputError


def test_the_skew_is_close_to_movielens_1m():
    matrix = generate(6040, 3706, 1_000_209).matrix
    rows, cols = matrix.row_counts, matrix.column_counts
    found = [matrix.nnz, (rows**2).sum(), (cols**2).sum(), rows.max(), cols.max()]
    assert found == pytest.approx([1_000_209, 389_989_535, 816_406_113, 2314, 3428], rel=0.15)


@pytest.mark.parametrize("shape", [(700, 100, 35_000), (20_000, 5000, 40_000), (10, 10, 100), (1, 1, 1)])
def test_the_count_is_close_and_no_pair_repeats(shape):
    ratings = generate(*shape)
    assert len(ratings) == pytest.approx(shape[2], rel=0.02) and ratings.shape == shape[:2]
    assert ratings.to_sparse().has_canonical_format


def test_kinds_of_values():
    data = {values: generate(200, 100, 5000, values).matrix.data for values in VALUES}
    assert set(data["stars"]) == {1, 2, 3, 4, 5} and set(data["binary"]) == {1}
    assert set(data["half-stars"] % 1) == {0, 0.5} and data["signed"].min() < 0 < data["signed"].max()
    assert data["counts"].min() == 1 and data["counts"].max() > 100
    assert len(set(data["continuous"])) == len(data["continuous"])


def test_the_seed_decides_everything():
    first, again, other = (generate(50, 40, 300, seed=seed).to_frame() for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    with pytest.raises(InputError, match="cannot generate"):
        generate(2, 2, 5)


def test_the_demo_s_neighbours_share_their_genre():
    ratings = demo()
    top = fastcf.similarity(ratings, between="items", k=3).to_frame()
    genres = [top[side].str.extract(r"\((.*)\)")[0] for side in ("item_label", "neighbor_label")]
    assert np.mean(genres[0] == genres[1]) > 0.8 and len(ratings.times) == len(ratings)
