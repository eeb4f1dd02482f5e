"""Ratings on a cluster, sharded by user. Models are fitted to these shards, and recommend from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.event_log import Log
from fastcf.data.ids import Ids
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.data.schema import Schema
from fastcf.distributed.reading import Parts, read_into_shards
from fastcf.distributed.session import Session
from fastcf.distributed.shards import Shard, plan_row_ranges
from fastcf.kernels.sparse.csr import CSR, pack
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.scorers.base import Scorer
from fastcf.types import Future


class SharedHeader(NamedTuple):
    """The ids and scale that all shards have in common. Shard i has the users from edges[i] up to edges[i + 1]."""

    users: Ids
    items: Ids
    edges: list[int]
    has_values: bool
    scale: Scale
    returned: CSR | None

    def ratings(self, matrix: CSR, first: int = 0) -> Ratings:
        """Wrap `matrix`, whose rows are the users from position `first` on, as Ratings.

        They use a shallow copy of `matrix`, so whatever they cache is freed with them. Dask would not count that
        memory.
        """
        users = Ids(self.users.values[first : first + matrix.shape[0]], noun="user")
        own = matrix.with_data(matrix.data)
        returned = self.returned and self.returned.take(np.arange(first, first + len(users)))
        return Ratings(
            users, self.items, own, has_values=self.has_values, schema=Schema(scale=self.scale), returned=returned
        )

    def blank(self) -> Ratings:
        """Return Ratings that know every user and item, but hold no ratings."""
        nothing = pack([], [], shape=(len(self.users), len(self.items)))
        return replace(self.ratings(nothing), users=self.users)


class Learned(NamedTuple):
    """A model that was fitted on a cluster. On a worker, `scorer(ratings, *arguments[i])` builds shard i's scorer."""

    scorer: Callable[..., Scorer]
    arguments: Sequence[tuple[Future, ...]]


class Histories:
    """The ratings that `fastcf.read` would give, held on the workers in shards of consecutive users.

    Creating this object reads the parts, and sets `parts.summary`.
    """

    def __init__(self, parts: Parts, session: Session):
        read = read_into_shards(parts, by_item=False, cut=partial(plan_row_ranges, session=session), session=session)
        users, items = read.contents.users, read.contents.items
        has_user, has_item = np.ones(len(users), bool), np.ones(len(items), bool)
        if parts.options.min_rating is not None:  # no other option drops ids
            has_user, has_item = np.isin(np.arange(len(users)), np.concatenate(read.used_rows)), read.used_columns
        kept = [(shard, rows) for shard, rows in zip(read.shards, read.used_rows, strict=True) if len(rows)]
        user_positions, item_positions = np.cumsum(has_user) - 1, np.cumsum(has_item, dtype=np.int32) - 1
        edges = [0, *(int(user_positions[rows[0]]) for _, rows in kept[1:]), int(has_user.sum())]
        new_positions = session.hold((user_positions, item_positions))

        # Renumber the shards so that they refer only to the users and items that are kept.
        self.session = session
        ids = users.select(has_user), items.select(has_item)
        returned = read.returned and Log(users, items, read.returned).over(*ids).events
        self.header = SharedHeader(*ids, edges, read.has_values, read.scale, returned)
        self._held = session.hold(self.header)
        self._matrices = [
            session.submit_near(at, _renumber_shard, shard, new_positions, *edges[at : at + 2])
            for at, (shard, _) in enumerate(kept)
        ]
        del read, kept  # so that the cluster can drop the original shards

        lowest, highest, dislikes, unrated = zip(*self.collect(_extremes_and_counts), strict=True)
        # The lowest and the highest rating, or (1, 1) if no entry has a rating.
        self.scale = (min(lowest), max(highest)) if min(lowest) <= max(highest) else (1.0, 1.0)
        assert parts.summary is not None
        parts.summary = replace(
            parts.summary,
            dislikes=sum(dislikes),
            dislike_below=self.header.scale.dislike_below,
            unrated=sum(unrated),
            unrated_value=self.header.scale.unrated,
        )

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The (start, stop) positions of each shard's users."""
        return list(pairwise(self.header.edges))

    def submit(self, shard: int, function: Callable[..., Any], *arguments: object) -> Future:
        """Run `function(ratings, *arguments)` on the ratings of one shard, and return its future."""
        return self.session.submit_near(
            shard, _call_on_ratings, function, self._held, shard, self._matrices[shard], *arguments
        )

    def map(self, function: Callable[..., Any], *arguments: object) -> list[Future]:
        """Run `function(ratings, *arguments)` on every shard, and return the futures in shard order."""
        return [self.submit(shard, function, *arguments) for shard in range(len(self._matrices))]

    def collect(self, function: Callable[..., Any], *arguments: object) -> Iterator[Any]:
        """Run `function(ratings, *arguments)` on every shard, and fetch the results, which should be small."""
        return self.session.results(self.map(function, *arguments), "Counting")


def _renumber_shard(shard: Shard, new_positions: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> CSR:
    """Return the shard's matrix in the new numbering of users and items, for the users from `start` up to `stop`.

    Every user in that range gets a row, even one who returned every purchase.
    """
    (rows, matrix), (user_positions, item_positions) = shard, new_positions
    counts, columns = np.zeros(stop - start, np.int64), item_positions[-1] + 1
    counts[user_positions[rows] - start] = matrix.row_counts
    indices = matrix.indices if columns == len(item_positions) else item_positions[matrix.indices]
    return CSR.trusted(offsets_of(counts), indices, matrix.data, (len(counts), columns))


def _call_on_ratings(
    function: Callable[..., Any], header: SharedHeader, shard: int, matrix: CSR, *arguments: object
) -> Any:
    return function(header.ratings(matrix, header.edges[shard]), *arguments)


def _extremes_and_counts(ratings: Ratings) -> tuple[float, float, int, int]:
    """Return the lowest rating, the highest rating, the number of dislikes, and the number of unrated entries."""
    values, summary = ratings.rated.matrix.data, ratings.summary
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)), summary.dislikes, summary.unrated
