"""Selecting the test pairs that are scored, and finding each tested user's history."""

from typing import NamedTuple

import numpy as np

from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.splits import REPEATED
from fastcf.kernels.sparse.csr import CSR


class Holdout(NamedTuple):
    """The test pairs to score. Each array has one entry for each tested user: a user with at least one such pair."""

    test: Ratings
    rows: np.ndarray  # each tested user's index in `test.users`
    pairs: CSR  # tested users x the items of `test`
    history: Ratings | None  # the training data; or `test.given`, if the split kept whole users out of training
    history_rows: np.ndarray  # each tested user's index in `history.users`, or -1
    known: np.ndarray  # whether the user has any rating in `history`
    counts: dict[str, int]  # the counts that `evaluate` reports, such as "users" and "repeated_rows"


def select_holdout(test: Ratings, train: Ratings | None, is_ranking: bool, exclude_seen: bool) -> Holdout:
    """Return the pairs of `test` that are scored, with the history of their users.

    With `exclude_seen`, pairs that are also in `train` are left out. When lists are scored (`is_ranking`), dislikes
    are left out. When predictions are scored, likes that have no rating are left out.
    """
    given = test.given
    if not exclude_seen:
        if not is_ranking:
            raise InputError("a predicted rating of a pair that was trained on shows nothing; leave out `exclude_seen`")
        test = test.with_repeats or test
    if not (is_ranking or test.has_values):
        raise InputError("the test data has no ratings to compare predictions with; use `rating_col`")
    pairs, left_out = _scored_pairs(test, train, is_ranking, exclude_seen)
    rows = np.flatnonzero(pairs.row_counts)
    pairs = pairs.take(rows)

    history = train if given is None else given
    history_rows, known = np.full(len(rows), -1), np.zeros(len(rows), bool)
    if history is not None:
        history_rows = history.users.find(test.users)[rows]
        known = (history_rows >= 0) & (history.matrix.row_counts[history_rows] > 0)
    counts = {"users": len(rows)}
    if train is not None:
        items = train.items.find(test.items)
        known_items = (items >= 0) & (train.matrix.column_counts[items] > 0)
        counts["unknown_users"] = int(np.count_nonzero(~known))
        counts["unknown_rows"] = int(np.count_nonzero(~(pairs.spread(known) & known_items[pairs.indices])))
    return Holdout(test, rows, pairs, history, history_rows, known, counts | left_out)


def _scale_of_test(test: Ratings, train: Ratings | None) -> Scale:
    """Return the rating scale that decides which test ratings are dislikes.

    A test set can be too small to infer a scale from, so the scale of `train` is used if it has one. A dislike
    threshold that was given for the test set still applies.
    """
    if train is None or not (train.has_values or train.scale.is_given):
        return test.scale
    return train.scale._replace(dislike_below=test.scale.dislike_below) if test.scale.is_given else train.scale


def _scored_pairs(
    test: Ratings, train: Ratings | None, is_ranking: bool, exclude_seen: bool
) -> tuple[CSR, dict[str, int]]:
    """Select the test pairs to score, and count those left out because they repeat training pairs or are dislikes."""
    pairs = test.matrix
    repeated = disliked = unrated = np.zeros(pairs.nnz, bool)
    if train is not None and exclude_seen and not test.are_sessions:  # a replay has its own ids, and no such pairs
        repeated = train.holds(test.users, test.items, pairs)
    scale = _scale_of_test(test, train)
    if not is_ranking:
        unrated = scale.are_unrated(pairs.data)
    elif test.has_values:
        disliked = ~repeated & scale.are_dislikes(pairs.data)
    repeats = int(repeated.sum()) + test.summary.skipped.get(REPEATED, 0)
    left_out = repeated | disliked | unrated
    if left_out.all():
        why = f" (pairs that the model also trained on: {repeats:,}; dislikes: {disliked.sum():,})"
        raise InputError(f"there are no ratings to test on{why if repeats or disliked.any() else ''}")
    return pairs.select(~left_out), {"repeated_rows": repeats, "disliked_rows": int(disliked.sum())}
