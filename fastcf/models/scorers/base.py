"""The interface of a scorer. A subclass needs only `score`; the other methods have slow defaults that call it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastcf.errors import InputError
from fastcf.kernels import top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.dense import AddScores
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Lists, Request
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.scorers.queries import KEPT, Queries
from fastcf.models.scorers.reasons import MainReasons, Reasons

_CELLS = 1 << 22  # scores held at once


class Derived:
    """A base class for objects with cached values. Pickling leaves those out, since they can be computed again."""

    def __getstate__(self) -> dict[str, Any]:
        def is_derived(name: str) -> bool:
            return name.startswith(KEPT) or isinstance(getattr(type(self), name, None), cached_property)

        return {name: value for name, value in vars(self).items() if not is_derived(name)}


class Scorer(Derived):
    """What a model has learned. It is immutable, so any number of threads may use it.

    Its methods take items as positions in the `items` of the fitted ratings.
    """

    lists_all: ClassVar[bool] = True  # if not, `top` lists only scores above 0, and popular items fill the rest

    @property
    def has_negative_scores(self) -> bool:
        """Whether an item can score below 0. Such an item is the last choice for filling a short list."""
        return False

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Return the scores of `items`, as an array with a row for each of `queries`. A NaN is never listed."""
        raise NotImplementedError

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Return the score of `items[i]` for the i-th of `queries`. Item -1 is an unknown item, and may score NaN."""
        scores, known = np.full(len(items), np.nan), np.flatnonzero(items >= 0)
        known = known[np.argsort(queries.rows[known], kind="stable")]
        rows, row_of = np.unique(queries.rows[known], return_inverse=True)
        wanted, column_of = np.unique(items[known], return_inverse=True)
        for part, block in self._blocks(queries._replace(rows=frozen(rows, np.uint32)), wanted):
            pairs = slice(*np.searchsorted(row_of, [part.start, part.stop]))
            scores[known[pairs]] = block[row_of[pairs] - part.start, column_of[pairs]]
        return scores

    def score_unknown_users(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Return the score of `items[i]` for the i-th of `queries`, which are of unknown users.

        Where it returns NaN, as it does by default, the mean plus the biases is used.
        """
        return np.full(len(items), np.nan)

    def top(self, queries: Queries, n: int) -> Lists:
        """Return the n best items that each of `queries` may get: their positions, padded with -1, and their scores."""
        items = np.flatnonzero(queries.allowed == 1)
        indices, scores = empty_lists(len(queries.rows), n)
        for part, block in self._blocks(queries, items):
            dense = np.full((len(block), len(queries.allowed)), np.nan)
            dense[:, items] = block
            if queries.barred.nnz:
                barred = queries.barred.take(queries.rows[part])
                dense[barred.entry_rows(), barred.indices] = np.nan
            indices[part], scores[part] = top_k(dense, n, n_jobs=queries.n_jobs)
        return indices, scores

    def as_sparse_product(self, queries: Queries) -> tuple[CSR, CSR] | None:
        """Return two sparse matrices whose product holds the scores of `queries`, or None if there are none.

        The first has a row for each user in `queries.ratings`. A trend uses them to skip the items that have no score.
        """
        return None

    def as_blocks(self, queries: Queries) -> AddScores:
        """Return a function `add_scores(rows, block)`, which adds the scores of all items to a dense array.

        `rows` are some of the users in `queries`, and `block` has a row for each of them.
        """
        items = np.arange(len(queries.allowed))

        def add_scores(rows: np.ndarray, block: np.ndarray) -> None:
            block[:, : len(items)] += self.score(queries._replace(rows=rows, n_jobs=1), items)

        return add_scores

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """Return the reasons for the score of each of `items`. `queries` holds one query."""
        return [Reasons(float(score), rest="score") for score in self.score(queries, items)[0]]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        """Return the largest contributions to each recommended item.

        `lists` has a row of items for each of `queries`. Padding (-1) is skipped.
        """
        return MainReasons.of(
            reasons
            for place, items in enumerate(lists)
            for reasons in self.explain(queries.take(slice(place, place + 1)), items[items >= 0])
        )

    def similar_items(self, request: Request) -> Lists:
        """Return the most similar other items for each item in the `rows` of `request`."""
        raise InputError("this model has no notion of similar items; use fastcf.similarity, or another model")

    def history_lengths(self, queries: Queries) -> np.ndarray:
        """Return the number of likes that the scorer can use for each user in `queries.ratings`.

        A user who has none gets the popular items.
        """
        return queries.ratings.likes.row_counts

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        """Return a boolean for each item: whether it may be listed. By default its `like_counts` must be above 0."""
        return like_counts > 0

    def look_alikes(self) -> np.ndarray | None:
        """Return, for each item, the item with likes that it most resembles, or -1. None if features are not used."""
        return None

    def between_users(self) -> Scorer:
        """Return the scorer for choosing an item's users, whose scores can be compared from one user to another."""
        return self

    def fallback(self) -> Scorer | None:
        """Return the scorer for users with no likes and for filling short lists, or None to use plain popularity."""
        return None

    def learned(self) -> Mapping[str, Any]:
        """Return the arrays to save, by name. The model's `restore` gets them back."""
        return {}

    def chosen(self) -> Mapping[str, Any]:
        """Return the settings that were chosen from the data, by name."""
        return {}

    def _blocks(self, queries: Queries, items: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield (slice of the queries, their scores of `items`), for few enough queries at a time to fit in memory."""
        step = _CELLS // (len(queries.allowed) + 1) + 1
        for start in range(0, len(queries.rows), step):
            part = slice(start, start + step)
            some = queries.take(part)
            block, shape = np.asarray(self.score(some, items)), (len(some.rows), len(items))
            if block.shape != shape:
                raise InputError(
                    f"{type(self).__name__}.score must return an array of shape {shape}, not {block.shape}"
                )
            yield part, block


class PairScorer(Scorer):
    """A scorer that defines `score_pairs`, and gets `score` from it."""

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        count = len(queries.rows)
        repeated = queries.take(np.repeat(np.arange(count), len(items)))
        return self.score_pairs(repeated, np.tile(items, count)).reshape(count, len(items))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score_unknown_users(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.score_pairs(queries, items)


def for_each(query: Queries, items: np.ndarray) -> Queries:
    """Repeat the one user in `query` once for each of `items`, so that they can be scored as (user, item) pairs."""
    return query.take(np.zeros(len(items), int))


def listed_pairs(queries: Queries, lists: np.ndarray) -> tuple[Queries, np.ndarray]:
    """Flatten `lists` into (query, item) pairs, as `score_pairs` takes them. Padding (-1) is skipped."""
    listed = lists >= 0
    return queries.take(listed.nonzero()[0]), lists[listed]


def at_or(values: np.ndarray, positions: np.ndarray, unknown: float) -> np.ndarray:
    """Return `values[positions]`, with the value `unknown` wherever a position is -1."""
    return np.where(positions >= 0, values[positions], unknown)
