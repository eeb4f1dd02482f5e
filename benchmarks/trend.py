"""Recommending for tomorrow: train on the oldest part of a log, and test known users on the next tenth."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from common import heading, line, real

import fastcf
from fastcf import ALS, EASE, ItemKNN, Popular, Ratings, Trending, UserKNN
from fastcf.bench.timing import duration, timed

LOGS = ("ML-1M", "Online Retail", "MovieTweetings", "ML-100K")
SHARES = (0.8, 0.9)


def cut(name: str, share: float) -> tuple[Ratings, Ratings]:
    ratings = real(name)
    log = ratings.events()
    start, stop = np.quantile(log.times, [share, share + 0.1], method="lower")
    sides = log.times <= start, (log.times > start) & (log.times <= stop)
    train, test = (Ratings.from_log(log.select(side), ratings.summary, ratings.dislikes) for side in sides)
    return train, test


class OwnPurchases(fastcf.Recommender):
    """Lists what each customer has bought most often."""

    def build(self, ratings: Ratings, settings: object) -> fastcf.Scorer:
        counts = ratings.likes.with_data(np.bincount(ratings.timeline.entries)).to_scipy()

        class Counts(fastcf.Scorer):
            def score(self, queries: fastcf.Queries, items: np.ndarray) -> np.ndarray:
                return counts[queries.users][:, items].toarray()

        return Counts()


def fit_and_list(model: fastcf.Recommender, ratings: Ratings) -> None:
    """On a copy, which has none of what an earlier run derived."""
    model.fit(replace(ratings, matrix=ratings.matrix.with_data(ratings.matrix.data))).recommend()


def main() -> None:
    print(heading("nDCG@10", "Popular", "ItemKNN, UserKNN or ALS", "`EASE()`", "`Trending()`", "`Trending(EASE())`"))
    rows = []
    for name in LOGS:
        for share in SHARES:
            train, test = cut(name, share)
            models = Popular(), ItemKNN(), UserKNN(), ALS(), EASE(), Trending(), Trending(EASE())
            popular, *older, ease, alone, both = (fastcf.evaluate(m.fit(train), test)["known_ndcg"] for m in models)
            rows.append({"older": max(older), "alone": alone, "both": both})
            print(line([f"{name}, {share:.0%}", *(f"{x:.3f}" for x in (popular, max(older), ease, alone, both))]))
    scores = pd.DataFrame(rows)
    print(f"\nMean gain over the best of kNN and ALS: {(scores.both / scores.older).mean() - 1:.0%}")

    print(heading("Online Retail, repeats allowed", "Own purchases", "`Trending(EASE())`"))
    for share in SHARES:
        train, test = cut("Online Retail", share)
        found = (fastcf.evaluate(m.fit(train), test, exclude_seen=False) for m in (OwnPurchases(), Trending(EASE())))
        print(line([f"{share:.0%}", *(f"{each['known_ndcg']:.3f}" for each in found)]))

    print(heading("Fit and list for all", "`EASE()`", "with the trend"))
    for name in LOGS:
        works = (partial(fit_and_list, model, real(name)) for model in (EASE(), Trending(EASE())))
        plain, trended = (timed(work, 2, warm=True)[0] for work in works)
        print(line([name, duration(plain), f"{duration(trended)} ({trended / plain - 1:+.0%})"]))
    sys.exit(0 if (scores.both > scores.alone - 0.002).all() else "the trend alone beat the blend")


if __name__ == "__main__":
    main()
