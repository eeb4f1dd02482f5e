"""Cutting ratings into a part to train on and a part to test on. Both parts keep every id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from numbers import Integral

import numpy as np

from fastcf.data import clock
from fastcf.data.event_log import Log
from fastcf.data.ratings import Ratings
from fastcf.data.summary import counted
from fastcf.data.timeline import oldest_first
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.io.reading import as_ratings
from fastcf.kernels.sparse.csr import CSR
from fastcf.types import RatingsLike

Split = tuple[Ratings, Ratings]
METHODS = ("random", "last", "time", "users")
_TESTED_OF_UNSEEN = 0.2  # of an unseen user's items
REPEATED = "pair that is also in training"


def split(
    ratings: RatingsLike,
    test_size: float | str | date | timedelta = 0.2,
    random_state: int | None = 0,
    *,
    method: str = "random",
) -> Split:
    """Cut ratings into a part to train on and a part to test on.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        What to cut.
    test_size : float, int, str, date or timedelta, default 0.2
        A share of the ratings, or a whole number of them. For "last", it is of each user's events. For "time",
        it may also be the last stretch, such as "14d", or the date on which the test starts, such as "2024-03-01",
        20240301 or a Unix time. For "users", it is of the users who have two ratings or more.
    random_state : int or None, default 0
        The seed. None gives another split at each call.
    method : {"random", "last", "time", "users"}, default "random"
        "last" tests each user's latest events, always leaving one to train on. "time" tests everything
        after one moment. Those two cut the log and then merge each side. "users" keeps some users out of training:
        a random 20% of each one's items are the test, and `evaluate` tells the model the rest, `test.given`.

    Returns
    -------
    train, test : Ratings
        Both keep every id. A test pair that is also in training is left out, and counted in the test's summary.
        For "time", that summary's last note gives the cut.
    """
    data, rng = as_ratings(ratings), _generator(random_state)
    check_choice("split", method, METHODS)
    if method == "users":
        return _split_users(data, _size(test_size), rng)
    if method == "random":
        return _split_pairs(data, rng.permutation(len(data)) < _count(_size(test_size), len(data)))
    log = data.events()
    if log.times is None:
        raise InputError(f"the split {method!r} needs times and this data has none; name a column with `time_col`")
    if method == "time" and not log.has_clock:
        raise InputError("lists give each user's order and no common times; use the split 'last'")
    if method == "last":
        return _split_log(data, log, _latest_of_each(log.events, log.times, log.arrivals, _size(test_size)))
    seconds = log.times
    first, last = map(clock.spelled_moment, (seconds.min(), seconds.max()))
    if (start := _start_of_test(test_size, seconds)) is not None:
        held_out = seconds >= start
    elif (stretch := clock.duration(test_size)) is not None:
        held_out = seconds > clock.now_of(seconds) - stretch
    else:
        held_out = _after_a_moment(log.times, _size(test_size))
    _require_both_sides(held_out, f"; the data runs from {first} to {last}")
    cut = (
        f"Cut after {clock.spelled_moment(seconds[~held_out].max())}: {counted(int((~held_out).sum()), 'event')} "
        f"to train on, and {held_out.sum():,} to test on, up to {last}."
    )
    return _split_log(data, log, held_out, cut)


def _start_of_test(test_size: object, seconds: np.ndarray) -> float | None:
    """The moment that `test_size` names, if it names one: as a date, as 20240601, or as a Unix time."""
    if not isinstance(test_size, int | float | np.integer) or not 1 < test_size < 2**63:
        return clock.moment(test_size)
    if (unit := clock.unit_of(np.array([test_size]))) in (clock.STEPS, clock.SERIAL_DAYS):
        return None
    moment = float(clock.in_seconds(np.array([test_size]), unit)[0])
    return moment if seconds.min() < moment <= seconds.max() else None


def _size(test_size: object) -> float:
    if clock.moment(test_size) is not None or clock.duration(test_size) is not None:
        raise InputError("`test_size` can be a date or a duration only in a split by time")
    if isinstance(test_size, str):
        raise InputError(
            f"`test_size` must be a share, a number, a duration (14d) or a date (2024-03-01), not {test_size!r}"
        )
    return (
        check_int("test_size", test_size)
        if isinstance(test_size, Integral)
        else check_number("test_size", test_size, most=1)
    )


def _count(size: float, total: int) -> int:
    return min(size if isinstance(size, int) else round(size * total), total)


def _after_a_moment(times: np.ndarray, size: float) -> np.ndarray:
    """Events of one moment stay together, on the training side."""
    last_trained = len(times) - _count(size, len(times)) - 1
    if last_trained < 0:
        return np.ones(len(times), bool)
    return times > np.partition(times, last_trained)[last_trained]


def _latest_of_each(events: CSR, times: np.ndarray, arrivals: np.ndarray | None, size: float) -> np.ndarray:
    """Mark each user's latest events. Equal times keep the order of the rows, as they do for NextItem."""
    wanted = _count(size, events.nnz) if isinstance(size, int) else np.ceil(size * events.row_counts - 1e-9)
    counts = np.minimum(wanted, events.row_counts - 1)
    order = oldest_first(events, times, arrivals)
    held_out = np.empty(events.nnz, bool)
    held_out[order] = np.arange(events.nnz) >= events.spread(events.indptr[1:] - counts)
    return held_out


