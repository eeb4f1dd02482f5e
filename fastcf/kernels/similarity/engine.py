"""The similarity engine. It prepares the rows, chooses the strategy with the lowest estimated cost, and runs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError
from fastcf.kernels import costs
from fastcf.kernels.jit import frozen
from fastcf.kernels.simd import aligned
from fastcf.kernels.similarity import pruned, scatter, screened
from fastcf.kernels.similarity.association import confidence_and_lift
from fastcf.kernels.similarity.formulas import BYTE_STEPS, OVER_PRODUCT, OVER_SUM, Formula
from fastcf.kernels.similarity.job import Consumer, Job
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.similarity.pruned import Pruned
from fastcf.kernels.similarity.scatter import Scattered
from fastcf.kernels.similarity.screened import Screened
from fastcf.kernels.similarity.tiled import strategy as tiling
from fastcf.kernels.similarity.tiled.strategy import Tiled
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.building import as_rows
from fastcf.kernels.sparse.csr import SparseLike, positions
from fastcf.kernels.sparse.sorting import Groups
from fastcf.kernels.topk.shortlist import empty_lists, shortlist_length
from fastcf.runtime import blocks, memory

Strategy = Tiled | Scattered
ListingStrategy = Strategy | Screened | Pruned

LABEL = "Comparing"
_MAX_INDEX_SHARE = 0.2  # pruning is tried only if building its index takes at most this share of the usual time
_FEW_PRODUCTS = 50_000  # below this, choosing a strategy would take longer than the work
_UNNOTICED_COST = 2e8  # nanoseconds on one core
_has_one_job = ContextVar("has_one_job", default=False)


@contextmanager
def for_one_job() -> Iterator[None]:
    """Inside the `with` block, make small lists by scattering alone. This suits a process that ends after one job.

    The other strategies take seconds to compile, and would save such a process less time than it needs to start.
    """
    token = _has_one_job.set(True)
    try:
        yield
    finally:
        _has_one_job.reset(token)


def cheaper_strategy(job: Job, listing: bool) -> Strategy:
    """Choose between tiling and scattering. `listing` says whether the result is top-k lists, or else a dense array.

    The choice depends on the data and on whether its transpose is cached, but never on the number of threads.
    """
    # Planning takes a pass over the rows, so a strategy is not planned if even its lowest possible cost loses.
    min_scattered, min_tiled = (scatter.min_cost(job), tiling.min_cost(job)) if job.all_pairs else (0.0, 0.0)
    scattered = Scattered(job) if min_scattered < min_tiled else None
    if scattered and scattered.cost < min_tiled:
        return scattered
    tiled = Tiled(job, listing)
    if tiled.cost < min_scattered:
        return tiled
    scattered = scattered or Scattered(job)
    return tiled if tiled.cost < (1 + job.both_ways) * scattered.cost else scattered


def listing_strategy(job: Job) -> ListingStrategy:
    """Choose a strategy for top-k lists. They do not need every score, so screening and pruning may also apply."""
    if job.queries.matrix.nnz * job.candidates.matrix.shape[0] < _FEW_PRODUCTS:
        return Scattered(job)
    # Every strategy sums whole and half values exactly, so for those this shortcut cannot change the result.
    if _has_one_job.get() and job.values.fits(BYTE_STEPS) and (scattered := Scattered(job)).cost < _UNNOTICED_COST:
        return scattered
    usual: ListingStrategy = cheaper_strategy(job, listing=True)
    if screened.applies(job) and screened.min_cost(job) < usual.cost:
        usual = min(usual, Screened(job), key=lambda strategy: strategy.cost)
    if not pruned.applies(job) or pruned.min_cost(job) > _MAX_INDEX_SHARE * usual.cost:
        return usual
    indexed = Pruned(job)
    return indexed if indexed.cost < usual.cost else usual


def _top_lists(
    strategy: ListingStrategy, rows: int, k: int, details: bool, n_jobs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run `strategy`, and return the (indices, scores) of `rows` lists of length k. Raise if they cannot fit."""
    job = strategy.job
    kept = max(min(k, max(job.candidates.matrix.shape[0], len(job.rows) * job.both_ways)), 1)
    per_row = (32 if details else 8) * k + (8 * shortlist_length(kept) if isinstance(strategy, Tiled) else 0)
    memory.require(rows * per_row, f"keeping {k:,} neighbours for each of {rows:,} rows", "lower k")
    indices, scores = empty_lists(rows, kept)
    strategy.top(indices, scores, n_jobs, LABEL)
    if kept == k:
        return indices, scores
    all_indices, all_scores = np.full((rows, k), -1, indices.dtype), np.zeros((rows, k), scores.dtype)
    all_indices[:, :kept], all_scores[:, :kept] = indices, scores
    return all_indices, all_scores


