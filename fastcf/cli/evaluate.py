"""`fastcf eval`: models side by side on held-out ratings."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.modelling import MODEL_NAMES, Modelling, chosen, load_source, note_alpha, saved_model
from fastcf.cli.options import DataOrModel, Reading, Running, parse_value
from fastcf.cli.output import show_columns
from fastcf.errors import InputError, check_choice, check_int

if TYPE_CHECKING:
    from fastcf.evaluation.splits import Split
    from fastcf.models.variants import Variant
    from fastcf.selection.comparison import Result

_COUNT_NOTES = {
    "repeated_rows": "Left out test pairs that the models also trained on",
    "disliked_rows": "Left out test pairs that are dislikes, and so no hits",
    "unknown_rows": "Test rows whose user or item has no training rating, scored by a fallback",
}


def evaluate(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    data: DataOrModel = None,
    names: Annotated[
        list[str] | None, Option("--model", metavar="NAME", help=f"Repeatable: {MODEL_NAMES}", rich_help_panel="Model")
    ] = None,
    method: Annotated[
        str | None, Option("--split", metavar="HOW", help="random (default), kfold, last (of each user) or time.")
    ] = None,
    test_size: Annotated[
        str | None, Option(metavar="X", help="The share (0.2) or number to hold out; by time, also 14d or a date.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Folds for --split kfold; 5 by default.")] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Train on all of DATA and test on this file.")] = None,
    n: Annotated[int, Option("-n", metavar="N", help="Items in each list.")] = 10,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Let lists hold seen items, and count repeats as hits.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    picture: Annotated[str | None, Option("--plot", metavar="PNG", help="Also draw the results.")] = None,
) -> None:
    """Score models beside their baseline; by default ease, item-knn, user-knn and als. A list (-k 5,10,20) sweeps."""
    from fastcf.evaluation.splits import kfold, split
    from fastcf.io.atomic import check_destination
    from fastcf.models.catalog import name_of
    from fastcf.models.variants import Variant
    from fastcf.selection.comparison import compare, is_by_time
    from fastcf.selection.plot import check_plot, plot

    check_int("-n", n)
    check_choice("--split", method or "random", ("random", "kfold", "last", "time"))
    if test and (method or test_size):
        raise InputError("--test gives the test ratings, so leave out --split and --test-size")
    if (test_size if method == "kfold" else folds) is not None:
        raise InputError("--folds is for --split kfold, and --test-size for the other splits")
    if picture:
        check_plot(picture)
        check_destination(picture, [data, test, reading.labels, modelling.source])
    if model := saved_model(data, running, names, modelling):
        if not test:
            raise InputError("a saved model has seen all its ratings; give others with --test FILE")
        asked = [Variant(model, {})]
        train = model.fitted.ratings
    else:
        names = names or modelling.default_models()
        may_trend = modelling.trend is not False and (modelling.trend or method == "time" or bool(test))
        asked = chosen(
            names, modelling, running, trend=bool(may_trend and (modelling.trend or "half_life" in modelling.given()))
        )
        train = load(data, reading)
    if test:
        splits: Iterable[Split] = [(train, load(test, reading.unlabelled()))]
    elif method == "kfold":
        splits = kfold(train, 5 if folds is None else folds, running.seed)
    else:
        splits = [split(train, parse_value(test_size or "0.2"), running.seed, method=method or "random")]
    if method == "time":
        note(next(iter(splits))[1].summary.notes[-1])
    by_time = method != "kfold" and is_by_time(*next(iter(splits)))
    if by_time and model is None and modelling.trend is None:
        asked = _with_and_without_trend(asked)
    source = load_source(modelling, reading)
    results = compare([each.model for each in asked], splits, n, source, model is None, exclude_seen=not include_seen)
    swept = [*(each.swept for each in asked), {}]  # the baseline comes last, if it was added
    labels = [(name_of(result.model), varied) for result, varied in zip(results, swept, strict=False)]
    _report(results, labels, n, as_json)
    if picture:
        plot(results, labels, picture)
        note(f"Drew {picture}.")


def _with_and_without_trend(asked: list[Variant]) -> list[Variant]:
    """Each ranking model, and then the same under the trend. For popularity, that is the baseline."""
    from fastcf.models.baselines import Popular
    from fastcf.models.trending import Trending
    from fastcf.models.variants import Variant, with_trend

    both: list[Variant] = []
    for each in asked:
        inner = each.model.model if isinstance(each.model, Trending) else None
        if inner:  # a half-life was given
            plain = Variant(inner, {name: value for name, value in each.swept.items() if name != "half_life"})
            both += [each] if any(other.model is inner for other in both) else [plain, each]
        elif each.model.feedback == "implicit" and not isinstance(each.model, Popular | Trending):
            both += [each, *with_trend(each, [None])]
        else:
            both.append(each)
    return both


def _report(results: list[Result], labels: list[tuple[str, dict[str, Any]]], n: int, as_json: bool) -> None:
    from fastcf.evaluation.scores import COUNTS, DECIDING
    from fastcf.evaluation.verdict import KNOWN
    from fastcf.selection.plot import describe

    names, counts = [describe(*label) for label in labels], results[0].scores
    if as_json:
        rows = [
            {"model": name}
            | {score: None if math.isnan(value) else value for score, value in result.scores.items()}
            | {"seconds": result.seconds, "baseline": result.is_baseline}
            | {"loses_to_baseline": result.loses, "settings": result.model.settings.get_params()}
            for result, (name, _) in zip(results, labels, strict=True)
        ]
        print(json.dumps(rows, indent=2, default=repr))
    else:
        shown = [score for score in results[0].scores if score not in COUNTS and not score.startswith(KNOWN)]
        show_columns({"model": names, **{score: [result.scores[score] for result in results] for score in shown}})
        if 0 < counts["unknown_users"] < counts["users"]:
            known = {score: [result.scores[KNOWN + score] for result in results] for score in shown}
            title = f"Known users alone: {counts['users'] - counts['unknown_users']:,.0f} of {counts['users']:,.0f}"
            show_columns({"model": names, **known}, title)
    sys.stdout.flush()
    baseline = next(name for name, result in zip(names, results, strict=True) if result.is_baseline)
    deciding, sign = DECIDING[results[0].model.feedback]
    best = names[max(range(len(results)), key=lambda at: sign * results[at].scores[deciding])]
    judged = f"top-{n} lists" if deciding == "ndcg" else "predicted ratings"
    losers = [name for name, result in zip(names, results, strict=True) if result.loses]
    note(f"Best {judged}, by {deciding}: {best}. Losing to the baseline, {baseline}: {', '.join(losers) or 'none'}.")
    for count, text in _COUNT_NOTES.items():
        if counts[count]:
            note(f"{text}: {counts[count]:,.0f}.")
    note_alpha(results[0].model)
