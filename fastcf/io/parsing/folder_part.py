"""One of a folder's parts, with the columns that its folders name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import Column
from fastcf.io.parsing.tables import Lines, Parsed, Table


class FolderPart:
    """It is `Parsed`, and once `table` has been called it is a `Table`."""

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
