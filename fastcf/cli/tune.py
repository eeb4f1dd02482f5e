"""`fastcf tune`: search for the best model, and say how to build it again."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Annotated

from typer import Option

from fastcf.cli.messages import clear_progress, command_line, note, printable
from fastcf.cli.model_options import ModelNames, ModelOptions, build_models, load_sources
from fastcf.cli.options import Data, IncludeSeen, ReadingOptions, RunOptions, flag_of, load_ratings
from fastcf.cli.output import print_table
from fastcf.errors import InputError, check_int
lazy from fastcf.data.summary import counted
lazy from fastcf.io.writing import check_destination
lazy from fastcf.model_selection import tune as tuning
lazy from fastcf.model_selection.grid import changed_settings
lazy from fastcf.model_selection.tune import Tuning
lazy from fastcf.model_selection.validation import Trial
lazy from fastcf.models.base import Recommender
lazy from fastcf.models.registry import name_of

_LEADERS = 5  # the table shows this many of the best trials, besides the untuned trials and the winner


def tune(
    modelling: ModelOptions,
    reading: ReadingOptions,
    running: RunOptions,
    data: Data = None,
    names: ModelNames = None,
    trials: Annotated[int, Option(metavar="N", help="Settings to try, after each model untuned.")] = 30,
    n: Annotated[int, Option("-n", metavar="N", help="Items in each list.")] = 10,
    method: Annotated[
        str | None,
        Option(
            "--split",
            metavar="HOW",
            help="time, last, random, items (for new items) or sessions. By default, the one that suits the data.",
        ),
    ] = None,
    include_seen: IncludeSeen = False,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="MODEL", help="Save the winner, fitted to all of DATA.")
    ] = None,
) -> None:
    """Find the best model and settings for your data. Ctrl-C keeps the best so far.

    Example:
      fastcf tune data/sample.csv --trials 5 -o best.npz
    """
    check_int("-n", n)
    check_int("--trials", trials, least=0)
    if output:
        check_destination(output, [data, *reading.files, *modelling.sources().values()])
    if not names and (modelling.given() or modelling.sources()):
        raise InputError("name the models that -k, --metric, --set or a source is for, with --model")
    trend = modelling.trend
    if trend is None and modelling.has_trend_settings:
        trend = True
    models = [each.model for each in build_models(names, modelling, running, trend=bool(trend))] if names else None
    ratings, sources = load_ratings(data, reading), load_sources(modelling, reading)
    with _interrupt_stops_search_only():
        found = tuning.tune(
            ratings,
            models,
            trials,
            n,
            feedback=modelling.feedback,
            trend=trend,
            split=method,
            exclude_seen=not include_seen,
            random_state=running.seed,
            n_jobs=running.jobs,
            on_trial=_LeaderNotes(),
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
def _interrupt_stops_search_only() -> Iterator[None]:
    """Within the block, let the first Ctrl-C end only the search, so that the winner can still be fitted and saved.

    The usual handler, which ends the process within a moment, is restored for a second Ctrl-C.
    """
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


class _LeaderNotes:
    """An `on_trial` callback that prints a note whenever a trial is the best so far."""

    def __init__(self) -> None:
        self._count, self._best = 0, -float("inf")

    def __call__(self, trial: Trial) -> None:
        self._count += 1
        if trial.objective > self._best:
            self._best = trial.objective
            clear_progress()
            note(f"Trial {self._count} leads with {trial.score:.4f}: {' '.join(_label(trial.model))}".rstrip())


def _report(found: Tuning, n: int) -> None:
    """Print the table of the best trials, and notes on how the winner was chosen."""
    shown = [
        trial for rank, trial in enumerate(found.trials) if rank < _LEADERS or trial.is_untuned or trial is found.winner
    ]
    names, settings = zip(*(_label(trial.model) for trial in shown), strict=True)
    score = "rmse" if found.model.feedback == "explicit" else f"ndcg@{n}"
    marks = ["winner" if trial is found.winner else "" for trial in shown]
    print_table({"model": names, score: [trial.score for trial in shown], "": marks, "settings": settings})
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
    """Return the model's name and its changed settings as text, such as ("item-knn", "k=20 shrinkage=5")."""
    return name_of(model), " ".join(f"{name}={value}" for name, value in changed_settings(model).items())


def _fit_command(model: Recommender, data: str | None, reading: ReadingOptions, sources: dict[str, str]) -> str:
    """Return the `fastcf fit` command line that builds `model` again from the same data."""
    name, _, trend = name_of(model).partition("+")
    words = ["fastcf", "fit", *([data] if data else [])]
    for option in fields(reading):
        if (value := getattr(reading, option.name)) not in (option.default, []):
            words += [flag_of(option.name), ",".join(value) if isinstance(value, list) else str(value)]
    words += ["--model", name, *(["--trend"] if trend else [])]
    if len(model.defaults) > 1 and model.feedback != "implicit":
        words += ["--feedback", model.feedback]
    for source, file in sources.items():
        if source in model.sources_needed:
            words += [flag_of(source), file]
    for setting, value in changed_settings(model).items():
        words += ["--set", f"{setting}={value}"]
    return command_line([*words, "-o", "model.npz"])
