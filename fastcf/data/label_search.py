"""Finds a label, such as a film's title, from the way a person types it, and suggests labels when none matches.

A label is a name followed by any notes in brackets. "Matrix, The (1999)" has the name "the matrix" and the note
"(1999)". Working out a name in Python is slow, so each search first narrows the labels down with Arrow.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from rapidfuzz import fuzz, process

from fastcf.data import arrays

_FILTER_WORDS = 4  # each word of a query that is used as a filter costs one pass over all labels
_SPELLING_SHORTLIST = 1000  # how many labels with a similar key have their names compared with a misspelled query
_MIN_SPELLING_SCORE = 80  # on RapidFuzz's scale, where 100 means equal

# Arrow can lower the case of text, but cannot fold it ("ß" to "ss"). Lowering is enough for ASCII, most Western
# European letters, Cyrillic and Chinese. Python normalizes the labels that have any other character.
_NEEDS_FOLDING = "[^ -~À-Þà-ÿ\u0400-\u045f\u4e00-\u9fff]"
_YEAR = re.compile(r"\(\d{4}\)")
_LAST_NOTE = re.compile(r"(?<=\S) ?(\([^()]*\))$")
_ARTICLES = "the|an?|l[aeo]s?|el|il|der|die|das|une?"
_LEADING_ARTICLE = re.compile(rf"l'|(?:{_ARTICLES})(?= |$)")
# Catalogues list "The Matrix" as "Matrix, The", ahead of any year or other title in brackets.
_TRAILING_ARTICLE = re.compile(rf"^(.+?), (l'|{_ARTICLES})(?= \(|$)")


class LabelSearch:
    """An index over a column of labels. It is built at the first search."""

    def __init__(self, labels: pa.Array):
        self._labels = labels

    def find(self, query: str) -> list[int]:
        """Return the positions of the labels that match the whole query. Exact matches are preferred to looser ones.

        A query may leave out what a label has in brackets at its end, but may not contradict it: "Hamlet" finds "Hamlet
        (1948)", and "Hamlet (2000)" does not.
        """
        wanted = _parse(query)
        labels = self._with_same_key(wanted.name)
        notes = {at: parsed.notes for at, label in labels.items() if (parsed := _parse(label)).name == wanted.name}
        adds_only_a_year = all(map(_YEAR.fullmatch, wanted.notes))
        return (
            [at for at in notes if labels[at] == query]
            or [at for at in notes if notes[at] == wanted.notes]
            or [at for at in notes if notes[at] > wanted.notes]
            or [at for at in notes if not notes[at] and adds_only_a_year]
        )

    def suggestions(self, query: str) -> list[int]:
        """Return the positions of the labels that contain `query`, or else of those with the closest spelling."""
        name = _parse(query).name
        if not name or name.isdigit():  # a mistyped id has nothing to do with a year or a sequel's number
            return []
        typed = query.casefold()
        return (
            self._names_containing(name)
            or [at for at, label in self._with_words_of(typed).items() if typed in label.casefold()]
            or self._closest_spelling(name)
        )

    @cached_property
    def _normalized(self) -> pa.Array:
        """Return the labels in lower case and in Unicode's NFKC form, with "" for a missing label."""
        labels = self._labels.fill_null(arrays.text(""))
        needs_python = pc.match_substring_regex(labels, _NEEDS_FOLDING)
        folded = arrays.texts(map(_normalize, labels.filter(needs_python).to_pylist()))
        return pc.replace_with_mask(pc.utf8_lower(labels), needs_python, folded)

    @cached_property
    def _unaccented(self) -> pa.Array:
        return _without_accents(self._normalized)

    @cached_property
    def _keys(self) -> pa.Array:
        """Return each label's search key: the normalized text before the first bracket, without spaces."""
        before_bracket = pc.list_flatten(pc.list_slice(pc.split_pattern(self._normalized, "(", max_splits=1), 0, 1))
        return pc.replace_substring(before_bracket, " ", "")

    @cached_property
    def _key_order(self) -> np.ndarray:
        return arrays.to_numpy(pc.sort_indices(self._keys))

    def _with_same_key(self, name: str) -> dict[int, str]:
        """Look `name` up among the sorted search keys, and return {position: label} for the possible matches.

        A name is a normalized label without any brackets at its end. The result may include labels with other names.
        """

        def key_at(position: int) -> str:
            return self._keys[position].as_py()

        order = self._key_order
        runs = [
            order[bisect_left(order, key, key=key_at) : bisect_right(order, key, key=key_at)]
            for key in _possible_keys(name)
        ]
        return self._labels_at(np.concatenate(runs))

    def _with_words_of(self, text: str) -> dict[int, str]:
        """Return {position: label} for the labels that contain the first few words of `text`, ignoring accents."""
        plain = _without_accents(arrays.texts([_normalize(text)]))[0].as_py()
        has_words = np.ones(len(self._labels), bool)
        for word in re.findall(r"\w+", plain)[:_FILTER_WORDS]:
            has_words &= arrays.to_numpy(pc.match_substring(self._unaccented, word))
        return self._labels_at(np.flatnonzero(has_words))

    def _names_containing(self, part: str) -> list[int]:
        """Return the positions of the labels whose name contains `part`. Matches of whole words come first."""
        by_name = _group_by_name(self._with_words_of(part))
        plain_part, *plain_names = _without_accents(arrays.texts([part, *by_name])).to_pylist()
        containing = {name: plain for name, plain in zip(by_name, plain_names, strict=True) if plain_part in plain}
        as_words = re.compile(rf"(?<!\w){re.escape(plain_part)}(?!\w)")
        names = sorted(containing, key=lambda name: not as_words.search(containing[name]))
        return [at for name in names for at in by_name[name]]

    def _closest_spelling(self, name: str) -> list[int]:
        """Return the positions of the labels whose name is spelled most like `name`, if any is close enough."""
        keys = self._keys.to_pylist()
        shortlist = [
            position
            for key in _possible_keys(name)
            for _, _, position in process.extract(key, keys, scorer=fuzz.ratio, limit=_SPELLING_SHORTLIST)
        ]
        by_name = _group_by_name(self._labels_at(np.array(shortlist, np.int64)))
        best = process.extractOne(name, list(by_name), scorer=fuzz.ratio, score_cutoff=_MIN_SPELLING_SCORE)
        return by_name[best[0]] if best else []

    def _labels_at(self, positions: np.ndarray) -> dict[int, str]:
        """Return {position: label} in order of position. Missing and empty labels are left out."""
        positions = np.sort(positions)
        labels = self._labels.take(arrays.to_arrow(positions)).to_pylist()
        return {at: label for at, label in zip(positions.tolist(), labels, strict=True) if label}


