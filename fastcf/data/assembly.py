"""The second stage of reading: checked rows to a matrix, with repeats merged."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import to_numpy
from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.data.sources import TOO_LARGE
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError, choice, number
from fastcf.kernels import memory
from fastcf.kernels.csr import CSR
from fastcf.kernels.sorting import sort_entries

DUPLICATES = ("last", "first", "sum", "mean", "max", "min", "error")
_REDUCERS = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}
_MEMORY_PER_ROW = 56


def check_options(duplicates: str, min_rating: float | None) -> None:
    choice("duplicates", duplicates, DUPLICATES)
    if min_rating is not None:
        number("min_rating", min_rating, -math.inf)


def assemble(
    table: pa.Table,
    duplicates: str = "last",
    min_rating: float | None = None,
    users: Ids | None = None,
    items: Ids | None = None,
) -> Ratings:
    """Turn a table from `checks.check` into Ratings; its summary counts what this stage left out.

    A vocabulary that is given is kept whole, and rows with other ids are skipped. One that is
    not holds the table's ids, less those that `min_rating` leaves with nothing.
    """
    check_options(duplicates, min_rating)
    memory.require(_MEMORY_PER_ROW * table.num_rows, f"sorting {table.num_rows:,} ratings", TOO_LARGE)
    user_ids, rows = coded(table["user"], users, "user")
    item_ids, cols = coded(table["item"], items, "item")
    has_values = "rating" in table.column_names
    data = to_numpy(table["rating"]) if has_values else np.ones(table.num_rows)
    times, notes = _times(table)
    skipped = {}
    if not (known := (rows >= 0) & (cols >= 0)).all():
        skipped["row with an unknown id"] = int(np.count_nonzero(~known))
        rows, cols, data, times = (rows[known], cols[known], data[known], None if times is None else times[known])

    shape = len(user_ids), len(item_ids)
    indptr, order = sort_entries(rows, cols, shape)
    cols, data, times = cols.take(order), data.take(order), None if times is None else times.take(order)
    del rows, order
    opens = np.ones(len(cols) + 1, bool)  # whether an entry is the first of its pair
    opens[1:-1] = cols[1:] != cols[:-1]
    opens[indptr] = True
    if merged := int(np.count_nonzero(~opens)):
        if duplicates == "error":
            at = int(opens.argmin())
            user, item = user_ids.name(int(np.searchsorted(indptr, at)) - 1), item_ids.name(int(cols[at]))
            raise InputError(f"user {user} has item {item} more than once; choose a rule with --duplicates")
        starts = np.flatnonzero(opens[:-1])
        data, times = _merged(data, times, starts, duplicates)
        indptr, cols = np.searchsorted(starts, indptr), cols[starts]
    has_values |= duplicates == "sum"  # the number of rows is then the value

    summary = Summary(0, 0, 0, skipped=skipped, merged=merged, duplicates=duplicates, notes=notes)
    ratings = Ratings(user_ids, item_ids, CSR.trusted(indptr, cols, data, shape), times, has_values, summary)
    return ratings if min_rating is None else at_least(ratings, min_rating, users is None, items is None)


def coded(column: arrays.Column, ids: Ids | None, noun: str) -> tuple[Ids, np.ndarray]:
    """A column's vocabulary, unless one is given, and each row's position in it."""
    codes, distinct = arrays.encoded(column)
    ids = Ids.of(distinct, noun) if ids is None else ids
    if distinct.equals(ids.values):
        return ids, to_numpy(codes)
    return ids, to_numpy(arrays.to_arrow(ids.find(distinct).astype(np.int32)).take(codes))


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


def _merged(
    data: np.ndarray, times: np.ndarray | None, starts: np.ndarray, rule: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """One (value, time) for each run of entries that begins at `starts` and is in the file's order."""
    sizes = np.diff(starts, append=len(data))
    extreme, neutral = (np.minimum, len(data)) if rule == "first" else (np.maximum, -1)
    entries = np.arange(len(data))
    if times is not None:
        times, all_times = extreme.reduceat(times, starts), times
        entries[all_times != np.repeat(times, sizes)] = neutral
    if rule not in _REDUCERS:
        return data[extreme.reduceat(entries, starts)], times
    with np.errstate(over="ignore", invalid="ignore"):
        data = _REDUCERS[rule].reduceat(data, starts)
    if not np.isfinite(data).all():
        raise InputError("the sum of a pair's repeated ratings is too large for a float")
    return data / sizes if rule == "mean" else data, times


def at_least(ratings: Ratings, least: float, drop_users: bool = True, drop_items: bool = True) -> Ratings:
    """The ratings from `least` up, as if the others had never been in the file."""
    if not ratings.has_values:
        raise InputError("--min-rating needs ratings; name their column with --rating-col")
    low = ratings.matrix.data < number("min_rating", least, -math.inf)
    if not low.any():
        return ratings
    if low.all() and drop_users:
        raise InputError(f"every rating is below --min-rating {least:g}; the highest is {ratings.matrix.data.max():g}")
    kept = ratings.select(~low)
    matrix = kept.matrix
    rows, cols = (matrix.row_counts > 0) | (not drop_users), (matrix.column_counts > 0) | (not drop_items)
    users, items = kept.users.select(rows), kept.items.select(cols)
    indices = (np.cumsum(cols, dtype=np.int32) - 1)[matrix.indices]
    matrix = CSR.trusted(matrix.indptr[np.append(True, rows)], indices, matrix.data, (len(users), len(items)))
    skipped = kept.summary.skipped | {f"rating below {least:g}": int(np.count_nonzero(low))}
    return Ratings(users, items, matrix, kept.times, True, replace(kept.summary, skipped=skipped))
