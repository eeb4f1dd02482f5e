"""One default model, whose trend the data has to earn, and validation that suits the data."""

import json

import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf import EASE, Trending
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.model_selection.validation import choose_split

START, HOUR = 1_700_000_000, 3600
DEMO = fastcf.demo().to_frame()[["user", "item"]]


def seasonal():
    """Each of the demo's items sells around its own date."""
    rng = np.random.default_rng(0)
    return DEMO.assign(time=START + HOUR * (rng.random(400)[DEMO.item] * 9000 + rng.normal(0, 600, len(DEMO))))


def imported(order, seconds):
    rows = DEMO.sample(frac=1, random_state=0).sort_values(order, kind="stable")
    return rows.assign(time=START + np.linspace(0, seconds, len(rows)))


def sessions():
    """Short visits, one after another, so that nobody comes back."""
    rows = DEMO.sample(frac=1, random_state=0).sort_values("user", kind="stable")
    return rows.assign(user=np.arange(len(rows)) // 5, time=START + 60 * np.arange(len(rows)))


def commonest_share(model):
    lists = model.recommend()
    return lists.to_frame().item.value_counts().iloc[0] / len(lists.indices)


def test_fit_gives_what_the_command_saves(cli, tmp_path):
    seasonal().to_csv(tmp_path / "r.csv", index=False)
    err = cli("fit", tmp_path / "r.csv", "-o", tmp_path / "m.npz")[2]
    model, saved = fastcf.fit(fastcf.read(tmp_path / "r.csv")), fastcf.load(tmp_path / "m.npz")
    assert model.recommend().to_dict() == saved.recommend().to_dict() and saved.summary == model.summary
    assert model.settings.strength > 0 and f"--set strength={model.settings.strength:g}" in err
    assert repr(fastcf.fit(DEMO)) == "EASE()"
    assert repr(fastcf.fit(fastcf.demo(), feedback="explicit")) == "BPMF()"


def test_a_real_trend_is_followed_and_an_update_keeps_its_strength():
    train, test = fastcf.split(seasonal(), 0.05, method="time")
    model = fastcf.fit(train)
    assert model.score(test) > 1.5 * EASE().fit(train).score(test)
    strength = model.settings.strength
    assert model.update(imported("user", 1e9).assign(user=-DEMO.user)).settings.strength == strength


@pytest.mark.parametrize("seconds", [80, 1e7])
@pytest.mark.parametrize("order", [[], "item", "user", ["user", "item"]], ids=str)
def test_the_times_of_an_import_earn_no_trend(order, seconds):
    log = imported(order, seconds)
    model = fastcf.fit(log)
    assert model.settings.strength == 0 and "no trend" in model.summary
    assert model.recommend().to_dict() == EASE().fit(log).recommend().to_dict()


def test_luck_on_a_small_log_seldom_earns_a_trend():
    logs = (np.random.default_rng(seed).integers([60, 200, 10**4], size=(900, 3)) for seed in range(20))
    assert (
        sum(fastcf.fit(pd.DataFrame(log, columns=["user", "item", "time"])).settings.strength > 0 for log in logs) <= 4
    )


def test_a_real_order_within_a_minute_is_an_import_too():
    log = seasonal().sort_values("time")
    assert "import" in fastcf.fit(log.assign(time=START + np.linspace(0, 60, len(log)))).summary


def test_no_strength_above_1_is_chosen_that_makes_lists_too_alike(monkeypatch):
    rng = np.random.default_rng(0)  # the crowd follows the charts of each season, and has no taste of its own
    times, places = rng.random(20_000), rng.zipf(1.2, 20_000) % 150
    log = pd.DataFrame({"user": rng.integers(4000, size=20_000), "item": (places + 50 * (4 * times // 1)) % 200})
    log["time"] = START + 1e7 * times
    monkeypatch.setattr("fastcf.models.trending.strength._MOST_ALIKE", 1)
    free = fastcf.fit(log)
    monkeypatch.setattr("fastcf.models.trending.strength._MOST_ALIKE", commonest_share(free) - 0.1)
    assert 1 <= fastcf.fit(log).settings.strength < free.settings.strength


def with_latest(count):
    log = seasonal()
    return log.assign(time=np.where(np.arange(len(log)) % (len(log) // count) == 0, START + 10**6, START))


@pytest.mark.parametrize(
    ("make", "method", "why"),
    [
        (seasonal, "time", ""),
        (lambda: DEMO, "random", ""),
        (sessions, "last", "too few known users"),
        (lambda: imported("item", 80), "random", "import"),
        (lambda: imported("item", 1e7), "random", "items that are new"),
        (lambda: imported(["user", "item"], 1e7), "random", "too few known users"),
        (lambda: (log := seasonal()).assign(time=log.time.clip(upper=log.time.quantile(0.7))), "last", "share the"),
        (lambda: with_latest(3), "random", "too few known users"),
    ],
)
def test_the_split_has_enough_known_users_and_says_why(make, method, why):
    chosen = choose_split(fastcf.read(make()), 0)
    assert chosen.method == method and chosen.users >= 100 and why in str(chosen) and bool(why) == bool(chosen.why)
    found = fastcf.tune(make(), "popular", 0)
    assert (found.split, found.split_note) == (method, str(chosen)) and found.winner.score > 0


def test_tune_does_not_keep_a_default_that_clearly_lost(monkeypatch):
    tune = fastcf.tune  # imported before the patch, so that only the second split fails
    monkeypatch.setattr("fastcf.model_selection.validation.choose_split", lambda *_: fastcf.split(DEMO[:1]))
    assert isinstance(tune(DEMO, ["popular", "ease"], 0).model, EASE)


@pytest.mark.parametrize(("make", "method"), [(seasonal, "time"), (sessions, "last")])
def test_a_bare_eval_scores_the_default_model_on_the_split_of_tune(cli, tmp_path, make, method):
    make().to_csv(path := tmp_path / "r.csv", index=False)
    _, out, err = cli("eval", path, "--json")
    scores = {row["model"]: row["ndcg"] for row in json.loads(out)}
    chosen = choose_split(fastcf.read(path), 0)
    assert scores["ease+trend"] == fastcf.fit(chosen.train).score(chosen.test)
    assert f"--split {method}" in err and "uses ease+trend" in err and ("next-item" in scores) == (method == "last")


def test_eval_keeps_the_meaning_of_a_named_model_or_split(cli):
    train, test = fastcf.split(fastcf.demo())
    for options in (["--model", "ease"], ["--split", "random"], ["--test-size", "0.2"]):
        rows = json.loads(cli("eval", "--json", *options)[1])
        assert rows[0]["ndcg"] == EASE().fit(train).score(test) and "ease+trend" not in [row["model"] for row in rows]
    assert "next-item" in cli("eval", "--split", "last")[1]


@pytest.mark.parametrize(
    ("file", "most"), [("online-retail/online_retail.csv.gz", 0.4), ("movietweetings/ratings.dat", 0.7)]
)
def test_default_lists_are_personal(real_data, file, most):
    model = fastcf.fit(fastcf.read(real_data / file))
    assert isinstance(model, Trending) and model.settings.strength > 0 and commonest_share(model) <= most


def test_a_model_that_is_routed_on_the_latest_ratings_does_not_win(real_data):
    """People rate films in bursts, so NextItem predicts their last ratings well, and their next visit badly."""
    ratings = fastcf.read(real_data / "ml-latest-small/ratings.csv", dislike_below="none")
    found = fastcf.tune(fastcf.split(ratings, 0.1, method="time")[0], ["ease", "next-item"], 0)
    assert "NextItem" in repr(found.trials[0].model) and "EASE" in repr(found.model)


def test_short_sessions_get_no_trend_and_tune_saves_a_leader(real_data):
    ratings = fastcf.read(real_data / "yoochoose/train.tsv")
    assert fastcf.fit(fastcf.split(ratings, 1, method="last")[0]).settings.strength == 0
    found = fastcf.tune(ratings, trials=0)
    assert found.split == "last" and not lead_is_clear(found.trials[0].by_user, found.winner.by_user)
