"""Reading the new rows for `model.update`, and checking that they agree with the model's training data."""

from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from fastcf.data import arrays, clock
from fastcf.data.event_log import Log
from fastcf.data.ids import Ids
from fastcf.data.item_table import ItemTable
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.data.summary import counted, describe_skipped
from fastcf.errors import InputError
from fastcf.io.cleaning.ids import match_known_spelling, normalize_integers
from fastcf.io.cleaning.rows import AllSkippedError
from fastcf.io.column_roles import normalize_name
from fastcf.io.items import read_item_columns, spelled_as
from fastcf.io.parsing.tables import EmptyError
from fastcf.io.pipeline import read_log_like
from fastcf.io.reading import is_sparse_matrix
from fastcf.io.sources import blamed_on, name_of

OPTIONS_OF_THE_FIT = (
    "event_weights",
    "drop_items",
    "duplicates",
    "min_rating",
    "dislike_below",
    "unrated",
    "min_user_ratings",
    "min_item_ratings",
)
_OFF_SCALE_SHARE = 0.1  # new ratings are refused if more than this share lie outside the model's scale
_RATINGS_TO_KNOW_SCALE = 100  # with fewer, the model's scale is too uncertain to check against
_HEADROOM = 1.25  # a new rating may be this many times the highest so far: nobody may have given 5 stars yet


class Batch(NamedTuple):
    """New events for a model. `log` is None if there are none.

    `digest` is a hash of the events, which shows whether the same batch has been applied before.
    """

    log: Log | None
    summary: str
    schema: Schema = Schema()
    digest: str = ""
    lost_rows: bool = False  # whether reading skipped some
    item_table: ItemTable | None = None  # rows for the new items, if the model's table came from columns of its data


def read_batch(rows: Any, old: Ratings, **options: Any) -> Batch:
    """Read new rows (a file, DataFrame, sparse matrix or Ratings) in the way that the ratings `old` were read.

    Raise an error if their columns, rating scale or kind of time differ. `options` are arguments of `fastcf.read`.
    """
    if isinstance(rows, Batch):
        return rows
    for name in options.keys() & OPTIONS_OF_THE_FIT:
        raise InputError(f"`{name}` is for fitting; new rows follow the rules that the model was fitted with")
    if is_sparse_matrix(rows):
        rows = _from_positions(rows, old)
    if isinstance(rows, Ratings):
        if options:
            raise InputError(f"these ratings have been read already, so `{min(options)}` has no effect")
        log, summary, schema = rows.events(), rows.summary, rows.schema
        with blamed_on(summary.source):
            _require_same_columns(schema, old.schema)
    else:
        try:
            log, summary, schema = read_log_like(rows, old.schema, is_strict=True, **options)
        except (EmptyError, AllSkippedError) as error:  # not a fault: a day may have no orders
            return Batch(None, str(error))
    if not len(log):
        return Batch(None, "There are no new rows.")

    with blamed_on(summary.source or name_of(rows)):
        _require_same_scale(log, old)
        if schema.time_unit == clock.STEPS and old.schema.time_unit in clock.UNITS and log.times is not None:
            raise InputError(f"its times are numbers such as {log.times[0]:g}, and those of the model's data are dates")
    facts = [describe_skipped(summary.skipped)] if summary.skipped and not isinstance(rows, Ratings) else []
    columns = ", ".join(f"{role} = {name}" for role, name in summary.columns.items())
    text = f"{summary.source or 'The update'}: {counted(len(log), 'row')}" + (f" ({columns})" if columns else "")
    text = f"{text}\n{' '.join([*facts, *summary.notes])}".rstrip()
    return Batch(
        log=_with_known_ids(log, schema, old, was_read_apart=isinstance(rows, Ratings)),
        summary=text,
        schema=schema,
        digest=_digest(log),
        lost_rows=bool(facts),
        item_table=_rows_of_new_items(rows, schema, old),
    )


def _rows_of_new_items(rows: Any, schema: Schema, old: Ratings) -> ItemTable | None:
    """Read the columns that gave the model its item table, if any did. Return the rows of the items that it lacks."""
    if old.item_table is None or not old.schema.item_columns or isinstance(rows, Ratings):
        return None
    try:
        table = spelled_as(read_item_columns(rows, old.schema.item_columns, schema), old.items)
    except InputError:  # the rows need not describe their items; the summary counts those that have no row
        return None
    return table.over(table.ids.select(old.item_table.ids.find(table.ids) < 0))


