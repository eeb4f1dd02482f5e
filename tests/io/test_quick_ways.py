"""The kernels that reading uses give what Arrow, pandas and the regular expressions give, errors included."""

import gzip
import re
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import seeded, triples

from fastcf.errors import InputError
from fastcf.io import reader
from fastcf.io.checking import times
from fastcf.io.parsing import delimited, dialect, plain_file, plain_numbers, text

HEADER = ["user", "item", "rating", "time", "note"]
ROWS = [[str(at % 7), str(at), str(at % 9 / 4 - 1), str(10**9 + at), "ok"] for at in range(60)]
ODD_FIELDS = [
    *("", "007", "-3", "-0", "+4", "1e3", "4.", ".5", "-", "NA", " 5", "5 ", '"5"', '"a', '"a\nb"', "1,5", "1::5"),
    *("\0", "\udcff", "é", "\x1f", "\r", "\t", "\n", "3000000000", "9" * 19, "123456.789012345", "9.423730038236009"),
]


def outcome(read, *arguments, **options):
    try:
        ratings = read(*arguments, **options)
    except InputError as error:
        return str(error)
    return ratings.to_arrow().to_pydict(), str(ratings.summary)


def refuse(*_):
    raise plain_numbers.NotPlainError


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(text, "HEAD", 200)
    monkeypatch.setattr(plain_file, "_FIRST_BYTES", 500)
    monkeypatch.setattr(plain_numbers, "_BLOCK", 256)
    monkeypatch.setattr(delimited, "_SMALL", 0)


def joined(rows, sep=",", end="\n"):
    return "".join(sep.join(row) + end for row in rows).encode(errors="surrogateescape")


@pytest.mark.parametrize("sep", [",", "::", "\t", " ", "   "])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_of_plain_numbers_is_never_held_whole(read, small_is_large, monkeypatch, sep, end):
    monkeypatch.setattr(reader, "parse", None)
    rows = [*ROWS, ["3000000000", "1", "0.1", "5", "ok"]]
    ratings = read(joined([["Export"], HEADER, *rows], sep, end).rstrip(), labels="note")
    assert set(ratings.items.labels.to_pylist()) == {"ok"}
    assert triples(ratings) == sorted((int(user), int(item), float(rating)) for user, item, rating, *_ in rows)


def test_compressed_plain_numbers_need_no_other_parser(read, small_is_large, monkeypatch):
    monkeypatch.setattr(delimited, "_read_csv", None)
    assert len(read(gzip.compress(joined([HEADER, *ROWS])), "r.csv.gz")) == len(ROWS)


@pytest.mark.parametrize("sep", [",", "::", " "])
@pytest.mark.parametrize(("column", "labels"), [("item", None), ("rating", None), ("note", None), ("note", "note")])
def test_an_odd_field_reads_as_it_does_without_the_kernel(read, small_is_large, monkeypatch, sep, column, labels):
    at, last = HEADER.index(column), ["1", "99", "1", "1", "ok"]
    files = [joined([HEADER, *ROWS, [*last[:at], odd, *last[at + 1 :]]], sep) for odd in ODD_FIELDS]
    quick = [outcome(read, file, labels=labels) for file in files]
    monkeypatch.setattr(delimited, "load_numbers", refuse)
    assert quick == [outcome(read, file, labels=labels) for file in files]


def test_a_late_fault_of_the_file_comes_before_one_of_its_header(read, small_is_large):
    with pytest.raises(InputError, match="line 62 is not UTF-8"):
        read(joined([HEADER, *ROWS, ["\udcff"]]), user_col="buyer")


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M:%S", "%d.%m.%Y %H:%M", "%d-%m-%Y"])
def test_numbered_dates_need_no_pandas(read, monkeypatch, form):
    monkeypatch.setattr(times, "_spelled_dates", None)
    monkeypatch.setattr(times, "_DATES_PER_BLOCK", 64)
    seconds = np.random.default_rng(0).integers(-2 * 10**9, 7 * 10**9, 300).tolist()
    dates = [datetime.fromtimestamp(each, UTC).strftime(form) for each in seconds]
    ratings = read("user,item,date\n" + "".join(f"1,{at},{date}\n" for at, date in enumerate(dates)))
    assert ratings.times.tolist() == [datetime.strptime(date, form).replace(tzinfo=UTC).timestamp() for date in dates]


@pytest.mark.parametrize(
    "second",
    [
        *("", "NA", "3/4/2024 5:06", "13/4/2024 5:06", "2/29/2024 5:06", "2/29/2100 5:06", "0/1/2024 5:06"),
        *("1/1/1800 5:06", "1/1/2024 24:00", "1/1/2024 5:60", "1/1/2024", "1/1/2024 5:06:07", "1-1-2024 5:06"),
    ],
)
@pytest.mark.parametrize("first", ["1/2/2024 3:04", "1/20/2024 3:04"])
def test_odd_dates_read_as_pandas_reads_them(read, monkeypatch, first, second):
    file = f"user,item,date\n1,1,{first}\n1,2,{second}\n"
    quick = outcome(read, file)
    monkeypatch.setattr(times, "_numbered_dates", lambda *_: None)
    assert quick == outcome(read, file)


@seeded(150)
@given(st.text("a1 \t\n", max_size=30))
def test_runs_of_spaces_become_one(spaced):
    expected = "\n".join(" ".join(line.split()) for line in spaced.split("\n"))
    assert dialect.tidied(spaced.encode(), " ") == expected.encode()


@seeded(150)
@given(st.lists(st.sampled_from(['"', '"', '""', ",", "1,2,", "\n", "a", " "]), max_size=20))
def test_no_row_with_a_stray_quote_passes_for_sound(pieces):
    data = "".join(pieces).encode()
    rows = {row.span(): dialect.raw_fields(row[0], ",") for row in dialect.rows(data, ",")}
    doubtful = {row.span() for row in dialect.doubtful_rows(data, ",", 0)}
    assert doubtful <= set(rows)
    for span, fields in rows.items():
        is_open = any(re.fullmatch(rb'"(?:[^"]|"")*', field) for field in fields)
        later_lines = data[slice(*span)].splitlines()[1:]
        if is_open or any(line.count(b",") + 1 == len(fields) for line in later_lines):
            assert span in doubtful


def test_sound_rows_of_several_lines_are_not_doubted():
    assert not list(dialect.doubtful_rows(b'1,2,"a ""b"",\nc"\n3,4,"d"', ",", 0))
