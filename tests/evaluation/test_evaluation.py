"""Splits and scores."""

import numpy as np
import pandas as pd
import pytest
from support import triples

import fastcf

DEMO = fastcf.demo()


def table(pairs):
    return pd.DataFrame(pairs, columns=["user", "item", "rating"][: len(pairs[0])])


@pytest.mark.parametrize("method", ["random", "last", "time"])
def test_a_split_is_a_seeded_partition(method):
    train, test = fastcf.split(DEMO, 0.25, 3, method=method)
    assert (train.to_sparse() + test.to_sparse() != DEMO.to_sparse()).nnz == 0
    assert len(train) + len(test) == len(DEMO) and len(test) == pytest.approx(len(DEMO) / 4, rel=0.05)
    assert test.to_arrow().equals(fastcf.split(DEMO, 0.25, 3, method=method)[1].to_arrow())


def test_timed_splits_never_train_on_the_future():
    train, test = fastcf.split(DEMO, method="time")
    assert train.times.max() < test.times.min()
    train, test = (part.to_frame().groupby("user").time for part in fastcf.split(DEMO, 2, method="last"))
    assert (train.max() <= test.min()).all() and set(test.size()) == {2}
    assert set(fastcf.split(DEMO, 10**9, method="last")[0].matrix.row_counts) == {1}


def test_folds_test_each_rating_once():
    assert (sum(test.to_sparse() for _, test in fastcf.kfold(DEMO, 3)) != DEMO.to_sparse()).nnz == 0


@pytest.mark.parametrize("size", [0, -1, 0.0, 1.0, 1.5, np.nan, 10**9])
def test_a_split_with_an_empty_side_is_refused(size):
    with pytest.raises(ValueError, match="test_size"):
        fastcf.split(DEMO, size)


def test_a_timed_split_needs_times():
    with pytest.raises(ValueError, match="time_col"):
        fastcf.split(table([(1, 1), (1, 2)]), method="last")


def test_list_scores_by_hand():
    # Popularity is a, b, c, d. User 4 and the unknown user 9 are offered a, b, c, and user 3 is offered b, c, d.
    model = fastcf.Popular().fit(table([(1, "a"), (2, "a"), (3, "a"), (1, "b"), (2, "b"), (1, "c"), (4, "d")]))
    assert fastcf.evaluate(model, table([(4, "a")]), n=10)["precision"] == 0.1
    scores = fastcf.evaluate(model, table([(4, "a"), (4, "c"), (4, "new"), (3, "new"), (9, "a"), (1, "a")]), n=3)
    assert (scores["known_precision"], scores["known_hit_rate"]) == (2 / 6, 1 / 2)
    assert {name: value for name, value in scores.items() if not name.startswith("known_")} == pytest.approx(
        {
            "precision": 3 / 9,
            "recall": 3 / 5,
            "mean_recall": (2 / 3 + 1) / 3,
            "coverage": 1,
            "commonest_share": 1,
            "popularity": np.log([4, 3, 2, 3, 2, 2, 4, 3, 2]).mean(),
            "ndcg": (1.5 / (1.5 + 1 / np.log2(3)) + 1) / 3,
            "map": ((1 + 2 / 3) / 3 + 1) / 3,
            "mrr": 2 / 3,
            "hit_rate": 2 / 3,
            "users": 3,
            "unknown_users": 1,
            "unknown_rows": 3,
            "repeated_rows": 1,
            "disliked_rows": 0,
        }
    )


def test_rating_errors_by_hand():
    model = fastcf.Bias().fit(table([(1, 1, 3), (2, 2, 3)]))
    scores = fastcf.evaluate(model, table([(1, 2, 4), (7, 1, 0)]))
    assert [scores[name] for name in ("rmse", "mae", "known_rmse", "unknown_rows")] == pytest.approx([5**0.5, 2, 1, 1])


def test_users_without_training_rows_score_the_same_however_the_rows_arrive():
    frame = DEMO.to_frame()
    parts = fastcf.split(frame.assign(time=frame.time + 10**6 * frame.user), method="time")
    kept, dropped = (
        fastcf.evaluate(fastcf.ItemKNN().fit(train), test)
        for train, test in (parts, [part.to_frame() for part in parts])
    )
    assert kept["unknown_rows"] > 1000 and kept == pytest.approx(dropped)


@pytest.mark.parametrize(
    "cut",
    [
        lambda data, seed: fastcf.split(data, random_state=seed),
        lambda data, seed: fastcf.split(data, random_state=seed, method="users"),
        lambda data, seed: next(fastcf.kfold(data, random_state=seed)),
    ],
    ids=["random", "users", "kfold"],
)
def test_the_seed_decides_what_is_held_out(cut):
    data = fastcf.Ratings.from_frame(fastcf.generate(40, 30, 400).to_frame().assign(time=1_700_000_000))
    held_out = [tuple(triples(cut(data, seed)[1])) for seed in (1, 1, 0, 2, None, None)]
    assert held_out[0] == held_out[1] and len(set(held_out)) == 5


def test_the_defaults_are_a_fifth_five_folds_and_seed_0():
    data = fastcf.generate(40, 30, 400)
    assert triples(fastcf.split(data)[1]) == triples(fastcf.split(data, 0.2, 0, method="random")[1])
    assert [triples(test) for _, test in fastcf.kfold(data)] == [triples(test) for _, test in fastcf.kfold(data, 5, 0)]


