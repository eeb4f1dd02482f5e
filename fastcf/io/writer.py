"""Writing results as CSV or Parquet."""

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, text
from fastcf.data.summary import counted
from fastcf.errors import InputError
from fastcf.io.safe_writing import atomic
from fastcf.io.sources import PARQUET_SUFFIXES
from fastcf.runtime import blocks

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
# Text that a spreadsheet would run as a formula. An id such as -abc or @name is left alone, so that it still matches
# the input.
_FORMULA = r"^\s*(=|[-+@].*[^\pL\pN_.\-])|^[\t\r]"

_log = logging.getLogger(__name__)


def table_format(path: str | os.PathLike) -> tuple[str | None, bool]:
    """Return the (separator, whether to gzip) that a file's extension asks for. The separator is None for Parquet."""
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
            import pyarrow.parquet as pq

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
    """Return the warning that this many cells were prefixed with an apostrophe."""
    return (
        f"Put an apostrophe before {counted(cells, 'cell')} that a spreadsheet would run as a formula; "
        "a .parquet file keeps them exact."
    )


def _format_batch(batch: pa.RecordBatch, separator: str) -> tuple[memoryview, int]:
    """Return a batch as (CSV bytes, the number of cells that were prefixed with an apostrophe)."""
    cells = [_format_column(column, separator) for column in batch.columns]
    return _join_lines([column for column, _ in cells], separator), sum(count for _, count in cells)


def _format_column(column: pa.Array, separator: str) -> tuple[pa.Array, int]:
    """Return a column as (CSV cells, the number that were prefixed with an apostrophe).

    Only the cells that need quotes get them. Arrow's own writer would quote all text or none.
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
