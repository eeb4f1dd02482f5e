"""Turning the arguments of `recommend` into queries: who gets a list, and what each list may hold."""

from collections.abc import Mapping
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.schema import Schema
from fastcf.errors import InputError
from fastcf.io.column_roles import role_of
from fastcf.io.side_tables import PairTable, is_table, read_histories, read_pair_table
from fastcf.kernels.scoring.reranking import Reranking
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.queries import Queries
from fastcf.models.serving.fitted_model import Fitted
from fastcf.rules.item_rules import ItemRules
from fastcf.types import IdsLike, PairsLike

Pairs = tuple[np.ndarray, np.ndarray]  # the positions of users and of items, with one of each for every pair


class QueryGroup(NamedTuple):
    """People who are scored together: the known users, the unknown users, or a table of visitors."""

    queries: Queries
    row_of: np.ndarray | None = None  # each recipient's row in `queries.ratings`, or -1; None if it is their position

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """Find the row of `queries.ratings` that holds each person's history, or -1 if this batch does not score them.

        `positions` count through everyone in the request. Its known and unknown users are in separate batches.
        """
        return positions if self.row_of is None else self.row_of[positions]


class Recipients(NamedTuple):
    """The users or new visitors whom one request makes lists for, divided into batches that are scored together."""

    ids: Ids | None  # None for a single visitor, who has no id
    rows: np.ndarray  # for each list, the position of its recipient in `ids`
    groups: tuple[QueryGroup, ...]


def users_as_recipients(fitted: Fitted, users: IdsLike | None, lookup: Lookup, n_jobs: int) -> Recipients:
    """Look up the `users` who are to get lists (by default, all), and prepare their histories for scoring.

    Unknown users, if `lookup` allows them, go in a second batch, with empty histories.
    """
    ids, rows, model_rows = lookup.asked(fitted.ratings.users, users)
    if model_rows is None:
        return Recipients(ids, rows, (QueryGroup(fitted.known(rows, n_jobs)),))
    is_unknown = model_rows < 0
    known = QueryGroup(fitted.known(model_rows[~is_unknown], n_jobs), model_rows)
    # Each unknown user has an empty history of their own, since the rules may differ between them.
    nothing = np.empty(0, int)
    queries = fitted.visitors_from_events(ids, nothing, nothing, nothing, n_jobs).take(is_unknown)
    unknown = QueryGroup(queries, np.where(is_unknown, np.arange(len(ids)), -1))
    return Recipients(ids, rows, (known, unknown))


def visitors_as_recipients(fitted: Fitted, given: Any, lookup: Lookup, n_jobs: int) -> Recipients:
    """Read the histories `given` to `recommend_new`, and prepare them for scoring.

    `given` is a table of many people whom the model has not seen, or the items of one such person.
    """
    if not is_table(given):
        query = visitor_query(fitted, given, lookup, n_jobs)
        return Recipients(None, query.rows, (QueryGroup(query),))
    table = read_histories(given, fitted.ratings.schema)
    items = lookup.positions(fitted.ratings.items, table.items)[table.item_of]
    values = _ratings_or_highest(fitted, table.ratings, len(items))
    known = items >= 0
    queries = fitted.visitors_from_events(table.users, table.user_of[known], items[known], values[known], n_jobs)
    return Recipients(table.users, queries.rows, (QueryGroup(queries),))


def visitor_query(fitted: Fitted, items: Any, lookup: Lookup, n_jobs: int) -> Queries:
    """Build the scorer's input for one new user, from a list of the items that they liked or from `{item: rating}`."""
    # Only its name can say that a Series holds items, since an index of ids may look like row numbers.
    is_series = hasattr(items, "iloc") and items.ndim == 1
    if is_series and role_of(str(items.name)) != "item":
        raise InputError("a Series could hold items or their ratings; pass .tolist() or .to_dict()")
    is_rated = isinstance(items, Mapping)
    found = lookup.positions(fitted.ratings.items, list(items) if is_rated else items)
    if not len(found) and not lookup.forgives:
        raise InputError("a new visitor needs at least one item")
    values = _ratings_or_highest(fitted, np.array(list(items.values())) if is_rated else None, len(found))
    if lookup.forgives:
        found, values = found[found >= 0], values[found >= 0]
    return fitted.visitor(found, values, n_jobs)


def _ratings_or_highest(fitted: Fitted, ratings: np.ndarray | None, count: int) -> np.ndarray:
    """Return a visitor's ratings. If they gave none, each of their `count` items gets the highest rating."""
    return np.full(count, fitted.scale[1]) if ratings is None else ratings


class Exclusions(NamedTuple):
    """What `exclude` keeps out of the lists: items for everyone, or (user, item) pairs. Both may be set."""

    items: IdsLike | None = None  # that nobody gets
    pairs: PairTable | None = None  # of a user and an item that this user must not get

    @classmethod
    def of(cls, exclude: Any, schema: Schema) -> Exclusions:
        if isinstance(exclude, Exclusions):
            return exclude
        if is_table(exclude) or isinstance(exclude, Ranking):
            return cls(pairs=as_pair_table("exclude", exclude, schema))
        return cls(exclude)


