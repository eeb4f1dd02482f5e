"""All that goes to standard error: notes, errors and the progress bar."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Control characters, and the marks that reorder the text round them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_BAR_AFTER_SECONDS = 0.7
# The library names an argument as `name` or `name=value`. These are the ones that have a flag.
_ARGUMENT = re.compile(
    r"`((?:user|item|rating|time|quantity)_col|layout|sep|sheet|(?:labels_)?encoding|labels|duplicates|min_rating"
    r'|dislike_below|between|metric|feedback|source|test_size|n_jobs)(?:="?([\w.]+)"?)?`'
)
_NO_LOG = logging.NullHandler()  # the commands say what the library logs, and in their own order


def with_flags(text: str) -> str:
    """A message of the library's, with its arguments as the command line spells them."""

    def flag(found: re.Match) -> str:
        name = found[1].removeprefix("n_").replace("_", "-")
        return f"--{name} {found[2]}" if found[2] else f"--{name}"

    return _ARGUMENT.sub(flag, text)


def printable(text: object) -> str:
    """Text from a file, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


class _Reporter:
    """Shows notes, and a bar for work that has gone on for a while."""

    def __init__(self) -> None:
        self.quiet = False
        self._label, self._since = "", 0.0
        self._bar: Any = None

    def progress(self, label: str, done: int, total: int) -> None:
        if self.quiet or not sys.stderr.isatty():
            return
        if label != self._label or done >= total:
            self.clear()
            self._label, self._since = label, time.monotonic()
        elif self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif time.monotonic() - self._since > _BAR_AFTER_SECONDS:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(escape(printable(label)), completed=done, total=total)
            self._bar.start()

    def clear(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            bar.stop()


_reporter = _Reporter()
clear_progress = _reporter.clear


def note(text: object) -> None:
    """Say something beside the results, unless --quiet was given."""
    if not _reporter.quiet:
        _say("\n".join(map(printable, str(text).split("\n"))))


def complain(text: str) -> None:
    _say(f"fastcf: error: {printable(text.strip())}")


def _say(text: str) -> None:
    with suppress(OSError):  # the results matter, even if no one reads the notes
        print(with_flags(text), file=sys.stderr)


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Show the progress of the work within the block, and say so if it has to compile."""
    from fastcf.kernels import jit
    from fastcf.runtime import progress

    _reporter.quiet = quiet
    logging.getLogger("fastcf").addHandler(_NO_LOG)
    compiling = "Compiling kernels that this command is the first to use. Each compiles once, and is kept on disk."
    try:
        with progress.watch(_reporter.progress), jit.on_compile(lambda: note(compiling)):
            yield
    finally:
        logging.getLogger("fastcf").removeHandler(_NO_LOG)
        _reporter.clear()
