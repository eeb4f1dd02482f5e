"""Sums the weights that each item borrows from its look-alikes, and keeps the largest.

This is a sparse product with a top-k, as `SparseTop` makes. That one sums in float64, so that equal scores tie. Weights
do not need it, and here the time goes to reading memory, so this one works in float32.
"""

from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, inlined, kernel
from fastcf.kernels.scoring.dense import add_weighted_row, prefetch_rows
from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.sparse.csr import CSR, Rows, span_of
from fastcf.kernels.topk import shortlist as short
from fastcf.kernels.topk.lists import Lists
from fastcf.runtime import blocks

_SCANNING_RATIO = 6  # reading one scattered sum takes as long as reading this many adjacent ones


class _Scratch(NamedTuple):
    """One thread's working memory."""

    sums: np.ndarray  # the weight from each item. It is 0 between targets.
    all_items: np.ndarray  # 0, 1, 2, ...
    found_items: np.ndarray  # these two hold the sums that one look-alike added to
    found_sums: np.ndarray
    shortlist: np.ndarray


def largest_borrowed(
    incoming: CSR, targets: np.ndarray, look_alikes: np.ndarray, shares: np.ndarray, k: int, n_jobs: int
) -> Lists:
    """Return the k largest positive weights into each of `targets`, as (the items that they come from, the weights).

    `incoming` has a row for each item, with the weights into it. targets[i] borrows shares[i, j] times the row of
    look_alikes[i, j], apart from any weight from itself. `look_alikes` is padded with -1.
    """
    rows, size = incoming.arrays._replace(data=incoming.data.astype(np.float32)), incoming.shape[1]
    targets, look_alikes, shares = frozen(targets, np.int32), frozen(look_alikes, np.int32), frozen(shares, np.float32)
    sources, weights = short.empty_lists(len(targets), k)
    scratch = blocks.per_thread(lambda: _new_scratch(size, int(incoming.row_counts.max()), k))

    def task(part: slice) -> None:
        _list_largest(rows, targets[part], look_alikes[part], shares[part], scratch(), sources[part], weights[part])

    cost = costs.SCALAR_STEP * look_alikes.shape[1] * incoming.nnz / size + costs.LISTED_ITEM * k
    blocks.run_parts(task, np.full(len(targets), cost), n_jobs, "Learning")
    return sources, weights


def _new_scratch(size: int, longest_row: int, k: int) -> _Scratch:
    return _Scratch(
        sums=aligned(padded(size), np.float32),
        all_items=np.arange(size, dtype=np.uint32),
        found_items=np.empty(longest_row, np.uint32),
        found_sums=aligned(padded(longest_row), np.float32),
        shortlist=short.new_shortlist(k),
    )


@kernel
def _list_largest(
    incoming: Rows,
    targets: np.ndarray,
    look_alikes: np.ndarray,
    shares: np.ndarray,
    scratch: _Scratch,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    sums, all_items, found_items, found_sums, shortlist = scratch
    short.start(shortlist, sources.shape[1], 0.0)
    for row, target in enumerate(targets):
        count = 0
        while count < look_alikes.shape[1] and look_alikes[row, count] >= 0:
            count += 1
        lenders = look_alikes[row, :count]
        terms = _add_rows(incoming, lenders, shares[row], sums)
        sums[target] = 0
        if terms * _SCANNING_RATIO > len(all_items):
            short.offer(shortlist, sums, all_items, len(all_items), False)
            for i in range(len(sums)):
                sums[i] = 0
        else:
            for lender in lenders:
                items = incoming.indices[span_of(incoming, lender)]
                for i, item in enumerate(items):  # an item that comes again has 0 by then, which is never listed
                    found_items[i], found_sums[i] = item, sums[item]
                    sums[item] = 0
                short.offer(shortlist, found_sums, found_items, len(items), False)
        short.drain(shortlist, sources[row], weights[row])


@inlined
def _add_rows(incoming: Rows, lenders: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> int:
    """Add `shares @ incoming[lenders]` to `sums`, and return the number of terms that were added."""
    terms = 0
    for i, lender in enumerate(lenders):
        prefetch_rows(incoming, lenders, i)
        add_weighted_row(incoming, lender, shares[i], sums)
        terms += len(incoming.indices[span_of(incoming, lender)])
    return terms
