"""`fastcf.read` and its relatives, which turn a file, a DataFrame or a sparse matrix into `Ratings`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcf.data.event_log import Log, nothing_left
from fastcf.data.rating_scale import Histogram, Scale, ScaleChoice
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError
from fastcf.io.cleaning.events import OTHER_KIND
from fastcf.io.options import ReadOptions
from fastcf.io.pipeline import DROPPED, read_log, read_log_like
from fastcf.io.sources import blamed_on, is_frame
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import ColumnChoice, Frame, IdsLike, ItemsLike, LabelsLike, Path, RatingsLike
lazy from fastcf.io.items import with_items

OUTSIDE_CORE = "rating whose user or item has too few"  # what the summary calls a rating that the k-core drops
_log = logging.getLogger(__name__)


def read(
    source: Path | Frame,
    *,
    layout: str = "table",
    user_col: ColumnChoice = None,
    item_col: ColumnChoice = None,
    rating_col: ColumnChoice = None,
    time_col: ColumnChoice = None,
    quantity_col: ColumnChoice = None,
    event_col: ColumnChoice = None,
    event_weights: Mapping[str, float] | None = None,
    drop_items: IdsLike | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    date_order: str | None = None,
    duplicates: str = "last",
    min_rating: float | None = None,
    min_user_ratings: int | None = None,
    min_item_ratings: int | None = None,
    dislike_below: ScaleChoice = None,
    unrated: ScaleChoice = None,
    labels: LabelsLike | None = None,
    labels_encoding: str | None = None,
    items: ItemsLike | Sequence[str] | None = None,
) -> Ratings:
    """Read ratings. The result's `summary` says what was used, skipped and merged, and so does `logging`.

    Parameters
    ----------
    source : str, path or DataFrame
        A file, a folder of parts, "-" for standard input, or a name such as "ml-1m".
    layout : {"table", "matrix", "lists", "baskets"}, default "table"
        What a row is: one rating; a user's rating of each item; a user and then their items; or a user's items.
    user_col, item_col, rating_col, time_col, quantity_col, event_col : str or int, optional
        A column's name, or its number from 1. The last four also take "none". By default they are found. The event
        column holds kinds of event, such as view, cart and purchase.
    event_weights : mapping, optional
        How much each kind of event counts, such as `{"view": 1, "purchase": 4}`. Other kinds are left out, and a pair
        gets the largest weight among its rows. By default each kind is a like, except a removal or a refund.
    drop_items : id, label or a list of them, optional
        Items whose rows are left out, such as postage and fees. A model leaves them out of its updates too.
    sep : str, optional
        The separator of a text file. By default it is found.
    encoding : str, default UTF-8
        The encoding of a text file.
    sheet : str, optional
        The sheet of a workbook that has several.
    date_order : {"dmy", "mdy"}, optional
        Whether a date such as 01/03/2024 has the day or the month first. By default the other dates show it.
    duplicates : {"last", "first", "sum", "mean", "max", "min", "error"}, default "last"
        How the rows of one user and item are merged.
    min_rating : float, optional
        Lower ratings are dropped, after merging.
    min_user_ratings, min_item_ratings : int, optional
        Users and items with fewer ratings are then dropped, again and again until all have enough: the k-core.
    dislike_below : float or "none", optional
        For ranking, a lower rating is a dislike. By default that is 1 or 2 stars of 5.
    unrated : float or "none", optional
        The value that marks a like with no rating. By default it is 0 or -1, where many lie below a scale of stars.
    labels : str, path, DataFrame, Series or mapping, optional
        Names for the items: a column of the data, or a table of ids and names.
    labels_encoding : str, default UTF-8
        The encoding of a file of labels.
    items : str, path, DataFrame, ItemTable or list of str, optional
        An item table, as `fastcf.read_items` reads it; or the columns of the data that describe the items. A model
        that is fitted to the result has the table too.

    Returns
    -------
    Ratings
    """
    options = ReadOptions(**{name: value for name, value in locals().items() if name not in ("source", "items")})
    return with_items(_build_and_report(*read_log(source, options), options), items, source)


def read_like(source: Path | Frame, schema: Schema, **options: Any) -> Ratings:
    """Read ratings that belong with earlier data, such as a test set.

    `schema` records how the earlier data was read, and supplies the defaults for the columns, date order and so on.
    """
    return _build_and_report(*read_log_like(source, schema, **options), ReadOptions(**options))


def _build_and_report(log: Log, summary: Summary, schema: Schema, options: ReadOptions) -> Ratings:
    """Turn a log into Ratings, and send the summary to `logging`: as a warning if any rows were unusable."""
    with blamed_on(summary.source):
        ratings = ratings_of_whole_log(log, summary, schema, options)
    # Rows that the caller's own filters dropped do not deserve a warning.
    lost_rows = any(
        not kind.startswith(("rating below", OTHER_KIND, OUTSIDE_CORE, DROPPED)) for kind in ratings.summary.skipped
    )
    _log.log(logging.WARNING if lost_rows else logging.INFO, "%s", ratings.summary)
    return ratings


def is_sparse_matrix(data: object) -> bool:
    return isinstance(data, CSR) or hasattr(data, "tocoo")


def as_ratings(data: RatingsLike, like: Ratings | None = None) -> Ratings:
    """Convert Ratings, a sparse matrix or a DataFrame to Ratings.

    If `like` is given, a DataFrame is read with the same columns and conventions as those ratings.
    """
    if isinstance(data, Ratings):
        return data
    if is_sparse_matrix(data):
        return Ratings.from_sparse(data)
    if is_frame(data):
        return read(data) if like is None else read_like(data, like.schema)
    raise InputError(
        f"expected Ratings, a DataFrame or a SciPy sparse matrix, not {type(data).__name__}; "
        "a file needs fastcf.read, and a dense array scipy.sparse.csr_matrix"
    )


def ratings_of_whole_log(log: Log, summary: Summary, schema: Schema, options: ReadOptions) -> Ratings:
    """Turn the log of a whole data set into Ratings: find the rating scale, merge duplicates and apply the filters.

    The result carries `summary` with the merged rows added, and `schema` with the scale added. Filters such as
    `min_rating` may drop users and items, so this does not suit a log that must share its ids with another.
    """
    # Find the scale before filtering. Otherwise, once `min_rating` drops 1 and 2 stars, 3 would look like a dislike.
    values = Histogram.of(log.events.data if log.has_values else np.empty(0))
    scale = Scale() if schema.event_weights else Scale.of(values, *options.scale_choices)  # a low weight is no dislike
    summary = replace(summary, notes=(*summary.notes, *scale.describe_outliers(values)))
    ratings = Ratings.from_log(log, summary, replace(schema, scale=scale))
    if not len(ratings):
        raise nothing_left(log.merged().skipped)
    if options.core:
        return _keep_k_core(ratings, *options.core)
    return ratings if log.min_rating is None else _without_empty_ids(ratings)


def _keep_k_core(ratings: Ratings, least_of_user: int, least_of_item: int) -> Ratings:
    """Return the k-core: drop users and items with too few ratings, until all that remain have enough.

    The event log loses the same users and items, so that a later split cannot bring them back.
    """
    users, items = k_core(ratings.matrix, least_of_user, least_of_item)
    keep = ratings.matrix.spread(users) & items[ratings.matrix.indices]
    if not keep.any():
        raise InputError("no ratings are left; lower `min_user_ratings` or `min_item_ratings`")
    core = _without_empty_ids(ratings.select(keep))
    if ratings.log is not None:
        core.log = ratings.log.over(core.users, core.items)
    if dropped := len(ratings) - len(core):
        lost = f"{counted(int((~users).sum()), 'user')} and {counted(int((~items).sum()), 'item')}"
        core.summary = replace(
            core.summary,
            skipped=core.summary.skipped | {OUTSIDE_CORE: dropped},
            notes=(*core.summary.notes, f"Dropped {lost} with too few ratings."),
        )
    return core


def k_core(matrix: CSR, least_of_user: int, least_of_item: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two boolean masks: the users and the items that remain in the k-core.

    Counting only ratings among those that remain, each user has at least `least_of_user` ratings, and each item has at
    least `least_of_item`.
    """
    users, items = matrix.entry_rows(), matrix.indices
    while True:  # dropping a user may leave an item short, and so on
        user_stays = np.bincount(users, minlength=matrix.shape[0]) >= least_of_user
        item_stays = np.bincount(items, minlength=matrix.shape[1]) >= least_of_item
        keep = user_stays[users] & item_stays[items]
        if keep.all():
            return user_stays, item_stays
        users, items = users[keep], items[keep]


def _without_empty_ids(ratings: Ratings) -> Ratings:
    """Return the ratings without the users and items that have none."""
    return ratings.over(
        ratings.users.select(ratings.matrix.row_counts > 0), ratings.items.select(ratings.matrix.column_counts > 0)
    )
