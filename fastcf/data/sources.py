"""Opening a file, a folder of Parquet parts, standard input or a DataFrame as one kind of table."""

import lzma
import os
import re
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, Column
from fastcf.data.columns import listed
from fastcf.data.delimited import LONG_LINE, MAX_LINE, Delimited
from fastcf.data.ratings import is_frame
from fastcf.data.writer import PARQUET_SUFFIXES
from fastcf.errors import InputError, TooLargeError
from fastcf.kernels import memory

TOO_LARGE = "use a sample of it, or a machine with more memory"
_PIECE = 4 * MAX_LINE
_MEMORY_PER_BYTE = 3  # the text, its tidied copy and the parsed columns
_MEMORY_PER_CELL = 16
_NOT_READ = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".tar", ".tgz")


class Source(Protocol):
    """A table whose columns are known and not yet loaded."""

    names: list[str]
    has_header: bool
    skipped: Counter[str]

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        """The columns at these positions. Text may come as its `likely` type, if all of it fits."""

    def where(self, row: int) -> str:
        """How to point a person to a loaded row."""


def row_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass
class _Typed:
    """A DataFrame, or Parquet."""

    names: list[str]
    column: Callable[[int], Column]
    skipped: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.has_header = self.names != [str(at) for at in range(len(self.names))]  # pandas' stand-ins

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        return [self.column(at) for at in columns]

    def where(self, row: int) -> str:
        return row_number(row)


def name_of(source: Any) -> str:
    """What messages call a source."""
    if isinstance(source, zipfile.Path):
        return source.name
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return "the DataFrame" if is_frame(source) or hasattr(source, "to_delayed") else "the data"


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Put a source's name before whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None
    except MemoryError:
        raise TooLargeError(f"{name}: ran out of memory while reading it; {TOO_LARGE}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = os.strerror(number) if (number := getattr(error, "errno", None)) else error
        raise InputError(f"{name}: cannot be read: {cause}") from None


def open_source(
    source: Any,
    sep: str | None = None,
    encoding: str | None = None,
    known: Collection[str] = (),
    encoding_flag: str = "--encoding",
) -> Source:
    """Open a table. `known` are column names to expect in a header, besides the usual ones."""
    if is_frame(source):
        return _frame(source)
    if not isinstance(source, str | os.PathLike | zipfile.Path):
        mend = "; use Ratings.from_sparse" if hasattr(source, "tocoo") else ""
        raise InputError(f"expected a path or a DataFrame, not {type(source).__name__}{mend}")
    if source != "-" and not isinstance(source, zipfile.Path):
        source = Path(source).expanduser()
        if source.is_dir() or source.suffix.lower() in PARQUET_SUFFIXES:
            return _parquet(parquet_parts(source))
        if refused := [kind for kind in source.suffixes[-2:] if kind.lower() in _NOT_READ]:
            raise InputError(f"fastcf does not read {refused[0]} files; save the table as CSV or Parquet")
    with _opened(source) as stream:
        data = _read_all(stream, source.stat().st_size if isinstance(source, Path) else 0)
    if data[:4] == data[-4:] == b"PAR1":
        return _parquet([pa.BufferReader(data)])
    return Delimited(_utf8(data, encoding, encoding_flag), sep, known)


def _opened(source: Any) -> Any:
    """A stream of the file's bytes, decompressed as its extension says."""
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped in")
        return nullcontext(sys.stdin.buffer)
    suffix = source.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(source) as archive:
            files = [name for name in archive.namelist() if not name.endswith("/") and name[:2] != "__"]
            if len(files) != 1:
                raise InputError(f"the zip holds {len(files)} files ({listed(files)}); unpack it and name one")
            try:
                return archive.open(files[0])
            except RuntimeError as error:  # a password, or an unknown method
                raise InputError(f"{error}; unpack it first") from None
    if suffix == ".xz":
        return lzma.open(source)
    if codec := {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(suffix):
        return pa.input_stream(source, codec)
    return source.open("rb")


def _read_all(stream: Any, expected: int) -> bytes:
    """Read in pieces beyond the `expected` size, to refuse a vast stream before it fills the memory."""
    memory.require(_MEMORY_PER_BYTE * expected, "reading it", TOO_LARGE)
    pieces, size = [], 0
    while piece := stream.read(max(expected - size, _PIECE)):
        pieces.append(piece)
        size += len(piece)
        if len(piece) >= _PIECE and b"\n" not in piece and b"\r" not in piece and pieces[0][:4] != b"PAR1":
            raise InputError(LONG_LINE)
        memory.require((_MEMORY_PER_BYTE - 1) * size, "reading on", TOO_LARGE)
    return b"".join(pieces)


def _utf8(data: bytes, encoding: str | None, flag: str) -> bytes:
    mend = f"name its encoding with {flag} (such as cp1252, latin-1 or utf-16), or unpack it if it is compressed"
    try:
        if encoding or not data.isascii():  # ASCII is UTF-8 already
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError:
        raise InputError(f"{flag} {encoding!r} is not a text encoding") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"line {line} is not {encoding or 'UTF-8'} text; {mend}") from None
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"line {line} holds a NUL byte; remove it, or {mend}")
    return data


def _frame(frame: Any) -> Source:
    if hasattr(frame, "iloc"):  # column by column: one that Arrow cannot hold may not be needed
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        return _Typed([str(name) for name in frame.columns], lambda at: arrays.from_python(frame.iloc[:, at]))
    table = pa.RecordBatchReader.from_stream(frame).read_all()
    return _Typed(table.column_names, table.column)


def parquet_parts(path: Path) -> list[Path]:
    """A Parquet file, or the parts within a folder, in the order of the numbers in their names."""
    if not path.is_dir():
        return [path]
    parts = [
        part
        for part in path.rglob("*")
        if part.suffix.lower() in PARQUET_SUFFIXES
        and part.is_file()
        and not any(name[0] in "._" for name in part.relative_to(path).parts)
    ]
    if not parts:
        files = listed(sorted(entry.name for entry in path.iterdir())) or "nothing"
        raise InputError(f"the folder has no .parquet files; name the ratings file itself (it holds {files})")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def _folder_columns(part: Any) -> dict[str, str | None]:
    """The columns that a partitioned data set keeps in its folders' names, as in `rating=5/`."""
    folders = (name.split("=", 1) for name in getattr(part, "parts", ())[:-1] if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in folders}


def _parquet(parts: Sequence[Any]) -> Source:
    import pyarrow.parquet as pq

    footers = [pq.read_metadata(part) for part in parts]
    names = list(dict.fromkeys([*footers[0].schema.to_arrow_schema().names, *_folder_columns(parts[0])]))
    memory.require(4 * _MEMORY_PER_CELL * sum(footer.num_rows for footer in footers), "reading it", TOO_LARGE)

    def piece(part: Any, footer: Any, name: str) -> Column:
        file = pq.ParquetFile(part, metadata=footer)
        if name in file.schema_arrow.names:
            return file.read([name]).column(0)
        if name not in (constants := _folder_columns(part)):
            raise InputError(f"the part {part} has no column {name}")
        return pa.chunked_array([pa.repeat(arrays.text(constants[name]), footer.num_rows)])

    def column(at: int) -> Column:
        pieces = [piece(part, footer, names[at]) for part, footer in zip(parts, footers, strict=True)]
        kinds = {each.type for each in pieces}
        if len(kinds) > 1:  # as text, each value stays what it was
            pieces = [each.cast(TEXT) for each in pieces]
        return pa.chunked_array([chunk for each in pieces for chunk in each.chunks], pieces[0].type)

    return _Typed(names, column)
