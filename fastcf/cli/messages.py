"""All that goes to standard error: notes, errors and the progress bar."""

import errno
import io
import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from fastcf.runtime.progress_bar import Bar

# Control characters, and the marks that reorder the text round them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The library names an argument as `name` or `name=value`. These are the ones that have a flag.
_ARGUMENT = re.compile(
    r"`((?:user|item|rating|time|quantity)_col|layout|sep|date_order|sheet|(?:labels_)?encoding|labels|duplicates|min_rating"
    r"|min_(?:user|item)_ratings|rank|unknown|dislike_below|unrated|between|metric|feedback|(?:item_)?source"
    r"|test_size|split|strength|n_jobs)"
    r'(?:="?([^"`]+)"?)?`'
)
_NO_LOG = logging.NullHandler()  # the commands say what the library logs, and in their own order


def command_line(words: list[str]) -> str:
    """The words, quoted as this system's shell needs."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def with_flags(text: str) -> str:
    """A message of the library's, with its arguments as the command line spells them."""

    def flag(found: re.Match) -> str:
        name = found[1].removeprefix("n_").replace("_", "-")
        if name == "strength":  # it has no flag of its own
            return f"--set {name}={found[2]}"
        return f"--{name} {command_line([found[2]])}" if found[2] else f"--{name}"

    return _ARGUMENT.sub(flag, text)


def printable(text: object) -> str:
    """Text from a file, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


class _Settings:
    quiet = False


_bar = Bar()
clear_progress = _bar.clear


def note(text: object) -> None:
    """Say something beside the results, unless --quiet was given."""
    if not _Settings.quiet:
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

    _Settings.quiet = quiet
    logging.getLogger("fastcf").addHandler(_NO_LOG)
    compiling = "Compiling kernels that this command is the first to use. Each compiles once, and is kept on disk."
    bar = nullcontext() if quiet else _bar.watching()
    try:
        with bar, jit.on_compile(lambda: note(compiling)):
            yield
    finally:
        logging.getLogger("fastcf").removeHandler(_NO_LOG)


def prepare() -> None:
    """Fill each closed descriptor, or the next file opened would take its number and get its text."""
    # Standard output is filled read-only: results that go nowhere must be an error, and notes need not.
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)  # takes the lowest free number: this one
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label may be beyond the terminal's encoding


@contextmanager
def until_reader_leaves() -> Iterator[None]:
    """A reader that leaves early, as `head` does, has all that it wanted. Windows calls that an invalid argument."""
    try:
        yield
    except OSError as error:
        is_windows_pipe = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
        if not (isinstance(error, BrokenPipeError) or is_windows_pipe):
            raise


def drain() -> None:
    """Flush, and drop what cannot be written: Python would try again as it exits, and complain."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
