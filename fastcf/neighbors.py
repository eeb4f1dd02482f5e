"""`fastcf.similarity`: find the most similar users or items, and report them by id."""

import logging
from collections.abc import Mapping
from copy import copy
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
from fastcf.kernels.scoring.reranking import Reranking
from fastcf.kernels.similarity import vectors
from fastcf.kernels.similarity.association import support_against_chance
from fastcf.kernels.similarity.engine import Comparison, Neighbors
from fastcf.kernels.similarity.metrics import Measure, metric_named
from fastcf.kernels.sparse.biases import Aggregator, aggregator_of
from fastcf.kernels.sparse.building import as_rows
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.selection import without_marked
from fastcf.rules.item_rules import ItemRules
from fastcf.rules.reranking import reranked
from fastcf.types import Client, IdsLike, PartsLike, RatingsLike
lazy from fastcf.distributed.similarity import neighbors_on_cluster

_log = logging.getLogger(__name__)

# Defaults for co-rated metrics. Without them, most neighbours are pairs that agree on two ratings by chance.
CORATED_SUPPORT = 3
CORATED_SHRINKAGE = 50.0
# For when no metric is named. Without shrinkage, two items that only one person rated have a cosine of 1.
DEFAULT_SHRINKAGE = 20.0


def similarity(
    ratings: RatingsLike | PartsLike | np.ndarray,
    metric: str | None = None,
    between: str | None = None,
    k: int = 10,
    *,
    ids: IdsLike | None = None,
    only: IdsLike | None = None,
    exclude: IdsLike | None = None,
    unknown: str = "error",
    where: Mapping[str, Any] | None = None,
    max_per: Mapping[str, int] | None = None,
    diversity: float = 0,
    min_support: int | None = None,
    shrinkage: float | None = None,
    n_jobs: int = -1,
    client: Client | None = None,
    **settings: Any,
) -> Ranking:
    """Return the k nearest neighbours of every user or item, or only of `ids`.

    Parameters
    ----------
    ratings : Ratings, DataFrame, SciPy sparse matrix or 2-D array
        In an array, such as of embeddings, the rows count as users, 0 is a value, and NaN is a missing one. With a
        `client`, also a folder of Parquet parts, a Dask DataFrame or `Parts`, which no one process holds.
    metric : str, optional
        A name in `fastcf.kernels.METRICS`. By default it is binary cosine with `shrinkage=20`; or plain cosine, if the
        values are plainly no ratings or counts, as with embeddings and TF-IDF weights.
    between : {"users", "items"}, optional
        What is compared. By default that is users, but for the metrics lift and confidence, items.
    k : int, default 10
        The most neighbours in a list.
    ids : id, label or a list of them, optional
        Whose neighbours to find. By default, everyone's.
    only, exclude : id, label or a list of them, optional
        The neighbours to choose among, and those never to list. They apply before the top k are taken, and change no
        score.
    unknown : {"error", "fallback"}, default "error"
        With "fallback", ids in `only` and `exclude` that the ratings lack are skipped, and counted in the result.
    where, max_per : mapping, optional
    diversity : float, default 0
        Rules for lists of items, as in a model's `recommend`. `fastcf.read(..., items=)` gives ratings an item table.
    min_support : int, optional
        The fewest ratings that a pair must share. By default 3 for a co-rated metric, such as pearson; for lift and
        confidence, enough to keep chance pairs out of this data; and else 1.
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
        Between items, the default metric adds each pair's `support`: the users or baskets that have both. A co-rated
        metric adds that and its `raw` score, and lift and confidence add that and both of them.
    """
    measure_for = partial(checked_measure, metric, between, min_support, shrinkage, **settings)
    by_item = measure_for(scale=Scale()).rows_are_items  # a mistake in the arguments is found before any data is read
    k, lookup, rules = check_int("k", k), Lookup(unknown), ItemRules(where, max_per, diversity)
    rules.check()
    if any(rules) and not by_item:
        raise InputError('`where`, `max_per` and `diversity` are for lists of items; give `between="items"`')
    is_filtered = only is not None or exclude is not None or any(rules)
    if client is not None:
        if is_filtered:
            raise InputError("`only`, `exclude` and the other rules work on one machine; leave out `client`")
        return neighbors_on_cluster(ratings, measure_for, k, ids, client).gather()

    if isinstance(ratings, np.ndarray):
        measure = measure_for(scale=Scale(is_measured=True))
        if vectors.applies(measure, ratings) and not measure.has_details and not any(rules):
            return _of_vectors(ratings.T if by_item else ratings, measure, k, ids, only, exclude, lookup, n_jobs)
        ratings = from_array(ratings)
    data = as_ratings(ratings)
    measure = measure_for(scale=data.scale)
    require_values(measure, data.has_values)
    vocabulary = data.items if by_item else data.users
    rows, k, names = resolve_request(vocabulary, ids, k, measure)
    matrix = oriented(compared_values(data.matrix, data.scale, measure), by_item, n_jobs)
    measure = with_chosen_support(measure, aggregator_of(matrix))
    if is_filtered:
        allowed = lookup.allowed(vocabulary, np.ones(len(vocabulary)), only, exclude)
        asked = np.arange(len(vocabulary)) if rows is None else rows
        lists = _top_under_rules(measure, matrix, asked, k, *rules.resolve(data, allowed, lookup), n_jobs)
    else:
        lists = Comparison.of(measure, matrix, n_jobs=n_jobs).top(k, rows, n_jobs, details=measure.has_details)
    ranking = Ranking(vocabulary, vocabulary, rows, lists.indices, lists.scores, names, lists.details)
    ranking.unknown = lookup.unknown
    return ranking


