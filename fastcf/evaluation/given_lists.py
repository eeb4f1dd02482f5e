"""Lists that were made elsewhere, put in line with the tested users."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from fastcf.errors import InputError
from fastcf.evaluation.holdout import Holdout
from fastcf.io.list_tables import ListTable, read_lists
from fastcf.io.opening.sources import is_frame
from fastcf.ranking import Ranking
from fastcf.ratings import Ratings
from fastcf.runtime import memory

if TYPE_CHECKING:
    from fastcf.types import ListsLike


def as_list_table(lists: ListsLike) -> ListTable:
    """`lists` as pairs, best first, whether it is a Ranking, a DataFrame or a file."""
    if isinstance(lists, ListTable):
        return lists
    if isinstance(lists, Ranking):
        if lists.queries is None:
            raise InputError("a visitor's list has no user to test; give `lists` for users with ids")
        places, ranks = np.nonzero(lists.indices >= 0)
        users = places if lists.rows is None else np.asarray(lists.rows)[places]
        return ListTable(lists.queries, lists.candidates, users, lists.indices[places, ranks])
    if is_frame(lists) or isinstance(lists, str | os.PathLike):
        return read_lists(lists)
    raise InputError(f"`lists` must be a fitted model, a Ranking, a DataFrame or a file, not {type(lists).__name__}")


def aligned_lists(table: ListTable, held: Holdout, n: int, exclude_seen: bool) -> tuple[np.ndarray, dict[str, int]]:
    """The first n items of each tested user, as positions in `table.items` padded with -1; and what was odd.

    A repeat, or an item that the user has, is taken out before the cut, as a model's would be.
    """
    tested_row = np.full(len(held.test.users) + 1, -1)  # the spare one is for users whom the test lacks
    tested_row[held.rows] = np.arange(len(held.rows))
    rows = tested_row[held.test.users.find(table.users)][table.user_of]
    order = np.flatnonzero(rows >= 0)
    if not len(order):
        raise InputError("none of the tested users has a list; the ids in `lists` must be those of the test")
    order = order[np.argsort(rows[order], kind="stable")]
    rows, items = rows[order], table.item_of[order]

    keep = np.zeros(len(rows), bool)
    keep[np.unique(rows << 32 | items, return_index=True)[1]] = True
    counts = {
        "users_without_list": len(held.rows) - len(np.unique(rows)),
        "repeated_listed": int(np.count_nonzero(~keep)),
    }
    if held.history is not None and exclude_seen:
        seen = held.history.matrix.find(held.history_rows[rows], held.history.items.find(table.items)[items]) >= 0
        counts["seen_listed"] = int(np.count_nonzero(keep & seen))
        keep &= ~seen
    rows, items = rows[keep], items[keep]

    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    width = min(n, int(places.max(initial=0)) + 1)
    memory.require(8 * width * len(held.rows), "scoring such long lists", "lower n")
    lists = np.full((len(held.rows), width), -1, np.int32)
    fits = places < width
    lists[rows[fits], places[fits]] = items[fits]
    return lists, counts


def training_counts(table: ListTable, train: Ratings) -> np.ndarray:
    """The number of training ratings of each of the table's items; then, for coverage, of all the other items."""
    found, counts = train.items.find(table.items), train.matrix.column_counts
    return np.append(np.where(found >= 0, counts[found], 0), np.delete(counts, found[found >= 0]))
