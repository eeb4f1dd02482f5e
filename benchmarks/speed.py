"""Time fastcf beside its peers on the headline jobs, checking that the results agree."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import ease
import numpy as np
import similar
from common import data_file, heading, line
from harness import THREADS, Case, Work, fastest_peers, measure
from recommenders import ONE_USER_CALLS, Setup, als_case, lists_case
from shapes import SHAPES, matrix

from fastcf.bench.workloads import duration


def whole_process(ours: bool, threads: int) -> Work:
    folder = tempfile.TemporaryDirectory()
    source, out = data_file("ML-1M"), Path(folder.name, "out.csv")
    if ours:
        arguments = ["-m", "fastcf", "sim", source, "--metric", "cosine", "-k", 50, "-o", out, "--jobs", threads, "-q"]
    else:
        arguments = [Path(__file__).with_name("peer_script.py"), source, out, threads]
    run = partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True)
    return run, lambda _: np.loadtxt(Path(folder.name, out.name), delimiter=",", skiprows=1, usecols=2)


GOWALLA = Setup("Gowalla", sweeps=None, alpha=20, irspack=(0.03, 0.001), implicit=(60, 30))
CASES = [
    similar.case("1. Cosine, users", "ML-1M", "users"),
    similar.case("2. Cosine, items", "ML-1M", "items"),
    similar.case("3. Pearson, users (against cosine)", "ML-1M", "users", "pearson"),
    similar.case("4. Pearson, items (against cosine)", "ML-1M", "items", "pearson"),
    similar.case("5. Continuous values, users", "ML-1M, continuous", "users"),
    similar.case("5. Continuous values, items", "ML-1M, continuous", "items"),
    similar.case("6. 10M ratings, 70k x 11k, items", "10M, 70k x 11k", "items"),
    similar.case("7. 10M ratings, 1M x 300k, items", "10M, 1M x 300k", "items"),
    als_case("8. Implicit ALS", "implicit", Setup()),
    als_case("9. Explicit ALS", "explicit", Setup()),
    lists_case("10. Top-10 for all, item-kNN", "knn", False, Setup()),
    lists_case("10. Top-10 for all, ALS", "als", False, Setup()),
    lists_case("11. Top-10 for one, item-kNN", "knn", True, Setup()),
    lists_case("11. Top-10 for one, ALS", "als", True, Setup()),
    Case("12. File to CSV, whole process", partial(whole_process, True), {"script": partial(whole_process, False)}),
    similar.case("13. Gowalla, users", "Gowalla, train", "users"),
    similar.case("13. Gowalla, items", "Gowalla, train", "items"),
    similar.case("14. 200k names, top-10", "200k names", "users", k=10, peers={"similaripy": similar.by_similaripy}),
    similar.case_above("15. 200k names, above 0.8", "200k names", 0.8, 10),
    als_case("16. Gowalla, ALS, 64 factors", "implicit", GOWALLA),
    als_case("16. Gowalla, ALS, 256 factors", "implicit", GOWALLA._replace(factors=256)),
    lists_case("17. Gowalla, top-20 for all, 256 factors", "als", False, Setup("Gowalla, train", 256, 20)),
    *ease.CASES,
]


def chart(ratios: dict[str, tuple[float, str]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.3 * len(ratios) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name.partition(" ")[2] for name in ratios], [ratio for ratio, _ in ratios.values()])
    axes.bar_label(bars, [f"{ratio:.1f}x {peer}" for ratio, peer in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel=f"times faster than the fastest peer, {THREADS} threads")
    axes.margins(x=0.3, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only these rows, by number")
    parser.add_argument("--chart", help="draw the speed-ups in this image")
    arguments = parser.parse_args()
    for shape in (shape for shape in SHAPES if shape.startswith(("ML-1M", "Gowalla", "10M", "200k"))):
        matrix(shape)
    print(heading("Work", "fastcf", "Peers", "Speed-up", "1 thread", "Cold", "Peak MB (peer)"))
    ratios: dict[str, Any] = {}
    for case in CASES:
        if not arguments.rows or case.name.partition(".")[0] in arguments.rows:
            alone, ours = measure(case.ours, 1, 2), measure(case.ours, THREADS, 2)  # the first also compiles
            peers, calls = fastest_peers(case, ours, 2), ONE_USER_CALLS if "for one" in case.name else 1
            (name, best), whole = peers[0], "whole process" in case.name
            ratios[case.name] = best.warm / ours.warm, name
            cells = [
                case.name,
                duration(ours.warm / calls),
                ", ".join(f"{peer} {duration(run.warm / calls)}" for peer, run in peers),
                f"**{best.warm / ours.warm:.1f}x**",
                duration(alone.warm / calls),
                "" if calls > 1 or whole else duration(ours.cold),
                "" if whole else f"{ours.megabytes:,.0f} ({best.megabytes:,.0f})",
            ]
            print(line(cells), flush=True)
    if arguments.chart:
        chart(ratios, arguments.chart)


if __name__ == "__main__":
    main()
