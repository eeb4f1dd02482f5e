"""A model that is fitted on two workers gives the lists of one machine."""

import os
import signal
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from support import cases

import fastcf
from fastcf.distributed import shards
from fastcf.distributed.recommend import lists_from_parts
from fastcf.distributed.session import Session
from fastcf.runtime import progress

pytest.importorskip("distributed")
SMALL_ALS = fastcf.ALS(factors=20, iterations=2)
MODELS = [
    fastcf.ALS(),
    fastcf.ALS(factors=4, iterations=2, biases=True, log_counts=True, random_state=3),
    fastcf.ALS(factors=4, iterations=2, feedback="explicit"),
    fastcf.ItemKNN(),
    fastcf.ItemKNN(k=2, metric="pearson"),
    fastcf.ItemKNN(k=5, metric="asymmetric_cosine", alpha=0.2),
    fastcf.ItemKNN(k=5, metric="asymmetric_cosine", alpha=0.2, scoring="scatter"),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Text ids and returns, with users and items that have only dislikes, or nothing left, at each end and within."""
    frame = fastcf.generate(200, 40, 1500).to_frame().assign(qty=1)
    frame.loc[frame.user.isin([1, 77, 200]) | frame.item.isin([1, 9]), "rating"] = 1
    returns = frame[frame.user.isin([2, 120, 99]) | (frame.item == 5)].assign(qty=-1)
    folder = tmp_path_factory.mktemp("shop")
    for number, part in enumerate([frame[::2], frame[1::2], returns]):
        part = part.assign(user="u" + part.user.astype(str), item="i" + part.item.astype(str))
        part.to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


def assert_local(client, folder, model, reading=None, **options):
    parts, ratings = fastcf.Parts(folder, **reading or {}), fastcf.read(folder, **reading or {})
    lists, unknown = lists_from_parts(parts, model, client, **options)
    local = model.fit(ratings).recommend(**options)
    pd.testing.assert_frame_equal(lists.gather().to_frame(), local.to_frame(), rtol=1e-5)
    assert (str(parts.summary), unknown) == (str(ratings.summary), local.unknown)


@pytest.mark.parametrize("model", cases(MODELS, slow=[MODELS[0], MODELS[3], MODELS[5]]), ids=repr)
def test_each_model_gives_the_local_lists(client, messy, model):
    assert_local(client, messy, model)


@pytest.mark.parametrize(
    ("model", "reading"),
    [
        (SMALL_ALS, {}),
        (SMALL_ALS, {"min_rating": 3}),
        (fastcf.ItemKNN(k=2, metric="tfidf"), {"dislike_below": 4.5}),
        (fastcf.ItemKNN(k=2), {"rating_col": "none"}),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_dislikes_returns_and_fill(client, shop, model, reading):
    assert_local(client, shop, model, reading, n=40)


def test_the_scale_of_dislikes_is_that_of_all_rows_before_merging(client, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": np.repeat(range(20), 5), "item": rng.permutation(100) % 30})
    frame.assign(rating=rng.integers(3, 6, 100)).to_parquet(tmp_path / "1.parquet")
    for count in (1, 60):  # few low ratings, which then are dislikes; and many
        frame[:count].assign(rating=1).to_parquet(tmp_path / "0.parquet")
        frame[-1:].assign(rating=2).to_parquet(tmp_path / "2.parquet")
        assert_local(client, tmp_path, SMALL_ALS)


@pytest.mark.slow
def test_more_shards_than_workers_and_fewer(client, shop, tmp_path, monkeypatch):
    pd.DataFrame({"user": [1], "item": [1]}).to_parquet(tmp_path / "0.parquet")
    for model in (SMALL_ALS, fastcf.ItemKNN()):
        assert_local(client, tmp_path, model, exclude_seen=False)
    monkeypatch.setattr(shards, "_BYTES_PER_FITTED_RATING", Session(client).memory_per_thread / 1500)
    monkeypatch.setattr("fastcf.distributed.als._JOIN_STEP_SHARE", 10_000 / Session(client).memory_limit)
    assert_local(client, shop, SMALL_ALS)


PAIRS = pd.DataFrame({"user": ["u7", "zed", "u95", "u1"] * 8, "item": [f"i{item}" for item in range(1, 33)]})
RULES = [
    {"users": ["u98", "u10", "u98"], "only": ["i2", "i3", "i4"], "exclude": "i3", "exclude_seen": False},
    {"users": ["zed", "u95", "u7", "a"], "exclude": PAIRS, "unknown": "fallback", "fill": False},
    {"candidates": PAIRS, "unknown": "fallback"},
    {"users": []},
]


@pytest.mark.parametrize("rules", RULES, ids=lambda rules: "+".join(rules))
@pytest.mark.slow
def test_rules_and_unknown_users(client, shop, rules):
    assert_local(client, shop, fastcf.ItemKNN(k=2), **rules)


def test_workers_write_the_lists_of_parts_or_of_ratings(client, shop, tmp_path):
    local, model = SMALL_ALS.fit(fastcf.read(shop)).recommend(n=3).to_frame(), fastcf.ALS(factors=20, iterations=2)
    for number, source in enumerate([shop, fastcf.read(shop)]):
        out = tmp_path / str(number)
        assert fastcf.write_recommendations(source, out, model=model, client=client, n=3) == len(local)
        pd.testing.assert_frame_equal(pd.read_parquet(out), local)
    assert not model.__sklearn_is_fitted__()


class Own(fastcf.ALS):
    pass


@pytest.mark.parametrize(
    ("model", "reading", "options", "message"),
    [
        (fastcf.EASE(), {}, {}, "ease needs all the ratings in one process"),
        (fastcf.Trending(fastcf.ALS()), {}, {}, "with no trend"),
        (Own(), {}, {}, "Own needs all"),
        ("als", {}, {}, "must be a model"),
        (fastcf.ItemKNN(feedback="explicit"), {}, {}, "item-knn needs all"),
        (fastcf.ALS(feedback="explicit", biases=False), {}, {}, "no biases"),
        (fastcf.ALS(feedback="explicit"), {"rating_col": "none"}, {}, "this data has none"),
        (fastcf.ItemKNN(metric="pearson"), {"rating_col": "none"}, {}, "this data has none"),
        (SMALL_ALS, {"dislike_below": 6}, {}, "every rating is a dislike"),
        (SMALL_ALS, {}, {"users": "zed"}, "zed"),
    ],
)
def test_what_cannot_run_says_so_and_writes_nothing(client, shop, tmp_path, model, reading, options, message):
    parts = fastcf.Parts(shop, **reading)
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.write_recommendations(parts, tmp_path / "out", model=model, client=client, **options)
    assert os.listdir(tmp_path) == []


def test_factors_that_no_worker_could_hold_are_refused(client, shop, monkeypatch):
    monkeypatch.setattr("fastcf.distributed.als._MAX_FACTORS_SHARE", 1e-12)
    with pytest.raises(fastcf.InputError, match="20 factors for 200 users need .* lower factors"):
        lists_from_parts(shop, SMALL_ALS, client)


def test_the_command_line(client, cli, messy, tmp_path, monkeypatch):
    command, cluster = ["recommend", messy, "-n", 3], ["--scheduler", client.scheduler.address]
    local = cli(*command, "--model", "item-knn")
    monkeypatch.setattr("fastcf.io.reading.read", None)  # only the workers may read
    status, out, err = cli(*command, "--model", "item-knn", *cluster)
    assert (status, err) == (0, local[2])
    pd.testing.assert_frame_equal(*(pd.read_csv(StringIO(text)) for text in (out, local[1])), rtol=1e-5)
    assert cli(*command, "--model", "als", "--set", "iterations=1", *cluster, "-o", f"{tmp_path}/lists/")[0] == 0
    assert len(pd.read_parquet(tmp_path / "lists")) == local[1].count("\n") - 1
    for options, message in (([], "default model, ease, and its trend"), (["--model", "als", "--trend"], "no trend")):
        status, _, err = cli(*command, *options, *cluster)
        assert status == 2 and message in err


@pytest.mark.parametrize(
    ("model", "stage"), [(fastcf.ALS(factors=20, iterations=15), "Factorising"), (fastcf.ItemKNN(), "Comparing")]
)
@pytest.mark.slow
def test_a_worker_killed_in_mid_fit_changes_nothing(client, messy, model, stage):
    client.wait_for_workers(2, timeout=60)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(label, done, _):
        if label == stage and done and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with progress.watch(kill):
        assert_local(client, messy, model)
    assert not victims
