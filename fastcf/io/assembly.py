"""Step 5 of reading: from clean rows to a log, sorted by user and item."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastcf.data.arrays import to_numpy
from fastcf.data.ids import Ids
from fastcf.data.log import Log
from fastcf.errors import InputError
from fastcf.io.checking.conventions import Conventions
from fastcf.io.checking.id_column import CodedIds
from fastcf.io.checking.rows import CleanRows
from fastcf.io.contents import Contents
from fastcf.io.opening.files import TOO_LARGE
from fastcf.io.options import ReadOptions
from fastcf.kernels.sparse.codes import looked_up
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import sort_entries
from fastcf.runtime import memory

_MEMORY_PER_ROW = 56


def positions_in(ids: Ids, coded: CodedIds) -> np.ndarray:
    """Each row's position in a vocabulary that should hold every id."""
    if coded.distinct.equals(ids.values):
        return coded.codes
    positions = ids.find(coded.distinct).astype(np.int32)
    if (positions < 0).any():
        raise InputError(f"its {ids.noun}s changed while it was being read; run again")
    return looked_up(positions, coded.codes)


def as_arrays(rows: CleanRows, contents: Contents) -> dict[str, np.ndarray]:
    """A part's columns by role, with ids as positions among those of all the parts, and no blanks."""
    columns = {"user": positions_in(contents.users, rows.user), "item": positions_in(contents.items, rows.item)}
    if "rating" in rows.values:
        columns["rating"] = to_numpy(rows.values["rating"])
    if contents.earliest is not None:
        columns["time"] = to_numpy(rows.values["time"], null=contents.earliest)
    if contents.blank_times and "time" in rows.values:
        columns["undated"] = to_numpy(rows.values["time"].is_null())
    if "quantity" in rows.values:
        columns["quantity"] = np.nan_to_num(to_numpy(rows.values["quantity"], null=1.0), nan=1.0)
    return columns


def concatenated(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Parts must come in order, which is what the rules "last" and "first" go by."""
    if len(parts) == 1:
        return dict(parts[0])
    return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}


def sorted_log(columns: dict[str, np.ndarray], users: Ids, items: Ids, options: ReadOptions) -> Log:
    """This uses `columns` up."""
    count, shape = len(columns["user"]), (len(users), len(items))
    memory.require(_MEMORY_PER_ROW * count, f"sorting {count:,} ratings", TOO_LARGE)
    indptr, order = sort_entries(columns.pop("user"), columns["item"], shape)
    for role in columns:  # one at a time, so that each is freed as its sorted copy is made
        columns[role] = looked_up(columns[role], order)
    return Log(
        users,
        items,
        CSR.trusted(indptr, columns["item"], columns["rating"] if "rating" in columns else np.ones(count), shape),
        times=columns.get("time"),
        quantities=columns.get("quantity"),  # a return may yet come
        has_values="rating" in columns,
        duplicates=options.duplicates,
        min_rating=options.min_rating,
        arrivals=order if "time" in columns else None,
        undated=columns.get("undated"),
        has_clock=options.layout != "lists",
    )


def require_times(log: Log, conventions: Conventions, options: ReadOptions) -> None:
    """Times that cannot be read are an error if they were asked for, or must settle which repeat counts."""
    if not conventions.time_problem:
        return
    is_needed = options.time_col is not None or options.date_order is not None or options.is_strict
    if is_needed or (log.has_values and log.duplicates in ("first", "last") and log.repeats):
        raise InputError(f'{conventions.time_problem}; or give `time_col="none"` to go by the order of the rows')
