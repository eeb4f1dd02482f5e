"""From parts to lists: fitting on the workers, and listing each user where their history lies."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcf.data.lookup import Lookup, Unknown
from fastcf.data.ratings import Ratings
from fastcf.distributed.als import fit_als
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.item_knn import fit_item_knn
from fastcf.distributed.reading import as_parts, is_in_parts
from fastcf.distributed.results import Block, Pending, in_batches
from fastcf.distributed.session import Session
from fastcf.errors import InputError, check_int
from fastcf.io.safe_writing import check_folder
from fastcf.kernels.jit import frozen
from fastcf.kernels.similarity.engine import Neighbors
from fastcf.kernels.sparse.building import pack
from fastcf.models.als import ALS
from fastcf.models.base import Recommender
from fastcf.models.knn import ItemKNN
from fastcf.models.params import Settings
from fastcf.models.registry import name_of
from fastcf.models.scorers.base import Scorer
from fastcf.models.serving.fitted import BY_FEEDBACK, Fitted
from fastcf.models.serving.recommend import ranking_of
from fastcf.models.serving.request import Audience, Group, Rules, as_pair_table, of_users

if TYPE_CHECKING:
    from fastcf.types import Client, IdsLike, PairsLike, PartsLike, Path, RatingsLike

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


def fitter_of(model: Recommender) -> Fitter:
    """What fits `model` on the workers. It is an error if nothing does."""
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


class _Whole(NamedTuple):
    """What the lists of some users need to know of all."""

    settings: Settings
    like_counts: np.ndarray
    scale: tuple[float, float]

    def fitted(self, ratings: Ratings, scorer_of: Callable[[Ratings], Scorer]) -> Fitted:
        kind = BY_FEEDBACK[self.settings.feedback]
        histories = kind.as_evidence(ratings)
        return kind(self.settings, ratings, histories, scorer_of(histories)).among(self.like_counts, self.scale)


class _Order(NamedTuple):
    """Whose lists are wanted, and under which rules."""

    whole: _Whole
    audience: Audience
    rules: Rules
    n: int


def lists_from_parts(
    parts: PartsLike,
    model: Recommender,
    client: Client,
    users: IdsLike | None = None,
    *,
    n: int = 10,
    exclude_seen: bool = True,
    only: IdsLike | None = None,
    exclude: IdsLike | PairsLike | None = None,
    candidates: PairsLike | None = None,
    unknown: str = "error",
    fill: bool = True,
) -> tuple[Pending, Unknown]:
    """The lists of `recommend`, on the workers, and the counts of the unknown ids."""
    fit, settings, lookup = fitter_of(model), model.resolve_settings(), Lookup(unknown)
    n, offered = check_int("n", n), as_pair_table("candidates", candidates, None)
    histories = Histories(as_parts(parts), Session(client))
    whole, items = _whole(settings, histories), histories.header.items
    # The ids alone settle who is asked for, so a mistake there is found before the fit.
    blank = whole.fitted(histories.header.blank(), lambda _: Scorer())
    audience = of_users(blank, offered.users if users is None and offered is not None else users, lookup, 1)
    rules = Rules.of(audience, lookup, exclude_seen, only, exclude, offered, fill)
    order = _Order(whole, audience, rules, min(n, len(items)))
    blocks = _blocks(histories, fit(model, settings, histories), order)
    assert audience.ids is not None
    pending = Pending(histories.session, audience.ids, items, audience.rows, order.n, ("user", "item"), blocks)
    return pending, lookup.unknown


def _whole(settings: Settings, histories: Histories) -> _Whole:
    header = histories.header
    # Ratings can be learned from just if their lowest and their highest can.
    extremes = header.ratings(pack([0, 1], [0, 0], histories.scale, (2, len(header.items))))
    BY_FEEDBACK[settings.feedback].require_usable(extremes)
    return _Whole(settings, reduce(add, histories.collect(_like_counts, settings.feedback)), histories.scale)


def _like_counts(ratings: Ratings, feedback: str) -> np.ndarray:
    return BY_FEEDBACK[feedback].as_evidence(ratings).likes.column_counts


def _blocks(histories: Histories, learned: Learned, order: _Order) -> list[Any]:
    """Futures of the lists. Strangers go with the first shard."""
    held, asked = histories.session.hold(order), np.unique(order.audience.rows)
    shard_of = np.searchsorted(histories.header.edges[1:], order.audience.groups[0].rows(asked), side="right")
    return [
        histories.submit(shard, _listed, held, histories.spans[shard], some, learned.scorer, *learned.arguments[shard])
        for shard in np.unique(shard_of).tolist() or [0]
        for some in in_batches(asked[shard_of == shard], order.n)
    ]


def _listed(
    ratings: Ratings, order: _Order, span: tuple[int, int], asked: np.ndarray, scorer: Callable, *learned: Any
) -> Block:
    """The lists of the `asked` positions among the audience's ids. The shard's users are a group of their own."""
    fitted = order.whole.fitted(ratings, lambda histories: scorer(histories, *learned))
    ids, _, (known, *strangers) = order.audience
    assert ids is not None
    users = known.rows(np.arange(len(ids)))
    row_of = np.where((users >= span[0]) & (users < span[1]), users - span[0], -1)
    rows = row_of[asked]
    groups = Group(fitted.known(rows[rows >= 0], 1), row_of), *strangers
    rules = order.rules._replace(allowed=frozen(order.rules.allowed, np.float64))  # it arrives writable
    ranking = ranking_of(fitted, Audience(ids, asked, tuple(map(rules.applied, groups))), order.n)
    return asked, Neighbors(ranking.indices, ranking.scores, {})
