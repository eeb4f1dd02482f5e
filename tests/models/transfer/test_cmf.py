"""CMF against its NumPy twin."""

import numpy as np
import pytest
from support import assert_best

import fastcf
from fastcf import CMF, kernels, reference


def domain(columns, seed, absent, shifts=0.0):
    """Dense ratings from two tastes that every domain shares. The users in `absent` have none."""
    tastes, rng = np.random.default_rng(0).normal(size=(30, 2)), np.random.default_rng(seed)
    ratings = 3 + 0.7 * tastes @ rng.normal(size=(2, columns)) + rng.normal(0, 0.5, columns) + shifts
    ratings = np.where(rng.random(ratings.shape) < 0.6, np.clip(ratings.round(), 1, 5), np.nan)
    ratings[absent] = np.nan
    return ratings


def as_ratings(dense, dislike_below="none"):
    rows, columns = np.nonzero(~np.isnan(dense))
    matrix = kernels.pack(rows, columns, dense[rows, columns], dense.shape)
    return fastcf.Ratings.from_sparse(matrix, dislike_below=dislike_below)


TARGET, SOURCE = domain(14, 1, [0, 1]), 2 * domain(11, 2, [2, 3], np.linspace(-1, 1, 30)[:, None])
EVERY_PAIR = np.indices(TARGET.shape).reshape(2, -1)


@pytest.mark.parametrize("source_weight", [0.2, 0.7])
@pytest.mark.parametrize("form", [{"offset_regularization": 2}, {"offset_regularization": 50}, {"biases": False}])
def test_predictions_match_the_reference(form, source_weight):
    model = CMF(factors=2, regularization=3, iterations=300, source_weight=source_weight, **form)
    model.fit(as_ratings(TARGET), source=as_ratings(SOURCE))
    truth = reference.cmf_scores(TARGET, SOURCE, 2, 3, source_weight=source_weight, **form)
    np.testing.assert_allclose(model.predict(*EVERY_PAIR), truth.clip(1, 5).ravel(), atol=2e-3)


@pytest.mark.parametrize("source_weight", [0.2, 0.7])
@pytest.mark.parametrize(("biases", "binary"), [(True, True), (False, True), (True, False)])
def test_lists_match_the_reference(source_weight, biases, binary):
    """With factors to spare there is one minimum, so it does not matter where either starts."""
    shared = {"source_weight": source_weight, "biases": biases, "alpha": 2}
    model = CMF(feedback="implicit", factors=12, regularization=2, iterations=300, binary=binary, **shared)
    top = model.fit(as_ratings(TARGET, 3), source=as_ratings(SOURCE, 8)).recommend(n=4)
    likes = [np.where(side >= least, 1 if binary else side, np.nan) for side, least in ((TARGET, 3), (SOURCE, 8))]
    truth = np.where(np.isnan(TARGET), reference.cmf_scores(*likes, 12, 2, power=0.5, **shared), np.nan)
    served = ~np.isnan(np.hstack(likes)).all(axis=1)  # the others get the most popular items
    assert_best(top.indices[served], top.scores[served], truth[served], -np.inf, 2e-3)


@pytest.mark.parametrize(("sign", "spread", "best"), [(-1, 1.0, 5), (1, 0.3, 200)])
def test_offsets_are_free_only_where_the_domains_disagree(sign, spread, best):
    """Users who are generous in the target are harsh in the source, or just as generous."""
    rng = np.random.default_rng(0)
    generosity = rng.normal(0, spread, (400, 1))
    target, source = (3 + side * generosity + rng.normal(0, 0.5, (400, 40)) for side in (1, sign))
    target[rng.random(target.shape) > 0.2] = np.nan
    target, source = as_ratings(target), as_ratings(source)
    model = CMF(factors=1, regularization=1000).fit(target, source=source)
    assert model.settings.offset_regularization == best
    told = CMF(factors=1, regularization=1000, offset_regularization=best).fit(target, source=source)
    np.testing.assert_allclose(model.predict(*EVERY_PAIR), told.predict(*EVERY_PAIR), atol=1e-5)


def test_a_source_helps_where_the_target_is_thin():
    frame = fastcf.demo().to_frame()[["user", "item", "rating"]]
    source, target = frame[frame.item % 2 == 0], frame[frame.item % 2 == 1]
    split = [fastcf.split(target, 0.85)]
    for model in (CMF(), CMF(feedback="implicit")):
        assert not fastcf.compare([model], split, source=source.assign(rating=10 * source.rating - 10))[0].loses
    without_user = CMF(feedback="implicit").fit(target[target.user != 1], source=source)
    best = without_user.recommend(1).to_frame()["item"][0]
    assert without_user.explain(1, best).kind[0] == "source item"
