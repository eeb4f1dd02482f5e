"""Connecting to a Dask cluster, checking that it can run fastcf, submitting tasks, and waiting for them."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

lazy from distributed.comm import CommClosedError

from fastcf import __version__
from fastcf.errors import InputError, import_extra
from fastcf.runtime import blocks, progress
from fastcf.types import Client, Future

CONNECT_SECONDS = 5
# Ctrl-C reaches local workers too. They need not print a traceback each: they end when this process does.
_IGNORE_INTERRUPTS = ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"]
_NO_WORKERS_SECONDS = 60  # long enough for a worker to be started, or restarted
_ASSUMED_MEMORY = 8e9  # the bytes to plan for on a worker with no memory limit
_POLL_SECONDS = 0.25  # how often a wait reports progress and checks for errors


@contextmanager
def connect(address: str, n_jobs: int = -1) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`. The address "local" starts `n_jobs` one-thread workers here."""
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            options: dict[str, Any] = {
                "host": "127.0.0.1",
                "silence_logs": logging.CRITICAL,
                "preload": _IGNORE_INTERRUPTS,
                "dashboard_address": "127.0.0.1:0",
                "scheduler_kwargs": {"dashboard": False},
            }
            cluster = distributed.LocalCluster(n_workers=blocks.thread_count(n_jobs), threads_per_worker=1, **options)
            target = stack.enter_context(cluster)
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address}; start one, or use local ({error})") from None
        with client, _reporting_lost_scheduler(client):
            yield client


class Session:
    """Runs tasks through a Dask client, after checking that the scheduler and workers have this version of fastcf."""

    def __init__(self, client: Client):
        self._dask = import_extra("distributed", "dask")
        if not isinstance(client, self._dask.Client):
            raise InputError(f"client must be a distributed.Client, not {type(client).__name__}")
        self.client = client
        # An adaptive cluster starts a worker only for a task, and keeps one while it holds a result.
        self._first_task = self.submit(int)
        self.wait([self._first_task], "Waiting for a worker")

        # A nested function is pickled as code, so this runs even where fastcf is not installed.
        def probe(dask_worker: Any = None) -> tuple[str | None, float, int]:
            """Return this process's fastcf version, memory limit and thread count."""
            manager = getattr(dask_worker, "memory_manager", None)  # a scheduler has none
            limit, threads = (manager.memory_limit or 0, dask_worker.state.nthreads) if manager else (0, 0)
            try:
                return __import__("fastcf").__version__, limit, threads
            except ImportError:
                return None, limit, threads

        with _reporting_lost_scheduler(client):
            workers = client.run(probe)
            scheduler = client.run_on_scheduler(probe)
        named = {f"the worker {address}": found for address, found in workers.items()}
        for name, (version, *_) in {"the scheduler": scheduler, **named}.items():
            if version != __version__:
                has = f"fastcf {version}" if version else "no fastcf"
                raise InputError(f"{name} has {has}; install fastcf {__version__} there, with its dask extra")
        self.memory_limit = min(limit or math.inf for _, limit, _ in workers.values())
        self.memory_per_thread = min((limit or _ASSUMED_MEMORY) / threads for _, limit, threads in workers.values())
        self._homes = [address for address, (_, _, threads) in sorted(workers.items()) for _ in range(threads)]
        self.threads = len(self._homes)

    def submit(self, function: Callable[..., Any], *arguments: object, **options: Any) -> Future:
        """Run `function(*arguments)` on any worker, and return its future. `options` go to Dask's `submit`."""
        with _reporting_lost_scheduler(self.client):
            return self.client.submit(function, *arguments, pure=False, **options)

    def home(self, shard: int) -> str:
        """Return the address of the worker that keeps this shard. Shards are dealt to the threads in turn."""
        return self._homes[shard % self.threads]

    def submit_near(self, shard: int, function: Callable[..., Any], *arguments: object) -> Future:
        """Run a task on the worker that keeps `shard` if possible, so that the ratings need not move."""
        return self.submit(function, *arguments, workers=[self.home(shard)], allow_other_workers=True)

    def hold(self, value: object) -> Future:
        """Send `value` to the cluster, and return its future. Unlike scattered data, it survives a worker's death."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(_ConstantTask(value))

    def wait(self, futures: Sequence[Future], label: str) -> None:
        """Wait for all `futures`, and report progress under `label`. The first task that fails raises its error."""
        with _reporting_lost_scheduler(self.client):
            self._wait(futures, label)

    def _wait(self, futures: Sequence[Future], label: str) -> None:
        unfinished, last_had_workers = set(futures), time.monotonic()
        while unfinished:
            with suppress(TimeoutError), self.client.as_current():
                self._dask.wait(unfinished, timeout=_POLL_SECONDS)
            for future in [future for future in unfinished if future.done()]:
                unfinished.remove(future)
                if future.status != "finished":
                    self._result(future)
            if not unfinished or self.client.nthreads():
                last_had_workers = time.monotonic()
            elif time.monotonic() - last_had_workers > _NO_WORKERS_SECONDS:
                raise InputError("the cluster has no workers; see their logs, or start some with `dask worker ADDRESS`")
            progress.report(label, len(futures) - len(unfinished), len(futures))

    def _result(self, future: Future) -> Any:
        try:
            with _reporting_lost_scheduler(self.client):
                return future.result()
        except self._dask.KilledWorker:
            raise InputError("workers keep dying on one task; give each more memory, or fewer threads") from None

    def results(self, futures: Sequence[Future], label: str) -> Iterator[Any]:
        """Wait for all `futures`, and return an iterator that fetches their results in order, one at a time."""
        self.wait(futures, label)
        return map(self._result, futures)


class _ConstantTask:
    """A task that returns a value. If the value were an argument, Dask would search it and rebuild its tuples."""

    def __init__(self, value: Any):
        self.value = value

    def __call__(self) -> Any:
        return self.value


@contextmanager
def _reporting_lost_scheduler(client: Client) -> Iterator[None]:
    """Turn any error that a lost scheduler caused into one clear InputError. Dask raises many different ones."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not _scheduler_is_lost(client, error):
            raise
        raise InputError("lost the connection to the Dask scheduler; see its log, and run again") from error


def _scheduler_is_lost(client: Client, error: Exception) -> bool:
    # The client may not have noticed yet, or may have reconnected to a scheduler that forgot the work.
    forgotten = isinstance(error, CancelledError) and "scheduler-connection-lost" in str(error)
    stream = client.scheduler_comm
    return forgotten or isinstance(error, CommClosedError) or stream is None or stream.closed()
