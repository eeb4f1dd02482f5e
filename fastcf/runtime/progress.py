"""Passes the progress of long work to an observer, such as the progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Observer = Callable[[str, int, int], None]

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def watch(observer: Observer) -> Iterator[None]:
    """Call `observer(label, done, total)` whenever work inside the `with` block reports its progress."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def report(label: str, done: int, total: int) -> None:
    """Tell the current observer, if there is one, that `done` of `total` parts of the work `label` are finished."""
    if label and (observer := _observer.get()):
        observer(label, done, total)
