"""The weighted mean of the k nearest raters, for every target at once.

`prediction` selects the nearest anew for each pair. Here a subject's neighbours are put in order once. Then either
they are walked, nearest first, or many subjects pass over each target's raters together (see `nearest_lanes`).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcf.kernels import costs
from fastcf.kernels.jit import inlined, kernel
from fastcf.kernels.scoring.nearest_lanes import LANES, NO_RANK, raise_limits, sum_under
from fastcf.kernels.scoring.prediction import Stream
from fastcf.kernels.simd import aligned
from fastcf.kernels.sparse.csr import CSR, Rows
from fastcf.kernels.topk import shortlist as short
from fastcf.runtime import blocks, progress

_SIMILARITIES = 1 << 23  # held at once
_LAST_KEY = np.iinfo(np.int64).max

# Takes a slice of the subjects and their means, subjects x targets, which it may read only during the call.
TakeMeans = Callable[[slice, np.ndarray], None]


class _Scratch(NamedTuple):
    keys: np.ndarray  # for each subject, its neighbours as the keys of a shortlist
    counts: np.ndarray  # how many each has
    means: np.ndarray
    running: np.ndarray  # for the walk: each target's two sums and its count; all 0 between subjects


class _Panels(NamedTuple):
    ranks: np.ndarray
    similarities: np.ndarray
    limits: np.ndarray
    sums: np.ndarray


def _new_scratch(subjects: int, targets: int, neighbors: int) -> _Scratch:
    return _Scratch(
        keys=np.empty((subjects, neighbors), np.int64),
        counts=np.empty(subjects, np.int64),
        means=np.empty((subjects, targets)),
        running=np.zeros((targets, 3)),
    )


def _new_panels(neighbors: int) -> _Panels:
    return _Panels(
        ranks=aligned(neighbors * LANES, np.uint16),
        similarities=aligned(neighbors * LANES, np.float32),
        limits=aligned(LANES, np.uint16),
        sums=aligned(2 * LANES, np.float64),
    )


@kernel
def _find_neighbors(similarities: np.ndarray, lengths: np.ndarray, scratch: _Scratch) -> tuple[int, int]:
    """Key those above 0, padded to one length. Return that length, and the sum of their `lengths`."""
    longest = entries = 0
    for place in range(len(similarities)):
        line, keys, count = similarities[place], scratch.keys[place], 0
        for other in range(len(line)):  # three loops, since the first and the last vectorise
            keys[other] = short.key_of(line[other], other)
        for other in range(len(line)):
            keys[np.uint32(count)] = keys[other]
            count += line[other] > 0
        for other in range(len(line)):
            entries += lengths[other] if line[other] > 0 else 0
        scratch.counts[place], longest = count, max(longest, count)
    for place in range(len(similarities)):
        for at in range(scratch.counts[place], longest):
            scratch.keys[place, at] = _LAST_KEY
    return longest, entries


@inlined
def _mean(weighted: float, weights: float, damping: float) -> float:
    return weighted / (weights + damping if weights > 0 else 1.0)


@kernel
def _walk(subjects: int, rated: Rows, k: int, damping: float, scratch: _Scratch) -> None:
    running = scratch.running
    for place in range(subjects):
        for key in scratch.keys[place, : scratch.counts[place]]:
            other, similarity = short.tag_of(key), np.float64(short.score_of(key))
            for entry in range(rated.indptr[other], rated.indptr[other + 1]):
                target = rated.indices[entry]
                if running[target, 2] < k:
                    running[target, 0] += similarity * rated.data[entry]
                    running[target, 1] += similarity
                    running[target, 2] += 1
        for target in range(len(running)):
            scratch.means[place, target] = _mean(running[target, 0], running[target, 1], damping)
            running[target, 0] = running[target, 1] = running[target, 2] = 0


@kernel
def _pass_together(
    subjects: int, longest: int, raters: Rows, k: int, damping: float, scratch: _Scratch, panels: _Panels
) -> None:
    ranks, similarities, limits, sums = panels
    for i in range(len(ranks)):
        ranks[i] = NO_RANK
    for lane in range(subjects):
        for rank, key in enumerate(scratch.keys[lane, : scratch.counts[lane]]):
            cell = np.uint64(LANES * np.int64(short.tag_of(key)) + lane)
            ranks[cell], similarities[cell] = rank, short.score_of(key)
    first_step = 1
    while 4 * first_step <= longest:
        first_step *= 4
    for target in range(len(raters.indptr) - 1):
        span = slice(raters.indptr[target], raters.indptr[target + 1])
        others = raters.indices[span]
        step = first_step if min(len(others), longest) > k else 0
        for lane in range(LANES):
            limits[lane] = 0 if step else NO_RANK
        while step:
            raise_limits(ranks, others, k, step, limits)
            step >>= 2
        sum_under(ranks, similarities, others, raters.data[span], limits, sums)
        for lane in range(LANES):
            sums[lane] = _mean(sums[lane], sums[LANES + lane], damping)
        for lane in range(subjects):
            scratch.means[lane, target] = sums[lane]


def _is_walk_cheaper(entries: int, raters: CSR) -> bool:
    return costs.WALKED_RATING * entries < costs.RATING_IN_LANES * raters.nnz


def neighbor_means(
    stream: Stream,
    subjects: np.ndarray,
    raters: CSR,
    k: int,
    damping: float,
    among_raters: bool,
    take: TakeMeans,
    n_jobs: int,
) -> None:
    """Hand `take` sum(similarity * value) / (sum(similarity) + damping), for each subject and row of `raters`.

    The sums are those of `neighbour_sums`, whose arguments these are. `take` is called from several threads.
    """
    (targets, neighbors), rated = raters.shape, raters.transpose(n_jobs)
    k, damping = min(k, neighbors), float(damping)
    step = max(_SIMILARITIES // (LANES * neighbors + 1), 2) * LANES
    similarities = np.empty((min(step, len(subjects)), neighbors), np.float32)
    thread_scratch = blocks.per_thread(lambda: _new_scratch(min(LANES, len(subjects)), targets, neighbors))
    thread_panels = blocks.per_thread(lambda: _new_panels(neighbors))

    def task(start: int, tiles: slice) -> None:
        scratch = thread_scratch()
        for first in range(tiles.start * LANES, tiles.stop * LANES, LANES):
            count = min(LANES, len(subjects) - start - first)
            longest, entries = _find_neighbors(similarities[first : first + count], rated.row_counts, scratch)
            scratch.keys[:count, :longest].sort()
            if longest > NO_RANK or _is_walk_cheaper(entries, raters):
                _walk(count, rated.arrays, k, damping, scratch)
            else:
                _pass_together(count, longest, raters.arrays, k, damping, scratch, thread_panels())
            take(slice(start + first, start + first + count), scratch.means[:count])

    tile_cost = costs.RATING_IN_LANES * (raters.nnz + LANES * (neighbors + targets))
    for start in range(0, len(subjects), step):
        some = subjects[start : start + step]
        with progress.watch(lambda *_: None):  # the progress of one step would mislead
            stream(some, similarities.__setitem__, np.full(len(some), costs.SELECTED_CELL * neighbors))
        if among_raters:
            similarities[np.arange(len(some)), some] = 0
        parts = blocks.cut(np.full(-(-len(some) // LANES), tile_cost), n_jobs)
        blocks.run(task, [(start, tiles) for (tiles,) in parts], n_jobs)
        if len(subjects) > step:
            progress.report("Recommending", start + len(some), len(subjects))
