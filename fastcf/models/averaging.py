"""Predicting a rating as a similarity-weighted average of the neighbours that have it."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastcf.errors import check_choice, check_int, check_number
from fastcf.kernels import top_k
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.prediction import Stream, neighbour_sums
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_means, row_sums
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.base import Recommender
from fastcf.models.reasons import Causes, Reasons

_PAIRS = 1 << 22  # predictions held at once while ranking


@dataclass(eq=False, repr=False)
class Averaging(Recommender):
    """offset + unit * sum(sim * deviation) / (sum(sim) + damping), where deviation = (rating - offset) / unit.

    `center` picks the offset: the overall mean ("none"), the user's or item's mean ("mean", and
    "zscore" with its spread as the unit), or the mean plus both biases ("baseline").
    """

    by_item: ClassVar[bool] = False

    k: int | None = None
    _: KW_ONLY
    center: str | None = None
    damping: float | None = None

    def _check_averaging(self) -> None:
        check_int("k", self.k)
        check_choice("center", self.center, ("none", "mean", "zscore", "baseline"))
        check_number("damping", self.damping)

    @cached_property
    def _k(self) -> int:
        return check_int("k", self.settings.k)

    def _stream(self, history: CSR) -> Stream:
        """The similarities of the items, or else of the rows of `history`, to all known ones."""
        raise NotImplementedError

    @cached_property
    def _known_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments(self.ratings.transpose(self.n_jobs) if self.by_item else self.ratings)

    def _moments(self, matrix: CSR) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean (NaN if it has none) and spread, with one more row for an unknown id."""
        means, counts = row_means(matrix), matrix.row_counts
        squares = row_sums(matrix.with_data(matrix.data - matrix.spread(means)), squared=True)
        spreads = np.append(np.sqrt(squares / np.maximum(counts, 1)), 0)
        usual = self.ratings.data.std() or 1.0
        return np.append(np.where(counts > 0, means, np.nan), np.nan), np.where(spreads > 1e-9 * usual, spreads, usual)

    def _offsets(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, Any]:
        """Each pair's (offset, unit)."""
        center = self.settings.center
        if center == "baseline":
            return self._baseline(history, rows, items), 1.0
        if center == "none":
            unknown = (rows < 0) | (items < 0)
            return np.where(unknown, self._baseline(history, rows, items), self._biases.mean), 1.0
        means, spreads = self._known_moments if self.by_item or history is self.ratings else self._moments(history)
        own = items if self.by_item else rows
        offsets = means[own]
        missing = np.isnan(offsets)
        if missing.any():
            offsets[missing] = self._baseline(history, rows[missing], items[missing])
        return offsets, spreads[own] if center == "zscore" else 1.0

    def _deviations(self, history: CSR) -> CSR:
        offsets, units = self._offsets(history, history.entry_rows(), history.indices)
        return history.with_data((history.data - offsets) / units)

    @cached_property
    def _known_raters(self) -> CSR:
        deviations = self._deviations(self.ratings)
        return deviations if self.by_item else deviations.transpose(self.n_jobs)

    def _raters(self, history: CSR) -> CSR:
        """A row for each target, holding the deviations of the possible neighbours."""
        return self._deviations(history) if self.by_item and history is not self.ratings else self._known_raters

    def _predict(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        known = np.flatnonzero((rows >= 0) & (items >= 0))
        pairs = (items[known], rows[known]) if self.by_item else (rows[known], items[known])
        among = self.by_item or history is self.ratings
        weighted, weights = np.zeros((2, len(rows)))
        weighted[known], weights[known] = neighbour_sums(
            self._stream(history), *pairs, self._raters(history), self._k, among
        )
        return self._average(history, rows, items, weighted, weights)

    def _average(
        self, history: CSR, rows: np.ndarray, items: np.ndarray, weighted: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        offsets, units = self._offsets(history, rows, items)
        return offsets + units * weighted / np.where(weights > 0, weights + self.settings.damping, 1)

    def _rank(self, history: CSR, request: Request) -> Lists:
        allowed = np.flatnonzero(request.allowed == 1)
        indices, scores = empty_lists(len(request.rows), request.n)
        step = _PAIRS // len(request.allowed) + 1
        for start in range(0, len(indices), step):
            rows = request.rows[start : start + step].astype(np.int64)
            dense = np.full((len(rows), len(request.allowed)), np.nan)
            ratings = self._predict(history, np.repeat(rows, len(allowed)), np.tile(allowed, len(rows)))
            dense[:, allowed] = ratings.reshape(len(rows), len(allowed))
            for line, row in zip(dense, rows, strict=True) if request.barred.nnz else ():
                line[request.barred.row(row)[0]] = np.nan
            indices[start : start + step], scores[start : start + step] = top_k(dense, request.n, n_jobs=self.n_jobs)
        return indices, scores

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        ids, raters, rows = (
            self.items if self.by_item else self.users,
            self._raters(history),
            np.full(len(items), row),
        )
        queries = items if self.by_item else rows[:1]
        similarities = np.empty((len(queries), len(ids)), np.float32)
        self._stream(history)(queries, similarities.__setitem__, np.zeros(len(queries)))
        if self.by_item or history is self.ratings:
            similarities[np.arange(len(queries)), queries] = 0
        units, found = np.broadcast_to(self._offsets(history, rows, items)[1], len(items)), []
        for place, item in enumerate(items):
            others, deviations = raters.row(row if self.by_item else item)
            weights = similarities[place if self.by_item else 0, others].astype(float)
            best = np.argsort(-weights, kind="stable")[: min(self._k, np.count_nonzero(weights > 0))]
            weighted, total = weights[best] * deviations[best], weights[best].sum(keepdims=True)
            score = self._average(history, rows[:1], items[place : place + 1], weighted.sum(keepdims=True), total)
            parts = units[place] * weighted / (total + self.settings.damping)
            found.append(Reasons(score[0], [Causes(ids.noun, ids, others[best], parts)]))
        return found
