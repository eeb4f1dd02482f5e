"""TODO"""

from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError, check_int
from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, MAX_SIDE, Rows, SparseLike, positions
from fastcf.kernels.sparse.sorting import offsets_of, sort_entries
from fastcf.kernels.sparse.value_stats import value_stats
from fastcf.runtime import blocks, memory


def pack(
    rows: ArrayLike, cols: ArrayLike, values: ArrayLike | None = None, shape: tuple[int, int] | None = None
) -> CSR:
    """Pack (row, column, value) triples, in any order, into a CSR.

    Parameters
    ----------
    rows, cols : array of int
        The position of each entry, from 0. No position may repeat.
    values : array of numbers, optional
        The finite value of each entry; by default, 1.
    shape : (int, int), optional
        By default, the smallest that holds the entries.

    Returns
    -------
    CSR
        The matrix.
    """
    rows, cols = positions("row", rows, MAX_SIDE), positions("column", cols, MAX_SIDE)
    data = np.ones(len(rows)) if values is None else _real(values)
    if not len(rows) == len(cols) == len(data):
        raise InputError(f"rows, cols and values differ in length: {len(rows)}, {len(cols)} and {len(data)}")
    if shape is None:
        shape = (int(rows.max(initial=-1)) + 1, int(cols.max(initial=-1)) + 1)
    shape = _sides(shape)
    indptr, order = sort_entries(positions("row", rows, shape[0]), positions("column", cols, shape[1]), shape)
    matrix = CSR.trusted(indptr, cols[order], data[order], shape)
    if not np.isfinite(matrix.value_stats.largest):
        raise InputError("the values hold NaN or inf; every entry must be finite")
    if not _in_order(matrix.arrays, 0, *shape):
        rows, cols = rows[order], matrix.indices
        at = np.flatnonzero((rows[1:] == rows[:-1]) & (cols[1:] == cols[:-1]))[0]
        raise InputError(f"repeated entry at row {rows[at]}, column {cols[at]}; merge the duplicates first")
    return matrix


def entries_at(matrix: CSR, kept: np.ndarray) -> CSR:
    """The entries at these rising positions, in the same shape."""
    return CSR.trusted(np.searchsorted(kept, matrix.indptr), matrix.indices[kept], matrix.data[kept], matrix.shape)


def pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> CSR:
    """A matrix with a 1 at each of these positions, which may repeat."""
    cells = np.sort(rows.astype(np.int64) * shape[1] + columns)
    rows, columns = np.divmod(cells[np.diff(cells, prepend=-1) > 0], shape[1])
    return CSR.trusted(offsets_of(np.bincount(rows, minlength=shape[0])), columns, np.ones(len(columns)), shape)


def union(large: CSR, small: CSR) -> CSR:
    """A 1 for each entry of two matrices that have one shape and no entry in common."""
    indices = np.insert(large.indices, large.places(small.entry_rows(), small.indices), small.indices)
    return CSR.trusted(large.indptr + small.indptr, indices, np.ones(len(indices)), large.shape)


def identity(size: int) -> CSR:
    return CSR.trusted(np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size), (size, size))


def as_csr(matrix: SparseLike, n_jobs: int = -1) -> CSR:
    """Check a SciPy sparse matrix and see it as a CSR, sharing arrays where their types allow."""
    if isinstance(matrix, CSR):
        return matrix
    if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
        raise InputError(
            f"expected a kernels.CSR or a 2-D SciPy sparse matrix, not {type(matrix).__name__}; "
            "use kernels.pack or scipy.sparse.csr_matrix"
        )
    if matrix.format == "csr":
        return checked(matrix.indptr, matrix.indices, matrix.data, matrix.shape, n_jobs)
    if matrix.format == "csc":
        return checked(matrix.indptr, matrix.indices, matrix.data, matrix.shape[::-1], n_jobs).transpose(n_jobs)
    entries = matrix.tocoo(copy=True)
    if matrix.format == "bsr":  # its blocks are padded with zeros
        entries.eliminate_zeros()
    return pack(entries.row, entries.col, entries.data, matrix.shape)


def _sides(shape: tuple[int, int]) -> tuple[int, int]:
    if len(shape) != 2 or max(sides := [check_int("each side of the shape", side, 0) for side in shape]) > MAX_SIDE:
        raise InputError(f"a matrix has two sides of at most {MAX_SIDE:,} each, not the shape {shape}")
    memory.require(32 * sum(sides), f"a matrix of shape {shape}", "number its rows and columns without gaps")
    return sides[0], sides[1]


def _real(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"values must be a flat array of real numbers, not {array.ndim}-D {array.dtype}")
    return array


def checked(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, shape: tuple[int, int], n_jobs: int = -1) -> CSR:
    """A CSR of these arrays, sharing them where their types allow, once they have passed every check."""
    shape = _sides(shape)
    if (
        indptr.shape != (shape[0] + 1,)
        or indptr.dtype.kind not in "iu"
        or indptr[0] != 0
        or (indptr[1:] < indptr[:-1]).any()
        or not indptr[-1] == indices.size == data.size
    ):
        raise InputError(
            f"broken indptr: it must be {shape[0] + 1} integers that rise from 0 to the number of entries "
            f"({indices.size} indices, {data.size} values)"
        )
    if indices.dtype != np.int32 or indices.ndim != 1:
        indices = positions("column", indices, shape[1])
    values = _real(data) if data.dtype == np.float64 and data.flags.c_contiguous else np.empty(len(_real(data)))
    matrix, found = CSR.trusted(indptr, indices, values, shape), []

    def check(rows: slice) -> None:
        span = slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])
        if values is not data:
            values[span] = data[span]
        found.append((_in_order(matrix.arrays, rows.start, rows.stop, shape[1]), value_stats(matrix.data[span])))

    blocks.run(check, blocks.cut(matrix.row_counts + 5, n_jobs) or [(slice(0, 0),)], n_jobs)
    vars(matrix)["value_stats"] = reduce(or_, (part for _, part in found))
    if all(ordered for ordered, _ in found) and np.isfinite(matrix.value_stats.largest):
        return matrix
    return pack(matrix.entry_rows(), matrix.indices, matrix.data, shape)  # sorts it, or names the fault


@kernel
def _in_order(matrix: Rows, start: int, stop: int, columns: int) -> bool:
    """Whether the indices of these rows rise strictly, and lie within the columns."""
    faults = 0
    for row in range(start, stop):
        indices = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
        for i in range(len(indices) - 1):
            faults += indices[i] >= indices[i + 1]
        faults += len(indices) > 0 and indices[len(indices) - 1] >= columns
    return faults == 0
