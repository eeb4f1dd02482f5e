"""Looks up the ids that a caller passes, and applies the `unknown` option: raise an error, or skip and count."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.data.arrays import spelled, to_arrow
from fastcf.data.ids import Ids, listed
from fastcf.errors import InputError, UnknownIdError
from fastcf.kernels.jit import frozen
from fastcf.types import IdsLike

_IDS_HASHED_PER_KEY = 20  # Arrow hashes this many known ids in the time that Python takes to find one key


class Unknown(NamedTuple):
    """The numbers of distinct users and items in one call that the model did not know."""

    users: int = 0
    items: int = 0


NO_UNKNOWN = Unknown()


class RequestedIds(NamedTuple):
    """The users or items that a caller wants recommendations or neighbours for. Request i is for `ids[rows[i]]`.

    If the model knows them all, `ids` holds all the model's ids and `own` is None. Otherwise `ids` holds only the
    requested ids, and `own` gives the position of each among the model's ids, or -1 if it is unknown.
    """

    ids: Ids
    rows: np.ndarray
    own: np.ndarray | None = None


class Lookup:
    """Finds the positions of the ids and labels ("keys") that a caller passes to one call, such as one `recommend`.

    With `unknown="error"`, an unknown key raises an error. With "fallback", it is only counted, and `forgives` is true.
    """

    def __init__(self, unknown: str = "error"):
        if unknown not in ("error", "fallback"):
            raise InputError(f'`unknown` must be "error" or "fallback", not {unknown!r}')
        self.forgives = unknown == "fallback"
        self._missed: dict[str, set[str]] = {}

    @property
    def unknown(self) -> Unknown:
        """Return how many distinct unknown users and items have been counted so far."""
        if not self._missed:
            return NO_UNKNOWN
        return Unknown(len(self._missed.get("user", ())), len(self._missed.get("item", ())))

    def positions(self, ids: Ids, keys: IdsLike, counts: bool = True) -> np.ndarray:
        """Return the position in `ids` of each id or label in `keys`.

        With `unknown="fallback"`, an unknown one gives -1. It is added to the `unknown` totals if `counts` is true.
        """
        found, missed = self._search(ids, keys)
        if counts:
            self._count(ids, missed)
        return found

    def asked(self, ids: Ids, keys: IdsLike | None) -> RequestedIds:
        """Return the users or items that `keys` name, in the same order. None means all of `ids`."""
        if keys is None:
            return RequestedIds(ids, np.arange(len(ids)))
        found, missed = self._search(ids, keys)
        if not missed:
            return RequestedIds(ids, found)
        self._count(ids, missed)
        is_known = found >= 0
        known, place_of = np.unique(found[is_known], return_inverse=True)
        known_ids = _ids_at(ids, known)
        everyone = Ids.union(known_ids, Ids.of(missed, ids.noun))
        places = everyone.find(known_ids)
        found[is_known] = places[place_of]
        found[~is_known] = everyone.find(missed)
        if (found < 0).any():
            raise InputError(f'a blank is no {ids.noun} id, even with `unknown="fallback"`')
        own = np.full(len(everyone), -1)
        own[places] = known
        return RequestedIds(everyone, found, own)

    def allowed(self, ids: Ids, listable: np.ndarray, only: IdsLike | None, exclude: IdsLike | None) -> np.ndarray:
        """Apply the filters `only` and `exclude`, and return the result as a new array.

        Both `listable` and the result have one value for each of `ids`: 1 if it may be listed, and NaN if not.
        """
        if only is None:
            allowed = listable.copy()
        else:
            allowed, kept = np.full(len(listable), np.nan), self._known(ids, only)
            allowed[kept] = listable[kept]
        if exclude is not None:
            allowed[self._known(ids, exclude)] = np.nan
        return frozen(allowed, np.float64)

    def _known(self, ids: Ids, keys: IdsLike) -> np.ndarray:
        """Return the positions of the ids or labels given as `only` or `exclude`.

        An unknown one is left out with `unknown="fallback"`, and is otherwise an error.
        """
        try:
            found = self.positions(ids, keys)
        except UnknownIdError as error:  # a stock list often names products that have never sold
            if self.forgives:
                raise
            raise UnknownIdError(f'{error}; `unknown="fallback"` skips unknown ones') from None
        return found[found >= 0] if self.forgives else found

    def _search(self, ids: Ids, keys: Any) -> tuple[np.ndarray, list]:
        """Look up ids or labels, and return (the position of each or -1, those that were not found).

        Without `unknown="fallback"`, one that is not found raises an error instead.
        """
        if type(keys) is Ids and len(keys) * _IDS_HASHED_PER_KEY < len(ids):
            keys = list(keys)
        if not self.forgives:
            return ids.locate(keys), []
        keys = listed(keys)
        found, missed = ids.match(keys), []
        for at in np.flatnonzero(found < 0).tolist():
            key = keys[at] if isinstance(keys, list) else keys[at].as_py()
            if ids.can_locate(key):  # `match` does not try a key of digits as a label
                found[at] = ids.locate(key).item()
            else:
                missed.append(key)
        return found, missed

    def _count(self, ids: Ids, missed: list) -> None:
        if missed:
            self._missed.setdefault(ids.noun, set()).update(map(spelled, missed))


def _ids_at(ids: Ids, sorted_positions: np.ndarray) -> Ids:
    """Return the vocabulary of the ids at these positions. Unlike `Ids.select`, it does not scan all the ids."""
    positions = to_arrow(sorted_positions)
    return Ids(ids.values.take(positions), None if ids.labels is None else ids.labels.take(positions), ids.noun)
