"""Bringing one side's factors, which are solved in pieces, to the workers as a whole."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcf.cluster.session import Session
from fastcf.kernels.factors.als import gram_matrix
from fastcf.kernels.simd import aligned
from fastcf.runtime import blocks
from fastcf.types import Future

# Shares of a worker's memory.
LARGEST_SHARE = 0.4  # for the whole
_STEP_SHARE = 0.05  # for the pieces that are added to it at once


class Side(NamedTuple):
    """Futures of the widened factors of each shard, in order, and the number of rows in each."""

    pieces: list[Future]
    counts: list[int]


@dataclass(frozen=True, eq=False)
class Fixed:
    """All the factors of the side that a half-sweep leaves alone. Only implicit feedback needs their `gram`.

    It is no tuple: without a weak reference, Dask would read a spilled one again while a task still holds it.
    """

    factors: np.ndarray
    gram: np.ndarray | None

    def __sizeof__(self) -> int:
        return self.factors.nbytes


def joined(session: Session, side: Side, width: int, with_gram: bool, shards: int) -> list[Future]:
    """A future of the side as `Fixed`, for each of so many shards of the other side."""
    edges = np.cumsum([0, *side.counts]).tolist()
    steps = blocks.cut_every(4 * width * np.array(edges[1:]), _STEP_SHARE * session.memory_limit)

    shape: Any = edges[-1], width
    if len(steps) > 1:
        # Start once all the pieces exist. A whole that waited for some would be spilled, and read back all at once.
        shape = session.submit(_shape, width, *(session.submit(len, piece, priority=1) for piece in side.pieces))

    def join(at: int) -> Future:
        whole = shape
        for start, stop in steps:
            is_last = stop == len(side.pieces)
            whole = session.submit_near(at, _added, whole, edges[start], is_last, with_gram, *side.pieces[start:stop])
        return whole

    # Each worker joins its own, a step at a time. A whole that was sent would arrive faster than Dask makes room.
    a_shard_of = {session.home(at): at for at in range(shards)}
    own = {home: join(at) for home, at in a_shard_of.items()}
    return [own[session.home(at)] for at in range(shards)]


def _shape(width: int, *counts: int) -> tuple[int, int]:
    return sum(counts), width


def _added(whole: Fixed | tuple[int, int], first: int, is_last: bool, with_gram: bool, *pieces: np.ndarray) -> Fixed:
    """The whole so far, or a new one of that shape, with the `pieces` from its row `first`.

    It is filled in place, which is safe since a task that runs again writes the same rows.
    """
    if isinstance(whole, Fixed):
        factors = np.require(whole.factors, requirements="W")
    else:
        factors = aligned(whole[0] * whole[1], np.float32, zeroed=False).reshape(whole)
    np.concatenate(pieces, out=factors[first : first + sum(map(len, pieces))])
    return Fixed(factors, gram_matrix(factors, None, 1) if is_last and with_gram else None)
