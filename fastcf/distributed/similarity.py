"""All-pairs similarity on a cluster. Each task compares two shards, and each row's best neighbours are merged."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add, itemgetter
from typing import Any

import numpy as np

from fastcf.data.rating_scale import Scale
from fastcf.distributed import reading, shards
from fastcf.distributed.results import Block, Pending
from fastcf.distributed.session import Session
from fastcf.distributed.shards import Shard
from fastcf.errors import check_int
from fastcf.io.reading import as_ratings
from fastcf.io.writing import check_folder
from fastcf.kernels.similarity.engine import Comparison, Neighbors
from fastcf.kernels.similarity.metrics import Measure, PreparedRows
from fastcf.kernels.sparse.biases import Aggregator
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.selection import merge_order
from fastcf.neighbors import checked_measure, compared_values, require_values, resolve_request, with_chosen_support
from fastcf.types import Client, Future, IdsLike, PartsLike, Path, RatingsLike

PreparedShard = tuple[np.ndarray, PreparedRows]  # row positions, and those rows as the metric compares them


def write_similarity(
    ratings: RatingsLike | PartsLike,
    folder: Path,
    *,
    client: Client,
    k: int = 10,
    ids: IdsLike | None = None,
    **options: Any,
) -> int:
    """Compute `similarity` on a cluster, and have the workers write the result as Parquet parts.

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
    lists = neighbors_on_cluster(ratings, partial(checked_measure, **options), check_int("k", k), ids, client)
    return lists.write(folder)


def neighbors_on_cluster(
    ratings: RatingsLike | PartsLike, measure_for: Callable[..., Measure], k: int, ids: IdsLike | None, client: Client
) -> Pending:
    """Find the k nearest neighbours of `ids` (or of every row), and return the lists, which stay on the workers.

    `measure_for(scale=...)` gives the measure. It is a function because the rating scale is known only after reading.
    """
    session, by_item = Session(client), measure_for(scale=Scale()).rows_are_items
    if reading.is_in_parts(ratings):
        sharded = reading.shard_parts(reading.as_parts(ratings), by_item, k, session)
    else:
        sharded = shards.shard_ratings(as_ratings(ratings), by_item, k, session)
    measure = measure_for(scale=sharded.scale)
    require_values(measure, sharded.has_values)
    if sharded.scale.unrated is not None:
        sharded.shards[:] = [
            session.submit(_with_compared_values, shard, sharded.scale, measure) for shard in sharded.shards
        ]
    measure = with_chosen_support(measure, _aggregator(session, sharded.shards))
    rows, k, names = resolve_request(sharded.ids, ids, k, measure)
    blocks = compare_shards(session, measure, prepare_shards(session, measure, sharded.shards), k, rows)
    return Pending(session, sharded.ids, sharded.ids, rows, k, names, blocks)


def _with_compared_values(shard: Shard, scale: Scale, measure: Measure) -> Shard:
    """Return `shard` with the likes that have no rating dropped or given a typical value, as the metric requires."""
    return shard[0], compared_values(shard[1], scale, measure)


def _aggregator(session: Session, shards: list[Future]) -> Aggregator:
    """Return a function that applies another to every shard on the workers, and adds up the results."""

    def aggregate(function: Callable[[CSR], Any]) -> Any:
        held = session.hold(function)
        return reduce(add, session.results([session.submit(_apply_to_matrix, held, shard) for shard in shards], ""))

    return aggregate


def prepare_shards(session: Session, measure: Measure, shards: list[Future]) -> list[Future]:
    """Return futures of the shards, weighted and centred as the metric needs. The list `shards` is emptied."""
    prepare = session.hold(measure.preparer(_aggregator(session, shards)))
    prepared = [session.submit(_prepare_shard, prepare, shard) for shard in shards]
    shards.clear()  # so that the cluster can drop the unprepared ones
    return prepared


def _apply_to_matrix(function: Callable[[CSR], Any], shard: Shard) -> Any:
    return function(shard[1])


def _prepare_shard(prepare: Callable[[CSR], PreparedRows], shard: Shard) -> PreparedShard:
    return shard[0], prepare(shard[1])


