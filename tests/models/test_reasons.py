"""Explanations. The last row is the remainder, so the reasons always add up. These tests check that remainder."""

import re

import numpy as np
import pytest
from support import MODEL_CASES, MODELS, fit_example, timed

import fastcf
from fastcf import reference
from fastcf.models.registry import fit_with_sources

X, SOURCE = fastcf.generate(70, 45, 900).matrix, fastcf.generate(70, 30, 700, seed=2).matrix
RATINGS, USERS = reference.dense(X), [3, 8, 21]
FACTORISED = ("als", "als-explicit", "cmf", "cmf-explicit", "cmf-plain", "rmgm")


def converged(name, ratings=X):
    model = MODELS[name]().set_params(**({"iterations": 400} if name in FACTORISED else {}))
    if name == "cmf":
        model.set_params(biases=False)  # the bias for popularity has a test of its own
    if name == "next-item":
        model.set_params(popularity=0)  # so has this one
    return fit_with_sources(model, timed(ratings, dislike_below=3), SOURCE)


def expected_rest(name, model):
    """Users x items: the part of each score that no user or item accounts for."""
    if name in ("item-knn-explicit", "bias", "ust"):
        mean, users, items = reference.baseline(RATINGS, *((15, 5, 3) if name == "ust" else ()))
        rest = mean + users[:, None] + items
    elif name in ("user-knn-explicit", "ust-unimputed"):
        rest = np.nanmean(RATINGS, axis=1, keepdims=True)
    elif name in ("als-explicit", "cmf-explicit"):  # the mean and the item's bias: the prediction for an unknown user
        rest = model.predict([-1] * X.shape[1], np.arange(X.shape[1]))
    elif name == "rmgm":  # the prediction for a user with no ratings
        rest = model.fitted.score_pairs(model.fitted.unknown_users(X.shape[1], 1), np.arange(X.shape[1]))
    else:
        rest = (RATINGS >= 3).sum(axis=0) if name == "popular" else 0
    return np.broadcast_to(rest, X.shape)


def unclipped(model, ranking):
    frame = ranking.to_frame()
    frame = frame[frame.score.between(1, 5, "neither")] if model.settings.feedback == "explicit" else frame
    assert len(frame) >= 3
    return frame.itertuples()


def assert_parts(reasons, score, rest):
    named = reasons["id"].notna()
    assert reasons.contribution[~named].sum() == pytest.approx(rest, abs=3e-3)
    assert reasons.contribution[named].sum() == pytest.approx(score - rest, abs=3e-3)
    assert reasons.contribution[named].is_monotonic_decreasing


@pytest.mark.parametrize("name", [name for name in MODELS if "trend" not in name and name not in ("cst", "bpmf")])
def test_the_named_reasons_make_up_all_but_the_baseline(name):
    model = converged(name)
    rest = expected_rest(name, model)
    for row in unclipped(model, model.recommend(USERS, n=6)):
        assert_parts(model.explain(row.user, row.item), row.score, rest[row.user, row.item])
    visitor = dict(zip(*X.row(3), strict=True))
    for row in unclipped(model, model.recommend_new(visitor, n=12)):
        assert_parts(model.explain_new(visitor, row.item), row.score, rest[3, row.item])


@pytest.mark.parametrize("kind", [fastcf.ItemKNN, fastcf.UserKNN])
def test_each_reason_of_a_ranking_knn_is_a_neighbours_similarity(kind):
    model = kind(k=99, shrinkage=0, discount="none").fit(fastcf.Ratings.from_sparse(X, dislike_below=3))
    likes, item = np.where(RATINGS >= 3, 1, np.nan), model.recommend(3).to_frame()["item"][0]
    if kind is fastcf.ItemKNN:
        parts = reference.cosine(likes.T)[item] * likes[3]
    else:
        parts = reference.cosine(likes)[3] * likes[:, item]
    reasons = model.explain(3, item)
    expected = {at: parts[at] for at in np.flatnonzero(parts > 0)}
    assert dict(zip(reasons["id"], reasons.contribution, strict=True)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["item-knn", "user-knn", "als", "popular"])
