"""Putting together what a model learns from: the ratings, and any ratings from other domains ("sources")."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.io.reading import as_ratings
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import RatingsLike


def with_sources(target: Ratings, given: Mapping[str, RatingsLike], with_own_users: Collection[str]) -> Ratings:
    """Read the ratings `given` from other domains (the sources), and return `target` with them attached.

    A source is lined up with the target, so that both have a row for every user of either. The sources named in
    `with_own_users` are about other people, and stay as they are.
    """
    sources = {}
    for name, data in given.items():
        source = as_ratings(data)
        if name not in with_own_users:
            target, source = _over_same_users(target, source)
        elif not len(source):
            raise InputError(f"the `{name}` has no ratings")
        sources[name] = source
    return replace(target, sources=sources) if sources or target.sources else target


def _over_same_users(target: Ratings, source: Ratings) -> tuple[Ratings, Ratings]:
    """Return both domains with the same rows, matched by user id. Each keeps its own items, even where ids collide."""
    users = Ids.union(target.users, source.users)
    both = target.over(users, target.items), source.over(users, source.items)
    if not np.minimum(both[0].matrix.row_counts, both[1].matrix.row_counts).any():
        raise InputError(
            f"the target and the source share no user, and users are matched by id: {target.users}, {source.users}"
        )
    return both


def over_items(source: Ratings, items: Ids) -> CSR:
    """Return a source's matrix with the target's `items` as its columns, matched by id."""
    matrix = source.over(source.users, items).matrix
    if not matrix.nnz:
        raise InputError(
            f"the target and the `item_source` share no item, and items are matched by id: {items}, {source.items}"
        )
    return matrix
