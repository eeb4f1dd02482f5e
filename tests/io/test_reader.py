import bz2
import csv
import gzip
import io
import lzma
import zipfile
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import sparse
from support import seeded, triples

import fastcf
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, TooLargeError
from fastcf.io.reading import as_ratings
from fastcf.io.side_tables import read_pair_table
from fastcf.runtime import memory

ROWS = [(1, 10, 4.5), (1, 20, 0.0), (2, 10, 3.0)]
BODY = "1,10,4.5\n1,20,0\n2,10,3\n"
CLEAN = "user,item,rating\n" + BODY


@pytest.mark.parametrize("sep", [",", "::", "\t", ";", "|", " ", "   ", ", ", " ; "])
@pytest.mark.parametrize("text", [CLEAN, BODY])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_separators_headers_line_ends_and_quotes(read, sep, text, end, quote):
    lines = (sep.join(f"{quote}{field}{quote}" for field in line.split(",")) for line in text.split())
    assert triples(read(end.join(lines))) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        "Ratings export\n\n" + CLEAN,
        "Ratings export\n" + BODY,
        "Ratings,,\nExported,2024-01-01,\n,,\n" + CLEAN + ",,\n",
        "# made by hand, 2024\n" + CLEAN + "# end\n",
        "\n\n" + CLEAN.replace("\n", "\n \n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        BODY.replace(",", ";").replace(".", ","),
        CLEAN.replace("4.5", '"4,5"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN + "Total,,7.5\n",
        CLEAN + "user,item,rating\n",
        "user,item,rating\n,,stars\n" + BODY,
        "user,item,rating\n1.0,10.0,+45e-1\n1.0,20.0,0\n2.0,10.0,3\n",
        'Book-Rating,note,ISBN,User-ID\n3,x,10,2\n0,"two\nlines",20,1\n4.5,,10,1\n',
        "customer_id,wine_id,STARS\n" + BODY,
        "user_id:token,item_id:token,rating:float\n" + BODY,
        "  1   10  4.5 \n  1\t20    0\n  2   10    3",
    ],
)
def test_files_as_people_save_them(read, text):
    assert triples(read(text)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        ("user,item,rating\n", "header and no rows"),
        ("user,item,rating\n,1,2\n", "no rows with ratings. Skipped 1 row with a blank user"),
        ("1\n2\n", "only one column"),
        ("sep=\xa0\n1\n2\n", "only one column"),
        ("a,b,c\n" + BODY, "among a, b, c; name them with `user_col` and `item_col`"),
        ("user,shop_id,wine_id\n" + BODY, "shop_id, wine_id; choose with `item_col`"),
        ("Title\n\n" + CLEAN + " \n3,10,abc\n", "line 8: the rating 'abc'"),
        ("1,10,abc\n" + BODY, "line 1: the rating 'abc'"),
        (CLEAN + ",1,1\n3,10,inf\n", "line 6: the rating 'inf'"),
        ('user,item,rating,note\n1,2,3,"a\nb"\n1,3,x,c\n', "line 4: the rating 'x'"),
        (CLEAN + "3,10\n", "line 5 has 2 fields"),
        (CLEAN + "\n3,10,4,5\n", "line 6 has 4 fields"),
        ("1::2::3\n1::2:3\n4::5::6\n", "line 2 has 2 fields"),
        ("3,10\n" + BODY, "line 2 has 3 fields where the first row has 2"),
        ('user,item,note\n1,2,"oh\n1,3,no\n', "line 2 opens a quote"),
        (CLEAN + "Total,3,7.5\n", "line 5 looks like a total"),
        ("user,item,rating\nid,id,stars\n" + BODY, "line 2"),
        ("user,item\n(id),(id)\n1,2\n", "line 2 looks like a header or a row of units"),
        ("user;item;rating\n1;2;1,234\n", "line 2: .* decimal comma or a thousands comma"),
        ("user;item;rating\n1;2;1,5\n1;3;2.5\n1;4;2.5\n", "line 2: .* decimal point"),
        ("1,2,978300760\n", '`rating_col="none"` `time_col=3`'),
        (CLEAN.encode() + b"caf\xe9,1,1\n", "line 5 is not UTF-8 text.*`encoding`"),
        (CLEAN.encode("utf-16-le"), "`encoding`"),
    ],
)
def test_refusals_name_their_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_limits_are_refused(read, monkeypatch):
    for text in ("1,2," + "3" * 5_000_000, BODY * 9000 + "1,2," + "3" * 5_000_000 + "\n"):
        with pytest.raises(InputError, match="longer than 1 MB"):
            read(text)
    monkeypatch.setattr(memory, "available", lambda: 1 << 20)
    with pytest.raises(TooLargeError, match="GB of memory"):
        read(gzip.compress(BODY.encode() * 1_000_000, 1), "r.gz")


