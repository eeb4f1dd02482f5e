"""The event log, in which a (user, item) pair may repeat, and how it is merged into one value for each pair."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcf.data.ids import Ids
from fastcf.data.summary import describe_skipped
from fastcf.errors import InputError
from fastcf.kernels.sparse.building import entries_at
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import looked_up, offsets_of, sort_entries
from fastcf.kernels.sparse.sums import not_cancelled

DUPLICATES = ("last", "first", "sum", "mean", "max", "min", "error")
RETURNED = "pair whose purchases were all returned"
EVENT_COLUMNS = ("times", "quantities", "arrivals", "undated")  # a log's optional arrays, with one value per event
# The quantity of an event that has none. It is larger than any return, so the user is taken to still own the item.
_UNKNOWN_QUANTITY = 1e9
_REDUCERS = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class Merged(NamedTuple):
    """The result of `Log.merged`: one value and time for each (user, item) pair, and what was left out."""

    matrix: CSR
    times: np.ndarray | None
    arrivals: np.ndarray | None
    repeats: int  # how many events repeated an earlier pair
    skipped: dict[str, int]  # how many pairs were left out, for each reason
    returned: CSR | None  # the pairs that were left out because they were returned


@dataclass(frozen=True)
class Log:
    """The rows of a data set before repeated (user, item) pairs are merged, and the rules for merging them.

    `events` is a users x items matrix, sorted by user, then item, then row in the source. Unlike any other CSR, it may
    repeat an entry. Each of the `EVENT_COLUMNS` has one value for each of those entries.
    """

    users: Ids
    items: Ids
    events: CSR
    times: np.ndarray | None = None
    quantities: np.ndarray | None = None
    has_values: bool = True  # if not, every event's value is 1
    duplicates: str = "last"
    min_rating: float | None = None
    has_clock: bool = True  # if not, the times only put each user's own events in order
    arrivals: np.ndarray | None = None  # each event's row in the source, which orders events with equal times
    undated: np.ndarray | None = None  # whether each event's time was blank. It then has the earliest time.

    def __post_init__(self) -> None:
        if self.min_rating is not None and not self.has_values and self.duplicates != "sum":
            raise InputError("`min_rating` needs ratings; name their column with `rating_col`")

    def __len__(self) -> int:
        return self.events.nnz

    @property
    def repeats(self) -> int:
        """Return how many events repeat an earlier (user, item) pair."""
        return len(self) - int(np.count_nonzero(self._first_of_pair()))

    def select(self, keep: np.ndarray) -> Log:
        """Return the log of the events where the boolean array `keep` is true."""
        return self.at(np.flatnonzero(keep))

    def at(self, positions: np.ndarray) -> Log:
        """Return the log of the events at these positions, which must be in increasing order."""
        return self._with_events(entries_at(self.events, positions), positions)

    def over(self, users: Ids, items: Ids) -> Log:
        """Return the log with `users` as its rows and `items` as its columns. Events with other ids are dropped."""
        if users == self.users and items == self.items:
            return replace(self, users=users, items=items)
        rows, columns = users.find(self.users), items.find(self.items)
        sorts_alike = users.is_text == self.users.is_text and items.is_text == self.items.is_text
        keeps_every_id = (rows >= 0).all() and (columns >= 0).all()
        if not (sorts_alike and keeps_every_id):
            return self._reindexed(users, items, rows, columns)
        # Every event stays and keeps its order, so nothing needs to be sorted.
        counts = np.zeros(len(users), np.int64)
        counts[rows] = self.events.row_counts
        indices = (
            self.events.indices if items == self.items else looked_up(columns.astype(np.int32), self.events.indices)
        )
        events = CSR.trusted(offsets_of(counts), indices, self.events.data, (len(users), len(items)))
        return replace(self, users=users, items=items, events=events)

    def renamed(self, user_ids: pa.Array, item_ids: pa.Array) -> Log:
        """Return the log with each user id and item id replaced by a new one. Two ids may get the same new id."""
        if user_ids.equals(self.users.values) and item_ids.equals(self.items.values):
            return self
        users, items = self.users.renamed(user_ids), self.items.renamed(item_ids)
        log = self._reindexed(users, items, users.find(user_ids), items.find(item_ids))
        if log.arrivals is None:
            return log
        pairs = log.events.entry_rows().astype(np.int64) * len(items) + log.events.indices
        order = np.lexsort((log.arrivals, pairs))  # events that now share a pair keep the order of their rows
        return log._with_events(log.events.with_data(log.events.data[order]), order)

    def _reindexed(self, users: Ids, items: Ids, new_rows: np.ndarray, new_columns: np.ndarray) -> Log:
        """Return the log with user u moved to `new_rows[u]` and item i to `new_columns[i]`. -1 drops the events."""
        rows, columns = self.events.spread(new_rows.astype(np.int32)), new_columns.astype(np.int32)[self.events.indices]
        kept = np.flatnonzero((rows >= 0) & (columns >= 0))
        shape = len(users), len(items)
        indptr, order = sort_entries(rows[kept], columns[kept], shape)
        kept = kept[order]
        events = CSR.trusted(indptr, columns[kept], self.events.data[kept], shape)
        return replace(self._with_events(events, kept), users=users, items=items)

    def _with_events(self, events: CSR, which: np.ndarray) -> Log:
        """Return a log of `events`, whose entries are this log's events at the positions `which`."""
        columns: dict[str, Any] = {name: taken(getattr(self, name), which) for name in EVENT_COLUMNS}
        return replace(self, events=events, **columns)

    def merged(self, unrated: float | None = None) -> Merged:
        """Merge the events into one value and one time for each (user, item) pair, by the rule `duplicates`.

        Pairs that were fully returned, or are below `min_rating`, are left out. An event with the value `unrated` never
        replaces a real rating.
        """
        is_first = self._first_of_pair()
        repeats = len(self) - int(np.count_nonzero(is_first))
        matrix, times, arrivals = self.events, self.times, self.arrivals
        if repeats and self.duplicates == "error":
            raise self._repeat_error(int(is_first.argmin()))
        left_out, returned = {}, None
        if len(self) and (repeats or self.quantities is not None):
            starts = np.flatnonzero(is_first)
            is_live = self._not_cancelled(is_first)
            values, chosen = self._merge_pairs(starts, is_live, unrated)
            times, arrivals = taken(times, chosen), taken(arrivals, chosen)
            matrix = self.events.select(is_first).with_data(values)
            if not is_live.all():
                left_out[RETURNED] = ~np.logical_or.reduceat(is_live, starts)
                returned = matrix.select(left_out[RETURNED])
        if self.min_rating is not None:
            too_low = matrix.data < self.min_rating
            left_out[f"rating below {self.min_rating:g}"] = too_low & ~left_out.get(RETURNED, np.False_)
        skipped = {kind: int(np.count_nonzero(pairs)) for kind, pairs in left_out.items() if pairs.any()}
        if skipped:
            keep = ~np.logical_or.reduce(list(left_out.values()))
            matrix, times, arrivals = matrix.select(keep), taken(times, keep), taken(arrivals, keep)
        return Merged(matrix, times, arrivals, repeats, skipped, returned)

    def _not_cancelled(self, is_first: np.ndarray) -> np.ndarray:
        """Return a mask of the events that still count after returned purchases (negative quantities) are applied.

        Once a user has sent back all that they bought of an item, their events for it up to then no longer count.
        """
        marks = np.ones(len(self), bool)
        if self.quantities is None or self.quantities.min() > 0:
            return marks
        pair_of = np.cumsum(is_first) - 1
        has_return = np.logical_or.reduceat(self.quantities <= 0, np.flatnonzero(is_first))
        events = np.flatnonzero(has_return[pair_of])
        starts_pair = is_first[events]
        # Where times are equal, or there are none, nothing says which came first. Purchases then go before returns.
        times = np.zeros(len(events)) if self.times is None else self.times[events]
        events = events[np.lexsort((self.quantities[events] <= 0, times, pair_of[events]))]
        marks[events] = not_cancelled(self.quantities[events], starts_pair)
        return marks

    def _first_of_pair(self) -> np.ndarray:
        """Return a mask that is true at the first event of each (user, item) pair."""
        items = self.events.indices
        is_first = np.ones(len(items) + 1, bool)
        is_first[1:-1] = items[1:] != items[:-1]
        is_first[self.events.indptr] = True
        return is_first[:-1]

    def _repeat_error(self, event: int) -> InputError:
        user = self.users.values[int(np.searchsorted(self.events.indptr, event)) - 1]
        item = self.items.values[int(self.events.indices[event])]
        return InputError(f"user {user} has item {item} more than once; choose a rule with `duplicates`")

    def _merge_pairs(
        self, starts: np.ndarray, is_live: np.ndarray, unrated: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Merge the events of each (user, item) pair into one value, by the rule `duplicates`, such as "last" or "sum".

        Return (the values, the position of the event that gives each pair its time). `starts` holds the position of
        each pair's first event. `is_live` is false for events that were cancelled by returning the goods.
        """
        values, times, rule = self.events.data, self.times, self.duplicates
        sizes = np.diff(starts, append=len(self))

        def prefer(marks: np.ndarray, preferred: np.ndarray) -> np.ndarray:
            """Narrow the mask `marks` to the `preferred` events, except in (user, item) pairs that would keep none."""
            both = marks & preferred
            return np.where(np.repeat(np.logical_or.reduceat(both, starts), sizes), both, marks)

        eligible = everything = np.ones(len(self), bool)
        if self.quantities is not None:  # a return is not a purchase, so it gives its pair neither a value nor a time
            eligible = prefer(eligible, self.quantities > 0)
        if unrated is not None:
            eligible = prefer(eligible, values != unrated)
        chosen = _chosen_events(eligible, times, starts, sizes, latest=rule != "first")
        if rule not in _REDUCERS:
            return values[chosen], chosen
        if rule == "sum" and self.has_values:  # a partial refund does belong in a sum of quantities or prices
            eligible = prefer(everything, is_live)
        counts = np.add.reduceat(eligible, starts, dtype=np.int64)
        with np.errstate(over="ignore", invalid="ignore"):
            values = _REDUCERS[rule].reduceat(values[eligible], np.cumsum(counts) - counts)
        if not np.isfinite(values).all():
            raise InputError("the sum of a pair's repeated ratings is too large for a float")
        return values / counts if rule == "mean" else values, chosen


def taken(values: np.ndarray | None, which: np.ndarray) -> np.ndarray | None:
    """Return `values[which]`, or None if `values` is None."""
    return None if values is None else values[which]


def _chosen_events(
    eligible: np.ndarray, times: np.ndarray | None, starts: np.ndarray, sizes: np.ndarray, latest: bool
) -> np.ndarray:
    """Choose the latest (or earliest) eligible event of each (user, item) pair, and return their positions.

    Pair p has `sizes[p]` events, from the position `starts[p]`. Row order decides between equal times.
    """
    extreme = np.maximum if latest else np.minimum
    if times is not None:
        never = times.min() if latest else times.max()
        best = extreme.reduceat(np.where(eligible, times, never), starts)
        eligible = eligible & (times == np.repeat(best, sizes))
    no_event = -1 if latest else len(eligible)
    return extreme.reduceat(np.where(eligible, np.arange(len(eligible)), no_event), starts)


def nothing_left(skipped: dict[str, int]) -> InputError:
    """Return the error to raise when merging has left out every pair. Its advice depends on the cause."""
    returns = 'if these are not returns, give `quantity_col="none"`; for an update, give `update` the file itself'
    fix = returns if list(skipped) == [RETURNED] else "lower `min_rating`"
    return InputError(f"no ratings are left; {fix}. {describe_skipped(skipped)}")


def appended(old: Log, new: Log) -> tuple[Log, CSR]:
    """Add new events to a log, keeping the old log's merging rules.

    Return the combined log, and a matrix of only the new events, which has the combined log's rows and columns.
    """
    users, items = Ids.union(new.users, old.users), Ids.union(new.items, old.items)
    old, new = _with_same_times(*_with_same_quantities(old.over(users, items), new.over(users, items)))
    added = new.events if old.has_values else new.events.binary()
    places = old.events.places(added.entry_rows(), added.indices + 1)  # each goes after its pair's other events

    def joined(own: np.ndarray, more: np.ndarray) -> np.ndarray:
        return np.insert(own.astype(np.result_type(own, more), copy=False), places, more)

    indices, values = joined(old.events.indices, added.indices), joined(old.events.data, added.data)
    events = CSR.trusted(old.events.indptr + added.indptr, indices, values, added.shape)
    columns = {
        name: joined(own, getattr(new, name)) for name in EVENT_COLUMNS if (own := getattr(old, name)) is not None
    }
    if "times" in columns and "undated" in columns:  # a blank time counts as the earliest, which may have moved
        columns["times"][columns["undated"]] = columns["times"][~columns["undated"]].min()
    return replace(old, events=events, **columns), added  # type: ignore[arg-type]


def _with_same_quantities(old: Log, new: Log) -> tuple[Log, Log]:
    """Give both logs quantities if only one has them, so that they can be joined.

    The other log gets `_UNKNOWN_QUANTITY` for each event, which is too large for a returned purchase to cancel.
    """
    if old.quantities is None and new.quantities is not None:
        return replace(old, quantities=np.full(len(old), _UNKNOWN_QUANTITY)), new
    if new.quantities is None and old.quantities is not None:
        return old, replace(new, quantities=np.full(len(new), _UNKNOWN_QUANTITY))
    return old, new


def _with_same_times(old: Log, new: Log) -> tuple[Log, Log]:
    """Return the two logs with times that can be compared, so that they can be joined.

    Where times are equal, the new events come after the old ones. If the old log has no usable times, both logs are
    returned without a change to their times.
    """
    if old.times is None and old.undated is not None and new.times is not None:  # every old time was blank
        old = replace(old, times=np.zeros(len(old), new.times.dtype))
    if old.undated is not None or (new.undated is not None and old.times is not None):
        old, new = (
            log if log.undated is not None else replace(log, undated=np.zeros(len(log), bool)) for log in (old, new)
        )
    if old.times is None:
        return old, new

    lacks_the_old_clock = old.has_clock and not new.has_clock
    if new.times is None or lacks_the_old_clock:  # all that is known is that the new events came last
        times = np.full(len(new), old.times.max())
    elif not old.has_clock:  # only the order counts
        times = old.times.max() + 1 + np.unique(new.times, return_inverse=True)[1]
    else:
        times = new.times
    first, second = (
        np.arange(len(log), dtype=np.uint32) if log.arrivals is None else log.arrivals for log in (old, new)
    )
    return replace(old, arrivals=first), replace(new, times=times, arrivals=second + first.max() + 1)
