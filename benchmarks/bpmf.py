"""BPMF's errors and times: `python benchmarks/bpmf.py [records] [beside_als] [new_items] [large] [beside_myfm]`."""

import sys
from time import perf_counter

import numpy as np
from common import FILES, data_file, heading, line, real
from features import described
from scipy import sparse

import fastcf
from fastcf.evaluation.splits import Split


def measured(model: fastcf.Recommender, split: Split) -> tuple[float, float]:
    """Return the model's RMSE, and the seconds of its fit."""
    fresh, start = split[0].select(np.ones(len(split[0]), bool)), perf_counter()
    model.fit(fresh)
    seconds = perf_counter() - start
    return -model.score(split[1]), seconds


def records() -> None:
    """The splits that papers report: three random ones of ML-1M, and ML-100K's u1."""
    splits = {
        "ML-1M, 90/10": [fastcf.split(real("ML-1M"), 0.1, seed) for seed in range(3)],
        "ML-100K, u1": [tuple(fastcf.read(data_file(f"ml-100k/u1.{part}")) for part in ("base", "test"))],
    }
    print(heading("RMSE", "ALS", "BPMF", "BPMF's fit"))
    for name, each in splits.items():
        (als, _), (ours, seconds) = (
            np.mean([measured(model, split) for split in each], axis=0)
            for model in (fastcf.ALS(feedback="explicit"), fastcf.BPMF())
        )
        print(line([name, f"{als:.4f}", f"{ours:.4f}", f"{seconds:.1f} s"]), flush=True)


def beside_als() -> None:
    print(heading("RMSE: BPMF (ALS)", "At random", "By time", "With a tenth of the training ratings"))
    for name in [name for name in FILES if name != "Online Retail"]:
        train, test = fastcf.split(ratings := real(name), 0.1)
        by_time = None if ratings.times is None else fastcf.split(ratings, 0.1, method="time")
        cells = [
            f"{measured(fastcf.BPMF(), split)[0]:.3f} ({measured(fastcf.ALS(feedback='explicit'), split)[0]:.3f})"
            if split
            else ""
            for split in ((train, test), by_time, (fastcf.split(train, 0.9)[0], test))
        ]
        print(line([name, *cells]), flush=True)


def new_items() -> None:
    ratings, table = described("ML-1M")
    split = fastcf.split(ratings.with_item_table(table), method="items")
    print(heading("RMSE on held-out items", "No features", "Titles and genres"))
    print(line(["ML-1M", *(f"{measured(fastcf.BPMF(features=each), split)[0]:.3f}" for each in (False, True))]))


def large() -> None:
    print(heading("Default fit", "Seconds"))
    fastcf.BPMF(iterations=1).fit(real("ML-1M"))  # this loads the kernels
    for name, ratings in (("ML-1M", real("ML-1M")), ("10M generated", fastcf.generate(70_000, 11_000, 10_000_000))):
        print(line([name, f"{measured(fastcf.BPMF(), fastcf.split(ratings, 0.1))[1]:.1f}"]), flush=True)


def beside_myfm() -> None:
    """myFM has 32 factors, 100 sweeps, and what each side rated as features. BPMF gets the sweeps to equal its RMSE."""
    from myfm import MyFMRegressor, RelationBlock

    split = fastcf.split(real("ML-1M"), 0.1)
    measured(fastcf.BPMF(iterations=1), split)
    ours = {sweeps: measured(fastcf.BPMF(iterations=sweeps), split) for sweeps in (10, 15, 20, 30, 60)}

    start, rated = perf_counter(), split[0].to_sparse().sign()
    features = [
        sparse.hstack(
            [sparse.identity(side.shape[0]), sparse.diags(np.maximum(side.getnnz(1), 1) ** -0.5) @ side], "csr"
        )
        for side in (rated, rated.T.tocsr())
    ]
    train, test = (
        [RelationBlock(rows, side) for rows, side in zip((part.entry_rows(), part.indices), features, strict=True)]
        for part in (split[0].matrix, split[1].matrix)
    )
    groups = [*rated.shape, *rated.shape[::-1]]
    model = MyFMRegressor(rank=32).fit(None, split[0].matrix.data, train, n_iter=100, group_shapes=groups)
    seconds = perf_counter() - start
    rmse = np.sqrt(np.mean((model.predict(None, test).clip(1, 5) - split[1].matrix.data) ** 2))

    print(heading("ML-1M", "RMSE", "Fit"))
    print(line(["myFM", f"{rmse:.4f}", f"{seconds:.0f} s"]))
    for sweeps, (error, own) in ours.items():
        print(line([f"`BPMF(iterations={sweeps})`", f"{error:.4f}", f"{own:.1f} s ({seconds / own:.0f}x)"]))


if __name__ == "__main__":
    for job in sys.argv[1:] or ["records", "beside_als", "new_items", "large", "beside_myfm"]:
        globals()[job]()
