"""Ratings: a users x items matrix together with the caller's ids."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids, label_columns
from fastcf.data.summary import Summary
from fastcf.errors import InputError
from fastcf.kernels.csr import CSR, as_csr

if TYPE_CHECKING:
    import pandas as pd


class Ratings:
    """One value for each (user, item) pair. Make one with `fastcf.read`, `from_frame` or `from_sparse`.

    `matrix` is users x items, in the order of `users` and `items`. `times`, if known, is aligned
    with its entries. `has_values` is false when the data had no ratings and every value is 1.
    """

    def __init__(
        self,
        users: Ids,
        items: Ids,
        matrix: CSR,
        times: np.ndarray | None = None,
        has_values: bool = True,
        summary: Summary | None = None,
    ):
        self.users = users
        self.items = items
        self.matrix = matrix
        self.times = times
        self.has_values = has_values
        sizes: dict[str, Any] = {"users": len(users), "items": len(items), "ratings": matrix.nnz}
        self.summary = replace(summary, **sizes) if summary else Summary(**sizes)

    @classmethod
    def from_frame(
        cls, frame: Any, user: Any = None, item: Any = None, rating: Any = None, time: Any = None, **options: Any
    ) -> Ratings:
        """Ratings from a pandas, Polars or Arrow table, under the rules and `options` of `fastcf.read`."""
        from fastcf.data.reader import read

        return read(frame, **({"user_col": user, "item_col": item, "rating_col": rating, "time_col": time} | options))

    @classmethod
    def from_sparse(cls, matrix: Any) -> Ratings:
        """A copy of a users x items SciPy matrix. The ids are its positions, empty ones included."""
        seen = as_csr(matrix)
        own = CSR.trusted(seen.indptr.copy(), seen.indices.copy(), seen.data.copy(), seen.shape)
        return cls(Ids(np.arange(own.shape[0]), noun="user"), Ids(np.arange(own.shape[1]), noun="item"), own)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.matrix.nnz

    def __repr__(self) -> str:
        return f"<Ratings: {len(self):,} by {len(self.users):,} users of {len(self.items):,} items>"

    def select(self, keep: np.ndarray) -> Ratings:
        """The entries where the boolean array `keep` is true, with the same users, items and shape."""
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != (len(self),):
            raise InputError(f"select takes one boolean for each of the {len(self):,} ratings")
        times = None if self.times is None else self.times[keep]
        return Ratings(self.users, self.items, self.matrix.select(keep), times, self.has_values, self.summary)

    def to_arrow(self) -> pa.Table:
        """The columns user and item, then rating, time and labels where there are any."""
        rows, cols = to_arrow(self.matrix.entry_rows()), to_arrow(self.matrix.indices)
        columns = {"user": self.users.values.take(rows), "item": self.items.values.take(cols)}
        if self.has_values:
            columns["rating"] = to_arrow(self.matrix.data)
        if self.times is not None:
            columns["time"] = to_arrow(self.times)
        columns |= label_columns(self.users, "user", rows) | label_columns(self.items, "item", cols)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def to_frame(self) -> pd.DataFrame:
        """The columns of `to_arrow`, as a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_sparse(self) -> Any:
        """A copy of the matrix, as a `scipy.sparse.csr_matrix`."""
        return self.matrix.to_scipy()


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas DataFrame, or a table that speaks the Arrow interface."""
    return hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")


def as_ratings(data: Any) -> Ratings:
    """`data` as Ratings, whether it is that already, a DataFrame or a sparse matrix."""
    if isinstance(data, Ratings):
        return data
    if isinstance(data, CSR) or hasattr(data, "tocoo"):
        return Ratings.from_sparse(data)
    if is_frame(data):
        return Ratings.from_frame(data)
    raise InputError(
        f"expected Ratings, a DataFrame or a SciPy sparse matrix, not {type(data).__name__}; "
        "a file needs fastcf.read, and a dense array scipy.sparse.csr_matrix"
    )
