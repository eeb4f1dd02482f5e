"""The kernels beside their NumPy twins."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcf import kernels, reference
from fastcf.data.ratings import Ratings
from fastcf.kernels.sparse.building import as_csr
from fastcf.runtime import blocks, progress


class Timing(NamedTuple):
    work: str
    seconds: float | None
    against: str
    their_seconds: float | None
    agree: bool | None = None

    @property
    def speedup(self) -> float | None:
        return self.their_seconds / self.seconds if self.seconds and self.their_seconds else None


def timed(work: Callable[[], Any], budget: float = 0.5, warm: bool = False) -> tuple[float, Any]:
    """The best seconds, and the result, over as many runs as start within `budget` seconds.

    `warm` first runs the work untimed, so that compiling does not count.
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
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    scaled, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{scaled:.{0 if scaled >= 100 else 1}f} {unit}"


# The reference is dense, so it gets at most about MovieLens 1M's shape.
_MOST_USERS, _MOST_CELLS = 6100, 24_000_000
_K, _FACTORS = 50, 64


def _within_reach(matrix: kernels.CSR) -> kernels.CSR:
    """The busiest users and items, as many as the reference can hold."""
    users = min(matrix.shape[0], _MOST_USERS)
    items = min(matrix.shape[1], _MOST_CELLS // users)
    if (users, items) == matrix.shape:
        return matrix
    rows, columns = np.argsort(-matrix.row_counts)[:users], np.argsort(-matrix.column_counts)[:items]
    return as_csr(matrix.to_scipy()[rows][:, columns])


def _close(ours: Any, theirs: Any, tolerance: float = 1e-5) -> bool:
    """Whether two results agree. Lists are compared by score, since neighbours that nearly tie may swap."""
    a, b = (result[1] if isinstance(result, tuple) else result for result in (ours, theirs))
    return bool(np.abs(a - b).max() <= tolerance * max(np.abs(b).max(), 1))


def timings(ratings: Ratings, n_jobs: int, note: Callable[[str], None]) -> Iterator[Timing]:
    """Time each kernel between users. NumPy is given its dense array, and BLAS as many threads as fastcf."""
    X = _within_reach(ratings.matrix)
    if X is not ratings.matrix:
        note(f"NumPy needs dense arrays, so its rows use the busiest {X.shape[0]:,} users and {X.shape[1]:,} items.")
    dense, scores, rng = reference.dense(X), kernels.cosine(X), np.random.default_rng(0)
    fixed = rng.normal(0, 0.1, (X.shape[1], _FACTORS))
    solve: dict[str, Any] = {"alpha": 2.0, "regularization": 30.0, "cg_steps": 3}
    work: dict[str, tuple[Callable[..., Any], Callable[[], Any]]] = {
        "co-occurrence": (partial(kernels.cooccurrence, X), partial(reference.cooccurrence, dense)),
        "cosine": (partial(kernels.cosine, X), partial(reference.cosine, dense)),
        "Pearson": (partial(kernels.pearson, X), partial(reference.pearson, dense)),
        f"top-{_K} of given scores": (partial(kernels.top_k, scores, _K), partial(reference.top_k, scores, _K)),
        f"cosine top-{_K}": (partial(kernels.neighbors, X, k=_K), partial(reference.neighbors, dense, k=_K)),
        "ALS half-sweep": (
            partial(kernels.als_update, X.binary(), fixed, **solve),
            partial(reference.als_update, dense * 0 + 1, fixed, **solve),
        ),
    }
    for done, (name, (ours, theirs)) in enumerate(work.items(), 1):
        with progress.watch(lambda *_: None):
            seconds, result = timed(partial(ours, n_jobs=n_jobs), 0.3, warm=True)
        with blocks.library_threads(n_jobs):  # the command line starts BLAS on one thread
            their_seconds, expected = timed(theirs, 0.3)
        yield Timing(name, seconds, "NumPy", their_seconds, _close(result, expected, 1e-4 if "ALS" in name else 1e-5))
        progress.report("Timing", done, len(work))
