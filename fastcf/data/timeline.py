"""Each user's likes in order of time, repeats included."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcf.data import clock
from fastcf.data.event_log import Log
from fastcf.kernels.jit import frozen
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks

_QUANTILES = 8192  # times that stand for the whole log
_EVENTS_PER_BLOCK = 1 << 16
# A whole log within this many seconds, at this many events a second or more, was stamped as it was loaded.
_IMPORT_SECONDS, _IMPORT_RATE = 3600, 20


def oldest_first(events: CSR, times: np.ndarray, arrivals: np.ndarray | None) -> np.ndarray:
    """Return the positions of the events, sorted by user and then by time. Equal times keep their order in the file."""
    ties = () if arrivals is None else (arrivals,)
    return np.lexsort((*ties, times, events.entry_rows()))


@dataclass(frozen=True, eq=False)
class Timeline:
    """User u's events are those from `indptr[u]` to `indptr[u + 1]`, oldest first. Equal times keep the rows' order."""

    indptr: np.ndarray
    items: np.ndarray
    times: np.ndarray
    entries: np.ndarray  # each event's place in the matrix of likes

    @classmethod
    def of(cls, log: Log, likes: CSR) -> "Timeline":
        """The events of a log with times, less returns and the pairs that are not among `likes`, which has its ids."""
        events = log.events
        if log.quantities is None and events.nnz == likes.nnz and np.array_equal(events.indices, likes.indices):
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
        """For each event, the share of everyone's events that are newer, to within 1 in `_QUANTILES`."""
        quantiles = np.sort(self.times)[:: -(len(self.times) // _QUANTILES + 1)][::-1]
        passed = np.empty(len(self.times), np.float32)

        def search(span: slice) -> None:
            passed[span] = np.searchsorted(quantiles, self.times[span], "right")

        blocks.run(search, blocks.every(len(self.times), _EVENTS_PER_BLOCK), -1)
        return 1 - passed / len(quantiles)

    @property
    def is_bulk_import(self) -> bool:
        """Whether the times say when the rows were loaded into a database, and not when they happened."""
        first, last = float(self.times.min()), clock.now_of(self.times)
        return clock.is_calendar_time(first) and last - first < min(_IMPORT_SECONDS, len(self.times) / _IMPORT_RATE)

    @property
    def ages(self) -> np.ndarray:
        """For each event, how many of its user's are newer."""
        return np.repeat(self.indptr[1:] - 1, np.diff(self.indptr)) - np.arange(len(self.items))
