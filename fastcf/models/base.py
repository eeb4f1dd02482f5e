"""What every model shares: ids, filters, ranking, predicting and reasons."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError, check_int
from fastcf.io.roles import role_of
from fastcf.kernels.scoring.lists import Lists, Request, SharedTop
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.sparse.biases import aggregator_of, fit_baseline
from fastcf.kernels.sparse.csr import CSR, frozen, pack, positions
from fastcf.models.estimator import Estimator
from fastcf.models.reasons import Reasons
from fastcf.ranking import Ranking
from fastcf.runtime import memory, progress

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.cluster.results import Pending

MOST_ITERATIONS = 10_000
_COLUMNS = ("user", "item")
_FIRST_ROW = frozen(np.zeros(1), np.uint32)


class Biases(NamedTuple):
    """The baseline estimate. Each array ends with a 0, which is what position -1, an unknown id, finds."""

    mean: float
    users: np.ndarray
    items: np.ndarray
    of_visitor: Callable[[CSR], np.ndarray]

    @classmethod
    def of(cls, ratings: CSR, *options: Any) -> Biases:
        fitted = fit_baseline(aggregator_of(ratings), False, *options)
        return cls(fitted.mean, np.append(fitted.rows(ratings), 0), np.append(fitted.columns, 0), fitted.rows)


@dataclass(eq=False, repr=False, kw_only=True)
class Recommender(Estimator):
    """A model of ratings. `feedback="implicit"` ranks items; `"explicit"` predicts ratings and ranks by them.

    Subclasses score a `history`: `self.ratings`, or a one-row matrix of a new visitor's items.
    """

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        only: Any = None,
        exclude: Any = None,
        client: Any = None,
    ) -> Ranking:
        """The n best items for one user, several, or all; on a cluster, if a Dask `client` is given.

        `only` and `exclude` list items, and apply before the cut.
        """
        if client is not None:
            return self._on_cluster(client, users, n, exclude_seen, only, exclude).gather()
        request = self._request(self.ratings, self._rows(users), n, exclude_seen, only, exclude)
        return Ranking(self.users, self.items, request.rows, *self._top(self.ratings, request), _COLUMNS)

    def recommend_at(self, rows: np.ndarray, n: int) -> np.ndarray:
        """The positions of the n best items, for positions in `users`. An unknown user, -1, gets the most popular."""
        known = positions("user", rows, len(self.users), -1) >= 0
        request = self._request(self.ratings, frozen(rows[known], np.uint32), n, True, None, None)
        lists = np.repeat(self._popular.top(request._replace(rows=_FIRST_ROW, barred=NO_ROWS))[0], len(rows), axis=0)
        lists[known] = self._top(self.ratings, request)[0]
        return lists

    def write_recommendations(self, folder: str | PathLike, *, client: Any, **options: Any) -> int:
        """As `recommend` on a cluster, but the workers write Parquet parts. Returns the rows written."""
        return self._on_cluster(client, **options).write(folder)

    def _on_cluster(
        self,
        client: Any,
        users: Any = None,
        n: int = 10,
        exclude_seen: bool = True,
        only: Any = None,
        exclude: Any = None,
    ) -> Pending:
        from fastcf.cluster import results, session

        request = self._request(self.ratings, self._rows(users), n, exclude_seen, only, exclude)
        model, cluster, n, gate = copy(self), session.Session(client), request.n, request.allowed

        def lists_of(some: np.ndarray) -> Lists:
            barred = model.ratings if exclude_seen else NO_ROWS
            return model._top(model.ratings, Request(frozen(some, np.uint32), n, barred, frozen(gate, np.float64), 1))

        model.n_jobs, rows = 1, request.rows
        pending = results.in_blocks(cluster, lists_of, rows, n)
        return results.Pending(cluster, self.users, self.items, rows, n, _COLUMNS, pending)

    def recommend_new(
        self, items: Any, n: int = 10, *, exclude_seen: bool = True, only: Any = None, exclude: Any = None
    ) -> Ranking:
        """The n best items for a visitor, from the items they liked or `{item: rating}`, with no refit."""
        history = self._visitor(items)
        lists = self._top(history, self._request(history, _FIRST_ROW, n, exclude_seen, only, exclude))
        return Ranking(None, self.items, None, *lists, _COLUMNS)

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The rating of each (users[i], items[i]) pair. An unknown id falls back on means and biases."""
        rows, cols = self.users.match(users), self.items.match(items)
        if len(rows) != len(cols) and 1 not in (len(rows), len(cols)):
            raise InputError(f"predict takes aligned pairs, not {len(rows):,} users and {len(cols):,} items")
        return self.predict_at(*np.broadcast_arrays(rows, cols))

    def predict_at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """As `predict`, for positions in `users` and `items`; -1 is an unknown id."""
        if self.settings.feedback != "explicit":
            raise InputError('this model only ranks; to predict, fit it with feedback="explicit" (--feedback explicit)')
        rows, cols = (positions("user", rows, len(self.users), -1), positions("item", cols, len(self.items), -1))
        return np.clip(self._predict(self.ratings, rows, cols), *self.scale)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Why `user` gets that score for `item`: reasons, largest first, whose contributions add up to it."""
        return self.reasons(self.ratings, _one(self.users, user), [_one(self.items, item)])[0].to_frame()

    def explain_new(self, items: Any, item: Any) -> pd.DataFrame:
        """As `explain`, for the visitor of `recommend_new`."""
        return self.reasons(self._visitor(items), 0, [_one(self.items, item)])[0].to_frame()

    def with_reasons(self, ranking: Ranking, visitor: Any = None) -> Ranking:
        """This model's `ranking`, with a `reason` column in words. A visitor's needs their items again."""
        history = self.ratings if visitor is None else self._visitor(visitor)
        words = np.full(ranking.indices.shape, "", object)
        rows = _FIRST_ROW if ranking.rows is None else ranking.rows
        for place, (row, length) in enumerate(zip(rows, ranking.lengths(), strict=True)):
            found = self.reasons(history, int(row), ranking.indices[place, :length]) if length else []
            words[place, :length] = [reasons.in_words() for reasons in found]
            progress.report("Explaining", place + 1, len(words))
        parts = (ranking.queries, ranking.candidates, ranking.rows, ranking.indices, ranking.scores, ranking.names)
        return Ranking(*parts, {"reason": words})

    def reasons(self, history: CSR, row: int, items: Any) -> list[Reasons]:
        """The reasons for one row's scores of the items at these positions."""
        items = np.asarray(items, np.int64)
        if (blank := self._blank_rows(history)) is not None and blank[row]:
            return self._by_popularity(items)
        found = self._reasons(history, row, items)
        if (self._evidence(history).row(row)[1] < self.scale[1]).any():  # "liked" would then say too much
            found = [reasons._replace(verb="rated") for reasons in found]
        if self.settings.feedback == "implicit":
            return found
        return [reasons._replace(score=float(np.clip(reasons.score, *self.scale))) for reasons in found]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating."""
        return float(self.ratings.data.min()), float(self.ratings.data.max())

    @cached_property
    def _biases(self) -> Biases:
        return Biases.of(self.ratings)

    def _baseline(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        biases = self._biases
        users = biases.users if history is self.ratings else biases.of_visitor(history)
        return biases.mean + users[rows] + biases.items[items]

    @cached_property
    def _best_rated(self) -> SharedTop:
        return SharedTop(self._biases.items[:-1])

    def _rank_by_baseline(self, history: CSR, request: Request) -> Lists:
        indices, _ = self._best_rated.top(request)
        scores = self._baseline(history, request.rows[:, None], indices)
        return indices, np.where(indices < 0, 0, scores).astype(np.float32)

    @cached_property
    def _popular(self) -> SharedTop:
        return SharedTop(self._known_evidence.column_counts)

    @cached_property
    def _known_evidence(self) -> CSR:
        return self.ratings if self.settings.feedback == "explicit" else likes(self.ratings, self.dislike_below)

    def _evidence(self, history: CSR) -> CSR:
        """What scores may rest on. For ranking, a dislike is seen and nothing more."""
        if history is self.ratings:
            return self._known_evidence
        return history if self.settings.feedback == "explicit" else likes(history, self.dislike_below)

    def _history_lengths(self) -> np.ndarray:
        return self._known_evidence.row_counts

    def _blank_rows(self, history: CSR) -> np.ndarray | None:
        if history is self.ratings:
            return self._blank
        return None if self._evidence(history).nnz else np.ones(1, bool)

    @cached_property
    def _blank(self) -> np.ndarray | None:
        """Which users, if any, have no history to rank from. They get the most popular items."""
        blank = self._history_lengths() == 0
        return blank if self.settings.feedback == "implicit" and blank.any() else None

    def _by_popularity(self, items: np.ndarray) -> list[Reasons]:
        return [Reasons(float(count), rest="popularity") for count in self._known_evidence.column_counts[items]]

    @cached_property
    def _gate(self) -> np.ndarray:
        """Nothing is known of an item that nobody has, so it is never listed."""
        return frozen(np.where(self._known_evidence.column_counts > 0, 1, np.nan), np.float64)

    def _rows(self, users: Any) -> np.ndarray:
        return frozen(np.arange(len(self.users)) if users is None else self.users.locate(users), np.uint32)

    def _request(self, history: CSR, rows: np.ndarray, n: int, exclude_seen: bool, only: Any, exclude: Any) -> Request:
        gate = self._gate
        if only is not None or exclude is not None:
            allowed = np.full(len(gate), only is None)
            for keys, verdict in ((only, True), (exclude, False)):
                if keys is not None:
                    allowed[self.items.locate(keys)] = verdict
            gate = frozen(np.where(allowed, gate, np.nan), np.float64)
        return Request(rows, min(check_int("n", n), len(gate)), history if exclude_seen else NO_ROWS, gate, self.n_jobs)

    def _top(self, history: CSR, request: Request) -> Lists:
        rows = request.rows
        memory.require(8 * request.n * len(rows), "listing so many items", "lower n, or ask for fewer users at a time")
        indices, scores = self._rank(history, request)
        if (blank_rows := self._blank_rows(history)) is not None and (blank := blank_rows[rows]).any():
            indices[blank], scores[blank] = self._popular.top(request._replace(rows=frozen(rows[blank], np.uint32)))
        if self.settings.feedback == "explicit":  # clipped only now, so that the order still tells the best apart
            np.clip(scores, *self.scale, out=scores, where=indices >= 0)
        return indices, scores

    def _visitor(self, items: Any) -> CSR:
        """A one-row history. An item given without a rating has the highest."""
        rated = isinstance(items, Mapping)
        # Only its name can say that a Series holds items: an index of ids may look like row numbers.
        if hasattr(items, "iloc") and items.ndim == 1 and role_of(str(items.name)) != "item":
            raise InputError("a Series could hold items or their ratings; pass .tolist() or .to_dict()")
        found = self.items.locate(list(items.keys()) if rated else items)
        if not len(found):
            raise InputError("a new visitor needs at least one item")
        values = np.array([value for _, value in items.items()]) if rated else np.full(len(found), self.scale[1])
        found, last = np.unique(found[::-1], return_index=True)
        return pack(np.zeros_like(found), found, values[::-1][last], (1, len(self.items)))

    def _rank(self, history: CSR, request: Request) -> Lists:
        raise NotImplementedError

    def _predict(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Unclipped ratings. Position -1 is an unknown id."""
        raise NotImplementedError

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        raise NotImplementedError


def likes(ratings: CSR, dislike_below: float) -> CSR:
    liked = ratings.data >= dislike_below
    return ratings if liked.all() else ratings.select(liked)


def _one(ids: Ids, key: Any) -> int:
    found = ids.locate(key)
    if len(found) != 1:
        raise InputError(f"expected one {ids.noun}, not {len(found):,}")
    return int(found[0])