def compare_shards(
    session: Session, measure: Measure, prepared: list[Future], k: int, wanted: np.ndarray | None
) -> list[Future]:
    """Compare all pairs of shards, and return a future of each shard's finished `Block` of k-nearest lists.

    Lists are made for the rows in `wanted`, or for all rows if it is None.
    """
    best: dict[int, Future] = {}
    progress_markers = []
    for first in range(len(prepared)):
        for second in range(first if wanted is None else 0, len(prepared)):
            pair = session.submit(
                _compare_pair, measure, k, wanted, prepared[first], None if first == second else prepared[second]
            )
            progress_markers.append(
                session.submit(len, pair, priority=1)
            )  # shows progress without keeping the pair's lists
            is_both_ways = first != second and wanted is None
            for place, shard in enumerate([first, second] if is_both_ways else [first]):
                block = session.submit(itemgetter(place), pair, priority=1)
                best[shard] = session.submit(_merge_blocks, best[shard], block, priority=1) if shard in best else block
    session.wait(progress_markers, "Comparing")
    return list(best.values())


def _compare_pair(
    measure: Measure, k: int, wanted: np.ndarray | None, first: PreparedShard, second: PreparedShard | None
) -> list[Block]:
    """Return the k nearest rows in shard `second` for each row of shard `first`, as a list of one or two blocks.

    If `second` is None, the first shard is compared with itself. If `wanted` is given, only those rows get lists.
    Otherwise two different shards give a second block, with the lists in the opposite direction.
    """
    details = measure.has_details
    rows, queries = first[0], first[1].borrowed()
    others, candidates = (rows, queries) if second is None else (second[0], second[1].borrowed())
    if second is None or wanted is not None:
        picks = None if wanted is None else np.flatnonzero(np.isin(rows, wanted))
        lists = Comparison.between(measure, queries, candidates).top(k, picks, 1, details)
        return [_with_global_indices(rows if picks is None else rows[picks], lists, others)]
    # The second shard has the shorter rows, which are the cheaper ones to query with.
    backward, forward = Comparison.between(measure, candidates, queries).top_both_ways(k, 1, details)
    return [_with_global_indices(rows, forward, others), _with_global_indices(others, backward, rows)]


def _with_global_indices(rows: np.ndarray, lists: Neighbors, candidates: np.ndarray) -> Block:
    """Return the block of `rows`, with neighbour indices converted from one shard's to the whole matrix's.

    `candidates` holds that shard's row positions. Padding (-1) is kept.
    """
    return rows, lists._replace(indices=np.append(candidates, -1).astype(np.int32)[lists.indices])


def _merge_blocks(one: Block, other: Block) -> Block:
    """Merge two blocks for the same rows, keeping each row's k best neighbours."""
    (rows, a), (_, b) = one, other
    order = merge_order(a.indices, a.scores, b.indices, b.scores)

    def best(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.hstack([first, second]).take(order)

    details = {name: best(values, b.details[name]) for name, values in a.details.items()}
    return rows, Neighbors(best(a.indices, b.indices), best(a.scores, b.scores), details)


def reverse_scores(session: Session, measure: Measure, prepared: list[Future], blocks: list[Future]) -> list[Future]:
    """Return futures of `blocks` with each score recomputed in the other direction, from the neighbour to the row."""
    for other in prepared:
        blocks = [
            session.submit(_reverse_block_scores, measure, *each, other) for each in zip(blocks, prepared, strict=True)
        ]
    return blocks


def _reverse_block_scores(measure: Measure, block: Block, own: PreparedShard, other: PreparedShard) -> Block:
    """Return `block`, the lists of shard `own`, with reversed scores for the neighbours that are in shard `other`."""
    rows, lists = block
    owners, ranks = np.nonzero(np.isin(lists.indices, other[0]))
    listed = np.searchsorted(other[0], lists.indices[owners, ranks])
    scores = lists.scores.copy()
    scores[owners, ranks] = Comparison.between(measure, other[1].borrowed(), own[1].borrowed()).at(listed, owners, 1)
    return rows, lists._replace(scores=scores)
