"""Each user's best items, where scores are a sparse product or the same for all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import kernel
from fastcf.kernels.similarity.formulas import PRODUCTS, Formula
from fastcf.kernels.similarity.scatter import Operands, Output, Scratch, new_scratch, row_costs, scatter_rows
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_LABEL = "Recommending"
_SUM = Formula()

Lists = tuple[np.ndarray, np.ndarray]  # items and scores, best first, padded with item -1 and score 0


class Request(NamedTuple):
    """Whose lists are wanted, and which items may be in them."""

    rows: np.ndarray  # uint32, read-only
    n: int
    barred: CSR  # items that each row must not get; it may be empty
    allowed: np.ndarray  # per item: 1 if it may be listed, else NaN
    n_jobs: int = -1


def fill_lists(
    fill: Callable[..., None], scored: object, request: Request, estimate: Callable[[], np.ndarray]
) -> Lists:
    """Share the requested rows out to `fill(scored, request, rows, items, scores)`."""
    rows = request.rows
    items, scores = short.empty_lists(len(rows), request.n)
    if len(rows) == 1:  # planning would take longer than the work
        fill(scored, request, rows, items, scores)
        return items, scores

    def task(part: slice) -> None:
        fill(scored, request, rows[part], items[part], scores[part])

    blocks.run_parts(task, estimate(), request.n_jobs, _LABEL)
    return items, scores


@kernel
def _best_sums(
    queries: Rows,
    rows: np.ndarray,
    columns: Rows,
    barred: Rows,
    allowed: np.ndarray,
    scratch: Scratch,
    shortlist: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    # Named tuples are free in here. Each one passed from Python is typed on every call, which one user's list feels.
    # A sum is divided by its item's term, so a NaN in `allowed` drops the item.
    operands = Operands(
        queries=queries, query_terms=allowed[:0], columns=columns, candidate_terms=allowed, barred=barred
    )
    output = Output(shortlist=shortlist, tags=items, scores=scores, dense=scores[:0])
    scatter_rows(_SUM, operands, rows, scratch, output)


class SparseTop:
    """Scores that are a sparse product: a user's row of `queries`, times `columns`.

    It is the similarity engine's scattered strategy with the plain sum as its formula.
    """

    def __init__(self, columns: CSR):
        self.columns = columns
        self._scratch = blocks.per_thread(lambda: new_scratch(columns.shape[1], PRODUCTS))

    def top(self, queries: CSR, request: Request) -> Lists:
        """The lists of the requested rows of `queries`."""
        lengths, size = self.columns.row_counts, len(request.allowed)
        return fill_lists(
            self._fill, queries, request, lambda: row_costs(queries, request.rows, lengths, size, PRODUCTS)
        )

    def _fill(self, queries: CSR, request: Request, rows: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
        columns, barred = self.columns.arrays, request.barred.arrays
        shortlist = short.new_shortlist(request.n)
        _best_sums(queries.arrays, rows, columns, barred, request.allowed, self._scratch(), shortlist, items, scores)


@kernel
def _first_unbarred(
    order: np.ndarray, rows: np.ndarray, barred: Rows, allowed: np.ndarray, marks: np.ndarray, items: np.ndarray
) -> None:
    """List the first items in `order` that each row may get. Each row has its own mark, so none needs clearing."""
    for place, row in enumerate(rows):
        for item in barred.indices[span_of(barred, row)]:
            marks[item] = place + 1
        count = 0
        for item in order:
            if count == items.shape[1]:
                break
            items[place, count] = item
            count += marks[item] != place + 1 and allowed[item] == 1
        for rest in range(count, items.shape[1]):
            items[place, rest] = -1


class SharedTop:
    """Scores that put the items in the same order for every user."""

    def __init__(self, item_scores: np.ndarray):
        self._scores = np.append(item_scores, 0).astype(np.float32)  # index -1 is the padding
        self._order = np.argsort(-self._scores[:-1], kind="stable").astype(np.uint32)

    def top(self, request: Request) -> Lists:
        """The lists of the requested rows, which differ only by what is barred."""
        rows, n, barred, allowed, n_jobs = request
        items = np.empty((len(rows), n), np.int32)
        order = self._order if len(rows) == 1 else self._order[allowed[self._order] == 1]  # one row stops early

        def task(part: slice) -> None:
            _first_unbarred(order, rows[part], barred.arrays, allowed, np.zeros(len(allowed), np.int32), items[part])

        blocks.run_parts(task, np.full(len(rows), costs.SHARED_LIST + costs.SHARED_LIST_ITEM * n), n_jobs, _LABEL)
        return items, self._scores[items]
