"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from fastcf.errors import InputError

_STDOUT = Path("/dev/stdout")

_unfinished: set[Path] = set()


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written in place: replacing it would destroy it."""
    return path.exists() and not (path.is_file() or path.is_dir()) or path == _STDOUT


def check_destination(path: str | os.PathLike, inputs: Iterable[str | os.PathLike | None] = ()) -> None:
    """Refuse a path that cannot be written, or that would overwrite or join one of `inputs`."""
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
            os.replace(target, target)  # Windows refuses this just if it would refuse to replace the file
        except PermissionError:
            raise InputError(f"cannot write {path}: another program has it open; close it there") from None
    # Some folders grant access and still take no files.
    with _draft(target, path):
        pass


def check_folder(path: str | os.PathLike, inputs: Iterable[str | os.PathLike | None] = ()) -> Path:
    """The place for a new folder of parts. One that holds anything is never replaced."""
    target = Path(os.path.realpath(path))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"cannot write {path}: it exists and is not an empty folder; choose another name")
    check_destination(target.with_name(f"{target.name}.parts"), inputs)
    return target


@contextmanager
def _draft(target: Path, shown: str | os.PathLike, folder: bool = False) -> Iterator[Path]:
    """A new, empty file or folder beside `target`, which is gone when the block ends."""
    draft = target.with_name(f".fastcf-{os.urandom(6).hex()}.part")
    _unfinished.add(draft)
    try:
        if folder:
            draft.mkdir()
        else:
            draft.touch(exist_ok=False)
        yield draft
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(shown)) from None
    finally:
        _remove(draft)
        _unfinished.discard(draft)


def _remove(draft: Path) -> None:
    # Moved first, so that workers who are still writing can add nothing to a folder as it is emptied.
    moved = draft.with_suffix(".gone")
    with suppress(OSError):
        if draft.is_dir():
            draft.rename(moved)
        else:
            draft.unlink()
    for folder in (moved, draft):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomic(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` only if the block ends without an error."""
    if _is_stream(Path(path)):
        # Opening standard output by name would hide that it is closed.
        with open(os.dup(1) if Path(path) == _STDOUT else path, "ab") as stream:
            yield stream
        return
    check_destination(path)
    target = Path(os.path.realpath(path))  # write through a link, not over it
    with _draft(target, path) as draft:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)


@contextmanager
def atomic_folder(path: str | os.PathLike) -> Iterator[Path]:
    """A new folder that takes the place of `path` only if the block ends without an error."""
    target = check_folder(path)
    with _draft(target, path, folder=True) as draft:
        yield draft
        if target.exists():  # it is empty, and Windows renames nothing onto a folder
            target.rmdir()
        draft.rename(target)


def discard_unfinished() -> None:
    """Remove every file and folder still being written, for a process that must exit without unwinding."""
    for draft in list(_unfinished):
        _remove(draft)


def locked(path: str | os.PathLike) -> AbstractContextManager:
    """Wait until no other process or thread holds the lock on `path`, and hold it within the block.

    The system frees the lock if its holder dies. It is on a hidden file beside `path`, since `path` gets replaced.
    """
    from filelock import FileLock

    if not (folder := _lock_file(path).parent).is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    return FileLock(_lock_file(path), is_singleton=True)


def locked_if_shared(path: str | os.PathLike) -> AbstractContextManager:
    """As `locked`, if an update has ever locked `path`. One that is under way would otherwise undo this write."""
    return locked(path) if _lock_file(path).exists() else nullcontext()


def _lock_file(path: str | os.PathLike) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.lock")
