"""Bayesian probabilistic matrix factorisation (BPMF), the default model for predicting ratings."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import cast

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import check_choice, check_int
from fastcf.io.archive import Archive
from fastcf.kernels import svd
from fastcf.kernels.ease.look_alike_weights import look_alike_weights
from fastcf.kernels.ease.look_alikes import find_look_alikes
from fastcf.kernels.factors.posterior import posterior_means
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.csr import CSR
from fastcf.models import gibbs
from fastcf.models.base import ExplicitRecommender
from fastcf.models.factor_model import HasFactors
from fastcf.models.factorization import LARGEST_FACTOR, STALE_GROWTH, of_columns
from fastcf.models.params import Ranges, Settings, argument, check_iterations, check_seed
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.bayesian import BayesianFactors, Learned, problem_of
from fastcf.models.scorers.item_item import as_graph
from fastcf.models.update import Change, in_new_rows
from fastcf.runtime import blocks, memory
from fastcf.runtime.reuse import reused

# These were chosen on validation splits; benchmarks/bpmf.py reports the test splits. With the bias and the rating,
# 14 and 30 factors fill whole vectors.
_FEW_FACTORS, _MANY_FACTORS = 14, 30
_DENSE_RATINGS = 25  # for each user or item; with fewer, more factors gain nothing
_FEW_SWEEPS, _MANY_SWEEPS = 60, 100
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
        The number of sweeps of the sampler. By default it is 60, or 100 on small data.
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
        problem, features = problem_of(ratings, sizes["factors"]), _features(ratings, settings)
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

        state = Learned(
            user_rows=in_new_rows(users.rows, raters, len(user_counts)),
            user_precision=users.precision,
            user_weights=user_weights,
            item_effects=in_new_rows(effects, rated, len(item_counts)),
            count_range=np.array([user_counts[raters].min(), user_counts.max()], np.float32),
            item_rows=in_new_rows(items.rows, rated, len(item_counts)),
            item_precision=items.precision,
            item_means=in_new_rows(item_means, rated, len(item_counts)),
            resembles=np.full(len(item_counts), -1, np.int32),
        )
        _estimate_new_items(state, np.flatnonzero(item_counts == 0), rated, features, n_jobs)
        return BayesianFactors.of(problem, ratings, state, sizes)

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        before, n_jobs, (user_count, item_count) = cast(BayesianFactors, old), settings.n_jobs, ratings.shape
        problem, state = problem_of(ratings, settings.factors), before.state
        moved = partial(in_new_rows, positions=change.items, count=item_count)
        state = state._replace(
            user_rows=in_new_rows(state.user_rows, change.users, user_count),
            item_effects=moved(state.item_effects),
            item_rows=moved(state.item_rows),
            item_means=moved(state.item_means),
            resembles=change.moved_lists(state.resembles),
        )
        targets, was_rated = problem.targets, moved(before.problem.targets.column_counts > 0)
        is_changed = ~moved(np.ones(len(change.items), bool))  # the model did not have it
        if ratings.item_rows is not None:
            is_changed |= ratings.item_rows.changes_from(change.before.item_table)
        new = np.flatnonzero(np.where(was_rated, targets.column_counts == 0, is_changed))
        _estimate_new_items(
            state, new, np.flatnonzero(was_rated), _features(ratings, settings) if len(new) else None, n_jobs
        )

        # A stale item is solved from its users' factors, so the users with new ratings are solved before and after.
        touched, stale = change.touched_users(), change.stale_items(STALE_GROWTH)
        stale = stale[targets.column_counts[stale] > 0]
        state.user_rows[touched] = state.solve_users(targets.take(touched), was_rated, n_jobs)
        state.item_rows[stale] = posterior_means(
            of_columns(targets, stale, n_jobs), state.user_rows, state.item_precision, state.item_means[stale], n_jobs
        )
        state.user_rows[touched] = state.solve_users(targets.take(touched), targets.column_counts > 0, n_jobs)
        return BayesianFactors.of(problem, ratings, state, before.settings_chosen)

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        sizes, (user_count, item_count) = _sizes(ratings.matrix, settings), ratings.shape
        size = sizes["factors"] + 1

        def floats(name: str, rows: int) -> np.ndarray:
            return stored.array(name, np.float32, (rows, size), -LARGEST_FACTOR, LARGEST_FACTOR)

        state = Learned(
            user_rows=floats("user_rows", user_count),
            user_precision=floats("user_precision", size),
            user_weights=floats("user_weights", 2),
            item_effects=floats("item_effects", item_count),
            count_range=stored.array("count_range", np.float32, (2,), 1, LARGEST_FACTOR),
            item_rows=floats("item_rows", item_count),
            item_precision=floats("item_precision", size),
            item_means=floats("item_means", item_count),
            resembles=stored.array("resembles", np.int32, (item_count,), -1, item_count - 1),
        )
        return BayesianFactors.of(problem_of(ratings, sizes["factors"]), ratings, state, sizes)


def _sizes(matrix: CSR, settings: Settings) -> dict[str, int]:
    """Return the numbers of factors and of sweeps: those in `settings`, or else those that suit the data."""
    rows = np.count_nonzero(matrix.row_counts) + np.count_nonzero(matrix.column_counts)
    return {
        "factors": settings.factors or (_MANY_FACTORS if matrix.nnz >= _DENSE_RATINGS * rows else _FEW_FACTORS),
        "iterations": settings.iterations or (_MANY_SWEEPS if matrix.nnz <= _SMALL_DATA else _FEW_SWEEPS),
    }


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
        """Turn the `weights` of these features into `Learned.user_weights` and `Learned.item_effects`."""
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
    state: Learned, new: np.ndarray, rated: np.ndarray, features: Features | None, n_jobs: int
) -> None:
    """Fill in the `new` items of `state`, which have no ratings, from their look-alikes among the `rated` ones.

    The sampler's own prior would not do. It rests mostly on who rated an item, which a new item lacks.
    """
    mean, offsets = state.item_rows[rated].mean(axis=0), np.zeros(())
    if features is not None and len(new):
        look_alikes = find_look_alikes(features, new, rated, min(_LOOK_ALIKES, len(rated)), n_jobs)
        shares = look_alike_weights(features, new, look_alikes, _LOOK_ALIKE_PENALTY, n_jobs)
        offsets = svd.times(as_graph(look_alikes, shares, len(state.item_rows)), state.item_rows - mean, n_jobs)
        state.resembles[new] = look_alikes[:, 0]
    state.item_rows[new], state.item_means[new] = offsets, mean + offsets
