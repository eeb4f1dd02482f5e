"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from fastcf.errors import InputError

_STDOUT = Path("/dev/stdout")

_unfinished: set[Path] = set()  # the temporary files and folders that are being written


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device. Those are written in place, since replacing would destroy them."""
    return path.exists() and not (path.is_file() or path.is_dir()) or path == _STDOUT


def check_destination(path: str | os.PathLike, inputs: Iterable[str | os.PathLike | None] = ()) -> None:
    """Raise an error if `path` cannot be written, is one of `inputs`, or lies inside an input folder."""
    if _is_stream(Path(path)):
        return
    target = Path(os.path.realpath(path))
    for source in (Path(given) for given in inputs if given and os.path.exists(given)):
        if target.exists() and target.samefile(source):
            raise InputError(f"cannot write {path}: it is the input; choose another name")
        if source.resolve() in target.parents:
            raise InputError(f"cannot write {path}: it is inside the input {source}; choose another folder")
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise InputError(f"cannot write {path}: it is a folder; name a file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: permission denied")
    if os.name == "nt" and target.exists():
        try:
            os.replace(target, target)  # Windows refuses this exactly when it would refuse to replace the file
        except PermissionError:
            raise InputError(f"cannot write {path}: another program has it open; close it there") from None
    # Some folders report write access but still refuse new files, so try to make one.
    with _temporary_beside(target, path):
        pass


def check_folder(path: str | os.PathLike, inputs: Iterable[str | os.PathLike | None] = ()) -> Path:
    """Check that a folder of results can be created at `path`, and return its real path.

    An existing folder is accepted only if it is empty.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"cannot write {path}: it exists and is not an empty folder; choose another name")
    check_destination(target.with_name(f"{target.name}.parts"), inputs)
    return target


@contextmanager
def _temporary_beside(target: Path, shown: str | os.PathLike, folder: bool = False) -> Iterator[Path]:
    """Create an empty temporary file or folder beside `target`, and remove it when the block ends.

    Errors from the system name the path `shown`, since the temporary name would mean nothing to the user.
    """
    temporary = target.with_name(f".fastcf-{os.urandom(6).hex()}.part")
    _unfinished.add(temporary)
    try:
        if folder:
            temporary.mkdir()
        else:
            temporary.touch(exist_ok=False)
        yield temporary
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(shown)) from None
    finally:
        _remove(temporary)
        _unfinished.discard(temporary)


def _remove(temporary: Path) -> None:
    # Moved first, so that workers who are still writing can add nothing to a folder as it is emptied.
    moved = temporary.with_suffix(".gone")
    with suppress(OSError):
        if temporary.is_dir():
            temporary.rename(moved)
        else:
            temporary.unlink()
    for folder in (moved, temporary):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomic(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a temporary binary file, which replaces `path` only if the block ends without an error."""
    if _is_stream(Path(path)):
        # Opening standard output by name would hide that it is closed.
        with open(os.dup(1) if Path(path) == _STDOUT else path, "ab") as stream:
            yield stream
        return
    check_destination(path)
    target = Path(os.path.realpath(path))  # write through a link, not over it
    with _temporary_beside(target, path) as temporary:
        with temporary.open("wb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)


@contextmanager
def atomic_folder(path: str | os.PathLike) -> Iterator[Path]:
    """Create a temporary folder, which is renamed to `path` only if the block ends without an error."""
    target = check_folder(path)
    with _temporary_beside(target, path, folder=True) as temporary:
        yield temporary
        if target.exists():  # it is empty, and Windows renames nothing onto a folder
            target.rmdir()
        temporary.rename(target)


def discard_unfinished() -> None:
    """Remove all temporary files and folders. Call this before an exit that skips `finally` blocks."""
    for temporary in list(_unfinished):
        _remove(temporary)


def locked(path: str | os.PathLike) -> AbstractContextManager:
    """Return a context manager that waits for an exclusive lock on `path`, and holds it within the block.

    The system frees the lock if its holder dies. The lock is on a hidden file beside `path`, since `path` gets
    replaced.
    """
    from filelock import FileLock

    if not (folder := _lock_file(path).parent).is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    return FileLock(_lock_file(path), is_singleton=True)


def locked_if_shared(path: str | os.PathLike) -> AbstractContextManager:
    """Return a context manager that locks `path` if a lock file exists for it, and otherwise does nothing.

    A lock file shows that the model gets updated. An update that is under way could overwrite an unlocked write.
    """
    return locked(path) if _lock_file(path).exists() else nullcontext()


def _lock_file(path: str | os.PathLike) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.lock")
