"""Running a case: each contender in a process of its own, so that none inherits another's threads or memory."""

import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastcf.bench.workloads import timed

THREADS = os.cpu_count() or 1
# A contender takes a thread count and, untimed, gets ready. It returns the work to time, and a
# function that turns the work's result into what is compared.
Work = tuple[Callable[[], Any], Callable[[Any], Any]]
Contender = Callable[[int], Work]


def same_scores(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(np.allclose(ours, theirs, rtol=2e-3, atol=1e-4 * np.abs(theirs).max()))


def no_worse(ours: float, theirs: float) -> bool:
    """For a held-out score where higher is better."""
    return ours >= theirs - 0.002


class Case(NamedTuple):
    name: str
    ours: Contender
    peers: dict[str, Contender]
    agree: Callable[[Any, Any], bool] | None = same_scores


class Run(NamedTuple):
    cold: float  # the first call in a new process, with compiled kernels on disk
    warm: float
    megabytes: float  # the whole process at its peak, input and imports included
    digest: Any


def megabytes() -> float:
    status = Path("/proc/self/status")
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024 if status.exists() else np.nan


def _measure(contender: Contender, threads: int, budget: float) -> Run:
    warnings.simplefilter("ignore")
    work, digest = contender(threads)
    start = time.perf_counter()
    result = work()
    cold, peak = time.perf_counter() - start, megabytes()
    result = digest(result)
    return Run(cold, cold if cold > 20 else min(cold, timed(work, budget)[0]), peak, result)


def measure(contender: Contender, threads: int = THREADS, budget: float = 1.0) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, contender, threads, budget).result()


def fastest_peers(case: Case, ours: Run, budget: float = 1.0) -> list[tuple[str, Run]]:
    """Run every peer, check its result against ours, and return them fastest first."""
    runs = {name: measure(peer, budget=budget) for name, peer in case.peers.items()}
    for name, run in runs.items():
        if case.agree and not case.agree(ours.digest, run.digest):
            raise SystemExit(f"{case.name}: fastcf and {name} disagree:\n{ours.digest}\n{run.digest}")
    return sorted(runs.items(), key=lambda item: item[1].warm)
