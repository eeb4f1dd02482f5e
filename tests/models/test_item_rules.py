"""`where`, `max_per`, `diversity` and `new_items`, and the users for an item."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODEL_CASES, fit_example, seeded, topic_shop

import fastcf
from fastcf import reference

LOG, TABLE = topic_shop()
TAGS = [set(cell.split("|")) - {""} for cell in TABLE.tags]
RATED = LOG.assign(rating=3 + LOG.index % 3)
SHOP = {
    "ease": lambda: fastcf.EASE(k=6).fit(LOG, items=TABLE),
    "trend": lambda: fastcf.Trending(fastcf.ItemKNN(k=6), strength=1).fit(LOG, items=TABLE),
    "als": lambda: fastcf.ALS(4).fit(LOG, items=TABLE),
    "popular": lambda: fastcf.Popular().fit(LOG, items=TABLE),
}


@pytest.fixture(scope="module", params=SHOP)
def model(request):
    return SHOP[request.param]()


def items_of(ranking):
    return [[item for item, _ in listed] for _, listed in ranking.items()]


def by_reference(full, n, wanted, caps, diversity, ratings):
    """Apply the rules plainly to one whole list."""
    rows = [item for item, _ in full if wanted is None or TAGS[item] & wanted]
    scores = np.array([dict(full)[item] for item in rows])
    groups = [set() for _ in rows]
    for group, item in zip(groups, rows, strict=True):
        group |= {("tags", tag) for tag in TAGS[item] if "tags" in caps} | (
            {("topic", TABLE.topic[item])} if "topic" in caps else set()
        )
    tokens = ratings.item_features.tokens.to_scipy()[ratings.items.find(rows)].toarray()
    limits = {group: caps[group[0]] for own in groups for group in own}
    return [rows[at] for at in reference.reranked(scores, n, groups, limits, diversity, tokens @ tokens.T)]


@seeded(15)
@given(
    n=st.integers(1, 12),
    wanted=st.none() | st.sets(st.sampled_from("abcde"), min_size=1),
    caps=st.dictionaries(st.sampled_from(["tags", "topic"]), st.integers(1, 3)),
    diversity=st.sampled_from([0, 0, 0.3, 0.8]),
)
def test_rules_give_what_the_reference_makes_of_the_whole_list(model, n, wanted, caps, diversity):
    rules = {"where": wanted and {"tags": list(wanted)}, "max_per": caps, "diversity": diversity}
    calls = [lambda n, **rules: model.recommend([0, 5, 6], n, exclude=[1, 2], **rules)]
    calls.append(lambda n, **rules: model.recommend_new([3, 7], n, **rules))
    if not isinstance(model, fastcf.Popular):
        calls.append(lambda n, **rules: model.similar_items([3, 4], n, **rules))
    calls.append(lambda n, **rules: fastcf.similarity(model.fitted.ratings, None, "items", n, ids=[3, 4], **rules))
    for call in calls:
        wholes = [full for _, full in call(1000, where=rules["where"]).items()]
        if all(full and full[0][1] > 0 for full in wholes) or not diversity:
            expected = [by_reference(full, n, wanted, caps, diversity, model.fitted.ratings) for full in wholes]
            assert items_of(call(n, **rules)) == expected


def test_where_compares_and_combines(model):
    def listed(**where):
        return TABLE.loc[sorted(items_of(model.recommend_new([0], 1000, exclude_seen=False, where=where))[0])]

    every = listed()
    assert listed(price=[">=10", "<20"], tags="A").equals(
        every[every.price.between(10, 19.9) & every.tags.str.contains("a")]
    )
    assert listed(topic=[1, 2.0], tags="!=b").equals(every[every.topic.isin([1, 2]) & ~every.tags.str.contains("b")])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"colour": "red"}}, "has only name, topic"),
        ({"where": {"tags": "aa"}}, "nearest values are 'a'"),
        ({"where": {"tags": "<3"}}, "no number"),
        ({"where": "tags"}, "columns to values"),
        ({"max_per": {"tags": 0}}, "at least 1"),
        ({"diversity": 2}, "from 0 to 1"),
        ({"new_items": 1}, "learns from an item table"),
    ],
)
def test_a_rule_that_cannot_be_followed_is_refused(rules, message):
    with pytest.raises(fastcf.InputError, match=message):
        SHOP["popular"]().recommend(**rules)


def test_reserved_places_go_to_the_best_new_items_even_under_caps():
    model = fastcf.EASE(k=20, feature_weight=0.01).fit(LOG, items=TABLE)
    new = sorted(set(TABLE.item) - set(LOG.item))
    for kept, best, usual in zip(
        *map(items_of, (model.recommend(n=5, new_items=2), model.recommend(n=2, only=new), model.recommend(n=3))),
        strict=True,
    ):
        assert set(kept) >= {*best, *usual}
    top = model.recommend(n=4, new_items=2, max_per={"topic": 1}).to_frame()
    assert (
        top.groupby("user").item.agg(lambda items: (items.isin(new).sum() >= 2) & (TABLE.topic[items].nunique() == 4))
    ).all()
    assert (top.groupby("user").score.diff().dropna() <= 0).all()


def test_without_a_table_variety_goes_by_the_items_users():
    train, test = fastcf.split(LOG)
    model, likes = fastcf.EASE().fit(train), train.to_sparse().toarray()
    cosines = reference.cosine(np.where(likes.T > 0, 1, np.nan))
    scores = np.full(len(train.items), np.nan)
    for item, score in model.recommend(0, 1000).to_list():
        scores[train.items.find(item)] = score
    expected = reference.reranked(scores, 6, [set()] * len(scores), {}, 0.6, cosines)
    assert items_of(model.recommend(0, 6, diversity=0.6)) == [train.items[expected].tolist()]

    plain, varied = (fastcf.evaluate(model, test, variety=True, diversity=each) for each in (0, 0.6))
    lists = model.recommend(np.unique(test.to_frame().user)).indices
    assert plain["variety"] == pytest.approx(
        1 - np.mean([cosines[np.ix_(row, row)][~np.eye(10, dtype=bool)] for row in lists])
    )
    assert plain["commonest_share"] == np.bincount(lists.ravel()).max() / len(lists)
    assert varied["variety"] > plain["variety"]


def test_predicted_ratings_follow_the_rules_and_keep_their_reasons():
    model = fastcf.ALS(3, feedback="explicit").fit(RATED, items=TABLE)
    top = model.with_reasons(model.recommend(n=4, max_per={"topic": 1}, diversity=0.5)).to_frame()
    assert len(top) > 310 and not top.assign(topic=top.item % 4).duplicated(["user", "topic"]).any()
    np.testing.assert_allclose(model.predict(top.user, top.item), top.score, atol=1e-5)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_the_users_for_an_item_are_those_with_the_highest_scores(name, monkeypatch):
    monkeypatch.setattr("fastcf.models.serving.recommend._PAIRS_AT_ONCE", 50)
    model = fit_example(name)
    top = model.recommend_users(["i4", "Film i9"], 5).to_frame()
    assert list(top.columns[:3]) == ["item", "user", "score"] and len(top) > 5
    if name.endswith("-trend"):
        model = fit_example(name, strength=0, boost=0)
    np.testing.assert_allclose(model.score_pairs(top.user, top.item), top.score, atol=1e-5)
    everyone = model.recommend(n=99, fill=False).to_frame()
    for item, rows in top.groupby("item"):
        np.testing.assert_allclose(rows.score, everyone.score[everyone.item == item].nlargest(5), atol=1e-5)
    assert model.recommend_users(["nothing"], unknown="fallback").to_list() == []
