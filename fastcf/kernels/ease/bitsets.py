"""Blocks of G from bitsets of the items' fans, for a few blocks of popular items, as an update needs.

Users of one weight share words, so a cell of G is a weighted count of the bits that two items have in common.
"""

from collections.abc import Callable

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.ease.regression import Regression
from fastcf.kernels.ease.ridge import Batch, line_start
from fastcf.kernels.jit import kernel, reduction
from fastcf.kernels.simd import aligned, count_bits
from fastcf.kernels.sparse.csr import Rows
from fastcf.kernels.sparse.sorting import Groups, offsets_of, runs
from fastcf.runtime import blocks

_WORD = 32
_LINE = 64  # words that the vector loop takes at once
_MOST_BYTES = 256 << 20
_STRETCH = 512  # words of each item at a time, so that a block's stay in the cache


@kernel
def _set_bits(fans: Rows, items: np.ndarray, bit_of: np.ndarray, bitsets: np.ndarray) -> None:
    for place, item in enumerate(items):
        words = bitsets[place]
        for user in fans.indices[fans.indptr[item] : fans.indptr[item + 1]]:
            words[bit_of[user] // _WORD] |= 1 << bit_of[user] % _WORD


@reduction
def _overlap(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(weights)):
        total += weights[i] * np.float32(count_bits(np.int32(first[i] & second[i])))
    return total


@kernel
def _fill_blocks(bitsets: np.ndarray, weights: np.ndarray, batch: Batch, first: int, stop: int) -> None:
    for block in range(first, stop):
        size = batch.sizes[block]
        items, triangle = batch.members[block], batch.triangles[batch.offsets[block] : batch.offsets[block + 1]]
        triangle[:] = 0
        for start in range(0, len(weights), _STRETCH):
            stretch = weights[start : start + _STRETCH]
            for line in range(size):
                own, cells = bitsets[items[line], start:], triangle[line_start(line, size) :]
                for i in range(size - line):
                    cells[i] += _overlap(own, bitsets[items[line + i], start:], stretch)


def _layout(user_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each user's bit, and each word's weight."""
    weights, kinds, users = np.unique(user_weights, return_inverse=True, return_counts=True)
    words = -(-users // _WORD)
    bit_of = np.empty(len(kinds), np.uint32)
    bit_of[Groups.of(kinds, len(weights)).order] = runs(_WORD * offsets_of(words)[:-1], users)[1]
    padding = -words.sum() % _LINE
    return bit_of, np.pad(np.repeat(weights.astype(np.float32), words), (0, padding))


def pays(problem: Regression, items: np.ndarray, cells: int) -> bool:
    """Whether `cells` of G among `items` come sooner this way than by summing rows, and in little memory."""
    users, entries = len(problem.user_weights), float(problem.fans.row_counts[items].sum())
    summing = costs.GRAM_ENTRY * entries + costs.GRAM_TERM * entries**2 / (2 * users)  # at least
    if costs.BITSET_WORD * cells * (users / _WORD + _LINE) > summing:  # even if no word had a bit to spare
        return False
    words = len(_layout(problem.user_weights)[1])
    return 4 * len(items) * words <= _MOST_BYTES and costs.BITSET_WORD * cells * words < summing


def from_bitsets(problem: Regression, items: np.ndarray, n_jobs: int) -> Callable[[Batch], None]:
    """A function that fills a batch whose members are positions in `items`."""
    bit_of, weights = _layout(problem.user_weights)
    bitsets = aligned(len(items) * len(weights), np.uint32).reshape(len(items), len(weights))

    def set_bits(part: slice) -> None:
        _set_bits(problem.fans.arrays, items[part], bit_of, bitsets[part])

    blocks.run_parts(set_bits, costs.GRAM_TERM * problem.fans.row_counts[items], n_jobs)

    def fill(batch: Batch) -> None:
        def task(part: slice) -> None:
            _fill_blocks(bitsets, weights, batch, part.start, part.stop)

        blocks.run_parts(task, costs.BITSET_WORD * len(weights) * np.diff(batch.offsets), n_jobs)

    return fill
