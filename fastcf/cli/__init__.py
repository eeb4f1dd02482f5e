"""The command line, which only parses options, calls the library and prints.

This file sets up the process: its signals and standard streams. `app.py` lists the commands, and each command has its
own file. They import the library lazily, so that `fastcf --help` stays quick.
"""

import gc
import io
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from fastcf.cli.app import SIGNAL_STATUS_BASE, run

_UNWIND_SECONDS = 0.3  # how long cleanup may take after a signal, before the process is ended by force
# Importing Numba creates many objects and little garbage. At the usual threshold, collecting is a tenth of a short run.
_GC_THRESHOLD = 200_000
# These libraries start threads as they load, even if the system forbids it, and then abort or print a warning.
_NO_IDLE_THREADS = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SHOW_CURSOR = b"\x1b[?25h\n"

_received_signals: list[int] = []


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.set_threshold(_GC_THRESHOLD)
    for name, value in _NO_IDLE_THREADS.items():
        os.environ.setdefault(name, value)
    _prepare_streams()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    status = run(sys.argv[1:])
    if status == SIGNAL_STATUS_BASE + signal.SIGINT:
        _exit_now(_received_signals[0] if _received_signals else signal.SIGINT)
    _flush_streams()
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(status)


def _interrupt(number: int, _: Any) -> None:
    """Handle a signal by raising KeyboardInterrupt, and end the process by force a moment later.

    The exception alone is not enough: the compiler may swallow it, or cleanup may wait for a busy worker thread.
    """
    _received_signals.append(number)
    try:
        threading.Timer(_UNWIND_SECONDS, _exit_now, [number]).start()
    except RuntimeError:  # no room for a thread
        _exit_now(number)
    raise KeyboardInterrupt


def _exit_now(number: int) -> NoReturn:
    """Delete unfinished output files and exit because of signal `number`, without waiting for busy threads."""
    with suppress(Exception):
        if writing := sys.modules.get("fastcf.io.writing"):  # if it was never imported, nothing was written
            writing.discard_unfinished()
        if sys.stderr.isatty():
            os.write(2, _SHOW_CURSOR)  # a progress bar may have hidden it
    os._exit(SIGNAL_STATUS_BASE + number)


def _prepare_streams() -> None:
    """Open the null device in place of any closed standard stream, and let the streams print any character.

    Otherwise the next file to be opened would take the closed stream's descriptor, and receive the stream's text.
    """
    # A closed stdout is reopened read-only, so that printing results is an error. Losing notes on stderr is not one.
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)  # takes the lowest free number, which is `descriptor`
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a label's characters


def _flush_streams() -> None:
    """Flush stdout and stderr. Text that cannot be written is dropped, or Python would print an error as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
