"""The slowest things that users wait for: `python benchmarks/waiting.py [first_run] [compile_all] [update] ...`.

The other jobs are `long_user`, `wide_ease` and `next_item`. All data but MovieLens is generated.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from common import data_file, heading, line
from scipy import sparse
from shapes import matrix

import fastcf


def command(*arguments: Any, **environment: str) -> str:
    """Run fastcf in a process of its own. Return its time and its peak memory."""
    start = perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "fastcf", *map(str, arguments), "-q"], env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def seconds(work: Any, *arguments: Any) -> str:
    start = perf_counter()
    work(*arguments)
    return f"{perf_counter() - start:.1f} s"


def with_times(shape: str) -> Any:
    """The ratings as a table, in which each item is rated around a date of its own, so that there is a trend."""
    frame, rng = fastcf.Ratings.from_sparse(matrix(shape)).to_frame(), np.random.default_rng(0)
    days = rng.uniform(0, 1000, frame.item.max() + 1)[frame.item] + rng.normal(0, 150, len(frame))
    return frame.assign(time=1_600_000_000 + (86_400 * (days % 1000)).astype(int))


def first_run(folder: Path) -> None:
    arguments = "recommend", data_file("ML latest-small"), "-o", folder / "lists.csv"
    for name in ("The first `fastcf recommend` on ml-latest-small", "The second"):
        print(line([name, command(*arguments, NUMBA_CACHE_DIR=str(folder))]), flush=True)


def compile_all(folder: Path) -> None:
    print(line(["`fastcf compile`", command("compile", NUMBA_CACHE_DIR=str(folder))]), flush=True)


def update(folder: Path) -> None:
    script = f"import waiting; waiting.with_times('10M, 70k x 11k').to_parquet({str(folder / 'log.parquet')!r})"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)  # its memory is not counted
    fit = "fit", folder / "log.parquet", "-o", folder / "model.npz"
    command(*fit)  # each command is run once before it is timed, to compile its kernels
    print(line(["`fastcf fit`, on 10M ratings of 11,000 items", command(*fit)]), flush=True)
    for user in (1, 2):
        (folder / "row.csv").write_text(f"user,item,rating,time\n{user},7,5,1690000000\n")
        cost = command("update", folder / "model.npz", folder / "row.csv")
    print(line(["`fastcf update` of that model, with one row", cost]), flush=True)


def long_user(_: Path) -> None:
    events = fastcf.generate(100_000, 100_000, 500_000, "binary").to_sparse()
    fastcf.EASE().fit(events)
    print(line(["EASE on 500,000 events of 100,000 items", seconds(fastcf.EASE().fit, events)]), flush=True)
    events = sparse.vstack([events, np.ones((1, 100_000))], "csr")
    print(line(["The same, plus one user who has every item", seconds(fastcf.EASE().fit, events)]), flush=True)


def wide_ease(_: Path) -> None:
    ratings = matrix("10M, 1M x 300k")
    fastcf.EASE().fit(ratings[:50_000])
    print(line(["EASE on 10M ratings of 300,000 items", seconds(fastcf.EASE().fit, ratings)]), flush=True)


def next_item(_: Path) -> None:
    frame = fastcf.Ratings.from_sparse(matrix("10M, 1M x 300k")).to_frame()
    model = fastcf.NextItem().fit(frame.assign(time=np.random.default_rng(0).integers(1.6e9, 1.7e9, len(frame))))
    model.recommend([1, 2])
    print(line(["NextItem's lists for 1M users of 300,000 items", seconds(model.recommend)]), flush=True)


if __name__ == "__main__":
    print(heading("Work", "Time"))
    for job in sys.argv[1:] or ["first_run", "compile_all", "update", "long_user", "wide_ease", "next_item"]:
        with TemporaryDirectory() as temporary:
            globals()[job](Path(temporary))
