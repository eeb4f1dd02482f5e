"""Compiled kernels on disk: a file for each signature, loaded only if its checksum holds.

Numba's own cache runs damaged machine code, fails on a full disk, misses an edit to a helper in
another file, and imports the whole compiler before it loads anything. It has no public hook, so
this module uses private names, and pyproject.toml bounds Numba to the releases tested.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_CHECKSUM_BYTES = sha256().digest_size


def source_hash(package: Path) -> str:
    """A hash that any edit or move of a module under `package` changes."""
    digest = sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


_ROOT = numba.config.CACHE_DIR or platformdirs.user_cache_dir("fastcf")
_FOLDER = Path(_ROOT, f"kernels-{source_hash(Path(__file__).parent)}")
_TOOLCHAIN = sys.version, numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK


@dataclass
class Tally:
    """What became of the kernels that some work was the first in this process to call."""

    folder: Path
    loaded: int = 0
    saved: int = 0
    error: OSError | None = None  # why one could not be saved


_tallies: list[Tally] = []


@contextmanager
def tallying() -> Iterator[Tally]:
    """Count the loads and saves within the block, on any thread. Numba's compile lock keeps them apart."""
    _tallies.append(Tally(_FOLDER))
    try:
        yield _tallies[-1]
    finally:
        _tallies.pop()


def keep_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Cache what `dispatcher` compiles from `function`."""
    # The source hash says nothing of a closure's values, or of code outside this package.
    if not function.__closure__ and function.__module__.startswith(f"{__package__}."):
        dispatcher._cache = _KernelCache(f"{function.__module__}.{function.__qualname__}")


class _KernelCache(NullCache):
    def __init__(self, name: str):
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = _read(self._path(signature, context))
        if payload is None:
            return None
        for tally in _tallies:
            tally.loaded += 1
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            _write(self._path(signature, compiled.target_context), serialize.dumps(compiled._reduce()))

    def _path(self, signature: Any, context: Any) -> Path:
        processor = context.codegen().magic_tuple()
        key = sha256(repr((self._name, str(signature), processor, _TOOLCHAIN)).encode()).hexdigest()
        return _FOLDER / f"{self._name.rpartition('.')[2]}-{key[:24]}.nbc"


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name too, so that one kernel's file cannot pass for another's."""
    return sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    """A file's payload, or None if it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(path, payload) else None


def _write(path: Path, payload: bytes) -> None:
    """Save if possible. There is no draft to leave behind: a half-written file fails its checksum."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # the damaged file may be read-only
        path.write_bytes(_checksum(path, payload) + payload)
    except OSError as error:
        with suppress(OSError):
            path.unlink()
        for tally in _tallies:
            tally.error = error
    else:
        for tally in _tallies:
            tally.saved += 1
