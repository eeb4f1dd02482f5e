"""The least ratings that a user and an item must have."""

import numpy as np
import pandas as pd
import pytest

import fastcf

CORE = {"min_user_ratings": 2, "min_item_ratings": 2}


def pairs(ratings):
    return set(ratings.to_frame()[["user", "item"]].itertuples(index=False, name=None))


def test_dropping_goes_on_until_nothing_changes():
    # d has one user, whose repeat counts once. Without it 4 goes, then c, then 3.
    log = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3, 4, 4, 4], "item": list("ababbccdd")})
    core = fastcf.read(log, **CORE)
    assert pairs(core) == {(1, "a"), (1, "b"), (2, "a"), (2, "b")} and core.shape == (2, 2)
    assert "Skipped 4 ratings" in str(core.summary) and "2 users and 2 items" in str(core.summary)
    with pytest.raises(fastcf.InputError, match="lower `min_user_ratings`"):
        fastcf.read(log, min_user_ratings=3)
    with pytest.raises(fastcf.InputError, match="min_item_ratings"):
        fastcf.read(log, min_item_ratings=0)


@pytest.mark.parametrize("seed", range(4))
def test_the_core_equals_a_reference_implementation_and_holds_in_splits_of_the_log(seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.integers(1, [30, 30, 6], size=(170, 3)), columns=["user", "item", "rating"])
    log["time"] = np.arange(len(log))
    expected = log.drop_duplicates(["user", "item"], keep="last").query("rating >= 2")
    for _ in range(60):
        expected = expected[
            (expected.groupby("user").user.transform("size") >= 3) & expected.duplicated("item", keep=False)
        ]
    core = fastcf.read(log, min_rating=2, min_user_ratings=3, min_item_ratings=2)
    assert pairs(core) == set(zip(expected.user, expected.item, strict=True))
    for side in (*fastcf.split(core, method="time"), *fastcf.split(core, method="last")):
        assert side.users == core.users and side.items == core.items


def test_parts_refuse_it(tmp_path):
    with pytest.raises(fastcf.InputError, match="one process"):
        fastcf.Parts(tmp_path, **CORE)
