"""Top-K similarity, by fastcf and by each peer that can do it. Transposing and weighting are timed."""

from functools import partial
from typing import Any

import numpy as np
from harness import Case, Work
from scipy import sparse
from shapes import matrix

import fastcf

_CHECKED_ROWS = 1500
# Each metric's similaripy function, with the arguments that make it the same formula.
_SIMILARIPY: dict[str, tuple[str, dict[str, Any]]] = {
    "cooccurrence": ("dot_product", {"binary": True}),
    "dot": ("dot_product", {}),
    "cosine": ("cosine", {}),
    "asymmetric_cosine": ("asymmetric_cosine", {"alpha": 0.3}),
    "jaccard": ("jaccard", {"binary": True}),
    "dice": ("dice", {"binary": True}),
    "tversky": ("tversky", {"binary": True, "alpha": 0.3, "beta": 0.8}),
    "rp3beta": ("rp3beta", {"alpha": 1, "beta": 0.5}),
}
_IMPLICIT = {"cosine": "CosineRecommender", "tfidf": "TFIDFRecommender", "bm25": "BM25Recommender"}


def _sample(rows: int) -> range:
    return range(0, rows, rows // _CHECKED_ROWS + 1)


def best_scores(result: Any, k: int, own: bool = True) -> np.ndarray:
    """The k best positive scores in a sample of a peer's rows, less each row's score with itself."""
    result = sparse.csr_matrix(result)
    best = np.zeros((len(rows := _sample(result.shape[0])), k))
    for place, row in enumerate(rows):
        span = slice(*result.indptr[row : row + 2])
        scores = result.data[span][(result.data[span] > 0) & ((result.indices[span] != row) | (not own))]
        best[place, : len(scores)] = np.sort(scores)[::-1][:k]
    return best


def sampled(scores: np.ndarray) -> np.ndarray:
    return scores[_sample(len(scores))]


def _rows(shape: str, between: str) -> Any:
    return matrix(shape).T if between == "items" else matrix(shape)


def ours(shape: str, between: str, metric: str, k: int, threads: int) -> Work:
    X, options = _rows(shape, between), _SIMILARIPY.get(metric, ("", {}))[1]
    return partial(fastcf.kernels.neighbors, X, metric, k, n_jobs=threads, **options), lambda top: sampled(top[1])


def by_similaripy(shape: str, between: str, metric: str, k: int, threads: int) -> Work:
    import similaripy

    name, options = _SIMILARIPY[metric]
    work = partial(
        getattr(similaripy, name), _rows(shape, between), k=k + 1, verbose=False, num_threads=threads, **options
    )
    return work, partial(best_scores, k=k)


def by_sparse_dot_topn(shape: str, between: str, metric: str, k: int, threads: int) -> Work:
    from sklearn.preprocessing import normalize
    from sparse_dot_topn import sp_matmul_topn

    X = _rows(shape, between)

    def work() -> Any:
        unit = normalize(X.tocsr())
        return sp_matmul_topn(unit, unit.T.tocsr(), top_n=k + 1, threshold=0, n_threads=threads)

    return work, partial(best_scores, k=k)


def by_implicit(shape: str, between: str, metric: str, k: int, threads: int) -> Work:
    from implicit import nearest_neighbours

    X, model = _rows(shape, between).T.astype(float), getattr(nearest_neighbours, _IMPLICIT[metric])
    model = model(K=k + 1, num_threads=threads)
    return lambda: model.fit(X, show_progress=False), lambda _: best_scores(model.similarity, k)


def by_numpy(shape: str, between: str, metric: str, k: int, threads: int) -> Work:
    """Dense float32 cosine through BLAS, a block of rows at a time: the one to beat on dense data."""
    X = _rows(shape, between)

    def work() -> np.ndarray:
        unit = X.toarray()
        unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-30)
        best = np.zeros((len(unit), k), np.float32)
        for start in range(0, len(unit), 256):
            costs = -unit[start : start + 256] @ unit.T
            np.fill_diagonal(costs[:, start:], 0)
            nearest = np.argpartition(costs, min(k, len(unit) - 1))[:, :k]
            best[start : start + 256, : nearest.shape[1]] = -np.sort(np.take_along_axis(costs, nearest, 1))
        return best.clip(0)

    return work, sampled


SPARSE_PEERS = {"similaripy": by_similaripy, "sparse_dot_topn": by_sparse_dot_topn, "implicit": by_implicit}


def case(
    name: str,
    shape: str,
    between: str,
    metric: str = "cosine",
    k: int = 50,
    peers: Any = None,
) -> Case:
    """A metric that no fast peer has is set against the peers' cosine, which is less work."""
    theirs = metric if metric in _SIMILARIPY or metric in _IMPLICIT else "cosine"
    able = {"similaripy": by_similaripy} if theirs in _SIMILARIPY else {"implicit": by_implicit}
    peers = peers or (SPARSE_PEERS if theirs == "cosine" else able)
    contenders = {peer: partial(run, shape, between, theirs, k) for peer, run in peers.items()}
    found = Case(name, partial(ours, shape, between, metric, k), contenders)
    return found if theirs == metric else found._replace(agree=None)


def ours_above(shape: str, threshold: float, k: int, threads: int) -> Work:
    work = partial(fastcf.kernels.graph, matrix(shape), k=k, min_score=threshold, n_jobs=threads)
    return work, partial(best_scores, k=k)


def similaripy_above(shape: str, threshold: float, k: int, threads: int) -> Work:
    import similaripy

    work = partial(similaripy.cosine, matrix(shape), k=k + 1, threshold=threshold, verbose=False, num_threads=threads)
    return work, partial(best_scores, k=k)


def sparse_dot_topn_above(shape: str, threshold: float, k: int, threads: int) -> Work:
    from sparse_dot_topn import sp_matmul_topn

    X = matrix(shape)  # its rows have norm 1 already
    return lambda: sp_matmul_topn(X, X.T.tocsr(), k + 1, threshold, n_threads=threads), partial(best_scores, k=k)


def case_above(name: str, shape: str, threshold: float, k: int) -> Case:
    peers = {"similaripy": similaripy_above, "sparse_dot_topn": sparse_dot_topn_above}
    contenders = {peer: partial(run, shape, threshold, k) for peer, run in peers.items()}
    return Case(name, partial(ours_above, shape, threshold, k), contenders)
