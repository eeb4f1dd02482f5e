"""Kinds of event, and items that are dropped as the data is read."""

import numpy as np
import pandas as pd
import pytest
from support import triples

import fastcf
from fastcf import reference

ROWS = [(1, "a", "view"), (1, "a", "Purchase"), (1, "a", "view"), (1, "b", "cart"), (2, "a", "view")]
LOG = pd.DataFrame([*ROWS, (2, "c", "remove_from_cart")], columns=["user_id", "product_id", "event_type"])
WEIGHTS = {"view": 1, "purchase": 4}


def test_by_default_the_kinds_are_counted_and_a_removal_is_no_like():
    ratings = fastcf.read(LOG)
    assert triples(ratings) == [(1, "a"), (1, "b"), (2, "a")]
    assert "Kinds of event: view 3, purchase 1, cart 1." in str(ratings.summary)
    assert ratings.summary.skipped == {"row of the kind 'remove_from_cart'": 1}
    assert len(fastcf.read(LOG, event_col="none")) == 4


def test_weights_choose_the_kinds_and_a_pair_gets_its_largest():
    ratings = fastcf.read(LOG, event_weights=WEIGHTS | {"wish": 2})
    assert triples(ratings) == [(1, "a", 4), (2, "a", 1)] and ratings.summary.dislikes == 0
    assert "No row has the kind wish" in str(ratings.summary)
    assert triples(fastcf.read(LOG, event_weights=WEIGHTS, duplicates="sum"))[0] == (1, "a", 6)


@pytest.mark.parametrize(
    ("log", "weights", "message"),
    [(LOG, {"buy": 1}, "kind 'view'"), (LOG, {"view": -1}, "weight of view"), (LOG.iloc[:, :2], WEIGHTS, "event_col")],
)
def test_weights_that_cannot_apply_are_refused(log, weights, message):
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.read(log, event_weights=weights)


@pytest.mark.parametrize("k", [5, 40])
def test_ease_learns_and_scores_by_the_weights(k):
    log = fastcf.generate(60, 30, 400).to_frame()
    ratings = fastcf.read(log.assign(event=np.where(log.rating > 3, "purchase", "view")), event_weights=WEIGHTS)
    values = ratings.to_sparse().toarray()
    expected = values @ reference.ease_weights(values / np.sqrt(np.mean(ratings.matrix.data**2)), k, 5)
    model = fastcf.EASE(k, 5).fit(ratings)
    np.testing.assert_allclose(model.score_pairs(ratings.users[0], ratings.items), expected[0], atol=1e-3)


def test_a_saved_model_reads_updates_and_visitors_by_its_rules(tmp_path):
    log = pd.concat([LOG, LOG.assign(product_id="POST")]).assign(name=lambda rows: rows.product_id + "age")
    ratings = fastcf.read(log, event_weights=WEIGHTS, labels="name", drop_items=["POSTage", "DOT"])
    assert list(ratings.items) == ["a"] and "no item DOT to drop" in str(ratings.summary)
    fastcf.EASE().fit(ratings).save(tmp_path / "m.npz")
    day = pd.DataFrame({"user_id": 2, "product_id": ["a", "POST", "DOT", "d"], "event_type": "purchase"})
    model = fastcf.load(tmp_path / "m.npz").update(day)
    assert triples(model.fitted.ratings) == [(1, "a", 4), (2, "a", 4), (2, "d", 4)]
    assert [item for item, _ in model.recommend_new(day[:3])[2]] == ["d"]
