"""From a CSV to a sparse matrix with Polars and SciPy, as `reading.py` runs it.

Of the ways tried to number the ids (rank, replace_strict, a table), the table was the fastest. It needs small
integers, and nothing here checks the file or merges repeats.
"""

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix


def numbered(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The (sorted ids, position of each row's)."""
    ids = column.unique().sort().to_numpy()
    table = np.empty(ids[-1] + 1, np.int32)
    table[ids] = np.arange(len(ids))
    return ids, table[column.to_numpy()]


def read(path: str, with_times: bool) -> list[np.ndarray]:
    """The users, items, indptr, indices and ratings, and then any times."""
    frame = pl.read_csv(path, columns=["user", "item", "rating", "time"][: 3 + with_times])
    users, rows = numbered(frame.drop_in_place("user"))
    items, columns = numbered(frame.drop_in_place("item"))
    if not with_times:
        matrix = csr_matrix((frame["rating"].to_numpy(), (rows, columns)))
        return [users, items, matrix.indptr, matrix.indices, matrix.data]
    matrix = csr_matrix((np.arange(len(rows), dtype=np.int32), (rows, columns)))
    values = [frame.drop_in_place(name).to_numpy()[matrix.data] for name in ("rating", "time")]
    return [users, items, matrix.indptr, matrix.indices, *values]
