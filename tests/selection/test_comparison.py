"""Several models on the same splits."""

import numpy as np
import pytest

import fastcf

DEMO = fastcf.demo()
SMALL = fastcf.generate(60, 40, 600)


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
def test_defaults_beat_the_baseline_and_a_loser_is_marked(feedback):
    models = [kind(feedback=feedback) for kind in (fastcf.ItemKNN, fastcf.UserKNN, fastcf.ALS)]
    overfitted = fastcf.ALS(factors=200, regularization=0.001, feedback=feedback)
    results = fastcf.compare([*models, overfitted], [fastcf.split(DEMO)])
    assert [(result.loses, result.is_baseline) for result in results] == [(False, False)] * 3 + [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(("feedback", "baseline"), [("implicit", fastcf.Popular), ("explicit", fastcf.Bias)])
def test_scores_are_means_over_the_folds(feedback, baseline):
    folds = list(fastcf.kfold(SMALL, 3))
    results = fastcf.compare([fastcf.ItemKNN(feedback=feedback)], iter(folds), n=4)
    for result, model in zip(results, (fastcf.ItemKNN(feedback=feedback), baseline()), strict=True):
        each = [fastcf.evaluate(model.fit(train), test, n=4) for train, test in folds]
        assert result.scores == pytest.approx({name: np.mean([fold[name] for fold in each]) for name in each[0]})
