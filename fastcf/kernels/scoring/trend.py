"""Blend a model's scores with a trend, so that items that are popular now rank higher.

The blended score is `gain * max(score, 0) / best + boost + bonus`. Here `best` is the model's highest score among the
items that the user has not seen. The gain and the boost belong to the item, and the bonus to the (user, item) pair.

`blend_block` and `blended_pairs` work with any model. `BlendedTop` is faster when the scores are a sparse product.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.scoring.dense import AddScores, add_weighted_row, new_block, offer_and_clear
from fastcf.kernels.scoring.pairs import Pairs, PairTask
from fastcf.kernels.simd import float_of
from fastcf.kernels.similarity.formulas import PRODUCTS
from fastcf.kernels.similarity.scatter import row_costs
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists, ListTask, Request, fill_lists
from fastcf.runtime import blocks

MIN_BEST_SCORE = 1e-30  # a smaller best score counts as 0, so that dividing by it cannot overflow
_INFINITY_BITS = 0x7F800000  # float32 infinity, read as an integer; the larger integers are NaN
_SPARSE_DIVISOR = 8  # a row with more terms than (items / this) is cheaper to blend for all items


class Blend(NamedTuple):
    """The inputs for mixing a model's scores with what is popular now.

    The blended score is `gain * max(score, 0) / best + boost + bonus`, where `best` is the user's best unseen score.
    """

    gains: np.ndarray  # float32: what multiplies each item's normalised score
    boosts: np.ndarray  # float32: what is added to each item's score
    order: np.ndarray  # uint32: the items, from the highest boost to the lowest
    seen: Rows  # each user's items, which are left out when the best score is found
    bonuses: Rows  # each user's bonus for items that they may buy again; the matrix may be empty


def blend_block(block: np.ndarray, rows: np.ndarray, blend: Blend) -> None:
    """Mix the model's scores in `block` with what is popular now, in place. block[i] belongs to user rows[i]."""
    _blend_block(block, rows, blend, np.empty(len(blend.gains), np.float32))


@kernel
def _blend_block(block: np.ndarray, rows: np.ndarray, blend: Blend, saved: np.ndarray) -> None:
    for place, row in enumerate(rows):
        _blend_user(block[place], row, blend, saved)


def blended_pairs(add_scores: AddScores, blend: Blend, pairs: Pairs, n_jobs: int) -> np.ndarray:
    """Score each (user, item) pair by mixing the model's score, from `add_scores`, with what is popular now.

    All items are scored for each user, because the model's scores are divided by the user's best one.
    """
    size = len(blend.gains)

    def fill(task: PairTask, block: np.ndarray) -> None:
        add_scores(task.rows, block)
        _score_block_pairs(block, blend, np.empty(size, np.float32), task)

    return pairs.score_blocks(fill, size, costs.SCALAR_STEP * size, n_jobs)


@kernel
def _score_block_pairs(block: np.ndarray, blend: Blend, saved: np.ndarray, task: PairTask) -> None:
    """Write the blended scores of the task's pairs from the model's scores in `block`, and reset the block to 0."""
    rows, starts, items, scores = task
    for place, row in enumerate(rows):
        user_scores, pairs = block[place], slice(starts[place], starts[place + 1])
        scale = _normalizer(user_scores[: len(blend.gains)], blend.order, True, _sparse_row(blend.seen, row)[0], saved)
        _blend_pairs(user_scores, row, scale, blend, items[pairs], scores[pairs])
        _clear_all(user_scores)


class _BlendScratch(NamedTuple):
    """One thread's working memory for blending the rows of a sparse product."""

    user_scores: np.ndarray  # the model's score for each item; all 0 between users
    touched: np.ndarray  # the item of each term of the product, with repeats
    saved: np.ndarray  # the scores of seen items, while `_normalizer` hides them
    all_items: np.ndarray  # 0, 1, 2, ...


