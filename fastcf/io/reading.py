"""TODO"""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data.event_log import Log, nothing_left
from fastcf.data.k_core import OUTSIDE_CORE, k_core
from fastcf.data.rating_scale import Histogram, Scale, ScaleChoice
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError
from fastcf.io.options import ReadOptions
from fastcf.io.pipeline import read_log, read_log_like
from fastcf.io.sources import blamed_on, is_frame
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import ColumnChoice, Frame, LabelsLike, Path, RatingsLike

if TYPE_CHECKING:
    pass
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
) -> Ratings:
    """Read ratings. The result's `summary` says what was used, skipped and merged, and so does `logging`.

    Parameters
    ----------
    source : str, path or DataFrame
        A file, a folder of parts, "-" for standard input, or a name such as "ml-1m".
    layout : {"table", "matrix", "lists", "baskets"}, default "table"
        What a row is: one rating; a user's rating of each item; a user and then their items; or a user's items.
    user_col, item_col, rating_col, time_col, quantity_col : str or int, optional
        A column's name, or its number from 1. The last three also take "none". By default they are found.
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

    Returns
    -------
    Ratings
    """
    options = ReadOptions(**{name: value for name, value in locals().items() if name != "source"})
    return _as_whole(*read_log(source, options), options)


def read_like(source: Path | Frame, schema: Schema, **options: Any) -> Ratings:
    """As `read`, for a table that goes with other data, such as a test set. `schema` settles what it leaves open."""
    return _as_whole(*read_log_like(source, schema, **options), ReadOptions(**options))


def _as_whole(log: Log, summary: Summary, schema: Schema, options: ReadOptions) -> Ratings:
    with blamed_on(summary.source):
        ratings = ratings_of_whole_log(log, summary, schema, options)
    # What the caller's own filters dropped is no news.
    lost_rows = any(not kind.startswith(("rating below", OUTSIDE_CORE)) for kind in ratings.summary.skipped)
    _log.log(logging.WARNING if lost_rows else logging.INFO, "%s", ratings.summary)
    return ratings


def is_sparse_matrix(data: object) -> bool:
    return isinstance(data, CSR) or hasattr(data, "tocoo")


def as_ratings(data: RatingsLike, like: Ratings | None = None) -> Ratings:
    """`data` as Ratings, whether it is that already, a sparse matrix, or a DataFrame, which is read `like` others."""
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
    """As `from_log`, for all of a data set: it decides the rating scale, and its filters may drop ids.

    Parameters
    ----------
    log : Log
        The events.
    summary : Summary
        What reading found. What merging finds is added.
    schema : Schema
        How the events were read. The scale is added.
    options : ReadOptions
        The arguments of `fastcf.read`.
    """
    # The scale is that of all the rows: once min_rating has dropped 1 and 2 stars, 3 is still no dislike.
    values = Histogram.of(log.events.data if log.has_values else np.empty(0))
    scale = Scale.of(values, *options.scale_choices)
    summary = replace(summary, notes=(*summary.notes, *scale.describe_outliers(values)))
    ratings = Ratings.from_log(log, summary, replace(schema, scale=scale))
    if not len(ratings):
        raise nothing_left(log.merged().skipped)
    if options.core:
        return _core(ratings, *options.core)
    return ratings if log.min_rating is None else _without_empty_ids(ratings)


def _core(ratings: Ratings, least_of_user: int, least_of_item: int) -> Ratings:
    """The k-core. The log loses the same users and items, so that no split of it brings them back."""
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


def _without_empty_ids(ratings: Ratings) -> Ratings:
    return ratings.over(
        ratings.users.select(ratings.matrix.row_counts > 0), ratings.items.select(ratings.matrix.column_counts > 0)
    )
