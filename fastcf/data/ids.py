"""The vocabulary that turns a caller's ids into matrix positions and back."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, as_ids, to_arrow, to_numpy
from fastcf.data.label_search import LabelSearch
from fastcf.errors import InputError, UnknownIdError
from fastcf.types import Id, IdsLike

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FEW = 64  # up to this many keys, Python's look-ups beat a call into Arrow
_CANDIDATES_SHOWN = 10


class Ids:
    """Sorted, distinct ids, all int64 or all text, each with an optional label.

    The constructor trusts its arguments, and each is also an attribute. `Ids.of` takes any ids.

    Parameters
    ----------
    values : pyarrow.Array or ndarray of int
        The ids.
    labels : pyarrow.Array, optional
        A name, or null, for each id.
    noun : str, default "id"
        What messages call one of them, such as "user" or "item".
    """

    def __init__(self, values: pa.Array | np.ndarray, labels: pa.Array | None = None, noun: str = "id"):
        self.values = to_arrow(values.astype(np.int64)) if isinstance(values, np.ndarray) else values
        self.labels = labels
        self.noun = noun
        self.is_text = self.values.type == TEXT

    @classmethod
    def of(cls, keys: IdsLike, noun: str = "id") -> Ids:
        """The vocabulary of a column of ids, which may repeat.

        Parameters
        ----------
        keys : list or column
            The ids, in any order.
        noun : str, default "id"
            What messages call one of them.
        """
        codes, distinct = arrays.encoded(arrays.from_python(keys))
        used = np.zeros(len(distinct), bool)  # a categorical column may list values that it does not hold
        used[to_numpy(codes.drop_null())] = True
        values = as_ids(distinct.filter(to_arrow(used)), noun).drop_null().unique()
        return cls(values.sort(), noun=noun)

    @classmethod
    def union(cls, *vocabularies: Ids) -> Ids:
        """Every id of several vocabularies. An id keeps the first label that any of them gives it.

        Parameters
        ----------
        *vocabularies : Ids
            If any is of text, so is the result.
        """
        noun = vocabularies[0].noun
        if any(ids.is_text for ids in vocabularies):
            merged = cls.of(pa.concat_arrays([ids.values.cast(TEXT) for ids in vocabularies]), noun)
        else:  # a stable sort merges sorted runs in one pass
            numbers = np.sort(np.concatenate([to_numpy(ids.values) for ids in vocabularies]), kind="stable")
            merged = cls(np.delete(numbers, np.flatnonzero(numbers[1:] == numbers[:-1])), noun=noun)
        labels = [
            ids.labels.take(to_arrow(found := ids.find(merged), found >= 0))
            for ids in vocabularies
            if ids.labels is not None
        ]
        return merged.with_labels(pc.coalesce(*labels)) if labels else merged

    def renamed(self, values: pa.Array) -> Ids:
        """The vocabulary in which each id has become another, and has kept its label.

        Parameters
        ----------
        values : pyarrow.Array
            The new id of each. Two may get the same one.
        """
        ids = Ids.of(values, self.noun)
        if self.labels is None:
            return ids
        return ids.with_labels(self.labels.take(to_arrow(np.unique(ids.find(values), return_index=True)[1])))

    def with_labels(self, labels: pa.Array | Iterable[str | None]) -> Ids:
        """The same ids with one label, or None, for each.

        Parameters
        ----------
        labels : pyarrow.Array or iterable of str or None
            In the order of the ids.
        """
        labels = labels.cast(TEXT) if isinstance(labels, pa.Array) else arrays.texts(labels)
        if len(labels) != len(self):
            raise InputError(f"there are {len(labels):,} labels for {len(self):,} {self.noun}s")
        return Ids(self.values, labels, self.noun)

    def select(self, keep: np.ndarray) -> Ids:
        """The ids where the boolean array `keep` is true.

        Parameters
        ----------
        keep : ndarray of bool
            One for each id.
        """
        mask = to_arrow(keep)
        return Ids(self.values.filter(mask), None if self.labels is None else self.labels.filter(mask), self.noun)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Id]:
        return iter(self.values.to_pylist())

    def __getitem__(self, positions: ArrayLike | slice) -> Any:
        """The id at one position, or an array of those at many, as NumPy indexes."""
        if isinstance(positions, int | np.integer):
            return self.plain[int(positions)]
        return self.take(np.arange(len(self))[positions if isinstance(positions, slice) else np.asarray(positions)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __contains__(self, key: object) -> bool:
        return self._position(key) >= 0

    def __eq__(self, other: object) -> bool:
        """Whether the ids are the same, whatever their labels."""
        return self is other or (isinstance(other, Ids) and self.values.equals(other.values))

    def __reduce__(self) -> tuple:
        return Ids, (self.values, self.labels, self.noun)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self.values[:3].to_pylist()))
        return f"<Ids: {len(self):,} {self.noun}s [{first}{', ...' if len(self) > 3 else ''}]>"

    @cached_property
    def plain(self) -> Sequence[Any]:
        """The ids as Python's own ints or strings, for the few look-ups that a call into Arrow would slow."""
        if self.is_text:
            return self.values.to_pylist()
        return to_numpy(self.values).data  # a view: no table, and no NumPy scalars

    @cached_property
    def _text_positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.plain)}

    @cached_property
    def _search(self) -> LabelSearch:
        return LabelSearch(arrays.texts([]) if self.labels is None else self.labels.cast(TEXT))

    def _position(self, key: object) -> int:
        if self.is_text:
            return -1 if key is None else self._text_positions.get(key if type(key) is str else arrays.spelled(key), -1)
        if type(key) is not int:
            if not _PLAIN_INTEGER.fullmatch(key := arrays.spelled(key)):
                return -1
            key = int(key)
        known = self.plain
        at = bisect_left(known, key)
        return at if at < len(known) and known[at] == key else -1

    def find(self, keys: IdsLike) -> np.ndarray:
        """The int64 positions of exact ids, -1 where unknown. 23 and "23" are the same id.

        Parameters
        ----------
        keys : one key or many
            Ids.
        """
        if isinstance(keys, Ids) and len(self) and not (self.is_text or keys.is_text):  # sorted, so no hashing
            known, wanted = to_numpy(self.values), to_numpy(keys.values)
            places = np.searchsorted(known[:-1], wanted)
            return np.where(known[places] == wanted, places, -1)
        keys = listed(keys)
        if isinstance(keys, list):
            return np.array([self._position(key) for key in keys], np.int64)
        codes, distinct = arrays.encoded(keys)
        distinct, known = as_ids(distinct, self.noun), self.values
        if distinct.type != known.type:
            distinct, known = distinct.cast(TEXT), known.cast(TEXT)
        return to_numpy(pc.index_in(distinct, value_set=known).take(codes), -1).astype(np.int64)

    def match(self, keys: IdsLike) -> np.ndarray:
        """As `find`, but a key may also be a label.

        Parameters
        ----------
        keys : one key or many
            Ids or whole labels. A label that several ids share is an error.
        """
        keys = listed(keys)
        found = self.find(keys)
        if self.labels is not None and len(missing := np.flatnonzero(found < 0)):
            texts = [keys[at] for at in missing] if isinstance(keys, list) else keys.take(to_arrow(missing)).to_pylist()
            named = {text for text in set(texts) if isinstance(text, str) and not text.isdigit()}
            positions = {text: self._by_label(text) for text in named if self._search.whole(text)}
            found[missing] = [positions.get(text, -1) for text in texts]
        return found

    def locate(self, keys: IdsLike) -> np.ndarray:
        """The int64 positions of one key or many, each an id or a label. An unknown one is an error.

        Parameters
        ----------
        keys : one key or many
            Ids or whole labels. An id comes before a label that is spelled alike.
        """
        if type(keys) in (int, str) and (at := self._position(keys)) >= 0:
            return np.array((at,), np.int64)
        keys = listed(keys)
        found = self.find(keys)
        for index in (found < 0).nonzero()[0].tolist():
            found[index] = self._by_label(keys[index] if isinstance(keys, list) else keys[index].as_py())
        return found

    def can_locate(self, key: object) -> bool:
        """Whether `locate` would find `key`. Unlike its error, a miss spends no time on suggestions.

        Parameters
        ----------
        key : id or label
            What to look for.
        """
        return key in self or (isinstance(key, str) and len(self._search.whole(key)) == 1)

    def namesakes(self, key: str) -> list[int]:
        """If `key` is an id, the positions of other ids that have it as their label.

        Parameters
        ----------
        key : str
            An id, as text.
        """
        if self.labels is None or (own := self._position(key)) < 0:
            return []
        # Searching a few labels that hold it spares indexing them all.
        holders = np.flatnonzero(to_numpy(pc.match_substring(self.labels, key, ignore_case=True)))
        hits = holders[LabelSearch(self.labels.take(to_arrow(holders)).cast(TEXT)).whole(key)]
        return hits[hits != own].tolist()

    def _offered(self, positions: list[int]) -> str:
        shown = "; ".join(f"{self.values[at]} = {self.name(at)}" for at in positions[:_CANDIDATES_SHOWN])
        more = len(positions) - _CANDIDATES_SHOWN
        return f"{shown}; and {more:,} more" if more > 0 else shown

    def _by_label(self, key: object) -> int:
        hits = self._search.whole(key) if isinstance(key, str) else []
        if len(hits) == 1:
            return hits[0]
        if hits:
            raise UnknownIdError(f"{key!r} matches {len(hits):,} {self.noun}s; give one's id: {self._offered(hits)}")
        hint = f"its ids start {', '.join(map(str, self.values[:3].to_pylist()))}"
        if isinstance(key, str) and (near := self._search.suggestions(key)):
            hint = f"did you mean {self._offered(near)}?"
        elif isinstance(key, str) and self.labels is None and not (self.is_text or key.isdigit()):
            hint += "; names need `labels`"
        raise UnknownIdError(
            f"unknown {self.noun} {key if isinstance(key, str) else arrays.spelled(key)!r}: "
            f"no such id{'' if self.labels is None else ' or label'} in the data ({hint})"
        )

    def name(self, position: int) -> str:
        """What to call one id in a sentence: its label, or else the id itself.

        Parameters
        ----------
        position : int
            A place among the sorted ids.
        """
        label = None if self.labels is None else self.labels[position].as_py()
        return label or str(self.values[position])

    def take(self, positions: ArrayLike) -> np.ndarray:
        """The ids at `positions`: int64, or Python strings.

        Parameters
        ----------
        positions : array of int
            Places among the sorted ids, in any shape.
        """
        return _taken(self.values, positions) if self.is_text else to_numpy(self.values)[np.asarray(positions, int)]

    def take_labels(self, positions: ArrayLike) -> np.ndarray:
        """The labels at `positions`: Python strings, and None for an id that has none.

        Parameters
        ----------
        positions : array of int
            Places among the sorted ids, in any shape.
        """
        return _taken(pa.nulls(len(self), TEXT) if self.labels is None else self.labels, positions)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays for an .npz file; none needs pickle."""
        stored = {"noun": np.array(self.noun)}
        if not self.is_text:
            stored["integers"] = to_numpy(self.values)
        for name, column in (("text", self.values), ("labels", self.labels)):
            if column is not None and column.type == TEXT:
                filled = column.fill_null(arrays.text(""))
                stored[f"{name}_offsets"], stored[f"{name}_bytes"] = arrays.text_buffers(filled)
        return stored

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> Ids:
        """The inverse of `to_arrays`. The arrays may come from anywhere, so all is checked.

        Parameters
        ----------
        stored : mapping of str to ndarray
            What `to_arrays` gave.
        """
        try:
            if "integers" in stored:
                values = to_arrow(_flat(stored["integers"], np.int64))
            else:
                values = _stored_text(stored, "text")
            if not to_numpy(pc.less(values[:-1], values[1:])).all():
                raise ValueError("they are not sorted and distinct")
            ids = cls(values, noun=str(stored["noun"]))
            if "labels_offsets" in stored:
                return ids.with_labels(arrays.trimmed(_stored_text(stored, "labels")))
            return ids
        except (KeyError, ValueError, pa.ArrowException) as error:
            raise InputError(f"the stored ids are damaged: {error}") from None


def label_columns(ids: Ids, name: str, positions: pa.Array) -> dict[str, pa.Array]:
    """The column of labels that goes with the id column `name` in an output, if there are labels."""
    return {} if ids.labels is None else {f"{name}_label": ids.labels.take(positions)}


def listed(keys: Any) -> list | arrays.Column:
    """Keys as a Python list if they came as one or are few, else as an Arrow column."""
    if isinstance(keys, Ids):
        return keys.values
    if getattr(keys, "ndim", 1) > 1:
        raise InputError(f"expected one id or a flat list of ids, not an array of shape {keys.shape}")
    if isinstance(keys, np.ndarray) and keys.size <= _FEW:
        return keys.reshape(-1).tolist()
    if isinstance(keys, arrays.Column) or (hasattr(keys, "dtype") and np.shape(keys) != ()):
        return arrays.from_python(keys)
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]


def _taken(column: pa.Array, positions: ArrayLike) -> np.ndarray:
    positions = np.asarray(positions, np.int64)
    return np.array(column.take(to_arrow(positions.ravel())).to_pylist(), object).reshape(positions.shape)


def _flat(array: np.ndarray, dtype: type) -> np.ndarray:
    if array.ndim != 1 or array.dtype != dtype:
        raise ValueError(f"expected a flat {np.dtype(dtype)} array, not {array.ndim}-D {array.dtype}")
    return array.copy()


def _stored_text(stored: Mapping[str, np.ndarray], name: str) -> pa.Array:
    offsets, data = _flat(stored[f"{name}_offsets"], np.int64), _flat(stored[f"{name}_bytes"], np.uint8)
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(data):
        raise ValueError("the offsets do not span the text")
    column = arrays.from_text_buffers(offsets, data)
    column.validate(full=True)
    return column
