"""Each user's best items, for the three forms a model's scores can take."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.factors.products import PANEL, multiply, transposed_panels
from fastcf.kernels.jit import kernel
from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.similarity.finish import Formula
from fastcf.kernels.similarity.job import NO_DENSE, new_batch
from fastcf.kernels.similarity.scatter import NO_TERMS, new_cells, row_costs, scatter_rows
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_LABEL = "Recommending"
_USERS, _ITEMS = 48, 1024  # a tile of scores whose inputs and outputs stay in cache
_SUM = Formula()

Lists = tuple[np.ndarray, np.ndarray]


class Request(NamedTuple):
    """Whose lists are wanted, and which items may be in them."""

    rows: np.ndarray  # uint32, read-only
    n: int
    barred: CSR  # items that each row must not get; it may be empty
    allowed: np.ndarray  # per item: 1 if it may be listed, else NaN
    n_jobs: int = -1


class SparseTop:
    """Scores that are a sparse product: a user's row of `queries`, times `columns`.

    It is the similarity engine's scattered strategy with the plain sum as its formula.
    """

    def __init__(self, columns: CSR):
        self.columns = columns
        self._scratch = blocks.per_thread(lambda: (new_cells(columns.shape[1], 1), new_batch()))

    def top(self, queries: CSR, request: Request) -> Lists:
        rows, n, barred, allowed, n_jobs = request
        tags, scores = short.empty_lists(len(rows), n)
        inputs = (queries.arrays, NO_TERMS, self.columns.arrays, allowed, barred.arrays)

        def task(part: slice) -> None:
            outputs = short.new_shortlist(n), tags[part], scores[part], NO_DENSE
            scatter_rows(_SUM, rows[part], *inputs, *self._scratch(), *outputs)

        if len(rows) == 1:  # planning would take longer than the work
            task(slice(1))
        else:
            costs = row_costs(queries, rows, self.columns.row_counts, len(allowed), 1)
            blocks.run_parts(task, costs, n_jobs, _LABEL)
        return tags, scores


@kernel
def _best_products(
    users: np.ndarray,
    rows: np.ndarray,
    panels: np.ndarray,
    barred: Rows,
    allowed: np.ndarray,
    items: np.ndarray,
    tile: np.ndarray,
    lists: np.ndarray,
    tags: np.ndarray,
    scores: np.ndarray,
) -> None:
    for place in range(len(lists)):
        short.start(lists[place], tags.shape[1], -np.inf)
    for first in range(0, len(rows), _USERS):
        count = min(_USERS, len(rows) - first)
        for base in range(0, len(allowed), _ITEMS):
            multiply(users[first : first + count], panels[base // PANEL : (base + _ITEMS) // PANEL], tile)
            allowed_here = allowed[base : base + _ITEMS]
            for place in range(count):
                line, row = tile[place], rows[first + place]
                for i in range(len(allowed_here)):
                    line[i] = line[i] if allowed_here[i] == 1 else np.float32(np.nan)
                if len(barred.indices):
                    seen = barred.indices[barred.indptr[row] : barred.indptr[row + 1]]
                    for item in seen[first_from(seen, base) : first_from(seen, base + _ITEMS)]:
                        line[np.uint32(item - base)] = np.nan
                short.offer(lists[place], line, items[base:], len(allowed_here), False)
        for place in range(count):
            short.drain(lists[place], tags[first + place], scores[first + place])


class FactorTop:
    """Scores that are dot products of user and item factors."""

    def __init__(self, item_factors: np.ndarray):
        self._panels, self._items = (transposed_panels(item_factors), np.arange(len(item_factors), dtype=np.uint32))
        self._tile = blocks.per_thread(lambda: aligned(_USERS * padded(_ITEMS), np.float32).reshape(_USERS, -1))

    def top(self, user_factors: np.ndarray, request: Request) -> Lists:
        """`user_factors` is float32, with a row for each row of the request's matrix."""
        rows, n, barred, allowed, n_jobs = request
        tags, scores = short.empty_lists(len(rows), n)

        def task(part: slice) -> None:
            some = rows[part]
            lists = np.empty((min(len(some), _USERS), short.shortlist_length(n)), np.int64)
            inputs = (self._panels, barred.arrays, allowed, self._items, self._tile())
            _best_products(user_factors.take(some, axis=0), some, *inputs, lists, tags[part], scores[part])

        if len(rows) == 1:
            task(slice(1))
        else:
            blocks.run_parts(task, np.full(len(rows), 0.02 * self._panels.size + 30 * n), n_jobs, _LABEL)
        return tags, scores


@kernel
def _first_unbarred(order: np.ndarray, rows: np.ndarray, barred: Rows, marks: np.ndarray, tags: np.ndarray) -> None:
    for place, row in enumerate(rows):
        if len(barred.indices):
            for item in barred.indices[barred.indptr[row] : barred.indptr[row + 1]]:
                marks[item] = place + 1
        count = 0
        for item in order:
            if count == tags.shape[1]:
                break
            tags[place, count] = item
            count += marks[item] != place + 1
        for rest in range(count, tags.shape[1]):
            tags[place, rest] = -1


class SharedTop:
    """Scores that put the items in the same order for every user."""

    def __init__(self, item_scores: np.ndarray):
        self._scores = np.append(item_scores, 0).astype(np.float32)  # index -1 is the padding
        self._order = np.argsort(-self._scores[:-1], kind="stable").astype(np.uint32)

    def top(self, request: Request) -> Lists:
        rows, n, barred, allowed, n_jobs = request
        tags, order = np.empty((len(rows), n), np.int32), self._order[allowed[self._order] == 1]

        def task(part: slice) -> None:
            _first_unbarred(order, rows[part], barred.arrays, np.zeros(len(allowed), np.int32), tags[part])

        blocks.run_parts(task, np.full(len(rows), 100 + 2 * n), n_jobs, _LABEL)
        return tags, self._scores[tags]
