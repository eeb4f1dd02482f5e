"""Choosing a split that has enough known users to judge models by."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.splits import split

# A tenth leaves the training part much like the whole. Small data needs more, for the sake of enough users.
_SHARE, WIDE_SHARE, _SMALL = 0.1, 0.2, 200_000
_ENOUGH_USERS = 100  # or, of fewer, half of those who have two ratings
_FEWEST_KNOWN_ITEMS = 0.1  # the share of the test that must be on items that training has
_FEWEST_TURNS = 0.01  # of the steps through a user's items, the share that must go back in time, and forward

_HELD_OUT = {"time": "the latest ratings", "last": "each user's last items", "random": "a random part of the ratings"}


class ChosenSplit(NamedTuple):
    """A split, and why it is not by time if the data has times."""

    method: str
    train: Ratings
    test: Ratings
    users: int  # the tested users who have a history, and a test item that is known
    why: str = ""
    latest: ChosenSplit | None = None  # the split by time, if it was passed over for its few known users

    def __str__(self) -> str:
        because = f", since {self.why}" if self.why else ""
        return f'Held out {_HELD_OUT[self.method]} (`split="{self.method}"`){because}.'


def choose_split(ratings: Ratings, seed: int, share: float | None = None) -> ChosenSplit:
    """The latest ratings, where enough users are known by then; else each user's last; else a random part."""
    share = share or (WIDE_SHARE if len(ratings) < _SMALL else _SHARE)
    enough = max(min(_ENOUGH_USERS, int(np.count_nonzero(ratings.matrix.row_counts >= 2)) // 2), 1)
    latest = None
    why, has_order = "", ratings.times is not None and _has_own_order(ratings)
    if ratings.has_common_times and ratings.timeline.is_bulk_import:
        why, has_order = "the times look like those of an import", False
    elif ratings.has_common_times:
        by_time = _attempt(ratings, "time", share, seed)
        if by_time is None:
            why = "too many ratings share the latest time to cut there"
        elif _share_on_known_items(by_time) < _FEWEST_KNOWN_ITEMS:
            why, has_order = "the latest ratings are nearly all of items that are new", False
        elif by_time.users < enough:
            why = f"the latest ratings have too few known users to judge by ({by_time.users:,})"
            latest = by_time
        else:
            return by_time
    if has_order and (by_order := _attempt(ratings, "last", share, seed)) and by_order.users >= enough:
        return by_order._replace(why=why, latest=latest)
    if (at_random := _attempt(ratings, "random", share, seed)) is None:
        raise InputError("there are too few ratings to hold some out")
    return at_random._replace(why=why, latest=latest)


def _attempt(ratings: Ratings, method: str, share: float, seed: int) -> ChosenSplit | None:
    try:
        train, test = split(ratings, share, seed, method=method)
    except InputError:  # one side would be empty
        return None
    can_be_hit = test.matrix.select((train.matrix.column_counts > 0)[test.matrix.indices])
    users = np.count_nonzero((can_be_hit.row_counts > 0) & (train.matrix.row_counts > 0))
    return ChosenSplit(method, train, test, int(users))


def _share_on_known_items(chosen: ChosenSplit) -> float:
    is_known = chosen.train.matrix.column_counts > 0
    return float(np.count_nonzero(is_known[chosen.test.matrix.indices]) / max(len(chosen.test), 1))


def _has_own_order(ratings: Ratings) -> bool:
    """Whether the times order each user's items in some other way than their ids do, as a sorted export would."""
    assert ratings.times is not None
    steps = np.diff(ratings.times)[np.diff(ratings.matrix.entry_rows()) == 0]
    return bool(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > _FEWEST_TURNS * len(steps))
