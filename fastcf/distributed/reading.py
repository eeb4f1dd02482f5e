"""The first reading of the parts: their ids, their scale, and the conventions that they must be read by."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import to_numpy
from fastcf.data.event_log import nothing_left
from fastcf.data.ids import Ids
from fastcf.data.rating_scale import Histogram, Scale
from fastcf.data.summary import Summary
from fastcf.distributed.session import Session
from fastcf.distributed.shards import Sharded, plan
from fastcf.errors import InputError
from fastcf.io import labels, pipeline
from fastcf.io.cleaning.conventions import Clues, Conventions
from fastcf.io.contents import Contents
from fastcf.io.options import ReadOptions
from fastcf.io.pipeline import check_part, sum_of
from fastcf.io.sources import Part, blamed_on, find_parts, name_of
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import Groups, offsets_of
from fastcf.runtime import blocks
from fastcf.types import Future, PartsLike, PartsSource

_MERGED_AT_ONCE = 16  # parts' ids


class Census(NamedTuple):
    """What some parts hold, with the number of rows of each id on the side that is sharded."""

    contents: Contents
    counts: np.ndarray
    values: Histogram  # of the rows' ratings


class _Scan(NamedTuple):
    """Of one part: its clues, or the error that it raised; and its census. An empty part has neither."""

    clues: Clues | InputError | None
    census: Census | None = None


def ids_of(contents: Contents, side: str) -> Ids:
    return contents.items if side == "item" else contents.users


def survey(
    inputs: list[Part], options: ReadOptions, side: str, session: Session
) -> tuple[dict[str, str], Conventions, Census]:
    """The (names of the columns, conventions, census). Parts that prove not to be clean are scanned again."""

    def scan(conventions: Conventions) -> list[Future]:
        return [session.submit(_scan, *part, options, conventions, side) for part in inputs]

    def fetched(scans: list[Future], field: str) -> Iterator[Any]:
        found = session.results([session.submit(attrgetter(field), each) for each in scans], "Reading ids")
        return (each for each in found if each is not None)

    scans = scan(Conventions())
    found = list(fetched(scans, "clues"))
    for error in (each for each in found if isinstance(each, InputError)):
        raise error  # that of the first part, as on one machine, and not that of the quickest worker
    clues = sum_of(found)
    conventions = clues.settle(options)
    if not conventions.are_plain:
        scans = scan(conventions)
    return clues.names, conventions, _merged(fetched(scans, "census"), side)


def _scan(content: Any, name: str, options: ReadOptions, conventions: Conventions, side: str) -> _Scan:
    try:
        with blamed_on(""):
            part = check_part(Part(content, name), options)
    except InputError as error:
        return _Scan(error)
    if part is None:
        return _Scan(None)
    rows = part.cleaned(conventions)
    contents = Contents.of(rows)
    ids = ids_of(contents, side)
    counts = np.bincount(pipeline.positions_in(ids, getattr(rows, side)), minlength=len(ids))
    values = to_numpy(rows.values["rating"]) if "rating" in rows.values else np.empty(0)
    return _Scan(part.clues, Census(contents, counts, Histogram.of(values)))


def _merged(censuses: Iterable[Census], side: str) -> Census:
    """A few at a time, since each may hold most of the ids."""
    rest = iter(censuses)
    total = next(rest)
    while more := list(islice(rest, _MERGED_AT_ONCE)):
        some = total, *more
        contents = Contents.union([census.contents for census in some])
        ids = ids_of(contents, side)
        counts = np.zeros(len(ids), np.int64)
        for census in some:
            counts[ids.find(ids_of(census.contents, side))] += census.counts
        total = Census(contents, counts, Histogram.merged(each.values for each in some))
    return total


# Sharding ratings that no one process can hold. Every step of reading is the local reader's own.
#
# The parts are read once for their ids and clues, and once more to send each rating to its shard.
_SORTED_AT_ONCE = 1_000_000  # ratings


class Parts:
    """A folder of parts, or a Dask DataFrame, for workers to read.

    Parameters
    ----------
    source : str, path or dask.dataframe.DataFrame
        A path must be the same on the workers.
    **options
        As in `fastcf.read`, but `labels` cannot be a column of the data, and there is no `min_user_ratings` or
        `min_item_ratings`.

    Attributes
    ----------
    summary : Summary or None
    scale : Scale or None
        Both are set once the workers have read it.
    """

    def __init__(self, source: PartsSource, **options: Any):
        self.source = source
        self.options = ReadOptions(**options)
        if self.options.core:
            raise InputError(
                "`min_user_ratings` and `min_item_ratings` need all the ratings in one process, and workers read "
                "parts; leave them out, or read the data on one machine"
            )
        self.summary: Summary | None = None
        self.scale: Scale | None = None


class _Routes(NamedTuple):
    """How to read the parts, and where each rating goes."""

    options: ReadOptions
    conventions: Conventions
    census: Census
    scale: Scale
    side: str
    shard_of: np.ndarray
    shards: int


class _ShardFacts(NamedTuple):
    """What the client needs to know of a shard."""

    rows: np.ndarray  # those that have ratings
    ratings: int
    repeats: int
    skipped: Counter[str]
    used_columns: np.ndarray  # as bits
    returned: tuple[np.ndarray, np.ndarray]  # the users and items of the pairs that were returned


class Shuffled(NamedTuple):
    """Futures of (rows, matrix), which leave out the rows with no ratings; and what is known of the whole."""

    contents: Contents
    shards: list[Future]
    used_rows: list[np.ndarray]  # of each shard
    used_columns: np.ndarray  # as booleans
    has_values: bool
    scale: Scale
    returned: CSR | None


def as_parts(source: PartsLike) -> Parts:
    return source if isinstance(source, Parts) else Parts(source)


def is_in_parts(source: object) -> TypeGuard[PartsLike]:
    return isinstance(source, Parts | str | os.PathLike) or hasattr(source, "to_delayed")


def from_parts(parts: Parts, by_item: bool, k: int, session: Session) -> Sharded:
    """Shard the rows of the items, or of the users, to be compared."""
    read = shuffled(parts, by_item, partial(plan, k=k, session=session), session)
    return Sharded(read.contents.items if by_item else read.contents.users, read.shards, read.has_values, read.scale)


def shuffled(parts: Parts, by_item: bool, cut: Callable[[np.ndarray], list[np.ndarray]], session: Session) -> Shuffled:
    """Read the parts into the shards that `cut` makes of the rows' counts, and set `parts.summary`."""
    name, side, options = name_of(parts.source), "item" if by_item else "user", replace(parts.options, labels=None)
    with blamed_on(name):
        inputs, notes = _inputs(parts.source, session)
        names, conventions, census = survey(inputs, options, side, session)
        contents = census.contents._replace(notes=(*notes, *census.contents.notes))
        contents.require_rows()
        planned = cut(census.counts)
        shard_of = np.empty(len(census.counts), np.int32)
        for at, rows in enumerate(planned):
            shard_of[rows] = at
        scale = Scale.of(census.values, *options.scale_choices)
        routes = _Routes(options, conventions, census, scale, side, shard_of, len(planned))
        shards, facts = _shuffle(inputs, routes, session)
        bits = np.bitwise_or.reduce([shard.used_columns for shard in facts])
        used_columns = np.unpackbits(bits, count=len(contents.users if by_item else contents.items)).view(bool)
        summary = _with_sizes(contents.summary(name, names, conventions, options), facts, used_columns, by_item)
        if options.min_rating is None:  # only that drops ids; one whose goods were all returned stays known
            summary = replace(summary, users=len(contents.users), items=len(contents.items))
    if parts.options.labels is not None:
        contents, summary = labels.from_source(contents, summary, parts.options)
    parts.summary, parts.scale = summary, scale
    has_values = "rating" in names or options.duplicates == "sum"
    users, items = map(np.concatenate, zip(*(shard.returned for shard in facts), strict=True))
    returned = pattern(users, items, (len(contents.users), len(contents.items))) if len(users) else None
    return Shuffled(contents, shards, [shard.rows for shard in facts], used_columns, has_values, scale, returned)


