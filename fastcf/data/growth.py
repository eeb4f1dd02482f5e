"""Adding events to a log, in time that follows the new events and one copy of the old."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcf.data import clock
from fastcf.data.ids import Ids
from fastcf.data.log import Log
from fastcf.errors import InputError
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of, runs

_COLUMNS = ("times", "quantities", "arrivals")
_UNKNOWN_QUANTITY = 1e9  # more than any return, so that what may still be owned stays seen


def conformed(old: Log, new: Log) -> tuple[Log, Log]:
    """Both logs with the same columns, units and rules, and with the new events arriving after the old."""
    if old.has_values and not new.has_values and old.duplicates != "sum":
        raise InputError("the model has ratings and the new rows have none; name their column with `rating_col`")
    events = new.events if old.has_values else new.events.binary()
    new = replace(new, events=events, has_values=old.has_values, duplicates=old.duplicates, min_rating=old.min_rating)
    if (old.quantities is None) != (new.quantities is None):
        old, new = (
            log if log.quantities is not None else replace(log, quantities=np.full(len(log), _UNKNOWN_QUANTITY))
            for log in (old, new)
        )
    if old.times is None:
        return old, replace(new, times=None, arrivals=None)
    if new.times is None or old.has_clock > new.has_clock:  # all that is known is that they came last
        earlier, later = old.times, np.full(len(new), old.times.max())
    else:
        earlier, later = _on_one_clock(old.times, new.times, old.has_clock)
    first, second = (
        np.arange(len(log), dtype=np.uint32) if log.arrivals is None else log.arrivals for log in (old, new)
    )
    return (
        replace(old, times=earlier, arrivals=first),
        replace(new, times=later, arrivals=second + first.max() + 1, has_clock=old.has_clock),
    )


def _on_one_clock(old: np.ndarray, new: np.ndarray, has_clock: bool) -> tuple[np.ndarray, np.ndarray]:
    if not has_clock:  # only the order counts
        return old, old.max() + 1 + np.unique(new, return_inverse=True)[1]
    latest = [times.max(keepdims=True) + 0.0 for times in (old, new)]
    together = clock.in_seconds(np.concatenate(latest))
    if not np.array_equal(together, np.concatenate([clock.in_seconds(each) for each in latest])):
        return clock.in_seconds(old), clock.in_seconds(new)
    kind = np.result_type(old, new)
    return old.astype(kind, copy=False), new.astype(kind, copy=False)


def widened(log: Log, users: Ids, items: Ids) -> Log:
    """As `log.over`, for vocabularies that have all of its ids. Nothing is sorted unless their order changed."""
    if (users.is_text, items.is_text) != (log.users.is_text, log.items.is_text):
        return log.over(users, items)
    counts, indices = np.zeros(len(users), np.int64), log.events.indices
    counts[users.find(log.users)] = log.events.row_counts
    if len(items) > len(log.items):
        indices = items.find(log.items).astype(np.int32).take(indices)
    events = CSR.trusted(offsets_of(counts), indices, log.events.data, (len(users), len(items)))
    return replace(log, users=users, items=items, events=events)


def of_pairs(log: Log, pairs: CSR) -> np.ndarray:
    """The positions of the log's events whose pair is an entry of `pairs`."""
    rows = pairs.entry_rows()
    starts, stops = (log.events.places(rows, pairs.indices + after) for after in (0, 1))
    starts, stops = np.unique(starts[starts < stops]), np.unique(stops[starts < stops])
    return runs(starts, stops - starts)[1]


def spliced(log: Log, new: Log, removed: np.ndarray | None = None) -> Log:
    """A log less the events at the rising positions `removed`, and with each new event after its pair's others."""
    removed = np.empty(0, np.int64) if removed is None else removed
    old = log.events
    places = old.places(new.events.entry_rows(), new.events.indices + 1)
    places += np.arange(len(places)) - np.searchsorted(removed, places)
    indptr = old.indptr - np.searchsorted(removed, old.indptr) + new.events.indptr

    is_old = np.ones(indptr[-1], bool)
    is_old[places] = False
    stays = np.ones(len(log), bool)
    stays[removed] = False

    def column(own: np.ndarray, added: np.ndarray) -> np.ndarray:
        both = np.empty(len(is_old), own.dtype)
        both[is_old], both[places] = own[stays] if len(removed) else own, added
        return both

    events = CSR.trusted(indptr, column(old.indices, new.events.indices), column(old.data, new.events.data), old.shape)
    columns = {name: column(own, getattr(new, name)) for name in _COLUMNS if (own := getattr(log, name)) is not None}
    return replace(log, events=events, **columns)  # type: ignore[arg-type]
