"""`Ranking`, the result type for both neighbours and recommendations, and how it is displayed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from html import escape

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy from scipy import sparse
lazy from scipy.sparse import csr_matrix

from fastcf.data.arrays import to_arrow
from fastcf.data.ids import Ids, label_columns
from fastcf.data.lookup import NO_UNKNOWN
from fastcf.data.summary import counted
from fastcf.errors import InputError, UnknownIdError
from fastcf.kernels.sparse.sorting import offsets_of
from fastcf.runtime import memory
from fastcf.types import Id, IdLike, Path
lazy from fastcf.io.writing import write

ScoredList = list[tuple[Id, float]]  # one list, best first

_PAIRS_PER_BATCH = 1 << 16  # padding included
_TEXT_ROWS = 10  # the pairs that `repr` shows
_HTML_ROWS = 20  # the pairs that a notebook shows
_LONGEST_CELL = 100  # in characters
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # without these classes, a notebook shows text between two $ as math


class Ranking:
    """Ranked lists, best first: the neighbours or the recommendations of each user or item that was asked about.

    That user or item is the "query", and what is listed are the "candidates". `ranking[id]` takes an id or a label and
    gives `[(candidate id, score), ...]`, and `id in ranking` says whether there is such a list. `len` counts the
    entries of all lists, and iterating yields them as `(query id, candidate id, score)`. A visitor (a new user known
    only by their items) has no id, so their entries are `(candidate id, score)`. The -1 that pads short lists in
    `indices` never appears in an output.

    Parameters
    ----------
    queries : Ids or None
        The users or items that can have a list. With None there is one list, for a new visitor.
    candidates : Ids
        The users or items that can appear in a list.
    rows : ndarray or None
        Each list's position in `queries`. None means all, in order.
    indices : ndarray
        Lists x k positions in `candidates`, padded with -1.
    scores : ndarray
        Lists x k scores, aligned with `indices`.
    names : (str, str), default ("user", "neighbor")
        What a table calls the columns of queries and of candidates.
    extras : mapping of str to ndarray, optional
        More lists x k arrays, such as each pair's support. Each is a column in a table.

    Attributes
    ----------
    unknown : named tuple of `users` and `items`
        Under `unknown="fallback"`, how many distinct users got the fallback list, and how many items were skipped.
    for_visitors : bool
        Whether `recommend_new` made it, so that its ids are not those of the model's users.
    """

    __reversed__ = None  # Python would otherwise count down from `len`, and take the numbers for ids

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
        self.unknown = NO_UNKNOWN
        self.for_visitors = False

    def __len__(self) -> int:
        return int(self.lengths().sum())

    def __iter__(self) -> Iterator[tuple]:
        for place in range(len(self.indices)):
            if self.queries is None:
                yield from self._list_at(place)
            else:
                query = self.queries.plain[place if self.rows is None else self.rows[place]]
                yield from ((query, candidate, score) for candidate, score in self._list_at(place))

    def __getitem__(self, key: IdLike | None) -> ScoredList:
        if self.queries is None:
            if key is not None:
                raise UnknownIdError(f"a visitor's list has no id, so not {key!r}; use to_list()")
            return self._list_at(0)
        if key is None:
            raise UnknownIdError("only a visitor's list has the id None")
        if not isinstance(key, str) and isinstance(key, Iterable | slice):
            raise InputError(f"a Ranking takes one id or label, not a {type(key).__name__}; see lists() and to_frame()")
        place = self._list_index(self.queries.locate(key).item())
        if place is None:
            raise UnknownIdError(f"this ranking has no list for the {self.queries.noun} {key!r}")
        return self._list_at(place)

    def __contains__(self, key: IdLike | None) -> bool:
        if self.queries is None or key is None:
            return self.queries is None and key is None
        return self.queries.can_locate(key) and self._list_index(self.queries.locate(key).item()) is not None

    def _list_index(self, position: int) -> int | None:
        """Return the index of the list for the query at `position` in `queries`, or None if it has no list."""
        return position if self.rows is None else self._list_index_by_row.get(position)

    @cached_property
    def _list_index_by_row(self) -> dict[int, int]:
        assert self.rows is not None
        return {row: index for index, row in enumerate(self.rows.tolist())}

    def _list_at(self, place: int) -> ScoredList:
        """Return list number `place` as `[(candidate id, score), ...]`, without padding."""
        ids = self.candidates.plain
        indices = self.indices[place].tolist()
        scores = self.scores[place].tolist()
        return [(ids[index], score) for index, score in zip(indices, scores, strict=True) if index >= 0]

    def keys(self) -> list[Id | None]:
        """Return the id of the user or item that each list is for, in order. A new user who has no id gives None."""
        if self.queries is None:
            return [None]
        return list(self.queries) if self.rows is None else self.queries.take(self.rows).tolist()

    def items(self) -> Iterator[tuple[Id | None, ScoredList]]:
        """Yield `(query id, [(candidate id, score), ...])` for each list."""
        return zip(self.keys(), map(self._list_at, range(len(self.indices))), strict=False)

    def to_dict(self) -> dict[Id | None, ScoredList]:
        """Return every list, as `{query id: [(candidate id, score), ...]}`. `dict(ranking)` does the same."""
        return dict(self.items())

    def to_list(self) -> ScoredList:
        """Return the only list as `[(candidate id, score), ...]`. Raise an error unless there is exactly one."""
        if len(self.indices) != 1:
            lists = counted(len(self.indices), "list")
            raise InputError(f"to_list is for one list, and this ranking has {lists}; use ranking[id] or to_dict()")
        return self._list_at(0)

    def lengths(self) -> np.ndarray:
        """Return the number of candidates in each list."""
        return np.count_nonzero(self.indices >= 0, axis=1)

    def lists(self, start: int, stop: int) -> Ranking:
        """Return the lists from `start` to `stop`, as a Ranking that shares this one's arrays.

        Parameters
        ----------
        start, stop : int
            The first list, and the one after the last, as in a slice.
        """
        span = slice(start, stop)
        rows = np.arange(*span.indices(len(self.indices))) if self.rows is None else self.rows[span]
        extras = {name: values[span] for name, values in self.extras.items()}
        some = Ranking(self.queries, self.candidates, rows, self.indices[span], self.scores[span], self.names, extras)
        some.unknown, some.for_visitors = self.unknown, self.for_visitors
        return some

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `to_arrow` in Arrow batches of bounded size. An empty ranking yields one empty batch."""
        step = max(_PAIRS_PER_BATCH // max(self.indices.shape[1], 1), 1)
        for start in range(0, max(len(self.indices), 1), step):
            yield self.lists(start, start + step)._batch()

    def _batch(self) -> pa.RecordBatch:
        """Build one Arrow batch with a row for each list entry. `rows` must be set, unless `queries` is None."""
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
        """Return an Arrow table with a row for each pair: the two ids, the score, any extras, then any labels."""
        batches = self.batches()
        first = next(batches)
        size = 2 * first.nbytes / max(first.num_rows, 1) * len(self)  # pandas makes a second copy
        memory.require(size, "this result as one table", "use save() or batches()")
        return pa.Table.from_batches([first, *batches])

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `to_arrow` as a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_sparse(self) -> sparse.csr_matrix:
        """Return the scores as a `scipy.sparse.csr_matrix`, with a row per list and a column per candidate."""
        listed = self.indices >= 0
        indptr = offsets_of(self.lengths())
        shape = (len(self.indices), len(self.candidates))
        matrix = csr_matrix((self.scores[listed], self.indices[listed], indptr), shape=shape)
        matrix.sort_indices()
        return matrix

    def save(self, path: Path) -> None:
        """Write the table of `to_arrow` to a file. If writing fails, no partial file is left.

        Parameters
        ----------
        path : str or path
            Its extension chooses the format: .csv, .tsv, .csv.gz or .parquet.
        """
        write(self.batches(), path)

    def _preview(self, most: int) -> tuple[str, dict[str, list], bool]:
        """Prepare the first `most` list entries for display. Return (a title, columns, whether there are more)."""
        lengths = self.lengths()
        pairs = int(lengths.sum())
        title = f"Ranking: {counted(pairs, 'pair')} in {counted(len(lengths), 'list')}"
        shown = np.flatnonzero(lengths)[:most]  # empty lists must not crowd out the rest
        rows = shown if self.rows is None else self.rows[shown]
        indices, scores = self.indices[shown, :most], self.scores[shown, :most]
        extras = {name: values[shown, :most] for name, values in self.extras.items()}
        first = Ranking(self.queries, self.candidates, rows, indices, scores, self.names, extras)
        return title, first._batch()[:most].to_pydict(), pairs > most

    def __repr__(self) -> str:
        return _text_table(*self._preview(_TEXT_ROWS))

    def _repr_html_(self) -> str:
        return _html_table(*self._preview(_HTML_ROWS))


def _text_table(title: str, columns: Mapping[str, Sequence[object]], has_more: bool) -> str:
    """Format right-aligned columns under a title. Text is quoted, so that "23" and 23 look different."""
    padded = []
    for name, values in columns.items():
        cells = [name, *(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) for cell in cells])
    lines = [title, *("  ".join(cells) for cells in zip(*padded, strict=True))]
    if has_more:
        lines.append("...")
    return "\n".join(lines)


def _html_table(title: str, columns: Mapping[str, Sequence[object]], has_more: bool) -> str:
    """Format an HTML table under a title. Every cell is escaped, and long cells are cut short."""
    rows = [_html_row("td", values) for values in zip(*columns.values(), strict=True)]
    if has_more:
        rows.append(_html_row("td", ["…"] * len(columns)))
    return (
        f'<div class="{_NO_FORMULAS}"><p>{escape(title)}</p><table>'
        f"<thead>{_html_row('th', list(columns))}</thead>"
        f"<tbody>{''.join(rows)}</tbody>"
        "</table></div>"
    )


def _html_row(tag: str, values: Sequence[object]) -> str:
    cells = "".join(f"<{tag}>{escape(_cell_text(value))}</{tag}>" for value in values)
    return f"<tr>{cells}</tr>"


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
