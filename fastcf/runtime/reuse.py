"""Keeping a costly step's result while several models are fitted to the same data."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_KEPT = 5  # results; each can be as large as a model

_kept: ContextVar[dict[Hashable, tuple[object, Any]] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing() -> Iterator[None]:
    """Within the block, `reused` remembers its latest results."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def reused(data: object, step: Hashable, work: Callable[[], T]) -> T:
    """The result of `work`, which may depend only on this very `data` and on `step`. Do not change it."""
    if (kept := _kept.get()) is None:
        return work()
    key = id(data), step
    kept[key] = kept.pop(key) if key in kept else (data, work())  # holding the data keeps its id its own
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return kept[key][1]
