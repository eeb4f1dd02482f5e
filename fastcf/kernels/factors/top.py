"""Top-n lists when scores are dot products of user and item factors (exact maximum inner product search).

Items are visited from the largest norm to the smallest. A score is at most the product of the two norms. So the search
for a user stops when that product falls below the score needed to enter the user's list. Popular items tend to have
large norms, so most users never reach the long tail.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, multiply, transposed_panels
from fastcf.kernels.jit import helper, inlined, kernel, reduction
from fastcf.kernels.simd import CHUNK, aligned, at_least, lowest_bit
from fastcf.kernels.sparse.csr import Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request, fill_lists
from fastcf.runtime import blocks

# Scores are computed in tiles of this size, so that a tile's inputs and outputs stay in the cache.
_TILE_USERS = 96
_TILE_ITEMS = 256
_ROUNDING_MARGIN = 1.001  # covers the float32 rounding error of a dot product of thousands of factors


class _SortedItems(NamedTuple):
    """The items, sorted by falling norm. An item's position in this order is called its rank."""

    panels: np.ndarray  # the sorted factors, in the layout that `multiply` takes
    items: np.ndarray  # the item at each rank
    ranks: np.ndarray  # the rank of each item
    norms: np.ndarray  # the largest norm in each tile


class _TileScratch(NamedTuple):
    """One thread's working memory, for a group of up to `_TILE_USERS` users.

    A user's slot is their fixed position in the group. Their place is their position among the users whose lists can
    still improve, and it changes as other users finish.
    """

    factors: np.ndarray  # the user's factors, by place
    scores: np.ndarray  # the user's scores for one tile of items, by place
    slots: np.ndarray  # the user's slot, by place
    norms: np.ndarray  # the norm of the user's factors, by slot
    barred: np.ndarray  # the user's barred items, by slot, as one bit for each rank
    allowed: np.ndarray  # `Request.allowed` for one tile of items


class FactorTop:
    """Makes top-n lists from dot products with the given item factors.

    An item with NaN factors is never listed, and a user with NaN factors gets an empty list.
    """

    def __init__(self, item_factors: np.ndarray):
        norms = np.nan_to_num(np.sqrt(np.einsum("ij,ij->i", item_factors, item_factors, dtype=float)))
        items = np.argsort(-norms).astype(np.uint32)
        ranks = np.empty_like(items)
        ranks[items] = np.arange(len(items))
        panels = transposed_panels(item_factors[items])
        self._catalogue = _SortedItems(panels, items, ranks, norms[items[::_TILE_ITEMS]])
        self._scratch = blocks.per_thread(lambda: _new_scratch(len(items), panels.shape[1]))
        self._user_cost = costs.FACTOR_PRODUCT * panels.size

    def top(self, user_factors: np.ndarray, request: Request) -> Lists:
        """Return the best items of each requested row of `user_factors`, which is float32."""

        def fill(task: ListTask) -> None:
            shortlists = np.empty((min(len(task.rows), _TILE_USERS), short.shortlist_length(request.n)), np.int64)
            _list_best_products(
                user_factors.take(task.rows, axis=0), self._catalogue, self._scratch(), shortlists, task
            )

        per_user = self._user_cost + costs.LISTED_ITEM * request.n
        return fill_lists(fill, request, lambda: np.full(len(request.rows), per_user))


def _new_scratch(items: int, factors: int) -> _TileScratch:
    return _TileScratch(
        factors=np.empty((_TILE_USERS, factors), np.float32),
        scores=aligned(_TILE_USERS * _TILE_ITEMS, np.float32).reshape(_TILE_USERS, -1),
        slots=np.empty(_TILE_USERS, np.uint32),
        norms=np.empty(_TILE_USERS),
        barred=np.zeros((_TILE_USERS, items // CHUNK + 1), np.int64),
        allowed=np.zeros(_TILE_ITEMS),
    )


@kernel
def _list_best_products(
    user_factors: np.ndarray, catalogue: _SortedItems, scratch: _TileScratch, shortlists: np.ndarray, task: ListTask
) -> None:
    """Fill the task's lists with the items of the highest dot product. user_factors[i] belongs to task.rows[i]."""
    rows, barred, allowed, items, scores = task
    for start in range(0, len(rows), _TILE_USERS):
        group = rows[start : start + _TILE_USERS]
        for slot, row in enumerate(group):
            short.start(shortlists[slot], items.shape[1], -np.inf)
            _copy(user_factors[start + slot], scratch.factors[slot])
            scratch.slots[slot], scratch.norms[slot] = slot, _norm(scratch.factors[slot])
            _toggle_barred(barred, row, catalogue.ranks, scratch.barred[slot])
        users = len(group)
        for tile, norm in enumerate(catalogue.norms):
            users = _drop_finished_users(norm, users, scratch, shortlists)
            if not users:
                break
            first, stop = tile * _TILE_ITEMS, (tile + 1) * _TILE_ITEMS
            multiply(scratch.factors[:users], catalogue.panels[first // PANEL : stop // PANEL], scratch.scores)
            for i, item in enumerate(catalogue.items[first:stop]):
                scratch.allowed[i] = allowed[item]
            _offer_tile(first, catalogue.items[first:stop], users, scratch, shortlists)
        for slot, row in enumerate(group):
            short.drain(shortlists[slot], items[start + slot], scores[start + slot])
            _toggle_barred(barred, row, catalogue.ranks, scratch.barred[slot])


@helper
def _drop_finished_users(norm: float, users: int, scratch: _TileScratch, shortlists: np.ndarray) -> int:
    """Stop searching for each user whose list cannot be improved by items of at most this `norm`.

    `users` is the number of users still being searched for. Return the new number.
    """
    for place in range(users - 1, -1, -1):
        shortlist = shortlists[scratch.slots[place]]
        short.trim(shortlist, 2 + (shortlist[short.KEEP] >> 2))  # tightens the threshold; an exact cut is slower
        best_possible = _ROUNDING_MARGIN * norm * scratch.norms[scratch.slots[place]]
        can_improve = best_possible >= short.score_of(shortlist[short.THRESHOLD])  # False for NaN factors
        if not can_improve:
            users -= 1
            scratch.slots[place] = scratch.slots[users]
            _copy(scratch.factors[users], scratch.factors[place])
    return users


@helper
def _offer_tile(first: int, items: np.ndarray, users: int, scratch: _TileScratch, shortlists: np.ndarray) -> None:
    """Offer the scores of one tile of `items` to the shortlists of the active users.

    The tile starts at rank `first`, and `users` is the number of active users. Barred items and those that are not
    allowed are skipped.
    """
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
def _toggle_barred(barred: Rows, row: int, ranks: np.ndarray, bits: np.ndarray) -> None:
    """Flip the bit of each item that is barred for `row`. One call sets the bits, and a second clears them."""
    for item in barred.indices[span_of(barred, row)]:
        bits[ranks[item] // CHUNK] ^= 1 << ranks[item] % CHUNK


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
