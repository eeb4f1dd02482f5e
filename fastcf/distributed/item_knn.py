"""ItemKNN over shards. The items are compared as for `similarity`, and their lists go to every worker."""

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.distributed import similarity
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.results import Block
from fastcf.distributed.shards import outline_of, plan, transposed
from fastcf.kernels.scoring.lists import Lists
from fastcf.models.knn import ItemKNN, runs_against_lists
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.similarities import compared
from fastcf.neighbors import require_values


def fit_item_knn(model: ItemKNN, settings: Settings, histories: Histories) -> Learned:
    session, measure = histories.session, model._measure(settings)
    require_values(measure, histories.header.has_values)
    k = min(settings.k, len(histories.header.items))
    by_user = histories.map(compared, measure)
    by_item = transposed(session, by_user, plan(outline_of(session, by_user).column_counts, k, session))
    del by_user
    prepared = similarity.prepare_shards(session, measure, by_item)
    blocks = similarity.compare_shards(session, measure, prepared, k, None)
    held = session.hold(settings)
    if any(session.results([session.submit(_runs_against_lists, held, shard) for shard in prepared], "")):
        blocks = similarity.scored_back(session, measure, prepared, blocks)
    lists = session.submit(_joined, *blocks)
    session.wait([lists], "Comparing")
    return Learned(_scorer, [(held, lists)] * len(histories.spans))


def _runs_against_lists(settings: Settings, shard: similarity.Shard) -> bool:
    return runs_against_lists(settings, shard[1])


def _joined(*blocks: Block) -> Lists:
    order = np.argsort(np.concatenate([rows for rows, _ in blocks]))
    neighbors = np.concatenate([lists.indices for _, lists in blocks])
    weights = np.concatenate([lists.scores for _, lists in blocks])
    return neighbors[order], weights[order]


def _scorer(histories: Ratings, settings: Settings, lists: Lists) -> Scorer:
    return ItemKNN()._graph_scorer(histories, settings, *lists)
