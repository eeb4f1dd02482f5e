"""Cutting each user's own candidates down: to those that may be listed, and then to the best."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.scoring.lists import Request
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short


@kernel
def _keep_listable(
    candidates: Rows,
    rows: np.ndarray,
    barred: Rows,
    allowed: np.ndarray,
    marks: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
) -> None:
    """Each row has its own mark for what it is barred, so none needs clearing."""
    count = 0
    for place, row in enumerate(rows):
        for item in barred.indices[span_of(barred, row)]:
            marks[item] = place + 1
        for item in candidates.indices[candidates.indptr[row] : candidates.indptr[row + 1]]:
            items[np.uint64(count)] = item
            count += (marks[item] != place + 1) & (allowed[item] == 1)
        starts[place + 1] = count


def listable(candidates: CSR, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Return (starts, items): the i-th requested row may get items[starts[i] : starts[i + 1]] of its candidates."""
    rows, allowed = request.rows, request.allowed
    starts, items = np.zeros(len(rows) + 1, np.int64), np.empty(candidates.row_counts[rows].sum(), np.int32)
    marks = np.zeros(len(allowed), np.int32)
    _keep_listable(candidates.arrays, rows, request.barred.arrays, allowed, marks, starts, items)
    return starts, items[: starts[-1]]


@kernel
def _append_best(
    starts: np.ndarray,
    merits: np.ndarray,
    shortlist: np.ndarray,
    best: np.ndarray,
    unused: np.ndarray,
    chosen: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for place in range(len(chosen)):
        room = chosen.shape[1] - lengths[place]
        if room == 0:
            continue
        short.start(shortlist, room, -np.inf)
        for i, merit in enumerate(merits[starts[place] : starts[place + 1]]):
            if not np.isnan(merit):
                short.push(shortlist, short.key_of(merit, i))
        short.drain(shortlist, best[:room], unused[:room])
        for i in best[:room]:
            if i >= 0:
                chosen[place, lengths[place]] = starts[place] + i
                lengths[place] += 1


def append_best(starts: np.ndarray, merits: np.ndarray, chosen: np.ndarray, lengths: np.ndarray) -> None:
    """Lengthen each row of `chosen` with the positions of its highest `merits`, the first of equal ones first.

    Row i has lengths[i] already, and chooses from starts[i] up to starts[i + 1]. NaN and -inf are never chosen.
    """
    n = chosen.shape[1]
    best, unused = short.empty_lists(1, n)
    _append_best(starts, merits.astype(np.float32), short.new_shortlist(n), best[0], unused[0], chosen, lengths)
