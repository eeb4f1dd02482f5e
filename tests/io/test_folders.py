"""A folder of parts gives all its rows, or is refused."""

import pandas as pd
import pytest
from support import posix_only, triples

import fastcf
from fastcf import InputError

ONE = pd.DataFrame({"user": [1], "item": [10], "rating": [4]})
OTHER = pd.DataFrame({"user": [1], "item": [20], "rating": [2]})
BOTH = [(1, 10, 4), (1, 20, 2)]


def folder_of(folder, parts):
    for name, frame in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(folder / name, index=False)
    return folder


def test_only_folders_below_the_given_one_are_columns(tmp_path):
    folder_of(tmp_path, {"user=alice/sales.parquet": ONE.rename(columns={"user": "customer"})})
    for path in ("user=alice/sales.parquet", "user=alice"):
        assert list(fastcf.read(tmp_path / path).users) == [1]
    assert list(fastcf.read(tmp_path).users) == ["alice"]


@pytest.mark.parametrize(
    "parts",
    [
        {"0.parquet": ONE, "1.parquet": OTHER.astype(float)},
        {"0.parquet": ONE, "000001_0": OTHER[["rating", "item", "user"]]},
        {"0.csv": ONE, "1.csv": OTHER.astype(float), "_temporary/2.csv": ONE.assign(item=9)},
        {"sales_jan.csv": ONE, "sales_feb.csv": OTHER},
        {"part-00000-3f2a9c1e-77ab-c000.csv": ONE, "part-00001-9b0e44d2-c1f3-c000.csv": OTHER},
        {"rating=4/0.csv": ONE[["user", "item"]], "rating=2/0.csv": OTHER[["user", "item"]]},
    ],
)
def test_parts_that_differ_in_form(tmp_path, parts):
    (folder_of(tmp_path, parts) / "README.txt").write_text("Ratings")
    assert triples(fastcf.read(tmp_path)) == BOTH


@posix_only
def test_links_are_followed_once(tmp_path):
    folder_of(tmp_path, {"parts/0.parquet": ONE, "elsewhere/1.parquet": OTHER})
    for name, target in {"a": "../elsewhere", "b": "../elsewhere", "loop": "."}.items():
        (tmp_path / "parts" / name).symlink_to(target)
    assert triples(fastcf.read(tmp_path / "parts", duplicates="error")) == BOTH
    (tmp_path / "parts/gone").symlink_to("nowhere")
    with pytest.raises(InputError, match="broken link"):
        fastcf.read(tmp_path / "parts")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"0.parquet": ONE[["user", "item"]], "1.parquet": OTHER}, "differ in their columns"),
        ({"0.parquet": ONE, "_delta_log/0.checkpoint.parquet": ONE}, "Delta"),
        ({"books.csv": ONE, "music.csv": OTHER}, "not named as parts"),
        ({"data.train.csv": ONE, "data.test.csv": OTHER}, "not named as parts"),
        ({"0.csv": ONE, "1.csv": ONE[["item"]].assign(title="Up")}, "1.csv: found no user"),
        ({"0.csv": ONE.assign(rating="4.5"), "1.csv": OTHER.assign(rating="2,5")}, "line 2 of 1.csv.*decimal point"),
        ({"0.parquet": ONE[:0]}, "no rows"),
    ],
)
def test_refusals(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        fastcf.read(folder_of(tmp_path, parts))


def test_what_one_part_shows_holds_for_all(tmp_path):
    unclear, clear = ONE.assign(rating="1,250", date="01/02/1970"), OTHER.assign(rating="4,5", date="13/01/1970")
    ratings = fastcf.read(folder_of(tmp_path, {"0.csv": unclear, "1.csv": clear}))
    assert ratings.matrix.data.tolist() == [1.25, 4.5] and (ratings.times / 86400).tolist() == [31, 12]
