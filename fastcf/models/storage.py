"""What a saved model holds, and how an earlier format becomes today's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data import clock
from fastcf.data.dislikes import Dislikes
from fastcf.data.ids import Ids
from fastcf.data.timeline import Timeline
from fastcf.errors import InputError, check_choice
from fastcf.io import archive
from fastcf.io.archive import Archive
from fastcf.kernels.sparse.csr import frozen
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.models.arguments import HasArguments
from fastcf.ratings import Ratings
from fastcf.runtime import memory

if TYPE_CHECKING:
    from fastcf.models.base import Recommender
    from fastcf.types import Path

FORMAT = 2


def saved_name(kind: type) -> str:
    """Our own models go by their bare names. Another's module is left out, since it may have been __main__."""
    return kind.__name__ if kind.__module__.startswith("fastcf.") else f"custom.{kind.__qualname__}"


def save(path: Path, model: Recommender) -> None:
    fitted = model.fitted
    header = {
        "format": FORMAT,
        **_described(model),
        "settings": _described(model.with_settings(fitted.settings))["params"],
    }
    parts = {"users": fitted.ratings.users, **_parts_of(fitted.ratings, "ratings", "")}
    if model.uses_times:
        parts |= _time_parts(fitted.ratings)
    for name, source in fitted.sources.items():
        parts |= _parts_of(source, name, f"{name}_")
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
    settings = as_fitted._resolve()
    users = stored.ids("users")
    sources = {name: _ratings_in(stored, users, name, f"{name}_") for name in as_fitted.sources_needed}
    ratings = _ratings_in(stored, users, "ratings", "")
    if model.uses_times:
        ratings = _with_times(stored, ratings)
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
        f"{prefix}dislike_below": ratings.dislikes.below,
        f"{prefix}has_values": ratings.has_values,
    }


def _ratings_in(stored: Archive, users: Ids, name: str, prefix: str) -> Ratings:
    items = stored.ids(f"{prefix}items")
    below = float(stored.array(f"{prefix}dislike_below", np.float64, (), -np.inf, np.inf))
    has_values = bool(stored.array(f"{prefix}has_values", np.bool_, ()))
    matrix = stored.matrix(name, (len(users), len(items)))
    return Ratings(users, items, matrix, has_values=has_values, dislikes=Dislikes(below))


def _time_parts(ratings: Ratings) -> dict[str, Any]:
    """The timeline is all that a model reads of the times, and the least that tells when anything happened."""
    indptr, items, times, _ = ratings.timeline
    return {
        "timeline.lengths": np.diff(indptr),
        "timeline.items": items,
        "timeline.times": times,
        "has_clock": ratings.has_clock,
    }


def _with_times(stored: Archive, ratings: Ratings) -> Ratings:
    """The same ratings, given their stored timeline."""
    users, items = ratings.shape
    columns = stored.array("timeline.items", np.int32, (None,), 0, items - 1)
    lengths = stored.array("timeline.lengths", np.int64, (users,), 0, len(columns))
    times = stored.array("timeline.times", (np.int64, np.float64), columns.shape)
    if lengths.sum() != len(columns):
        raise InputError("its timeline does not agree with the rest")
    entries = ratings.likes.find(np.repeat(np.arange(users), lengths), columns)
    if (entries < 0).any():
        raise InputError("its timeline does not agree with the rest")
    ratings.has_clock = bool(stored.array("has_clock", np.bool_, ()))
    ratings.timeline = Timeline(frozen(offsets_of(lengths), np.int64), frozen(columns, np.int32), times, entries)
    return ratings


def _from_format_1(stored: Archive, kind: type[Recommender]) -> None:
    """Format 1 knew no dislikes, numbered UST's source items, and kept arguments that had no effect."""
    for prefix in ("", "source_"):
        stored.put({f"{prefix}dislike_below": -np.inf, f"{prefix}has_values": True})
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


_MIGRATIONS: dict[int, Callable[[Archive, Any], None]] = {1: _from_format_1}
