"""Sharding ratings that no one process can hold. Every rule of reading is the local reader's own.

The parts are read twice: once for their ids, and once to send each rating to its shard.
"""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcf.cluster.session import Session
from fastcf.cluster.shards import Sharded, plan
from fastcf.data import labels as labelling
from fastcf.data.arrays import to_arrow, to_numpy
from fastcf.data.assembly import assemble, check_options, coded
from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.data.reader import checked_rows, described
from fastcf.data.sources import blamed_on, name_of, parquet_parts
from fastcf.data.summary import Summary
from fastcf.errors import InputError
from fastcf.kernels import blocks
from fastcf.kernels.csr import CSR, pack
from fastcf.kernels.sorting import Groups, offsets_of

_SIDES = ("user", "item")
_MERGED_AT_ONCE = 16  # parts' ids
_SORTED_AT_ONCE = 1_000_000  # ratings


@dataclass
class Parts:
    """A folder of Parquet parts, or a Dask DataFrame, for workers to read. Options are as in `fastcf.read`.

    `summary` is set once they have read it. `labels` cannot be a column of the data.
    """

    source: Any
    user_col: Any = None
    item_col: Any = None
    rating_col: Any = None
    time_col: Any = None
    duplicates: str = "last"
    min_rating: float | None = None
    labels: Any = None
    labels_encoding: str | None = None
    quantity_col: Any = None
    dislike_below: Any = None
    summary: Summary | None = field(default=None, init=False)


class _Scan(NamedTuple):
    """What one part holds, or several."""

    users: Ids
    items: Ids
    counts: np.ndarray  # of the side that is compared
    columns: dict[str, str]
    skipped: Counter[str]
    notes: list[str]
    time_problem: str | None
    earliest: float | None


class _Routes(NamedTuple):
    """Where each rating goes."""

    users: Ids
    items: Ids
    by_item: bool
    counts: np.ndarray
    shard_of: np.ndarray
    shards: int
    earliest: float | None  # what a blank time becomes; None if times are not used


def _read(part: Any, chosen: dict[str, Any]) -> Any:
    with blamed_on(name_of(part)):
        return checked_rows(part, chosen, None, None, may_be_empty=True)


def _scan(part: Any, chosen: dict[str, Any], by_item: bool) -> _Scan:
    (table, skipped, time_problem, notes), columns = _read(part, chosen)
    sides = [coded(table[side], None, side) for side in _SIDES]
    counts = np.bincount(sides[by_item][1], minlength=len(sides[by_item][0]))
    times = to_numpy(table["time"].drop_null()) if "time" in table.column_names else np.empty(0)
    earliest = times.min() if len(times) else None
    return _Scan(sides[0][0], sides[1][0], counts, columns, skipped, notes, time_problem, earliest)


def _combined(scans: list[_Scan], by_item: bool) -> _Scan:
    if other := next((scan for scan in scans if scan.columns != scans[0].columns), None):
        raise InputError(f"the parts differ in their columns: {scans[0].columns} and {other.columns}")
    sides = Ids.union(*(scan.users for scan in scans)), Ids.union(*(scan.items for scan in scans))
    counts = np.zeros(len(sides[by_item]), np.int64)
    for scan in scans:
        counts[sides[by_item].find(scan.items if by_item else scan.users)] += scan.counts
    return _Scan(
        sides[0],
        sides[1],
        counts,
        scans[0].columns,
        sum((scan.skipped for scan in scans), Counter()),
        next((scan.notes for scan in scans if scan.notes), []),
        next((scan.time_problem for scan in scans if scan.time_problem), None),
        min((scan.earliest for scan in scans if scan.earliest is not None), default=None),
    )


def _split(part: Any, chosen: dict[str, Any], routes: _Routes) -> list[dict[str, np.ndarray]]:
    table = _read(part, chosen)[0].table
    columns = {ids.noun: coded(table[ids.noun], ids, ids.noun)[1] for ids in (routes.users, routes.items)}
    columns |= {role: to_numpy(table[role]) for role in ("rating", "quantity") if role in table.column_names}
    if routes.earliest is not None:
        columns["time"] = to_numpy(table["time"], routes.earliest)
    groups = Groups.of(routes.shard_of[columns[_SIDES[routes.by_item]]], routes.shards)
    picks = dict(zip(groups.keys.tolist(), np.split(groups.order, groups.starts[1:-1]), strict=False))
    nothing = groups.order[:0]
    return [
        {name: column.take(picks.get(at, nothing)) for name, column in columns.items()} for at in range(routes.shards)
    ]


