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

import loky
import numpy as np
lazy from threadpoolctl import ThreadpoolController

from fastcf.errors import InputError
from fastcf.runtime.progress import report

# Costs are estimates in nanoseconds. A shorter block does not pay for its thread; a longer one
# would delay Ctrl-C.
SHORTEST_BLOCK = 300_000
LONGEST_BLOCK = 100_000_000
_FEWEST_THREADED_VALUES = 20_000
_BLOCKS_PER_THREAD = 16  # several blocks for each thread even out errors in the cost estimates


@cache
def core_count() -> int:
    """Return how many cores this process may use, given its CPU affinity and any container quota."""
    return loky.cpu_count()


_limit: ContextVar[int | None] = ContextVar("limit", default=None)


@contextmanager
def default_threads(n_jobs: int) -> Iterator[None]:
    """Make `n_jobs=-1` mean this many threads inside the `with` block.

    This passes a caller's limit on to the many steps that have no `n_jobs` argument.
    """
    token = _limit.set(thread_count(n_jobs))
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def limited(n_jobs: int) -> Iterator[None]:
    """Limit both fastcf's default thread count and the BLAS threads to `n_jobs` inside the `with` block."""
    is_fewer = thread_count(n_jobs) < thread_count(-1)
    with library_threads(n_jobs) if is_fewer else nullcontext(), default_threads(n_jobs):
        yield


def thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a number of threads. -1 or None means all usable cores, -2 all but one, and so on."""
    n_jobs = -1 if n_jobs is None else n_jobs
    if not isinstance(n_jobs, (int, Integral)) or n_jobs == 0:  # `int` comes first because its test is faster
        raise InputError(f"`n_jobs` must be a number of threads, or -1 for all cores, not {n_jobs!r}")
    if n_jobs == -1 and (limit := _limit.get()):
        return limit
    cores = core_count()
    # Each thread has scratch memory, and many more threads than cores gain nothing.
    return min(int(n_jobs), 4 * cores) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1)


def library_threads(n_jobs: int | None) -> AbstractContextManager:
    """Return a context manager that limits the BLAS of NumPy and SciPy to `n_jobs` threads."""
    return _blas_libraries().limit(limits=min(thread_count(n_jobs), core_count()))


@cache
def _blas_libraries() -> ThreadpoolController:
    """Find the loaded BLAS libraries. That takes longer than a small fit, so it is done once."""
    import scipy.linalg  # noqa: F401 - SciPy has a BLAS of its own, and only a loaded one can be limited

    return ThreadpoolController().select(user_api="blas")


def block_cost(total: float, n_jobs: int) -> float:
    """Return the target cost of one block, for a job whose cost is `total`. Both are in nanoseconds."""
    return min(max(total / (thread_count(n_jobs) * _BLOCKS_PER_THREAD), SHORTEST_BLOCK), LONGEST_BLOCK)


def cut(costs: np.ndarray, n_jobs: int) -> list[tuple[slice]]:
    """Split rows with these costs into blocks of about equal cost. Return a `(slice,)` per block, for `run`."""
    ends = costs.cumsum()
    return [(slice(*span),) for span in cut_every(ends, block_cost(float(ends[-1]), n_jobs))] if len(ends) else []


def every(size: int, step: int) -> list[tuple[slice]]:
    """Split `size` rows into blocks of `step` rows. Return a `(slice,)` per block, for `run`."""
    return [(slice(start, start + step),) for start in range(0, size, step)]


def cut_every(ends: np.ndarray, step: float) -> list[tuple[int, int]]:
    """Split the rows into blocks that each cost about `step`, and return the (start, stop) of each.

    `ends` is the cumulative sum of the rows' costs.
    """
    if ends[-1] <= step:
        return [(0, len(ends))]
    edges = np.searchsorted(ends, np.arange(step, ends[-1], step), side="right")
    return list(pairwise(sorted({0, *edges.tolist(), len(ends)})))


def per_thread[T](make: Callable[[], T]) -> Callable[[], T]:
    """Return a function that calls `make` once in each thread, and after that returns the thread's own result.

    Tasks use it to allocate their scratch memory once for each thread, and not once for each block.
    """
    local = threading.local()

    def get() -> T:
        if not hasattr(local, "scratch"):
            local.scratch = make()
        return local.scratch

    return get


def run(task: Callable[..., object], blocks: Sequence[tuple], n_jobs: int, label: str = "") -> None:
    """Call `task(*block)` for every block, on `n_jobs` threads. Progress is reported under `label`, if given.

    Blocks start in order. If one raises an error, no more are started and the error is raised here.
    """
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
    """Split the rows into blocks of about equal cost, and call `task(slice)` for each block on `n_jobs` threads."""
    run(task, cut(costs, n_jobs), n_jobs, label)


def in_order[Item, T](task: Callable[[Item], T], items: Iterable[Item], size: float = np.inf) -> Iterator[T]:
    """Yield `task(item)` for each item, in order. Threads work only a few items ahead, to bound the memory.

    `size` is how many values the tasks work on, if that is known. A few do not pay for starting a thread.
    """
    threads = min(thread_count(-1), 8)
    if size < _FEWEST_THREADED_VALUES:
        yield from map(task, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[T]] = deque()
        for item in items:
            ahead.append(pool.submit(copy_context().run, task, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
