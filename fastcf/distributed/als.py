"""Fitting ALS on a cluster.

The ratings are kept twice, sharded by user and by item, and only factors travel between workers. A half-sweep solves
each row separately from all the factors of the other side, so the result is the same as on one machine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.session import Session
from fastcf.distributed.shards import Shard, matrix_stats, plan_row_ranges, transpose_shards
from fastcf.errors import TooLargeError
from fastcf.kernels.factors.als import HalfSweep, gram_matrix
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.simd import aligned
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.als import ALS
from fastcf.models.factor_model import factor_scorer
from fastcf.models.factorization import Encoding, Objective
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Scorer
from fastcf.models.serving.fitted_model import BY_FEEDBACK
from fastcf.runtime import blocks
from fastcf.types import Future

_MAX_FACTORS_SHARE = 0.4  # of a worker's memory, for all the factors of one side
_JOIN_STEP_SHARE = 0.05  # of a worker's memory, for the pieces that one task copies into those factors
_FACTOR_BYTES = 4  # float32


class _ShardedFactors(NamedTuple):
    """The factors of all users, or of all items, as one piece for each shard."""

    pieces: list[Future]  # of widened factors
    counts: list[int]  # the number of rows in each piece


@dataclass(frozen=True, eq=False)
class _FixedFactors:
    """All the factors of the side that stays fixed in a half-sweep.

    This is not a tuple, because Dask needs a weak reference to it. Without one, Dask would read a spilled copy from
    disk again while a task still holds the first.
    """

    factors: np.ndarray
    gram: np.ndarray | None  # factors.T @ factors, which only implicit feedback needs

    def __sizeof__(self) -> int:
        return self.factors.nbytes


def fit_als(model: ALS, settings: Settings, histories: Histories) -> Learned:
    """Fit ALS on the workers, and return what each shard needs to score its users."""
    session, encoding = histories.session, _encoding(model, settings, histories)
    by_user = histories.map(_targets, encoding, settings.feedback)
    stats = matrix_stats(session, by_user)
    objective = model.objective_for(stats, encoding, settings)
    _require_memory(objective, stats.shape, session)
    held, steps = session.hold(objective), objective.solver_steps(stats, settings.cg_steps)
    item_rows = plan_row_ranges(stats.column_counts, session)
    by_item = transpose_shards(session, by_user, item_rows)
    session.wait(by_item, "Sharding by item")

    def half_sweep(
        solve: Callable, targets: list[Future], side: _ShardedFactors, other: _ShardedFactors, overshoot: float
    ) -> _ShardedFactors:
        fixed = _join_on_workers(session, other, objective, len(targets))
        shards = enumerate(zip(targets, side.pieces, fixed, strict=True))
        pieces = [session.submit_near(at, solve, held, steps, overshoot, *inputs) for at, inputs in shards]
        return side._replace(pieces=pieces)

    user_counts = np.diff(histories.header.edges).tolist()
    users = _ShardedFactors(
        [session.submit_near(at, _starting_users, held, count) for at, count in enumerate(user_counts)], user_counts
    )
    start = session.submit(Objective.random_items, held, stats.shape[1], settings.random_state)
    items = _ShardedFactors([session.submit(np.take, start, rows, 0) for rows in item_rows], list(map(len, item_rows)))
    del start  # so that the cluster can drop it

    progress_markers = []  # small futures that show progress without keeping old factors alive
    for iteration in range(settings.iterations):
        user_overshoot, item_overshoot = objective.overshoots(iteration, settings.iterations)
        users = half_sweep(_solve_users, by_user, users, items, user_overshoot)
        items = half_sweep(_solve_items, by_item, items, users, item_overshoot)
        progress_markers += [session.submit(len, piece, priority=1) for piece in items.pieces]
    all_items = _join_on_workers(session, items, objective, len(user_counts))
    session.wait(progress_markers, "Factorising")
    return Learned(_shard_scorer, [(held, *factors) for factors in zip(users.pieces, all_items, strict=True)])


def _encoding(model: ALS, settings: Settings, histories: Histories) -> Encoding:
    """Choose how ratings are turned into the values that ALS fits.

    Explicit ratings are standardised by the mean and standard deviation of all shards together.
    """
    if settings.feedback == "implicit":  # this encoding does not depend on the ratings
        return model.encoding_for(histories.header.blank(), settings)
    count, total = np.sum(list(histories.collect(_count_and_sum)), axis=0)
    mean = float(total / count)
    variance = float(sum(histories.collect(_squared_deviations, mean)) / count)
    return Encoding.from_moments(mean, variance**0.5)


def _count_and_sum(ratings: Ratings) -> tuple[int, float]:
    return len(ratings.rated), ratings.rated.matrix.data.sum()


def _squared_deviations(ratings: Ratings, mean: float) -> float:
    return np.square(ratings.rated.matrix.data - mean).sum()


def _targets(ratings: Ratings, encoding: Encoding, feedback: str) -> CSR:
    return encoding.targets(BY_FEEDBACK[feedback].as_evidence(ratings))


def _require_memory(objective: Objective, shape: tuple[int, int], session: Session) -> None:
    """Raise TooLargeError unless every worker can hold all the factors of the larger side."""
    rows = max(shape)
    needed = _FACTOR_BYTES * rows * panel_width(objective.size) / _MAX_FACTORS_SHARE
    if needed > session.memory_limit:
        side = "users" if rows == shape[0] else "items"
        raise TooLargeError(
            f"{objective.rank:,} factors for {rows:,} {side} need {needed / 1e9:,.2f} GB on each worker, and one is "
            f"limited to {session.memory_limit / 1e9:,.2f} GB; lower factors, or give the workers more memory"
        )


def _join_on_workers(session: Session, side: _ShardedFactors, objective: Objective, shards: int) -> list[Future]:
    """Join the pieces of `side`, the user or item factors, into one whole array on each worker that needs it.

    Return a future of that array for each of the other side's `shards`. Each worker joins its own copy, a few pieces at
    a time. A finished copy that was sent to it would arrive faster than Dask makes room.
    """
    width, with_gram = panel_width(objective.size), objective.alpha is not None
    edges = np.cumsum([0, *side.counts]).tolist()
    steps = blocks.cut_every(_FACTOR_BYTES * width * np.array(edges[1:]), _JOIN_STEP_SHARE * session.memory_limit)

    shape: Any = edges[-1], width
    if len(steps) > 1:
        # Make the first step depend on every piece. A half-filled array that had to wait would be spilled to disk,
        # and then read back all at once.
        shape = session.submit(_shape, width, *(session.submit(len, piece, priority=1) for piece in side.pieces))

    def join(at: int) -> Future:
        whole = shape
        for start, stop in steps:
            needs_gram = with_gram and stop == len(side.pieces)
            whole = session.submit_near(at, _add_pieces, whole, edges[start], needs_gram, *side.pieces[start:stop])
        return whole

    a_shard_by_worker = {session.home(at): at for at in range(shards)}
    joined_by_worker = {worker: join(at) for worker, at in a_shard_by_worker.items()}
    return [joined_by_worker[session.home(at)] for at in range(shards)]


def _shape(width: int, *counts: int) -> tuple[int, int]:
    return sum(counts), width


def _add_pieces(
    whole: _FixedFactors | tuple[int, int], first_row: int, with_gram: bool, *pieces: np.ndarray
) -> _FixedFactors:
    """Copy `pieces` into the factors `whole`, from `first_row` on. If `whole` is a shape, allocate the factors first.

    Filling in place is safe, because a task that Dask runs again writes the same rows.
    """
    if isinstance(whole, _FixedFactors):
        factors = np.require(whole.factors, requirements="W")
    else:
        factors = aligned(whole[0] * whole[1], np.float32, zeroed=False).reshape(whole)
    np.concatenate(pieces, out=factors[first_row : first_row + sum(map(len, pieces))])
    return _FixedFactors(factors, gram_matrix(factors, None, 1) if with_gram else None)


def _starting_users(objective: Objective, count: int) -> np.ndarray:
    return objective.start(count, objective.user_tail)


def _solve_users(
    objective: Objective, steps: int | None, overshoot: float, targets: CSR, old: np.ndarray, items: _FixedFactors
) -> np.ndarray:
    return _run_sweep(objective.user_sweep(targets, steps, 1), overshoot, old, items)


def _solve_items(
    objective: Objective, steps: int | None, overshoot: float, shard: Shard, old: np.ndarray, users: _FixedFactors
) -> np.ndarray:
    return _run_sweep(objective.item_sweep(shard[1], steps, 1), overshoot, old, users)


def _run_sweep(sweep: HalfSweep, overshoot: float, old: np.ndarray, fixed: _FixedFactors) -> np.ndarray:
    """Return one shard's new factors. `old` is left unchanged, because Dask may run the task again."""
    factors = widened(old)
    sweep(fixed.factors, factors, fixed.gram, overshoot)
    return factors


def _shard_scorer(histories: Ratings, objective: Objective, users: np.ndarray, items: _FixedFactors) -> Scorer:
    """Return the scorer for one shard's users, given their ratings and factors, and the factors of all items."""
    problem = objective.with_targets(objective.encoding.targets(histories))
    return factor_scorer(problem, *problem.finished(users, items.factors), histories)
