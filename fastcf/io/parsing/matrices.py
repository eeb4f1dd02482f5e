"""Files that hold a sparse matrix, as a table of its entries."""

import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastcf.data.arrays import to_arrow, to_numpy
from fastcf.errors import InputError
from fastcf.io.parsing import dialect
from fastcf.io.parsing.tables import EmptyError, TypedTable

_BANNER = re.compile(
    rb"(?i)%%MatrixMarket +matrix +(?P<format>coordinate|array) +(?P<field>real|double|integer|pattern)"
    rb" +(?P<symmetry>general|symmetric|skew-symmetric)\s*\n"
    rb"(?:%.*\n|\s*\n)*\s*(?P<sizes>\d{1,18}(?:[ \t]+\d{1,18})+)\s*?(?:\n|$)"
)


def parse_matrix_market(text: bytes) -> TypedTable:
    """The ids are the numbers in the file, which count from 1. SciPy's reader crashes on some files, so is not used."""
    banner = _BANNER.match(text)
    if not banner or len(sizes := banner["sizes"].split()) != (2 if banner["format"].lower() == b"array" else 3):
        raise InputError("it is not valid Matrix Market: its first lines must describe a matrix of real numbers")
    height, width, *count = map(int, sizes)
    symmetry, has_values = banner["symmetry"].lower(), banner["field"].lower() != b"pattern"
    types = {"user": pa.int64(), "item": pa.int64()} if count else {}
    columns = _body(text[banner.end() :], types | ({"rating": pa.float64()} if has_values or not count else {}))
    found = len(next(iter(columns.values())))
    if not count and symmetry != b"general":
        raise InputError("a symmetric Matrix Market array cannot be read; save it in the coordinate format")
    if found != (expected := count[0] if count else height * width):
        raise InputError(f"it is not valid Matrix Market: it has {found:,} entries, and its header says {expected:,}")
    if not count:  # every cell, column by column
        cells = np.flatnonzero(columns["rating"])
        columns = {"user": cells % height + 1, "item": cells // height + 1, "rating": columns["rating"][cells]}
    for ids, size in ((columns["user"], height), (columns["item"], width)):
        if len(ids) and not 1 <= ids.min() <= ids.max() <= size:
            raise InputError(f"it is not valid Matrix Market: an entry lies outside its {height:,} x {width:,} cells")
    return _table(columns if symmetry == b"general" else _mirrored(columns, -1 if b"skew" in symmetry else 1))


def _body(text: bytes, types: dict[str, pa.DataType]) -> dict[str, np.ndarray]:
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
    """A symmetric matrix is saved as one of its triangles."""
    off_diagonal = columns["user"] != columns["item"]
    mirror = {"user": columns["item"], "item": columns["user"], "rating": sign * columns.get("rating", off_diagonal)}
    return {name: np.append(own, mirror[name][off_diagonal]) for name, own in columns.items()}


def parse_scipy_npz(data: bytes) -> TypedTable:
    """The ids are positions, as in `Ratings.from_sparse`."""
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
    return _table(columns | ({} if matrix.dtype == bool else {"rating": entries.data.astype(float)}))


def _table(columns: dict[str, np.ndarray]) -> TypedTable:
    return TypedTable.of_arrow(pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns)))
