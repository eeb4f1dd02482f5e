"""The benchmarks' inputs, as users x items SciPy matrices. All but MovieLens and Gowalla are generated."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from common import data_file, real
from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfVectorizer

import fastcf

_FOLDER = Path(tempfile.gettempdir(), "fastcf-benchmarks")


def _generated(*size: int, values: str = "stars") -> Callable[[], Any]:
    return lambda: fastcf.generate(*size, values=values).to_sparse()


def _continuous() -> Any:
    ratings = matrix("ML-1M").astype(float)
    ratings.data += np.random.default_rng(0).uniform(-0.5, 0.5, ratings.nnz)
    return ratings


def _gowalla(part: str) -> Any:
    """Both files number their users and items from 0, without gaps in training."""
    rows = real(f"gowalla/{part}.tsv.gz").to_frame()
    return sparse.csr_matrix((np.ones(len(rows)), (rows.user, rows.item)), real("gowalla/train.tsv.gz").shape)


def generated_names() -> list[str]:
    """200,000 names of two or three words from film titles. A fifth of them are copies with a typo."""
    titles = pd.read_csv(data_file("ml-latest-small/movies.csv")).title.str.lower()
    words, rng = sorted(set(re.findall("[a-z]{3,}", " ".join(titles)))), np.random.default_rng(0)
    names = [" ".join(words[at] for at in rng.integers(len(words), size=rng.integers(2, 4))) for _ in range(160_000)]
    for name in names[:40_000]:
        at = rng.integers(len(name))
        names.append(name[:at] + rng.choice(list(ascii_lowercase)) + name[at + 1 :])
    return names


def _names() -> Any:
    return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(generated_names()).sorted_indices()


def _with_full(axis: int) -> Any:
    ratings = fastcf.generate(30_000, 30_000, 300_000).to_sparse()
    full = sparse.csr_matrix(np.full((1, 30_000), 4.0))
    return sparse.hstack([ratings, full.T]) if axis else sparse.vstack([ratings, full])


SHAPES: dict[str, Callable[[], Any]] = {
    "ML-1M": lambda: real("ML-1M").to_sparse(),
    "ML-1M, continuous": _continuous,
    "ML-1M, train": lambda: fastcf.split(real("ML-1M"))[0].to_sparse(),
    "ML-1M, test": lambda: fastcf.split(real("ML-1M"))[1].to_sparse(),
    "Gowalla, train": lambda: _gowalla("train"),
    "Gowalla, test": lambda: _gowalla("test"),
    "200k names": _names,
    "1M, 7k x 11k": _generated(7_000, 11_000, 1_000_000),
    "10M, 70k x 11k": _generated(70_000, 11_000, 10_000_000),
    "100M, 700k x 11k": _generated(700_000, 11_000, 100_000_000),
    "10M, 1M x 300k": _generated(1_000_000, 300_000, 10_000_000),
    "tiny, 30 x 20": _generated(30, 20, 150),
    "small, 900 x 1,700": _generated(900, 1700, 100_000),
    "tall, 70k x 100, half full": _generated(70_000, 100, 3_500_000),
    "very sparse, 500k x 500k": _generated(500_000, 500_000, 1_000_000),
    "one item for everyone": lambda: _with_full(1),
    "one user with everything": lambda: _with_full(0),
    **{
        f"{values} values": _generated(9_000, 5_000, 1_200_000, values=values)
        for values in ("stars", "binary", "half-stars", "counts", "signed", "continuous")
    },
}


def matrix(name: str) -> Any:
    """A float32 CSR matrix. It is made once and kept on disk, so making it counts in nobody's memory."""
    path = _FOLDER / f"{name}.npz"
    if not path.exists():
        _FOLDER.mkdir(exist_ok=True)
        sparse.save_npz(path, SHAPES[name]().tocsr().astype(np.float32), compressed=False)
    return sparse.load_npz(path)
