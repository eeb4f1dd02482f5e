"""Coordinate system transfer, reconstructed from descriptions of Pan, Xiang, Liu and Yang's paper of 2010."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_int, check_number
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.evaluation.splits import split
from fastcf.io.archive import Archive
from fastcf.kernels.ease.low_rank import by_subspace_iteration
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.sparse.biases import SWEEPS, aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.transfer_steps import squared_error
from fastcf.models.base import ExplicitRecommender
from fastcf.models.factorization import LARGEST_FACTOR, Encoding, Problem
from fastcf.models.params import Ranges, Settings, Span, argument, check_iterations, check_seed
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors
from fastcf.models.scorers.queries import Queries
from fastcf.models.scorers.reasons import Reasons
from fastcf.models.training_data import over_items
from fastcf.runtime import blocks, memory, progress

if TYPE_CHECKING:
    pass
    from scipy.sparse.linalg import LinearOperator

# CST's factorisation U B V', whose orthonormal U and V stay near the principal coordinates of other ratings.
#
# Here orthonormal means U'U = n I, for the n rows that count. Then a coordinate is about 1 at any size of data.
_COUNT_DAMPING = 5.0
_OVERSAMPLING = 6
_CORE_TOLERANCE, _CORE_STEPS = 0.01, 30
_STEP_LENGTHS = 1.0, 0.5, 0.25, 0.1, 0.01


class Side(NamedTuple):
    """The users or the items: the target with them as its rows, and their orthonormal anchor, with its weight."""

    targets: CSR
    anchor: np.ndarray
    weight: float
    size: int  # the n of U'U = n I


class Solution(NamedTuple):
    users: np.ndarray
    core: np.ndarray
    items: np.ndarray
    losses: np.ndarray  # after each sweep


def principal_coordinates(source: CSR, rank: int, seed: int, n_jobs: int) -> np.ndarray:
    """The leading right singular vectors of `source`, as `rank` columns, or fewer if it has no more.

    An entry is 1 plus its standardised value, so both having an item and liking it count. The roots of both sides'
    counts divide it, or the most active would own every vector.
    """
    encoding = Encoding.standardising(source.data)
    rows, columns = ((counts + _COUNT_DAMPING) ** -0.5 for counts in (source.row_counts, source.column_counts))
    entries = (1 + (source.data - encoding.mean) / encoding.spread) * source.spread(rows) * columns[source.indices]
    matrix = source.with_data(entries)
    products = _operator(matrix, n_jobs), _operator(matrix.transpose(n_jobs), n_jobs)
    values, vectors = by_subspace_iteration(*products, panel_width(rank + _OVERSAMPLING), seed)
    return vectors[:rank][values[:rank] > 0.01 * values[0]].T.astype(float)


def _operator(matrix: CSR, n_jobs: int) -> LinearOperator:
    """Products with `matrix` on every thread, where SciPy's take one. They are minus the error's slope at zero."""
    from scipy.sparse.linalg import LinearOperator

    def times(columns: np.ndarray) -> np.ndarray:
        zeros = np.broadcast_to(np.float32(0), (matrix.shape[0], columns.shape[1]))
        return -squared_error(matrix, zeros, widened(columns), n_jobs)[1]

    return LinearOperator(matrix.shape, times, matmat=times, dtype=np.float32)


def orthonormal(factors: np.ndarray, size: int) -> np.ndarray:
    """The nearest matrix to `factors` whose columns are orthogonal, with the squared length `size`."""
    squares, rotation = np.linalg.eigh(factors.T @ factors / size)
    return factors @ ((rotation / np.sqrt(squares)) @ rotation.T)


def solve(users: Side, items: Side, penalty: float, iterations: int, n_jobs: int) -> Solution:
    """Minimise the squared error, plus each side's weighted squared distance from its anchor, plus penalty |B|²."""
    left, right = users.anchor, items.anchor
    core, losses = np.zeros((left.shape[1], right.shape[1])), np.empty(iterations)
    for sweep in range(iterations):
        if len(left) <= len(right):  # its dense work is on the rows, so the smaller side gives them
            core = _least_squares(users.targets, left, core, right, penalty, n_jobs)
        else:
            core = _least_squares(items.targets, right, core.T, left, penalty, n_jobs).T
        left, _ = _stepped(users, left, core, right, penalty, n_jobs)
        right, loss = _stepped(items, right, core.T, left, penalty, n_jobs)
        losses[sweep] = loss + _pull(users, left) + penalty * np.square(core).sum()
        progress.report("Factorising", sweep + 1, iterations)
    return Solution(left, core, right, losses)


