"""A source as a list of parts, and what messages call it."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fastcf.data.summary import counted
from fastcf.errors import InputError, TooLargeError
from fastcf.io.opening.files import TOO_LARGE
from fastcf.io.opening.folders import folder_files
from fastcf.io.roles import listed


class Part(NamedTuple):
    """A file or a DataFrame. `name` is its path within a folder, and empty if it is the whole source."""

    content: Any
    name: str = ""


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas DataFrame, or a table that speaks the Arrow interface."""
    return hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")


def find_parts(source: Any) -> tuple[list[Part], list[str]]:
    """A source's parts, and notes on how a folder was taken."""
    if is_frame(source) or isinstance(source, zipfile.Path):
        return [Part(source)], []
    if not isinstance(source, str | os.PathLike):
        mend = "; use Ratings.from_sparse" if hasattr(source, "tocoo") else ""
        raise InputError(f"expected a path or a DataFrame, not {type(source).__name__}{mend}")
    if source == "-":
        return [Part(source)], []
    path = Path(source).expanduser().absolute()  # a cluster's workers have their own working folders
    if not path.is_dir():
        return [Part(path)], []
    files, others = folder_files(path)
    parts = [Part(file, file.relative_to(path).as_posix()) for file in files]
    notes = [f"Read {counted(len(parts), 'part')}: {listed([part.name for part in parts], most=3)}."]
    if others:
        notes.append(f"Passed over what is not Parquet: {listed([file.name for file in others], most=3)}.")
    return parts, notes


def name_of(source: Any) -> str:
    """What messages call a source."""
    if isinstance(source, zipfile.Path):
        return source.name
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return "the DataFrame" if is_frame(source) or hasattr(source, "to_delayed") else "the data"


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Put a name, if there is one, before whatever goes wrong in reading."""
    prefix = f"{name}: " if name else ""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{prefix}{error}") from None
    except MemoryError:
        raise TooLargeError(f"{prefix}ran out of memory while reading it; {TOO_LARGE}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = os.strerror(number) if (number := getattr(error, "errno", None)) else error
        raise InputError(f"{prefix}cannot be read: {cause}") from None