def test_there_are_from_two_folds_to_one_for_each_rating():
    data = table([(1, 1), (1, 2), (2, 1), (2, 2)])
    for folds, sizes in ((2, (2, 2)), (4, (3, 1))):
        assert [(len(train), len(test)) for train, test in fastcf.kfold(data, folds)] == [sizes] * folds
    for folds in (1, 5):
        with pytest.raises(fastcf.InputError, match="folds"):
            fastcf.kfold(data, folds)


def test_the_split_last_orders_equal_times_as_next_item_does():
    log = pd.DataFrame({"user": [1, 1, 1, 2, 2, 2], "item": [7, 9, 8, 9, 8, 7], "time": 5})
    assert triples(fastcf.split(log, 1, method="last")[1]) == [(1, 8), (2, 7)]


@pytest.mark.parametrize("cut", [20240601, 1717200000, 1717200000.0, 1717200000_000, "2024-06-01"])
def test_a_number_that_is_a_date_cuts_at_that_moment(cut):
    log = pd.DataFrame({"user": 1, "item": range(40), "time": pd.date_range("2024-05-02", periods=40)})
    assert tuple(map(len, fastcf.split(log, cut, method="time"))) == (30, 10)


@pytest.mark.parametrize("size", [40, 41, 20250601, 1817200000])
def test_a_count_that_leaves_nothing_to_train_on_is_refused(size):
    log = pd.DataFrame({"user": 1, "item": range(40), "time": pd.date_range("2024-05-02", periods=40)})
    with pytest.raises(fastcf.InputError, match="runs from 2024-05-02"):
        fastcf.split(log, size, method="time")


@pytest.mark.parametrize(("size", "held_out"), [(1, [4]), (2, [4]), (3, [3, 3, 4]), (4, [2, 3, 3, 4])])
def test_a_split_by_time_trains_on_the_first_moment_and_cuts_none(size, held_out):
    log = pd.DataFrame({"user": 1, "item": range(5), "time": [1, 2, 3, 3, 4]})
    assert fastcf.split(log, size, method="time")[1].times.tolist() == held_out


@pytest.mark.parametrize(("share", "counts"), [(0.28, [1, 7]), (0.5, [2, 13]), (0.99, [2, 24])])
def test_a_share_of_each_users_latest_is_rounded_up(share, counts):
    log = pd.DataFrame({"user": [1] * 3 + [2] * 25, "item": range(28), "time": range(28)})
    assert fastcf.split(log, share, method="last")[1].matrix.row_counts.tolist() == counts


def test_an_id_with_no_training_rating_is_unknown():
    data = fastcf.read(table([(1, "a"), (1, "b"), (2, "b"), (2, "c"), (3, "a")]))
    held_out = np.array([False, False, False, True, True])
    scores = fastcf.evaluate(fastcf.Popular().fit(data.select(~held_out)), data.select(held_out))
    assert (scores["unknown_rows"], scores["unknown_users"], scores["coverage"]) == (2, 1, 1)


def test_empty_lists_score_0():
    scores = fastcf.evaluate(fastcf.Popular().fit(table([(1, "a")])), table([(1, "b")]))
    assert [scores[name] for name in ("precision", "coverage", "popularity", "ndcg", "map")] == [0] * 5


def test_with_no_known_user_the_known_scores_are_nan():
    scores = fastcf.evaluate(fastcf.Popular().fit(table([(1, "a")])), table([(2, "a")]))
    assert scores["ndcg"] == 1 and np.isnan(scores["known_ndcg"])


def test_a_threshold_given_with_the_test_data_wins_and_is_itself_a_like():
    model = fastcf.Popular().fit(table([(1, "a", 5), (1, "b", 5), (1, "c", 5)]))
    test = fastcf.read(table([(2, "a", 3), (2, "b", 4), (2, "c", 5)]), dislike_below=4)
    assert fastcf.evaluate(model, test)["disliked_rows"] == 1


def test_lists_can_be_cut_for_each_user_but_not_at_a_moment(read):
    lists = read("ann c a b\nbo b c a\n", layout="lists")
    assert triples(fastcf.split(lists, 1, method="last")[1]) == [("ann", "b"), ("bo", "a")]
    with pytest.raises(fastcf.InputError, match="no common times"):
        fastcf.split(lists, method="time")


DAYS = pd.DataFrame({"user": range(10), "item": 1, "time": pd.date_range("2024-03-01", periods=10)})


@pytest.mark.parametrize(
    "size", ["3d", "72 hours", pd.Timedelta(days=3), "2024-03-08", pd.Timestamp("2024-03-07 09:00")]
)
@pytest.mark.parametrize("form", ["dates", "milliseconds", "digits"])
def test_a_split_by_time_takes_a_duration_or_a_date(size, form):
    times = {
        "dates": DAYS.time,
        "milliseconds": DAYS.time.dt.as_unit("ms").astype(int),
        "digits": DAYS.time.dt.strftime("%Y%m%d"),
    }
    _, test = fastcf.split(DAYS.assign(time=times[form]), size, method="time")
    assert test.to_frame().user.tolist() == [7, 8, 9]
    assert test.summary.notes[-1].startswith("Cut after 2024-03-07 00:00:00 UTC: 7 events to train on, and 3")


@pytest.mark.parametrize(
    ("size", "method", "message"),
    [
        ("2025-01-01", "time", "runs from 2024-03-01"),
        ("3d", "random", "only in a split by time"),
        ("3 m", "time", "14d"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(size, method, message):
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.split(DAYS, size, method=method)
