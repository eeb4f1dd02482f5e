"""One engine for every metric: prepare the values, pick the cheaper strategy, run it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError
from fastcf.kernels import costs
from fastcf.kernels.jit import frozen
from fastcf.kernels.simd import aligned
from fastcf.kernels.similarity import pruned, scatter, screened
from fastcf.kernels.similarity.formulas import Formula
from fastcf.kernels.similarity.job import Consumer, Job
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.similarity.pruned import Pruned
from fastcf.kernels.similarity.scatter import Scattered
from fastcf.kernels.similarity.screened import Screened
from fastcf.kernels.similarity.tiled import strategy as tiling
from fastcf.kernels.similarity.tiled.strategy import Tiled
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.building import as_csr
from fastcf.kernels.sparse.csr import SparseLike, positions
from fastcf.kernels.sparse.sorting import Groups
from fastcf.kernels.topk.shortlist import empty_lists, shortlist_length
from fastcf.runtime import blocks, memory

Strategy = Tiled | Scattered
ListingStrategy = Strategy | Screened | Pruned

_LABEL = "Comparing"
_INDEX_SHARE = 0.2
_FEW_PRODUCTS = 50_000  # with no more than these, planning takes longer than the work


def cheaper_strategy(job: Job, listing: bool) -> Strategy:
    """The choice rests on the data, and on whether its transpose is at hand; never on the thread count."""
    # Planning a strategy takes a pass over the rows, so it is skipped where a bound shows that it must lose.
    scatter_bound, tile_bound = (scatter.least_cost(job), tiling.least_cost(job)) if job.all_pairs else (0.0, 0.0)
    scattered = Scattered(job) if scatter_bound < tile_bound else None
    if scattered and scattered.cost < tile_bound:
        return scattered
    tiled = Tiled(job, listing)
    if tiled.cost < scatter_bound:
        return tiled
    scattered = scattered or Scattered(job)
    return tiled if tiled.cost < (1 + job.both_ways) * scattered.cost else scattered


def listing_strategy(job: Job) -> ListingStrategy:
    """Lists need not score every pair. Pruning is tried where its index is cheap beside the work that it may save."""
    if job.queries.matrix.nnz * job.candidates.matrix.shape[0] < _FEW_PRODUCTS:
        return Scattered(job)
    usual: ListingStrategy = cheaper_strategy(job, listing=True)
    if screened.applies(job) and screened.least_cost(job) < usual.cost:
        usual = min(usual, Screened(job), key=lambda strategy: strategy.cost)
    if not pruned.applies(job) or pruned.least_cost(job) > _INDEX_SHARE * usual.cost:
        return usual
    indexed = Pruned(job)
    return indexed if indexed.cost < usual.cost else usual


def _top_lists(
    strategy: ListingStrategy, rows: int, k: int, details: bool, n_jobs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run a strategy for `rows` lists of k, if they fit in memory."""
    job = strategy.job
    kept = max(min(k, max(job.candidates.matrix.shape[0], len(job.rows) * job.both_ways)), 1)
    per_row = (32 if details else 8) * k + (8 * shortlist_length(kept) if isinstance(strategy, Tiled) else 0)
    memory.require(rows * per_row, f"keeping {k:,} neighbours for each of {rows:,} rows", "lower k")
    tags, scores = empty_lists(rows, kept)
    strategy.top(tags, scores, n_jobs, _LABEL)
    if kept == k:
        return tags, scores
    all_tags, all_scores = np.full((rows, k), -1, tags.dtype), np.zeros((rows, k), scores.dtype)
    all_tags[:, :kept], all_scores[:, :kept] = tags, scores
    return all_tags, all_scores


class Neighbors(NamedTuple):
    """Each row's best candidates, padded with index -1."""

    indices: np.ndarray
    scores: np.ndarray
    details: dict[str, np.ndarray]


