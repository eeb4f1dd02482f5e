"""Model files: those of earlier releases open, and broken ones never reach a kernel."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODELS, fit_example, seeded

import fastcf
from fastcf.io import archive

# Written once, by the release that introduced each format. Never regenerate them; add a new folder.
SAVED = Path(__file__).parents[1] / "saved"


def answers(model):
    lists = [model.recommend("u7", 3), model.recommend_new({"Film i1": 5, "i2": 2, "i3": 4}, 3)]
    return {
        "labels": [label for top in lists for label in top.to_frame()["item_label"]],
        "scores": [score for top in lists for score in top.to_frame()["score"].tolist()],
    }


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_opens_with_the_same_answers(path):
    expected, found = json.loads(path.with_name("answers.json").read_text())[path.stem], answers(fastcf.load(path))
    assert found["labels"] == expected["labels"] and found["scores"] == pytest.approx(expected["scores"], abs=1e-4)


def test_a_file_whose_returns_were_merged_by_their_sum_keeps_its_answers(tmp_path):
    """Version 0.2 wrote it. User 0 returned the kit and then bought it, and user 2 bought the jam and returned it."""
    fastcf.load(SAVED / "format-2-with-returns.npz").save(tmp_path / "m.npz")
    top = fastcf.load(tmp_path / "m.npz").recommend([0, 2]).to_frame()
    assert top.item.tolist() == ["kit", "jam", "jam"] and top.score[0] == pytest.approx(0.040973127)


def test_every_model_has_a_released_file():
    assert {path.stem for path in SAVED.glob("format-3/*.npz")} >= set(MODELS)


def rewritten(name, path, change):
    arrays = dict(np.load(min(SAVED.glob(f"*/{name}.npz"))))
    header = json.loads(arrays["fastcf"].item())
    change(arrays, header)
    np.savez(path, **{**arrays, "fastcf": json.dumps(header)})
    return path


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("als", lambda arrays, header: header.update(format=99), "newer fastcf"),
        ("als", lambda arrays, header: header.update(model="SVD"), "unknown model"),
        ("als", lambda arrays, header: header["settings"].update(factors=19), "user_factors"),
        ("als", lambda arrays, header: arrays["item_factors"].fill(np.nan), "item_factors"),
        ("als", lambda arrays, header: arrays.pop("user_factors"), "missing"),
        ("item-knn", lambda arrays, header: arrays["neighbors"].fill(40), "neighbors"),
        ("item-knn", lambda arrays, header: arrays["ratings.indices"].fill(40), "out of range"),
        ("item-knn", lambda arrays, header: arrays["ratings.indptr"].fill(1), "indptr"),
        ("bias", lambda arrays, header: header["settings"].update(item_regularization=10**30), "item_regularization"),
        ("user-knn", lambda arrays, header: header["settings"].update(shrinkage=10**400), "shrinkage"),
        ("popular", lambda arrays, header: arrays.update(extra=np.array([print])), "damaged"),
    ],
)
def test_an_inconsistent_file_is_refused(tmp_path, name, change, message):
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.load(rewritten(name, tmp_path / "m.npz", change))


def test_a_foreign_or_truncated_file_is_refused(tmp_path):
    path, whole = tmp_path / "m.npz", (SAVED / "format-1/als.npz").read_bytes()
    np.savez(path, data=[1])
    for content in (path.read_bytes(), b"", b"user,item\n", whole[:100], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(fastcf.InputError, match="not a fastcf model"):
            fastcf.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "m.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", lambda file, **_: file.write(b"half") / 0)
    with pytest.raises(ZeroDivisionError):
        fit_example("popular").save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


ARRAY_CHANGES = [
    lambda array: array[:-1] if array.ndim else array[None],
    lambda array: array[..., :0] if array.ndim else array,
    lambda array: array.T,
    lambda array: np.flip(array),
    lambda array: np.zeros_like(array),
    lambda array: array.astype(str),
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: np.array(array.flat[0]),
    lambda array: np.asfortranarray(array),
    *(lambda array, kind=kind: array.astype(kind) if array.dtype.kind != "U" else array for kind in "?BhQfdD"),
    *(
        lambda array, by=by: array * np.array(by).astype(array.dtype) if array.dtype.kind != "U" else array
        for by in (-1, 2, 1e9)
    ),
]
VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1,
    3,
    10**30,
    0.5,
    1e300,
    float("nan"),
    "",
    "none",
    "explicit",
    "implicit",
    "bm25",
    [],
    {},
]


@seeded(200)
@given(name=st.sampled_from(list(MODELS)), data=st.data())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_changed_file_is_refused_or_works(tmp_path, name, data):
    def change(arrays, header):
        for _ in range(data.draw(st.integers(1, 2))):
            if data.draw(st.booleans()):
                key = data.draw(st.sampled_from([key for key in sorted(arrays) if arrays[key].size]))
                arrays[key] = np.asarray(data.draw(st.sampled_from(ARRAY_CHANGES))(arrays[key]))
            else:
                groups = [
                    group
                    for group in (header["settings"], header["params"], header)
                    if isinstance(group, dict) and group
                ]
                group = data.draw(st.sampled_from(groups))
                group[data.draw(st.sampled_from(sorted(group)))] = data.draw(st.sampled_from(VALUES))

    path = rewritten(name, tmp_path / "m.npz", change)
    try:
        model = fastcf.load(path)
        top = model.recommend()
        model.with_reasons(top.lists(0, 2)).to_frame()
        model.recommend_new(list(model.items)[:3])
    except fastcf.InputError:
        return
    assert top.indices.max() < len(model.items) and not np.isnan(top.scores).any()


@pytest.mark.parametrize(
    ("last", "size"), [(5, 1), (300, 2), (2**32 - 1, 4), (0.5, 4), (0.1, 8), (-1, 8), (2**60 + 1, 8)]
)
def test_a_large_array_is_stored_in_the_smallest_type_that_is_exact(tmp_path, last, size):
    values = np.append(np.ones(3001, type(last)), last)  # the sample misses the last one
    archive.write(tmp_path / "m.npz", {}, {"values": values})
    assert np.load(tmp_path / "m.npz")["values"].itemsize == size
    assert np.array_equal(archive.Archive(tmp_path / "m.npz").array("values", values.dtype.type, values.shape), values)
