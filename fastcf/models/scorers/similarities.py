"""Similarities between users or between items, which the kNN scorers compute on demand and do not store."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.knn_pairs import Stream
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.job import Consumer
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.scorers.base import Derived
from fastcf.models.scorers.queries import Queries

# If the visitors' items have at most this many ratings per known user, only the users of those items are compared.
_SMALL_OVERLAP = 1 / 16


class Similarities(Protocol):
    """A source of similarities for a kNN scorer."""

    def stream(self, queries: Queries) -> Stream:
        """Return a function that computes dense rows of similarities, a block at a time.

        An item-based model compares items with all items. A user-based model compares the histories in `queries` with
        all known users.
        """


@dataclass(frozen=True, eq=False)
class MetricSimilarities(Derived):
    """Similarities between the users, or between the items, of `ratings`. `measure` gives the metric and the side."""

    ratings: Ratings
    measure: Measure
    n_jobs: int

    def among_known(self) -> Comparison:
        """Return the comparison of all known users with each other, or of all items if the measure is over items."""
        known = self._prepared[1]
        return Comparison.between(self.measure, known, known)

    def comparison_for(self, queries: Queries) -> tuple[Comparison, np.ndarray | None]:
        """Set up the computation of the similarities that `queries` need, and return (comparison, users).

        `users` is usually None, which means that all known users or items are compared. If `queries` are of new users
        who share items with few known users, only those few are compared, and `users` holds their positions.
        """
        prepare, known = self._prepared
        if self.measure.rows_are_items:
            return self.among_known(), None
        # The matrix keeps its transpose. Without one, the engine would read all the ratings on every call.
        raters = known.matrix.transpose(queries.n_jobs)
        if queries.known:
            return self.among_known(), None
        visitors = prepare(compared(queries.ratings, self.measure))
        whole = Comparison.between(self.measure, visitors, known)
        overlapping_ratings = raters.row_counts[visitors.matrix.indices].sum()
        if overlapping_ratings > _SMALL_OVERLAP * known.matrix.shape[0]:
            return whole, None
        items, own = drop_empty_columns(visitors.matrix)
        users, overlap = drop_empty_columns(raters.take(items))
        if not len(users):
            return whole, None
        as_query, as_candidate = (frozen(each[users], np.float64) for each in (known.as_query, known.as_candidate))
        candidates = PreparedRows(overlap.transpose(queries.n_jobs), as_query, as_candidate)
        return Comparison(whole.formula, visitors._replace(matrix=own), candidates), users

    def stream(self, queries: Queries) -> Stream:
        comparison, users = self.comparison_for(queries)
        stream = partial(comparison.stream, n_jobs=queries.n_jobs, label="Predicting")
        if users is None:
            return stream

        def stream_all_users(rows: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            def widen(part: slice, similarities: np.ndarray) -> None:
                line = np.zeros((1, len(self.ratings.users)), np.float32)
                for place, own in enumerate(similarities, part.start):
                    line[0, users] = own
                    consume(slice(place, place + 1), line)

            stream(rows, widen, costs)

        return stream_all_users

    def similarities_to(self, rows: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return a dense array whose cell (i, j) is the similarity of the known user or item j to rows[i].

        The direction matters, because a metric need not be symmetric.
        """
        known = self._prepared[1]
        known.matrix.transpose(n_jobs)  # the matrix keeps its transpose, which the engine then uses
        reverse = known._replace(as_query=known.as_candidate, as_candidate=known.as_query)
        return Comparison.between(self.measure, reverse, reverse).dense(rows, n_jobs)

    @cached_property
    def _prepared(self) -> tuple[Callable[[CSR], PreparedRows], PreparedRows]:
        """Return the function that prepares rows for the metric, and the known rows prepared by that function."""
        matrix = compared(self.ratings, self.measure)
        if self.measure.rows_are_items:
            matrix = matrix.transpose(self.n_jobs)
        prepare = self.measure.preparer(aggregator_of(matrix))
        return prepare, prepare(matrix)


def drop_empty_columns(matrix: CSR) -> tuple[np.ndarray, CSR]:
    """Return the positions of the columns that have entries, and the matrix with only those columns."""
    columns, indices = np.unique(matrix.indices, return_inverse=True)
    return columns, CSR.trusted(matrix.indptr, indices, matrix.data, (matrix.shape[0], len(columns)))


def compared(ratings: Ratings, measure: Measure) -> CSR:
    """Return the matrix from which `measure` computes similarities: all the ratings, or only the likes.

    A metric that centres or compares values, such as Pearson, needs the low ratings too. Any other metric would count a
    low rating as a like.
    """
    return ratings.scale.without_unrated(ratings.matrix) if measure.metric.needs_values else ratings.likes
