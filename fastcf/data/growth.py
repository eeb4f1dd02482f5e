"""Adding events to a log, so that it becomes what reading all the rows together would give."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.log import EVENT_COLUMNS, Log
from fastcf.kernels.sparse.csr import CSR

_UNKNOWN_QUANTITY = 1e9  # more than any return, so that what may still be owned stays seen


def appended(old: Log, new: Log) -> tuple[Log, CSR]:
    """The log of both, under the rules of the old one; and the new events, over its ids."""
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
    if old.quantities is None and new.quantities is not None:
        return replace(old, quantities=np.full(len(old), _UNKNOWN_QUANTITY)), new
    if new.quantities is None and old.quantities is not None:
        return old, replace(new, quantities=np.full(len(new), _UNKNOWN_QUANTITY))
    return old, new


def _with_same_times(old: Log, new: Log) -> tuple[Log, Log]:
    """Both logs with times on one clock, or both with none. The new events arrive after the old."""
    if old.times is None and old.undated is not None and new.times is not None:  # until now every time was blank
        old = replace(old, times=np.zeros(len(old), new.times.dtype))
    if old.undated is not None or (new.undated is not None and old.times is not None):
        old, new = (
            log if log.undated is not None else replace(log, undated=np.zeros(len(log), bool)) for log in (old, new)
        )
    if old.times is None:
        return old, new

    if new.times is None or old.has_clock > new.has_clock:  # all that is known is that they came last
        times = np.full(len(new), old.times.max())
    elif not old.has_clock:  # only the order counts
        times = old.times.max() + 1 + np.unique(new.times, return_inverse=True)[1]
    else:
        times = new.times
    first, second = (
        np.arange(len(log), dtype=np.uint32) if log.arrivals is None else log.arrivals for log in (old, new)
    )
    return replace(old, arrivals=first), replace(new, times=times, arrivals=second + first.max() + 1)
