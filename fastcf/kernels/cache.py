"""The cache of compiled kernels on disk. Each signature of a kernel has a file, which loads only if its checksum holds.

We do not use Numba's own cache. It runs damaged machine code, fails on a full disk, misses an edit to a helper in
another file, and imports the whole compiler before it loads anything. Numba has no public way to replace it, so this
module uses private names, and pyproject.toml admits only the Numba releases that we have tested.

A file's name includes a fingerprint of the kernel's module and of every module that it imports. So an edit recompiles
only the kernels that it can affect, and an edit to a comment or a docstring recompiles none.
"""

import ast
import json
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_CHECKSUM_BYTES = sha256().digest_size


_FOLDER = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("fastcf"), "kernels")
_TOOLCHAIN = sys.version, numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK


def _read_sources(package: Path) -> dict[str, bytes]:
    """Return the source of each module that a kernel may take code or constants from, by the module's name."""
    paths = sorted(path for folder in ("kernels", "runtime") for path in (package / folder).rglob("[!_]*.py"))
    return {".".join(path.relative_to(package.parent).with_suffix("").parts): path.read_bytes() for path in paths}


# They are read at import. A file that is edited later is no longer the code that this process runs.
_SOURCES = _read_sources(Path(__file__).parents[1])


def fingerprints(sources: Mapping[str, bytes]) -> dict[str, str]:
    """Return, for each module, a hash of its code and of all the code that it imports, directly or not."""
    trees = {module: ast.parse(source) for module, source in sources.items()}
    imports = {module: _imported_names(tree) & sources.keys() for module, tree in trees.items()}
    hashes = {module: _hash((module, _code_of(tree))) for module, tree in trees.items()}
    found = {}
    for module in sources:
        reached = {module}
        while new := set().union(*(imports[each] for each in reached)) - reached:
            reached |= new
        found[module] = _hash([hashes[each] for each in sorted(reached)])
    return found


def _imported_names(tree: ast.Module) -> set[str]:
    """Return every name that an import statement could mean as a module. Ruff forbids relative imports."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def _code_of(tree: ast.Module) -> str:
    """Return the module as text without its comments, docstrings and layout. It removes the docstrings from `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree)


@cache
def _own_fingerprints() -> dict[str, str]:
    """Return the fingerprints of fastcf's modules. Parsing them would slow every start, so the result is saved too."""
    path = _FOLDER / f"sources-{_hash(_SOURCES)}.json"
    if (payload := _read(path)) is None:
        payload = json.dumps(fingerprints(_SOURCES)).encode()
        _write(path, payload)
    return json.loads(payload)


def _hash(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:24]


@dataclass
class Tally:
    """How many kernels were loaded from the cache, and how many were compiled and saved to it."""

    folder: Path
    earlier_files: set[Path]  # any other file was compiled meanwhile, if by another process
    loaded: int = 0
    saved: int = 0
    error: OSError | None = None  # why one could not be saved


_tallies: list[Tally] = []


@contextmanager
def tallying() -> Iterator[Tally]:
    """Count the kernels that are loaded from the disk cache or saved to it inside the `with` block, on any thread.

    The counters need no lock of their own, because Numba loads or compiles only one kernel at a time.
    """
    _tallies.append(Tally(_FOLDER, set(_FOLDER.glob("*"))))
    try:
        yield _tallies[-1]
    finally:
        _tallies.pop()


def keep_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Cache what `dispatcher` compiles from `function`."""
    # A fingerprint says nothing of a closure's values, or of code outside fastcf.
    if not function.__closure__ and function.__module__ in _SOURCES:
        dispatcher._cache = _KernelCache(function.__module__, function.__qualname__)


class _KernelCache(NullCache):
    """Stands in for Numba's cache of one kernel."""

    def __init__(self, module: str, name: str):
        self._module = module
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = _read(path := self._path(signature, context))
        if payload is None:
            return None
        for tally in _tallies:
            tally.loaded += path in tally.earlier_files
            tally.saved += path not in tally.earlier_files
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # these are addresses that are valid only in this process
            return
        error = _write(self._path(signature, compiled.target_context), serialize.dumps(compiled._reduce()))
        for tally in _tallies:
            if error:
                tally.error = error
            else:
                tally.saved += 1

    def _path(self, signature: Any, context: Any) -> Path:
        code = _own_fingerprints()[self._module]
        arguments = [_describe(argument) for argument in signature]
        processor = context.codegen().magic_tuple()
        return _FOLDER / f"{self._name}-{_hash((self._name, code, arguments, processor, _TOOLCHAIN))}.nbc"


def _describe(argument: types.Type) -> object:
    """Describe an argument's type in full. Numba's name for a named tuple leaves out its module and its fields."""
    if not isinstance(argument, types.BaseTuple):
        return str(argument)
    kind = getattr(argument, "instance_class", tuple)
    return str(argument), kind.__module__, getattr(kind, "_fields", ()), [_describe(member) for member in argument]


def _checksum(path: Path, payload: bytes) -> bytes:
    """Hash the file's name together with `payload`, so that one kernel's file cannot be mistaken for another's."""
    return sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    """Return a file's payload, or None if it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(path, payload) else None


def _write(path: Path, payload: bytes) -> OSError | None:
    """Save a file, or return the error that prevented it. A half-written file is harmless: it fails its checksum."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # the damaged file may be read-only
        path.write_bytes(_checksum(path, payload) + payload)
    except OSError as error:
        with suppress(OSError):
            path.unlink()
        return error
    return None
