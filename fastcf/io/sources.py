"""Step 1 of reading: finding the parts of a source, and getting their bytes, decompressed and in UTF-8.

A source is a file, a folder, a DataFrame or "-" for standard input. A folder has one part for each data file, and every
other source is a single part.
"""

import lzma
import mmap
import os
import re
import sys
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import from_text_buffers
from fastcf.data.summary import counted
from fastcf.errors import InputError, TooLargeError
from fastcf.io.column_roles import join_names
from fastcf.runtime import memory

type File = Path | zipfile.Path | Literal["-"]

# A large file is memory-mapped, to avoid a copy. A map lacks most methods of `bytes`; use `contains` to search it.
type Content = bytes | mmap.mmap

TOO_LARGE = "use a sample of it, or a machine with more memory"
MAX_LINE = 1 << 20  # bytes
LONG_LINE = f"a line is longer than {MAX_LINE >> 20} MB, the most that fastcf reads; is this a table?"
PARQUET_SUFFIXES = (".parquet", ".pq")
ARCHIVE_SUFFIXES = (".tar", ".tgz")
PARQUET_START = b"PAR1"
ZIP_START = b"PK\x03\x04"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_CODECS, ".xz", ".zip")
_PIECE = 4 * MAX_LINE  # bytes read from a stream in one step
_MAPPED_FROM = 1 << 24  # files of more bytes than this are memory-mapped
_MEMORY_PER_BYTE = 3  # the text, its tidied copy and the parsed columns

# Marker files of table formats whose data files may hold deleted rows. Only their own libraries know which rows.
_TABLE_FORMATS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
# files in a folder that are ignored
_NO_DATA = re.compile(r"(?i)(readme|licen[cs]e|success|manifest)(\..*)?|.*\.(md|crc)")
# The pieces in which the names of parts may differ: a number, a hash, a month, or one or two letters.
_SERIAL = re.compile(
    r"[0-9a-f]{8,}|(?<![a-z])([0-9a-f]{4}|x?[a-z]{1,2}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)(?![a-z])"
    r"|[\W\d_]"
)


def format_suffix(file: File) -> str:
    """Return the extension of a file's format, ignoring compression: ".csv" for "ratings.csv.gz"."""
    name = PurePath("" if isinstance(file, str) else file.name.lower())
    return PurePath(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


def contains(content: Content, text: bytes) -> bool:
    """Return whether `text` occurs in `content`. The `in` operator does not work for this on a memory map."""
    return content.find(text, 0) >= 0


def drop_pages(content: Content) -> None:
    """Release the memory that a mapped file occupies. The system reads the pages again if they are needed."""
    if hasattr(content, "madvise"):
        content.madvise(mmap.MADV_DONTNEED)


def read_bytes(file: File) -> Content:
    """Return a file's decompressed bytes, or a memory map if it is large and not compressed.

    A stream is read in pieces, so that a huge one is refused before it fills the memory.
    """
    expected = file.stat().st_size if isinstance(file, Path) else 0
    memory.require(_MEMORY_PER_BYTE * expected, "reading it", TOO_LARGE)
    if expected > _MAPPED_FROM and isinstance(file, Path) and file.suffix.lower() not in _COMPRESSED:
        with file.open("rb") as stream:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    pieces, size = [], 0
    with _opened(file) as stream:
        while piece := stream.read(max(expected - size, _PIECE)):
            pieces.append(piece)
            size += len(piece)
            is_one_line = len(piece) >= _PIECE and b"\n" not in piece and b"\r" not in piece
            if is_one_line and not pieces[0].lstrip().startswith((PARQUET_START, ZIP_START, b"[")):
                raise InputError(LONG_LINE)
            memory.require((_MEMORY_PER_BYTE - 1) * size, "reading on", TOO_LARGE)
    return b"".join(pieces)


def _opened(file: Any) -> Any:
    """Open a file or standard input as a binary stream, decompressed according to its extension."""
    if file == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped in")
        return nullcontext(sys.stdin.buffer)
    suffix = file.suffix.lower()
    if suffix == ".zip":
        return _only_member(file)
    if suffix == ".xz":
        return lzma.open(file)
    if suffix in _CODECS:
        return pa.input_stream(file, _CODECS[suffix])
    return file.open("rb")


def _only_member(path: Path) -> Any:
    """Open the single file inside a zip. Raise an error if there is not exactly one."""
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and name[:2] != "__"]
        if len(files) != 1:
            raise InputError(f"the zip holds {len(files)} files ({join_names(files)}); unpack it and name one")
        try:
            return archive.open(files[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"{error}; unpack it first") from None


def is_utf8(data: Content) -> bool:
    """Return whether the bytes are valid UTF-8 with no NUL byte. Arrow checks this without a copy."""
    try:
        from_text_buffers(np.array([0, len(data)], np.int64), np.frombuffer(data, np.uint8)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return not contains(data, b"\0")


def as_utf8(content: Content, encoding: str | None) -> Content:
    """Convert text from `encoding` (by default UTF-8) to UTF-8, and remove any byte order mark."""
    if not encoding and is_utf8(content):
        return content[len(BOM_UTF8) :] if content[: len(BOM_UTF8)] == BOM_UTF8 else content
    data = bytes(content)
    advice = "name its encoding with `encoding` (such as cp1252, latin-1 or utf-16), or unpack it if it is compressed"
    try:
        data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError:
        raise InputError(f"`encoding` {encoding!r} is not a text encoding") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"line {line} is not {encoding or 'UTF-8'} text; {advice}") from None
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"line {line} holds a NUL byte; remove it, or {advice}")
    return data


