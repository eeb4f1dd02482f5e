"""Rank candidates that the caller supplies for each user: drop those that may not be listed, then pick the best."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Request


def listable(candidates: CSR, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates of each requested row that are allowed and not barred, as (starts, items).

    The i-th requested row keeps items[starts[i] : starts[i + 1]].
    """
    rows, allowed = request.rows, request.allowed
    starts, items = np.zeros(len(rows) + 1, np.int64), np.empty(candidates.row_counts[rows].sum(), np.int32)
    marks = np.zeros(len(allowed), np.int32)
    _keep_listable(candidates.arrays, rows, request.barred.arrays, allowed, marks, starts, items)
    return starts, items[: starts[-1]]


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
    """Write each row's candidates that are allowed and not barred to `items`, and each row's end to `starts`."""
    count = 0
    for place, row in enumerate(rows):
        mark = place + 1  # differs for each row, so `marks` never needs clearing
        for item in barred.indices[span_of(barred, row)]:
            marks[item] = mark
        for item in candidates.indices[candidates.indptr[row] : candidates.indptr[row + 1]]:
            items[np.uint64(count)] = item
            count += (marks[item] != mark) & (allowed[item] == 1)
        starts[place + 1] = count


def append_best(starts: np.ndarray, scores: np.ndarray, chosen: np.ndarray, lengths: np.ndarray) -> None:
    """Fill the free places in each row of `chosen` with the positions of that row's highest `scores`.

    Row i chooses among scores[starts[i] : starts[i + 1]]. Its first lengths[i] places are already taken, and `lengths`
    is updated. Ties go to the earlier position. NaN and -inf are never chosen.
    """
    n = chosen.shape[1]
    best, unused = short.empty_lists(1, n)
    _append_best(starts, scores.astype(np.float32), short.new_shortlist(n), best[0], unused[0], chosen, lengths)


@kernel
def _append_best(
    starts: np.ndarray,
    scores: np.ndarray,
    shortlist: np.ndarray,
    best: np.ndarray,
    unused: np.ndarray,
    chosen: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Do the work of `append_best`. `shortlist`, `best` and `unused` are working memory."""
    for place in range(len(chosen)):
        room = chosen.shape[1] - lengths[place]
        if room == 0:
            continue
        short.start(shortlist, room, -np.inf)
        for i, merit in enumerate(scores[starts[place] : starts[place + 1]]):
            if not np.isnan(merit):
                short.push(shortlist, short.key_of(merit, i))
        short.drain(shortlist, best[:room], unused[:room])
        for i in best[:room]:
            if i >= 0:
                chosen[place, lengths[place]] = starts[place] + i
                lengths[place] += 1
