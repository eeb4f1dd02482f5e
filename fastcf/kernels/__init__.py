"""Arrays in, arrays out: the compiled core of fastcf."""

from fastcf.kernels.factors.als import als_update
from fastcf.kernels.similarity.graph import graph
from fastcf.kernels.similarity.metrics import METRICS
from fastcf.kernels.similarity.pairwise import cooccurrence, cosine, full, neighbors, pearson
from fastcf.kernels.sparse.csr import CSR, pack
from fastcf.kernels.topk.selection import top_k

__all__ = [
    "CSR",
    "METRICS",
    "als_update",
    "cooccurrence",
    "cosine",
    "full",
    "graph",
    "neighbors",
    "pack",
    "pearson",
    "top_k",
]
