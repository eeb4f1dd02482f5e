"""What every model shares: fitting, ids and filters."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError, check_int
from fastcf.evaluation.scores import DECIDING, evaluate
from fastcf.io.archive import Archive
from fastcf.io.roles import role_of
from fastcf.kernels.scoring.lists import Lists, Request
from fastcf.kernels.sparse.csr import CSR, frozen, identity
from fastcf.models import storage
from fastcf.models.arguments import HasArguments, Settings
from fastcf.models.changes import Change, extended, over_users
from fastcf.models.fitted import BY_FEEDBACK, Fitted
from fastcf.models.queries import Queries
from fastcf.models.ranges import Ranges
from fastcf.models.scorers.base import Scorer
from fastcf.ranking import Ranking
from fastcf.ratings import Ratings, as_ratings
from fastcf.runtime import progress

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.cluster.results import Pending
    from fastcf.types import Client, Id, IdLike, IdsLike, Path, RatingsLike

_COLUMNS = ("user", "item")
_UPDATING = threading.RLock()  # two updates at once would lose the rows of one. Readers take no lock.


class NotFittedError(InputError, AttributeError):
    """A model was used before `fit`."""


@dataclass(eq=False, repr=False, kw_only=True)
class Recommender(HasArguments):
    """The base of every model. A subclass declares its arguments and defines `build`.

    Parameters
    ----------
    feedback : {"implicit", "explicit"}, default "implicit"
        Whether to rank items from who liked what, or to predict ratings. A subclass lists those that it
        supports as the keys of `defaults`.
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    source_names: ClassVar[tuple[str, ...]] = ()  # the other domains that `fit` takes
    uses_times: ClassVar[bool] = False  # if so, they are saved with the model
    feedback: str = "implicit"
    n_jobs: int = -1

    @property
    def sources_needed(self) -> tuple[str, ...]:
        """The other domains that `fit` takes, with these arguments."""
        return self.source_names

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        """Learn from `ratings` under the resolved `settings`, without changing the model. `fit` calls this.

        A model that transfers also gets its `sources`, by name.
        """
        raise NotImplementedError

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        """The scorer of a saved model. By default it is built again, from `ratings`, `settings` and `sources`.

        `stored` has what the scorer's `learned` gave.
        """
        return self.build(ratings, settings, **sources)

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings, **sources: Ratings) -> Scorer:
        """The scorer after an update. By default it is built again, from `ratings`, `settings` and `sources`.

        A slow model can start from the `old` scorer, without changing it, and learn only what `change` names.
        """
        return self.build(ratings, settings, **sources)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        """What `tune` may try for each argument: a `Span` of numbers, or a list of alternatives to the default.

        `settings` are those that the model came to, untuned, on `ratings`.
        """
        return {}

    def fit(self, ratings: RatingsLike) -> Self:
        """Learn from `ratings`, and return the model. A fit that fails leaves it as it was."""
        return self._fit(as_ratings(ratings), {})

    def _fit(self, ratings: Ratings, sources: Mapping[str, Ratings]) -> Self:
        return self._become(self._resolve(), ratings, sources, self.build)

    def _become(
        self, settings: Settings, ratings: Ratings, sources: Mapping[str, Ratings], make: Callable[..., Scorer]
    ) -> Self:
        """Take as the fitted state the scorer that `make` gives, which has the arguments of `build`."""
        if not len(ratings):
            raise InputError("there are no ratings to fit")
        kind = BY_FEEDBACK[settings.feedback]
        kind.require_usable(ratings)
        histories = kind.as_evidence(ratings)
        scorer = make(histories, settings, **{name: kind.as_evidence(source) for name, source in sources.items()})
        self._fitted = kind(settings.replaced(**scorer.chosen()), ratings, sources, histories, scorer)
        return self

    def update(self, rows: RatingsLike) -> Self:
        """Add ratings, which may bring new users and items, and return the model.

        Other threads may go on reading, and an update that fails changes nothing.

        Parameters
        ----------
        rows : Ratings or DataFrame
            They follow the `duplicates`, `min_rating` and `dislike_below` that the first ratings were read with.
        """
        with _UPDATING:
            fitted = self.fitted
            if getattr(rows, "shape", (1,))[0] == 0:  # a day with no orders
                return self
            new = as_ratings(rows)
            if self.uses_times and (new.times is None or fitted.ratings.has_clock > new.has_clock):
                raise InputError("this model needs the new rows' times; name their column with `time_col`")
            ratings, change = extended(fitted.ratings, new)
            sources = {name: over_users(source, ratings.users) for name, source in fitted.sources.items()}
            make = self.build if change.is_large else partial(self.revise, fitted.scorer, change)
            return self._become(fitted.settings, ratings, sources, make)

    @property
    def fitted(self) -> Fitted:
        """All that fitting gave, as one object that never changes."""
        try:
            return self._fitted
        except AttributeError:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first") from None

    @property
    def settings(self) -> Settings:
        """The arguments that the model was fitted with, defaults included."""
        return self.fitted.settings

    @property
    def users(self) -> Ids:
        return self.fitted.ratings.users

    @property
    def items(self) -> Ids:
        return self.fitted.ratings.items

    @property
    def ratings(self) -> CSR:
        """The users x items matrix that the model was fitted to."""
        return self.fitted.ratings.matrix

    def recommend(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        fill: bool = True,
        client: Client | None = None,
    ) -> Ranking:
        """The best items for known users.

        Parameters
        ----------
        users : id or list of ids, optional
            By default, every user.
        n : int, default 10
            The length of each list.
        exclude_seen : bool, default True
            Leave out the items that a user has.
        only, exclude : id or list of ids, optional
            The items to choose among, and those never to list. They apply before the cut.
        fill : bool, default True
            Fill a list that would be short from the popular items.
        client : distributed.Client, optional
            Run on this Dask cluster.
        """
        fitted = self.fitted
        queries = _filtered(self._known(fitted, users), exclude_seen, only, exclude, fill)
        if client is not None:
            return _on_cluster(client, fitted, queries, n).gather()
        lists = fitted.top(queries, _length(n, queries))
        return Ranking(fitted.ratings.users, fitted.ratings.items, queries.rows, *lists, _COLUMNS)

    def write_recommendations(
        self,
        folder: Path,
        *,
        client: Client,
        users: IdsLike | None = None,
        n: int = 10,
        exclude_seen: bool = True,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        fill: bool = True,
    ) -> int:
        """As `recommend` on a cluster, but the workers write the lists. Returns the rows written.

        Parameters
        ----------
        folder : str or path
            A new or empty folder, for Parquet parts.
        client : distributed.Client
        users, only, exclude : id or list of ids, optional
        n : int, default 10
        exclude_seen, fill : bool, default True
            As in `recommend`.
        """
        fitted = self.fitted
        queries = _filtered(self._known(fitted, users), exclude_seen, only, exclude, fill)
        return _on_cluster(client, fitted, queries, n).write(folder)

    def recommend_new(
        self,
        items: IdsLike | Mapping[Id, float],
        n: int = 10,
        *,
        exclude_seen: bool = True,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        fill: bool = True,
    ) -> Ranking:
        """The best items for a visitor, with no refit.

        Parameters
        ----------
        items : id, list of ids, or mapping
            The items that they liked, or `{item: rating}`.
        n : int, default 10
        exclude_seen, fill : bool, default True
        only, exclude : id or list of ids, optional
            As in `recommend`.
        """
        fitted = self.fitted
        queries = _filtered(self._visitor(fitted, items), exclude_seen, only, exclude, fill)
        return Ranking(None, fitted.ratings.items, None, *fitted.top(queries, _length(n, queries)), _COLUMNS)

    def similar_items(
        self, items: IdsLike | None = None, k: int = 10, *, only: IdsLike | None = None, exclude: IdsLike | None = None
    ) -> Ranking:
        """The items that the model holds to be nearest to each of some items.

        Parameters
        ----------
        items : id or list of ids, optional
            By default, every item.
        k : int, default 10
            The length of each list. A model that keeps lists of neighbours can give no more than it kept.
        only, exclude : id or list of ids, optional
            As in `recommend`.
        """
        fitted = self.fitted
        return self._similar(fitted.ratings.items, fitted.scorer.similar_items, items, k, only, exclude)

    def _similar(
        self,
        ids: Ids,
        top: Callable[[Request], Lists],
        keys: IdsLike | None,
        k: int,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
    ) -> Ranking:
        rows = frozen(_positions(ids, keys), np.uint32)
        allowed = _allowed(ids, frozen(np.ones(len(ids)), np.float64), only, exclude)
        lists = top(Request(rows, min(check_int("k", k), len(ids)), identity(len(ids)), allowed, self.n_jobs))
        return Ranking(ids, ids, rows, *lists, (ids.noun, "neighbor"))

    def score_pairs(self, users: IdsLike, items: IdsLike) -> np.ndarray:
        """The score of each pair (users[i], items[i]), as lists show it. One id pairs with all of the other side."""
        fitted = self.fitted
        rows, columns = _aligned(fitted.ratings.users.locate(users), fitted.ratings.items.locate(items))
        return fitted.score_pairs(fitted.known(rows, self.n_jobs), columns).astype(np.float32)

    def predict(self, users: IdsLike, items: IdsLike) -> np.ndarray:
        """The rating of each pair (users[i], items[i]). An unknown id falls back on means and biases."""
        fitted = self.fitted
        rows, columns = _aligned(fitted.ratings.users.match(users), fitted.ratings.items.match(items))
        return fitted.predict(rows, columns, self.n_jobs)

    def score(self, test: RatingsLike) -> float:
        """How good the model is on `test`, where higher is better: nDCG@10, or minus the RMSE."""
        if hasattr(test, "tocoo") and getattr(test, "shape", None) != self.ratings.shape:
            raise InputError("a matrix's ids are its positions, so it must have the fitted shape; or use a DataFrame")
        name, sign = DECIDING[self.settings.feedback]
        return sign * evaluate(self, test)[name]

    def explain(self, user: IdLike, item: IdLike) -> pd.DataFrame:
        """Why `user` gets that score for `item`: reasons, largest first, whose contributions add up to it."""
        fitted = self.fitted
        query = fitted.known(_one(fitted.ratings.users, user), self.n_jobs)
        return fitted.explain(query, _one(fitted.ratings.items, item))[0].to_frame()

    def explain_new(self, items: IdsLike | Mapping[Id, float], item: IdLike) -> pd.DataFrame:
        """As `explain` for `item`, but for the visitor who has `items`, as in `recommend_new`."""
        fitted = self.fitted
        return fitted.explain(self._visitor(fitted, items), _one(fitted.ratings.items, item))[0].to_frame()

    def with_reasons(self, ranking: Ranking, visitor: IdsLike | Mapping[Id, float] | None = None) -> Ranking:
        """The same lists, with a `reason` column in words.

        Parameters
        ----------
        ranking : Ranking
            Lists from this model.
        visitor : id, list of ids, or mapping, optional
            For a visitor's list, the items that `recommend_new` was given.
        """
        fitted = self.fitted
        if ranking.candidates != fitted.ratings.items:
            raise InputError("these lists are from another model, or from before an update; ask for them again")
        if (visitor is None) == (ranking.queries is None):
            raise InputError("a visitor's list, and no other, needs their items again as visitor")
        queries = (
            fitted.known(np.asarray(ranking.rows), self.n_jobs) if visitor is None else self._visitor(fitted, visitor)
        )
        words = np.full(ranking.indices.shape, "", object)
        for place, length in enumerate(ranking.lengths()):
            items = ranking.indices[place, :length].astype(np.int64)
            found = fitted.explain(queries.take([place]), items) if length else []
            words[place, :length] = [reasons.in_words() for reasons in found]
            progress.report("Explaining", place + 1, len(words))
        explained = copy(ranking)
        explained.extras = {"reason": words}
        return explained

    def save(self, path: Path) -> None:
        """Write the model to `path` as one .npz file, which `fastcf.load` opens. It appears whole or not at all."""
        storage.save(path, self)

    def _known(self, fitted: Fitted, users: IdsLike | None) -> Queries:
        return fitted.known(_positions(fitted.ratings.users, users), self.n_jobs)

    def _visitor(self, fitted: Fitted, items: Any) -> Queries:
        """An item given without a rating has the highest."""
        # Only its name can say that a Series holds items: an index of ids may look like row numbers.
        if hasattr(items, "iloc") and items.ndim == 1 and role_of(str(items.name)) != "item":
            raise InputError("a Series could hold items or their ratings; pass .tolist() or .to_dict()")
        is_rated = isinstance(items, Mapping)
        found = fitted.ratings.items.locate(list(items) if is_rated else items)
        if not len(found):
            raise InputError("a new visitor needs at least one item")
        values = np.array(list(items.values())) if is_rated else np.full(len(found), fitted.scale[1])
        return fitted.visitor(found, values, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=False), input_tags=InputTags(sparse=True, string=True))


