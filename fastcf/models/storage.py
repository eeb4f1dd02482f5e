"""What a saved model holds, and how an earlier format becomes today's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data import clock
from fastcf.data.ids import Ids
from fastcf.data.log import DUPLICATES, Log, taken
from fastcf.data.scale import Scale
from fastcf.errors import InputError, check_choice, check_number
from fastcf.io import archive
from fastcf.io.archive import Archive
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.arguments import HasArguments
from fastcf.ratings import Ratings
from fastcf.runtime import memory

if TYPE_CHECKING:
    from fastcf.models.base import Recommender
    from fastcf.types import Path

FORMAT = 3
_TREND_OF_FORMAT_2 = {"strength": 1.0, "boost": 1.5}


def saved_name(kind: type) -> str:
    """Our own models go by their bare names. Another's module is left out, since it may have been __main__."""
    return kind.__name__ if kind.__module__.startswith("fastcf.") else f"custom.{kind.__qualname__}"


def save(path: Path, model: Recommender) -> None:
    fitted = model.fitted
    header = {
        "format": FORMAT,
        **_described(model),
        "duplicates": fitted.ratings.duplicates,
        "min_rating": fitted.ratings.min_rating,
        "notes": fitted.settings.notes,
        "settings": _described(model.with_settings(fitted.settings))["params"],
    }
    parts = {"users": fitted.ratings.users, **_parts_of(fitted.ratings, "ratings", "")}
    parts |= _event_parts(fitted.ratings, model.uses_times)
    for name, source in fitted.sources.items():
        parts |= _parts_of(source, name, f"{name}_")
        if name in model.sources_apart:
            parts[f"{name}_users"] = source.users
    learned = dict(fitted.scorer.learned())
    if taken := learned.keys() & parts.keys():
        raise InputError(f"a scorer cannot save a part called {min(taken)!r}; give it another name")
    archive.write(path, header, parts | learned)


def _described(model: HasArguments) -> dict[str, Any]:
    """A model's name and arguments, as JSON can hold them."""

    def plain(value: Any) -> Any:
        if isinstance(value, timedelta | np.timedelta64):
            return f"{clock.duration(value)}s"
        return _described(value) if isinstance(value, HasArguments) else value

    params = model.get_params(deep=False)
    return {"model": saved_name(type(model)), "params": {name: plain(value) for name, value in params.items()}}


def restored(stored: Archive, kinds: Mapping[str, type[Recommender]]) -> Recommender:
    """The model in an opened file, which must be one of `kinds`."""
    header = stored.header
    if header.get("format") not in (*_MIGRATIONS, FORMAT):
        raise InputError(
            f"its format is {header.get('format')!r} and this fastcf reads {FORMAT}; it needs a newer fastcf"
        )
    kind = _kind(header.get("model"), kinds)
    if not (isinstance(header.get("params"), dict) and isinstance(header.get("settings"), dict)):
        raise InputError("its arguments are missing")
    for version in range(int(header["format"]), FORMAT):
        _MIGRATIONS[version](stored, kind)

    model, as_fitted = _made(kind, header["params"], kinds), _made(kind, header["settings"], kinds)
    notes = header.get("notes")
    settings = as_fitted._resolve().noting(*map(str, notes if isinstance(notes, list) else ()))
    users = stored.ids("users")
    sources = {}
    for name in as_fitted.sources_needed:
        if f"{name}.indptr" in stored or not kind.sources_optional:
            own_users = stored.ids(f"{name}_users") if name in kind.sources_apart else users
            sources[name] = _ratings_in(stored, own_users, name, f"{name}_")
    ratings = _with_events(stored, _ratings_in(stored, users, "ratings", ""))
    return model._become(settings, ratings, sources, partial(model.restore, stored))


def _kind(name: Any, kinds: Mapping[str, type[Recommender]]) -> type[Recommender]:
    if isinstance(name, str) and "." in name and name not in kinds:
        raise InputError(f"it is a {name.partition('.')[2]}; import that class first")
    return kinds[check_choice("model", name, kinds)]


def _made(kind: type[Recommender], arguments: Any, kinds: Mapping[str, type[Recommender]]) -> Recommender:
    def value_of(stored: Any) -> Any:
        is_model = isinstance(stored, dict) and stored.keys() == {"model", "params"}
        return _made(_kind(stored["model"], kinds), stored["params"], kinds) if is_model else stored

    try:
        return kind(**{name: value_of(value) for name, value in dict(arguments).items()})
    except TypeError as error:
        raise InputError(f"its arguments do not fit: {error}") from None


def _parts_of(ratings: Ratings, name: str, prefix: str) -> dict[str, Any]:
    return {
        name: ratings.matrix,
        f"{prefix}items": ratings.items,
        f"{prefix}scale": np.array(ratings.scale, np.float64),  # None becomes NaN
        f"{prefix}has_values": ratings.has_values,
    }


def _ratings_in(stored: Archive, users: Ids, name: str, prefix: str) -> Ratings:
    items = stored.ids(f"{prefix}items")
    has_values = bool(stored.array(f"{prefix}has_values", np.bool_, ()))
    matrix = stored.matrix(name, (len(users), len(items)))
    return Ratings(users, items, matrix, has_values=has_values, scale=_scale_in(stored, prefix))


