"""`Timeline`: each user's liked items in order of time, for models that use sequence or recency."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcf.data import clock
from fastcf.data.event_log import Log
from fastcf.kernels.jit import frozen
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks

_QUANTILES = 8192  # how many evenly spaced times are used to estimate an event's rank in the whole log
_EVENTS_PER_BLOCK = 1 << 16
_SORTED_EVENTS = 1 << 12
# A log that is this short and this dense got its timestamps when it was loaded into a database.
_IMPORT_SECONDS = 3600
_IMPORT_EVENTS_PER_SECOND = 20


def oldest_first(events: CSR, times: np.ndarray, arrivals: np.ndarray | None) -> np.ndarray:
    """Return the positions of the events, sorted by user and then by time. Equal times keep their order in the file."""
    order, indptr = np.empty(events.nnz, np.int64), events.indptr
    keys = (times,) if arrivals is None else (arrivals, times)

    def sort_users(start: int, stop: int) -> None:
        span = slice(indptr[start], indptr[stop])
        users = np.arange(stop - start, dtype=np.min_scalar_type(stop - start))
        rows = np.repeat(users, np.diff(indptr[start : stop + 1]))
        order[span] = span.start + np.lexsort((*(key[span] for key in keys), rows))

    # A few users at a time fit in the cache, and can be sorted on any thread.
    blocks.run(sort_users, blocks.cut_every(indptr[1:], _SORTED_EVENTS) if events.nnz else [], -1)
    return order


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each user's likes, oldest first, with repeats. Events with equal times keep their order in the file.

    User u's events are at the positions from `indptr[u]` up to `indptr[u + 1]` in the other arrays.
    """

    indptr: np.ndarray
    items: np.ndarray
    times: np.ndarray
    entries: np.ndarray  # each event's place in the matrix of likes

    @classmethod
    def of(cls, log: Log, likes: CSR) -> Timeline:
        """Build the timeline from a log that has times. `likes` must have the same rows and columns as the log.

        Events that return a purchase, and (user, item) pairs that are not in `likes`, are left out.
        """
        events = log.events
        events_are_the_likes = log.quantities is None and np.array_equal(events.indices, likes.indices)
        if events_are_the_likes:
            entries = None
        else:
            entries = likes.find(events.entry_rows(), events.indices)
            keep = entries >= 0 if log.quantities is None else (entries >= 0) & (log.quantities > 0)
            log, entries = log.select(keep), entries[keep]
        assert log.times is not None
        order = oldest_first(log.events, log.times, log.arrivals)
        items = frozen(log.events.indices.take(order), np.int32)
        return cls(log.events.indptr, items, log.times.take(order), order if entries is None else entries.take(order))

    @cached_property
    def share_newer(self) -> np.ndarray:
        """Return, for each event, the approximate share of all users' events that are newer, from 0 to 1."""
        quantiles = np.sort(self.times)[:: -(len(self.times) // _QUANTILES + 1)][::-1]
        passed = np.empty(len(self.times), np.float32)

        def search(span: slice) -> None:
            passed[span] = np.searchsorted(quantiles, self.times[span], "right")

        blocks.run(search, blocks.every(len(self.times), _EVENTS_PER_BLOCK), -1)
        return 1 - passed / len(quantiles)

    @property
    def is_bulk_import(self) -> bool:
        """Return whether the times seem to say when the rows were loaded into a database, not when they happened."""
        first, last = float(self.times.min()), clock.now_of(self.times)
        longest_import = min(_IMPORT_SECONDS, len(self.times) / _IMPORT_EVENTS_PER_SECOND)
        return clock.is_calendar_time(first) and last - first < longest_import

    @property
    def ages(self) -> np.ndarray:
        """Return, for each event, how many events of the same user come after it. A user's latest event has 0."""
        return np.repeat(self.indptr[1:] - 1, np.diff(self.indptr)) - np.arange(len(self.items))
