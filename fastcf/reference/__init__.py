"""Plain NumPy twins of the kernels: slow, obvious, and sharing no code with what they check.

Ratings are a dense float array with NaN where there is no rating.
"""

from .metrics import baseline, cooccurrence, cosine, dense, neighbors, pearson, similarity, top_k

__all__ = ["baseline", "cooccurrence", "cosine", "dense", "neighbors", "pearson", "similarity", "top_k"]
