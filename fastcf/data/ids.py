"""`Ids`, the vocabulary that maps the ids of users or items to matrix positions and back."""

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
# Arrow hashes every known id at each search. Up to this many keys are looked up one by one instead.
_FEW_KEYS = 64
_CANDIDATES_SHOWN = 10  # in an error about an unknown or ambiguous label


class Ids:
    """The sorted, distinct ids of users or of items. They are all int64 or all text, and each may have a label.

    An id's position in this order is its row or column in the ratings matrix. The constructor does not check its
    arguments, and each is also an attribute. Use `Ids.of` for ids that may be unsorted or repeated.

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
        """Build the vocabulary from a column of ids, which may repeat.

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
        """Return the ids that are in any of the vocabularies. An id keeps the first label that it is given.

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
        return merged.with_labels_from(*vocabularies)

    def with_labels_from(self, *vocabularies: Ids) -> Ids:
        """Return the same ids, each with the first label that one of the `vocabularies` has for it."""
        labels = []
        for ids in vocabularies:
            if ids.labels is not None:
                found = ids.find(self)
                labels.append(ids.labels.take(to_arrow(found, valid=found >= 0)))
        return self.with_labels(pc.coalesce(*labels)) if labels else self

    def renamed(self, values: pa.Array) -> Ids:
        """Return a vocabulary in which each id is replaced by a new id, and keeps its label.

        Parameters
        ----------
        values : pyarrow.Array
            The new id of each. Two may get the same one.
        """
        ids = Ids.of(values, self.noun)
        if self.labels is None:
            return ids
        _, first_old_id = np.unique(ids.find(values), return_index=True)
        return ids.with_labels(self.labels.take(to_arrow(first_old_id)))

    def with_labels(self, labels: pa.Array | Iterable[str | None]) -> Ids:
        """Return the same ids with new labels.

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
        """Return the ids where the boolean array `keep` is true.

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
        """Return the id at one position, or an array of the ids at many. Indexing works as in NumPy."""
        if isinstance(positions, int | np.integer):
            return self.plain[int(positions)]
        return self.take(np.arange(len(self))[positions if isinstance(positions, slice) else np.asarray(positions)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __contains__(self, key: object) -> bool:
        return self._position(key) >= 0

    def __eq__(self, other: object) -> bool:
        """Return whether the ids are the same. Labels are not compared."""
        return self is other or (isinstance(other, Ids) and self.values.equals(other.values))

    def __reduce__(self) -> tuple:
        return Ids, (self.values, self.labels, self.noun)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self.values[:3].to_pylist()))
        return f"<Ids: {len(self):,} {self.noun}s [{first}{', ...' if len(self) > 3 else ''}]>"

    @cached_property
    def plain(self) -> Sequence[Any]:
        """Return the ids as a sequence of Python ints or strings, which is fast to index one at a time."""
        if self.is_text:
            return self.values.to_pylist()
        return to_numpy(self.values).data  # a memoryview copies nothing, and yields Python ints

    @cached_property
    def _text_positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.plain)}

    @cached_property
    def _search(self) -> LabelSearch:
        return LabelSearch(arrays.texts([]) if self.labels is None else self.labels.cast(TEXT))

    def _position(self, key: object) -> int:
        """Return the position of one id, or -1 if it is unknown. Labels are not searched."""
        if self.is_text:
            return -1 if key is None else self._text_positions.get(arrays.spelled(key), -1)
        if type(key) is not int:  # a bool is an int too, but is no id
            if not _PLAIN_INTEGER.fullmatch(key := arrays.spelled(key)):
                return -1
            key = int(key)
        known = self.plain
        at = bisect_left(known, key)
        return at if at < len(known) and known[at] == key else -1

    def find(self, keys: IdsLike) -> np.ndarray:
        """Return the int64 position of each id, or -1 if it is unknown. 23 and "23" are the same id.

        Parameters
        ----------
        keys : one key or many
            Ids.
        """
        # Two sets of integer ids are both sorted, so a binary search is faster than hashing.
        if isinstance(keys, Ids) and len(self) and not (self.is_text or keys.is_text):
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
        """Return the int64 position of each id or label, or -1 if it is unknown.

        A key that has only digits is never tried as a label.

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
            positions = {text: self._position_of_label(text) for text in named if self._search.find(text)}
            found[missing] = [positions.get(text, -1) for text in texts]
        return found

    def locate(self, keys: IdsLike) -> np.ndarray:
        """Return the int64 position of each id or label. Raise an error, with suggestions, if one is unknown.

        Parameters
        ----------
        keys : one key or many
            Ids or whole labels. An id comes before a label that is spelled alike.
        """
        if type(keys) in (int, str):  # serving asks for one id at a time
            position = self._position(keys)
            return np.array([position if position >= 0 else self._position_of_label(keys)], np.int64)
        keys = listed(keys)
        found = self.find(keys)
        for index in np.flatnonzero(found < 0).tolist():
            found[index] = self._position_of_label(keys[index] if isinstance(keys, list) else keys[index].as_py())
        return found

    def can_locate(self, key: object) -> bool:
        """Return whether `locate` would find `key`. This is faster than catching the error, which makes suggestions.

        Parameters
        ----------
        key : id or label
            What to look for.
        """
        return key in self or (isinstance(key, str) and len(self._search.find(key)) == 1)

    def namesakes(self, key: str) -> list[int]:
        """Return the positions of other ids whose label matches the id `key`. Return [] if `key` is no id.

        For example, "300" may be the id of one film and the title of another.

        Parameters
        ----------
        key : str
            An id, as text.
        """
        if self.labels is None or (own := self._position(key)) < 0:
            return []
        # Only labels that contain the key can match, so the others need not be indexed.
        holders = np.flatnonzero(to_numpy(pc.match_substring(self.labels, key, ignore_case=True)))
        hits = holders[LabelSearch(self.labels.take(to_arrow(holders)).cast(TEXT)).find(key)]
        return hits[hits != own].tolist()

    def _describe_candidates(self, positions: list[int]) -> str:
        """Return text such as "3 = Hamlet (1948); 4 = Hamlet (1996)", for an error message."""
        shown = "; ".join(f"{self.values[at]} = {self.name(at)}" for at in positions[:_CANDIDATES_SHOWN])
        more = len(positions) - _CANDIDATES_SHOWN
        return f"{shown}; and {more:,} more" if more > 0 else shown

    def _position_of_label(self, key: object) -> int:
        """Return the position of the one id with this label. Raise an UnknownIdError if none or several have it."""
        hits = self._search.find(key) if isinstance(key, str) else []
        if len(hits) == 1:
            return hits[0]
        if hits:
            raise UnknownIdError(
                f"{key!r} matches {len(hits):,} {self.noun}s; give one's id: {self._describe_candidates(hits)}"
            )
        hint = f"its ids start {', '.join(map(str, self.values[:3].to_pylist()))}"
        if isinstance(key, str) and (near := self._search.suggestions(key)):
            hint = f"did you mean {self._describe_candidates(near)}?"
        elif isinstance(key, str) and self.labels is None and not (self.is_text or key.isdigit()):
            hint += "; names need `labels`"
        raise UnknownIdError(
            f"unknown {self.noun} {key if isinstance(key, str) else arrays.spelled(key)!r}: "
            f"no such id{'' if self.labels is None else ' or label'} in the data ({hint})"
        )

    def name(self, position: int) -> str:
        """Return the text to show for the id at `position`: its label if it has one, or else the id itself.

        Parameters
        ----------
        position : int
            A place among the sorted ids.
        """
        label = None if self.labels is None else self.labels[position].as_py()
        return label or str(self.values[position])

    def take(self, positions: ArrayLike) -> np.ndarray:
        """Return the ids at `positions`, as an array of int64 or of Python strings.

        Parameters
        ----------
        positions : array of int
            Places among the sorted ids, in any shape.
        """
        return (
            _take_as_objects(self.values, positions)
            if self.is_text
            else to_numpy(self.values)[np.asarray(positions, int)]
        )

    def take_labels(self, positions: ArrayLike) -> np.ndarray:
        """Return the labels at `positions`, as an array of Python strings. An id with no label gives None.

        Parameters
        ----------
        positions : array of int
            Places among the sorted ids, in any shape.
        """
        return _take_as_objects(pa.nulls(len(self), TEXT) if self.labels is None else self.labels, positions)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the ids and labels as plain NumPy arrays, which an .npz file can hold without pickle."""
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
        """Rebuild the ids that `to_arrays` stored. The arrays are checked, because a file may be damaged.

        Parameters
        ----------
        stored : mapping of str to ndarray
            What `to_arrays` gave.
        """
        try:
            if "integers" in stored:
                values = to_arrow(_checked_copy(stored["integers"], np.int64))
            else:
                values = stored_text(stored, "text")
            if not to_numpy(pc.less(values[:-1], values[1:])).all():
                raise ValueError("they are not sorted and distinct")
            ids = cls(values, noun=str(stored["noun"]))
            if "labels_offsets" in stored:
                return ids.with_labels(arrays.trimmed(stored_text(stored, "labels")))
            return ids
        except (KeyError, ValueError, pa.ArrowException) as error:
            raise InputError(f"the stored ids are damaged: {error}") from None


def label_columns(ids: Ids, name: str, positions: pa.Array) -> dict[str, pa.Array]:
    """Return the output column `{"<name>_label": the labels at positions}`, or {} if the ids have no labels."""
    return {} if ids.labels is None else {f"{name}_label": ids.labels.take(positions)}


def listed(keys: Any) -> list | arrays.Column:
    """Convert one id or label, or many, to a Python list. A column, a long array or `Ids` becomes an Arrow column."""
    if isinstance(keys, Ids):
        return keys.values
    if getattr(keys, "ndim", 1) > 1:
        raise InputError(f"expected one id or a flat list of ids, not an array of shape {keys.shape}")
    if isinstance(keys, np.ndarray) and keys.size <= _FEW_KEYS:
        return keys.reshape(-1).tolist()
    if isinstance(keys, pa.Array | pa.ChunkedArray) or (hasattr(keys, "dtype") and np.shape(keys) != ()):
        return arrays.from_python(keys)
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]


def _take_as_objects(column: pa.Array, positions: ArrayLike) -> np.ndarray:
    """Return `column[positions]` as a NumPy array of Python objects, in the shape of `positions`."""
    positions = np.asarray(positions, np.int64)
    return np.array(column.take(to_arrow(positions.ravel())).to_pylist(), object).reshape(positions.shape)


def _checked_copy(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a copy of a stored array. Raise a ValueError unless it is 1-D and has this dtype."""
    if array.ndim != 1 or array.dtype != dtype:
        raise ValueError(f"expected a flat {np.dtype(dtype)} array, not {array.ndim}-D {array.dtype}")
    return array.copy()


def stored_text(stored: Mapping[str, np.ndarray], name: str) -> pa.Array:
    """Rebuild and validate the text column that `Ids.to_arrays` stored under `name`."""
    offsets, data = _checked_copy(stored[f"{name}_offsets"], np.int64), _checked_copy(stored[f"{name}_bytes"], np.uint8)
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(data):
        raise ValueError("the offsets do not span the text")
    column = arrays.from_text_buffers(offsets, data)
    column.validate(full=True)
    return column
