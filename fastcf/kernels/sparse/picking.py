"""Copying some of a matrix's entries, on every core and without an array of their positions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.runtime import blocks

if TYPE_CHECKING:
    from fastcf.kernels.sparse.csr import Rows

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and data


@kernel
def _count_kept(indptr: np.ndarray, keep: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        flags, count = keep[indptr[row] : indptr[row + 1]], 0
        for i in range(len(flags)):
            count += flags[i]
        counts[row] = count


@kernel
def _copy_kept(matrix: Rows, first: int, keep: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    """Fill `indices` and `data` with the kept entries from row `first` on. Each is written, and stays if it is kept."""
    entry, at = np.int64(matrix.indptr[first]), 0
    while at < len(data):
        source, target = np.uint64(entry), np.uint64(at)
        indices[target], data[target] = matrix.indices[source], matrix.data[source]
        at += keep[source]
        entry += 1


@kernel
def _copy_rows(matrix: Rows, rows: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    at = np.uint64(0)
    for row in rows:
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            indices[at], data[at] = matrix.indices[entry], matrix.data[entry]
            at += np.uint64(1)


def kept_entries(matrix: Rows, keep: np.ndarray) -> Arrays:
    """The entries whose flag in `keep` is true."""
    counts = np.empty(len(matrix.indptr) - 1, np.int64)
    _count_kept(matrix.indptr, keep, counts)
    indptr, indices, data = _room_for(counts)

    def task(part: slice) -> None:
        span = slice(indptr[part.start], indptr[part.stop])
        _copy_kept(matrix, part.start, keep, indices[span], data[span])

    blocks.run_parts(task, costs.COPIED_ENTRY * np.diff(matrix.indptr), -1)
    return indptr, indices, data


def taken_rows(matrix: Rows, rows: np.ndarray, counts: np.ndarray) -> Arrays:
    """These rows, which have `counts` entries."""
    indptr, indices, data = _room_for(counts)

    def task(part: slice) -> None:
        _copy_rows(matrix, rows[part], indices[indptr[part.start] :], data[indptr[part.start] :])

    blocks.run_parts(task, costs.COPIED_ENTRY * counts, -1)
    return indptr, indices, data


def _room_for(counts: np.ndarray) -> Arrays:
    indptr = offsets_of(counts)
    return indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
