"""Each user's best items, where scores are dot products of factors.

Items are visited by falling norm. A score is at most the product of the two norms, so a user is done once that falls
under their list's threshold. Learned norms follow popularity, and most users never meet the long tail.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, multiply, transposed_panels
from fastcf.kernels.jit import helper, inlined, kernel, reduction
from fastcf.kernels.scoring.lists import Lists, Request, fill_lists
from fastcf.kernels.simd import CHUNK, aligned, at_least, lowest_bit
from fastcf.kernels.sparse.csr import Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_TILE_USERS, _TILE_ITEMS = 96, 256  # a tile of scores whose inputs and outputs stay in cache
_ROUNDING = 1.001  # a float32 product of thousands of factors stays under its bound times this


class Catalogue(NamedTuple):
    """The items, ranked by falling norm."""

    panels: np.ndarray
    items: np.ndarray  # by rank
    ranks: np.ndarray  # by item
    norms: np.ndarray  # of each tile's first item


class Scratch(NamedTuple):
    """One thread's memory, for the users in hand. Each has a slot, and those not yet done fill the first places."""

    factors: np.ndarray  # by place
    scores: np.ndarray  # by place, for one tile of items
    slots: np.ndarray  # by place
    norms: np.ndarray  # by slot
    barred: np.ndarray  # by slot, a bit for each rank
    allowed: np.ndarray  # the request's, for one tile of items


@reduction
def _norm(factors: np.ndarray) -> float:
    total = 0.0
    for i in range(len(factors)):
        total += np.float64(factors[i]) ** 2
    return np.sqrt(total)


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@helper
def _toggle(barred: Rows, row: int, ranks: np.ndarray, bits: np.ndarray) -> None:
    """Set the bits of a row's barred items, or clear them again."""
    for item in barred.indices[span_of(barred, row)]:
        bits[ranks[item] // CHUNK] ^= 1 << ranks[item] % CHUNK


@helper
def _offer_tile(first: int, items: np.ndarray, users: int, scratch: Scratch, shortlists: np.ndarray) -> None:
    """Offer the tile of `items`, which starts at rank `first`, to the first `users` places."""
    for base in range(0, len(items), CHUNK):
        allowed = at_least(scratch.allowed, base, 1.0) & short.first_bits(len(items) - base)
        for place in range(users):
            slot, scores = scratch.slots[place], scratch.scores[place]
            shortlist = shortlists[slot]
            mask = allowed & at_least(scores, base, short.score_of(shortlist[short.THRESHOLD]))
            if mask:
                mask &= ~scratch.barred[slot, (first + base) // CHUNK]
            while mask:
                i = np.uint32(base + lowest_bit(mask))
                mask &= mask - 1
                short.push(shortlist, short.key_of(scores[i], items[i]))


@helper
def _drop_done(norm: float, users: int, scratch: Scratch, shortlists: np.ndarray) -> int:
    """Keep in the first places the users whom an item of this norm could still reach, and return their number."""
    for place in range(users - 1, -1, -1):
        shortlist = shortlists[scratch.slots[place]]
        short.trim(shortlist, 2 + (shortlist[short.KEEP] >> 2))
        if not _ROUNDING * norm * scratch.norms[scratch.slots[place]] >= short.score_of(shortlist[short.THRESHOLD]):
            users -= 1
            scratch.slots[place] = scratch.slots[users]
            _copy(scratch.factors[users], scratch.factors[place])
    return users


@kernel
def _best_products(
    user_factors: np.ndarray,
    rows: np.ndarray,
    catalogue_arrays: tuple,
    barred: Rows,
    allowed: np.ndarray,
    scratch_arrays: tuple,
    shortlists: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    """List the best items of `rows`, whose factors are `user_factors`."""
    # Plain tuples are quicker than named ones to pass from Python, which one user's list feels.
    catalogue, scratch = Catalogue(*catalogue_arrays), Scratch(*scratch_arrays)
    for start in range(0, len(rows), _TILE_USERS):
        group = rows[start : start + _TILE_USERS]
        for slot, row in enumerate(group):
            short.start(shortlists[slot], items.shape[1], -np.inf)
            _copy(user_factors[start + slot], scratch.factors[slot])
            scratch.slots[slot], scratch.norms[slot] = slot, _norm(scratch.factors[slot])
            _toggle(barred, row, catalogue.ranks, scratch.barred[slot])
        users = len(group)
        for tile, norm in enumerate(catalogue.norms):
            users = _drop_done(norm, users, scratch, shortlists)
            if not users:
                break
            first, stop = tile * _TILE_ITEMS, (tile + 1) * _TILE_ITEMS
            multiply(scratch.factors[:users], catalogue.panels[first // PANEL : stop // PANEL], scratch.scores)
            for i, item in enumerate(catalogue.items[first:stop]):
                scratch.allowed[i] = allowed[item]
            _offer_tile(first, catalogue.items[first:stop], users, scratch, shortlists)
        for slot, row in enumerate(group):
            short.drain(shortlists[slot], items[start + slot], scores[start + slot])
            _toggle(barred, row, catalogue.ranks, scratch.barred[slot])


def _new_scratch(items: int, factors: int) -> Scratch:
    return Scratch(
        factors=np.empty((_TILE_USERS, factors), np.float32),
        scores=aligned(_TILE_USERS * _TILE_ITEMS, np.float32).reshape(_TILE_USERS, -1),
        slots=np.empty(_TILE_USERS, np.uint32),
        norms=np.empty(_TILE_USERS),
        barred=np.zeros((_TILE_USERS, items // CHUNK + 1), np.int64),
        allowed=np.zeros(_TILE_ITEMS),
    )


class FactorTop:
    """Scores that are dot products of user and item factors. A row with a NaN is never listed, nor given a list."""

    def __init__(self, item_factors: np.ndarray):
        norms = np.nan_to_num(np.sqrt(np.einsum("ij,ij->i", item_factors, item_factors, dtype=float)))
        items = np.argsort(-norms).astype(np.uint32)
        ranks = np.empty_like(items)
        ranks[items] = np.arange(len(items))
        panels = transposed_panels(item_factors[items])
        self._catalogue = tuple(Catalogue(panels, items, ranks, norms[items[::_TILE_ITEMS]]))
        self._scratch = blocks.per_thread(lambda: tuple(_new_scratch(len(items), panels.shape[1])))
        self._user_cost = costs.FACTOR_PRODUCT * panels.size

    def top(self, user_factors: np.ndarray, request: Request) -> Lists:
        """`user_factors` is float32, with a row for each row of the request's matrix."""
        per_user = self._user_cost + costs.LISTED_ITEM * request.n
        return fill_lists(self._fill, user_factors, request, lambda: np.full(len(request.rows), per_user))

    def _fill(
        self, user_factors: np.ndarray, request: Request, rows: np.ndarray, items: np.ndarray, scores: np.ndarray
    ) -> None:
        users, barred = user_factors.take(rows, axis=0), request.barred.arrays
        shortlists = np.empty((min(len(rows), _TILE_USERS), short.shortlist_length(request.n)), np.int64)
        _best_products(
            users, rows, self._catalogue, barred, request.allowed, self._scratch(), shortlists, items, scores
        )
