"""Reading ratings that no single process can hold into shards, by the same rules as the local reader.

The workers read each part twice. The first pass finds the ids, the rating scale, and the conventions (such as the
decimal mark and the order of dates). The second pass sends each rating to its shard.
"""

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
from fastcf.distributed.shards import Shard, ShardedRows, plan_comparison
from fastcf.errors import InputError
from fastcf.io import labels, pipeline
from fastcf.io.cleaning.conventions import Clues, Conventions
from fastcf.io.cleaning.rows import Contents
from fastcf.io.options import ReadOptions
from fastcf.io.pipeline import check_part, sum_of
from fastcf.io.sources import Part, blamed_on, find_parts, name_of
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import Groups, offsets_of
from fastcf.runtime import blocks
from fastcf.types import Future, PartsLike, PartsSource

_CENSUSES_PER_MERGE = 16  # merging more at once takes more memory, since each may hold most of the ids
_RATINGS_PER_SORT = 1_000_000  # limits the memory that sorting takes on a worker


class Parts:
    """Ratings for Dask workers to read piece by piece: a folder of files ("parts"), or a Dask DataFrame.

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
        Both are None until the workers have read the source.
    """

    def __init__(self, source: PartsSource, **options: Any):
        self.source = source
        if "items" in options:
            raise InputError("`items` works on one machine; for names alone, give `labels`")
        self.options = ReadOptions(**options)
        if self.options.event_weights or self.options.drop_items is not None:
            raise InputError("`event_weights` and `drop_items` work on one machine; read the data there")
        if self.options.core:
            raise InputError(
                "`min_user_ratings` and `min_item_ratings` need all the ratings in one process, and workers read "
                "parts; leave them out, or read the data on one machine"
            )
        self.summary: Summary | None = None
        self.scale: Scale | None = None


class ShardedRatings(NamedTuple):
    """Ratings that have been read into shards, and what is known about them as a whole."""

    contents: Contents
    shards: list[Future]  # each gives a `Shard`, which leaves out the rows with no ratings
    used_rows: list[np.ndarray]  # the rows in each shard
    used_columns: np.ndarray  # whether each column has a rating
    has_values: bool
    scale: Scale
    returned: CSR | None  # users x items: the purchases that were returned


class _Census(NamedTuple):
    """The ids found in some input files, with the number of rows for each id and the counts of the rating values."""

    contents: Contents
    counts: np.ndarray  # the number of input rows for each id of the sharded side
    values: Histogram  # of the rating values


class _PartScan(NamedTuple):
    """What the first pass found in one input file or partition. Both fields are None if it is empty."""

    clues: Clues | InputError | None  # evidence of how numbers, dates and ids are written, or the error from reading
    census: _Census | None = None


class _Routes(NamedTuple):
    """What a worker needs for the second pass: how to read a part, and which shard each rating goes to."""

    options: ReadOptions
    conventions: Conventions
    census: _Census
    scale: Scale
    side: str  # "user" or "item": whose rows are sharded
    shard_of: np.ndarray  # the shard of each id on that side
    shard_count: int


class _ShardFacts(NamedTuple):
    """The counts that the client needs from one shard."""

    rows: np.ndarray  # the rows that have ratings
    ratings: int
    repeats: int  # input rows that were merged into another row for the same pair
    skipped: Counter[str]  # the number of input rows that were skipped, by reason
    used_columns: np.ndarray  # packed bits: whether each column has a rating
    returned: tuple[np.ndarray, np.ndarray]  # the users and items of the pairs that were returned


def as_parts(source: PartsLike) -> Parts:
    return source if isinstance(source, Parts) else Parts(source)


def is_in_parts(source: object) -> TypeGuard[PartsLike]:
    """Return whether the workers should read `source` themselves: a path, a Dask DataFrame or `Parts`."""
    return isinstance(source, Parts | str | os.PathLike) or hasattr(source, "to_delayed")


def shard_parts(parts: Parts, by_item: bool, k: int, session: Session) -> ShardedRows:
    """Read `parts` into shards of items or of users, sized for finding each row's k nearest neighbours."""
    read = read_into_shards(parts, by_item, partial(plan_comparison, k=k, session=session), session)
    return ShardedRows(
        read.contents.items if by_item else read.contents.users, read.shards, read.has_values, read.scale
    )


