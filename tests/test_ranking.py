import numpy as np
import pandas as pd
import pytest

from fastcf import ranking
from fastcf.data.ids import Ids
from fastcf.ranking import Ranking

USERS = Ids.of([10, 20, 30])
ITEMS = Ids.of(["a", "b", "c"]).with_labels(["Ant", None, "Cat"])
INDICES = np.array([[2, 0], [-1, -1], [1, -1]], np.int32)
SCORES = np.array([[0.5, 0.25], [0, 0], [0, 0]], np.float32)
TOP = Ranking(USERS, ITEMS, None, INDICES, SCORES, ("user", "item"), {"support": INDICES + 5})


@pytest.mark.parametrize("places", [2, 1000])
def test_outputs_hold_no_padding_and_end_with_labels(monkeypatch, places):
    monkeypatch.setattr(ranking, "_BATCH_PLACES", places)
    assert list(TOP.to_arrow().to_pydict().items()) == [
        ("user", [10, 10, 30]),
        ("item", ["c", "a", "b"]),
        ("score", [0.5, 0.25, 0]),
        ("support", [7, 5, 6]),
        ("item_label", ["Cat", "Ant", None]),
    ]
    assert len(TOP) == TOP.to_sparse().nnz == 3
    assert TOP.to_sparse().toarray().tolist() == [[0.25, 0, 0.5], [0, 0, 0], [0, 0, 0]]
    assert "3 pairs" in repr(TOP) and "Cat" in repr(TOP)


def test_chosen_rows_and_a_visitor():
    assert Ranking(USERS, USERS, np.array([2]), INDICES[:1], SCORES[:1]).to_frame().user.tolist() == [30, 30]
    visitor = Ranking(None, USERS, None, INDICES[:1], SCORES[:1], ("user", "item"))
    assert visitor.to_arrow().to_pydict() == {"item": [30, 10], "score": [0.5, 0.25]}


def test_an_empty_ranking_keeps_its_columns():
    frame = Ranking(USERS, USERS, np.empty(0, int), INDICES[:0], SCORES[:0]).to_frame()
    assert frame.empty and list(frame) == ["user", "neighbor", "score"]


def test_python_callers_learn_of_a_guarded_cell(tmp_path, caplog):
    ids = Ids.of(["+ab/c==", "x", "y"])
    Ranking(ids, ids, None, INDICES, SCORES).save(tmp_path / "x.csv")
    assert [record.levelname for record in caplog.records] == ["WARNING"] and "before 3 cells" in caplog.text


def test_save_picks_the_format_by_extension(tmp_path):
    TOP.save(tmp_path / "top.csv")
    TOP.save(tmp_path / "top.parquet")
    assert (tmp_path / "top.csv").read_text().splitlines() == [
        "user,item,score,support,item_label",
        "10,c,0.5,7,Cat",
        "10,a,0.25,5,Ant",
        "30,b,0,6,",
    ]
    assert pd.read_parquet(tmp_path / "top.parquet").equals(TOP.to_frame())
