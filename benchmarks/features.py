"""EASE with an item table: `python benchmarks/features.py [citeulike] [lightfm] [known] [large]`."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from common import data_file, heading, line, real, run_peer
from harness import THREADS, megabytes
from scipy import sparse

import fastcf
from fastcf.evaluation.bootstrap import lead_is_clear

N = 20


def described(name: str) -> tuple[fastcf.Ratings, fastcf.ItemTable]:
    """A real set and its item table."""
    if name == "Amazon Beauty":
        ratings = fastcf.read(data_file("amazon-beauty/lists.txt"), layout="lists")
        return ratings, fastcf.read_items(data_file("amazon-beauty/items.csv"))
    if name == "Online Retail":
        return real(name), fastcf.read(data_file(name), items="Description").item_table
    ratings, file, encoding = {
        "citeulike": ("citeulike/train.csv", "citeulike/items.csv", None),
        "ML-1M": (name, "ml-1m/movies.dat", "latin-1"),
        "ML-100K": (name, "ml-100k/u.item", "latin-1"),
        "ML latest-small": (name, "ml-latest-small/movies.csv", None),
        "MovieTweetings": (name, "movietweetings/movies.dat", None),
    }[name]
    return real(ratings), fastcf.read_items(data_file(file), encoding=encoding)


def papers(part: str) -> pd.DataFrame:
    return pd.read_csv(data_file(f"citeulike/{part}.csv"))


def scored(lists: Any, test: Any) -> str:
    scores = fastcf.evaluate(lists, test, N)
    return f"{scores['mean_recall']:.3f} / {scores['ndcg']:.3f}"


def citeulike() -> None:
    """The ALDI paper's split. A user's validation items are left out of their list."""
    train, test_new, test_known = real("citeulike/train.csv"), papers("test_new"), papers("test_known")
    validation = pd.concat([papers("validation_new"), papers("validation_known")])
    new = np.union1d(test_new.item, papers("validation_new").item)
    print(
        heading("citeulike: mean recall@20 / nDCG@20", "New items", "Known items", "One list", "Reserved", "With those")
    )
    plain = fastcf.EASE().fit(train).recommend(n=N, exclude=papers("validation_known"))
    print(
        line(["No features", "", scored(plain, test_known), scored(plain, pd.concat([test_new, test_known])), "", ""])
    )
    for name, file in (("Titles", "items.csv"), ("Title vectors", "title_vectors.npy")):
        model = fastcf.EASE().fit(train, items=data_file(f"citeulike/{file}"))
        recalls = [fastcf.evaluate(model, validation, N, new_items=places)["mean_recall"] for places in range(N + 1)]
        places, both = int(np.argmax(recalls)), pd.concat([test_new, test_known])

        def lists(model: fastcf.Recommender = model, **rules: Any) -> fastcf.Ranking:
            return model.recommend(n=N, exclude=validation, **rules)

        cells = [scored(lists(only=new), test_new), scored(lists(only=train.items), test_known), scored(lists(), both)]
        print(line([name, *cells, places, scored(lists(new_items=places), both)]), flush=True)


def lightfm() -> None:
    """New items alone, beside LightFM. The sets other than citeulike hold out a random fifth of the items."""
    print(heading("New items: mean recall@20 / nDCG@20", "fastcf", "LightFM", "fastcf's fit", "LightFM's", "Speed-up"))
    for name in ("citeulike", "ML-1M", "Online Retail"):
        ratings, table = described(name)
        barred = papers("validation_new") if name == "citeulike" else None
        if name == "citeulike":
            train, test = ratings, papers("test_new")
        else:
            train, held_out = fastcf.split(ratings, method="items")
            test = held_out.to_frame()
        new = np.unique(test.item if barred is None else pd.concat([test, barred]).item)
        model, times = fastcf.EASE(), []
        for _ in range(4):
            fresh, start = train.select(np.ones(len(train), bool)), perf_counter()
            model.fit(fresh, items=table)
            times.append(perf_counter() - start)
        seconds = np.median(times[1:])  # the first also imports libraries, which LightFM's time leaves out too
        ours = model.recommend(n=N, only=new, exclude=barred)

        rows = model.fitted.ratings.item_rows
        texts = pd.DataFrame({column: cells.to_pylist() for column, cells in rows.cells.items()}).fillna("")
        with TemporaryDirectory() as folder:
            sparse.save_npz(Path(folder, "train.npz"), model.ratings.to_scipy().sign())
            texts.agg(" ".join, axis=1).rename("text").to_csv(Path(folder, "items.csv"))
            their_seconds = run_peer("lightfm_peer.py", folder, THREADS)
            scores = np.load(Path(folder, "scores.npy"))
        scores[:, np.setdiff1d(np.arange(scores.shape[1]), model.items.find(new))] = np.nan
        if barred is not None:
            scores[model.users.find(barred.user), model.items.find(barred.item)] = np.nan
        theirs = fastcf.Ranking(model.users, model.items, None, *fastcf.kernels.top_k(scores, N))
        speeds = f"{seconds:.2f} s", f"{their_seconds:.0f} s", f"{their_seconds / seconds:.0f}x"
        print(line([name, scored(ours, test), scored(theirs, test), *speeds]), flush=True)


def known() -> None:
    """What features do for items that have ratings, on a random 80/20 split."""
    print(heading("Known items: nDCG@10", "No features", "With features", "Change", "Beyond noise"))
    for name in (
        "Amazon Beauty",
        "citeulike",
        "ML-1M",
        "ML-100K",
        "ML latest-small",
        "MovieTweetings",
        "Online Retail",
    ):
        ratings, table = described(name)
        train, test = fastcf.split(ratings)
        rated = train.items.select(train.matrix.column_counts > 0)
        lists = [fastcf.EASE().fit(train, items=items).recommend(only=rated) for items in (None, table)]
        plain, ours = (fastcf.evaluate_users(each, test).ndcg.to_numpy() for each in lists)
        clear = "a gain" if lead_is_clear(ours, plain) else "a loss" if lead_is_clear(plain, ours) else "no"
        change = f"{ours.mean() / plain.mean() - 1:+.1%}"
        print(line([name, f"{plain.mean():.4f}", f"{ours.mean():.4f}", change, clear]), flush=True)


def large() -> None:
    """300,000 generated items, each with 40 words from the titles of real papers. Run it alone, for its memory."""
    size, rng = 300_000, np.random.default_rng(0)
    words = np.array(re.findall(r"\w+", " ".join(papers("items").title)), object)
    with TemporaryDirectory() as folder:
        with open(path := Path(folder, "items.csv"), "w", encoding="utf-8") as file:
            file.write("id,description\n")
            file.writelines(
                f"{item},{' '.join(words[rng.integers(len(words), size=40)])}\n" for item in range(1, size + 1)
            )
        ratings, start = fastcf.generate(200_000, size, 2_000_000, "binary"), perf_counter()
        model = fastcf.EASE().fit(ratings, items=path)
    print(f"\n{size:,} items and {len(ratings):,} ratings: {perf_counter() - start:.0f} s, {megabytes():,.0f} MB")
    start = perf_counter()
    model.recommend(1)
    print(f"The first list: {perf_counter() - start:.0f} s, {megabytes():,.0f} MB")


if __name__ == "__main__":
    for job in sys.argv[1:] or ["large", "citeulike", "lightfm", "known"]:
        globals()[job]()
