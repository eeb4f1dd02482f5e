"""Alternating half-sweeps until both sides' factors fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels.factors.als import HalfSweep
from fastcf.kernels.factors.products import wide_zeros, widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.update import Change
from fastcf.runtime import blocks, memory, progress

PENALTY_POWERS = {"plain": 0.0, "sqrt": 0.5, "count": 1.0}
_START, _IMPLICIT_START = 0.3, 0.15  # the range of the random starting factors
_OVERSHOOT = 0.4  # with it, five implicit sweeps rank as well as ten without
_NEWCOMER = 0.1  # of that range, for a new item among learned ones; at 0, it and its new users would stay there
_STALE_GROWTH = 1.02  # an item is solved again each time that its ratings have grown by this factor
_MOVED_ROWS = 1 << 15
_EXACT_UP_TO = 16  # factors; so few are solved outright about as fast as they are iterated
_ITERATED_UP_TO = 1e4  # explicit targets; conjugate gradient meets their sixth power, in float32
_LARGEST_TARGET = 1e12
LARGEST_FACTOR = 1e15  # float32 sums of their products stay finite


class Encoding(NamedTuple):
    """How likes become the targets of factors: as ones, as ln(1 + value), or as (value - mean) / spread."""

    binary: bool = False
    non_negative: bool = False
    mean: float = 0.0
    spread: float = 1.0
    log: bool = False

    @classmethod
    def standardising(cls, values: np.ndarray) -> "Encoding":
        return cls.around(float(values.mean()), float(values.std()))

    @classmethod
    def around(cls, mean: float, spread: float) -> "Encoding":
        return cls(mean=mean, spread=spread if spread > 1e-12 * abs(mean) else 1.0)

    @property
    def rescales(self) -> bool:
        return self.mean != 0 or self.spread != 1

    def targets(self, ratings: Ratings) -> CSR:
        if self.binary:
            return ratings.liked
        likes = ratings.likes
        if self.non_negative and likes.value_stats.signed:
            raise InputError("implicit feedback cannot take negative values; drop them, or use binary=True")
        if self.log:
            return likes.with_data(np.log1p(likes.data))
        return likes.with_data((likes.data - self.mean) / self.spread) if self.rescales else likes

    def decoded(self, products: np.ndarray) -> np.ndarray:
        return self.mean + self.spread * products


class Problem(NamedTuple):
    """What to factorise. A side's factors end with its biases, each with its own penalty, or HELD."""

    targets: CSR
    rank: int
    regularization: float
    power: float = 0.0  # a row's penalty grows with its count to this power
    alpha: float | None = None  # None for explicit feedback
    encoding: Encoding = Encoding()
    item_weights: np.ndarray | None = None
    user_biases: Sequence[float] = ()
    item_biases: Sequence[float] = ()
    user_tail: np.ndarray = np.empty((1, 0))  # the biases' starting values: one row for all, or one each
    item_tail: np.ndarray = np.empty((1, 0))

    @property
    def size(self) -> int:
        return self.rank + len(self.user_biases)

    def start(self, count: int, tail: np.ndarray) -> np.ndarray:
        """`count` widened rows of zeros, with the biases at their starting values."""
        factors = wide_zeros(count, self.size)
        factors[:, self.rank : self.size] = tail
        return factors

    def usual_regularization(self) -> float:
        """A measured rule: the fewer ratings a row has, the more of what a factor could fit is noise."""
        counts = self.targets.row_counts, self.targets.column_counts
        each = self.targets.nnz / sum(map(np.count_nonzero, counts))
        at_root = min(1 + 4 / each, 4) ** 0.5
        if self.alpha is None:
            at_root *= 1.2
        else:
            at_root *= 1.5 * (1 + self.alpha) ** 0.6
        return float(at_root * (2 * each) ** (0.5 - self.power))

    def penalties(self, counts: np.ndarray) -> np.ndarray:
        return self.regularization * np.maximum(counts, 1) ** self.power

    def user_sweep(self, targets: CSR, cg_steps: int | None, n_jobs: int) -> HalfSweep:
        penalties = self.penalties(targets.row_counts)
        return HalfSweep(
            targets, self.size, penalties, self.alpha, self.item_weights, self.user_biases, cg_steps, n_jobs
        )

    def item_sweep(self, targets: CSR, cg_steps: int | None, n_jobs: int) -> HalfSweep:
        """The rows of these `targets` are items."""
        penalties = self.penalties(targets.row_counts)
        if self.item_weights is not None:  # weighting a whole row is the same as dividing its penalty
            penalties = penalties / self.item_weights
        return HalfSweep(targets, self.size, penalties, self.alpha, None, self.item_biases, cg_steps, n_jobs)

    def overshoots(self, iteration: int, iterations: int) -> tuple[float, float]:
        """How far the users, and the items, go past their solutions: not from the random start, nor at the very end."""
        if self.alpha is None or iteration == 0:
            return 0.0, 0.0
        return _OVERSHOOT, _OVERSHOOT if iteration < iterations - 1 else 0.0

    def solve(self, iterations: int, cg_steps: int | None, seed: int, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
        """The (user, item) factors."""
        (rows, columns), size = self.targets.shape, self.size
        memory.require(12 * (rows + columns) * (size + 16), f"a model with {self.rank:,} factors", "lower factors")
        users, items, steps = self.start(rows, self.user_tail), self.random_items(seed), self.steps(cg_steps)
        update_users = self.user_sweep(self.targets, steps, n_jobs)
        update_items = self.item_sweep(self.targets.transpose(n_jobs), steps, n_jobs)
        for iteration in range(iterations):
            of_users, of_items = self.overshoots(iteration, iterations)
            update_users(items, users, overshoot=of_users)
            update_items(users, items, overshoot=of_items)
            progress.report("Factorising", iteration + 1, iterations)
        return self.finished(users, items)

    def solve_again(
        self, old: tuple[np.ndarray, np.ndarray], change: Change, cg_steps: int | None, seed: int, n_jobs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (user, item) factors, of which only the touched users' and the stale items' are solved again."""
        targets, steps = self.targets, self.steps(cg_steps)
        users = _moved(old[0], change.users, self.start(targets.shape[0], self.user_tail), n_jobs)
        items = _moved(old[1], change.items, self.start(targets.shape[1], self.item_tail), n_jobs)
        new = np.delete(np.arange(len(items)), change.items)
        items[new, : self.rank] = _NEWCOMER * self._random_factors(len(new), seed)
        touched, stale = change.touched_users(), change.stale_items(_STALE_GROWTH)
        is_stale = np.zeros(targets.shape[1], bool)
        is_stale[stale] = True
        # The stale items are solved from their fans' factors, so their new fans go first.
        newest_fans = np.unique(change.pairs.entry_rows()[is_stale[change.pairs.indices]])
        fans = targets.select(is_stale[targets.indices]).transpose(n_jobs).take(stale)
        _solve_rows(self.user_sweep(targets.take(newest_fans), steps, n_jobs), items, users, newest_fans)
        _solve_rows(self.item_sweep(fans, steps, n_jobs), users, items, stale)
        _solve_rows(self.user_sweep(targets.take(touched), steps, n_jobs), items, users, touched)
        _require_finite(users[touched], items[stale])
        return self._trimmed(users), self._trimmed(items)

    def random_items(self, seed: int) -> np.ndarray:
        items = self.start(self.targets.shape[1], self.item_tail)
        items[:, : self.rank] = self._random_factors(len(items), seed)
        return items

    def _random_factors(self, count: int, seed: int) -> np.ndarray:
        start = np.random.default_rng(seed).random((count, self.rank), np.float32)
        # With nothing else to explain the mean rating, the factors must start on its side of zero.
        if self.alpha is not None or self.user_biases:
            start -= 0.5
            start *= _START if self.alpha is None else _IMPLICIT_START
        return start

    def steps(self, cg_steps: int | None) -> int | None:
        """The steps of conjugate gradient that suit these targets; None to solve exactly."""
        largest = self.targets.value_stats.largest
        if largest > _LARGEST_TARGET:
            raise InputError(f"values of size {largest:g} are past this model's limit of 1e12; rescale them")
        return None if self.size <= _EXACT_UP_TO or (self.alpha is None and largest > _ITERATED_UP_TO) else cg_steps

    def finished(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _require_finite(users, items)
        return self._trimmed(users), self._trimmed(items)

    def _trimmed(self, factors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(factors[:, : self.size])


def _require_finite(*sides: np.ndarray) -> None:
    if not all(-LARGEST_FACTOR <= side.min(initial=0) <= side.max(initial=0) <= LARGEST_FACTOR for side in sides):
        raise InputError("the factors overflowed; rescale the values, or lower alpha")


def _moved(old: np.ndarray, rows: np.ndarray, factors: np.ndarray, n_jobs: int) -> np.ndarray:
    """`factors`, with the `old` ones put in these rows."""

    def task(part: slice) -> None:
        factors[rows[part], : old.shape[1]] = old[part]

    blocks.run(task, blocks.every(len(rows), _MOVED_ROWS), n_jobs)
    return factors


def _solve_rows(sweep: HalfSweep, fixed: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> None:
    part = widened(factors[rows])
    sweep(fixed, part)
    factors[rows] = part
