"""Caches the result of a costly step while several models are fitted to the same data, as in tuning."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_MOST_KEPT = 5  # few results are kept, because each can be as large as a model

_kept: ContextVar[dict[Hashable, tuple[object, Any]] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing() -> Iterator[None]:
    """Turn on the cache of `reused` inside the `with` block. The cache is dropped at the end."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def reused[T](data: object, step: Hashable, work: Callable[[], T]) -> T:
    """Return `work()`, or its cached result for the same `data` object and `step`. Only `reusing` turns caching on.

    `work` must depend on nothing but `data` and `step`. The result may be shared, so do not modify it.
    """
    if (kept := _kept.get()) is None:
        return work()
    key = id(data), step
    # Inserting the key again marks it as the newest. Holding `data` stops another object from getting the same id.
    kept[key] = kept.pop(key) if key in kept else (data, work())
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return kept[key][1]
