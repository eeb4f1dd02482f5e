"""Finding the ids of one call, where an unknown one is an error or is passed over and counted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastcf.data.arrays import spelled, to_arrow
from fastcf.data.ids import Ids, listed
from fastcf.errors import InputError, UnknownIdError
from fastcf.kernels.jit import frozen
from fastcf.types import IdsLike

_HASHED_PER_SEARCH = 20  # Arrow hashes this many known ids in the time that Python finds one key


class Unknown(NamedTuple):
    """How many distinct ids of a call the model did not know."""

    users: int = 0
    items: int = 0


NONE_UNKNOWN = Unknown()


class Asked(NamedTuple):
    """Whose lists are wanted: the `rows` of `ids`.

    If some are unknown, `ids` are just those asked for, and `own` has each one's position among the known, or -1.
    """

    ids: Ids
    rows: np.ndarray
    own: np.ndarray | None = None


class Lookup:
    """Turns keys into positions, as the argument `unknown` says."""

    __slots__ = ("_missed", "forgives")

    def __init__(self, unknown: str = "error"):
        if unknown not in ("error", "fallback"):
            raise InputError(f'`unknown` must be "error" or "fallback", not {unknown!r}')
        self.forgives = unknown == "fallback"
        self._missed: dict[str, set[str]] = {}

    @property
    def unknown(self) -> Unknown:
        """The counts so far."""
        if not self._missed:
            return NONE_UNKNOWN
        return Unknown(*(len(self._missed.get(noun, ())) for noun in ("user", "item")))

    def positions(self, ids: Ids, keys: IdsLike, counts: bool = True) -> np.ndarray:
        """The position of each key. One that is forgiven has -1, and is counted unless `counts` is off."""
        found, missed = self._search(ids, keys)
        if counts:
            self._count(ids, missed)
        return found

    def asked(self, ids: Ids, keys: IdsLike | None) -> Asked:
        """The lists that `keys` ask for, in their order. None asks for all."""
        if keys is None:
            return Asked(ids, np.arange(len(ids)))
        found, missed = self._search(ids, keys)
        if not missed:
            return Asked(ids, found)
        self._count(ids, missed)
        is_known = found >= 0
        known, place_of = np.unique(found[is_known], return_inverse=True)
        theirs, strangers = _some_of(ids, known), Ids.of(missed, ids.noun)
        everyone = Ids.union(theirs, strangers)
        places = everyone.find(theirs)
        found[is_known] = places[place_of]
        found[~is_known] = everyone.find(missed)
        if (found < 0).any():
            raise InputError(f'a blank is no {ids.noun} id, even with `unknown="fallback"`')
        own = np.full(len(everyone), -1)
        own[places] = known
        return Asked(everyone, found, own)

    def allowed(self, ids: Ids, listable: np.ndarray, only: IdsLike | None, exclude: IdsLike | None) -> np.ndarray:
        """`listable`, which has 1 or NaN for each of `ids`, with NaN too for what the filters leave out."""
        if only is None:
            allowed = listable.copy()
        else:
            allowed, kept = np.full(len(listable), np.nan), self._known(ids, only)
            allowed[kept] = listable[kept]
        if exclude is not None:
            allowed[self._known(ids, exclude)] = np.nan
        return frozen(allowed, np.float64)

    def _known(self, ids: Ids, keys: IdsLike) -> np.ndarray:
        try:
            found = self.positions(ids, keys)
        except UnknownIdError as error:  # a list of stock is apt to name what has never sold
            if self.forgives:
                raise
            raise UnknownIdError(f'{error}; `unknown="fallback"` skips unknown ones') from None
        return found[found >= 0] if self.forgives else found

    def _search(self, ids: Ids, keys: Any) -> tuple[np.ndarray, list]:
        """Positions, and the keys that have none."""
        if type(keys) is Ids and len(keys) * _HASHED_PER_SEARCH < len(ids):
            keys = list(keys)
        if not self.forgives or (type(keys) in (int, str) and keys in ids):
            return ids.locate(keys), []
        keys = listed(keys)
        found, missed = ids.match(keys), []
        for at in np.flatnonzero(found < 0).tolist():
            key = keys[at] if isinstance(keys, list) else keys[at].as_py()
            if ids.can_locate(key):  # a label of digits, which `match` leaves alone
                found[at] = ids.locate(key).item()
            else:
                missed.append(key)
        return found, missed

    def _count(self, ids: Ids, missed: list) -> None:
        if missed:
            self._missed.setdefault(ids.noun, set()).update(map(spelled, missed))


def _some_of(ids: Ids, rising: np.ndarray) -> Ids:
    """As `Ids.select`, at a cost that does not grow with `ids`."""
    positions = to_arrow(rising)
    return Ids(ids.values.take(positions), None if ids.labels is None else ids.labels.take(positions), ids.noun)
