"""Threads, forks, interrupts and the compile cache."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import posix_only, random_matrix

from fastcf import kernels
from fastcf.runtime import blocks, progress

X = random_matrix(1500, 300)


def nearest(_=None):
    return kernels.neighbors(X, "pearson", 5, n_jobs=2)[0]


def test_concurrent_calls_agree():
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(nearest, range(8)):
            np.testing.assert_array_equal(result, nearest())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_compute():
    expected = nearest()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(nearest).get(60), expected)


@posix_only
def test_an_interrupt_drops_the_blocks_not_yet_started():
    started, release = [], threading.Event()

    def task(block):
        started.append(block)
        if block == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(60)

    with pytest.raises(KeyboardInterrupt):
        blocks.run(task, [(block,) for block in range(50)], 2)
    release.set()
    assert len(started) <= 2


def test_an_error_in_a_block_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        blocks.run(lambda block: 1 / block, [(1,), (0,), (2,)], 2)


def test_progress_ends_at_the_total():
    seen = []
    with progress.watch(lambda *update: seen.append(update)):
        nearest()
    assert seen[-1][1] == seen[-1][2] > 1


def test_a_second_process_compiles_nothing(tmp_path):
    script = (
        "from fastcf import kernels\nwith kernels.jit.on_compile(lambda: print('compiling')): kernels.pack([0], [0])"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) for _ in range(2)]
    assert runs == ["compiling\n", ""]
    assert list(tmp_path.rglob("*.nbc"))


def test_jobs_also_limits_the_reading(cli, tmp_path, monkeypatch):
    sizes, pool = [], blocks.ThreadPoolExecutor
    monkeypatch.setattr(blocks, "core_count", lambda: 4)
    monkeypatch.setattr(blocks, "ThreadPoolExecutor", lambda threads: sizes.append(threads) or pool(threads))
    (tmp_path / "r.csv").write_text("user,item\n1,1\n1,2\n2,1\n")
    assert cli("sim", tmp_path / "r.csv", "--jobs", 1)[0] == 0
    assert set(sizes) == {1} and blocks.thread_count(-1) == 4
