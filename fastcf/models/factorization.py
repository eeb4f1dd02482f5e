"""The least-squares problem behind the factor models, and its solution by alternating least squares.

A half-sweep solves every row of one side (users or items) while the factors of the other side stay fixed.
The kernels need "widened" factors, whose rows are padded with zeros to a whole number of SIMD panels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels.factors.als import HalfSweep
from fastcf.kernels.factors.products import wide_zeros, widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.value_stats import ValueStats
from fastcf.models.update import Change
from fastcf.runtime import blocks, memory, progress

# For each value of the `penalty` argument: a row's penalty grows with its number of ratings to this power.
PENALTY_POWERS = {"plain": 0.0, "sqrt": 0.5, "count": 1.0}
LARGEST_FACTOR = 1e15  # up to this, float32 sums of products of factors stay finite

# The width of the interval that random starting factors are drawn from.
_EXPLICIT_START_RANGE = 0.3
_IMPLICIT_START_RANGE = 0.15
# In an update, a new item starts at this share of that range. At 0, the item and its new users would stay at 0.
_NEW_ITEM_START_SCALE = 0.1
_OVERSHOOT = 0.4  # over-relaxation; with it, five implicit sweeps rank as well as ten without
STALE_GROWTH = 1.02  # an update solves an item again each time that its ratings have grown by this factor
_COPIED_ROWS_PER_TASK = 1 << 15
_MAX_EXACT_FACTORS = 16  # up to this, an exact solve is about as fast as conjugate gradient
_MAX_CG_TARGET = 1e4  # conjugate gradient computes the sixth power of explicit targets, in float32
_MAX_TARGET = 1e12
_NEGLIGIBLE_SPREAD = 1e-12  # a standard deviation below this share of the mean is rounding error

# The constants of `default_regularization`, which were fitted to measurements.
_EXPLICIT_PENALTY_SCALE = 1.2
_IMPLICIT_PENALTY_SCALE = 1.5
_CONFIDENCE_POWER = 0.6  # the implicit penalty grows as (1 + alpha) to this power
_SPARSE_ROW_RATINGS = 4  # rows with about this many ratings, or fewer, need a clearly stronger penalty
_MAX_SPARSITY_BOOST = 4


class MatrixStats(Protocol):
    """What choosing an objective needs to know about a matrix. A `CSR` has it, and so has a matrix on a cluster."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nnz(self) -> int: ...
    @property
    def row_counts(self) -> np.ndarray: ...
    @property
    def column_counts(self) -> np.ndarray: ...
    @property
    def value_stats(self) -> ValueStats: ...


class Encoding(NamedTuple):
    """How ratings become the targets that factors are fitted to: as 1, ln(1 + value), or (value - mean) / spread."""

    binary: bool = False
    non_negative: bool = False
    mean: float = 0.0
    spread: float = 1.0
    log: bool = False

    @classmethod
    def standardising(cls, values: np.ndarray) -> Encoding:
        """Return the encoding that gives `values` a mean of 0 and a standard deviation of 1."""
        return cls.from_moments(float(values.mean()), float(values.std()))

    @classmethod
    def from_moments(cls, mean: float, spread: float) -> Encoding:
        """Return the encoding that subtracts `mean` and divides by `spread`. Constant values are only centred."""
        return cls(mean=mean, spread=spread if spread > _NEGLIGIBLE_SPREAD * abs(mean) else 1.0)

    @property
    def rescales(self) -> bool:
        return self.mean != 0 or self.spread != 1

    def targets(self, ratings: Ratings) -> CSR:
        """Convert `ratings` to the users x items matrix of values that the factors are fitted to, without dislikes."""
        if self.binary:
            return ratings.liked
        likes = ratings.likes
        if self.non_negative and likes.value_stats.signed:
            raise InputError("implicit feedback cannot take negative values; drop them, or use binary=True")
        if self.log:
            return likes.with_data(np.log1p(likes.data))
        return likes.with_data((likes.data - self.mean) / self.spread) if self.rescales else likes

    def decoded(self, products: np.ndarray) -> np.ndarray:
        """Convert products of factors back to the scale of the ratings."""
        return self.mean + self.spread * products


