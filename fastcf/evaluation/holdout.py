"""Which test pairs count, and what was known of their users and items."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.evaluation.splits import REPEATED
from fastcf.kernels.sparse.csr import CSR


class Holdout(NamedTuple):
    """The pairs to score, with a row for each user who has any."""

    test: Ratings
    rows: np.ndarray  # each row's position among the test's users
    pairs: CSR  # over the test's items
    history: Ratings | None  # what those users had: the training data, or the given items of unseen users
    history_rows: np.ndarray  # each row's position there, or -1
    known: np.ndarray  # whether each row has any history
    counts: dict[str, int]


def holdout(test: Ratings, train: Ratings | None, ranks: bool, exclude_seen: bool) -> Holdout:
    """`test` without the pairs that `train` has and, if lists are judged, without dislikes."""
    given = test.given
    if not exclude_seen:
        if not ranks:
            raise InputError("a predicted rating of a pair that was trained on shows nothing; leave out `exclude_seen`")
        test = test.with_repeats or test
    if not (ranks or test.has_values):
        raise InputError("the test data has no ratings to compare predictions with; use `rating_col`")
    pairs, left_out = _scored_pairs(test, train, ranks, exclude_seen)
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
    """A test set is too small a sample to show the scale, so the training's serves if that has ratings."""
    if train is None or not (train.has_values or train.scale.is_given):
        return test.scale
    return train.scale._replace(dislike_below=test.scale.dislike_below) if test.scale.is_given else train.scale


def _scored_pairs(test: Ratings, train: Ratings | None, ranks: bool, exclude_seen: bool) -> tuple[CSR, dict[str, int]]:
    """The test pairs that count, and how many of the others there are."""
    pairs = test.matrix
    repeated = disliked = unrated = np.zeros(pairs.nnz, bool)
    if train is not None and exclude_seen:
        repeated = train.holds(test.users, test.items, pairs)
    scale = _scale_of_test(test, train)
    if not ranks:
        unrated = scale.are_unrated(pairs.data)
    elif test.has_values:
        disliked = ~repeated & scale.are_dislikes(pairs.data)
    repeats = int(repeated.sum()) + test.summary.skipped.get(REPEATED, 0)
    left_out = repeated | disliked | unrated
    if left_out.all():
        why = f" (pairs that the model also trained on: {repeats:,}; dislikes: {disliked.sum():,})"
        raise InputError(f"there are no ratings to test on{why if repeats or disliked.any() else ''}")
    return pairs.select(~left_out), {"repeated_rows": repeats, "disliked_rows": int(disliked.sum())}
