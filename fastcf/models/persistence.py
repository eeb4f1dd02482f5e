"""Saving and loading a model, and migrating files that earlier versions of fastcf saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data import clock
from fastcf.data.event_log import DUPLICATES, EVENT_COLUMNS, Log
from fastcf.data.ids import Ids
from fastcf.data.item_table import AS_VECTORS, USES, ItemTable
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.data.schema import IdRule, Schema
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.io import archive
from fastcf.io.archive import Archive
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.params import HasArguments
from fastcf.models.update import UpdateHistory
from fastcf.runtime import memory
from fastcf.types import Path

if TYPE_CHECKING:
    from fastcf.models.base import Recommender

FORMAT = 3
_TREND_OF_FORMAT_2 = {"strength": 1.0, "boost": 1.5}


def saved_name(kind: type) -> str:
    """Return the name under which a model's class is saved.

    A user's own class is saved without its module, since that may have been `__main__`.
    """
    return kind.__name__ if kind.__module__.startswith("fastcf.") else f"custom.{kind.__qualname__}"


def save(path: Path, model: Recommender) -> None:
    """Write a fitted model to `path`: its settings, the data that it learned from, and what it learned."""
    fitted = model.fitted
    header = {
        "format": FORMAT,
        **_described(model),
        "schemas": {
            name: each.schema.to_json() for name, each in {"ratings": fitted.ratings, **fitted.ratings.sources}.items()
        },
        "batches": fitted.history.batches,
        "events_since_fit": fitted.history.events_since_fit,
        "duplicates": fitted.ratings.duplicates,
        "min_rating": fitted.ratings.min_rating,
        "notes": fitted.settings.notes,
        "settings": _described(model.with_settings(fitted.settings))["params"],
    }
    parts = {"users": fitted.ratings.users, **_parts_of(fitted.ratings, "ratings", "")}
    parts |= _event_parts(fitted.ratings, model.uses_times)
    if (table := fitted.ratings.item_table) is not None:
        header["item_table"] = {"uses": list(table.uses.items()), "source": table.source, "notes": table.notes}
        parts |= _table_parts(table)
    for name, source in fitted.ratings.sources.items():
        parts |= _parts_of(source, name, f"{name}_")
        if name in model.sources_apart:
            parts[f"{name}_users"] = source.users
    learned = dict(fitted.scorer.learned())
    if taken := learned.keys() & parts.keys():
        raise InputError(f"a scorer cannot save a part called {min(taken)!r}; give it another name")
    archive.write(path, header, parts | learned)


def _described(model: HasArguments) -> dict[str, Any]:
    """Return a model's class name and arguments, in types that JSON can hold."""

    def plain(value: Any) -> Any:
        if isinstance(value, timedelta | np.timedelta64):
            return f"{clock.duration(value)}s"
        return _described(value) if isinstance(value, HasArguments) else value

    params = model.get_params(deep=False)
    return {"model": saved_name(type(model)), "params": {name: plain(value) for name, value in params.items()}}


def restored(stored: Archive, kinds: Mapping[str, type[Recommender]]) -> Recommender:
    """Rebuild the model that an opened file holds. `kinds` maps saved names to the classes that may be loaded."""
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
    settings = as_fitted.resolve_settings().noting(*map(str, notes if isinstance(notes, list) else ()))
    users = stored.ids("users")
    sources = {}
    for name in as_fitted.sources_needed:
        if f"{name}.indptr" in stored or not kind.sources_optional:
            own_users = stored.ids(f"{name}_users") if name in kind.sources_apart else users
            sources[name] = _ratings_in(stored, own_users, name, f"{name}_")
    ratings = _with_events(stored, _ratings_in(stored, users, "ratings", ""))
    if not isinstance(batches := header.get("batches"), list):
        raise InputError("its list of updates is missing")
    history = UpdateHistory(tuple(map(str, batches)), check_int("events_since_fit", header.get("events_since_fit"), 0))
    ratings = replace(ratings, sources=sources, item_table=_table_in(stored))
    return model._set_fitted(settings, ratings, partial(model.restore, stored), history)


