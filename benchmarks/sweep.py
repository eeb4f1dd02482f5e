"""Shapes and settings that nothing was tuned for, beside the fastest peer that can do each."""

import argparse
from functools import partial

import numpy as np
import similar
from common import heading, line
from harness import Case, Work, fastest_peers, measure
from shapes import SHAPES, matrix

import fastcf
from fastcf.bench.workloads import duration

_WITH_NUMPY = similar.SPARSE_PEERS | {"NumPy": similar.by_numpy}
# similaripy 0.7 raises an IndexError when the last row is empty.
_BUT_SIMILARIPY = {name: peer for name, peer in similar.SPARSE_PEERS.items() if name != "similaripy"}


def text_ids(ours: bool, threads: int) -> Work:
    """From a DataFrame with text ids to neighbours."""
    import pandas as pd
    import similaripy
    from scipy import sparse

    entries = matrix("stars values").tocoo()
    names = {
        side: pd.Series(codes).map("id-{:07}".format) for side, codes in (("user", entries.row), ("item", entries.col))
    }
    frame = pd.DataFrame({**names, "rating": entries.data})

    def theirs() -> object:
        rows, columns = (pd.factorize(frame[side], sort=True)[0] for side in ("user", "item"))
        X = sparse.csr_matrix((frame.rating, (rows, columns)))
        return similaripy.cosine(X, k=51, verbose=False, num_threads=threads)

    if ours:
        return partial(fastcf.similarity, frame, "cosine", k=50, n_jobs=threads), lambda top: similar.sampled(
            top.scores
        )
    return theirs, partial(similar.best_scores, k=50)


def _shapes() -> list[Case]:
    cases = [
        similar.case(f"{shape}, {between}", shape, between, k=10 if "tiny" in shape else 50, peers=peers)
        for shape, peers in (
            ("tiny, 30 x 20", _WITH_NUMPY),
            ("small, 900 x 1,700", _WITH_NUMPY),
            ("very sparse, 500k x 500k", _BUT_SIMILARIPY),
            ("one item for everyone", None),
            ("one user with everything", None),
        )
        for between in ("users", "items")
    ]
    tall, dense_peers = "tall, 70k x 100, half full", {"NumPy": similar.by_numpy}  # sparse peers take minutes on users
    cases.append(similar.case(f"{tall}, users", tall, "users", peers=dense_peers))
    cases.append(similar.case(f"{tall}, items", tall, "items", peers=_WITH_NUMPY))
    return [
        *cases,
        Case("text ids, from a DataFrame", partial(text_ids, True), {"similaripy": partial(text_ids, False)}),
    ]


GROUPS = {
    "metrics": [similar.case(metric, "stars values", "items", metric) for metric in fastcf.kernels.METRICS],
    "k": [similar.case(f"k = {k:,}", "stars values", "users", k=k) for k in (1, 10, 100, 1000)],
    "values": [similar.case(shape, shape, "users") for shape in SHAPES if shape.endswith(" values")],
    "shapes": _shapes(),
    "growth": [
        similar.case(f"{shape}, items", shape, "items", peers={"sparse_dot_topn": similar.by_sparse_dot_topn})
        for shape in ("1M, 7k x 11k", "10M, 70k x 11k", "100M, 700k x 11k")
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"only these of: {', '.join(GROUPS)}")
    groups = parser.parse_args().groups or list(GROUPS)
    print(heading("Case", "fastcf", "Fastest peer", "Speed-up", "Peak MB (peer)"))
    for case in (case for group in groups for case in GROUPS[group]):
        if (shape := case.ours.args[0]) in SHAPES:
            matrix(shape)
        ours = measure(case.ours, budget=0.5)
        name, best = fastest_peers(case, ours, 0.5)[0]
        peer = f"{name}{'' if case.agree else ' (cosine)'} {duration(best.warm)}"
        memory = f"{ours.megabytes:,.0f} ({best.megabytes:,.0f})"
        print(line([case.name, duration(ours.warm), peer, f"{best.warm / ours.warm:.1f}x", memory]), flush=True)
    if "growth" in groups:
        for shape in (case.ours.args[0] for case in GROUPS["growth"]):
            print(f"{shape}: {np.square(np.diff(matrix(shape).indptr), dtype=float).sum():.3g} co-rated pairs")


if __name__ == "__main__":
    main()
