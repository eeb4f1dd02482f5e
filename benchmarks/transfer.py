"""The three schemes of Ke and Wang's paper on user-similarity transfer, on ML-1M, with controls and Douban."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from common import heading, line, real

import fastcf
from fastcf import ALS, CMF, UST, Bias, Ratings, UserKNN
from fastcf.kernels import pack
from fastcf.models.catalog import fitted

SEEDS = range(3)
DENSITIES = (0.01, 0.015, 0.02, 0.025, 0.03)
SHARED = (300, 600, 900, 1200, 1500)
Domains = tuple[Ratings, Ratings, Ratings]  # train, test, source


def models(group: str, setting: float) -> dict[str, Any]:
    """The paper's five methods with its settings, then the controls and fastcf's defaults."""
    paper: dict[str, Any] = {"k": 50, "center": "mean", "damping": 0}
    plain: dict[str, Any] = {
        "factors": 4,
        "iterations": 15,
        "biases": False,
        "penalty": "plain",
        "feedback": "explicit",
    }
    few_shared = group == "Scheme 3" and setting == SHARED[0]
    return {
        "PCC": UserKNN(feedback="explicit", metric="pearson", shrinkage=0, **paper),
        "RMF": ALS(regularization=0.1 if group == "Douban" else 5, **plain),
        "plain CMF": CMF(regularization=5 if few_shared else 1, source_weight=0.1 if few_shared else 0.5, **plain),
        "UST-unImpute": UST(impute=False, **paper),
        "UST": UST(**paper),
        "biases alone": Bias(user_regularization=5, item_regularization=3),
        "UST defaults": UST(),
        "CMF with biases": CMF(),
    }


def thinned(ratings: Ratings, count: float, seed: int) -> tuple[Ratings, Ratings]:
    """(`count` random ratings, the rest)."""
    return fastcf.split(ratings, len(ratings) - round(count), seed) if count < len(ratings) else (ratings, ratings)


def scheme(
    seed: int, density: float, films: int = 1000, least: int = 25, users: int = 1000, shared: int = 1000
) -> Domains:
    everything, rng = real("ML-1M"), np.random.default_rng(seed)
    rows, columns = (everything.matrix.entry_rows(), rng.permutation(len(everything.items))[everything.matrix.indices])
    in_source, in_target = columns < 1000, (columns >= 1000) & (columns < 1000 + films)
    drawn = rng.permutation(np.flatnonzero(np.bincount(rows[in_target]) >= least))
    target = everything.select(in_target & np.isin(rows, drawn[:users]))
    source = everything.select(in_source & np.isin(rows, drawn[users - shared : 2 * users - shared]))
    return *thinned(target, density * users * films, seed), thinned(source, 0.05 * users * 1000, seed)[0]


def liked(domains: Domains) -> Domains:
    train, test, source = domains
    return train, test, Ratings(source.users, source.items, source.matrix.with_data(source.matrix.data >= 4))


def shuffled(domains: Domains, seed: int) -> Domains:
    """Each source user's ratings go to another, so the source says nothing about anyone."""
    train, test, source = domains
    matrix, owners = source.matrix, np.arange(len(source.users))
    owners[matrix.row_counts > 0] = np.random.default_rng(seed).permutation(owners[matrix.row_counts > 0])
    moved = pack(matrix.spread(owners), matrix.indices, matrix.data, matrix.shape)
    return train, test, replace(source, matrix=moved, times=None)


def settings(seed: int) -> Iterator[tuple[str, float, Domains]]:
    yield from (("Scheme 1", density, scheme(seed, density)) for density in DENSITIES)
    yield from (("Scheme 2", density, liked(scheme(seed, density, films=500, least=20))) for density in DENSITIES)
    yield from (("Scheme 3", shared, scheme(seed, 0.01, users=1500, shared=shared)) for shared in SHARED)
    yield "Scheme 1, shuffled source", 0.01, shuffled(scheme(seed, 0.01), seed)
    yield "Douban", 0.2, (*fastcf.split(real("Douban music"), 0.8, seed), real("Douban book"))


def name_of(group: str, setting: float) -> str:
    return f"{group}, {setting:,} shared" if setting > 1 else f"{group}, {setting:.1%}"


def plot(means: dict[tuple[str, float], dict[str, np.ndarray]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplots(2, 3, sharex="col")
    for column, group in enumerate(("Scheme 1", "Scheme 2", "Scheme 3")):
        steps = [setting for name, setting in means if name == group]
        for row, score in enumerate(("RMSE", "MAE")):
            for place, model in enumerate(means[group, steps[0]]):
                values = [means[group, step][model][row] for step in steps]
                axes[row, column].plot(steps, values, "o-" if place < 5 else "s--", markersize=4, label=model)
            axes[row, column].set(ylabel=score, title=None if row else group)
        axes[1, column].set_xticks(steps, [f"{step:,}" if step > 1 else f"{step:.1%}" for step in steps])
        axes[1, column].set_xlabel("shared users" if steps[0] > 1 else "training density of the target")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="transfer.png", help="where to draw the three schemes")
    path, start = parser.parse_args().plot, time.perf_counter()
    errors: dict[tuple[str, float], dict[str, list]] = {}
    rankings: dict[str, list] = {}
    for seed in SEEDS:
        for group, setting, (train, test, source) in settings(seed):
            for name, model in models(group, setting).items():
                scores = fastcf.evaluate(fitted(model, train, source), test)
                errors.setdefault((group, setting), {}).setdefault(name, []).append((scores["rmse"], scores["mae"]))
            if group in ("Scheme 1", "Douban"):
                results = fastcf.compare([CMF(feedback="implicit"), ALS()], [(train, test)], source=source)
                rankings.setdefault(name_of(group, setting), []).append([result.scores["ndcg"] for result in results])
    means = {key: {name: np.mean(runs, axis=0) for name, runs in row.items()} for key, row in errors.items()}
    for place, score in enumerate(("RMSE", "MAE")):
        print(heading(score, *models("", 0)))
        for key, row in means.items():
            print(line([name_of(*key), *(f"{pair[place]:.3f}" for pair in row.values())]))
    print(heading("nDCG@10", "implicit CMF", "ALS on the target", "popularity"))
    for name, runs in rankings.items():
        print(line([name, *(f"{mean:.3f}" for mean in np.mean(runs, axis=0))]))
    plot(means, path)
    print(f"\nMeans of {len(SEEDS)} seeds, in {time.perf_counter() - start:.0f} s. Drew {path}.")


if __name__ == "__main__":
    main()
