"""Choosing each list from a longer pool of its best items, under caps on categories and a reward for variety.

Variety is by maximal marginal relevance: each next item has the best (1 - diversity) * relevance - diversity * its
greatest similarity to an item that is in the list already. See Carbonell and Goldstein (1998), "The use of MMR,
diversity-based reranking for reordering documents and producing summaries".
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.factors.products import dot
from fastcf.kernels.jit import frozen, helper, inlined, kernel
from fastcf.kernels.simd import bits_of, float_of
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk.lists import Lists
from fastcf.runtime import blocks

_MEMO_PER_LIST, _LARGEST_MEMO = 512, 1 << 21  # pairs of items whose similarity is remembered
_STEPS_PER_ITEM = 10  # a rough cost of weighing one item of a pool
_TAKEN = -1  # marks an item of the pool that is in the list, or can no longer enter it


class Features(NamedTuple):
    """A row of features for each item. Two items' similarity is the dot product of their rows, over both parts."""

    tokens: CSR  # the weights of words and categories, or of the users who like the item; it may have no columns
    vectors: np.ndarray  # float32; it may have no columns


class Reranking(NamedTuple):
    """The rules for a list that look at more than one item."""

    groups: CSR  # items x groups, such as categories; it may be empty
    caps: np.ndarray  # the most items of each group in one list
    longest: int  # no list can have more items than this under the caps
    diversity: float
    features: Features
    new_items: int  # the places that are reserved for the items that are marked in `is_new`
    is_new: np.ndarray


class _Workspace(NamedTuple):
    """One thread's working memory."""

    group_counts: np.ndarray  # all 0 between lists
    dense_row: np.ndarray  # all 0 between pairs
    compared: np.ndarray  # for each item of the pool, how many of the list's items it was compared with, or `_TAKEN`
    greatest: np.ndarray  # and its greatest similarity to those


def extend_lists(lists: Lists, length: int, pool: Lists, relevance: np.ndarray, rules: Reranking, n_jobs: int) -> None:
    """Add items from each row of `pool` to the same row of `lists`, in place, until it has `length` or none may enter.

    Both are padded with -1. `relevance` is the pool's scores, on a scale where the best is 1.
    """
    pool_items, pool_scores = frozen(pool[0], np.int32), frozen(pool[1], np.float32)
    relevance, (count, width) = frozen(relevance, np.float32), pool_items.shape
    tokens, vectors = rules.features.tokens, frozen(rules.features.vectors, np.float32)
    limits = rules.groups.arrays, frozen(rules.caps, np.int64)
    # The same popular pairs come up in many lists. All threads share the memo, since an entry is written in one step.
    memo = np.zeros(min(_MEMO_PER_LIST * count, _LARGEST_MEMO) + 1 if rules.diversity else 1, np.int64)
    similarities = tokens.arrays, vectors, memo
    workspace = blocks.per_thread(
        lambda: _Workspace(
            np.zeros(len(rules.caps), np.int64),
            np.zeros(tokens.shape[1], np.float32),
            np.empty(width, np.int64),
            np.empty(width, np.float32),
        )
    )

    def task(part: slice) -> None:
        offered = pool_items[part], pool_scores[part], relevance[part]
        _extend(
            lists[0][part], lists[1][part], length, offered, limits, float(rules.diversity), similarities, workspace()
        )

    blocks.run_parts(task, np.full(count, costs.SCALAR_STEP * _STEPS_PER_ITEM * width), n_jobs)


@kernel
def _extend(
    items: np.ndarray,
    scores: np.ndarray,
    length: int,
    pool: tuple[np.ndarray, np.ndarray, np.ndarray],
    limits: tuple[Rows, np.ndarray],
    diversity: float,
    similarities: tuple[Rows, np.ndarray, np.ndarray],
    space: _Workspace,
) -> None:
    """Extend each list greedily. An item's value only falls as the list grows, so most need no fresh look."""
    (pool_items, pool_scores, relevance), (groups, caps) = pool, limits
    compared, greatest = space.compared, space.greatest
    for row in range(len(items)):
        listed, size, first = items[row], 0, 0
        for at, item in enumerate(pool_items[row]):
            compared[at], greatest[at] = (0 if item >= 0 else _TAKEN), 0
        while size < length and listed[size] >= 0:
            _count_in_groups(groups, listed[size], 1, space.group_counts)
            for at, item in enumerate(pool_items[row]):
                compared[at] = _TAKEN if item == listed[size] else compared[at]
            size += 1
        while size < length:
            best, best_value = -1, -np.inf
            for at in range(first, len(compared)):
                item, worth = pool_items[row, at], (1 - diversity) * relevance[row, at]
                if compared[at] != _TAKEN and not _has_room(groups, caps, item, space.group_counts):
                    compared[at] = _TAKEN
                if compared[at] == _TAKEN:
                    first += at == first
                    continue
                if worth <= best_value:  # the pool is best first, so no later item can do better
                    break
                while diversity and compared[at] < size and worth - diversity * greatest[at] > best_value:
                    similarity = _similarity(similarities, item, listed[compared[at]], space.dense_row)
                    greatest[at] = max(greatest[at], similarity)
                    compared[at] += 1
                if worth - diversity * greatest[at] > best_value:
                    best, best_value = at, worth - diversity * greatest[at]
            if best < 0:
                break
            listed[size], scores[row, size], compared[best] = pool_items[row, best], pool_scores[row, best], _TAKEN
            _count_in_groups(groups, listed[size], 1, space.group_counts)
            size += 1
        for item in listed[:size]:
            _count_in_groups(groups, item, -1, space.group_counts)


@inlined
def _count_in_groups(groups: Rows, item: int, step: int, counts: np.ndarray) -> None:
    for group in groups.indices[span_of(groups, item)]:
        counts[group] += step


@inlined
def _has_room(groups: Rows, caps: np.ndarray, item: int, counts: np.ndarray) -> bool:
    full = 0
    for group in groups.indices[span_of(groups, item)]:
        full += counts[group] >= caps[group]
    return full == 0


@helper
def _similarity(
    similarities: tuple[Rows, np.ndarray, np.ndarray], one: int, other: int, dense_row: np.ndarray
) -> np.float32:
    """Return the similarity of two items, from the memo if it is there.

    A pair's number, divided by the memo's size, gives its place as the remainder. The quotient plus 1 is stored there
    in the upper 32 bits, so that the pair can be recognised, and the similarity in the lower 32.
    """
    tokens, vectors, memo = similarities
    one, other = min(one, other), max(one, other)
    quotient, place = divmod(np.int64(one) * len(vectors) + other, len(memo))
    entry = memo[place]
    if entry >> 32 == quotient + 1:
        return float_of(np.int32(entry & 0xFFFFFFFF))
    own, total = span_of(tokens, one), 0.0
    columns, values = tokens.indices[own], tokens.data[own]
    for i in range(len(columns)):
        dense_row[columns[i]] = values[i]
    for at in range(tokens.indptr[other], tokens.indptr[other + 1]):
        total += dense_row[tokens.indices[at]] * tokens.data[at]
    for column in columns:
        dense_row[column] = 0
    similarity = np.float32(total + dot(vectors[one], vectors[other]))
    if quotient + 1 < 1 << 31:
        memo[place] = (quotient + 1) << 32 | np.int64(bits_of(similarity)) & 0xFFFFFFFF
    return similarity
