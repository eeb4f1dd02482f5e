"""eval: lists from a file, several cut-offs, ranked explicit models and each user's scores."""

import json

import pandas as pd
import pytest

import fastcf

FILES = ["train.csv", "--test", "test.csv"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = fastcf.split(fastcf.demo().to_frame())
    train.to_frame().to_csv("train.csv", index=False)
    test.to_frame().to_csv("test.csv", index=False)
    fastcf.EASE().fit(train).recommend(n=20).save("ours.csv")
    fastcf.EASE().fit(train).recommend([1, 2, 3]).save("few.parquet")


def test_lists_stand_beside_models_and_the_baseline(cli):
    lists = ["--lists", "ours.csv", "--lists", "few.parquet"]
    _, out, err = cli("eval", *FILES, *lists, "--model", "ease", "-n", "20,5", "--json", "--per-user", "each.csv")
    rows = {row["model"]: row for row in json.loads(out)}
    assert list(rows) == ["ease", "ours.csv", "few.parquet", "popular"]
    assert rows["ease"]["ndcg@5"] == rows["ours.csv"]["ndcg@5"]
    assert "lead over ours.csv is within noise" in err and "few.parquet: tested users with no list" in err
    means = pd.read_csv("each.csv").groupby("model")["mrr@20"].mean()
    assert means.to_dict() == pytest.approx({name: row["mrr@20"] for name, row in rows.items()})
    out = cli("eval", *FILES, *lists, "-n", "20,5")[1]
    assert "Top 5" in out and "behind" in out and "ease" not in out


def test_explicit_models_can_be_ranked(cli):
    rows = json.loads(cli("eval", *FILES, "--model", "bias", "--rank", "--json")[1])
    assert [row["model"] for row in rows if "ndcg" in row] == ["bias", "popular"]


def test_the_core_is_of_the_data_and_not_of_the_test(cli):
    err = cli("eval", *FILES, "--model", "popular", "--min-user-ratings", 20)[2]
    assert err.count("with too few ratings") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train.csv --lists ours.csv", "--test FILE"),
        ("train.csv --test test.csv --lists none.csv", "none.csv"),
        ("train.csv --test test.csv --lists ours.csv --per-user ours.csv", "ours.csv"),
        ("-n 5,x", "-n must"),
        ("--min-user-ratings 9999", "lower --min-user-ratings or --min-item-ratings"),
    ],
)
def test_mistakes(cli, line, message):
    status, _, err = cli("eval", *line.split())
    assert status == 2 and message in err
