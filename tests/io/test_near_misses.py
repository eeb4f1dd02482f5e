"""A message points at the right place, and rows that only resemble a mistake are read."""

import pytest
from support import triples

import fastcf
from fastcf.io.writing import check_folder

HEADER = "user,item,rating\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1,2,3\n1,3,4\n2,\0,5\n", {}, "line 3 holds a NUL"),
        (b"1,2,3\n1,3,4\n2,caf\xe9,5\n", {}, "line 3 is not UTF-8"),
        ("a 1 2\nb 2 3\na 4 5\nb 6 7\n", {"layout": "lists"}, "line 3 starts with 'a' again"),
        (HEADER + "ann,tea,3\nbo,jam,4\ncy,tea,2\nTotal,all,9\n", {}, "line 5 looks like a total"),
        (HEADER + "who,what,1\n1,1,3\n1,2,4\n2,1,5\n", {}, "line 2 looks like a header"),
        ("1,1,881250949\n1,2,881250950\n2,1,881250951\n", {}, "column 3 looks like times.*time_col=3.*rating_col=3"),
        (HEADER + "1,2,3\n", {"labels": "titel"}, "'titel' is neither a file nor one of the columns"),
        (",".join(["user", "item", *"abcdefghijklmnop"]) + "\n" + "1," * 17 + "1\n", {"time_col": "z"}, "m and 3 more"),
    ],
)
def test_a_message_names_the_place(read, content, options, message):
    with pytest.raises(fastcf.InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    "rows",
    [
        [("ann", "tea", 3), ("user", "jam", 4), ("bo", "item", 5)],  # half of the header is no repeat of it
        [("ann", "(untitled)", 3), ("bo", "jam", 4), ("cy", "tea", 5)],
        [("ann", "tea", 3), ("Total", "jam", 4), ("cy", "tea", 5)],  # a total would come last
        [("ann", "tea", 3), ("u1", "i1", 4), ("u2", "i2", 5)],
    ],
)
def test_odd_ids_are_still_ids(read, rows):
    assert sorted(triples(read(HEADER + "".join("{},{},{}\n".format(*row) for row in rows)))) == sorted(rows)


def test_a_quantity_of_0_is_left_out_even_with_no_return(read):
    assert triples(read("user,item,quantity\n1,1,0\n1,2,3\n")) == [(1, 2)]


def test_a_column_of_blank_times_is_no_times(read):
    assert read("user,item,rating,time\n1,1,3,\n1,2,4,\n").times is None


def test_a_folder_of_parts_replaces_nothing(tmp_path):
    assert check_folder(tmp_path) == tmp_path.resolve()
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(fastcf.InputError, match="not an empty folder"):
            check_folder(taken)
