"""The search: what it tries, what it keeps, and how it ends."""

import shlex
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from support import MODEL_CASES, MODELS, rated_frame

import fastcf
from fastcf import ALS, EASE, ItemKNN, Span, tune
from fastcf.models import ease
from fastcf.runtime.progress import watch

DEMO = fastcf.demo().to_frame()[["user", "item", "rating"]]


@dataclass(eq=False, repr=False)
class Guess(fastcf.Recommender):
    """Popularity times `skill`, plus noise that has the seed `luck`."""

    skill: float = 0.0
    luck: int = 0
    searched: str = "luck"
    seen: list = field(default_factory=list)

    def ranges(self, ratings, settings):
        return {"luck": Span(1, 10_000)} if self.searched == "luck" else {"skill": Span(0, 5.0)}

    def build(self, ratings, settings):
        self.seen.append(ratings)
        table = (
            np.random.default_rng(settings.luck).random(ratings.shape) + settings.skill * ratings.likes.column_counts
        )

        class Table(fastcf.Scorer):
            def score(self, queries, items):
                return table[queries.users][:, items]

        return Table()


def test_luck_does_not_beat_the_defaults():
    found = tune(DEMO, Guess(), 25)
    assert found.trials[0].score > found.winner.score and found.model.luck == 0


def test_a_real_gain_does_and_the_winner_is_fitted_to_everything():
    given = Guess(searched="skill")
    found = tune(DEMO, given, 5)
    assert found.model.skill > 0 and found.model.ratings.nnz == len(DEMO)
    assert given.skill == 0 and not hasattr(given, "settings")
    table = found.to_frame()
    assert table.ndcg.is_monotonic_decreasing and (len(table), table.winner.sum(), table.untuned.sum()) == (6, 1, 1)


def test_with_times_no_trial_sees_the_future_and_the_trend_is_searched():
    frame, model = rated_frame(), Guess()
    during = []
    found = tune(frame, model, 2, on_trial=lambda trial: during.extend(model.seen))
    assert found.split == "time" and {"Guess", "Guess+trend"} == set(found.to_frame().model)
    assert all(ratings.times.max() <= frame.time.quantile(0.81) for ratings in during)
    assert tune(frame.drop(columns="time"), "popular").split == "random"
    assert set(tune(frame, "ease", 2, trend=False).to_frame().model) == {"ease"}


def test_a_seed_repeats_a_search():
    first, again, other = (
        tune(DEMO, "item-knn", 8, random_state=seed).to_frame().drop(columns="seconds") for seed in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


def test_an_argument_that_was_set_stays():
    tried = [trial.model for trial in tune(DEMO, ItemKNN(k=7), 6).trials]
    assert {model.k for model in tried} == {7} and len({model.shrinkage for model in tried}) > 3


def test_rmse_is_minimised():
    table = tune(DEMO[:4000], feedback="explicit", trials=2).to_frame()
    assert table.rmse.is_monotonic_increasing and {"bias", "bpmf"} < set(table.model)


def test_bpmf_s_factors_are_searched():
    assert {trial.model.factors for trial in tune(rated_frame(), fastcf.BPMF(iterations=2)).trials} == {None, 6, 30, 62}


def test_ctrl_c_keeps_the_best_so_far():
    def interrupt(label, done, total):
        if (label, done) == ("Tuning", 4):
            raise KeyboardInterrupt

    with watch(interrupt):
        found = tune(DEMO, Guess(searched="skill"))
    assert found.interrupted and len(found.trials) == 4 and found.model.skill > 0


INTERRUPTED = """
import signal, time
from fastcf import cli
from fastcf.cli import tune
from fastcf.model_selection import tune as tuning

winner = tuning._winner
tuning._winner = lambda *given: time.sleep(2 * cli._UNWIND_SECONDS) or winner(*given)  # as on large data
tune._LeaderNotes.__call__ = lambda self, trial: signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
cli.main()
"""


def test_the_command_saves_the_best_so_far_after_ctrl_c(tmp_path):
    command = [
        sys.executable,
        "-c",
        INTERRUPTED,
        "tune",
        "--model",
        "item-knn",
        "--no-trend",
        "-o",
        tmp_path / "best.npz",
    ]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0 and "Stopped after 1 trial," in ended.stderr
    assert isinstance(fastcf.load(tmp_path / "best.npz"), ItemKNN)


def test_trials_share_their_neighbours(monkeypatch):
    calls, neighbors = [], ease.kernels.neighbors
    monkeypatch.setattr(ease.kernels, "neighbors", lambda *a, **k: calls.append(1) or neighbors(*a, **k))
    assert len(tune(DEMO, EASE(k=5), 12).trials) == 13 and len(calls) <= 4  # one, two to confirm, and the refit


@pytest.mark.parametrize("name", MODEL_CASES)
def test_every_model_s_ranges_suit_it(name):
    model = MODELS[name]()
    found = tune(rated_frame(), model, 5, trend=False, source=rated_frame(50, 30, seed=1))
    has_nothing_to_search = name in ("bpmf", "cmf-explicit", "ust", "ust-unimputed", "popular")
    assert (len(found.trials) == 1) == has_nothing_to_search


def test_log_counts_is_als_on_the_logarithms_and_is_searched():
    plays = DEMO.assign(rating=np.random.default_rng(0).zipf(1.5, len(DEMO)).clip(1, 1e5))
    logged = fastcf.read(plays.assign(rating=np.log1p(plays.rating)), dislike_below="none")
    ours, theirs = ALS(8, log_counts=True).fit(plays), ALS(8, binary=False).fit(logged)
    np.testing.assert_allclose(ours.user_factors, theirs.user_factors, atol=1e-5)
    assert any(trial.model.log_counts for trial in tune(plays, ALS(8), 2).trials)
    with pytest.raises(fastcf.InputError, match="give one of them"):
        ALS(binary=True, log_counts=True).check()


@pytest.mark.parametrize("options", [[], ["--feedback", "explicit"], ["--model", "als", "--trend", "--seed", "3"]])
def test_the_printed_command_rebuilds_the_saved_winner(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    rated_frame().to_csv("my data.csv", index=False)
    status, out, _ = cli("tune", "my data.csv", "--min-rating", "2", "--trials", "3", "-o", "won.npz", *options)
    assert status == 0 and "winner" in out
    assert cli(*shlex.split(out.splitlines()[-1])[1:])[0] == 0
    pd.testing.assert_frame_equal(*(fastcf.load(name).recommend().to_frame() for name in ("won.npz", "model.npz")))


def test_mixed_feedback_is_refused():
    with pytest.raises(fastcf.InputError, match="one `feedback`"):
        tune(DEMO, ["ease", "bias"])
