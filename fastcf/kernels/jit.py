"""The one home of Numba's compile flags and of the on-disk cache."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import config, event
from numba.core.caching import FunctionCache

Compiled = Callable[..., Any]

_FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",  # no zero test before each division, which would block vectorising
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels never allocate, so passing an array costs no reference count
}


def _cache_folder() -> str:
    """A folder outside the install, named after the kernels' source.

    Numba alone would miss an edit to a helper in another file, and would reuse unchecked
    code under NUMBA_BOUNDSCHECK.
    """
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    name = f"kernels-{zlib.crc32(source):08x}{'-checked' if config.BOUNDSCHECK else ''}"
    return str(Path(config.CACHE_DIR or platformdirs.user_cache_dir("fastcf"), name))


_CACHE_FOLDER = _cache_folder()


class _QuickCache(FunctionCache):
    """Before it loads machine code, Numba imports its whole compiler. That is 0.2 s which only compiling needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh = lambda: None  # Numba's compiler lock is held, so no one else sees this
        try:
            return super().load_overload(signature, context)
        finally:
            del context.refresh


def kernel(function: Compiled) -> Compiled:
    """Compile an entry point on its first call, and keep it on disk."""
    compiled = numba.njit(**_FLAGS)(function)
    callers_folder, config.CACHE_DIR = config.CACHE_DIR, _CACHE_FOLDER
    with suppress(RuntimeError):  # no folder is writable: every process compiles for itself
        compiled._cache = _QuickCache(function)
    config.CACHE_DIR = callers_folder
    return compiled


def helper(function: Compiled) -> Compiled:
    """Compile a function that only kernels call."""
    return numba.njit(**_FLAGS, no_cpython_wrapper=True)(function)


def inlined(function: Compiled) -> Compiled:
    """A helper that is too small or too hot to be worth a call."""
    return numba.njit(**_FLAGS, no_cpython_wrapper=True, forceinline=True)(function)


def reduction(function: Compiled) -> Compiled:
    """A helper whose float sums may be reordered, so that they vectorise. NaN tests stay true."""
    return numba.njit(**_FLAGS, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})(function)


@contextmanager
def on_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` when compiling first starts within the block; never, if the cache has it all."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
