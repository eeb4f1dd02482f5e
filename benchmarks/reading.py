"""Time `fastcf.read`, from file to CSR, beside pandas' C parser doing only the parse and the id coding.

    python benchmarks/reading.py [ratings.dat]

The file has MovieLens' `user::item::rating::time` form; without one, ratings of ML-1M's shape are
generated. It is then read again at ten times the size, with its rows repeated under new user ids.
Each measurement runs in a fresh process, after imports and a warm-up on the first lines.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import fastcf
from fastcf.generator import generate

REPEATS = 5


def with_fastcf(path: Path) -> tuple[int, int, int]:
    ratings = fastcf.read(path)
    return len(ratings), *ratings.shape


def with_pandas(path: Path) -> tuple[int, int, int]:
    # The C parser takes one character, so `::` is read as `:` with every other column empty.
    frame = pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 4, 6], engine="c")
    users, items = (pd.factorize(frame[column], sort=True)[1] for column in (0, 2))
    return len(frame), len(users), len(items)


def measure(reader, path: Path, warm_up: Path) -> tuple[float, float, tuple[int, int, int]]:
    """The (best seconds, MB that one read adds at its peak, counts read)."""
    reader(warm_up)
    before = psutil.Process().memory_info().rss
    seconds, peaks = [], []
    for _ in range(REPEATS):
        start = time.perf_counter()
        counts = reader(path)
        seconds.append(time.perf_counter() - start)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return min(seconds), (peaks[0] - before) / 1e6, counts


def write_generated(path: Path) -> None:
    frame = generate(6040, 3706, 1_000_209).to_frame()
    frame["time"] = np.random.default_rng(0).integers(956_703_932, 1_046_454_590, len(frame))
    np.savetxt(path, frame, "%d", "::")


def write_tenfold(source: Path, target: Path) -> None:
    with target.open("wb") as file:
        for copy in range(10):
            with source.open("rb") as lines:
                file.writelines(line.replace(b"::", b"%d::" % copy, 1) for line in lines)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ratings", nargs="?", type=Path)
    given = parser.parse_args().ratings
    with tempfile.TemporaryDirectory() as folder:
        path, tenfold, warm_up = (given or Path(folder, "1x.dat"), Path(folder, "10x.dat"), Path(folder, "few.dat"))
        if not given:
            in_new_process(write_generated, path)  # a child starts out with its parent's peak memory
        write_tenfold(path, tenfold)
        with path.open("rb") as lines:
            warm_up.write_bytes(b"".join(islice(lines, 100)))
        print(f"{given or 'Generated ratings'}, best of {REPEATS}")
        print(f"{'rows':>12} {'fastcf s':>9} {'pandas s':>9} {'fastcf MB':>10} {'pandas MB':>10}")
        for file in (path, tenfold):
            ours, theirs = (in_new_process(measure, reader, file, warm_up) for reader in (with_fastcf, with_pandas))
            if ours[2] != theirs[2]:
                sys.exit(f"the readers disagree on (ratings, users, items): {ours[2]} and {theirs[2]}")
            print(f"{ours[2][0]:>12,} {ours[0]:>9.3f} {theirs[0]:>9.3f} {ours[1]:>10.0f} {theirs[1]:>10.0f}")


if __name__ == "__main__":
    main()
