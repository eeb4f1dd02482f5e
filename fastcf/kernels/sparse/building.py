"""Builds a CSR from a SciPy matrix, from positions, or from other CSRs."""

import numpy as np
lazy from scipy.sparse import csr_matrix

from fastcf.errors import InputError
from fastcf.kernels.sparse.csr import CSR, SparseLike, checked, pack
from fastcf.kernels.sparse.sorting import offsets_of


def entries_at(matrix: CSR, kept: np.ndarray) -> CSR:
    """Return a matrix of the same shape with only the entries at `kept`, which are sorted positions in `data`."""
    return CSR.trusted(np.searchsorted(kept, matrix.indptr), matrix.indices[kept], matrix.data[kept], matrix.shape)


def pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> CSR:
    """Return a matrix with a 1 at each (row, column). A position may repeat."""
    cells = np.sort(rows.astype(np.int64) * shape[1] + columns)
    rows, columns = np.divmod(cells[np.diff(cells, prepend=-1) > 0], shape[1])
    return CSR.trusted(offsets_of(np.bincount(rows, minlength=shape[0])), columns, np.ones(len(columns)), shape)


def union(large: CSR, small: CSR) -> CSR:
    """Return a matrix with a 1 for each entry of either matrix. They must have the same shape and share no entry."""
    indices = np.insert(large.indices, large.places(small.entry_rows(), small.indices), small.indices)
    return CSR.trusted(large.indptr + small.indptr, indices, np.ones(len(indices)), large.shape)


def added(first: CSR, second: CSR) -> CSR:
    """Return the sum of two matrices of the same shape. Their rows need not be sorted, and the result's may not be."""
    left, right = (csr_matrix((each.data, each.indices, each.indptr), each.shape) for each in (first, second))
    total = left + right
    return CSR.trusted(total.indptr, total.indices, total.data, total.shape)


def as_rows(matrix: SparseLike | np.ndarray, n_jobs: int = -1) -> CSR:
    """Convert a sparse matrix or a 2-D NumPy array to a CSR. In an array, 0 is an entry, and only NaN is not."""
    if not isinstance(matrix, np.ndarray):
        return as_csr(matrix, n_jobs)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"expected a 2-D array of real numbers, not {matrix.ndim}-D {matrix.dtype}")
    is_entry = ~np.isnan(array := np.asarray(matrix))
    return checked(offsets_of(is_entry.sum(axis=1)), is_entry.nonzero()[1], array[is_entry], array.shape, n_jobs)


def identity(size: int) -> CSR:
    return CSR.trusted(np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size), (size, size))


def as_csr(matrix: SparseLike, n_jobs: int = -1) -> CSR:
    """Check a SciPy sparse matrix and convert it to a CSR. Arrays that have the right type are not copied."""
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
