"""Top-k selection from dense scores, and the merging of top-k lists."""

import numpy as np
from numpy.typing import ArrayLike

from fastcf.errors import InputError, check_int
from fastcf.kernels import costs
from fastcf.kernels.jit import frozen, kernel
from fastcf.kernels.simd import aligned, padded
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks, memory


@kernel
def _select(
    dense: np.ndarray,
    row_scores: np.ndarray,
    columns: np.ndarray,
    shortlist: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    short.start(shortlist, indices.shape[1], -np.inf)
    for row in range(len(dense)):
        for column in range(dense.shape[1]):
            row_scores[column] = dense[row, column]
        short.offer(shortlist, row_scores, columns, dense.shape[1], False)
        short.drain(shortlist, indices[row], scores[row])


def top_k(scores: ArrayLike, k: int, *, n_jobs: int = -1) -> tuple[np.ndarray, np.ndarray]:
    """Return the (indices, scores) of the k largest values in each row, best first. Ties go to the lower index.

    NaN and -inf are never chosen; a row with fewer than k others is padded with index -1 and score 0.

    Parameters
    ----------
    scores : 1-D or 2-D array of numbers
        A 1-D array is one row, and gives 1-D results.
    k : int
        The length of each list.
    n_jobs : int, default -1
        The threads to use; -1 is every core.

    Returns
    -------
    indices : int32 array of shape (rows, k)
        The chosen columns.
    scores : array of shape (rows, k)
        Their scores, in the type given.
    """
    given, k = np.asarray(scores), check_int("k", k)
    if given.ndim not in (1, 2) or given.dtype.kind not in "biuf":
        raise InputError(f"scores must be a 1-D or 2-D array of real numbers, not {given.ndim}-D {given.dtype}")
    dense = np.atleast_2d(given)
    rows, width = dense.shape
    memory.require(24 * rows * k + 16 * k, f"{rows:,} lists of {k:,}", "lower k")
    indices, best = np.empty((rows, k), np.int32), np.empty((rows, k), dense.dtype)
    columns = np.arange(width, dtype=np.uint32)

    def task(span: slice) -> None:
        part = dense[span]
        chosen, rounded = short.empty_lists(len(part), k + 1)
        with np.errstate(over="ignore"):
            narrow = frozen(part, np.float32)
        shortlist = short.new_shortlist(k + 1)
        _select(narrow, aligned(padded(width), np.float32), columns, shortlist, chosen, rounded)
        if part.dtype != np.float32 and not np.array_equal(narrow, part, equal_nan=True):
            _fix_rounded_ties(part, chosen, rounded)
        indices[span] = chosen = chosen[:, :k]
        best[span] = np.where(chosen < 0, 0, np.take_along_axis(part, chosen, 1) if width else 0)

    blocks.run_parts(task, np.full(rows, width + costs.LISTED_ITEM * k), n_jobs)
    return (indices, best) if given.ndim == 2 else (indices[0], best[0])


def _fix_rounded_ties(dense: np.ndarray, indices: np.ndarray, rounded: np.ndarray) -> None:
    """Sort again, at full precision, the few rows where rounding to float32 may have made ties or -inf."""
    for row in np.flatnonzero((rounded[:, 1:] == rounded[:, :-1]).any(axis=1) | (indices[:, -1] < 0)):
        valid = np.flatnonzero(dense[row] > -np.inf)[::-1]
        order = valid[np.argsort(dense[row, valid], kind="stable")[::-1][: indices.shape[1]]]
        indices[row, : len(order)] = order


def without_marked(lists: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Shorten each list by one: drop its marked entry and move the later ones up, or if it has none, drop its last."""
    return np.where(np.logical_or.accumulate(is_marked, axis=1)[:, :-1], lists[:, 1:], lists[:, :-1])


@kernel
def _merge(indices: tuple[np.ndarray, ...], scores: tuple[np.ndarray, ...], order: np.ndarray) -> None:
    k = order.shape[1]
    for row in range(len(order)):
        a = b = 0
        for rank in range(k):
            first = short.key_of(scores[0][row, a], np.uint32(indices[0][row, a]))
            second = short.key_of(scores[1][row, b], np.uint32(indices[1][row, b]))
            takes_first = (indices[1][row, b] < 0) | ((indices[0][row, a] >= 0) & (first < second))
            order[row, rank] = 2 * k * row + (a if takes_first else k + b)
            a, b = a + takes_first, b + (not takes_first)


def merge_order(indices: np.ndarray, scores: np.ndarray, others: np.ndarray, their_scores: np.ndarray) -> np.ndarray:
    """Merge two top-k lists for each row, and return where the k best are, best first.

    The results are positions in `np.hstack([indices, others]).ravel()`.
    """
    order = np.empty(indices.shape, np.int64)
    both = (
        (frozen(indices, np.int32), frozen(others, np.int32)),
        (frozen(scores, np.float32), frozen(their_scores, np.float32)),
    )
    _merge(*both, order)
    return order


@kernel
def _largest(sources: Rows, parts: np.ndarray, columns: np.ndarray, largest: np.ndarray) -> None:
    last = largest.shape[2] - 1
    for row in range(len(largest)):
        for entry in range(sources.indptr[row], sources.indptr[row + 1]):
            for place in range(parts.shape[1]):
                part, at = parts[entry, place], last
                if not part > largest[row, place, last]:
                    continue
                while at and part > largest[row, place, at - 1]:
                    largest[row, place, at] = largest[row, place, at - 1]
                    columns[row, place, at] = columns[row, place, at - 1]
                    at -= 1
                largest[row, place, at], columns[row, place, at] = part, sources.indices[entry]


def largest_parts(sources: CSR, parts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the `most` largest positive contributions to each of a row's n scores. Return their (columns, values).

    parts[e, j] is what entry e of `sources` contributes to score j of its row. The results have shape (rows, n, most),
    and are padded with -1 and 0. A shortlist is not used, because these values must be compared as float64.
    """
    shape = sources.shape[0], parts.shape[1], most
    columns, largest = np.full(shape, -1), np.zeros(shape)
    _largest(sources.arrays, np.ascontiguousarray(parts, np.float64), columns, largest)
    return columns, largest
