"""Rules, visitors and unknown ids, from the command line."""

import io
from pathlib import Path

import pandas as pd
import pytest

import fastcf

SAMPLE = str(Path(__file__).parents[2] / "data/sample.csv")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = fastcf.ItemKNN().fit(fastcf.read(SAMPLE, labels="title"))
    model.save("model.npz")
    return model


def rows(result):
    status, out, err = result
    assert status == 0, err
    return pd.read_csv(io.StringIO(out)).iloc[:, :2].to_numpy().tolist()


def pairs(ranking):
    return [[query, item] for query, item, _ in ranking]


def test_every_rule_comes_from_a_file(cli, model):
    best = [item for item, _ in model.recommend(23).to_list()]
    Path("offers.csv").write_text("who,what\n" + "".join(f"23,{item}\n" for item in best[:7]))
    Path("barred.csv").write_text(f"who,what\n23,{best[0]}\n42,{best[3]}\n")
    Path("gone.txt").write_text(model.items.name(model.items.locate(best[1]).item()) + "\n\n")
    pd.DataFrame({"item": best[:5]}).to_parquet("stock.parquet")
    files = "--candidates offers.csv --exclude-pairs barred.csv --exclude-file gone.txt --only-file stock.parquet"
    result = cli(
        "recommend", "model.npz", *files.split(), "--exclude", best[2], "--user-col", "who", "--item-col", "what"
    )
    assert rows(result) == [[23, best[3]], [23, best[4]]]


@pytest.mark.parametrize("content", ["", "item\n"])
def test_an_empty_file_is_no_ids(cli, model, content):
    Path("none.csv").write_text(content)
    Path("no-pairs.csv").write_text(content and "user,item\n")
    ask = "recommend", "model.npz", "--user", 23
    assert rows(cli(*ask, "--only-file", "none.csv")) == []
    assert rows(cli(*ask, "--exclude-file", "none.csv", "--exclude-pairs", "no-pairs.csv")) == rows(cli(*ask))


def test_unknown_ids_are_noted(cli, model):
    Path("users.csv").write_text("user_id\n99999\n23\n")
    ask = "recommend", "model.npz", "--user-file", "users.csv", "--exclude", "88888", "--explain"
    assert cli(*ask)[0] == 2
    result = cli(*ask, "--unknown", "fallback")
    assert rows(result) == pairs(model.recommend([99999, 23], unknown="fallback"))
    assert "Gave 1 user" in result[2] and "Skipped 1 item" in result[2]
    assert "Skipped 1 item" in cli("recommend", "model.npz", "--liked", 15, "--liked", "x", "--unknown", "fallback")[2]


def test_visitors_come_from_a_file(cli, terminal, model):
    Path("visits.csv").write_text("user,item,rating\nann,15,5\nann,35,1\nbo,Enchanted Quest,4\n,15,3\n")
    result = cli("recommend", "model.npz", "--visitors", "visits.csv", "--explain")
    assert rows(result) == pairs(model.recommend_new(Path("visits.csv"))) and "Skipped 1 row" in result[2]
    assert "user bo" in terminal("recommend", "model.npz", "--visitors", "visits.csv", "--explain")


def test_sim_takes_filters(cli, model):
    Path("stock.txt").write_text("15\n35\n36\n")
    result = cli("sim", SAMPLE, "--between", "items", "--only-file", "stock.txt", "--exclude", 36)
    assert rows(result) == pairs(fastcf.similarity(fastcf.read(SAMPLE), between="items", only=[15, 35]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--unknown skip", "--unknown"),
        ("--user 23 --visitors p.csv", "only one"),
        ("--liked 15 --candidates p.csv", "--liked gives no user"),
        ("--candidates p.csv -o p.csv", "p.csv"),
        ("--only-file missing.txt", "missing.txt"),
        ("--only-file p.csv", "one id to a line"),
    ],
)
def test_mistakes_are_named(cli, model, arguments, words):
    Path("p.csv").write_text("user\titem\n23\t15\n")
    status, _, err = cli("recommend", "model.npz", *arguments.split())
    assert status == 2 and words in err


def test_sim_can_skip_stock_that_has_never_sold(cli, tmp_path):
    (tmp_path / "r.csv").write_text("user,item\n1,a\n1,b\n1,c\n")
    command = "sim", tmp_path / "r.csv", "--between", "items", "--for", "a", "--exclude", "b", "--exclude", "new"
    status, _, error = cli(*command)
    assert status == 2 and "--unknown fallback" in error
    status, output, error = cli(*command, "--unknown", "fallback")
    assert status == 0 and "Skipped 1 item" in error and ",c," in output and ",b," not in output


def test_an_update_says_when_new_items_have_no_label(cli, tmp_path):
    old, new, model = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "m.npz"
    old.write_text("user,item,name\n1,1,Mug\n1,2,Jug\n")
    new.write_text("user,item,name\n1,3,Pot\n")
    cli("fit", old, "--labels", "name", "-o", model)
    assert "No label" not in cli("update", model, new)[2] and "Pot" in cli("recommend", model, "--include-seen")[1]
    new.write_text("user,item\n1,4\n")
    assert "No label for 1 item" in cli("update", model, new)[2]
