"""An audience's lists, made here or on a cluster, and their reasons."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.errors import InputError, check_int
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.sparse.building import identity
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.serving.fitted import Fitted
from fastcf.models.serving.request import Audience, of_users, of_visitors
from fastcf.runtime import blocks, memory, progress
from fastcf.types import IdsLike

if TYPE_CHECKING:
    from fastcf.distributed.results import Pending
    from fastcf.types import Client, IdsLike, VisitorsLike

_COLUMNS = ("user", "item")
_FOREIGN_LISTS = "these lists are from another model, or from before an update; ask for them again"
_SCORE_TOLERANCE = 1e-3
_MOST_DIFFERING = 0.1  # of the scores; a few may differ where rounding settles a tie between neighbours
_TERMS = 1 << 21  # of scores, taken apart at once
_LIST_TERMS = 50  # what a listed item weighs beside its history


def plain_ranking(fitted: Fitted, users: IdsLike, n: int, n_jobs: int) -> Ranking:
    """Known users' lists under no rules. Making an audience would add microseconds, which one user's list feels."""
    ratings = fitted.ratings
    queries = fitted.known(ratings.users.locate(users), n_jobs)
    return Ranking(ratings.users, ratings.items, queries.rows, *fitted.top(queries, _length(fitted, n)), _COLUMNS)


def ranking_of(fitted: Fitted, audience: Audience, n: int) -> Ranking:
    """A list for each of the audience, in the order asked."""
    ids, rows, groups = audience
    n = _length(fitted, n)
    is_one_batch = len(groups) == 1 and len(rows) > 0
    lists = fitted.top(groups[0].queries, n) if is_one_batch else _lists_of(fitted, audience, rows, n)
    return Ranking(ids, fitted.ratings.items, None if ids is None else rows, *lists, _COLUMNS)


def on_cluster(client: Client, fitted: Fitted, audience: Audience, n: int) -> Pending:
    """The one hand-over to Dask: a function from some users' positions to their lists."""
    from fastcf.distributed.results import lists_in_blocks

    n = _length(fitted, n)

    def lists_of(rows: np.ndarray) -> Lists:
        return _lists_of(fitted, audience, rows, n, n_jobs=1)

    assert audience.ids is not None
    return lists_in_blocks(client, lists_of, audience.ids, fitted.ratings.items, audience.rows, n)


def _length(fitted: Fitted, n: int) -> int:
    return min(check_int("n", n), len(fitted.listable))


def _lists_of(fitted: Fitted, audience: Audience, positions: np.ndarray, n: int, n_jobs: int | None = None) -> Lists:
    """The lists of these positions among the audience's ids, each from its own group."""
    memory.require(16 * n * len(positions), "listing so many items", "lower n, or ask for fewer users at a time")
    indices, scores = empty_lists(len(positions), n)
    for group in audience.groups:
        rows, queries = group.rows(positions), group.queries
        if (own := rows >= 0).any():
            allowed = frozen(queries.allowed, np.float64)  # it arrives on a worker writable
            some = queries._replace(rows=frozen(rows[own], np.uint32), allowed=allowed, n_jobs=n_jobs or queries.n_jobs)
            indices[own], scores[own] = fitted.top(some, n)
    return indices, scores


def reasons_of(fitted: Fitted, ranking: Ranking, visitor: VisitorsLike | None, n_jobs: int) -> np.ndarray:
    """The reason for each place in `ranking`, in words."""
    if ranking.candidates != fitted.ratings.items:
        raise InputError(_FOREIGN_LISTS)
    audience, positions = _audience_of(fitted, ranking, visitor, n_jobs)
    words = np.full(ranking.indices.shape, "", object)
    done, is_listed = 0, ranking.lengths() > 0
    for group in audience.groups:
        rows = group.rows(positions)
        places = np.flatnonzero(is_listed & (rows >= 0))
        if not len(places):
            continue
        terms = (group.queries.ratings.matrix.row_counts[rows[places]] + _LIST_TERMS) * ranking.indices.shape[1]
        for start, stop in blocks.cut_every(np.cumsum(terms), _TERMS):
            some = places[start:stop]
            queries = group.queries._replace(rows=frozen(rows[some], np.uint32))
            words[some], scores = fitted.sentences(queries, ranking.indices[some].astype(np.int64))
            _require_same_scores(scores, ranking.scores[some][ranking.indices[some] >= 0])
            progress.report("Explaining", done := done + len(some), int(is_listed.sum()))
    return words


def _require_same_scores(own: np.ndarray, listed: np.ndarray) -> None:
    """Reasons add up to the model's own scores, so they would mislead beside any others."""
    agree = np.isclose(own, listed, rtol=_SCORE_TOLERANCE, atol=_SCORE_TOLERANCE * np.abs(listed).max())
    if np.count_nonzero(~agree) > _MOST_DIFFERING * len(agree):
        raise InputError(_FOREIGN_LISTS)


def _audience_of(
    fitted: Fitted, ranking: Ranking, visitor: VisitorsLike | None, n_jobs: int
) -> tuple[Audience, np.ndarray]:
    """Whom a ranking was made for, and the position of each list among their ids."""
    if (visitor is None) == (ranking.queries is None or ranking.for_visitors):
        raise InputError("a visitor's list, and no other, needs their items again as visitor")
    lookup = Lookup("fallback" if any(ranking.unknown) else "error")
    if visitor is None:
        audience = of_users(fitted, ranking.keys(), lookup, n_jobs)  # type: ignore[arg-type]
        return audience, audience.rows
    audience = of_visitors(fitted, visitor, lookup, n_jobs)
    if (audience.ids is None) != (ranking.queries is None):
        raise InputError("`visitor` must be what `recommend_new` was given")
    return audience, audience.rows if audience.ids is None else audience.ids.locate(ranking.keys())  # type: ignore[arg-type]


def nearest(
    ids: Ids,
    top: Callable[[Request], Lists],
    keys: IdsLike | None,
    k: int,
    n_jobs: int,
    only: IdsLike | None = None,
    exclude: IdsLike | None = None,
    unknown: str = "error",
) -> Ranking:
    """The lists that `top` gives for `keys`. An unknown one that is forgiven keeps its place, with an empty list."""
    lookup = Lookup(unknown)
    asked = lookup.asked(ids, keys)
    rows = asked.rows if asked.own is None else asked.own[asked.rows]
    allowed = lookup.allowed(ids, np.ones(len(ids)), only, exclude)
    k, known = min(check_int("k", k), len(ids)), rows >= 0
    indices, scores = found = top(Request(frozen(rows[known], np.uint32), k, identity(len(ids)), allowed, n_jobs))
    if not known.all():
        shape = len(rows), indices.shape[1]
        indices, scores = np.full(shape, -1, indices.dtype), np.zeros(shape, scores.dtype)
        indices[known], scores[known] = found
    ranking = Ranking(asked.ids, ids, asked.rows, indices, scores, (ids.noun, "neighbor"))
    ranking.unknown = lookup.unknown
    return ranking
