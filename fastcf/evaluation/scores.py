"""How well a fitted model, or anyone's lists, do on held-out ratings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np

from fastcf.errors import InputError, check_int
from fastcf.evaluation.answers import model_errors, model_lists
from fastcf.evaluation.given_lists import aligned_lists, as_list_table, training_counts
from fastcf.evaluation.holdout import holdout
from fastcf.evaluation.measures import error_measures, find_hits, hit_measures
from fastcf.evaluation.noise import intervals_of
from fastcf.evaluation.verdict import Verdict
from fastcf.ratings import as_ratings

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.models.base import Recommender
    from fastcf.types import ListsLike, RatingsLike

# For each feedback, the score that decides, and its sign: higher is better once multiplied by it.
DECIDING = {"implicit": ("ndcg", 1), "explicit": ("rmse", -1)}


def evaluate(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int] = 10,
    *,
    train: RatingsLike | None = None,
    rank: bool = False,
    exclude_seen: bool = True,
    intervals: bool = False,
    random_state: int = 0,
) -> dict[str, float]:
    """Score lists by their hits, or an explicit model by its errors.

    Parameters
    ----------
    lists : Recommender, Ranking, DataFrame or path
        A fitted model, or lists from anywhere. A table has a user and an item in each row, and is put in order by
        its `rank` column, or else its `score`; ties, and a table with neither, keep the order of the rows.
        A tested user with no list scores 0. Repeats, and items that the user has in `train`, are taken out.
    test : Ratings, DataFrame or SciPy matrix
        Held-out ratings. Pairs that are also in training are left out, and so, for lists, are dislikes.
    n : int or list of int, default 10
        The length of each list. With a list of them, the keys are "ndcg@5" and so on.
    train : Ratings, DataFrame or SciPy matrix, optional
        What the lists were made from; a model always uses its own. Without it there is no `coverage`,
        `popularity` or anything about known users.
    rank : bool, default False
        Score an explicit model by its lists, and not by its errors.
    exclude_seen : bool, default True
        If false, lists may hold what a user has, and a pair that comes again in the test is a hit.
    intervals : bool, default False
        Add 95% bootstrap intervals over the users, as `ndcg_low`, `ndcg_high` and so on.
    random_state : int, default 0
        The seed of the bootstrap.

    Returns
    -------
    dict
        `rmse` and `mae`; or `precision`, `recall`, `mean_recall`, `ndcg`, `map`, `mrr`, `hit_rate`, `coverage` and
        `popularity`. Each also stands over the users who have a training rating, as `known_ndcg` and so on. The
        counts are `users`, `unknown_users`, `unknown_rows`, `repeated_rows` and `disliked_rows`; and for lists that
        are no model's, `users_without_list`, `repeated_listed`, `seen_listed` and `unknown_listed`.
    """
    seed = check_int("random_state", random_state, 0)
    verdict = judge(lists, test, n, train, rank, exclude_seen)
    return verdict.scores() | (intervals_of(verdict.measures, seed) if intervals else {})


def evaluate_users(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int] = 10,
    *,
    train: RatingsLike | None = None,
    rank: bool = False,
    exclude_seen: bool = True,
) -> pd.DataFrame:
    """The scores of `evaluate`, for each tested user.

    Parameters
    ----------
    lists : Recommender, Ranking, DataFrame or path
        A fitted model, or lists from anywhere.
    test : Ratings, DataFrame or SciPy matrix
        Held-out ratings.
    n : int or list of int, default 10
        The length of each list.
    train : Ratings, DataFrame or SciPy matrix, optional
        What the lists were made from.
    rank : bool, default False
        Score an explicit model by its lists.
    exclude_seen : bool, default True
        As in `evaluate`.

    Returns
    -------
    DataFrame
        In the order of the ids: `user`; then `precision`, `recall`, `mean_recall` (the same, for one user), `ndcg`,
        `map`, `mrr` and `hit_rate`, or `rmse`, `mae` and the summed `squared_error`; then the user's test `rows`;
        and, if there is training data, whether the user is `known` from it.
    """
    return judge(lists, test, n, train, rank, exclude_seen).per_user()


def judge(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int],
    train: RatingsLike | None,
    rank: bool,
    exclude_seen: bool,
) -> Verdict:
    """The work behind `evaluate` and `evaluate_users`, for a caller who wants both."""
    cuts = cutoffs(n)
    longest = max(cuts.values())
    if is_model(lists):
        fitted = lists.fitted  # read once: another thread may refit the model
        ranks = rank or fitted.settings.feedback == "implicit"
        held = holdout(as_ratings(test, fitted.ratings), fitted.ratings, ranks, exclude_seen)
        if not ranks:
            return Verdict(held, error_measures(model_errors(fitted, held, lists.n_jobs), held.pairs), held.counts)
        listed = model_lists(fitted, held, longest, exclude_seen, lists.n_jobs)
        items, counts = fitted.ratings.items, held.counts
        item_counts = fitted.ratings.matrix.column_counts
    else:
        trained = None if train is None else as_ratings(train)
        table = as_list_table(cast("ListsLike", lists))
        held = holdout(as_ratings(test, trained), trained, True, exclude_seen)
        listed, oddities = aligned_lists(table, held, longest, exclude_seen)
        items, counts = table.items, held.counts | oddities
        item_counts = None
        if trained is not None:
            item_counts = training_counts(table, trained)
            counts["unknown_listed"] = int(np.count_nonzero(item_counts[listed[listed >= 0]] == 0))

    hits = find_hits(listed, held.pairs, held.test.items.find(items))
    measures = {
        name + suffix: measure
        for suffix, length in cuts.items()
        for name, measure in hit_measures(hits[:, :length], held.pairs.row_counts, length).items()
    }
    if item_counts is None:
        return Verdict(held, measures, counts)
    return Verdict(held, measures, counts, {suffix: listed[:, :length] for suffix, length in cuts.items()}, item_counts)


def cutoffs(n: int | Sequence[int]) -> dict[str, int]:
    """Each length of list, by the suffix of its scores' keys."""
    if isinstance(n, str) or not isinstance(n, Iterable):
        return {"": check_int("n", n)}
    if not (lengths := [check_int("n", each) for each in n]):
        raise InputError("`n` must hold at least one length")
    return {f"@{length}": length for length in lengths}


def is_model(thing: object) -> TypeGuard[Recommender]:
    """By the look of its class, since the models import this module."""
    return hasattr(type(thing), "fitted")
