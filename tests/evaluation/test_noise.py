"""The bootstrap."""

import numpy as np
import pytest

import fastcf
from fastcf.evaluation.bootstrap import lead_is_clear

SPLIT = fastcf.split(fastcf.demo())


def test_a_lead_is_paired_and_judged_at_95_percent():
    rng = np.random.default_rng(0)
    users, noise = 100 * rng.normal(size=400), rng.normal(size=400)
    noise = (noise - noise.mean()) / noise.std()  # so the mean's standard error is 0.05
    assert lead_is_clear(users + noise + 2.2 * 0.05, users)
    assert not lead_is_clear(users + noise + 1.75 * 0.05, users)
    assert not lead_is_clear(users, users) and not lead_is_clear(users, users + 1) and not lead_is_clear([1], [0])


def test_very_many_users_have_the_same_margin():
    noise = np.sort(np.random.default_rng(0).normal(size=250_000))  # in order, so that groups must be random
    noise = (noise - noise.mean()) / noise.std()  # so the mean's standard error is 0.002
    assert lead_is_clear(noise + 2.2 * 0.002, np.zeros(len(noise)))
    assert not lead_is_clear(noise + 1.75 * 0.002, np.zeros(len(noise)))


def test_intervals_are_seeded_and_as_wide_as_theory_says():
    model = fastcf.Popular().fit(SPLIT[0])
    first, again, other = (fastcf.evaluate(model, SPLIT[1], intervals=True, random_state=seed) for seed in (1, 1, 2))
    assert first == again != other and "ndcg_low" not in fastcf.evaluate(model, SPLIT[1])
    error = fastcf.evaluate_users(model, SPLIT[1]).ndcg.sem()
    assert first["ndcg_high"] - first["ndcg_low"] == pytest.approx(2 * 1.96 * error, rel=0.1)


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
def test_compare_tells_a_tie_from_a_loss(feedback):
    models = [fastcf.ALS(feedback=feedback)] * 2
    results = fastcf.compare(models, fastcf.kfold(fastcf.demo(), 3), intervals=True)
    assert [(each.is_best, each.within_noise) for each in results] == [(True, False), (False, True), (False, False)]
    scores, name = results[0].scores, results[0].deciding
    assert scores[f"{name}_low"] < scores[name] < scores[f"{name}_high"]
    assert set(results[0].per_user().fold) == {1, 2, 3}
