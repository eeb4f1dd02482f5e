"""Writing output: results as CSV or Parquet, and any file or folder atomically, so that it is never half written."""

import logging
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq
lazy from filelock import FileLock

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, text
from fastcf.data.summary import counted
from fastcf.errors import InputError
from fastcf.io.sources import PARQUET_SUFFIXES
from fastcf.runtime import blocks

_STDOUT = Path("/dev/stdout")

_unfinished: set[Path] = set()  # the temporary files and folders that are being written

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
# Text that a spreadsheet would run as a formula. An id such as -abc or @name is left alone, so that it still matches
# the input.
_FORMULA = r"^\s*(=|[-+@].*[^\pL\pN_.\-])|^[\t\r]"
_log = logging.getLogger(__name__)


def table_format(path: str | os.PathLike) -> tuple[str | None, bool]:
    """Choose the output format from a file's extension. Return (the separator or None for Parquet, whether to gzip)."""
    name = Path(path).name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        return None, False
    if (suffix := Path(name.removesuffix(".gz")).suffix) not in _SEPARATORS:
        raise InputError(f"cannot write {path}: end its name with .csv, .tsv, .csv.gz or .parquet")
    return _SEPARATORS[suffix], name.endswith(".gz")


def write(batches: Iterable[pa.RecordBatch], path: str | os.PathLike | None = None) -> int:
    """Write one or more batches to `path`, in the format of its extension. With no path, print them as CSV.

    Return the number of cells that were prefixed with an apostrophe, so that a spreadsheet does not run them.
    """
    separator, gzipped = (",", False) if path is None else table_format(path)
    rest = iter(batches)
    first = next(rest)
    with nullcontext(sys.stdout.buffer) if path is None else atomic(path) as file:
        if separator is None:
            with pq.ParquetWriter(file, first.schema) as parquet:
                for batch in chain([first], rest):
                    parquet.write_batch(batch)
            return 0
        guarded = 0
        with pa.CompressedOutputStream(file, "gzip") if gzipped else nullcontext(file) as sink:
            sink.write(f"{separator.join(first.schema.names)}\n".encode())
            for lines, count in blocks.in_order(partial(_format_batch, separator=separator), chain([first], rest)):
                guarded += count
                sink.write(lines)
            sink.flush()
    if guarded:
        _log.warning(describe_guarded(guarded))
    return guarded


def describe_guarded(cells: int) -> str:
    """Return a warning that this many CSV values got a leading apostrophe, so that no spreadsheet runs them."""
    return (
        f"Put an apostrophe before {counted(cells, 'cell')} that a spreadsheet would run as a formula; "
        "a .parquet file keeps them exact."
    )


def _format_batch(batch: pa.RecordBatch, separator: str) -> tuple[memoryview, int]:
    """Format a batch of rows as CSV. Return (the bytes, how many values were escaped as spreadsheet formulas)."""
    cells = [_format_column(column, separator) for column in batch.columns]
    return _join_lines([column for column, _ in cells], separator), sum(count for _, count in cells)


def _format_column(column: pa.Array, separator: str) -> tuple[pa.Array, int]:
    """Format a column's values for CSV. Return (the text values, how many were escaped as spreadsheet formulas).

    A formula is escaped with a leading apostrophe. Only the values that need quotes get them. Arrow's own writer would
    quote all text or none.
    """
    if not arrays.is_text(column):
        return column.cast(TEXT), 0
    codes, values = arrays.encoded(column)
    formulas = pc.match_substring_regex(values, f"(?s){_FORMULA}")
    values = pc.if_else(formulas, pc.binary_join_element_wise(text("'"), values, text("")), values)
    quoted = pc.binary_join_element_wise(text(""), pc.replace_substring(values, '"', '""'), text(""), text('"'))
    values = pc.if_else(pc.match_substring_regex(values, f'["\r\n{separator}]'), quoted, values)
    return values.take(codes), formulas.take(codes).true_count


def _join_lines(columns: list[pa.Array], separator: str) -> memoryview:
    """Join columns of formatted cells into the bytes of CSV lines."""
    last = pc.binary_join_element_wise(columns[-1], text(""), text("\n"), null_handling="replace")
    lines = pc.binary_join_element_wise(*columns[:-1], last, text(separator), null_handling="replace")
    return arrays.text_buffers(lines)[1].data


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


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device. Those are written in place, since replacing would destroy them."""
    return path.exists() and not (path.is_file() or path.is_dir()) or path == _STDOUT
