"""A model's similar items or users, by id."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.errors import check_int
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.sparse.csr import frozen, identity
from fastcf.ranking import Ranking
from fastcf.types import IdsLike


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
