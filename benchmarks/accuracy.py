"""Reproduce two tables of outside figures, then score every default beside its baseline on every real set."""

import sys
from typing import Any

import numpy as np
from common import FILES, heading, line, real

import fastcf
from fastcf import ALS, EASE, Bias, ItemKNN, Popular, UserKNN

TEXTBOOK: dict[str, Any] = {"metric": "cosine", "shrinkage": 0, "discount": "none"}
# Published by Magic-Bubble/RecommendSystemPractice: precision, recall, coverage and popularity.
TOP_TEN = [
    ("Popular", Popular(), (0.1283, 0.0616, 0.0243, 7.723)),
    ("UserKNN, k=5", UserKNN(5, **TEXTBOOK), (0.1689, 0.0811, 0.5209, 6.819)),
    ("UserKNN, k=10", UserKNN(10, **TEXTBOOK), (0.2046, 0.0983, 0.4164, 6.979)),
    ("UserKNN, k=80", UserKNN(80, **TEXTBOOK), (0.2511, 0.1206, 0.2025, 7.288)),
    ("UserKNN, k=160", UserKNN(160, **TEXTBOOK), (0.2481, 0.1191, 0.1539, 7.368)),
    ("ItemKNN, k=10", ItemKNN(10, scoring="scatter", **TEXTBOOK), (0.2217, 0.1065, 0.1911, 7.250)),
    ("ItemKNN, k=80", ItemKNN(80, scoring="scatter", **TEXTBOOK), (0.2066, 0.0992, 0.1366, 7.411)),
]
PLAIN: dict[str, Any] = {"k": 40, "feedback": "explicit", "damping": 0}
# Surprise 1.1.5's RMSE and MAE.
RATINGS = [
    ("user, pearson, means", UserKNN(metric="pearson", shrinkage=0, center="mean", **PLAIN), (0.9648, 0.7543)),
    ("item, pearson, means", ItemKNN(metric="pearson", shrinkage=0, center="mean", **PLAIN), (0.9525, 0.7471)),
    ("user, msd, not centred", UserKNN(metric="msd", shrinkage=0, center="none", **PLAIN), (0.9889, 0.7834)),
    ("item, pearson_baseline", ItemKNN(metric="pearson_baseline", shrinkage=100, **PLAIN), (0.9359, 0.7343)),
    ("biases alone", Bias(), (0.9599, 0.7616)),
]


def reproduces(title: str, table: list, splits: list, names: tuple[str, ...], tolerance: float) -> bool:
    """Print ours beside theirs, and say whether the first score is within `tolerance` in every row."""
    print(heading(f"{title}: ours (theirs)", *names))
    results, gaps = fastcf.compare([model for _, model, _ in table], splits), []
    for (label, _, theirs), result in zip(table, results, strict=True):
        ours = [result.scores[name] for name in names]
        print(line([label, *(f"{a:.4f} ({b:.4f})" for a, b in zip(ours, theirs, strict=True))]))
        gaps.append(abs(ours[0] - theirs[0]))
    print(f"\nLargest gap in {names[0]}: {max(gaps):.4f}, of {tolerance} allowed")
    return max(gaps) <= tolerance


def defaults_win(feedback: str, score: str) -> bool:
    kinds = [kind for kind in (EASE, ItemKNN, UserKNN, ALS) if feedback in kind.defaults]
    print(heading(score, *(kind.__name__ for kind in kinds), "baseline"))
    losses = []
    for name in FILES:
        if feedback == "implicit" or real(name).has_values:
            models = [kind(feedback=feedback) for kind in kinds]
            results = fastcf.compare(models, (fastcf.split(real(name), 0.2, seed) for seed in range(3)))
            print(line([name, *(f"{result.scores[score]:.3f}" for result in results)]))
            losses += [result.loses for result in results]
    return not np.any(losses)


def gowalla() -> bool:
    """EASE on the split that papers report, by mean recall and nDCG at 20."""
    train, test = real("gowalla/train.tsv.gz"), real("gowalla/test.tsv.gz")
    print(heading("Gowalla", "mean recall@20", "nDCG@20"))
    recalls = []
    for model in (ItemKNN(), ALS(), EASE(), EASE(regularization=40, popularity=0.1, factors=512)):
        scores = fastcf.evaluate(model.fit(train), test, 20)
        recalls.append(scores["mean_recall"])
        print(line([f"`{model}`", f"{scores['mean_recall']:.4f}", f"{scores['ndcg']:.4f}"]))
    return recalls[-1] == max(recalls)


def main() -> None:
    first_fold = [(real("ml-100k/u1.base"), real("ml-100k/u1.test"))]
    # With five neighbours many scores tie, and ties go to the lower id. MovieLens ids are not
    # neutral, and lift that precision by 0.005; shuffled ids let ties fall by chance.
    matrix = real("ML-1M").to_sparse()
    shuffled = matrix[:, np.random.default_rng(0).permutation(matrix.shape[1])]
    eighths = list(fastcf.kfold(fastcf.Ratings.from_sparse(shuffled, dislike_below="none"), 8))
    passed = [
        reproduces("ML-1M top-10", TOP_TEN, eighths, ("precision", "recall", "coverage", "popularity"), 0.005),
        reproduces("ML-100K u1", RATINGS, first_fold, ("rmse", "mae"), 0.002),
        defaults_win("implicit", "ndcg"),
        defaults_win("explicit", "rmse"),
        gowalla(),
    ]
    sys.exit(0 if all(passed) else "a figure is out of tolerance, or a default lost to its baseline")


if __name__ == "__main__":
    main()
