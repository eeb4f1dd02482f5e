"""recommend, predict, fit, eval and bench, from the command line."""

import io
import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

import fastcf
from fastcf.bench import baseline, workloads

SAMPLE = str(Path(__file__).parents[2] / "data/sample.csv")


def table(result):
    status, out, err = result
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Pairs, a split of the sample, and the sample's two halves as domains."""
    files, frame = tmp_path_factory.mktemp("originals"), pd.read_csv(SAMPLE)
    (files / "pairs.csv").write_text("item,user\n15,2\n15,nobody\n35,1\n15,2\n")
    for name, part in {"train": frame.index % 5 > 0, "test": frame.index % 5 == 0}.items():
        frame[part].to_csv(files / f"{name}.csv", index=False)
    for name, part in {"target": frame.item % 2 == 1, "source": frame.item % 2 == 0}.items():
        frame[part].to_csv(files / f"{name}.csv", index=False)
    return files


@pytest.fixture
def folder(originals, tmp_path, monkeypatch):
    """A working folder with a copy of those files."""
    monkeypatch.chdir(tmp_path)
    for path in originals.iterdir():
        path.copy_into(tmp_path)
    return tmp_path


@pytest.mark.parametrize("model", ["item-knn", "user-knn", "als", "popular", "bias", "cmf", "ust", "rmgm", "cst"])
def test_a_saved_model_recommends_as_the_ratings_do(cli, folder, model):
    options = ["target.csv", "--model", model, "--labels", "title"] + ["--source", "source.csv"] * (
        model in ("cmf", "ust", "rmgm", "cst")
    )
    assert cli("fit", *options, "-o", "model")[0] == 0
    for asked in (["--user", 3, "--explain"], ["--liked", "enchanted quest", "--exclude", 35], ["-n", 2]):
        lists = table(cli("recommend", "model", *asked))
        assert len(lists) and "item_label" in lists and lists.equals(table(cli("recommend", *options, *asked)))


def test_predict_keeps_the_order_and_repeats_of_the_pairs(cli, folder):
    result = cli("predict", SAMPLE, "--pairs", "pairs.csv")
    model = fastcf.BPMF().fit(fastcf.read(SAMPLE))
    assert table(result).user.tolist() == ["2", "nobody", "1", "2"] and "For 1 pair" in result[2]
    assert table(result).score.tolist() == pytest.approx(model.predict([2, -1, 1, 2], [15, 15, 35, 15]))


def test_a_source_picks_cmf_for_the_job(cli, folder):
    both = ["target.csv", "--source", "source.csv"]
    assert "CMF(feedback='implicit')" in cli("fit", *both, "-o", "m.npz")[2]
    explicit = table(cli("predict", *both, "--pairs", "pairs.csv", "--model", "cmf", "--feedback", "explicit"))
    assert table(cli("predict", *both, "--pairs", "pairs.csv")).equals(explicit)
    assert "alpha = " in cli("eval", *both, "--model", "ust")[2]


def test_an_item_source_picks_cst_and_reaches_every_command(cli, folder):
    both = ["test.csv", "--item-source", "train.csv"]
    model = fastcf.CST().fit(fastcf.read("test.csv"), item_source=fastcf.read("train.csv"))
    scores = table(cli("predict", *both, "--pairs", "pairs.csv")).score
    assert scores.tolist() == pytest.approx(model.predict([2, -1, 1, 2], [15, 15, 35, 15]))
    rmse = fastcf.evaluate(model, fastcf.read("source.csv"))["rmse"]
    assert f"{rmse:.4f}" in cli("eval", *both, "--test", "source.csv")[1]
    assert "--item-source train.csv" in cli("tune", *both, "--model", "cst", "--trials", 1, "-o", "m.npz")[1]
    assert list(fastcf.load("m.npz").fitted.ratings.sources) == ["item_source"]
    assert cli("fit", *both, "-o", "train.csv")[0] != 0


def test_predict_takes_whole_labels(cli, folder):
    Path("pairs.csv").write_text("user,item\n2,15\n2,enchanted quest (fantasy)\n2,Quest\n2,9999\n")
    scores = table(cli("predict", SAMPLE, "--labels", "title", "--pairs", "pairs.csv")).score
    assert scores[0] == scores[1] != scores[2] == scores[3]


