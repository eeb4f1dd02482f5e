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
import vectors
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
    similar.case("Cosine, ML-1M users", "ML-1M", "users"),
    similar.case("Cosine, ML-1M items", "ML-1M", "items"),
    similar.case("Pearson, ML-1M users", "ML-1M", "users", "pearson"),
    similar.case("Pearson, ML-1M items", "ML-1M", "items", "pearson"),
    similar.case("Cosine, continuous values, users", "ML-1M, continuous", "users"),
    similar.case("Cosine, continuous values, items", "ML-1M, continuous", "items"),
    similar.case("Cosine, 10M ratings of 11,000 items", "10M, 70k x 11k", "items"),
    similar.case("Cosine, 10M ratings of 300,000 items", "10M, 1M x 300k", "items"),
    als_case("Implicit ALS, ML-1M", "implicit", Setup()),
    als_case("Explicit ALS, ML-1M", "explicit", Setup()),
    lists_case("Lists for all, item-kNN", "knn", False, Setup()),
    lists_case("Lists for all, ALS", "als", False, Setup()),
    lists_case("One user's list, item-kNN", "knn", True, Setup()),
    lists_case("One user's list, ALS", "als", True, Setup()),
    Case("File to CSV, whole process", partial(whole_process, True), {"script": partial(whole_process, False)}),
    similar.case("Cosine, Gowalla users", "Gowalla, train", "users"),
    similar.case("Cosine, Gowalla items", "Gowalla, train", "items"),
    similar.case("200,000 names, top-10", "200k names", "users", k=10, peers={"similaripy": similar.by_similaripy}),
    similar.case_above("200,000 names, above 0.8", "200k names", 0.8, 10),
    als_case("Implicit ALS, Gowalla, 64 factors", "implicit", GOWALLA),
    als_case("Implicit ALS, Gowalla, 256 factors", "implicit", GOWALLA._replace(factors=256)),
    lists_case("Lists for all, Gowalla, 256 factors", "als", False, Setup("Gowalla, train", 256, 20)),
    *ease.CASES,
    *vectors.CASES,
]


# The chart shows one case of each kind, under these headings.
_CHARTED = {
    "Similarity": [
        "Cosine, ML-1M users",
        "Pearson, ML-1M users",
        "Cosine, Gowalla users",
        "Cosine, 10M ratings of 300,000 items",
        "200,000 names, top-10",
        "Embeddings, all pairs",
    ],
    "Fitting": ["Implicit ALS, ML-1M", "Explicit ALS, ML-1M", "Dense EASE, ML-1M"],
    "Recommending": ["Lists for all, item-kNN", "Lists for all, ALS", "One user's list, ALS"],
}


def chart(ratios: dict[str, tuple[float, str]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), layout="constrained")
    panels = figure.subplots(len(_CHARTED), sharex=True, height_ratios=[len(names) for names in _CHARTED.values()])
    for axes, (title, names) in zip(panels, _CHARTED.items(), strict=True):
        bars = axes.barh(names, [ratios[name][0] for name in names], color="#3f51b5")
        axes.bar_label(bars, [f"{ratios[name][0]:.1f}x {ratios[name][1]}" for name in names], padding=4)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
        axes.margins(x=0.3)
        axes.invert_yaxis()
        axes.tick_params(length=0, labelbottom=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Times faster than the fastest other library, on {THREADS} cores")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose names hold one of these words")
    parser.add_argument("--chart", help="draw the speed-ups in this image")
    arguments = parser.parse_args()
    subprocess.run([sys.executable, "-m", "fastcf", "compile", "--quiet"], check=True)
    for shape in (shape for shape in SHAPES if shape.startswith(("ML-1M", "Gowalla", "10M", "200k"))):
        matrix(shape)
    print(heading("Work", "fastcf", "Fastest peer", "Speed-up", "Peak MB (peer)"))
    ratios: dict[str, Any] = {}
    for case in CASES:
        if not arguments.rows or any(word in case.name for word in arguments.rows):
            ours = measure(case.ours, THREADS, 2)
            (name, best), calls = fastest_peers(case, ours, 2)[0], ONE_USER_CALLS if "One user" in case.name else 1
            ratios[case.name] = best.warm / ours.warm, name
            times = duration(ours.warm / calls), f"{name} {duration(best.warm / calls)}"
            peak = "" if "whole process" in case.name else f"{ours.megabytes:,.0f} ({best.megabytes:,.0f})"
            print(line([case.name, *times, f"**{best.warm / ours.warm:.1f}x**", peak]), flush=True)
    if arguments.chart:
        chart(ratios, arguments.chart)


if __name__ == "__main__":
    main()
