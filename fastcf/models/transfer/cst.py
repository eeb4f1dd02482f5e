"""Coordinate system transfer (CST), which predicts ratings with help from two other domains.

The target is factorised as U B V', where B is a small "core" matrix. U and V are orthonormal, and are pulled towards
"anchors": the principal coordinates of the same users and items in the other domains.

Here orthonormal means U'U = n I, for the n rows that have ratings. A coordinate is then about 1 at any size of data.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from fastcf.data.ratings import Ratings
from fastcf.errors import check_int, check_number
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.evaluation.splits import split
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.sparse.biases import SWEEPS, aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.svd import by_subspace_iteration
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

_USER_BIAS_PENALTY = 5.0
_ITEM_BIAS_PENALTY = 3.0
_VISITOR_PENALTY = 1.0  # a visitor has no anchor, and is known only to have coordinates of about 1

# Choosing `regularization`. The first candidate suits real ratings, and the others suit data with less noise.
_CORE_PENALTIES = (12.0, 3.0, 0.75, 0.2, 0.05)
_VALIDATION_SHARE = 0.1
_MIN_VALIDATION_RATINGS = 30

# Finding the anchors.
_COUNT_DAMPING = 5.0  # added to each user's and item's count of ratings before dividing by its square root
_OVERSAMPLING = 6  # extra vectors in the subspace iteration, which make the leading ones more accurate
_MIN_SINGULAR_SHARE = 0.01  # a vector is dropped if its value is at most this share of the largest

# The solver.
_CORE_TOLERANCE = 0.01  # the relative residual at which conjugate gradient stops
_MAX_CORE_STEPS = 30
_BYTES_PER_FACTOR = 40  # an estimate of the peak memory, for each coordinate of each user and item
_STEP_LENGTHS = 1.0, 0.5, 0.25, 0.1, 0.01  # tried in turn, until one lowers the loss

_check_weight = partial(check_number, least=0.001, most=1e6)


class Side(NamedTuple):
    """What the solver needs to know about the users, or about the items."""

    targets: CSR  # the target domain, with this side as its rows
    anchor: np.ndarray  # this side's orthonormal coordinates in the source domain
    weight: float  # the penalty on the squared distance from the anchor
    size: int  # the n of U'U = n I


class Solution(NamedTuple):
    """The fitted factorisation U B V' of the ratings: user coordinates U, a small core matrix B, item coordinates V."""

    users: np.ndarray
    core: np.ndarray
    items: np.ndarray
    losses: np.ndarray  # after each sweep


