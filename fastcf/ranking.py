"""The result type for neighbours and recommendations alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids, label_columns
from fastcf.data.summary import counted
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.runtime import memory

if TYPE_CHECKING:
    import pandas as pd

_BATCH_PLACES = 1 << 16
_REPR_LINES = 10


class Ranking:
    """A best-first list of candidates for each query.

    `indices` (positions in `candidates`) and `scores` are lists x k arrays, padded with index -1,
    and `extras` names more arrays of that shape. `rows` gives each list's position in `queries`;
    None means all, in order. With no `queries` there is one list, for a new visitor.
    No output holds padding, and `len` counts the pairs listed.
    """

    __slots__ = ("candidates", "extras", "indices", "names", "queries", "rows", "scores")

    def __init__(
        self,
        queries: Ids | None,
        candidates: Ids,
        rows: np.ndarray | None,
        indices: np.ndarray,
        scores: np.ndarray,
        names: tuple[str, str] = ("user", "neighbor"),
        extras: Mapping[str, np.ndarray] | None = None,
    ):
        self.queries = queries
        self.candidates = candidates
        self.rows = rows
        self.indices = indices
        self.scores = scores
        self.names = names
        self.extras = extras or {}

    def __len__(self) -> int:
        return int(self.lengths().sum())

    def lengths(self) -> np.ndarray:
        """How many candidates each list holds."""
        return np.count_nonzero(self.indices >= 0, axis=1)

    def lists(self, start: int, stop: int) -> Ranking:
        """The lists from `start` up to `stop`."""
        span = slice(start, stop)
        rows = np.arange(*span.indices(len(self.indices))) if self.rows is None else self.rows[span]
        extras = {name: values[span] for name, values in self.extras.items()}
        return Ranking(self.queries, self.candidates, rows, self.indices[span], self.scores[span], self.names, extras)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The pairs as Arrow batches of bounded size. There is always one, if only for its columns."""
        step = max(_BATCH_PLACES // max(self.indices.shape[1], 1), 1)
        for start in range(0, max(len(self.indices), 1), step):
            yield self.lists(start, start + step)._batch()

    def _batch(self) -> pa.RecordBatch:
        listed = self.indices >= 0
        sides = [(self.names[1], self.candidates, to_arrow(self.indices[listed]))]
        if self.queries is not None:
            rows = np.repeat(np.asarray(self.rows), self.lengths())
            sides.insert(0, (self.names[0], self.queries, to_arrow(rows)))
        columns = {name: ids.values.take(positions) for name, ids, positions in sides}
        for name, values in {"score": self.scores, **self.extras}.items():
            columns[name] = to_arrow(values[listed])
        for name, ids, positions in sides:
            columns |= label_columns(ids, name, positions)
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def to_arrow(self) -> pa.Table:
        """One row per pair: the two ids, the score, any extras, then any labels."""
        batches = self.batches()
        first = next(batches)
        size = 2 * first.nbytes / max(first.num_rows, 1) * len(self)  # pandas makes a second copy
        memory.require(size, "this result as one table", "use save() or batches()")
        return pa.Table.from_batches([first, *batches])

    def to_frame(self) -> pd.DataFrame:
        """The rows of `to_arrow`, as a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_sparse(self) -> Any:
        """The scores as a `scipy.sparse.csr_matrix`: a row for each list, a column for each candidate."""
        from scipy.sparse import csr_matrix

        listed = self.indices >= 0
        indptr = offsets_of(self.lengths())
        shape = (len(self.indices), len(self.candidates))
        matrix = csr_matrix((self.scores[listed], self.indices[listed], indptr), shape=shape)
        matrix.sort_indices()
        return matrix

    def save(self, path: str | PathLike) -> None:
        """Write CSV or Parquet, by the extension. The file appears whole or not at all."""
        from fastcf.io.writer import write

        write(self.batches(), path)

    def __repr__(self) -> str:
        batch = self.lists(0, _REPR_LINES)._batch()[:_REPR_LINES]
        columns = [
            [name, *(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)]
            for name, values in batch.to_pydict().items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(cells) for cells in zip(*padded, strict=True)]
        title = f"Ranking: {counted(len(self), 'pair')} in {counted(len(self.indices), 'list')}"
        return "\n".join([title, *lines, *(["..."] if len(self) > batch.num_rows else [])])
