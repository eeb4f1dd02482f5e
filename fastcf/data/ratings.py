"""Ratings: a users x items matrix together with the caller's ids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import to_arrow
from fastcf.data.dislikes import DislikeChoice, Dislikes
from fastcf.data.ids import Ids, label_columns
from fastcf.data.log import Log
from fastcf.data.summary import Summary
from fastcf.errors import InputError
from fastcf.kernels.csr import CSR, as_csr

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False, init=False)
class Ratings:
    """One value for each (user, item) pair. Make one with `fastcf.read`, `from_frame` or `from_sparse`.

    `matrix` is users x items, in the order of `users` and `items`. `times`, if known, is aligned
    with its entries. `has_values` is false when the data had no ratings and every value is 1.
    `log` holds the events that were merged into the matrix; it is None if each entry is one event.
    """

    users: Ids
    items: Ids
    matrix: CSR
    times: np.ndarray | None
    has_values: bool
    summary: Summary
    dislikes: Dislikes
    log: Log | None

    def __init__(
        self,
        users: Ids,
        items: Ids,
        matrix: CSR,
        times: np.ndarray | None = None,
        has_values: bool = True,
        summary: Summary | None = None,
        dislikes: Dislikes | None = None,
        log: Log | None = None,
    ):
        self.users = users
        self.items = items
        self.matrix = matrix
        self.times = times
        self.has_values = has_values
        self.dislikes = dislikes or Dislikes.of(matrix.data)
        self.log = log
        self.summary = replace(
            summary or Summary(0, 0, 0),
            users=len(users),
            items=len(items),
            ratings=matrix.nnz,
            dislikes=self.dislikes.count(matrix.data),
            dislike_below=self.dislikes.below,
        )

    @classmethod
    def from_log(cls, log: Log, summary: Summary, dislikes: Dislikes) -> Ratings:
        """A log's merged pairs. The log is kept only if it holds more than they do."""
        matrix, times, repeats, skipped = log.merged()
        summary = replace(summary, merged=repeats, skipped=summary.skipped | skipped)
        has_values = log.has_values or log.duplicates == "sum"  # the number of rows is then the value
        kept_log = log if repeats or log.quantities is not None else None
        return cls(log.users, log.items, matrix, times, has_values, summary, dislikes, kept_log)

    @classmethod
    def from_frame(
        cls, frame: Any, user: Any = None, item: Any = None, rating: Any = None, time: Any = None, **options: Any
    ) -> Ratings:
        """Ratings from a pandas, Polars or Arrow table, under the rules and `options` of `fastcf.read`."""
        from fastcf.data.reader import read

        return read(frame, **({"user_col": user, "item_col": item, "rating_col": rating, "time_col": time} | options))

    @classmethod
    def from_sparse(cls, matrix: Any, dislike_below: DislikeChoice = None) -> Ratings:
        """A copy of a users x items SciPy matrix. The ids are its positions, empty ones included."""
        seen = as_csr(matrix)
        own = CSR.trusted(seen.indptr.copy(), seen.indices.copy(), seen.data.copy(), seen.shape)
        users, items = Ids(np.arange(own.shape[0]), noun="user"), Ids(np.arange(own.shape[1]), noun="item")
        return cls(users, items, own, dislikes=Dislikes.of(own.data, dislike_below))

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
        selected = replace(self, matrix=self.matrix.select(keep), times=times)
        if self.log is not None:
            selected.log = self.log.select(selected.holds(self.log.users, self.log.items, self.log.events))
        return selected

    def holds(self, users: Ids, items: Ids, pairs: CSR) -> np.ndarray:
        """For each entry of `pairs`, a matrix over other ids, whether that user and item are a pair here."""
        return self.matrix.find(pairs.spread(self.users.find(users)), self.items.find(items)[pairs.indices]) >= 0

    def events(self) -> Log:
        """The events behind the pairs. Its ids may be more than these, if `min_rating` dropped some."""
        if self.log is None:
            return Log(self.users, self.items, self.matrix, self.times, has_values=self.has_values)
        users = self.users if self.users == self.log.users else Ids.union(self.users, self.log.users)
        items = self.items if self.items == self.log.items else Ids.union(self.items, self.log.items)
        return replace(self.log, users=users, items=items)  # the labels came after the log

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