def _least_squares(
    targets: CSR, left: np.ndarray, core: np.ndarray, right: np.ndarray, penalty: float, n_jobs: int
) -> np.ndarray:
    """The best core, by conjugate gradient from the last. Each of its steps lowers the loss."""
    from scipy.sparse.linalg import LinearOperator, cg

    fixed, zeros = widened(right), targets.with_data(np.zeros(targets.nnz))

    def slope(matrix: CSR, flat: np.ndarray) -> np.ndarray:
        slopes = squared_error(matrix, left @ flat.reshape(core.shape), fixed, n_jobs)[1]
        return (left.T @ slopes).ravel() + penalty * flat

    curvature = LinearOperator((core.size, core.size), lambda flat: slope(zeros, flat), dtype=float)
    step, _ = cg(curvature, -slope(targets, core.ravel()), rtol=_CORE_TOLERANCE, maxiter=_CORE_STEPS)
    return core + step.reshape(core.shape)


def _stepped(
    side: Side, own: np.ndarray, core: np.ndarray, other: np.ndarray, penalty: float, n_jobs: int
) -> tuple[np.ndarray, float]:
    """One side after a step that keeps it orthonormal, and its error plus its pull. No step may raise those."""
    other = widened(other)
    error, slopes = squared_error(side.targets, own @ core, other, n_jobs)
    loss = error + _pull(side, own)
    gradient = _tangent(side, own, slopes @ core.T + side.weight * (own - side.anchor))

    # Nearly Newton's step: the other side is orthonormal, so each of a row's ratings adds about B B' to its curvature.
    squares, rotation = np.linalg.eigh(core @ core.T)
    curvatures = np.outer(side.targets.row_counts + penalty / side.size, squares) + side.weight
    direction = _tangent(side, own, (gradient @ rotation / curvatures) @ rotation.T)
    for length in _STEP_LENGTHS:
        moved = orthonormal(own - length * direction, side.size)
        moved_loss = squared_error(side.targets, moved @ core, other, n_jobs)[0] + _pull(side, moved)
        if moved_loss < loss:
            return moved, moved_loss
    return own, loss


