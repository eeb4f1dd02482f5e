"""The interfaces that parsers return (`Parsed`, `Table`, `Lines`), and the table for DataFrames and typed formats."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column
from fastcf.errors import InputError
from fastcf.io.column_roles import find_by_role, join_names

type Where = Callable[[int], str]  # turns a row's index into words for a message, such as "line 12"

SAMPLE_ROWS = 100  # rows that are examined to detect the header and the layout


class EmptyError(InputError):
    """A file has no rows. Within a folder of parts, such a file is skipped."""


class Table(Protocol):
    """A table whose column names and first rows are known. Whole columns are loaded on request."""

    names: list[str]
    has_header: bool
    skipped: Counter[str]

    @property
    def sample(self) -> list[list[str]]:
        """Return the first rows, as text."""

    def first_cells(self, at: int) -> list[str]:
        """Return the first cells of the column at position `at`, as text."""

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        """Return the columns at these positions.

        A text column may be converted to its `likely` type if all values fit.
        """

    def where(self, row: int) -> str:
        """Describe where a loaded row is in the source, such as "line 12", for an error message."""


class Lines(NamedTuple):
    """Rows of varying length, flattened: `cells[i]` is text, and `rows[i]` is the index of its row.

    `header` holds the column names if the format stores them apart from the cells, as Parquet does.
    """

    cells: Column
    rows: np.ndarray
    where: Where
    header: Sequence[str] = ()


class Parsed(Protocol):
    """One parsed file or DataFrame. It can be viewed as a table, or as lines of varying length, such as baskets."""

    sep: str | None  # of delimited text

    def table(self, known: Collection[str] = (), has_header: bool | None = None) -> Table:
        """Return the data as a table. `known` lists names to expect in a header; `has_header=None` means detect it."""

    def lines(self) -> Lines:
        """Return the data as rows that may differ in length."""


def row_number(row: int) -> str:
    return f"row {row + 1}"


def cells_as_text(cells: Iterable[Any]) -> list[str]:
    return ["" if cell is None else arrays.spelled(cell) for cell in cells]


def is_list(column: Column) -> bool:
    kind = column.type
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


@dataclass
class TypedTable:
    """A table whose columns have types, such as a DataFrame or a Parquet file. It implements `Parsed` and `Table`.

    `column(at)` loads the column at a position.
    """

    names: list[str]
    column: Callable[[int], Column]
    skipped: Counter[str] = field(default_factory=Counter)
    sep: str | None = None

    def __post_init__(self) -> None:
        self.column = cache(self.column)  # a column is used twice: for the sample, and by `load`
        self.has_header = self.names != [str(at) for at in range(len(self.names))]  # pandas' default names

    @classmethod
    def of_arrow(cls, table: pa.Table) -> Self:
        return cls(table.column_names, table.column)

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        """Wrap a DataFrame.

        Columns are converted only when used, since Arrow may be unable to hold some of the others.
        """
        if hasattr(frame, "iloc"):  # pandas
            if any(name is not None and name not in frame.columns for name in frame.index.names):
                frame = frame.reset_index(allow_duplicates=True)
            return cls([str(name) for name in frame.columns], lambda at: arrays.from_python(frame.iloc[:, at]))
        if hasattr(frame, "to_series"):  # Polars
            return cls(frame.columns, lambda at: arrays.from_python(frame.to_series(at)))
        return cls.of_arrow(pa.RecordBatchReader.from_stream(frame).read_all())

    def table(self, known: Collection[str] = (), has_header: bool | None = None) -> Self:
        return self

    def lines(self) -> Lines:
        """Return each row's cells from left to right. Each element of a list becomes a cell of its own."""
        cells, rows = [], []
        columns = self._line_columns()
        for column in columns.values():
            owners = np.arange(len(column))
            if is_list(column):  # a null list may still have values behind it, which flattening leaves out
                owners = np.repeat(owners, arrays.to_numpy(pc.list_value_length(column)))
            codes, distinct = arrays.encoded(pc.list_flatten(column) if is_list(column) else column)
            cells.append(arrays.as_ids(distinct).cast(arrays.TEXT).take(codes))
            rows.append(owners)
        order = np.argsort(np.concatenate(rows), kind="stable")
        header = [self.names[at] for at in columns] if self.has_header else ()
        return Lines(
            pa.concat_arrays(cells).take(arrays.to_arrow(order)), np.concatenate(rows)[order], row_number, header
        )

    def _line_columns(self) -> dict[int, pa.Array]:
        """Return the columns that `lines` uses, keyed by position.

        That is all of them, unless one holds lists. Then it is the user column, followed by the column of lists.
        """
        columns = dict(enumerate(map(arrays.joined, self.load(range(len(self.names))))))
        lists = [at for at in columns if is_list(columns[at])]
        if not lists:
            return columns
        others = [at for at in columns if at not in lists]
        users = [others[hit] for hit in find_by_role([self.names[at] for at in others], "user")] or others
        if len(lists) > 1 or len(users) > 1:
            raise InputError(f"of the columns {join_names(self.names)}, keep one of lists and at most one of users")
        return {at: columns[at] for at in (*users, *lists)}

    @cached_property
    def sample(self) -> list[list[str]]:
        return [list(row) for row in zip(*map(self.first_cells, range(len(self.names))), strict=True)]

    def first_cells(self, at: int) -> list[str]:
        return cells_as_text(self.column(at)[:SAMPLE_ROWS].to_pylist())

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        return [self.column(at) for at in columns]

    def where(self, row: int) -> str:
        return row_number(row)


class FolderPart:
    """One file of a folder, with constant columns added from folder names such as `rating=5/`.

    It implements `Parsed`, and also `Table` once `table` has been called.
    """

    def __init__(self, parsed: Parsed, constants: Mapping[str, str | None]):
        self._parsed, self._constants, self.sep = parsed, constants, parsed.sep

    def lines(self) -> Lines:
        return self._parsed.lines()

    def table(self, known: Collection[str] = (), has_header: bool | None = None) -> Self:
        self._own: Table = self._parsed.table(known, has_header)
        more = [name for name in self._constants if name not in self._own.names] if self._own.has_header else []
        self.names = self._own.names + more
        self.has_header, self.skipped = self._own.has_header, self._own.skipped
        return self

    @property
    def sample(self) -> list[list[str]]:
        return self._own.sample

    def first_cells(self, at: int) -> list[str]:
        return self._own.first_cells(at) if at < len(self._own.names) else [self._constants[self.names[at]] or ""]

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        own = [at for at in columns if at < len(self._own.names)] or [0]
        # Fractions stay text, since another part may show that a point groups digits.
        exact = {at: kind for at, kind in (likely or {}).items() if at in own and not pa.types.is_floating(kind)}
        loaded = dict(zip(own, self._own.load(own, exact), strict=True))
        rows = len(loaded[own[0]])
        return [
            loaded[at] if at in loaded else pa.repeat(arrays.text(self._constants[self.names[at]]), rows)
            for at in columns
        ]

    def where(self, row: int) -> str:
        return self._own.where(row)
