"""Each model's steps through Python and the command line, the paths that were once slow, and jobs at scale."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import data_file, heading, line, real
from harness import Work, measure
from shapes import matrix

import fastcf
from fastcf.bench import baseline
from fastcf.bench.workloads import duration, timed
from fastcf.models.registry import MODELS, fit_with_sources


def _command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "fastcf", *map(str, arguments), "-q"], check=True, stdout=subprocess.DEVNULL)


def _halves() -> tuple[fastcf.Ratings, fastcf.Ratings]:
    """ML-1M's even films, as a source domain, and its odd ones, as a target."""
    frame = real("ML-1M").to_frame()
    return fastcf.read(frame[frame.item % 2 == 0]), fastcf.read(frame[frame.item % 2 == 1])


def _best(work: Callable[[], Any]) -> str:
    return duration(timed(work, warm=True)[0])


def _offers(ratings: fastcf.Ratings, each: int, users: int | None = None) -> pd.DataFrame:
    """Random items for each of the first `users` who have ratings."""
    rows = np.repeat(np.flatnonzero(ratings.matrix.row_counts)[:users], each)
    items = np.random.default_rng(0).choice(np.flatnonzero(ratings.matrix.column_counts), len(rows))
    return pd.DataFrame({"user": ratings.users.take(rows), "item": ratings.items.take(items)})


