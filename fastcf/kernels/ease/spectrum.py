"""A low-rank term for EASE, from the leading singular vectors of the normalised likes."""

import numpy as np

from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks, memory

_DENSE_CELLS = 1 << 22  # a smaller matrix is decomposed whole


def item_vectors(likes: CSR, count: int, seed: int, n_jobs: int) -> np.ndarray:
    """The top `count` right singular vectors, as float32 columns, of `likes` over the roots of both sides' counts."""
    from scipy.sparse.linalg import svds

    users, items = (1 / np.sqrt(np.maximum(counts, 1)) for counts in (likes.row_counts, likes.column_counts))
    matrix = likes.with_data(likes.spread(users) * items[likes.indices]).to_scipy()
    count = min(count, *likes.shape)
    is_small = likes.shape[0] * likes.shape[1] <= _DENSE_CELLS or 2 * count >= min(likes.shape)
    memory.require(
        24 * (likes.shape[0] * likes.shape[1] if is_small else count * sum(likes.shape)),
        f"{count:,} factors",
        "lower factors",
    )
    with blocks.library_threads(n_jobs):
        if is_small:
            _, values, vectors = np.linalg.svd(matrix.toarray(), full_matrices=False)
        else:
            start = np.random.default_rng(seed).standard_normal(min(likes.shape)).astype(np.float32)
            _, values, vectors = svds(
                matrix.astype(np.float32), count, v0=start, tol=1e-2, return_singular_vectors="vh"
            )
    top = np.argsort(-values, kind="stable")[:count]
    return np.ascontiguousarray(vectors[top[values[top] > 1e-6]].T, np.float32)  # the rest span nothing that is liked