def _from_positions(matrix: Any, old: Ratings) -> Ratings:
    """Convert a sparse matrix to Ratings whose ids are its row and column numbers.

    Raise an error unless the ids of the model's ratings, `old`, are also 0, 1, 2 and so on.
    """
    for ids in (old.users, old.items):
        if ids.is_text or (ids[0], ids[-1]) != (0, len(ids) - 1):
            raise InputError(
                f"a matrix's ids are its positions, and the model's {ids.noun}s are not 0, 1, 2 and so on; "
                "give the new rows as a DataFrame"
            )
    return Ratings.from_sparse(matrix)


def _require_same_columns(own: Schema, known: Schema) -> None:
    """Raise an error if ratings that were read separately (`own`) used other columns than the model (`known`)."""
    if own.layout != "table" or known.layout != "table" or own.width or known.width:
        return
    advice = "give `update` the file or DataFrame itself, which it reads as the model's data was read"
    for role in ("user", "item"):
        name, expected = own.columns.get(role), known.columns.get(role)
        if (
            name
            and expected
            and normalize_name(name) not in (normalize_name(expected), role)
            and role not in own.chosen
        ):
            raise InputError(f"its {role}s came from the column {name!r}, and the model's from {expected!r}; {advice}")
    could_not_read_times = own.columns.get("time") == NO_COLUMN and "time" not in own.chosen
    if could_not_read_times and known.columns.get("time", NO_COLUMN) != NO_COLUMN:
        raise InputError(f"its times could not be read; {advice}")


def _require_same_scale(log: Log, old: Ratings) -> None:
    """Raise an error if the new rows' ratings are not on the same scale as the ratings `old`."""
    values, scale = log.events.data, old.scale
    if not old.events().has_values:
        was_declined = old.schema.columns.get("rating") == NO_COLUMN
        if not log.has_values or was_declined:
            return
        is_low = (values <= 0) | Scale.of(values).are_dislikes(values)
        if is_low.any():
            raise InputError(
                f"it has ratings such as {values[is_low][0]:g}, and the model has none, so it would take them as "
                'likes; remove those rows, or give `rating_col="none"`'
            )
    elif not log.has_values:
        if old.duplicates != "sum":
            raise InputError("the model has ratings and the new rows have none; name their column with `rating_col`")
    elif len(old) >= _RATINGS_TO_KNOW_SCALE and old.duplicates != "sum":
        is_too_high = values > _HEADROOM * abs(scale.highest)
        is_too_low = values < scale.lowest - 1
        is_off = (is_too_high | is_too_low) & ~scale.are_unrated(values)
        if is_off.mean() > _OFF_SCALE_SHARE:
            raise InputError(
                f"it has ratings such as {values[is_off][0]:g}, and the model's run from {scale.lowest:g} to "
                f"{scale.highest:g}; rescale them, or fit again"
            )


def _with_known_ids(log: Log, schema: Schema, old: Ratings, was_read_apart: bool) -> Log:
    """Return the log with each id spelled as in `old`, so that "2.0" and 2 do not become two users.

    Baskets have line numbers as their users, so those are renumbered to follow the last user of `old`.
    """
    known = old.events()
    if schema.layout == "baskets" and not known.users.is_text:  # users are line numbers, so continue the count
        return replace(log, users=Ids(log.users[:] + known.users[-1], noun="user"))
    sides = []
    for own, theirs in ((log.users, known.users), (log.items, known.items)):
        values = own.values
        if own.is_text and old.schema.id_rule(own.noun).are_integers:
            values = arrays.joined(normalize_integers(values))
        elif was_read_apart or not own.is_text:
            values = match_known_spelling(values, theirs)
        sides.append(values)
    return log.renamed(*sides)


def _digest(log: Log) -> str:
    """Return a hash of the log's ids, ratings, times and quantities."""
    events = log.events
    times = log.times if log.times is None or log.undated is None else np.where(log.undated, 0, log.times)
    ids = [part for side in (log.users, log.items) for part in arrays.text_buffers(side.values.cast(arrays.TEXT))]
    numbers = [column.astype(float) for column in (times, log.quantities) if column is not None]
    digest = blake2b(digest_size=16)
    for part in (*ids, events.indptr, events.indices, events.data, *numbers):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
