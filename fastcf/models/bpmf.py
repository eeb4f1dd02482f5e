"""Bayesian probabilistic matrix factorisation (BPMF), the default model for predicting ratings."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice, check_int
from fastcf.io.archive import Archive
from fastcf.kernels import svd
from fastcf.kernels.ease.look_alikes import find_look_alikes, look_alike_weights
from fastcf.kernels.factors.als import HELD
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.csr import CSR
from fastcf.models import gibbs
from fastcf.models.base import ExplicitRecommender
from fastcf.models.factor_model import HasFactors
from fastcf.models.factorization import LARGEST_FACTOR, STALE_GROWTH, Encoding, Objective, Problem, of_columns
from fastcf.models.params import Ranges, Settings, argument, check_iterations, check_seed
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.bayesian import ITEM_ONE, USER_ONE, BayesianFactors, Priors, posterior_means, with_ones
from fastcf.models.scorers.item_item import as_graph
from fastcf.models.update import Change
from fastcf.runtime import blocks, memory
from fastcf.runtime.reuse import reused

# These were chosen on validation splits; benchmarks/bpmf.py reports the test splits. With the bias and the rating,
# 14 and 30 factors fill whole vectors.
_FEW_FACTORS, _MANY_FACTORS = 14, 30
_DENSE_RATINGS = 25  # for each user or item; with fewer, more factors gain nothing
_FEW_SWEEPS, _MANY_SWEEPS = 100, 200
_SMALL_DATA = 300_000  # ratings; up to this, the further sweeps take little time
_VECTORS_PER_FACTOR = 4  # singular vectors in the summary of what a user has rated, or of who has rated an item
_SUMMARY_NORM = 2.0
_CONSTANT = 10.0  # a large constant feature leaves the prior's overall mean almost unpenalised
_TOKEN_VECTORS = 64  # singular vectors that stand for the words and categories of the item table
_LOOK_ALIKES = 100
_LOOK_ALIKE_PENALTY = 3.0


@dataclass(eq=False, repr=False)
class BPMF(ExplicitRecommender, HasFactors):
    """Predicts ratings by Bayesian matrix factorisation. It learns its own penalties, so it needs no tuning.

    The method is from Salakhutdinov and Mnih (2008), "Bayesian probabilistic matrix factorization using Markov chain
    Monte Carlo". The prior of a user depends on which items they rated, and that of an item on who rated it, and on its
    row in the item table. The factors are averaged over the sweeps, so the result is an ordinary factor model.

    Parameters
    ----------
    factors : int, optional
        The number of latent factors, at most 256. By default it is 30, or 14 on sparse data.
    iterations : int, optional
        The number of sweeps of the sampler. By default it is 100, or 200 on small data. More are slightly better.
    random_state : int or None, default 0
        The seed. It gives the same result on any number of threads.
    features : bool, default True
        Whether to learn from the item table, if there is one.
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.

    Examples
    --------
    >>> model = fastcf.BPMF().fit(fastcf.demo())
    >>> model.predict([23, 42], [15, 15])
    """

    defaults = {"explicit": {"factors": None, "iterations": None}}

    factors: int | None = argument(partial(check_int, most=256))
    iterations: int | None = argument(check_iterations)
    _: KW_ONLY
    random_state: int | None = argument(check_seed, 0)
    features: bool = argument(partial(check_choice, options=(False, True)), True)

    @property
    def uses_features(self) -> bool:
        return bool(self.features)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        return {"factors": [each for each in (6, _FEW_FACTORS, _MANY_FACTORS, 62) if each != settings.factors]}

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        sizes, n_jobs = _sizes(ratings.matrix, settings), settings.n_jobs
        problem, features = _problem(ratings, sizes["factors"]), _features(ratings, settings)
        vector_count = _VECTORS_PER_FACTOR * min(problem.rank, _MANY_FACTORS)
        needed = 4 * sum(ratings.shape) * (3 * vector_count + 6 * problem.size)
        memory.require(needed, f"a model with {problem.rank:,} factors", "lower factors")

        # A user or an item with no ratings would tell the sampler nothing, and would only slow its priors down.
        user_counts, item_counts = problem.targets.row_counts, problem.targets.column_counts
        raters, rated = np.flatnonzero(user_counts), np.flatnonzero(item_counts)
        targets = of_columns(problem.targets.take(raters), rated, n_jobs).transpose(n_jobs)
        with blocks.library_threads(1):  # our threads call BLAS, and its own threads could change the result
            step = vector_count, settings.random_state
            vectors = reused(ratings.matrix, ("rated", *step), lambda: _singular_vectors(targets, *step, n_jobs))
            of_users = _RatedFeatures(targets, vectors[1], n_jobs)
            of_items = _RatedFeatures(targets.transpose(n_jobs), vectors[0], n_jobs).values
            if features is not None:
                of_items = np.hstack([of_items, _table_features(features, rated, settings)])
            users, items = gibbs.sample(
                targets, (of_users.values, of_items), problem.rank, sizes["iterations"], settings.random_state, n_jobs
            )
            user_weights, effects = of_users.as_effects(users.weights)
            item_means = of_items @ items.weights

        # Rows are weighted by their counts, since a rating to be predicted is more often that of an active one.
        typical_user = np.average(users.rows, 0, user_counts[raters]).astype(np.float32)
        typical_item = np.average(items.rows, 0, item_counts[rated]).astype(np.float32)
        priors = Priors(
            user_precision=users.precision,
            user_weights=user_weights,
            item_effects=_placed(effects, rated, len(item_counts), 0),
            count_range=np.array([user_counts[raters].min(), user_counts.max()], np.float32),
            typical_user=typical_user,
            item_precision=items.precision,
            item_means=_placed(item_means, rated, len(item_counts), typical_item),
            typical_item=typical_item,
        )
        all_users = _placed(users.rows, raters, len(user_counts), typical_user)
        all_items = _placed(items.rows, rated, len(item_counts), typical_item)
        resembles = np.full(len(all_items), -1, np.int32)
        _estimate_new_items(np.flatnonzero(item_counts == 0), rated, features, all_items, priors, resembles, n_jobs)
        return _scorer(problem, ratings, all_users, all_items, priors, resembles, sizes)

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        before, n_jobs, (user_count, item_count) = cast(BayesianFactors, old), settings.n_jobs, ratings.shape
        problem = _problem(ratings, settings.factors)
        targets, priors = problem.targets, before.priors
        priors = priors._replace(
            item_effects=_placed(priors.item_effects, change.items, item_count, 0),
            item_means=_placed(priors.item_means, change.items, item_count, priors.typical_item),
        )
        users = _placed(np.delete(before.user_factors, USER_ONE, 1), change.users, user_count, priors.typical_user)
        items = _placed(before.items, change.items, item_count, priors.typical_item)
        resembles = _placed(
            np.append(change.items, -1).astype(np.int32)[before.resembles], change.items, item_count, -1
        )

        features, had_ratings = _features(ratings, settings), change.items[before.problem.targets.column_counts > 0]
        if features is not None and ratings.item_rows is not None:
            edited = np.flatnonzero(ratings.item_rows.changes_from(change.before.item_table))
            _estimate_new_items(
                np.setdiff1d(edited, had_ratings), had_ratings, features, items, priors, resembles, n_jobs
            )

        touched, stale = change.touched_users(), change.stale_items(STALE_GROWTH)
        for _ in range(2):  # a stale item is solved from its users, some of whom are new
            users[touched] = priors.solve_users(targets.take(touched), items, n_jobs)
            means = priors.item_means[stale]
            items[stale] = posterior_means(
                of_columns(targets, stale, n_jobs), users, priors.item_precision, means, n_jobs
            )
        return _scorer(problem, ratings, users, items, priors, resembles, before.settings_chosen)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        sizes, (user_count, item_count) = _sizes(ratings.matrix, settings), ratings.shape
        size = sizes["factors"] + 1

        def floats(name: str, *shape: int) -> np.ndarray:
            return stored.array(name, np.float32, shape, -LARGEST_FACTOR, LARGEST_FACTOR)

        priors = Priors(
            user_precision=floats("user_precision", size, size),
            user_weights=floats("user_weights", 2, size),
            item_effects=floats("item_effects", item_count, size),
            count_range=stored.array("count_range", np.float32, (2,), 1, LARGEST_FACTOR),
            typical_user=floats("typical_user", size),
            item_precision=floats("item_precision", size, size),
            item_means=floats("item_means", item_count, size),
            typical_item=floats("typical_item", size),
        )
        users = np.delete(floats("user_factors", user_count, size + 1), USER_ONE, axis=1)
        items = np.delete(floats("item_factors", item_count, size + 1), ITEM_ONE, axis=1)
        resembles = stored.array("resembles", np.int32, (item_count,), -1, item_count - 1)
        return _scorer(_problem(ratings, sizes["factors"]), ratings, users, items, priors, resembles, sizes)


def _sizes(matrix: CSR, settings: Settings) -> dict[str, int]:
    """Return the numbers of factors and of sweeps: those in `settings`, or else those that suit the data."""
    rows = np.count_nonzero(matrix.row_counts) + np.count_nonzero(matrix.column_counts)
    return {
        "factors": settings.factors or (_MANY_FACTORS if matrix.nnz >= _DENSE_RATINGS * rows else _FEW_FACTORS),
        "iterations": settings.iterations or (_MANY_SWEEPS if matrix.nnz <= _SMALL_DATA else _FEW_SWEEPS),
    }


def _problem(ratings: Ratings, rank: int) -> Problem:
    """Describe the model as explicit ALS with biases and no penalties, which is how the factor scorer sees it."""
    encoding = Encoding.standardising(ratings.matrix.data)
    objective = Objective(rank=rank, regularization=0, encoding=encoding, user_biases=(0, HELD), item_biases=(HELD, 0))
    return objective.with_targets(encoding.targets(ratings))


def _scorer(
    problem: Problem,
    ratings: Ratings,
    users: np.ndarray,
    items: np.ndarray,
    priors: Priors,
    resembles: np.ndarray,
    sizes: Mapping[str, Any],
) -> Scorer:
    factors = with_ones(users, USER_ONE), with_ones(items, ITEM_ONE)
    return BayesianFactors(problem, *factors, {"item": ratings.items}, sizes, priors=priors, resembles=resembles)


def _placed(rows: np.ndarray, positions: np.ndarray, count: int, fill: np.ndarray | int) -> np.ndarray:
    """Return an array of `count` rows that has `rows` at `positions`, and `fill` in every other row."""
    placed = np.full((count, *rows.shape[1:]), fill, rows.dtype)
    placed[positions] = rows
    return placed


def _singular_vectors(targets: CSR, count: int, seed: int, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the top singular vectors of who rated what, as (a row for each user, a row for each item)."""
    matrix = svd.normalised(targets)
    values, of_items = svd.top_singular(matrix, count, seed, n_jobs)
    return svd.times(matrix, of_items, n_jobs) / values.astype(np.float32), of_items