@dataclass(eq=False, repr=False)
class CST(ExplicitRecommender):
    """Predicts ratings from user and item coordinates that stay near those learned in other domains.

    `fit` takes `source`, the same users' ratings or clicks of other items, and `item_source`, other users' ratings or
    clicks of the same items. The target is used in place of a source that is left out.

    This is reconstructed from descriptions of Pan, Xiang, Liu and Yang (2010), "Transfer Learning in Collaborative
    Filtering for Sparsity Reduction".

    Parameters
    ----------
    factors : int, default 10
        The number of coordinates (latent factors) for each user and item.
    iterations : int, default 3
        Sweeps over the core, the users and the items.
    regularization : float, optional
        The penalty on the core, for each user and item of the target. By default it is 12, or less if that predicts
        a held-out tenth of the ratings clearly better.
    source_weight, item_source_weight : float, default 1
        How strongly the users, and the items, are pulled towards their coordinates in the other domain.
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
        return cast(_CSTScorer, self.fitted.scorer).losses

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
        if _VALIDATION_SHARE * len(ratings) < _MIN_VALIDATION_RATINGS:
            return settings.replaced(regularization=_CORE_PENALTIES[0])
        train, test = split(ratings, _VALIDATION_SHARE, settings.random_state)
        factorize = _Factorizer(train.with_side_data_of(ratings), settings)
        chosen, chosen_errors = _CORE_PENALTIES[0], factorize.squared_errors(_CORE_PENALTIES[0], test.matrix)
        for penalty in _CORE_PENALTIES[1:]:
            errors = factorize.squared_errors(penalty, test.matrix)
            # Leaving the first candidate needs a statistically clear gain. After that, any gain will do.
            is_better = (
                lead_is_clear(-errors, -chosen_errors)
                if chosen == _CORE_PENALTIES[0]
                else errors.sum() < chosen_errors.sum()
            )
            if not is_better:
                break
            chosen, chosen_errors = penalty, errors
        return settings.replaced(regularization=chosen)

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        factorize = _Factorizer(ratings, settings)
        problem, baseline, found = factorize.problem, factorize.baseline, factorize(settings.regularization)
        item_factors = np.einsum("ik,jk->ij", found.items, found.core)
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        user_factors = np.column_stack([found.users, baseline.rows(problem.targets), np.ones(len(found.users))])
        item_factors = np.column_stack([item_factors, np.ones(len(item_factors)), baseline.columns])
        factors = user_factors.astype(np.float32, order="C"), item_factors.astype(np.float32, order="C")
        return _CSTScorer(
            replace(problem, rank=len(found.core)), *factors, {"item": ratings.items}, losses=found.losses
        )

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        rank = int(stored.array("rank", np.int64, (), 1, settings.factors))
        users, items = (
            stored.array(f"{side}_factors", np.float32, (count, rank + 2), -LARGEST_FACTOR, LARGEST_FACTOR)
            for side, count in zip(("user", "item"), ratings.shape, strict=True)
        )
        losses = stored.array("losses", np.float64, (None,))
        return _CSTScorer(_visitor_problem(ratings, rank), users, items, {"item": ratings.items}, losses=losses)


@dataclass(frozen=True, eq=False, kw_only=True)
class _CSTScorer(Factors):
    """A factor scorer that also keeps the loss after each sweep."""

    losses: np.ndarray

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """Split each item's score into the contributions of the user's ratings.

        A known user's ratings get the credit that they would get for a new user. The rest is put down to the baseline
        and the "anchor": the coordinates from the source domain that the user's own were pulled towards.
        """
        found = super().explain(queries, items)
        return [reasons._replace(rest="baseline and anchor") for reasons in found] if queries.known else found

    def learned(self) -> Mapping[str, Any]:
        return {**super().learned(), "rank": np.int64(self.problem.rank), "losses": self.losses}


class _Factorizer:
    """Factorises the same ratings under several penalties, computing the biases and starting coordinates only once."""

    def __init__(self, ratings: Ratings, settings: Settings):
        self.settings, self.problem = settings, _visitor_problem(ratings, settings.factors)
        targets = self.problem.targets
        self.baseline = fit_baseline(aggregator_of(targets), False, SWEEPS, _USER_BIAS_PENALTY, _ITEM_BIAS_PENALTY)
        residuals = targets.with_data(targets.data - self.baseline.estimates(targets))
        user_source = ratings.sources.get("source", ratings).matrix.transpose(settings.n_jobs)
        item_source = (
            over_items(ratings.sources["item_source"], ratings.items)
            if "item_source" in ratings.sources
            else ratings.matrix
        )
        cells = (sum(user_source.shape) + sum(item_source.shape)) * (settings.factors + 16)
        memory.require(_BYTES_PER_FACTOR * cells, f"a model with {settings.factors:,} factors", "lower factors")
        self.used_rows = np.count_nonzero(residuals.row_counts) + np.count_nonzero(residuals.column_counts)
        # These products are too thin to gain from more BLAS threads, and threads could change the rounding.
        with blocks.library_threads(1):
            self.users = _anchored_side(residuals, user_source, settings.source_weight, settings)
            self.items = _anchored_side(
                residuals.transpose(settings.n_jobs), item_source, settings.item_source_weight, settings
            )

    def __call__(self, penalty: float) -> Solution:
        with blocks.library_threads(1):
            return solve(
                self.users, self.items, penalty * self.used_rows, self.settings.iterations, self.settings.n_jobs
            )

    def squared_errors(self, penalty: float, held_out: CSR) -> np.ndarray:
        """Factorise under this `penalty`, and return each user's summed squared error on the `held_out` ratings."""
        found, users, items = self(penalty), held_out.entry_rows(), held_out.indices
        scores = np.einsum("uk,uk->u", np.einsum("uj,jk->uk", found.users, found.core)[users], found.items[items])
        scores += self.baseline.rows(self.problem.targets)[users] + self.baseline.columns[items]
        return np.bincount(users, np.square(self.problem.encoding.decoded(scores) - held_out.data))


def _anchored_side(targets: CSR, source: CSR, weight: float, settings: Settings) -> Side:
    """Prepare the solver's input for the users or items that are the rows of `targets`.

    It includes their anchor: the coordinates that they are pulled towards. Those are the leading singular vectors of
    `source`, which has the same users or items as its columns.
    """
    count = int(np.count_nonzero(targets.row_counts + source.column_counts))
    coordinates = principal_coordinates(source, settings.factors, settings.random_state, settings.n_jobs)
    return Side(targets, orthonormal(coordinates, count), weight, count)


def _visitor_problem(ratings: Ratings, rank: int) -> Problem:
    """Return the ridge regression that finds a visitor's coordinates and bias from the visitor's ratings."""
    encoding = Encoding.standardising(ratings.matrix.data)
    return Problem(
        targets=encoding.targets(ratings),
        rank=rank,
        regularization=_VISITOR_PENALTY,
        encoding=encoding,
        user_biases=(_USER_BIAS_PENALTY, HELD),
        user_tail=np.array([[0, 1]]),
        item_tail=np.array([[1, 0]]),
    )


