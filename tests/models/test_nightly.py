"""A nightly job: each day's file is read as the first was, and an update can be retried, overlapped or undone."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import MODEL_CASES, fit_example, rated_frame, seeded, triples

import fastcf
from fastcf import ALS, EASE, InputError, Popular, Trending

DAY, START = 86_400, 1_709_251_200  # 2024-03-01


@pytest.fixture
def nightly(cli, tmp_path, monkeypatch):
    """Fit the first text and update with the others, as files in which | ends a line. Return the saved ratings."""
    monkeypatch.chdir(tmp_path)

    def nightly(first, *days, fit="", update="", encoding="utf-8"):
        for at, text in enumerate([first, *days]):
            Path(f"{at}.csv").write_bytes(text.replace("|", "\n").encode(encoding))
        assert cli("fit", "0.csv", "--model", "popular", *fit.split(), "-o", "m.npz")[0] == 0
        for at in range(1, len(days) + 1):
            before = Path("m.npz").read_bytes()
            status, _, err = cli("update", "m.npz", f"{at}.csv", *update.split())
            if status:
                assert Path("m.npz").read_bytes() == before
                raise InputError(err)
        return fastcf.load("m.npz").fitted.ratings

    return nightly


def messy_log(seed, size=90):
    """Rows in the order that they arrive, which for some is days late. The first settles the order of the dates."""
    rng = np.random.default_rng(seed)
    days = np.arange(size) // 8 - 3 * (rng.random(size) < 0.2)
    dates = pd.to_datetime(START + DAY * days + 3600 * rng.integers(0, 3, size), unit="s").strftime("%d/%m/%Y %H:%M")
    users = rng.choice(["17850", "17850.0", "12", "12.0", "13", "14", "15.0", "guest", "NA", ""], size)
    log = pd.DataFrame(
        {
            "CustomerID": users,
            "InvoiceNo": np.arange(size),
            "StockCode": rng.choice(["1.10", "2.0", "2.5", "7", "A9"], size),
            "Quantity": rng.choice([-3, -1, 1, 2], size),
            "Stars": rng.integers(1, 6, size),
            "Date": np.where(rng.random(size) < 0.1, "", dates),
        }
    )
    log.loc[0] = ["13", 0, "1.10", 99, 5, "25/02/2024 10:00"]
    log.loc[1] = ["14", 1, "7", 99, 5, "26/02/2024 10:00"]
    return log


@seeded(15)
@given(
    seed=st.integers(0, 10_000),
    cuts=st.lists(st.integers(2, 90), min_size=2, max_size=6).map(sorted),
    rules=st.fixed_dictionaries(
        {"duplicates": st.sampled_from(["last", "first", "sum", "mean"]), "min_rating": st.sampled_from([None, 3])}
    ),
    kind=st.sampled_from([Popular, Trending]),
)
def test_a_messy_log_cut_into_days_gives_the_ratings_of_one_read(tmp_path_factory, seed, cuts, rules, kind):
    folder, log = tmp_path_factory.mktemp("days"), messy_log(seed)
    rules = rules | {"dislike_below": "none"}

    def written(rows):
        rows.to_csv(folder / "rows.csv", sep=";", index=False)
        return folder / "rows.csv"

    kind().fit(fastcf.read(written(log[: cuts[0]]), **rules)).save(folder / "m.npz")
    for start, stop in zip(cuts, [*cuts[1:], len(log)], strict=True):
        with fastcf.updating(folder / "m.npz") as model:
            model.update(written(log[start:stop]), force=True)
    ours, whole = fastcf.load(folder / "m.npz").fitted.ratings, fastcf.read(written(log), **rules)
    ours, whole = (each.to_frame().astype({"user": str}).sort_values(["user", "item"]) for each in (ours, whole))
    assert ours.to_numpy().tolist() == whole.to_numpy().tolist()


def test_the_fit_s_columns_separator_encoding_and_labels_hold(nightly):
    header = "InvoiceNo~CustomerID~StockCode~title~name|"
    options = "--user-col InvoiceNo --item-col title --sep ~ --encoding cp1252 --labels name"
    ratings = nightly(header + "1~7~a~Thé~Pot", header + "2~7~b~Café~Jug", fit=options, encoding="cp1252")
    assert ratings.to_frame().to_numpy().tolist() == [[1, "Thé", "Pot"], [2, "Café", "Jug"]]


@pytest.mark.parametrize(
    ("layout", "first", "day", "expected"),
    [
        ("lists", "1 10 20|2 10", "1 30|3 10 20", [(1, 10), (1, 20), (1, 30), (2, 10), (3, 10), (3, 20)]),
        ("lists", "1 10 20|2 10", "user,item,time|2,30,5|2,40,6", [(1, 10), (1, 20), (2, 10), (2, 30), (2, 40)]),
        ("baskets", "tea,jam|tea", "milk", [(1, "jam"), (1, "tea"), (2, "tea"), (3, "milk")]),
        ("matrix", "user,a,b|1,0,|2,,3", "user,a|3,0", [(1, "a", 0), (2, "b", 3), (3, "a", 0)]),
    ],
)
def test_the_fit_s_layout_holds(nightly, layout, first, day, expected):
    assert triples(nightly(first, day, fit=f"--layout {layout}")) == expected


def test_the_fit_s_order_of_day_and_month_holds_and_a_flag_settles_a_lone_file(nightly):
    assert nightly("user,item,date|1,1,25/02/2024", "user,item,date|1,2,01/03/2024").times[1] == START
    assert nightly("user,item,date|1,1,01/03/2024", fit="--date-order dmy").times[0] == START
    assert nightly("user,item,date|1,1,03/01/2024", fit="--date-order mdy").times[0] == START


def test_the_fit_s_decimal_comma_holds(nightly):
    assert triples(nightly("user;item;rating|1;1;4,5", "user;item;rating|1;2;1,250"))[1] == (1, 2, 1.25)


def test_one_id_stays_one(nightly, tmp_path):
    assert list(nightly("user,item|1,1.10|1,2.0", "user,item|2,2.0").items) == ["1.10", "2.0"]
    model = (
        fastcf.load("m.npz").update(fastcf.read("1.csv"), force=True).update(pd.DataFrame({"user": [3], "item": 2.0}))
    )
    assert list(model.items) == ["1.10", "2.0"]
    assert list(nightly("user,item|17850.0,1", "user,item|17850.0,2|guest,2|visitor,2").users)[0] == "17850"
    assert len(Popular().fit(fastcf.read("0.csv")).update(fastcf.read("1.csv")).users) == 3


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-02", "9999-12-31"],
        [START + DAY, (START + DAY) * 1000],
        [START + DAY, 253402214400],
        [45353, 45353.5],
        [20240302, 99991231],
    ],
    ids=str,
)
def test_one_odd_time_moves_no_other(nightly, times):
    ratings = nightly(f"user,item,rating,time|1,1,5,{START}", "user,item,rating,time|1,1,2,{}|2,1,3,{}".format(*times))
    assert triples(ratings)[0] == (1, 1, 2) and ratings.times[0] == START + DAY


@pytest.mark.parametrize("time", [START - DAY, ""])
def test_an_older_or_undated_rating_does_not_replace_a_newer_one(nightly, time):
    first = f"user,item,rating,time|1,1,5,{START}|2,1,4,{START - 9 * DAY}"
    assert triples(nightly(first, f"user,item,rating,time|1,1,2,{time}"))[0] == (1, 1, 5)


def test_a_second_play_lifts_a_pair_over_the_least_rating(nightly):
    ratings = nightly("user,item|1,a|1,a|2,b", "user,item|2,b|3,c", fit="--duplicates sum --min-rating 2")
    assert triples(ratings) == [(1, "a", 2), (2, "b", 2)] and ratings.shape == (2, 2)


@pytest.mark.parametrize("day", ["", "user,item,quantity|", "user,item,quantity|,a,1", "user,item,quantity|1,a,-1"])
def test_an_empty_day_and_a_day_of_returns_are_applied(nightly, day):
    assert len(nightly("user,item,quantity|1,a,1|1,b,1", day)) == 2 - ("-1" in day)


STARS = "user,item,rating|" + "|".join(f"{at},1,{3 + at % 3}" for at in range(120))


@pytest.mark.parametrize(
    ("first", "day", "message"),
    [
        ("CustomerID,InvoiceNo,sku|1,2,3", "InvoiceNo,sku|2,3", "users came from the column 'CustomerID'"),
        ("user,item,stars|1,2,3", "user,item,score|1,2,3", "ratings came from the column 'stars'"),
        ("user,item|1,2", "1,3", "has no header"),
        ("1,2,3", "1,2,3,4", "4 columns, and the model's data had 3"),
        ("user,item|1,2", "user;item|1;3", "separator is ';'"),
        ("user,item,date|1,1,25/02/2024", "user,item,date|1,2,02/26/2024", "day-first order of the model's data"),
        ("user,item,date|1,1,2024-02-25", "user,item,date|1,2,01/03/2024", "--date-order dmy"),
        ("user,item,date|1,1,2024-02-25", "user,item,date|1,2,7", "the model's data are dates"),
        ("user;item;rating|1;1;4,5", "user;item;rating|1;2;4.5", "decimal comma of the model's data"),
        (STARS, "user,item,rating|1,2,9|1,3,4", "run from 1 to 5"),
        ("user,item|1,2", "user,item,rating|1,3,-1", "would take them as likes"),
    ],
)
def test_a_file_that_contradicts_the_schema_is_refused_and_nothing_is_written(nightly, first, day, message):
    with pytest.raises(InputError, match=message):
        nightly(first, day)


def test_a_flag_or_fastcf_s_own_names_settle_a_difference(nightly):
    assert len(nightly("CustomerID,sku|1,2", "client;sku|2;3", update="--user-col client --sep ;")) == 2
    assert len(nightly("CustomerID;sku|1;2", "user,item|2,3")) == 2


def test_ratings_that_were_read_with_other_columns_are_refused():
    frame = pd.DataFrame({"CustomerID": [1], "InvoiceNo": [7], "sku": [2]})
    model = Popular().fit(fastcf.read(frame, user_col="InvoiceNo"))
    with pytest.raises(InputError, match="from the column 'CustomerID'"):
        model.update(fastcf.read(frame))
    assert list(model.update(frame.assign(InvoiceNo=8)).users) == [7, 8]


def test_a_matrix_updates_only_a_model_whose_ids_are_positions():
    with pytest.raises(InputError, match="positions"):
        Popular().fit(pd.DataFrame({"user": [10, 20], "item": [0, 1]})).update(sparse.eye(2))
    assert Popular().fit(sparse.eye(2)).update(sparse.eye(3, k=1)).ratings.nnz == 4


def test_the_tables_that_go_with_a_model_are_read_by_its_schema(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = rated_frame().rename(columns={"user": "InvoiceNo"}).assign(CustomerID="nobody")
    frame.drop(frame.index[::20]).to_csv("train.csv", index=False)
    frame[::20].to_csv("test.csv", index=False)
    cli("fit", "train.csv", "--user-col", "InvoiceNo", "--model", "bias", "-o", "m.npz")
    for command in ("eval --test", "predict --pairs", "recommend --visitors", "recommend --candidates"):
        name, flag = command.split()
        status, out, err = cli(name, "m.npz", flag, "test.csv")
        assert status == 0 and "nobody" not in out and "= CustomerID" not in err, command
    assert "nobody" not in fastcf.load("m.npz").recommend_new(frame[:20])


@pytest.mark.parametrize("path", ["format-1/als.npz", "format-2/ease-trend.npz", "format-2-with-returns.npz"])
def test_a_model_with_no_schema_still_updates(path, tmp_path):
    model = fastcf.load(Path(__file__).parents[1] / "saved" / path)
    model.update(pd.DataFrame({"customer": ["new"], "product": model.items[0], "stars": 5, "time": START}))
    model.save(tmp_path / "m.npz")
    assert len(fastcf.load(tmp_path / "m.npz").recommend("new"))


def test_a_batch_that_was_applied_changes_nothing_unless_forced(nightly, cli):
    assert triples(nightly("user,item|1,a", "user,item|1,a", "user,item|1,a", fit="--duplicates sum")) == [(1, "a", 2)]
    assert "already" in cli("update", "m.npz", "1.csv")[2]
    cli("update", "m.npz", "1.csv", "--force")
    assert fastcf.load("m.npz").ratings.data.tolist() == [3]


@pytest.mark.slow
def test_eight_processes_lose_no_row_and_a_retry_changes_nothing(nightly, cli):
    nightly("user,item|0,0")
    for job in range(1, 9):
        Path(f"{job}.csv").write_text(f"user,item\n{job},0\n")
    jobs = [
        subprocess.Popen([sys.executable, "-m", "fastcf", "update", "m.npz", f"{job}.csv", "-q"]) for job in range(1, 9)
    ]
    assert [job.wait() for job in jobs] == [0] * 8 and list(fastcf.load("m.npz").users) == list(range(9))
    saved = Path("m.npz").read_bytes()
    assert (
        all(cli("update", "m.npz", f"{job}.csv")[0] == 0 for job in range(1, 9)) and Path("m.npz").read_bytes() == saved
    )


@pytest.mark.parametrize("make", [lambda: ALS(8), lambda: Trending(ALS(8), strength=1), lambda: EASE(20, factors=4)])
def test_a_model_that_has_drifted_fits_itself_again(make, tmp_path):
    log = rated_frame().sample(frac=1, random_state=0)
    model = make().fit(log[:300])
    for start in (300, 320):  # the second takes it past a tenth
        model.update(log[start : start + 20]).save(tmp_path / "m.npz")
        model = fastcf.load(tmp_path / "m.npz")
        is_refitted = model.recommend().to_dict() == make().fit(log[: start + 20]).recommend().to_dict()
        assert is_refitted == (start == 320)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_what_is_forgotten_leaves_no_trace_in_the_file(name, tmp_path):
    model = fit_example(name)
    assert model.forget(users="u17", items=["i23"]) is model
    model.save(tmp_path / "m.npz")
    saved, frame = np.load(tmp_path / "m.npz"), rated_frame()
    assert (
        not any(b"u17" in saved[part].tobytes() for part in saved)
        and b"i23" not in saved["items.labels_bytes"].tobytes()
    )
    rest = frame[(frame.user != "u17") & (frame.item != "i23")]
    assert triples(fastcf.load(tmp_path / "m.npz").fitted.ratings) == triples(fastcf.read(rest))


def test_a_user_is_forgotten_even_if_only_the_log_holds_them(nightly, cli):
    nightly("user,item|ann,a|ann,a|secret,a|bo,b|bo,b", fit="--duplicates sum --min-rating 2")
    assert b"secret" in Path("m.npz").read_bytes()
    assert cli("update", "m.npz", "--forget-user", "secret", "--forget-item", "b")[0] == 0
    assert b"secret" not in Path("m.npz").read_bytes() and list(fastcf.load("m.npz").items) == ["a"]
    assert "nothing to forget" in cli("update", "m.npz", "--forget-user", "secret")[2]
    with pytest.raises(KeyError):
        fastcf.load("m.npz").forget("secret")