class BlendedTop:
    """Makes lists and pair scores that mix a model's scores, which are a sparse product, with what is popular now.

    The time depends on the number of multiplications in the product, not on `size`, the number of items.
    """

    def __init__(self, size: int):
        self._scratch = blocks.per_thread(
            lambda: _BlendScratch(
                user_scores=new_block(1, size)[0],
                touched=np.empty(size // _SPARSE_DIVISOR, np.uint32),
                saved=np.empty(size, np.float32),
                all_items=np.arange(size, dtype=np.uint32),
            )
        )

    def top(self, left: CSR, right: CSR, blend: Blend, request: Request) -> Lists:
        """Return the items with the best blended scores for each requested row of `left @ right`."""

        def fill(task: ListTask) -> None:
            _list_blended(left.arrays, right.arrays, blend, self._scratch(), short.new_shortlist(request.n), task)

        size = len(request.allowed)
        return fill_lists(fill, request, lambda: row_costs(left, request.rows, right.row_counts, size, PRODUCTS))

    def score_pairs(self, left: CSR, right: CSR, blend: Blend, pairs: Pairs, n_jobs: int) -> np.ndarray:
        """Return the blended score of each pair, where the model's scores are `left @ right`."""

        def fill(task: PairTask) -> None:
            _score_product_pairs(left.arrays, right.arrays, blend, self._scratch(), task)

        return pairs.score_rows(fill, row_costs(left, pairs.rows, right.row_counts, right.shape[1], PRODUCTS), n_jobs)


@kernel
def _list_blended(
    left: Rows, right: Rows, blend: Blend, scratch: _BlendScratch, shortlist: np.ndarray, task: ListTask
) -> None:
    """Fill the task's lists with the best blended scores, where the model's scores are `left @ right`."""
    rows, barred, allowed, items, scores = task
    user_scores, touched = scratch.user_scores, scratch.touched
    short.start(shortlist, items.shape[1], -np.inf)
    for place, row in enumerate(rows):
        count = _add_product_row(left, row, right, user_scores, touched)
        if count <= len(touched):
            _offer_touched(touched[:count], row, blend, scratch, shortlist, task)
        else:
            _blend_user(user_scores, row, blend, scratch.saved)
            offer_and_clear(user_scores, _sparse_row(barred, row)[0], allowed, scratch.all_items, shortlist)
        short.drain(shortlist, items[place], scores[place])


@kernel
def _score_product_pairs(left: Rows, right: Rows, blend: Blend, scratch: _BlendScratch, task: PairTask) -> None:
    """Write the blended scores of the task's pairs, where the model's scores are `left @ right`."""
    rows, starts, items, scores = task
    user_scores, touched = scratch.user_scores, scratch.touched
    for place, row in enumerate(rows):
        count = _add_product_row(left, row, right, user_scores, touched)
        pairs = slice(starts[place], starts[place + 1])
        is_dense = count > len(touched)
        scale = _normalizer(user_scores, touched[:count], is_dense, _sparse_row(blend.seen, row)[0], scratch.saved)
        _blend_pairs(user_scores, row, scale, blend, items[pairs], scores[pairs])
        if is_dense:
            _clear_all(user_scores)
        else:
            _clear(user_scores, touched[:count])


@inlined
def _add_product_row(left: Rows, row: int, right: Rows, user_scores: np.ndarray, touched: np.ndarray) -> int:
    """Add one row of `left @ right` to `user_scores`, and return the number of products added.

    The item of each product is recorded in `touched`. If the returned number exceeds len(touched), that record is
    incomplete.
    """
    count = 0
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        source = left.indices[entry]
        add_weighted_row(right, source, left.data[entry], user_scores)
        reached = right.indices[right.indptr[source] : right.indptr[source + 1]]
        if count + len(reached) <= len(touched):
            for i in range(len(reached)):
                touched[np.uint64(count + i)] = reached[i]
        count += len(reached)
    return count


@helper
def _offer_touched(
    touched: np.ndarray, row: int, blend: Blend, scratch: _BlendScratch, shortlist: np.ndarray, task: ListTask
) -> None:
    """Offer to `shortlist` only the items that can enter the user's list, and reset the user's scores to 0.

    These are the items that the model scored (`touched`), the items with a bonus, and the n other items with the
    highest boost.
    """
    user_scores, allowed, n = scratch.user_scores, task.allowed, task.items.shape[1]
    barred = _sparse_row(task.barred, row)[0]
    repeated, bonuses = _sparse_row(blend.bonuses, row)
    scale = _normalizer(user_scores, touched, False, _sparse_row(blend.seen, row)[0], scratch.saved)
    for item in barred:
        user_scores[item] = np.nan
    for i, item in enumerate(repeated):
        _offer_once(user_scores, item, bonuses[i], scale, blend, allowed, shortlist)
    for item in touched:
        _offer_once(user_scores, item, 0.0, scale, blend, allowed, shortlist)
    walked = offered = 0
    while offered < n and walked < len(blend.order):
        offered += _offer_once(user_scores, blend.order[walked], 0.0, scale, blend, allowed, shortlist)
        walked += 1
    _clear(user_scores, barred)
    _clear(user_scores, repeated)
    _clear(user_scores, touched)
    _clear(user_scores, blend.order[:walked])


@inlined
def _offer_once(
    user_scores: np.ndarray,
    item: int,
    bonus: float,
    scale: np.float32,
    blend: Blend,
    allowed: np.ndarray,
    shortlist: np.ndarray,
) -> bool:
    """Offer an item's blended score to `shortlist`, and return whether it was offered.

    An item is skipped if it is not allowed or its score is NaN. The score is then set to NaN, so that no item is
    offered twice.
    """
    if np.isnan(user_scores[item]) or allowed[item] != 1:
        return False
    score = _blended(user_scores[item], scale, blend.gains[item], blend.boosts[item]) + np.float32(bonus)
    short.push(shortlist, short.key_of(score, item))
    user_scores[item] = np.nan
    return True


@helper
def _blend_user(user_scores: np.ndarray, row: int, blend: Blend, saved: np.ndarray) -> None:
    """Replace the model's scores of all items for the user `row` with the blended scores, in place."""
    size = len(blend.gains)
    scale = _normalizer(user_scores[:size], blend.order, True, _sparse_row(blend.seen, row)[0], saved)
    for i in range(size):
        user_scores[i] = _blended(user_scores[i], scale, blend.gains[i], blend.boosts[i])
    items, bonuses = _sparse_row(blend.bonuses, row)
    for i, item in enumerate(items):
        user_scores[item] += np.float32(bonuses[i])


@helper
def _blend_pairs(
    user_scores: np.ndarray, row: int, scale: np.float32, blend: Blend, items: np.ndarray, out: np.ndarray
) -> None:
    """Set out[i] to the blended score of items[i] for the user `row`, whose model scores are `user_scores`."""
    repeated, bonuses = _sparse_row(blend.bonuses, row)
    for i, item in enumerate(items):
        at = first_from(repeated, item)
        bonus = bonuses[at] if at < len(repeated) and repeated[at] == item else 0.0
        out[i] = _blended(user_scores[item], scale, blend.gains[item], blend.boosts[item]) + np.float32(bonus)


@helper
def _normalizer(
    user_scores: np.ndarray, touched: np.ndarray, is_dense: bool, seen: np.ndarray, saved: np.ndarray
) -> np.float32:
    """Return 1 / the highest score among the items not in `seen`, or 0 if no such score is positive.

    If `is_dense` is false, only the items in `touched` are read. `saved` is working memory.
    """
    for i, item in enumerate(seen):
        saved[i], user_scores[item] = user_scores[item], 0
    # Positive floats have the same order as their bits, and a maximum of integers can be vectorised.
    bits, best = user_scores.view(np.int32), np.int32(0)
    if is_dense:
        for i in range(len(bits)):
            best = bits[i] if best < bits[i] and bits[i] <= _INFINITY_BITS else best
    else:
        for item in touched:
            best = max(best, bits[item])
    for i, item in enumerate(seen):
        user_scores[item] = saved[i]
    return np.float32(1) / float_of(best) if float_of(best) > MIN_BEST_SCORE else np.float32(0)


@inlined
def _blended(score: np.float32, scale: np.float32, gain: np.float32, boost: np.float32) -> np.float32:
    """Mix one item's model score with its trend `boost`. `scale` is 1 / the user's best score.

    The caller adds any bonus for an item that the user may buy again.
    """
    return (np.float32(0) if score < 0 else score) * scale * gain + boost


@inlined
def _sparse_row(matrix: Rows, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (indices, values) of one row. A matrix with no entries gives empty arrays for any row."""
    start, stop = (matrix.indptr[row], matrix.indptr[row + 1]) if len(matrix.indices) else (np.uint64(0), np.uint64(0))
    return matrix.indices[start:stop], matrix.data[start:stop]


@inlined
def _clear(user_scores: np.ndarray, items: np.ndarray) -> None:
    for item in items:
        user_scores[item] = 0


@inlined
def _clear_all(user_scores: np.ndarray) -> None:
    for i in range(len(user_scores)):
        user_scores[i] = 0
