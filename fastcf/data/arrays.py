"""Moving arrays between NumPy, Python and Arrow.

Arrow's own `array`, `scalar` and `to_numpy` import pandas, which takes longer than reading a
million ratings. These work on the buffers instead.
"""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.errors import InputError

TEXT = pa.large_string()  # 64-bit offsets, so a column may pass 2 GB
Column: TypeAlias = pa.Array | pa.ChunkedArray
_TRIED_FIRST = 16
_MANY_ROWS = 2_000_000


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_arrow(array: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A flat array as Arrow. Numbers share their memory, and are null where `valid` is false."""
    if array.dtype.kind not in "biuf":
        return texts(array.tolist())
    data = _bits(array) if array.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(array))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), buffers)


def to_numpy(column: Column, null: float = 0) -> np.ndarray:
    """Numbers or booleans as a NumPy array that must not be written to, with `null` for nulls."""
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8()), null).view(bool)
    array = joined(column)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(to_numpy(array.is_valid()), values, null) if array.null_count else values


def joined(column: Column) -> pa.Array:
    """A column in one piece."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def release_memory(rows: int) -> None:
    """Arrow keeps freed memory for itself. After work on many rows, have it give that back."""
    if rows > _MANY_ROWS:
        pa.default_memory_pool().release_unused()


def cast(column: Column, kind: pa.DataType, safe: bool = True) -> Column:
    """Arrow words an error for each value that does not fit before it raises one, so the first few are tried alone."""
    column[:_TRIED_FIRST].cast(kind, safe=safe)
    return column.cast(kind, safe=safe)


def texts(values: Iterable[str | None]) -> pa.Array:
    """Python strings as Arrow text."""
    values = list(values)
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    valid = _bits(np.array([value is not None for value in values], bool))
    return pa.Array.from_buffers(TEXT, len(values), [valid, *map(pa.py_buffer, (offsets, b"".join(encoded)))])


def text(value: str | None) -> pa.Scalar:
    """One Python string as an argument for Arrow's functions."""
    return texts([value])[0]


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The (offsets, UTF-8 bytes) of `TEXT` values, with offsets counted from 0."""
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offsets, data = array.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def from_text_buffers(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """The inverse of `text_buffers`. Nothing is checked."""
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), TEXT, pa.string_view())


def matches(column: Column, pattern: str) -> np.ndarray:
    """Where a regular expression is found in text; never in a null."""
    return to_numpy(pc.match_substring_regex(column, pattern))


def trimmed(column: Column) -> Column:
    """Text without the spaces round it, and null where nothing is left."""
    column = pc.utf8_trim_whitespace(column.cast(TEXT))
    return pc.if_else(pc.equal(column, text("")), text(None), column)


def encoded(column: Column) -> tuple[pa.Array, pa.Array]:
    """A column's (codes, distinct values), so that a rule runs once per value and not once per row."""
    if pa.types.is_nested(column.type):
        raise InputError("a column holds lists or objects, where each row needs one value")
    if column.type == pa.string_view():
        column = column.cast(TEXT)
    if isinstance(column.type, pa.BaseExtensionType):  # such as UUIDs
        column = joined(column).storage
    if isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))  # room for all chunks' values
    array = joined(column.dictionary_encode())
    values = array.dictionary
    return array.indices.cast(pa.int32()), values.cast(TEXT) if is_text(values) else values


def gathered(column: Column, positions: np.ndarray) -> pa.Array:
    """A column's values at many positions, without a copy of each."""
    codes, distinct = encoded(column)
    return pa.DictionaryArray.from_arrays(codes.take(to_arrow(positions)), distinct, safe=False)


def from_python(values: Any) -> Column:
    """A caller's list, or NumPy, pandas, Polars or Arrow column, as Arrow. Mixed kinds become text."""
    if isinstance(values, Column):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu":
        return to_arrow(values.astype(values.dtype.newbyteorder("="), copy=False))
    if str(getattr(values, "dtype", "")).startswith("period["):  # Arrow would keep only its count of periods
        values = values.dt.to_timestamp() if hasattr(values, "dt") else values.to_timestamp()
    if hasattr(values, "to_arrow"):  # Polars, whose 128-bit integers Arrow has no type for
        return (values.cast(str) if str(values.dtype).endswith("Int128") else values).to_arrow()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        import pandas as pd

        if not isinstance(values, Iterable) or not all(map(pd.api.types.is_hashable, values)):
            raise InputError(f"expected a flat list of numbers or text: {error}") from None
        return texts(None if pd.isna(value) is True else spelled(value) for value in values)


def spelled(value: Any) -> str:
    """A value as text, with 23.0 as 23: pandas turns whole numbers into floats beside a blank."""
    if isinstance(value, Decimal):
        return str(int(value) if value.is_finite() and value == int(value) else value)
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def as_ids(values: pa.Array, noun: str = "id") -> pa.Array:
    """Apply the id rule: int64 when every value is a plain integer, else text. Nulls stay null."""
    kind = values.type
    if pa.types.is_floating(kind):  # pandas keeps integers as floats when some are blank
        numbers = to_numpy(values, np.nan)
        known = ~np.isnan(numbers)
        exact = (numbers == np.rint(numbers)) & (abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
        if (wrong := numbers[known & ~exact]).size:
            raise InputError(f"the {noun} {wrong[0]} is a float that is no exact integer; store ids as text")
        return to_arrow(np.where(known, numbers, 0).astype(np.int64), known)
    if pa.types.is_decimal(kind):  # as databases export NUMBER
        values = _whole_decimals(values, noun)
    elif kind == pa.binary(16):
        values = texts(None if raw is None else str(UUID(bytes=raw)) for raw in values.to_pylist())
    elif pa.types.is_signed_integer(kind):
        return values.cast(pa.int64())
    try:
        values = values.cast(TEXT)
    except pa.ArrowException:
        raise InputError(f"ids must be integers or text, not {kind}") from None
    with suppress(pa.ArrowInvalid):
        integers = cast(values, pa.int64())
        if integers.cast(TEXT).equals(values):  # 007 is not 7
            return integers
    return values


def _whole_decimals(values: pa.Array, noun: str) -> pa.Array:
    try:
        return values.cast(pa.decimal256(76, 0))
    except pa.ArrowInvalid:
        raise InputError(f"some {noun} ids are decimals with a fraction; store ids as text") from None
