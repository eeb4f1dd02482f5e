"""Updating a fitted model with new rows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODEL_CASES, MODELS, fit_example, rated_frame, seeded

import fastcf
from fastcf import ALS, EASE, ItemKNN, Popular, Trending
from fastcf.models.registry import fit_with_sources

NEW = pd.DataFrame(
    [("u1", "i0b", 5), ("u1", "i7", 5), ("a-new-user", "i3", 5), ("a-new-user", "i0b", 4), ("u2", "i0b", 5)],
    columns=["user", "item", "rating"],
).assign(time=1_700_000_001)


def orders(seed, size):
    rng = np.random.default_rng(seed)
    columns = {"user": (0, 9), "item": (0, 12), "rating": (1, 6), "time": (0, 20), "quantity": (-1, 4)}
    return pd.DataFrame({name: rng.integers(*span, size) for name, span in columns.items()})


@seeded(80)
@given(
    seed=st.integers(0, 10_000),
    first=st.sampled_from([4, 60]),
    duplicates=st.sampled_from(["last", "first", "sum", "mean", "max"]),
    dropped=st.sets(st.sampled_from(["rating", "time", "quantity"])),
    saves=st.booleans(),
)
def test_updates_give_the_ratings_of_reading_everything(tmp_path_factory, seed, first, duplicates, dropped, saves):
    log = orders(seed, first + 30)
    log.loc[[0, first, first + 15], "quantity"] = 50  # so that no batch is all returns
    log = log.drop(columns=list(dropped))
    rules = {"duplicates": duplicates, "dislike_below": "none"}
    model = (Popular() if "time" in dropped else Trending()).fit(fastcf.read(log[:first], **rules))
    for batch in (log[first : first + 15], log[first + 15 :]):
        if saves:
            model.save(path := tmp_path_factory.mktemp("update") / "model.npz")
            model = fastcf.load(path)
        model.update(batch)
    whole = fastcf.read(log, **rules)
    pd.testing.assert_frame_equal(model.fitted.ratings.to_frame(), whole.to_frame())
    assert model.recommend().to_dict() == type(model)().fit(whole).recommend().to_dict()


@pytest.mark.parametrize("name", MODEL_CASES)
def test_new_users_and_items_count_at_once_and_are_saved(name, tmp_path):
    model = fit_example(name)
    assert model.update(NEW) is model and model.update(NEW[:0]) is model
    lists = model.recommend(n=50).to_frame()
    assert lists.merge(NEW, on=["user", "item"]).empty
    assert "a-new-user" in set(lists.user) and "i0b" in set(lists.item)
    assert model.items.take_labels(model.items.locate("i7"))[0] == "Film i7"
    model.save(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(fastcf.load(tmp_path / "model.npz").recommend(n=50).to_frame(), lists)


@pytest.mark.parametrize("name", ["item-knn", "user-knn-explicit", "ease-dense", "user-knn-trend", "bias"])
def test_a_quick_model_gives_what_a_refit_would(name):
    updated = fit_example(name).update(NEW)
    refitted = fit_with_sources(MODELS[name](), pd.concat([rated_frame(), NEW]))
    assert updated.recommend().to_dict() == refitted.recommend().to_dict()


def test_ease_learns_the_touched_items_as_a_refit_would_and_keeps_the_rest():
    before, updated = EASE(8, 5, popularity=0.2).fit(rated_frame()), EASE(8, 5, popularity=0.2).fit(rated_frame())
    refitted = EASE(8, 5, popularity=0.2).fit(pd.concat([rated_frame(), NEW]))
    updated.update(NEW)
    for item, like in [("i0b", refitted), ("i5", before), ("i30", before)]:
        assert dict(updated.similar_items(item)[item]) == pytest.approx(dict(like.similar_items(item)[item]), rel=1e-4)


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
def test_als_solves_the_touched_users_and_keeps_the_rest(feedback):
    model = ALS(4, feedback=feedback).fit(rated_frame())
    kept = model.user_factors[model.users.locate("u5")]
    model.update(NEW)
    np.testing.assert_array_equal(model.user_factors[model.users.locate("u5")], kept)
    assert np.abs(model.item_factors[model.items.locate("i0b")]).max() > 0.05
    as_visitor = model.recommend_new({"i3": 5, "i0b": 4})
    np.testing.assert_allclose(model.recommend("a-new-user").scores, as_visitor.scores, atol=1e-4)


def test_a_popular_item_s_turn_comes_as_its_ratings_add_up():
    model = ALS(2).fit(pd.DataFrame({"user": np.arange(120) // 2, "item": np.tile([0, 1], 60)}))
    seen = {
        model.update(pd.DataFrame({"user": [1000 + day], "item": 0})).item_factors[0].tobytes() for day in range(50)
    }
    assert 29 <= len(seen) <= 32  # from 60 ratings to 110 is thirty steps of 2%


def test_text_ids_may_join_integers():
    model = ItemKNN().fit(rated_frame(text=False)).update(pd.DataFrame({"user": [3], "item": ["x"], "rating": 5}))
    assert model.fitted.ratings.to_frame().query("item == 'x'").user.tolist() == [3]
    assert len(model.fitted.ratings) == len(rated_frame()) + 1


def test_milliseconds_may_follow_seconds():
    models = [
        Trending(half_life="30d").fit(rated_frame()).update(NEW.assign(time=NEW.time * unit)) for unit in (1, 1000)
    ]
    assert models[0].recommend().to_dict() == models[1].recommend().to_dict()


@pytest.mark.parametrize(
    ("name", "rows", "words"),
    [
        ("ease-trend", NEW.drop(columns="time"), "times"),
        ("als", NEW.drop(columns="rating"), "new rows have none"),
        ("als-explicit", NEW.assign(rating=1e35), "rescale"),
    ],
)
def test_a_failed_update_changes_nothing(name, rows, words):
    model = fit_example(name)
    with pytest.raises(fastcf.InputError, match=words):
        model.update(rows)
    assert model.recommend().to_dict() == fit_example(name).recommend().to_dict()


def test_lists_from_before_an_update_get_no_wrong_reasons():
    model = fit_example("ease")
    lists = model.recommend("u1")
    with pytest.raises(fastcf.InputError, match="before an update"):
        model.update(NEW).with_reasons(lists)


@pytest.mark.parametrize("name", ["als", "ease-trend"])
def test_eight_readers_only_ever_see_whole_versions(name):
    # Each new id sorts first, so that every position moves.
    days = [NEW[:2].assign(user=["u1", f"a{999 - day}"], item=f"a{999 - day}") for day in range(25)]

    def answer(model):
        return tuple(model.recommend("u1", 5))

    alone = fit_example(name)
    versions = {answer(alone), *(answer(alone.update(rows)) for rows in days)}
    model, is_done = fit_example(name), threading.Event()

    def read():
        seen = {answer(model)}
        while not is_done.wait(0.002):
            seen.add(answer(model))
        return seen

    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(read) for _ in range(8)]
        try:
            for rows in days:
                model.update(rows)
        finally:
            is_done.set()
    seen = set().union(*(reader.result() for reader in readers))
    assert len(seen) > 1 and seen <= versions


def test_updates_from_several_threads_lose_no_rows():
    model = fit_example("item-knn")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: model.update(NEW[:1].assign(user=f"v{day}")), range(20)))
    assert len(model.users) == 80


def test_the_command_replaces_the_file_or_leaves_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_example("ease-trend").save("model.npz")
    NEW.to_csv("new.csv", index=False)
    NEW.drop(columns="time").to_csv("undated.csv", index=False)
    first = (tmp_path / "model.npz").read_bytes()
    assert cli("update", "model.npz", "undated.csv")[0] == 2
    assert cli("update", "model.npz", "new.csv", "--min-rating", "3")[0] == 2
    assert cli("update", "model.npz", "new.csv", "-o", "new.csv")[0] == 2
    assert "not a saved model" in cli("update", "new.csv", "model.npz", "-o", "other.npz")[2]
    assert cli("update", "model.npz", "new.csv", "-o", "other.npz")[0] == 0
    assert (tmp_path / "model.npz").read_bytes() == first
    assert "users: +1; items: +1" in cli("update", "model.npz", "new.csv")[2]
    assert "i0b" in fastcf.load("model.npz").items
