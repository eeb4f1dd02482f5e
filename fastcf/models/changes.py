"""What new rows do to the ratings that a model was fitted to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcf.data import growth
from fastcf.data.ids import Ids
from fastcf.data.log import Log
from fastcf.kernels.sparse.csr import CSR, union
from fastcf.ratings import Ratings

_LARGE_SHARE = 0.2  # of the ratings; after a larger change, little that was learned still holds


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

    @property
    def is_large(self) -> bool:
        return self.pairs.nnz > _LARGE_SHARE * len(self.before)

    def touched_users(self) -> np.ndarray:
        return np.flatnonzero(self.pairs.row_counts)

    def stale_items(self, growth: float) -> np.ndarray:
        """The items whose count passes a step of a ladder, on which each is `growth` times the last.

        One more rating says much about a rare item and little about a popular one, whose turn comes as they add up.
        """
        counts = np.zeros(self.pairs.shape[1])
        counts[self.items] = self.before.matrix.column_counts
        was, now = (np.log1p(each) // np.log(growth) for each in (counts, counts + self.pairs.column_counts))
        return np.flatnonzero(now > was)


def extended(old: Ratings, new: Ratings) -> tuple[Ratings, Change]:
    """The ratings that reading all the rows at once would give, under the rules and the threshold of the old."""
    log, added = growth.conformed(old.events(), new.events())
    users, items = Ids.union(added.users, log.users), Ids.union(added.items, log.items)
    log, added = growth.widened(log, users, items), added.over(users, items)

    # Only the pairs with new events are merged again.
    earlier = growth.of_pairs(log, added.events)
    touched = growth.spliced(log.at(earlier), added)
    matrix, times, arrivals, repeats, _, returned = touched.merged(old.scale.unrated)
    merged = replace(touched, events=matrix, times=times, arrivals=arrivals, quantities=None)
    pairs = log if old.log is None else growth.widened(_pairs_of(old, new), users, items)
    pairs = growth.spliced(replace(pairs, quantities=None), merged, growth.of_pairs(pairs, added.events))

    needs_log = old.log is not None or repeats or log.quantities is not None
    ratings = replace(
        old,
        users=users,
        items=items,
        matrix=pairs.events,
        times=pairs.times,
        arrivals=pairs.arrivals,
        log=growth.spliced(log, added) if needs_log else None,
        returned=_returned(old, added, returned),
    )
    return ratings, Change(old, users.find(old.users), items.find(old.items), added.events)


def _returned(old: Ratings, added: Log, newly: CSR | None) -> CSR | None:
    """The pairs that stand returned: the old ones that have no new event, and those of `newly`."""
    if old.returned is None:
        return newly
    before = Log(old.users, old.items, old.returned).over(added.users, added.items).events
    untouched = before.select(added.events.find(before.entry_rows(), before.indices) < 0)
    return untouched if newly is None else union(untouched, newly)


def _pairs_of(old: Ratings, new: Ratings) -> Log:
    """The merged pairs of `old` as a log, with the columns and the clock that it shares with `new`."""
    return growth.conformed(replace(old, log=None).events(), replace(new.events(), quantities=None))[0]


def over_users(ratings: Ratings, users: Ids) -> Ratings:
    """The same ratings, in a vocabulary that has more users."""
    if users == ratings.users:
        return replace(ratings, users=users)  # with any labels that the other domain gave
    return Ratings.from_log(ratings.events().over(users, ratings.items), ratings.summary, ratings.scale)
