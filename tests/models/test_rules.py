"""Unknown ids, rules for each user, and many visitors, on every model."""

from itertools import cycle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import MODEL_CASES, fit_example, rated_frame

import fastcf
from fastcf import InputError

FRAME = rated_frame()
EVERYTHING = 10**6
PAIRS = pd.MultiIndex.from_product([FRAME.user.unique(), FRAME.item.unique()], names=["user", "item"]).to_frame(False)
SOME, OTHERS = PAIRS.sample(frac=0.4, random_state=0), PAIRS.sample(frac=0.3, random_state=1)
VISITS = rated_frame(12, 30, seed=3).query("item in @FRAME.item")
VISITS = pd.concat([VISITS, VISITS[::4].assign(rating=2, time=VISITS.time[::4] + 10**7)]).sample(frac=1, random_state=0)
NO_NEIGHBOURS = ("user-knn", "ust", "rmgm", "trending", "popular", "bias")


@pytest.fixture(scope="module", params=MODEL_CASES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return fit_example(name)


def table(*rows):
    return pd.DataFrame(rows, columns=["user", "item"])


def cut(full, n, candidates=None, exclude=None):
    """Whole lists, cut down by hand."""
    offered = None if candidates is None else set(zip(candidates.user, candidates.item, strict=True))
    barred = set() if exclude is None else set(zip(exclude.user, exclude.item, strict=True))

    def is_kept(pair):
        return (offered is None or pair in offered) and pair not in barred

    return {user: [each for each in found if is_kept((user, each[0]))][:n] for user, found in full.items()}


def assert_same(ranking, expected):
    assert ranking.keys() == list(expected)
    pairs = [(user, item, score) for user, found in expected.items() for item, score in found]
    found = list(ranking)
    assert [pair[:2] for pair in found] == [pair[:2] for pair in pairs]
    scores, expected_scores = ([pair[2] for pair in each] for each in (found, pairs))
    np.testing.assert_allclose(scores, expected_scores, rtol=0, atol=2e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("n", "options"), [(3, {"only": FRAME.item[:40]}), (40, {}), (40, {"fill": False}), (3, {"exclude_seen": False})]
)
def test_rules_give_the_full_list_cut_to_them(model, options, n):
    full = model.recommend(n=EVERYTHING, **options)
    twice = pd.concat([SOME, SOME])
    for rules in ({"candidates": twice}, {"exclude": twice}, {"candidates": SOME, "exclude": OTHERS}):
        assert_same(model.recommend(n=n, **rules, **options), cut(full, n, **rules))


def test_candidates_choose_the_users_unless_they_are_named(model):
    offered = SOME[SOME.user.isin(["u7", "u2"])]
    assert model.recommend(candidates=offered).keys() == ["u2", "u7"]
    named = model.recommend(["u9", "u7", "u7"], candidates=offered)
    assert named.keys() == ["u9", "u7", "u7"] and named.lengths().astype(bool).tolist() == [False, True, True]
    assert len(model.recommend("u7", candidates=SOME[:0])) == len(model.recommend(candidates=SOME[:0])) == 0
    assert model.recommend("u7", exclude=SOME[:0]).to_list() == model.recommend("u7").to_list()


def test_candidates_are_ranked_without_a_full_list(model, monkeypatch):
    monkeypatch.setattr(type(model.fitted.scorer), "top", None)
    assert len(model.recommend(candidates=SOME))


def test_candidates_that_score_below_zero_come_last():
    model = fastcf.EASE(k=30, regularization=1).fit(FRAME)
    full = model.recommend(n=EVERYTHING)
    assert full.scores.min() < 0
    assert_same(model.recommend(n=40, candidates=SOME), cut(full, 40, SOME))


def test_a_user_with_no_likes_has_their_candidates_by_popularity():
    frame = pd.concat([FRAME, FRAME[:1].assign(user="grump", rating=1)])
    model = fastcf.ItemKNN(k=3).fit(fastcf.Ratings.from_frame(frame, dislike_below=3))
    offered = pd.concat([SOME, SOME[:30].assign(user="grump")])
    full = model.recommend(n=EVERYTHING, fill=False)
    assert_same(model.recommend(candidates=offered, fill=False), cut(full, 10, offered))


def test_strangers_get_the_fallback_in_their_place(model):
    top = model.recommend(["u7", "zed", "u2", "abe", "zed"], 5, unknown="fallback")
    assert top.keys() == ["u7", "zed", "u2", "abe", "zed"] and top.unknown == (2, 0)
    assert top["u7"] == model.recommend("u7", 5).to_list() and top["u2"] == model.recommend("u2", 5).to_list()
    assert len(top["zed"]) == 5 and top["zed"] == top["abe"] == model.recommend_new([], 5, unknown="fallback").to_list()
    assert model.with_reasons(top).to_frame().reason.str.len().min() > 0
    assert model.recommend("u7", unknown="fallback").unknown == (0, 0)


@pytest.mark.parametrize(("name", "baseline"), [("ease", "popular"), ("als", "popular"), ("ease-trend", "trending")])
def test_the_fallback_is_the_popular_or_trending_list(name, baseline):
    found = fit_example(name).recommend("zed", unknown="fallback").to_frame()
    assert found.item.tolist() == fit_example(baseline).recommend("u1", exclude_seen=False).to_frame().item.tolist()


def test_rules_hold_for_each_stranger(model):
    users = ["zed", "u7", "abe"]
    offered, barred = (pairs.replace({"u1": "zed", "u2": "abe"}) for pairs in (SOME, OTHERS))
    full = model.recommend(users, EVERYTHING, unknown="fallback")
    for rules in ({"candidates": offered}, {"exclude": barred}):
        assert_same(model.recommend(users, unknown="fallback", **rules), cut(full, 10, **rules))


def test_unknown_items_are_skipped_and_counted(model):
    known = ["i1", "Film i2", "i30"]
    for ask in (
        lambda items, **more: model.recommend_new(items, **more),
        lambda items, **more: model.recommend_new(dict(zip(items[::-1], [5, 1, 4, 3, 3], strict=False)), **more),
        lambda items, **more: model.recommend_new(table(*(("v", item) for item in items)), **more),
        lambda items, **more: model.recommend("u7", only=items, **more),
        lambda items, **more: model.recommend("u7", exclude=items, **more),
        lambda items, **more: model.recommend("u7", exclude=table(*(("u7", item) for item in items)), **more),
        lambda items, **more: model.recommend(candidates=table(*(("u7", item) for item in items)), **more),
    ):
        top = ask(["gone", "new", "gone", *known], unknown="fallback")
        assert top.to_list() == ask(known).to_list() and top.unknown == (0, 2)
        with pytest.raises(KeyError, match="gone"):
            ask(["gone", *known])


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "rating"], ["user", "item", "rating", "time"]])
def test_many_visitors_get_what_each_would_alone(model, columns):
    expected = {}
    for user, rows in (VISITS.sort_values("time") if "time" in columns else VISITS).groupby("user"):
        last = rows.drop_duplicates("item", keep="last")
        given = dict(zip(last.item, last.rating, strict=True)) if "rating" in columns else rows.item.tolist()
        expected[user] = model.recommend_new(given).to_list()
    assert_same(model.recommend_new(VISITS[columns]), expected)


