"""Splitting ratings into a training set and a test set. Both sets keep every user id and item id."""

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
METHODS = ("random", "last", "time", "users", "items", "sessions")
REPEATED = "pair that is also in training"  # the key that counts such pairs in a test set's `summary.skipped`
_TESTED_SHARE_OF_HELD_OUT_USER = 0.2  # the "users" split tests this share of a user's items, and reveals the rest
_ROUNDING_SLACK = 1e-9  # keeps a product such as 0.07 * 100 = 7.000000000000001 from being rounded up to 8


def split(
    ratings: RatingsLike,
    test_size: float | str | date | timedelta = 0.2,
    random_state: int | None = 0,
    *,
    method: str = "random",
) -> Split:
    """Split ratings into a training set and a test set.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        The ratings to split.
    test_size : float, int, str, date or timedelta, default 0.2
        A share of the ratings, or a whole number of them. For "last", it applies to each user's events. For "users",
        it applies to the users who have two ratings or more, and for "items", to the items. For "time", it may also be
        a final period, such as "14d", or the date on which the test starts, such as "2024-03-01", 20240301 or a Unix
        time.
    random_state : int or None, default 0
        The seed. None gives another split at each call.
    method : {"random", "last", "time", "users", "items", "sessions"}, default "random"
        "last" tests each user's latest events, always leaving one to train on. "time" tests everything
        after one moment. Both split the raw events, and then merge repeated pairs on each side. "users" keeps some
        users out of training. A random 20% of each such user's items are tested. The rest are in `test.given`, and
        `evaluate` passes them to the model as the user's history. "items" keeps all the ratings of some items out of
        training, as if they were new, and `evaluate` ranks only those items. "sessions" takes each user as one session,
        and tests the sessions that started last. `evaluate` replays them, predicting each click from those before it.

    Returns
    -------
    train, test : Ratings
        Both keep every id. A test pair that is also in training is left out, and counted in the test's summary.
        For "time", the last note of that summary says when the test starts.
    """
    data, rng = as_ratings(ratings), _generator(random_state)
    check_choice("split", method, METHODS)
    if method == "users":
        return _split_users(data, _checked_size(test_size), rng)
    if method == "items":
        return _split_items(data, _checked_size(test_size), rng)
    if method == "random":
        return _split_pairs(data, rng.permutation(len(data)) < _held_out_count(_checked_size(test_size), len(data)))
    log = data.events()
    if log.times is None:
        raise InputError(f"the split {method!r} needs times and this data has none; name a column with `time_col`")
    if method != "last" and not log.has_clock:
        raise InputError("lists give each user's order and no common times; use the split 'last'")
    if method == "sessions":
        return _split_sessions(data, log, log.times, test_size)
    if method == "last":
        return _split_log(data, log, _latest_per_user(log.events, log.times, log.arrivals, _checked_size(test_size)))
    return _split_by_time(data, log, log.times, test_size)


