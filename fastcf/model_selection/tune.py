"""Finding the best model and settings for some ratings."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import optuna
lazy import pandas as pd

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_choice, check_int
from fastcf.evaluation.evaluate import MAIN_METRIC
from fastcf.io.items import with_items
from fastcf.io.reading import as_ratings
from fastcf.model_selection.defaults import usual_names
from fastcf.model_selection.search import search
from fastcf.model_selection.validation import Trial, Validation, choose_split
from fastcf.models.base import Recommender
from fastcf.models.registry import BASELINES, MODELS, fit_with_sources, name_of
from fastcf.models.trending.model import Trending
from fastcf.runtime import progress, reuse
from fastcf.types import ItemsLike, RatingsLike


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes
    ----------
    model : Recommender
        The winner, fitted to all the ratings.
    winner : Trial
        The winning trial, with its `score` on the validation split and the `seconds` that it took.
    trials : list of Trial
        Every trial, best first. The first is the winner only if its lead is statistically significant.
    split : {"time", "last", "random", "items", "sessions"}
        How the validation ratings were held out.
    split_note : str
        A sentence that describes the split. If the ratings have times and the split is not by time, it says why.
    interrupted : bool
        Whether Ctrl-C ended the search.
    """

    model: Recommender
    winner: Trial
    trials: list[Trial]
    split: str
    split_note: str
    interrupted: bool

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each trial: `model`, `settings`, `ndcg` or `rmse`, `seconds`, `untuned` and `winner`."""
        score = MAIN_METRIC[self.model.feedback][0]
        rows = [
            (name_of(each.model), repr(each.model), each.score, each.seconds, each.is_untuned, each is self.winner)
            for each in self.trials
        ]
        return pd.DataFrame(rows, columns=["model", "settings", score, "seconds", "untuned", "winner"])


def tune(
    ratings: RatingsLike,
    models: Recommender | str | Sequence[Recommender | str] | None = None,
    trials: int = 30,
    n: int = 10,
    *,
    feedback: str | None = None,
    trend: bool | None = None,
    exclude_seen: bool = True,
    items: ItemsLike | Sequence[str] | None = None,
    split: str | None = None,
    source: RatingsLike | None = None,
    item_source: RatingsLike | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    on_trial: Callable[[Trial], object] | None = None,
) -> Tuning:
    """Search models and their settings on a validation split, and fit the winner to all the ratings.

    The first model, untuned, wins unless another trial is significantly better on one of two validation splits, and
    not worse on the other.
    Ctrl-C ends the search with the best so far.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy matrix
        The latest ratings are held out if they have enough known users. Otherwise each user's last ratings are held
        out, or a random part.
    models : list of Recommender or of names, optional
        An argument that you have set is not tuned. The default is EASE, ALS, both kNN models and a baseline, with
        NextItem too if the ratings have an order.
    trials : int, default 30
        The number of settings to try, after each model has been tried untuned.
    n : int, default 10
        The length of the lists that nDCG is computed on.
    feedback : {"implicit", "explicit"}, optional
        The feedback of the default models, and of models given by name. "explicit" tunes for RMSE.
    trend : bool, optional
        Whether ranking models are wrapped in `Trending`. By default both ways are tried, if the ratings have times.
    exclude_seen : bool, default True
        If false, lists may hold items that the user has already, and those can be hits.
    items : path, DataFrame, ItemTable or list of str, optional
        An item table, as in `fastcf.fit`. The settings for features are then searched too.
    split : {"time", "last", "random", "items", "sessions"}, optional
        How to hold out the validation ratings. "items" tunes for new items. By default it suits the data.
    source : Ratings, DataFrame or SciPy matrix, optional
        The second domain, for the models that take one.
    item_source : Ratings, DataFrame or SciPy matrix, optional
        Other users' ratings of the same items, for `CST`.
    random_state : int, default 0
        The seed of the split and the search.
    n_jobs : int, default -1
        The number of threads for the default models, and for models given by name.
    on_trial : callable, optional
        Called with each finished trial, which has a `model`, a `score` and `seconds`.

    Returns
    -------
    Tuning
        With `.model` and `.to_frame()`.
    """
    check_int("trials", trials, least=0)
    seed = check_int("random_state", random_state, 0, 2**32 - 1)
    data = with_items(as_ratings(ratings), items, ratings)
    sources = [None if other is None else as_ratings(other) for other in (source, item_source)]
    if split in ("items", "sessions"):  # a trend helps neither with new items nor with visitors
        models, trend = usual_names(feedback or "implicit", split=split) if models is None else models, bool(trend)
    starts = _with_trends(_starting_models(models, data, feedback, n_jobs), data, trend)
    held_out = choose_split(data, seed, method=split)
    validation = Validation(held_out, sources, n=check_int("n", n), exclude_seen=exclude_seen, seed=seed)

    done: list[Trial] = []
    interrupted = False
    total = len(starts) + trials
    steps = islice(search(starts, validation, trials, seed), total)
    try:
        with reuse.reusing(), _quiet_optuna():
            while trial := _next_quietly(steps):
                done.append(trial)
                if on_trial:
                    on_trial(trial)
                progress.report("Tuning", len(done), total)
    except KeyboardInterrupt:
        if not done:
            raise
        interrupted = True
    progress.report("Tuning", total, total)
    winner = _winner(done, validation)
    ranked = sorted(done, key=lambda trial: -trial.objective)
    return Tuning(
        model=fit_with_sources(copy(winner.model), data, *sources),
        winner=winner,
        trials=ranked,
        split=held_out.method,
        split_note=str(held_out),
        interrupted=interrupted,
    )


def _starting_models(
    given: Recommender | str | Sequence[Recommender | str] | None, ratings: Ratings, feedback: str | None, n_jobs: int
) -> list[Recommender]:
    """Return the checked, unfitted models that the search starts from, built from the `models` argument of `tune`."""
    if feedback is not None:
        check_choice("feedback", feedback, BASELINES)
    if given is None:
        given = usual_names(feedback or "implicit", split="random" if ratings.times is None else "last")
        given.append(name_of(BASELINES[feedback or "implicit"]()))
    arguments: dict[str, Any] = {"n_jobs": n_jobs} | ({"feedback": feedback} if feedback else {})
    models = [
        _unfitted(each) if isinstance(each, Recommender) else MODELS[check_choice("model", each, MODELS)](**arguments)
        for each in ([given] if isinstance(given, Recommender | str) else given)
    ]
    if not models or any(model.feedback != (feedback or models[0].feedback) for model in models):
        raise InputError("give at least one model, and all of one `feedback`")
    for model in models:
        model.check()
    return models


def _unfitted(model: Recommender) -> Recommender:
    """Return a new, unfitted model with the same arguments."""
    return type(model)(**model.get_params(deep=False))


def _with_trends(models: list[Recommender], ratings: Ratings, trend: bool | None) -> list[Recommender]:
    """Wrap each model in `Trending` if `trend` is true.

    If `trend` is None and ranking models have times to learn from, return each model twice: wrapped, and then plain.
    """
    can_use_trend = ratings.has_common_times and models[0].feedback == "implicit"
    if trend is False or (trend is None and not can_use_trend):
        return models
    found: list[Recommender] = []
    for model in models:
        if isinstance(model, Trending):
            found.append(model)
            continue
        found.append(Trending(None if type(model) is BASELINES["implicit"] else model, n_jobs=model.n_jobs))
        if trend is None:
            found.append(model)
    return found


def _winner(trials: list[Trial], validation: Validation) -> Trial:
    """Return the winning trial.

    The first trial wins by default. The best untuned trial may replace it, and then the best of all trials may replace
    that one, if `validation` confirms the lead.
    """
    winner = trials[0]
    for rivals in ([trial for trial in trials if trial.is_untuned], trials):
        best = max(rivals, key=lambda trial: trial.objective)
        if validation.prefers(best, winner):
            winner = best
    return winner


def _next_quietly(steps: Iterator[Trial]) -> Trial | None:
    """Run the next trial, or return None at the end. The fit's progress is hidden, so the search's bar stays."""
    with progress.watch(lambda label, done, total: None):
        return next(steps, None)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
