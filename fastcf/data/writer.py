"""Writing results as CSV or Parquet, so that a file appears whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, text
from fastcf.errors import InputError
from fastcf.kernels import blocks

PARQUET_SUFFIXES = (".parquet", ".pq")
_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
# What a spreadsheet would run. A sign or @ before one plain word is left alone: such ids must join back.
_FORMULA = r"^\s*(=|[-+@].*[^\pL\pN_.\-])|^[\t\r]"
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
        draft.rename(target)


def discard_unfinished() -> None:
    """Remove every file and folder still being written, for a process that must exit without unwinding."""
    for draft in list(_unfinished):
        _remove(draft)


def table_format(path: str | os.PathLike) -> tuple[str | None, bool]:
    """The (separator, gzipped) that a file's name asks for. Parquet has no separator."""
    name = Path(path).name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        return None, False
    if (suffix := Path(name.removesuffix(".gz")).suffix) not in _SEPARATORS:
        raise InputError(f"cannot write {path}: end its name with .csv, .tsv, .csv.gz or .parquet")
    return _SEPARATORS[suffix], name.endswith(".gz")


def write(batches: Iterable[pa.RecordBatch], path: str | os.PathLike | None = None) -> int:
    """Write one or more batches to `path`, in the format its name asks for, or as CSV to standard output.

    Returns how many cells got an apostrophe to keep a spreadsheet from running them.
    """
    separator, gzipped = (",", False) if path is None else table_format(path)
    rest = iter(batches)
    first = next(rest)
    with nullcontext(sys.stdout.buffer) if path is None else atomic(path) as file:
        if separator is None:
            import pyarrow.parquet as pq

            with pq.ParquetWriter(file, first.schema) as parquet:
                for batch in chain([first], rest):
                    parquet.write_batch(batch)
            return 0
        guarded = 0
        with pa.CompressedOutputStream(file, "gzip") if gzipped else nullcontext(file) as sink:
            sink.write(f"{separator.join(first.schema.names)}\n".encode())
            for lines, count in blocks.in_order(partial(_formatted, separator=separator), chain([first], rest)):
                guarded += count
                sink.write(lines)
            sink.flush()
        return guarded


def _formatted(batch: pa.RecordBatch, separator: str) -> tuple[memoryview, int]:
    cells = [_cells(column, separator) for column in batch.columns]
    return _lines([column for column, _ in cells], separator), sum(count for _, count in cells)


def _cells(column: pa.Array, separator: str) -> tuple[pa.Array, int]:
    """A column as CSV cells, and how many were guarded. Arrow's own writer quotes all text or none."""
    if not arrays.is_text(column):
        return column.cast(TEXT), 0
    codes, values = arrays.encoded(column)
    formulas = pc.match_substring_regex(values, f"(?s){_FORMULA}")
    values = pc.if_else(formulas, pc.binary_join_element_wise(text("'"), values, text("")), values)
    quoted = pc.binary_join_element_wise(text(""), pc.replace_substring(values, '"', '""'), text(""), text('"'))
    values = pc.if_else(pc.match_substring_regex(values, f'["\r\n{separator}]'), quoted, values)
    return values.take(codes), formulas.take(codes).true_count


def _lines(columns: list[pa.Array], separator: str) -> memoryview:
    last = pc.binary_join_element_wise(columns[-1], text(""), text("\n"), null_handling="replace")
    lines = pc.binary_join_element_wise(*columns[:-1], last, text(separator), null_handling="replace")
    return arrays.text_buffers(lines)[1].data
