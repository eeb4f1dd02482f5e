"""The flow from a source to a log of events."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.log import Log
from fastcf.data.summary import Summary
from fastcf.errors import InputError
from fastcf.io import assembly, labels
from fastcf.io.checking.conventions import Clues, Conventions
from fastcf.io.checking.rows import CheckedPart, CleanRows
from fastcf.io.contents import Contents
from fastcf.io.layouts import LAYOUTS
from fastcf.io.layouts.raw import RawRows
from fastcf.io.opening import named
from fastcf.io.opening.folders import partition_columns
from fastcf.io.opening.sources import Part, blamed_on, find_parts, name_of
from fastcf.io.options import NO_COLUMN, ReadOptions
from fastcf.io.parsing.folder_part import FolderPart
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.plain_file import PlainFile
from fastcf.io.parsing.plain_numbers import NotPlainError
from fastcf.io.parsing.tables import EmptyError

_LARGE = 2_000_000  # ratings


def read_log(source: Any, options: ReadOptions) -> tuple[Log, Summary]:
    """A source's events, and a summary of all but their merging."""
    name = name_of(source)
    with blamed_on(name):
        if named.is_named(source):
            source, titles, titles_encoding = named.fetch(source)
            if options.labels is None:
                options = replace(options, labels=titles, labels_encoding=titles_encoding)
        parts, names, conventions, contents = _clean_parts(source, options)
        columns = assembly.concatenated([assembly.as_arrays(part, contents) for part in parts])
        label_pieces = [part.values["label"] for part in parts if "label" in names]
        positions = {side: columns[side] for side in ("user", "item") if label_pieces}
        del parts  # so that sorting frees each column as it goes
        _release_memory(len(columns["user"]))
        log = assembly.sorted_log(columns, contents.users, contents.items, options)
        assembly.require_times(log, conventions, options)
        summary = contents.summary(name, names, conventions, options)
        if "label" in names:
            contents, summary = labels.from_column(contents, summary, positions, label_pieces)
    if options.labels is not None and "label" not in names:
        contents, summary = labels.from_source(contents, summary, options)
    del label_pieces
    _release_memory(len(log))
    return replace(log, users=contents.users, items=contents.items), summary


def _release_memory(ratings: int) -> None:
    if ratings > _LARGE:  # Arrow would keep the parser's memory for itself
        pa.default_memory_pool().release_unused()


def read_rows(source: Any, options: ReadOptions) -> tuple[Mapping[str, np.ndarray], Contents]:
    """A table's columns by role, in its order and with repeats kept. Ids are positions among the contents'."""
    with blamed_on(name_of(source)):
        parts, _, _, contents = _clean_parts(source, options)
        return assembly.concatenated([assembly.as_arrays(part, contents) for part in parts]), contents


def read_pairs(source: Any, **options: Any) -> tuple[pa.Array, pa.Array, dict[str, int]]:
    """A table's (users, items, counts of skipped rows), in its order and with repeats kept."""
    ids_alone = ReadOptions(rating_col=NO_COLUMN, time_col=NO_COLUMN, quantity_col=NO_COLUMN, **options)
    columns, contents = read_rows(source, ids_alone)
    users, items = (ids.values.take(arrays.to_arrow(columns[ids.noun])) for ids in (contents.users, contents.items))
    return users, items, dict(contents.skipped)


def check_part(part: Part, options: ReadOptions) -> CheckedPart | None:
    """Steps 2 to 4 for one part, on this machine or on a worker. An empty one of several gives None."""
    with blamed_on(part.name):
        if part.name and options.layout in ("matrix", "baskets"):
            raise InputError(f'`layout="{options.layout}"` reads one file, and not parts')
        try:
            raw = _raw_rows(part, options)
        except EmptyError:
            if part.name:
                return None
            raise
    return CheckedPart(raw, part.name)


def _raw_rows(part: Part, options: ReadOptions) -> RawRows:
    layout = LAYOUTS[options.layout]
    if part.name:
        return layout(FolderPart(parse(part, options), partition_columns(Path(part.name))), options)
    if options.layout == "table":
        # A fault in the first lines is left to the usual way too, since the rest of the file may hold its cause.
        with suppress(NotPlainError, InputError):
            return layout(PlainFile(part.content, options), options)
    return layout(parse(part, options), options)


def sum_of(clues: Iterable[Clues]) -> Clues:
    """The clues of all the parts that hold anything."""
    rest = iter(clues)
    if (first := next(rest, None)) is None:
        raise InputError("there are no rows with ratings.")
    return reduce(add, rest, first)


def _clean_parts(source: Any, options: ReadOptions) -> tuple[list[CleanRows], dict[str, str], Conventions, Contents]:
    """A source's rows, the name of each role's column, the conventions that they were read by, and their contents."""
    parts, notes = find_parts(source)
    checked = [each for part in parts if (each := check_part(part, options))]
    clues = sum_of(part.clues for part in checked)
    conventions = clues.settle()
    cleaned = [part.cleaned(conventions) for part in checked]
    contents = Contents.union([Contents.of(part) for part in cleaned])
    contents.require_rows()
    return cleaned, clues.names, conventions, contents._replace(notes=(*notes, *contents.notes))
