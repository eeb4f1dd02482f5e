"""Recommending on a Dask cluster, from a model that is already fitted or from one that the workers fit."""

from collections.abc import Callable
from copy import copy
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastcf.data.lookup import Lookup, Unknown
from fastcf.data.ratings import Ratings
from fastcf.distributed.als import fit_als
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.item_knn import fit_item_knn
from fastcf.distributed.reading import as_parts, is_in_parts
from fastcf.distributed.results import Block, Pending, in_batches, lists_in_blocks
from fastcf.distributed.session import Session
from fastcf.errors import InputError, check_int
from fastcf.io.writing import check_folder
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.engine import Neighbors
from fastcf.kernels.sparse.csr import pack
from fastcf.kernels.topk.lists import Lists
from fastcf.models.als import ALS
from fastcf.models.base import Recommender
from fastcf.models.knn import ItemKNN
from fastcf.models.params import Settings
from fastcf.models.registry import name_of
from fastcf.models.scorers.base import Scorer
from fastcf.models.serving.fitted_model import BY_FEEDBACK, Fitted
from fastcf.models.serving.recommend import COLUMNS, list_length, lists_for, ranking_for
from fastcf.models.serving.request import QueryGroup, Recipients, ResolvedRules, Rules, users_as_recipients
from fastcf.types import Client, IdsLike, PartsLike, Path, RatingsLike

Fitter = Callable[[Any, Settings, Histories], Learned]

_FITTERS: dict[type, Fitter] = {ALS: fit_als, ItemKNN: fit_item_knn}  # a subclass may learn something else


def write_recommendations(
    ratings: PartsLike | RatingsLike, folder: Path, *, model: Recommender, client: Client, **options: Any
) -> int:
    """Fit a model on a cluster, and have the workers write its lists as Parquet parts.

    Parameters
    ----------
    ratings : path, Dask DataFrame or Parts
        Workers read these, and no one process holds them. Any other ratings are fitted to in this process.
    folder : str or path
        Where to write, on a file system that the workers share. It appears only once complete.
    model : ALS or ItemKNN
        Only its arguments are used, and it is not changed.
    client : distributed.Client
        The Dask cluster to run on.
    **options
        `users`, `n`, `exclude_seen`, `only`, `exclude`, `candidates`, `unknown` and `fill`, as in `recommend`.

    Returns
    -------
    int
        The number of rows written.
    """
    check_folder(folder)
    if not isinstance(model, Recommender):
        raise InputError(f"`model` must be a model, such as fastcf.ALS(), not {model!r}")
    if is_in_parts(ratings):
        return lists_from_parts(ratings, model, client, **options)[0].write(folder)
    return copy(model).fit(ratings).write_recommendations(folder, client=client, **options)


def lists_on_cluster(client: Client, fitted: Fitted, recipients: Recipients, n: int) -> Pending:
    """Start making the lists of a model that is already fitted. Each worker gets the model, and some of the users."""
    assert recipients.ids is not None
    n = list_length(fitted, n)

    def lists_of(rows: np.ndarray) -> Lists:
        return lists_for(fitted, recipients, rows, n, n_jobs=1)

    return lists_in_blocks(client, lists_of, recipients.ids, fitted.ratings.items, recipients.rows, n)


def fitter_of(model: Recommender) -> Fitter:
    """Return the function that fits `model` on the workers. Raise if it can be fitted only on one machine."""
    settings, name = model.resolve_settings(), name_of(model)
    if type(model) not in _FITTERS:
        why = f"{name} needs all the ratings in one process, and workers fit only als and item-knn, with no trend"
    elif settings.feedback == "explicit" and type(model) is ItemKNN:
        why = 'with `feedback="explicit"`, item-knn needs all the ratings in one process'
    elif settings.feedback == "explicit" and not settings.biases:
        why = 'with `feedback="explicit"` and no biases, als needs all the ratings in one process'
    else:
        return _FITTERS[type(model)]
    raise InputError(f"{why}; fit it on one machine, and then a cluster can make its lists")


class _Totals(NamedTuple):
    """Facts about the whole data that each shard needs to make its users' lists."""

    settings: Settings
    like_counts: np.ndarray
    scale: tuple[float, float]

    def fitted(self, ratings: Ratings, scorer_of: Callable[[Ratings], Scorer]) -> Fitted:
        kind = BY_FEEDBACK[self.settings.feedback]
        histories = kind.as_evidence(ratings)
        return kind(self.settings, ratings, histories, scorer_of(histories)).among(self.like_counts, self.scale)