def _scale_in(stored: Archive, prefix: str) -> Scale:
    fields = stored.array(f"{prefix}scale", np.float64, (len(Scale._fields),), None, None)
    dislike_below, unrated, typical_like, lowest, highest, is_measured, is_given = fields.tolist()
    if np.isnan([dislike_below, lowest, highest]).any() or not np.isfinite(typical_like):
        raise InputError("its rating scale is damaged")
    marker = None if np.isnan(unrated) else unrated
    return Scale(dislike_below, marker, typical_like, lowest, highest, bool(is_measured), bool(is_given))


def _event_parts(ratings: Ratings, uses_times: bool) -> dict[str, Any]:
    """What an update needs to merge new events with the old, and their times if the model reads those."""
    log = ratings.events().over(ratings.users, ratings.items)
    columns = {"quantities": log.quantities}
    if uses_times:
        columns |= {"times": log.times, "arrivals": None if log.arrivals is None else log.arrivals.astype(np.int64)}
    if ratings.log is not None:
        columns |= {"lengths": log.events.row_counts, "items": log.events.indices, "values": log.events.data}
        if not uses_times and log.times is not None:  # which repeat counts may depend on them
            columns["times"] = log.times
    parts: dict[str, Any] = {f"events.{name}": column for name, column in columns.items() if column is not None}
    if ratings.returned is not None:
        parts["events.returned"] = ratings.returned
    return parts | {"events.has_clock": log.has_clock, "events.has_values": log.has_values}


def _with_events(stored: Archive, ratings: Ratings) -> Ratings:
    """The same ratings, with their stored events and the rules that merge those."""
    events, shape = ratings.matrix, ratings.shape
    if "events.items" in stored:
        items = stored.array("events.items", np.int32, (None,), 0, shape[1] - 1)
        lengths = stored.array("events.lengths", np.int64, shape[:1], 0, len(items))
        if lengths.sum() != len(items):
            raise InputError("its events do not agree with the rest")
        events = CSR.trusted(offsets_of(lengths), items, stored.array("events.values", np.float64, items.shape), shape)
        if (np.diff(events.entry_rows().astype(np.int64) * shape[1] + items) < 0).any():
            raise InputError("its events are out of order")
    times, quantities, arrivals = (
        stored.array(f"events.{name}", (np.int64, np.float64), (events.nnz,)) if f"events.{name}" in stored else None
        for name in ("times", "quantities", "arrivals")
    )
    duplicates, min_rating = (
        check_choice("duplicates", stored.header.get("duplicates"), DUPLICATES),
        stored.header.get("min_rating"),
    )
    if min_rating is not None:
        check_number("min_rating", min_rating, -np.inf)
    has_values, has_clock = (bool(stored.array(f"events.{name}", np.bool_, ())) for name in ("has_values", "has_clock"))
    log = Log(
        ratings.users, ratings.items, events, times, quantities, has_values, duplicates, min_rating, has_clock, arrivals
    )
    merged = Ratings.from_log(log, ratings.summary, ratings.scale)
    if merged.log is None and merged.matrix is ratings.matrix:  # each event is a pair
        return replace(merged, has_values=ratings.has_values)
    # The stored pairs stand. Format 2 let a return cancel later purchases too, so its events may give a few more.
    entries = merged.matrix.find(ratings.matrix.entry_rows(), ratings.matrix.indices)
    if (entries < 0).any():
        raise InputError("its events do not agree with the rest")
    return replace(
        merged,
        matrix=ratings.matrix,
        has_values=ratings.has_values,
        times=taken(merged.times, entries),
        arrivals=taken(merged.arrivals, entries),
        returned=stored.matrix("events.returned", shape) if "events.returned.indptr" in stored else None,
    )


def _from_format_1(stored: Archive, kind: type[Recommender]) -> None:
    """Format 1 knew no dislikes, numbered UST's source items, and kept arguments that had no effect."""
    for prefix in ("", "source_"):
        stored.put({f"{prefix}dislike_below": -np.inf, f"{prefix}has_values": True})
    stored.put({"events.has_values": True, "events.has_clock": False})
    stored.header["duplicates"] = "last"
    if kind.__name__ == "UST":
        size = int(stored.array("source_size", np.int64, (), 1))
        memory.require(16 * size, "it", "free some")
        stored.put({"source_items": Ids(np.arange(size), noun="item")})
    for arguments in (stored.header["params"], stored.header["settings"]):
        unused = kind.unused_with(str(arguments.get("feedback")))
        if arguments.get("biases") == 0:
            unused.add("offset_regularization")
        if arguments.get("impute") == 0 and stored.header["params"].get("alpha") is not None:
            unused |= {"factors", "regularization"}
        for name in unused:
            arguments.pop(name, None)


def _from_format_2(stored: Archive, kind: type[Recommender]) -> None:
    """Format 2 kept only the threshold for dislikes of the rating scale, and gave every trend one strength."""
    for prefix in ("", "source_", "item_source_"):
        if f"{prefix}dislike_below" in stored:
            threshold = float(stored.array(f"{prefix}dislike_below", np.float64, (), -np.inf, np.inf))
            stored.put({f"{prefix}scale": np.array(Scale(threshold), np.float64)})
    if kind.__name__ == "Trending" and stored.header["settings"].get("model") is not None:
        stored.header["settings"].update(_TREND_OF_FORMAT_2)


_MIGRATIONS: dict[int, Callable[[Archive, Any], None]] = {1: _from_format_1, 2: _from_format_2}