def test_compressed_files_encodings_and_standard_input(read, monkeypatch):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("r.csv", CLEAN)
    assert triples(read(packed.getvalue(), "r.zip")) == ROWS
    for name, module in {"r.csv.gz": gzip, "r.bz2": bz2, "r.xz": lzma}.items():
        assert triples(read(module.compress(CLEAN.encode()), name)) == ROWS
        with pytest.raises(InputError, match=f"{name}: cannot be read"):
            read(module.compress(CLEAN.encode())[:-9], name)
    assert triples(read("é,1,2".encode("utf-16"), encoding="utf-16")) == [("é", 1, 2)]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert triples(fastcf.read("-")) == ROWS


def test_ids_stay_as_written(read):
    ids = ["007", "7", "NA", "null", str(2**63 + 1), "电影", "😀", "a:b", "1.0"]
    ratings = read("".join(f"{name}::{name}::1\n" for name in ids) + '"x::y"::7::1\n')
    assert list(ratings.items) == sorted(ids) and list(ratings.users) == sorted([*ids, "x::y"])
    assert triples(read("a:b::1::2\nc::1::3\n")) == [("a:b", 1, 2), ("c", 1, 3)]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_spaced_header_outweighs_a_semicolon_in_an_id(read, quote):
    assert triples(read("user item rating\n'a' 'b;c' 1\n".replace("'", quote))) == [("a", "b;c", 1)]


def test_the_summary_counts_all_that_is_left_out(read):
    summary = read(CLEAN + ",1,1\nx,,1\ny,1,\nz,1,NA\n2,10,5\n3,30,-1\n", min_rating=0).summary
    assert (summary.users, summary.items, summary.ratings, summary.merged) == (2, 2, 3, 1)
    assert summary.skipped == {
        "row with a blank user": 1,
        "row with a blank item": 1,
        "row with a blank rating": 2,
        "rating below 0": 1,
    }
    assert "2 rows with a blank rating" in str(summary) and "Merged 1 repeat" in str(summary)
    assert "'#REF!'" in str(read("".join(f"{user},1\n" for user in [*range(20), "#REF!"])).summary)


@pytest.mark.parametrize(
    ("rule", "by_order", "by_time"),
    [("last", 5, 2), ("first", 2, 5), ("sum", 7, 7), ("mean", 3.5, 3.5), ("max", 5, 5), ("min", 2, 2)],
)
def test_duplicates(read, rule, by_order, by_time):
    text = "user,item,rating,time\n1,1,2,200\n2,1,1,50\n1,1,5,100\n"
    assert triples(read(text, duplicates=rule)) == [(1, 1, by_time), (2, 1, 1)]
    assert triples(read(text, duplicates=rule, time_col="none")) == [(1, 1, by_order), (2, 1, 1)]
    with pytest.raises(InputError, match="user 1 has item 1 more than once"):
        read(text, duplicates="error")


