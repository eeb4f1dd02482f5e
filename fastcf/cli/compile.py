"""`fastcf compile`: build every kernel ahead of time."""

from fastcf.cli.messages import clear_progress, note
from fastcf.cli.options import Quiet
from fastcf.errors import InputError
from fastcf.runtime import progress
lazy from fastcf import precompile
lazy from fastcf.kernels import cache


def compile_kernels(quiet: Quiet = False) -> None:
    """Build every kernel into the cache on disk, so that no later command or request waits for one."""
    with cache.tallying() as tally:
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
