"""Turning an item table into numbers whose dot products say how alike two items are."""

import numpy as np
lazy from scipy import sparse

from fastcf.data import text
from fastcf.data.item_table import AS_CATEGORIES, AS_TEXT, AS_VECTORS, ItemTable
from fastcf.kernels.scoring.reranking import Features
from fastcf.kernels.sparse.building import as_csr
from fastcf.kernels.sparse.csr import CSR


def features_of(table: ItemTable) -> Features:
    """Return the features of each row of `table`.

    Each column of text or categories is weighted by TF-IDF, and counts as much as any other. Vectors are centred. If
    the table has both kinds, the similarity of two items is the mean of the two cosines.
    """
    counts = [text.word_counts(table.cells[name]) for name in table.names(AS_TEXT)]
    counts += [table.categories(name).members.to_scipy() for name in table.names(AS_CATEGORIES)]
    parts = [_weighted(each) for each in counts]
    tokens = unit_rows(sparse.hstack([sparse.csr_matrix((len(table), 0)), *parts], "csr", np.float32))
    columns = [_centred(table.vectors[name]) for name in table.names(AS_VECTORS)]
    vectors = _unit_vectors(np.hstack([np.empty((len(table), 0), np.float32), *columns]))
    if tokens.nnz and vectors.any():
        tokens, vectors = tokens * 0.5**0.5, vectors * 0.5**0.5
    return Features(as_csr(tokens), vectors)


def users_as_features(likes: CSR) -> Features:
    """Return features under which two items' similarity is the cosine of the sets of users who like them."""
    users = likes.transpose()
    weights = users.spread(np.maximum(users.row_counts, 1) ** -0.5)
    return Features(users.with_data(weights), np.empty((users.shape[0], 0), np.float32))


def unit_rows(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """Give each row that is not empty a norm of 1, and sort its entries. The matrix is changed in place."""
    norms = np.sqrt(matrix.power(2) @ np.ones(matrix.shape[1], matrix.dtype))
    matrix.data /= np.repeat(norms, np.diff(matrix.indptr))
    matrix.sort_indices()
    return matrix


def _weighted(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Weight the token counts of one column by TF-IDF, in as few columns as give the same similarities.

    A token that only one item has is dropped. It links that item to no other, and would only lower its similarities.
    Tokens that always occur together, as a word and its stem often do, share a column.
    """
    shared = np.flatnonzero(np.bincount(counts.indices, minlength=counts.shape[1]) > 1)
    fingerprints = np.random.default_rng(0).random(counts.shape[0]) @ counts  # equal only for equal columns
    _, first, copies = np.unique(fingerprints[shared], return_index=True, return_counts=True)
    order = np.argsort(first)
    return text.tfidf(counts[:, shared[first[order]]], least_weight=0, copies=copies[order])


def _centred(vectors: np.ndarray) -> np.ndarray:
    """Subtract the mean vector, and give each row a norm of 1. An item with no vector gets zeros."""
    has_vector = ~np.isnan(vectors[:, :1])
    mean = vectors.sum(axis=0, dtype=float, where=has_vector) / max(has_vector.sum(), 1)
    return _unit_vectors(np.where(has_vector, vectors - mean.astype(np.float32), np.float32(0)))


def _unit_vectors(vectors: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float))
    return vectors / np.where(norms > 0, norms, 1).astype(np.float32)[:, None]
