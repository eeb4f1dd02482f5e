"""The truncated singular value decomposition of a sparse matrix, for EASE's low-rank term, BPMF's priors and CST."""

import numpy as np
lazy from scipy.linalg import lu, qr

from fastcf.kernels.factors.products import panel_width, widened
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.transfer_steps import squared_error
from fastcf.runtime import blocks, memory, progress

_EXACT_CELLS = 1 << 19  # a smaller matrix gets an exact SVD
_OVERSAMPLING, _EXTRA_VECTORS = 1.25, 10  # computing more vectors than are needed makes the top ones more accurate
_PASSES = 3
_SMALLEST_VALUE = 1e-3  # a vector with a smaller singular value is only noise


def normalised(likes: CSR) -> CSR:
    """Return the matrix whose entries are 1 over the square roots of their row's and their column's counts."""
    rows, columns = (1 / np.sqrt(np.maximum(counts, 1)) for counts in (likes.row_counts, likes.column_counts))
    return likes.with_data(likes.spread(rows) * columns[likes.indices])


def top_singular(matrix: CSR, count: int, seed: int, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `count` top singular values, and their right singular vectors as float32 columns."""
    width = int(_OVERSAMPLING * count) + _EXTRA_VECTORS
    is_exact = matrix.shape[0] * matrix.shape[1] <= _EXACT_CELLS or width >= min(matrix.shape)
    cells = matrix.shape[0] * matrix.shape[1] if is_exact else width * sum(matrix.shape)
    memory.require(24 * cells, f"a term of {count:,} factors", "lower factors")
    with blocks.library_threads(1):  # so that the result does not depend on the thread count
        if is_exact:
            _, values, vectors = np.linalg.svd(matrix.to_scipy().toarray(), full_matrices=False)
        else:
            values, vectors = by_subspace_iteration(matrix, width, seed, n_jobs)
    is_kept = values[:count] > _SMALLEST_VALUE
    return values[:count][is_kept], np.ascontiguousarray(vectors[:count][is_kept].T, np.float32)


def by_subspace_iteration(matrix: CSR, width: int, seed: int, n_jobs: int) -> tuple[np.ndarray, np.ndarray]:
    """Approximate the top `width` singular values, and return them with the right singular vectors as rows.

    This is the randomised SVD of Halko, Martinsson and Tropp (2011), "Finding structure with randomness". The singular
    values lie close together, so SciPy's exact solvers take several times as long, and recommend no better.
    """
    transposed = matrix.transpose(n_jobs)
    basis = np.random.default_rng(seed).standard_normal((matrix.shape[0], width), np.float32)
    for done in range(1, _PASSES + 1):
        for side in (transposed, matrix, transposed, matrix):
            basis = times(side, basis, n_jobs)
        basis = lu(basis, permute_l=True)[0] if done < _PASSES else qr(basis, mode="economic")[0]
        progress.report("Decomposing", done, _PASSES)
    projected = times(transposed, basis, n_jobs)
    squares, rotation = np.linalg.eigh((projected.T @ projected).astype(float))
    values = np.sqrt(np.maximum(squares[::-1], 1e-12))
    return values, (rotation[:, ::-1] / values).T.astype(np.float32) @ projected.T


def times(matrix: CSR, dense: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return `matrix @ dense` in float32, on `n_jobs` threads. SciPy's sparse products use only one."""
    zeros = np.broadcast_to(np.float32(0), (matrix.shape[0], panel_width(dense.shape[1])))
    # At factors of zero, the gradient of the squared error is minus the product that we want.
    return -squared_error(matrix, zeros, widened(dense), n_jobs)[1][:, : dense.shape[1]]
