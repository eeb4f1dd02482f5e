"""The table of metrics. Each entry says how to prepare the values, and which formula turns their sums into a score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity import weighting
from fastcf.kernels.similarity.association import basket_count
from fastcf.kernels.similarity.formulas import (
    BYTE_STEPS,
    CORATED_COSINE,
    DIFFERENCES,
    MOMENTS,
    MSD,
    OVER_PRODUCT,
    OVER_SUM,
    PEARSON,
    PIVOTED,
    PRODUCTS,
    SQUARES,
    Formula,
)
from fastcf.kernels.sparse.biases import Aggregator
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums
from fastcf.kernels.sparse.value_stats import ValueStats

# A term is a row's own part of the denominator, such as its norm. A row has one as query and one as candidate.
Terms = tuple[np.ndarray, np.ndarray]

_ROUNDING_NOISE = 1e-13  # what float64 may leave of a score that should be exactly 0
_EXTREME = 1e60  # Pearson multiplies four values, and float64 must hold the product


def _ones(prepared: CSR, **_: object) -> Terms:
    return (ones := np.ones(prepared.shape[0])), ones


def _norms(prepared: CSR, alpha: float = 0.5, **_: object) -> Terms:
    squares = row_sums(prepared, squared=True)
    as_query = squares**alpha
    return as_query, as_query if alpha == 0.5 else squares ** (1 - alpha)


def _sizes(prepared: CSR, alpha: float, beta: float, **_: object) -> Terms:
    sizes = row_sums(prepared, squared=True)
    return alpha * sizes, beta * sizes


def _own_size(prepared: CSR, **_: object) -> Terms:
    return prepared.row_counts, np.ones(prepared.shape[0])


def _expected_overlap(prepared: CSR, baskets: int, **_: object) -> Terms:
    return prepared.row_counts / max(baskets, 1), prepared.row_counts


def _degrees(prepared: CSR, given: CSR, alpha: float, beta: float, **_: object) -> Terms:
    sums = row_sums(given)
    return sums**alpha, sums**beta


@dataclass(frozen=True)
class Metric:
    """The definition of one similarity metric in `METRICS`.

    `values` weights or centres the rows, `terms` computes each row's own part of the denominator (such as its norm),
    and `kind` selects the formula.
    """

    kind: int = OVER_PRODUCT
    values: Callable[..., weighting.Prepare] = weighting.unchanged
    terms: Callable[..., Terms] = _ones
    settings: Mapping[str, float] = field(default_factory=dict)  # what the caller may set, with the defaults
    fixed: Mapping[str, float] = field(default_factory=dict)
    on_sets: bool = False  # the values are ignored
    centred: bool = False
    non_negative: bool = False  # takes roots or powers of the values
    shrinks: bool = True
    bounded: bool = True  # never above 1
    least_support: int = 1
    is_rule: bool = False  # an association rule, which comes with its support, confidence and lift

    @property
    def corated(self) -> bool:
        return self.kind not in (OVER_PRODUCT, OVER_SUM)

    @property
    def needs_values(self) -> bool:
        return self.corated or self.centred

    @property
    def discounts(self) -> bool:
        return self.kind not in (PEARSON, MSD) and not self.is_rule


METRICS = {
    "cooccurrence": Metric(on_sets=True, shrinks=False, bounded=False),
    "dot": Metric(shrinks=False, bounded=False),
    "cosine": Metric(terms=_norms),
    # Aiolli (2013), "Efficient top-N recommendation for very large scale binary rated datasets".
    "asymmetric_cosine": Metric(terms=_norms, settings={"alpha": 0.5}, bounded=False),
    "jaccard": Metric(OVER_SUM, terms=_sizes, on_sets=True, fixed={"alpha": 1.0, "beta": 1.0}),
    "dice": Metric(OVER_SUM, terms=_sizes, on_sets=True, fixed={"alpha": 0.5, "beta": 0.5}),
    # Tversky (1977), "Features of similarity".
    "tversky": Metric(OVER_SUM, terms=_sizes, on_sets=True, settings={"alpha": 1.0, "beta": 1.0}),
    "confidence": Metric(terms=_own_size, on_sets=True, shrinks=False, is_rule=True),
    "lift": Metric(terms=_expected_overlap, on_sets=True, shrinks=False, bounded=False, is_rule=True),
    # Salton and Buckley (1988), "Term-weighting approaches in automatic text retrieval".
    "tfidf": Metric(values=weighting.tfidf, terms=_norms, non_negative=True),
    # Robertson and Zaragoza (2009), "The probabilistic relevance framework: BM25 and beyond".
    "bm25": Metric(
        values=weighting.bm25, settings={"k1": 1.2, "b": 0.75}, non_negative=True, shrinks=False, bounded=False
    ),
    # Paudel et al. (2016), "Updatable, accurate, diverse, and scalable recommendations for interactive applications".
    "rp3beta": Metric(
        values=weighting.random_walk,
        terms=_degrees,
        settings={"alpha": 1.0, "beta": 0.5},
        non_negative=True,
        shrinks=False,
        bounded=False,
    ),
    "centered_cosine": Metric(values=weighting.subtract_row_means, terms=_norms, centred=True),
    # Resnick et al. (1994), "GroupLens: an open architecture for collaborative filtering of netnews".
    "pearson": Metric(PEARSON, centred=True),
    "corated_cosine": Metric(CORATED_COSINE),
    # Sarwar et al. (2001), "Item-based collaborative filtering recommendation algorithms".
    "adjusted_cosine": Metric(CORATED_COSINE, weighting.subtract_column_means, centred=True),
    # Koren (2010), "Factor in the neighbors: scalable and accurate collaborative filtering".
    "pearson_baseline": Metric(CORATED_COSINE, weighting.subtract_baseline, centred=True, least_support=2),
    # Shardanand and Maes (1995), "Social information filtering: algorithms for automating word of mouth".
    "msd": Metric(MSD),
}
"""Every `Metric`, by the name that `neighbors` and `full` take. Add a row to add a metric."""

_UPPER_BOUNDS = {("asymmetric_cosine", "alpha"): 1, ("bm25", "b"): 1, ("rp3beta", "alpha"): 4, ("rp3beta", "beta"): 4}


def metric_named(name: str) -> Metric:
    return METRICS[check_choice("metric", name, METRICS)]


def _threshold(min_score: float) -> float:
    """Check `min_score`. If float32 would round it up to a round number, as 1 - 1e-9 to 1, keep it just below."""
    threshold = check_number("min_score", -3e38 if min_score == -np.inf else min_score, -3e38, 3e38)
    rounded = float(f"{threshold:.5g}")
    if threshold < rounded and np.float32(rounded) == np.float32(threshold):
        return float(np.nextafter(np.float32(rounded), np.float32(-np.inf)))
    return threshold


class PreparedRows(NamedTuple):
    """Rows whose values are weighted or centred for one metric, with each row's own part of the score's denominator.

    That part, such as the row's norm, can differ between the row as a query and the row as a candidate.
    """

    matrix: CSR
    as_query: np.ndarray
    as_candidate: np.ndarray
    baskets: int = 0  # only for an association rule: the columns of the whole data that have any entry

    def borrowed(self) -> PreparedRows:
        """Return a read-only view for temporary use. A transpose cached on the view is freed with it."""
        terms = frozen(self.as_query, np.float64), frozen(self.as_candidate, np.float64)
        return PreparedRows(self.matrix.with_data(self.matrix.data), *terms, self.baskets)


class Measure:
    """A metric together with its validated settings."""

    has_details = False  # whether lists come with more columns, such as each pair's support
    chooses_support = False  # whether `min_support` is still to be chosen from the data

    def __init__(
        self,
        metric: str = "cosine",
        *,
        min_support: int = 1,
        shrinkage: float = 0.0,
        min_score: float = 0.0,
        binary: bool = False,
        discount: str = "none",
        rows_are_items: bool = False,
        **settings: float,
    ):
        self.name, self.metric = metric, metric_named(metric)
        self.min_support = max(min(check_int("min_support", min_support), 2**62), self.metric.least_support)
        self.shrinkage = check_number("shrinkage", shrinkage)
        self.min_score = _threshold(min_score)
        self.binary = check_choice("binary", binary, (False, True)) or self.metric.on_sets
        self.discount = check_choice("discount", discount, ("none", *weighting.DISCOUNTS))
        self.rows_are_items = rows_are_items
        self.settings = {**self.metric.fixed, **self.metric.settings}
        for name, value in settings.items():
            if name not in self.metric.settings:
                known = ", ".join(self.metric.settings) or "none of its own"
                raise InputError(f"unknown argument {name!r}; the settings of {metric} are: {known}")
            self.settings[name] = check_number(name, value, most=_UPPER_BOUNDS.get((metric, name), 1e6))
        if self.shrinkage and not self.metric.shrinks:
            raise InputError(f"{metric} takes no shrinkage; leave it out, or use cosine")
        if discount != "none" and not self.metric.discounts:
            raise InputError(f"{metric} takes no discount; leave it out, or use centered_cosine")
        if binary and self.metric.centred:
            raise InputError(f"{metric} needs rating values, and binary drops them; use cosine")

    def preparer(self, aggregate: Aggregator) -> Callable[[CSR], PreparedRows]:
        """Compute the statistics of the whole data, and return a function that prepares any of its rows."""

        def aggregate_given(function: Callable[[CSR], Any]) -> Any:
            return aggregate(lambda part: function(self._checked_values(part)))

        steps = [self.metric.values(aggregate_given, rows_are_items=self.rows_are_items, **self.settings)]
        if self.discount != "none":
            steps.append(weighting.discounted(aggregate, self.discount))

        baskets = basket_count(aggregate) if self.metric.is_rule else 0

        def prepare(matrix: CSR) -> PreparedRows:
            prepared = given = self._checked_values(matrix)
            for step in steps:
                prepared = step(prepared)
            terms = self.metric.terms(prepared, given=given, baskets=baskets, **self.settings)
            return PreparedRows(prepared, frozen(terms[0], np.float64), frozen(terms[1], np.float64), baskets)

        return prepare

    def _checked_values(self, matrix: CSR) -> CSR:
        if self.binary:
            return matrix.binary()
        values = matrix.value_stats
        if values.signed and self.metric.non_negative:
            raise InputError(f"{self.name} cannot take negative values; drop them, or use binary or cosine")
        if values.largest > _EXTREME or 0 < values.largest < 1 / _EXTREME:
            raise InputError(f"values of size {values.largest:g} are past the limit of 1e±60; rescale them")
        return matrix

    def _sums_with_count(self, values: ValueStats) -> int:
        """Choose which sums the kernels take for each pair of rows, when one of them must count the shared columns."""
        if self.metric.kind == MSD:
            return DIFFERENCES
        if self.metric.kind == PEARSON:  # sums of small whole or half numbers are exact, and need no pivots
            return MOMENTS if values.fits(BYTE_STEPS) else PIVOTED
        return SQUARES

    def formula(self, values: ValueStats) -> Formula:
        """Return the cheapest formula that is exact for prepared values with these statistics."""
        metric, min_score = self.metric, self.min_score
        if values.positive and not metric.corated:
            min_score = max(min_score, 0.0)  # only a pair that shares no column can score 0
        # With a negative threshold, only the count tells a real score of 0 from a pair that shares no column.
        needs_count = metric.corated or ((self.min_support > 1 or min_score < 0) and not values.all_ones)
        may_cancel = metric.centred or (metric.bounded and values.signed and metric.kind != MSD)
        return Formula(
            kind=metric.kind,
            sums=self._sums_with_count(values) if needs_count else PRODUCTS,
            overlap=1 - self.settings["alpha"] - self.settings["beta"] if metric.kind == OVER_SUM else 0.0,
            shrinkage=self.shrinkage,
            min_support=float(self.min_support) if needs_count or values.all_ones else -np.inf,
            ceiling=1.0 if metric.bounded else float(np.finfo(np.float32).max),
            noise=_ROUNDING_NOISE if may_cancel else 0.0,
            min_score=min_score,
        )
