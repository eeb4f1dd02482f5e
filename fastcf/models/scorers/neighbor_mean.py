"""Scorers that predict a rating as the similarity-weighted mean of the k nearest neighbours' ratings.

`UserMean` is user-based kNN, and `ItemMean` is item-based kNN. The words subject and target are explained in
`kernels/scoring/knn_pairs.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.kernels import costs, top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.knn_lists import RatingLists, Scales, TakeMeans, neighbor_means
from fastcf.kernels.scoring.knn_pairs import Stream, neighbor_sums
from fastcf.kernels.similarity.job import Consumer
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_means, row_sums
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.scorers.base import PairScorer, at_or, for_each
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.queries import NOTHING, Queries, per_user
from fastcf.models.scorers.reasons import Causes, Reasons
from fastcf.models.scorers.similarities import MetricSimilarities, Similarities, drop_empty_columns
from fastcf.runtime import blocks

CENTERS = ("none", "mean", "zscore", "baseline")
_FEW_ITEMS = 1 / 8  # when less than this share of the catalogue is allowed, scoring pair by pair is faster
_MAX_LIST_PLACES = 1 << 22  # the total length of the lists that are collected at once, which limits memory
_LIST_OVERHEAD = 30  # the extra memory of each such list, counted in places
_MAX_SIMILARITIES = 1 << 26  # the largest dense matrix of similarities that `ItemMean` computes in advance
_NO_SPREAD = 1e-9  # a standard deviation below this share of the overall one is only rounding error


class _Moments(NamedTuple):
    """The mean and standard deviation of each user's or item's ratings. The mean is NaN if there are no ratings."""

    means: np.ndarray
    spreads: np.ndarray


class _NeighborSearch(NamedTuple):
    """Where to find the neighbours for each prediction.

    Prediction i uses the entries of deviations[targets[i]] that are most similar to subjects[i]. In user-based kNN the
    subject is the user and the target is the item, and in item-based kNN it is the other way round.
    """

    subjects: np.ndarray
    targets: np.ndarray
    deviations: CSR
    ids: Ids  # of the possible neighbours
    among_neighbors: bool  # whether the subjects are among the possible neighbours, and so must be skipped


@dataclass(frozen=True, eq=False)
class NeighborMean(PairScorer):
    """Predicts offset + unit * sum(similarity * deviation) / (sum(similarity) + damping) over the k nearest.

    A deviation is a neighbour's (rating - offset) / unit. `center` chooses the offset. It is the overall mean for
    "none", the user's or item's mean for "mean" and "zscore", and the overall mean plus both biases for "baseline". The
    unit is the user's or item's standard deviation for "zscore", and otherwise 1.
    """

    ratings: Ratings
    similarities: Similarities
    biases: Biases
    k: int
    center: str
    damping: float

    def _search(self, queries: Queries, items: np.ndarray) -> _NeighborSearch:
        """Return where to find the neighbours that predict items[i] for the i-th query."""
        raise NotImplementedError

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        """Return the mean and standard deviation that normalise each (query, item) pair: the user's or the item's."""
        raise NotImplementedError

    def _offer_means(self, queries: Queries, lists: RatingLists) -> None:
        """Compute the neighbours' mean normalised rating for every user in `queries` and every item.

        The means are passed to `lists`, which keeps each user's best items.
        """
        raise NotImplementedError

    def _scales(self, queries: Queries) -> tuple[Scales, Scales]:
        """Split the offset and unit that turn a normalised rating back into a rating into user parts and item parts.

        Return (user parts, item parts). A pair's offset is the sum of its two parts, and its unit is their product.
        Either all the users in `queries` must have ratings, or none of them.
        """
        items = np.arange(len(queries.allowed))
        offsets, units = self._offsets_and_units(for_each(queries, items), items)
        item = self.ratings.matrix.indices[0]  # the item that the others are measured from; any rated one will do
        user_scales = Scales(*self._offsets_and_units(queries, np.full(len(queries.rows), item)))
        return user_scales, Scales(offsets - offsets[item], units / units[item])

    def _similarity_stream(self, queries: Queries, search: _NeighborSearch) -> tuple[Stream, _NeighborSearch]:
        """Return a function that computes the similarities for `search` in blocks, and the search to use with it.

        A subclass may compute fewer columns, and then returns a search that is renumbered to match.
        """
        return self.similarities.stream(queries), search

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(items >= 0)
        stream, search = self._similarity_stream(queries, self._search(queries.take(known), items[known]))
        weighted, weights = np.zeros((2, len(items)))
        weighted[known], weights[known] = neighbor_sums(
            stream, search.subjects, search.targets, search.deviations, self.k, search.among_neighbors
        )
        offsets, units = self._offsets_and_units(queries, items)
        return offsets + units * weighted / np.where(weights > 0, weights + self.damping, 1)

    def _is_faster_by_pairs(self, queries: Queries) -> bool:
        """Return whether to make lists by scoring each allowed item as a pair, and not all items at once."""
        return int(np.count_nonzero(queries.allowed == 1)) < _FEW_ITEMS * len(queries.allowed)

    def top(self, queries: Queries, n: int) -> Lists:
        if self._is_faster_by_pairs(queries):
            return super().top(queries, n)
        indices, scores = empty_lists(len(queries.rows), n)
        has_ratings = queries.ratings.matrix.row_counts[queries.rows] > 0
        step = _MAX_LIST_PLACES // (n + _LIST_OVERHEAD) + 1
        for group in (np.flatnonzero(has_ratings), np.flatnonzero(~has_ratings)):
            for start in range(0, len(group), step):
                places = group[start : start + step]
                some = queries.take(places)
                lists = RatingLists(some.request(n), *self._scales(some))
                self._offer_means(some, lists)
                indices[places], scores[places] = lists.finished()
        return indices, scores

    def _compute_means(self, queries: Queries, search: _NeighborSearch, take: TakeMeans) -> None:
        """Compute the neighbours' weighted mean of normalised ratings, and pass the means to `take` in blocks.

        There is a mean for each user in `search.subjects` with every item, or in item-based kNN, for each item there
        with every user in `search.deviations`.
        """
        stream, search = self._similarity_stream(queries, search)
        neighbor_means(
            stream,
            search.subjects,
            search.deviations,
            k=self.k,
            damping=self.damping,
            among_raters=search.among_neighbors,
            take=take,
            n_jobs=queries.n_jobs,
        )

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        pairs = for_each(queries, items)
        search, (offsets, units) = self._search(pairs, items), self._offsets_and_units(pairs, items)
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

    def _offsets_and_units(self, queries: Queries, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset and unit that normalise each (user, item) pair's rating, as (rating - offset) / unit.

        Where the mean that `center` asks for is missing, the offset is the overall mean plus the biases.
        """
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
        """Return the matrix of `queries.ratings`, with each rating replaced by (rating - offset) / unit."""
        matrix = queries.ratings.matrix
        offsets, units = self._offsets_and_units(
            queries._replace(rows=frozen(matrix.entry_rows(), np.uint32)), matrix.indices
        )
        return matrix.with_data((matrix.data - offsets) / units)

    @cached_property
    def _overall_spread(self) -> float:
        return float(self.ratings.matrix.data.std()) or 1.0

    def _row_moments(self, matrix: CSR) -> _Moments:
        """Return each row's mean and standard deviation. A row of equal values gets the overall standard deviation."""
        means, counts = row_means(matrix), matrix.row_counts
        squares = row_sums(matrix.with_data(matrix.data - matrix.spread(means)), squared=True)
        spreads = np.sqrt(squares / np.maximum(counts, 1))
        spreads[spreads <= _NO_SPREAD * self._overall_spread] = self._overall_spread
        return _Moments(np.where(counts > 0, means, np.nan), spreads)


