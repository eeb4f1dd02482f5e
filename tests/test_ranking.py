import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from fastcf.data import ranking
from fastcf.data.ids import Ids
from fastcf.data.ranking import Ranking
from fastcf.errors import InputError

USERS = Ids.of([10, 20, 30])
ITEMS = Ids.of(["a", "b", "c"]).with_labels(["Ant", None, "Cat"])
INDICES = np.array([[2, 0], [-1, -1], [1, -1]], np.int32)
SCORES = np.array([[0.5, 0.25], [0, 0], [0, 0]], np.float32)
TOP = Ranking(USERS, ITEMS, None, INDICES, SCORES, ("user", "item"), {"support": INDICES + 5})


@pytest.mark.parametrize("places", [2, 1000])
def test_outputs_hold_no_padding_and_end_with_labels(monkeypatch, places):
    monkeypatch.setattr(ranking, "_PAIRS_PER_BATCH", places)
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


def test_lists_by_id_are_plain_python():
    expected = {10: [("c", 0.5), ("a", 0.25)], 20: [], 30: [("b", 0.0)]}
    assert dict(TOP) == TOP.to_dict() == dict(TOP.items()) == expected
    assert TOP[10] == TOP["10"] == TOP[np.int64(10)] == expected[10]
    assert json.loads(json.dumps(TOP.to_dict()))["30"] == [["b", 0.0]]
    assert 20 in TOP and 40 not in TOP and None not in TOP


def test_iterating_yields_the_pairs_that_len_counts():
    assert list(TOP) == [(10, "c", 0.5), (10, "a", 0.25), (30, "b", 0.0)]
    assert list(TOP.lists(2, 3)) == [(30, "b", 0.0)]
    with pytest.raises(TypeError):
        reversed(TOP)


def test_only_the_lists_asked_for_are_found_by_id_or_label():
    some = Ranking(ITEMS, USERS, np.array([2, 1], np.uint32), INDICES[:2], SCORES[:2])
    assert some.keys() == ["c", "b"]
    assert some["Cat"] == some["c"] == [(30, 0.5), (10, 0.25)]
    assert [type(value) for value in some["c"][0]] == [int, float]
    assert "Cat" in some and dict(pickle.loads(pickle.dumps(some))) == dict(some)
    for absent in ("Ant", "a", "Dog", 0, None):
        assert absent not in some
        with pytest.raises(KeyError):
            some[absent]


@pytest.mark.parametrize("key", [[10], (10, 20), slice(2), np.array([10, 20])])
def test_a_key_is_one_id(key):
    with pytest.raises(InputError, match="one id or label"):
        TOP[key]


def test_one_list_needs_no_id():
    visitor = Ranking(None, ITEMS, None, INDICES[:1], SCORES[:1])
    expected = [("c", 0.5), ("a", 0.25)]
    assert visitor.to_list() == list(visitor) == TOP.lists(0, 1).to_list() == expected
    assert dict(visitor) == visitor.to_dict() == {None: expected}
    with pytest.raises(KeyError, match="to_list"):
        visitor[0]
    with pytest.raises(InputError, match="has 3 lists"):
        TOP.to_list()


def test_html_escapes_all_text():
    ids = Ids.of(["<a>", "<i>", "<u>"]).with_labels(["Tom & <Jerry>", None, "<b>"])
    extras = {"<why>": np.full(INDICES.shape, "<em>", object)}
    html = Ranking(ids, ids, None, INDICES, SCORES, ("<q>", "item"), extras)._repr_html_()
    assert set(re.findall(r"<(\w+)", html)) == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert "Tom &amp; &lt;Jerry&gt;" in html and "None" not in html


def test_html_is_bounded_and_passes_over_empty_lists():
    ids = Ids(np.arange(1000)).with_labels(["x" * 10_000] * 1000)
    indices = np.tile(np.arange(1000), (1000, 1))
    indices[:500] = -1
    html = Ranking(ids, ids, None, indices, np.ones(indices.shape))._repr_html_()
    assert len(html) < 10_000 and "500,000 pairs in 1,000 lists" in html and "<td>500</td>" in html
    assert "0 pairs" in TOP.lists(0, 0)._repr_html_()
