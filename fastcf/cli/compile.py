"""`fastcf compile`: build every kernel ahead of time."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, Popen
from typing import Literal

from fastcf.cli.messages import clear_progress, note
from fastcf.cli.options import Quiet
from fastcf.errors import InputError
from fastcf.runtime import progress
lazy from fastcf import precompile
lazy from fastcf.kernels import cache
lazy from fastcf.kernels.jit import on_compile
lazy from fastcf.runtime.blocks import thread_count


def compile_kernels(quiet: Quiet = False) -> None:
    """Compile everything now, so that no later command or request has to wait.

    Example:
      fastcf compile
    """
    with cache.tallying() as tally, second_core("all"):
        steps = list(precompile.steps())
        for done, step in enumerate(steps):
            progress.report("Compiling", done, len(steps))
            with progress.watch(lambda *_: None):  # hide the step's own progress, which would replace this bar
                step()
            if tally.error:
                raise InputError(
                    f"cannot save kernels in {tally.folder}: {tally.error.strerror}; "
                    "set NUMBA_CACHE_DIR to a folder that can be written"
                )
    clear_progress()
    note(f"Kernels: {tally.saved} built, {tally.loaded} already there. The cache is {tally.folder}")


@contextmanager
def second_core(kernels: Literal["all", "default"]) -> Iterator[None]:
    """If the `with` block has to compile, have a second process compile too, since Numba uses only one core.

    That process builds the default model's last kernels, or all kernels from the last to the first. It leaves them in
    the cache, where this one finds them.
    """
    processes = []

    def start() -> None:
        if thread_count(-1) > 1:
            command = [sys.executable, "-P", "-m", "fastcf.precompile", kernels]
            with suppress(OSError):  # it would only have saved time
                processes.append(Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL))

    try:
        with on_compile(start):
            yield
    finally:
        for process in processes:
            process.kill()  # a half-written kernel fails its checksum
            process.wait()
