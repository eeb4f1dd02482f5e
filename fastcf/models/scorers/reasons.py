"""A score split into the contributions of users or items, and the sentences that describe the largest of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from fastcf.data.ids import Ids
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.selection import largest_parts
from fastcf.types import Id


class Causes(NamedTuple):
    """Users or items that contribute to one score. `parts[i]` is what the one at `positions[i]` in `ids` adds."""

    kind: str  # "item", "user" or "source item"
    ids: Ids
    positions: np.ndarray
    parts: np.ndarray


class Reasons(NamedTuple):
    """One score, split into contributions. What they leave unexplained is shown under the name `rest`."""

    score: float
    causes: Sequence[Causes] = ()
    rest: str = "baseline"
    is_fill: bool = False  # the item can be listed only for the reason `rest`, which adds nothing to its score
    others: Mapping[str, float] = {}  # parts of the score that rest on no id, such as "trending"
    resembles: tuple[Id, str | None] | None = None  # for a new item, the id and label of a known item like it

    def ranked(self, most: int | None = None) -> list[tuple[Causes, int, float]]:
        """Return the `most` largest contributions that are not 0, each as (its `Causes`, position, amount)."""
        found = [
            (causes, int(causes.positions[at]), float(causes.parts[at]))
            for causes in self.causes
            for at in np.argsort(-causes.parts, kind="stable")[:most]
            if causes.parts[at]
        ]
        return sorted(found, key=lambda reason: -reason[2])[:most]

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame of kind, id, label and contribution. Any remainder is a last row with no id."""
        rows = [
            (causes.kind, causes.ids.values[at].as_py(), causes.ids.take_labels([at])[0], part)
            for causes, at, part in self.ranked()
        ]
        rows += [(name, None, None, part) for name, part in self.others.items() if part]
        rows.sort(key=lambda row: -row[-1])
        rest = self.score - sum(row[-1] for row in rows)
        if self.is_fill or abs(rest) > 1e-6 * abs(self.score):
            rows.append((self.rest, None, None, rest))
        if self.resembles:
            rows.append(("resembles", *self.resembles, 0.0))
        return pd.DataFrame(rows, columns=["kind", "id", "label", "contribution"], dtype=object).astype(
            {"contribution": float}
        )


_NAMED_REASONS = 3  # the most users or items that one sentence names
_LEAST_SHOWN_SHARE = 0.05  # a part such as "trending" is named only if it is at least this share of the score
_LEAST_SHOWN_REST = 0.02  # more than a trend ever adds to a visitor's best item
_NAME_PREFIXES = {"source item": "source item "}  # its id may be a target item's too


def _name(kind: str, ids: Ids, position: int) -> str:
    return _NAME_PREFIXES.get(kind, "") + ids.name(position)


class MainReasons(NamedTuple):
    """The few largest contributions to many scores, for writing sentences. Each array has a row for each score."""

    scores: np.ndarray
    names: np.ndarray  # of the few users or items that add the most
    parts: np.ndarray  # what they add, largest first, and then 0
    are_users: np.ndarray
    rests: np.ndarray
    others: Mapping[str, np.ndarray]
    is_fill: np.ndarray

    @classmethod
    def _unnamed(cls, scores: np.ndarray, rest: str) -> MainReasons:
        count = len(scores)
        names, parts = np.full((count, _NAMED_REASONS), "", object), np.zeros((count, _NAMED_REASONS))
        return cls(scores, names, parts, np.zeros(count, bool), np.full(count, rest, object), {}, np.zeros(count, bool))

    @classmethod
    def of(cls, each: Iterable[Reasons]) -> MainReasons:
        """Pick the largest contributions out of the full `Reasons` of each score."""
        found = list(each)
        main = cls._unnamed(np.array([reasons.score for reasons in found], float), "")
        others: dict[str, np.ndarray] = {}
        for row, reasons in enumerate(found):
            main.rests[row], main.is_fill[row] = reasons.rest, reasons.is_fill
            for rank, (causes, position, part) in enumerate(reasons.ranked(_NAMED_REASONS)):
                main.names[row, rank], main.parts[row, rank] = _name(causes.kind, causes.ids, position), max(part, 0)
                if rank == 0:
                    main.are_users[row] = causes.kind == "user"
            for name, part in reasons.others.items():
                if name not in others:
                    others[name] = np.full(len(found), np.nan)
                others[name][row] = part
        return main._replace(others=others)

    @classmethod
    def of_parts(
        cls, scores: np.ndarray, lists: np.ndarray, histories: CSR, parts: np.ndarray, ids: Mapping[str, Ids], rest: str
    ) -> MainReasons:
        """Pick the largest contributions out of an array that holds them all.

        `parts[e, j]` is what entry e of `histories` adds to the j-th item in that user's row of `lists`. `ids` names
        the columns of `histories`, which may be several kinds of item, one after another.
        """
        columns, largest = (each[lists >= 0] for each in largest_parts(histories, parts, _NAMED_REASONS))
        named, name_of = np.unique(columns, return_inverse=True)
        names, first = np.full(len(named), "", object), 0
        for kind, own_ids in ids.items():
            own = (named >= first) & (named < first + len(own_ids))
            names[own] = [_name(kind, own_ids, position) for position in (named[own] - first).tolist()]
            first += len(own_ids)
        return cls._unnamed(scores, rest)._replace(names=names[name_of.reshape(columns.shape)], parts=largest)

    def in_words(self, verbs: np.ndarray) -> np.ndarray:
        """Return a sentence for each score, such as "because you liked Alien [+0.3]".

        `verbs` has "liked" or "rated" for each score.
        """
        scores, has_named = self.scores, self.parts[:, 0] > 0
        named = np.where(self.are_users, "from similar users ", "because you " + verbs + " ")
        for rank in range(_NAMED_REASONS):
            shown = self.parts[:, rank] > 0
            named[shown] += _clauses(self.names[shown, rank], self.parts[shown, rank], "; " if rank else "")
        words, from_no_id = self._with_others(np.where(has_named, named, ""))
        says_nothing = self.is_fill | (words == "")
        rests = scores - self.parts.sum(axis=1) - from_no_id
        shown = np.abs(rests) > _LEAST_SHOWN_REST * np.abs(scores)
        words[shown] += _clauses(np.full(shown.sum(), "the rest", object), rests[shown], "; ")
        return np.where(says_nothing, self.rests, words)

    def _with_others(self, named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add clauses such as "trending [+0.2]" to the sentences `named`, with the largest clause first.

        Return the sentences, and the sum of the contributions that were added to each.
        """
        if not self.others:
            return named, np.zeros(len(named))
        parts = np.array([*self.others.values()], float)
        is_shown = parts > _LEAST_SHOWN_SHARE * self.scores
        clauses = np.full(parts.shape, "", object)
        for name, own, part, shown in zip(self.others, clauses, parts, is_shown, strict=True):
            own[shown] = _clauses(np.full(shown.sum(), name, object), part[shown])
        total = np.where(is_shown, parts, 0).sum(axis=0)
        order = np.argsort(-np.vstack([parts, self.scores - total]), axis=0, kind="stable")
        ordered = np.take_along_axis(np.vstack([clauses, named]), order, axis=0)
        return np.array(["; ".join(filter(None, each)) for each in ordered.T.tolist()], object), total


def _clauses(names: np.ndarray, parts: np.ndarray, before: str = "") -> np.ndarray:
    pairs = zip(names.tolist(), parts.tolist(), strict=True)
    return np.array([f"{before}{name} [{part:+.2g}]" for name, part in pairs], object)