def _table_parts(table: ItemTable) -> dict[str, Any]:
    """Return the arrays that store an item table. A column goes by its number, since its name may be anything."""
    columns = {**table.cells, **table.vectors}
    return {"table.ids": table.ids} | {f"table.{at}": columns[name] for at, name in enumerate(table.uses)}


def _table_in(stored: Archive) -> ItemTable | None:
    """Read and check the stored item table, if there is one."""
    if (described := stored.header.get("item_table")) is None:
        return None
    try:
        uses = {str(name): check_choice("use", use, USES) for name, use in described["uses"]}
        source, notes = str(described["source"]), tuple(map(str, described["notes"]))
    except KeyError, TypeError, ValueError:
        raise InputError("its item table is damaged") from None
    ids, cells, vectors = stored.ids("table.ids"), {}, {}
    for at, (name, use) in enumerate(uses.items()):
        if use == AS_VECTORS:
            vectors[name] = stored.array(f"table.{at}", np.float32, (len(ids), None), allows_nan=True)
        else:
            cells[name] = stored.texts(f"table.{at}", len(ids))
    return ItemTable(ids, cells, vectors, uses, source=source, notes=notes)


def _kind(name: Any, kinds: Mapping[str, type[Recommender]]) -> type[Recommender]:
    if isinstance(name, str) and "." in name and name not in kinds:
        raise InputError(f"it is a {name.partition('.')[2]}; import that class first")
    return kinds[check_choice("model", name, kinds)]


def _made(kind: type[Recommender], arguments: Any, kinds: Mapping[str, type[Recommender]]) -> Recommender:
    """Create an unfitted model from saved arguments. An argument may itself describe a model, as in `Trending`."""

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
        f"{prefix}has_values": ratings.has_values,
    }


def _ratings_in(stored: Archive, users: Ids, name: str, prefix: str) -> Ratings:
    items = stored.ids(f"{prefix}items")
    has_values = bool(stored.array(f"{prefix}has_values", np.bool_, ()))
    matrix = stored.matrix(name, (len(users), len(items)))
    schemas = stored.header.get("schemas")
    schema = Schema.from_json(schemas.get(name) if isinstance(schemas, dict) else None)
    return Ratings(users, items, matrix, has_values=has_values, schema=schema)


def _event_parts(ratings: Ratings, uses_times: bool) -> dict[str, Any]:
    """Return the arrays that store the log of events, which an update needs to merge new rows with the old.

    The order of events with equal times is stored only for a model that uses times.
    """
    log = ratings.events()
    parts: dict[str, Any] = {
        f"events.{name}": getattr(log, name) for name in (*EVENT_COLUMNS, "has_clock", "has_values")
    }
    if ratings.log is not None:  # otherwise each event is one of the pairs
        parts |= {"events.lengths": log.events.row_counts, "events.items": log.events.indices}
        parts |= {"events.values": log.events.data, "pairs.times": ratings.times, "pairs.arrivals": ratings.arrivals}
    if log.users != ratings.users or log.items != ratings.items:  # `min_rating` left some out
        parts |= {"events.user_ids": log.users, "events.item_ids": log.items}
    parts["returned"] = ratings.returned
    return {name: part for name, part in parts.items() if part is not None and (uses_times or "arrivals" not in name)}


def _with_events(stored: Archive, ratings: Ratings) -> Ratings:
    """Return `ratings` with their stored log of events attached, and the rules for merging repeated events."""
    log = _log_in(stored, ratings.users, ratings.items, ratings.matrix)
    is_separate = "events.items" in stored
    times, arrivals = (_column(stored, f"pairs.{name}", len(ratings)) for name in ("times", "arrivals"))
    if is_separate and (times is None) != (log.times is None):
        raise InputError("its events do not agree with the rest")
    return replace(
        ratings,
        times=times if is_separate else log.times,
        arrivals=arrivals if is_separate else log.arrivals,
        log=log if is_separate else None,
        has_clock=log.has_clock,
        duplicates=log.duplicates,
        min_rating=log.min_rating,
        returned=stored.matrix("returned", ratings.shape) if "returned.indptr" in stored else None,
    )


