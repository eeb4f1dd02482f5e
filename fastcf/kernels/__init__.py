"""The compiled core of fastcf. Its functions take and return arrays, and know nothing of ids or files."""

from fastcf.kernels.factors.als import als_update
from fastcf.kernels.similarity.api import cooccurrence, cosine, full, graph, neighbors, pearson
from fastcf.kernels.similarity.metrics import METRICS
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