def from_array(array: np.ndarray) -> Ratings:
    """Convert an array to ratings. If no value is missing, they count as measurements, such as embeddings."""
    ratings = Ratings.from_sparse(as_rows(array))
    return ratings.with_scale(Scale(is_measured=True)) if len(ratings) == array.size else ratings


def _of_vectors(
    array: np.ndarray,
    measure: Measure,
    k: int,
    ids: IdsLike | None,
    only: IdsLike | None,
    exclude: IdsLike | None,
    lookup: Lookup,
    n_jobs: int,
) -> Ranking:
    """Compare the rows of an array on the dense engine. Their ids are their positions."""
    vocabulary = Ids(np.arange(len(array)), noun="item" if measure.rows_are_items else "user")
    rows, k, names = resolve_request(vocabulary, ids, k, measure)
    allowed = lookup.allowed(vocabulary, np.ones(len(array)), only, exclude)
    indices, scores, _ = vectors.VectorComparison(measure, array).top(k, rows, n_jobs, allowed)
    ranking = Ranking(vocabulary, vocabulary, rows, indices, scores, names)
    ranking.unknown = lookup.unknown
    return ranking


def with_chosen_support(measure: Measure, aggregate: Aggregator) -> Measure:
    """Return `measure`, with its `min_support` set from the data if that was left open."""
    if measure.chooses_support:
        measure = copy(measure)
        measure.min_support, measure.chooses_support = support_against_chance(aggregate), False
        _log.info("A pair must share %d baskets, since fewer could be chance.", measure.min_support)
    return measure


def checked_measure(
    metric: str | None = None,
    between: str | None = None,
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
    shows_support = metric is None and settings["binary"] and settings.get("discount", "none") == "none"
    if metric is None:
        metric = "cosine"
        shrinkage = DEFAULT_SHRINKAGE if shrinkage is None else shrinkage
    corated, is_rule = metric_named(metric).corated, metric_named(metric).is_rule
    between = ("items" if is_rule else "users") if between is None else between
    measure = Measure(
        metric,
        min_support=(CORATED_SUPPORT if corated else 1) if min_support is None else min_support,
        shrinkage=(CORATED_SHRINKAGE if corated else 0.0) if shrinkage is None else shrinkage,
        rows_are_items=check_choice("between", between, ("users", "items")) == "items",
        **settings,
    )
    measure.has_details = bool((shows_support and measure.rows_are_items) or corated or is_rule)
    measure.chooses_support = is_rule and min_support is None
    return measure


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


def _top_under_rules(
    measure: Measure, matrix: CSR, rows: np.ndarray, k: int, allowed: np.ndarray, rules: Reranking | None, n_jobs: int
) -> Neighbors:
    """Return the k nearest of the `allowed` rows for each of `rows`, under any further `rules`.

    Weights such as IDF still come from the whole matrix, so filtering changes no score.
    """
    prepare = measure.preparer(aggregator_of(matrix))
    prepared, allowed_rows = prepare(matrix), np.flatnonzero(allowed == 1)
    comparison = Comparison.between(measure, prepared, prepare(matrix.take(allowed_rows)))

    def nearest(some: np.ndarray, size: int, details: bool) -> Neighbors:
        lists = comparison.top(size + 1, some, n_jobs, details)  # one may be the row itself
        indices = np.append(allowed_rows, -1).astype(np.int32)[lists.indices]
        is_self = indices == some[:, None]
        kept = {name: without_marked(values, is_self) for name, values in lists.details.items()}
        return Neighbors(without_marked(indices, is_self), without_marked(lists.scores, is_self), kept)

    if rules is None:
        return nearest(rows, k, measure.has_details)
    lists = reranked(
        lambda places, size, _: nearest(rows[places], size, False)[:2], len(rows), k, allowed, rules, n_jobs
    )
    whole = Comparison.between(measure, prepared, prepared)
    return Neighbors(*lists, whole.details_at(rows, *lists) if measure.has_details else {})


def compared_values(matrix: CSR, scale: Scale, measure: Measure) -> CSR:
    """Return `matrix` as `measure` should see it, when some entries are likes without a rating.

    A metric that compares ratings leaves those entries out. Any other metric gives them the value of a typical like.
    """
    return scale.without_unrated(matrix) if measure.metric.needs_values else scale.with_unrated_filled(matrix)


def oriented(matrix: CSR, by_item: bool, n_jobs: int = -1) -> CSR:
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
        counting = Comparison.of(Measure("cooccurrence"), oriented(ratings.matrix, ranking.names[0] == "item"))
        counts = counting.at(np.repeat(np.asarray(first.rows), first.indices.shape[1]), first.indices.ravel())
        first.extras = {**first.extras, "support": counts.reshape(first.indices.shape).astype(np.int32)}
    return first
