"""A file's bytes, decompressed, and its text."""

import lzma
import mmap
import sys
import zipfile
from codecs import BOM_UTF8
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import from_text_buffers
from fastcf.errors import InputError
from fastcf.io.roles import listed
from fastcf.runtime import memory

File: TypeAlias = Path | zipfile.Path | Literal["-"]

# A mapped file is never copied. It lacks most methods of `bytes`, and its `in` looks at one byte at a time: use `has`.
Content: TypeAlias = bytes | mmap.mmap

TOO_LARGE = "use a sample of it, or a machine with more memory"
MAX_LINE = 1 << 20
LONG_LINE = f"a line is longer than {MAX_LINE >> 20} MB, the most that fastcf reads; is this a table?"
PARQUET_SUFFIXES = (".parquet", ".pq")
ARCHIVE_SUFFIXES = (".tar", ".tgz")
PARQUET_START = b"PAR1"
ZIP_START = b"PK\x03\x04"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_CODECS, ".xz", ".zip")
_PIECE = 4 * MAX_LINE
_MAPPED_FROM = 1 << 24  # bytes
_MEMORY_PER_BYTE = 3  # the text, its tidied copy and the parsed columns


def format_suffix(file: File) -> str:
    """The extension that names a file's format, ahead of any that names its compression."""
    name = PurePath("" if isinstance(file, str) else file.name.lower())
    return PurePath(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


def has(content: Content, text: bytes) -> bool:
    return content.find(text, 0) >= 0


def drop_pages(content: Content) -> None:
    """Take a mapped file out of this process's memory. It is read again if a message must point to a line."""
    if hasattr(content, "madvise"):
        content.madvise(mmap.MADV_DONTNEED)


def read_bytes(file: File) -> Content:
    """All of a file. A stream is read in pieces, so that a vast one is refused before it fills the memory."""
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
    """A stream of the file's bytes, decompressed as its extension says."""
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
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and name[:2] != "__"]
        if len(files) != 1:
            raise InputError(f"the zip holds {len(files)} files ({listed(files)}); unpack it and name one")
        try:
            return archive.open(files[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"{error}; unpack it first") from None


def is_utf8(data: Content) -> bool:
    """Whether the bytes are valid UTF-8 text. Arrow checks that without a copy."""
    try:
        from_text_buffers(np.array([0, len(data)], np.int64), np.frombuffer(data, np.uint8)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return not has(data, b"\0")


def as_utf8(content: Content, encoding: str | None) -> Content:
    """Text in `encoding` as UTF-8, without a byte order mark."""
    if not encoding and is_utf8(content):
        return content[len(BOM_UTF8) :] if content[: len(BOM_UTF8)] == BOM_UTF8 else content
    data = bytes(content)
    mend = "name its encoding with `encoding` (such as cp1252, latin-1 or utf-16), or unpack it if it is compressed"
    try:
        data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError:
        raise InputError(f"`encoding` {encoding!r} is not a text encoding") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"line {line} is not {encoding or 'UTF-8'} text; {mend}") from None
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"line {line} holds a NUL byte; remove it, or {mend}")
    return data
