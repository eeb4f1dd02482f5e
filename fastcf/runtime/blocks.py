"""The block runner: kernels release the GIL and run over blocks of rows on a pool of threads.

Unlike Numba's own `parallel=True`, this is safe from several threads and after a fork, balances
skewed rows, and returns to Python between blocks for progress and Ctrl-C.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import TypeVar

import loky
import numpy as np

from fastcf.errors import InputError
from fastcf.runtime.progress import report

T = TypeVar("T")
Item = TypeVar("Item")

# Costs are estimates in nanoseconds. A shorter block does not pay for its thread; a longer one
# would delay Ctrl-C.
SHORTEST_BLOCK = 300_000
LONGEST_BLOCK = 100_000_000
_BLOCKS_PER_THREAD = 16


@cache
def core_count() -> int:
    """The cores this process may use, given its affinity and a container's quota."""
    return loky.cpu_count()


_limit: ContextVar[int | None] = ContextVar("limit", default=None)


@contextmanager
def default_threads(n_jobs: int) -> Iterator[None]:
    """Within the block, work that asks for every core gets these threads. Many steps have no `n_jobs` of their own."""
    token = _limit.set(thread_count(n_jobs))
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def limited(n_jobs: int) -> Iterator[None]:
    """As `default_threads`, and BLAS keeps to the limit too."""
    is_fewer = thread_count(n_jobs) < thread_count(-1)
    with library_threads(n_jobs) if is_fewer else nullcontext(), default_threads(n_jobs):
        yield


def thread_count(n_jobs: int | None) -> int:
    """The threads to use: -1 or None is every core this process may use, -2 all but one, and so on."""
    n_jobs = -1 if n_jobs is None else n_jobs
    if not isinstance(n_jobs, (int, Integral)) or n_jobs == 0:  # the test for int is far quicker
        raise InputError(f"`n_jobs` must be a number of threads, or -1 for all cores, not {n_jobs!r}")
    if n_jobs == -1 and (limit := _limit.get()):
        return limit
    cores = core_count()
    # Each thread has scratch memory, and many more threads than cores gain nothing.
    return min(int(n_jobs), 4 * cores) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1)


def library_threads(n_jobs: int | None) -> AbstractContextManager:
    """Within the block, NumPy's and SciPy's BLAS use these threads."""
    import scipy.linalg  # noqa: F401 - SciPy has a BLAS of its own, and only a loaded one can be limited
    from threadpoolctl import threadpool_limits

    return threadpool_limits(min(thread_count(n_jobs), core_count()), "blas")


def block_cost(total: float, n_jobs: int) -> float:
    """The cost to aim at for one block of a job that costs `total`."""
    return min(max(total / (thread_count(n_jobs) * _BLOCKS_PER_THREAD), SHORTEST_BLOCK), LONGEST_BLOCK)


def cut(costs: np.ndarray, n_jobs: int) -> list[tuple[slice]]:
    """Cut rows with the given costs into blocks of about equal cost, each a slice for `run` to pass on."""
    ends = costs.cumsum()
    return [(slice(*span),) for span in cut_every(ends, block_cost(float(ends[-1]), n_jobs))] if len(ends) else []


def every(size: int, step: int) -> list[tuple[slice]]:
    """Cut `size` rows of equal cost into blocks of `step`, each a slice for `run` to pass on."""
    return [(slice(start, start + step),) for start in range(0, size, step)]


def cut_every(ends: np.ndarray, step: float) -> list[tuple[int, int]]:
    """Cut rows into (start, stop) blocks wherever their running cost `ends` passes another `step`."""
    if ends[-1] <= step:
        return [(0, len(ends))]
    edges = np.searchsorted(ends, np.arange(step, ends[-1], step), side="right")
    return list(pairwise(sorted({0, *edges.tolist(), len(ends)})))


def per_thread(make: Callable[[], T]) -> Callable[[], T]:
    """Wrap `make` so that each thread makes its scratch memory once and then reuses it."""
    local = threading.local()

    def get() -> T:
        if not hasattr(local, "scratch"):
            local.scratch = make()
        return local.scratch

    return get


def run(task: Callable[..., object], blocks: Sequence[tuple], n_jobs: int, label: str = "") -> None:
    """Call `task(*block)` for every block, starting them in order. A `label` turns progress on."""
    if len(blocks) <= 1:
        for block in blocks:
            task(*block)
        return
    waiting = deque(blocks)

    def work() -> None:
        while True:
            try:
                block = waiting.popleft()
            except IndexError:
                return
            task(*block)

    # A pool per call: no thread outlives the work, so a forked child inherits nothing broken.
    threads = min(thread_count(n_jobs), len(blocks))
    pool = ThreadPoolExecutor(threads)
    try:
        running = {pool.submit(copy_context().run, work) for _ in range(threads)}
        while running:
            finished, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            report(label, max(len(blocks) - len(waiting) - len(running), 0), len(blocks))
    except Exception:  # the caller may close what the other blocks use; only Ctrl-C does not wait for them
        waiting.clear()
        pool.shutdown()
        raise
    finally:
        waiting.clear()
        pool.shutdown(wait=False)


def run_parts(task: Callable[[slice], object], costs: np.ndarray, n_jobs: int, label: str = "") -> None:
    """Call `task` on slices that together cover rows with the given costs."""
    run(task, cut(costs, n_jobs), n_jobs, label)


def in_order(task: Callable[[Item], T], items: Iterable[Item], n_jobs: int = -1) -> Iterator[T]:
    """Yield `task(item)` for each item, working only a few items ahead so that memory stays bounded."""
    threads = min(thread_count(n_jobs), 8)
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[T]] = deque()
        for item in items:
            ahead.append(pool.submit(copy_context().run, task, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
