import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastcf.data.ids import Ids
from fastcf.errors import InputError, UnknownIdError

TITLES = {
    1: "Matrix, The (1999)",
    2: "Matrix Reloaded, The (2003)",
    3: "Hamlet (1948)",
    4: "Hamlet (1996)",
    5: "3",
    6: "Alien (1979)",
    7: "Aliens (1986)",
    8: None,
    9: "Avventura, L' (The Adventure) (1960)",
}
FILMS = Ids.of(list(TITLES), "item").with_labels(TITLES.values())


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["10", "9", "-3", "9"], [-3, 9, 10]),
        (["007", "7"], ["007", "7"]),
        (["0x10", "16"], ["0x10", "16"]),
        ([2**63 + 1, 1], ["1", str(2**63 + 1)]),
        ([23, "23", "a", None], ["23", "a"]),
        ([2.0, np.nan, 1.0], [1, 2]),
        (pd.Categorical(["2", "1"], categories=["1", "2", "unused"]), [1, 2]),
    ],
)
def test_ids_are_integers_only_when_all_are_plain(given, kept):
    assert list(Ids.of(given)) == kept


@pytest.mark.parametrize("value", [1.5, 2.0**53, np.inf])
def test_inexact_float_ids_are_refused(value):
    with pytest.raises(InputError, match="no exact integer"):
        Ids.of([value])


@pytest.mark.parametrize("vocabulary", [[5, 23], ["1x", "23"]])
@pytest.mark.parametrize("keys", [[23, 99], ["23", "023"], [23.0, np.nan]])
@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pd.Categorical, pa.array, pl.Series])
@pytest.mark.parametrize("repeats", [1, 100])
def test_find_takes_any_container(vocabulary, keys, kind, repeats):
    found = Ids.of(vocabulary).find(kind(keys * repeats))
    assert found.dtype == np.int64 and found.tolist() == [1, -1] * repeats


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (3, 3),
        ("3", 3),
        (np.int32(3), 3),
        ("Hamlet (1996)", 4),
        ("hamlet (1996)", 4),
        ("The Matrix", 1),
        ("matrix, the", 1),
        ("alien", 6),
        ("L'Avventura", 9),
    ],
)
def test_locate_tries_ids_then_ever_looser_labels(key, expected):
    assert FILMS.take(FILMS.locate(key)).tolist() == [expected]


def test_locate_names_unknown_and_ambiguous_keys():
    with pytest.raises(UnknownIdError, match=r"3 = Hamlet \(1948\); 4 = Hamlet \(1996\)"):
        FILMS.locate([1, "Hamlet"])
    for key in ("1979", 1979, "", 2**70):
        with pytest.raises(UnknownIdError, match=f"unknown item '{key}'"):
            FILMS.locate(key)


@pytest.mark.parametrize(
    ("key", "offered"), [("reloaded", "2 = Matrix Reloaded"), ("lien", "6 = Alien"), ("Hamlet (2000)", "3 = Hamlet")]
)
def test_part_of_a_label_is_offered_and_never_taken(key, offered):
    with pytest.raises(UnknownIdError, match=f"did you mean {offered}"):
        FILMS.locate(key)


def test_a_number_that_is_also_a_title_is_the_id_and_the_command_says_so(cli, tmp_path):
    (tmp_path / "r.csv").write_text("user,item,title\n1,300,Quiz Show\n1,7,300 (2007)\n")
    for command in (["sim", "--between", "items", "--for"], ["recommend", "--liked"]):
        _, out, err = cli(command[0], tmp_path / "r.csv", "--labels", "title", *command[1:], 300)
        assert "Took 300 as the id of Quiz Show. For 300 (2007), give its id, 7." in err
        assert out.splitlines()[1].endswith("300 (2007)")


def test_union_keeps_the_id_rule_and_the_labels():
    assert list(Ids.union(Ids.of([10, 2]), Ids.of([2, 3]))) == [2, 3, 10]
    mixed = Ids.union(Ids.of(["a", "10"]), FILMS)
    assert mixed.is_text and len(mixed) == 11
    assert mixed.take_labels(mixed.find([6, "a"])).tolist() == ["Alien (1979)", None]


@pytest.mark.parametrize("ids", [FILMS, Ids.of(["电影", "a\0", "😀"], "user"), Ids.of([])])
def test_ids_survive_npz_and_pickle(ids):
    file = io.BytesIO()
    np.savez(file, **ids.to_arrays())
    file.seek(0)
    assert "missing" not in ids
    for copy in (Ids.from_arrays(np.load(file, allow_pickle=False)), pickle.loads(pickle.dumps(ids))):
        assert (copy, copy.labels, copy.noun) == (ids, ids.labels, ids.noun)


@pytest.mark.parametrize(
    "damage",
    [
        {"text_offsets": np.array([0, 9, 2])},
        {"text_offsets": np.array([0, 1, 99])},
        {"text_offsets": np.array([0.0, 1, 2])},
        {"text_bytes": np.array([255, 254], np.uint8)},
        {"text_bytes": np.frombuffer(b"ba", np.uint8)},
        {"integers": np.array([1, 1])},
        {"labels_offsets": np.array([0])},
        {"labels_offsets": np.array([0, 1]), "labels_bytes": np.array([65], np.uint8)},
    ],
)
def test_damaged_arrays_are_refused(damage):
    with pytest.raises(InputError, match="damaged"):
        Ids.from_arrays(Ids.of(["a", "b"]).to_arrays() | damage)


@pytest.mark.parametrize("keys", [[3, 7, 9], ["a", "b", "c"]])
def test_ids_index_as_an_array_does(keys):
    ids = Ids.of(keys)
    assert (ids[0], ids[np.int32(-1)]) == (keys[0], keys[-1])
    assert np.asarray(ids).tolist() == keys and ids[1:].tolist() == keys[1:]
    assert ids[[[2, 0]]].tolist() == [[keys[2], keys[0]]]
    with pytest.raises(IndexError):
        ids[[3]]


def test_a_suggestion_overlooks_accents():
    ids = Ids.of([1, 2]).with_labels(["Napoleon", "Léon: The Professional"])
    with pytest.raises(KeyError, match="did you mean 2 = Léon"):
        ids.locate("Leon")
