"""Predicting a rating as a similarity-weighted mean of the neighbours that have it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.kernels import costs, top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.knn_lists import RatingLists, Scales, TakeMeans, neighbor_means
from fastcf.kernels.scoring.knn_pairs import Stream, neighbour_sums
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.similarity.job import Consumer
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_means, row_sums
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.scorers.base import PairScorer, at_or, for_each
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.queries import NOTHING, Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons
from fastcf.models.scorers.similarities import MetricSimilarities, Similarities, in_use
from fastcf.runtime import blocks

CENTERS = ("none", "mean", "zscore", "baseline")
_FEW_ITEMS = 1 / 8  # of the catalogue; so few are scored faster pair by pair
_LIST_PLACES, _LIST_ROOM = 1 << 22, 30  # places of lists in the making, and those that each has beyond its length
_HELD_SIMILARITIES = 1 << 26


class _Moments(NamedTuple):
    """Of each user's or item's ratings. The mean is NaN where there are none."""

    means: np.ndarray
    spreads: np.ndarray


class _Search(NamedTuple):
    """For each pair, the neighbours of `subjects[i]` are sought in row `targets[i]` of `deviations`."""

    subjects: np.ndarray
    targets: np.ndarray
    deviations: CSR
    ids: Ids
    among_neighbors: bool  # whether a subject could be found as its own neighbour


@dataclass(frozen=True, eq=False)
class NeighborMean(PairScorer):
    """offset + unit * sum(similarity * deviation) / (sum(similarity) + damping), over the k nearest.

    A deviation is (rating - offset) / unit. `center` picks the offset: the overall mean ("none"), the user's or
    item's mean ("mean", and "zscore" with its spread as the unit), or the mean plus both biases ("baseline").
    """

    ratings: Ratings
    similarities: Similarities
    biases: Biases
    k: int
    center: str
    damping: float

    def _search(self, queries: Queries, items: np.ndarray) -> _Search:
        raise NotImplementedError

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        raise NotImplementedError

    def _means(self, queries: Queries, lists: RatingLists) -> None:
        """Offer `lists` the mean deviation of every item for each of `queries`."""
        raise NotImplementedError

    def _scales(self, queries: Queries) -> tuple[Scales, Scales]:
        """The offsets and units as a part for each query and one for each item. All must have ratings, or none."""
        items = np.arange(len(queries.allowed))
        offsets, units = self._offsets(for_each(queries, items), items)
        item = self.ratings.matrix.indices[0]  # any with ratings will do, to measure the others from
        of_users = Scales(*self._offsets(queries, np.full(len(queries.rows), item)))
        return of_users, Scales(offsets - offsets[item], units / units[item])

    def _streamed(self, queries: Queries, search: _Search) -> tuple[Stream, _Search]:
        """The similarities that `search` needs, and the search as it is in their columns."""
        return self.similarities.stream(queries), search

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(items >= 0)
        stream, search = self._streamed(queries, self._search(queries.take(known), items[known]))
        weighted, weights = np.zeros((2, len(items)))
        weighted[known], weights[known] = neighbour_sums(
            stream, search.subjects, search.targets, search.deviations, self.k, search.among_neighbors
        )
        offsets, units = self._offsets(queries, items)
        return offsets + units * weighted / np.where(weights > 0, weights + self.damping, 1)

    def _is_faster_by_pairs(self, queries: Queries) -> bool:
        return int(np.count_nonzero(queries.allowed == 1)) < _FEW_ITEMS * len(queries.allowed)

    def top(self, queries: Queries, n: int) -> Lists:
        if self._is_faster_by_pairs(queries):
            return super().top(queries, n)
        indices, scores = empty_lists(len(queries.rows), n)
        has_ratings, step = queries.ratings.matrix.row_counts[queries.rows] > 0, _LIST_PLACES // (n + _LIST_ROOM) + 1
        for alike in (np.flatnonzero(has_ratings), np.flatnonzero(~has_ratings)):
            for start in range(0, len(alike), step):
                places = alike[start : start + step]
                some = queries.take(places)
                lists = RatingLists(some.request(n), *self._scales(some))
                self._means(some, lists)
                indices[places], scores[places] = lists.finished()
        return indices, scores

    def _each_mean(self, queries: Queries, search: _Search, take: TakeMeans) -> None:
        """Hand `take` the means of the search's subjects, for all rows of its deviations."""
        stream, (subjects, _, deviations, _, among_neighbors) = self._streamed(queries, search)
        neighbor_means(stream, subjects, deviations, self.k, self.damping, among_neighbors, take, queries.n_jobs)

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        pairs = for_each(queries, items)
        search, (offsets, units) = self._search(pairs, items), self._offsets(pairs, items)
        subjects, subject_of = np.unique(search.subjects, return_inverse=True)
        similarities = np.empty((len(subjects), len(search.ids)), np.float32)
        self.similarities.stream(queries)(subjects, similarities.__setitem__, np.zeros(len(subjects)))
        if search.among_neighbors:
            similarities[np.arange(len(subjects)), subjects] = 0
        found = []
        for place, target in enumerate(search.targets):
            others, deviations = search.deviations.row(target)
            weights = similarities[subject_of[place], others].astype(float)
            best = np.argsort(-weights, kind="stable")[: min(self.k, np.count_nonzero(weights > 0))]
            parts = units[place] * weights[best] * deviations[best] / (weights[best].sum() + self.damping)
            causes = Causes(search.ids.noun, search.ids, others[best], parts)
            found.append(Reasons(offsets[place] + parts.sum(), [causes]))
        return found

    def _offsets(self, queries: Queries, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's (offset, unit). Where there is no mean to go by, the offset is the baseline."""
        offsets, units = np.full(len(items), np.nan), np.ones(len(items))
        if self.center == "none":
            has_user = queries.known | (queries.ratings.matrix.row_counts[queries.rows] > 0)
            offsets[has_user & (items >= 0)] = self.biases.mean
        elif self.center != "baseline":
            offsets, spreads = self._pair_moments(queries, items)
            units = spreads if self.center == "zscore" else units
        missing = np.isnan(offsets)
        if missing.all():
            return self.biases.score_pairs(queries, items), units
        if missing.any():
            offsets[missing] = self.biases.score_pairs(queries.take(missing), items[missing])
        return offsets, units

    @per_user
    def _deviations(self, queries: Queries) -> CSR:
        matrix = queries.ratings.matrix
        offsets, units = self._offsets(queries._replace(rows=frozen(matrix.entry_rows(), np.uint32)), matrix.indices)
        return matrix.with_data((matrix.data - offsets) / units)

    @cached_property
    def _usual_spread(self) -> float:
        return float(self.ratings.matrix.data.std()) or 1.0

    def _row_moments(self, matrix: CSR) -> _Moments:
        means, counts = row_means(matrix), matrix.row_counts
        squares = row_sums(matrix.with_data(matrix.data - matrix.spread(means)), squared=True)
        spreads = np.sqrt(squares / np.maximum(counts, 1))
        spreads[spreads <= 1e-9 * self._usual_spread] = self._usual_spread
        return _Moments(np.where(counts > 0, means, np.nan), spreads)


class UserMean(NeighborMean):
    """The neighbours are the users who rated the item."""

    def _search(self, queries: Queries, items: np.ndarray) -> _Search:
        deviations = self._deviations(queries._replace(ratings=self.ratings, known=True))
        raters = deviations.transpose(queries.n_jobs)
        return _Search(queries.rows.astype(np.int64), items, raters, self.ratings.users, queries.known)

    def _means(self, queries: Queries, lists: RatingLists) -> None:
        search = self._search(queries, np.arange(len(queries.allowed)))
        self._each_mean(queries, search, lambda users, means: lists.offer(users, slice(None), means))

    @per_user
    def _user_moments(self, queries: Queries) -> _Moments:
        return self._row_moments(queries.ratings.matrix)

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        means, spreads = self._user_moments(queries)
        return _Moments(means[queries.rows], spreads[queries.rows])


class ItemMean(NeighborMean):
    """The neighbours are the items that the user rated."""

    similarities: MetricSimilarities

    def _search(self, queries: Queries, items: np.ndarray) -> _Search:
        return _Search(items, queries.rows, self._deviations(queries), self.ratings.items, True)

    def _means(self, queries: Queries, lists: RatingLists) -> None:
        histories = self._deviations(queries).take(queries.rows)
        items, users = np.arange(len(queries.allowed)), np.arange(len(queries.rows))
        search = _Search(items, users, histories, self.ratings.items, True)
        self._each_mean(queries, search, lambda items, means: lists.offer(slice(None), items, means.T))

    def _streamed(self, queries: Queries, search: _Search) -> tuple[Stream, _Search]:
        """A few histories have far fewer items than are scored, and then only those are compared with the rest."""
        counts = self.ratings.matrix.column_counts
        is_asked, is_scored = np.zeros(search.deviations.shape[0], bool), np.zeros(len(counts), bool)
        is_asked[search.targets] = is_scored[search.subjects] = True
        users = np.flatnonzero(is_asked)
        if search.deviations.row_counts[users].sum() > len(counts):
            return super()._streamed(queries, search)
        rated, histories = in_use(search.deviations.take(users))
        if len(rated) * len(counts) > _HELD_SIMILARITIES or counts[rated].sum() >= counts[is_scored].sum():
            return super()._streamed(queries, search)
        similarities = self.similarities.towards(rated, queries.n_jobs)
        similarities[np.arange(len(rated)), rated] = 0

        def stream(items: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            blocks.run_parts(lambda part: consume(part, similarities.T[items[part]].copy()), costs, queries.n_jobs)

        targets = np.searchsorted(users, search.targets)
        return stream, search._replace(targets=targets, deviations=histories, among_neighbors=False)

    def similar_items(self, request: Request) -> Lists:
        rows, size = request.rows, len(request.allowed)
        indices, scores = empty_lists(len(rows), request.n)

        def take_best(part: slice, similarities: np.ndarray) -> None:
            similarities = similarities[:, :size]
            listed = np.where((similarities > 0) & (request.allowed == 1), similarities, np.float32(np.nan))
            listed[np.arange(len(listed)), rows[part]] = np.nan
            indices[part], scores[part] = top_k(listed, request.n, n_jobs=1)

        stream = self.similarities.stream(Queries(self.ratings, rows, True, request.allowed, NOTHING, request.n_jobs))
        stream(rows, take_best, np.full(len(rows), costs.SELECTED_CELL * size))
        return indices, scores

    @cached_property
    def _item_moments(self) -> _Moments:
        return self._row_moments(self.ratings.matrix.transpose())

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        means, spreads = self._item_moments
        return _Moments(at_or(means, items, np.nan), at_or(spreads, items, self._usual_spread))
