"""How well a fitted model, or anyone's lists, do on held-out ratings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np

from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int
from fastcf.evaluation.bootstrap import intervals_of
from fastcf.evaluation.holdout import Holdout, holdout
from fastcf.evaluation.metrics import error_measures, find_hits, hit_measures
from fastcf.evaluation.user_scores import Verdict
from fastcf.io.reading import as_ratings
from fastcf.io.side_tables import ListTable, read_lists
from fastcf.io.sources import is_frame
from fastcf.runtime import memory

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.models.base import Recommender
    from fastcf.models.scorers.queries import Queries
    from fastcf.models.serving.fitted import Fitted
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


def model_lists(fitted: Fitted, held: Holdout, n: int, exclude_seen: bool, n_jobs: int) -> np.ndarray:
    """The best items for each tested user. One whom the model does not know gets what a stranger would."""
    n, has_row = min(n, len(fitted.ratings.items)), held.history_rows >= 0
    lists = np.empty((len(has_row), n), np.int32)
    queries = _queries(fitted, held, held.history_rows[has_row], n_jobs)
    lists[has_row] = fitted.top(queries if exclude_seen else queries.with_seen(), n)[0]
    if not has_row.all():
        lists[~has_row] = fitted.top(fitted.stranger(1, n_jobs), n)[0]
    return lists


def model_errors(fitted: Fitted, held: Holdout, n_jobs: int) -> np.ndarray:
    """The predicted rating of each tested pair, less the true one."""
    rows = held.pairs.spread(held.history_rows)
    items = fitted.ratings.items.find(held.test.items)[held.pairs.indices]
    if held.history is fitted.ratings:
        return fitted.predict(rows, items, n_jobs) - held.pairs.data
    return fitted.score_pairs(_queries(fitted, held, rows, n_jobs), items) - held.pairs.data


def _queries(fitted: Fitted, held: Holdout, rows: np.ndarray, n_jobs: int) -> Queries:
    """Queries for these rows of the history. Unseen users come as visitors, with their given items."""
    given = held.history
    if given is None or given is fitted.ratings:
        return fitted.known(rows, n_jobs)
    if given.items != fitted.ratings.items:
        given = given.over(given.users, fitted.ratings.items)
    return fitted.visitors(given.with_scale(fitted.ratings.scale), n_jobs).take(rows)


def as_list_table(lists: ListsLike) -> ListTable:
    """`lists` as pairs, best first, whether it is a Ranking, a DataFrame or a file."""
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


def aligned_lists(table: ListTable, held: Holdout, n: int, exclude_seen: bool) -> tuple[np.ndarray, dict[str, int]]:
    """The first n items of each tested user, as positions in `table.items` padded with -1; and what was odd.

    A repeat, or an item that the user has, is taken out before the cut, as a model's would be.
    """
    tested_row = np.full(len(held.test.users) + 1, -1)  # the spare one is for users whom the test lacks
    tested_row[held.rows] = np.arange(len(held.rows))
    rows = tested_row[held.test.users.find(table.users)][table.user_of]
    order = np.flatnonzero(rows >= 0)
    if not len(order):
        raise InputError("none of the tested users has a list; the ids in `lists` must be those of the test")
    order = order[np.argsort(rows[order], kind="stable")]
    rows, items = rows[order], table.item_of[order]

    keep = np.zeros(len(rows), bool)
    keep[np.unique(rows << 32 | items, return_index=True)[1]] = True
    counts = {
        "users_without_list": len(held.rows) - len(np.unique(rows)),
        "repeated_listed": int(np.count_nonzero(~keep)),
    }
    if held.history is not None and exclude_seen:
        seen = held.history.matrix.find(held.history_rows[rows], held.history.items.find(table.items)[items]) >= 0
        counts["seen_listed"] = int(np.count_nonzero(keep & seen))
        keep &= ~seen
    rows, items = rows[keep], items[keep]

    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    width = min(n, int(places.max(initial=0)) + 1)
    memory.require(8 * width * len(held.rows), "scoring such long lists", "lower n")
    lists = np.full((len(held.rows), width), -1, np.int32)
    fits = places < width
    lists[rows[fits], places[fits]] = items[fits]
    return lists, counts


def training_counts(table: ListTable, train: Ratings) -> np.ndarray:
    """The number of training ratings of each of the table's items; then, for coverage, of all the other items."""
    found, counts = train.items.find(table.items), train.matrix.column_counts
    return np.append(np.where(found >= 0, counts[found], 0), np.delete(counts, found[found >= 0]))