def _split_users(data: Ratings, size: float, rng: np.random.Generator) -> Split:
    matrix = data.matrix
    eligible = np.flatnonzero(matrix.row_counts >= 2)  # one item to give, and one to test
    is_unseen = np.zeros(len(data.users), bool)
    is_unseen[rng.permutation(eligible)[: _count(size, len(eligible))]] = True
    unseen = matrix.spread(is_unseen)
    _require_both_sides(unseen)
    # With random times, a user's latest items are a random choice.
    tested = unseen & _latest_of_each(matrix, rng.random(len(data)), None, _TESTED_OF_UNSEEN)
    test = data.select(tested)
    test.given = data.select(unseen & ~tested)
    return data.select(~unseen), test


def kfold(ratings: RatingsLike, folds: int = 5, random_state: int | None = 0) -> Iterator[Split]:
    """Several random splits, in which each rating is tested once.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        What to cut.
    folds : int, default 5
        The number of splits, at least 2.
    random_state : int or None, default 0
        The seed. None gives other folds at each call.

    Yields
    ------
    train, test : Ratings
        Both keep every id.
    """
    data = as_ratings(ratings)
    fold_of = _generator(random_state).permutation(len(data)) % check_int("folds", folds, 2, len(data))
    return (_split_pairs(data, fold_of == fold) for fold in range(folds))


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else check_int("random_state", seed, 0))


def _require_both_sides(held_out: np.ndarray, hint: str = "") -> None:
    if held_out.all() or not held_out.any():
        side = "train" if held_out.any() else "test"
        raise InputError(f"this split leaves no ratings to {side} on; change `test_size` or the split{hint}")


def _split_pairs(data: Ratings, held_out: np.ndarray) -> Split:
    _require_both_sides(held_out)
    return data.select(~held_out), data.select(held_out)


def _split_log(data: Ratings, log: Log, held_out: np.ndarray, *notes: str) -> Split:
    _require_both_sides(held_out)
    summary = replace(data.summary, skipped={}, notes=(*data.summary.notes, *notes))
    train, test = (Ratings.from_log(log.select(side), summary, data.schema) for side in (~held_out, held_out))
    repeated = train.holds(test.users, test.items, test.matrix)
    if repeated.any():
        everything, test = test, test.select(~repeated)
        test.with_repeats = everything
        test.summary = replace(test.summary, skipped=test.summary.skipped | {REPEATED: int(repeated.sum())})
    return train, test