@dataclass(eq=False, repr=False, kw_only=True)
class ExplicitRecommender(Recommender):
    """The base of a model that only predicts ratings.

    Parameters
    ----------
    feedback : {"explicit"}, default "explicit"
    n_jobs : int, default -1
        The threads to use; -1 is every core.
    """

    defaults = {"explicit": {}}
    feedback: str = "explicit"


def _positions(ids: Ids, keys: IdsLike | None) -> np.ndarray:
    return np.arange(len(ids)) if keys is None else ids.locate(keys)


def _one(ids: Ids, key: IdLike) -> np.ndarray:
    found = ids.locate(key)
    if len(found) != 1:
        raise InputError(f"expected one {ids.noun}, not {len(found):,}")
    return found


def _aligned(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
        raise InputError(f"expected aligned pairs, not {len(rows):,} users and {len(columns):,} items")
    return tuple(np.broadcast_arrays(rows, columns))


def _length(n: int, queries: Queries) -> int:
    return min(check_int("n", n), len(queries.allowed))


def _allowed(items: Ids, listable: np.ndarray, only: IdsLike | None, exclude: IdsLike | None) -> np.ndarray:
    if only is None and exclude is None:
        return listable
    wanted = np.full(len(items), only is None)
    if only is not None:
        wanted[items.locate(only)] = True
    if exclude is not None:
        wanted[items.locate(exclude)] = False
    return frozen(np.where(wanted, listable, np.nan), np.float64)


def _filtered(
    queries: Queries, exclude_seen: bool, only: IdsLike | None, exclude: IdsLike | None, fill: bool
) -> Queries:
    if not fill:
        queries = queries._replace(fill=False)
    if not exclude_seen:
        queries = queries.with_seen()
    if only is not None or exclude is not None:
        queries = queries._replace(allowed=_allowed(queries.ratings.items, queries.allowed, only, exclude))
    return queries


def _on_cluster(client: Client, fitted: Fitted, queries: Queries, n: int) -> Pending:
    """The one hand-over to Dask: a function from some users' positions to their lists."""
    from fastcf.cluster.results import lists_in_blocks

    n = _length(n, queries)

    def lists_of(rows: np.ndarray) -> Lists:
        allowed = frozen(queries.allowed, np.float64)  # it arrives writable
        return fitted.top(queries._replace(rows=frozen(rows, np.uint32), allowed=allowed, n_jobs=1), n)

    return lists_in_blocks(client, lists_of, fitted.ratings.users, fitted.ratings.items, queries.rows, n)
