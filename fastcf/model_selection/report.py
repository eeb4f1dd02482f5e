"""The web page of `fastcf eval --report`, which explains a comparison to someone who is not a specialist.

This module works out what the page says. `report.html` lays it out, and Jinja escapes all the users' text.
"""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
lazy import jinja2

from fastcf.data.ratings import Ratings
from fastcf.evaluation.bootstrap import lead_is_clear
from fastcf.evaluation.evaluate import is_model, queries_for
from fastcf.evaluation.metrics import Evaluation, find_hits, pool_by_user
from fastcf.io.writing import atomic
from fastcf.model_selection.compare import Result
from fastcf.types import Path

_EXAMPLES = 6
_HISTORY_ITEMS = 8
_BASELINES = {
    "popular": "showing everyone the most popular items",
    "trending": "showing everyone what is popular now",
    "bias": "guessing from each user's and each item's average",
}


class Row(NamedTuple):
    """One model in the page's table. `score` is its hit rate, or for predictions its mean error."""

    name: str
    role: str  # such as "baseline"
    score: float
    low: float
    high: float
    variety: float | None
    coverage: float | None
    commonest_share: float | None


class Listed(NamedTuple):
    """One item of a list that the page shows."""

    name: str
    reason: str
    is_hit: bool


class Example(NamedTuple):
    """One real user: some of what they had, and their list or their predicted ratings."""

    name: str
    history: list[str]
    more: int  # items of the history that are not shown
    listed: list[Listed]


def write_report(path: Path, results: Sequence[Result], names: Sequence[str], held_out: str, main: int | None) -> None:
    """Write the page for `results`, which must have intervals. `held_out` says in words what was tested.

    The page is about the model at the position `main`; by default, the best one other than the baseline.
    """
    baseline = next(at for at, result in enumerate(results) if result.is_baseline)
    predicts = results[0].deciding == "rmse"
    if main is None:
        others = [at for at in range(len(results)) if at != baseline] or [baseline]
        main = max(others, key=lambda at: results[at].scores[results[at].deciding] * (-1 if predicts else 1))
    suffix = "" if predicts else results[0].deciding.removeprefix("ndcg")
    metric = "mae" if predicts else f"hit_rate{suffix}"
    rows = [
        Row(
            name=name,
            role="baseline" if at == baseline else "main" if at == main else "",
            score=result.scores[metric],
            low=result.scores[f"{metric}_low"],
            high=result.scores[f"{metric}_high"],
            variety=result.scores.get(f"variety{suffix}"),
            coverage=result.scores.get(f"coverage{suffix}"),
            commonest_share=result.scores.get(f"commonest_share{suffix}"),
        )
        for at, (name, result) in enumerate(zip(names, results, strict=True))
    ]
    evaluation = results[main].evaluations[-1]
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(template)
    text = page.render(
        rows=rows,
        main=rows[main],
        baseline=rows[baseline],
        baseline_words=_BASELINES[names[baseline].split()[0]],
        verdict=None if main == baseline else _verdict(results[main], results[baseline], metric, predicts),
        predicts=predicts,
        tested="clicks" if evaluation.holdout.test.are_sessions else "users",
        scores=results[main].scores,
        train=evaluation.train or results[main].model.fitted.ratings,
        held_out=held_out,
        n=0 if predicts else evaluation.lists[suffix].shape[1],
        examples=_examples(results[main], evaluation, suffix, predicts),
    )
    with atomic(path) as file:
        file.write(text.encode(errors="replace"))


def _verdict(main: Result, baseline: Result, metric: str, lower_is_better: bool) -> str:
    """Return "better", "worse" or "level": how `main` compares with `baseline`, if the difference is beyond chance."""
    own, other = (pool_by_user(result.evaluations)[metric].numerators for result in (main, baseline))
    if lower_is_better:
        own, other = other, own
    return "better" if lead_is_clear(own, other) else "worse" if lead_is_clear(other, own) else "level"


def _examples(result: Result, evaluation: Evaluation, suffix: str, predicts: bool) -> list[Example]:
    """Return some tested users who have a history. They are drawn at random, so that they do not flatter the model."""
    holdout = evaluation.holdout
    if holdout.history is None:
        return []
    places = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(holdout.known))[:_EXAMPLES])
    if not len(places):
        return []
    lists = _predictions(result, evaluation, places) if predicts else _lists(result, evaluation, suffix, places)
    named = holdout.history.items.with_labels_from(holdout.history.items, evaluation.items or holdout.history.items)
    examples = []
    for place, listed in zip(places.tolist(), lists, strict=True):
        items = _latest_first(holdout.history, holdout.history_rows[place])
        history = [named.name(item) for item in items[:_HISTORY_ITEMS].tolist()]
        examples.append(
            Example(holdout.test.users.name(holdout.rows[place]), history, len(items) - len(history), listed)
        )
    return examples


def _latest_first(ratings: Ratings, user: int) -> np.ndarray:
    """Return the items that a user likes, latest first if there are times."""
    entries = np.arange(*ratings.matrix.indptr[user : user + 2])
    entries = entries[~ratings.scale.are_dislikes(ratings.matrix.data[entries])]
    if ratings.times is not None:
        entries = entries[np.argsort(ratings.times[entries], kind="stable")[::-1]]
    return ratings.matrix.indices[entries]


def _lists(result: Result, evaluation: Evaluation, suffix: str, places: np.ndarray) -> list[list[Listed]]:
    """Return the very lists that were scored for the tested users at `places`, with their reasons and their hits."""
    holdout, items, lists = evaluation.holdout, evaluation.items, evaluation.lists[suffix][places]
    assert items is not None and evaluation.train is not None
    hits = find_hits(lists, holdout.pairs.take(places), holdout.test.items.find(items))
    reasons = np.full(lists.shape, "", object)
    if is_model(model := result.model) and (lists >= 0).any():
        queries = queries_for(model.fitted, holdout, holdout.history_rows[places], model.n_jobs)
        reasons = model.fitted.sentences(queries, lists.astype(np.int64))[0]
    named = items.with_labels_from(evaluation.train.items)
    return [
        [Listed(named.name(item), _plain(reason), hit) for item, reason, hit in zip(*row, strict=True) if item >= 0]
        for row in zip(lists.tolist(), reasons, hits.tolist(), strict=True)
    ]


def _predictions(result: Result, evaluation: Evaluation, places: np.ndarray) -> list[list[Listed]]:
    """Return some test ratings of the users at `places`, each beside its prediction."""
    holdout, model, found = evaluation.holdout, result.model, []
    named = holdout.test.items.with_labels_from(model.items, holdout.test.items)
    for place in places.tolist():
        items, ratings = (each[:_HISTORY_ITEMS] for each in holdout.pairs.row(place))
        queries = queries_for(model.fitted, holdout, np.full(len(items), holdout.history_rows[place]), model.n_jobs)
        predicted = model.fitted.score_pairs(queries, model.items.find(holdout.test.items.take(items)))
        found.append(
            [
                Listed(named.name(item), f"predicted {guess:.1f}, and rated {rating:g}", is_hit=False)
                for item, guess, rating in zip(items.tolist(), predicted, ratings, strict=True)
            ]
        )
    return found


def _plain(reason: str) -> str:
    """Take the amounts out of a reason, and its last clause, "the rest", which says nothing without them."""
    return re.sub(r" \[[-+][\d.e+-]+\](?=;|$)", "", reason).removesuffix("; the rest")