def read_into_shards(
    parts: Parts, by_item: bool, cut: Callable[[np.ndarray], list[np.ndarray]], session: Session
) -> ShardedRatings:
    """Read `parts` into shards of items or of users, and set `parts.summary` and `parts.scale`.

    `cut` takes each row's number of ratings, and returns the rows of each shard.
    """
    name, side, options = name_of(parts.source), "item" if by_item else "user", replace(parts.options, labels=None)
    with blamed_on(name):
        inputs, notes = _list_parts(parts.source, session)
        names, conventions, census = _survey(inputs, options, side, session)
        contents = census.contents._replace(notes=(*notes, *census.contents.notes))
        contents.require_rows()
        planned = cut(census.counts)
        shard_of = np.empty(len(census.counts), np.int32)
        for at, rows in enumerate(planned):
            shard_of[rows] = at
        scale = Scale.of(census.values, *options.scale_choices)
        routes = _Routes(options, conventions, census, scale, side, shard_of, shard_count=len(planned))
        shards, facts = _shuffle(inputs, routes, session)
        bits = np.bitwise_or.reduce([shard.used_columns for shard in facts])
        used_columns = np.unpackbits(bits, count=len(contents.users if by_item else contents.items)).view(bool)
        summary = _with_sizes(contents.summary(name, names, conventions, options), facts, used_columns, by_item)
        if options.min_rating is None:  # without it no id is dropped, even if all its purchases were returned
            summary = replace(summary, users=len(contents.users), items=len(contents.items))
    if parts.options.labels is not None:
        contents, summary = labels.from_source(contents, summary, parts.options)
    parts.summary, parts.scale = summary, scale
    has_values = "rating" in names or options.duplicates == "sum"
    users, items = map(np.concatenate, zip(*(shard.returned for shard in facts), strict=True))
    returned = pattern(users, items, (len(contents.users), len(contents.items))) if len(users) else None
    used_rows = [shard.rows for shard in facts]
    return ShardedRatings(contents, shards, used_rows, used_columns, has_values, scale, returned)


def _list_parts(source: PartsSource, session: Session) -> tuple[list[Part], list[str]]:
    """Return the files or Dask partitions of `source`, and any notes about them for the summary."""
    if hasattr(source, "to_delayed"):
        frames = session.client.compute(source.to_delayed())
        return [Part(frame, f"partition {at}") for at, frame in enumerate(frames)], []
    return find_parts(source)


def _survey(
    inputs: list[Part], options: ReadOptions, side: str, session: Session
) -> tuple[dict[str, str], Conventions, _Census]:
    """Scan all the input files on the workers, and decide how their numbers, dates and ids are written.

    Return the column names, those decisions, and the ids and rating values with their counts. If the decisions differ
    from the defaults, as with a decimal comma, the files are scanned again under them.
    """

    def scan(conventions: Conventions) -> list[Future]:
        return [session.submit(_scan_part, *part, options, conventions, side) for part in inputs]

    def fetch_field(scans: list[Future], field: str) -> Iterator[Any]:
        found = session.results([session.submit(attrgetter(field), each) for each in scans], "Reading ids")
        return (each for each in found if each is not None)

    scans = scan(Conventions())
    found = list(fetch_field(scans, "clues"))
    for error in (each for each in found if isinstance(each, InputError)):
        raise error  # the first part's error, as on one machine, and not the quickest worker's
    clues = sum_of(found)
    conventions = clues.settle(options)
    if not conventions.are_plain:
        scans = scan(conventions)
    return clues.names, conventions, _merge_censuses(fetch_field(scans, "census"), side)


def _scan_part(content: Any, name: str, options: ReadOptions, conventions: Conventions, side: str) -> _PartScan:
    """Read one input file or partition, count its ids and values, and note how its numbers and dates are written.

    `conventions` says how to parse it, such as the date order. An InputError is returned, not raised.
    """
    try:
        with blamed_on(""):
            part = check_part(Part(content, name), options)
    except InputError as error:
        return _PartScan(error)
    if part is None:
        return _PartScan(None)
    rows = part.cleaned(conventions)
    contents = Contents.of(rows)
    ids = _ids_of(contents, side)
    counts = np.bincount(pipeline.positions_in(ids, getattr(rows, side)), minlength=len(ids))
    values = to_numpy(rows.values["rating"]) if "rating" in rows.values else np.empty(0)
    return _PartScan(part.clues, _Census(contents, counts, Histogram.of(values)))


