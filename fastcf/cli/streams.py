"""Standard streams that are closed, or that fail."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
