"""Changing the data of a fitted model: adding new rows for `update`, and deleting users or items for `forget`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcf.data import event_log
from fastcf.data.event_log import Log
from fastcf.data.ids import Ids
from fastcf.data.item_table import ItemTable
from fastcf.data.lookup import Lookup
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import IdsLike

# A model is fitted again once updates have added this share to the ratings that it last learned from in full.
_DRIFT_SHARE = 0.1


class UpdateHistory(NamedTuple):
    """What a model remembers of its updates."""

    batches: tuple[str, ...] = ()  # a hash of each update's rows, so that none is applied twice
    events_since_fit: int = 0

    def has_drifted(self, ratings: Ratings) -> bool:
        """Say whether updates have added so many events that the model should be fitted again in full."""
        return self.events_since_fit > _DRIFT_SHARE * (len(ratings.events()) - self.events_since_fit)


class Change(NamedTuple):
    """What an update changed. A model uses it to learn again only the users and items that were affected.

    Attributes
    ----------
    before : Ratings
    users, items : ndarray
        The new position of each earlier id.
    pairs : CSR
        The pairs that have new events, in the new positions.
    """

    before: Ratings
    users: np.ndarray
    items: np.ndarray
    pairs: CSR

    @classmethod
    def none(cls, ratings: Ratings) -> Change:
        """Return the change that leaves `ratings` as they are."""
        nothing = np.empty(0, int)
        users, items = map(np.arange, ratings.shape)
        return cls(ratings, users, items, pattern(nothing, nothing, ratings.shape))

    def moved_lists(self, lists: np.ndarray) -> np.ndarray:
        """Move each item's list of items to its new row, and renumber what it holds. New items get -1."""
        renumbered = np.append(self.items, -1).astype(np.int32)[lists]
        return in_new_rows(renumbered, self.items, self.pairs.shape[1], fill=-1)

    def touched_users(self) -> np.ndarray:
        return np.flatnonzero(self.pairs.row_counts)

    def stale_items(self, growth: float) -> np.ndarray:
        """Return the items to learn again: those whose number of ratings has passed the next power of `growth`.

        With a growth of 2, that is at about 2, 4, 8 ratings and so on. One more rating matters much to a rare item, and
        little to a popular one.
        """
        counts = np.zeros(self.pairs.shape[1])
        counts[self.items] = self.before.matrix.column_counts
        was, now = (np.log1p(each) // np.log(growth) for each in (counts, counts + self.pairs.column_counts))
        return np.flatnonzero(now > was)


def in_new_rows(rows: np.ndarray, positions: np.ndarray, count: int, fill: int = 0) -> np.ndarray:
    """Return an array of `count` rows that has `rows` at `positions`, and `fill` in every other row."""
    moved = np.full((count, *rows.shape[1:]), fill, rows.dtype)
    moved[positions] = rows
    return moved


def with_item_rows(ratings: Ratings, change: Change, rows: ItemTable, adds_items: bool) -> tuple[Ratings, Change]:
    """Add rows to the item table of `ratings`, which `change` led to. Return the result, and the change up to that.

    With `adds_items`, an item that has no ratings joins the model's items.
    """
    table = rows if ratings.item_table is None else ratings.item_table.updated_by(rows)
    result = replace(ratings, item_table=table).with_labels_from(rows.ids, ratings.items)
    if adds_items:
        result = result.with_new_items()
    pairs = Log(ratings.users, ratings.items, change.pairs).over(result.users, result.items).events
    return result, change._replace(items=result.items.find(change.before.items), pairs=pairs)


def extended(old: Ratings, new: Log, schema: Schema, sources_apart: tuple[str, ...]) -> tuple[Ratings, Change]:
    """Add new events to a model's ratings, and return the result with a description of the change.

    The result is what reading all the rows at once would give, under the rules and the rating scale of `old`.
    """
    log, added = event_log.appended(old.events(), new)
    ratings = Ratings.from_log(log, replace(old.summary, skipped={}), old.schema.completed_by(schema))
    if old.min_rating is not None:  # an id whose ratings are all too low stays out, unless the model has it already
        users = log.users.select((ratings.matrix.row_counts > 0) | (old.users.find(log.users) >= 0))
        items = log.items.select((ratings.matrix.column_counts > 0) | (old.items.find(log.items) >= 0))
        ratings, added = ratings.over(users, items), Log(log.users, log.items, added).over(users, items).events
    ratings.sources = {
        name: source if name in sources_apart else source.over(ratings.users, source.items)
        for name, source in old.sources.items()
    }
    if old.item_table is not None:
        ratings = replace(ratings, item_table=old.item_table).with_labels_from(ratings.items, old.item_table.ids)
    return ratings, Change(old, ratings.users.find(old.users), ratings.items.find(old.items), added)


def without(ratings: Ratings, users: Ids, items: Ids) -> Ratings:
    """Return the ratings with these users and items deleted, also from the log, the item table and the sources."""

    def others(ids: Ids, gone: Ids) -> Ids:
        return ids.select(gone.find(ids) < 0)

    rest = ratings.over(others(ratings.users, users), others(ratings.items, items))
    if (log := ratings.log) is not None:
        rest.log = log.over(others(log.users, users), others(log.items, items))
    if (table := ratings.item_table) is not None:
        rest.item_table = table.over(others(table.ids, items))
    no_items = Ids(items.values[:0], noun="item")
    rest.sources = {
        name: without(source, users, items if _shares_ids(name, "item") else no_items)
        for name, source in ratings.sources.items()
    }
    return rest


def held_ids(ratings: Ratings, noun: str, keys: IdsLike | None, skips_unknown: bool) -> Ids:
    """Look up the users or items (as `noun` says) to forget. An id counts even if only the log or a source has it."""
    sources = [source for name, source in ratings.sources.items() if _shares_ids(name, noun)]
    parts: list[Ratings | Log] = [ratings, ratings.events(), *sources]
    described = [ratings.item_table.ids] if noun == "item" and ratings.item_table is not None else []
    known = Ids.union(*(part.users if noun == "user" else part.items for part in parts), *described)
    found = Lookup("fallback" if skips_unknown else "error").positions(known, [] if keys is None else keys)
    found = found[found >= 0]
    return Ids.of(known.take(found).tolist(), noun) if len(found) else Ids(known.values[:0], noun=noun)


def _shares_ids(source_name: str, noun: str) -> bool:
    """Return whether a user or item id (as `noun` says) means the same in another domain as in the model's own.

    User ids always count as the same. Item ids do only if `source_name` is "item_source".
    """
    return noun == "user" or source_name == "item_source"