@pytest.mark.parametrize(
    "time", ["2020-01-13", "2020-01-13T01:00:00+01:00", "13/01/2020", "1/13/20", "13 Jan 2020", '"1,578,873,600"']
)
def test_times(read, time):
    assert read(f"user,item,date\n1,1,{time}\n1,2,\n").times.tolist() == [1_578_873_600] * 2


def test_unclear_times_stop_a_read_only_where_they_matter(read):
    text = "user,item,rating,date\n1,1,2,01/02/2020\n"
    assert read(text).times is None and "day or month first" in str(read(text).summary)
    with pytest.raises(InputError, match="line 2.*day or month first"):
        read(text + "1,1,5,02/01/2020\n")


def test_quantities_are_not_ratings_unless_named(read):
    text = "CustomerID,StockCode,Quantity\n1,a,12\n1,a,3\n"
    assert not read(text).has_values and "`rating_col`" in str(read(text).summary)
    assert triples(read(text, duplicates="sum")) == [(1, "a", 2)]
    assert triples(read(text, rating_col="quantity", duplicates="sum")) == [(1, "a", 15)]
    assert triples(read("10,1,4\n", user_col=2)) == [(1, 10, 4)]


def test_frames_get_the_same_checks():
    columns = {"userId": [1.0, 1, None, 2], "movie": ["10", " 20", "x", "10"], "stars": [4.5, 0, 1, 3]}
    pandas = pd.DataFrame(columns).assign(extra=[object()] * 4)
    polars = pl.DataFrame(columns)
    for frame in (
        pandas,
        pandas.set_index("userId"),
        pandas.astype({"movie": "category"}),
        pandas.assign(movie=[10, "20", None, "10"]),
        pd.DataFrame(ROWS),
        polars,
        polars.cast({"movie": pl.Categorical}),
        pa.table(columns),
    ):
        assert triples(as_ratings(frame)) == ROWS
    with pytest.raises(InputError, match="row 2: the rating 'inf'"):
        Ratings.from_frame(pandas.assign(value=[1, np.inf, 1, 1]), rating="value")


def test_later_edits_do_not_reach_the_ratings():
    matrix = sparse.csr_matrix(([0.0, 2.0], ([0, 2], [1, 1])), shape=(4, 3))
    frame = pd.DataFrame({"user": [0, 2], "item": [1, 1], "rating": [0.0, 2.0]})
    copies = Ratings.from_sparse(matrix), Ratings.from_frame(frame)
    matrix.data[:], matrix.indices[:], frame.loc[:, "rating"] = 9, 0, 9.0
    assert [triples(ratings) for ratings in copies] == [[(0, 1, 0), (2, 1, 2)]] * 2
    assert copies[0].select(np.array([False, True])).to_sparse().shape == (4, 3)


