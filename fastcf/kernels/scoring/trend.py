"""A model's scores, blended with a trend.

An item scores gain * (the model's score if above 0) / (the best such score among the user's unseen items)
+ boost + the user's own bonus for it.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import helper, inlined, kernel
from fastcf.kernels.scoring.dense import AddScores, new_block, run_blocks, take_best_of_line
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.scoring.pairs import Pairs
from fastcf.kernels.simd import float_of
from fastcf.kernels.similarity.formulas import PRODUCTS
from fastcf.kernels.similarity.scatter import row_costs
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.sparse.sorting import first_from
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks

_INFINITY_BITS = 0x7F800000


class Blend(NamedTuple):
    gains: np.ndarray  # float32, for each item
    boosts: np.ndarray
    order: np.ndarray  # uint32: the items, from the highest boost to the lowest
    seen: Rows
    bonuses: Rows  # it may be empty


@inlined
def _row(matrix: Rows, row: int) -> tuple[np.ndarray, np.ndarray]:
    start, stop = (matrix.indptr[row], matrix.indptr[row + 1]) if len(matrix.indices) else (np.uint64(0), np.uint64(0))
    return matrix.indices[start:stop], matrix.data[start:stop]


@inlined
def _blended(score: np.float32, scale: np.float32, gain: np.float32, boost: np.float32) -> np.float32:
    return (np.float32(0) if score < 0 else score) * scale * gain + boost


@helper
def _scale(line: np.ndarray, touched: np.ndarray, is_dense: bool, seen: np.ndarray, held: np.ndarray) -> np.float32:
    """1 over the best score of an unseen item, or 0 if none is above 0. Only `touched` have one, unless `is_dense`."""
    for i, item in enumerate(seen):
        held[i], line[item] = line[item], 0
    bits, best = line.view(np.int32), np.int32(0)  # positive floats rise with their bits, and integers vectorise
    if is_dense:
        for i in range(len(bits)):
            best = bits[i] if best < bits[i] and bits[i] <= _INFINITY_BITS else best
    else:
        for item in touched:
            best = max(best, bits[item])
    for i, item in enumerate(seen):
        line[item] = held[i]
    return np.float32(1) / float_of(best) if float_of(best) > 1e-30 else np.float32(0)


@helper
def _blend_line(line: np.ndarray, row: int, blend: Blend, held: np.ndarray) -> None:
    size = len(blend.gains)
    scale = _scale(line[:size], blend.order, True, _row(blend.seen, row)[0], held)
    for i in range(size):
        line[i] = _blended(line[i], scale, blend.gains[i], blend.boosts[i])
    items, bonuses = _row(blend.bonuses, row)
    for i, item in enumerate(items):
        line[item] += np.float32(bonuses[i])


@kernel
def _blend_block(block: np.ndarray, rows: np.ndarray, blend: Blend, held: np.ndarray) -> None:
    for place, row in enumerate(rows):
        _blend_line(block[place], row, blend, held)


def blend_block(block: np.ndarray, rows: np.ndarray, blend: Blend) -> None:
    """Blend, in place, a `dense.new_block` that holds the model's scores for these rows."""
    _blend_block(block, rows, blend, np.empty(len(blend.gains), np.float32))


@helper
def _blend_pairs(
    line: np.ndarray, row: int, scale: np.float32, blend: Blend, items: np.ndarray, out: np.ndarray
) -> None:
    repeated, bonuses = _row(blend.bonuses, row)
    for i, item in enumerate(items):
        at = first_from(repeated, item)
        bonus = bonuses[at] if at < len(repeated) and repeated[at] == item else 0.0
        out[i] = _blended(line[item], scale, blend.gains[item], blend.boosts[item]) + np.float32(bonus)


