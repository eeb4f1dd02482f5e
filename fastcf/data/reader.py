"""`read`: from a file, a folder, a name or a DataFrame to Ratings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fastcf.data import labels as labelling
from fastcf.data import named
from fastcf.data.arrays import to_numpy
from fastcf.data.assembly import assemble, check_options
from fastcf.data.checks import Checked, check
from fastcf.data.columns import NO_COLUMN, ColumnChoice, find_columns, find_quantity, listed
from fastcf.data.columns import named as columns_named
from fastcf.data.dislikes import DislikeChoice
from fastcf.data.ratings import Ratings
from fastcf.data.sources import blamed_on, name_of, open_source
from fastcf.data.summary import Summary, describe_skipped
from fastcf.errors import InputError

_ID_TYPE = pa.dictionary(pa.int32(), pa.string())  # text, so that 007 is not 7
_LIKELY_TYPES = {"user": _ID_TYPE, "item": _ID_TYPE, "rating": pa.float64(), "time": pa.int64()}
_LARGE = 2_000_000  # ratings
_YEAR_1973 = 1e8  # in seconds; no scale of ratings starts up there


def read(
    source: Any,
    *,
    user_col: ColumnChoice = None,
    item_col: ColumnChoice = None,
    rating_col: ColumnChoice = None,
    time_col: ColumnChoice = None,
    quantity_col: ColumnChoice = None,
    sep: str | None = None,
    encoding: str | None = None,
    duplicates: str = "last",
    min_rating: float | None = None,
    dislike_below: DislikeChoice = None,
    labels: Any = None,
    labels_encoding: str | None = None,
) -> Ratings:
    """Read ratings. The result's `summary` says what was used, skipped and merged.

    `source` is a delimited or Parquet file, a folder of Parquet parts, "-" for standard input, a
    name such as "ml-1m", or a DataFrame. Columns are found by header or position; to choose one,
    give its name or its number from 1, or "none" to do without ratings or times.
    `duplicates` merges the rows of one (user, item) pair: last, first, sum, mean, max, min or error.
    `min_rating` then drops lower values. `labels` is a column of the data, a file, a DataFrame or a
    mapping that names the items.
    """
    check_options(duplicates, min_rating, dislike_below)
    name = name_of(source)
    with blamed_on(name):
        if named.is_named(source):
            source, titles, titles_encoding = named.fetch(source)
            if labels is None:
                labels, labels_encoding = titles, titles_encoding
        chosen = {"user": user_col, "item": item_col, "rating": rating_col, "time": time_col, "quantity": quantity_col}
        (table, skipped, time_problem, notes), columns = checked_rows(source, chosen, sep, encoding, labels)
        ratings = assemble(table, duplicates, min_rating, dislike_below=dislike_below)
        found = skipped, time_problem, notes
        ratings.summary = described(ratings.summary, ratings.has_values, name, columns, time_col, *found)
        if "label" in columns:
            ratings = labelling.from_column(ratings, table, columns["label"])
    if labels is not None and "label" not in columns:
        ratings = labelling.from_source(ratings, labels, labels_encoding)
    del table
    if len(ratings) > _LARGE:  # Arrow would keep the parser's memory for itself
        pa.default_memory_pool().release_unused()
    return ratings


def described(
    summary: Summary,
    has_values: bool,
    name: str,
    columns: dict[str, str],
    time_col: ColumnChoice,
    skipped: Mapping[str, int],
    time_problem: str | None,
    notes: list[str],
) -> Summary:
    """The summary of assembling, with what checking found. Unreadable times are an error only if they matter."""
    if time_problem:
        decides = summary.merged and has_values and summary.duplicates in ("first", "last")
        if time_col is not None or decides:
            raise InputError(f"{time_problem}; or give --time-col none to go by the order of the rows")
        notes = [*notes, f"Times are not used ({time_problem})."]
        columns = {role: column for role, column in columns.items() if role != "time"}
    if "rating" not in columns:
        value = "each pair counts its rows" if has_values else "the data is binary"
        notes = [*notes, f"No rating column, so {value}; --rating-col names one."]
    skipped = dict(skipped) | summary.skipped
    return replace(summary, source=name, columns=columns, skipped=skipped, notes=(*summary.notes, *notes))


def read_pairs(
    source: Any,
    *,
    user_col: ColumnChoice = None,
    item_col: ColumnChoice = None,
    sep: str | None = None,
    encoding: str | None = None,
) -> tuple[pa.Array, pa.Array, dict[str, int]]:
    """A file's (users, items, counts of skipped rows), in the file's order and with repeats kept."""
    chosen = {"user": user_col, "item": item_col, "rating": NO_COLUMN, "time": NO_COLUMN, "quantity": NO_COLUMN}
    with blamed_on(name_of(source)):
        checked, _ = checked_rows(source, chosen, sep, encoding)
    users, items = (checked.table[side].chunk(0).dictionary_decode() for side in ("user", "item"))
    return users, items, dict(checked.skipped)


def checked_rows(
    given: Any,
    chosen: Mapping[str, ColumnChoice],
    sep: str | None,
    encoding: str | None,
    labels: Any = None,
    may_be_empty: bool = False,
) -> tuple[Checked, dict[str, str]]:
    """A source's checked rows, and the name of the column in each role."""
    source = open_source(given, sep, encoding, [name for name in chosen.values() if isinstance(name, str)])
    positions = find_columns(source.names, chosen, source.has_header)
    if (quantity := find_quantity(source.names, chosen["quantity"])) is not None:
        positions["quantity"] = quantity
    if isinstance(labels, str) and not os.path.isfile(os.path.expanduser(labels)):
        if hits := columns_named(source.names, labels):
            positions["label"] = hits[0]
        elif not os.path.exists(labels):
            raise InputError(f"--labels {labels!r} is neither a file nor one of the columns {listed(source.names)}")
    columns = {role: source.names[at] for role, at in positions.items()}
    likely = {at: _LIKELY_TYPES[role] for role, at in positions.items() if role in _LIKELY_TYPES}
    table = pa.Table.from_arrays(source.load(list(positions.values()), likely), list(positions))
    checked = check(table, source.where, columns if source.has_header else None)
    skipped = source.skipped + checked.skipped
    if not (checked.table.num_rows or may_be_empty):
        raise InputError(f"there are no rows with ratings. {describe_skipped(skipped) if skipped else ''}".strip())
    guessed = not (source.has_header or may_be_empty) and "rating" in columns and chosen["rating"] is None
    if guessed and to_numpy(checked.table["rating"]).min() > _YEAR_1973:
        raise InputError(
            f"{columns['rating']} looks like times and not like ratings; say which it is, with "
            "--rating-col none --time-col 3, or with --rating-col 3"
        )
    return checked._replace(skipped=skipped), columns
