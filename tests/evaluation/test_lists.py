"""Lists from anywhere, several cut-offs, and each user's scores."""

import math

import numpy as np
import pandas as pd
import pytest

import fastcf

TRAIN = pd.DataFrame({"user": [1, 2, 2, 3], "item": ["a", "a", "b", "c"]})
TEST = pd.DataFrame({"user": [1, 1, 2, 3], "item": ["b", "new", "c", "a"]})
SPLIT = fastcf.split(fastcf.demo())


def test_the_awkward_cases_by_hand():
    # User 1 has a, so their list is c, new, b. User 2 hits at once, 3 has no list, and 9 is not tested.
    lists = pd.DataFrame({"user": [1, 2, 1, 1, 9, 1, 1], "item": ["a", "c", "c", "c", "a", "new", "b"]})
    scores = fastcf.evaluate(lists, TEST, 2, train=TRAIN)
    second = 1 / math.log2(3)
    expected = {
        "precision": 2 / 6,
        "recall": 2 / 4,
        "mean_recall": 1.5 / 3,
        "mrr": 1.5 / 3,
        "ndcg": (second / (1 + second) + 1) / 3,
        "coverage": 1 / 3,
        "popularity": 2 * math.log(2) / 3,
        "users": 3,
        "users_without_list": 1,
        "repeated_listed": 1,
        "seen_listed": 1,
        "unknown_listed": 1,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    each = fastcf.evaluate_users(lists, TEST, 2, train=TRAIN)
    assert (each.user.tolist(), each.mrr.tolist(), each.rows.tolist()) == ([1, 2, 3], [0.5, 1, 0], [2, 1, 1])
    assert fastcf.evaluate(lists, TEST, 2, train=TRAIN, exclude_seen=False)["mrr"] == pytest.approx(1 / 3)
    alone = fastcf.evaluate(lists, TEST, 2)
    assert alone["mrr"] == pytest.approx(1 / 3) and not {"coverage", "popularity", "known_ndcg"} & alone.keys()


@pytest.mark.parametrize(
    ("columns", "mrr"),
    [
        ({}, 1 / 3),
        ({"score": [-1, -3, -2]}, 1 / 2),
        ({"score": [1, 2, 2]}, 1 / 2),
        ({"Prediction": [1, 2, 3]}, 1),
        ({"rank": [2, 3, 1]}, 1),
        ({"score": [3, 2, 1], "rank": [2, 3, 1]}, 1),
    ],
)
def test_order_is_by_rank_then_score_then_row(columns, mrr, tmp_path):
    lists = pd.DataFrame({"user": 1, "item": ["z", "y", "b"], **columns})
    lists.to_csv(tmp_path / "lists.csv", index=False)
    for source in (lists, tmp_path / "lists.csv"):
        assert fastcf.evaluate(source, TEST[:1])["mrr"] == pytest.approx(mrr)


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_a_plain_twin(seed):
    rng = np.random.default_rng(seed)
    train, test, lists = (pd.DataFrame(rng.integers(15, size=(n, 2)), columns=["user", "item"]) for n in (40, 50, 60))
    lists["score"] = rng.integers(4, size=len(lists))
    twin = []
    for user in sorted(set(test.user)):
        seen = set(train.item[train.user == user])
        if wanted := set(test.item[test.user == user]) - seen:
            rows = sorted(lists[lists.user == user].itertuples(), key=lambda row: -row.score)
            listed = [item for item in dict.fromkeys(row.item for row in rows) if item not in seen][:3]
            ranks = [rank for rank, item in enumerate(listed, 1) if item in wanted]
            ideal = sum(1 / math.log2(rank + 2) for rank in range(min(3, len(wanted))))
            gain = sum(1 / math.log2(rank + 1) for rank in ranks)
            twin.append([user, gain / ideal, 1 / ranks[0] if ranks else 0, len(ranks) / len(wanted)])
    found = fastcf.evaluate_users(lists, test, 3, train=train)
    np.testing.assert_allclose(found[["user", "ndcg", "mrr", "recall"]], twin)


@pytest.mark.parametrize("model", [fastcf.EASE(), fastcf.ALS(feedback="explicit")], ids=["implicit", "explicit"])
def test_a_model_its_ranking_and_its_table_score_alike(model):
    train, test = SPLIT
    ranking = model.fit(train).recommend(n=20)
    expected = fastcf.evaluate(model, test, [5, 20], rank=True)
    for lists in (ranking, ranking.to_frame()):
        found = fastcf.evaluate(lists, test, [5, 20], train=train)
        assert {name: found[name] for name in expected} == pytest.approx(expected)
    short = fastcf.evaluate(model, test, 5, rank=True)
    assert [short[name] for name in ("ndcg", "coverage")] == [expected["ndcg@5"], expected["coverage@5"]]


def test_each_users_errors_add_up():
    model = fastcf.Bias().fit(SPLIT[0])
    each = fastcf.evaluate_users(model, SPLIT[1])
    assert (each.squared_error.sum() / each.rows.sum()) ** 0.5 == pytest.approx(-model.score(SPLIT[1]))


def test_what_is_no_list_is_refused(tmp_path):
    (tmp_path / "bare.csv").write_text("1,5,1\n1,6,2\n")
    cases = {"must be a fitted model": [1], "none of the tested": TRAIN.assign(user=7), "header": tmp_path / "bare.csv"}
    for message, lists in cases.items():
        with pytest.raises(fastcf.InputError, match=message):
            fastcf.evaluate(lists, TEST)
    for n in ([], [5, 0], "5"):
        with pytest.raises(fastcf.InputError, match="must"):
            fastcf.evaluate(TRAIN, TEST, n)
    with pytest.raises(fastcf.InputError, match="one split"):
        fastcf.compare([TRAIN], fastcf.kfold(fastcf.demo()))


def test_a_row_for_each_list_is_refused_with_the_shape_that_is_needed(tmp_path):
    (tmp_path / "wide.csv").write_text("user,0,1,2,3\n1,5,6,7,8\n2,6,7,8,9\n")
    for lists in (tmp_path / "wide.csv", pd.DataFrame({"user": [1, 2], "item": [[5, 6], [6, 7]]})):
        with pytest.raises(fastcf.InputError, match="a row for each user and item"):
            fastcf.evaluate(lists, fastcf.demo())
