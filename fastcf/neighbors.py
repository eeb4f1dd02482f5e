"""Similar users or items, by id."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError, UnknownIdError, check_choice, check_int
from fastcf.io.atomic import check_folder
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure, metric_named
from fastcf.kernels.sparse.csr import CSR
from fastcf.ranking import Ranking
from fastcf.ratings import Ratings, as_ratings

if TYPE_CHECKING:
    from fastcf.cluster.results import Pending

# Without these, most places in a co-rated list go to pairs that agree on two ratings by chance.
CORATED_SUPPORT, CORATED_SHRINKAGE = 3, 50.0
# Likewise under plain cosine, where two items that one person rated score 1.
DEFAULT_SHRINKAGE = 20.0


def similarity(
    ratings: Any,
    metric: str | None = None,
    between: str = "users",
    k: int = 10,
    *,
    ids: Any = None,
    min_support: int | None = None,
    shrinkage: float | None = None,
    n_jobs: int = -1,
    client: Any = None,
    **settings: Any,
) -> Ranking:
    """The k nearest neighbours of every user or item, or only of `ids`.

    `ratings` is `Ratings`, a DataFrame or a SciPy matrix. With no `metric`, it is binary cosine with
    `shrinkage=20`. Co-rated metrics, such as `pearson`,
    default to `min_support=3` and `shrinkage=50`, and report each pair's `raw` score and its
    `support`. `settings` are `min_score`, `binary`, `discount`, and the metric's own.

    With a Dask `client` the work runs on its cluster, and `ratings` may also be a folder of Parquet
    parts, a Dask DataFrame, or `fastcf.Parts`, which no one process then holds.
    """
    measure, k = checked_measure(metric, between, min_support, shrinkage, **settings), check_int("k", k)
    if client is not None:
        return _on_cluster(ratings, measure, k, ids, client).gather()
    data = as_ratings(ratings)
    require_values(measure, data.has_values)
    vocabulary = data.items if measure.rows_are_items else data.users
    rows, k, names = _asked(vocabulary, ids, k, measure)
    comparison = Comparison.of(measure, oriented(data, measure.rows_are_items, n_jobs), n_jobs=n_jobs)
    lists = comparison.top(k, rows, n_jobs, details=measure.metric.corated)
    return Ranking(vocabulary, vocabulary, rows, lists.indices, lists.scores, names, lists.details)


def write_similarity(
    ratings: Any, folder: str | PathLike, *, client: Any, k: int = 10, ids: Any = None, **options: Any
) -> int:
    """As `similarity` on a cluster, but the workers write the result as Parquet parts. Returns the rows written."""
    check_folder(folder)
    return _on_cluster(ratings, checked_measure(**options), check_int("k", k), ids, client).write(folder)


def checked_measure(
    metric: str | None = None,
    between: str = "users",
    min_support: int | None = None,
    shrinkage: float | None = None,
    **settings: Any,
) -> Measure:
    """The measure that these arguments of `similarity` ask for."""
    if "rows_are_items" in settings:
        raise InputError("rows_are_items is for the kernels; use between")
    binary = settings.pop("binary", None)
    settings["binary"] = metric is None if binary is None else binary
    if metric is None:
        metric = "cosine"
        shrinkage = DEFAULT_SHRINKAGE if shrinkage is None else shrinkage
    corated = metric_named(metric).corated
    return Measure(
        metric,
        min_support=(CORATED_SUPPORT if corated else 1) if min_support is None else min_support,
        shrinkage=(CORATED_SHRINKAGE if corated else 0.0) if shrinkage is None else shrinkage,
        rows_are_items=check_choice("between", between, ("users", "items")) == "items",
        **settings,
    )


def _asked(vocabulary: Ids, ids: Any, k: int, measure: Measure) -> tuple[np.ndarray | None, int, tuple[str, str]]:
    """The rows wanted, the longest that a list can be, and the names of the result's columns."""
    names = "item" if measure.rows_are_items else "user", "neighbor"
    try:
        rows = None if ids is None else vocabulary.locate(ids)
    except UnknownIdError as error:
        raise error if measure.rows_are_items else UnknownIdError(f'{error}; an item needs `between="items"`') from None
    return rows, max(min(k, len(vocabulary) - 1), 1), names


def _on_cluster(ratings: Any, measure: Measure, k: int, ids: Any, client: Any) -> Pending:
    from fastcf.cluster import pairs, parts, results, session, shards

    cluster, by_item = session.Session(client), measure.rows_are_items
    if parts.is_in_parts(ratings):
        described = ratings if isinstance(ratings, parts.Parts) else parts.Parts(ratings)
        sharded = parts.from_parts(described, by_item, k, cluster)
    else:
        sharded = shards.from_ratings(as_ratings(ratings), by_item, k, cluster)
    require_values(measure, sharded.has_values)
    rows, k, names = _asked(sharded.ids, ids, k, measure)
    blocks = pairs.compare_shards(cluster, measure, sharded.shards, k, rows)
    return results.Pending(cluster, sharded.ids, sharded.ids, rows, k, names, blocks)


def oriented(ratings: Ratings, items: bool, n_jobs: int = -1) -> CSR:
    """The matrix whose rows are the items, or the users."""
    return ratings.matrix.transpose(n_jobs) if items else ratings.matrix


def require_values(measure: Measure, has_values: bool) -> None:
    if measure.metric.needs_values and not has_values:
        raise InputError(
            f"{measure.name} compares rating values and this data has none; "
            'use `metric="cosine"`, or name a column with `rating_col`'
        )


def with_support(ranking: Ranking, ratings: Ratings, shown: int) -> Ranking:
    """The first `shown` lists of `ranking`, with the number of ratings behind each pair."""
    first = ranking.lists(0, shown)
    if "support" not in first.extras:
        counting = Comparison.of(Measure("cooccurrence"), oriented(ratings, ranking.names[0] == "item"))
        counts = counting.at(np.repeat(np.asarray(first.rows), first.indices.shape[1]), first.indices.ravel())
        first.extras = {**first.extras, "support": counts.reshape(first.indices.shape).astype(np.int32)}
    return first