def test_a_user_with_no_ratings_has_popularity_as_the_only_reason(name):
    model = converged(name, X.select(X.entry_rows() != 5))
    counts = (np.delete(RATINGS, 5, axis=0) >= 3).sum(axis=0)
    for row in unclipped(model, model.recommend(5, n=3)):
        assert_parts(model.explain(5, row.item), row.score, counts[row.item])


def test_a_bias_for_popularity_leaves_itself_less_what_the_factors_undo():
    model = fastcf.ALS(factors=3, iterations=400, regularization=2, penalty="plain", alpha=2, biases=True)
    model.fit(fastcf.Ratings.from_sparse(X, dislike_below=3))
    items, biases = model.item_factors[:, :3], model.item_factors[:, -1]
    system = (items.T * (1 + 2 * (RATINGS[3] >= 3))) @ items + 2 * np.eye(3)
    rest = biases - items @ np.linalg.solve(system, items.T @ biases)
    for row in unclipped(model, model.recommend(3)):
        assert_parts(model.explain(3, row.item), row.score, rest[row.item])


def test_a_sentence_names_the_three_largest_parts_and_the_rest():
    model = fastcf.ItemKNN().fit(fastcf.demo())
    top = model.recommend(5, 1)
    reasons = model.explain(5, top.to_list()[0][0])
    named = "; ".join(f"{row.label} [{row.contribution:+.2g}]" for row in reasons[:3].itertuples())
    rest = reasons.contribution[3:].sum()
    assert model.with_reasons(top).to_frame().reason[0] == f"because you rated {named}; the rest [{rest:+.2g}]"


def sentence_of(reasons, score):
    """The clauses that a table of reasons should give, in any order."""
    named = reasons[reasons["id"].notna() & (reasons.contribution > 0)][:3]
    others = reasons[reasons.kind.isin(["trending", "bought before"]) & (reasons.contribution > 0.05 * score)]
    names = [*named.label.fillna(named["id"]), *others.kind, "the rest"]
    parts = [*named.contribution, *others.contribution]
    rest = score - sum(parts)
    return dict(zip(names, [*parts, rest * (abs(rest) > 0.02 * abs(score))], strict=True)) if len(named) else None


@pytest.mark.parametrize("name", MODEL_CASES)
def test_sentences_made_together_say_what_each_pairs_reasons_do(name, monkeypatch, small_blocks):
    monkeypatch.setattr("fastcf.models.serving.explain._TERMS_PER_BATCH", 5000)
    model = fit_example(name)
    frame = model.with_reasons(model.recommend(n=36)).to_frame()  # some lists are short, and some filled
    for row in frame[::193].itertuples():
        reasons = model.explain(row.user, row.item)
        if (expected := sentence_of(reasons, row.score)) is None:
            assert "because" not in row.reason and "similar" not in row.reason
            continue
        said = re.findall(
            r"(?:because you \w+ |from similar users )?(?:source item )?([^;]+) \[(.+?)\](?:; |$)", row.reason
        )
        said = {"the rest": 0} | {name: float(part) for name, part in said}
        assert said == pytest.approx(expected, rel=0.05, abs=1e-5)


def test_a_rated_pair_is_not_its_own_reason():
    ratings = fastcf.demo()
    user, item = ratings.to_frame()[["user", "item"]].iloc[0]
    for kind, own in ((fastcf.UserKNN, user), (fastcf.ItemKNN, item)):
        model = kind(feedback="explicit").fit(ratings)
        reasons = model.explain(user, item)
        assert own not in reasons.id.tolist()
        assert reasons.contribution.sum() == pytest.approx(model.predict(user, item)[0], abs=1e-5)
