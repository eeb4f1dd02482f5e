"""Finding a label from the way a person types it."""

import re
import unicodedata
from collections import defaultdict
from difflib import get_close_matches
from functools import cached_property

_YEAR = re.compile(r"\(\d{4}\)")
_LAST_NOTE = re.compile(r"(?<=\S) ?(\([^()]*\))$")
# Catalogues file "The Matrix" as "Matrix, The", ahead of any year or other title in brackets.
_MOVED_ARTICLE = re.compile(r"^(.+?), (the|an?|l[aeo]s?|l'|el|il|der|die|das|une?)(?= \(|$)")


def _folded(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return _MOVED_ARTICLE.sub(r"\2 \1", label).replace("l' ", "l'")


def _name_and_notes(folded: str) -> tuple[str, frozenset[str]]:
    """A label's name, and the notes in brackets that end it, such as its year."""
    notes = set()
    while note := _LAST_NOTE.search(folded):
        notes.add(note[1])
        folded = folded[: note.start()]
    return folded, frozenset(notes)


class LabelSearch:
    """Looks whole labels up by ever looser rules, and suggests others."""

    def __init__(self, labels: list[str | None]):
        self._labels = {position: label for position, label in enumerate(labels) if label}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, label in self._labels.items():
            positions[_name_and_notes(_folded(label))[0]].append(position)
        return positions

    def whole(self, query: str) -> list[int]:
        """The positions of whole labels that match, by the strictest rule that finds any.

        A query may leave out a label's notes, but not contradict them: "Hamlet (2000)" is not "Hamlet (1948)".
        """
        folded = _folded(query)
        name, asked = _name_and_notes(folded)
        labels = {at: self._labels[at] for at in self._by_name.get(name, ())}
        notes = {at: _name_and_notes(_folded(label))[1] for at, label in labels.items()}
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
        as_words = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
        names = sorted(
            (other for other in self._by_name if name in other), key=lambda other: not as_words.search(other)
        )
        found = [at for other in names for at in self._by_name[other]]
        found = found or [at for at, label in self._labels.items() if query.casefold() in label.casefold()]
        return found or [at for other in get_close_matches(name, self._by_name, 1, 0.8) for at in self._by_name[other]]
