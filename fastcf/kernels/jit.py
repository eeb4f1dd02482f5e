"""The decorators that compile kernels with Numba. Every compile flag is set here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from numba.core import event

from fastcf.kernels.cache import keep_on_disk
from fastcf.kernels.pipeline import HelperCompiler

Compiled = Callable[..., Any]

_FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",  # no zero test before each division, which would block vectorising
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels never allocate, so passing an array costs no reference count
}
_HELPER_FLAGS: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}


def kernel(function: Compiled) -> Compiled:
    """Compile a function that Python calls. That happens on its first call, and the result is cached on disk."""
    compiled = numba.njit(**_FLAGS)(function)
    keep_on_disk(compiled, function)
    return compiled


def helper(function: Compiled) -> Compiled:
    """Compile a function that only kernels call."""
    return numba.njit(**_HELPER_FLAGS)(function)


def inlined(function: Compiled) -> Compiled:
    """Compile a helper that is copied into its callers, because a call would cost too much."""
    return numba.njit(**_HELPER_FLAGS, forceinline=True)(function)


def reduction(function: Compiled) -> Compiled:
    """Compile a helper whose floating-point sums may be reordered, so that they vectorise. NaN tests still work."""
    return numba.njit(**_HELPER_FLAGS, fastmath={"reassoc", "contract"})(function)


@contextmanager
def on_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` when Numba first starts to compile within the block. If all is cached, it is not called."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a contiguous, read-only view of `array` with this `dtype`, copying only if needed.

    Numba compiles a kernel again for each layout and for writable arrays, so kernels are given only this kind.
    """
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
