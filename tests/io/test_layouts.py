"""Every layout in every format reads back, and the wrong layout is refused."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse
from support import seeded, triples

import fastcf
from fastcf import InputError

LAYOUTS = ["table", "matrix", "lists", "baskets"]
FORMATS = ["csv", "tsv", "csv.gz", "xlsx", "jsonl", "parquet", "frame"]


def random_ratings(seed, text_ids):
    """Users 1 to 12, each with up to seven of 15 items, in order of time."""
    rng = np.random.default_rng(seed)
    rows = [
        (user, f"tea {item}" if text_ids else 100 + item, rng.integers(1, 11) / 2)
        for user in range(1, 13)
        for item in rng.permutation(15)[: 1 + (user + seed) % 7].tolist()
    ]
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def written(ratings, layout, form, folder):
    has_header, frame = True, ratings
    if layout == "matrix":
        frame = ratings.pivot(index="user", columns="item", values="rating").rename(columns=str).reset_index()
    elif layout != "table":
        frame = ratings.groupby("user").item.agg(list).rename("items").reset_index().iloc[:, int(layout == "baskets") :]
        if form not in ("jsonl", "parquet", "frame"):
            lines = [[*row[:-1], *row[-1]] for row in frame.itertuples(index=False)]
            has_header, frame = False, pd.DataFrame([dict(enumerate(line)) for line in lines], dtype=object)
    path = folder / f"r.{form}"
    if form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet(path)
    elif form == "xlsx":
        frame.to_excel(path, index=False, header=has_header)
    elif form == "tsv" and not has_header:  # without the blanks that pad a line
        path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
    elif form != "frame":
        frame.to_csv(path, sep="\t" if form == "tsv" else ",", index=False, header=has_header)
    return frame if form == "frame" else path


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
@seeded(6)
@given(seed=st.integers(0, 10**6), text_ids=st.booleans())
def test_ratings_read_back_by_their_own_layout_alone(tmp_path, layout, form, seed, text_ids):
    ratings = random_ratings(seed, text_ids)
    source = written(ratings, layout, form, tmp_path)
    found = fastcf.read(source, layout=layout)
    expected = ratings if layout in ("table", "matrix") else ratings[["user", "item"]]
    assert triples(found) == sorted(expected.itertuples(index=False, name=None))
    if layout == "lists":
        assert found.to_frame().sort_values(["user", "time"]).item.tolist() == ratings.item.tolist()
    for wrong in set(LAYOUTS) - {layout}:
        if (layout, wrong) == ("baskets", "lists") and ratings.groupby("user").item.first().is_unique:
            continue  # nothing shows that the first items are no users
        with pytest.raises(InputError, match=f'layout="{layout}"' if wrong == "table" else None):
            fastcf.read(source, layout=wrong)


@seeded(10)
@given(seed=st.integers(0, 10**6))
def test_sparse_matrices_and_text_parts_read_back(tmp_path, seed):
    ratings = random_ratings(seed, text_ids=False)
    io.mmwrite(tmp_path / "r.mtx", sparse.coo_array((ratings.rating, (ratings.user - 1, ratings.item - 1))))
    sparse.save_npz(tmp_path / "r.npz", sparse.csr_array((ratings.rating, (ratings.user, ratings.item))))
    (tmp_path / "unnamed").write_bytes((tmp_path / "r.mtx").read_bytes())
    (tmp_path / "parts").mkdir(exist_ok=True)
    for number, rows in enumerate((ratings[:9], ratings[:0], ratings[9:])):
        rows.to_csv(tmp_path / f"parts/{number}.csv", index=False)
    for name in ("r.mtx", "r.npz", "unnamed", "parts"):
        assert triples(fastcf.read(tmp_path / name)) == sorted(ratings.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("userId,101,102,103/1,5,3,0/2,4,0,1", "--layout matrix"),
        (",101,102/1,5,/2,4,1", "--layout matrix"),
        ("who,Heat,Up/ann,5,/bo,4,1", "--layout matrix"),
        ("1 10 20 30/2 10 20/3 20 30 40 50", "--layout lists"),
        ("1 10 20 30/2 10 20 40/3 20 30 50", "--layout lists"),
        ("1 10 20 30 40/2 10 20 40 60", "--layout lists"),
        ("1 10/2 10 20/3 20 30", "--layout lists"),
        ("1\t10,20,30/2\t10,20", "--layout lists"),
        ("tea,jam,bread/tea,jam/bread", "--layout baskets"),
        ("tea,jam,bread/tea,jam,milk", "--layout baskets"),
        ("0\t2010-10-19T23:55:27Z\t30.2\t-97.7\t501", "--item-col"),
        ("1,10,4,99,7/1,20,4,99,7", "--rating-col"),
        ("1,2024-01-01,10", "--time-col 2"),
        ("1,10,20240101", "--rating-col none --time-col 3"),
    ],
)
def test_a_refusal_names_the_option_that_is_needed(cli, tmp_path, text, flag):
    (tmp_path / "r.txt").write_text(text.replace("/", "\n"))
    status, out, err = cli("sim", tmp_path / "r.txt")
    assert (status, out) == (2, "") and flag in err


def test_named_columns_of_a_wide_file_are_the_only_ones_used(read):
    ratings = read("0\t2010-10-19T23:55:27Z\t30.2\t-97.7\t501\n", item_col=5, time_col=2)
    assert triples(ratings) == [(0, 501)] and ratings.times.tolist() == [1287532527]


def test_a_table_with_one_row_for_each_user_is_still_a_table(read):
    assert len(read("".join(f"{user},{user % 7},{1 + user % 5},99\n" for user in range(30)))) == 30


def test_zero_is_no_rating_only_in_a_matrix_without_blanks(read):
    full = read("userId,101,102,103\n1,5,3,0\n2,4,0,1\n", layout="matrix")
    assert triples(full) == [(1, 101, 5), (1, 102, 3), (2, 101, 4), (2, 103, 1)] and "0 is taken" in str(full.summary)
    assert triples(read("userId,101,102\n1,0,\n2,NA,2\n", layout="matrix")) == [(1, 101, 0), (2, 102, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "Ratings,,,\n\n,a,b,c\n1,4.5,,\n2,,3,1\n",
        "user;a;b;c\n1;4,5;;\n2;;3;1\n",
        '"a" "b" "c"\n"1" 4.5 NA NA\n"2" NA 3 1\n',
        "c,b,a,userId\n,,４．５,1\n1,3,,2\n",
        ",rating,,\nmovieId,a,b,c\nuserId,,,\n1,4.5,0,0\n2,0,3,1\n",
        ",customer_id,a,b,c\n0,1,4.5,False,0\n1,2,0,3,True\n",
        "movieId,1,2\na,4.5,\nb,,3\nc,,1\n",
    ],
)
def test_matrices_as_people_save_them(read, text):
    assert triples(read(text, layout="matrix")) == [(1, "a", 4.5), (2, "b", 3), (2, "c", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,a,b\n1,4,x\n", "line 2, column b: the rating 'x'"),
        ("user,a,All\n1,4,4\nAll,4,4\n", "totals"),
        ("user,a,a\n1,4,4\n", "the item 'a' comes 2 times"),
        ("5,3\n4,1\n", "first row of item ids"),
    ],
)
def test_a_bad_matrix_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, layout="matrix")


@pytest.mark.parametrize(
    "text",
    [
        "1 30 10\n2 10\n3\n",
        "user,items\n1,30,10\n2,10,\n",
        "# users\n\n1, 30, 10\r\n2, 10\r\n",
        "1\t30,10\n2\t10\n",
        'user_id,items\n1,"[30, 10]"\n2,[10]\n',
    ],
)
def test_lists_as_people_save_them(read, text):
    assert read(text, layout="lists").to_frame().values.tolist() == [[1, 10, 2], [1, 30, 1], [2, 10, 1]]


@pytest.mark.parametrize(
    "text",
    [
        'user,items\nann,"milk,red jam"\nbo,milk\n',
        """userId,item\nann,"['milk', 'red jam']"\nbo,['milk']\n""",
        "ann\tmilk|red jam\nbo\tmilk\n",
        '{"items":["milk","red jam"],"user":"ann","age":3}\n{"items":["milk"],"user":"bo","age":4}\n',
    ],
)
def test_lists_of_words(read, text):
    assert triples(read(text, layout="lists")) == [("ann", "milk"), ("ann", "red jam"), ("bo", "milk")]


@pytest.mark.parametrize("text", ["0,1\nmilk,jam\nmilk,\n", 'items\n"milk,jam"\nmilk\n'])
def test_baskets_as_pandas_saves_them(read, text):
    assert triples(read(text, layout="baskets", sep=",")) == [(1, "jam"), (1, "milk"), (2, "milk")]


def test_lists_have_an_order_and_no_clock(read):
    ratings = read("1 30 10\n2 10 20\n", layout="lists")
    assert triples(fastcf.split(ratings, 1, method="last")[1]) == [(1, 10), (2, 20)]
    with pytest.raises(InputError, match="no common times"):
        fastcf.split(ratings, method="time")


def test_baskets_may_quote_their_items(read):
    ratings = read('Item 1,Item 2\ntea,"jam, red"\n\ntea\n', layout="baskets")
    assert triples(ratings) == [(1, "jam, red"), (1, "tea"), (3, "tea")]
    with pytest.raises(InputError, match="line 1 has a quote"):
        read('tea,"jam\ntea,jam"\n', layout="baskets")


def test_merged_cells_fill_their_rows(tmp_path):
    ratings = random_ratings(0, text_ids=True)
    ratings.set_index(["user", "item"]).to_excel(tmp_path / "r.xlsx", startcol=1)
    assert triples(fastcf.read(tmp_path / "r.xlsx")) == triples(fastcf.read(ratings))


def test_a_workbook_of_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "r.xlsx") as book:
        for year in (2023, 2024):
            pd.DataFrame({"user": [year], "item": ["007"]}).to_excel(book, sheet_name=str(year), startrow=2)
    with pytest.raises(InputError, match="sheets 2023, 2024"):
        fastcf.read(tmp_path / "r.xlsx")
    assert triples(fastcf.read(tmp_path / "r.xlsx", sheet="2024")) == [(2024, "007")]


@pytest.mark.parametrize("name", ["r.xlsx", "r.npz", "r.mtx", "r.jsonl", "r.parquet"])
@pytest.mark.parametrize("content", ["", "user,item\n1,2\n", json.dumps([[1, 2]])])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, name, content):
    with pytest.raises(InputError, match=name):
        read(content, name)


def test_amazon_beauty(cli, real_data):
    command = "sim", real_data / "amazon-beauty/lists.txt", "--between", "items", "-k", 1
    assert "--layout lists" in cli(*command)[2] and "baskets" not in cli(*command)[2]
    assert "198,502 ratings" in cli(*command, "--layout", "lists")[2]
