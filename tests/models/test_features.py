"""Models with an item table: EASE's new items, and what every model does with the table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODELS, rated_frame, seeded, topic_shop

import fastcf
from fastcf import reference
from fastcf.data.item_features import features_of
from fastcf.kernels.ease import look_alikes
from fastcf.models.registry import fit_with_sources

LOG, TABLE = topic_shop()
NEW = sorted(set(TABLE.item) - set(LOG.item))
TOPIC = TABLE.set_index("item").topic


def all_scores(model):
    users, items = np.meshgrid(model.users, model.items, indexing="ij")
    return model.score_pairs(users.ravel(), items.ravel()).reshape(users.shape)


def units(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


@seeded(12)
@given(seed=st.integers(0, 99), kinds=st.sampled_from(["t", "tc", "v", "tcv"]), k=st.sampled_from([6, 500]))
def test_scores_are_those_of_the_reference(seed, kinds, k):
    rng, size = np.random.default_rng(seed), 30
    likes = (rng.random((40, size)) < 0.2) & (np.arange(size) % 5 > 0)
    words = [[f"w{word}" for word in rng.integers(20, size=rng.integers(6))] for _ in range(size)]
    tags = [[f"c{tag}" for tag in set(rng.integers(5, size=2).tolist())] for _ in range(size)]
    vectors = rng.normal(1, 1, (size, 5))
    frame = pd.DataFrame({"id": range(size), "t": map(" ".join, words), "c": map("|".join, tags), "v": list(vectors)})
    table = fastcf.read_items(frame, *(name if name in kinds else None for name in "tcv"))

    parts = [reference.token_features(tokens) for name, tokens in (("t", words), ("c", tags)) if name in kinds]
    sides = ([units(np.hstack(parts))] if parts else []) + [units(vectors - vectors.mean(axis=0))] * ("v" in kinds)
    similarities = np.mean([side @ side.T for side in sides], axis=0)
    weights = reference.ease_weights(likes * 1.0, k, 5)
    expected = likes @ (weights + reference.feature_weights(likes, weights, similarities, 2, 1.5))
    ratings = fastcf.Ratings.from_sparse(fastcf.kernels.pack(*likes.nonzero(), shape=likes.shape))
    model = fastcf.EASE(k, 5, feature_weight=2, feature_regularization=1.5).fit(ratings, items=table)
    np.testing.assert_allclose(all_scores(model)[likes.any(axis=1)], expected[likes.any(axis=1)], atol=2e-3)


def test_tokens_that_always_occur_together_share_a_column_and_count_in_full():
    texts = ["neural network", "neural networks", "social network", "social graph graph", "graph networks", "neural"]
    tokens = features_of(fastcf.read_items(pd.DataFrame({"id": range(6), "name": texts}), "name")).tokens.to_scipy()
    expected = reference.token_features([[*text.split(), *(f"{w[:5]}-" for w in text.split())] for text in texts])
    assert (tokens.shape[1], expected.shape[1]) == (6, 9)
    np.testing.assert_allclose((tokens @ tokens.T).toarray(), expected @ expected.T, atol=1e-6)


@pytest.mark.parametrize(
    "texts",
    [
        ["Crème BRÛLÉE torches", "<b>creme brulee</b> torch", "garden hose", "garden rake"],
        ["红色羊毛帽子", "蓝色羊毛帽子", "陶瓷茶壶", "陶瓷茶杯"],
        ["हिंदी किताब", "हिंदी कहानी", "Красный чайник", "красная чашка"],
    ],
)
def test_text_in_any_script_links_the_items_that_share_words(texts):
    tokens = features_of(fastcf.read_items(pd.DataFrame({"id": range(4), "name": texts}))).tokens.to_scipy()
    assert ((tokens @ tokens.T).toarray() > 0).tolist() == np.kron(np.eye(2), np.ones((2, 2))).astype(bool).tolist()


@pytest.mark.parametrize(
    "model", [fastcf.EASE(k=20), fastcf.EASE(factors=4), fastcf.Trending(fastcf.EASE(k=20), strength=1)]
)
def test_new_items_reach_the_users_who_like_their_kind(model):
    model.fit(LOG, items=TABLE[["item", "name"]])
    top = model.with_reasons(model.recommend(n=1, only=NEW)).to_frame()
    assert (TOPIC[top.item].to_numpy() == top.user % 4).mean() > 0.95
    assert top.reason.str.match(r"new, and resembles .*; because you liked").all()
    reasons = model.explain(top.user[0], top.item[0])
    assert reasons.contribution.sum() == pytest.approx(top.score[0], rel=1e-4)
    assert TOPIC[reasons.set_index("kind").id["resembles"]] == TOPIC[top.item[0]]
    for lists in (model.similar_items(NEW[0], 3), model.recommend_new(NEW[0], 3, fill=False)):
        assert TOPIC[[item for item, _ in lists.to_list()]].tolist() == [TOPIC[NEW[0]]] * 3


def test_a_large_catalogue_is_searched_by_its_rarer_tokens(monkeypatch):
    monkeypatch.setattr(look_alikes, "MOST_SEARCH_STEPS", 700)
    features = features_of(fastcf.read_items(TABLE[["item", "name"]]))
    cut = look_alikes._affordable(features.tokens, features.tokens.column_counts)
    assert (
        0
        < features.tokens.column_counts @ cut.column_counts
        <= 700
        < features.tokens.column_counts @ features.tokens.column_counts
    )
    top = fastcf.EASE().fit(LOG, items=TABLE[["item", "name"]]).recommend(n=1, only=NEW).to_frame()
    assert (TOPIC[top.item].to_numpy() == top.user % 4).mean() > 0.9


def test_an_item_that_is_only_disliked_is_not_new():
    log = pd.concat([LOG.assign(rating=4 + LOG.index % 2), pd.DataFrame({"user": [0], "item": NEW[0], "rating": 1})])
    listed = set(fastcf.EASE().fit(log, items=TABLE).recommend(only=NEW).to_frame().item)
    assert listed == set(NEW[1:])


@pytest.mark.parametrize("k", [20, 500])
def test_an_update_adds_products_as_a_fit_would_and_keeps_the_other_weights(k, tmp_path):
    whole, model = fastcf.EASE(k).fit(LOG, items=TABLE), fastcf.EASE(k).fit(LOG, items=TABLE[~TABLE.item.isin(NEW)])
    model.update(items=TABLE[TABLE.item.isin(NEW)]).save(tmp_path / "m.npz")
    np.testing.assert_allclose(all_scores(fastcf.load(tmp_path / "m.npz")), all_scores(whole), atol=1e-4)
    assert model.items.labels.equals(whole.items.labels)


def test_an_update_changes_only_the_cells_that_it_has():
    model = fastcf.EASE(k=20).fit(LOG, items=TABLE)
    before = all_scores(model)
    model.update(items=pd.DataFrame({"item": [1, 2], "price": 999, "in_stock": True}))
    assert np.array_equal(all_scores(model), before)
    assert set(model.recommend(where={"price": ">900", "in_stock": True}).to_frame().item) == {1, 2}
    other = TABLE[TABLE.topic != TOPIC[NEW[0]]].iloc[:1]
    model.update(LOG[:1].assign(user=999), items=other.assign(item=NEW[0]))
    assert set(TOPIC[model.similar_items(NEW[0], 3).to_frame().neighbor]) == set(other.topic)


def test_a_forgotten_item_leaves_the_table_too(tmp_path):
    model = fastcf.EASE().fit(LOG, items=TABLE.assign(name=TABLE.name.where(TABLE.item != NEW[0], "a secret thing")))
    model.forget(items=NEW[0]).save(tmp_path / "m.npz")
    assert NEW[0] not in model.items and b"secret" not in (tmp_path / "m.npz").read_bytes()


@pytest.mark.parametrize("name", [name for name, make in MODELS.items() if not make().uses_features])
def test_a_model_without_features_takes_only_labels_and_rules(name, tmp_path):
    frame, ids = rated_frame(), [f"i{at}" for at in range(45)]
    table = pd.DataFrame({"item": ids, "title": [f"Film {each}" for each in ids], "odd": np.arange(45) % 2})
    plain, model = (fit_with_sources(MODELS[name](), fastcf.read(frame, items=each), frame) for each in (None, table))
    model.update(items=table.assign(odd=1 - table.odd)).save(tmp_path / "m.npz")
    top = fastcf.load(tmp_path / "m.npz").recommend(where={"odd": 1}).to_frame()
    assert top.iloc[:, :3].equals(plain.recommend(only=ids[::2], unknown="fallback").to_frame())
    assert (top.item_label == "Film " + top.item).all()


def test_a_split_by_items_tests_only_those_that_training_lacks():
    train, test = fastcf.split(LOG, method="items")
    assert not set(train.to_frame().item) & set(test.to_frame().item) and len(train) + len(test) == len(LOG)
    model = fastcf.EASE().fit(train, items=TABLE)
    lists = model.recommend(n=3, only=test.to_frame().item.unique())
    assert fastcf.evaluate(model, test, 3)["ndcg"] == fastcf.evaluate(lists, test, 3)["ndcg"] > 0.5
    assert fastcf.evaluate(fastcf.EASE().fit(train), test)["ndcg"] == 0
    tuned = fastcf.tune(LOG, trials=6, items=TABLE, split="items")
    assert len({trial.model.feature_regularization for trial in tuned.trials}) > 1


def test_a_held_out_item_that_someone_returned_is_still_new():
    log, table = topic_shop()
    returns = pd.DataFrame({"user": 900, "item": np.repeat(np.arange(40), 2), "time": 1_800_000_000})
    train, test = fastcf.split(pd.concat([log.assign(qty=1), returns.assign(qty=[1, -1] * 40)]), method="items")
    assert fastcf.evaluate(fastcf.EASE().fit(train, items=table), test, n=2)["hit_rate"] > 0.7
