"""Two one-thread Dask workers: their overhead beside a local run, and data far larger than their memory."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import heading, line
from distributed import Client
from harness import megabytes

import fastcf
from fastcf.bench.workloads import duration, timed
from fastcf.models.registry import MODELS

USERS_PER_PART, ITEMS, RATINGS_PER_PART, K = 14_000, 11_000, 2_000_000, 50
WORKER_LIMIT = 1_000_000_000


def write_parts(folder: Path, parts: int) -> int:
    """Generated ratings, each part for users of its own. Returns how many."""
    folder.mkdir()
    matrix = fastcf.generate(5 * USERS_PER_PART, ITEMS, 5 * RATINGS_PER_PART).matrix
    total = 0
    for part in range(parts):  # after five, the same tastes return under new ids
        some = matrix.take(np.arange(USERS_PER_PART) + part % 5 * USERS_PER_PART)
        columns = {"user": some.entry_rows() + part * USERS_PER_PART, "item": some.indices, "rating": some.data}
        pq.write_table(pa.table(columns), folder / f"part-{part}.parquet")
        total += some.nnz
    return total


def workers(**options: Any) -> Client:
    return Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50, **options
    )


def on_cluster(client: Client, source: Path, **options: Any) -> Path:
    out = Path(tempfile.mkdtemp(dir=source.parent))
    fastcf.write_similarity(source, out, client=client, k=K, **options)
    return out


def scores(path: Path, between: str) -> np.ndarray:
    table = pq.read_table(path, columns=[between[:-1], "neighbor", "score"]).sort_by(between[:-1])
    return np.array([column.to_numpy() for column in table.columns])


def overhead(folder: Path) -> None:
    source, local = folder / "ten million", folder / "local.parquet"
    print(heading(f"{write_parts(source, 5):,} ratings, Parquet to Parquet", "Local", "Two workers", "Overhead"))
    with workers() as client:
        for between, metric in (("users", "cosine"), ("users", "pearson"), ("items", "cosine"), ("items", "pearson")):
            options: dict[str, Any] = {"metric": metric, "between": between}
            here, _ = timed(
                lambda o=options: fastcf.similarity(fastcf.read(source), k=K, n_jobs=2, **o).save(local), 3, True
            )
            there, out = timed(lambda o=options: on_cluster(client, source, **o), 3, True)
            if not np.array_equal(scores(local, between), scores(out, between)):
                raise SystemExit(f"the cluster and the local run disagree on {options}")
            print(line([f"{metric}, {between}", duration(here), duration(there), f"{there / here:.2f}x"]), flush=True)


def fitted_on_cluster(client: Client, source: Path, model: fastcf.Recommender) -> Path:
    out = Path(tempfile.mkdtemp(dir=source.parent))
    fastcf.write_recommendations(source, out, model=model, client=client)
    return out


def fitting(folder: Path, names: list[str]) -> None:
    source, local = folder / "ten million", folder / "local.parquet"
    title = f"{write_parts(source, 5):,} ratings, Parquet to Parquet"
    print(heading(title, "Local", "Two workers", "Overhead", "Same item in the same place"))
    with workers() as client:
        for name in names:
            model = MODELS[name](n_jobs=2)
            here, _ = timed(lambda m=model: m.fit(fastcf.read(source)).recommend().save(local), 6, True)
            there, out = timed(lambda m=model: fitted_on_cluster(client, source, m), 6, True)
            ours, theirs = pq.read_table(out), pq.read_table(local)
            if not np.allclose(ours["score"], theirs["score"], rtol=1e-5, atol=0):
                raise SystemExit(f"the cluster and the local run disagree on {name}")
            same = np.equal(ours["item"], theirs["item"]).mean()
            print(line([name, duration(here), duration(there), f"{there / here:.2f}x", f"{same:.2%}"]), flush=True)


def beyond_memory(folder: Path, parts: int, what: str, work: Callable[[Client, Path], Path]) -> None:
    source = folder / "large"
    count = write_parts(source, parts)
    with workers(memory_limit=WORKER_LIMIT, local_directory=str(folder / "spill")) as client:
        before = set(client.nthreads())
        seconds, out = timed(lambda: work(client, source), 0)
        peak, restarts = max(client.run(megabytes).values()), len(before - set(client.nthreads()))
        moved = sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
    print(
        f"\n{count:,} ratings, {12 * count / 1e9:.1f} GB as a sparse matrix, on workers limited to "
        f"{WORKER_LIMIT / 1e9:g} GB each: {what} in {duration(seconds)}, {pq.read_table(out).num_rows:,} rows "
        f"written, {moved / 1e9:.1f} GB between workers, {restarts} restarts. "
        f"Peak memory: {peak:,.0f} MB in a worker, {megabytes():,.0f} MB in the client, which also generated the data."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["overhead", "large", "fit", "large-fit"])
    parser.add_argument("--model", nargs="+", default=["als", "item-knn"], help="for the fit job")
    parser.add_argument("--parts", type=int, default=125, help="of two million ratings each, for the large jobs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.job == "overhead":
            overhead(Path(folder))
        elif arguments.job == "fit":
            fitting(Path(folder), arguments.model)
        elif arguments.job == "large":
            work = partial(on_cluster, metric="cosine", between="items")
            beyond_memory(Path(folder), arguments.parts, "item cosine", work)
        else:
            model = fastcf.ALS(factors=32)
            beyond_memory(Path(folder), arguments.parts, repr(model), partial(fitted_on_cluster, model=model))


if __name__ == "__main__":
    main()
