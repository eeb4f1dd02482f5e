"""Computes EASE's optional low-rank term, from a truncated SVD of the normalised likes."""

import numpy as np
lazy from scipy.linalg import lu, qr
lazy from scipy.sparse import csr_matrix
lazy from scipy.sparse.linalg import LinearOperator

from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import blocks, memory, progress

type Operator = csr_matrix | LinearOperator

_EXACT_CELLS = 1 << 22  # a smaller matrix gets an exact SVD
_OVERSAMPLING, _EXTRA_VECTORS = 1.25, 10  # computing more vectors than are needed makes the top ones more accurate
_PASSES = 3
_SMALLEST_VALUE = 1e-3  # a vector with a smaller singular value is only noise


def item_vectors(likes: CSR, count: int, seed: int, n_jobs: int) -> np.ndarray:
    """Return the top `count` right singular vectors as float32 columns.

    Each like is first divided by the square roots of its user's and its item's numbers of likes.
    """
    users, items = (1 / np.sqrt(np.maximum(counts, 1)) for counts in (likes.row_counts, likes.column_counts))
    matrix = likes.with_data(likes.spread(users) * items[likes.indices]).to_scipy()
    width = int(_OVERSAMPLING * count) + _EXTRA_VECTORS
    is_exact = likes.shape[0] * likes.shape[1] <= _EXACT_CELLS or width >= min(likes.shape)
    cells = likes.shape[0] * likes.shape[1] if is_exact else width * sum(likes.shape)
    memory.require(24 * cells, f"a term of {count:,} factors", "lower factors")
    with blocks.library_threads(n_jobs):
        if is_exact:
            _, values, vectors = np.linalg.svd(matrix.toarray(), full_matrices=False)
        else:
            matrix = matrix.astype(np.float32)
            values, vectors = by_subspace_iteration(matrix, matrix.T.tocsr(), width, seed)
    is_kept = values[:count] > _SMALLEST_VALUE
    return np.ascontiguousarray(vectors[:count][is_kept].T, np.float32)


def by_subspace_iteration(
    matrix: Operator, transposed: Operator, width: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Approximate the top `width` singular values, and return them with the right singular vectors as rows.

    This is the randomised SVD of Halko, Martinsson and Tropp (2011), "Finding structure with randomness". The singular
    values lie close together, so SciPy's exact solvers take several times as long, and recommend no better.
    """
    basis = np.random.default_rng(seed).standard_normal((matrix.shape[0], width), np.float32)
    for done in range(1, _PASSES + 1):
        basis = matrix @ (transposed @ (matrix @ (transposed @ basis)))
        basis = lu(basis, permute_l=True)[0] if done < _PASSES else qr(basis, mode="economic")[0]
        progress.report("Decomposing", done, _PASSES)
    projected = transposed @ basis
    squares, rotation = np.linalg.eigh((projected.T @ projected).astype(float))
    values = np.sqrt(np.maximum(squares[::-1], 1e-12))
    return values, (rotation[:, ::-1] / values).T.astype(np.float32) @ projected.T
