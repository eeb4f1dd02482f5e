"""All-pairs similarity, shard against shard."""

from collections.abc import Callable
from functools import reduce
from operator import add, itemgetter
from typing import Any

import numpy as np

from fastcf.cluster.results import Block
from fastcf.cluster.session import Session
from fastcf.kernels.similarity.engine import Comparison, Neighbors
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.selection import merge_order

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