class Comparison:
    """Prepared query rows and candidate rows, which may be one and the same."""

    def __init__(self, formula: Formula, queries: PreparedRows, candidates: PreparedRows):
        self.formula, self.queries, self.candidates = formula, queries, candidates

    @classmethod
    def between(cls, measure: Measure, queries: PreparedRows, candidates: PreparedRows) -> Comparison:
        return cls(measure.formula(queries.matrix.value_stats | candidates.matrix.value_stats), queries, candidates)

    @classmethod
    def of(
        cls, measure: Measure, matrix: SparseLike, candidates: SparseLike | None = None, n_jobs: int = -1
    ) -> Comparison:
        """Compare a matrix's rows with each other, or with `candidates`, which then set the weights."""
        blocks.thread_count(n_jobs)
        queries = as_csr(matrix, n_jobs)
        corpus = queries if candidates is None else as_csr(candidates, n_jobs)
        if corpus.shape[1] != queries.shape[1]:
            raise InputError(f"the candidates have {corpus.shape[1]} columns and the queries {queries.shape[1]}")
        prepare = measure.preparer(aggregator_of(corpus))
        prepared = prepare(queries)
        return cls.between(measure, prepared, prepared if candidates is None else prepare(corpus))

    def job(self, rows: ArrayLike | None, formula: Formula) -> Job:
        size = self.queries.matrix.shape[0]
        chosen = np.arange(size, dtype=np.uint32) if rows is None else positions("row", rows, size)
        all_pairs = rows is None and self.queries is self.candidates
        return Job(self.queries, self.candidates, frozen(chosen, np.uint32), formula, all_pairs)

    def top(self, k: int, rows: ArrayLike | None = None, n_jobs: int = -1, details: bool = False) -> Neighbors:
        """The k best candidates of each row. For a co-rated metric, `details` adds `raw` and `support`."""
        job = self.job(rows, self._formula_for(details))
        tags, scores = _top_lists(listing_strategy(job), len(job.rows), k, details, n_jobs)
        return self._with_details(job, tags, scores, n_jobs) if details else Neighbors(tags, scores, {})

    def top_both_ways(self, k: int, n_jobs: int = -1, details: bool = False) -> tuple[Neighbors, Neighbors]:
        """The queries' lists of candidates, and the candidates' lists of queries. Tiles make both from one sum."""
        back = Comparison(self.formula, self.candidates, self.queries)
        job = replace(self.job(None, self._formula_for(details)), both_ways=True)
        if not isinstance(strategy := cheaper_strategy(job, listing=True), Tiled):
            return self.top(k, None, n_jobs, details), back.top(k, None, n_jobs, details)
        size = len(job.rows)
        tags, scores = _top_lists(strategy, size + self.candidates.matrix.shape[0], k, details, n_jobs)
        if not details:
            return Neighbors(tags[:size], scores[:size], {}), Neighbors(tags[size:], scores[size:], {})
        there = self._with_details(job, tags[:size], scores[:size], n_jobs)
        return there, back._with_details(back.job(None, job.formula), tags[size:], scores[size:], n_jobs)

    def _formula_for(self, details: bool) -> Formula:
        rows = max(self.queries.matrix.shape[0], self.candidates.matrix.shape[0])
        return self.formula._replace(support_bits=31 - rows.bit_length() if details else 0)

    def _with_details(self, job: Job, tags: np.ndarray, scores: np.ndarray, n_jobs: int) -> Neighbors:
        bits = job.formula.support_bits
        most = (1 << bits) - 1
        support = np.where(tags < 0, 0, tags & most)
        indices = np.right_shift(tags, bits, out=tags)

        def recompute(values: np.ndarray, where: np.ndarray, comparison: Callable[[], Comparison]) -> None:
            if where.any():
                places, ranks = np.nonzero(where)
                values[places, ranks] = comparison().at(job.rows[places], indices[places, ranks], n_jobs)

        recompute(support, (support == most) & (indices >= 0), self._counting)  # past the tag's spare bits
        raw = scores.copy()
        if shrinkage := self.formula.shrinkage:
            np.clip(scores * (1 + shrinkage / np.maximum(support - 1, 1)), -1, 1, out=raw)
            recompute(raw, support == 1, self._unshrunk)  # shrunk to 0, which cannot be undone
        return Neighbors(indices, scores, {"raw": raw, "support": support})

    def _counting(self) -> Comparison:
        return Comparison.of(Measure("cooccurrence"), self.queries.matrix, self.candidates.matrix)

    def _unshrunk(self) -> Comparison:
        return Comparison(self.formula._replace(shrinkage=0.0), self.queries, self.candidates)

    def dense(self, rows: ArrayLike | None = None, n_jobs: int = -1) -> np.ndarray:
        """Every score of `rows`, with 0 where it is undefined."""
        job = self.job(rows, self.formula)
        shape = len(job.rows), self.candidates.matrix.shape[0]
        what = f"a full {shape[0]:,} x {shape[1]:,} matrix"
        memory.require(4 * shape[0] * shape[1], what, "use neighbors() to keep only the best of each row")
        out = aligned(shape[0] * shape[1], np.float32).reshape(shape)
        if out.size:
            cheaper_strategy(job, listing=False).dense(out, n_jobs, _LABEL if rows is None else "")
        return out

    def stream(self, rows: np.ndarray, consume: Consumer, extra: np.ndarray, n_jobs: int = -1, label: str = "") -> None:
        """Hand the dense scores of `rows` to `consume`, a few rows at a time, on several threads.

        `extra` is the consumer's own estimated time for each row.
        """
        cheaper_strategy(self.job(rows, self.formula), listing=False).stream(consume, extra, n_jobs, label)

    def at(self, rows: np.ndarray, others: np.ndarray, n_jobs: int = -1) -> np.ndarray:
        """The scores of the pairs (rows[i], others[i]), in bounded memory."""
        groups, scores = Groups.of(rows, self.queries.matrix.shape[0]), np.empty(len(rows), np.float32)

        def consume(part: slice, dense: np.ndarray) -> None:
            pairs = groups.order[groups.starts[part.start] : groups.starts[part.stop]]
            scores[pairs] = dense[np.searchsorted(groups.keys[part], rows[pairs]), others[pairs]]

        self.stream(groups.keys, consume, costs.PAIR_LOOKUP * np.diff(groups.starts), n_jobs)
        return scores
