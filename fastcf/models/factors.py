"""What ALS and CMF share: scores that are products of user and item factors."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.io.archive import Archive
from fastcf.kernels.factors.als import HELD, gram_matrix
from fastcf.kernels.factors.products import pair_products, widened
from fastcf.kernels.scoring.lists import FactorTop, Lists, Request
from fastcf.kernels.sparse.csr import CSR, frozen, identity
from fastcf.kernels.sparse.sums import row_means
from fastcf.models.base import MOST_ITERATIONS, Recommender
from fastcf.models.factorization import LARGEST_FACTOR, PENALTY_POWERS, Problem
from fastcf.models.reasons import Causes, Reasons
from fastcf.ranking import Ranking
from fastcf.ratings import Ratings

MOST_FACTORS = 4096
# Under implicit feedback only items have a bias, which learns their popularity. Users end with a 1.
_POPULARITY = {
    "user_biases": (HELD,),
    "item_biases": (1.0,),
    "user_tail": np.ones((1, 1)),
    "item_tail": np.zeros((1, 1)),
}


@dataclass(eq=False, repr=False)
class FactorModel(Recommender):
    """A score is mean + spread * (user_factors[u] . item_factors[i]). Biases are the last columns of those."""

    factors: int | None = None
    _: KW_ONLY
    iterations: int | None = None
    regularization: float | None = None
    alpha: float | None = None
    binary: bool | None = None
    biases: bool | None = None
    penalty: str | None = None
    cg_steps: int | None = 3
    random_state: int = 0

    def _checked(self) -> Self:
        """Fill in what depends only on the feedback, and check every argument."""
        explicit = self.feedback == "explicit"
        self._fill(binary=not explicit, biases=explicit, alpha=2.0)
        if check_choice("binary", self.binary, (False, True)) and explicit:
            raise InputError('binary drops the ratings that feedback="explicit" predicts')
        check_choice("biases", self.biases, (False, True))
        check_int("factors", self.factors, most=MOST_FACTORS)
        check_int("iterations", self.iterations, most=MOST_ITERATIONS)
        check_int("cg_steps", 1 if self.cg_steps is None else self.cg_steps, most=MOST_ITERATIONS)
        check_int("random_state", self.random_state, 0)
        if self.regularization is not None:
            check_number("regularization", self.regularization, most=1e12)
        check_number("alpha", self.alpha, most=1e9)
        check_choice("penalty", self.penalty, PENALTY_POWERS)
        return self

    @cached_property
    def _standard(self) -> tuple[float, float]:
        return self._scaling(self.ratings)

    def _scaling(self, ratings: CSR) -> tuple[float, float]:
        """The mean and spread that make ratings on any scale alike. Without biases they stay as they are."""
        if self.settings.feedback == "implicit" or not self.settings.biases:
            return 0.0, 1.0
        mean, spread = float(ratings.data.mean()), float(ratings.data.std())
        return mean, spread if spread > 1e-12 * abs(mean) else 1.0

    def _targets(self, history: CSR, scaling: tuple[float, float]) -> CSR:
        """The values that the factors are fitted to."""
        if self.settings.binary:
            return history.binary()
        if self.settings.feedback == "implicit" and history.data.min(initial=0) < 0:
            raise InputError("implicit feedback cannot take negative values; drop them, or use binary=True")
        return history.with_data((history.data - scaling[0]) / scaling[1])

    def _posed(self, targets: CSR, **more: Any) -> Problem:
        s = self.settings
        alpha = s.alpha if s.feedback == "implicit" else None
        if alpha is not None and s.biases:
            more |= _POPULARITY
        return Problem(targets, s.factors or 0, s.regularization or 0, PENALTY_POWERS[str(s.penalty)], alpha, **more)

    def _pose(self) -> Problem:
        """The factorisation. Its first columns are this model's items."""
        raise NotImplementedError

    @cached_property
    def _problem(self) -> Problem:
        return self._pose()

    def _fit(self, data: Ratings) -> None:
        problem, s = self._pose(), self.settings
        if s.regularization is None:
            problem = problem._replace(regularization=problem.usual_regularization())
            s.regularization = problem.regularization
        self.user_factors, self.item_factors = problem.solve(s.iterations or 0, s.cg_steps, s.random_state, self.n_jobs)

    def _learned(self) -> dict[str, Any]:
        return {"user_factors": self.user_factors, "item_factors": self.item_factors}

    def _restore(self, stored: Archive) -> None:
        problem = self._pose()
        self.user_factors, self.item_factors = (
            stored.array(name, np.float32, (count, problem.size), -LARGEST_FACTOR, LARGEST_FACTOR)
            for name, count in zip(("user_factors", "item_factors"), problem.targets.shape, strict=True)
        )

    @cached_property
    def _fixed(self) -> tuple[np.ndarray, np.ndarray]:
        """What folding a visitor in needs of the items: their factors, and those factors' Gram matrix."""
        fixed = widened(self.item_factors)
        return fixed, gram_matrix(fixed, self._problem.item_weights, self.n_jobs)

    def _factors(self, history: CSR) -> np.ndarray:
        if history is self.ratings:
            return self.user_factors
        problem, (fixed, gram) = self._problem, self._fixed
        factors = problem.start(1, problem.user_tail)
        problem.user_sweep(self._targets(self._evidence(history), self._standard), None, self.n_jobs)(
            fixed, factors, gram
        )
        return factors[:, : problem.size]

    @cached_property
    def _scorer(self) -> FactorTop:
        return FactorTop(self.item_factors[: len(self.items)])

    def _rank(self, history: CSR, request: Request) -> Lists:
        factors = self._factors(history)
        indices, scores = self._scorer.top(factors, request)
        if self.settings.feedback == "explicit":
            mean, spread = self._standard
            scores = np.where(indices < 0, 0, mean + spread * scores)
            if not self.settings.biases and (blank := ~factors[request.rows].any(axis=1)).any():
                rows = frozen(request.rows[blank], np.uint32)
                indices[blank], scores[blank] = self._rank_by_baseline(history, request._replace(rows=rows))
        return indices, scores

    def _predict(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        (mean, spread), problem, users = self._standard, self._problem, self._factors(history)
        # An unknown id is like one with no ratings: its factors are still those it would start with.
        unknown = [problem.start(1, tail)[0, : problem.size] for tail in (problem.user_tail, problem.item_tail[:1])]
        scores = mean + spread * pair_products(users, rows, self.item_factors, items, *unknown)
        if self.settings.feedback == "explicit" and not self.settings.biases:  # such factors would predict 0
            unrated = np.append(self.ratings.column_counts, 0)[items] == 0
            scores[unrated] = np.append(row_means(history), 0)[rows[unrated]]
            blank = ~np.append(users.any(axis=1), False)[rows]
            blank |= unrated & (np.append(history.row_counts, 0)[rows] == 0)
            scores[blank] = self._baseline(history, rows[blank], items[blank])
        return scores

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        """A user's factors solve a linear system whose right side has a term for each of their items."""
        problem, user = self._problem, self._factors(history)[row]
        columns, values = (
            problem.targets if history is self.ratings else self._targets(self._evidence(history), self._standard)
        ).row(row)
        penalties = np.append(np.full(problem.rank, problem.penalties(np.array(len(columns)))), problem.user_biases)
        free = penalties < HELD
        theirs = self.item_factors[columns].astype(float)
        scale = np.ones(len(columns)) if problem.item_weights is None else problem.item_weights[columns]
        if problem.alpha is None:
            gram, weights, pulls = np.zeros(()), scale, scale * values
        else:
            gram = self._fixed[1][: problem.rank, : problem.rank]
            weights, pulls = scale * problem.alpha * values, scale * (1 + problem.alpha * values)
        pulls, theirs = pulls - weights * (theirs[:, ~free] @ user[~free]), theirs[:, free]
        system = gram + (theirs.T * weights) @ theirs + np.diag(penalties[free] + 1e-9)
        parts = self._standard[1] * np.linalg.solve(system, self.item_factors[items][:, free].T).T @ theirs.T * pulls
        scores = self._predict(history, np.full(len(items), row), items)
        rest = "baseline" if self.settings.biases else "rest"
        return [Reasons(score, self._causes(columns, part), rest) for score, part in zip(scores, parts, strict=True)]

    def _causes(self, columns: np.ndarray, parts: np.ndarray) -> list[Causes]:
        return [Causes("item", self.items, columns, parts)]

    def similar_items(self, items: Any = None, k: int = 10) -> Ranking:
        """The k items whose factors are nearest by cosine to each of `items`, or to every item."""
        return self._similar(self.items, self.item_factors[: len(self.items)], items, k)

    def similar_users(self, users: Any = None, k: int = 10) -> Ranking:
        """The k users whose factors are nearest by cosine to each of `users`, or to every user."""
        return self._similar(self.users, self.user_factors, users, k)

    def _similar(self, ids: Ids, factors: np.ndarray, keys: Any, k: int) -> Ranking:
        rows = frozen(np.arange(len(ids)) if keys is None else ids.locate(keys), np.uint32)
        tastes = factors[:, : self.settings.factors]
        norms = np.linalg.norm(tastes, axis=1)
        units = tastes / np.where(norms > 0, norms, np.nan)[:, None]  # no direction, so no neighbours
        gate = frozen(np.ones(len(ids)), np.float64)
        request = Request(rows, min(check_int("k", k), len(ids)), identity(len(ids)), gate, self.n_jobs)
        indices, scores = FactorTop(units).top(units, request)
        return Ranking(ids, ids, rows, indices, np.clip(scores, -1, 1), (ids.noun, "neighbor"))
