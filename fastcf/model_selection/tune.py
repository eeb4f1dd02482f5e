"""Finding the best model and settings for some ratings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import optuna

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_choice, check_int
from fastcf.evaluation.evaluate import DECIDING
from fastcf.io.reading import as_ratings
from fastcf.model_selection.defaults import usual_names
from fastcf.model_selection.search import search
from fastcf.model_selection.trials import Trial, Validation
from fastcf.model_selection.validation_split import choose_split
from fastcf.models.base import Recommender
from fastcf.models.registry import BASELINES, MODELS, fitted, name_of
from fastcf.models.trending.model import Trending
from fastcf.runtime import progress, reuse

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.types import RatingsLike


@dataclass(frozen=True)
class Tuning:
    """What a search found.

    Attributes
    ----------
    model : Recommender
        The winner, fitted to all the ratings.
    winner : Trial
        Its `score` on the validation split, and its `seconds`.
    trials : list of Trial
        All of them, best first. The first is the winner only if its lead is beyond noise.
    split : {"time", "last", "random"}
        How the validation ratings were held out.
    split_note : str
        The same in a sentence, which says why if the ratings have times and the split is not by time.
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
        """The leaderboard: `model`, `settings`, `ndcg` or `rmse`, `seconds`, `untuned` and `winner`."""
        import pandas as pd

        score = DECIDING[self.model.feedback][0]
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
    source: RatingsLike | None = None,
    item_source: RatingsLike | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    on_trial: Callable[[Trial], object] | None = None,
) -> Tuning:
    """Search models and their settings on a validation split, and fit the winner to everything.

    The first model, untuned, wins unless another's lead is beyond noise on one of two splits, and holds on the other.
    Ctrl-C ends the search with the best so far.

    Parameters
    ----------
    ratings : Ratings, DataFrame or SciPy matrix
        The latest are held out if they have enough known users; else each user's last, or else a random part.
    models : list of Recommender or of names, optional
        An argument that you have set stays as it is. By default, EASE, ALS, both kNNs and a baseline; and NextItem,
        if the ratings are in an order.
    trials : int, default 30
        The settings to try, after each model untuned.
    n : int, default 10
        The length of the lists whose nDCG decides.
    feedback : {"implicit", "explicit"}, optional
        For models given by name, or left out. "explicit" tunes for RMSE.
    trend : bool, optional
        Whether ranking models go under `Trending`. By default both are tried, if the ratings have times.
    exclude_seen : bool, default True
        As in `evaluate`.
    source : Ratings, DataFrame or SciPy matrix, optional
        The second domain, for the models that take one.
    item_source : Ratings, DataFrame or SciPy matrix, optional
        Other users' ratings of the same items, for `CST`.
    random_state : int, default 0
        The seed of the split and the search.
    n_jobs : int, default -1
        The threads of models given by name, or left out.
    on_trial : callable, optional
        Called with each finished trial, which has a `model`, a `score` and `seconds`.

    Returns
    -------
    Tuning
        With `.model` and `.to_frame()`.
    """
    check_int("trials", trials, least=0)
    seed = check_int("random_state", random_state, 0, 2**32 - 1)
    data = as_ratings(ratings)
    sources = [None if other is None else as_ratings(other) for other in (source, item_source)]
    starts = _with_trends(_models(models, data, feedback, n_jobs), data, trend)
    validation = Validation(choose_split(data, seed), sources, check_int("n", n), exclude_seen, seed)

    done: list[Trial] = []
    interrupted, total = False, len(starts) + trials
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
    ranked = sorted(done, key=lambda trial: -trial.merit)
    model, held_out = fitted(copy(winner.model), data, *sources), validation.split
    return Tuning(model, winner, ranked, held_out.method, str(held_out), interrupted)


def _models(
    given: Recommender | str | Sequence[Recommender | str] | None, ratings: Ratings, feedback: str | None, n_jobs: int
) -> list[Recommender]:
    """The models to start from, checked."""
    if feedback is not None:
        check_choice("feedback", feedback, BASELINES)
    if given is None:
        given = usual_names(feedback or "implicit", by_order=ratings.times is not None)
        given.append(name_of(BASELINES[feedback or "implicit"]()))
    arguments: dict[str, Any] = {"n_jobs": n_jobs} | ({"feedback": feedback} if feedback else {})
    models = [
        _unfitted(each) if isinstance(each, Recommender) else MODELS[check_choice("model", each, MODELS)](**arguments)
        for each in ([given] if isinstance(given, Recommender | str) else given)
    ]
    if len({model.feedback for model in models} | ({feedback} if feedback else set())) != 1 or not models:
        raise InputError("give at least one model, and all of one `feedback`")
    for model in models:
        model.check()
    return models


def _unfitted(model: Recommender) -> Recommender:
    return type(model)(**model.get_params(deep=False))


def _with_trends(models: list[Recommender], ratings: Ratings, trend: bool | None) -> list[Recommender]:
    """Each model under the trend, as it is, or both in that order."""
    if trend is False or (trend is None and not (ratings.has_common_times and models[0].feedback == "implicit")):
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
    """The first trial holds the title. The best untuned one may take it, and then the best of all."""
    winner = trials[0]
    for rivals in ([trial for trial in trials if trial.is_untuned], trials):
        best = max(rivals, key=lambda trial: trial.merit)
        if validation.prefers(best, winner):
            winner = best
    return winner


def _next_quietly(steps: Iterator[Trial]) -> Trial | None:
    """A fit's own progress would take the place of the search's."""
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