def test_rules_and_reasons_hold_for_visitors(model):
    offered, barred = (pairs[pairs.user.isin(VISITS.user)] for pairs in (SOME, OTHERS))
    top = model.recommend_new(VISITS, 3, candidates=offered, exclude=barred)
    assert_same(top, cut(model.recommend_new(VISITS, EVERYTHING), 3, offered, barred))
    assert len(model.with_reasons(top.lists(2, 4), VISITS).to_frame().reason) == 6
    with pytest.raises(InputError, match="needs their items again"):
        model.with_reasons(top.lists(2, 4))
    assert len(model.recommend_new(VISITS[:0])) == 0


def test_a_visitor_with_only_unknown_items_is_a_stranger(model):
    top = model.recommend_new(table(("v", "gone"), ("w", "i1")), unknown="fallback")
    assert_same(top, {"v": model.recommend("v", unknown="fallback")["v"], "w": model.recommend_new("i1").to_list()})


def test_similar_items_follow_the_filters_or_are_refused(name, model):
    if name.startswith(NO_NEIGHBOURS):
        with pytest.raises(InputError, match="no notion of similar items"):
            model.similar_items("i1")
        return
    only = sorted(set(FRAME.item))[::2]
    full = model.similar_items(["i3", "i1"], EVERYTHING)
    expected = {item: [each for each in found if each[0] in only[1:]][:3] for item, found in full.items()}
    top = model.similar_items(["i3", "new", "i1"], 3, only=[*only, "gone"], exclude=only[0], unknown="fallback")
    assert_same(top, {"i3": expected["i3"], "new": [], "i1": expected["i1"]})
    assert top.unknown == (0, 2) and len(full)