def as_pair_table(name: str, given: Any, schema: Schema | None) -> PairTable | None:
    """Read the argument called `name` as a table of user and item. Return None if it was not given."""
    if given is None:
        return None
    if isinstance(given, Ranking):
        given = given.to_arrow()
    if not (is_table(given) or isinstance(given, str)):
        raise InputError(f"`{name}` must be a table of user and item; for one set of items, use `only`")
    return read_pair_table(given, schema)


class Rules(NamedTuple):
    """The arguments of `recommend` that say what a list may hold, as the caller gave them."""

    exclude_seen: bool = True
    only: IdsLike | None = None
    exclude: IdsLike | PairsLike | None = None
    candidates: PairsLike | None = None
    fill: bool = True
    where: Mapping[str, Any] | None = None
    max_per: Mapping[str, int] | None = None
    diversity: float = 0
    new_items: int = 0

    def with_default_users(self, users: IdsLike | None, schema: Schema | None) -> tuple[Rules, IdsLike | None]:
        """Read `candidates` into a table, and return the updated rules and the users to make lists for.

        If `users` is None and candidates were given, the users are those who have candidates.
        """
        if (candidates := as_pair_table("candidates", self.candidates, schema)) is None:
            return self, users
        return self._replace(candidates=candidates), candidates.users if users is None else users

    def apply(self, fitted: Fitted, recipients: Recipients, lookup: Lookup) -> Recipients:
        """Return the same recipients, with queries that follow these rules."""
        is_default = all(map(is_, self, _DEFAULT_RULES, strict=True))  # which new queries follow already
        return recipients if is_default else self.resolve(fitted, recipients, lookup).apply(recipients)

    def resolve(self, fitted: Fitted, recipients: Recipients, lookup: Lookup) -> ResolvedRules:
        """Convert the user and item ids in these rules to positions, among the people who get lists and the items."""
        queries = recipients.groups[0].queries
        items, schema = queries.ratings.items, queries.ratings.schema
        candidates = as_pair_table("candidates", self.candidates, schema)
        exclusions = Exclusions.of(self.exclude, schema)
        allowed = lookup.allowed(items, queries.allowed, self.only, exclusions.items)
        item_rules = ItemRules(self.where, self.max_per, self.diversity, self.new_items)
        allowed, reranking = item_rules.resolve(fitted.ratings, allowed, lookup)
        if self.new_items and fitted.scorer.look_alikes() is None:
            raise InputError("`new_items` needs a model that learns from an item table; fit EASE with `items`")
        return ResolvedRules(
            allowed=allowed,
            reranking=reranking,
            barred=_locate_pairs("exclude", exclusions.pairs, recipients, items, lookup),
            candidates=_locate_pairs("candidates", candidates, recipients, items, lookup),
            exclude_seen=self.exclude_seen,
            fill=self.fill,
        )


_DEFAULT_RULES = Rules()


class ResolvedRules(NamedTuple):
    """`Rules`, with positions in place of ids."""

    allowed: np.ndarray  # as in `Queries`
    reranking: Reranking | None
    barred: Pairs | None
    candidates: Pairs | None
    exclude_seen: bool
    fill: bool

    def apply(self, recipients: Recipients) -> Recipients:
        """Return a copy of `recipients`, the people who get lists, with these limits on the items that they may get."""
        return recipients._replace(groups=tuple(map(self._apply_to_group, recipients.groups)))

    def _apply_to_group(self, group: QueryGroup) -> QueryGroup:
        queries = group.queries._replace(allowed=self.allowed, fill=self.fill, reranking=self.reranking)
        if not self.exclude_seen:
            queries = queries.with_seen()
        if self.barred is not None:
            queries = queries._replace(barred=_with_barred(queries, _pairs_of_group(group, self.barred)))
        if self.candidates is not None:
            candidates = pattern(*_pairs_of_group(group, self.candidates), queries.ratings.shape)
            queries = queries._replace(candidates=candidates)
        return QueryGroup(queries, group.row_of)


def _locate_pairs(
    name: str, table: PairTable | None, recipients: Recipients, items: Ids, lookup: Lookup
) -> Pairs | None:
    """Return the positions of a table's pairs, without the pairs that have an unknown id."""
    if table is None:
        return None
    if recipients.ids is None:
        raise InputError(f"one visitor has no id to look for in `{name}`; give `items` as a table too")
    # A user who is only in this table gets no list, and so is not counted among the unknown users.
    rows = lookup.positions(recipients.ids, table.users, counts=False)[table.user_of]
    columns = lookup.positions(items, table.items)[table.item_of]
    known = (rows >= 0) & (columns >= 0)
    return rows[known], columns[known]


def _pairs_of_group(group: QueryGroup, pairs: Pairs) -> Pairs:
    rows = group.rows(pairs[0])
    return rows[rows >= 0], pairs[1][rows >= 0]


def _with_barred(queries: Queries, pairs: Pairs) -> CSR:
    """Add the (row, item) `pairs` to the matrix of items that each user must not get, and return the new matrix.

    To save time, only the rows in `queries.rows` are copied from the old matrix, `queries.barred`.
    """
    rows, items = pairs
    if queries.barred.nnz:
        seen = queries.barred.take(queries.rows)
        rows = np.append(rows, seen.spread(queries.rows))
        items = np.append(items, seen.indices)
    return pattern(rows, items, queries.ratings.shape)
