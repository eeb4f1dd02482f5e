"""Reading a table of recommendations, whose order matters."""

import logging
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.schema import NO_COLUMN
from fastcf.data.summary import describe_skipped
from fastcf.errors import InputError, LayoutError
from fastcf.io.opening.sources import blamed_on, find_parts, name_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import EmptyError
from fastcf.io.reader import read_rows
from fastcf.io.roles import best_named, plain

_RANKS = ("rank", "ranking", "position")
_SCORES = ("score", "scores", "prediction", "predicted", "pred")
_SHAPE = "lists need a row for each user and item, under a header such as user,item,score; melt or explode them first"

_log = logging.getLogger(__name__)


class ListTable(NamedTuple):
    """Listed pairs, as positions in `users` and `items`. Each user's come best first."""

    users: Ids
    items: Ids
    user_of: np.ndarray
    item_of: np.ndarray
    summary: str = ""


def read_lists(source: Any, **options: Any) -> ListTable:
    """A table of user and item, in the order of its ranks, or else its scores. Ties keep the order of the rows.

    `options` are those of `fastcf.read` that find the ids.
    """
    name = name_of(source)
    with blamed_on(name):
        column, sign = _order_column(source, ReadOptions(**options))
    reading = ReadOptions(rating_col=column or NO_COLUMN, time_col=NO_COLUMN, quantity_col=NO_COLUMN, **options)
    try:
        columns, contents = read_rows(source, reading)
    except LayoutError:  # its advice is for ratings, which may have any layout
        raise InputError(f"{name or 'the lists'}: {_SHAPE}") from None
    order = np.argsort(sign * columns["rating"], kind="stable") if column else slice(None)
    by = f"{column}, {'lowest' if sign > 0 else 'highest'} first" if column else "the rows"
    summary = f"{name}: lists for {len(contents.users):,} of the users, in the order of {by}."
    if contents.skipped:
        summary += f" {describe_skipped(contents.skipped)}"
    _log.log(logging.WARNING if contents.skipped else logging.INFO, "%s", summary)
    return ListTable(contents.users, contents.items, columns["user"][order], columns["item"][order], summary)


def _order_column(source: Any, options: ReadOptions) -> tuple[str | None, int]:
    """The column that orders the lists, if any, and the sign that makes its best value the lowest."""
    if isinstance(source, str) and source == "-":  # its header is read first, and a pipe cannot go back
        raise InputError("`lists` must be a file")
    for part in find_parts(source)[0]:
        try:
            table = parse(part, options).table(known=[*_RANKS, *_SCORES, *map(str, options.chosen.values())])
        except EmptyError:
            continue
        if not table.has_header:
            if len(table.names) > 4:
                raise InputError(_SHAPE)
            if len(table.names) > 2:
                raise InputError("its third column could be a rank or a score; give it a header that says which")
            break
        for wanted, sign in ((_RANKS, 1), (_SCORES, -1)):
            if found := [name for name in table.names if plain(name) in wanted]:
                return found[0], sign
        if ratings := best_named(table.names, "rating"):  # as Spark calls its scores
            return table.names[ratings[0]], -1
        break
    return None, 1
