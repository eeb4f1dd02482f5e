"""UserKNN and ItemKNN: one implementation, with the matrix turned one way or the other."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastcf.errors import check_choice
from fastcf.io.archive import Archive
from fastcf.kernels.scoring.lists import Lists, Request, SparseTop
from fastcf.kernels.scoring.prediction import Stream
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure, PreparedRows, metric_named
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.averaging import Averaging
from fastcf.models.reasons import Causes, Reasons
from fastcf.neighbors import CORATED_SHRINKAGE, require_values
from fastcf.ratings import Ratings


@dataclass(eq=False, repr=False)
class Neighbourhood(Averaging):
    """Ranks by summed similarity over lists of neighbours. An argument left at None gets its tuned default."""

    # Per feedback: what measured best. The shrinkage and discount belong to that metric alone.
    tuned: ClassVar[dict[str, dict[str, Any]]]

    metric: str | None = None
    _: KW_ONLY
    binary: bool | None = None
    shrinkage: float | None = None
    min_support: int = 1
    discount: str | None = None
    alpha: float | None = None  # these four are settings of some metrics
    beta: float | None = None
    k1: float | None = None
    b: float | None = None

    def _resolved(self) -> Self:
        s = super()._resolved()
        tuned = self.tuned[s.feedback]
        s._fill(metric=tuned["metric"])
        metric = metric_named(str(s.metric))
        if s.metric != tuned["metric"]:
            s._fill(shrinkage=CORATED_SHRINKAGE if metric.corated else 0.0, discount="none")
        if s.center not in (None, "baseline"):
            s._fill(damping=0.0)
        s._fill(**tuned, binary=s.feedback == "implicit" and not metric.needs_values)
        s._fill(center="baseline", damping=0.0, discount="none")
        s._check_averaging()
        s._measure()
        return s

    def _measure(self) -> Measure:
        names = ("binary", "shrinkage", "min_support", "discount", "alpha", "beta", "k1", "b")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return Measure(str(self.metric), rows_are_items=self.by_item, **given)

    def _compared(self, history: CSR) -> CSR:
        """A metric that centres or compares the values needs the low ones too. Any other would take them as likes."""
        return history if metric_named(str(self.settings.metric)).needs_values else self._evidence(history)

    def _prepared(self) -> tuple[Callable[[CSR], PreparedRows], PreparedRows]:
        matrix = self._compared(self.ratings)
        matrix = matrix.transpose(self.n_jobs) if self.by_item else matrix
        prepare = self.settings._measure().preparer(aggregator_of(matrix))
        return prepare, prepare(matrix)

    _sides = cached_property(_prepared)

    def _comparison(self, history: CSR) -> Comparison:
        prepare, known = self._sides
        queries = known if self.by_item or history is self.ratings else prepare(self._compared(history))
        return Comparison.between(self.settings._measure(), queries, known)

    def _stream(self, history: CSR) -> Stream:
        comparison = self._comparison(history)
        return lambda rows, consume, costs: comparison.stream(rows, consume, costs, self.n_jobs, "Predicting")

    def _fit(self, data: Ratings) -> None:
        measure = self.settings._measure()
        require_values(measure, data.has_values)
        # Predicting needs the prepared rows from now on. Ranking does not, so it lets their memory go.
        side = self._prepared()[1] if self.settings.feedback == "implicit" else self._sides[1]
        if self.settings.feedback == "implicit":
            k = min(self._k, side.matrix.shape[0])
            comparison = Comparison.between(measure, side, side)
            self.neighbors, self.similarities, _ = comparison.top(k, None, self.n_jobs)
            asymmetric = not np.array_equal(side.as_query, side.as_candidate)
            if asymmetric and getattr(self.settings, "scoring", None) == "gather":
                # The evidence runs from the user's item to the scored one, which is against a list's direction.
                scored, ranks = np.nonzero(self.neighbors >= 0)
                self.similarities[scored, ranks] = comparison.at(self.neighbors[scored, ranks], scored, self.n_jobs)

    def _learned(self) -> dict[str, Any]:
        implicit = self.settings.feedback == "implicit"
        return {"neighbors": self.neighbors, "similarities": self.similarities} if implicit else {}

    def _restore(self, stored: Archive) -> None:
        if self.settings.feedback == "implicit":
            size = self.ratings.shape[self.by_item]
            self.neighbors = stored.array("neighbors", np.int32, (size, min(self._k, size)), -1, size - 1)
            self.similarities = stored.array("similarities", np.float32, self.neighbors.shape, 0, np.inf)

    def _graph(self) -> CSR:
        return _as_matrix(self.neighbors, self.similarities, len(self.neighbors))

    @cached_property
    def _seen(self) -> CSR:
        return self._known_evidence.binary()

    @cached_property
    def _scorer(self) -> SparseTop:
        raise NotImplementedError

    def _queries(self, history: CSR) -> CSR:
        """The rows that `_scorer` multiplies."""
        raise NotImplementedError

    def _rank(self, history: CSR, request: Request) -> Lists:
        if self.settings.feedback == "explicit":
            return super()._rank(history, request)
        return self._scorer.top(self._queries(history), request)

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        if self.settings.feedback == "explicit":
            return super()._reasons(history, row, items)
        (sources, weights), ids = self._queries(history).row(row), self.items if self.by_item else self.users
        found, into = [], self._scorer.columns.transpose(self.n_jobs)
        for item in items:
            others, strengths = into.row(item)
            shared, mine, theirs = np.intersect1d(sources, others, return_indices=True)
            parts = weights[mine] * strengths[theirs]
            found.append(Reasons(parts.sum(), [Causes(ids.noun, ids, shared, parts)]))
        return found


def _as_matrix(indices: np.ndarray, scores: np.ndarray, columns: int) -> CSR:
    """Lists as sparse rows. They stay in best-first order, which the scorer and `transpose` both allow."""
    listed = indices >= 0
    indptr = offsets_of(np.count_nonzero(listed, axis=1))
    return CSR.trusted(indptr, indices[listed], scores[listed], (len(indices), columns))


@dataclass(eq=False, repr=False)
class UserKNN(Neighbourhood):
    """Scores an item by the similarities of the user's k nearest users who have it."""

    tuned = {
        "implicit": {"k": 100, "metric": "cosine", "shrinkage": 5.0, "discount": "sqrt"},
        "explicit": {"k": 40, "metric": "pearson_baseline", "shrinkage": 100.0, "damping": 0.25},
    }

    @cached_property
    def _scorer(self) -> SparseTop:
        return SparseTop(self._seen)

    _known_queries = cached_property(Neighbourhood._graph)

    def _queries(self, history: CSR) -> CSR:
        if history is self.ratings:
            return self._known_queries
        indices, scores, _ = self._comparison(history).top(self.neighbors.shape[1], None, self.n_jobs)
        return _as_matrix(indices, scores, len(self.users))


@dataclass(eq=False, repr=False)
class ItemKNN(Neighbourhood):
    """Scores an item by its similarities to the user's items.

    With `scoring="gather"` an item of the user's counts if it is among the scored item's k nearest;
    with `"scatter"`, if the scored item is among its k nearest.
    """

    by_item = True
    tuned = {
        "implicit": {"k": 100, "metric": "cosine", "shrinkage": 20.0, "discount": "sqrt"},
        "explicit": {"k": 40, "metric": "pearson_baseline", "shrinkage": 100.0, "damping": 0.25},
    }

    scoring: str = field(default="gather", kw_only=True)

    def _resolved(self) -> Self:
        check_choice("scoring", self.scoring, ("gather", "scatter"))
        return super()._resolved()

    @cached_property
    def _scorer(self) -> SparseTop:
        graph = self._graph()
        return SparseTop(graph.transpose(self.n_jobs) if self.settings.scoring == "gather" else graph)

    def _queries(self, history: CSR) -> CSR:
        return self._seen if history is self.ratings else self._evidence(history).binary()