@dataclass(frozen=True, eq=False, kw_only=True)
class Objective:
    """The loss that a factorisation minimises, without the matrix. Workers that each hold some rows can share it.

    A row of factors has `rank` latent factors, followed by bias columns. A bias column whose penalty is `HELD` is a
    constant, and keeps its starting value.
    """

    rank: int
    regularization: float
    power: float = 0.0  # one of PENALTY_POWERS
    alpha: float | None = None  # an implicit entry r has the confidence 1 + alpha * r; None for explicit feedback
    encoding: Encoding = field(default_factory=Encoding)
    item_weights: np.ndarray | None = None  # the weight of each item's errors in the loss
    # The penalty on each bias column.
    user_biases: Sequence[float] = ()
    item_biases: Sequence[float] = ()
    # The starting values of the bias columns: a single row that all share, or one row for each user or item.
    user_tail: np.ndarray = field(default_factory=lambda: np.empty((1, 0)))
    item_tail: np.ndarray = field(default_factory=lambda: np.empty((1, 0)))

    @property
    def size(self) -> int:
        """The length of a row of factors, including the bias columns."""
        return self.rank + len(self.user_biases)

    def with_targets(self, targets: CSR) -> Problem:
        """Return the problem of minimising this loss on `targets`, an encoded users x items matrix."""
        return Problem(**dict[str, Any](vars(self), targets=targets))

    def start(self, count: int, tail: np.ndarray) -> np.ndarray:
        """Create starting factors for `count` users or items: zeros, with the bias columns set to `tail`.

        The rows are padded with zeros to the width that the kernels need.
        """
        factors = wide_zeros(count, self.size)
        factors[:, self.rank : self.size] = tail
        return factors

    def random_items(self, count: int, seed: int) -> np.ndarray:
        """Draw random starting factors for `count` items, padded with zeros to the width that the kernels need."""
        items = self.start(count, self.item_tail)
        items[:, : self.rank] = self._random_factors(count, seed)
        return items

    def _random_factors(self, count: int, seed: int) -> np.ndarray:
        factors = np.random.default_rng(seed).random((count, self.rank), np.float32)
        # An explicit model without biases must explain the mean rating with its factors, so those start positive.
        if self.alpha is not None or self.user_biases:
            factors -= 0.5
            factors *= _EXPLICIT_START_RANGE if self.alpha is None else _IMPLICIT_START_RANGE
        return factors

    def penalties(self, counts: np.ndarray) -> np.ndarray:
        """Return the L2 penalty on each row's latent factors, given each row's number of ratings."""
        return self.regularization * np.maximum(counts, 1) ** self.power

    def user_sweep(self, targets: CSR, cg_steps: int | None, n_jobs: int) -> HalfSweep:
        """Plan the half of an ALS iteration that solves for the users. `targets` is the users x items matrix to fit."""
        penalties = self.penalties(targets.row_counts)
        return HalfSweep(
            targets, self.size, penalties, self.alpha, self.item_weights, self.user_biases, cg_steps, n_jobs
        )

    def item_sweep(self, targets: CSR, cg_steps: int | None, n_jobs: int) -> HalfSweep:
        """Plan the half of an ALS iteration that solves for the items. `targets` is the items x users matrix to fit."""
        penalties = self.penalties(targets.row_counts)
        if self.item_weights is not None:  # weighting a whole row is the same as dividing its penalty
            penalties = penalties / self.item_weights
        return HalfSweep(targets, self.size, penalties, self.alpha, None, self.item_biases, cg_steps, n_jobs)

    def overshoots(self, iteration: int, iterations: int) -> tuple[float, float]:
        """Return the over-relaxation for the users and for the items in this iteration, which speeds up ALS.

        With 0.4, factors move 1.4 times the way to their least-squares solution. It is 0 for explicit models, in the
        first iteration, and for the items in the last iteration.
        """
        if self.alpha is None or iteration == 0:
            return 0.0, 0.0
        return _OVERSHOOT, _OVERSHOOT if iteration < iterations - 1 else 0.0

    def solver_steps(self, targets: MatrixStats, cg_steps: int | None) -> int | None:
        """Choose the solver: return `cg_steps` to use conjugate gradient, or None to solve exactly.

        The exact solver is chosen if it is as fast, or if conjugate gradient would overflow. Raise InputError if
        `targets` has values too large for either.
        """
        largest = targets.value_stats.largest
        if largest > _MAX_TARGET:
            raise InputError(f"values of size {largest:g} are past this model's limit of 1e12; rescale them")
        would_overflow = self.alpha is None and largest > _MAX_CG_TARGET
        return None if self.size <= _MAX_EXACT_FACTORS or would_overflow else cg_steps

    def finished(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Strip the kernels' padding from the user and item factors. Raise InputError if any factor overflowed."""
        _require_finite(users, items)
        return self._unpadded(users), self._unpadded(items)

    def _unpadded(self, factors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(factors[:, : self.size])


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(Objective):
    """An objective together with the encoded users x items matrix to factorise."""

    targets: CSR

    def solve(self, iterations: int, cg_steps: int | None, seed: int, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
        """Run ALS from a random start, and return the (user, item) factors, each with `size` columns."""
        user_count, item_count = self.targets.shape
        needed = 12 * (user_count + item_count) * (self.size + 16)  # room for three padded float32 copies
        memory.require(needed, f"a model with {self.rank:,} factors", "lower factors")
        users, items = self.start(user_count, self.user_tail), self.random_items(item_count, seed)
        steps = self.solver_steps(self.targets, cg_steps)
        update_users = self.user_sweep(self.targets, steps, n_jobs)
        update_items = self.item_sweep(self.targets.transpose(n_jobs), steps, n_jobs)
        for iteration in range(iterations):
            user_overshoot, item_overshoot = self.overshoots(iteration, iterations)
            update_users(items, users, overshoot=user_overshoot)
            update_items(users, items, overshoot=item_overshoot)
            progress.report("Factorising", iteration + 1, iterations)
        return self.finished(users, items)

    def solve_changed(
        self, old: tuple[np.ndarray, np.ndarray], change: Change, cg_steps: int | None, seed: int, n_jobs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (user, item) factors after an update, starting from the `old` factors.

        Only the users with new ratings, and the stale items (whose ratings have grown enough), are solved again.
        """
        targets, steps = self.targets, self.solver_steps(self.targets, cg_steps)
        users, items = self.start(targets.shape[0], self.user_tail), self.start(targets.shape[1], self.item_tail)
        _copy_rows(old[0], users, change.users, n_jobs)
        _copy_rows(old[1], items, change.items, n_jobs)
        new_items = np.delete(np.arange(len(items)), change.items)
        items[new_items, : self.rank] = _NEW_ITEM_START_SCALE * self._random_factors(len(new_items), seed)

        touched, stale = change.touched_users(), change.stale_items(STALE_GROWTH)
        is_stale = np.zeros(targets.shape[1], bool)
        is_stale[stale] = True
        # A stale item is solved from its users' factors, so the users who have just rated one are solved first.
        new_raters = np.unique(change.pairs.entry_rows()[is_stale[change.pairs.indices]])
        _solve_rows(self.user_sweep(targets.take(new_raters), steps, n_jobs), items, users, new_raters)
        _solve_rows(self.item_sweep(of_columns(targets, stale, n_jobs), steps, n_jobs), users, items, stale)
        _solve_rows(self.user_sweep(targets.take(touched), steps, n_jobs), items, users, touched)
        _require_finite(users[touched], items[stale])
        return self._unpadded(users), self._unpadded(items)


def of_columns(matrix: CSR, columns: np.ndarray, n_jobs: int) -> CSR:
    """Return a matrix with a row for each of these `columns` of `matrix`. The other columns are never transposed."""
    is_wanted = np.zeros(matrix.shape[1], bool)
    is_wanted[columns] = True
    return matrix.select(is_wanted[matrix.indices]).transpose(n_jobs).take(columns)


def default_regularization(targets: MatrixStats, alpha: float | None, power: float) -> float:
    """Return a penalty that suits the density of `targets`. `alpha` and `power` are as in `Objective`.

    The fewer ratings a row has, the more of what a factor could fit is noise.
    """
    used_rows = np.count_nonzero(targets.row_counts) + np.count_nonzero(targets.column_counts)
    ratings_per_row = targets.nnz / used_rows
    sparsity_boost = min(1 + _SPARSE_ROW_RATINGS / ratings_per_row, _MAX_SPARSITY_BOOST)
    scale = _EXPLICIT_PENALTY_SCALE if alpha is None else _IMPLICIT_PENALTY_SCALE * (1 + alpha) ** _CONFIDENCE_POWER
    # The rule is for the "sqrt" penalty. Under another power, a typical row gets the same total penalty.
    typical_count = 2 * ratings_per_row  # each rating belongs to a user and to an item
    return float(sparsity_boost**0.5 * scale * typical_count ** (PENALTY_POWERS["sqrt"] - power))


def _require_finite(*sides: np.ndarray) -> None:
    if not all(-LARGEST_FACTOR <= side.min(initial=0) <= side.max(initial=0) <= LARGEST_FACTOR for side in sides):
        raise InputError("the factors overflowed; rescale the values, or lower alpha")


def _copy_rows(old: np.ndarray, factors: np.ndarray, rows: np.ndarray, n_jobs: int) -> None:
    """Copy row i of `old` into the first columns of row `rows[i]` of `factors`, which may be wider."""

    def task(part: slice) -> None:
        factors[rows[part], : old.shape[1]] = old[part]

    blocks.run(task, blocks.every(len(rows), _COPIED_ROWS_PER_TASK), n_jobs)


def _solve_rows(sweep: HalfSweep, fixed: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> None:
    """Solve only these `rows` of `factors` again, in place, given the `fixed` factors of the other side.

    `sweep` is the ALS step to run, and must have been planned for just those rows.
    """
    part = widened(factors[rows])
    sweep(fixed, part)
    factors[rows] = part
