"""`fastcf tune`: search for the best model, and say how to build it again."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.messages import clear_progress, command_line, note, printable
from fastcf.cli.model_options import Modelling, ModelNames, chosen, load_sources
from fastcf.cli.options import Data, Reading, Running, ScoreRepeats, load
from fastcf.cli.output import show_columns
from fastcf.errors import InputError, check_int

if TYPE_CHECKING:
    from fastcf.model_selection.trials import Trial
    from fastcf.model_selection.tune import Tuning
    from fastcf.models.base import Recommender

_LEADERS = 5


def tune(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    data: Data = None,
    names: ModelNames = None,
    trials: Annotated[int, Option(metavar="N", help="Settings to try, after each model untuned.")] = 30,
    n: Annotated[int, Option("-n", metavar="N", help="Items in each list.")] = 10,
    include_seen: ScoreRepeats = False,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="MODEL", help="Save the winner, fitted to all of DATA.")
    ] = None,
) -> None:
    """Find the best model and settings, by nDCG or, with --feedback explicit, RMSE. Ctrl-C keeps the best so far."""
    from fastcf.io.safe_writing import check_destination
    from fastcf.model_selection import tune

    check_int("-n", n)
    check_int("--trials", trials, least=0)
    if output:
        check_destination(output, [data, reading.labels, *modelling.sources().values()])
    if not names and (modelling.given() or modelling.sources()):
        raise InputError("name the models that -k, --metric, --set or a source is for, with --model")
    trend = modelling.trend if not modelling.has_trend_settings else modelling.trend is not False
    models = [each.model for each in chosen(names, modelling, running, trend=bool(trend))] if names else None
    ratings, sources = load(data, reading), load_sources(modelling, reading)
    with _one_gentle_interrupt():
        found = tune.tune(
            ratings,
            models,
            trials,
            n,
            feedback=modelling.feedback,
            trend=trend,
            exclude_seen=not include_seen,
            random_state=running.seed,
            n_jobs=running.jobs,
            on_trial=_Leads(),
            **sources,
        )
    if output:
        found.model.save(output)
    _report(found, n)
    print(printable(_fit_command(found.model, data, reading, modelling.sources())))
    if output:
        sys.stdout.flush()
        note(f"Saved it to {output}.")


@contextmanager
def _one_gentle_interrupt() -> Iterator[None]:
    """Ctrl-C usually ends the process within a moment. Here the first one only ends the search."""
    usual = signal.getsignal(signal.SIGINT)

    def stop_searching(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        raise KeyboardInterrupt

    if usual != signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop_searching)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


class _Leads:
    """Notes each trial that takes the lead."""

    def __init__(self) -> None:
        self._count, self._best = 0, -float("inf")

    def __call__(self, trial: Trial) -> None:
        self._count += 1
        if trial.merit > self._best:
            self._best = trial.merit
            clear_progress()
            note(f"Trial {self._count} leads with {trial.score:.4f}: {' '.join(_label(trial.model))}".rstrip())


def _report(found: Tuning, n: int) -> None:
    from fastcf.data.summary import counted

    shown = [
        trial for rank, trial in enumerate(found.trials) if rank < _LEADERS or trial.is_untuned or trial is found.winner
    ]
    names, settings = zip(*(_label(trial.model) for trial in shown), strict=True)
    score = "rmse" if found.model.feedback == "explicit" else f"ndcg@{n}"
    marks = ["winner" if trial is found.winner else "" for trial in shown]
    show_columns({"model": names, score: [trial.score for trial in shown], "": marks, "settings": settings})
    sys.stdout.flush()
    ending = "Stopped after" if found.interrupted else "Ran"
    untuned = sum(trial.is_untuned for trial in found.trials)
    ran = counted(len(found.trials), "trial")
    note(f"{ending} {ran}, {untuned} of them untuned. {found.split_note}")
    if found.trials[0] is not found.winner:
        usual = _label(found.winner.model)[0]
        note(f"A second split did not confirm the leader's lead over untuned {usual}, so it may be luck.")
    if found.model.summary:
        note(found.model.summary)
    note("To build the winner again:")


def _label(model: Recommender) -> tuple[str, str]:
    from fastcf.models.registry import name_of

    return name_of(model), " ".join(f"{name}={value}" for name, value in _changed(model).items())


def _changed(model: Recommender) -> dict[str, Any]:
    """The arguments that are not at their defaults, with those of a model under the trend."""
    from fastcf.models.params import parameters_of

    usual = parameters_of(type(model))
    changed = {name: value for name, value in model.get_params(deep=False).items() if value != usual[name]}
    inner = changed.pop("model", None)
    changed.pop("n_jobs", None)
    changed.pop("feedback", None)
    return (_changed(inner) if inner else {}) | changed


def _fit_command(model: Recommender, data: str | None, reading: Reading, sources: dict[str, str]) -> str:
    from fastcf.models.registry import name_of

    name, _, trend = name_of(model).partition("+")
    words = ["fastcf", "fit", *([data] if data else [])]
    for option in fields(reading):
        if (value := getattr(reading, option.name)) != option.default:
            words += [f"--{option.name.replace('_', '-')}", str(value)]
    words += ["--model", name, *(["--trend"] if trend else [])]
    if len(model.defaults) > 1 and model.feedback != "implicit":
        words += ["--feedback", model.feedback]
    for source, file in sources.items():
        if source in model.sources_needed:
            words += [f"--{source.replace('_', '-')}", file]
    for setting, value in _changed(model).items():
        words += ["--set", f"{setting}={value}"]
    return command_line([*words, "-o", "model.npz"])
