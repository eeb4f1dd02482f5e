"""k-nearest-neighbour sums for given pairs, from which a kNN model predicts ratings.

The same code serves user-based and item-based kNN, so it uses neutral words. The subject is the one whose neighbours
are sought, the target is what is predicted for the subject, and the raters are the possible neighbours that have a
value for the target. In user-based kNN, the subject is a user, the target is an item, and the raters are the item's
users. In item-based kNN, the subject is an item, the target is a user, and the raters are the user's items.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, kernel
from fastcf.kernels.similarity.formulas import BATCH
from fastcf.kernels.similarity.job import Batch, Consumer, new_batch
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import Groups
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.shortlist import HEADER, SIZE
from fastcf.runtime import blocks

# stream(rows, consume, costs) computes the dense similarities of `rows`, and passes them to `consume` a block at a
# time. `costs` estimates what `consume` takes for each row. See `Comparison.stream`.
Stream = Callable[[np.ndarray, Consumer, np.ndarray], None]


class _Subjects(NamedTuple):
    """Some subjects and the targets to predict for each: users and items in user-based kNN, or else the reverse."""

    similarities: np.ndarray  # of shape (subjects, possible neighbours)
    selves: np.ndarray  # each subject's own column in `similarities`, or -1 if it has none
    starts: np.ndarray  # subject i has targets[starts[i] : starts[i + 1]]
    targets: np.ndarray


def neighbor_sums(
    stream: Stream, rows: np.ndarray, targets: np.ndarray, raters: CSR, k: int, among_raters: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sum similarity * value, and similarity alone, over the k nearest raters of each pair. Return the two arrays.

    In user-based kNN, a subject is a user and a target is an item. In item-based kNN, it is the other way round. Pair i
    has the subject rows[i] and the target targets[i]. Its sums cover the k raters in raters[targets[i]] that are most
    similar to the subject. Only positive similarities count. Set `among_raters` if subjects and raters share one
    numbering, so that a subject is not taken as its own neighbour.
    """
    groups = Groups.of(rows, int(rows.max(initial=0)) + 1)
    ordered, sums = frozen(targets[groups.order], np.uint32), np.empty((len(rows), 2))
    selves = groups.keys if among_raters else np.full(len(groups.keys), -1)
    k = min(k, max(raters.shape[1], 1))

    def consume(part: slice, similarities: np.ndarray) -> None:
        starts = groups.starts[part.start : part.stop + 1]
        subjects = _Subjects(similarities, selves[part], starts, ordered)
        _sum_nearest(subjects, raters.arrays, k, new_batch(), short.new_shortlist(k), sums)

    per_pair = costs.RESULT_OVERHEAD + costs.SCALAR_STEP * raters.row_counts[ordered]
    stream(groups.keys, consume, np.add.reduceat(per_pair, groups.starts[:-1]))
    result = np.empty_like(sums)
    result[groups.order] = sums
    return result[:, 0], result[:, 1]


@kernel
def _sum_nearest(
    subjects: _Subjects, raters: Rows, k: int, batch: Batch, shortlist: np.ndarray, sums: np.ndarray
) -> None:
    """Set sums[pair] to (sum of similarity * value, sum of similarity) over the target's k most similar raters."""
    similarities, selves, starts, targets = subjects
    for place, dense_row in enumerate(similarities):
        own = dense_row[selves[place]] if selves[place] >= 0 else np.float32(0)
        if own:
            dense_row[selves[place]] = 0  # a subject is never its own neighbour
        for pair in range(starts[place], starts[place + 1]):
            span = slice(raters.indptr[targets[pair]], raters.indptr[targets[pair] + 1])
            others, values = raters.indices[span], raters.data[span]
            short.start(shortlist, k, 0.0)
            for base in range(0, len(others), BATCH):
                some = others[base : base + BATCH]
                for i in range(len(some)):
                    batch.scores[i], batch.indices[i] = dense_row[some[i]], base + i
                short.offer(shortlist, batch.scores, batch.indices, len(some), False)
            short.trim(shortlist, np.int64(0))
            weighted = weights = 0.0
            for key in shortlist[HEADER : HEADER + shortlist[SIZE]]:
                weighted += short.score_of(key) * values[short.index_of(key)]
                weights += short.score_of(key)
            sums[pair, 0], sums[pair, 1] = weighted, weights
        if own:
            dense_row[selves[place]] = own


def mean_over_shared_columns(values: CSR, graph: CSR, n_jobs: int) -> np.ndarray:
    """Return, for each entry (a, b) of `graph`, the mean of values[a] over the columns that values[b] also has.

    For example, this is the mean recency of user a's likes among the items that neighbour b also likes. The values must
    be positive. Two rows with no column in common give 0.
    """
    means, dense_row = np.empty(graph.nnz), blocks.per_thread(lambda: np.zeros(values.shape[1]))

    def task(part: slice) -> None:
        _mean_over_shared_columns(values.arrays, graph.arrays, part.start, part.stop, dense_row(), means)

    blocks.run_parts(task, graph.row_counts * (values.nnz / values.shape[0]) + 1, n_jobs)
    return means


@kernel
def _mean_over_shared_columns(
    values: Rows, graph: Rows, first: int, stop: int, dense_row: np.ndarray, means: np.ndarray
) -> None:
    for row in range(first, stop):
        own = slice(values.indptr[row], values.indptr[row + 1])
        for i, column in enumerate(values.indices[own]):
            dense_row[column] = values.data[own][i]
        for entry in range(graph.indptr[row], graph.indptr[row + 1]):
            other, total, count = graph.indices[entry], 0.0, 0
            for column in values.indices[values.indptr[other] : values.indptr[other + 1]]:
                total += dense_row[column]
                count += dense_row[column] > 0
            means[entry] = total / max(count, 1)
        for column in values.indices[own]:
            dense_row[column] = 0