def test_a_predicting_item_knn_has_the_neighbours_of_its_metric():
    model = fastcf.ItemKNN(feedback="explicit", metric="pearson", shrinkage=5).fit(FRAME)
    expected = fastcf.similarity(FRAME, "pearson", "items", shrinkage=5, min_support=1)
    assert_same(model.similar_items(), expected.to_dict())


@pytest.mark.parametrize(("metric", "between"), list(zip(fastcf.kernels.METRICS, cycle(["users", "items"]))))
def test_similarity_filters_apply_before_the_cut(metric, between, way):
    full = fastcf.similarity(FRAME, metric, between, EVERYTHING)
    ids = full.keys()
    expected = {key: [each for each in found if each[0] in ids[2:20]][:3] for key, found in full.items()}
    assert_same(fastcf.similarity(FRAME, metric, between, 3, only=ids[:20], exclude=ids[:2]), expected)
    some = [ids[5], ids[1]]
    assert_same(fastcf.similarity(FRAME, metric, between, 3, ids=some, only=ids[2:20]), {i: expected[i] for i in some})
    assert len(fastcf.similarity(FRAME, metric, between, only=[])) == 0


def test_tables_come_in_any_form(tmp_path):
    model = fit_example("ease")
    expected = model.recommend(candidates=SOME).to_dict()
    SOME.to_csv(tmp_path / "pairs.csv", index=False)
    for given in (pa.table(SOME), tmp_path / "pairs.csv", model.recommend(candidates=SOME)):
        assert model.recommend(candidates=given).to_dict() == expected
    column = pa.chunked_array([["i1", "i2"]])
    assert model.recommend("u7", exclude=column).to_list() == model.recommend("u7", exclude=["i1", "i2"]).to_list()


def test_ids_keep_their_spelling():
    numbers = fastcf.Popular().fit(rated_frame(text=False))
    assert numbers.recommend([7, "999", np.int64(998)], unknown="fallback").keys() == [7, 999, 998]
    assert numbers.recommend([7, "guest"], unknown="fallback").keys() == ["7", "guest"]
    codes = fastcf.Popular().fit(table(("007", "01"), ("7", "1"), ("x", "A")))
    assert codes.recommend("7", candidates=table(("7", "01"))).to_list() == [("01", 1)]
    assert codes.recommend(candidates=table(("007", "1"))).keys() == ["007"]


def test_mistakes_are_named():
    model = fit_example("popular")
    for call, words in (
        (lambda: model.recommend(unknown="skip"), "`unknown`"),
        (lambda: model.recommend(candidates=["i1"]), "`candidates` must be a table"),
        (lambda: model.recommend(exclude=table(("nobody", "i1"))), "nobody"),
        (lambda: model.recommend([None], unknown="fallback"), "blank"),
        (lambda: model.recommend_new("i1", exclude=SOME), "no id to look for in `exclude`"),
        (lambda: fastcf.similarity(FRAME, only="u1", client=object()), "one machine"),
    ):
        with pytest.raises(InputError, match=words):
            call()