def test_reasons_and_notes_do_not_mislead(cli, folder):
    assert "because you rated" in cli("recommend", SAMPLE, "--user", 1, "--explain")[1]
    _, out, err = cli("recommend", SAMPLE, "--labels", "title", "--liked", 15, "--explain")
    assert "because you liked" in out and "Enchanted Quest" in err
    assert "source item" in cli("recommend", "target.csv", "--source", "source.csv", "--explain")[1]
    assert "also trained on: 2,347" in cli("eval", SAMPLE, "--model", "popular", "--test", "test.csv")[2]


def test_scores_over_known_users_stand_beside_those_over_all(cli, folder):
    frame = pd.read_csv("train.csv")
    frame[frame.user <= 10].to_csv("few.csv", index=False)
    assert "Known users alone: 10 of " in cli("eval", "few.csv", "--model", "popular", "--test", "test.csv")[1]
    assert "Known users" not in cli("eval", "train.csv", "--model", "popular", "--test", "test.csv")[1]


def test_a_narrow_terminal_keeps_every_number_whole(terminal):
    assert len(re.findall(r"\d\.\d{4}", terminal("eval", SAMPLE, "--model", "item-knn"))) == 10
    out = terminal("eval", SAMPLE, "--model", "item-knn", "--all-scores", width=40)
    assert len(re.findall(r"\d\.\d{4}", out)) == 24 and max(map(len, out.splitlines())) <= 40


def test_eval_sweeps_beside_the_baseline(cli, folder):
    models = ["--model", "user-knn", "--model", "als", "-k", "1,20", "--set", "discount=none"]
    status, out, err = cli("eval", SAMPLE, *models, "--json", "--plot", "sweep.png")
    rows = json.loads(out)
    assert [(row["model"], row["settings"].get("k")) for row in rows] == [
        ("user-knn", 1),
        ("user-knn", 20),
        ("als", None),
        ("popular", None),
    ]
    assert rows[0]["settings"]["discount"] == "none" and rows[0]["ndcg"] < rows[1]["ndcg"]
    assert status == 0 and Path("sweep.png").read_bytes().startswith(b"\x89PNG")
    status, out, err = cli("eval", SAMPLE, "--feedback", "explicit", "--set", "regularization=0.001", "--plot", "a.svg")
    assert "rmse" in out and "worse than the baseline (bias): als" in err


def test_set_goes_to_the_models_that_take_it(cli):
    rows = json.loads(cli("eval", SAMPLE, "--set", "k=7", "--set", "alpha=1,4", "--split", "random", "--json")[1])
    found = [(row["settings"].get("k"), row["settings"].get("alpha")) for row in rows]
    assert found == [(7, None)] * 3 + [(None, 1), (None, 4), (None, None)]


@pytest.mark.parametrize("split", ["random", "kfold", "last", "time", "users"])
def test_eval_takes_every_split(cli, split):
    rows = json.loads(cli("eval", SAMPLE, "--model", "popular", "--split", split, "--json")[1])
    assert len(rows) == 1 + (split == "time") and 0 < rows[0]["ndcg"] < 1


