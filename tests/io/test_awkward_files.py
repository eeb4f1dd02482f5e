"""Files as other programs really write them give the right ratings, or an error that names the cause."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import rated_frame, seeded, triples

import fastcf
from fastcf import InputError
from fastcf.io.parsing import dialect

MTX = "%%MatrixMarket matrix coordinate {} general\n% a comment\n2 2 2\n1 1 1\n"


def test_a_time_far_beyond_the_others_is_not_now():
    clean = rated_frame()
    log = fastcf.read(pd.concat([clean, pd.DataFrame([["u1", "x", 5, 4_070_908_800]], columns=clean.columns)]))
    assert "1 odd row is dated far later, such as 2099-01-01" in str(log.summary)
    assert len(fastcf.split(log, "90d", method="time")[1]) == len(fastcf.split(clean, "90d", method="time")[1]) + 1
    ours, theirs = (fastcf.Trending(half_life="90d").fit(rows).score_pairs("u2", clean.item) for rows in (log, clean))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    "time",
    [
        *("1709251200000", "1709251200000000000", "20240301", "20240301000000", "45352", "2024-03-01 01:00:00 +0100"),
        *(
            "2024-03-01 00:00:00 UTC",
            "1 Mar 2024",
            '"March 1, 2024"',
            "01-Mar-24",
            "3/1/2024 12:00:00 AM",
            "2024/03/01",
        ),
        *("3/1/24 0:00", "03/01/2024 00:00:00.250"),
    ],
)
def test_every_time_becomes_seconds(read, time):
    assert read(f"user,item,time\n1,1,{time}\n", date_order="mdy").times.tolist() == [1_709_251_200]


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M:%S", "%d.%m.%Y %H:%M", "%d-%m-%Y", "%m/%d/%Y %I:%M:%S %p"])
def test_dates_equal_python_s(read, form):
    seconds = np.random.default_rng(0).integers(10**8, 7 * 10**9, 300).tolist()
    dates = [datetime.fromtimestamp(each, UTC).strftime(form) for each in seconds]
    ratings = read("user,item,date\n" + "".join(f"1,{at},{date}\n" for at, date in enumerate(dates)))
    assert ratings.times.tolist() == [datetime.strptime(date, form).replace(tzinfo=UTC).timestamp() for date in dates]


def test_midnight_may_lack_its_time_but_a_date_must_exist(read):
    assert np.diff(read("user,item,date\n1,1,1/20/2024 1:00\n1,2,1/21/2024\n").times) == 23 * 3600
    with pytest.raises(InputError, match="line 3: the time '2/30/2024'"):
        read("user,item,date\n1,1,1/20/2024\n1,2,2/30/2024\n", time_col="date")


def test_a_shop_s_export_reads_and_an_empty_column_gives_way(read):
    header = "Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Receipt Number,Device ID,Payment ID\n"
    rows = "".join(f"#{at},{at % 3}@x.org,2024-03-01 10:00:00 -0500,1,Mug {at},{{0}},,,\n" for at in range(9))
    columns = read(header + rows.format("MUG") + "#9,a@x.org,,1,Jug,JUG,7,8,9\n").summary.columns
    assert list(columns.values()) == ["Email", "Lineitem sku", "Created at", "Lineitem quantity"]
    assert read(header + rows.format("")).summary.columns["item"] == "Lineitem name"


def test_a_column_that_only_starts_empty_is_kept(read):
    rows = "".join(f"{at if at > 120 else ''},{at}@x.org,1\n" for at in range(400))
    assert read("customer_id,email,item\n" + rows).summary.columns["user"] == "customer_id"


def test_sessions_are_offered_where_most_users_are_blank(cli, tmp_path):
    (tmp_path / "r.csv").write_text("session_id,user_id,item_id\n1,,1\n1,,2\n2,7,1\n")
    assert "--user-col session_id" in cli("sim", tmp_path / "r.csv")[2]


@pytest.mark.parametrize("as_text", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
@pytest.mark.parametrize("ids", [[1, "a", 3], ["2001-01-01", "2001-01-02", "2001-01-03"], [1, 2, 3]])
def test_json_keeps_its_ids_whatever_the_other_fields_hold(read, as_text, ids):
    rows = [{"user": 1, "item": item, "note": note} for item, note in zip(ids, [5, "x", [1]], strict=True)]
    assert set(map(str, read(as_text(rows), "r.json").items)) == set(map(str, ids))


def test_json_lines_may_change_far_from_the_start(read):
    rows = [{"user": at, "item": 1, "rating": 4, "tags": None} for at in range(60_000)]
    rows[40_001] = {"user": "guest", "item": 1, "rating": 4.5, "tags": ["a"]}
    assert triples(read("\n".join(map(json.dumps, rows)), "r.jsonl"))[-1] == ("guest", 1, 4.5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("invoice,milk,tea,jam/1,1,0,0/2,1,1,0/3,,0,1", [(1, "milk", 1), (2, "milk", 1), (2, "tea", 1), (3, "jam", 1)]),
        ("milk,tea/True,False/True,True", [(1, "milk", 1), (2, "milk", 1), (2, "tea", 1)]),
        ("milk,tea,jam/1,0,0/1,0,1", [(1, "milk", 1), (2, "jam", 1), (2, "milk", 1)]),
        ("True,False/False,True", [(1, 1, 1), (2, 2, 1)]),
        ("1.73,0,0.5/0,2.25,0", [(1, 1, 1.73), (1, 3, 0.5), (2, 2, 2.25)]),
        ("5,0,0,0,3/0,0,4,0,0", [(1, 1, 5), (1, 5, 3), (2, 3, 4)]),
    ],
)
def test_a_matrix_may_lack_ids_and_is_never_taken_for_baskets(read, text, expected):
    text = text.replace("/", "\n")
    assert triples(read(text, layout="matrix")) == expected
    with pytest.raises(InputError, match='layout="matrix"') as refusal:
        read(text)
    assert "baskets" not in str(refusal.value)
    with pytest.raises(InputError):
        read(text, layout="baskets")


def test_a_column_of_histories_is_refused_with_a_way_to_read_it(read):
    text = "1\tU1\t11/13/2019 9:05:58 AM\tN1 N2 N3\n2\tU2\t11/13/2019 9:07:58 AM\tN2 N4\n3\tU1\t11/14/2019\tN1 N2 N3\n"
    with pytest.raises(InputError, match='`layout="lists"` `user_col=2` `item_col=4`'):
        read(text, user_col=2, item_col=4)
    assert len(read(text, layout="lists", user_col=2, item_col=4)) == 5


def test_a_file_that_is_no_data_says_what_it_is(read, tmp_path):
    with pytest.raises(InputError, match="Git LFS pointer"):
        read("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    with closing(sqlite3.connect(tmp_path / "r.db")) as database:
        database.execute("create table ratings (user, item)")
    with pytest.raises(InputError, match="SQLite"):
        fastcf.read(tmp_path / "r.db")


@pytest.mark.parametrize(("field", "line", "value"), [("real", "2 2 3 ", 3), ("integer", " 2  2\t4.5\r\n\n", 4.5)])
def test_matrix_market_values_are_read_as_written(read, field, line, value):
    assert triples(read(MTX.format(field) + line, "r.mtx")) == [(1, 1, 1), (2, 2, value)]


@pytest.mark.parametrize("line", ["2 2 3\0", "2 2 4,5", "2 2 3x", "2 2 0.45D+01", "2 3 1", "", "2 2 1\n1 2 1", "2 2"])
def test_bad_matrix_market_is_refused(read, line):
    with pytest.raises(InputError, match="not valid Matrix Market"):
        read(MTX.format("real") + line, "r.mtx")


@pytest.mark.parametrize("cells", [[[1, 2], [2, 0]], [[0, 2], [-2, 0]], [[1, 2, 0], [0, 3, 4]]])
@pytest.mark.parametrize("form", [sparse.coo_array, np.array])
def test_matrix_market_equals_what_scipy_wrote(tmp_path, cells, form):
    from scipy.io import mmwrite

    mmwrite(tmp_path / "r.mtx", form(cells), **({"symmetry": "general"} if form is np.array else {}))
    expected = [(row + 1, column + 1, value) for (row, column), value in np.ndenumerate(cells) if value]
    assert triples(fastcf.read(tmp_path / "r.mtx")) == expected


def test_a_masked_list_column_keeps_the_other_rows():
    frame = pl.DataFrame({"user": [1, 2, 3], "items": [[10, 20], [30, 40], [50]]})
    masked = frame.with_columns(pl.when(pl.col("user") != 2).then(pl.col("items")).alias("items"))
    assert triples(fastcf.read(masked, layout="lists")) == [(1, 10), (1, 20), (3, 50)]


def test_periods_and_old_parquet_times(tmp_path):
    frame = pd.DataFrame({"user": 1, "item": [1, 2], "date": pd.period_range("2024-03-01", periods=2, freq="D")})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        assert fastcf.read(source).times.tolist() == [1_709_251_200, 1_709_337_600]
    table = pa.table({"user": [1], "item": [1], "date": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "b.parquet", use_deprecated_int96_timestamps=True)
    assert fastcf.read(tmp_path / "b.parquet").times.tolist() == [253_402_214_400]


def test_the_padding_of_blocks_is_no_rating(tmp_path):
    matrix = sparse.csr_matrix(np.diag([1.0, 2.0])).tobsr((2, 2))
    sparse.save_npz(tmp_path / "r.npz", matrix)
    assert len(fastcf.Ratings.from_sparse(matrix)) == len(fastcf.read(tmp_path / "r.npz")) == 2 and matrix.nnz == 4


def test_a_hidden_sheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("orders")):
        sheet.append(["user", "item"])
        sheet.append([1, sheet.title])
    book.active = 1
    book.worksheets[0].sheet_state = "hidden"
    book.save(tmp_path / "r.xlsx")
    assert triples(fastcf.read(tmp_path / "r.xlsx")) == [(1, "orders")]


@pytest.mark.parametrize("sep", [",", "::", "  "])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_mapped_file_is_parsed_in_pieces_and_still_names_a_bad_line(read, monkeypatch, sep, end):
    monkeypatch.setattr("fastcf.io.sources._MAPPED_FROM", 0)
    monkeypatch.setattr("fastcf.io.parsing.delimited._PARSED_AT_ONCE", 100)
    rows = [(at % 7, at, at % 5 / 2) for at in range(300)]
    text = "".join(sep.join(map(str, row)) + end for row in [("user", "item", "rating"), *rows])
    assert triples(read(text, f"{len(sep + end)}{ord(sep[0])}.csv")) == sorted(rows)
    with pytest.raises(InputError, match="line 302: the rating 'x'"):
        read(text + sep.join("11x"), f"bad{len(sep + end)}{ord(sep[0])}.csv")


@seeded(150)
@given(st.text("a1 \t\n", max_size=30))
def test_runs_of_spaces_become_one(spaced):
    expected = "\n".join(" ".join(line.split()) for line in spaced.split("\n"))
    assert dialect.normalize_separators(spaced.encode(), " ") == expected.encode()
