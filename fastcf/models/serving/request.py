"""Whom lists are for: a caller's users or visitors, as queries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.schema import Schema
from fastcf.errors import InputError
from fastcf.io.column_roles import role_of
from fastcf.io.side_tables import PairTable, is_table, read_histories, read_pair_table
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.queries import Queries
from fastcf.models.serving.fitted import Fitted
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


Pairs = tuple[np.ndarray, np.ndarray]  # aligned positions of users and of items


class Exclusions(NamedTuple):
    """Both meanings of `exclude`, which the command line can give at once."""

    items: IdsLike | None = None
    pairs: PairTable | None = None

    @classmethod
    def of(cls, exclude: Any, schema: Schema) -> Exclusions:
        if isinstance(exclude, Exclusions):
            return exclude
        if is_table(exclude) or isinstance(exclude, Ranking):
            return cls(pairs=as_pair_table("exclude", exclude, schema))
        return cls(exclude)


def as_pair_table(name: str, given: Any, schema: Schema | None) -> PairTable | None:
    """The argument `name` as a table, if it was given."""
    if given is None:
        return None
    if isinstance(given, Ranking):
        given = given.to_arrow()
    if not (is_table(given) or isinstance(given, str)):
        raise InputError(f"`{name}` must be a table of user and item; for one set of items, use `only`")
    return read_pair_table(given, schema)


class Rules(NamedTuple):
    """The arguments of `recommend`, as positions among the items and an audience's ids."""

    allowed: np.ndarray
    barred: Pairs | None
    offered: Pairs | None
    exclude_seen: bool
    fill: bool

    @classmethod
    def of(
        cls,
        audience: Audience,
        lookup: Lookup,
        exclude_seen: bool,
        only: IdsLike | None,
        exclude: Any,
        candidates: PairTable | None,
        fill: bool,
    ) -> Rules:
        first = audience.groups[0].queries
        items, exclusions = first.ratings.items, Exclusions.of(exclude, first.ratings.schema)
        allowed = lookup.allowed(items, first.allowed, only, exclusions.items)
        barred = _located("exclude", exclusions.pairs, audience, items, lookup)
        offered = _located("candidates", candidates, audience, items, lookup)
        return cls(allowed, barred, offered, exclude_seen, fill)

    def applied(self, group: Group) -> Group:
        queries = group.queries._replace(allowed=self.allowed, fill=self.fill)
        if not self.exclude_seen:
            queries = queries.with_seen()
        if self.barred is not None:
            queries = queries._replace(barred=_with_barred(queries, _of_group(group, self.barred)))
        if self.offered is not None:
            queries = queries._replace(candidates=pattern(*_of_group(group, self.offered), queries.ratings.shape))
        return Group(queries, group.row_of)


def ruled(
    audience: Audience,
    lookup: Lookup,
    exclude_seen: bool,
    only: IdsLike | None,
    exclude: Any,
    candidates: PairTable | None,
    fill: bool,
) -> Audience:
    """The same audience, whose queries keep to these arguments of `recommend`."""
    if exclude_seen and fill and only is None and exclude is None and candidates is None:
        return audience
    rules = Rules.of(audience, lookup, exclude_seen, only, exclude, candidates, fill)
    return Audience(audience.ids, audience.rows, tuple(map(rules.applied, audience.groups)))


def _located(name: str, table: PairTable | None, audience: Audience, items: Ids, lookup: Lookup) -> Pairs | None:
    """A table's pairs, less those with an unknown id. A user who is only here gets no list, and so is not counted."""
    if table is None:
        return None
    if audience.ids is None:
        raise InputError(f"one visitor has no id to look for in `{name}`; give `items` as a table too")
    rows = lookup.positions(audience.ids, table.users, counts=False)[table.user_of]
    columns = lookup.positions(items, table.items)[table.item_of]
    known = (rows >= 0) & (columns >= 0)
    return rows[known], columns[known]


def _of_group(group: Group, pairs: Pairs) -> Pairs:
    rows = group.rows(pairs[0])
    return rows[rows >= 0], pairs[1][rows >= 0]


def _with_barred(queries: Queries, pairs: Pairs) -> CSR:
    """What the queries may not get, with `pairs` added. Only the rows that are asked about are copied."""
    rows, items = pairs
    if queries.barred.nnz:
        seen = queries.barred.take(queries.rows)
        rows, items = np.append(rows, seen.spread(queries.rows)), np.append(items, seen.indices)
    return pattern(rows, items, queries.ratings.shape)
