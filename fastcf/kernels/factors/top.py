"""Exact top-n lists when scores are dot products: of user and item factors, or of embeddings.

Every pair is first screened in 16-bit integers, which multiply twice as fast as floats. Each vector is scaled to the
same length and rounded, so the error has a known bound. Only a pair that could enter its list is scored in float32.

Items are visited from the largest norm to the smallest. A score is at most the product of the two norms. So the search
for a user stops when that product falls below the score needed to enter the user's list. Popular items tend to have
large norms, so most users never reach the long tail.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import PANEL, dot, multiply, transposed_panels
from fastcf.kernels.jit import frozen, helper, inlined, kernel, reduction
from fastcf.kernels.simd import CHUNK, aligned, at_least, lowest_bit
from fastcf.kernels.sparse.csr import Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request, fill_lists
from fastcf.runtime import blocks

# Scores are computed in tiles of this size, so that a tile's inputs and outputs stay in the cache.
_TILE_USERS = 96
_TILE_ITEMS = 256
_LENGTH = 2**15 - 1  # of every rounded vector. Each value then fits 16 bits, and each dot product 32.
_FLOAT_ERROR = 2.0**-23  # what one float32 operation can lose, as a share of the product of the two norms
_SPARE_OPERATIONS = 16  # beside the dot product's own


class _SortedItems(NamedTuple):
    """The items, sorted by falling norm. An item's position in this order is called its rank."""

    factors: np.ndarray  # by item
    panels: np.ndarray  # the rounded factors by rank, in the layout that `multiply` takes
    items: np.ndarray  # the item at each rank
    ranks: np.ndarray  # the rank of each item
    norms: np.ndarray  # by rank
    margin: np.float32  # the largest error in a cosine that is computed from rounded factors
    limit: np.float32  # on the size of a score


class _TileScratch(NamedTuple):
    """One thread's working memory, for a group of up to `_TILE_USERS` users.

    A user's slot is their fixed position in the group. Their place is their position among the users whose lists can
    still improve, and it changes as other users finish.
    """

    rounded: np.ndarray  # the user's rounded factors, by place. Each int32 holds two of them.
    products: np.ndarray  # their dot products with one tile of items, by place
    slots: np.ndarray  # the user's slot, by place
    norms: np.ndarray  # the norm of the user's factors, by slot
    barred: np.ndarray  # the user's barred items, by slot, as one bit for each rank
    item_norms: np.ndarray  # for one tile; NaN for an item that is not allowed
    bounds: np.ndarray  # on one user's scores for one tile


