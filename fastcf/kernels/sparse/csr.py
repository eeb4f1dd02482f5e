"""`CSR`, the sparse matrix that kernels work on. Kernels do not check bounds, so its input is checked here."""

from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_matrix, sparray, spmatrix

from fastcf.errors import InputError, check_int
from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, inlined, kernel
from fastcf.kernels.sparse.sorting import count_keys, first_from, offsets_of, sort_entries, transpose
from fastcf.kernels.sparse.value_stats import ValueStats, value_stats
from fastcf.runtime import blocks, memory

# In quotes, so that importing the kernels does not import SciPy.
type SparseLike = "CSR" | "sparray" | "spmatrix"

MAX_SIDE = 2**31 - 1  # indices are 32-bit. Offsets are 64-bit, so the number of entries has no such limit.
_BYTES_PER_INDEX = 32  # working memory for each row and each column, even an empty one
_ROW_CHECK_COST = 5  # starting to check a row takes as long as checking this many entries


class Rows(NamedTuple):
    """A CSR's arrays, as kernels take them. Unsigned indices let Numba skip its test for a negative index."""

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
            As for `CSR`, with each row's indices already sorted.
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
        """A summary of the values, such as their range and whether they are whole numbers."""
        return value_stats(self.data)

    @property
    def has_transpose(self) -> bool:
        """Whether the transpose is already cached."""
        return "_transposed" in vars(self)

    @cached_property
    def column_counts(self) -> np.ndarray:
        """The number of entries in each column."""
        if self.has_transpose:
            return self.transpose().row_counts
        return frozen(count_keys(self.arrays.indices, self.shape[1]), np.int64)

    def transpose(self, n_jobs: int = -1) -> CSR:
        """Return the transposed matrix. It is computed once and cached.

        Parameters
        ----------
        n_jobs : int, default -1
            Threads; -1 is every core.
        """
        if not self.has_transpose:
            stats = vars(self).get("value_stats")  # used only if already computed
            all_ones = stats is not None and stats.all_ones
            other = CSR.trusted(*transpose(self.arrays, self.shape[1], all_ones, n_jobs), self.shape[::-1])
            vars(other)["_transposed"] = self.with_data(self.data)  # not `self`, which would make a reference cycle
            vars(self)["_transposed"] = other
            if stats:
                vars(other)["value_stats"] = stats
        return vars(self)["_transposed"]

    def entry_rows(self) -> np.ndarray:
        """Return the row of every entry, aligned with `indices` and `data`."""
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
        """Return one row's (columns, values).

        Parameters
        ----------
        position : int
            The row's number, from 0.
        """
        span = slice(self.indptr[position], self.indptr[position + 1])
        return self.indices[span], self.data[span]

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the position in `data` of each (rows[i], columns[i]), or -1 if there is no such entry.

        Parameters
        ----------
        rows, columns : ndarray of int
            Aligned positions within the shape, or -1.
        """
        entries = np.empty(len(rows), np.int64)
        _find(self.arrays, frozen(rows, np.int32), frozen(columns, np.int32), entries)
        return entries

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the position in `data` that each (rows[i], columns[i]) has, or would have if it were inserted.

        Parameters
        ----------
        rows, columns : ndarray of int
            Aligned positions. A column may be past the last.
        """
        places = np.empty(len(rows), np.int64)
        _insertion_points(self.arrays, positions("row", rows, self.shape[0]), frozen(columns, np.int32), places)
        return places

    def with_data(self, data: np.ndarray) -> CSR:
        """Return a matrix with the same entries and other values.

        Parameters
        ----------
        data : ndarray
            One value for each entry. It is not checked.
        """
        return CSR.trusted(self.indptr, self.indices, data, self.shape)

    def binary(self) -> CSR:
        """Return a matrix with the same entries, and every value 1."""
        return self if self.value_stats.all_ones else self.with_data(np.ones(self.nnz))

    def select(self, keep: np.ndarray) -> CSR:
        """Return a matrix of the same shape with only the entries where `keep` is true.

        Parameters
        ----------
        keep : ndarray of bool
            One flag for each entry.
        """
        if np.shape(keep) != (self.nnz,):
            raise InputError(
                f"`keep` needs a flag for each of the {self.nnz:,} entries, not the shape {np.shape(keep)}"
            )
        keep, counts = frozen(keep, np.bool_), np.empty(self.shape[0], np.int64)
        _count_kept(self.arrays.indptr, keep, counts)
        indptr, indices, data = _allocate(counts)

        def task(part: slice) -> None:
            span = slice(indptr[part.start], indptr[part.stop])
            _copy_kept(self.arrays, part.start, keep, indices[span], data[span])

        blocks.run_parts(task, costs.COPIED_ENTRY * np.diff(self.indptr), -1)
        return CSR.trusted(indptr, indices, data, self.shape)

    def take(self, rows: np.ndarray) -> CSR:
        """Return a matrix of these rows.

        Parameters
        ----------
        rows : ndarray of int
            Row numbers, in the order wanted.
        """
        rows = positions("row", rows, self.shape[0])
        counts = self.row_counts[rows]
        indptr, indices, data = _allocate(counts)

        def task(part: slice) -> None:
            _copy_rows(self.arrays, rows[part], indices[indptr[part.start] :], data[indptr[part.start] :])

        blocks.run_parts(task, costs.COPIED_ENTRY * counts, -1)
        return CSR.trusted(indptr, indices, data, (len(rows), self.shape[1]))

    def to_scipy(self) -> csr_matrix:
        """Return a copy as a `scipy.sparse.csr_matrix`."""
        return csr_matrix((self.data, self.indices, self.indptr), shape=self.shape, copy=True)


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
    data = np.ones(len(rows)) if values is None else _checked_values(values)
    if not len(rows) == len(cols) == len(data):
        raise InputError(f"rows, cols and values differ in length: {len(rows)}, {len(cols)} and {len(data)}")
    if shape is None:
        shape = (int(rows.max(initial=-1)) + 1, int(cols.max(initial=-1)) + 1)
    shape = _checked_shape(shape)
    indptr, order = sort_entries(positions("row", rows, shape[0]), positions("column", cols, shape[1]), shape)
    matrix = CSR.trusted(indptr, cols[order], data[order], shape)
    if not np.isfinite(matrix.value_stats.largest):
        raise InputError("the values hold NaN or inf; every entry must be finite")
    if not _is_sorted(matrix.arrays, 0, *shape):
        rows, cols = rows[order], matrix.indices
        at = np.flatnonzero((rows[1:] == rows[:-1]) & (cols[1:] == cols[:-1]))[0]
        raise InputError(f"repeated entry at row {rows[at]}, column {cols[at]}; merge the duplicates first")
    return matrix


