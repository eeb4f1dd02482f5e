"""Timing a whole user-based CF job against `baseline.cpp`, which follows the design of the published baseline."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastcf.bench.workloads import Timing, timed
from fastcf.data.ranking import Ranking
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.io.reading import read
from fastcf.kernels.sparse.csr import CSR
from fastcf.models.knn import UserKNN
from fastcf.runtime import memory

PUBLISHED = Timing("UserCF job, all of MovieLens 1M", None, "C++, as published on other hardware", 258.97)
_SOURCE = Path(__file__).with_name("baseline.cpp")
_TRAIN_SHARE = 0.7
_K = 10  # neighbours for each user
_N = 10  # items to recommend
_TARGET_USER = 23  # the job recommends for this user, counting from 1
_SAMPLE_MAP_UPDATES = 1.5e7  # without --full, the C++ program gets this much work, which takes a few seconds
_BYTES_PER_PAIR = 170  # the C++ program's memory for each pair of users who share an item
_SECONDS_PER_TIMING = 0.5


def job(path: Path, user: int, n_jobs: int) -> tuple[UserKNN, Ranking]:
    """Run the job that is timed: read `path`, fit user-based kNN with binary cosine, and recommend for `user`.

    Return (the model, the recommendations).
    """
    model = UserKNN(_K, metric="cosine", shrinkage=0, discount="none", n_jobs=n_jobs).fit(read(path))
    return model, model.recommend(user, _N)


def timing(ratings: Ratings, full: bool, seed: int, n_jobs: int, note: Callable[[str], None]) -> Timing:
    """Time `job` and the C++ program on the same random part of `ratings`, and compare their answers.

    Unless `full` is true, large data is cut to fewer users, because the C++ program is slow.
    """
    matrix = ratings.matrix
    train = matrix.select(np.random.default_rng(seed).permutation(matrix.nnz) < _TRAIN_SHARE * matrix.nnz)
    if not full and _map_updates(train) > _SAMPLE_MAP_UPDATES:
        kept_share = (_SAMPLE_MAP_UPDATES / _map_updates(train)) ** 0.5  # the work grows with the square of the users
        train = train.select(train.entry_rows() < matrix.shape[0] * kept_share)
        note("The C++ program gets a sample of the users; --full gives it all of them.")
    users = np.flatnonzero(train.row_counts) + 1
    memory.require(_BYTES_PER_PAIR * min(len(users) ** 2, _map_updates(train)), "the C++ baseline", "leave out --full")
    user = int(users[:_TARGET_USER][-1])  # or the last user, if there are fewer
    work = f"UserCF job, {len(users):,} users"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.tsv")
        np.savetxt(path, np.column_stack([train.entry_rows(), train.indices]) + 1, "%d", "\t")
        seconds, (model, top) = timed(lambda: job(path, user, n_jobs), _SECONDS_PER_TIMING, warm=True)
        if not (program := _compile_baseline(Path(folder, "baseline"), note)):
            return Timing(work, seconds, "C++ (not run: no compiler)", None)
        command = [str(part) for part in (program, path, user, _K, _N)]
        their_seconds, run = timed(lambda: subprocess.run(command, capture_output=True, text=True), budget=0)
    if run.returncode:
        raise InputError(f"the C++ baseline ended with status {run.returncode}; it may have run out of memory")
    ours = [model.users.take(row[row >= 0]).tolist() for row in model.fitted.scorer.learned()["neighbors"]]
    ours.append(model.items.take(top.indices[top.indices >= 0]).tolist())
    theirs = [[int(word) for word in line.split()] for line in run.stdout.splitlines()]
    return Timing(work, seconds, "C++", their_seconds, ours == theirs)


def _map_updates(train: CSR) -> float:
    """Estimate the C++ program's work as its number of map updates: one for each pair of users of each item."""
    return float(np.square(train.column_counts, dtype=float).sum())


def _compile_baseline(program: Path, note: Callable[[str], None]) -> Path | None:
    """Compile `baseline.cpp` to the path `program` and return that path. If that fails, say why and return None."""
    compilers = (shutil.which(name) for name in (os.environ.get("CXX", "c++"), "g++", "clang++"))
    if not (compiler := next(filter(None, compilers), None)):
        note("No C++ compiler was found (c++, g++, clang++ or $CXX), so the C++ baseline is not run.")
        return None
    run = subprocess.run([compiler, "-O2", "-std=c++17", "-o", program, _SOURCE], capture_output=True, text=True)
    if run.returncode:
        note(f"{compiler} could not build the C++ baseline, so it is not run: {run.stderr[:300]}")
    return None if run.returncode else program
