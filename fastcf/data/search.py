"""Finding a label from the way a person types it."""

import re
import unicodedata
from collections import defaultdict
from difflib import get_close_matches
from functools import cached_property

_YEAR = re.compile(r" ?\(\d{4}\)$")
# Catalogues file "The Matrix" as "Matrix, The", ahead of any year or other title in brackets.
_MOVED_ARTICLE = re.compile(r"^(.+?), (the|an?|l[aeo]s?|l'|el|il|der|die|das|une?)(?= \(|$)")


def _folded(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return _MOVED_ARTICLE.sub(r"\2 \1", label).replace("l' ", "l'")


def _undated(label: str) -> str:
    return _YEAR.sub("", _folded(label))


class LabelSearch:
    """Looks labels up by ever looser rules."""

    def __init__(self, labels: list[str | None]):
        self._labels = {position: label for position, label in enumerate(labels) if label}

    @cached_property
    def _steps(self) -> list[tuple]:
        steps = []
        for form in (str, _folded, _undated):  # with the year first: it tells remakes apart
            positions = defaultdict(list)
            for position, label in self._labels.items():
                positions[form(label)].append(position)
            steps.append((form, positions))
        return steps

    def whole(self, query: str) -> list[int]:
        """The positions of whole labels that match, by the strictest rule that finds any."""
        return next((hits for form, positions in self._steps if (hits := positions.get(form(query)))), [])

    def nearest(self, query: str) -> list[int]:
        """The positions of a label that `query` may be a misspelling of."""
        positions = self._steps[-1][1]
        return [at for label in get_close_matches(_undated(query), positions, 1, 0.8) for at in positions[label]]

    def find(self, query: str) -> list[int]:
        """The positions of whole labels that match, or else of those that hold `query`."""
        if hits := self.whole(query):
            return hits
        part, typed = _folded(query), query.casefold()
        if not part or part.isdigit():  # a mistyped id must not match a year or a sequel's number
            return []
        return sorted(
            position
            for folded, positions in self._steps[1][1].items()
            for position in positions
            if part in folded or typed in self._labels[position].casefold()
        )
