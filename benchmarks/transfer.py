"""The three schemes of Ke and Wang's paper on user-similarity transfer, on ML-1M, with controls and other overlaps."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import heading, line, real

import fastcf
from fastcf import ALS, CMF, CST, RMGM, UST, Bias, Ratings, UserKNN
from fastcf.kernels import CSR, pack
from fastcf.models.registry import fit_with_sources

SEEDS = range(3)
DENSITIES = (0.01, 0.015, 0.02, 0.025, 0.03)
SHARED = (300, 600, 900, 1200, 1500)
SCHEMES = ("Scheme 1", "Scheme 2", "Scheme 3")
OF_THE_PAPER = ("PCC", "RMF", "plain CMF", "UST-unImpute", "UST")
TABLES = (
    (*OF_THE_PAPER, "biases alone", "UST defaults", "CMF with biases"),
    (
        "biases alone",
        "RMGM",
        "RMGM, shuffled",
        "RMGM, no source",
        "CST",
        "CST, shuffled",
        "CST, no source",
        "ALS, pooled",
    ),
)


class Domains(NamedTuple):
    train: Ratings
    test: Ratings
    source: Ratings | None = None
    item_source: Ratings | None = None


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


def trials(group: str, setting: float, domains: Domains, seed: int) -> Iterator[tuple[str, Any]]:
    """Each fitted model that applies to these domains, by name."""
    train, _, source, item_source = domains
    for name, model in models(group, setting).items():
        if name == "biases alone" or group not in ("No overlap", "Item source", "Both sources"):
            yield name, fit_with_sources(model, train, source)
    if group == "Item source":  # the same scale and other users, so the rows can simply be added
        yield "ALS, pooled", ALS(feedback="explicit").fit(pd.concat([train.to_frame(), item_source.to_frame()]))
    if "shuffled" in group:
        return
    if group != "Both sources":
        other = source or item_source
        yield "RMGM", RMGM().fit(train, other)
        yield "RMGM, shuffled", RMGM().fit(train, scrambled(other, seed))
        yield "RMGM, no source", RMGM().fit(train)
    if group != "No overlap":
        yield "CST", CST().fit(train, source, item_source)
        yield "CST, shuffled", CST().fit(train, *shuffled(domains, seed)[2:])
        yield "CST, no source", CST().fit(train)


def thinned(ratings: Ratings, count: float, seed: int) -> tuple[Ratings, Ratings]:
    """(`count` random ratings, the rest)."""
    return fastcf.split(ratings, len(ratings) - round(count), seed) if count < len(ratings) else (ratings, ratings)


def scheme(
    seed: int,
    density: float,
    films: int = 1000,
    least: int = 25,
    users: int = 1000,
    shared: int = 1000,
    both: bool = False,
) -> Domains:
    everything, rng = real("ML-1M"), np.random.default_rng(seed)
    rows, columns = (everything.matrix.entry_rows(), rng.permutation(len(everything.items))[everything.matrix.indices])
    in_source, in_target = columns < 1000, (columns >= 1000) & (columns < 1000 + films)
    drawn = rng.permutation(np.flatnonzero(np.bincount(rows[in_target]) >= least))
    target = everything.select(in_target & np.isin(rows, drawn[:users]))
    source = everything.select(in_source & np.isin(rows, drawn[users - shared : 2 * users - shared]))
    others = everything.select(in_target & np.isin(rows, drawn[users : 2 * users]))
    sources = (thinned(each, 0.05 * users * 1000, seed)[0] for each in (source, others))
    return Domains(*thinned(target, density * users * films, seed), next(sources), next(sources) if both else None)


def liked(domains: Domains) -> Domains:
    source = domains.source
    return domains._replace(
        source=Ratings(source.users, source.items, source.matrix.with_data(source.matrix.data >= 4))
    )


def with_rows_shuffled(matrix: CSR, seed: int) -> CSR:
    owners = np.arange(matrix.shape[0])
    owners[matrix.row_counts > 0] = np.random.default_rng(seed).permutation(owners[matrix.row_counts > 0])
    return pack(matrix.spread(owners), matrix.indices, matrix.data, matrix.shape)


def shuffled(domains: Domains, seed: int) -> Domains:
    """Each source user's ratings go to another, and each item's in the item source, so they say nothing of anyone."""
    train, test, source, item_source = domains
    if source:
        source = replace(source, matrix=with_rows_shuffled(source.matrix, seed), times=None)
    if item_source:
        moved = with_rows_shuffled(item_source.matrix.transpose(), seed).transpose()
        item_source = replace(item_source, matrix=moved, times=None)
    return Domains(train, test, source, item_source)


def scrambled(source: Ratings, seed: int) -> Ratings:
    """RMGM matches no ids, so its control shuffles the values themselves."""
    values = np.random.default_rng(seed).permutation(source.matrix.data)
    return replace(source, matrix=source.matrix.with_data(values), times=None)


def settings(seed: int) -> Iterator[tuple[str, float, Domains]]:
    yield from (("Scheme 1", density, scheme(seed, density)) for density in DENSITIES)
    yield from (("Scheme 2", density, liked(scheme(seed, density, films=500, least=20))) for density in DENSITIES)
    yield from (("Scheme 3", shared, scheme(seed, 0.01, users=1500, shared=shared)) for shared in SHARED)
    yield "Scheme 1, shuffled source", 0.01, shuffled(scheme(seed, 0.01), seed)
    yield "Douban", 0.2, Domains(*fastcf.split(real("Douban music"), 0.8, seed), real("Douban book"))
    for density in (DENSITIES[0], DENSITIES[-1]):
        yield "No overlap", density, scheme(seed, density, shared=0)
    for density in (DENSITIES[0], DENSITIES[-1]):
        yield "Item source", density, scheme(seed, density, both=True)._replace(source=None)
    yield "Both sources", 0.01, scheme(seed, 0.01, both=True)


def name_of(group: str, setting: float) -> str:
    return f"{group}, {setting:,} shared" if setting > 1 else f"{group}, {setting:.1%}"


def plot(means: dict[tuple[str, float], dict[str, np.ndarray]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplots(2, 3, sharex="col")
    for column, group in enumerate(SCHEMES):
        steps = [setting for name, setting in means if name == group]
        for row, score in enumerate(("RMSE", "MAE")):
            for model in (*TABLES[0], "RMGM", "CST"):
                values = [means[group, step][model][row] for step in steps]
                axes[row, column].plot(
                    steps, values, "o-" if model in OF_THE_PAPER else "s--", markersize=4, label=model
                )
            axes[row, column].set(ylabel=score, title=None if row else group)
        axes[1, column].set_xticks(steps, [f"{step:,}" if step > 1 else f"{step:.1%}" for step in steps])
        axes[1, column].set_xlabel("shared users" if steps[0] > 1 else "training density of the target")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="transfer.png", help="where to draw the three schemes")
    path, start = parser.parse_args().plot, time.perf_counter()
    errors: dict[tuple[str, float], dict[str, list]] = {}
    rankings: dict[str, list] = {}
    for seed in SEEDS:
        for group, setting, domains in settings(seed):
            train, test, source, _ = domains
            for name, model in trials(group, setting, domains, seed):
                scores = fastcf.evaluate(model, test)
                errors.setdefault((group, setting), {}).setdefault(name, []).append((scores["rmse"], scores["mae"]))
            if group in ("Scheme 1", "Douban"):
                results = fastcf.compare([CMF(feedback="implicit"), ALS()], [(train, test)], source=source)
                rankings.setdefault(name_of(group, setting), []).append([result.scores["ndcg"] for result in results])
    means = {key: {name: np.mean(runs, axis=0) for name, runs in row.items()} for key, row in errors.items()}
    for place, score in enumerate(("RMSE", "MAE")):
        for names in TABLES:
            print(heading(score, *names))
            for key, row in means.items():
                if len(row.keys() & names) > 1:
                    print(line([name_of(*key), *(f"{row[name][place]:.3f}" if name in row else "" for name in names)]))
    print(heading("nDCG@10", "implicit CMF", "ALS on the target", "popularity"))
    for name, runs in rankings.items():
        print(line([name, *(f"{mean:.3f}" for mean in np.mean(runs, axis=0))]))
    plot(means, path)
    print(f"\nMeans of {len(SEEDS)} seeds, in {time.perf_counter() - start:.0f} s. Drew {path}.")


if __name__ == "__main__":
    main()
