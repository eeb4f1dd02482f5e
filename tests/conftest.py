import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real data sets that FASTCF_DATA names; see data/README.md."""
    if not (folder := os.environ.get("FASTCF_DATA")):
        pytest.skip("set FASTCF_DATA to a folder of real data sets")
    return Path(folder)


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks so small that even a test's matrices are shared between threads."""
    monkeypatch.setattr("fastcf.kernels.blocks.SHORTEST_BLOCK", 500)


@pytest.fixture(params=["tiled", "scattered"])
def way(request, monkeypatch, small_blocks):
    """Force the engine along one of its two ways."""
    from fastcf.kernels import engine

    forced = engine.Tiled if request.param == "tiled" else lambda job, listing: engine.Scattered(job)
    monkeypatch.setattr(engine, "cheaper_way", forced)