def _merge_censuses(censuses: Iterable[_Census], side: str) -> _Census:
    """Combine the ids and counts found in each input file into one total, a few at a time to save memory."""
    rest = iter(censuses)
    total = next(rest)
    while more := list(islice(rest, _CENSUSES_PER_MERGE)):
        some = total, *more
        contents = Contents.union([census.contents for census in some])
        ids = _ids_of(contents, side)
        counts = np.zeros(len(ids), np.int64)
        for census in some:
            counts[ids.find(_ids_of(census.contents, side))] += census.counts
        total = _Census(contents, counts, Histogram.merged(each.values for each in some))
    return total


def _ids_of(contents: Contents, side: str) -> Ids:
    return contents.items if side == "item" else contents.users


def _shuffle(inputs: list[Part], routes: _Routes, session: Session) -> tuple[list[Future], list[_ShardFacts]]:
    """Read the input files again on the workers, and send each rating to its shard.

    Return a future of each shard, and each shard's counts. The list `inputs` is emptied, so that the cluster can drop
    each file's data once it has been read.
    """
    held, count, pieces = session.hold(routes), len(inputs), []
    for number in range(count):
        # Parts are often in the order of their ids, and most of one's rows then stay where it is read.
        split = session.submit_near(number * routes.shard_count // count, _split_part, *inputs.pop(0), held)
        pieces.append([session.submit(itemgetter(at), split, priority=1) for at in range(routes.shard_count)])
    built = [session.submit_near(at, _build_shard, at, held, *own) for at, own in enumerate(zip(*pieces, strict=True))]
    shards, facts = ([session.submit(itemgetter(at), both, priority=1) for both in built] for at in (0, 1))
    del split, pieces, built  # so that the cluster can drop each as soon as it has been used
    return shards, list(session.results(facts, "Sharding"))


def _split_part(content: Any, name: str, routes: _Routes) -> list[dict[str, np.ndarray]]:
    """Read one part, and return its rows for each shard, as arrays by column role ("user", "item" and so on)."""
    if (part := check_part(Part(content, name), routes.options)) is None:
        return [{}] * routes.shard_count
    columns = pipeline.as_arrays(part.cleaned(routes.conventions), routes.census.contents)
    groups = Groups.of(routes.shard_of[columns[routes.side]], routes.shard_count)
    picks = dict(zip(groups.keys.tolist(), np.split(groups.order, groups.starts[1:-1]), strict=False))
    return [_take_rows(columns, picks.get(at, groups.order[:0])) for at in range(routes.shard_count)]


def _take_rows(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {role: column.take(rows) for role, column in columns.items()}


def _build_shard(at: int, routes: _Routes, *pieces: dict[str, np.ndarray]) -> tuple[Shard, _ShardFacts]:
    """Build shard number `at` from the rows that each input file sent to it, and return it with its counts.

    Sorting takes much memory, so one range of rows is sorted and merged at a time.
    """
    side, contents, own = routes.side, routes.census.contents, np.flatnonzero(routes.shard_of == at)
    rows, arrays, repeats, skipped = [], [], 0, Counter[str]()
    returned = [np.empty((2, 0), np.int32)]
    for start, stop in blocks.cut_every(np.cumsum(routes.census.counts[own]), _RATINGS_PER_SORT):
        first, last = own[start], own[stop - 1]
        in_range = [
            _take_rows(piece, np.flatnonzero((piece[side] >= first) & (piece[side] <= last)))
            for piece in pieces
            if piece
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
    return (used_rows, shard.with_data(data)), facts  # a shallow copy, which drops the cached column counts


def _with_sizes(summary: Summary, facts: list[_ShardFacts], used_columns: np.ndarray, by_item: bool) -> Summary:
    """Return `summary` with the totals of all shards. Raise InputError if no rating is left."""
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
