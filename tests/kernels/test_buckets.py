import numpy as np
import pytest

from fastcf.kernels.sparse import buckets


@pytest.mark.parametrize("size", [0, 1, 3000])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (64, 4096), (50_000, 2**31 - 1)])
def test_entries_sort_stably_with_their_values(monkeypatch, small_blocks, size, shape):
    monkeypatch.setattr(buckets, "_BUCKET", 100)
    monkeypatch.setattr(buckets, "_PART", 700)
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(0, side, size, np.int32) for side in shape)
    values = rng.random(size)
    entries = {"row": rows, "column": columns, "value": values}
    indptr = buckets.sort_in_buckets(entries, "row", "column", shape, origins="origin")
    order = np.lexsort((columns, rows))
    assert np.array_equal(indptr, np.searchsorted(rows[order], np.arange(shape[0] + 1)))
    assert np.array_equal(entries["origin"], order)
    assert np.array_equal(entries["column"], columns[order])
    assert np.array_equal(entries["value"], values[order])
