"""Recommending for tomorrow: train on the oldest part of a log, and test known users on the next tenth."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from common import heading, line, real

import fastcf
from fastcf import ALS, EASE, ItemKNN, Popular, Ratings, Trending, UserKNN
from fastcf.bench.workloads import duration, timed

LOGS = ("ML-1M", "Online Retail", "MovieTweetings", "ML-100K")
SHARES = (0.8, 0.9)


def cut(name: str, share: float) -> tuple[Ratings, Ratings]:
    ratings = real(name)
    log = ratings.events()
    start, stop = np.quantile(log.times, [share, share + 0.1], method="lower")
    sides = log.times <= start, (log.times > start) & (log.times <= stop)
    train, test = (Ratings.from_log(log.select(side), ratings.summary, ratings.schema) for side in sides)
    return train, test


class OwnPurchases(fastcf.Recommender):
    """Lists what each customer has bought most often."""

    def build(self, ratings: Ratings, settings: object) -> fastcf.Scorer:
        counts = ratings.likes.with_data(np.bincount(ratings.timeline.entries)).to_scipy()

        class Counts(fastcf.Scorer):
            def score(self, queries: fastcf.Queries, items: np.ndarray) -> np.ndarray:
                return counts[queries.users][:, items].toarray()

        return Counts()


def fit_afresh(fit: Callable[[Ratings], object], ratings: Ratings) -> None:
    """On a copy, which has none of what an earlier run derived."""
    fit(replace(ratings, matrix=ratings.matrix.with_data(ratings.matrix.data)))


def commonest_share(model: fastcf.Recommender) -> float:
    """Of the known users' lists, the share that hold the item that most of them hold."""
    lists = model.recommend().indices[model.ratings.row_counts > 0]
    return np.bincount(lists[lists >= 0]).max() / len(lists)


def main() -> None:
    names = "Popular", "Best of kNN and ALS", "`EASE()`", "`Trending()`", "Default", "Its strength", "With a boost"
    print(heading("nDCG@10", *names))
    rows = []
    for name in LOGS:
        for share in SHARES:
            train, test = cut(name, share)
            models = [model.fit(train) for model in (Popular(), ItemKNN(), UserKNN(), ALS(), EASE(), Trending())]
            default, strong = fastcf.fit(train), Trending(EASE(), strength=1, boost=1.5).fit(train)
            popular, *older, ease, alone, chosen, full = (
                fastcf.evaluate(model, test)["known_ndcg"] for model in (*models, default, strong)
            )
            rows.append({"older": max(older), "chosen": chosen, "full": full})
            cells = [f"{score:.3f}" for score in (popular, max(older), ease, alone)]
            cells += [f"{chosen:.3f} ({commonest_share(default):.0%})", f"{default.settings.strength:g}"]
            print(line([f"{name}, {share:.0%}", *cells, f"{full:.3f} ({commonest_share(strong):.0%})"]))
    scores = pd.DataFrame(rows)
    print(f"\nMean gain over the best of kNN and ALS: {(scores.chosen / scores.older).mean() - 1:.0%}")
    mean, worst = scores.chosen.mean() / scores.full.mean() - 1, (scores.chosen / scores.full).min() - 1
    print(f"Against boost=1.5: the mean {mean:+.1%}, the worst cut {worst:+.1%}")

    print(heading("Online Retail, repeats allowed", "Own purchases", "`Trending(EASE())`"))
    for share in SHARES:
        train, test = cut("Online Retail", share)
        found = (fastcf.evaluate(m.fit(train), test, exclude_seen=False) for m in (OwnPurchases(), Trending(EASE())))
        print(line([f"{share:.0%}", *(f"{each['known_ndcg']:.3f}" for each in found)]))

    print(heading("Fit", "`EASE()`", "Default"))
    for name in LOGS:
        works = (partial(fit_afresh, fit, real(name)) for fit in (EASE().fit, fastcf.fit))
        plain, default = (timed(work, 4, warm=True)[0] for work in works)
        print(line([name, duration(plain), f"{duration(default)} ({default / plain:.2f}x)"]))


if __name__ == "__main__":
    main()
