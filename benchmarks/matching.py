"""`fastcf.match` beside string_grouper: `python benchmarks/matching.py`."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import data_file, heading, line, run_peer
from harness import THREADS
from shapes import generated_names

import fastcf
from fastcf.bench.workloads import duration, timed


def main() -> None:
    names, shops = generated_names(), data_file("abt-buy")
    top = fastcf.match(shops / "abt.csv", shops / "buy.csv", k=1)
    right = np.mean([top[abt][0][0] == buy for abt, buy in pd.read_csv(shops / "matches.csv").to_numpy().tolist()])
    seconds, pairs = timed(lambda: fastcf.match(names, k=20, min_score=0.8), 3, warm=True)
    with TemporaryDirectory() as folder:
        shutil.copytree(shops, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (path := Path(folder, "names.txt")).write_text("\n".join(names))
        command = [sys.executable, "-m", "fastcf", "match", path, "--min-score", "0.8", "-q", "-o", f"{folder}/out.csv"]
        whole, _ = timed(lambda: subprocess.run(command, check=True), 3)
        their_seconds, their_pairs, their_right = run_peer("string_grouper_peer.py", folder, THREADS)
    print(heading("", "First match is right, on abt-buy", "200,000 generated names, above 0.8", "Pairs"))
    print(
        line(
            [
                "`fastcf.match`",
                f"{right:.1%}",
                f"{duration(seconds)} ({duration(whole)} as a command)",
                f"{len(pairs):,}",
            ]
        )
    )
    print(line(["string_grouper", f"{their_right:.1%}", duration(their_seconds), f"{their_pairs:,}"]))


if __name__ == "__main__":
    main()
