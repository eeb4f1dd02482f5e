"""A container with 1 CPU and 1 GB on a 64-core host, as mocked cgroup files."""

import builtins
import os
import sys
from types import SimpleNamespace

import psutil
import pyarrow as pa
import pytest

from fastcf.distributed import session
from fastcf.runtime import blocks, memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs cgroups")
GB = 10**9
QUOTAS = {
    "v1": {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000},
    "v2": {"cpu.max": "100000 100000"},
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    def redirected(function):
        def call(path, *arguments, **options):
            path = path.replace("/sys/fs/cgroup", str(tmp_path)) if isinstance(path, str) else path
            return function(path, *arguments, **options)

        return call

    def make(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GB, total=256 * GB))
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    blocks.core_count.cache_clear()
    yield make
    blocks.core_count.cache_clear()


def test_the_host_s_cores_are_counted_once(container):
    container({"cpu.max": "max 100000"})
    assert blocks.thread_count(-1) == 64
    container(QUOTAS["v2"])
    assert blocks.thread_count(-1) == 64


@pytest.mark.parametrize("version", QUOTAS)
def test_the_quota_sets_our_threads_and_arrow_s(container, version, cli, monkeypatch):
    container(QUOTAS[version])
    arrow = []
    monkeypatch.setattr(pa, "set_cpu_count", arrow.append)
    cli("sim", "missing.csv")
    assert blocks.thread_count(-1) == 1 and arrow[-1] == 1


def test_the_quota_sets_the_local_workers(container, monkeypatch):
    def refuse(n_workers, **options):
        raise RuntimeError(f"{n_workers} workers")

    monkeypatch.setattr(session, "import_extra", lambda *_: SimpleNamespace(LocalCluster=refuse))
    container(QUOTAS["v2"])
    with pytest.raises(RuntimeError, match="^1 workers"), session.connect("local"):
        pass


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({}, 256 * GB),
        ({"memory.max": "max"}, 256 * GB),
        ({"memory/memory.limit_in_bytes": 9223372036854771712}, 256 * GB),
        ({"memory.max": GB, "memory.stat": "anon 7\nfile 900", "membership": "0::/"}, GB - 7),
        (
            {"memory/memory.limit_in_bytes": GB, "memory/memory.stat": "total_rss 7", "membership": "4:memory:/host/c"},
            GB - 7,
        ),
        ({"a/b/memory.max": "max", "a/memory.max": GB, "a/memory.stat": "anon 7", "membership": "0::/a/b"}, GB - 7),
    ],
)
def test_the_cap_bounds_free_memory(container, files, left):
    container(files)
    assert memory.available() == left
