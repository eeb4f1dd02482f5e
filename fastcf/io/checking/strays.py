"""Stopping at a row of totals or units, or a comment, which would otherwise become a user."""

from typing import NoReturn

import numpy as np

from fastcf.errors import InputError
from fastcf.io.checking.id_column import PLACEHOLDER, IdColumn
from fastcf.io.parsing.dialect import TOTAL
from fastcf.io.parsing.tables import Where

_UNIT = r"^(\(.*\)|\[.*\]|--+)$"


def refuse_strays(user: IdColumn, item: IdColumn, keep: np.ndarray, where: Where) -> None:
    sides = user, item
    if not keep.any() or not any(side.matching(r"\D").any() for side in sides):
        return
    first, last = int(keep.argmax()), len(keep) - 1 - int(keep[::-1].argmax())
    wordy = [side.matching(r"^\D*$") & ~side.matching(PLACEHOLDER) & keep for side in sides]
    alone = [np.count_nonzero(rows) == 1 and keep.sum() > 2 for rows in wordy]  # every other id has a digit

    def refuse(row: int, kind: str) -> NoReturn:
        ids = ", ".join(repr(side.spelling(row)[:40]) for side in sides)
        raise InputError(f"{where(row)} looks like {kind} and not like a rating ({ids}); remove it")

    for side, is_alone in zip(sides, alone, strict=True):
        totals = np.flatnonzero(side.matching(TOTAL) & keep)
        if totals.size and (is_alone or (side is user and totals.tolist() == [last] != [first])):
            refuse(int(totals[0]), "a total")
    if (comments := user.matching("^# ") & keep).any():
        refuse(int(comments.argmax()), "a comment")
    if user.matching(_UNIT)[first] and item.matching(_UNIT)[first]:
        refuse(first, "a header or a row of units")
    if wordy[0][first] and wordy[1][first] and all(alone):
        are_numbered = any(np.count_nonzero(side.matching(r"\D") & keep) == 1 for side in sides)
        if are_numbered:
            refuse(first, "a header or a row of units")