class Neighbors(NamedTuple):
    """Each row's best candidates, best first. Short lists are padded with index -1."""

    indices: np.ndarray
    scores: np.ndarray
    details: dict[str, np.ndarray]


class Comparison:
    """Scores query rows against candidate rows. Both are already prepared, and they may be the same rows."""

    def __init__(self, formula: Formula, queries: PreparedRows, candidates: PreparedRows):
        self.formula, self.queries, self.candidates = formula, queries, candidates

    @classmethod
    def between(cls, measure: Measure, queries: PreparedRows, candidates: PreparedRows) -> Comparison:
        return cls(measure.formula(queries.matrix.value_stats | candidates.matrix.value_stats), queries, candidates)

    @classmethod
    def of(
        cls, measure: Measure, matrix: SparseLike, candidates: SparseLike | None = None, n_jobs: int = -1
    ) -> Comparison:
        """Weight or centre the rows of `matrix`, ready to compare them with each other or with `candidates`.

        If `candidates` is given, statistics such as IDF weights and column means come from it alone.
        """
        blocks.thread_count(n_jobs)
        queries = as_rows(matrix, n_jobs)
        corpus = queries if candidates is None else as_rows(candidates, n_jobs)
        if corpus.shape[1] != queries.shape[1]:
            raise InputError(f"the candidates have {corpus.shape[1]} columns and the queries {queries.shape[1]}")
        prepare = measure.preparer(aggregator_of(corpus))
        prepared = prepare(queries)
        return cls.between(measure, prepared, prepared if candidates is None else prepare(corpus))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of queries and of candidates."""
        return self.queries.matrix.shape[0], self.candidates.matrix.shape[0]

    def job(self, rows: ArrayLike | None, formula: Formula) -> Job:
        size = self.queries.matrix.shape[0]
        chosen = np.arange(size, dtype=np.uint32) if rows is None else positions("row", rows, size)
        all_pairs = rows is None and self.queries is self.candidates
        return Job(self.queries, self.candidates, frozen(chosen, np.uint32), formula, all_pairs)

    def top(self, k: int, rows: ArrayLike | None = None, n_jobs: int = -1, details: bool = False) -> Neighbors:
        """Return the k most similar candidates of each row.

        `details` adds the figures that `details_at` describes, such as each pair's support.
        """
        job = self.job(rows, self._formula_for(details))
        indices, scores = _top_lists(listing_strategy(job), len(job.rows), k, details, n_jobs)
        return self._with_details(job, indices, scores, n_jobs) if details else Neighbors(indices, scores, {})

    def top_both_ways(self, k: int, n_jobs: int = -1, details: bool = False) -> tuple[Neighbors, Neighbors]:
        """Return each query's best candidates and each candidate's best queries. Tiling makes both in one pass."""
        back = Comparison(self.formula, self.candidates, self.queries)
        job = replace(self.job(None, self._formula_for(details)), both_ways=True)
        if not isinstance(strategy := cheaper_strategy(job, listing=True), Tiled):
            return self.top(k, None, n_jobs, details), back.top(k, None, n_jobs, details)
        size = len(job.rows)
        indices, scores = _top_lists(strategy, size + self.candidates.matrix.shape[0], k, details, n_jobs)
        if not details:
            return Neighbors(indices[:size], scores[:size], {}), Neighbors(indices[size:], scores[size:], {})
        forward = self._with_details(job, indices[:size], scores[:size], n_jobs)
        return forward, back._with_details(back.job(None, job.formula), indices[size:], scores[size:], n_jobs)

    def _formula_for(self, details: bool) -> Formula:
        rows = max(self.queries.matrix.shape[0], self.candidates.matrix.shape[0])
        # The bits of an int32 that a row index does not need carry the support.
        return self.formula._replace(support_bits=31 - rows.bit_length() if details and self._is_corated else 0)

    @property
    def _is_corated(self) -> bool:
        return self.formula.kind not in (OVER_PRODUCT, OVER_SUM)

    def details_at(self, rows: np.ndarray, indices: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return more figures for the finished lists of `rows`, such as `support`: how many columns a pair shares.

        A co-rated metric adds the `raw` score before shrinkage, and an association rule its confidence and lift. Any
        other metric must be a binary cosine.
        """
        listed = indices >= 0
        if self._is_corated:
            details = {"raw": np.zeros_like(scores), "support": np.zeros_like(indices)}
            for values, other in zip(details.values(), (self._without_shrinkage(), self._cooccurrence()), strict=True):
                values[listed] = other.at(rows[listed.nonzero()[0]], indices[listed])
            return details
        # Such a score is the support over a known denominator. Padding (-1) takes the added 0.
        products = self.queries.as_query[rows, None] * np.append(self.candidates.as_candidate, 0)[indices]
        support = np.rint(scores * (products + self.formula.shrinkage)).astype(np.int32)
        if not self.queries.baskets:
            return {"support": support}
        sizes = self.queries.matrix.row_counts[rows, None], np.append(self.candidates.matrix.row_counts, 0)[indices]
        return {"support": support} | confidence_and_lift(support, *sizes, self.queries.baskets)

    def _with_details(self, job: Job, packed: np.ndarray, scores: np.ndarray, n_jobs: int) -> Neighbors:
        """Split `packed` into each neighbour's index and count of shared columns, and add its unshrunk score."""
        if not self._is_corated:
            return Neighbors(packed, scores, self.details_at(job.rows, packed, scores))
        bits = job.formula.support_bits
        max_support = (1 << bits) - 1
        support = np.where(packed < 0, 0, packed & max_support)
        indices = np.right_shift(packed, bits, out=packed)

        def recompute(values: np.ndarray, where: np.ndarray, comparison: Callable[[], Comparison]) -> None:
            if where.any():
                places, ranks = np.nonzero(where)
                values[places, ranks] = comparison().at(job.rows[places], indices[places, ranks], n_jobs)

        recompute(
            support, (support == max_support) & (indices >= 0), self._cooccurrence
        )  # too large for the spare bits
        raw = scores.copy()
        if shrinkage := self.formula.shrinkage:
            np.clip(scores * (1 + shrinkage / np.maximum(support - 1, 1)), -1, 1, out=raw)
            recompute(raw, support == 1, self._without_shrinkage)  # these were shrunk to 0, which cannot be undone
        return Neighbors(indices, scores, {"raw": raw, "support": support})

    def _cooccurrence(self) -> Comparison:
        return Comparison.of(Measure("cooccurrence"), self.queries.matrix, self.candidates.matrix)

    def _without_shrinkage(self) -> Comparison:
        return Comparison(self.formula._replace(shrinkage=0.0), self.queries, self.candidates)

    def dense(self, rows: ArrayLike | None = None, n_jobs: int = -1) -> np.ndarray:
        """Return every score of `rows`, with 0 where it is undefined."""
        job = self.job(rows, self.formula)
        shape = len(job.rows), self.candidates.matrix.shape[0]
        what = f"a full {shape[0]:,} x {shape[1]:,} matrix"
        memory.require(4 * shape[0] * shape[1], what, "use neighbors() to keep only the best of each row")
        out = aligned(shape[0] * shape[1], np.float32).reshape(shape)
        if out.size:
            cheaper_strategy(job, listing=False).dense(out, n_jobs, LABEL if rows is None else "")
        return out

    def stream(self, rows: np.ndarray, consume: Consumer, extra: np.ndarray, n_jobs: int = -1, label: str = "") -> None:
        """Pass the dense scores of `rows` to `consume`, a few rows at a time, on several threads.

        `extra` estimates the nanoseconds that `consume` takes for each row.
        """
        cheaper_strategy(self.job(rows, self.formula), listing=False).stream(consume, extra, n_jobs, label)

    def at(self, rows: np.ndarray, others: np.ndarray, n_jobs: int = -1) -> np.ndarray:
        """Return the scores of the pairs (rows[i], others[i]), without holding the full matrix in memory."""
        groups, scores = Groups.of(rows, self.queries.matrix.shape[0]), np.empty(len(rows), np.float32)

        def consume(part: slice, dense: np.ndarray) -> None:
            pairs = groups.order[groups.starts[part.start] : groups.starts[part.stop]]
            scores[pairs] = dense[np.searchsorted(groups.keys[part], rows[pairs]), others[pairs]]

        self.stream(groups.keys, consume, costs.PAIR_LOOKUP * np.diff(groups.starts), n_jobs)
        return scores
