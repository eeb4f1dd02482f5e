"""Measure the main costs of fastcf/kernels/costs.py, and print them beside the table's values.

Each is the slope of one thread's time between a small job and a large one, so fixed costs drop out.
"""

from timeit import repeat

import numpy as np
from common import heading, line

from fastcf import kernels
from fastcf.kernels import costs
from fastcf.kernels.similarity.engine import Comparison, Scattered, Tiled
from fastcf.kernels.similarity.formulas import DIFFERENCES, MOMENTS, PRODUCTS
from fastcf.kernels.similarity.metrics import Measure

ROWS, COLUMNS = 1024, 2048
METRICS = {PRODUCTS: "cosine", DIFFERENCES: "msd", MOMENTS: "pearson"}


def stars(density: float) -> kernels.CSR:
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((ROWS, COLUMNS)) < density)
    return kernels.pack(rows, columns, rng.integers(1, 6, len(rows)), (ROWS, COLUMNS))


def nanoseconds(matrix: kernels.CSR, metric: str, tiled: bool) -> float:
    comparison = Comparison.of(Measure(metric), matrix)
    job = comparison.job(np.arange(ROWS), comparison.formula)
    strategy = Tiled(job, listing=False) if tiled else Scattered(job)
    out = np.zeros((ROWS, ROWS), np.float32)
    return 1e9 * min(repeat(lambda: strategy.dense(out, 1, ""), number=1, repeat=4))


def main() -> None:
    small, large = stars(0.05), stars(0.15)
    entries = large.nnz - small.nnz
    tiles = ROWS / 256
    additions = (large.column_counts**2).sum() - (small.column_counts**2).sum()
    print(heading("Cost", "Table, ns", "Measured, ns"))
    for sums, metric in METRICS.items():
        extra = nanoseconds(large, metric, tiled=True) - nanoseconds(small, metric, tiled=True)
        per_entry = (extra / entries - costs.TILE_FILL) / tiles
        expected = costs.TILE_BYTE_ENTRY * costs.sums_factor(sums)
        print(line([f"TILE_BYTE_ENTRY, {metric}", f"{expected:.1f}", f"{per_entry:.1f}"]))
    for sums, metric in METRICS.items():
        extra = nanoseconds(large, metric, tiled=False) - nanoseconds(small, metric, tiled=False)
        print(line([f"SCATTER_ADD, {metric}", costs.SCATTER_ADD[sums], f"{extra / additions:.1f}"]))


if __name__ == "__main__":
    main()
