"""What an update does to the ratings that a model was fitted to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcf.data import event_log
from fastcf.data.event_log import Log
from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.kernels.sparse.csr import CSR

# A model is fitted again once updates have added this share to the ratings that it last learned from in full.
_DRIFT_SHARE = 0.1


class UpdateHistory(NamedTuple):
    """What a model remembers of its updates."""

    batches: tuple[str, ...] = ()  # the digest of each, so that none is applied twice
    events_since_fit: int = 0

    def has_drifted(self, ratings: Ratings) -> bool:
        return self.events_since_fit > _DRIFT_SHARE * (len(ratings.events()) - self.events_since_fit)


class Change(NamedTuple):
    """How ratings differ from those before an update.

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

    def touched_users(self) -> np.ndarray:
        return np.flatnonzero(self.pairs.row_counts)

    def stale_items(self, growth: float) -> np.ndarray:
        """The items whose count of ratings has passed the next power of `growth`.

        One more rating says much about a rare item and little about a popular one, whose turn comes as they add up.
        """
        counts = np.zeros(self.pairs.shape[1])
        counts[self.items] = self.before.matrix.column_counts
        was, now = (np.log1p(each) // np.log(growth) for each in (counts, counts + self.pairs.column_counts))
        return np.flatnonzero(now > was)


def extended(old: Ratings, new: Log, schema: Schema) -> tuple[Ratings, Change]:
    """The ratings that reading all the rows at once would give, under the rules and the scale of the old."""
    log, added = event_log.appended(old.events(), new)
    ratings = Ratings.from_log(log, replace(old.summary, skipped={}), old.schema.completed_by(schema))
    if old.min_rating is not None:  # an id whose ratings are all too low stays out, unless the model has it already
        users = log.users.select((ratings.matrix.row_counts > 0) | (old.users.find(log.users) >= 0))
        items = log.items.select((ratings.matrix.column_counts > 0) | (old.items.find(log.items) >= 0))
        ratings, added = ratings.over(users, items), Log(log.users, log.items, added).over(users, items).events
    return ratings, Change(old, ratings.users.find(old.users), ratings.items.find(old.items), added)


def without(ratings: Ratings, users: Ids, items: Ids) -> Ratings:
    """The ratings with no trace of these users and items."""

    def others(ids: Ids, gone: Ids) -> Ids:
        return ids.select(gone.find(ids) < 0)

    rest = ratings.over(others(ratings.users, users), others(ratings.items, items))
    if (log := ratings.log) is not None:
        rest.log = log.over(others(log.users, users), others(log.items, items))
    return rest
