import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real data sets that FASTCF_DATA names; see data/README.md."""
    if not (folder := os.environ.get("FASTCF_DATA")):
        pytest.skip("set FASTCF_DATA to a folder of real data sets")
    return Path(folder)