def steps(folder: Path, names: list[str]) -> None:
    (source, target), saved = _halves(), folder / "model.npz"
    print(heading("Python / command", "fit", "recommend, all", "recommend, one", "predict", "evaluate", "save", "load"))
    for name, kind in ((name, MODELS[name]) for name in names or MODELS):
        train, test = fastcf.split(target if kind.source_names else real("ML-1M"))
        files = {part: folder / f"{part}.parquet" for part in ("train", "test", "source")}
        for part, ratings in zip(files.values(), (train, test, source), strict=True):
            ratings.to_frame().to_parquet(part)
        for feedback in kind.defaults:
            model, pairs = kind(feedback=feedback), test.to_frame()
            fit = ["fit", files["train"], "--model", name, "--feedback", feedback, "-o", saved]
            work = [
                (
                    partial(fit_with_sources, model, train, source),
                    fit + ["--source", files["source"]] * bool(kind.source_names),
                ),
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


def explicit(folder: Path, names: list[str]) -> None:
    small = real("ML-1M"), *_halves()
    source, target = (
        fastcf.generate(100_000, 5_000, size, seed=seed) for seed, size in ((1, 2 * 10**6), (0, 3 * 10**6))
    )
    print(heading("Explicit top-10", "All on ML-1M", "One user on 3M generated ratings"))
    for name in names or ("item-knn", "user-knn", "ust"):
        model = MODELS[name](feedback="explicit")
        everyone = _best(fit_with_sources(model, small[2 if model.sources_needed else 0], small[1]).recommend)
        print(line([name, everyone, _best(partial(fit_with_sources(model, target, source).recommend, 23))]), flush=True)


def visitors(folder: Path, names: list[str]) -> None:
    print(heading("UserKNN, a visitor with 5 items", "Generated ratings", "Overlap", "Time"))
    for users in (10_000, 100_000):
        ratings = fastcf.generate(users, 5_000, 30 * users)
        counts = ratings.matrix.column_counts
        by_count = np.argsort(counts)[np.count_nonzero(counts <= 5) :]
        for feedback in names or ("implicit", "explicit"):
            model = fastcf.UserKNN(feedback=feedback).fit(ratings)
            for items in (by_count[:5], by_count[-5:]):
                took = _best(partial(model.recommend_new, ratings.items.take(items).tolist()))
                print(line([feedback, f"{len(ratings):,}", f"{counts[items].sum():,}", took]), flush=True)


def _named(name: str) -> fastcf.Recommender:
    """The default model of a name such as "als" or "als+trend"."""
    model = MODELS[name.removesuffix("+trend")]()
    return fastcf.Trending(model) if name.endswith("+trend") else model


def reasons(folder: Path, names: list[str]) -> None:
    print(heading("All on ML-1M", "recommend", "with_reasons", "Command", "With --explain"))
    for name in names or ("als", "ease+trend"):
        model = _named(name).fit(real("ML-1M"))
        model.save(saved := folder / "model.npz")
        command = partial(_command, "recommend", saved)
        work = model.recommend, partial(model.with_reasons, model.recommend()), command, partial(command, "--explain")
        print(line([name, *map(_best, work)]), flush=True)


def reranking(folder: Path, names: list[str]) -> None:
    ratings = real("ML-1M")
    print(heading("Top-10 for all on ML-1M", "Full list", "Of 10 candidates each", "Of 100"))
    for name in names or ("ease", "item-knn", "user-knn", "als", "next-item", "ease+trend", "als+trend"):
        recommend = _named(name).fit(ratings).recommend
        work = [partial(recommend, candidates=offers) for offers in (None, _offers(ratings, 10), _offers(ratings, 100))]
        print(line([name, *map(_best, work)]), flush=True)


def _timed_ratings(shape: str) -> fastcf.Ratings:
    """A generated matrix, with random times over three years."""
    entries = matrix(shape).tocoo()
    times = np.random.default_rng(0).integers(1_600_000_000, 1_700_000_000, entries.nnz)
    return fastcf.read(pd.DataFrame({"user": entries.row, "item": entries.col, "rating": entries.data, "time": times}))


def _uses(shape: str, folder: Path, names: list[str]) -> None:
    """The tables of visitors and of rules are for at most 10,000 users."""
    train, test = fastcf.split(_timed_ratings(shape))
    offers, user, saved = _offers(train, 20, 10_000), train.users.take([0]).item(), folder / "model.npz"
    visits = train.to_frame().query("user <= @offers.user.max()")
    for name, table in {"train": train.to_frame(), "test": test.to_frame(), "offers": offers, "visits": visits}.items():
        table.to_parquet(folder / f"{name}.parquet")
    tested, offered, visited = (folder / f"{name}.parquet" for name in ("test", "offers", "visits"))
    columns = "fit", "all", "one", "evaluate", "similar_items", "visitors", "candidates", "exclude"
    print(heading(f"{shape}: Python / command", *columns))
    for name in names or ("ease", "ease+trend", "trending", "next-item"):
        model, (plain, _, trend) = _named(name), name.partition("+")
        fit = ["fit", folder / "train.parquet", "--model", plain, *["--trend"] * bool(trend), "-o", saved]
        work = [
            (partial(model.fit, train), fit),
            (model.recommend, ["recommend", saved]),
            (partial(model.recommend, user), ["recommend", saved, "--user", user]),
            (partial(fastcf.evaluate, model, test), ["eval", saved, "--test", tested]),
            (None if name == "trending" else model.similar_items, None),
            (partial(model.recommend_new, visits), ["recommend", saved, "--visitors", visited]),
            (partial(model.recommend, candidates=offers), ["recommend", saved, "--candidates", offered]),
            (partial(model.recommend, exclude=offers), ["recommend", saved, "--exclude-pairs", offered]),
        ]
        calls = [(call, command and partial(_command, *command)) for call, command in work]
        cells = [" / ".join(duration(timed(each, 0.1)[0]) for each in both if each) for both in calls]
        print(line([name, *cells]), flush=True)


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


def scale(folder: Path, names: list[str]) -> None:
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
        if names and not name.startswith(tuple(names)):
            continue
        run = measure(job)
        print(line([name, duration(run.warm), f"{run.megabytes:,.0f}", f"{round(run.digest, 4):,}"]), flush=True)


JOBS: dict[str, Callable[[Path, list[str]], None]] = {
    **{job.__name__: job for job in (steps, explicit, visitors, reasons, reranking, scale)},
    "small": partial(_uses, "small, 900 x 1,700"),
    "large": partial(_uses, "10M, 70k x 11k"),
    "wide": partial(_uses, "10M, 1M x 300k"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("names", nargs="*", help="only these rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        JOBS[arguments.job](Path(folder), arguments.names)


if __name__ == "__main__":
    main()
