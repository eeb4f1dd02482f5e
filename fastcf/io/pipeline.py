"""Running the steps of reading on every part of a source, and joining the rows into one sorted event log.

There are two passes. `check_part` parses each part and collects clues about its spelling, such as a decimal comma. The
clues of all parts decide the conventions, and each part is then cleaned by those. `distributed` runs the same functions
on a cluster's workers.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from fastcf.data import arrays, clock
from fastcf.data.arrays import to_numpy
from fastcf.data.event_log import Log
from fastcf.data.ids import Ids, listed
from fastcf.data.schema import Schema
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError
from fastcf.io import datasets, labels
from fastcf.io.cleaning.conventions import Clues, Conventions
from fastcf.io.cleaning.ids import CodedIds
from fastcf.io.cleaning.rows import AllSkippedError, CheckedPart, CleanRows, Contents
from fastcf.io.column_roles import join_names
from fastcf.io.layouts import LAYOUTS
from fastcf.io.layouts.columns import RawRows
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import EmptyError, FolderPart
from fastcf.io.sources import TOO_LARGE, Part, blamed_on, find_parts, name_of, partition_columns
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import looked_up, sort_entries
from fastcf.runtime import memory
from fastcf.types import IdsLike

DROPPED = "row of an item in `drop_items`"  # what the summary calls such a row
_MEMORY_PER_ROW = 56  # bytes needed to sort one row


def read_log(source: Any, options: ReadOptions) -> tuple[Log, Summary, Schema]:
    """Read a file, folder, DataFrame or named data set into a sorted log of events, and attach any labels.

    Return (the log, a summary, the schema that records how it was read). Repeated (user, item) pairs are not merged.
    """
    name = name_of(source)
    with blamed_on(name):
        if datasets.is_data_set_name(source):
            source, titles, titles_encoding = datasets.fetch(source)
            if options.labels is None:
                options = replace(options, labels=titles, labels_encoding=titles_encoding)
        parts, names, conventions, contents = _clean_parts(source, options)
        columns = concatenated([as_arrays(part, contents) for part in parts])
        label_pieces = [part.values["label"] for part in parts if "label" in names]
        positions = {side: columns[side] for side in ("user", "item") if label_pieces}
        del parts  # so that sorting frees each column as it goes
        arrays.release_memory(len(columns["user"]))
        log = sorted_log(columns, contents.users, contents.items, options)
        require_times(log, conventions, options)
        summary = contents.summary(name, names, conventions, options)
        if "label" in names:
            contents, summary = labels.from_column(contents, summary, positions, label_pieces)
    if options.labels is not None and "label" not in names:
        contents, summary = labels.from_source(contents, summary, options)
    del label_pieces
    arrays.release_memory(len(log))
    log, schema = replace(log, users=contents.users, items=contents.items), conventions.schema
    with blamed_on(name):
        if keys := [*(options.schema.dropped_items if options.schema else ()), *_as_keys(options.drop_items)]:
            log, summary, schema = _without_items(log, summary, schema, keys, reports_absent=options.schema is None)
    return log, _note_outlying_times(summary, log), schema


def _as_keys(given: IdsLike | None) -> list[str]:
    keys = [] if given is None else listed(given)
    return [arrays.spelled(key) for key in (keys if isinstance(keys, list) else keys.to_pylist())]


def _without_items(
    log: Log, summary: Summary, schema: Schema, keys: list[str], reports_absent: bool
) -> tuple[Log, Summary, Schema]:
    """Drop the rows of the items whose ids or labels are `keys`. The schema records the ids, for later files."""
    found = log.items.match(keys)
    absent = [key for key, position in zip(keys, found, strict=True) if position < 0]
    dropped = tuple(dict.fromkeys([*map(str, log.items.take(found[found >= 0])), *absent]))
    kept = log.over(log.users, log.items.select(arrays.all_but(found, len(log.items))))
    kept = kept.over(kept.users.select(kept.events.row_counts > 0), kept.items)
    if not len(kept):
        raise AllSkippedError("every row is of an item in `drop_items`")
    if len(kept) < len(log):
        summary = replace(summary, skipped=summary.skipped | {DROPPED: len(log) - len(kept)})
    if absent and reports_absent:
        summary = replace(summary, notes=(*summary.notes, f"The data has no item {join_names(absent, 5)} to drop."))
    return kept, summary, replace(schema, dropped_items=dropped)


def read_log_like(source: Any, schema: Schema, **options: Any) -> tuple[Log, Summary, Schema]:
    """Read a source in the way that `schema` records for earlier data, and return (event log, summary, schema).

    If the earlier layout, such as a matrix, does not fit, an ordinary table with a header is accepted too.
    """
    if "layout" in options or schema.layout == "table":
        return read_log(source, ReadOptions(schema=schema, **options))
    try:
        return read_log(source, ReadOptions(schema=schema, layout=schema.layout, **options))
    except InputError:
        with suppress(InputError):
            log, summary, own = read_log(source, ReadOptions(schema=schema, **options))
            if own.width is None:  # only a header can show that it is a table
                return log, summary, own
        raise


def _note_outlying_times(summary: Summary, log: Log) -> Summary:
    """Return the summary, with a note added if a few rows are dated far later than all the others."""
    if log.times is None or (now := clock.now_of(log.times)) == log.times.max():
        return summary
    odd = log.times[log.times > now]
    note = (
        f"The latest time is taken as {clock.spelled_moment(now)}, though {counted(len(odd), 'odd row')} "
        f"{'is' if len(odd) == 1 else 'are'} dated far later, such as {clock.spelled_moment(odd[0])}."
    )
    return replace(summary, notes=(*summary.notes, note))


def read_rows(source: Any, options: ReadOptions) -> tuple[Mapping[str, np.ndarray], Contents]:
    """Read and clean a table without sorting or merging its rows. Return (its columns, a `Contents` with its ids).

    The columns are keyed by "user", "item", "rating" and so on. The first two hold indices into the distinct ids, which
    are `contents.users` and `contents.items`.
    """
    with blamed_on(name_of(source)):
        parts, _, _, contents = _clean_parts(source, options)
        return concatenated([as_arrays(part, contents) for part in parts]), contents


def check_part(part: Part, options: ReadOptions) -> CheckedPart | None:
    """Parse one file or DataFrame, pick out its user, item and other columns, and check their values.

    Return None for an empty file within a folder.
    """
    with blamed_on(part.name):
        if part.name and options.layout in ("matrix", "baskets"):
            raise InputError(f'`layout="{options.layout}"` reads one file, and not parts')
        try:
            raw = _raw_rows(part, options)
        except EmptyError:
            if part.name:
                return None
            raise
    return CheckedPart(raw, part.name)


def _raw_rows(part: Part, options: ReadOptions) -> RawRows:
    """Parse one file or DataFrame, and pick out its columns according to `options.layout`, without cleaning them."""
    parsed = parse(part, options)
    if part.name:
        parsed = FolderPart(parsed, partition_columns(Path(part.name)))
    raw = LAYOUTS[options.layout](parsed, options)
    schema = replace(raw.schema, layout=options.layout, sep=parsed.sep, chosen=tuple(options.chosen))
    return raw._replace(schema=schema)


def sum_of(clues: Iterable[Clues]) -> Clues:
    """Combine each file's evidence on how ids, numbers and dates are written. Raise an error if `clues` is empty."""
    rest = iter(clues)
    if (first := next(rest, None)) is None:
        raise InputError("there are no rows with ratings.")
    return reduce(add, rest, first)


