import gc
import os
import re
import signal
import sys
from pathlib import Path

import pytest

import fastcf
from fastcf.cli.app import run
from fastcf.kernels.similarity import engine


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Three things would otherwise take much of the tests' time. The workers inherit the environment.
    gc.set_threshold(200_000)  # collecting garbage among Numba's many objects
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # idle BLAS threads, on a core that another worker needs
    os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")  # colouring errors that Numba itself catches


def pytest_collection_modifyitems(items):
    """Start with the tests that need few kernels. Another worker compiles the rest meanwhile, into the shared cache."""
    items.sort(key=lambda item: item.path.parent.name not in ("io", "data"))


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked as slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("it is slow; give --slow")


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real data sets that FASTCF_DATA names; see data/README.md."""
    if not (folder := os.environ.get("FASTCF_DATA")):
        pytest.skip("set FASTCF_DATA to a folder of real data sets")
    return Path(folder)


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks so small that even a test's matrices are shared between threads, two blocks to each."""
    monkeypatch.setattr("fastcf.runtime.blocks._BLOCKS_PER_THREAD", 2)
    monkeypatch.setattr("fastcf.runtime.blocks.SHORTEST_BLOCK", 500)


@pytest.fixture
def one_block(monkeypatch, small_blocks):
    """Undo `small_blocks` for a test of hundreds of sweeps, each of which would start threads."""
    monkeypatch.setattr("fastcf.runtime.blocks.SHORTEST_BLOCK", 1e9)


@pytest.fixture(params=["tiled", "scattered", "screened"])
def way(request, monkeypatch, small_blocks):
    """Force the engine to take one strategy. What cannot be screened is scattered."""
    forced = engine.Tiled if request.param == "tiled" else lambda job, listing: engine.Scattered(job)
    monkeypatch.setattr(engine, "cheaper_strategy", forced)

    def listing(job):
        screens = request.param == "screened" and engine.screened.applies(job)
        return engine.Screened(job) if screens else forced(job, listing=True)

    monkeypatch.setattr(engine, "listing_strategy", listing)


@pytest.fixture
def cli(capsys):
    def cli(*arguments):
        return run([str(argument) for argument in arguments]), *capsys.readouterr()

    return cli


@pytest.fixture
def terminal(capsys, monkeypatch):
    def terminal(*arguments, width=80):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(width))
        monkeypatch.setenv("LINES", "30")
        monkeypatch.setenv("TERM", "xterm")
        assert run([str(argument) for argument in arguments]) == 0
        return re.sub(r"\x1b\[[01]m", "", capsys.readouterr().out)

    return terminal


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="r.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return fastcf.read(folder / name, **options)

    return read
