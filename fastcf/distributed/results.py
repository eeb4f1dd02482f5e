"""Lists that lie on the workers: gathering them, or having the workers write them."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ranking import Ranking
from fastcf.distributed.session import Session
from fastcf.errors import InputError
from fastcf.io.safe_writing import atomic_folder
from fastcf.io.writer import write
from fastcf.kernels.similarity.engine import Neighbors
from fastcf.runtime import blocks, memory
from fastcf.types import Client, Future

Block = tuple[np.ndarray, Neighbors]  # positions among the queries, and their lists
_PLACES_PER_TASK = 1 << 22


class Pending(NamedTuple):
    """Futures of blocks that together hold the lists of `rows`, or of every query."""

    session: Session
    queries: Ids
    candidates: Ids
    rows: np.ndarray | None
    k: int
    names: tuple[str, str]
    blocks: list[Future]

    def gather(self) -> Ranking:
        wanted = np.arange(len(self.queries)) if self.rows is None else np.unique(self.rows)
        shape = len(wanted), self.k
        memory.require(16 * shape[0] * shape[1], "gathering this result", "have the workers write it to a folder")
        indices, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        extras: dict[str, np.ndarray] = {}
        for rows, lists in self.session.results(self.blocks, "Gathering"):
            places = np.searchsorted(wanted, rows)
            indices[places], scores[places] = lists.indices, lists.scores
            for name, values in lists.details.items():
                extras.setdefault(name, np.zeros(shape, values.dtype))[places] = values
        asked = slice(None) if self.rows is None else np.searchsorted(wanted, self.rows)
        extras = {name: values[asked] for name, values in extras.items()}
        return Ranking(self.queries, self.candidates, self.rows, indices[asked], scores[asked], self.names, extras)

    def write(self, folder: str | os.PathLike) -> int:
        """Write a Parquet part per block, and return the rows written. The folder appears only once complete."""
        with atomic_folder(folder) as draft:
            ids = self.session.hold((self.queries, self.candidates))
            paths = [draft / f"part-{number:05}.parquet" for number in range(len(self.blocks))]
            tasks = [
                self.session.submit(_write, *each, ids, self.names) for each in zip(self.blocks, paths, strict=True)
            ]
            count = sum(self.session.results(tasks, "Writing"))
            for leftover in set(draft.iterdir()) - set(paths):  # from a worker that died while writing
                leftover.unlink()
        return count


def _write(block: Block, path: Path, ids: tuple[Ids, Ids], names: tuple[str, str]) -> int:
    if not path.parent.is_dir():
        raise InputError("a worker cannot see the output folder; choose one on a file system that all of them share")
    rows, lists = block
    ranking = Ranking(*ids, rows, lists.indices, lists.scores, names, lists.details)
    write(ranking.batches(), path)
    return len(ranking)


def in_batches(rows: np.ndarray, k: int, least: int = 1) -> list[np.ndarray]:
    """The rows for each task that makes lists of k. With no rows there is still one, so that a part is written."""
    step = min(len(rows) / least + 1, _PLACES_PER_TASK / k + 1)
    return [rows[slice(*span)] for span in blocks.cut_every(np.arange(1, len(rows) + 1), step)] if len(rows) else [rows]


def lists_in_blocks(
    client: Client, lists_of: Callable[[np.ndarray], tuple], users: Ids, items: Ids, rows: np.ndarray, k: int
) -> Pending:
    """The lists that `lists_of(some rows)` makes on the workers. The function goes to each worker once."""
    session = Session(client)
    held, distinct = session.hold(lists_of), np.unique(rows)
    futures = [session.submit(_listed, held, some) for some in in_batches(distinct, k, 4 * session.threads)]
    return Pending(session, users, items, rows, k, ("user", "item"), futures)


def _listed(lists_of: Callable[[np.ndarray], tuple], rows: np.ndarray) -> Block:
    indices, scores = lists_of(rows)
    return rows, Neighbors(indices, scores, {})
