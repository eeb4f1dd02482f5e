"""Keeping two processes from changing one model file at once."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from fastcf.errors import InputError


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
