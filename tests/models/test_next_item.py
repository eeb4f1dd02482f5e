"""NextItem and its kernels, against the reference implementation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, rated_frame, seeded

import fastcf
from fastcf import NextItem, reference
from fastcf.kernels.scoring.next_item import follow_counts

SEEDS = st.integers(0, 10**6)
RULE = (
    "repeat",
    "backward",
    "window",
    "distance_power",
    "strength",
    "popularity",
    "history",
    "recent",
    "decay",
    "older_share",
)


@pytest.fixture(params=[0, 2], ids=["dense", "sparse"])
def either_form(request, monkeypatch, small_blocks):
    monkeypatch.setattr("fastcf.kernels.scoring.next_item._DENSE_SHARE", request.param)


def random_histories(seed, size):
    """With repeats. The first has every item, so that ids are positions."""
    rng = np.random.default_rng(seed)
    return [list(range(size)), *(rng.integers(0, size, rng.integers(1, 14)).tolist() for _ in range(12))]


def log_of(histories):
    """All of a user's times are equal, so only the rows give the order."""
    rows = [(user, item, 1000) for user, items in enumerate(histories) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def neighbors(ranking):
    return ranking.to_frame()["neighbor"].tolist()


@seeded(40)
@given(seed=SEEDS, size=st.integers(1, 30), window=st.integers(1, 15), power=st.sampled_from([0, 0.7, 2]))
def test_counts_match_the_reference_on_any_threads(small_blocks, seed, size, window, power):
    histories = random_histories(seed, size)[1:]
    items = np.concatenate(histories).astype(np.int32)
    ages = np.concatenate([np.arange(len(each))[::-1] for each in histories])
    one, many = (follow_counts(items, ages, size, np.arange(1.0, window + 1) ** -power, jobs) for jobs in (1, 5))
    truth = reference.follow_counts(histories, size, window, power)
    np.testing.assert_allclose(one.to_scipy().toarray(), truth)
    assert one.nnz == np.count_nonzero(truth)
    assert np.array_equal(one.indices, many.indices) and np.array_equal(one.data, many.data)


@seeded(25)
@given(
    seed=SEEDS,
    size=st.integers(2, 70),
    window=st.integers(2, 6),
    popularity=st.sampled_from([None, -1, 0, 0.5]),
    recent=st.integers(2, 4),
    history=st.integers(5, 12),
)
def test_lists_pairs_visitors_and_reasons_match_the_reference(
    either_form, seed, size, window, popularity, recent, history
):
    histories, visitor = random_histories(seed, size), list(dict.fromkeys(random_histories(seed + 1, size)[1]))
    model = NextItem(window, 0.7, None, popularity, history, recent, 0.5, 0.3).fit(log_of(histories))
    rule = {name: getattr(model.settings, name) for name in RULE}
    truth = reference.next_item_scores(histories, [*histories, visitor], size, **rule)

    users, items = np.indices((len(histories), size)).reshape(2, -1)
    np.testing.assert_allclose(model.score_pairs(users, items), truth[:-1].ravel(), rtol=1e-5)
    top = model.recommend(n=5, exclude_seen=False, fill=False)
    assert_best(top.indices, top.scores, truth[:-1])

    item = int(truth[1].argmax())
    reasons = model.explain(1, item)
    plain = reference.next_item_scores(histories, histories[1:2], size, **rule | {"popularity": 0})
    assert reasons.contribution.sum() == pytest.approx(truth[1, item])
    assert reasons.contribution[reasons.kind == "item"].sum() == pytest.approx(plain[0, item])

    for row, seen in zip(truth, [*histories, visitor], strict=True):
        row[[*seen, 0]] = np.nan
    top, new = model.recommend(n=5, exclude=0, fill=False), model.recommend_new(visitor, 5, exclude=0, fill=False)
    assert_best(top.indices, top.scores, truth[:-1])
    assert_best(new.indices, new.scores, truth[-1:])


def test_similar_items_are_those_bought_next():
    model = NextItem(window=2, backward=0).fit(log_of(["abc", "abd", "aab", "ea"]))
    assert neighbors(model.similar_items("a")) == ["b", "c", "d"]
    assert neighbors(model.similar_items("a", exclude="b", k=1)) == ["c"]
    assert len(model.similar_items("c")) == 0


def test_a_visitor_s_order_matters(either_form):
    model = NextItem().fit(log_of(["ax", "by"]))
    assert [item for item, _ in model.recommend_new(["a", "b"])] == ["y", "x"]
    assert [item for item, _ in model.recommend_new(["b", "a"])] == ["x", "y"]


def test_what_follows_nothing_is_filled_by_popularity_and_not_by_rarity(either_form):
    model = NextItem(popularity=-2).fit(log_of(["ab", "b", "b", "cd", "d"]))
    top = model.recommend_new("a")
    assert [item for item, _ in top] == ["b", "d", "c"]
    assert top.scores[0, 0] > 0 and top.scores[0, 1:3].tolist() == [0, 0]
    assert model.with_reasons(top, "a").to_frame().reason[1:].tolist() == ["popularity"] * 2


def test_a_dislike_is_no_event():
    ratings = fastcf.Ratings.from_frame(log_of(["abc"]).assign(rating=[5, 1, 5]), dislike_below=3)
    assert neighbors(NextItem(window=1).fit(ratings).similar_items("a")) == ["c"]


def test_a_wide_catalogue_needs_no_square():
    size = 200_000
    frame = pd.DataFrame({"user": np.arange(2 * size) // 2, "item": (np.arange(2 * size) + 1) // 2, "time": 1000})
    assert np.array_equal(NextItem().fit(frame).recommend(n=1, fill=False).indices[:-1, 0], np.arange(2, size + 1))


def test_counts_that_cannot_fit_are_refused(monkeypatch):
    ratings = fastcf.read(log_of([range(4000)]))
    monkeypatch.setattr("fastcf.runtime.memory.available", lambda: 1 << 20)
    with pytest.raises(MemoryError, match="window"):
        NextItem(window=1000).fit(ratings)


def test_it_needs_times():
    with pytest.raises(fastcf.InputError, match="time_col"):
        NextItem().fit(rated_frame().drop(columns="time"))


@pytest.mark.parametrize(
    ("setting", "ignored"),
    [
        ({"window": 1}, {"distance_power": 1}),
        ({"recent": 1}, {"decay": 0.5}),
        ({"history": 3}, {"older_share": 0.1}),
        ({"history": 3}, {"recent": 4}),
    ],
)
def test_an_argument_without_effect_is_refused(tmp_path, setting, ignored):
    with pytest.raises(fastcf.InputError, match=next(iter(ignored))):
        NextItem(**setting, **ignored).check()
    model = NextItem(**setting).fit(rated_frame())
    model.save(tmp_path / "m.npz")
    assert fastcf.load(tmp_path / "m.npz").recommend().to_arrow().equals(model.recommend().to_arrow())


def test_the_command_line_has_it(cli, tmp_path):
    log_of(["ax", "by"]).to_csv(tmp_path / "log.csv", index=False)
    status, out, _ = cli("recommend", tmp_path / "log.csv", "--model", "next-item", "--liked", "a", "-n", 1)
    assert status == 0 and out.splitlines()[1].startswith("x")