def test_parquet_files_and_folders(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    frame.to_parquet(tmp_path / "one.parquet")
    frame.to_parquet(tmp_path / "by_user", partition_cols=["user"])
    (tmp_path / "parts").mkdir()
    frame.assign(rating=1.0).to_parquet(tmp_path / "parts/part.2.parquet")
    frame.astype({"item": str}).to_parquet(tmp_path / "parts/part.10.parquet")
    for name in ("one.parquet", "by_user", "parts"):
        assert triples(fastcf.read(tmp_path / name)) == ROWS


def test_pairs_keep_their_order_and_repeats(tmp_path):
    (tmp_path / "p.csv").write_text("user,item,rating\n2,b,?\n1,a,\n,a,\n2,b,\n")
    table = read_pair_table(tmp_path / "p.csv")
    assert (table.users[table.user_of].tolist(), table.items[table.item_of].tolist()) == ([2, 1, 2], ["b", "a", "b"])
    assert "1 row with a blank user" in table.summary


@pytest.mark.parametrize(
    "labels",
    [
        "10::Alien: Covenant::Horror|Sci-Fi\n20::Up, Up::Family\n",
        "10|Alien: Covenant|0|1\n20|Up, Up|1|0\n",
        'genre,title,movieId\nx,Alien: Covenant,10\ny,"Up, Up",20\nz,Other,30\n',
    ],
)
def test_labels_from_a_file(read, tmp_path, labels):
    (tmp_path / "names").write_text(labels)
    assert read(CLEAN, labels=tmp_path / "names").items.labels.to_pylist() == ["Alien: Covenant", "Up, Up"]


def test_labels_of_users_and_from_a_column(read, tmp_path):
    (tmp_path / "names").write_bytes(b"user_id,name\n1,Zo\xeb\n")
    with pytest.raises(InputError, match="`labels_encoding`"):
        read(CLEAN, labels=tmp_path / "names")
    ratings = read(CLEAN, labels=tmp_path / "names", labels_encoding="latin-1")
    assert ratings.users.labels.to_pylist() == ["Zoë", None] and "No label for 1 user" in str(ratings.summary)
    text = "user,item,note,customer name\n1,1,damaged,Al\n2,1,Mug,Bo\n3,1,Mug ,Cy\n3,2,,Cy\n"
    assert read(text, labels="Note").items.labels.to_pylist() == ["Mug", None]
    assert read(text, labels="customer name").users.labels.to_pylist() == ["Al", "Bo", "Cy"]
    with pytest.raises(InputError, match="no label's id"):
        read(CLEAN, labels={99: "x"})


awkward_ids = st.text("ab7 ,;:|\t\"'\n#é", max_size=6).map("x{}1".format)


@seeded(200)
@given(
    st.dictionaries(st.tuples(awkward_ids, awkward_ids), st.integers(-20, 20), min_size=1, max_size=6),
    st.sampled_from(",;\t| "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_reads_back(read, pairs, sep, quoting):
    assume(sep != " " or "\\t" not in repr(pairs))  # between spaces, a tab is one more
    rows = sorted((*pair, value / 2) for pair, value in pairs.items())
    text = io.StringIO()
    csv.writer(text, delimiter=sep, quoting=quoting).writerows([("user", "item", "rating"), *rows])
    assert triples(read(text.getvalue())) == rows


fragments = ["user", "item", "rating", "date", "1", "2.5", "x", "1/2/20", "sep=", "::", *',;|\t "\n\r#-']


@seeded(200)
@given(st.sampled_from(["", CLEAN, BODY, "1::2::3::4\n"]), st.lists(st.sampled_from(fragments), max_size=25))
def test_any_text_is_read_or_refused(read, start, rest):
    try:
        ratings = read(start + "".join(rest))
    except InputError as error:
        assert "r.csv: " in str(error) and "CSV parse" not in str(error)
    else:
        assert len(ratings) and np.isfinite(ratings.matrix.data).all()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ml-1m/ratings.dat", (1_000_209, 6040, 3706)),
        ("ml-100k/u.data", (100_000, 943, 1682)),
        ("ml-latest-small/ratings.csv", (100_836, 610, 9724)),
        ("movietweetings/ratings.dat", (100_000, 16_554, 10_506)),
        ("online-retail/online_retail.csv.gz", (265_318, 4372, 3684)),
        ("douban/book.tsv", (96_041, 2110, 6777)),
    ],
)
def test_real_files_need_no_flag(real_data, name, sizes):
    ratings = fastcf.read(real_data / name)
    assert (len(ratings), *ratings.shape) == sizes


def test_python_callers_learn_of_skipped_rows(caplog):
    fastcf.Popular().fit(pd.DataFrame({"user": [1, 2], "item": [1, 1]}))
    assert not caplog.records
    fastcf.Popular().fit(pd.DataFrame({"user": [1, None], "item": [1, 1]}))
    assert "Skipped 1 row with a blank user" in caplog.text


def test_spaces_and_tabs_together_part_four_columns(read):
    ratings = read("1 10 4\t97\n1 20 3\t75\n")
    assert triples(ratings) == [(1, 10, 4), (1, 20, 3)] and ratings.times.tolist() == [97, 75]
    assert triples(read("1\tApollo 13\t4\n2\tOcean's 11\t3\n"))[0] == (1, "Apollo 13", 4)


@pytest.mark.parametrize("blank", ["NA", "NULL", "\\N", "nan", "None"])
def test_placeholders_are_blanks_among_integers_or_where_commonest(read, blank):
    ratings = read(f"session_id;user_id;item_id\n1;{blank};10\n2;{blank};20\n3;7;10\n3;7;30\n")
    assert triples(ratings) == [(7, 10), (7, 30)] and list(ratings.items) == [10, 30]
    assert ratings.summary.skipped == {"row with a blank user": 2}
    assert list(read(f"user,item\n{blank},1\n{blank},2\nde,1\nfr,2\n").users) == ["de", "fr"]
    assert blank in read(f"user,item\n{blank},1\nde,2\nde,1\nfr,2\n").users


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize("between", [0, 1000])
def test_two_stray_quotes_swallow_no_rows(read, sep, between):
    rows = ["user,item,rating", "0,a,1", '1,"Heroes,5', *(f"{user},x,3" for user in range(between)), '9,Mix 12",4']
    with pytest.raises(InputError, match=f"line 3 opens a quote that closes only on line {between + 4}"):
        read("\n".join(rows).replace(",", sep))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("SessionId,ItemId,Time", "user=SessionId item=ItemId time=Time"),
        ("order_id,product_id", "user=order_id item=product_id"),
        ("order_id,product_id,customer_id", "user=customer_id item=product_id"),
        ("Member_number,Date,itemDescription", "user=Member_number item=itemDescription time=Date"),
        ("user_id,item_id,age_rating,score", "user=user_id item=item_id rating=score"),
        ("user_id,item_id,operating,content_rating,avg_rating", "user=user_id item=item_id"),
        ("user_id,item_id,beverage_rating", "user=user_id item=item_id rating=beverage_rating"),
    ],
)
def test_headers(read, header, columns):
    summary = read(f"{header}\n{','.join('1' * len(header.split(',')))}\n").summary
    assert " ".join(map("=".join, summary.columns.items())) == columns


