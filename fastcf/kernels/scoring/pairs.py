"""The scores of given (row, column) pairs, such as (user, item), when the scores are a matrix product.

The pairs of one row are scored together. If computing the whole row is cheaper, the scores are picked from that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.scoring import dense
from fastcf.kernels.simd import signed
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks

_LABEL = "Scoring"  # shown beside the progress bar


class PairTask(NamedTuple):
    """The pairs that one kernel call scores. The pairs of rows[i] lie from starts[i] up to starts[i + 1]."""

    rows: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    scores: np.ndarray  # output, aligned with `columns`


class Pairs:
    """(row, column) pairs grouped by row, with room for their scores.

    `rows` holds the distinct rows. rows[i] is paired with columns[starts[i] : starts[i + 1]].
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray):
        self._order = np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else slice(None)
        rows = rows[self._order]
        is_first = np.ones(len(rows) + 1, bool)
        is_first[1:-1] = rows[1:] != rows[:-1]
        self.starts = np.flatnonzero(is_first)
        self.rows = frozen(rows[self.starts[:-1]], np.uint32)
        self.columns = frozen(columns[self._order], np.uint32)
        self.scores = np.empty(len(rows))

    def task(self, part: slice) -> PairTask:
        """Return the pairs of `self.rows[part]`, in the form that kernels take."""
        return PairTask(self.rows[part], self.starts[part.start : part.stop + 1], self.columns, self.scores)

    def score_rows(self, fill: Callable[[PairTask], None], row_costs: np.ndarray, n_jobs: int) -> np.ndarray:
        """Call `fill` on parts of the pairs from several threads, and return the scores in the original order."""
        blocks.run_parts(lambda part: fill(self.task(part)), row_costs, n_jobs, _LABEL)
        return self._in_original_order()

    def score_blocks(
        self, fill: Callable[[PairTask, np.ndarray], None], items: int, cost_per_row: float, n_jobs: int
    ) -> np.ndarray:
        """Call `fill(task, block)` on parts of the pairs, and return the scores in the original order.

        The block has a row of zeros for each row of the task, with room for `items` scores. `fill` must reset it to 0.
        """

        def use(part: slice, block: np.ndarray) -> None:
            fill(self.task(part), block)

        dense.run_blocks(use, len(self.rows), items, cost_per_row, n_jobs, _LABEL)
        return self._in_original_order()

    def _in_original_order(self) -> np.ndarray:
        scores = np.empty(len(self.scores))
        scores[self._order] = self.scores
        return scores


def sparse_dots(left: CSR, rows: np.ndarray, right: CSR, columns: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return (left @ right)[rows[i], columns[i]] for each i. The entries within a matrix row need not be sorted."""
    pairs, transposed = Pairs(rows, columns), right.transpose(n_jobs)
    buffers = blocks.per_thread(lambda: (np.zeros(right.shape[0]), np.zeros(right.shape[1])))

    def fill(task: PairTask) -> None:
        _sparse_dots(left.arrays, right.arrays, transposed.arrays, *buffers(), task)

    terms = np.diff(pairs.starts) * (right.nnz / right.shape[1] + 1) + left.row_counts[pairs.rows]
    return pairs.score_rows(fill, costs.SCALAR_STEP * terms, n_jobs)


@kernel
def _sparse_dots(
    left: Rows, right: Rows, transposed: Rows, dense_row: np.ndarray, sums: np.ndarray, task: PairTask
) -> None:
    """Score the task's pairs from `left @ right`. Each row takes the method that reads fewer entries of `right`."""
    for place, row in enumerate(task.rows):
        entries = slice(left.indptr[row], left.indptr[row + 1])
        pairs = slice(task.starts[place], task.starts[place + 1])
        sources, weights, targets = left.indices[entries], left.data[entries], task.columns[pairs]
        if _count_entries(transposed, targets) < _count_entries(right, sources):
            _dot_each_target(sources, weights, transposed, targets, dense_row, task.scores[pairs])
        else:
            _pick_from_whole_row(sources, weights, right, targets, sums, task.scores[pairs])


@inlined
def _count_entries(matrix: Rows, rows: np.ndarray) -> int:
    """Return the total number of entries in these rows of `matrix`."""
    count = 0
    for row in rows:
        count += signed(matrix.indptr[row + 1] - matrix.indptr[row])
    return count


@helper
def _dot_each_target(
    sources: np.ndarray, weights: np.ndarray, matrix: Rows, targets: np.ndarray, dense_row: np.ndarray, out: np.ndarray
) -> None:
    """Set out[i] to the dot product of the sparse vector (sources, weights) with matrix[targets[i]].

    `dense_row` is working memory, which holds zeros before and after the call.
    """
    for i, source in enumerate(sources):
        dense_row[source] += weights[i]
    for place, target in enumerate(targets):
        total = 0.0
        for entry in range(matrix.indptr[target], matrix.indptr[target + 1]):
            total += dense_row[matrix.indices[entry]] * matrix.data[entry]
        out[place] = total
    for source in sources:
        dense_row[source] = 0


@helper
def _pick_from_whole_row(
    sources: np.ndarray, weights: np.ndarray, matrix: Rows, targets: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Multiply the sparse vector (sources, weights) by `matrix`, and copy the result's `targets` to `out`.

    `sums` is working memory and may hold anything, because the cells that are read are cleared first.
    """
    for target in targets:
        sums[target] = 0
    for i, source in enumerate(sources):
        dense.add_weighted_row(matrix, source, weights[i], sums)
    for place, target in enumerate(targets):
        out[place] = sums[target]


def dense_dots(histories: CSR, rows: np.ndarray, matrix: np.ndarray, columns: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return (histories @ matrix)[rows[i], columns[i]] for each i, where `matrix` is dense and float32."""
    pairs, size = Pairs(rows, columns), matrix.shape[1]
    lengths = histories.row_counts[pairs.rows] + 1
    costs_by_pair = costs.SCALAR_STEP * np.diff(pairs.starts) * lengths
    costs_by_whole_row = costs.DENSE_WEIGHT * size * lengths
    if costs_by_pair.sum() <= costs_by_whole_row.sum():
        return pairs.score_rows(lambda task: _dense_dots(histories.arrays, matrix, task), costs_by_pair, n_jobs)

    def pick_from_block(task: PairTask, block: np.ndarray) -> None:
        dense.add_dense_rows(histories, task.rows, matrix, block)
        span = slice(task.starts[0], task.starts[-1])
        block_rows = np.repeat(np.arange(len(block)), np.diff(task.starts))
        task.scores[span] = block[block_rows, task.columns[span]]
        block.fill(0)

    return pairs.score_blocks(pick_from_block, size, costs_by_whole_row.mean(), n_jobs)


@kernel
def _dense_dots(histories: Rows, matrix: np.ndarray, task: PairTask) -> None:
    """Score the task's pairs from `histories @ matrix`, reading only the columns that the pairs name."""
    for place, row in enumerate(task.rows):
        pairs = slice(task.starts[place], task.starts[place + 1])
        targets, out = task.columns[pairs], task.scores[pairs]
        for i in range(len(out)):
            out[i] = 0
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            matrix_row, weight = matrix[histories.indices[entry]], histories.data[entry]
            for i in range(len(out)):
                out[i] += weight * matrix_row[targets[i]]