def checked(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, shape: tuple[int, int], n_jobs: int = -1) -> CSR:
    """Check these arrays and return them as a CSR. Those that are sorted and have the right type are not copied."""
    shape = _checked_shape(shape)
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
    values = (
        _checked_values(data)
        if data.dtype == np.float64 and data.flags.c_contiguous
        else np.empty(len(_checked_values(data)))
    )
    matrix, found = CSR.trusted(indptr, indices, values, shape), []

    def check(rows: slice) -> None:
        span = slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])
        if values is not data:
            values[span] = data[span]
        found.append((_is_sorted(matrix.arrays, rows.start, rows.stop, shape[1]), value_stats(matrix.data[span])))

    blocks.run(check, blocks.cut(matrix.row_counts + _ROW_CHECK_COST, n_jobs) or [(slice(0, 0),)], n_jobs)
    vars(matrix)["value_stats"] = reduce(or_, (part for _, part in found))
    if all(ordered for ordered, _ in found) and np.isfinite(matrix.value_stats.largest):
        return matrix
    return pack(matrix.entry_rows(), matrix.indices, matrix.data, shape)  # sorts the entries, or raises an error


def _checked_shape(shape: tuple[int, int]) -> tuple[int, int]:
    if len(shape) != 2 or max(sides := [check_int("each side of the shape", side, 0) for side in shape]) > MAX_SIDE:
        raise InputError(f"a matrix has two sides of at most {MAX_SIDE:,} each, not the shape {shape}")
    memory.require(
        _BYTES_PER_INDEX * sum(sides), f"a matrix of shape {shape}", "number its rows and columns without gaps"
    )
    return sides[0], sides[1]


def _checked_values(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"values must be a flat array of real numbers, not {array.ndim}-D {array.dtype}")
    return array


def positions(name: str, values: ArrayLike, limit: int, least: int = 0) -> np.ndarray:
    """Check that `values` is a flat list of indices below `limit`, and return it as int32."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} indices must be a flat array of integers, not {array.ndim}-D {array.dtype}")
    for extreme in (array.min(), array.max()) if array.size else ():
        if not least <= extreme < limit:
            raise InputError(f"{name} index {extreme} is out of range: it must be from {least} to {limit - 1}")
    return frozen(array, np.int32)


def _allocate(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `indptr` of rows with these lengths, and unfilled `indices` and `data`."""
    indptr = offsets_of(counts)
    return indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1])


@inlined
def span_of(matrix: Rows, row: int) -> slice:
    """Return the slice of a row's entries. If the matrix has no entries, any row number is allowed."""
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
def _insertion_points(matrix: Rows, rows: np.ndarray, columns: np.ndarray, places: np.ndarray) -> None:
    for pair, row in enumerate(rows):
        indices = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
        places[pair] = np.int64(matrix.indptr[row]) + first_from(indices, columns[pair])


@kernel
def _count_kept(indptr: np.ndarray, keep: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        flags, count = keep[indptr[row] : indptr[row + 1]], 0
        for i in range(len(flags)):
            count += flags[i]
        counts[row] = count


@kernel
def _copy_kept(matrix: Rows, first: int, keep: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    """Fill `indices` and `data` with the kept entries, starting at row `first`."""
    entry, at = np.int64(matrix.indptr[first]), 0
    while at < len(data):
        source, target = np.uint64(entry), np.uint64(at)
        # Always write, and advance only past a kept entry. This avoids a branch that is hard to predict.
        indices[target], data[target] = matrix.indices[source], matrix.data[source]
        at += keep[source]
        entry += 1


@kernel
def _copy_rows(matrix: Rows, rows: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    at = np.uint64(0)
    for row in rows:
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            indices[at], data[at] = matrix.indices[entry], matrix.data[entry]
            at += np.uint64(1)


@kernel
def _is_sorted(matrix: Rows, start: int, stop: int, columns: int) -> bool:
    """Return whether each of these rows has strictly increasing indices, all below `columns`."""
    faults = 0
    for row in range(start, stop):
        indices = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
        for i in range(len(indices) - 1):
            faults += indices[i] >= indices[i + 1]
        faults += len(indices) > 0 and indices[len(indices) - 1] >= columns
    return faults == 0
