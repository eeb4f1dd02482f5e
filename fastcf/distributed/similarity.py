"""All-pairs similarity, shard against shard."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import add, itemgetter
from typing import Any

import numpy as np

from fastcf.data.rating_scale import Scale
from fastcf.distributed import reading, shards
from fastcf.distributed.results import Block, Pending
from fastcf.distributed.session import Session
from fastcf.errors import check_int
from fastcf.io.reading import as_ratings
from fastcf.io.safe_writing import check_folder
from fastcf.kernels.similarity.engine import Comparison, Neighbors
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.selection import merge_order
from fastcf.neighbors import asked_rows, checked_measure, compared_values, require_values
from fastcf.types import Client, IdsLike, PartsLike, Path, RatingsLike

Shard = tuple[np.ndarray, PreparedRows]


def _applied(function: Callable[[CSR], Any], shard: tuple[np.ndarray, CSR]) -> Any:
    return function(shard[1])


def _prepared(prepare: Callable[[CSR], PreparedRows], shard: tuple[np.ndarray, CSR]) -> Shard:
    return shard[0], prepare(shard[1])


def _block(rows: np.ndarray, lists: Neighbors, candidates: np.ndarray) -> Block:
    """Lists within a shard, as positions in the whole."""
    return rows, lists._replace(indices=np.append(candidates, -1).astype(np.int32)[lists.indices])


def _compared(measure: Measure, k: int, wanted: np.ndarray | None, first: Shard, second: Shard | None) -> list[Block]:
    """The first shard's lists of the second's rows, or of its own; unless `wanted`, the reverse too."""
    details = measure.metric.corated
    rows, queries = first[0], first[1].borrowed()
    others, candidates = (rows, queries) if second is None else (second[0], second[1].borrowed())
    if second is None or wanted is not None:
        picks = None if wanted is None else np.flatnonzero(np.isin(rows, wanted))
        lists = Comparison.between(measure, queries, candidates).top(k, picks, 1, details)
        return [_block(rows if picks is None else rows[picks], lists, others)]
    # The second shard has the shorter rows, which are the cheaper ones to query with.
    back, there = Comparison.between(measure, candidates, queries).top_both_ways(k, 1, details)
    return [_block(rows, there, others), _block(others, back, rows)]


def _merged(one: Block, other: Block) -> Block:
    (rows, a), (_, b) = one, other
    order = merge_order(a.indices, a.scores, b.indices, b.scores)

    def best(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.hstack([first, second]).take(order)

    details = {name: best(values, b.details[name]) for name, values in a.details.items()}
    return rows, Neighbors(best(a.indices, b.indices), best(a.scores, b.scores), details)


def prepare_shards(session: Session, measure: Measure, shards: list[Any]) -> list[Any]:
    """Futures of the shards, ready to be compared. It empties `shards`."""

    def aggregate(function: Callable[[CSR], Any]) -> Any:
        held = session.hold(function)
        return reduce(add, session.results([session.submit(_applied, held, shard) for shard in shards], ""))

    prepare = session.hold(measure.preparer(aggregate))
    prepared = [session.submit(_prepared, prepare, shard) for shard in shards]
    shards.clear()  # so that the cluster can drop the unprepared ones
    return prepared


def compare_shards(
    session: Session, measure: Measure, prepared: list[Any], k: int, wanted: np.ndarray | None
) -> list[Any]:
    """Futures of each shard's finished lists: of all its rows, or of those in `wanted`."""
    best: dict[int, Any] = {}
    ticks = []
    for first in range(len(prepared)):
        for second in range(first if wanted is None else 0, len(prepared)):
            pair = session.submit(
                _compared, measure, k, wanted, prepared[first], None if first == second else prepared[second]
            )
            ticks.append(session.submit(len, pair, priority=1))  # progress, without keeping the pair's lists
            for place, shard in enumerate([first] if first == second or wanted is not None else [first, second]):
                block = session.submit(itemgetter(place), pair, priority=1)
                best[shard] = session.submit(_merged, best[shard], block, priority=1) if shard in best else block
    session.wait(ticks, "Comparing")
    return list(best.values())


def _scored_back(measure: Measure, block: Block, own: Shard, other: Shard) -> Block:
    """The same lists, in which each of the other shard's rows has its score of the list's owner."""
    rows, lists = block
    owners, ranks = np.nonzero(np.isin(lists.indices, other[0]))
    listed = np.searchsorted(other[0], lists.indices[owners, ranks])
    scores = lists.scores.copy()
    scores[owners, ranks] = Comparison.between(measure, other[1].borrowed(), own[1].borrowed()).at(listed, owners, 1)
    return rows, lists._replace(scores=scores)


def scored_back(session: Session, measure: Measure, prepared: list[Any], blocks: list[Any]) -> list[Any]:
    """Every shard's lists, with each score running from the neighbour to the row."""
    for other in prepared:
        blocks = [session.submit(_scored_back, measure, *each, other) for each in zip(blocks, prepared, strict=True)]
    return blocks


def write_similarity(
    ratings: RatingsLike | PartsLike,
    folder: Path,
    *,
    client: Client,
    k: int = 10,
    ids: IdsLike | None = None,
    **options: Any,
) -> int:
    """As `similarity` on a cluster, but the workers write the result as Parquet parts.

    Parameters
    ----------
    ratings : Ratings, DataFrame, SciPy sparse matrix, path, Dask DataFrame or Parts
        As in `similarity`.
    folder : str or path
        Where to write, on a file system that the workers share. It appears only once complete.
    client : distributed.Client
        The Dask cluster to run on.
    k : int, default 10
        The most neighbours in a list.
    ids : id, label or a list of them, optional
        Whose neighbours to find. By default, everyone's.
    **options
        `metric`, `between`, `min_support`, `shrinkage` and the settings, as in `similarity`.

    Returns
    -------
    int
        The number of rows written.
    """
    check_folder(folder)
    return neighbors_on_cluster(ratings, partial(checked_measure, **options), check_int("k", k), ids, client).write(
        folder
    )


def neighbors_on_cluster(
    ratings: RatingsLike | PartsLike, measure_for: Callable[..., Measure], k: int, ids: IdsLike | None, client: Client
) -> Pending:
    cluster, by_item = Session(client), measure_for(scale=Scale()).rows_are_items
    if reading.is_in_parts(ratings):
        sharded = reading.from_parts(reading.as_parts(ratings), by_item, k, cluster)
    else:
        sharded = shards.from_ratings(as_ratings(ratings), by_item, k, cluster)
    measure = measure_for(scale=sharded.scale)
    require_values(measure, sharded.has_values)
    if sharded.scale.unrated is not None:
        sharded.shards[:] = [cluster.submit(_compared_shard, shard, sharded.scale, measure) for shard in sharded.shards]
    rows, k, names = asked_rows(sharded.ids, ids, k, measure)
    blocks = compare_shards(cluster, measure, prepare_shards(cluster, measure, sharded.shards), k, rows)
    return Pending(cluster, sharded.ids, sharded.ids, rows, k, names, blocks)


def _compared_shard(shard: tuple[np.ndarray, CSR], scale: Scale, measure: Measure) -> tuple[np.ndarray, CSR]:
    return shard[0], compared_values(shard[1], scale, measure)
