"""The one home of Numba's compile flags."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import event

from fastcf.kernels.cache import keep_on_disk

if TYPE_CHECKING:
    pass

Compiled = Callable[..., Any]

_FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",  # no zero test before each division, which would block vectorising
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels never allocate, so passing an array costs no reference count
}


def kernel(function: Compiled) -> Compiled:
    """Compile an entry point on its first call, and keep it on disk."""
    compiled = numba.njit(**_FLAGS)(function)
    keep_on_disk(compiled, function)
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


def frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    """A read-only view. Numba compiles anew for each kind of array, so kernels see only this kind."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
