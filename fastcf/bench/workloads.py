"""Timing each kernel against its NumPy reference implementation, and the timer that all benchmarks use."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcf import kernels, reference
from fastcf.data.ratings import Ratings
from fastcf.kernels.sparse.building import as_csr
from fastcf.runtime import blocks, progress

# The reference implementation uses dense arrays, so the data is cut to about the shape of MovieLens 1M.
_MAX_USERS = 6100
_MAX_CELLS = 24_000_000
_K = 50
_FACTORS = 64
_SECONDS_PER_TIMING = 0.3
_TOLERANCE = 1e-5  # relative to the largest expected value
_ALS_TOLERANCE = 1e-4


class Timing(NamedTuple):
    """One row of the benchmark table. The field names are the keys of `fastcf bench --json`."""

    work: str  # what was timed
    seconds: float | None  # the time that fastcf took
    against: str  # the name of the other implementation
    their_seconds: float | None  # the time that the other implementation took
    agree: bool | None = None  # whether both gave the same result; None if they were not compared

    @property
    def speedup(self) -> float | None:
        return self.their_seconds / self.seconds if self.seconds and self.their_seconds else None


def timed(work: Callable[[], Any], budget: float = 0.5, warm: bool = False) -> tuple[float, Any]:
    """Run `work` repeatedly for `budget` seconds, and at least once. Return the shortest time and the last result.

    With `warm`, one untimed run comes first, so that compiling is not counted.
    """
    if warm:
        work()
    best, deadline = float("inf"), time.perf_counter() + budget
    while True:
        result = None  # so that two results are never in memory at once
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
        if time.perf_counter() > deadline:
            return best, result


def duration(seconds: float | None) -> str:
    """Format a time in a suitable unit, such as "1.25 s" or "3.4 ms". None gives an empty string."""
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    scaled, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{scaled:.{0 if scaled >= 100 else 1}f} {unit}"


def timings(ratings: Ratings, n_jobs: int, note: Callable[[str], None]) -> Iterator[Timing]:
    """Time each kernel, such as cosine between users, against its NumPy reference, and yield a Timing for each.

    To be fair to NumPy, its dense array is built beforehand, and BLAS gets as many threads as fastcf.
    """
    X = _cut_to_fit_dense(ratings.matrix)
    if X is not ratings.matrix:
        note(f"NumPy needs dense arrays, so its rows use the busiest {X.shape[0]:,} users and {X.shape[1]:,} items.")
    dense = reference.dense(X)
    scores = kernels.cosine(X)
    item_factors = np.random.default_rng(0).normal(0, 0.1, (X.shape[1], _FACTORS))
    als_settings: dict[str, Any] = {"alpha": 2.0, "regularization": 30.0, "cg_steps": 3}
    work: dict[str, tuple[Callable[..., Any], Callable[[], Any]]] = {
        "co-occurrence": (partial(kernels.cooccurrence, X), partial(reference.cooccurrence, dense)),
        "cosine": (partial(kernels.cosine, X), partial(reference.cosine, dense)),
        "Pearson": (partial(kernels.pearson, X), partial(reference.pearson, dense)),
        f"top-{_K} of given scores": (partial(kernels.top_k, scores, _K), partial(reference.top_k, scores, _K)),
        f"cosine top-{_K}": (partial(kernels.neighbors, X, k=_K), partial(reference.neighbors, dense, k=_K)),
        "ALS half-sweep": (
            partial(kernels.als_update, X.binary(), item_factors, **als_settings),
            partial(reference.als_update, dense * 0 + 1, item_factors, **als_settings),
        ),
    }
    for done, (name, (ours, theirs)) in enumerate(work.items(), 1):
        with progress.watch(lambda *_: None):
            seconds, result = timed(partial(ours, n_jobs=n_jobs), _SECONDS_PER_TIMING, warm=True)
        with blocks.library_threads(n_jobs):  # the command line starts BLAS on one thread
            their_seconds, expected = timed(theirs, _SECONDS_PER_TIMING)
        agree = _agree(result, expected, _ALS_TOLERANCE if "ALS" in name else _TOLERANCE)
        yield Timing(name, seconds, "NumPy", their_seconds, agree)
        progress.report("Timing", done, len(work))


def _cut_to_fit_dense(matrix: kernels.CSR) -> kernels.CSR:
    """Cut the matrix down to the users and items with the most ratings, so that it fits in a dense NumPy array."""
    users = min(matrix.shape[0], _MAX_USERS)
    items = min(matrix.shape[1], _MAX_CELLS // users)
    if (users, items) == matrix.shape:
        return matrix
    rows, columns = np.argsort(-matrix.row_counts)[:users], np.argsort(-matrix.column_counts)[:items]
    return as_csr(matrix.to_scipy()[rows][:, columns])


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Return whether two results are equal within `tolerance`.

    If a result is a pair (indices, scores), only the scores are compared, since near ties may swap their indices.
    """
    actual, expected = (result[1] if isinstance(result, tuple) else result for result in (ours, theirs))
    return bool(np.abs(actual - expected).max() <= tolerance * max(np.abs(expected).max(), 1))