def _log_in(stored: Archive, users: Ids, items: Ids, pairs: CSR) -> Log:
    """Read and check the stored log of events. If none is stored, each entry of `pairs` is one event."""
    events = pairs
    if "events.items" in stored:
        if "events.user_ids.noun" in stored:
            users, items = stored.ids("events.user_ids"), stored.ids("events.item_ids")
        indices = stored.array("events.items", np.int32, (None,), 0, len(items) - 1)
        lengths = stored.array("events.lengths", np.int64, (len(users),), 0, len(indices))
        if lengths.sum() != len(indices) or len(indices) < pairs.nnz:
            raise InputError("its events do not agree with the rest")
        values = stored.array("events.values", np.float64, indices.shape)
        events = CSR.trusted(offsets_of(lengths), indices, values, (len(users), len(items)))
        if not np.isin(np.flatnonzero(indices[1:] < indices[:-1]) + 1, events.indptr).all():
            raise InputError("its events are out of order")
    if (min_rating := stored.header.get("min_rating")) is not None:
        check_number("min_rating", min_rating, -np.inf)
    columns: dict[str, Any] = {name: _column(stored, f"events.{name}", events.nnz) for name in EVENT_COLUMNS}
    columns |= {name: bool(stored.array(f"events.{name}", np.bool_, ())) for name in ("has_values", "has_clock")}
    duplicates = check_choice("duplicates", stored.header.get("duplicates"), DUPLICATES)
    return Log(users, items, events, duplicates=duplicates, min_rating=min_rating, **columns)


def _column(stored: Archive, name: str, length: int) -> np.ndarray | None:
    kinds = np.bool_ if name.endswith("undated") else (np.int64, np.float64, np.uint32)
    return stored.array(name, kinds, (length,)) if name in stored else None


def _from_format_1(stored: Archive, kind: type[Recommender]) -> None:
    """Migrate an opened file from format 1 to format 2, in memory.

    Format 1 has no dislikes and no ids for UST's source items, and it holds arguments that have no effect.
    """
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
    """Migrate an opened file from format 2 to format 3, in memory.

    Format 2 has no reading schema, no times for merged pairs and no trend strength, and its times may be in any unit.
    """
    schemas = stored.header["schemas"] = {}
    for name, prefix in (("ratings", ""), ("source", "source_"), ("item_source", "item_source_")):
        if f"{name}.indptr" in stored:
            threshold = float(stored.array(f"{prefix}dislike_below", np.float64, (), -np.inf, np.inf))
            schemas[name] = Schema(scale=Scale(threshold))
    stored.header.update(batches=[], events_since_fit=0)
    users, items = stored.ids("users"), stored.ids("items")
    pairs = stored.matrix("ratings", (len(users), len(items)))
    log, unit = _log_in(stored, users, items, pairs), None
    if log.times is not None and log.has_clock:
        unit = clock.unit_of(log.times)
        log = replace(log, times=clock.in_seconds(log.times, unit))
        stored.put({"events.times": log.times})
    user_ids, item_ids = (IdRule(are_integers=not ids.is_text) for ids in (users, items))
    schemas["ratings"] = replace(schemas["ratings"], time_unit=unit, user_ids=user_ids, item_ids=item_ids)
    stored.header["schemas"] = {name: schema.to_json() for name, schema in schemas.items()}
    if "events.items" in stored:
        # The stored pairs stand. A return used to cancel later purchases too, so the events may give a few more.
        merged = log.merged()
        entries = merged.matrix.find(pairs.entry_rows(), pairs.indices)
        if (entries < 0).any():
            raise InputError("its events do not agree with the rest")
        columns = {"pairs.times": merged.times, "pairs.arrivals": merged.arrivals}
        stored.put({name: column[entries] for name, column in columns.items() if column is not None})
    name, settings = kind.__name__, stored.header["settings"]
    if name == "Trending" and isinstance(inner := settings.get("model"), dict):
        settings.update(_TREND_OF_FORMAT_2)
        name, settings = str(inner.get("model")), inner.get("params")
    if name == "NextItem" and isinstance(settings, dict):
        settings.update(repeat=0.0, backward=0.0)


_MIGRATIONS: dict[int, Callable[[Archive, Any], None]] = {1: _from_format_1, 2: _from_format_2}
