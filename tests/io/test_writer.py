import csv
import errno
import gzip
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import posix_only

from fastcf.errors import InputError
from fastcf.io.writing import atomic, check_destination, write

EXACT = ["plain text", "-3", "-aB_x", "@bob", "007", "a,b", 'say "hi"', "two\nlines", "电影"]
FORMULAS = ["=SUM(A1)", "+cmd|x", "-2+3", "@SUM(1)", " =1", "\tx"]
BATCH = pa.record_batch({"id": EXACT + FORMULAS, "score": [0.5] * 15})


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz"])
def test_text_round_trips_and_formulas_are_guarded(tmp_path, name):
    assert write([BATCH[:3], BATCH[3:]], tmp_path / name) == len(FORMULAS)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t" if name == "o.tsv" else ","))
    assert [row[0] for row in rows] == ["id", *EXACT, *(f"'{formula}" for formula in FORMULAS)]


def test_ordinary_values_are_not_quoted(capsys):
    write([BATCH[:2]])
    assert capsys.readouterr().out == "id,score\nplain text,0.5\n-3,0.5\n"


def test_parquet_is_exact(tmp_path):
    assert write([BATCH], tmp_path / "o.parquet") == 0
    assert pq.read_table(tmp_path / "o.parquet").to_pydict() == BATCH.to_pydict()


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.csv.gz"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, name, failure):
    def batches():
        yield BATCH
        raise failure

    (tmp_path / name).write_text("old")
    with pytest.raises(type(failure)):
        write(batches(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


@posix_only
def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in.csv", "it is the input"),
        ("twin.csv", "it is the input"),
        ("parts/out.parquet", "inside the input"),
        ("missing/out.csv", "does not exist"),
        (".", "it is a folder"),
    ],
)
def test_bad_destinations(tmp_path, name, message):
    (tmp_path / "in.csv").touch()
    (tmp_path / "parts").mkdir()
    os.link(tmp_path / "in.csv", tmp_path / "twin.csv")
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name, [None, tmp_path / "in.csv", tmp_path / "parts"])
