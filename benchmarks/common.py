"""What the benchmark scripts share: real data, timing and tables."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import fastcf

DOCS = Path(__file__).parent.parent / "docs"
FILES = {
    "ML-1M": "ml-1m/ratings.dat",
    "ML-100K": "ml-100k/u.data",
    "ML latest-small": "ml-latest-small/ratings.csv",
    "MovieTweetings": "movietweetings/ratings.dat",
    "Douban book": "douban/book.tsv",
    "Douban music": "douban/music.tsv",
    "Online Retail": "online-retail/online_retail.csv.gz",
}


def data_file(name: str) -> Path:
    path = Path(os.environ.get("FASTCF_DATA", "data"), FILES.get(name, name))
    if not path.exists():
        sys.exit(f"{path} is missing; set FASTCF_DATA to the folder of real sets that data/README.md describes")
    return path


@cache
def real(name: str) -> fastcf.Ratings:
    """A real set with every rating a like, as in the published experiments."""
    return fastcf.read(data_file(name), dislike_below="none")


def run_peer(script: str, *arguments: Any) -> Any:
    """Run a script in this folder, and return the JSON that it prints last.

    Some peers have no build for this Python. FASTCF_PEER_PYTHON names another interpreter, which has them.
    """
    command = [
        os.environ.get("FASTCF_PEER_PYTHON", sys.executable),
        Path(__file__).with_name(script),
        *map(str, arguments),
    ]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def line(cells: Iterable[Any]) -> str:
    """One row of a Markdown table."""
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(*names: str) -> str:
    return f"\n{line(names)}\n{'|---' * len(names)}|"
