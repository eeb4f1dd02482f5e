"""Cutting ratings into a part to train on and a part to test on. Both parts keep every id."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from fastcf.data.ratings import Ratings, as_ratings
from fastcf.errors import InputError, choice, number, whole

Split = tuple[Ratings, Ratings]


def split(ratings: Any, test_size: float = 0.2, random_state: int | None = 0, *, method: str = "random") -> Split:
    """Return (train, test). `test_size` is a share of the ratings, or a whole number of them.

    `method` is "random"; "last", for each user's latest ratings, of which `test_size` is then the
    share or number, always leaving one to train on; or "time", for everything after one moment.
    """
    data, rng = as_ratings(ratings), _generator(random_state)
    counted = isinstance(test_size, Integral)
    size = whole("test_size", test_size) if counted else number("test_size", test_size, most=1)
    count = int(min(size if counted else round(size * len(data)), len(data)))
    if choice("split", method, ("random", "last", "time")) == "random":
        return _parts(data, rng.permutation(len(data)) < count)
    if data.times is None:
        raise InputError(f"the split {method!r} needs times and this data has none; name a column with --time-col")
    if method == "time":  # ratings of one moment stay together
        earlier = max(len(data) - count - 1, 0)
        return _parts(data, data.times > np.partition(data.times, earlier)[earlier])
    matrix, held_out = data.matrix, np.empty(len(data), bool)
    counts = np.minimum(count if counted else np.ceil(size * matrix.row_counts - 1e-9), matrix.row_counts - 1)
    order = np.lexsort((rng.random(len(data)), data.times, matrix.entry_rows()))  # ties must not favour low ids
    held_out[order] = np.arange(len(data)) >= matrix.spread(matrix.indptr[1:] - counts)
    return _parts(data, held_out)


def kfold(ratings: Any, folds: int = 5, random_state: int | None = 0) -> Iterator[Split]:
    """Yield (train, test) `folds` times, so that each rating is tested once."""
    data = as_ratings(ratings)
    fold_of = _generator(random_state).permutation(len(data)) % whole("folds", folds, 2, len(data))
    return (_parts(data, fold_of == fold) for fold in range(folds))


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole("random_state", seed, 0))


def _parts(data: Ratings, held_out: np.ndarray) -> Split:
    if held_out.all() or not held_out.any():
        side = "train" if held_out.any() else "test"
        raise InputError(f"this split leaves no ratings to {side} on; change test_size (--test-size) or the split")
    return data.select(~held_out), data.select(held_out)
