"""Which files of a folder are its parts."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fastcf.errors import InputError
from fastcf.io.opening.files import PARQUET_START, PARQUET_SUFFIXES
from fastcf.io.roles import listed

# These formats keep files whose rows were deleted. Only their own libraries know which.
_TABLE_FORMATS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_NO_DATA = re.compile(r"(?i)(readme|licen[cs]e|success|manifest)(\..*)?|.*\.(md|crc)")
# What tells one part's name from the next: a number, a hash, a month or a letter or two.
_SERIAL = re.compile(
    r"[0-9a-f]{8,}|(?<![a-z])([0-9a-f]{4}|x?[a-z]{1,2}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)(?![a-z])"
    r"|[\W\d_]"
)


def folder_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's (parts, other files), in the order of the numbers in their names. Parquet comes before all else."""
    files = sorted(_files_below(folder, set()), key=_in_number_order)
    if not files:
        raise InputError("the folder holds no files to read")
    is_parquet = {file: _is_parquet(file) for file in files}
    if not any(is_parquet.values()):
        _require_one_series(files)
        return files, []
    return [file for file in files if is_parquet[file]], [file for file in files if not is_parquet[file]]


def partition_columns(relative: Path) -> dict[str, str | None]:
    """The columns that a part's folders name, as in `rating=5/`."""
    pairs = (name.split("=", 1) for name in relative.parent.parts if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and what two of them lead to counts once."""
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
    """Text files side by side are as often books and music, or training and test rows, as parts of one table."""
    if len({_SERIAL.sub("", file.stem.lower()) + file.suffix.strip(".0123456789") for file in files}) > 1:
        names = listed([file.name for file in files])
        raise InputError(f"its files are not named as parts of one table ({names}); name one, or number them alike")


def _in_number_order(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def _is_parquet(file: Path) -> bool:
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return True
    with file.open("rb") as stream:
        return stream.read(len(PARQUET_START)) == PARQUET_START
