"""`Recommender`, the base class of every model. It has the public methods, such as `fit`, `recommend` and `update`."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
lazy import pandas as pd
lazy from sklearn.utils import InputTags, Tags, TargetTags

from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.evaluate import MAIN_METRIC, evaluate
from fastcf.io.archive import Archive
from fastcf.io.items import read_more_items, with_items
from fastcf.io.reading import as_ratings
from fastcf.io.update_batch import Batch, read_batch
from fastcf.kernels.sparse.csr import CSR
from fastcf.models import persistence
from fastcf.models.params import HasArguments, Ranges, Settings
from fastcf.models.scorers.base import Scorer
from fastcf.models.serving.explain import reasons_for
from fastcf.models.serving.fitted_model import BY_FEEDBACK, Fitted
from fastcf.models.serving.recommend import nearest, ranking_for, users_for
from fastcf.models.serving.request import Recipients, Rules, users_as_recipients, visitor_query, visitors_as_recipients
from fastcf.models.training_data import with_sources
from fastcf.models.update import Change, UpdateHistory, extended, held_ids, with_item_rows, without
from fastcf.rules.item_rules import ItemRules
from fastcf.runtime import blocks
from fastcf.types import Client, Id, IdLike, IdsLike, ItemsLike, PairsLike, Path, RatingsLike, VisitorsLike
lazy from fastcf.distributed.recommend import lists_on_cluster

_log = logging.getLogger(__name__)
_NO_UPDATES = UpdateHistory()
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
    sources_apart: ClassVar[tuple[str, ...]] = ()  # those of them whose users are not the target's
    sources_optional: ClassVar[bool] = False
    uses_times: ClassVar[bool] = False  # if so, they are saved with the model
    feedback: str = "implicit"
    n_jobs: int = -1

    @property
    def sources_needed(self) -> tuple[str, ...]:
        """The names of the other domains that `fit` takes, such as "source"."""
        return self.source_names

    @property
    def uses_features(self) -> bool:
        """Whether the model learns from an item table. If so, the table's items that have no ratings join its items."""
        return False

    def calibrate(self, ratings: Ratings, settings: Settings) -> Settings:
        """Choose any settings that can only be found by trying values on `ratings`, and return the completed settings.

        `fit` calls this before `build`. An update does not, so it keeps what was chosen.
        """
        return settings

    def draft(self, settings: Settings) -> Settings:
        """Return settings that fit faster and give a similar model, such as with fewer factors. By default, `settings`.

        `Trending` fits such quick models while it chooses how strongly to favour the items that are popular now.
        """
        return settings

    def build(self, ratings: Ratings, settings: Settings) -> Scorer:
        """Learn from `ratings` under the resolved `settings`, and return a scorer. It must not change the model.

        `fit` calls this. A model that transfers finds the other domains in `ratings.sources`.
        """
        raise NotImplementedError

    def restore(self, stored: Archive, ratings: Ratings, settings: Settings) -> Scorer:
        """Return the scorer of a saved model. By default it is built again from `ratings` and `settings`.

        Override this to load faster. `stored` holds the arrays that the scorer's `learned` method gave.
        """
        return self.build(ratings, settings)

    def revise(self, old: Scorer, change: Change, ratings: Ratings, settings: Settings) -> Scorer:
        """Return the scorer after an update. By default it is built again from `ratings` and `settings`.

        Override this to update faster: start from the `old` scorer, without changing it, and learn again only the users
        and items that `change` names.
        """
        return self.build(ratings, settings)

    def ranges(self, ratings: Ratings, settings: Settings) -> Ranges:
        """Return what `tune` may try for each argument: a `Span` of numbers, or a list of alternatives to the default.

        `settings` are those of the untuned model, once fitted to `ratings`.
        """
        return {}

    def fit(
        self,
        ratings: RatingsLike,
        source: RatingsLike | None = None,
        item_source: RatingsLike | None = None,
        *,
        items: ItemsLike | Sequence[str] | None = None,
        y: None = None,
    ) -> Self:
        """Learn from `ratings`, and return the model. A fit that fails leaves it as it was.

        Parameters
        ----------
        ratings : Ratings, DataFrame or SciPy sparse matrix
        source : Ratings, DataFrame or SciPy sparse matrix, optional
            For CMF, UST and CST: the same users' ratings of other items. For RMGM: anyone's ratings, on any scale.
        item_source : Ratings, DataFrame or SciPy sparse matrix, optional
            For CST: other users' ratings of the same items.
        items : path, DataFrame, ItemTable or list of str, optional
            An item table, as `fastcf.read_items` reads it; or the columns of a DataFrame of ratings that describe the
            items. EASE and BPMF learn from it. Any model takes labels from it, and can use it in rules.
        y : None, optional
            There only for scikit-learn.
        """
        if y is not None:
            raise InputError("a recommender learns from the ratings alone, so y must be None")
        self.check()
        with blocks.limited(self.n_jobs):
            sources = self._check_sources(source=source, item_source=item_source)
            data = with_sources(with_items(as_ratings(ratings), items, ratings), sources, self.sources_apart)
            self._set_fitted(self.resolve_settings(), data.with_new_items() if self.uses_features else data, None)
        if self.summary:
            _log.info("%s", self.summary)
        return self

    def _check_sources(self, **given: RatingsLike | None) -> dict[str, RatingsLike]:
        """Check the data given from other domains, and return the arguments that are not None.

        Raise if the model needs one that is missing, or cannot use one that was given.
        """
        for name, source in given.items():
            if source is None and name in self.sources_needed and not self.sources_optional:
                raise InputError(f"this model learns from a second domain; give it as `{name}`")
            if source is not None and name not in self.sources_needed:
                raise InputError(f"this model cannot learn from a `{name}`")
        return {name: source for name, source in given.items() if source is not None}

    def _set_fitted(
        self,
        settings: Settings,
        ratings: Ratings,
        make: Callable[..., Scorer] | None,
        history: UpdateHistory = _NO_UPDATES,
    ) -> Self:
        """Get a scorer from `make(ratings, settings)`, and store it as the model's fitted state.

        If `make` is None, the model is learned from scratch, and chooses again the settings that come from the data.
        """
        if not len(ratings):
            raise InputError("there are no ratings to fit")
        kind = BY_FEEDBACK[settings.feedback]
        kind.require_usable(ratings)
        histories = kind.as_evidence(ratings)
        if make is None:
            settings, scorer = self._learn(histories, settings)
        else:
            scorer = make(histories, settings)
        self._fitted = kind(self._with_chosen_settings(settings, scorer), ratings, histories, scorer, history)
        return self

    def _learn(self, ratings: Ratings, settings: Settings) -> tuple[Settings, Scorer]:
        settings = self.calibrate(ratings, settings)
        return settings, self.build(ratings, settings)

    def _with_chosen_settings(self, settings: Settings, scorer: Scorer) -> Settings:
        """Return `settings`, with the values added that were chosen from the data while `scorer` was built."""
        return settings.replaced(**scorer.chosen())

    def _refit_settings(self, settings: Settings, scorer: Scorer) -> Settings:
        """Return the settings for a refit. Those derived from the size of the data are unset, to be derived again."""
        return settings.replaced(**{name: None for name in scorer.chosen() if getattr(self, name, 0) is None})

    def update(
        self,
        rows: RatingsLike | Path | None = None,
        items: ItemsLike | None = None,
        *,
        force: bool = False,
        **options: Any,
    ) -> Self:
        """Add ratings, which may bring new users and items, or add rows to the item table. Return the model.

        Other threads may go on reading, and an update that fails changes nothing. Once updates have added a tenth to
        the ratings, the model fits itself again.

        Parameters
        ----------
        rows : path, DataFrame or Ratings, optional
            A file or DataFrame is read as the model's own data was: with the same columns, spellings and rules.
        items : path, DataFrame or ItemTable, optional
            New products, or new cells for known ones. A column that this table lacks stays as it was.
        force : bool, default False
            Add the rows even if an earlier update added the very same ones. By default they are passed over, so that
            a job can safely be run again.
        **options
            Arguments of `fastcf.read`, such as `user_col`, for a table that differs from the model's data.
        """
        with _UPDATING, blocks.limited(self.n_jobs):
            if rows is None and items is None:
                raise InputError("give `update` new `rows`, new `items`, or both")
            fitted = self.fitted
            ratings, change, history = fitted.ratings, Change.none(fitted.ratings), fitted.history
            tables = [] if items is None else [read_more_items(items, ratings)]
            batch = None if rows is None else self._new_batch(rows, force, **options)
            if batch and batch.log is not None:
                ratings, change = extended(ratings, batch.log, batch.schema, self.sources_apart)
                history = UpdateHistory((*history.batches, batch.digest), history.events_since_fit + len(batch.log))
                if (described := batch.item_table) is not None:
                    tables.insert(0, described.over(described.ids.select(ratings.items.find(described.ids) >= 0)))
            elif not tables:
                return self
            for table in tables:
                ratings, change = with_item_rows(
                    ratings, change, table, self.with_settings(fitted.settings).uses_features
                )
            if history.has_drifted(ratings):
                return self._refit(fitted, ratings, history)
            settings = fitted.settings.replaced(n_jobs=self.n_jobs)
            return self._set_fitted(settings, ratings, partial(self.revise, fitted.scorer, change), history)

    def _new_batch(self, rows: RatingsLike | Path, force: bool, **options: Any) -> Batch | None:
        """Read and check the rows of an update. Return None if there are none, or if they were added before."""
        fitted = self.fitted
        batch = read_batch(rows, fitted.ratings, **options)
        if batch.log is None:
            _log.info("%s", batch.summary)
            return None
        if batch.digest in fitted.history.batches and not force:
            _log.warning("The model has these rows already, from an earlier update; force=True adds them again.")
            return None
        _log.log(logging.WARNING if batch.lost_rows else logging.INFO, "%s", batch.summary)
        has_times = batch.log.times is not None or batch.log.undated is not None
        loses_clock = fitted.ratings.has_clock and not batch.log.has_clock
        if self.uses_times and (not has_times or loses_clock):
            raise InputError("this model needs the new rows' times; name their column with `time_col`")
        return batch

    def forget(self, users: IdsLike | None = None, items: IdsLike | None = None, *, unknown: str = "error") -> Self:
        """Delete users or items, with all their ratings, and return the model.

        The model is fitted again to the ratings that it still holds, so nothing that it learned from them is left.

        Parameters
        ----------
        users, items : id or list of ids, optional
            Those to delete.
        unknown : {"error", "fallback"}, default "error"
            With "fallback", an id that the model does not hold is skipped.
        """
        with _UPDATING, blocks.limited(self.n_jobs):
            fitted = self.fitted
            skips_unknown = Lookup(unknown).forgives
            user_ids = held_ids(fitted.ratings, "user", users, skips_unknown)
            item_ids = held_ids(fitted.ratings, "item", items, skips_unknown)
            if not len(user_ids) and not len(item_ids):
                return self
            return self._refit(fitted, without(fitted.ratings, user_ids, item_ids), fitted.history)

    def _refit(self, old: Fitted, ratings: Ratings, history: UpdateHistory) -> Self:
        settings = self._refit_settings(old.settings, old.scorer).replaced(n_jobs=self.n_jobs)
        return self._set_fitted(settings, ratings, self.build, history._replace(events_since_fit=0))

    @property
    def fitted(self) -> Fitted:
        """Everything that `fit` produced, as one immutable object."""
        try:
            return self._fitted
        except AttributeError:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first") from None

    @property
    def settings(self) -> Settings:
        """The arguments that the model was fitted with, defaults included."""
        return self.fitted.settings

    @property
    def summary(self) -> str:
        """How the item table is used and what fitting chose from the data, in sentences. It may be empty."""
        fitted = self.fitted
        items = fitted.ratings.describe_items()
        if items and not self.uses_features:
            items += " This model takes labels and rules from the table, and does not learn from it."
        return " ".join(filter(None, [items, *fitted.settings.notes]))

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
        exclude: IdsLike | PairsLike | None = None,
        candidates: PairsLike | None = None,
        unknown: str = "error",
        fill: bool = True,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0,
        new_items: int = 0,
        client: Client | None = None,
    ) -> Ranking:
        """Return the best items for some users.

        Parameters
        ----------
        users : id or list of ids, optional
            By default, every user; or with `candidates`, those who have any.
        n : int, default 10
            The length of each list.
        exclude_seen : bool, default True
            Leave out the items that a user has.
        only : id or list of ids, optional
            The items to choose among. Like every rule, it applies before the cut.
        exclude : id, list of ids, or table, optional
            The items that nobody gets; or a table of user and item, for those that each user must not get.
        candidates : table or Ranking, optional
            A table of user and item. Each user's list holds only their own, and no other pair is scored.
        unknown : {"error", "fallback"}, default "error"
            With "fallback", an unknown user gets the list of someone with no history, and unknown items are
            skipped. The result's `unknown` counts both.
        fill : bool, default True
            Fill a list that would be short from the popular items.
        where : mapping, optional
            List only the items whose row in the item table fits, such as `{"genres": "Horror"}`. A list of values
            allows any of them. A value may also be a comparison, such as "<20" or "!=Horror".
        max_per : mapping, optional
            The most items in a list that share a value of a column, such as `{"brand": 2}`.
        diversity : float, default 0
            From 0 to 1: how much to avoid items that are like those earlier in the list. Try 0.4. Items are alike by
            their features, or without an item table, by their users. The scores are then no longer in order.
        new_items : int, default 0
            Reserve this many places for items that have no likes yet. The model must have learned from an item table.
        client : distributed.Client, optional
            Run on this Dask cluster.
        """
        fitted, lookup = self.fitted, Lookup(unknown)
        rules = Rules(exclude_seen, only, exclude, candidates, fill, where, max_per, diversity, new_items)
        recipients = self._users_under(rules, fitted, users, lookup)
        if client is None:
            ranking = ranking_for(fitted, recipients, n)
        else:
            ranking = lists_on_cluster(client, fitted, recipients, n).gather()
        ranking.unknown = lookup.unknown
        return ranking

    def write_recommendations(
        self,
        folder: Path,
        *,
        client: Client,
        users: IdsLike | None = None,
        n: int = 10,
        exclude_seen: bool = True,
        only: IdsLike | None = None,
        exclude: IdsLike | PairsLike | None = None,
        candidates: PairsLike | None = None,
        unknown: str = "error",
        fill: bool = True,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0,
        new_items: int = 0,
    ) -> int:
        """Make lists on a Dask cluster, and have its workers write them. Return the number of rows written.

        Parameters
        ----------
        folder : str or path
            A new or empty folder, for Parquet parts.
        client : distributed.Client
        users, only : id or list of ids, optional
        exclude : id, list of ids, or table, optional
        candidates : table or Ranking, optional
        n : int, default 10
        unknown : {"error", "fallback"}, default "error"
        where, max_per : mapping, optional
        diversity, new_items : number, default 0
        exclude_seen, fill : bool, default True
            As in `recommend`.
        """
        fitted = self.fitted
        rules = Rules(exclude_seen, only, exclude, candidates, fill, where, max_per, diversity, new_items)
        recipients = self._users_under(rules, fitted, users, Lookup(unknown))
        return lists_on_cluster(client, fitted, recipients, n).write(folder)

    def recommend_new(
        self,
        items: VisitorsLike,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        only: IdsLike | None = None,
        exclude: IdsLike | PairsLike | None = None,
        candidates: PairsLike | None = None,
        unknown: str = "error",
        fill: bool = True,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0,
        new_items: int = 0,
    ) -> Ranking:
        """Return the best items for a visitor whom the model has not seen, or for each of many. It needs no refit.

        Parameters
        ----------
        items : id, list of ids, mapping, or table
            The items that one visitor liked, oldest first, or `{item: rating}`. A table of user, item, and perhaps
            rating and time gives a list for each of its users, from those rows alone.
        n : int, default 10
        exclude_seen, fill : bool, default True
        only : id or list of ids, optional
        exclude : id, list of ids, or table, optional
        candidates : table or Ranking, optional
        where, max_per : mapping, optional
        diversity, new_items : number, default 0
        unknown : {"error", "fallback"}, default "error"
            As in `recommend`. A table of pairs needs `items` to be a table too.
        """
        fitted, lookup = self.fitted, Lookup(unknown)
        rules = Rules(exclude_seen, only, exclude, candidates, fill, where, max_per, diversity, new_items)
        recipients = visitors_as_recipients(fitted, items, lookup, self.n_jobs)
        ranking = ranking_for(fitted, rules.apply(fitted, recipients, lookup), n)
        ranking.for_visitors = True
        ranking.unknown = lookup.unknown
        return ranking

    def recommend_users(
        self, items: IdsLike | None = None, n: int = 10, *, exclude_seen: bool = True, unknown: str = "error"
    ) -> Ranking:
        """Return the users with the highest scores for each of some items, such as the customers to tell about it.

        Under a trend, the scores are those of the model itself, since a trend's cannot be compared between users.

        Parameters
        ----------
        items : id or list of ids, optional
            By default, every item.
        n : int, default 10
            The most users in each list. One for whom the model has no score is left out.
        exclude_seen : bool, default True
            Leave out the users who have the item.
        unknown : {"error", "fallback"}, default "error"
            With "fallback", an unknown item has an empty list.
        """
        return users_for(self.fitted, items, n, exclude_seen, Lookup(unknown), self.n_jobs)

    def similar_items(
        self,
        items: IdsLike | None = None,
        k: int = 10,
        *,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        unknown: str = "error",
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0,
        new_items: int = 0,
    ) -> Ranking:
        """Return the items that the model finds most similar to each of some items.

        Parameters
        ----------
        items : id or list of ids, optional
            By default, every item.
        k : int, default 10
            The length of each list. A model that keeps lists of neighbours can give no more than it kept.
        only, exclude : id or list of ids, optional
        where, max_per : mapping, optional
        diversity, new_items : number, default 0
            As in `recommend`.
        unknown : {"error", "fallback"}, default "error"
            With "fallback", an unknown item has an empty list, and is skipped in `only` and `exclude`.
        """
        fitted = self.fitted
        top, ids = fitted.scorer.similar_items, fitted.ratings.items
        rules = ItemRules(where, max_per, diversity, new_items), fitted.ratings
        return nearest(ids, top, items, k, self.n_jobs, only=only, exclude=exclude, unknown=unknown, rules=rules)

    def score_pairs(self, users: IdsLike, items: IdsLike) -> np.ndarray:
        """Return the score of each pair (users[i], items[i]), as a list would show it.

        If one side is a single id, it is paired with every id of the other side.
        """
        fitted = self.fitted
        rows, columns = _as_pairs(fitted.ratings.users.locate(users), fitted.ratings.items.locate(items))
        return fitted.score_pairs(fitted.known(rows, self.n_jobs), columns).astype(np.float32)

    def predict(self, users: IdsLike, items: IdsLike) -> np.ndarray:
        """Return the predicted rating of each pair (users[i], items[i]). Unknown ids fall back on the biases."""
        fitted = self.fitted
        rows, columns = _as_pairs(fitted.ratings.users.match(users), fitted.ratings.items.match(items))
        return fitted.predict(rows, columns, self.n_jobs)

    def score(self, test: RatingsLike) -> float:
        """Return how good the model is on `test`, where higher is better: nDCG@10, or minus the RMSE."""
        if hasattr(test, "tocoo") and getattr(test, "shape", None) != self.ratings.shape:
            raise InputError("a matrix's ids are its positions, so it must have the fitted shape; or use a DataFrame")
        name, sign = MAIN_METRIC[self.settings.feedback]
        return sign * evaluate(self, test)[name]

    def explain(self, user: IdLike, item: IdLike) -> pd.DataFrame:
        """Return a table of what makes up the score that `user` gets for `item`. Its contributions add up to the score.

        The largest comes first. Any remainder, such as the baseline, is the last row.
        """
        fitted = self.fitted
        query = fitted.known(_locate_one(fitted.ratings.users, user), self.n_jobs)
        return fitted.explain(query, _locate_one(fitted.ratings.items, item))[0].to_frame()

    def explain_new(self, items: IdsLike | Mapping[Id, float], item: IdLike) -> pd.DataFrame:
        """Return the reasons for the score of `item`, for a visitor who has `items`. See `recommend_new`."""
        fitted = self.fitted
        query = visitor_query(fitted, items, Lookup(), self.n_jobs)
        return fitted.explain(query, _locate_one(fitted.ratings.items, item))[0].to_frame()

    def with_reasons(self, ranking: Ranking, visitor: VisitorsLike | None = None) -> Ranking:
        """Return the same lists with a `reason` column, which says in words why each item is there.

        Parameters
        ----------
        ranking : Ranking
            Lists from this model.
        visitor : id, list of ids, mapping, or table, optional
            For the lists of visitors, the items that `recommend_new` was given.
        """
        explained = copy(ranking)
        explained.extras = {"reason": reasons_for(self.fitted, ranking, visitor, self.n_jobs)}
        return explained

    def save(self, path: Path) -> None:
        """Write the model to `path` as one .npz file, which `fastcf.load` opens. It appears whole or not at all."""
        persistence.save(path, self)

    def _users_under(self, rules: Rules, fitted: Fitted, users: IdsLike | None, lookup: Lookup) -> Recipients:
        """Look up the `users` who are to get lists, and attach the `rules` on which items their lists may hold."""
        rules, users = rules.with_default_users(users, fitted.ratings.schema)
        recipients = users_as_recipients(fitted, users, lookup, self.n_jobs)
        return rules.apply(fitted, recipients, lookup)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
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


def _locate_one(ids: Ids, key: IdLike) -> np.ndarray:
    found = ids.locate(key)
    if len(found) != 1:
        raise InputError(f"expected one {ids.noun}, not {len(found):,}")
    return found


def _as_pairs(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Line up user positions (`rows`) and item positions as pairs. A single user or item is repeated to match."""
    if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
        raise InputError(f"expected aligned pairs, not {len(rows):,} users and {len(columns):,} items")
    return tuple(np.broadcast_arrays(rows, columns))