class FactorTop:
    """Makes top-n lists from dot products with the given item factors.

    An item with NaN factors is never listed, and a user with NaN factors gets an empty list. For cosines, give a
    `limit` of 1. A score that rounding takes past it is brought back before ranking, so that ties keep their order.
    """

    def __init__(self, item_factors: np.ndarray, limit: float = np.inf):
        factors, (count, size) = frozen(item_factors, np.float32), item_factors.shape
        rounded, norms = np.zeros((count, (size + 1) // 2), np.int32), np.empty(count, np.float32)
        _round_rows(factors, rounded, norms)
        items = np.argsort(-norms, kind="stable").astype(np.uint32)
        ranks = np.empty_like(items)
        ranks[items] = np.arange(count)
        # The longest that a vector's rounding errors can be, as a share of its length.
        error = 0.5 * size**0.5 / _LENGTH
        margin = np.float32(2 * error + error**2 + (size + _SPARE_OPERATIONS) * _FLOAT_ERROR)
        panels = transposed_panels(rounded[items], np.int32)
        self._catalogue = _SortedItems(factors, panels, items, ranks, norms[items], margin, np.float32(limit))
        self._scratch = blocks.per_thread(lambda: _new_scratch(count, rounded.shape[1]))
        self._user_cost = costs.FACTOR_PRODUCT * panels.size

    def top(self, user_factors: np.ndarray, request: Request, above: float = -np.inf) -> Lists:
        """Return the best items of each requested row of the float32 `user_factors`, among the scores over `above`."""

        def fill(task: ListTask) -> None:
            shortlists = np.empty((min(len(task.rows), _TILE_USERS), short.shortlist_length(request.n)), np.int64)
            factors = user_factors.take(task.rows, axis=0)
            _list_best_products(factors, self._catalogue, float(above), self._scratch(), shortlists, task)

        per_user = self._user_cost + costs.LISTED_ITEM * request.n
        return fill_lists(fill, request, lambda: np.full(len(request.rows), per_user))


def _new_scratch(items: int, pairs: int) -> _TileScratch:
    return _TileScratch(
        rounded=np.zeros((_TILE_USERS, pairs), np.int32),
        products=aligned(_TILE_USERS * _TILE_ITEMS, np.int32).reshape(_TILE_USERS, -1),
        slots=np.empty(_TILE_USERS, np.uint32),
        norms=np.empty(_TILE_USERS, np.float32),
        barred=np.zeros((_TILE_USERS, items // CHUNK + 1), np.int64),
        item_norms=aligned(_TILE_ITEMS, np.float32),
        bounds=aligned(_TILE_ITEMS, np.float32),
    )


@kernel
def _round_rows(factors: np.ndarray, rounded: np.ndarray, norms: np.ndarray) -> None:
    for row in range(len(factors)):
        norms[row] = _round(factors[row], rounded[row])


@reduction
def _round(factors: np.ndarray, rounded: np.ndarray) -> float:
    """Scale `factors` to the length `_LENGTH`, and store them in `rounded` as 16-bit integers. Return their norm."""
    total, halves = 0.0, rounded.view(np.int16)
    for i in range(len(factors)):
        total += np.float64(factors[i]) * factors[i]
    norm = np.sqrt(total)
    scale = _LENGTH / norm
    for i in range(len(factors)):
        halves[i] = np.int32(np.rint(factors[i] * scale)) if norm > 0 else 0
    return norm


@kernel
def _list_best_products(
    user_factors: np.ndarray,
    catalogue: _SortedItems,
    above: float,
    scratch: _TileScratch,
    shortlists: np.ndarray,
    task: ListTask,
) -> None:
    """Fill the task's lists with the items of the highest dot product. user_factors[i] belongs to task.rows[i]."""
    rows, barred, allowed, items, scores = task
    for start in range(0, len(rows), _TILE_USERS):
        group = rows[start : start + _TILE_USERS]
        for slot, row in enumerate(group):
            short.start(shortlists[slot], items.shape[1], above)
            scratch.slots[slot], scratch.norms[slot] = slot, _round(user_factors[start + slot], scratch.rounded[slot])
            _toggle_barred(barred, row, catalogue.ranks, scratch.barred[slot])
        users = len(group)
        for first in range(0, len(catalogue.items), _TILE_ITEMS):
            users = _drop_finished_users(catalogue.norms[first] * (1 + catalogue.margin), users, scratch, shortlists)
            if not users:
                break
            stop = first + _TILE_ITEMS
            multiply(scratch.rounded[:users], catalogue.panels[first // PANEL : stop // PANEL], scratch.products)
            for i, item in enumerate(catalogue.items[first:stop]):
                scratch.item_norms[i] = catalogue.norms[first + i] * allowed[item]
            for place in range(users):
                slot = scratch.slots[place]
                _offer_tile(user_factors[start + slot], place, first, catalogue, scratch, shortlists[slot])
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
        best_possible = norm * scratch.norms[scratch.slots[place]]
        can_improve = best_possible >= short.score_of(shortlist[short.THRESHOLD])  # False for NaN factors
        if not can_improve:
            users -= 1
            scratch.slots[place] = scratch.slots[users]
            for i in range(scratch.rounded.shape[1]):
                scratch.rounded[place, i] = scratch.rounded[users, i]
    return users


@inlined
def _set_bounds(place: int, margin: np.float32, scratch: _TileScratch) -> None:
    """Set `scratch.bounds` to one user's approximate scores for a tile, with `margin` added to each cosine."""
    products, norm = scratch.products[place], scratch.norms[scratch.slots[place]]
    for i in range(_TILE_ITEMS):
        cosine = np.float32(products[i]) * np.float32(1 / _LENGTH**2)
        scratch.bounds[i] = (cosine + margin) * scratch.item_norms[i] * norm


@inlined
def _offer_tile(
    factors: np.ndarray, place: int, first: int, catalogue: _SortedItems, scratch: _TileScratch, shortlist: np.ndarray
) -> None:
    """Score the items of the tile from rank `first` that could enter one user's list, and offer them to it."""
    items, barred = catalogue.items[first : first + _TILE_ITEMS], scratch.barred[scratch.slots[place]]
    if first == 0:  # without a threshold to start from, the whole tile would have to be scored
        _set_bounds(place, -catalogue.margin, scratch)
        for base in range(0, len(items), CHUNK):
            mask = barred[base // CHUNK]
            while mask:
                scratch.bounds[base + lowest_bit(mask)] = np.nan
                mask &= mask - 1
        short.raise_threshold(shortlist, scratch.bounds[: len(items)])
    _set_bounds(place, catalogue.margin, scratch)
    for base in range(0, len(items), CHUNK):
        mask = at_least(scratch.bounds, base, short.score_of(shortlist[short.THRESHOLD]))
        if mask:
            mask &= ~barred[(first + base) // CHUNK] & short.first_bits(len(items) - base)
        while mask:
            item = items[np.uint32(base + lowest_bit(mask))]
            mask &= mask - 1
            score = min(max(dot(factors, catalogue.factors[item]), -catalogue.limit), catalogue.limit)
            short.push(shortlist, short.key_of(score, item))


@helper
def _toggle_barred(barred: Rows, row: int, ranks: np.ndarray, bits: np.ndarray) -> None:
    """Flip the bit of each item that is barred for `row`. One call sets the bits, and a second clears them."""
    for item in barred.indices[span_of(barred, row)]:
        bits[ranks[item] // CHUNK] ^= 1 << ranks[item] % CHUNK
