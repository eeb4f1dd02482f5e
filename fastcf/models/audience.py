"""Whom lists are for: a caller's users or visitors, as queries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.errors import InputError
from fastcf.io.pair_tables import is_table, read_histories
from fastcf.io.roles import role_of
from fastcf.models.fitted import Fitted
from fastcf.models.queries import Queries
from fastcf.types import IdsLike


class Group(NamedTuple):
    """People who are scored together."""

    queries: Queries
    row_of: np.ndarray | None = None  # for each of the audience's ids, its row in the queries' ratings, or -1

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """The row of each of these positions among the audience's ids, or -1 for one of another group."""
        return positions if self.row_of is None else self.row_of[positions]


class Audience(NamedTuple):
    """The `rows` of `ids`, each in one of the `groups`. A lone visitor has no id."""

    ids: Ids | None
    rows: np.ndarray
    groups: tuple[Group, ...]


def of_users(fitted: Fitted, users: IdsLike | None, lookup: Lookup, n_jobs: int) -> Audience:
    """Known users, and as a second group any strangers among them."""
    ids, rows, own = lookup.asked(fitted.ratings.users, users)
    if own is None:
        return Audience(ids, rows, (Group(fitted.known(rows, n_jobs)),))
    known = fitted.known(own[own >= 0], n_jobs)
    # Each stranger has an empty row to themselves, since rules may differ between them.
    nothing = np.empty(0, int)
    strangers = fitted.visitors_with(ids, nothing, nothing, nothing, n_jobs).take(own < 0)
    row_of_stranger = np.where(own < 0, np.arange(len(ids)), -1)
    return Audience(ids, rows, (Group(known, own), Group(strangers, row_of_stranger)))


def of_visitors(fitted: Fitted, given: Any, lookup: Lookup, n_jobs: int) -> Audience:
    """The visitors in a table, or the one who has these items."""
    if not is_table(given):
        query = visitor(fitted, given, lookup, n_jobs)
        return Audience(None, query.rows, (Group(query),))
    table = read_histories(given, fitted.ratings.schema)
    items = lookup.positions(fitted.ratings.items, table.items)[table.item_of]
    values, known = _values(fitted, table.ratings, len(items)), items >= 0
    queries = fitted.visitors_with(table.users, table.user_of[known], items[known], values[known], n_jobs)
    return Audience(table.users, queries.rows, (Group(queries),))


def visitor(fitted: Fitted, items: Any, lookup: Lookup, n_jobs: int) -> Queries:
    """The query of one visitor, from their items or from `{item: rating}`."""
    # Only its name can say that a Series holds items: an index of ids may look like row numbers.
    if hasattr(items, "iloc") and items.ndim == 1 and role_of(str(items.name)) != "item":
        raise InputError("a Series could hold items or their ratings; pass .tolist() or .to_dict()")
    is_rated = isinstance(items, Mapping)
    found = lookup.positions(fitted.ratings.items, list(items) if is_rated else items)
    if not len(found) and not lookup.forgives:
        raise InputError("a new visitor needs at least one item")
    values = _values(fitted, np.array(list(items.values())) if is_rated else None, len(found))
    if lookup.forgives:
        found, values = found[found >= 0], values[found >= 0]
    return fitted.visitor(found, values, n_jobs)


def _values(fitted: Fitted, ratings: np.ndarray | None, count: int) -> np.ndarray:
    """An item given without a rating has the highest."""
    return np.full(count, fitted.scale[1]) if ratings is None else ratings
