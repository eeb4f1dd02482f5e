"""Each model's steps through Python and the command line, and three jobs at scale."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import data_file, heading, line, real
from harness import Work, measure
from shapes import matrix

import fastcf
from fastcf.bench import baseline
from fastcf.bench.timing import duration, timed
from fastcf.models.catalog import MODELS, fitted


def _command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "fastcf", *map(str, arguments), "-q"], check=True, stdout=subprocess.DEVNULL)


def steps(folder: Path) -> None:
    """ML-1M's even films are the source domain, for the models that take one."""
    frame, saved = real("ML-1M").to_frame(), folder / "model.npz"
    source, target = (fastcf.read(frame[frame.item % 2 == side]) for side in (0, 1))
    print(heading("Python / command", "fit", "recommend, all", "recommend, one", "predict", "evaluate", "save", "load"))
    for name, kind in MODELS.items():
        train, test = fastcf.split(target if kind.source_names else real("ML-1M"))
        files = {part: folder / f"{part}.parquet" for part in ("train", "test", "source")}
        for part, ratings in zip(files.values(), (train, test, source), strict=True):
            ratings.to_frame().to_parquet(part)
        for feedback in kind.defaults:
            model, pairs = kind(feedback=feedback), test.to_frame()
            fit = ["fit", files["train"], "--model", name, "--feedback", feedback, "-o", saved]
            work = [
                (partial(fitted, model, train, source), fit + ["--source", files["source"]] * bool(kind.source_names)),
                (model.recommend, ["recommend", saved]),
                (partial(model.recommend, 23), ["recommend", saved, "--user", 23]),
                (partial(model.predict, pairs.user, pairs.item), ["predict", saved, "--pairs", files["test"]]),
                (partial(fastcf.evaluate, model, test), ["eval", saved, "--test", files["test"]]),
                (partial(model.save, saved), None),
                (partial(fastcf.load, saved), None),
            ]
            cells = []
            for call, command in work:
                calls = [] if command and command[0] == "predict" and feedback == "implicit" else [call]
                calls += [partial(_command, *command)] if command and calls else []
                cells.append(" / ".join(duration(timed(each, 1.0 if each is call else 0)[0]) for each in calls))
            print(line([f"{name}, {feedback}", *cells]), flush=True)


def five_folds(ours: bool, threads: int) -> Work:
    """User Pearson, k = 40, centred on means: fit and test five times."""
    ratings = real("ML-1M")
    if ours:
        model = fastcf.UserKNN(40, "pearson", center="mean", shrinkage=0, feedback="explicit", n_jobs=threads)
        return lambda: fastcf.compare([model], fastcf.kfold(ratings)), lambda results: results[0].scores["rmse"]
    import surprise.model_selection

    data = surprise.Dataset.load_from_df(ratings.to_frame()[["user", "item", "rating"]], surprise.Reader())
    model = surprise.KNNWithMeans(40, sim_options={"name": "pearson"}, verbose=False)
    work = partial(surprise.model_selection.cross_validate, model, data, ["rmse"], cv=5, n_jobs=threads)
    return work, lambda results: results["test_rmse"].mean()


def million_users(threads: int) -> Work:
    X = matrix("10M, 1M x 300k")
    return lambda: fastcf.ItemKNN(n_jobs=threads).fit(X).recommend(), len


def wide_ease(threads: int) -> Work:
    X = matrix("10M, 1M x 300k")
    return partial(fastcf.EASE(n_jobs=threads).fit, X), lambda model: len(model.items)


def ust_at_scale(threads: int) -> Work:
    source, target = (
        fastcf.generate(100_000, 5_000, size, seed=seed) for seed, size in enumerate((2_000_000, 1_000_000))
    )
    train, test = fastcf.split(target)
    return lambda: fastcf.evaluate(fastcf.UST(n_jobs=threads).fit(train, source), test), lambda scores: scores["rmse"]


def baseline_job(path: Path, threads: int) -> Work:
    return partial(baseline.job, path, 23, threads), lambda done: len(done[1])


def scale(folder: Path) -> None:
    matrix("10M, 1M x 300k")
    train = fastcf.split(fastcf.read(data_file("ML-1M")), 0.3)[0].to_frame()
    np.savetxt(folder / "train.tsv", train[["user", "item"]], "%d", "\t")
    jobs = {
        "The C++ baseline's job, from a file (items listed)": partial(baseline_job, folder / "train.tsv"),
        "ItemKNN fit and top-10 for 1M generated users (items listed)": million_users,
        "EASE fit to 10M generated ratings (items)": wide_ease,
        "UST fit and 200k predictions for 100k generated users (RMSE)": ust_at_scale,
        "Five folds of user Pearson on ML-1M (RMSE)": partial(five_folds, True),
        "The same in Surprise, a fold on each core (RMSE)": partial(five_folds, False),
    }
    print(heading("Job", "Time", "Peak MB", "Result"))
    for name, job in jobs.items():
        run = measure(job)
        print(line([name, duration(run.warm), f"{run.megabytes:,.0f}", f"{round(run.digest, 4):,}"]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["steps", "scale"])
    with tempfile.TemporaryDirectory() as folder:
        {"steps": steps, "scale": scale}[parser.parse_args().job](Path(folder))


if __name__ == "__main__":
    main()