class UserMean(NeighborMean):
    """User-based kNN: the neighbours are the most similar users who rated the item."""

    def _search(self, queries: Queries, items: np.ndarray) -> _NeighborSearch:
        deviations = self._deviations(queries._replace(ratings=self.ratings, known=True))
        raters = deviations.transpose(queries.n_jobs)
        return _NeighborSearch(queries.rows.astype(np.int64), items, raters, self.ratings.users, queries.known)

    def _offer_means(self, queries: Queries, lists: RatingLists) -> None:
        search = self._search(queries, np.arange(len(queries.allowed)))
        self._compute_means(queries, search, lambda users, means: lists.offer(users, slice(None), means))

    @per_user
    def _user_moments(self, queries: Queries) -> _Moments:
        return self._row_moments(queries.ratings.matrix)

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        means, spreads = self._user_moments(queries)
        return _Moments(means[queries.rows], spreads[queries.rows])


class ItemMean(NeighborMean):
    """Item-based kNN: the neighbours are the most similar items that the user rated."""

    similarities: MetricSimilarities

    def _search(self, queries: Queries, items: np.ndarray) -> _NeighborSearch:
        return _NeighborSearch(items, queries.rows, self._deviations(queries), self.ratings.items, True)

    def _offer_means(self, queries: Queries, lists: RatingLists) -> None:
        histories = self._deviations(queries).take(queries.rows)
        items, users = np.arange(len(queries.allowed)), np.arange(len(queries.rows))
        search = _NeighborSearch(items, users, histories, self.ratings.items, True)
        self._compute_means(queries, search, lambda items, means: lists.offer(slice(None), items, means.T))

    def _similarity_stream(self, queries: Queries, search: _NeighborSearch) -> tuple[Stream, _NeighborSearch]:
        """Return a function that computes item similarities in blocks, and the search to use with it.

        When only a few users are scored, they have rated far fewer items than are scored for them. Then only the rated
        items are compared with the catalogue, and the search is renumbered to have only those items as columns.
        """
        counts = self.ratings.matrix.column_counts
        is_asked, is_scored = np.zeros(search.deviations.shape[0], bool), np.zeros(len(counts), bool)
        is_asked[search.targets] = is_scored[search.subjects] = True
        users = np.flatnonzero(is_asked)
        if search.deviations.row_counts[users].sum() > len(counts):
            return super()._similarity_stream(queries, search)
        rated, histories = drop_empty_columns(search.deviations.take(users))
        fits_in_memory = len(rated) * len(counts) <= _MAX_SIMILARITIES
        is_less_work = counts[rated].sum() < counts[is_scored].sum()
        if not (fits_in_memory and is_less_work):
            return super()._similarity_stream(queries, search)
        similarities = self.similarities.similarities_to(rated, queries.n_jobs)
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

        queries = Queries(
            self.ratings, rows, known=True, allowed=request.allowed, barred=NOTHING, n_jobs=request.n_jobs
        )
        stream = self.similarities.stream(queries)
        stream(rows, take_best, np.full(len(rows), costs.SELECTED_CELL * size))
        return indices, scores

    @cached_property
    def _item_moments(self) -> _Moments:
        return self._row_moments(self.ratings.matrix.transpose())

    def _pair_moments(self, queries: Queries, items: np.ndarray) -> _Moments:
        means, spreads = self._item_moments
        return _Moments(at_or(means, items, np.nan), at_or(spreads, items, self._overall_spread))
