"""`ItemTable`: what is known about each item, such as its title, its categories or an embedding."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data.arrays import TEXT, encoded, text, to_arrow, to_numpy
from fastcf.data.ids import Ids
from fastcf.data.summary import counted
from fastcf.data.text import split_categories
from fastcf.errors import InputError
from fastcf.kernels.sparse.building import pattern
from fastcf.kernels.sparse.csr import CSR

# How a column is used. The first three are features, which a model may learn from. Any column can serve in a rule.
AS_TEXT, AS_CATEGORIES, AS_VECTORS, FOR_RULES = USES = "text", "categories", "vectors", "rules"
_DECIMAL = re.compile(r"-?\d+\.\d+")


class Categories(NamedTuple):
    """The values in one column of an item table, and which items have each."""

    values: dict[str, int]  # the number of each value, by its `category_key`
    members: CSR  # items x values

    def items_with(self, is_wanted: np.ndarray) -> np.ndarray:
        """Return a boolean for each item: whether it has any of the values that are marked in `is_wanted`."""
        has_value = np.zeros(self.members.shape[0], bool)
        has_value[self.members.entry_rows()[is_wanted[self.members.indices]]] = True
        return has_value


def category_key(value: object) -> str:
    """Return the form in which rules compare a value: "Horror" is "horror", True is "true", and 1995.0 is "1995"."""
    key = unicodedata.normalize("NFC", str(value)).strip().casefold()
    return key.rstrip("0").removesuffix(".") if _DECIMAL.fullmatch(key) else key


@dataclass(frozen=True, eq=False, repr=False)
class ItemTable:
    """A table with one row for each item. Make one with `fastcf.read_items`.

    Parameters
    ----------
    ids : Ids
        The items, with their labels.
    cells : mapping of str to pyarrow.Array
        The columns other than vectors, as text. A blank is null, and `|` separates the values of one cell.
    vectors : mapping of str to ndarray
        The columns of vectors, each a float32 array with a row for each item. An item with no vector has NaN.
    uses : mapping of str to str
        How each column is used: as "text", "categories" or "vectors" to learn from, or only in "rules".
    source : str, default ""
        What was read.
    notes : tuple of str, default ()
        What reading found, in sentences.
    """

    ids: Ids
    cells: Mapping[str, pa.Array]
    vectors: Mapping[str, np.ndarray]
    uses: Mapping[str, str]
    source: str = field(default="", kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<ItemTable: {counted(len(self), 'item')}; {self._described_uses()}>"

    @cached_property
    def summary(self) -> str:
        """How many rows the table has, how each column is used, and what reading found."""
        head = f"{self.source or 'The item table'}: {counted(len(self), 'item')} ({self._described_uses()})."
        return " ".join([head, *self.notes])

    def _described_uses(self) -> str:
        names = {use: ", ".join(self.names(use)) for use in USES}
        names["only for rules"] = names.pop(FOR_RULES)
        return "; ".join(f"{use} = {listed}" for use, listed in names.items() if listed) or "no columns"

    @property
    def has_features(self) -> bool:
        """Whether there is any column that a model can learn from."""
        return any(use != FOR_RULES for use in self.uses.values())

    def names(self, use: str) -> list[str]:
        """Return the names of the columns that have this `use`, such as "text"."""
        return [name for name, own in self.uses.items() if own == use]

    def categories(self, name: str) -> Categories:
        """Return the values in the column `name`, and which items have each. The result is cached."""
        if name not in self._categories:
            rows, cells = split_categories(self.cells[name])
            codes, distinct = encoded(cells)
            values: dict[str, int] = {}
            numbers = np.array(
                [values.setdefault(category_key(each), len(values)) for each in distinct.to_pylist()], int
            )
            self._categories[name] = Categories(
                values, pattern(rows, numbers[to_numpy(codes)], (len(self), len(values)))
            )
        return self._categories[name]

    @cached_property
    def _categories(self) -> dict[str, Categories]:
        return {}

    def over(self, ids: Ids) -> ItemTable:
        """Return the table with a row for each of `ids`, in their order. The row of an id that it lacks is blank."""
        return replace(self, ids=ids) if ids == self.ids else self.with_rows(self.ids.find(ids), ids)

    def with_rows(self, rows: np.ndarray, ids: Ids) -> ItemTable:
        """Return a table whose `ids` have these `rows` of this one. A row of -1 is blank."""
        cells = {name: column.take(to_arrow(rows, rows >= 0)) for name, column in self.cells.items()}
        vectors = {name: np.full((len(ids), each.shape[1]), np.nan, np.float32) for name, each in self.vectors.items()}
        for name, moved in vectors.items():
            moved[rows >= 0] = self.vectors[name][rows[rows >= 0]]
        return replace(self, ids=ids, cells=cells, vectors=vectors)

    def updated_by(self, newer: ItemTable) -> ItemTable:
        """Return the table with the rows of `newer` added.

        Where both have an item, the columns of `newer` replace its cells and the other columns stay. Each column keeps
        its use, and a column that only `newer` has serves only in rules.
        """
        ids = Ids.union(newer.ids, self.ids)
        old, new, is_new = self.over(ids), newer.over(ids), newer.ids.find(ids) >= 0
        cells, vectors = dict(old.cells), dict(old.vectors)
        for name, column in new.cells.items():
            if name not in vectors:
                cells[name] = pc.if_else(to_arrow(is_new), column, cells.get(name, pa.nulls(len(ids), TEXT)))
            elif column.null_count < len(column):
                raise InputError(f"the model's item table has vectors in {name!r}, and the new rows have none there")
        for name, array in new.vectors.items():
            if name not in vectors or array.shape != vectors[name].shape:
                has = f"vectors of length {vectors[name].shape[1]:,}" if name in vectors else "none"
                raise InputError(f"{name!r} holds vectors of length {array.shape[1]:,}, and the model has {has} there")
            vectors[name] = np.where(is_new[:, None], array, vectors[name])
        uses = {**self.uses, **{name: FOR_RULES for name in cells if name not in self.uses}}
        return ItemTable(ids, cells, vectors, uses)

    def changes_from(self, older: ItemTable | None) -> np.ndarray:
        """Return a boolean for each row: whether it has other features than in the table `older`."""
        if older is None:
            return np.ones(len(self), bool)
        older, is_changed = older.over(self.ids), np.zeros(len(self), bool)
        for name in (*self.names(AS_TEXT), *self.names(AS_CATEGORIES)):
            now, before = (table.cells[name].fill_null(text("")) for table in (self, older))
            is_changed |= to_numpy(pc.not_equal(now, before))
        for name in self.names(AS_VECTORS):
            is_changed |= (np.nan_to_num(self.vectors[name]) != np.nan_to_num(older.vectors[name])).any(axis=1)
        return is_changed
