"""Finding a label from the way a person types it."""

import re
import unicodedata
from collections import defaultdict
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.kernels.jit import frozen
from fastcf.kernels.text.words import hash_words

_BATCH = 1 << 14  # labels that are Python strings at one time
_TELLING_WORDS = 4
_TELLING_PAIRS = 16
_MOST_COMPARED = 10_000  # labels whose spelling is compared with a query's, which is slow
_YEAR = re.compile(r"\(\d{4}\)")
_LAST_NOTE = re.compile(r"(?<=\S) ?(\([^()]*\))$")
# Catalogues file "The Matrix" as "Matrix, The", ahead of any year or other title in brackets.
_MOVED_ARTICLE = re.compile(r"^(.+?), (the|an?|l[aeo]s?|l'|el|il|der|die|das|une?)(?= \(|$)")


def _normal(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _folded(label: str) -> str:
    return _MOVED_ARTICLE.sub(r"\2 \1", _normal(label)).replace("l' ", "l'")


def _unaccented(label: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", label) if not unicodedata.combining(letter))


def _hashes(labels: pa.Array) -> np.ndarray:
    """Labels of one name have one hash, if each is ASCII or `_normal`: the rest of folding only moves words."""
    offsets, text = arrays.text_buffers(labels)
    hashes = np.empty(len(labels), np.uint32)
    hash_words(offsets, frozen(text, np.uint8), hashes)
    return hashes


def _name_and_notes(folded: str) -> tuple[str, frozenset[str]]:
    """A label's name, and the notes in brackets that end it, such as its year."""
    notes = set()
    while note := _LAST_NOTE.search(folded):
        notes.add(note[1])
        folded = folded[: note.start()]
    return folded, frozenset(notes)


def _grouped_by_name(labels: dict[int, str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, label in labels.items():
        positions[_name_and_notes(_folded(label))[0]].append(position)
    return positions


class LabelSearch:
    """Looks whole labels up by ever looser rules, and suggests others."""

    def __init__(self, labels: pa.Array):
        self._column = labels

    @cached_property
    def _not_ascii(self) -> np.ndarray:
        return np.flatnonzero(~arrays.to_numpy(pc.string_is_ascii(self._column), null=True))

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted hashes of the labels, and the position of each."""
        hashes = _hashes(self._column)
        for start in range(0, len(self._not_ascii), _BATCH):
            batch = self._not_ascii[start : start + _BATCH]
            hashes[batch] = _hashes(arrays.texts(map(_normal, self._column.take(arrays.to_arrow(batch)).to_pylist())))
        pairs = hashes.astype(np.uint64) << 32 | np.arange(len(hashes), dtype=np.uint64)
        pairs.sort()  # many times faster than a stable argsort
        return (pairs >> 32).astype(np.uint32), pairs.astype(np.uint32)

    def _alike(self, query: str) -> dict[int, str]:
        """By position, the labels that have the words of `query` outside of brackets, and perhaps a few others."""
        hashes, positions = self._index
        own = _hashes(arrays.texts([_normal(query)]))[0]
        return self._at(positions[hashes.searchsorted(own) : hashes.searchsorted(own, "right")])

    def _at(self, positions: np.ndarray) -> dict[int, str]:
        labels = self._column.take(arrays.to_arrow(positions)).to_pylist()
        return {at: label for at, label in zip(positions.tolist(), labels, strict=True) if label}

    def _nearest(self, name: str) -> dict[int, str]:
        """By position, the labels that share most pairs of letters with `name`, for their length."""
        if len(self._column) <= _MOST_COMPARED:
            return self._at(np.arange(len(self._column)))
        lowered, shared = pc.utf8_lower(self._column), np.zeros(len(self._column))
        for start in range(0, len(name) - 1, len(name) // _TELLING_PAIRS + 1):
            shared += arrays.to_numpy(pc.match_substring(lowered, name[start : start + 2]))
        likeness = shared / (len(name) + arrays.to_numpy(pc.utf8_length(lowered)))
        return self._at(np.sort(np.argpartition(-likeness, _MOST_COMPARED)[:_MOST_COMPARED]))

    def _may_hold(self, name: str) -> dict[int, str]:
        """By position, the labels that hold the ASCII words of `name`, or might once they are folded."""
        lowered, has_words = pc.ascii_lower(self._column), np.ones(len(self._column), bool)
        for word in re.findall("[a-z0-9]+", name)[:_TELLING_WORDS]:
            has_words &= arrays.to_numpy(pc.match_substring(lowered, word))
        has_words[self._not_ascii] = True
        return self._at(np.flatnonzero(has_words))

    def whole(self, query: str) -> list[int]:
        """The positions of whole labels that match, by the strictest rule that finds any.

        A query may leave out a label's notes, but not contradict them: "Hamlet (2000)" is not "Hamlet (1948)".
        """
        name, asked = _name_and_notes(_folded(query))
        labels, notes = {}, {}
        for at, label in self._alike(query).items():
            its_name, its_notes = _name_and_notes(_folded(label))
            if its_name == name:
                labels[at], notes[at] = label, its_notes
        return (
            [at for at in labels if labels[at] == query]
            or [at for at in labels if notes[at] == asked]
            or [at for at in labels if notes[at] > asked]
            or [at for at in labels if not notes[at] and all(map(_YEAR.fullmatch, asked))]
        )

    def suggestions(self, query: str) -> list[int]:
        """The positions of labels that hold `query`, those with it as whole words first; or else of a near spelling."""
        name = _name_and_notes(_folded(query))[0]
        if not name or name.isdigit():  # a mistyped id has nothing to do with a year or a sequel's number
            return []
        plain = _unaccented(name)
        as_words = re.compile(rf"(?<!\w){re.escape(plain)}(?!\w)")
        by_name = _grouped_by_name(self._may_hold(plain))
        holders = {other: text for other in by_name if plain in (text := _unaccented(other))}
        names = sorted(holders, key=lambda other: not as_words.search(holders[other]))
        found = [at for other in names for at in by_name[other]]
        typed = query.casefold()
        found = found or [at for at, label in self._may_hold(typed).items() if typed in label.casefold()]
        return found or self._spelt_like(name)

    def _spelt_like(self, name: str) -> list[int]:
        by_name = _grouped_by_name(self._nearest(name))
        return [at for other in get_close_matches(name, by_name, 1, 0.8) for at in by_name[other]]
