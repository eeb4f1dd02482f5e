"""Reaching a cluster, checking that it can run fastcf, and waiting for its work."""

from __future__ import annotations

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastcf import __version__
from fastcf.errors import InputError, import_extra
from fastcf.runtime import blocks, progress
from fastcf.types import Client, Future

CONNECT_SECONDS = 5
# Ctrl-C reaches local workers too. They need not print a traceback each: they end when this process does.
_IGNORE_INTERRUPTS = ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"]
_NO_WORKERS_SECONDS = 60  # long enough for a worker to be started, or restarted
_USUAL_MEMORY = 8e9  # what to plan for on a worker with no limit


@contextmanager
def connect(address: str, n_jobs: int = -1) -> Iterator[Client]:
    """A client of the scheduler at `address`. "local" starts `n_jobs` one-thread workers on loopback."""
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            options: dict[str, Any] = {
                "host": "127.0.0.1",
                "silence_logs": logging.CRITICAL,
                "preload": _IGNORE_INTERRUPTS,
            }
            options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
            target = stack.enter_context(distributed.LocalCluster(None, blocks.thread_count(n_jobs), 1, **options))
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address}; start one, or use local ({error})") from None
        with client, _scheduler_needed(client):
            yield client


@contextmanager
def _scheduler_needed(client: Client) -> Iterator[None]:
    """Name a lost scheduler. Dask raises one of many errors, depending on what it was doing."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not _is_lost(client, error):
            raise
        raise InputError("lost the connection to the Dask scheduler; see its log, and run again") from error


def _is_lost(client: Client, error: Exception) -> bool:
    from distributed.comm import CommClosedError

    # The client may not have noticed yet, or may have reconnected to a scheduler that forgot the work.
    forgotten = isinstance(error, CancelledError) and "scheduler-connection-lost" in str(error)
    stream = client.scheduler_comm
    return forgotten or isinstance(error, CommClosedError) or stream is None or stream.closed()


class Session:
    """A client whose scheduler and workers all have this version of fastcf."""

    def __init__(self, client: Client):
        self._dask = import_extra("distributed", "dask")
        if not isinstance(client, self._dask.Client):
            raise InputError(f"client must be a distributed.Client, not {type(client).__name__}")
        self.client = client
        # An adaptive cluster starts a worker only for a task, and keeps one while it holds a result.
        self._first_task = self.submit(int)
        self.wait([self._first_task], "Waiting for a worker")

        def probe(dask_worker: Any = None) -> tuple[str | None, float, int]:
            """Nested, so that it travels as code and runs even where fastcf is missing."""
            manager = getattr(dask_worker, "memory_manager", None)  # a scheduler has none
            limit, threads = (manager.memory_limit or 0, dask_worker.state.nthreads) if manager else (0, 0)
            try:
                return __import__("fastcf").__version__, limit, threads
            except ImportError:
                return None, limit, threads

        with _scheduler_needed(client):
            workers = client.run(probe)
            scheduler = client.run_on_scheduler(probe)
        named = {f"the worker {address}": found for address, found in workers.items()}
        for name, (version, *_) in {"the scheduler": scheduler, **named}.items():
            if version != __version__:
                has = f"fastcf {version}" if version else "no fastcf"
                raise InputError(f"{name} has {has}; install fastcf {__version__} there, with its dask extra")
        self.memory_limit = min(limit or math.inf for _, limit, _ in workers.values())
        self.memory_per_thread = min((limit or _USUAL_MEMORY) / threads for _, limit, threads in workers.values())
        self._homes = [address for address, (_, _, threads) in sorted(workers.items()) for _ in range(threads)]
        self.threads = len(self._homes)

    def submit(self, function: Callable[..., Any], *arguments: object, **options: Any) -> Future:
        with _scheduler_needed(self.client):
            return self.client.submit(function, *arguments, pure=False, **options)

    def home(self, shard: int) -> str:
        """The worker that keeps the shard of this number. Each thread gets one in turn."""
        return self._homes[shard % self.threads]

    def submit_near(self, shard: int, function: Callable[..., Any], *arguments: object) -> Future:
        """Run at a shard's home, so that ratings stay where they are. Another worker may stand in."""
        return self.submit(function, *arguments, workers=[self.home(shard)], allow_other_workers=True)

    def hold(self, value: object) -> Future:
        """A future of `value`. Unlike scattered data, the scheduler can send it again if a worker dies."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(_Held(value))

    def wait(self, futures: Sequence[Future], label: str) -> None:
        """Wait for all, with progress. The first error ends the wait."""
        with _scheduler_needed(self.client):
            self._wait(futures, label)

    def _wait(self, futures: Sequence[Future], label: str) -> None:
        left, staffed = set(futures), time.monotonic()
        while left:
            with suppress(TimeoutError), self.client.as_current():
                self._dask.wait(left, timeout=0.25)
            for future in [future for future in left if future.done()]:
                left.remove(future)
                if future.status != "finished":
                    self._result(future)
            if not left or self.client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _NO_WORKERS_SECONDS:
                raise InputError("the cluster has no workers; see their logs, or start some with `dask worker ADDRESS`")
            progress.report(label, len(futures) - len(left), len(futures))

    def _result(self, future: Future) -> Any:
        try:
            with _scheduler_needed(self.client):
                return future.result()
        except self._dask.KilledWorker:
            raise InputError("workers keep dying on one task; give each more memory, or fewer threads") from None

    def results(self, futures: Sequence[Future], label: str) -> Iterator[Any]:
        """The results in order, fetched one at a time."""
        self.wait(futures, label)
        return map(self._result, futures)


class _Held:
    """A value as a task. Given as an argument, Dask would search it for futures and rebuild its tuples."""

    def __init__(self, value: Any):
        self.value = value

    def __call__(self) -> Any:
        return self.value
