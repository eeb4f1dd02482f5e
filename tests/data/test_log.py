"""Repeats and returns: a split sees events, and not merged pairs."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import seeded, triples

import fastcf

TEA = pd.DataFrame(
    [("u", "tea", 1), ("u", "jam", 2), ("v", "tea", 3), ("v", "jam", 4), ("u", "tea", 9)],
    columns=["user", "item", "timestamp"],
)


def pairs(ratings):
    return set(ratings.to_frame()[["user", "item"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(("method", "size"), [("time", 2), ("last", 1)])
def test_an_old_purchase_stays_in_training_and_its_repeat_is_no_find(method, size):
    train, test = fastcf.split(TEA, size, method=method)
    assert pairs(train) == {("u", "tea"), ("u", "jam"), ("v", "tea")} and pairs(test) == {("v", "jam")}
    assert train.times.max() == 3
    assert fastcf.evaluate(fastcf.Popular().fit(train), test)["repeated_rows"] == 1


def test_a_test_file_s_repeats_of_training_are_left_out_too():
    scores = fastcf.evaluate(fastcf.Popular().fit(TEA[:3]), TEA[3:], n=1)
    assert (scores["repeated_rows"], scores["users"], scores["ndcg"]) == (1, 1, 1)
    with pytest.raises(fastcf.InputError, match="also trained on: 1"):
        fastcf.evaluate(fastcf.Popular().fit(TEA[:3]), TEA[4:])


def test_data_with_no_repeats_keeps_no_log():
    assert fastcf.read(TEA[:4].assign(quantity=2)).log is not None  # a return may come in an update
    assert len(fastcf.read(TEA).log) == 5


@seeded(40)
@given(
    seed=st.integers(0, 999),
    duplicates=st.sampled_from(["last", "first", "sum", "mean", "max"]),
    min_rating=st.sampled_from([None, 3]),
)
def test_a_split_by_time_equals_reading_each_side_of_the_cut(seed, duplicates, min_rating):
    rng = np.random.default_rng(seed)
    bounds = {"user": (0, 9), "item": (0, 12), "rating": (1, 6), "quantity": (-1, 4)}
    log = pd.DataFrame({name: rng.integers(*span, 120) for name, span in bounds.items()})
    log["time"], options = rng.permutation(120), {"duplicates": duplicates, "min_rating": min_rating}
    train, test = (side.to_frame() for side in fastcf.split(fastcf.read(log, **options), 40, method="time"))
    before, after = (fastcf.read(rows, **options).to_frame() for rows in (log[log.time < 80], log[log.time >= 80]))
    is_new = ~after.set_index(["user", "item"]).index.isin(before.set_index(["user", "item"]).index)
    pd.testing.assert_frame_equal(train, before)
    pd.testing.assert_frame_equal(test, after[is_new].reset_index(drop=True))


def test_returned_goods_are_left_out_and_counted():
    rows = [(1, "vase", 5), (1, "vase", -5), (1, "mug", 3), (1, "mug", -1), (2, "jar", -2), (2, "mug", None)]
    log = pd.DataFrame(rows, columns=["CustomerID", "StockCode", "Quantity"])
    ratings = fastcf.read(log)
    assert pairs(ratings) == {(1, "mug"), (2, "mug")} and not ratings.has_values
    assert "2 pairs whose purchases were all returned" in str(ratings.summary)
    assert len(fastcf.read(log, quantity_col="none")) == 4


def orders(*own):
    """Others buy tea and a kit. Customer 0 buys tea, and has these (time, quantity) of the kit."""
    rows = [(user, item, 1, 1) for user in range(1, 5) for item in ("tea", "kit")] + [
        (0, "tea", 1, 1),
        (1, "jam", 1, 1),
    ]
    return pd.DataFrame(rows + [(0, "kit", *event) for event in own], columns=["user", "item", "time", "quantity"])


@pytest.mark.parametrize(
    ("own", "is_kept"),
    [
        ([(2, -6), (3, 3), (4, 3)], True),  # the return is of something bought before the log starts
        ([(4, 3), (3, 3), (2, -6)], True),
        ([(2, 3), (3, 3), (4, -6)], False),
        ([(2, -3), (2, 3)], False),
        ([(2, 2), (3, -5), (4, 1)], True),
        ([(2, -1)], False),
    ],
)
def test_a_return_cancels_only_earlier_purchases_and_is_never_offered(own, is_kept, tmp_path):
    log = orders(*own)
    assert ((0, "kit") in pairs(fastcf.read(log))) == is_kept
    fastcf.EASE(regularization=1).fit(log).save(tmp_path / "m.npz")
    updated = fastcf.EASE(regularization=1).fit(orders()).update(log[9:])
    for model in (fastcf.load(tmp_path / "m.npz"), updated, updated.update(orders()[:1])):
        assert [item for item, _ in model.recommend(0).to_list()] == ["jam"]
        assert ("kit" in dict(model.recommend(0, exclude_seen=False).to_list())) == is_kept


def test_a_sum_leaves_out_a_return_that_had_nothing_to_cancel():
    ratings = fastcf.read(orders((2, -6), (3, 4), (4, -1)), rating_col="quantity", duplicates="sum")
    assert (0, "kit", 3) in triples(ratings)


def test_quantities_that_are_no_numbers_matter_only_beside_a_return():
    assert len(fastcf.read(TEA.assign(quantity="500 g"))) == 4
    with pytest.raises(fastcf.InputError, match='quantity_col="none"'):
        fastcf.read(TEA.assign(quantity=["500 g"] * 4 + ["-500 g"]))


def test_online_retail_by_time_is_what_cutting_the_file_gives(cli, real_data, tmp_path):
    path = real_data / "online-retail/online_retail.csv.gz"
    log = pd.read_csv(path, dtype=str).dropna(subset="CustomerID")
    times = pd.to_datetime(log.InvoiceDate)
    late = times > times.quantile(0.8, "lower")
    log[~late].to_csv(tmp_path / "train.csv", index=False)
    log[late].to_csv(tmp_path / "test.csv", index=False)
    ours, theirs = (
        json.loads(cli("eval", *data, "--model", "item-knn", "--json")[1])[0]
        for data in ([path, "--split", "time"], [tmp_path / "train.csv", "--test", tmp_path / "test.csv"])
    )
    assert {**ours, "seconds": 0} == {**theirs, "seconds": 0} and ours["ndcg"] < 0.11
    ratings = fastcf.read(path)
    assert ratings.matrix.row_counts[ratings.users.locate(12346)] == 0


@pytest.mark.parametrize(
    ("rule", "value"), [("sum", 13), ("mean", 6), ("min", 4), ("max", 8), ("last", 8), ("first", 4)]
)
def test_only_a_sum_takes_in_rows_that_are_no_purchase(rule, value):
    log = pd.DataFrame(
        {"user": 1, "item": 1, "rating": [4, 8, -9, 10], "quantity": [2, 1, -1, 0], "time": [1, 2, 3, 4]}
    )
    assert fastcf.read(log, duplicates=rule).to_frame()[["rating", "time"]].values.tolist() == [
        [value, 1 if rule == "first" else 2]
    ]


def test_summed_rows_count_purchases_and_min_rating_applies_to_the_count():
    log = pd.DataFrame({"user": 1, "item": ["a", "a", "a", "b", "b"], "quantity": [3, 3, -1, 3, -1]})
    assert triples(fastcf.read(log, duplicates="sum", min_rating=2)) == [(1, "a", 2)]
    with pytest.raises(fastcf.InputError, match="needs ratings"):
        fastcf.read(log, min_rating=1)


@pytest.mark.parametrize("unit", [1e-20, 1, 2**30])
def test_a_full_return_is_found_despite_rounding_in_any_unit(unit):
    log = pd.DataFrame({"user": 1, "item": list("aaabb"), "quantity": unit * np.array([-0.3, 0.1, 0.2, 0.3, -0.2])})
    assert pairs(fastcf.read(log)) == {(1, "b")}


@pytest.mark.parametrize("keep", [[1, 0, 1, 0], [True, False], [[True] * 4]])
def test_select_takes_one_boolean_for_each_pair(keep):
    with pytest.raises(fastcf.InputError, match="each of the 4"):
        fastcf.read(TEA).select(keep)


def test_selected_pairs_keep_their_own_events():
    assert fastcf.read(TEA).select([False, True, True, False]).events().times.tolist() == [1, 9, 4]


@pytest.mark.parametrize("times", [[9, 5, 1], [1, 5, 9]])
def test_first_and_last_go_by_time_and_not_by_row(times):
    log = pd.DataFrame({"user": 1, "item": 1, "rating": times, "time": times})
    assert [triples(fastcf.read(log, duplicates=rule))[0][2] for rule in ("first", "last")] == [1, 9]


def test_a_refused_repeat_is_named():
    log = pd.DataFrame({"user": list("abbcd"), "item": list("xyyzz")})
    with pytest.raises(fastcf.InputError, match="user b has item y"):
        fastcf.read(log, duplicates="error")
    assert len(fastcf.read(log.drop_duplicates(), duplicates="error")) == 4


def test_with_nothing_left_the_advice_fits_the_cause():
    with pytest.raises(fastcf.InputError, match="quantity_col"):
        fastcf.read(TEA.assign(quantity=-1))
    with pytest.raises(fastcf.InputError, match="lower `min_rating`"):
        fastcf.read(TEA.assign(rating=1), min_rating=2)