class _ParsedLabel(NamedTuple):
    name: str
    notes: frozenset[str]


def _parse(label: str) -> _ParsedLabel:
    """Split a label into its normalized name and the notes in brackets at its end.

    For example, "Matrix, The (1999)" has the name "the matrix" and the note "(1999)".
    """
    name = _TRAILING_ARTICLE.sub(r"\2 \1", _normalize(label)).replace("l' ", "l'")
    notes = set()
    while note := _LAST_NOTE.search(name):
        notes.add(note[1])
        name = name[: note.start()]
    return _ParsedLabel(name, frozenset(notes))


def _possible_keys(name: str) -> set[str]:
    """Return the search keys that a label with this name can have, such as "thematrix" and "matrix,the"."""
    head = name.partition("(")[0]
    forms = [head]
    if article := _LEADING_ARTICLE.match(head):
        rest = head[article.end() :]
        forms += [f"{rest},{article[0]}", rest]  # in the last form, a bracket comes before the trailing article
    return {form.replace(" ", "") for form in forms}


def _normalize(label: str) -> str:
    """Remove differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _without_accents(texts: pa.Array) -> pa.Array:
    has_other_letters = pc.invert(pc.string_is_ascii(texts))
    decomposed = pc.utf8_normalize(texts.filter(has_other_letters), "NFD")
    return pc.replace_with_mask(texts, has_other_letters, pc.replace_substring_regex(decomposed, r"\p{Mn}", ""))


def _group_by_name(labels: dict[int, str]) -> dict[str, list[int]]:
    """Group the positions in {position: label} by name: the normalized label, without any brackets at its end."""
    positions = defaultdict(list)
    for position, label in labels.items():
        positions[_parse(label).name].append(position)
    return positions
