"""Everything that goes to standard error: notes, error messages and the progress bar."""

import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from fastcf.runtime.progress_bar import Bar
lazy from fastcf.kernels import jit

# Control characters, and the Unicode marks that change the direction of the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The library's messages write an argument as `name` or `name=value`. This matches the arguments that have a flag.
_ARGUMENT = re.compile(
    r"`((?:user|item|rating|time|quantity|event)_col|layout|sep|date_order|sheet|(?:labels_|items_)?encoding|labels"
    r"|duplicates|min_rating|items|text|categories|vectors|on|min_score|event_weights|drop_items|exclude_seen"
    r"|where|max_per|diversity|new_items"
    r"|min_(?:user|item)_ratings|rank|unknown|dislike_below|unrated|between|metric|feedback|(?:item_)?source"
    r"|test_size|split|strength|n_jobs)"
    r'(?:="?([^"`]+)"?)?`'
)
# The commands print the same facts that the library logs, in their own order, so the log is silenced.
_NO_LOG = logging.NullHandler()

_quiet = False  # set by `reporting`
_bar = Bar()
clear_progress = _bar.clear


def command_line(words: list[str]) -> str:
    """Join `words` into a command line, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def with_flags(text: str) -> str:
    """Rewrite the Python arguments in a message as flags. For example, `min_rating=3` becomes --min-rating 3."""

    def flag(found: re.Match) -> str:
        name = found[1].removeprefix("n_").replace("_", "-")
        if name == "exclude-seen":
            return "--include-seen"
        if name == "strength":  # it has no flag of its own
            return f"--set {name}={found[2]}"
        return f"--{name} {command_line([found[2]])}" if found[2] else f"--{name}"

    return _ARGUMENT.sub(flag, text)


def printable(text: object) -> str:
    """Return `text` with its control characters escaped, so that text from a file cannot control the terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def note(text: object) -> None:
    """Print a remark to standard error, unless --quiet was given."""
    if not _quiet:
        _print_to_stderr("\n".join(map(printable, str(text).split("\n"))))


def print_error(text: str) -> None:
    """Print an error message to standard error, even with --quiet."""
    _print_to_stderr(f"fastcf: error: {printable(text.strip())}")


def _print_to_stderr(text: str) -> None:
    with suppress(OSError):  # a closed stderr must not stop the results from being written
        print(with_flags(text), file=sys.stderr)


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Within the block, show a progress bar and a note when kernels compile. `quiet` hides the bar and all notes."""
    global _quiet
    _quiet = quiet
    logging.getLogger("fastcf").addHandler(_NO_LOG)
    compiling = "Compiling kernels that this command is the first to use. Each compiles once, and is kept on disk."
    bar = nullcontext() if quiet else _bar.watching()
    try:
        with bar, jit.on_compile(lambda: note(compiling)):
            yield
    finally:
        logging.getLogger("fastcf").removeHandler(_NO_LOG)
