"""The cases of speed.py for exact search among dense vectors, beside faiss's flat index."""

from functools import partial

import numpy as np
from common import data_file
from harness import Case, Work

import fastcf

K = 10


def _vectors(are_apart: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """citeulike's title vectors. As other candidates they are a copy, so that each pair has to be scored."""
    vectors = np.load(data_file("citeulike/title_vectors.npy")).astype(np.float32)
    return vectors, vectors.copy() if are_apart else None


def ours(are_apart: bool, threads: int) -> Work:
    vectors, candidates = _vectors(are_apart)
    return partial(
        fastcf.kernels.neighbors, vectors, "cosine", K, candidates=candidates, n_jobs=threads
    ), lambda top: top[1]


def by_faiss(are_apart: bool, threads: int) -> Work:
    import faiss

    faiss.omp_set_num_threads(threads)
    vectors = _vectors(are_apart)[0]

    def work() -> np.ndarray:
        units, index = vectors.copy(), faiss.IndexFlatIP(vectors.shape[1])
        faiss.normalize_L2(units)
        index.add(units)
        return index.search(units, K + (not are_apart))[0]

    return work, lambda scores: scores[:, -K:]


CASES = [
    Case(name, partial(ours, are_apart), {"faiss": partial(by_faiss, are_apart)})
    for name, are_apart in (("Embeddings, all pairs", False), ("Embeddings, queries", True))
]
