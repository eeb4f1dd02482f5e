"""`fastcf.similarity`: find the most similar users or items, and report them by id."""

from functools import partial
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, UnknownIdError, check_choice, check_int
from fastcf.io.reading import as_ratings
from fastcf.kernels.similarity.engine import Comparison, Neighbors
from fastcf.kernels.similarity.metrics import Measure, metric_named
from fastcf.kernels.sparse.biases import aggregator_of
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import Client, IdsLike, PartsLike, RatingsLike
lazy from fastcf.distributed.similarity import neighbors_on_cluster

# Defaults for co-rated metrics. Without them, most neighbours are pairs that agree on two ratings by chance.
CORATED_SUPPORT = 3
CORATED_SHRINKAGE = 50.0
# For when no metric is named. Without shrinkage, two items that only one person rated have a cosine of 1.
DEFAULT_SHRINKAGE = 20.0


def similarity(
    ratings: RatingsLike | PartsLike,
    metric: str | None = None,
    between: str = "users",
    k: int = 10,
    *,
    ids: IdsLike | None = None,
    only: IdsLike | None = None,
    exclude: IdsLike | None = None,
    unknown: str = "error",
    min_support: int | None = None,
    shrinkage: float | None = None,
    n_jobs: int = -1,
    client: Client | None = None,
    **settings: Any,
) -> Ranking:
    """Return the k nearest neighbours of every user or item, or only of `ids`.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        With a `client`, also a folder of Parquet parts, a Dask DataFrame or `Parts`, which no one process holds.
    metric : str, optional
        A name in `fastcf.kernels.METRICS`. By default it is binary cosine with `shrinkage=20`; or plain cosine, if the
        values are plainly no ratings or counts, as with embeddings and TF-IDF weights.
    between : {"users", "items"}, default "users"
        What is compared.
    k : int, default 10
        The most neighbours in a list.
    ids : id, label or a list of them, optional
        Whose neighbours to find. By default, everyone's.
    only, exclude : id, label or a list of them, optional
        The neighbours to choose among, and those never to list. They apply before the top k are taken, and change no
        score.
    unknown : {"error", "fallback"}, default "error"
        With "fallback", ids in `only` and `exclude` that the ratings lack are skipped, and counted in the result.
    min_support : int, optional
        The fewest ratings that a pair must share. By default 3 for a co-rated metric, such as pearson, and else 1.
    shrinkage : float, optional
        Lowers the scores of pairs that share little. By default 50 for a co-rated metric, 20 for no metric, else 0.
    n_jobs : int, default -1
        The number of threads; -1 is every core. It never changes the result.
    client : distributed.Client, optional
        Run on this Dask cluster.
    **settings
        `min_score` (default 0): only greater scores are listed. `binary` (default False if a metric is named):
        every rating counts as 1. `discount` ("none" by default, "log" or "sqrt"): common columns count less.
        Also the metric's own, such as `alpha`.

    Returns
    -------
    Ranking
        A co-rated metric adds each pair's `raw` score and its `support`.
    """
    measure_for = partial(checked_measure, metric, between, min_support, shrinkage, **settings)
    measure_for(scale=Scale())  # a mistake in the arguments is found before any data is read
    k, lookup = check_int("k", k), Lookup(unknown)
    is_filtered = only is not None or exclude is not None
    if client is not None:
        if is_filtered:
            raise InputError("`only` and `exclude` work on one machine; leave out `client`")

        return neighbors_on_cluster(ratings, measure_for, k, ids, client).gather()
    data = as_ratings(ratings)
    measure = measure_for(scale=data.scale)
    require_values(measure, data.has_values)
    vocabulary = data.items if measure.rows_are_items else data.users
    rows, k, names = resolve_request(vocabulary, ids, k, measure)
    matrix = _oriented(compared_values(data.matrix, data.scale, measure), measure.rows_are_items, n_jobs)
    if is_filtered:
        allowed = lookup.allowed(vocabulary, np.ones(len(vocabulary)), only, exclude)
        lists = _top_among(measure, matrix, np.flatnonzero(allowed == 1), k, rows, n_jobs)
    else:
        lists = Comparison.of(measure, matrix, n_jobs=n_jobs).top(k, rows, n_jobs, details=measure.metric.corated)
    ranking = Ranking(vocabulary, vocabulary, rows, lists.indices, lists.scores, names, lists.details)
    ranking.unknown = lookup.unknown
    return ranking


