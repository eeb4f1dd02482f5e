"""`fastcf eval`: models side by side on held-out ratings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.modelling import Modelling, ModelNames, chosen, load_sources, saved_model
from fastcf.cli.options import DataOrModel, Reading, Running, ScoreRepeats, parse_value
from fastcf.cli.output import check_output
from fastcf.cli.scoreboard import report, write_users
from fastcf.errors import InputError, check_choice, check_int

if TYPE_CHECKING:
    from fastcf.evaluation.splits import Split
    from fastcf.io.list_tables import ListTable
    from fastcf.models.variants import Variant


def evaluate(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    data: DataOrModel = None,
    names: ModelNames = None,
    method: Annotated[
        str | None,
        Option("--split", metavar="HOW", help="random (default), kfold, last (of each user), time or users (unseen)."),
    ] = None,
    test_size: Annotated[
        str | None, Option(metavar="X", help="The share (0.2) or number to hold out; by time, also 14d or a date.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Folds for --split kfold; 5 by default.")] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Train on all of DATA and test on this file.")] = None,
    list_files: Annotated[
        list[str] | None,
        Option("--lists", metavar="FILE", help="Also score these lists, which were made from DATA; repeatable."),
    ] = None,
    n: Annotated[str, Option("-n", metavar="N", help="Items in each list; or several, as 10,20.")] = "10",
    rank: Annotated[bool, Option("--rank", help="Score explicit models by their lists, not their errors.")] = False,
    per_user: Annotated[str | None, Option(metavar="OUT", help="Write each user's scores to this file.")] = None,
    include_seen: ScoreRepeats = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    picture: Annotated[str | None, Option("--plot", metavar="PNG", help="Also draw the results.")] = None,
) -> None:
    """Score models beside their baseline; by default ease, item-knn, user-knn and als. A list (-k 5,10,20) sweeps."""
    from fastcf.evaluation.scores import cutoffs
    from fastcf.evaluation.splits import METHODS, kfold, split
    from fastcf.io.atomic import check_destination
    from fastcf.models.catalog import name_of
    from fastcf.models.variants import Variant
    from fastcf.selection.comparison import compare, is_by_time
    from fastcf.selection.plot import check_plot, plot

    lengths = [check_int("-n", parse_value(text)) for text in n.split(",")]
    cuts = lengths if len(lengths) > 1 else lengths[0]
    list_files = list_files or []
    check_choice("--split", method or "random", (*METHODS, "kfold"))
    if list_files and not (test and data):
        raise InputError("--lists needs the ratings that they were made from as DATA, and others as --test FILE")
    if test and (method or test_size):
        raise InputError("--test gives the test ratings, so leave out --split and --test-size")
    if (test_size if method == "kfold" else folds) is not None:
        raise InputError("--folds is for --split kfold, and --test-size for the other splits")
    if per_user == "-":
        raise InputError("--per-user needs a file, since the table goes to standard output")
    inputs = [data, test, reading.labels, *modelling.sources().values(), *list_files]
    check_output(per_user, *inputs)
    if picture:
        check_plot(picture)
        check_destination(picture, inputs)
    core = Reading(min_user_ratings=reading.min_user_ratings, min_item_ratings=reading.min_item_ratings)
    if model := saved_model(data, running, names, modelling, core):
        if not test:
            raise InputError("a saved model has seen all its ratings; give others with --test FILE")
        asked = [Variant(model, {})]
        train = model.fitted.ratings
    elif list_files and not names and modelling == Modelling(settings=modelling.settings) and not modelling.given():
        asked = []  # the lists stand beside the baseline alone
        train = load(data, reading)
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
    results = compare(
        [*(each.model for each in asked), *(_load_lists(file, reading) for file in list_files)],
        splits,
        cuts,
        refit=model is None,
        exclude_seen=not include_seen,
        rank=rank,
        intervals=True,
        random_state=running.seed,
        **load_sources(modelling, reading),
    )
    labels = [(name_of(each.model), each.swept) for each in asked] + [(file, {}) for file in list_files]
    labels += [(name_of(added.model), {}) for added in results[len(labels) :]]  # the baseline, if it was not asked for
    report(results, labels, cutoffs(cuts), as_json)
    if per_user:
        write_users(results, labels, per_user)
    if picture:
        plot(results, labels, picture)
        note(f"Drew {picture}.")


def _load_lists(file: str, reading: Reading) -> ListTable:
    from fastcf.io.list_tables import read_lists

    try:  # another program wrote it, so the options that describe DATA come second
        table = read_lists(file)
    except InputError:
        options = {name: getattr(reading, name) for name in ("user_col", "item_col", "sep", "encoding")}
        if not any(options.values()):
            raise
        table = read_lists(file, **options)
    note(table.summary)
    return table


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