def principal_coordinates(source: CSR, rank: int, seed: int, n_jobs: int) -> np.ndarray:
    """Return the leading right singular vectors of `source`, as an array with at most `rank` columns.

    Each entry is first replaced by 1 plus its standardised value, so both having an item and liking it count. It is
    then divided by the square roots of its row's and column's counts. Otherwise the most active users and items would
    dominate every vector.
    """
    encoding = Encoding.standardising(source.data)
    rows, columns = ((counts + _COUNT_DAMPING) ** -0.5 for counts in (source.row_counts, source.column_counts))
    entries = (1 + (source.data - encoding.mean) / encoding.spread) * source.spread(rows) * columns[source.indices]
    values, vectors = by_subspace_iteration(source.with_data(entries), panel_width(rank + _OVERSAMPLING), seed, n_jobs)
    return vectors[:rank][values[:rank] > _MIN_SINGULAR_SHARE * values[0]].T.astype(float)


def solve(users: Side, items: Side, penalty: float, iterations: int, n_jobs: int) -> Solution:
    """Factorise the ratings as U B V' (user coordinates, a small core matrix, item coordinates) by alternating steps.

    U and V start at their anchors, the coordinates found in the source domains. The loss is the squared error, plus the
    weighted squared distances of U and V from their anchors, plus penalty * |B|².
    """
    left, right = users.anchor, items.anchor
    core, losses = np.zeros((left.shape[1], right.shape[1])), np.empty(iterations)
    for sweep in range(iterations):
        if len(left) <= len(right):  # the dense work grows with the rows, so the smaller side is used as the rows
            core = _solve_core(users.targets, left, core, right, penalty, n_jobs)
        else:
            core = _solve_core(items.targets, right, core.T, left, penalty, n_jobs).T
        left, _ = _update_side(users, left, core, right, penalty, n_jobs)
        right, loss = _update_side(items, right, core.T, left, penalty, n_jobs)
        losses[sweep] = loss + _anchor_loss(users, left) + penalty * np.square(core).sum()
        progress.report("Factorising", sweep + 1, iterations)
    return Solution(left, core, right, losses)


def _solve_core(
    targets: CSR, left: np.ndarray, core: np.ndarray, right: np.ndarray, penalty: float, n_jobs: int
) -> np.ndarray:
    """Return the core that best fits `targets` as left @ core @ right.T, with `left` and `right` fixed.

    Conjugate gradient starts from the given `core`, so stopping early cannot raise the loss.
    """
    fixed, zeros = widened(right), targets.with_data(np.zeros(targets.nnz))

    def slope(matrix: CSR, flat: np.ndarray) -> np.ndarray:
        slopes = squared_error(matrix, left @ flat.reshape(core.shape), fixed, n_jobs)[1]
        return (left.T @ slopes).ravel() + penalty * flat

    curvature = LinearOperator((core.size, core.size), lambda flat: slope(zeros, flat), dtype=float)
    step, _ = cg(curvature, -slope(targets, core.ravel()), rtol=_CORE_TOLERANCE, maxiter=_MAX_CORE_STEPS)
    return core + step.reshape(core.shape)


def _update_side(
    side: Side, own: np.ndarray, core: np.ndarray, other: np.ndarray, penalty: float, n_jobs: int
) -> tuple[np.ndarray, float]:
    """Take one descent step on the user or item coordinates `own`, and keep them orthonormal.

    Return the new coordinates and their loss: the squared error, plus the penalty for their distance from those found
    in the source domain. If no step length lowers the loss, the coordinates are returned unchanged.
    """
    other = widened(other)
    error, slopes = squared_error(side.targets, own @ core, other, n_jobs)
    loss = error + _anchor_loss(side, own)
    gradient = _tangent(side, own, slopes @ core.T + side.weight * (own - side.anchor))

    # Nearly Newton's step: the other side is orthonormal, so each of a row's ratings adds about B B' to its curvature.
    squares, rotation = np.linalg.eigh(core @ core.T)
    curvatures = np.outer(side.targets.row_counts + penalty / side.size, squares) + side.weight
    direction = _tangent(side, own, (gradient @ rotation / curvatures) @ rotation.T)
    for length in _STEP_LENGTHS:
        moved = orthonormal(own - length * direction, side.size)
        moved_loss = squared_error(side.targets, moved @ core, other, n_jobs)[0] + _anchor_loss(side, moved)
        if moved_loss < loss:
            return moved, moved_loss
    return own, loss


def orthonormal(factors: np.ndarray, size: int) -> np.ndarray:
    """Return the nearest matrix to `factors` whose columns are orthogonal and have the squared length `size`."""
    squares, rotation = np.linalg.eigh(factors.T @ factors / size)
    return factors @ ((rotation / np.sqrt(squares)) @ rotation.T)


def _tangent(side: Side, own: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return the part of `direction` that keeps `own` orthonormal, to first order."""
    overlap = own.T @ direction / side.size
    return direction - own @ ((overlap + overlap.T) / 2)


def _anchor_loss(side: Side, own: np.ndarray) -> float:
    """Return the weighted squared distance of the coordinates `own` from `side.anchor`, those in the source domain.

    Both have the same known norm, so one dot product gives the distance.
    """
    return 2 * side.weight * float(side.size * own.shape[1] - np.vdot(own, side.anchor))