class _ListJob(NamedTuple):
    """The lists to make: who gets them, under which rules, and how long they are."""

    totals: _Totals
    recipients: Recipients
    rules: ResolvedRules
    n: int


def lists_from_parts(
    parts: PartsLike,
    model: Recommender,
    client: Client,
    users: IdsLike | None = None,
    *,
    n: int = 10,
    unknown: str = "error",
    **options: Any,
) -> tuple[Pending, Unknown]:
    """Fit `model` on the workers and start making lists there. Return them, and the counts of unknown ids.

    The other arguments are those of `Recommender.recommend`.
    """
    fit, settings, lookup = fitter_of(model), model.resolve_settings(), Lookup(unknown)
    n = check_int("n", n)
    rules, users = Rules(**options).with_default_users(users, None)
    if rules.where or rules.max_per or rules.diversity or rules.new_items:
        raise InputError("`where`, `max_per`, `diversity` and `new_items` need a model that was fitted on one machine")
    histories = Histories(as_parts(parts), Session(client))
    totals, items = _totals(settings, histories), histories.header.items
    # The ids alone settle who is asked for, so a mistake there is found before the fit.
    blank = totals.fitted(histories.header.blank(), lambda _: Scorer())
    recipients = users_as_recipients(blank, users, lookup, 1)
    job = _ListJob(totals, recipients, rules.resolve(blank, recipients, lookup), min(n, len(items)))
    blocks = _submit_lists(histories, fit(model, settings, histories), job)
    assert recipients.ids is not None
    pending = Pending(histories.session, recipients.ids, items, recipients.rows, job.n, COLUMNS, blocks)
    return pending, lookup.unknown


def _totals(settings: Settings, histories: Histories) -> _Totals:
    header = histories.header
    # Ratings can be learned from just if their lowest and their highest can.
    extremes = header.ratings(pack([0, 1], [0, 0], histories.scale, (2, len(header.items))))
    BY_FEEDBACK[settings.feedback].require_usable(extremes)
    return _Totals(settings, reduce(add, histories.collect(_like_counts, settings.feedback)), histories.scale)


def _like_counts(ratings: Ratings, feedback: str) -> np.ndarray:
    return BY_FEEDBACK[feedback].as_evidence(ratings).likes.column_counts


def _submit_lists(histories: Histories, learned: Learned, job: _ListJob) -> list[Any]:
    """Submit a task for each batch of users, to the worker with their shard. Unknown users go to the first shard."""
    held, asked = histories.session.hold(job), np.unique(job.recipients.rows)
    shard_of = np.searchsorted(histories.header.edges[1:], job.recipients.groups[0].rows(asked), side="right")
    return [
        histories.submit(
            shard, _lists_of_shard, held, histories.spans[shard], some, learned.scorer, *learned.arguments[shard]
        )
        for shard in np.unique(shard_of).tolist() or [0]
        for some in in_batches(asked[shard_of == shard], job.n)
    ]


def _lists_of_shard(
    ratings: Ratings, job: _ListJob, span: tuple[int, int], asked: np.ndarray, scorer: Callable, *learned: Any
) -> Block:
    """Make, on a worker, the lists of the users at the positions `asked` among all who get lists in `job`.

    `ratings` holds one shard of the model's users, and `span` is their (start, stop) range of positions.
    """
    fitted = job.totals.fitted(ratings, lambda histories: scorer(histories, *learned))
    ids, _, (known, *unknown_users) = job.recipients
    assert ids is not None
    users = known.rows(np.arange(len(ids)))
    row_of = np.where((users >= span[0]) & (users < span[1]), users - span[0], -1)
    rows = row_of[asked]
    groups = QueryGroup(fitted.known(rows[rows >= 0], 1), row_of), *unknown_users
    rules = job.rules._replace(allowed=frozen(job.rules.allowed, np.float64))  # it arrives writable
    ranking = ranking_for(fitted, rules.apply(Recipients(ids, asked, groups)), job.n)
    return asked, Neighbors(ranking.indices, ranking.scores, {})
