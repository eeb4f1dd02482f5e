"""The sparse matrix that kernels work on, and the checks that keep bad input away from them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_matrix, sparray, spmatrix

from fastcf.errors import InputError
from fastcf.kernels.jit import frozen, inlined, kernel
from fastcf.kernels.sparse.picking import kept_entries, taken_rows
from fastcf.kernels.sparse.sorting import count_keys, first_from, transpose
from fastcf.kernels.sparse.value_stats import ValueStats, value_stats
lazy from fastcf.kernels.sparse.building import checked

# In quotes, so that importing the kernels does not import SciPy.
type SparseLike = "CSR" | "sparray" | "spmatrix"

MAX_SIDE = 2**31 - 1  # indices are 32-bit; offsets are 64-bit, so entries have no such limit


class Rows(NamedTuple):
    """A CSR as kernels take it. Unsigned indices spare Numba's wrap-around test on every access."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class CSR:
    """A read-only sparse matrix: int64 `indptr`, sorted int32 `indices` and float64 `data`.

    A stored 0 is an entry like any other. The constructor checks and copies its arguments.

    Parameters
    ----------
    indptr : array of int
        Row i has the entries from indptr[i] up to indptr[i + 1].
    indices : array of int
        The column of each entry.
    data : array of numbers
        The finite value of each entry.
    shape : (int, int)
        The numbers of rows and columns.
    """

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    shape: tuple[int, int]

    def __init__(self, indptr: ArrayLike, indices: ArrayLike, data: ArrayLike, shape: tuple[int, int]):
        vars(self).update(vars(checked(np.array(indptr), np.array(indices), np.array(data), shape)))

    @classmethod
    def trusted(cls, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, shape: tuple[int, int]) -> CSR:
        """Wrap arrays that fastcf itself made, without checking or copying them.

        Parameters
        ----------
        indptr, indices, data : ndarray
            As for `CSR`, with each row's indices already rising.
        shape : (int, int)
            The numbers of rows and columns.
        """
        matrix = cls.__new__(cls)
        vars(matrix).update(
            indptr=frozen(indptr, np.int64),
            indices=frozen(indices, np.int32),
            data=frozen(data, np.float64),
            shape=(int(shape[0]), int(shape[1])),
        )
        return matrix

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a CSR is read-only; make a new one")

    def __reduce__(self) -> tuple:
        return CSR.trusted, (self.indptr, self.indices, self.data, self.shape)

    def __repr__(self) -> str:
        return f"<CSR {self.shape[0]:,} x {self.shape[1]:,}, {self.nnz:,} entries>"

    def __sizeof__(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.data.nbytes

    @property
    def nnz(self) -> int:
        """The number of entries."""
        return len(self.data)

    @cached_property
    def arrays(self) -> Rows:
        """The three arrays, as kernels take them."""
        return Rows(self.indptr.view(np.uint64), self.indices.view(np.uint32), self.data)

    @cached_property
    def row_counts(self) -> np.ndarray:
        """The number of entries in each row."""
        return frozen(self.indptr[1:] - self.indptr[:-1], np.int64)

    @cached_property
    def value_stats(self) -> ValueStats:
        """The range and grain of the values."""
        return value_stats(self.data)

    @property
    def has_transpose(self) -> bool:
        """Whether `transpose` has its result at hand."""
        return "_transposed" in vars(self)

    @cached_property
    def column_counts(self) -> np.ndarray:
        """The number of entries in each column."""
        if self.has_transpose:
            return self.transpose().row_counts
        return frozen(count_keys(self.arrays.indices, self.shape[1]), np.int64)

    def transpose(self, n_jobs: int = -1) -> CSR:
        """The transposed matrix. It is made once, and each of the two then shares the other's arrays.

        Parameters
        ----------
        n_jobs : int, default -1
            Threads; -1 is every core.
        """
        if not self.has_transpose:
            stats = vars(self).get("value_stats")  # not worth a pass of its own
            all_ones = stats is not None and stats.all_ones
            other = CSR.trusted(*transpose(self.arrays, self.shape[1], all_ones, n_jobs), self.shape[::-1])
            vars(other)["_transposed"] = self.with_data(self.data)  # a twin, so no reference cycle forms
            vars(self)["_transposed"] = other
            if stats:
                vars(other)["value_stats"] = stats
        return vars(self)["_transposed"]

    def entry_rows(self) -> np.ndarray:
        """The row of every entry, aligned with `indices` and `data`."""
        return self.spread(np.arange(self.shape[0], dtype=np.int32))

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Repeat one value per row for each of the row's entries.

        Parameters
        ----------
        per_row : ndarray
            One value for each row.
        """
        return np.repeat(per_row, self.row_counts)

    def row(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """One row's (columns, values).

        Parameters
        ----------
        position : int
            The row's number, from 0.
        """
        span = slice(self.indptr[position], self.indptr[position + 1])
        return self.indices[span], self.data[span]

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position in `data` of each (rows[i], columns[i]); -1 if there is no such entry, or either is -1.

        Parameters
        ----------
        rows, columns : ndarray of int
            Aligned positions within the shape, or -1.
        """
        entries = np.empty(len(rows), np.int64)
        _find(self.arrays, frozen(rows, np.int32), frozen(columns, np.int32), entries)
        return entries

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position in `data` at which each (rows[i], columns[i]) starts, or would be put.

        Parameters
        ----------
        rows, columns : ndarray of int
            Aligned positions. A column may be past the last.
        """
        places = np.empty(len(rows), np.int64)
        _place(self.arrays, positions("row", rows, self.shape[0]), frozen(columns, np.int32), places)
        return places

    def with_data(self, data: np.ndarray) -> CSR:
        """The same entries with other values.

        Parameters
        ----------
        data : ndarray
            One value for each entry. It is not checked.
        """
        return CSR.trusted(self.indptr, self.indices, data, self.shape)

    def binary(self) -> CSR:
        """The same entries, all 1."""
        return self if self.value_stats.all_ones else self.with_data(np.ones(self.nnz))

    def select(self, keep: np.ndarray) -> CSR:
        """The entries where the boolean array `keep` is true, in the same shape.

        Parameters
        ----------
        keep : ndarray of bool
            One flag for each entry.
        """
        if np.shape(keep) != (self.nnz,):
            raise InputError(
                f"`keep` needs a flag for each of the {self.nnz:,} entries, not the shape {np.shape(keep)}"
            )
        return CSR.trusted(*kept_entries(self.arrays, frozen(keep, np.bool_)), self.shape)

    def take(self, rows: np.ndarray) -> CSR:
        """A matrix of these rows.

        Parameters
        ----------
        rows : ndarray of int
            Row numbers, in the order wanted.
        """
        rows = positions("row", rows, self.shape[0])
        return CSR.trusted(*taken_rows(self.arrays, rows, self.row_counts[rows]), (len(rows), self.shape[1]))

    def to_scipy(self) -> csr_matrix:
        """A copy, as a `scipy.sparse.csr_matrix`."""
        return csr_matrix((self.data, self.indices, self.indptr), shape=self.shape, copy=True)


def positions(name: str, values: ArrayLike, limit: int, least: int = 0) -> np.ndarray:
    """Check that `values` is a flat list of indices below `limit`, and return it as int32."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} indices must be a flat array of integers, not {array.ndim}-D {array.dtype}")
    for extreme in (array.min(), array.max()) if array.size else ():
        if not least <= extreme < limit:
            raise InputError(f"{name} index {extreme} is out of range: it must be from {least} to {limit - 1}")
    return frozen(array, np.int32)


@inlined
def span_of(matrix: Rows, row: int) -> slice:
    """Where a row's entries lie. A matrix with no entries need not have the row."""
    return slice(matrix.indptr[row], matrix.indptr[row + 1]) if len(matrix.indices) else slice(0, 0)


@kernel
def _find(matrix: Rows, rows: np.ndarray, columns: np.ndarray, entries: np.ndarray) -> None:
    for pair, row in enumerate(rows):
        entries[pair] = -1
        if row >= 0:
            indices = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
            at = first_from(indices, columns[pair])
            if at < len(indices) and indices[at] == columns[pair]:
                entries[pair] = np.int64(matrix.indptr[row]) + at


@kernel
def _place(matrix: Rows, rows: np.ndarray, columns: np.ndarray, places: np.ndarray) -> None:
    for pair, row in enumerate(rows):
        indices = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
        places[pair] = np.int64(matrix.indptr[row]) + first_from(indices, columns[pair])
