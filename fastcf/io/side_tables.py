"""Reading the inputs that accompany a request: lists of ids, user histories, (user, item) pairs and ranked lists."""

import logging
import os
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.arrays import all_but
from fastcf.data.ids import Ids
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.data.summary import describe_skipped
from fastcf.errors import InputError, LayoutError
from fastcf.io.column_roles import find_by_role, normalize_name, role_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import EmptyError
from fastcf.io.pipeline import read_rows
from fastcf.io.sources import blamed_on, find_parts, is_frame, name_of

_RANK_NAMES = ("rank", "ranking", "position")
_SCORE_NAMES = ("score", "scores", "prediction", "predicted", "pred")
_LISTED_PAIR_COLUMNS = 2  # user and item
_MOST_LIST_COLUMNS = 4  # user, item, rank and score
_LIST_SHAPE_ADVICE = (
    "lists need a row for each user and item, under a header such as user,item,score; melt or explode them first"
)
_log = logging.getLogger(__name__)


def read_ids(source: Any, encoding: str | None = None) -> list[str]:
    """Return the ids or labels in a file that has one on each line. A header such as `item` is skipped."""
    options = ReadOptions(layout="baskets", sep="tab", encoding=encoding)  # a title may hold commas and spaces
    keys: list[str] = []
    with blamed_on(name_of(source)):
        for part in find_parts(source)[0]:
            try:
                lines = parse(part, options).lines()
            except EmptyError:
                continue
            if (np.diff(lines.rows) == 0).any():
                raise InputError("expected one id to a line")
            cells = [text for cell in lines.cells.to_pylist() if cell and (text := cell.strip())]
            keys += cells[1:] if cells and not lines.header and _is_header(cells[0]) else cells
    return keys


def _is_header(text: str) -> bool:
    return normalize_name(text) == "id" or role_of(text) in ("user", "item")


class PairTable(NamedTuple):
    """Rows of (user, item) and perhaps a rating, oldest first.

    Row i has the user `users[user_of[i]]` and the item `items[item_of[i]]`. `summary` describes any skipped rows.
    """

    users: Ids
    items: Ids
    user_of: np.ndarray
    item_of: np.ndarray
    ratings: np.ndarray | None = None
    summary: str = ""


def is_table(given: Any) -> bool:
    """Return whether an argument is a table (a path object or a DataFrame) rather than ids. A string is an id."""
    if isinstance(given, str | int | list):
        return False
    return isinstance(given, PairTable | os.PathLike) or (is_frame(given) and hasattr(given, "columns"))


def read_histories(source: Any, schema: Schema | None = None, **options: Any) -> PairTable:
    """Read a table of user, item and optional rating and time, and return its rows oldest first. It may be empty.

    `schema` records how the model's data was read, and `options` are arguments of `fastcf.read`.
    """
    if isinstance(source, PairTable):
        return source
    try:
        columns, contents = read_rows(source, ReadOptions(quantity_col=NO_COLUMN, schema=schema, **options))
    except EmptyError:
        nothing = np.empty(0, np.int32)
        return PairTable(Ids(nothing, noun="user"), Ids(nothing, noun="item"), nothing, nothing)
    summary = f"{name_of(source)}: {describe_skipped(contents.skipped)}" if contents.skipped else ""
    if summary:
        _log.warning("%s", summary)
    order = np.argsort(columns["time"], kind="stable") if "time" in columns else slice(None)
    items, item_of = contents.items, columns["item"]
    if schema is not None and schema.dropped_items and options.get("event_col") != NO_COLUMN:
        is_kept = all_but(items.find(schema.dropped_items), len(items))
        order = np.arange(len(item_of))[order][is_kept[item_of[order]]]
        items, item_of = items.select(is_kept), (np.cumsum(is_kept) - 1)[item_of]
    ratings = columns["rating"][order] if "rating" in columns else None
    return PairTable(contents.users, items, columns["user"][order], item_of[order], ratings, summary)


def read_pair_table(source: Any, schema: Schema | None = None, **options: Any) -> PairTable:
    """Read only the user and item columns of a table, and return the pairs in the order of the rows."""
    return read_histories(source, schema, rating_col=NO_COLUMN, time_col=NO_COLUMN, event_col=NO_COLUMN, **options)


class ListTable(NamedTuple):
    """Ranked lists as rows of (user, item). Each user's best item comes first.

    Row i has the user `users[user_of[i]]` and the item `items[item_of[i]]`.
    """

    users: Ids
    items: Ids
    user_of: np.ndarray
    item_of: np.ndarray
    summary: str = ""


def read_lists(source: Any, **options: Any) -> ListTable:
    """Read recommendations from a table of user and item, and order them by its rank column, or else its score column.

    Ties keep the order of the rows. `options` are arguments of `fastcf.read`, such as `user_col`.
    """
    name = name_of(source)
    with blamed_on(name):
        column, sign = _order_column(source, ReadOptions(**options))
    reading = ReadOptions(
        rating_col=column or NO_COLUMN, time_col=NO_COLUMN, quantity_col=NO_COLUMN, event_col=NO_COLUMN, **options
    )
    try:
        columns, contents = read_rows(source, reading)
    except LayoutError:  # its advice is for ratings, which may have any layout
        raise InputError(f"{name or 'the lists'}: {_LIST_SHAPE_ADVICE}") from None
    order = np.argsort(sign * columns["rating"], kind="stable") if column else slice(None)
    by = f"{column}, {'lowest' if sign > 0 else 'highest'} first" if column else "the rows"
    summary = f"{name}: lists for {len(contents.users):,} of the users, in the order of {by}."
    if contents.skipped:
        summary += f" {describe_skipped(contents.skipped)}"
    _log.log(logging.WARNING if contents.skipped else logging.INFO, "%s", summary)
    return ListTable(contents.users, contents.items, columns["user"][order], columns["item"][order], summary)


def _order_column(source: Any, options: ReadOptions) -> tuple[str | None, int]:
    """Find the column that orders the recommendations: a rank, or else a score or a rating.

    Return (its name, 1 if lower is better or -1 if higher is), or (None, 1) if there is no such column.
    """
    if isinstance(source, str) and source == "-":  # its header is read first, and a pipe cannot go back
        raise InputError("`lists` must be a file")
    for part in find_parts(source)[0]:
        try:
            table = parse(part, options).table(known=[*_RANK_NAMES, *_SCORE_NAMES, *map(str, options.chosen.values())])
        except EmptyError:
            continue
        if not table.has_header:
            if len(table.names) > _MOST_LIST_COLUMNS:
                raise InputError(_LIST_SHAPE_ADVICE)
            if len(table.names) > _LISTED_PAIR_COLUMNS:
                raise InputError("its third column could be a rank or a score; give it a header that says which")
            break
        for wanted, sign in ((_RANK_NAMES, 1), (_SCORE_NAMES, -1)):
            if found := [name for name in table.names if normalize_name(name) in wanted]:
                return found[0], sign
        if ratings := find_by_role(table.names, "rating"):  # Spark calls its scores "rating"
            return table.names[ratings[0]], -1
        break
    return None, 1
