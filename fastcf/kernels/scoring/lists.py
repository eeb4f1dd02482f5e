"""The simplest ways to make top-n lists: from a sparse product, and from scores that are the same for all users."""

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, kernel
from fastcf.kernels.similarity.formulas import PRODUCTS, Formula
from fastcf.kernels.similarity.scatter import list_products, new_scratch, row_costs
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request, fill_lists
from fastcf.runtime import blocks

_SUM = Formula()  # the default formula is the plain sum of products
_NO_TERMS = frozen(np.empty(0), np.float64)


class SparseTop:
    """Makes top-n lists when the scores are the sparse product `queries @ columns`.

    The work is done by the similarity engine's scatter strategy, with the plain sum as the formula.
    """

    def __init__(self, columns: CSR):
        self.columns = columns
        self._scratch = blocks.per_thread(lambda: new_scratch(columns.shape[1], PRODUCTS))

    def top(self, queries: CSR, request: Request) -> Lists:
        """Return the best items of each requested row of `queries @ columns`."""

        def fill(task: ListTask) -> None:
            # Each sum is divided by the item's entry in `task.allowed`, so a NaN there drops the item.
            shortlist = short.new_shortlist(request.n)
            list_products(_SUM, queries.arrays, _NO_TERMS, self.columns.arrays, self._scratch(), shortlist, task)

        lengths, size = self.columns.row_counts, len(request.allowed)
        return fill_lists(fill, request, lambda: row_costs(queries, request.rows, lengths, size, PRODUCTS))


class SharedTop:
    """Makes top-n lists when all users have the same order of items, as with popularity."""

    def __init__(self, item_scores: np.ndarray):
        self._scores = np.append(item_scores, 0).astype(np.float32)  # the extra 0 is the score of padding (item -1)
        self._order = np.argsort(-self._scores[:-1], kind="stable").astype(np.uint32)

    def top(self, request: Request) -> Lists:
        """Return, for each requested row, the highest-scoring items that are allowed and not barred for that row."""
        rows, n, barred, allowed, n_jobs, label = request
        items = np.empty((len(rows), n), np.int32)
        # A single row reads only the start of the order, so filtering all of it first would not pay.
        order = self._order if len(rows) == 1 else self._order[allowed[self._order] == 1]

        def task(part: slice) -> None:
            _list_in_order(order, rows[part], barred.arrays, allowed, np.zeros(len(allowed), np.int32), items[part])

        blocks.run_parts(task, np.full(len(rows), costs.RESULT_OVERHEAD + costs.SCALAR_STEP * n), n_jobs, label)
        return items, self._scores[items]


@kernel
def _list_in_order(
    order: np.ndarray, rows: np.ndarray, barred: Rows, allowed: np.ndarray, marks: np.ndarray, items: np.ndarray
) -> None:
    """Fill each row of `items` with the first items of `order` that are allowed and not barred, padded with -1."""
    for place, row in enumerate(rows):
        mark = place + 1  # differs for each row, so `marks` never needs clearing
        for item in barred.indices[span_of(barred, row)]:
            marks[item] = mark
        count = 0
        for item in order:
            if count == items.shape[1]:
                break
            items[place, count] = item
            count += marks[item] != mark and allowed[item] == 1
        for rest in range(count, items.shape[1]):
            items[place, rest] = -1