def _inputs(source: PartsSource, session: Session) -> tuple[list[Part], list[str]]:
    if hasattr(source, "to_delayed"):
        frames = session.client.compute(source.to_delayed())
        return [Part(frame, f"partition {at}") for at, frame in enumerate(frames)], []
    return find_parts(source)


def _shuffle(inputs: list[Part], routes: _Routes, session: Session) -> tuple[list[Future], list[_ShardFacts]]:
    """Futures of the shards, and their facts. It empties `inputs`, so that the cluster can drop them."""
    held, count, pieces = session.hold(routes), len(inputs), []
    for number in range(count):
        # Parts are often in the order of their ids, and most of one's rows then stay where it is read.
        split = session.submit_near(number * routes.shards // count, _split, *inputs.pop(0), held)
        pieces.append([session.submit(itemgetter(at), split, priority=1) for at in range(routes.shards)])
    built = [session.submit_near(at, _assembled, at, held, *own) for at, own in enumerate(zip(*pieces, strict=True))]
    shards, facts = ([session.submit(itemgetter(at), both, priority=1) for both in built] for at in (0, 1))
    del split, pieces, built
    return shards, list(session.results(facts, "Sharding"))


def _split(content: Any, name: str, routes: _Routes) -> list[dict[str, np.ndarray]]:
    """One part's rows for each shard."""
    if (part := check_part(Part(content, name), routes.options)) is None:
        return [{}] * routes.shards
    columns = pipeline.as_arrays(part.cleaned(routes.conventions), routes.census.contents)
    groups = Groups.of(routes.shard_of[columns[routes.side]], routes.shards)
    picks = dict(zip(groups.keys.tolist(), np.split(groups.order, groups.starts[1:-1]), strict=False))
    return [_taken(columns, picks.get(at, groups.order[:0])) for at in range(routes.shards)]


def _taken(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {role: column.take(rows) for role, column in columns.items()}


def _assembled(at: int, routes: _Routes, *pieces: dict[str, np.ndarray]) -> tuple[tuple[np.ndarray, CSR], _ShardFacts]:
    """One shard and its facts. Sorting takes much memory, so it goes a range of rows at a time."""
    side, contents, own = routes.side, routes.census.contents, np.flatnonzero(routes.shard_of == at)
    rows, arrays, repeats, skipped = [], [], 0, Counter[str]()
    returned = [np.empty((2, 0), np.int32)]
    for start, stop in blocks.cut_every(np.cumsum(routes.census.counts[own]), _SORTED_AT_ONCE):
        first, last = own[start], own[stop - 1]
        in_range = [
            _taken(piece, np.flatnonzero((piece[side] >= first) & (piece[side] <= last))) for piece in pieces if piece
        ]
        log = pipeline.sorted_log(pipeline.concatenated(in_range), contents.users, contents.items, routes.options)
        pipeline.require_times(log, routes.conventions, routes.options)
        merged = log.merged(routes.scale.unrated)
        matrix = merged.matrix.transpose(1) if side == "item" else merged.matrix
        rows.append(np.flatnonzero(matrix.row_counts))  # merging may have emptied some
        arrays.append((matrix.row_counts[rows[-1]], matrix.indices, matrix.data))
        repeats += merged.repeats
        if merged.returned is not None:
            returned.append(np.stack([merged.returned.entry_rows(), merged.returned.indices]))
        skipped.update(merged.skipped)
    pa.default_memory_pool().release_unused()  # Dask cannot spill what Arrow keeps for itself
    lengths, indices, data = (np.concatenate(each) for each in zip(*arrays, strict=True))
    shard = CSR.trusted(offsets_of(lengths), indices, data, (len(lengths), matrix.shape[1]))
    used_rows = np.concatenate(rows)
    used_columns = np.packbits(shard.column_counts > 0)
    facts = _ShardFacts(used_rows, shard.nnz, repeats, skipped, used_columns, tuple(np.hstack(returned)))
    return (used_rows, shard.with_data(data)), facts  # without the column counts


def _with_sizes(summary: Summary, facts: list[_ShardFacts], used_columns: np.ndarray, by_item: bool) -> Summary:
    skipped = dict(sum((shard.skipped for shard in facts), Counter()))
    rows = sum(len(shard.rows) for shard in facts)
    if not rows:
        raise nothing_left(skipped)
    columns = int(used_columns.sum())
    return replace(
        summary,
        users=columns if by_item else rows,
        items=rows if by_item else columns,
        ratings=sum(shard.ratings for shard in facts),
        merged=sum(shard.repeats for shard in facts),
        skipped=summary.skipped | skipped,
    )
