"""Similarities that a neighbourhood scorer computes as it needs them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from fastcf.kernels.scoring.prediction import Stream
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.queries import Queries
from fastcf.models.scorers.base import Derived
from fastcf.ratings import Ratings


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

    def comparison(self, queries: Queries) -> Comparison:
        if queries.known or self.measure.rows_are_items:
            return self.among_known()
        prepare, known = self._prepared
        return Comparison.between(self.measure, prepare(compared(queries.ratings, self.measure)), known)

    def stream(self, queries: Queries) -> Stream:
        return partial(self.comparison(queries).stream, n_jobs=queries.n_jobs, label="Predicting")

    @cached_property
    def _prepared(self) -> tuple[Callable[[CSR], PreparedRows], PreparedRows]:
        matrix = compared(self.ratings, self.measure)
        if self.measure.rows_are_items:
            matrix = matrix.transpose(self.n_jobs)
        prepare = self.measure.preparer(aggregator_of(matrix))
        return prepare, prepare(matrix)


def compared(ratings: Ratings, measure: Measure) -> CSR:
    """A metric that centres or compares the values needs the low ones too. Any other would take them as likes."""
    return ratings.matrix if measure.metric.needs_values else ratings.likes
