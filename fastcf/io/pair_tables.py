"""Reading the tables that a model is asked with: pairs to rank or to bar, and the histories of visitors."""

import logging
import os
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.data.summary import describe_skipped
from fastcf.io.opening.sources import is_frame, name_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import EmptyError
from fastcf.io.reader import read_rows

_log = logging.getLogger(__name__)


class PairTable(NamedTuple):
    """Rows, as positions in `users` and `items`, oldest first. `summary` says what was skipped, if anything was."""

    users: Ids
    items: Ids
    user_of: np.ndarray
    item_of: np.ndarray
    ratings: np.ndarray | None = None
    summary: str = ""


def is_table(given: Any) -> bool:
    """Whether an argument is a table, and not ids. Text is an id, and an Arrow column is a frame with no columns."""
    if isinstance(given, str | int | list):
        return False
    return isinstance(given, PairTable | os.PathLike) or (is_frame(given) and hasattr(given, "columns"))


def read_histories(source: Any, schema: Schema | None = None, **options: Any) -> PairTable:
    """A table of user, item, and perhaps rating and time, which may be empty.

    `schema` is that of the model's data, and `options` are those of `fastcf.read`.
    """
    if isinstance(source, PairTable):
        return source
    try:
        columns, contents = read_rows(source, ReadOptions(quantity_col=NO_COLUMN, schema=schema, **options))
    except EmptyError:
        nothing = np.empty(0, np.int32)
        return PairTable(Ids(nothing, noun="user"), Ids(nothing, noun="item"), nothing, nothing)
    summary = f"{name_of(source)}: {describe_skipped(contents.skipped)}" if contents.skipped else ""
    if summary:
        _log.warning("%s", summary)
    order = np.argsort(columns["time"], kind="stable") if "time" in columns else slice(None)
    ratings = columns["rating"][order] if "rating" in columns else None
    return PairTable(contents.users, contents.items, columns["user"][order], columns["item"][order], ratings, summary)


def read_pair_table(source: Any, schema: Schema | None = None, **options: Any) -> PairTable:
    """As `read_histories`, but only the ids are read."""
    return read_histories(source, schema, rating_col=NO_COLUMN, time_col=NO_COLUMN, **options)
