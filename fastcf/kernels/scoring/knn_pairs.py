"""Rating prediction from the k most similar rows among those that have the target rating."""

from collections.abc import Callable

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

# stream(rows, consume, costs) feeds `consume` the dense similarities of `rows`; see `Comparison.stream`.
Stream = Callable[[np.ndarray, Consumer, np.ndarray], None]


@kernel
def _average(
    similarities: np.ndarray,
    selves: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    raters: Rows,
    k: int,
    batch: Batch,
    shortlist: np.ndarray,
    sums: np.ndarray,
) -> None:
    for place, line in enumerate(similarities):
        own = line[selves[place]] if selves[place] >= 0 else np.float32(0)
        if own:
            line[selves[place]] = 0  # a row is never its own neighbour
        for pair in range(starts[place], starts[place + 1]):
            span = slice(raters.indptr[targets[pair]], raters.indptr[targets[pair] + 1])
            others, values = raters.indices[span], raters.data[span]
            short.start(shortlist, k, 0.0)
            for base in range(0, len(others), BATCH):
                some = others[base : base + BATCH]
                for i in range(len(some)):
                    batch.scores[i], batch.tags[i] = line[some[i]], base + i
                short.offer(shortlist, batch.scores, batch.tags, len(some), False)
            short.trim(shortlist, np.int64(0))
            weighted = weights = 0.0
            for key in shortlist[HEADER : HEADER + shortlist[SIZE]]:
                weighted += short.score_of(key) * values[short.tag_of(key)]
                weights += short.score_of(key)
            sums[pair, 0], sums[pair, 1] = weighted, weights
        if own:
            line[selves[place]] = own


def neighbour_sums(
    stream: Stream, rows: np.ndarray, targets: np.ndarray, raters: CSR, k: int, among_raters: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair (rows[i], targets[i]): the sums of similarity times value, and of similarity.

    They run over the k candidates most similar to the row, above 0, in row targets[i] of `raters`.
    `among_raters` says that `rows` number the same things as those candidates.
    """
    groups = Groups.of(rows, int(rows.max(initial=0)) + 1)
    ordered, sums = frozen(targets[groups.order], np.uint32), np.empty((len(rows), 2))
    selves = groups.keys if among_raters else np.full(len(groups.keys), -1)
    k = min(k, max(raters.shape[1], 1))

    def consume(part: slice, similarities: np.ndarray) -> None:
        starts = groups.starts[part.start : part.stop + 1]
        _average(
            similarities, selves[part], starts, ordered, raters.arrays, k, new_batch(), short.new_shortlist(k), sums
        )

    per_pair = costs.PREDICTION + costs.PREDICTION_RATER * raters.row_counts[ordered]
    stream(groups.keys, consume, np.add.reduceat(per_pair, groups.starts[:-1]))
    result = np.empty_like(sums)
    result[groups.order] = sums
    return result[:, 0], result[:, 1]


@kernel
def _shared_means(values: Rows, graph: Rows, first: int, stop: int, line: np.ndarray, means: np.ndarray) -> None:
    for row in range(first, stop):
        own = slice(values.indptr[row], values.indptr[row + 1])
        for i, column in enumerate(values.indices[own]):
            line[column] = values.data[own][i]
        for entry in range(graph.indptr[row], graph.indptr[row + 1]):
            other, total, count = graph.indices[entry], 0.0, 0
            for column in values.indices[values.indptr[other] : values.indptr[other + 1]]:
                total += line[column]
                count += line[column] > 0
            means[entry] = total / max(count, 1)
        for column in values.indices[own]:
            line[column] = 0


def shared_means(values: CSR, graph: CSR, n_jobs: int) -> np.ndarray:
    """For each entry of `graph`, the mean of its row's positive `values` in the columns that both rows have."""
    means, line = np.empty(graph.nnz), blocks.per_thread(lambda: np.zeros(values.shape[1]))

    def task(part: slice) -> None:
        _shared_means(values.arrays, graph.arrays, part.start, part.stop, line(), means)

    blocks.run_parts(task, graph.row_counts * (values.nnz / values.shape[0]) + 1, n_jobs)
    return means