class _RatedFeatures:
    """The features of each row that come from what it rated: a constant, ln(1 + its count), and a summary.

    The summary is the sum of the rated columns' `vectors`, over the square root of the count. The last two are centred.
    """

    def __init__(self, matrix: CSR, vectors: np.ndarray, n_jobs: int):
        counts = matrix.row_counts[:, None].astype(np.float32)
        sums = svd.times(matrix.binary(), vectors, n_jobs) / np.sqrt(counts)
        norm = np.linalg.norm(sums - sums.mean(axis=0), axis=1).mean()
        scale = _SUMMARY_NORM / max(norm, 1e-3 * np.abs(sums).max())  # if all rated the same, `norm` is only rounding
        self.vectors = scale * vectors
        self.values = np.hstack([np.zeros_like(counts), np.log1p(counts), scale * sums])
        self.centres = self.values.mean(axis=0, dtype=float).astype(np.float32)
        self.centres[0] = -_CONSTANT
        self.values -= self.centres

    def as_effects(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the `weights` of these features into `Priors.user_weights` and `Priors.item_effects`."""
        return np.stack([-self.centres @ weights, weights[1]]), self.vectors @ weights[2:]


def _features(ratings: Ratings, settings: Settings) -> Features | None:
    table = ratings.item_table
    return ratings.item_features if settings.features and table is not None and table.has_features else None


def _table_features(features: Features, items: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the item table's features of `items` as a few dense, centred columns."""
    columns, tokens = [features.vectors[items]], features.tokens.take(items)
    if tokens.nnz:
        values, vectors = svd.top_singular(tokens.transpose(), _TOKEN_VECTORS, settings.random_state, settings.n_jobs)
        columns.append(vectors * values.astype(np.float32))
    joined = np.hstack(columns)
    return _SUMMARY_NORM * (joined - joined.mean(axis=0))


def _estimate_new_items(
    new: np.ndarray,
    rated: np.ndarray,
    features: Features | None,
    items: np.ndarray,
    priors: Priors,
    resembles: np.ndarray,
    n_jobs: int,
) -> None:
    """Set the rows `new` of `items`, of their prior means and of `resembles`, from their look-alikes among `rated`.

    The sampler's own prior would not do. It rests mostly on who rated an item, which a new item lacks.
    """
    if features is None or not len(new):
        return
    look_alikes = find_look_alikes(features, new, rated, min(_LOOK_ALIKES, len(rated)), n_jobs)
    shares = look_alike_weights(features, new, look_alikes, _LOOK_ALIKE_PENALTY, n_jobs)
    offsets = svd.times(as_graph(look_alikes, shares, len(items)), items - items[rated].mean(axis=0), n_jobs)
    items[new] = priors.item_means[new] = priors.typical_item + offsets
    resembles[new] = look_alikes[:, 0]
