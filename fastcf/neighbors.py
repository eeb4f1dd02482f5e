"""Similar users or items, by id."""

from typing import Any

import numpy as np

from fastcf.data.ratings import Ratings, as_ratings
from fastcf.errors import InputError, choice, whole
from fastcf.kernels.csr import CSR
from fastcf.kernels.engine import Comparison
from fastcf.kernels.metrics import Measure, metric_named
from fastcf.ranking import Ranking

# Without these, most places in a co-rated list go to pairs that agree on two ratings by chance.
CORATED_SUPPORT, CORATED_SHRINKAGE = 3, 50.0


def similarity(
    ratings: Any,
    metric: str = "cosine",
    between: str = "users",
    k: int = 10,
    *,
    ids: Any = None,
    min_support: int | None = None,
    shrinkage: float | None = None,
    n_jobs: int = -1,
    **settings: Any,
) -> Ranking:
    """The k nearest neighbours of every user or item, or only of `ids`.

    `ratings` is `Ratings`, a DataFrame or a SciPy matrix. Co-rated metrics, such as `pearson`,
    default to `min_support=3` and `shrinkage=50`, and report each pair's `raw` score and its
    `support`. `settings` are `min_score`, `binary`, `discount`, and the metric's own.
    """
    corated = metric_named(metric).corated
    measure = Measure(
        metric,
        min_support=(CORATED_SUPPORT if corated else 1) if min_support is None else min_support,
        shrinkage=(CORATED_SHRINKAGE if corated else 0.0) if shrinkage is None else shrinkage,
        rows_are_items=choice("between", between, ("users", "items")) == "items",
        **settings,
    )
    k, data = whole("k", k), as_ratings(ratings)
    require_values(measure, data.has_values)
    vocabulary = data.items if measure.rows_are_items else data.users
    rows = None if ids is None else np.asarray(vocabulary.locate(ids))
    comparison = Comparison.of(measure, oriented(data, measure.rows_are_items, n_jobs), n_jobs=n_jobs)
    lists = comparison.top(max(min(k, len(vocabulary) - 1), 1), rows, n_jobs, details=corated)
    names = (between.removesuffix("s"), "neighbor")
    return Ranking(vocabulary, vocabulary, rows, lists.indices, lists.scores, names, lists.details)


def oriented(ratings: Ratings, items: bool, n_jobs: int = -1) -> CSR:
    """The matrix whose rows are the items, or the users."""
    return ratings.matrix.transpose(n_jobs) if items else ratings.matrix


def require_values(measure: Measure, has_values: bool) -> None:
    if measure.metric.needs_values and not has_values:
        raise InputError(
            f"{measure.name} compares rating values and this data has none; "
            "use --metric cosine, or name a column with --rating-col"
        )


def with_support(ranking: Ranking, ratings: Ratings, shown: int) -> Ranking:
    """The first `shown` lists of `ranking`, with the number of ratings behind each pair."""
    indices = ranking.indices[:shown]
    rows = np.arange(len(indices)) if ranking.rows is None else ranking.rows[:shown]
    extras = {name: values[:shown] for name, values in ranking.extras.items()}
    if "support" not in extras:
        counting = Comparison.of(Measure("cooccurrence"), oriented(ratings, ranking.names[0] == "item"))
        counts = counting.at(np.repeat(rows, indices.shape[1]), indices.ravel())
        extras["support"] = counts.reshape(indices.shape).astype(np.int32)
    return Ranking(ranking.queries, ranking.candidates, rows, indices, ranking.scores[:shown], ranking.names, extras)
