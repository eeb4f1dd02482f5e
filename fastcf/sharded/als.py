"""ALS over shards. The targets are kept twice, by user and by item, and only factors travel.

A half-sweep solves each row alone, from all the other side's factors. So the shards give the factors of one machine.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from fastcf.cluster.histories import Histories
from fastcf.cluster.matrices import outline_of, transposed
from fastcf.cluster.session import Session
from fastcf.cluster.shards import even_runs
from fastcf.errors import TooLargeError
from fastcf.kernels.factors.als import HalfSweep, gram_matrix
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.simd import aligned
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.als import ALS
from fastcf.models.arguments import Settings
from fastcf.models.factor_model import scorer_of
from fastcf.models.factorization import Encoding, Problem
from fastcf.models.fitted import BY_FEEDBACK
from fastcf.models.scorers.base import Scorer
from fastcf.ratings import Ratings
from fastcf.sharded.learned import Learned
from fastcf.types import Future

_COPIES = 3  # of a side's factors, on a worker: as pieces, as a whole, and as much again for all else


class _Fixed(NamedTuple):
    """All the factors of the side that a half-sweep leaves alone. Only implicit feedback needs their `gram`."""

    factors: np.ndarray
    gram: np.ndarray | None


def fit_als(model: ALS, settings: Settings, histories: Histories) -> Learned:
    session, encoding = histories.session, _encoding(model, settings, histories)
    by_user = histories.map(_targets, encoding, settings.feedback)
    outline = outline_of(session, by_user)
    problem = model._problem_of(cast(CSR, outline), encoding, settings)  # only the sweeps read entries
    _require_room(problem, session)
    held, steps = session.hold(problem), problem._steps(settings.cg_steps)
    item_rows = even_runs(outline.column_counts, session)
    by_item = transposed(session, by_user, item_rows)

    def half_sweep(solve: Callable, targets: list[Future], factors: list[Future], other: list[Future]) -> list[Future]:
        fixed = _at_homes(session, len(targets), held, other)
        shards = enumerate(zip(targets, factors, fixed, strict=True))
        return [session.submit_near(at, solve, held, steps, *own) for at, own in shards]

    users = [session.submit_near(at, _first_users, held, *span) for at, span in enumerate(histories.spans)]
    start = session.submit(Problem._random_items, held, settings.random_state)
    items = [session.submit(np.take, start, rows, 0) for rows in item_rows]
    del start
    ticks = []
    for _ in range(settings.iterations):
        users = half_sweep(_solved_users, by_user, users, items)
        items = half_sweep(_solved_items, by_item, items, users)
        ticks += [session.submit(len, piece, priority=1) for piece in items]  # progress, without keeping the factors
    whole = _at_homes(session, len(users), held, items)
    session.wait(ticks, "Factorising")
    return Learned(_scorer, [(held, *own) for own in zip(users, whole, strict=True)])


def _encoding(model: ALS, settings: Settings, histories: Histories) -> Encoding:
    if settings.feedback == "implicit":  # then no rating has a say in it
        return model._encoding(histories.header.blank(), settings)
    count, total = np.sum(list(histories.collect(_count_and_sum)), axis=0)
    mean = float(total / count)
    return Encoding.around(mean, float(sum(histories.collect(_squares_about, mean)) / count) ** 0.5)


def _count_and_sum(ratings: Ratings) -> tuple[int, float]:
    return len(ratings), ratings.matrix.data.sum()


def _squares_about(ratings: Ratings, mean: float) -> float:
    return np.square(ratings.matrix.data - mean).sum()


def _targets(ratings: Ratings, encoding: Encoding, feedback: str) -> CSR:
    return encoding.targets(BY_FEEDBACK[feedback].as_evidence(ratings))


def _require_room(problem: Problem, session: Session) -> None:
    rows = max(problem.targets.shape)
    if (size := _COPIES * 4 * rows * panel_width(problem.size)) > session.memory_limit:
        side = "users" if rows == problem.targets.shape[0] else "items"
        raise TooLargeError(
            f"{problem.rank:,} factors for {rows:,} {side} need {size / 1e9:,.2f} GB on each worker, and one is "
            f"limited to {session.memory_limit / 1e9:,.2f} GB; lower factors, or give the workers more memory"
        )


def _at_homes(session: Session, shards: int, problem: Future, pieces: Sequence[Future]) -> list[Future]:
    """For each of so many shards, the `pieces` as a whole. Each worker joins them once, for all of its shards."""
    a_shard_of = {session.home(at): at for at in range(shards)}
    joined = {home: session.submit_near(at, _joined, problem, *pieces) for home, at in a_shard_of.items()}
    return [joined[session.home(at)] for at in range(shards)]


def _joined(problem: Problem, *pieces: np.ndarray) -> _Fixed:
    rows, width = sum(map(len, pieces)), pieces[0].shape[1]
    factors = np.concatenate(pieces, out=aligned(rows * width, np.float32, zeroed=False).reshape(rows, width))
    return _Fixed(factors, None if problem.alpha is None else gram_matrix(factors, None, 1))


def _first_users(problem: Problem, start: int, stop: int) -> np.ndarray:
    return problem.start(stop - start, problem.user_tail)


def _solved_users(problem: Problem, steps: int | None, targets: CSR, old: np.ndarray, items: _Fixed) -> np.ndarray:
    return _solved(problem.user_sweep(targets, steps, 1), old, items)


def _solved_items(
    problem: Problem, steps: int | None, shard: tuple[np.ndarray, CSR], old: np.ndarray, users: _Fixed
) -> np.ndarray:
    return _solved(problem.item_sweep(shard[1], steps, 1), old, users)


def _solved(sweep: HalfSweep, old: np.ndarray, fixed: _Fixed) -> np.ndarray:
    factors = widened(old)  # a copy, since Dask may run a task again
    sweep(fixed.factors, factors, fixed.gram)
    return factors


def _scorer(histories: Ratings, problem: Problem, users: np.ndarray, items: _Fixed) -> Scorer:
    own = problem._replace(targets=problem.encoding.targets(histories))
    return scorer_of(own, *own._finished(users, items.factors), histories, {})
