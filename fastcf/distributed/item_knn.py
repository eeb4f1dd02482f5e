"""Fitting ItemKNN on a cluster. The items are compared in shards, and all neighbour lists go to every worker."""

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.distributed import similarity
from fastcf.distributed.histories import Histories, Learned
from fastcf.distributed.results import Block
from fastcf.distributed.shards import matrix_stats, plan_comparison, transpose_shards
from fastcf.kernels.topk.lists import Lists
from fastcf.models.knn import ItemKNN, needs_reversed_scores
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Scorer
from fastcf.models.scorers.similarities import compared
from fastcf.neighbors import require_values


def fit_item_knn(model: ItemKNN, settings: Settings, histories: Histories) -> Learned:
    """Find every item's neighbours on the workers, and return what each shard needs to score its users."""
    session, measure = histories.session, model.measure_for(settings)
    require_values(measure, histories.header.has_values)
    k = min(settings.k, len(histories.header.items))
    by_user = histories.map(compared, measure)
    by_item = transpose_shards(
        session, by_user, plan_comparison(matrix_stats(session, by_user).column_counts, k, session)
    )
    del by_user
    prepared = similarity.prepare_shards(session, measure, by_item)
    blocks = similarity.compare_shards(session, measure, prepared, k, None)
    held = session.hold(settings)
    if any(session.results([session.submit(_shard_needs_reversed_scores, held, shard) for shard in prepared], "")):
        blocks = similarity.reverse_scores(session, measure, prepared, blocks)
    lists = session.submit(_join_blocks, *blocks)
    session.wait([lists], "Comparing")
    return Learned(_shard_scorer, [(held, lists)] * len(histories.spans))


def _shard_needs_reversed_scores(settings: Settings, shard: similarity.PreparedShard) -> bool:
    return needs_reversed_scores(settings, shard[1])


def _join_blocks(*blocks: Block) -> Lists:
    """Return the (neighbours, weights) of all items, in item order."""
    order = np.argsort(np.concatenate([rows for rows, _ in blocks]))
    neighbors = np.concatenate([lists.indices for _, lists in blocks])
    weights = np.concatenate([lists.scores for _, lists in blocks])
    return neighbors[order], weights[order]


def _shard_scorer(histories: Ratings, settings: Settings, lists: Lists) -> Scorer:
    """Return the scorer for one shard's users, given their ratings and the neighbour lists of all items."""
    return ItemKNN().ranking_scorer(histories, settings, *lists)
