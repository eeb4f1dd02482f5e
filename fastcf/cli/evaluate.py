"""`fastcf eval`: models side by side on held-out ratings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fastcf.cli.eval_output import report, write_users
from fastcf.cli.messages import note
from fastcf.cli.model_options import Modelling, ModelNames, chosen, load_sources, saved_model
from fastcf.cli.options import DataOrModel, Reading, Running, ScoreRepeats, load, load_like, parse_value
from fastcf.cli.output import check_output
from fastcf.errors import InputError, check_choice, check_int

if TYPE_CHECKING:
    from fastcf.data.ratings import Ratings
    from fastcf.evaluation.splits import Split
    from fastcf.io.side_tables import ListTable
    from fastcf.model_selection.grid import Variant


_SPLITS = (
    "random, kfold, last (of each user), time or users (unseen). By default, the one that suits the data; "
    "or random, if --model or --test-size is given."
)


def evaluate(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    data: DataOrModel = None,
    names: ModelNames = None,
    method: Annotated[
        str | None,
        Option("--split", metavar="HOW", help=_SPLITS),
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
    """Score the default model and its usual rivals, or those named, beside a baseline. A list (-k 5,10,20) sweeps."""
    from fastcf.evaluation.evaluate import cutoffs
    from fastcf.evaluation.splits import METHODS
    from fastcf.io.safe_writing import check_destination
    from fastcf.model_selection.compare import compare, is_by_time
    from fastcf.model_selection.defaults import with_default_model
    from fastcf.model_selection.grid import Variant, with_and_without_trend
    from fastcf.model_selection.plot import check_plot, plot
    from fastcf.model_selection.validation_split import choose_split
    from fastcf.models.registry import name_of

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
    is_bare = not (names or method or test_size or test)
    lists_alone = list_files and not names and modelling.is_default
    if model := saved_model(data, running, names, modelling, core):
        if not test:
            raise InputError("a saved model has seen all its ratings; give others with --test FILE")
        train = model.fitted.ratings
    else:
        if not lists_alone:  # a mistake in the options is found before the data is read
            _variants(names, modelling, running, method, may_trend=is_bare or bool(test))
        train = load(data, reading)
    splits: Iterable[Split]
    if is_bare:
        held_out = choose_split(train, running.seed)
        note(held_out)
        method, splits = held_out.method, [(held_out.train, held_out.test)]
    else:
        splits = (
            [(train, load_like(test, reading.unlabelled(), train))]
            if test
            else _splits(train, method, test_size, folds, running)
        )
    if method == "time":
        note(next(iter(splits))[1].summary.notes[-1])

    default = None
    if model or lists_alone:
        asked = [Variant(model, {})] if model else []
    else:
        asked = _variants(names, modelling, running, method, may_trend=is_bare or bool(test))
        if modelling.trend is None and method != "kfold" and is_by_time(*next(iter(splits))):
            asked = with_and_without_trend(asked)
        if is_bare and modelling.is_default:
            asked, default = with_default_model(asked, train)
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
    if default is not None:
        note(f"`fastcf recommend` uses {labels[default][0]}. {results[default].model.summary}".strip())
    if per_user:
        write_users(results, labels, per_user)
    if picture:
        plot(results, labels, picture)
        note(f"Drew {picture}.")


def _variants(
    names: list[str] | None, modelling: Modelling, running: Running, method: str | None, may_trend: bool
) -> list[Variant]:
    """The models that were named, or else the usual ones for this split."""
    from fastcf.model_selection.defaults import usual_names

    names = names or usual_names(modelling.feedback_or(None), modelling.sources(), by_order=method == "last")
    implies_trend = modelling.has_trend_settings and (may_trend or method == "time")
    return chosen(names, modelling, running, trend=implies_trend if modelling.trend is None else modelling.trend)


def _splits(
    ratings: Ratings, method: str | None, test_size: str | None, folds: int | None, running: Running
) -> Iterable[Split]:
    from fastcf.evaluation.splits import kfold, split

    if method == "kfold":
        return kfold(ratings, 5 if folds is None else folds, running.seed)
    return [split(ratings, parse_value(test_size or "0.2"), running.seed, method=method or "random")]


def _load_lists(file: str, reading: Reading) -> ListTable:
    from fastcf.io.side_tables import read_lists

    try:  # another program wrote it, so the options that describe DATA come second
        table = read_lists(file)
    except InputError:
        options = {name: getattr(reading, name) for name in ("user_col", "item_col", "sep", "encoding")}
        if not any(options.values()):
            raise
        table = read_lists(file, **options)
    note(table.summary)
    return table
