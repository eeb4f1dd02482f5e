"""The contract of a scorer. Only `score` is required; the rest have slow defaults that rest on it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastcf.errors import InputError
from fastcf.kernels import top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.dense import AddScores
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.shortlist import empty_lists
from fastcf.models.scorers.queries import KEPT, Queries
from fastcf.models.scorers.reasons import MainReasons, Reasons

_CELLS = 1 << 22  # scores held at once


class Derived:
    """Pickles without what it derives on first use, which may be scratch memory."""

    def __getstate__(self) -> dict[str, Any]:
        def is_derived(name: str) -> bool:
            return name.startswith(KEPT) or isinstance(getattr(type(self), name, None), cached_property)

        return {name: value for name, value in vars(self).items() if not is_derived(name)}


class Scorer(Derived):
    """What a model learned. It never changes once made, so any number of threads may use it.

    Items are positions in the fitted ratings' `items`.
    """

    lists_all: ClassVar[bool] = True  # if not, `top` lists only scores above 0, and popular items fill the rest

    @property
    def has_negative_scores(self) -> bool:
        """Whether an item that `top` passes over may score below 0."""
        return False

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """The scores of `items`, as an array with a row for each of `queries`. NaN is never listed."""
        raise NotImplementedError

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """The score of `items[i]` for the i-th of `queries`. Item -1 is unknown, and may score NaN."""
        scores, known = np.full(len(items), np.nan), np.flatnonzero(items >= 0)
        known = known[np.argsort(queries.rows[known], kind="stable")]
        rows, row_of = np.unique(queries.rows[known], return_inverse=True)
        wanted, column_of = np.unique(items[known], return_inverse=True)
        for part, block in self._blocks(queries._replace(rows=frozen(rows, np.uint32)), wanted):
            pairs = slice(*np.searchsorted(row_of, [part.start, part.stop]))
            scores[known[pairs]] = block[row_of[pairs] - part.start, column_of[pairs]]
        return scores

    def score_strangers(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """As `score_pairs` of `queries` and `items`, for unknown users with no history. NaN leaves it to the biases."""
        return np.full(len(items), np.nan)

    def top(self, queries: Queries, n: int) -> Lists:
        """The (items, scores) of the n best for each of `queries`, among those that it may get."""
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
        """Two matrices whose product has the scores of `queries`, in their `rows`, if the scores are of that kind."""
        return None

    def as_blocks(self, queries: Queries) -> AddScores:
        """A function that adds to a block the scores of all items, for some of the `rows` of `queries`."""
        items = np.arange(len(queries.allowed))

        def add_scores(rows: np.ndarray, block: np.ndarray) -> None:
            block[:, : len(items)] += self.score(queries._replace(rows=rows, n_jobs=1), items)

        return add_scores

    def explain(self, queries: Queries, items: np.ndarray) -> list[Reasons]:
        """The reasons for the score of each of `items`, where `queries` holds one."""
        return [Reasons(float(score), rest="score") for score in self.score(queries, items)[0]]

    def main_reasons(self, queries: Queries, lists: np.ndarray) -> MainReasons:
        """What sentences need of `explain`, for each of `queries` and the items in its row of `lists`, less any -1."""
        return MainReasons.of(
            reasons
            for place, items in enumerate(lists)
            for reasons in self.explain(queries.take(slice(place, place + 1)), items[items >= 0])
        )

    def similar_items(self, request: Request) -> Lists:
        """The nearest other items to each of the items in the rows of `request`."""
        raise InputError("this model has no notion of similar items; use fastcf.similarity, or another model")

    def history_lengths(self, queries: Queries) -> np.ndarray:
        """How much evidence there is on each row of `queries.ratings`. One with none gets a fallback."""
        return queries.ratings.likes.row_counts

    def can_list(self, like_counts: np.ndarray) -> np.ndarray:
        """Return a boolean for each item: whether it may be listed. By default its `like_counts` must be above 0."""
        return like_counts > 0

    def fallback(self) -> "Scorer | None":
        """What ranks for a history with no likes, and fills short lists. None is plain popularity."""
        return None

    def learned(self) -> Mapping[str, Any]:
        """The arrays to save, by name, for the model's `restore`."""
        return {}

    def chosen(self) -> Mapping[str, Any]:
        """The settings that were chosen from the data."""
        return {}

    def _blocks(self, queries: Queries, items: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Dense scores, a few queries at a time."""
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
    """A scorer whose own rule is `score_pairs`."""

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        count = len(queries.rows)
        repeated = queries.take(np.repeat(np.arange(count), len(items)))
        return self.score_pairs(repeated, np.tile(items, count)).reshape(count, len(items))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score_strangers(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.score_pairs(queries, items)


def for_each(query: Queries, items: np.ndarray) -> Queries:
    """One query, repeated to pair with each of `items`."""
    return query.take(np.zeros(len(items), int))


def listed_pairs(queries: Queries, lists: np.ndarray) -> tuple[Queries, np.ndarray]:
    """Each item of the padded `lists`, and its query."""
    listed = lists >= 0
    return queries.take(listed.nonzero()[0]), lists[listed]


def at_or(values: np.ndarray, positions: np.ndarray, unknown: float) -> np.ndarray:
    """`values[positions]`, with `unknown` for position -1."""
    return np.where(positions >= 0, values[positions], unknown)
