"""The command line: parse, call, print. Heavy imports wait until a command runs."""

import gc
import io
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from fastcf.cli.app import run

_UNWIND_SECONDS = 0.3


def main() -> NoReturn:
    """Run the command in `sys.argv` as a whole process."""
    # Importing Numba makes many objects and little garbage; looking for some is a tenth of a short run.
    gc.set_threshold(200_000)
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be beyond the terminal's encoding
    status = run(sys.argv[1:])
    if status == 128 + signal.SIGINT:
        _abandon(_received[0] if _received else signal.SIGINT)
    try:
        sys.stdout.flush()
    except OSError:  # reported already, and Python would try again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares the search on the way out as well
    sys.exit(status)


_received: list[int] = []


def _interrupt(number: int, _: Any) -> None:
    """Unwind, but not for long: the compiler may swallow the exception, or a worker may be waited for."""
    _received.append(number)
    threading.Timer(_UNWIND_SECONDS, _abandon, [number]).start()
    raise KeyboardInterrupt


def _abandon(number: int) -> NoReturn:
    """Exit now, without waiting for busy threads."""
    with suppress(Exception):
        if writer := sys.modules.get("fastcf.data.writer"):
            writer.discard_unfinished()
        if sys.stderr.isatty():
            os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(128 + number)