def _tangent(side: Side, own: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The part of a direction that leaves `own` orthonormal, to first order."""
    overlap = own.T @ direction / side.size
    return direction - own @ ((overlap + overlap.T) / 2)


def _pull(side: Side, own: np.ndarray) -> float:
    """The weighted squared distance from the anchor. Both have the same length, so one product gives it."""
    return 2 * side.weight * float(side.size * own.shape[1] - np.vdot(own, side.anchor))


_USER_PENALTY, _ITEM_PENALTY = 5.0, 3.0  # on the biases
_PENALTIES = (12.0, 3.0, 0.75, 0.2, 0.05)  # the first suits real ratings, and the others data with less noise
_HELD_OUT, _FEWEST_HELD_OUT = 0.1, 30
_VISITOR_PENALTY = 1.0  # a visitor has no anchor, and is known only to have coordinates of about 1
_check_weight = partial(check_number, least=0.001, most=1e6)


@dataclass(eq=False, repr=False)
class CST(ExplicitRecommender):
    """Predicts from users' and items' coordinates, which stay near those that they have in other domains.

    `fit` takes `source`, the same users' ratings or clicks of other items, and `item_source`, other users' ratings or
    clicks of the same items. The target stands in for one that is left out.

    Parameters
    ----------
    factors : int, default 10
        The coordinates of each user and item.
    iterations : int, default 3
        Sweeps over the core, the users and the items.
    regularization : float, optional
        The penalty on the core, for each user and item of the target. By default it is 12, or less if that predicts
        a held-out tenth of the ratings clearly better.
    source_weight, item_source_weight : float, default 1
        How firmly the users, and the items, are held to their coordinates.
    random_state : int or None, default 0
        The seed of the singular value decompositions.
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    source_names = ("source", "item_source")
    sources_apart = ("item_source",)
    sources_optional = True
    defaults = {"explicit": {"regularization": None}}

    factors: int = argument(partial(check_int, most=256), 10)
    _: KW_ONLY
    iterations: int = argument(check_iterations, 3)
    regularization: float | None = argument(_check_weight)
    source_weight: float = argument(_check_weight, 1.0)
    item_source_weight: float = argument(_check_weight, 1.0)
    random_state: int | None = argument(check_seed, 0)

    @property
    def losses_(self) -> np.ndarray:
        """The loss after each sweep."""
        return cast(_Scorer, self.fitted.scorer).losses

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        weight = Span(0.3, 30.0)
        return {
            "factors": Span(3, 40),
            "regularization": Span(0.1, 30.0),
            "source_weight": weight,
            "item_source_weight": weight,
        }

    def calibrate(self, ratings: Ratings, settings: Settings) -> Settings:
        if settings.regularization is not None:
            return settings
        if _HELD_OUT * len(ratings) < _FEWEST_HELD_OUT:
            return settings.replaced(regularization=_PENALTIES[0])
        train, test = split(ratings, _HELD_OUT, settings.random_state)
        factorize = _Factorizer(train.with_side_data_of(ratings), settings)
        chosen, least = _PENALTIES[0], factorize.squared_errors(_PENALTIES[0], test.matrix)
        for penalty in _PENALTIES[1:]:
            errors = factorize.squared_errors(penalty, test.matrix)
            gains = lead_is_clear(-errors, -least) if chosen == _PENALTIES[0] else errors.sum() < least.sum()
            if not gains:
                break
            chosen, least = penalty, errors
        return settings.replaced(regularization=chosen)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        factorize = _Factorizer(ratings, settings)
        problem, baseline, found = factorize.problem, factorize.baseline, factorize(settings.regularization)
        item_factors = np.einsum("ik,jk->ij", found.items, found.core)
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        user_factors = np.column_stack([found.users, baseline.rows(problem.targets), np.ones(len(found.users))])
        item_factors = np.column_stack([item_factors, np.ones(len(item_factors)), baseline.columns])
        factors = user_factors.astype(np.float32, order="C"), item_factors.astype(np.float32, order="C")
        return _Scorer(problem._replace(rank=len(found.core)), *factors, {"item": ratings.items}, losses=found.losses)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        rank = int(stored.array("rank", np.int64, (), 1, settings.factors))
        users, items = (
            stored.array(f"{side}_factors", np.float32, (count, rank + 2), -LARGEST_FACTOR, LARGEST_FACTOR)
            for side, count in zip(("user", "item"), ratings.shape, strict=True)
        )
        losses = stored.array("losses", np.float64, (None,))
        return _Scorer(_problem(ratings, rank), users, items, {"item": ratings.items}, losses=losses)


class _Factorizer:
    """The biases and the anchors of some ratings, which serve to factorise them under any penalty."""

    def __init__(self, ratings: Ratings, settings: Settings):
        self.settings, self.problem = settings, _problem(ratings, settings.factors)
        targets = self.problem.targets
        self.baseline = fit_baseline(aggregator_of(targets), False, SWEEPS, _USER_PENALTY, _ITEM_PENALTY)
        residuals = targets.with_data(targets.data - self.baseline.estimates(targets))
        of_users = ratings.sources.get("source", ratings).matrix.transpose(settings.n_jobs)
        of_items = (
            over_items(ratings.sources["item_source"], ratings.items)
            if "item_source" in ratings.sources
            else ratings.matrix
        )
        cells = (sum(of_users.shape) + sum(of_items.shape)) * (settings.factors + 16)
        memory.require(40 * cells, f"a model with {settings.factors:,} factors", "lower factors")
        self.rated = np.count_nonzero(residuals.row_counts) + np.count_nonzero(residuals.column_counts)
        with blocks.library_threads(1):  # its products are too thin to gain from more, which could change their sums
            self.users = _side(residuals, of_users, settings.source_weight, settings)
            self.items = _side(residuals.transpose(settings.n_jobs), of_items, settings.item_source_weight, settings)

    def __call__(self, penalty: float) -> Solution:
        with blocks.library_threads(1):
            return solve(self.users, self.items, penalty * self.rated, self.settings.iterations, self.settings.n_jobs)

    def squared_errors(self, penalty: float, held_out: CSR) -> np.ndarray:
        """Each user's summed squared error on other ratings, under this penalty."""
        found, users, items = self(penalty), held_out.entry_rows(), held_out.indices
        scores = np.einsum("uk,uk->u", np.einsum("uj,jk->uk", found.users, found.core)[users], found.items[items])
        scores += self.baseline.rows(self.problem.targets)[users] + self.baseline.columns[items]
        return np.bincount(users, np.square(self.problem.encoding.decoded(scores) - held_out.data))


def _side(targets: CSR, source: CSR, weight: float, settings: Settings) -> Side:
    """The rows of `targets`, anchored by a source that has them as its columns."""
    count = int(np.count_nonzero(targets.row_counts + source.column_counts))
    coordinates = principal_coordinates(source, settings.factors, settings.random_state, settings.n_jobs)
    return Side(targets, orthonormal(coordinates, count), weight, count)


def _problem(ratings: Ratings, rank: int) -> Problem:
    """The ridge regression that gives a visitor their coordinates and their bias."""
    encoding = Encoding.standardising(ratings.matrix.data)
    plain = Problem(encoding.targets(ratings), rank, _VISITOR_PENALTY, encoding=encoding)
    return plain._replace(user_biases=(_USER_PENALTY, HELD), user_tail=np.array([[0, 1]]), item_tail=np.array([[1, 0]]))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Scorer(Factors):
    losses: np.ndarray

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """A user's ratings explain what they would give a visitor. The anchor explains the difference."""
        found = super().explain(queries, items)
        return [reasons._replace(rest="baseline and anchor") for reasons in found] if queries.known else found

    def learned(self) -> Mapping[str, Any]:
        return {**super().learned(), "rank": np.int64(self.problem.rank), "losses": self.losses}
