"""The regression that the dense and the sparse form both solve."""

from typing import NamedTuple

import numpy as np

from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.engine import Comparison
from fastcf.kernels.similarity.metrics import Measure
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.sparse.sums import row_sums


class Regression(NamedTuple):
    """With G = X' diag(user_weights) X, item j's weights b solve (G + diag(penalties)) b = G[:, j], without j."""

    fans: CSR  # X', items x users; its values are ignored
    user_weights: np.ndarray
    penalties: np.ndarray

    @classmethod
    def of(cls, likes: CSR, regularization: float, dropout: float, user_discount: float, n_jobs: int) -> Regression:
        counts, fans = likes.row_counts, likes.transpose(n_jobs)
        weights = np.maximum(counts, 1.0) ** -user_discount
        weights *= likes.nnz / (weights @ counts)  # so that they average 1 over the entries
        diagonal = row_sums(fans.with_data(weights[fans.indices]))
        return cls(fans, frozen(weights, np.float64), regularization + diagonal * dropout / (1 - dropout))

    def among(self, items: np.ndarray) -> Regression:
        """The problem of these items alone, numbered in this order."""
        return Regression(self.fans.take(items), self.user_weights, self.penalties[items])

    def gram(self, n_jobs: int) -> np.ndarray:
        """G, as a dense float32 array."""
        rooted = self.fans.with_data(np.sqrt(self.user_weights)[self.fans.indices])
        return Comparison.of(Measure("dot"), rooted, n_jobs=n_jobs).dense(n_jobs=n_jobs)
