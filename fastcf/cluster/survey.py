"""The first reading of the parts: their ids, their scale, and the conventions that they must be read by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fastcf.cluster.session import Session
from fastcf.data.arrays import to_numpy
from fastcf.data.ids import Ids
from fastcf.data.scale import Histogram
from fastcf.errors import InputError
from fastcf.io import assembly
from fastcf.io.checking.conventions import Clues, Conventions
from fastcf.io.contents import Contents
from fastcf.io.opening.sources import Part, blamed_on
from fastcf.io.options import ReadOptions
from fastcf.io.reader import check_part, sum_of
from fastcf.types import Future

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
    counts = np.bincount(assembly.positions_in(ids, getattr(rows, side)), minlength=len(ids))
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
