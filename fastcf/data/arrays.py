"""Converts arrays between NumPy, Python and Arrow.

Arrow's own `array`, `scalar` and `to_numpy` import pandas, which takes longer than reading a million ratings. The
functions here avoid that import by working on Arrow's buffers.
"""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from fastcf.errors import InputError

TEXT = pa.large_string()  # 64-bit offsets, so a column may pass 2 GB
type Column = pa.Array | pa.ChunkedArray
_TRIAL_VALUES = 16  # how many values `cast` tries before it casts a whole column
_MANY_ROWS = 2_000_000  # after less work than this, Arrow holds too little memory to be worth releasing
_MOST_DECIMAL_DIGITS = 76  # the limit of Arrow's decimal256


def to_arrow(array: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Convert a 1-D NumPy array to Arrow. Numbers are not copied, and become null where `valid` is false."""
    if array.dtype.kind not in "biuf":
        return texts(array.tolist())
    data = _bits(array) if array.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(array))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), buffers)


def to_numpy(column: Column, null: float = 0) -> np.ndarray:
    """Convert numbers or booleans to NumPy, with the value `null` for each null. Do not write to the result."""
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
    """Return the column as one array, joining its chunks if it has several."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def release_memory(rows: int) -> None:
    """Make Arrow return its freed memory to the system, if the work that just ended had many `rows`."""
    if rows > _MANY_ROWS:
        pa.default_memory_pool().release_unused()


def cast(column: Column, kind: pa.DataType, safe: bool = True) -> Column:
    """Cast a column to another type, and fail quickly if its first values do not fit.

    Arrow builds an error message for every bad value before it raises, so a failed cast of a long column is slow.
    """
    column[:_TRIAL_VALUES].cast(kind, safe=safe)
    return column.cast(kind, safe=safe)


def texts(values: Iterable[str | None]) -> pa.Array:
    """Convert Python strings to an Arrow text array. None becomes null."""
    values = list(values)
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    valid = _bits(np.array([value is not None for value in values], bool))
    return pa.Array.from_buffers(TEXT, len(values), [valid, *map(pa.py_buffer, (offsets, b"".join(encoded)))])


def text(value: str | None) -> pa.Scalar:
    """Convert one Python string to an Arrow scalar, for use as an argument of Arrow's functions."""
    return texts([value])[0]


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the (offsets, UTF-8 bytes) of a `TEXT` array. Value i is `bytes[offsets[i] : offsets[i + 1]]`."""
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offsets, data = array.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def from_text_buffers(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """Build a `TEXT` array from the offsets and bytes that `text_buffers` returned, without checking them."""
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), TEXT, pa.string_view())


def matches(column: Column, pattern: str) -> np.ndarray:
    """Return a boolean array that is true where the text contains the regular expression. A null gives false."""
    return to_numpy(pc.match_substring_regex(column, pattern))


def trimmed(column: Column) -> Column:
    """Strip the whitespace around each value. A value that is then empty becomes null."""
    column = pc.utf8_trim_whitespace(column.cast(TEXT))
    return pc.if_else(pc.equal(column, text("")), text(None), column)


def encoded(column: Column) -> tuple[pa.Array, pa.Array]:
    """Dictionary-encode a column, and return (each row's int32 code, the distinct values).

    This lets the caller apply a rule once for each distinct value, and not once for each row.
    """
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
    """Return `column[positions]` as a dictionary array, so that a value that repeats is stored only once."""
    codes, distinct = encoded(column)
    return pa.DictionaryArray.from_arrays(codes.take(to_arrow(positions)), distinct, safe=False)


def from_python(values: Any) -> Column:
    """Convert a list, or a NumPy, pandas or Polars column, to Arrow. A list of mixed types becomes text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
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
        if not isinstance(values, Iterable) or not all(map(pd.api.types.is_hashable, values)):
            raise InputError(f"expected a flat list of numbers or text: {error}") from None
        return texts(None if pd.isna(value) is True else spelled(value) for value in values)


def spelled(value: Any) -> str:
    """Return a value as text, with whole numbers written as integers: 23.0 becomes "23".

    This matters for ids, because pandas turns integers into floats when their column has a blank.
    """
    if isinstance(value, Decimal):
        return str(int(value) if value.is_finite() and value == int(value) else value)
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def as_ids(values: pa.Array, noun: str = "id") -> pa.Array:
    """Convert values to ids: int64 if every value is a plain integer, and text otherwise. Nulls stay null."""
    kind = values.type
    if pa.types.is_floating(kind):  # pandas keeps integers as floats when some are blank
        numbers = to_numpy(values, np.nan)
        known = ~np.isnan(numbers)
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)  # from here on, a float cannot hold every integer
        exact = (numbers == np.rint(numbers)) & (abs(numbers) < exact_below)
        if (wrong := numbers[known & ~exact]).size:
            raise InputError(f"the {noun} {wrong[0]} is a float that is no exact integer; store ids as text")
        return to_arrow(np.where(known, numbers, 0).astype(np.int64), known)
    if pa.types.is_decimal(kind):  # databases export a NUMBER column as decimals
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


def _bits(flags: np.ndarray) -> pa.Buffer:
    """Pack booleans into an Arrow bitmap."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _whole_decimals(values: pa.Array, noun: str) -> pa.Array:
    """Return the decimals with no digits after the point. Raise an InputError if any has a fraction."""
    try:
        return values.cast(pa.decimal256(_MOST_DECIMAL_DIGITS, 0))
    except pa.ArrowInvalid:
        raise InputError(f"some {noun} ids are decimals with a fraction; store ids as text") from None


def all_but(positions: np.ndarray, count: int) -> np.ndarray:
    """Return `count` booleans that are false only at `positions`. A -1, for an id that was not found, is ignored."""
    return ~np.isin(np.arange(count), positions)
