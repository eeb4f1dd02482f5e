"""Scoring a fitted model, or lists from any source, on held-out ratings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np
lazy import pandas as pd

from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int
from fastcf.evaluation.bootstrap import intervals_of
from fastcf.evaluation.metrics import Evaluation, error_measures, find_hits, hit_measures
from fastcf.evaluation.scored_pairs import Holdout, select_holdout
from fastcf.evaluation.sessions import replayed
from fastcf.io.reading import as_ratings
from fastcf.io.side_tables import ListTable, read_lists
from fastcf.io.sources import is_frame
from fastcf.kernels.jit import frozen
from fastcf.rules.item_rules import ItemRules
from fastcf.runtime import memory
from fastcf.types import ListsLike, RatingsLike

if TYPE_CHECKING:
    from fastcf.models.base import Recommender
    from fastcf.models.scorers.queries import Queries
    from fastcf.models.serving.fitted_model import Fitted

# For each kind of feedback: the metric that models are compared by, and a sign that makes higher values better.
MAIN_METRIC = {"implicit": ("ndcg", 1), "explicit": ("rmse", -1)}


def evaluate(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int] = 10,
    *,
    train: RatingsLike | None = None,
    rank: bool = False,
    exclude_seen: bool = True,
    sessions: bool = False,
    variety: bool = False,
    intervals: bool = False,
    random_state: int = 0,
    **rules: Any,
) -> dict[str, float]:
    """Return the ranking metrics of top-n lists, or the prediction errors of an explicit model.

    Parameters
    ----------
    lists : Recommender, Ranking, DataFrame or path
        A fitted model, or lists from any source. A table has a user and an item in each row. It is sorted by its
        `rank` column, or else by its `score` column. Ties, and a table with neither column, keep their row order.
        A tested user with no list scores 0. Repeats, and items that the user has in `train`, are taken out.
    test : Ratings, DataFrame or SciPy matrix
        Held-out ratings. Pairs that are also in training are left out. Ranking metrics also leave out dislikes.
    n : int or list of int, default 10
        The length of each list. With several lengths, the keys are "ndcg@5" and so on.
    train : Ratings, DataFrame or SciPy matrix, optional
        The data that the lists were made from. A model always uses its own training data. Without it, the result
        has no `coverage`, no `popularity` and no scores over known users.
    rank : bool, default False
        Score an explicit model by its lists, and not by its errors.
    exclude_seen : bool, default True
        If false, lists may hold items that the user has already, and a training pair that recurs in the test can be
        a hit.
    sessions : bool, default False
        Take each user of `test` as a session, and predict each click from those before it. The scores are then means
        over the clicks. A test from `split(method="sessions")` is always replayed.
    variety : bool, default False
        Add `variety`: 1 minus the mean similarity of two items in one list. It needs the training data.
    intervals : bool, default False
        Add 95% bootstrap intervals over the users, as `ndcg_low`, `ndcg_high` and so on.
    random_state : int, default 0
        The seed of the bootstrap.
    **rules
        `where`, `max_per`, `diversity` and `new_items`, as in `recommend`. A model's lists are made under them.

    Returns
    -------
    dict
        `rmse` and `mae`; or `precision`, `recall`, `mean_recall`, `ndcg`, `map`, `mrr`, `hit_rate`, `coverage`,
        `popularity` and `commonest_share`. Each is also computed over the users who have a training rating, as
        `known_ndcg` and so on.
        The counts are `users`, `unknown_users`, `unknown_rows`, `repeated_rows` and `disliked_rows`. Lists that do not
        come from a model add `users_without_list`, `repeated_listed`, `seen_listed` and `unknown_listed`.
    """
    seed = check_int("random_state", random_state, 0)
    evaluation = run_evaluation(
        lists, test, n, train=train, rank=rank, exclude_seen=exclude_seen, sessions=sessions, **rules
    )
    return evaluation.scores(variety) | (intervals_of(evaluation.measures, seed) if intervals else {})


def evaluate_users(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int] = 10,
    *,
    train: RatingsLike | None = None,
    rank: bool = False,
    exclude_seen: bool = True,
    **rules: Any,
) -> pd.DataFrame:
    """Return the metrics of `evaluate` for each tested user.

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
        If false, lists may hold items that the user has already, and those can be hits.
    **rules
        `sessions`, `where`, `max_per`, `diversity` and `new_items`, as in `evaluate`.

    Returns
    -------
    DataFrame
        One row for each user, in order of id. The first column is `user`. Lists have `precision`, `recall`,
        `mean_recall` (equal to `recall` for one user), `ndcg`, `map`, `mrr` and `hit_rate`. Predictions have `rmse`,
        `mae` and the summed `squared_error`. `rows` is the user's number of test rows. If there is training data,
        `known` says whether the user appears in it.
    """
    return run_evaluation(lists, test, n, train=train, rank=rank, exclude_seen=exclude_seen, **rules).per_user()


def run_evaluation(
    lists: Recommender | ListsLike,
    test: RatingsLike,
    n: int | Sequence[int],
    *,
    train: RatingsLike | None = None,
    rank: bool = False,
    exclude_seen: bool = True,
    sessions: bool = False,
    **rules: Any,
) -> Evaluation:
    """Score `lists` on `test`, and return an object that gives both the totals and the per-user table.

    The arguments are the same as those of `evaluate`.
    """
    lengths = cutoffs(n)
    longest = max(lengths.values())
    item_rules = ItemRules(**rules)
    training: Ratings | None
    if is_model(lists):
        fitted = lists.fitted  # read once: another thread may refit the model
        training, items = fitted.ratings, fitted.ratings.items
        is_ranking = rank or fitted.settings.feedback == "implicit"
        test = as_ratings(test, training)
        if sessions or test.are_sessions:
            test = replayed(test, exclude_seen)
        holdout = select_holdout(test, training, is_ranking, exclude_seen)
        if not is_ranking:
            if any(item_rules):
                raise InputError("rules shape lists, and this model is scored by its errors; give `rank`")
            errors = _prediction_errors(fitted, holdout, lists.n_jobs)
            return Evaluation(holdout, error_measures(errors, holdout.pairs), holdout.counts)
        listed = _recommended_lists(fitted, holdout, longest, exclude_seen, item_rules, lists.n_jobs)
        counts = holdout.counts
    else:
        if any(item_rules) or sessions or getattr(test, "are_sessions", False):
            raise InputError("rules and replayed sessions need a model, and these lists are finished")
        training = None if train is None else as_ratings(train)
        table = as_list_table(cast("ListsLike", lists))
        holdout = select_holdout(as_ratings(test, training), training, is_ranking=True, exclude_seen=exclude_seen)
        listed, problem_counts = _lists_from_table(table, holdout, longest, exclude_seen)
        items, counts = table.items, holdout.counts | problem_counts

    hits = find_hits(listed, holdout.pairs, holdout.test.items.find(items))
    measures = {
        name + suffix: measure
        for suffix, length in lengths.items()
        for name, measure in hit_measures(hits[:, :length], holdout.pairs.row_counts, length).items()
    }
    found = Evaluation(
        holdout, measures, counts, {suffix: listed[:, :length] for suffix, length in lengths.items()}, items, training
    )
    if training is not None and not is_model(lists):
        counts["unknown_listed"] = int(np.count_nonzero(found.item_counts[listed[listed >= 0]] == 0))
    return found


def cutoffs(n: int | Sequence[int]) -> dict[str, int]:
    """Map the suffix of each metric name to a list length: 10 gives {"": 10}, and [5, 9] gives {"@5": 5, "@9": 9}."""
    if isinstance(n, str) or not isinstance(n, Iterable):
        return {"": check_int("n", n)}
    if not (lengths := [check_int("n", each) for each in n]):
        raise InputError("`n` must hold at least one length")
    return {f"@{length}": length for length in lengths}


def is_model(thing: object) -> TypeGuard[Recommender]:
    """Return whether `thing` is a Recommender. This cannot use `isinstance`, because the models import this module."""
    return hasattr(type(thing), "fitted")


def _recommended_lists(
    fitted: Fitted, holdout: Holdout, n: int, exclude_seen: bool, rules: ItemRules, n_jobs: int
) -> np.ndarray:
    """Return the top n item indices for each tested user. An unknown user gets the list for an empty history."""
    n, has_row = min(n, len(fitted.ratings.items)), holdout.history_rows >= 0
    lists = np.empty((len(has_row), n), np.int32)
    queries = queries_for(fitted, holdout, holdout.history_rows[has_row], n_jobs)
    allowed, reranking = rules.resolve(fitted.ratings, queries.allowed, Lookup())
    if (ranked := holdout.test.ranked_items) is not None:
        allowed = frozen(np.where(ranked.find(fitted.ratings.items) >= 0, allowed, np.nan), np.float64)
    queries = queries._replace(allowed=allowed, reranking=reranking)
    lists[has_row] = fitted.top(queries if exclude_seen else queries.with_seen(), n)[0]
    if not has_row.all():
        newcomer = fitted.unknown_users(1, n_jobs)._replace(allowed=allowed, reranking=reranking)
        lists[~has_row] = fitted.top(newcomer, n)[0]
    return lists


def _prediction_errors(fitted: Fitted, holdout: Holdout, n_jobs: int) -> np.ndarray:
    """Return the predicted rating minus the true rating, for each tested pair."""
    rows = holdout.pairs.spread(holdout.history_rows)
    items = fitted.ratings.items.find(holdout.test.items)[holdout.pairs.indices]
    if holdout.history is fitted.ratings:
        return fitted.predict(rows, items, n_jobs) - holdout.pairs.data
    return fitted.score_pairs(queries_for(fitted, holdout, rows, n_jobs), items) - holdout.pairs.data


def queries_for(fitted: Fitted, holdout: Holdout, rows: np.ndarray, n_jobs: int) -> Queries:
    """Build the input that the model needs to score the users in these `rows` of `holdout.history`.

    Users whom the split kept out of training are scored as new users, from their items in `test.given`.
    """
    given = holdout.history
    if given is None or given is fitted.ratings:
        return fitted.known(rows, n_jobs)
    if given.items != fitted.ratings.items:
        given = given.over(given.users, fitted.ratings.items)
    return fitted.visitors(given.with_scale(fitted.ratings.scale), n_jobs).take(rows)


def as_list_table(lists: ListsLike) -> ListTable:
    """Convert a Ranking, a DataFrame or a file into (user, item) pairs, with each user's best item first."""
    if isinstance(lists, ListTable):
        return lists
    if isinstance(lists, Ranking):
        if lists.queries is None:
            raise InputError("a visitor's list has no user to test; give `lists` for users with ids")
        places, ranks = np.nonzero(lists.indices >= 0)
        users = places if lists.rows is None else np.asarray(lists.rows)[places]
        return ListTable(lists.queries, lists.candidates, users, lists.indices[places, ranks])
    if is_frame(lists) or isinstance(lists, str | os.PathLike):
        return read_lists(lists)
    raise InputError(f"`lists` must be a fitted model, a Ranking, a DataFrame or a file, not {type(lists).__name__}")