def _clean_parts(source: Any, options: ReadOptions) -> tuple[list[CleanRows], dict[str, str], Conventions, Contents]:
    """Parse each file of the source, decide shared conventions such as the date order, and clean every file's rows.

    Return (each file's cleaned rows, the names of the columns used, the conventions, a `Contents` with the distinct
    users and items). A DataFrame counts as one file. Raise an error if no row is usable.
    """
    parts, notes = find_parts(source)
    checked = [each for part in parts if (each := check_part(part, options))]
    clues = sum_of(part.clues for part in checked)
    conventions = clues.settle(options)
    cleaned = [part.cleaned(conventions) for part in checked]
    contents = Contents.union([Contents.of(part) for part in cleaned])
    contents.require_rows()
    return cleaned, clues.names, conventions, contents._replace(notes=(*notes, *contents.notes))


def positions_in(ids: Ids, coded: CodedIds) -> np.ndarray:
    """Return, for each row of `coded`, the index of its id in `ids`. Raise an error if `ids` lacks one."""
    if coded.distinct.equals(ids.values):
        return coded.codes
    positions = ids.find(coded.distinct).astype(np.int32)
    if (positions < 0).any():
        raise InputError(f"its {ids.noun}s changed while it was being read; run again")
    return looked_up(positions, coded.codes)


def as_arrays(rows: CleanRows, contents: Contents) -> dict[str, np.ndarray]:
    """Convert one file's cleaned rows to NumPy arrays, keyed by "user", "item", "rating" and so on.

    Ids become indices into `contents.users` and `contents.items`, which cover all the files. A blank time becomes the
    earliest time, and is marked in the column "undated". A blank quantity becomes 1.
    """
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
    """Join the columns of several files end to end. Give the files in order: `duplicates="last"` depends on it."""
    if len(parts) == 1:
        return dict(parts[0])
    return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}


def sorted_log(columns: dict[str, np.ndarray], users: Ids, items: Ids, options: ReadOptions) -> Log:
    """Sort the rows by user and then item, and return them as a `Log`. To save memory, this overwrites `columns`."""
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
        quantities=columns.get("quantity"),  # kept even if all are positive, since an update may add a return
        has_values="rating" in columns,
        duplicates=options.duplicates,
        min_rating=options.min_rating,
        arrivals=order if "time" in columns else None,
        undated=columns.get("undated"),
        has_clock=options.layout != "lists",
    )


def require_times(log: Log, conventions: Conventions, options: ReadOptions) -> None:
    """Raise an error if the times could not be read but are needed.

    They are needed if the caller asked for them, or if they decide which of two repeated ratings is kept.
    """
    if not conventions.time_problem:
        return
    was_asked_for = options.time_col is not None or options.date_order is not None or options.is_strict
    if was_asked_for or (log.has_values and log.duplicates in ("first", "last") and log.repeats):
        raise InputError(f'{conventions.time_problem}; or give `time_col="none"` to go by the order of the rows')
