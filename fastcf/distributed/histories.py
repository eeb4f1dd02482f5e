"""Ratings in shards of whole users' histories: what a model is fitted to, and what its lists are made from."""

from __future__ import annotations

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
from fastcf.distributed.reading import Parts, shuffled
from fastcf.distributed.session import Session
from fastcf.distributed.shards import even_runs
from fastcf.kernels.sparse.building import pack
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.scorers.base import Scorer
from fastcf.types import Future


class Header(NamedTuple):
    """What all the shards have in common. Shard i has the users from edges[i] up to edges[i + 1]."""

    users: Ids
    items: Ids
    edges: list[int]
    has_values: bool
    scale: Scale
    returned: CSR | None

    def ratings(self, matrix: CSR, first: int = 0) -> Ratings:
        """Some rows, from the `first`. What they derive goes when they do, so Dask need not count it."""
        users = Ids(self.users.values[first : first + matrix.shape[0]], noun="user")
        own = matrix.with_data(matrix.data)
        returned = self.returned and self.returned.take(np.arange(first, first + len(users)))
        return Ratings(
            users, self.items, own, has_values=self.has_values, schema=Schema(scale=self.scale), returned=returned
        )

    def blank(self) -> Ratings:
        """Every user and item, and no ratings."""
        nothing = pack([], [], shape=(len(self.users), len(self.items)))
        return replace(self.ratings(nothing), users=self.users)


class Histories:
    """The ratings that `fastcf.read` would give, on the workers. Reading them sets `parts.summary`."""

    def __init__(self, parts: Parts, session: Session):
        read = shuffled(parts, False, partial(even_runs, session=session), session)
        users, items = read.contents.users, read.contents.items
        has_user, has_item = np.ones(len(users), bool), np.ones(len(items), bool)
        if parts.options.min_rating is not None:  # only that drops ids
            has_user, has_item = np.isin(np.arange(len(users)), np.concatenate(read.used_rows)), read.used_columns
        kept = [(shard, rows) for shard, rows in zip(read.shards, read.used_rows, strict=True) if len(rows)]
        user_places, item_places = np.cumsum(has_user) - 1, np.cumsum(has_item, dtype=np.int32) - 1
        edges = [0, *(int(user_places[rows[0]]) for _, rows in kept[1:]), int(has_user.sum())]
        places = session.hold((user_places, item_places))

        self.session = session
        ids = users.select(has_user), items.select(has_item)
        returned = read.returned and Log(users, items, read.returned).over(*ids).events
        self.header = Header(*ids, edges, read.has_values, read.scale, returned)
        self._held = session.hold(self.header)
        self._matrices = [
            session.submit_near(at, _renumbered, shard, places, *edges[at : at + 2])
            for at, (shard, _) in enumerate(kept)
        ]
        del read, kept  # so that the cluster can drop the shards as they were
        lowest, highest, dislikes, unrated = zip(*self.collect(_extremes_and_counts), strict=True)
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
        """Each shard's first user, and the one after its last."""
        return list(pairwise(self.header.edges))

    def submit(self, shard: int, function: Callable[..., Any], *arguments: object) -> Future:
        """A future of `function(ratings, *arguments)`, for the ratings of one shard."""
        return self.session.submit_near(shard, _applied, function, self._held, shard, self._matrices[shard], *arguments)

    def map(self, function: Callable[..., Any], *arguments: object) -> list[Future]:
        return [self.submit(shard, function, *arguments) for shard in range(len(self._matrices))]

    def collect(self, function: Callable[..., Any], *arguments: object) -> Iterator[Any]:
        """As `map`, but the results, which should be small."""
        return self.session.results(self.map(function, *arguments), "Counting")


def _renumbered(shard: tuple[np.ndarray, CSR], places: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> CSR:
    """The shard over the ids that are kept, with a row for each of its users, even one who returned everything."""
    (rows, matrix), (user_places, item_places) = shard, places
    counts, columns = np.zeros(stop - start, np.int64), item_places[-1] + 1
    counts[user_places[rows] - start] = matrix.row_counts
    indices = matrix.indices if columns == len(item_places) else item_places[matrix.indices]
    return CSR.trusted(offsets_of(counts), indices, matrix.data, (len(counts), columns))


def _applied(function: Callable[..., Any], header: Header, shard: int, matrix: CSR, *arguments: object) -> Any:
    return function(header.ratings(matrix, header.edges[shard]), *arguments)


def _extremes_and_counts(ratings: Ratings) -> tuple[float, float, int, int]:
    values, summary = ratings.rated.matrix.data, ratings.summary
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)), summary.dislikes, summary.unrated


class Learned(NamedTuple):
    """`scorer(histories, *arguments[i])` scores the users of shard i, on a worker."""

    scorer: Callable[..., Scorer]
    arguments: Sequence[tuple[Future, ...]]
