"""Coordinate system transfer, reconstructed from descriptions of Pan, Xiang, Liu and Yang's paper of 2010."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastcf.errors import check_int, check_number
from fastcf.evaluation.noise import lead_is_clear
from fastcf.evaluation.splits import split
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.sparse.biases import SWEEPS, aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.arguments import Settings, argument, check_iterations, check_seed
from fastcf.models.base import ExplicitRecommender
from fastcf.models.domains import over_items
from fastcf.models.factorization import LARGEST_FACTOR, Encoding, Problem
from fastcf.models.queries import Queries
from fastcf.models.ranges import Ranges, Span
from fastcf.models.reasons import Reasons
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.factors import Factors
from fastcf.models.transfer.coordinates import Side, Solution, orthonormal, principal_coordinates, solve
from fastcf.ratings import Ratings
from fastcf.runtime import blocks, memory

if TYPE_CHECKING:
    pass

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

    def calibrate(self, ratings: Ratings, settings: Settings, **sources: Ratings) -> Settings:
        if settings.regularization is not None:
            return settings
        if _HELD_OUT * len(ratings) < _FEWEST_HELD_OUT:
            return settings.replaced(regularization=_PENALTIES[0])
        train, test = split(ratings, _HELD_OUT, settings.random_state)
        factorize = _Factorizer(train, settings, sources)
        chosen, least = _PENALTIES[0], factorize.squared_errors(_PENALTIES[0], test.matrix)
        for penalty in _PENALTIES[1:]:
            errors = factorize.squared_errors(penalty, test.matrix)
            gains = lead_is_clear(-errors, -least) if chosen == _PENALTIES[0] else errors.sum() < least.sum()
            if not gains:
                break
            chosen, least = penalty, errors
        return settings.replaced(regularization=chosen)

    def build(self, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        factorize = _Factorizer(ratings, settings, sources)
        problem, baseline, found = factorize.problem, factorize.baseline, factorize(settings.regularization)
        item_factors = np.einsum("ik,jk->ij", found.items, found.core)
        # Users end with (bias, 1) and items with (1, bias), so their product adds both biases.
        user_factors = np.column_stack([found.users, baseline.rows(problem.targets), np.ones(len(found.users))])
        item_factors = np.column_stack([item_factors, np.ones(len(item_factors)), baseline.columns])
        factors = user_factors.astype(np.float32, order="C"), item_factors.astype(np.float32, order="C")
        return _Scorer(problem._replace(rank=len(found.core)), *factors, {"item": ratings.items}, losses=found.losses)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        rank = int(stored.array("rank", np.int64, (), 1, settings.factors))
        users, items = (
            stored.array(f"{side}_factors", np.float32, (count, rank + 2), -LARGEST_FACTOR, LARGEST_FACTOR)
            for side, count in zip(("user", "item"), ratings.shape, strict=True)
        )
        losses = stored.array("losses", np.float64, (None,))
        return _Scorer(_problem(ratings, rank), users, items, {"item": ratings.items}, losses=losses)


class _Factorizer:
    """The biases and the anchors of some ratings, which serve to factorise them under any penalty."""

    def __init__(self, ratings: Ratings, settings: Settings, sources: Mapping[str, Ratings]):
        self.settings, self.problem = settings, _problem(ratings, settings.factors)
        targets = self.problem.targets
        self.baseline = fit_baseline(aggregator_of(targets), False, SWEEPS, _USER_PENALTY, _ITEM_PENALTY)
        residuals = targets.with_data(targets.data - self.baseline.estimates(targets))
        of_users = sources.get("source", ratings).matrix.transpose(settings.n_jobs)
        of_items = over_items(sources["item_source"], ratings.items) if "item_source" in sources else ratings.matrix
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
