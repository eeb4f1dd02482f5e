"""ALS over shards. The targets are kept twice, by user and by item, and only factors travel.

A half-sweep solves each row alone, from all the other side's factors. So the shards give the factors of one machine.
"""

from collections.abc import Callable
from typing import cast

import numpy as np

from fastcf.cluster.histories import Histories
from fastcf.cluster.matrices import outline_of, transposed
from fastcf.cluster.session import Session
from fastcf.cluster.shards import even_runs
from fastcf.errors import TooLargeError
from fastcf.kernels.factors.als import HalfSweep
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.als import ALS
from fastcf.models.arguments import Settings
from fastcf.models.factor_model import scorer_of
from fastcf.models.factorization import Encoding, Problem
from fastcf.models.fitted import BY_FEEDBACK
from fastcf.models.scorers.base import Scorer
from fastcf.ratings import Ratings
from fastcf.sharded.factors import LARGEST_SHARE, Fixed, Side, joined
from fastcf.sharded.learned import Learned
from fastcf.types import Future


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
    return scorer_of(own, *own.finished(users, items.factors), histories, {})
