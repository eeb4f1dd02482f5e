"""Each user's best predicted ratings, from rectangles of means that come in any order and from any thread."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.simd import padded
from fastcf.kernels.sparse.csr import Rows, span_of
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short


class Scales(NamedTuple):
    """A rating is user offset + item offset + user unit * item unit * mean. These are one side's."""

    offsets: np.ndarray
    units: np.ndarray


@kernel
def _start(shortlists: np.ndarray, n: int) -> None:
    for place in range(len(shortlists)):
        short.start(shortlists[place], n, -np.inf)


@kernel
def _offer(
    means: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray,
    items: np.ndarray,
    of_items: Scales,
    barred: Rows,
    line: np.ndarray,
    shortlists: np.ndarray,
) -> None:
    first, last = items[0], items[len(items) - 1]
    for place, row in enumerate(rows):
        unit = units[place]
        for i in range(len(items)):
            line[i] = of_items.offsets[i] + unit * of_items.units[i] * means[place, i]
        shut = barred.indices[span_of(barred, row)]
        for item in shut[first_from(shut, first) :]:
            if item > last:
                break
            line[item - first] = np.nan
        short.offer(shortlists[place], line, items, len(items), True)


@kernel
def _drain(shortlists: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    for place in range(len(shortlists)):
        short.drain(shortlists[place], items[place], scores[place])


class RatingLists:
    """The lists of a request, in the making. `of_users` is aligned with its rows."""

    def __init__(self, request: Request, of_users: Scales, of_items: Scales):
        self._request, self._of_users = request, of_users
        self._of_items = Scales(of_items.offsets * request.allowed, of_items.units)  # NaN is never listed
        self._items = np.arange(len(request.allowed), dtype=np.uint32)
        self._shortlists = np.empty((len(request.rows), short.shortlist_length(request.n)), np.int64)
        _start(self._shortlists, request.n)

    def offer(self, users: slice, items: slice, means: np.ndarray) -> None:
        """Take in the means of these of the request's rows, for these items."""
        units = self._of_users.units[users]
        of_items = Scales(self._of_items.offsets[items], self._of_items.units[items])
        rows, barred = self._request.rows[users], self._request.barred.arrays
        line = np.empty(padded(means.shape[1]), np.float32)
        _offer(means, rows, units, self._items[items], of_items, barred, line, self._shortlists[users])

    def finished(self) -> Lists:
        items, scores = short.empty_lists(len(self._shortlists), self._request.n)
        _drain(self._shortlists, items, scores)
        # A user's offset changes no order. Added any earlier, a large one would leave float32 too few digits.
        return items, np.where(items < 0, 0, self._of_users.offsets[:, None] + scores).astype(np.float32)
