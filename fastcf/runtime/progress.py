"""Telling whoever watches how far long work has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Observer = Callable[[str, int, int], None]

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def watch(observer: Observer) -> Iterator[None]:
    """Send `observer(label, done, total)` the progress of the work started within the block."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def report(label: str, done: int, total: int) -> None:
    """Tell the current observer, if any, how far the work called `label` has come."""
    if label and (observer := _observer.get()):
        observer(label, done, total)
