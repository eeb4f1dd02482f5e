"""Bringing one side's factors, which are solved in pieces, to the workers as a whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.session import Session
from fastcf.distributed.shards import even_runs, outline_of, transposed
from fastcf.errors import TooLargeError
from fastcf.kernels.factors.als import HalfSweep, gram_matrix
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.simd import aligned
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.als import ALS
from fastcf.models.factor_model import scorer_of
from fastcf.models.factorization import Encoding, Problem
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Scorer
from fastcf.models.serving.fitted import BY_FEEDBACK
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


# ALS over shards. The targets are kept twice, by user and by item, and only factors travel.
#
# A half-sweep solves each row alone, from all the other side's factors. So the shards give the factors of one machine.


def fit_als(model: ALS, settings: Settings, histories: Histories) -> Learned:
    session, encoding = histories.session, _encoding(model, settings, histories)
    by_user = histories.map(_targets, encoding, settings.feedback)
    outline = outline_of(session, by_user)
    problem = model._problem_of(cast(CSR, outline), encoding, settings)  # only the sweeps read entries
    _require_room(problem, session)
    held, steps = session.hold(problem), problem.steps(settings.cg_steps)
    item_rows = even_runs(outline.column_counts, session)
    by_item = transposed(session, by_user, item_rows)

    session.wait(by_item, "Sharding by item")

    def whole(side: Side, shards: int) -> list[Future]:
        return joined(session, side, panel_width(problem.size), problem.alpha is not None, shards)

    def half_sweep(solve: Callable, targets: list[Future], side: Side, other: Side, overshoot: float) -> Side:
        shards = enumerate(zip(targets, side.pieces, whole(other, len(targets)), strict=True))
        return side._replace(
            pieces=[session.submit_near(at, solve, held, steps, overshoot, *own) for at, own in shards]
        )

    counts = np.diff(histories.header.edges).tolist()
    users = Side([session.submit_near(at, _first_users, held, count) for at, count in enumerate(counts)], counts)
    start = session.submit(Problem.random_items, held, settings.random_state)
    items = Side([session.submit(np.take, start, rows, 0) for rows in item_rows], [len(rows) for rows in item_rows])
    del start
    ticks = []
    for iteration in range(settings.iterations):
        of_users, of_items = problem.overshoots(iteration, settings.iterations)
        users = half_sweep(_solved_users, by_user, users, items, of_users)
        items = half_sweep(_solved_items, by_item, items, users, of_items)
        ticks += [session.submit(len, piece, priority=1) for piece in items.pieces]  # these keep no factors
    arguments = [(held, *own) for own in zip(users.pieces, whole(items, len(counts)), strict=True)]
    session.wait(ticks, "Factorising")
    return Learned(_scorer, arguments)


def _encoding(model: ALS, settings: Settings, histories: Histories) -> Encoding:
    if settings.feedback == "implicit":  # then no rating has a say in it
        return model._encoding(histories.header.blank(), settings)
    count, total = np.sum(list(histories.collect(_count_and_sum)), axis=0)
    mean = float(total / count)
    return Encoding.around(mean, float(sum(histories.collect(_squares_about, mean)) / count) ** 0.5)


def _count_and_sum(ratings: Ratings) -> tuple[int, float]:
    return len(ratings.rated), ratings.rated.matrix.data.sum()


def _squares_about(ratings: Ratings, mean: float) -> float:
    return np.square(ratings.rated.matrix.data - mean).sum()


def _targets(ratings: Ratings, encoding: Encoding, feedback: str) -> CSR:
    return encoding.targets(BY_FEEDBACK[feedback].as_evidence(ratings))


def _require_room(problem: Problem, session: Session) -> None:
    rows = max(problem.targets.shape)
    if (size := 4 * rows * panel_width(problem.size) / LARGEST_SHARE) > session.memory_limit:
        side = "users" if rows == problem.targets.shape[0] else "items"
        raise TooLargeError(
            f"{problem.rank:,} factors for {rows:,} {side} need {size / 1e9:,.2f} GB on each worker, and one is "
            f"limited to {session.memory_limit / 1e9:,.2f} GB; lower factors, or give the workers more memory"
        )


def _first_users(problem: Problem, count: int) -> np.ndarray:
    return problem.start(count, problem.user_tail)


def _solved_users(
    problem: Problem, steps: int | None, overshoot: float, targets: CSR, old: np.ndarray, items: Fixed
) -> np.ndarray:
    return _solved(problem.user_sweep(targets, steps, 1), overshoot, old, items)


def _solved_items(
    problem: Problem, steps: int | None, overshoot: float, shard: tuple[np.ndarray, CSR], old: np.ndarray, users: Fixed
) -> np.ndarray:
    return _solved(problem.item_sweep(shard[1], steps, 1), overshoot, old, users)


def _solved(sweep: HalfSweep, overshoot: float, old: np.ndarray, fixed: Fixed) -> np.ndarray:
    factors = widened(old)  # a copy, since Dask may run a task again
    sweep(fixed.factors, factors, fixed.gram, overshoot)
    return factors


def _scorer(histories: Ratings, problem: Problem, users: np.ndarray, items: Fixed) -> Scorer:
    own = problem._replace(targets=problem.encoding.targets(histories))
    return scorer_of(own, *own.finished(users, items.factors), histories)
