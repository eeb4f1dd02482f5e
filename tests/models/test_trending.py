"""The trend against its NumPy twin, and as the commands use it."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, seeded

import fastcf
from fastcf import ALS, EASE, InputError, ItemKNN, Trending, UserKNN, reference

pytestmark = pytest.mark.usefixtures("small_blocks")
DAY = 86_400


def random_log(seed, users, items):
    """Oldest first, with equal times and repeats. Every id occurs."""
    rng, count = np.random.default_rng(seed), 900
    columns = {"user": rng.permutation(np.arange(count) % users), "item": rng.permutation(np.arange(count) % items)}
    return pd.DataFrame(columns | {"time": np.sort(rng.integers(0, 60, count)) * DAY})


@seeded(25)
@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(40, 30), (300, 400), (30, 400)]),
    k=st.sampled_from([3, 1000]),
    half_life=st.sampled_from([None, 9]),
    trend=st.sampled_from([(0, 0), (0.5, 0), (1, 0), (1.5, 0), (1, 1.5)]),
    exclude_seen=st.booleans(),
)
def test_scores_lists_and_reasons_match_the_reference(seed, shape, k, half_life, trend, exclude_seen):
    log, given_life = random_log(seed, *shape), half_life and f"{half_life}d"
    likes = fastcf.read(log).to_sparse().toarray()
    weights = reference.ease_weights(likes, k, regularization=2)
    heat, truth = reference.trend_scores(*log.to_numpy().T, weights, half_life and half_life * DAY, *trend)
    np.testing.assert_allclose(Trending(half_life=given_life).fit(log).score_pairs(0, range(shape[1])), heat, rtol=1e-4)

    model = Trending(EASE(k, 2), given_life, *trend).fit(log)
    if not model.strength:
        assert model.recommend().to_dict() == EASE(k, 2).fit(log).recommend().to_dict()
        return
    np.testing.assert_allclose(
        model.score_pairs(*np.indices(shape).reshape(2, -1)), truth.ravel(), rtol=2e-3, atol=2e-3
    )
    top = model.recommend(n=8, exclude_seen=exclude_seen, exclude=[1, 2])
    allowed = ~np.isin(np.arange(shape[1]), [1, 2]) & ((likes == 0) | (not exclude_seen))
    assert_best(top.indices, top.scores, np.where(allowed, truth, np.nan), -np.inf, 2e-3)
    reasons = model.explain(0, top.indices[0, 0])
    assert reasons.contribution.sum() == pytest.approx(top.scores[0, 0], rel=1e-4) and "baseline" not in set(
        reasons.kind
    )


@pytest.mark.parametrize("inner", [EASE(), EASE(5), ItemKNN(), UserKNN(), ALS(2, regularization=0.5)], ids=repr)
def test_a_user_s_latest_taste_comes_first(inner):
    """Fans like items 0 to 5, or 6 to 11, all at once. Users 100 and 101 moved from one kind to the other."""
    fans = [(user, item + 6 * (user % 2), 9) for user in range(20) for item in range(6)]
    movers = [(100, item, time) for time, item in enumerate([0, 1, 2, 6, 7, 8])]
    movers += [(101, item, time) for time, item in enumerate([6, 7, 8, 0, 1, 2])]
    model = Trending(inner, strength=1, boost=1.5).fit(pd.DataFrame(fans + movers, columns=["user", "item", "time"]))
    assert [{item // 6 for item, _ in top} for top in model.recommend([100, 101], 3).to_dict().values()] == [{1}, {0}]
    assert not hasattr(inner, "settings")


SHOP = pd.DataFrame(
    [(user, item, 1) for user in range(9) for item in ("tea", "milk")]
    + [(0, "tea", time) for time in (2, 3, 4)]
    + [(user, "umbrella", 50) for user in range(5, 9)],
    columns=["user", "item", "time"],
)


def test_reasons_say_what_is_trending_and_what_was_bought_before():
    model = Trending(EASE(), strength=1, boost=1.5).fit(SHOP)
    top = model.with_reasons(model.recommend(0, exclude_seen=False)).to_frame()
    assert top.item.tolist() == ["tea", "umbrella", "milk"] and top.reason[0].startswith("bought before")
    assert "trending" in top.reason[1]
    assert Trending().fit(SHOP).explain(0, "umbrella").kind.tolist() == ["trending"]


def test_a_visitor_gets_their_favourites_answered_and_a_stranger_the_trend():
    model = Trending(EASE(), strength=1, boost=1.5).fit(SHOP)
    assert model.recommend_new("tea", 1).to_list()[0][0] == "milk"
    assert fastcf.evaluate(model, pd.DataFrame({"user": [99], "item": ["umbrella"]}), n=1)["ndcg"] == 1


def test_repeats_are_hits_only_when_seen_items_may_be_listed():
    log = pd.concat([SHOP, pd.DataFrame([(0, "tea", 60), (1, "umbrella", 60)], columns=SHOP.columns)])
    train, test = fastcf.split(log, 2, method="time")
    model = Trending(EASE(), strength=1, boost=1.5).fit(train)
    assert [fastcf.evaluate(model, test, 1, exclude_seen=each)["users"] for each in (True, False)] == [1, 2]
    assert fastcf.evaluate(model, test, 1, exclude_seen=False)["precision"] == 1


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Trending(), SHOP[["user", "item"]], "needs times"),
        (Trending(ALS(feedback="explicit")), SHOP, "ranking model"),
        (Trending(half_life=14), SHOP, "duration such as 14d"),
        (Trending(strength=1), SHOP, "no effect without a model"),
        (Trending(EASE(), strength=-1), SHOP, "strength must"),
        (Trending(EASE(), boost=1), SHOP, "boost needs"),
        (Trending(EASE(k=0)), SHOP, "k must"),
    ],
)
def test_refusals(model, data, message):
    with pytest.raises(InputError, match=message):
        model.fit(data)


def test_an_inner_model_s_arguments_can_be_set():
    inner = EASE()
    model = Trending(inner).set_params(model__k=2, half_life="1d").fit(SHOP)
    assert model.get_params()["model__k"] == model.settings.model.k == 2 and inner.k == 200


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", "Trending(model=EASE())"),
        ("--set half_life=2w", "Trending(model=EASE(), half_life='2w')"),
        ("--set strength=1 -k 5", "Trending(model=EASE(k=5), strength=1)"),
        ("--no-trend", "EASE()"),
        ("--time-col none", "EASE()"),
        ("--model ease", "EASE()"),
        ("--metric jaccard", "ItemKNN(metric='jaccard')"),
        ("--model als --trend", "Trending(model=ALS())"),
        ("--model trending", "Trending()"),
    ],
)
def test_the_default_follows_the_trend_and_a_named_model_does_not(cli, tmp_path, options, model):
    SHOP.to_csv(tmp_path / "r.csv", index=False)
    err = cli("fit", tmp_path / "r.csv", *options.split(), "-o", tmp_path / "m.npz")[2]
    assert f"Saved {model} " in err and ("Chose to follow" in err) == ("(model=" in model and "strength" not in model)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--split time --test-size 90d", ["ease", "ease+trend", "trending"]),
        ("--split time --set half_life=30d", ["ease", "ease+trend", "trending"]),
        ("--split time --no-trend --include-seen", ["ease", "trending"]),
        ("--split time --trend", ["ease+trend", "trending"]),
        ("", ["ease", "popular"]),
    ],
)
def test_eval_by_time_shows_each_model_with_and_without_it(cli, options, names):
    _, out, err = cli("eval", "--model", "ease", "--json", *options.split())
    assert [row["model"] for row in json.loads(out)] == names and ("Cut after 2023" in err) == bool(options)
