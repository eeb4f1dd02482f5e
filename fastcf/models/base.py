"""What every model shares: arguments, ids, filters, ranking, reasons and saving."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings, as_ratings
from fastcf.errors import InputError, choice, whole
from fastcf.kernels import blocks, memory
from fastcf.kernels.biases import fit_baseline
from fastcf.kernels.csr import CSR, frozen, pack, positions
from fastcf.kernels.scatter import NO_ROWS
from fastcf.kernels.scoring import Lists, Request, SharedScorer
from fastcf.models import archive
from fastcf.models.reasons import Reasons
from fastcf.ranking import Ranking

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
        fitted = fit_baseline(lambda function: function(ratings), False, *options)
        return cls(fitted.mean, np.append(fitted.rows(ratings), 0), np.append(fitted.columns, 0), fitted.rows)


@dataclass(eq=False, repr=False, kw_only=True)
class Recommender:
    """A model of ratings. `feedback="implicit"` ranks items; `"explicit"` predicts ratings and ranks by them.

    Subclasses score a `history`: `self.ratings`, or a one-row matrix of a new visitor's items.
    """

    feedbacks: ClassVar[tuple[str, ...]] = ("implicit", "explicit")
    transfers: ClassVar[bool] = False  # whether `fit` takes a source domain
    feedback: str = "implicit"
    n_jobs: int = -1

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change arguments. They take effect at the next `fit`, but for `n_jobs`, which does at once."""
        for name in params:
            choice(f"{type(self).__name__} argument", name, self.get_params())
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def check(self) -> None:
        """Raise now if `fit` would refuse an argument."""
        self._resolved()

    def fit(self, ratings: Any) -> Self:
        """Learn from `Ratings`, a DataFrame or a SciPy matrix, and return the model."""
        return self._learn(as_ratings(ratings))

    def _learn(self, data: Ratings, **parts: Any) -> Self:
        if not len(data):
            raise InputError("there are no ratings to fit")
        # A copy does the learning, so a fit that fails or is interrupted leaves this model as it was.
        model = replace(self)
        vars(model).update(parts, users=data.users, items=data.items, ratings=data.matrix)
        model.settings = model._resolved()
        if model.settings.feedback == "explicit" and not data.has_values:
            raise InputError('feedback="explicit" predicts ratings and this data has none; use --rating-col')
        model._fit(data)
        self.__dict__ = vars(model)
        return self

    if TYPE_CHECKING:  # set by fitting

        def __post_init__(self) -> None:
            self.users: Ids
            self.items: Ids
            self.ratings: CSR
            self.settings: Self  # the arguments as fitted, with every default filled in
    else:

        def __getattr__(self, name: str) -> Any:
            if name in ("users", "items", "ratings", "settings"):
                raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
            return object.__getattribute__(self, name)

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
        rows = frozen(np.arange(len(self.users)) if users is None else self.users.locate(users), np.uint32)
        lists = self._top(self.ratings, rows, n, exclude_seen, only, exclude)
        return Ranking(self.users, self.items, rows, *lists, _COLUMNS)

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

        rows = np.arange(len(self.users)) if users is None else self.users.locate(users)
        model, cluster, n = (
            copy(self).set_params(n_jobs=1),
            session.Session(client),
            min(whole("n", n), len(self.items)),
        )

        def lists_of(some: np.ndarray) -> Lists:
            return model._top(model.ratings, frozen(some, np.uint32), n, exclude_seen, only, exclude)

        pending = results.in_blocks(cluster, lists_of, rows, n)
        return results.Pending(cluster, self.users, self.items, rows, n, _COLUMNS, pending)

    def recommend_new(
        self, items: Any, n: int = 10, *, exclude_seen: bool = True, only: Any = None, exclude: Any = None
    ) -> Ranking:
        """The n best items for a visitor, from the items they liked or `{item: rating}`, with no refit."""
        lists = self._top(self._visitor(items), _FIRST_ROW, n, exclude_seen, only, exclude)
        return Ranking(None, self.items, None, *lists, _COLUMNS)

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The rating of each (users[i], items[i]) pair. An unknown id falls back on means and biases."""
        rows, cols = self.users.find(users), self.items.find(items)
        if len(rows) != len(cols) and 1 not in (len(rows), len(cols)):
            raise InputError(f"predict takes aligned pairs, not {len(rows):,} users and {len(cols):,} items")
        return self.predict_at(*np.broadcast_arrays(rows, cols))

    def predict_at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """As `predict`, for positions in `users` and `items`; -1 is an unknown id."""
        if self.settings.feedback != "explicit":
            raise InputError('this model ranks items and cannot predict ratings; fit one with feedback="explicit"')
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
        for place, (row, length) in enumerate(
            zip(_FIRST_ROW if ranking.rows is None else ranking.rows, ranking.lengths(), strict=True)
        ):
            found = self.reasons(history, int(row), ranking.indices[place, :length]) if length else []
            words[place, :length] = [reasons.in_words() for reasons in found]
            blocks.report("Explaining", place + 1, len(words))
        parts = (ranking.queries, ranking.candidates, ranking.rows, ranking.indices, ranking.scores, ranking.names)
        return Ranking(*parts, {"reason": words})

    def reasons(self, history: CSR, row: int, items: Any) -> list[Reasons]:
        """The reasons for one row's scores of the items at these positions."""
        items = np.asarray(items, np.int64)
        if history is self.ratings and self._blank is not None and self._blank[row]:
            return self._by_popularity(items)
        found = self._reasons(history, row, items)
        if self.settings.feedback == "implicit":
            return found
        return [reasons._replace(score=float(np.clip(reasons.score, *self.scale))) for reasons in found]

    def save(self, path: str | PathLike) -> None:
        """Write the model as one .npz file, which `fastcf.load` opens. It appears whole or not at all."""
        archive.write(path, self._header(), self._parts())

    def _header(self) -> dict[str, Any]:
        arguments = {"params": self.get_params(), "settings": self.settings.get_params()}
        return {"model": type(self).__name__, **arguments}

    def _parts(self) -> dict[str, Any]:
        return {"users": self.users, "items": self.items, "ratings": self.ratings, **self._learned()}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what was learned, and leave out the scratch memory and all else that is derived."""
        fitted = {"settings": self.settings, **self._parts()} if "settings" in vars(self) else {}
        return {**self.get_params(), **fitted}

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
    def _popular(self) -> SharedScorer:
        return SharedScorer(self.ratings.column_counts)

    def _history_lengths(self) -> np.ndarray:
        return self.ratings.row_counts

    @cached_property
    def _blank(self) -> np.ndarray | None:
        """Which users, if any, have no history to rank from. They get the most popular items."""
        blank = self._history_lengths() == 0
        return blank if self.settings.feedback == "implicit" and blank.any() else None

    def _by_popularity(self, items: np.ndarray) -> list[Reasons]:
        return [Reasons(float(count), rest="popularity") for count in self.ratings.column_counts[items]]

    @cached_property
    def _gate(self) -> np.ndarray:
        """Nothing is known of an item that nobody has, so it is never listed."""
        return frozen(np.where(self.ratings.column_counts > 0, 1, np.nan), np.float64)

    def _top(self, history: CSR, rows: np.ndarray, n: int, exclude_seen: bool, only: Any, exclude: Any) -> Lists:
        gate = self._gate
        if only is not None or exclude is not None:
            allowed = np.full(len(gate), only is None)
            for keys, verdict in ((only, True), (exclude, False)):
                if keys is not None:
                    allowed[self.items.locate(keys)] = verdict
            gate = frozen(np.where(allowed, gate, np.nan), np.float64)
        n = min(whole("n", n), len(gate))
        memory.require(8 * n * len(rows), "listing so many items", "lower n, or ask for fewer users at a time")
        request = Request(rows, n, history if exclude_seen else NO_ROWS, gate, self.n_jobs)
        indices, scores = self._rank(history, request)
        if history is self.ratings and self._blank is not None and (blank := self._blank[rows]).any():
            indices[blank], scores[blank] = self._popular.top(request._replace(rows=frozen(rows[blank], np.uint32)))
        if self.settings.feedback == "explicit":  # clipped only now, so that the order still tells the best apart
            np.clip(scores, *self.scale, out=scores, where=indices >= 0)
        return indices, scores

    def _visitor(self, items: Any) -> CSR:
        """A one-row history. An item given without a rating has the highest."""
        rated = isinstance(items, Mapping)
        found = self.items.locate(list(items.keys()) if rated else items)
        if not len(found):
            raise InputError("a new visitor needs at least one item")
        values = np.array([value for _, value in items.items()]) if rated else np.full(len(found), self.scale[1])
        found, last = np.unique(found[::-1], return_index=True)
        return pack(np.zeros_like(found), found, values[::-1][last], (1, len(self.items)))

    def _resolved(self) -> Self:
        """A copy of the arguments, checked, with the defaults filled in."""
        choice(f"{type(self).__name__} feedback", self.feedback, self.feedbacks)
        blocks.thread_count(self.n_jobs)
        return replace(self)

    def _fill(self, **defaults: Any) -> None:
        vars(self).update({name: value for name, value in defaults.items() if getattr(self, name) is None})

    def _fit(self, data: Ratings) -> None:
        """Learn what cannot be derived on first use."""

    def _learned(self) -> dict[str, Any]:
        """The attributes that `_fit` set."""
        return {}

    def _restore(self, stored: archive.Archive) -> None:
        """Set those attributes from a saved model, checking each."""

    def _rank(self, history: CSR, request: Request) -> Lists:
        raise NotImplementedError

    def _predict(self, history: CSR, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Unclipped ratings. Position -1 is an unknown id."""
        raise NotImplementedError

    def _reasons(self, history: CSR, row: int, items: np.ndarray) -> list[Reasons]:
        raise NotImplementedError


class NotFittedError(InputError, AttributeError):
    """A model was used before `fit`."""


def _one(ids: Ids, key: Any) -> int:
    found = ids.locate(key)
    if len(found) != 1:
        raise InputError(f"expected one {ids.noun}, not {len(found):,}")
    return int(found[0])
