"""Putting each row's entries in order of time."""

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.sparse.csr import frozen
from fastcf.runtime import blocks


def order_in_rows(indptr: np.ndarray, times: np.ndarray, ties: np.ndarray, n_jobs: int = -1) -> np.ndarray:
    """The entries' positions, with each row's sorted by their times, and then by `ties`."""
    indptr, ties = frozen(indptr, np.int64), frozen(ties, np.uint32)
    times = frozen(times, np.int64 if times.dtype.kind in "iu" else np.float64)
    order, lengths = np.empty(len(times), np.int64), np.diff(indptr)
    scratch = blocks.per_thread(lambda: np.empty((2, lengths.max(initial=0)), np.uint32))

    def task(part: slice) -> None:
        _order_rows(indptr[part.start : part.stop + 1], times, ties, scratch(), order)

    blocks.run_parts(task, costs.ORDERED_ENTRY * (lengths + 1), n_jobs)
    return order


@inlined
def _merge_runs(times: np.ndarray, ties: np.ndarray, source: np.ndarray, target: np.ndarray, run: int) -> None:
    size = len(times)
    for first in range(0, size, 2 * run):
        middle, stop = min(first + run, size), min(first + 2 * run, size)
        left, right, out = first, middle, first
        while left < middle and right < stop:
            a, b = source[np.uint32(left)], source[np.uint32(right)]
            takes_right = (times[b] < times[a]) | ((times[b] == times[a]) & (ties[b] < ties[a]))
            target[np.uint32(out)] = b if takes_right else a
            left, right, out = left + (not takes_right), right + takes_right, out + 1
        rest = left if left < middle else right
        for i in range(stop - out):
            target[np.uint32(out + i)] = source[np.uint32(rest + i)]


@kernel
def _order_rows(
    indptr: np.ndarray, times: np.ndarray, ties: np.ndarray, scratch: np.ndarray, order: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        ordered, spare, run = scratch[0], scratch[1], 1
        for i in range(stop - start):
            ordered[i] = i
        while run < stop - start:
            _merge_runs(times[start:stop], ties[start:stop], ordered, spare, run)
            ordered, spare, run = spare, ordered, 2 * run
        for i in range(stop - start):
            order[start + i] = start + ordered[i]
