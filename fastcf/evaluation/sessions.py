"""Replaying sessions click by click: each click becomes a test of one visitor, who brings the clicks before it."""

from dataclasses import replace

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.splits import REPEATED
from fastcf.kernels.sparse.csr import pack
from fastcf.kernels.sparse.sorting import runs
from fastcf.runtime import memory

_LONGEST_HISTORY = 50  # clicks; without a limit, the memory would grow as the square of a session's length


def replayed(sessions: Ratings, exclude_seen: bool) -> Ratings:
    """Return a test set with a user for each click but a session's first. Its `given` has the clicks before each.

    The users are numbered from 0. With `exclude_seen`, a click that returns to an item is left out and counted.
    """
    timeline = sessions.timeline
    earlier = np.arange(len(timeline.items)) - np.repeat(timeline.indptr[:-1], np.diff(timeline.indptr))
    is_tested = earlier > 0
    repeats = 0
    if exclude_seen:
        is_first = np.zeros(len(earlier), bool)
        is_first[np.unique(timeline.entries, return_index=True)[1]] = True
        repeats = int(np.count_nonzero(~is_first))
        is_tested &= is_first
    if not len(clicks := np.flatnonzero(is_tested)):
        raise InputError("no session of the test has a second item to predict")
    lengths = np.minimum(earlier[clicks], _LONGEST_HISTORY)
    memory.require(80 * lengths.sum(), "replaying these sessions", "test on fewer")
    users, rows = Ids(np.arange(len(clicks)), noun="user"), np.arange(len(clicks))
    before = runs(clicks - lengths, lengths)[1]
    values = sessions.likes.data[timeline.entries]
    test = Ratings(
        users,
        sessions.items,
        pack(rows, timeline.items[clicks], values[clicks], (len(rows), len(sessions.items))),
        has_values=sessions.has_values,
        summary=replace(sessions.summary, skipped={REPEATED: repeats}),
        schema=sessions.schema,
    )
    test.given = test.of_visitors(users, np.repeat(rows, lengths), timeline.items[before], values[before])
    test.are_sessions = True
    return test
