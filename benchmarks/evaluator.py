"""Our nDCG, MRR and recall beside ranx's, on the same lists. The exit status is 1 if any differs.

python benchmarks/evaluator.py [SET ...]
"""

import sys
import time

import numpy as np
import pandas as pd
import ranx
from common import heading, line, real

import fastcf

CUTOFFS = [5, 20]
THEIR_NAMES = {"ndcg": "ndcg", "mrr": "mrr", "mean_recall": "recall"}
TOLERANCE = 1e-9


def by_user(table: pd.DataFrame) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for user, item, score in zip(table.user, table.item, table.score, strict=True):
        nested.setdefault(str(user), {})[str(item)] = score
    return nested


def agrees(name: str) -> bool:
    train, test = fastcf.split(real(name))
    lists = fastcf.EASE().fit(train).recommend(n=max(CUTOFFS)).to_frame()
    lists["score"] = -lists.groupby("user").cumcount().astype(float)  # ranx has no rule for ties
    lists = lists[lists.user.isin(lists.user.drop_duplicates().sample(frac=0.95, random_state=0))]  # some get no list
    lists = lists.sample(frac=1, random_state=0)

    start = time.perf_counter()
    ours = fastcf.evaluate(lists, test, CUTOFFS, train=train)
    seconds = time.perf_counter() - start
    keys = {f"{own}@{n}": f"{other}@{n}" for own, other in THEIR_NAMES.items() for n in CUTOFFS}
    relevant = ranx.Qrels(by_user(test.to_frame().assign(score=1)))
    theirs = ranx.evaluate(relevant, ranx.Run(by_user(lists)), list(keys.values()), make_comparable=True)

    print(heading(f"{name}, scored in {seconds:.3f} s", "fastcf", "ranx", "difference"))
    gaps = [abs(ours[own] - theirs[other]) for own, other in keys.items()]
    for (own, other), gap in zip(keys.items(), gaps, strict=True):
        print(line([own, f"{ours[own]:.6f}", f"{theirs[other]:.6f}", f"{gap:.0e}"]))
    return bool(np.max(gaps) <= TOLERANCE)


if __name__ == "__main__":
    agreed = [agrees(name) for name in sys.argv[1:] or ["ML-100K", "ML-1M"]]
    sys.exit(0 if all(agreed) else 1)