def _assembled(at: int, routes: _Routes, duplicates: str, least: float | None, *pieces: dict) -> tuple:
    """One shard, and what its summary needs. Sorting takes much memory, so it goes a range of rows at a time."""
    side, own = _SIDES[routes.by_item], np.flatnonzero(routes.shard_of == at)
    rows, matrices, summaries = [], [], []
    for start, stop in blocks.cut_every(np.cumsum(routes.counts[own]), _SORTED_AT_ONCE):
        picks = [np.flatnonzero((piece[side] >= own[start]) & (piece[side] <= own[stop - 1])) for piece in pieces]
        # The pieces are in the order of the parts, which is what "last" and "first" go by.
        columns = {
            name: to_arrow(np.concatenate([piece[name].take(pick) for piece, pick in zip(pieces, picks, strict=True)]))
            for name in pieces[0]
        }
        for ids in (routes.users, routes.items):
            columns[ids.noun] = pa.DictionaryArray.from_arrays(columns[ids.noun], ids.values, safe=False)
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        ratings = assemble(table, duplicates, least, routes.users, routes.items, "none")
        matrix = ratings.matrix.transpose(1) if routes.by_item else ratings.matrix
        rows.append(np.flatnonzero(matrix.row_counts))  # min_rating may have emptied some
        matrices.append((matrix.row_counts[rows[-1]], matrix.indices, matrix.data))
        summaries.append(ratings.summary)
    pa.default_memory_pool().release_unused()  # Dask cannot spill what Arrow keeps for itself
    lengths, indices, data = (np.concatenate(arrays) for arrays in zip(*matrices, strict=True))
    shard = CSR.trusted(offsets_of(lengths), indices, data, (len(lengths), matrix.shape[1]))
    facts = summaries, ratings.has_values, len(lengths), np.packbits(shard.column_counts > 0)
    return (np.concatenate(rows), shard.with_data(data)), facts  # without the column counts


def _inputs(source: Any, session: Session) -> list[Any]:
    if hasattr(source, "to_delayed"):
        return session.client.compute(source.to_delayed())
    with blamed_on(name_of(source)):
        path = Path(source).expanduser().resolve(strict=True)  # the workers have their own working folders
        return parquet_parts(path)


def is_in_parts(source: Any) -> bool:
    return isinstance(source, Parts | str | os.PathLike) or hasattr(source, "to_delayed")


def from_parts(parts: Parts, by_item: bool, k: int, session: Session) -> Sharded:
    check_options(parts.duplicates, parts.min_rating)
    chosen = {role: getattr(parts, f"{role}_col") for role in (*_SIDES, "rating", "time", "quantity")}
    inputs = _inputs(parts.source, session)
    scans = session.results([session.submit(_scan, part, chosen, by_item) for part in inputs], "Reading ids")
    whole = next(scans)
    while more := list(islice(scans, _MERGED_AT_ONCE)):
        whole = _combined([whole, *more], by_item)
    if not len(whole.counts):
        raise InputError(f"{name_of(parts.source)}: there are no rows with ratings")

    shard_of, planned = np.empty(len(whole.counts), np.int32), plan(whole.counts, k, session)
    for at, rows in enumerate(planned):
        shard_of[rows] = at
    earliest = None if whole.time_problem else whole.earliest
    routes = session.hold(_Routes(whole.users, whole.items, by_item, whole.counts, shard_of, len(planned), earliest))
    pieces = []
    for part in inputs:
        split = session.submit(_split, part, chosen, routes)
        pieces.append([session.submit(itemgetter(at), split, priority=1) for at in range(len(planned))])
    built = [
        session.submit(_assembled, at, routes, parts.duplicates, parts.min_rating, *own)
        for at, own in enumerate(zip(*pieces, strict=True))
    ]
    shards, facts = ([session.submit(itemgetter(at), both, priority=1) for both in built] for at in (0, 1))
    del inputs, split, pieces, built  # or the cluster would keep them all

    each_shard, has_values, kept, columns = zip(*session.results(facts, "Sharding"), strict=True)
    summaries = [summary for some in each_shard for summary in some]
    sizes = [sum(kept), int(np.bitwise_count(np.bitwise_or.reduce(columns)).sum())][:: -1 if by_item else 1]
    if not sizes[0]:
        raise InputError(f"every rating is below --min-rating {parts.min_rating:g}")
    summary = replace(
        summaries[0],
        merged=sum(each.merged for each in summaries),
        skipped=dict(sum((Counter(each.skipped) for each in summaries), Counter())),
    )
    frame = Ratings(whole.users, whole.items, pack([], [], shape=(len(whole.users), len(whole.items))))
    found = whole.skipped, whole.time_problem, whole.notes
    frame.summary = described(summary, has_values[0], name_of(parts.source), whole.columns, parts.time_col, *found)
    if parts.labels is not None:
        frame = labelling.from_source(frame, parts.labels, parts.labels_encoding)
    parts.summary = replace(frame.summary, users=sizes[0], items=sizes[1], ratings=sum(s.ratings for s in summaries))
    return Sharded(frame.items if by_item else frame.users, shards, has_values[0])
