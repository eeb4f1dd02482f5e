"""Sessions: the split, the replay, and NextItem's returns."""

import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf import reference

RNG = np.random.default_rng(0)
SESSIONS = [(start + RNG.integers(0, 4, RNG.integers(1, 7)).cumsum() % 4).tolist() for start in RNG.integers(0, 12, 90)]
CLICKS = pd.DataFrame(
    [
        (session, item, 1_700_000_000 + 1000 * session + 300 * at)
        for session, items in enumerate(SESSIONS)
        for at, item in enumerate(items)
    ],
    columns=["session", "item", "time"],
)


def test_training_holds_nothing_from_after_the_first_tested_session_began():
    train, test = (side.to_frame() for side in fastcf.split(CLICKS, 10, method="sessions"))
    assert set(test.user) == set(range(80, 90)) and train.user.max() == 79
    assert train.time.max() < CLICKS.time[CLICKS.session == 80].min()


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("model", [fastcf.NextItem(), fastcf.EASE()])
def test_a_replay_asks_for_each_click_as_a_visitor_would(model, exclude_seen):
    train, test = fastcf.split(CLICKS, 20, method="sessions")
    model.fit(train)
    ranks = []
    for items in SESSIONS[70:]:
        for at in range(1, len(items)):
            if not (exclude_seen and items[at] in items[:at]):
                listed = [item for item, _ in model.recommend_new(items[:at], 3, exclude_seen=exclude_seen).to_list()]
                ranks.append(1 / (listed.index(items[at]) + 1) if items[at] in listed else 0)
    for scores in (
        fastcf.evaluate(model, test, 3, exclude_seen=exclude_seen),
        fastcf.evaluate(model, CLICKS[CLICKS.session >= 70], 3, exclude_seen=exclude_seen, sessions=True),
    ):
        assert (scores["users"], scores["mrr"]) == (len(ranks), pytest.approx(np.mean(ranks)))


def test_next_item_learns_how_often_people_go_back():
    model = fastcf.NextItem().fit(CLICKS)
    share = CLICKS.duplicated(["session", "item"]).mean()
    assert model.settings.repeat == pytest.approx(10 * share) and "exclude_seen=False" in model.summary
    settings = {
        name: value for name, value in model.settings.get_params().items() if name not in ("feedback", "n_jobs")
    }
    expected = reference.next_item_scores(SESSIONS, SESSIONS[:1], len(model.items), **settings)[0]
    np.testing.assert_allclose(model.score_pairs(0, model.items), expected, atol=1e-5)
    once = fastcf.NextItem().fit(CLICKS.drop_duplicates(["session", "item"]))
    assert (once.settings.repeat, once.settings.backward, once.summary) == (0, 0, "")
