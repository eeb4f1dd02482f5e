"""Matching the users or the items of a target domain with those of a source domain."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.io.reading import as_ratings
from fastcf.kernels.sparse.csr import CSR

if TYPE_CHECKING:
    from fastcf.types import RatingsLike


def matched(target: Ratings, source: Ratings) -> tuple[Ratings, Ratings]:
    """Both domains over the users of either, matched by id. Each keeps its own items, even where ids collide."""
    users = Ids.union(target.users, source.users)
    both = target.over(users, target.items), source.over(users, source.items)
    if not np.minimum(both[0].matrix.row_counts, both[1].matrix.row_counts).any():
        raise InputError(
            f"the target and the source share no user, and users are matched by id: {target.users}, {source.users}"
        )
    return both


def usable_source(name: str, source: RatingsLike) -> Ratings:
    """A source as Ratings, if it has any."""
    ratings = as_ratings(source)
    if not len(ratings):
        raise InputError(f"the `{name}` has no ratings")
    return ratings


def over_items(source: Ratings, items: Ids) -> CSR:
    """What a source holds on the target's `items`, matched by id."""
    matrix = source.over(source.users, items).matrix
    if not matrix.nnz:
        raise InputError(
            f"the target and the `item_source` share no item, and items are matched by id: {items}, {source.items}"
        )
    return matrix
