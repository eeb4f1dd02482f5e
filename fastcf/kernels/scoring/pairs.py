"""The scores of given pairs. Those of one row are made together, and never at more cost than the whole row."""

from collections.abc import Callable

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.scoring import dense
from fastcf.kernels.simd import signed
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.runtime import blocks


class Pairs:
    """Pairs in the order of their rows: rows[i] has columns[starts[i] : starts[i + 1]], and `scores` are aligned."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray):
        self._order = np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else slice(None)
        rows = rows[self._order]
        is_first = np.ones(len(rows) + 1, bool)
        is_first[1:-1] = rows[1:] != rows[:-1]
        self.starts = np.flatnonzero(is_first)
        self.rows = frozen(rows[self.starts[:-1]], np.uint32)
        self.columns = frozen(columns[self._order], np.uint32)
        self.scores = np.empty(len(rows))

    def of(self, part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The (rows, starts, columns, scores) that a kernel takes for some of the rows."""
        return self.rows[part], self.starts[part.start : part.stop + 1], self.columns, self.scores

    def scored(self, task: Callable[[slice], None], row_costs: np.ndarray, n_jobs: int) -> np.ndarray:
        """Let `task` fill in the scores, and return them in the order in which the pairs were given."""
        blocks.run_parts(task, row_costs, n_jobs, "Scoring")
        return self.as_given()

    def as_given(self) -> np.ndarray:
        scores = np.empty(len(self.scores))
        scores[self._order] = self.scores
        return scores


@inlined
def _entries(matrix: Rows, rows: np.ndarray) -> int:
    count = 0
    for row in rows:
        count += signed(matrix.indptr[row + 1] - matrix.indptr[row])
    return count


@helper
def _pull(
    sources: np.ndarray, weights: np.ndarray, into: Rows, targets: np.ndarray, line: np.ndarray, out: np.ndarray
) -> None:
    """Spread the history into `line`, and walk what leads into each target."""
    for i, source in enumerate(sources):
        line[source] += weights[i]
    for place, target in enumerate(targets):
        total = 0.0
        for entry in range(into.indptr[target], into.indptr[target + 1]):
            total += line[into.indices[entry]] * into.data[entry]
        out[place] = total
    for source in sources:
        line[source] = 0


@helper
def _push(
    sources: np.ndarray, weights: np.ndarray, right: Rows, targets: np.ndarray, line: np.ndarray, out: np.ndarray
) -> None:
    """Sum the whole row of the product. Only the targets' cells are cleared, so `line` is left as it falls."""
    for target in targets:
        line[target] = 0
    for i, source in enumerate(sources):
        weight = weights[i]
        for entry in range(right.indptr[source], right.indptr[source + 1]):
            line[right.indices[entry]] += weight * right.data[entry]
    for place, target in enumerate(targets):
        out[place] = line[target]


@kernel
def _sparse_dots(
    left: Rows,
    right: Rows,
    into: Rows,
    by_source: np.ndarray,
    by_target: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
) -> None:
    for place, row in enumerate(rows):
        own, pairs = slice(left.indptr[row], left.indptr[row + 1]), slice(starts[place], starts[place + 1])
        sources, weights, targets = left.indices[own], left.data[own], columns[pairs]
        if _entries(into, targets) < _entries(right, sources):
            _pull(sources, weights, into, targets, by_source, scores[pairs])
        else:
            _push(sources, weights, right, targets, by_target, scores[pairs])


def sparse_dots(left: CSR, rows: np.ndarray, right: CSR, columns: np.ndarray, n_jobs: int) -> np.ndarray:
    """(left @ right)[rows[i], columns[i]] for each i. No row need be sorted."""
    pairs, into = Pairs(rows, columns), right.transpose(n_jobs)
    lines = blocks.per_thread(lambda: (np.zeros(right.shape[0]), np.zeros(right.shape[1])))

    def task(part: slice) -> None:
        _sparse_dots(left.arrays, right.arrays, into.arrays, *lines(), *pairs.of(part))

    terms = np.diff(pairs.starts) * (right.nnz / right.shape[1] + 1) + left.row_counts[pairs.rows]
    return pairs.scored(task, costs.PAIR_TERM * terms, n_jobs)


@kernel
def _dense_dots(
    histories: Rows, matrix: np.ndarray, rows: np.ndarray, starts: np.ndarray, columns: np.ndarray, scores: np.ndarray
) -> None:
    for place, row in enumerate(rows):
        targets, out = columns[starts[place] : starts[place + 1]], scores[starts[place] : starts[place + 1]]
        for i in range(len(out)):
            out[i] = 0
        for entry in range(histories.indptr[row], histories.indptr[row + 1]):
            line, weight = matrix[histories.indices[entry]], histories.data[entry]
            for i in range(len(out)):
                out[i] += weight * line[targets[i]]


def dense_dots(histories: CSR, rows: np.ndarray, matrix: np.ndarray, columns: np.ndarray, n_jobs: int) -> np.ndarray:
    """(histories @ matrix)[rows[i], columns[i]] for each i, where `matrix` is float32."""
    pairs, size = Pairs(rows, columns), matrix.shape[1]
    counts, lengths = np.diff(pairs.starts), histories.row_counts[pairs.rows] + 1
    row_costs, whole_row = costs.DENSE_PAIR_TERM * counts * lengths, costs.DENSE_WEIGHT * size * lengths
    if row_costs.sum() <= whole_row.sum():
        return pairs.scored(lambda part: _dense_dots(histories.arrays, matrix, *pairs.of(part)), row_costs, n_jobs)

    def pick(part: slice, block: np.ndarray) -> None:
        dense.add_dense_rows(histories, pairs.rows[part], matrix, block)
        span = slice(pairs.starts[part.start], pairs.starts[part.stop])
        pairs.scores[span] = block[np.repeat(np.arange(len(block)), counts[part]), pairs.columns[span]]
        block.fill(0)

    dense.run_blocks(pick, len(pairs.rows), size, whole_row.mean(), n_jobs, "Scoring")
    return pairs.as_given()