@kernel
def _pairs_of_block(
    block: np.ndarray,
    blend: Blend,
    held: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    for place, row in enumerate(rows):
        line, pairs = block[place], slice(starts[place], starts[place + 1])
        scale = _scale(line[: len(blend.gains)], blend.order, True, _row(blend.seen, row)[0], held)
        _blend_pairs(line, row, scale, blend, items[pairs], scores[pairs])
        _clear_all(line)


def blended_pairs(add_scores: AddScores, blend: Blend, pairs: Pairs, n_jobs: int) -> np.ndarray:
    """The blended scores of `pairs`. One pass over a user's scores gives both the best and those wanted."""
    size = len(blend.gains)

    def pick(part: slice, block: np.ndarray) -> None:
        add_scores(pairs.rows[part], block)
        _pairs_of_block(block, blend, np.empty(size, np.float32), *pairs.of(part))

    run_blocks(pick, len(pairs.rows), size, costs.BLENDED_CELL * size, n_jobs, "Scoring")
    return pairs.as_given()


class _Scratch(NamedTuple):
    line: np.ndarray  # all 0 between rows
    touched: np.ndarray  # past its length, it is cheaper to blend every item
    held: np.ndarray
    everything: np.ndarray


@inlined
def _offer_once(
    line: np.ndarray,
    item: int,
    bonus: float,
    scale: np.float32,
    blend: Blend,
    allowed: np.ndarray,
    shortlist: np.ndarray,
) -> bool:
    """NaN marks an item that is barred, or has been offered."""
    if np.isnan(line[item]) or allowed[item] != 1:
        return False
    score = _blended(line[item], scale, blend.gains[item], blend.boosts[item]) + np.float32(bonus)
    short.push(shortlist, short.key_of(score, item))
    line[item] = np.nan
    return True


@helper
def _offer_touched(
    touched: np.ndarray,
    row: int,
    n: int,
    blend: Blend,
    barred: np.ndarray,
    allowed: np.ndarray,
    scratch: _Scratch,
    shortlist: np.ndarray,
) -> None:
    """Offer the items that the model scored or that have a bonus, and the n others with the highest boost."""
    line, (repeated, bonuses) = scratch.line, _row(blend.bonuses, row)
    scale = _scale(line, touched, False, _row(blend.seen, row)[0], scratch.held)
    for item in barred:
        line[item] = np.nan
    for i, item in enumerate(repeated):
        _offer_once(line, item, bonuses[i], scale, blend, allowed, shortlist)
    for item in touched:
        _offer_once(line, item, 0.0, scale, blend, allowed, shortlist)
    walked = offered = 0
    while offered < n and walked < len(blend.order):
        offered += _offer_once(line, blend.order[walked], 0.0, scale, blend, allowed, shortlist)
        walked += 1
    _clear(line, barred)
    _clear(line, repeated)
    _clear(line, touched)
    _clear(line, blend.order[:walked])


@inlined
def _clear(line: np.ndarray, items: np.ndarray) -> None:
    for item in items:
        line[item] = 0


@inlined
def _clear_all(line: np.ndarray) -> None:
    for i in range(len(line)):
        line[i] = 0


@inlined
def _add_row(left: Rows, row: int, right: Rows, line: np.ndarray, touched: np.ndarray) -> int:
    """Add a row of left @ right to `line`, and return how many terms it had. `touched` notes them while they fit."""
    count = 0
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        (reached, weights), weight = _row(right, left.indices[entry]), left.data[entry]
        for i, item in enumerate(reached):
            line[item] += np.float32(weight * weights[i])
        if count + len(reached) <= len(touched):
            for i in range(len(reached)):
                touched[np.uint64(count + i)] = reached[i]
        count += len(reached)
    return count


@kernel
def _pairs_of_product(
    left: Rows,
    right: Rows,
    blend: Blend,
    scratch: _Scratch,
    rows: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    line, touched = scratch.line, scratch.touched
    for place, row in enumerate(rows):
        count, pairs = _add_row(left, row, right, line, touched), slice(starts[place], starts[place + 1])
        is_dense = count > len(touched)
        scale = _scale(line, touched[:count], is_dense, _row(blend.seen, row)[0], scratch.held)
        _blend_pairs(line, row, scale, blend, items[pairs], scores[pairs])
        if is_dense:
            _clear_all(line)
        else:
            _clear(line, touched[:count])


@kernel
def _best_blended(
    left: Rows,
    rows: np.ndarray,
    right: Rows,
    blend: Blend,
    barred: Rows,
    allowed: np.ndarray,
    scratch: _Scratch,
    shortlist: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    line, touched = scratch.line, scratch.touched
    short.start(shortlist, items.shape[1], -np.inf)
    for place, row in enumerate(rows):
        count = _add_row(left, row, right, line, touched)
        shut = _row(barred, row)[0]
        if count <= len(touched):
            _offer_touched(touched[:count], row, items.shape[1], blend, shut, allowed, scratch, shortlist)
        else:
            _blend_line(line, row, blend, scratch.held)
            take_best_of_line(line, shut, allowed, scratch.everything, shortlist)
        short.drain(shortlist, items[place], scores[place])


class BlendedTop:
    """Lists from scores that are a sparse product, in time that follows the overlaps and not the catalogue."""

    def __init__(self, size: int):
        self._scratch = blocks.per_thread(
            lambda: _Scratch(
                new_block(1, size)[0],
                np.empty(size // 8, np.uint32),
                np.empty(size, np.float32),
                np.arange(size, dtype=np.uint32),
            )
        )

    def top(self, left: CSR, right: CSR, blend: Blend, request: Request) -> Lists:
        """The lists of the requested rows of left @ right."""
        rows, n, barred, allowed, n_jobs = request
        items, scores = short.empty_lists(len(rows), n)

        def task(part: slice) -> None:
            outputs = short.new_shortlist(n), items[part], scores[part]
            _best_blended(
                left.arrays, rows[part], right.arrays, blend, barred.arrays, allowed, self._scratch(), *outputs
            )

        if len(rows) == 1:  # planning would take longer than the work
            task(slice(1))
        else:
            blocks.run_parts(
                task, row_costs(left, rows, right.row_counts, len(allowed), PRODUCTS), n_jobs, "Recommending"
            )
        return items, scores

    def score_pairs(self, left: CSR, right: CSR, blend: Blend, pairs: Pairs, n_jobs: int) -> np.ndarray:
        """As `blended_pairs`, for the scores left @ right."""

        def task(part: slice) -> None:
            _pairs_of_product(left.arrays, right.arrays, blend, self._scratch(), *pairs.of(part))

        return pairs.scored(task, row_costs(left, pairs.rows, right.row_counts, right.shape[1], PRODUCTS), n_jobs)
