"""Draws a progress bar for slow steps, in a terminal or a notebook."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

lazy from rich import markup
lazy from rich.console import Console
lazy from rich.progress import Progress

from fastcf.runtime.progress import watch

_SHOW_AFTER_SECONDS = 0.7
_REDRAW_SECONDS = 0.1  # each drawing in a notebook is a message to the browser


@contextmanager
def progress() -> Iterator[None]:
    """Show a progress bar for each slow step that this thread starts inside the `with` block.

    The bar appears in a notebook, or on standard error if that is a terminal. It is removed when its step ends.

    Examples
    --------
    >>> with fastcf.progress():
    ...     top = fastcf.similarity(ratings)
    """
    with Bar().watching():
        yield


class Bar:
    """A progress bar that appears once a step has run for a while, and is removed when the step ends."""

    def __init__(self) -> None:
        self._label = ""
        self._due = 0.0
        self._drawing: _InTerminal | _InNotebook | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Show the progress of the work inside the `with` block, and remove the bar at the end."""
        try:
            with watch(self._observe):
                yield
        finally:
            self.clear()

    def clear(self) -> None:
        """Remove the bar, so that something else can be printed."""
        drawing, self._drawing = self._drawing, None
        self._label = ""
        if drawing:
            drawing.close()

    def _observe(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total:
            self.clear()
        elif label != self._label:
            self.clear()
            self._label = label
            self._due = now + _SHOW_AFTER_SECONDS
        elif now >= self._due:
            self._due = now + _REDRAW_SECONDS
            self._drawing = self._drawing or _new_drawing(label)
            if self._drawing:
                self._drawing.show(done, total)


class _InTerminal:
    """A bar that Rich draws on standard error."""

    def __init__(self, label: str):
        self._rich = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._rich.add_task(markup.escape(label))

    def show(self, done: int, total: int) -> None:
        self._rich.update(self._task, completed=done, total=total)
        self._rich.start()  # only the first call does anything

    def close(self) -> None:
        self._rich.stop()


class _InNotebook:
    """A bar in plain HTML. Rich is not used, because it draws in a notebook only if ipywidgets is installed."""

    def __init__(self, label: str):
        self._label = label
        self._output = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, done: int, total: int) -> None:
        share = f"{done / total:.0%}"
        html = f'{escape(self._label)} <progress value="{done}" max="{total}"></progress> {share}'
        self._output.update({"text/html": html, "text/plain": f"{self._label} {share}"}, raw=True)

    def close(self) -> None:
        self._output.update({"text/html": "", "text/plain": ""}, raw=True)


def _new_drawing(label: str) -> _InTerminal | _InNotebook | None:
    """Return a bar for the notebook or the terminal, or None if standard error goes to a file or a pipe."""
    ipython = sys.modules.get("IPython")  # a notebook has imported it already
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _InNotebook(label)
    if sys.stderr and sys.stderr.isatty():
        return _InTerminal(label)
    return None
