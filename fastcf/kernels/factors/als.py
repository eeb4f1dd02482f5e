"""One half-sweep of alternating least squares (ALS): solve one side's factors while the other side's are fixed.

The implicit loss is from Hu, Koren and Volinsky (2008), "Collaborative Filtering for Implicit Feedback Datasets".
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError, check_int, check_number
from fastcf.kernels import costs
from fastcf.kernels.factors import solvers
from fastcf.kernels.factors.products import PANEL, as_panels, panel_width, product, widened
from fastcf.kernels.factors.solvers import Linear
from fastcf.kernels.sparse.building import as_csr
from fastcf.kernels.sparse.csr import CSR, SparseLike
from fastcf.runtime import blocks

HELD = np.inf  # a factor with this bias penalty is not solved, and keeps its starting value
_GRAM_ROWS = 256  # few enough rows to stay in the cache, and to sum accurately in float32
_GRAM_PARTS = 16  # fixed, so that the sum's order does not depend on the thread count
_PARALLEL_GRAM_WORK = 1e8  # fewer multiplications do not pay for threads


def gram_matrix(fixed: np.ndarray, weights: np.ndarray | None = None, n_jobs: int = -1) -> np.ndarray:
    """Return `fixed.T @ diag(weights) @ fixed`. `fixed` must be `widened`."""
    width, starts = fixed.shape[1], range(0, len(fixed), _GRAM_ROWS)
    parts = np.zeros((_GRAM_PARTS if fixed.size * width > _PARALLEL_GRAM_WORK else 1, width, width))

    def task(part: int) -> None:
        for start in starts[part :: len(parts)]:
            rows = fixed[start : start + _GRAM_ROWS]
            left = rows if weights is None else rows * weights[start : start + _GRAM_ROWS, None].astype(np.float32)
            parts[part] += product(left.T, as_panels(rows))

    blocks.run(task, [(part,) for part in range(len(parts))], n_jobs)
    return parts.sum(axis=0)


class HalfSweep:
    """Runs half of an ALS iteration: it updates the factors of the matrix's rows, with those of its columns fixed.

    It is set up once and called in every iteration. `als_update` explains the arguments.
    """

    def __init__(
        self,
        matrix: CSR,
        size: int,
        regularization: ArrayLike,
        alpha: float | None = None,
        column_weights: np.ndarray | None = None,
        bias_penalties: Sequence[float] = (),
        cg_steps: int | None = 3,
        n_jobs: int = -1,
    ):
        self.size, self.implicit, self.cg_steps, self.n_jobs = size, alpha is not None, cg_steps, n_jobs
        self.column_weights = None if column_weights is None else column_weights.astype(np.float32)
        rank, width = size - len(bias_penalties), panel_width(size)
        penalties = np.full(width, HELD, np.float32)  # the columns that pad the last panel stay 0
        penalties[:rank] = 0
        penalties[rank:size] = bias_penalties
        free = penalties < HELD
        if alpha is None:
            weight, target = Linear(1.0, 0.0), Linear(0.0, 1.0)
        else:  # the Gram matrix already counts every cell once, so an entry adds only alpha * value
            weight, target = Linear(0.0, float(alpha)), Linear(1.0, float(alpha))
        self.system = solvers.System(
            matrix=matrix.arrays,
            weight=weight,
            target=target,
            column_weights=np.empty(0, np.float32) if self.column_weights is None else self.column_weights,
            row_penalties=np.full(matrix.shape[0], regularization, np.float32),
            rank=rank,
            penalties=np.where(free, penalties, np.float32(0)),
            free=free.astype(np.float32),
        )
        counts = matrix.row_counts
        if cg_steps is None:
            row_costs = (counts + size / 3) * (costs.EXACT_TERM + costs.EXACT_TERM_CELL * size * width)
        else:
            per_factor = costs.CG_ENTRY * counts + costs.CG_ROW + costs.CG_GRAM_CELL * width * self.implicit
            row_costs = (cg_steps + 1) * width * per_factor
        self.blocks = blocks.cut(row_costs, n_jobs)
        longest = int(counts.max(initial=0))
        self.scratch = blocks.per_thread(lambda: solvers.new_scratch(longest, width))

    def __call__(
        self, fixed: np.ndarray, factors: np.ndarray, gram: np.ndarray | None = None, overshoot: float = 0.0
    ) -> None:
        """Update the rows' `factors` in place, given the columns' `fixed` factors. Both must be padded by `widened`.

        Pass `gram` if the Gram matrix of `fixed` is already known. Each change is multiplied by 1 + `overshoot`.
        """
        panels = np.empty((0, fixed.shape[1], PANEL), np.float32)
        if self.implicit:
            gram = gram_matrix(fixed, self.column_weights, self.n_jobs) if gram is None else gram
            panels = widened(as_panels(gram).reshape(-1, PANEL)).reshape(-1, len(gram), PANEL)

        solve = solvers.conjugate_gradient if self.cg_steps else solvers.exact
        steps_or_size, extra = self.cg_steps or self.size, np.float32(overshoot)

        def task(part: slice) -> None:
            solve(self.system, fixed, panels, factors, part.start, part.stop, steps_or_size, extra, self.scratch())

        blocks.run(task, self.blocks, self.n_jobs)


def _check_finite(name: str, values: ArrayLike, shape: tuple[int, ...], least: float = -np.inf) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numbers of shape {shape}, not {array.dtype} of shape {array.shape}")
    if not ((np.abs(array) < 1e18) & (array >= least)).all():
        raise InputError(f"{name} must be finite{' and not negative' if least == 0 else ''}, and under 1e18")
    return array


def als_update(
    X: SparseLike,
    fixed_factors: ArrayLike,
    start: ArrayLike | None = None,
    *,
    regularization: ArrayLike = 1.0,
    alpha: float | None = None,
    column_weights: ArrayLike | None = None,
    bias_penalties: Sequence[float] = (),
    cg_steps: int | None = None,
    n_jobs: int = -1,
) -> np.ndarray:
    """Return the float32 factors x of X's rows that best fit it, given the factors y of its columns.

    Without `alpha`, each row minimises the sum over its entries r of (r - x.y)^2. With it, the sum
    over all columns of (1 + alpha r)(p - x.y)^2, where p is 1 for an entry and 0 elsewhere. To
    either is added `regularization` (one value, or one per row) times |x|^2.

    Parameters
    ----------
    X : CSR or SciPy sparse matrix
        The ratings, or with `alpha` the strengths.
    fixed_factors : array of shape (columns, factors)
        The factors y.
    start : array of shape (rows, factors), optional
        Starting factors; by default, 0.
    regularization : float or array of shape (rows,), default 1.0
        The penalty on the squared length of x.
    alpha : float, optional
        The confidence per unit of value, for implicit feedback; by default, feedback is explicit.
    column_weights : array of shape (columns,), optional
        Scales each column's terms; by default, 1.
    bias_penalties : sequence of float, default ()
        Replaces the penalty of the last factors. Infinity holds one at its value in `start`.
    cg_steps : int, optional
        Steps of conjugate gradient from `start`, which is far faster; by default, the solve is exact.
    n_jobs : int, default -1
        Threads; -1 is every core.

    Returns
    -------
    float32 array of shape (rows, factors)
        The factors x.
    """
    matrix, fixed = as_csr(X, n_jobs), np.asarray(fixed_factors)
    rows, columns = matrix.shape
    size = check_int("the number of factors", fixed.shape[-1] if fixed.ndim else 0, max(len(bias_penalties), 1))
    _check_finite("the values of X", matrix.data, matrix.data.shape, -np.inf if alpha is None else 0)
    sweep = HalfSweep(
        matrix,
        size,
        _check_finite("regularization", regularization, (rows,) if np.ndim(regularization) else (), 0),
        None if alpha is None else check_number("alpha", alpha),
        None if column_weights is None else _check_finite("column_weights", column_weights, (columns,), 0),
        [penalty if penalty == HELD else check_number("a bias penalty", penalty) for penalty in bias_penalties],
        None if cg_steps is None else check_int("cg_steps", cg_steps),
        n_jobs,
    )
    factors = widened(np.zeros((rows, size)) if start is None else _check_finite("start", start, (rows, size)))
    sweep(widened(_check_finite("fixed_factors", fixed, (columns, size))), factors)
    return np.ascontiguousarray(factors[:, :size])
