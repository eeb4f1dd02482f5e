"""Ranked lists that are held on the workers, and can be gathered into one Ranking or written as Parquet parts."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ranking import Ranking
from fastcf.distributed.session import Session
from fastcf.errors import InputError
from fastcf.io.writing import atomic_folder, write
from fastcf.kernels.similarity.engine import Neighbors
from fastcf.runtime import blocks, memory
from fastcf.types import Client, Future

Block = tuple[np.ndarray, Neighbors]  # the positions of some queries (users or items), and their lists
_LIST_ENTRIES_PER_TASK = 1 << 22  # limits the size of a block
_TASKS_PER_THREAD = 4  # several, so that one slow task does not leave the other threads idle
_GATHERED_BYTES_PER_ENTRY = 16  # an int32 index and a float32 score, and a copy of both in the requested order


class Pending(NamedTuple):
    """A ranking whose lists are still on the workers, in blocks."""

    session: Session
    queries: Ids
    candidates: Ids
    rows: np.ndarray | None  # the requested positions in `queries`, or None for all
    k: int
    names: tuple[str, str]  # the names of the result's two id columns
    blocks: list[Future]  # each gives a `Block`

    def gather(self) -> Ranking:
        """Fetch all the lists into this process, and return them in the requested order."""
        wanted = np.arange(len(self.queries)) if self.rows is None else np.unique(self.rows)
        shape = len(wanted), self.k
        memory.require(
            _GATHERED_BYTES_PER_ENTRY * len(wanted) * self.k,
            "gathering this result",
            "have the workers write it to a folder",
        )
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
        """Write one Parquet part for each block, and return the number of rows. The folder appears once complete."""
        with atomic_folder(folder) as temporary:
            ids = self.session.hold((self.queries, self.candidates))
            paths = [temporary / f"part-{number:05}.parquet" for number in range(len(self.blocks))]
            tasks = [
                self.session.submit(_write_block, *each, ids, self.names)
                for each in zip(self.blocks, paths, strict=True)
            ]
            count = sum(self.session.results(tasks, "Writing"))
            for leftover in set(temporary.iterdir()) - set(paths):  # from a worker that died while writing
                leftover.unlink()
        return count


def _write_block(block: Block, path: Path, ids: tuple[Ids, Ids], names: tuple[str, str]) -> int:
    """Write one block as a Parquet file, with ids in place of positions, and return the number of rows."""
    if not path.parent.is_dir():
        raise InputError("a worker cannot see the output folder; choose one on a file system that all of them share")
    rows, lists = block
    ranking = Ranking(*ids, rows, lists.indices, lists.scores, names, lists.details)
    write(ranking.batches(), path)
    return len(ranking)


def in_batches(rows: np.ndarray, k: int, min_batches: int = 1) -> list[np.ndarray]:
    """Split `rows` into batches, one for each task that makes lists of length k. Aim for at least `min_batches`.

    With no rows there is still one empty batch, so that an output file is written.
    """
    step = min(len(rows) / min_batches + 1, _LIST_ENTRIES_PER_TASK / k + 1)
    return [rows[slice(*span)] for span in blocks.cut_every(np.arange(1, len(rows) + 1), step)] if len(rows) else [rows]


def lists_in_blocks(
    client: Client, lists_of: Callable[[np.ndarray], tuple], users: Ids, items: Ids, rows: np.ndarray, k: int
) -> Pending:
    """Run `lists_of` on the workers for batches of the users in `rows`, and return the pending ranking.

    `lists_of(batch)` must return (item indices, scores). The function is sent to each worker only once.
    """
    session = Session(client)
    held, distinct = session.hold(lists_of), np.unique(rows)
    futures = [
        session.submit(_make_block, held, some) for some in in_batches(distinct, k, _TASKS_PER_THREAD * session.threads)
    ]
    return Pending(session, users, items, rows, k, ("user", "item"), futures)


def _make_block(lists_of: Callable[[np.ndarray], tuple], rows: np.ndarray) -> Block:
    indices, scores = lists_of(rows)
    return rows, Neighbors(indices, scores, {})
