"""What may be listed: a caller's filters and tables of pairs, as limits on queries."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.schema import Schema
from fastcf.errors import InputError
from fastcf.io.pair_tables import PairTable, is_table, read_pair_table
from fastcf.kernels.sparse.csr import CSR, pattern
from fastcf.models.audience import Audience, Group
from fastcf.models.queries import Queries
from fastcf.ranking import Ranking
from fastcf.types import IdsLike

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
