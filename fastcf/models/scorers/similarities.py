"""Similarities that a neighbourhood scorer computes as it needs them."""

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

_FEW = 1 / 16  # of the known users; an overlap below this is compared on its own


class Similarities(Protocol):
    def stream(self, queries: Queries) -> Stream:
        """The similarities of the items, or else of the queries' histories, to all known ones."""


@dataclass(frozen=True, eq=False)
class MetricSimilarities(Derived):
    """Similarities between the users or the items of `ratings`, as `measure` says."""

    ratings: Ratings
    measure: Measure
    n_jobs: int

    def among_known(self) -> Comparison:
        known = self._prepared[1]
        return Comparison.between(self.measure, known, known)

    def narrowed(self, queries: Queries) -> tuple[Comparison, np.ndarray | None]:
        """The comparison for `queries`. If its candidates are only the users that some visitors overlap, those too."""
        prepare, known = self._prepared
        if self.measure.rows_are_items:
            return self.among_known(), None
        raters = known.matrix.transpose(queries.n_jobs)  # without it, the engine would pass over all ratings each time
        if queries.known:
            return self.among_known(), None
        visitors = prepare(compared(queries.ratings, self.measure))
        whole = Comparison.between(self.measure, visitors, known)
        if raters.row_counts[visitors.matrix.indices].sum() > _FEW * known.matrix.shape[0]:
            return whole, None
        items, own = in_use(visitors.matrix)
        users, overlap = in_use(raters.take(items))
        if not len(users):
            return whole, None
        terms = (frozen(each[users], np.float64) for each in (known.as_query, known.as_candidate))
        candidates = PreparedRows(overlap.transpose(queries.n_jobs), *terms)
        return Comparison(whole.formula, visitors._replace(matrix=own), candidates), users

    def stream(self, queries: Queries) -> Stream:
        comparison, users = self.narrowed(queries)
        stream = partial(comparison.stream, n_jobs=queries.n_jobs, label="Predicting")
        if users is None:
            return stream

        def stream_of_all(rows: np.ndarray, consume: Consumer, costs: np.ndarray) -> None:
            def spread(part: slice, similarities: np.ndarray) -> None:
                line = np.zeros((1, len(self.ratings.users)), np.float32)
                for place, own in enumerate(similarities, part.start):
                    line[0, users] = own
                    consume(slice(place, place + 1), line)

            stream(rows, spread, costs)

        return stream_of_all

    def towards(self, rows: np.ndarray, n_jobs: int) -> np.ndarray:
        """For each of `rows`, the similarity of every known one to it. A metric need not be symmetric."""
        known = self._prepared[1]
        known.matrix.transpose(n_jobs)
        reverse = known._replace(as_query=known.as_candidate, as_candidate=known.as_query)
        return Comparison.between(self.measure, reverse, reverse).dense(rows, n_jobs)

    @cached_property
    def _prepared(self) -> tuple[Callable[[CSR], PreparedRows], PreparedRows]:
        matrix = compared(self.ratings, self.measure)
        if self.measure.rows_are_items:
            matrix = matrix.transpose(self.n_jobs)
        prepare = self.measure.preparer(aggregator_of(matrix))
        return prepare, prepare(matrix)


def in_use(matrix: CSR) -> tuple[np.ndarray, CSR]:
    """The columns that have entries, and the matrix of only those."""
    columns, indices = np.unique(matrix.indices, return_inverse=True)
    return columns, CSR.trusted(matrix.indptr, indices, matrix.data, (matrix.shape[0], len(columns)))


def compared(ratings: Ratings, measure: Measure) -> CSR:
    """A metric that centres or compares the values needs the low ones too. Any other would take them as likes."""
    return ratings.scale.without_unrated(ratings.matrix) if measure.metric.needs_values else ratings.likes