def test_eval_of_a_saved_model_equals_eval_of_its_ratings(cli, folder):
    cli("fit", "train.csv", "-o", "m.npz")
    runs = (
        cli("eval", *data, "--test", "test.csv")[1] for data in (["m.npz"], ["train.csv", "--model", "ease", "--trend"])
    )
    assert len(set(runs)) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recommend --user 0", "unknown user '0'"),
        ("recommend --liked Nonesuch", "unknown item 'Nonesuch'"),
        ("recommend --liked Enchanted_Qest_(fantasy)", "did you mean"),
        ("recommend train.csv --liked Alien", "--labels"),
        ("recommend --user 1 --liked 1", "give only one"),
        ("recommend -n 0", "-n must"),
        ("recommend -k 0", "k must"),
        ("recommend -k -1", "k must"),
        ("recommend -k nan", "k must"),
        ("recommend -k 5,10", "one value for k"),
        ("recommend --metric cosin", "unknown metric"),
        ("recommend --model svd", "unknown model"),
        ("recommend --model als -k 5", "als argument 'k'"),
        ("recommend --model als --set factors=1000000000", "past the limit"),
        ("recommend --model als --seed -1", "random_state"),
        ("recommend --feedback both", "feedback"),
        ("recommend --jobs 0", "--jobs"),
        ("recommend --model cmf", "--source"),
        ("recommend --model cst", "--source FILE or --item-source FILE"),
        ("recommend --model rmgm --item-source x.csv", "rmgm cannot learn from --item-source; use --model cst"),
        ("recommend --model als --source source.csv", "cannot learn from --source"),
        ("recommend m.npz -k 5", "-k does not apply"),
        ("recommend missing.npz", "No such file"),
        ("predict m.npz --pairs pairs.csv", "feedback"),
        ("predict --pairs pairs.csv --feedback implicit", "feedback"),
        ("predict --pairs pairs.csv -o pairs.csv", "it is the input"),
        ("fit train.csv -o train.csv", "it is the input"),
        ("fit m.npz -o other.npz", "a saved model"),
        ("eval --test-size nan", "test_size"),
        ("eval --test-size 1000000000", "--test-size"),
        ("eval --split kfold --folds 1", "folds"),
        ("eval --split sideways", "--split"),
        ("eval --test test.csv --split last", "leave out --split"),
        ("eval --model popular --model bias", "feedback"),
        ("eval --plot a.bmp", "plot format"),
        ("eval --folds 3", "--folds is for"),
        ("eval --split kfold --test-size 7", "--folds is for"),
        ("eval -k 5 --set k=6", "twice"),
        ("eval m.npz", "--test"),
    ],
)
def test_nonsense_gets_one_line(cli, folder, line, message):
    if "m.npz" in line:
        cli("fit", "train.csv", "-o", "m.npz")
    status, out, err = cli(*line.split(), "-q")
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_a_huge_k_or_n_is_cut_to_the_data(cli):
    assert len(table(cli("recommend", SAMPLE, "--user", 1, "-k", 10**9, "-n", 10**9))) > 200


def test_a_missing_extra_gives_its_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in cli("eval", "--plot", "a.png")[2]


def test_a_terminal_shows_reasons(terminal):
    assert "because you rated" in terminal("recommend", SAMPLE, "--labels", "title", "--explain", width=140)


@pytest.fixture
def single_timings(monkeypatch):
    """Let `bench` time each workload once, and not repeat it for its usual budget."""
    for module in (baseline, workloads):
        monkeypatch.setattr(module, "_SECONDS_PER_TIMING", 0)


def test_bench_agrees_with_numpy_and_cpp(cli, single_timings):
    status, out, err = cli("bench", SAMPLE, "--json")
    *ours, cpp, published = json.loads(out)["results"]
    assert status == 0 and len(ours) == 6 and all(row["agree"] and row["speedup"] for row in ours)
    assert cpp["agree"] or "No C++ compiler" in err
    assert published["their_seconds"] == 258.97 and "other hardware" in published["against"]


def test_bench_reports_a_disagreement_and_a_missing_compiler(cli, monkeypatch, single_timings):
    monkeypatch.setattr(workloads.reference, "pearson", workloads.reference.cosine)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    status, out, err = cli("bench", SAMPLE)
    assert status == 1 and "NO" in out and "258.97 s" in out and "No C++ compiler" in err


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", "EASE()"),
        ("--set dropout=0.5", "EASE(dropout=0.5)"),
        ("--metric jaccard", "ItemKNN(metric='jaccard')"),
        ("-k 5", "EASE(k=5)"),
        ("--set shrinkage=1", "ItemKNN(shrinkage=1)"),
        ("--feedback explicit", "BPMF()"),
        ("--feedback explicit --set regularization=5", "ALS(regularization=5, feedback='explicit')"),
        ("--feedback explicit -k 5", "ItemKNN(k=5, feedback='explicit')"),
    ],
)
def test_the_default_model_is_ease_unless_a_setting_is_for_knn(cli, folder, options, model):
    assert f"Saved {model} " in cli("fit", "train.csv", "--time-col", "none", *options.split(), "-o", "m.npz")[2]