def kfold(ratings: RatingsLike, folds: int = 5, random_state: int | None = 0) -> Iterator[Split]:
    """Yield the random splits of k-fold cross-validation, in which each rating is tested once.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy sparse matrix
        The ratings to split.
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


def _split_by_time(data: Ratings, log: Log, seconds: np.ndarray, test_size: float | str | date | timedelta) -> Split:
    """Hold out every event after one moment, which `test_size` gives as a date, a duration or an amount."""
    first, last = map(clock.spelled_moment, (seconds.min(), seconds.max()))
    held_out = _are_latest(seconds, test_size)
    _require_both_sides(held_out, f"; the data runs from {first} to {last}")
    note = (
        f"Cut after {clock.spelled_moment(seconds[~held_out].max())}: {counted(int((~held_out).sum()), 'event')} "
        f"to train on, and {held_out.sum():,} to test on, up to {last}."
    )
    return _split_log(data, log, held_out, note)


def _split_sessions(data: Ratings, log: Log, seconds: np.ndarray, test_size: float | str | date | timedelta) -> Split:
    """Test the sessions that start after one moment. Training has only the events up to then, so it sees no future."""
    used = np.flatnonzero(log.events.row_counts)
    starts = np.minimum.reduceat(seconds, log.events.indptr[used])
    is_late = _are_latest(starts, test_size)
    is_tested = np.repeat(is_late, log.events.row_counts[used])
    _require_both_sides(is_tested)
    train, test = (
        Ratings.from_log(log.select(side), replace(data.summary, skipped={}), data.schema)
        for side in (~is_tested & (seconds < starts[is_late].min()), is_tested)
    )
    test.are_sessions = True
    return train.with_side_data_of(data), test


def _are_latest(seconds: np.ndarray, test_size: float | str | date | timedelta) -> np.ndarray:
    """Return a mask of the times after one moment, which `test_size` gives as a date, a duration or an amount."""
    if (start := _start_of_test(test_size, seconds)) is not None:
        return seconds >= start
    if (period := clock.duration(test_size)) is not None:
        return seconds > clock.now_of(seconds) - period
    return _latest_overall(seconds, _checked_size(test_size))


def _start_of_test(test_size: object, seconds: np.ndarray) -> float | None:
    """Return the Unix time that `test_size` names, or None if it is not a date.

    A number, such as 20240601 or a Unix time, counts as a date only if it falls within the range of `seconds`.
    """
    may_be_numeric_date = isinstance(test_size, int | float | np.integer) and 1 < test_size < 2**63
    if not may_be_numeric_date:
        return clock.moment(test_size)
    if (unit := clock.unit_of(np.array([test_size]))) in (clock.STEPS, clock.SERIAL_DAYS):
        return None  # a number this small is a count of ratings
    moment = float(clock.in_seconds(np.array([test_size]), unit)[0])
    return moment if seconds.min() < moment <= seconds.max() else None


def _checked_size(test_size: object) -> float:
    """Return `test_size` as a count (an int) or a share (a float), and refuse anything else."""
    if clock.moment(test_size) is not None or clock.duration(test_size) is not None:
        raise InputError("`test_size` can be a date or a duration only in a split by time")
    if isinstance(test_size, str):
        raise InputError(
            f"`test_size` must be a share, a number, a duration (14d) or a date (2024-03-01), not {test_size!r}"
        )
    if isinstance(test_size, Integral):
        return check_int("test_size", test_size)
    return check_number("test_size", test_size, most=1)


def _held_out_count(size: float, total: int) -> int:
    """Return how many of `total` to hold out. An int `size` is a count, and a float is a share."""
    return min(size if isinstance(size, int) else round(size * total), total)


def _latest_overall(times: np.ndarray, size: float) -> np.ndarray:
    """Return a mask of the latest `size` events. Events that tie in time across the cut all stay in training."""
    last_trained = len(times) - _held_out_count(size, len(times)) - 1
    if last_trained < 0:
        return np.ones(len(times), bool)
    return times > np.partition(times, last_trained)[last_trained]


def _latest_per_user(events: CSR, times: np.ndarray, arrivals: np.ndarray | None, size: float) -> np.ndarray:
    """Return a mask of each user's latest `size` events, leaving at least one event for training.

    Events with equal times keep their order in the file, which is also the order that NextItem uses.
    """
    is_count = isinstance(size, int)
    wanted = _held_out_count(size, events.nnz) if is_count else np.ceil(size * events.row_counts - _ROUNDING_SLACK)
    counts = np.minimum(wanted, events.row_counts - 1)
    order = oldest_first(events, times, arrivals)
    held_out = np.empty(events.nnz, bool)
    held_out[order] = np.arange(events.nnz) >= events.spread(events.indptr[1:] - counts)
    return held_out


def _split_users(data: Ratings, size: float, rng: np.random.Generator) -> Split:
    """Keep random users out of training, and divide each one's items into those to predict and a known history.

    The history, which the model is shown at test time, is stored as `test.given`.
    """
    matrix = data.matrix
    eligible = np.flatnonzero(matrix.row_counts >= 2)  # one item to give, and one to test
    is_unseen = np.zeros(len(data.users), bool)
    is_unseen[rng.permutation(eligible)[: _held_out_count(size, len(eligible))]] = True
    unseen = matrix.spread(is_unseen)
    _require_both_sides(unseen)
    # With random times, a user's latest items are a random choice.
    tested = unseen & _latest_per_user(matrix, rng.random(len(data)), None, _TESTED_SHARE_OF_HELD_OUT_USER)
    test = data.select(tested)
    test.given = data.select(unseen & ~tested)
    return data.select(~unseen), test


def _split_items(data: Ratings, size: float, rng: np.random.Generator) -> Split:
    """Keep all the ratings of random items out of training, and name those items in `test.ranked_items`."""
    rated = np.flatnonzero(data.matrix.column_counts)
    is_new = np.zeros(len(data.items), bool)
    is_new[rng.permutation(rated)[: _held_out_count(size, len(rated))]] = True
    train, test = _split_pairs(data, is_new[data.matrix.indices])
    if train.returned is not None:  # nobody can have sent back an item that is new
        train = replace(train, returned=train.returned.select(~is_new[train.returned.indices]))
    test.ranked_items = data.items.select(is_new)
    return train, test


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else check_int("random_state", seed, 0))


def _require_both_sides(held_out: np.ndarray, hint: str = "") -> None:
    if held_out.all() or not held_out.any():
        side = "train" if held_out.any() else "test"
        raise InputError(f"this split leaves no ratings to {side} on; change `test_size` or the split{hint}")


def _split_pairs(data: Ratings, held_out: np.ndarray) -> Split:
    """Split the (user, item) pairs by the mask `held_out`, which has a value for each rating."""
    _require_both_sides(held_out)
    return data.select(~held_out), data.select(held_out)


def _split_log(data: Ratings, log: Log, held_out: np.ndarray, *notes: str) -> Split:
    """Split the raw events by the mask `held_out`, and drop the test pairs that also occur in training.

    The test set with those pairs is kept as `test.with_repeats`, for evaluation with `exclude_seen=False`.
    """
    _require_both_sides(held_out)
    summary = replace(data.summary, skipped={}, notes=(*data.summary.notes, *notes))
    train, test = (Ratings.from_log(log.select(side), summary, data.schema) for side in (~held_out, held_out))
    train = train.with_side_data_of(data)
    repeated = train.holds(test.users, test.items, test.matrix)
    if repeated.any():
        everything, test = test, test.select(~repeated)
        test.with_repeats = everything
        test.summary = replace(test.summary, skipped=test.summary.skipped | {REPEATED: int(repeated.sum())})
    return train, test
