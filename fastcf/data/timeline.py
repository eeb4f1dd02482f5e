"""Each user's likes in order of time, repeats included."""

from typing import NamedTuple

import numpy as np

from fastcf.data.log import Log
from fastcf.kernels.sparse.csr import CSR, frozen
from fastcf.kernels.sparse.ordering import order_in_rows


class Timeline(NamedTuple):
    """User u's events are those from `indptr[u]` to `indptr[u + 1]`, oldest first. Equal times keep the rows' order."""

    indptr: np.ndarray
    items: np.ndarray
    times: np.ndarray
    entries: np.ndarray  # each event's place in the matrix of likes

    @classmethod
    def of(cls, log: Log, likes: CSR, n_jobs: int = -1) -> "Timeline":
        """The events of a log with times, less returns and the pairs that are not among `likes`, which has its ids."""
        events = log.events
        if log.quantities is None and events.nnz == likes.nnz and np.array_equal(events.indices, likes.indices):
            entries = None
        else:
            entries = likes.find(events.entry_rows(), events.indices)
            keep = entries >= 0 if log.quantities is None else (entries >= 0) & (log.quantities > 0)
            log, entries = log.select(keep), entries[keep]
        assert log.times is not None
        ties = np.arange(len(log)) if log.arrivals is None else log.arrivals
        order = order_in_rows(log.events.indptr, log.times, ties, n_jobs)
        items = frozen(log.events.indices.take(order), np.int32)
        return cls(log.events.indptr, items, log.times.take(order), order if entries is None else entries.take(order))

    @property
    def ages(self) -> np.ndarray:
        """For each event, how many of its user's are newer."""
        return np.repeat(self.indptr[1:] - 1, np.diff(self.indptr)) - np.arange(len(self.items))
