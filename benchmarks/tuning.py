"""`tune` with its default options: against untuned models on a test split that it never sees, and beside irspack."""

import time
from dataclasses import replace

from common import FILES, data_file, heading, line, real

import fastcf


def report(name: str, train: fastcf.Ratings, test: fastcf.Ratings, n: int = 10, score: str = "known_ndcg") -> None:
    start = time.perf_counter()
    found = fastcf.tune(train, n=n)
    seconds = time.perf_counter() - start
    untuned = [trial.model for trial in found.trials if trial.is_untuned]
    best = max(
        (fastcf.evaluate(model.fit(train), test, n, intervals=True) for model in untuned), key=lambda each: each[score]
    )
    noise = (best["ndcg_high"] - best["ndcg_low"]) / 2
    tuned = fastcf.evaluate(found.model, test, n)[score]
    print(
        line([name, f"{best[score]:.4f} ± {noise:.4f}", f"{tuned:.4f}", f"{seconds:.0f} s", f"`{found.model}`"]),
        flush=True,
    )


def beside_irspack() -> None:
    """Both see the same training part, without times, and cut their own validation tenth from it."""
    from irspack import Evaluator, IALSRecommender

    train, test = fastcf.split(replace(real("ML-1M"), times=None))
    start = time.perf_counter()
    inner, validation = (part.to_sparse().sign() for part in fastcf.split(train, 0.1))
    settings, _ = IALSRecommender.tune(inner, Evaluator(validation), tuning_random_seed=0)
    theirs = IALSRecommender(train.to_sparse().sign(), **settings).learn()
    seconds = time.perf_counter() - start
    print(heading("ML-1M, random", "Test nDCG@10", "Time"))
    score = Evaluator(test.to_sparse().sign()).get_score(theirs)["ndcg"]
    print(line(["irspack, iALS, its 20 trials", f"{score:.4f}", f"{seconds:.0f} s"]))
    for trials in (0, 10, 30):
        start = time.perf_counter()
        ours = fastcf.tune(train, trials=trials).model
        seconds = time.perf_counter() - start
        print(line([f"`tune(trials={trials})`: `{ours}`", f"{ours.score(test):.4f}", f"{seconds:.0f} s"]), flush=True)


def main() -> None:
    print(heading("Known users' nDCG@10", "Best untuned", "Tuned", "Search", "Winner"))
    for name in FILES:
        ratings = real(name)
        method = "time" if ratings.has_common_times else "random"
        report(f"{name}, {method}", *fastcf.split(ratings, 0.1, method=method))
    report(
        "Amazon Beauty, last",
        *fastcf.split(fastcf.read(data_file("amazon-beauty/lists.txt"), layout="lists"), 1, method="last"),
    )
    report("Gowalla, mean recall@20", real("gowalla/train.tsv.gz"), real("gowalla/test.tsv.gz"), 20, "mean_recall")
    beside_irspack()


if __name__ == "__main__":
    main()
