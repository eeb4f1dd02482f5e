"""Reading dense vectors, such as embeddings: from a NumPy array, a .npy file, or a column of number lists."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import to_numpy
from fastcf.errors import InputError
from fastcf.io.parsing.dialect import MISSING
from fastcf.io.parsing.tables import is_list
from fastcf.io.sources import blamed_on, name_of

# How pandas, JSON and NumPy write a list of numbers as text. NumPy puts "..." in place of most of a long one.
_NUMBER_LIST = r"(?i)^\s*\[([\d\s.,e+-]|nan|inf)*\d([\d\s.,e+-]|nan|inf)*\]\s*$"
_SAMPLED_CELLS = 100


def is_array_source(source: Any) -> bool:
    """Return whether `source` is a 2-D NumPy array or the path of a .npy file."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".npy"
    return isinstance(source, np.ndarray) and source.ndim == 2


def read_array(source: Any) -> np.ndarray:
    """Return `source`, or the contents of that .npy file, after checking that it is a 2-D array of numbers."""
    with blamed_on(name_of(source)):
        try:
            array = source if isinstance(source, np.ndarray) else np.load(Path(source).expanduser(), mmap_mode="r")
        except ValueError as error:
            raise InputError(f"it is not an array of numbers from numpy.save ({error})") from None
        if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            holds = f"{array.dtype} of shape {array.shape}" if isinstance(array, np.ndarray) else "several arrays"
            raise InputError(f"it holds {holds}; vectors are numbers, with a row for each")
    return np.asarray(array)


def holds_vectors(column: pa.Array) -> bool:
    """Return whether a column's cells are lists of numbers. Whole numbers in lists of any length are categories."""
    first = without_blanks(column).drop_null()[:_SAMPLED_CELLS]
    if arrays.is_text(first):
        if not len(first) or not arrays.matches(first, _NUMBER_LIST).all():
            return False
        has_fractions = bool(arrays.matches(first, r"[.eE]").any())
        first = _split(first)
    elif is_list(first) and (pa.types.is_floating(kind := first.type.value_type) or pa.types.is_integer(kind)):
        has_fractions = pa.types.is_floating(kind)
    else:
        return False
    lengths = to_numpy(pc.list_value_length(first))
    return len(first) > 0 and (has_fractions or bool(1 < lengths.min() == lengths.max()))


def vectors_in(name: str, column: pa.Array) -> np.ndarray:
    """Convert a column of number lists, or of single numbers, to a 2-D array. A blank cell gives a row of NaN."""
    try:
        if arrays.is_text(column):
            if arrays.matches(column, r"\.\.\.").any():
                raise InputError(f'the vectors in {name} were cut short with "..." when saved; use Parquet or .npy')
            column = _split(without_blanks(column))
        if not is_list(column):
            return to_numpy(column.cast(pa.float64(), safe=False), np.nan)[:, None]
        values = to_numpy(arrays.cast(column.flatten(), pa.float32(), safe=False), np.nan)
    except pa.ArrowException as error:
        raise InputError(f"{name} must hold lists of numbers ({error})") from None
    lengths = to_numpy(pc.list_value_length(column))
    filled = np.flatnonzero(lengths)
    if not len(filled):
        raise InputError(f"{name} holds no vectors")
    if len(odd := filled[lengths[filled] != lengths[filled[0]]]):
        raise InputError(
            f"the vectors in {name} differ in length: row {filled[0] + 1} has {lengths[filled[0]]:,} numbers, "
            f"and row {odd[0] + 1} has {lengths[odd[0]]:,}"
        )
    vectors = np.full((len(column), lengths[filled[0]]), np.nan, np.float32)
    vectors[filled] = values.reshape(len(filled), -1)
    return vectors


def without_blanks(column: pa.Array) -> pa.Array:
    """Return a column of text with null in place of each blank, such as "" or "NA". Return any other as it is."""
    if not arrays.is_text(column):
        return column
    cells = arrays.trimmed(column)
    return pc.if_else(pc.match_substring_regex(cells, MISSING), arrays.text(None), cells)


def _split(cells: pa.Array) -> pa.Array:
    """Split text such as "[0.1, 0.2]" or "[0.1 0.2]" into lists of the numbers, still as text."""
    return pc.utf8_split_whitespace(arrays.trimmed(pc.replace_substring(pc.utf8_trim(cells, "[] "), ",", " ")))