def folder_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """List the files in a folder and its subfolders as (data files, ignored files), with "part-2" before "part-10".

    If any file is Parquet, all the files of other formats are ignored. Otherwise, raise an error unless the files are
    named as parts of one table.
    """
    files = sorted(_files_below(folder, set()), key=_in_number_order)
    if not files:
        raise InputError("the folder holds no files to read")
    is_parquet = {file: _is_parquet(file) for file in files}
    if not any(is_parquet.values()):
        _require_one_series(files)
        return files, []
    return [file for file in files if is_parquet[file]], [file for file in files if not is_parquet[file]]


def partition_columns(relative: Path) -> dict[str, str | None]:
    """Return the columns that Hive-style folder names hold: {"rating": "5"} for `rating=5/part-0.parquet`."""
    pairs = (name.split("=", 1) for name in relative.parent.parts if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the data files in a folder and its subfolders. Links are followed, and no file is yielded twice."""
    for marker, kind in _TABLE_FORMATS.items():
        if any(folder.glob(marker)):
            raise InputError(f"it holds {kind} table, whose files may have deleted rows; export that as Parquet")
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name[0] in "._" or _NO_DATA.fullmatch(entry.name) or entry.resolve() in seen:
            continue
        if entry.is_dir():
            yield from _files_below(entry, seen)
        elif entry.is_file():
            seen.add(entry.resolve())
            yield entry
        else:
            raise InputError(f"{entry.name} is a broken link, or no ordinary file")


def _require_one_series(files: list[Path]) -> None:
    """Raise an error unless the files are named as parts of one table, such as part-1.csv and part-2.csv.

    A folder may just as well hold train.csv and test.csv, which must not be joined.
    """
    if len({_SERIAL.sub("", file.stem.lower()) + file.suffix.strip(".0123456789") for file in files}) > 1:
        names = join_names([file.name for file in files])
        raise InputError(f"its files are not named as parts of one table ({names}); name one, or number them alike")


def _in_number_order(file: Path) -> str:
    """Return a sort key that compares the numbers in a path by value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def _is_parquet(file: Path) -> bool:
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return True
    with file.open("rb") as stream:
        return stream.read(len(PARQUET_START)) == PARQUET_START


class Part(NamedTuple):
    """A file or a DataFrame. `name` is its path within a folder, and empty if it is the whole source."""

    content: Any
    name: str = ""


def is_frame(data: Any) -> bool:
    """Return whether `data` is a DataFrame (pandas or Polars) or another table with the Arrow stream interface."""
    return hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")


def find_parts(source: Any) -> tuple[list[Part], list[str]]:
    """Split a source into the parts to read: one for each data file of a folder, or else the file or DataFrame itself.

    Return (the parts, notes for the summary on which files of a folder were used).
    """
    if is_frame(source) or isinstance(source, zipfile.Path):
        return [Part(source)], []
    if not isinstance(source, str | os.PathLike):
        advice = "; use Ratings.from_sparse" if hasattr(source, "tocoo") else ""
        raise InputError(f"expected a path or a DataFrame, not {type(source).__name__}{advice}")
    if source == "-":
        return [Part(source)], []
    path = Path(source).expanduser().absolute()  # a cluster's workers have their own working folders
    if not path.is_dir():
        return [Part(path)], []
    files, others = folder_files(path)
    parts = [Part(file, file.relative_to(path).as_posix()) for file in files]
    notes = [f"Read {counted(len(parts), 'part')}: {join_names([part.name for part in parts], most=3)}."]
    if others:
        notes.append(f"Passed over what is not Parquet: {join_names([file.name for file in others], most=3)}.")
    return parts, notes


def name_of(source: Any) -> str:
    """Return the name to use for a source in messages, such as its path or "the DataFrame"."""
    if isinstance(source, zipfile.Path):
        return source.name
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return "the DataFrame" if is_frame(source) or hasattr(source, "to_delayed") else "the data"


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turn any read error within the block into an `InputError` whose message starts with `name`."""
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
