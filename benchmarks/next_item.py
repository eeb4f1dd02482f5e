"""NextItem beside published next-item results: `python benchmarks/next_item.py [--tune]`.

Every rating is a like, and each user's last item is held out unless training lacks that item. `--tune` repeats the
search for the stated settings, which holds out the second- and third-to-last items and never sees the last.
"""

import sys
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from common import data_file, heading, line, real

import fastcf

PUBLISHED = {"ML-1M": (0.1662, 0.1739, 0.1815), "Amazon Beauty": (0.0537, 0.0524, 0.0635)}
STATED: dict[str, dict[str, Any]] = {
    "ML-1M": {"window": 40, "distance_power": 1.3},
    "Amazon Beauty": {"window": 40, "distance_power": 0.7, "strength": 1, "popularity": 0, "older_share": 0.05},
}
GRID: dict[str, tuple] = {
    "popularity": (0, -0.05, -0.3, -0.4, -0.5),
    "strength": (1, 2, 4, 10, 25),
    "distance_power": (0.4, 0.7, 1, 1.3),
    "window": (10, 20, 40),
    "decay": (0.5, 0.6, 0.7, 0.8),
    "older_share": (0.05, 0.1, 0.2, 0.3),
    "history": (20, 50, 200),
}

Split = tuple[fastcf.Ratings, fastcf.Ratings]


def load(name: str) -> fastcf.Ratings:
    if name == "ML-1M":
        return real(name)
    return fastcf.read(data_file("amazon-beauty/lists.txt"), layout="lists", dislike_below="none")


def last_entries(ratings: fastcf.Ratings) -> np.ndarray:
    """Whether each rating is its user's last."""
    timeline, is_last = ratings.timeline, np.zeros(len(ratings), bool)
    is_last[timeline.entries[timeline.ages == 0]] = True
    return is_last


def last_out(ratings: fastcf.Ratings) -> Split:
    is_last = last_entries(ratings)
    train = ratings.select(~is_last)
    is_trained = train.matrix.column_counts[ratings.matrix.indices] > 0
    return train, ratings.select(is_last & is_trained)


def ndcg(split: Split, settings: dict[str, Any]) -> float:
    return fastcf.NextItem(**settings).fit(split[0]).score(split[1])


def tune(train: fastcf.Ratings) -> tuple[dict[str, Any], float]:
    """Change one setting at a time, for as long as that helps on two validation splits. One alone is noisy."""
    second = last_out(train)
    third = last_out(second[0])

    def validated(settings: dict[str, Any]) -> float:
        return (ndcg(second, settings) + ndcg(third, settings)) / 2

    best: dict[str, Any] = {}
    score, before = validated(best), 0.0
    while score > before:
        before = score
        for name, values in GRID.items():
            for settings in [best | {name: value} for value in values if value != best.get(name)]:
                if (found := validated(settings)) > score:
                    best, score = settings, found
    return best, score


def seconds(train: fastcf.Ratings) -> float:
    """To put the events in order, fit, and list for everyone."""
    fresh = train.select(np.ones(len(train), bool))  # it has nothing cached
    start = perf_counter()
    fastcf.NextItem().fit(fresh).recommend()
    return perf_counter() - start


def sessions() -> None:
    """Predict each click of Yoochoose's first 1,200 test sessions from those before it."""
    train, test = real("yoochoose/train.tsv"), pd.read_csv(data_file("yoochoose/test.tsv"), sep="\t")
    test = test[test.SessionId.isin(test.SessionId.unique()[:1200])]
    print(heading("Yoochoose", "hit rate@20", "MRR@20"))
    for model in (fastcf.NextItem(repeat=0, backward=0), fastcf.NextItem()):
        scores = fastcf.evaluate(model.fit(train), test, 20, exclude_seen=False, sessions=True)
        print(line([f"`{model}`", f"{scores['hit_rate']:.3f}", f"{scores['mrr']:.3f}"]))


def main() -> None:
    if "--tune" in sys.argv:
        for name in PUBLISHED:
            print(name, *tune(last_out(load(name))[0]), flush=True)
        return
    others = [f"{name}, published" for name in ("SASRec+", "eSASRec", "PCTM")]
    print(heading("nDCG@10", *others, "Defaults", "Tuned", "Seconds"))
    for name, published in PUBLISHED.items():
        split = last_out(load(name))
        scores = [*published, ndcg(split, {}), ndcg(split, STATED[name])]
        print(line([name, *(f"{score:.4f}" for score in scores), f"{min(seconds(split[0]) for _ in range(5)):.2f}"]))
    sessions()


if __name__ == "__main__":
    main()
