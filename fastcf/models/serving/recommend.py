"""Making the result of `recommend`, `similar_items` and `similar_users`: lists of positions become a `Ranking`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import check_int
from fastcf.kernels import top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.serving.fitted_model import Fitted
from fastcf.models.serving.request import Recipients
from fastcf.rules.item_rules import ItemRules
from fastcf.rules.reranking import reranked
from fastcf.runtime import memory, progress
from fastcf.types import IdsLike

COLUMNS = ("user", "item")
_PAIRS_AT_ONCE = 1 << 22


def ranking_for(fitted: Fitted, recipients: Recipients, n: int) -> Ranking:
    """Recommend the n best items to each person in `recipients`, with the lists in the order that was asked for."""
    ids, rows, groups = recipients
    n = list_length(fitted, n)
    is_one_batch = len(groups) == 1 and len(rows) > 0
    lists = fitted.top(groups[0].queries, n) if is_one_batch else lists_for(fitted, recipients, rows, n)
    return Ranking(ids, fitted.ratings.items, None if ids is None else rows, *lists, COLUMNS)


def list_length(fitted: Fitted, n: int) -> int:
    """Check `n`, and lower it to the number of items if there are fewer."""
    return min(check_int("n", n), len(fitted.ratings.items))


def lists_for(
    fitted: Fitted, recipients: Recipients, positions: np.ndarray, n: int, n_jobs: int | None = None
) -> Lists:
    """Make the top-n lists of the people at `positions` in `recipients`, as arrays of item positions and scores.

    Known users and unknown users are scored in separate batches.
    """
    memory.require(16 * n * len(positions), "listing so many items", "lower n, or ask for fewer users at a time")
    indices, scores = empty_lists(len(positions), n)
    for group in recipients.groups:
        rows = group.rows(positions)
        in_group = rows >= 0
        if in_group.any():
            queries = group.queries._replace(
                rows=frozen(rows[in_group], np.uint32),
                allowed=frozen(group.queries.allowed, np.float64),  # on a Dask worker it arrives writable
                n_jobs=n_jobs or group.queries.n_jobs,
            )
            indices[in_group], scores[in_group] = fitted.top(queries, n)
    return indices, scores


def users_for(
    fitted: Fitted, items: IdsLike | None, n: int, exclude_seen: bool, lookup: Lookup, n_jobs: int
) -> Ranking:
    """Return, for each of `items`, the n users who have the highest scores for it."""
    if (scorer := fitted.scorer.between_users()) is not fitted.scorer:
        fitted = replace(fitted, scorer=scorer)
    users, asked = fitted.ratings.users, lookup.asked(fitted.ratings.items, items)
    columns = asked.rows if asked.own is None else asked.own[asked.rows]
    known = np.flatnonzero((columns >= 0) & (fitted.listable[columns] == 1))
    n = min(check_int("n", n), len(users))
    memory.require(40 * n * len(columns), "listing so many users", "lower n, or ask for fewer items at a time")
    indices, scores = np.full((len(columns), n), -1, np.int32), np.zeros((len(columns), n), np.float32)
    step = max(_PAIRS_AT_ONCE // max(len(known), 1), 1)
    for start in range(0, len(users) if len(known) else 0, step):
        rows = np.arange(start, min(start + step, len(users)))
        queries = fitted.known(rows, n_jobs)
        found = fitted.own_scores(queries if exclude_seen else queries.with_seen(), columns[known])
        # The best so far come first, so that a tie goes to the earlier user.
        offered = np.hstack([np.where(indices[known] < 0, np.nan, scores[known]), found.T], dtype=np.float32)
        places, scores[known] = top_k(offered, n, n_jobs=n_jobs)
        kept = np.take_along_axis(indices[known], np.minimum(places, n - 1), axis=1)
        indices[known] = np.where(places >= n, start + places - n, np.where(places < 0, -1, kept))
        progress.report("Scoring", rows[-1] + 1, len(users))
    if fitted.settings.feedback == "explicit":
        np.clip(scores, *fitted.scale, out=scores, where=indices >= 0)
    ranking = Ranking(asked.ids, users, asked.rows, indices, scores, COLUMNS[::-1])
    ranking.unknown = lookup.unknown
    return ranking


def nearest(
    ids: Ids,
    top: Callable[[Request], Lists],
    keys: IdsLike | None,
    k: int,
    n_jobs: int,
    *,
    only: IdsLike | None = None,
    exclude: IdsLike | None = None,
    unknown: str = "error",
    rules: tuple[ItemRules, Ratings] | None = None,
) -> Ranking:
    """Find the k most similar users or items for each id in `keys`, and return them as a `Ranking`.

    `ids` holds all the model's users, or all its items, and the function `top` does the search. With
    `unknown="fallback"`, an unknown key stays in the result with an empty list. `rules` has the rules for lists of
    items, and the ratings whose item table they refer to.
    """
    lookup = Lookup(unknown)
    asked = lookup.asked(ids, keys)
    rows = asked.rows if asked.own is None else asked.own[asked.rows]
    known = rows >= 0
    allowed = lookup.allowed(ids, np.ones(len(ids)), only, exclude)
    k = min(check_int("k", k), len(ids))
    itself = identity(len(ids))  # nothing is listed as its own neighbour
    allowed, reranking = rules[0].resolve(rules[1], allowed, lookup) if rules else (allowed, None)

    def pool(places: np.ndarray | slice, size: int, allowed: np.ndarray) -> Lists:
        return top(Request(frozen(rows[known][places], np.uint32), size, itself, allowed, n_jobs))

    found = (
        pool(slice(None), k, allowed)
        if reranking is None
        else reranked(pool, int(known.sum()), k, allowed, reranking, n_jobs)
    )
    shape = len(rows), found[0].shape[1]
    indices, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    indices[known], scores[known] = found
    ranking = Ranking(asked.ids, ids, asked.rows, indices, scores, (ids.noun, "neighbor"))
    ranking.unknown = lookup.unknown
    return ranking
