"""The second stage of reading: checked rows to a matrix, with repeats merged."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import to_numpy
from fastcf.data.dislikes import DislikeChoice, Dislikes
from fastcf.data.ids import Ids
from fastcf.data.log import DUPLICATES, Log
from fastcf.data.ratings import Ratings
from fastcf.data.sources import TOO_LARGE
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError, choice, number
from fastcf.kernels import memory
from fastcf.kernels.csr import CSR
from fastcf.kernels.sorting import sort_entries

_MEMORY_PER_ROW = 56


def check_options(duplicates: str, min_rating: float | None, dislike_below: DislikeChoice = None) -> None:
    choice("duplicates", duplicates, DUPLICATES)
    if min_rating is not None:
        number("min_rating", min_rating, -math.inf)
    Dislikes.of(np.empty(0), dislike_below)


def assemble(
    table: pa.Table,
    duplicates: str = "last",
    min_rating: float | None = None,
    users: Ids | None = None,
    items: Ids | None = None,
    dislike_below: DislikeChoice = None,
) -> Ratings:
    """Turn a table from `checks.check` into Ratings; its summary counts what this stage left out.

    A vocabulary that is given must hold every id, and is kept whole. One that is not holds the
    table's ids, less those that `min_rating` leaves with nothing.
    """
    check_options(duplicates, min_rating, dislike_below)
    memory.require(_MEMORY_PER_ROW * table.num_rows, f"sorting {table.num_rows:,} ratings", TOO_LARGE)
    user_ids, rows = coded(table["user"], users, "user")
    item_ids, cols = coded(table["item"], items, "item")
    shape = len(user_ids), len(item_ids)
    indptr, order = sort_entries(rows, cols, shape)
    has_values = "rating" in table.column_names
    values = to_numpy(table["rating"]).take(order) if has_values else np.ones(table.num_rows)
    times, notes = _times(table)
    log = Log(
        user_ids,
        item_ids,
        CSR.trusted(indptr, cols.take(order), values, shape),
        times=None if times is None else times.take(order),
        quantities=_quantities(table, order),
        has_values=has_values,
        duplicates=duplicates,
    )
    del rows, cols, order
    summary = Summary(0, 0, 0, duplicates=duplicates, notes=notes)
    return from_log(log, summary, min_rating, dislike_below, drop_ids=users is None)


def from_log(
    log: Log, summary: Summary, min_rating: float | None, dislike_below: DislikeChoice, drop_ids: bool = True
) -> Ratings:
    """Merge a log under the options of `read`."""
    if min_rating is not None and not log.has_values and log.duplicates != "sum":
        raise InputError("--min-rating needs ratings; name their column with --rating-col")
    # The scale is that of all the rows: once min_rating has dropped 1 and 2 stars, 3 is still no dislike.
    dislikes = Dislikes.of(log.events.data if log.has_values else np.empty(0), dislike_below)
    ratings = Ratings.from_log(replace(log, min_rating=min_rating), summary, dislikes)
    if drop_ids and not len(ratings):
        unfiltered = log.merged().matrix
        if not unfiltered.nnz:
            raise InputError("every pair's quantities sum to 0 or less; --quantity-col none keeps them")
        raise InputError(f"every rating is below --min-rating {min_rating:g}; the highest is {unfiltered.data.max():g}")
    return _without_empty_ids(ratings) if drop_ids and min_rating is not None else ratings


def coded(column: arrays.Column, ids: Ids | None, noun: str) -> tuple[Ids, np.ndarray]:
    """A column's vocabulary, unless one is given, and each row's position in it."""
    codes, distinct = arrays.encoded(column)
    ids = Ids.of(distinct, noun) if ids is None else ids
    if distinct.equals(ids.values):
        return ids, to_numpy(codes)
    positions = ids.find(distinct).astype(np.int32)
    if (positions < 0).any():
        raise InputError(f"its {noun}s changed while it was being read; run again")
    return ids, to_numpy(arrays.to_arrow(positions).take(codes))


def _times(table: pa.Table) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """The times, if there are any, and a note on blank ones."""
    if "time" not in table.column_names:
        return None, ()
    if not (blanks := table["time"].null_count):
        return to_numpy(table["time"]), ()
    if blanks == table.num_rows:
        return None, ("Every time is blank.",)
    earliest = to_numpy(table["time"].drop_null()).min()
    return to_numpy(table["time"], earliest), (f"Took {counted(blanks, 'blank time')} as the earliest.",)


def _quantities(table: pa.Table, order: np.ndarray) -> np.ndarray | None:
    """The quantities in the given order, if any row is a return. A blank one is a purchase of 1."""
    if "quantity" not in table.column_names:
        return None
    quantities = np.nan_to_num(to_numpy(table["quantity"]), nan=1.0)
    return quantities.take(order) if (quantities <= 0).any() else None


def _without_empty_ids(ratings: Ratings) -> Ratings:
    matrix = ratings.matrix
    has_items, has_users = matrix.row_counts > 0, matrix.column_counts > 0
    users, items = ratings.users.select(has_items), ratings.items.select(has_users)
    indices = (np.cumsum(has_users, dtype=np.int32) - 1)[matrix.indices]
    matrix = CSR.trusted(matrix.indptr[np.append(True, has_items)], indices, matrix.data, (len(users), len(items)))
    return replace(ratings, users=users, items=items, matrix=matrix)
