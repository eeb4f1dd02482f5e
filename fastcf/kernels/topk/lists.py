"""The types that all kernels for top-n lists share: what is asked for, and the part that one thread works on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

LABEL = "Recommending"  # shown beside the progress bar

# (items, scores), each of shape (rows, n). The best item comes first. Short lists are padded with item -1 and score 0.
Lists = tuple[np.ndarray, np.ndarray]


class Request(NamedTuple):
    """A request for top-n lists: which rows need one, and which items may be in them."""

    rows: np.ndarray  # the rows (usually users) that need a list; uint32 and read-only
    n: int  # the length of each list
    barred: CSR  # the items that each row must not get; the matrix may be empty
    allowed: np.ndarray  # for each item, 1 if it may be listed and NaN if not
    n_jobs: int = -1
    label: str = LABEL


class ListTask(NamedTuple):
    """The part of a `Request` that one kernel call handles, and the arrays that the call fills."""

    rows: np.ndarray
    barred: Rows
    allowed: np.ndarray
    items: np.ndarray  # output, of shape (len(rows), n)
    scores: np.ndarray  # output, of the same shape


def fill_lists(fill: Callable[[ListTask], None], request: Request, estimate_costs: Callable[[], np.ndarray]) -> Lists:
    """Return the lists of `request`, made by calling `fill` on parts of it from several threads.

    `estimate_costs` returns the nanoseconds that each requested row is expected to take.
    """
    rows, n, barred, allowed, n_jobs, label = request
    items, scores = short.empty_lists(len(rows), n)
    if len(rows) == 1:  # planning would take longer than the work
        fill(ListTask(rows, barred.arrays, allowed, items, scores))
        return items, scores

    def fill_part(part: slice) -> None:
        fill(ListTask(rows[part], barred.arrays, allowed, items[part], scores[part]))

    blocks.run_parts(fill_part, estimate_costs(), n_jobs, label)
    return items, scores
