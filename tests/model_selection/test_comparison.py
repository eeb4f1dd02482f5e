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


def test_copies_are_fitted_and_the_last_is_returned():
    model, folds = fastcf.ItemKNN(k=5), list(fastcf.kfold(SMALL, 2))
    result = fastcf.compare([model], folds)[0]
    assert result.model.recommend().to_arrow().equals(fastcf.ItemKNN(k=5).fit(folds[1][0]).recommend().to_arrow())
    with pytest.raises(ValueError, match="not fitted"):
        model.recommend()


def test_without_a_refit_only_the_baseline_learns():
    train, test = fastcf.split(SMALL)
    model = fastcf.ItemKNN().fit(train.select(np.arange(len(train)) % 2 == 0))
    expected = [fastcf.evaluate(each, test) for each in (model, fastcf.Popular().fit(train))]
    assert [result.scores for result in fastcf.compare([model], (train, test), refit=False)] == expected


def test_the_baseline_is_added_unless_it_is_there_with_its_defaults():
    split, stiff = fastcf.split(SMALL), fastcf.Bias(user_regularization=1e9, item_regularization=1e9)
    for models in ([stiff], [stiff, fastcf.Bias()]):
        marks = [(result.is_baseline, result.loses) for result in fastcf.compare(models, split)]
        assert marks == [(False, True), (True, False)]


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(fastcf.InputError, match="one `feedback`"):
        fastcf.compare([fastcf.Popular(), fastcf.Bias()], fastcf.split(SMALL))
    with pytest.raises(fastcf.InputError, match="no splits"):
        fastcf.compare([fastcf.Popular()], [])


def test_a_bad_argument_is_refused_before_any_split_is_made():
    folds = fastcf.kfold(SMALL, 2)
    with pytest.raises(fastcf.InputError, match="k must"):
        fastcf.compare([fastcf.Popular(), fastcf.ItemKNN(k=-1)], folds)
    assert len(list(folds)) == 2
