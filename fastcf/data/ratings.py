"""Ratings: a users x items matrix together with the caller's ids."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy from scipy import sparse

from fastcf.data.arrays import to_arrow
from fastcf.data.event_log import Log, taken
from fastcf.data.ids import Ids, label_columns
from fastcf.data.item_features import features_of, users_as_features
from fastcf.data.item_table import ItemTable
from fastcf.data.rating_scale import Scale, ScaleChoice
from fastcf.data.schema import Schema
from fastcf.data.summary import Summary
from fastcf.data.timeline import Timeline
from fastcf.errors import InputError
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.building import as_csr, union
from fastcf.kernels.sparse.csr import CSR, pack
from fastcf.types import ColumnChoice, Frame, SparseLike
lazy from fastcf.io.reading import read

_NO_TIMES = "this needs times and the data has none; name their column with `time_col`"


@dataclass(eq=False, repr=False, init=False)
class Ratings:
    """One value for each (user, item) pair. Make one with `fastcf.read`, `from_frame` or `from_sparse`.

    The constructor trusts its arguments, and each is also an attribute. `len` counts the pairs.

    Parameters
    ----------
    users, items : Ids
        The sorted ids of the matrix's rows and of its columns.
    matrix : kernels.CSR
        The values, users x items.
    times : ndarray, optional
        The time of each of the matrix's entries.
    has_values : bool, default True
        False when the data had no ratings, and every value is 1.
    summary : Summary, optional
        What reading found. Its counts are taken afresh from the matrix.
    schema : Schema, optional
        How the data was read, and its rating scale. By default the scale is worked out from the values.
    log : Log, optional
        The events that were merged into the matrix. None if each entry is one event.
    has_clock : bool, default True
        Whether the times of different users can be compared. False if they only give each user's own order.
    arrivals : ndarray, optional
        Each entry's row in the source, which puts equal times in order.
    duplicates : str, default "last"
    min_rating : float, optional
        The rules of `fastcf.read` that made the pairs. Rows that are added later follow them too.
    returned : kernels.CSR, optional
        The pairs that were bought and returned. They are not in the matrix, and are never recommended.
    sources : mapping of str to Ratings, optional
        Ratings from other domains, for a model that transfers. `fit` puts them here, so that one object holds all
        that a model learns from.
    item_table : ItemTable, optional
        What is known about the items. It may lack some of `items`, and have others.
    """

    users: Ids
    items: Ids
    matrix: CSR
    times: np.ndarray | None
    has_values: bool
    summary: Summary
    schema: Schema
    log: Log | None
    has_clock: bool
    arrivals: np.ndarray | None
    duplicates: str
    min_rating: float | None
    returned: CSR | None
    sources: Mapping[str, Ratings]
    item_table: ItemTable | None
    # Only on a test set: whether its users are sessions, to be replayed click by click.
    are_sessions: bool = field(default=False, init=False)
    # Only on a test set of new items: the items that training lacks, which are the only ones to rank.
    ranked_items: Ids | None = field(default=None, init=False)
    # Only on a test set: the same set before the pairs that are also in training were removed.
    with_repeats: Ratings | None = field(default=None, init=False)
    # Only on a test set of unseen users: the part of their ratings that the model is shown.
    given: Ratings | None = field(default=None, init=False)

    def __init__(
        self,
        users: Ids,
        items: Ids,
        matrix: CSR,
        times: np.ndarray | None = None,
        has_values: bool = True,
        summary: Summary | None = None,
        schema: Schema | None = None,
        log: Log | None = None,
        has_clock: bool = True,
        arrivals: np.ndarray | None = None,
        duplicates: str = "last",
        min_rating: float | None = None,
        returned: CSR | None = None,
        sources: Mapping[str, Ratings] | None = None,
        item_table: ItemTable | None = None,
    ):
        self.users = users
        self.items = items
        self.matrix = matrix
        self.times = times
        self.has_values = has_values
        self.schema = schema or Schema(scale=Scale.of(matrix.data))
        self.returned = returned
        self.sources = sources or {}
        self.item_table = item_table
        self.log = log
        self.arrivals = arrivals
        self.duplicates = duplicates
        self.min_rating = min_rating
        self.has_clock = has_clock and times is not None
        self.summary = replace(
            summary or Summary(0, 0, 0),
            users=len(users),
            items=len(items),
            ratings=matrix.nnz,
            dislikes=int(np.count_nonzero(self.scale.are_dislikes(matrix.data))),
            dislike_below=self.scale.dislike_below,
            unrated=int(np.count_nonzero(self.scale.are_unrated(matrix.data))),
            unrated_value=self.scale.unrated,
        )

    @classmethod
    def from_log(cls, log: Log, summary: Summary, schema: Schema) -> Ratings:
        """Build ratings by merging a log's repeated pairs. The log is kept only if merging loses information.

        Parameters
        ----------
        log : Log
            The events.
        summary : Summary
            What reading found. What merging finds is added.
        schema : Schema
            How the events were read.
        """
        matrix, times, arrivals, repeats, skipped, returned = log.merged(schema.scale.unrated)
        summary = replace(summary, merged=repeats, skipped=summary.skipped | skipped)
        has_values = log.has_values or log.duplicates == "sum"  # the number of rows is then the value
        holds_more = repeats or skipped or log.quantities is not None or log.undated is not None
        return cls(
            log.users,
            log.items,
            matrix,
            times=times,
            has_values=has_values,
            summary=summary,
            schema=schema,
            log=log if holds_more else None,
            has_clock=log.has_clock,
            arrivals=arrivals,
            duplicates=log.duplicates,
            min_rating=log.min_rating,
            returned=returned,
        )

    def over(self, users: Ids, items: Ids) -> Ratings:
        """Return the ratings with `users` as the rows and `items` as the columns. Ratings with other ids are dropped.

        Parameters
        ----------
        users, items : Ids
            The rows and the columns of the result.
        """
        pairs = Log(self.users, self.items, self.matrix, self.times, arrivals=self.arrivals).over(users, items)
        moved = replace(self, users=users, items=items, matrix=pairs.events, times=pairs.times, arrivals=pairs.arrivals)
        if self.returned is not None:
            moved.returned = Log(self.users, self.items, self.returned).over(users, items).events
        if self.log is not None:  # the log keeps every event, so it needs the old ids as well as the new
            moved.log = self.log.over(Ids.union(users, self.log.users), Ids.union(items, self.log.items))
        return moved

    def with_side_data_of(self, other: Ratings) -> Ratings:
        """Return these ratings with the item table of `other`, and with its ratings from other domains."""
        return replace(self, sources=other.sources, item_table=other.item_table)

    def with_item_table(self, table: ItemTable) -> Ratings:
        """Return these ratings with `table` as their item table. It gives a label to each item that has none."""
        found = table.ids.find(self.items)
        if not (found >= 0).any():
            raise InputError(
                f"{table.source or 'the item table'} shares no id with the ratings: it has {table.ids}, and they have "
                f"{self.items}; its ids must be in a column called id, or named as in the ratings"
            )
        return replace(self, item_table=table).with_labels_from(self.items, table.ids)

    def with_labels_from(self, *labelled: Ids) -> Ratings:
        """Return these ratings with new labels. Each item takes the first label that one of `labelled` has for it."""
        log = None if self.log is None else replace(self.log, items=self.log.items.with_labels_from(*labelled))
        return replace(self, items=self.items.with_labels_from(*labelled), log=log)

    def with_new_items(self) -> Ratings:
        """Return these ratings with an empty column for each item that only the item table has."""
        table = self.item_table
        if table is None or not table.has_features or (self.items.find(table.ids) >= 0).all():
            return self
        return self.over(self.users, Ids.union(self.items, table.ids))

    @cached_property
    def item_rows(self) -> ItemTable | None:
        """Return the item table with one row for each of `items`, in their order."""
        return None if self.item_table is None else self.item_table.over(self.items)

    @cached_property
    def item_features(self) -> Features:
        """Return what says how alike two items are: the item table's features, or else the users who like each."""
        rows = self.item_rows
        return features_of(rows) if rows is not None and rows.has_features else users_as_features(self.likes)

    def describe_items(self) -> str:
        """Return the item table's summary, with how many items have no ratings, and how many have no row."""
        if (table := self.item_table) is None:
            return ""
        rated = self.items.select(self.matrix.column_counts > 0)
        in_both = int(np.count_nonzero(table.ids.find(rated) >= 0))
        return (
            f"{table.summary} Described items with no ratings: {len(table) - in_both:,}. "
            f"Rated items with no description: {len(rated) - in_both:,}."
        )

    def of_visitors(self, users: Ids, rows: np.ndarray, items: np.ndarray, values: np.ndarray) -> Ratings:
        """Return the ratings that other `users` gave to these items, from their events in order of time.

        An event is a position in `rows`, a position in `items`, and one of `values`. Of a pair's events the last
        counts; but if the values are weights for kinds of event, the largest does.
        """
        shape = len(users), len(self.items)
        cells, last, cell_of = np.unique((rows.astype(np.int64) * shape[1] + items)[::-1], True, True)
        kept = values[::-1][last]
        if self.schema.event_weights:
            np.maximum.at(kept, cell_of, values[::-1])
        matrix = pack(*np.divmod(cells, shape[1]), kept, shape)
        return Ratings(users, self.items, matrix, -last, schema=self.schema, has_clock=False)

    def with_scale(self, scale: Scale) -> Ratings:
        """Return the same ratings with another `scale`, which decides, for example, which values are dislikes."""
        return replace(self, schema=replace(self.schema, scale=scale))

    @classmethod
    def from_frame(
        cls,
        frame: Frame,
        user: ColumnChoice = None,
        item: ColumnChoice = None,
        rating: ColumnChoice = None,
        time: ColumnChoice = None,
        **options: Any,
    ) -> Ratings:
        """Build ratings from a table, by the same rules as `fastcf.read`.

        Parameters
        ----------
        frame : pandas, Polars or Arrow table
            A row for each rating.
        user, item, rating, time : str or int, optional
            A column's name, or its number from 1. The last two also take "none". By default they are found.
        **options
            Any other argument of `fastcf.read`, such as `duplicates` or `labels`.
        """
        columns: dict[str, Any] = {"user_col": user, "item_col": item, "rating_col": rating, "time_col": time}
        return read(frame, **(columns | options))

    @classmethod
    def from_sparse(cls, matrix: SparseLike, dislike_below: ScaleChoice = None, unrated: ScaleChoice = None) -> Ratings:
        """Build ratings from a copy of a sparse matrix. The ids are its row and column numbers, even of empty ones.

        Parameters
        ----------
        matrix : SciPy sparse matrix or kernels.CSR
            Users x items. A stored 0 is a rating.
        dislike_below : float or "none", optional
            For ranking, a lower rating is a dislike. By default that is 1 or 2 stars of 5.
        unrated : float or "none", optional
            As in `fastcf.read`.
        """
        source = as_csr(matrix)
        copy = CSR.trusted(source.indptr.copy(), source.indices.copy(), source.data.copy(), source.shape)
        users, items = Ids(np.arange(copy.shape[0]), noun="user"), Ids(np.arange(copy.shape[1]), noun="item")
        scale = Scale.of(copy.data, dislike_below, unrated, is_bare_matrix=True)
        return cls(users, items, copy, schema=Schema(scale=scale))

    @property
    def scale(self) -> Scale:
        """Return the rating scale, which says, for example, which values are dislikes."""
        return self.schema.scale

    @property
    def shape(self) -> tuple[int, int]:
        """Return (the number of users, the number of items)."""
        return self.matrix.shape

    @cached_property
    def likes(self) -> CSR:
        """Return `matrix` without the dislikes. A value that means "not rated" becomes the mean rating of likes."""
        matrix = self.matrix
        if self.summary.dislikes:
            matrix = matrix.select(~self.scale.are_dislikes(matrix.data))
        return self.scale.with_unrated_filled(matrix)

    @cached_property
    def rated(self) -> Ratings:
        """Return these ratings without the entries whose value means "not rated"."""
        return self.select(~self.scale.are_unrated(self.matrix.data)) if self.summary.unrated else self

    @cached_property
    def seen(self) -> CSR:
        """Return the matrix of the items that each user has rated or returned. These are not recommended again."""
        return self.matrix if self.returned is None else union(self.matrix, self.returned)

    @cached_property
    def liked(self) -> CSR:
        """Return the matrix `likes` with every value set to 1, unless the values are weights for kinds of event."""
        return self.likes if self.schema.event_weights else self.likes.binary()

    @cached_property
    def timeline(self) -> Timeline:
        """Return each user's likes, oldest first and with repeats. Raise an error if the data has no times."""
        if self.times is None:
            raise InputError(_NO_TIMES)
        log = self.events().over(self.users, self.items)
        if self.log is None and self.summary.dislikes:  # quicker than having the timeline look each event up
            is_like = ~self.scale.are_dislikes(self.matrix.data)
            log = replace(log, events=self.likes, times=self.times[is_like], arrivals=taken(self.arrivals, is_like))
        return Timeline.of(log, self.likes)

    @property
    def has_common_times(self) -> bool:
        """Return whether the times can be compared between users, and are not all equal."""
        return self.has_clock and self.times is not None and bool(self.times.min() < self.times.max())

    def require_clock(self) -> None:
        """Raise an InputError unless the ratings have times that can be compared between users."""
        if self.times is None:
            raise InputError(_NO_TIMES)
        if not self.has_clock:
            raise InputError("a trend needs common times, and lists give only each user's order")

    def __len__(self) -> int:
        return self.matrix.nnz

    def __repr__(self) -> str:
        return f"<Ratings: {len(self):,} by {len(self.users):,} users of {len(self.items):,} items>"

    def select(self, keep: np.ndarray) -> Ratings:
        """Return the ratings where `keep` is true. The users, items and shape stay the same.

        Parameters
        ----------
        keep : ndarray of bool
            One for each rating, in the order of `to_frame`.
        """
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != (len(self),):
            raise InputError(f"select takes one boolean for each of the {len(self):,} ratings")
        times, arrivals = taken(self.times, keep), taken(self.arrivals, keep)
        selected = replace(self, matrix=self.matrix.select(keep), times=times, arrivals=arrivals)
        selected.given, selected.ranked_items = self.given, self.ranked_items
        selected.are_sessions = self.are_sessions
        if self.log is not None:
            selected.log = self.log.select(selected.holds(self.log.users, self.log.items, self.log.events))
        return selected

    def holds(self, users: Ids, items: Ids, pairs: CSR) -> np.ndarray:
        """Return, for each entry of `pairs`, whether these ratings have a value for the same user id and item id.

        Parameters
        ----------
        users, items : Ids
            The ids of the rows and of the columns of `pairs`.
        pairs : kernels.CSR
            The entries to look for. Their values do not matter.
        """
        return self.matrix.find(pairs.spread(self.users.find(users)), self.items.find(items)[pairs.indices]) >= 0

    def events(self) -> Log:
        """Return the event log that these ratings were merged from. It may have ids that `min_rating` dropped."""
        if self.log is not None:
            return self.log
        return Log(
            self.users,
            self.items,
            self.matrix,
            times=self.times,
            has_values=self.has_values,
            duplicates=self.duplicates,
            min_rating=self.min_rating,
            has_clock=self.has_clock,
            arrivals=self.arrivals,
        )

    def to_arrow(self) -> pa.Table:
        """Return an Arrow table with the columns user and item, then rating, time and labels if the data has them."""
        rows, cols = to_arrow(self.matrix.entry_rows()), to_arrow(self.matrix.indices)
        columns = {"user": self.users.values.take(rows), "item": self.items.values.take(cols)}
        if self.has_values:
            columns["rating"] = to_arrow(self.matrix.data)
        if self.times is not None:
            columns["time"] = to_arrow(self.times)
        columns |= label_columns(self.users, "user", rows) | label_columns(self.items, "item", cols)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `to_arrow` as a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_sparse(self) -> sparse.csr_matrix:
        """Return a copy of the matrix as a `scipy.sparse.csr_matrix`."""
        return self.matrix.to_scipy()
