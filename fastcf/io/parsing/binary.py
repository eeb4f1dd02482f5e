"""One Parquet file as a table."""

import io
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastcf.data import arrays
from fastcf.data.arrays import to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.parsing import dialect
from fastcf.io.parsing.tables import EmptyError, TypedTable
from fastcf.io.sources import PARQUET_START, TOO_LARGE
from fastcf.runtime import memory

_MEMORY_PER_ROW = 64  # bytes needed to read one row of Parquet


def parse_parquet(content: Path | bytes) -> TypedTable:
    """Open a Parquet file as a table. A column is read only when it is used."""
    import pyarrow.parquet as pq

    stream = pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content)
    opened = partial(pq.ParquetFile, stream, coerce_int96_timestamp_unit="us")  # nanoseconds wrap after 2262
    try:
        file, has_types = opened(), True
    except pa.ArrowNotImplementedError:
        file, has_types = opened(metadata=_footer_without_arrow_types(stream)), False
    if not file.metadata.num_rows:
        raise EmptyError("the file has no rows")
    memory.require(_MEMORY_PER_ROW * file.metadata.num_rows, "reading it", TOO_LARGE)
    from_pandas = file.schema_arrow.pandas_metadata or {}
    names = _index_first(file.schema_arrow.names, from_pandas)
    periods = [each["name"] for each in from_pandas.get("columns", ()) if "period[" in str(each.get("numpy_type"))]

    def column(at: int) -> arrays.Column:
        if names[at] in periods:
            return arrays.from_python(file.read([names[at]]).to_pandas().reset_index()[names[at]])
        values = file.read([names[at]]).column(0)
        if not has_types and pa.types.is_fixed_size_binary(values.type):
            raise InputError(f"{names[at]} holds 128-bit integers; store it as text")
        return values

    return TypedTable(names, column)


def _footer_without_arrow_types(stream: pa.NativeFile) -> Any:
    """Return a Parquet file's metadata with the stored Arrow schema hidden.

    Polars records its Int128 type there in a way that stops Arrow from opening the file, even for other columns.
    """
    import pyarrow.parquet as pq

    length = int.from_bytes(stream.read_at(4, stream.size() - 8), "little") + 8
    footer = stream.read_at(length, stream.size() - length).replace(b"ARROW:schema", b"unused types")
    return pq.read_metadata(pa.BufferReader(PARQUET_START + footer))


def _index_first(names: list[str], pandas_metadata: Mapping[str, Any]) -> list[str]:
    """Return the column names with a named pandas index first, and without an unnamed one, which only numbers the rows."""
    index = [name for name in pandas_metadata.get("index_columns", ()) if name in names]
    named = [name for name in index if not name.startswith("__index_level_")]
    return named + [name for name in names if name not in index]


# The start of a Matrix Market file: the banner, any comments, and the line of sizes.
_MATRIX_MARKET_HEADER = re.compile(
    rb"(?i)%%MatrixMarket +matrix +(?P<format>coordinate|array) +(?P<field>real|double|integer|pattern)"
    rb" +(?P<symmetry>general|symmetric|skew-symmetric)\s*\n"
    rb"(?:%.*\n|\s*\n)*\s*(?P<sizes>\d{1,18}(?:[ \t]+\d{1,18})+)\s*?(?:\n|$)"
)


def parse_matrix_market(text: bytes) -> TypedTable:
    """Parse a Matrix Market file into a table of user (row), item (column) and rating. The ids count from 1.

    SciPy's reader is not used, because it crashes on some files.
    """
    banner = _MATRIX_MARKET_HEADER.match(text)
    is_dense = banner is not None and banner["format"].lower() == b"array"
    # The sizes are the rows, the columns and, for a sparse matrix, the entries.
    if not banner or len(sizes := banner["sizes"].split()) != (2 if is_dense else 3):
        raise InputError("it is not valid Matrix Market: its first lines must describe a matrix of real numbers")
    height, width = int(sizes[0]), int(sizes[1])
    symmetry, has_values = banner["symmetry"].lower(), banner["field"].lower() != b"pattern"
    types = {} if is_dense else {"user": pa.int64(), "item": pa.int64()}
    if has_values or is_dense:
        types["rating"] = pa.float64()
    columns = _matrix_market_entries(text[banner.end() :], types)
    found = len(next(iter(columns.values())))
    expected = height * width if is_dense else int(sizes[2])
    if is_dense and symmetry != b"general":
        raise InputError("a symmetric Matrix Market array cannot be read; save it in the coordinate format")
    if found != expected:
        raise InputError(f"it is not valid Matrix Market: it has {found:,} entries, and its header says {expected:,}")
    if is_dense:  # the file lists every cell, column by column
        cells = np.flatnonzero(columns["rating"])
        columns = {"user": cells % height + 1, "item": cells // height + 1, "rating": columns["rating"][cells]}
    for ids, size in ((columns["user"], height), (columns["item"], width)):
        if len(ids) and not 1 <= ids.min() <= ids.max() <= size:
            raise InputError(f"it is not valid Matrix Market: an entry lies outside its {height:,} x {width:,} cells")
    return _table_of_arrays(columns if symmetry == b"general" else _mirrored(columns, -1 if b"skew" in symmetry else 1))


def _matrix_market_entries(text: bytes, types: dict[str, pa.DataType]) -> dict[str, np.ndarray]:
    """Parse the lines below a Matrix Market header into one array for each of `types`."""
    if not text.strip():
        raise EmptyError("the matrix has no entries")
    try:
        table = csv.read_csv(
            pa.py_buffer(dialect.tidied(text.replace(b"\r", b""), " ")),
            csv.ReadOptions(column_names=list(types)),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"it is not valid Matrix Market ({error})") from None
    return {name: to_numpy(table[name]) for name in types}


def _mirrored(columns: dict[str, np.ndarray], sign: int) -> dict[str, np.ndarray]:
    """Add the missing triangle of a symmetric matrix. `sign` is -1 for a skew-symmetric matrix, and otherwise 1."""
    off_diagonal = columns["user"] != columns["item"]
    mirror = {"user": columns["item"], "item": columns["user"], "rating": sign * columns.get("rating", off_diagonal)}
    return {name: np.append(own, mirror[name][off_diagonal]) for name, own in columns.items()}


def parse_scipy_npz(data: bytes) -> TypedTable:
    """Parse a file from `scipy.sparse.save_npz` into a table of user (row), item (column) and rating.

    Ids count from 0.
    """
    from scipy.sparse import load_npz

    try:
        matrix: Any = load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # loading trusts the indices
    except (ValueError, KeyError, TypeError, NotImplementedError):
        raise InputError(
            "this .npz is no matrix from scipy.sparse.save_npz; a saved model holds no ratings file"
        ) from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"it holds a {matrix.ndim}-D matrix of {matrix.dtype}, and not ratings")
    entries = matrix.tocoo()
    if matrix.format == "bsr":  # its blocks are padded with zeros
        entries.eliminate_zeros()
    columns = {"user": entries.row.astype(np.int64), "item": entries.col.astype(np.int64)}
    return _table_of_arrays(columns | ({} if matrix.dtype == bool else {"rating": entries.data.astype(float)}))


def _table_of_arrays(columns: dict[str, np.ndarray]) -> TypedTable:
    return TypedTable.of_arrow(pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns)))
