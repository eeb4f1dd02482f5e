"""Matching the users of a target domain with those of a source domain."""

from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError
from fastcf.kernels.sparse.csr import pack
from fastcf.ratings import Ratings, as_ratings


def matched(target: Any, source: Any) -> tuple[Ratings, Ratings]:
    """Both domains over the users of either, matched by id. Each keeps its own items, even where ids collide."""
    if source is None:
        raise InputError("this model learns from a second domain; give it as source= (--source)")
    target, source = as_ratings(target), as_ratings(source)
    users = Ids.union(target.users, source.users)
    both = _over(target, users), _over(source, users)
    if not np.minimum(both[0].matrix.row_counts, both[1].matrix.row_counts).any():
        raise InputError(
            f"the target and the source share no user, and users are matched by id: {target.users}, {source.users}"
        )
    return both


def _over(ratings: Ratings, users: Ids) -> Ratings:
    matrix = ratings.matrix
    if users != ratings.users:
        rows = matrix.spread(users.find(ratings.users))
        matrix = pack(rows, matrix.indices, matrix.data, (len(users), len(ratings.items)))
    return Ratings(users, ratings.items, matrix, has_values=ratings.has_values, dislikes=ratings.dislikes)
