"""One Parquet file as a table."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastcf.data import arrays
from fastcf.errors import InputError
from fastcf.io.opening.files import PARQUET_START, TOO_LARGE
from fastcf.io.parsing.tables import EmptyError, TypedTable
from fastcf.runtime import memory

_MEMORY_PER_ROW = 64


def parse_parquet(content: Path | bytes) -> TypedTable:
    """Only the columns that are used get read."""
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
    """Polars notes its Int128 in a way that keeps Arrow from opening the file, even for the other columns."""
    import pyarrow.parquet as pq

    length = int.from_bytes(stream.read_at(4, stream.size() - 8), "little") + 8
    footer = stream.read_at(length, stream.size() - length).replace(b"ARROW:schema", b"unused types")
    return pq.read_metadata(pa.BufferReader(PARQUET_START + footer))


def _index_first(names: list[str], pandas_metadata: Mapping[str, Any]) -> list[str]:
    """pandas stores a named index after the columns. An unnamed one only numbers the rows."""
    index = [name for name in pandas_metadata.get("index_columns", ()) if name in names]
    named = [name for name in index if not name.startswith("__index_level_")]
    return named + [name for name in names if name not in index]