def _lists_from_table(
    table: ListTable, holdout: Holdout, n: int, exclude_seen: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """Return the first n items that `table` lists for each tested user, and counts of the problems in the lists.

    The lists are an array with a row for each tested user. It holds indices into `table.items`, padded with -1.
    Repeated items, and with `exclude_seen` the items that a user has, are removed before a list is cut to n.
    """
    tested_row = np.full(len(holdout.test.users) + 1, -1)  # the extra entry maps -1 (not in the test) to -1
    tested_row[holdout.rows] = np.arange(len(holdout.rows))
    rows = tested_row[holdout.test.users.find(table.users)][table.user_of]
    order = np.flatnonzero(rows >= 0)
    if not len(order):
        raise InputError("none of the tested users has a list; the ids in `lists` must be those of the test")
    order = order[np.argsort(rows[order], kind="stable")]
    rows, items = rows[order], table.item_of[order]

    keep = np.zeros(len(rows), bool)
    pair_keys = rows << 32 | items
    keep[np.unique(pair_keys, return_index=True)[1]] = True  # the first occurrence of each pair
    counts = {
        "users_without_list": len(holdout.rows) - len(np.unique(rows)),
        "repeated_listed": int(np.count_nonzero(~keep)),
    }
    if holdout.history is not None and exclude_seen:
        seen = (
            holdout.history.matrix.find(holdout.history_rows[rows], holdout.history.items.find(table.items)[items]) >= 0
        )
        counts["seen_listed"] = int(np.count_nonzero(keep & seen))
        keep &= ~seen
    rows, items = rows[keep], items[keep]

    places = np.arange(len(rows)) - np.searchsorted(rows, rows)  # each item's rank in its list, from 0
    width = min(n, int(places.max(initial=0)) + 1)
    memory.require(8 * width * len(holdout.rows), "scoring such long lists", "lower n")
    lists = np.full((len(holdout.rows), width), -1, np.int32)
    fits = places < width
    lists[rows[fits], places[fits]] = items[fits]
    return lists, counts