def checked_measure(
    metric: str | None = None,
    between: str = "users",
    min_support: int | None = None,
    shrinkage: float | None = None,
    *,
    scale: Scale,
    **settings: Any,
) -> Measure:
    """Check these arguments of `similarity`, fill in their defaults, and return the measure that they describe.

    `scale` describes the data's values, and decides the default when no metric is named.
    """
    if "rows_are_items" in settings:
        raise InputError("rows_are_items is for the kernels; use between")
    binary = settings.pop("binary", None)
    if metric is None and scale.is_measured and not binary:
        metric = "cosine"  # values such as embeddings are compared as they are, with no shrinkage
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


def resolve_request(
    vocabulary: Ids, ids: IdsLike | None, k: int, measure: Measure
) -> tuple[np.ndarray | None, int, tuple[str, str]]:
    """Look up `ids` in `vocabulary`, and limit `k` to the number of other users or items (but at least 1).

    Return the positions (None if `ids` is None, for all), that k, and the names of the result's two id columns.
    """
    names = "item" if measure.rows_are_items else "user", "neighbor"
    try:
        rows = None if ids is None else vocabulary.locate(ids)
    except UnknownIdError as error:
        raise error if measure.rows_are_items else UnknownIdError(f'{error}; an item needs `between="items"`') from None
    return rows, max(min(k, len(vocabulary) - 1), 1), names


def _top_among(
    measure: Measure, matrix: CSR, allowed_rows: np.ndarray, k: int, rows: np.ndarray | None, n_jobs: int
) -> Neighbors:
    """Return the k nearest of `allowed_rows` for each of `rows`, or for every row if that is None.

    Weights such as IDF still come from the whole matrix, so filtering changes no score.
    """
    prepare = measure.preparer(aggregator_of(matrix))
    comparison = Comparison.between(measure, prepare(matrix), prepare(matrix.take(allowed_rows)))
    lists = comparison.top(k + 1, rows, n_jobs, details=measure.metric.corated)  # one may be the row itself
    indices = np.append(allowed_rows, -1).astype(np.int32)[lists.indices]
    is_self = indices == (np.arange(matrix.shape[0]) if rows is None else rows)[:, None]
    # From the row's own position onwards, each entry moves up by one place.
    past_self = np.logical_or.accumulate(is_self, axis=1)[:, :k]

    def without_self(values: np.ndarray) -> np.ndarray:
        return np.where(past_self, values[:, 1:], values[:, :k])

    details = {name: without_self(values) for name, values in lists.details.items()}
    return Neighbors(without_self(indices), without_self(lists.scores), details)


def compared_values(matrix: CSR, scale: Scale, measure: Measure) -> CSR:
    """Return `matrix` as `measure` should see it, when some entries are likes without a rating.

    A metric that compares ratings leaves those entries out. Any other metric gives them the value of a typical like.
    """
    return scale.without_unrated(matrix) if measure.metric.needs_values else scale.with_unrated_filled(matrix)


def _oriented(matrix: CSR, by_item: bool, n_jobs: int = -1) -> CSR:
    """Return the users x items `matrix`, transposed if the rows should be items."""
    return matrix.transpose(n_jobs) if by_item else matrix


def require_values(measure: Measure, has_values: bool) -> None:
    """Raise InputError if the metric compares rating values and the data has none."""
    if measure.metric.needs_values and not has_values:
        raise InputError(
            f"{measure.name} compares rating values and this data has none; "
            'use `metric="cosine"`, or name a column with `rating_col`'
        )


def with_support(ranking: Ranking, ratings: Ratings, shown: int) -> Ranking:
    """Return the first `shown` lists of `ranking`, with a `support` column that counts each pair's shared ratings."""
    first = ranking.lists(0, shown)
    if "support" not in first.extras:
        counting = Comparison.of(Measure("cooccurrence"), _oriented(ratings.matrix, ranking.names[0] == "item"))
        counts = counting.at(np.repeat(np.asarray(first.rows), first.indices.shape[1]), first.indices.ravel())
        first.extras = {**first.extras, "support": counts.reshape(first.indices.shape).astype(np.int32)}
    return first
