"""The command line: parse, call, print. Heavy imports wait until a command runs."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from fastcf.cli import messages
from fastcf.cli.app import run

_UNWIND_SECONDS = 0.3
# These libraries start threads as they load, whatever the quota, and abort or complain if they cannot.
_NO_IDLE_THREADS = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main() -> NoReturn:
    """Run the command in `sys.argv` as a whole process."""
    # Importing Numba makes many objects and little garbage; looking for some is a tenth of a short run.
    gc.set_threshold(200_000)
    for name, value in _NO_IDLE_THREADS.items():
        os.environ.setdefault(name, value)
    messages.prepare()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    status = run(sys.argv[1:])
    if status == 128 + signal.SIGINT:
        _abandon(_received[0] if _received else signal.SIGINT)
    messages.drain()
    gc.freeze()  # spares the search on the way out as well
    sys.exit(status)


_received: list[int] = []


def _interrupt(number: int, _: Any) -> None:
    """Unwind, but not for long: the compiler may swallow the exception, or a worker may be waited for."""
    _received.append(number)
    try:
        threading.Timer(_UNWIND_SECONDS, _abandon, [number]).start()
    except RuntimeError:  # no room for a thread
        _abandon(number)
    raise KeyboardInterrupt


def _abandon(number: int) -> NoReturn:
    """Exit now, without waiting for busy threads."""
    with suppress(Exception):
        if atomic := sys.modules.get("fastcf.io.safe_writing"):
            atomic.discard_unfinished()
        if sys.stderr.isatty():
            os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(128 + number)