@pytest.mark.parametrize("spelling", ['"1,234"', "1.234", "1 234", "1'234", "１２３４", "1234.0"])
def test_respelled_integers_are_the_same_ids(read, spelling):
    ratings = read(f"user,item\n{spelling},1\n987,1\n1234,2\n")
    assert triples(ratings) == [(987, 1), (1234, 1), (1234, 2)] and "as whole numbers" in str(ratings.summary)


def test_typed_ids(tmp_path):
    keys = [UUID(int=5), UUID(int=6)]
    columns = {
        "user": pa.array([key.bytes for key in keys], pa.uuid()),
        "item": pa.array([Decimal(0), Decimal(12)], pa.decimal128(38, 10)),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", pd.DataFrame({"user": keys, "item": [Decimal("0E-10"), Decimal(12)]})):
        ratings = fastcf.read(source)
        assert triples(ratings) == [(str(keys[0]), 0), (str(keys[1]), 12)]
        assert keys[1] in ratings.users and Decimal("0E-10") in ratings.items


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this Polars has no 128-bit integers")
def test_128_bit_ids(tmp_path):
    wide = pl.DataFrame({"user": [1], "item": [2], "hash": pl.Series([2**100], dtype=pl.Int128)})
    wide.write_parquet(tmp_path / "b.parquet")
    assert triples(fastcf.read(wide)) == triples(fastcf.read(tmp_path / "b.parquet")) == [(1, 2)]
    assert triples(fastcf.read(wide, user_col="hash")) == [(str(2**100), 2)]
    with pytest.raises(InputError, match="128-bit"):
        fastcf.read(tmp_path / "b.parquet", user_col="hash")
