"""Arrays in, arrays out: the compiled core of fastcf."""

from fastcf.kernels.als import als_update
from fastcf.kernels.csr import CSR, pack
from fastcf.kernels.metrics import METRICS
from fastcf.kernels.pairwise import cooccurrence, cosine, full, neighbors, pearson
from fastcf.kernels.selection import top_k

__all__ = ["CSR", "METRICS", "als_update", "cooccurrence", "cosine", "full", "neighbors", "pack", "pearson", "top_k"]
